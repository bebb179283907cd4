//! A fit by groups: the sums of all groups from one pass, and the covariance route's solve for each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use eigenstream_block::NumberType;
use eigenstream_solver::{Keep, Solver};
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::budget::Budget;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::exec::{Cache, FitReport, GroupPasses, GroupSums, Inputs};
use crate::grouping::{GroupKey, name_some};
use crate::inspect::calibrate_groups;
use crate::model::{GroupLayout, Groups, Model};
use crate::options::{FitOptions, Method, Pca};
use crate::pass::Partial;
use crate::plan::{CovariancePlan, Plan, solving_bytes};
use crate::routes::{CovarianceRoute, Route, SolveContext, Step};
use crate::runtime::Runtime;
use crate::state::{State, Sums, others};

/// For each group its model, or why it is too small for one.
type Outcomes = BTreeMap<GroupKey, Result<Model>>;

struct GroupFit<'a> {
    inputs: Inputs<'a>,
    passes: GroupPasses<'a>,
    /// The options of one group's solve, which has only its sums.
    solving: Pca,
    plan: CovariancePlan,
    /// The memory of one group's model.
    model_bytes: u64,
}

impl Pca {
    /// Fits a model for each key of [`with_group_by`](Self::with_group_by). That takes one pass, and more only if
    /// the groups' sums don't fit the memory together, or if some are ill conditioned.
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
        let mut fit = GroupFit::new(self, &pool, data)?;
        let recipe = fit.inputs.recipe.clone();
        let may_read_again =
            |passes: u32| data.source.is_repeatable() && self.options.passes.is_none_or(|most| passes < most);
        let (mut cache, mut outcomes) =
            (self.options.cache.as_deref().map(Cache::open).transpose()?, Outcomes::new());
        let needs_guard = !may_read_again(1) && !fit.passes.scan.all_types(NumberType::is_narrow_float);
        let mut sums = GroupSums::new(data, &recipe, needs_guard, fit.model_bytes / 4);
        if let Some(cache) = &mut cache {
            sums.keep_in(
                cache,
                format!(
                    "{:?}",
                    (&self.options.group_by, fit.passes.sizes(), fit.passes.scan.stored.key_spellings())
                ),
            );
        }
        fit.solve_all(&sums, None, may_read_again, &mut outcomes)?;
        let is_rough = |outcome: &Result<Model>| outcome.as_ref().is_ok_and(Model::is_rough);
        let rough: BTreeSet<GroupKey> =
            outcomes.iter().filter(|(_, outcome)| is_rough(outcome)).map(|(key, _)| key.clone()).collect();
        if !rough.is_empty() && may_read_again(fit.passes.count) {
            let guarded = GroupSums::new(data, &recipe, true, fit.model_bytes / 4);
            fit.solve_all(&guarded, Some(&rough), may_read_again, &mut outcomes)?;
        }
        if let Some(cache) = cache {
            cache.close();
        }
        let (passes, files_read) = (fit.passes.count, fit.passes.files_read.len());
        if self.options.calibrate {
            self.refuse_small(&outcomes)?;
            calibrate_groups(&mut outcomes, self, &recipe.features, &mut fit.passes)?;
        }
        let mut notes = [data.notes(), fit.inputs.notes.clone()].concat();
        notes.extend(self.refuse_small(&outcomes)?);
        let models: BTreeMap<_, _> =
            outcomes.into_iter().filter_map(|(key, outcome)| Some((key, outcome.ok()?))).collect();
        // Storing or describing the models takes a few copies of them.
        fit.passes
            .budget
            .require(format!("keeping {} models", models.len()), 2 * fit.model_bytes * models.len() as u64)?;
        let is_used = |place: &usize| {
            models.values().any(|model| !model.empty_columns().contains(&recipe.features.names[*place]))
        };
        let used: Vec<usize> = (0..recipe.features.width()).filter(is_used).collect();
        let shared =
            recipe.without(&others(&used, recipe.features.width()), self.options.asked_features())?;
        let layout = GroupLayout {
            group_by: self.options.group_by.clone(),
            features: shared.features,
            empty_columns: shared.empty_columns,
        };
        let (files_reused, table_version) = (data.files() - files_read, data.table_version());
        let report =
            FitReport { files_read, files_reused, table_version, passes, notes, ..FitReport::default() };
        Ok((Groups { layout, models }, report))
    }

    /// How [`fit_groups`](Self::fit_groups) would run. Its peak is the budget, since the number of groups is not known.
    pub fn plan_groups(&self, data: &Dataset) -> Result<Plan> {
        let pool = self.runtime.pool()?;
        let fit = GroupFit::new(self, &pool, data)?;
        let (layout, _) =
            fit.passes.lay_out(&GroupSums::new(data, &fit.inputs.recipe, false, fit.model_bytes / 4))?;
        Ok(Plan {
            rows: data.rows(),
            readers: layout.readers,
            measures_first: false,
            second_pass_possible: data.source.is_repeatable() && self.options.passes != Some(1),
            peak_bytes: self.runtime.budget(),
            ..fit.plan.summary
        })
    }

    /// Fails if a group has no model, unless such groups may be left out. It then returns a note that names them.
    fn refuse_small(&self, outcomes: &Outcomes) -> Result<Option<String>> {
        let small: Vec<_> =
            outcomes.iter().filter_map(|(key, outcome)| Some((key, outcome.as_ref().err()?))).collect();
        let Some((key, cause)) = small.first() else { return Ok(None) };
        let is_any_left = small.len() < outcomes.len();
        if self.options.skip_small_groups && is_any_left {
            return Ok(Some(format!(
                "too small for a model, so left out: {}",
                name_some(small.iter().map(|(key, _)| *key))
            )));
        }
        let more = if small.len() > 1 {
            format!("; so are {}", name_some(small[1..].iter().map(|(key, _)| *key)))
        } else {
            String::new()
        };
        let advice = if is_any_left { "; leave such groups out with [[skip_small_groups]]" } else { "" };
        Err(Error::TooFewRows {
            input: None,
            reason: format!("group {key} is too small ({}){more}{advice}", cause.message().0),
        })
    }
}

