//! The entry points of a fit by groups: what they accept, and what they make of the groups' models.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use eigenstream_moments::Moments;
use eigenstream_reader::{Features, Sizes};
use eigenstream_solver::{Keep, Solver};
use rayon::ThreadPool;

use super::fits::{GroupFits, Opening, Outcomes};
use super::schedule::Scheduler;
use crate::budget::{Budget, fit_sizes};
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::exec::{FitReport, Inputs, LocalExecutor, with_any_cache};
use crate::fit::counted::opens_with_sums;
use crate::fit::machine::complete;
use crate::grouping::{GroupKey, name_some};
use crate::model::{GroupLayout, Groups, Model};
use crate::options::{FitOptions, Method, Pca};
use crate::pass::{Cut, Reading, View};
use crate::plan::{CovariancePlan, Plan, solving_bytes};
use crate::preprocess::{Given, Recipe};
use crate::state::others;

/// Each task starts a state for each group, so it has the rows of this many partitions.
const TASK_PARTITIONS: u64 = 4;
/// Small solves are handed to the threads this many at a time, which bounds the models that wait to be recorded.
const MOST_SOLVES: usize = 1024;

impl Pca {
    /// Fits a model for each key of [`with_group_by`](Self::with_group_by), as if its rows were alone. The groups share
    /// their passes, so the job takes more than one group would only if their states don't fit the memory together.
    ///
    /// ```
    /// use eigenstream::{Dataset, Pca};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let readings = folder.path().join("readings.csv");
    /// # std::fs::write(&readings, "device,x\na,1\nb,10\na,3\nb,16\n")?;
    /// let (groups, _) = Pca::new().with_group_by(["device"]).fit_groups(&Dataset::open(&readings)?)?;
    /// assert_eq!(groups.model(&["b"].into_iter().collect())?.mean(), [13.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fit_groups(&self, data: &Dataset) -> Result<(Groups, FitReport)> {
        let pool = self.runtime.pool()?;
        let (local, mut fits) = self.prepare_groups(data, &pool)?;
        let recipe = local.inputs.recipe.clone();
        let mut executor = with_any_cache(local)?;
        complete(&mut *executor, |answer, _| fits.next(answer))?;
        let mut report = FitReport { passes: fits.passes, ..executor.finish() };
        if fits.outcomes.is_empty() {
            return Err(Error::TooFewRows { input: data.name(), reason: "there are no rows".into() });
        }
        report.notes.extend(notes_of_groups(&fits.notes, fits.outcomes.len()));
        report.notes.extend(self.refuse_small(&fits.outcomes)?);
        let models = BTreeMap::from_iter(
            fits.outcomes.into_iter().filter_map(|(key, outcome)| Some((key, outcome.ok()?))),
        );
        Ok((Groups { layout: self.layout_of(&models, &recipe)?, models }, report))
    }

    /// How [`fit_groups`](Self::fit_groups) would run. Its peak is the budget, since the number of groups is not known.
    /// So are their rows, so the route of wide groups is the one that their first pass shows to be best.
    pub fn plan_groups(&self, data: &Dataset) -> Result<Plan> {
        let pool = self.runtime.pool()?;
        let (local, fits) = self.prepare_groups(data, &pool)?;
        let layout = fits.first_layout()?;
        let is_summed = opens_with_sums(&self.options, &local.inputs.recipe);
        let method = self.options.method.unwrap_or(Method::Covariance);
        let summary = local.planned(self, |planner| {
            Ok(planner.summary(method, Default::default(), &layout, self.runtime.budget()))
        })?;
        Ok(Plan {
            rows: data.rows(),
            features: local.inputs.recipe.features.width(),
            measures_first: !is_summed,
            second_pass_possible: data.source.is_repeatable() && self.options.passes != Some(1),
            ..summary
        })
    }

    /// The executor that reads the rows of all groups, and their machines.
    fn prepare_groups<'a>(
        &'a self,
        data: &'a Dataset,
        pool: &'a ThreadPool,
    ) -> Result<(LocalExecutor<'a>, GroupFits<'a>)> {
        self.options.check_sifted(data.sifted.as_ref())?;
        let ungrouped = self.options_of_rows(data)?;
        let inputs = Inputs::of_groups(&ungrouped, data, &self.options.group_by)?;
        require(inputs.states.is_empty(), "a state has no groups, so it can't be used with [[group_by]]")?;
        let description = inputs.description(&inputs.recipe);
        self.options.check_units(&description.recipe.meaning)?;
        let recipe = &description.recipe;
        let width = recipe.features.width();
        // What a measured step will need of the columns is not known yet, so it gets all.
        let columns = if ungrouped.measuring_passes() > 0 {
            recipe.inputs().clone()
        } else {
            recipe.preparer(Given::Needed)?.inputs
        };
        let local = LocalExecutor::new(self, pool, inputs, View::of(recipe.without_steps(&columns)))?;

        let most_passes = if data.source.is_repeatable() { ungrouped.passes } else { Some(1) };
        // One group may lack a column that the others have, even if it was asked for.
        let options = FitOptions {
            columns: Vec::new(),
            columns_from: None,
            passes: most_passes,
            cache: None,
            ..ungrouped
        };
        // Counting the processors again would take a third as long as a small solve.
        let pca = Pca::from(options).with_runtime(self.runtime.clone().with_threads(self.runtime.threads()));
        let kept = match pca.options.keep_within(width, width)? {
            Keep::Count(count) => count,
            _ => width,
        };
        let is_summed = opens_with_sums(&pca.options, recipe);
        require(
            is_summed || most_passes != Some(1),
            "this fit by groups counts their rows first, for [[method]], [[sample]] or a step that measures them; so it needs files, and more than one of [[passes]]",
        )?;
        if is_summed {
            CovariancePlan::for_sums(&pca, recipe)?;
        }
        let mut stored = local.rows.input.clone();
        stored.profile.value_bytes = if stored.profile.is_single_precision { 4 } else { 8 };
        stored.profile.is_in_memory = false;
        // float64 sums have all the digits that are promised for float32 values.
        let keeps_factor = most_passes == Some(1) && !stored.profile.after_steps(recipe).is_single_precision;
        let chosen = pca.options.top_variable.unwrap_or(width).min(width);
        // A wide group has no more components than rows, and those are counted before it takes any memory for them.
        let kept = if is_summed || pca.options.keep().is_some() {
            kept.min(chosen)
        } else {
            kept.min(chosen).min(64)
        };
        let opening = Opening {
            sums_keep_factor: is_summed.then_some(keeps_factor),
            model_bytes: Model::bytes_for(chosen, kept, &description.ignored_columns),
            solves_together: solves_together(&pca, chosen),
            pca,
            pool,
            description,
            stored,
            most_passes,
        };
        let fits = GroupFits::new(opening, self.scheduler(&local)?);
        fits.first_layout()?;
        Ok((local, fits))
    }

    /// The options by which the rows of all groups are read. It fails if they don't suit groups.
    fn options_of_rows(&self, data: &Dataset) -> Result<FitOptions> {
        let options = &self.options;
        let keys = &options.group_by;
        options.check()?;
        options.check_rereading(data.source.is_repeatable())?;
        if !data.source.is_repeatable() {
            options.check_unmeasured()?;
        }
        data.require_rows()?;
        require(!keys.is_empty(), "a fit by groups needs [[group_by]]")?;
        require(
            !options.columns.iter().any(|name| keys.contains(name)),
            "a column of [[group_by]] is constant in each group, so it can't be in [[columns]]",
        )?;
        let mut ungrouped = FitOptions { group_by: Vec::new(), skip_small_groups: false, ..options.clone() };
        let stored: BTreeSet<&str> = data.source.column_names().collect();
        ungrouped.exclude.extend(keys.iter().filter(|key| stored.contains(key.as_str())).cloned());
        Ok(ungrouped)
    }

    fn scheduler(&self, local: &LocalExecutor<'_>) -> Result<Scheduler> {
        let profile = local.profile();
        let width = profile.shape.width;
        let holding = local.rows.scan.holding(width, self.runtime.budget());
        let usual = fit_sizes(width, &self.runtime);
        let step_rows = usual.step_rows.min(holding.read_rows());
        let max_block_rows = usual.max_block_rows.min(holding.read_rows().next_multiple_of(step_rows));
        let sizes = Sizes { step_rows, max_block_rows, ..usual };
        // A state for each group of each file pays only where a file is larger than those states together.
        let groups =
            if profile.files > 1 && profile.is_repeatable { local.groups_at_start(sizes)?.max(1) } else { 1 };
        let halves = 2 * TASK_PARTITIONS;
        let cut = Cut {
            task_halves: halves..=halves,
            ..Cut::new(sizes, groups * Moments::bytes_for(width, false), Reading::ByFile)
        };
        Ok(Scheduler {
            budget: Budget::new(&self.runtime, profile.resident_bytes),
            reader: local.rows.footprint(sizes)?,
            totals: local.planned(self, |planner| Ok(planner.totals(&cut)))?,
            threads: self.runtime.threads(),
            cut,
            holding,
        })
    }

    /// Fails if a group has no model, unless such groups may be left out. It then returns a note that names them.
    fn refuse_small(&self, outcomes: &Outcomes) -> Result<Option<String>> {
        let small =
            Vec::from_iter(outcomes.iter().filter_map(|(key, outcome)| Some((key, outcome.as_ref().err()?))));
        let Some(((key, cause), others)) = small.split_first() else { return Ok(None) };
        let names = |groups: &[(&GroupKey, &Error)]| name_some(groups.iter().map(|(key, _)| *key));
        let is_any_left = small.len() < outcomes.len();
        if self.options.skip_small_groups && is_any_left {
            return Ok(Some(format!("too small for a model, so left out: {}", names(&small))));
        }
        let more = if others.is_empty() { String::new() } else { format!("; so are {}", names(others)) };
        let advice = if is_any_left { "; leave such groups out with [[skip_small_groups]]" } else { "" };
        let reason = format!("group {key} is too small ({}){more}{advice}", cause.message().0);
        Err(Error::TooFewRows { input: None, reason })
    }

    /// What the `models` share, whose rows were read by this `recipe`.
    fn layout_of(&self, models: &BTreeMap<GroupKey, Model>, recipe: &Recipe) -> Result<GroupLayout> {
        let width = recipe.features.width();
        let mut empty_in = BTreeMap::<&String, usize>::new();
        for name in models.values().flat_map(Model::empty_columns) {
            *empty_in.entry(name).or_default() += 1;
        }
        let has_values = |place: &usize| empty_in.get(&recipe.features.names[*place]) != Some(&models.len());
        let used = Vec::from_iter((0..width).filter(has_values));
        let shared = recipe.without(&others(&used, width), self.options.asked_features())?;
        let mut features = Features::clone(&shared.features);
        if self.options.measuring_passes() > 0 {
            // Each group's own steps choose among the columns that any of them needs.
            let mut needed = HashSet::new();
            for model in models.values() {
                needed.extend(model.recipe().preparer(Given::Needed)?.inputs.names.iter().cloned());
            }
            let inputs = shared.inputs();
            features = inputs.without(&Vec::from_iter(
                (0..inputs.width()).filter(|&place| !needed.contains(&inputs.names[place])),
            ));
        }
        Ok(GroupLayout {
            group_by: self.options.group_by.clone(),
            features,
            empty_columns: shared.empty_columns,
        })
    }
}