impl Dataset {
    /// As [`check_output`](Self::check_output), for the `folder` of some [`Groups`]. It makes that folder.
    pub fn check_groups_output(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.check_output(Groups::prepare(folder.as_ref())?)
    }
}

impl<'a> GroupFit<'a> {
    fn new(pca: &'a Pca, pool: &'a ThreadPool, data: &'a Dataset) -> Result<Self> {
        let (options, keys) = (&pca.options, &pca.options.group_by);
        options.check()?;
        options.check_unmeasured()?;
        options.check_rereading(data.source.is_repeatable())?;
        data.require_rows()?;
        require(!keys.is_empty(), "a fit by groups needs [[group_by]]")?;
        require(options.sample.is_none(), "[[sample]] can't be used with [[group_by]]")?;
        require(
            options.method.is_none_or(|method| method == Method::Covariance),
            "groups are solved by [[method=covariance]]",
        )?;
        let is_key = |name: &String| keys.contains(name);
        require(
            !options.columns.iter().any(is_key),
            "a column of [[group_by]] is constant in each group, so it can't be in [[columns]]",
        )?;
        let mut ungrouped = FitOptions { group_by: Vec::new(), skip_small_groups: false, ..options.clone() };
        let stored: BTreeSet<&str> = data.source.column_names().collect();
        ungrouped.exclude.extend(keys.iter().filter(|key| stored.contains(key.as_str())).cloned());
        let inputs = Inputs::of_groups(&ungrouped, data, keys)?;
        require(inputs.states.is_empty(), "a state has no groups, so it can't be used with [[group_by]]")?;
        let (scan, width) = (inputs.scan(pca, None, keys)?, inputs.recipe.features.width());
        // One group may lack a column that the others have, even if it was asked for.
        let solving =
            FitOptions { columns: Vec::new(), columns_from: None, passes: Some(1), cache: None, ..ungrouped };
        // Counting the processors again would take a third as long as a small solve.
        let solving =
            Pca::from(solving).with_runtime(pca.runtime.clone().with_threads(pca.runtime.threads()));
        let keep = options.keep_within(width, width)?;
        let plan = CovariancePlan::for_sums(&solving, &inputs.recipe)?;
        let names: usize = inputs
            .recipe
            .features
            .names
            .iter()
            .chain(&inputs.ignored_columns)
            .map(|name| name.len() + 48)
            .sum();
        let count = if let Keep::Count(count) = keep { count } else { width };
        let model_bytes = (8 * (count + 4) * width + names + 1024) as u64;
        let budget = Budget::new(&pca.runtime, scan.stored.resident_bytes());
        let passes = GroupPasses {
            scan,
            pool,
            runtime: &pca.runtime,
            width,
            budget,
            count: 0,
            files_read: BTreeSet::new(),
        };
        Ok(Self { inputs, passes, solving, plan, model_bytes })
    }

    /// Sums and solves the `wanted` groups, and puts what becomes of each among the `outcomes`.
    fn solve_all(
        &mut self,
        sums: &GroupSums<'_>,
        wanted: Option<&BTreeSet<GroupKey>>,
        may_read_again: impl Fn(u32) -> bool,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        let (epsilons, pool, description) =
            (self.passes.scan.epsilons(), self.passes.pool, self.inputs.description(Vec::new()));
        let solve = |Sums { mut moments, .. }| {
            moments.raise_epsilons(&epsilons);
            let mut route = CovarianceRoute::new(
                SolveContext { pca: self.solving.clone(), input: None },
                self.plan.clone(),
            );
            match route
                .next(Some(Partial::Moments(State { description: description.clone(), moments }.into())))?
            {
                Step::Done(mut model, _) => {
                    model.facts.passes += u32::from(wanted.is_some());
                    Ok(*model)
                }
                _ => unreachable!("only one pass was allowed"),
            }
        };
        let together = solves_together(&self.solving, self.passes.width, self.passes.runtime);
        self.passes.run(sums, wanted, may_read_again, |totals| {
            let (known, mut totals) = (outcomes.len(), totals.into_iter().peekable());
            while totals.peek().is_some() {
                let some: Vec<_> = totals.by_ref().take(together).collect();
                let solved: Vec<_> =
                    pool.install(|| some.into_par_iter().map(|(key, sums)| (key, solve(sums))).collect());
                for (key, outcome) in solved {
                    match outcome {
                        Ok(_) | Err(Error::TooFewRows { .. } | Error::TooManyComponents { .. }) => {
                            outcomes.insert(key, outcome)
                        }
                        Err(error) => return Err(error.in_group(&key)),
                    };
                }
            }
            Ok((outcomes.len() - known) as u64 * self.model_bytes)
        })?;
        if outcomes.is_empty() {
            Err(Error::TooFewRows { input: self.inputs.data.name(), reason: "there are no rows".into() })
        } else {
            Ok(())
        }
    }
}

/// How many groups are handed to the threads at a time. Small solves fit where the pass held its rows.
fn solves_together(pca: &Pca, width: usize, runtime: &Runtime) -> usize {
    let fitting = (runtime.budget() / 16 / solving_bytes(pca, width, Solver::Svd, 0)) as usize;
    if fitting >= runtime.threads() { usize::MAX } else { fitting.max(1) }
}