impl Dataset {
    /// As [`check_output`](Self::check_output), for the `folder` of some [`Groups`]. It makes that folder.
    pub fn check_groups_output(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.check_output(Groups::prepare(folder.as_ref())?)
    }
}

/// The most common few of the groups' `notes`, each with the groups that it is about unless it is about `all`.
fn notes_of_groups(notes: &BTreeMap<String, Vec<GroupKey>>, all: usize) -> Vec<String> {
    const MOST_NOTES: usize = 5;
    let mut notes = Vec::from_iter(notes);
    notes.sort_by_key(|(_, keys)| std::cmp::Reverse(keys.len()));
    let spell = |(note, keys): &(&String, &Vec<GroupKey>)| match keys.len() {
        count if count == all => format!("in each group, {note}"),
        _ => format!("in {}, {note}", name_some(keys.iter())),
    };
    let more = (notes.len() > MOST_NOTES)
        .then(|| format!("other groups have {} more such notes", notes.len() - MOST_NOTES));
    notes.iter().take(MOST_NOTES).map(spell).chain(more).collect()
}

/// How many groups of this `width` are handed to the threads at a time. Small solves fit where the pass held its rows.
fn solves_together(pca: &Pca, width: usize) -> usize {
    let fitting = (pca.runtime.budget() / 16 / solving_bytes(pca, width, Solver::Svd, 0)) as usize;
    if fitting >= pca.runtime.threads() { MOST_SOLVES } else { fitting.max(1) }
}
