//! What a fit is given: rows, states, or both.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use eigenstream_block::NumberType;
use eigenstream_moments::Missing;
use eigenstream_reader::{Chosen, ScanOptions};

use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::files::{GROUPS, MODEL, STATE, container};
use crate::model::{Groups, Model};
use crate::options::{FitOptions, Pca, Shard};
use crate::pass::View;
use crate::preprocess::Removal;
use crate::preprocess::Sifted;
use crate::preprocess::{Given, PreparedScan, Recipe, RowPipeline, checked_meaning, places_of_names};
use crate::profile::{InputProfile, MatrixShape, fits_single};
use crate::state::{Description, State, different_features};

/// The inputs, sorted into states and rows, and the recipe that they share.
pub(crate) struct Inputs<'a> {
    pub data: &'a Dataset,
    pub states: Vec<&'a Path>,
    pub recipe: Arc<Recipe>,
    pub ignored_columns: Vec<String>,
    pub notes: Vec<String>,
    /// The columns or folder keys that the rows are grouped by.
    pub keys: &'a [String],
    /// The part of the partitions to read, if not all.
    pub shard: Option<Shard>,
    /// The number of the first file among those of all processes.
    pub first_file_number: usize,
}

impl<'a> Inputs<'a> {
    /// Chooses the features by the `options`, and follows any states among the files.
    pub fn new(options: &FitOptions, data: &'a Dataset) -> Result<Self> {
        options.check_sifted(data.sifted.as_ref())?;
        Self::of_groups(options, data, &[])
    }

    /// The same for rows that some `keys` tell apart.
    pub fn of_groups(options: &FitOptions, data: &'a Dataset, keys: &'a [String]) -> Result<Self> {
        options.check_ungrouped()?;
        let (mut states, mut notes) = (Vec::new(), Vec::new());
        for file in data.source.tensor_files() {
            if !file.is_named && [MODEL, GROUPS].iter().any(|kind| container::is_kind(&file.path, kind)) {
                notes.push(format!("{}: a model, so not read", file.path.display()));
            } else {
                states.push(file.path.as_path());
            }
        }
        require(states.is_empty() || options.sample.is_none(), "[[sample]] can't be used with states")?;
        let stated = states.first().map(|first| recipe_of(first)).transpose()?;
        if let Some(recipe) = &stated {
            options.check_against(recipe)?;
        }
        let (mut recipe, ignored_columns) = match stated {
            _ if data.files() > 0 => choose_recipe(options, (data, keys), stated, &mut notes)?,
            Some(recipe) => {
                require(
                    !options.chooses_columns(),
                    "a state's features are fixed; give [[columns]], [[columns_from]], [[features]] and [[exclude]] when its rows are summed",
                )?;
                require(
                    data.with_own_markers(&recipe.pipeline).na.and(&options.na) == recipe.pipeline.na,
                    "a state's values are fixed; give [[na]] when its rows are summed",
                )?;
                (recipe, Vec::new())
            }
            None => {
                return Err(Error::TooFewRows {
                    input: None,
                    reason: "there are no data files or states".into(),
                });
            }
        };
        if !data.source.is_repeatable()
            || options.regresses_while_summing(recipe.features.width(), recipe.missing)
        {
            recipe.pipeline.set_removal(Removal::WhileSumming);
        }
        data.source.refuse_repeated_times(keys)?;
        if let Some(weights) = options.column_weights()? {
            weights.check(&recipe.features)?;
        }
        Ok(Self {
            data,
            states,
            recipe: recipe.into(),
            ignored_columns,
            notes,
            keys,
            shard: None,
            first_file_number: 0,
        })
    }

    /// More rows for the `recipe` of an earlier pass.
    pub fn with_recipe(data: &'a Dataset, recipe: Arc<Recipe>) -> Self {
        let paths = data.source.tensor_files().iter().map(|file| file.path.as_path());
        let states = paths.filter(|path| container::is_state(path)).collect();
        Self {
            data,
            states,
            recipe,
            ignored_columns: Vec::new(),
            notes: Vec::new(),
            keys: &[],
            shard: None,
            first_file_number: 0,
        }
    }

    /// All rows, by the recipe.
    pub fn view(&self) -> View {
        View::of(self.recipe.clone())
    }

    /// The rows of a `view`.
    pub fn scan(&self, pca: &Pca, view: &View) -> Result<PreparedScan<'a>> {
        let options = ScanOptions {
            weights: view.recipe.weight_column().map(Into::into),
            keep_empty_rows: view.recipe.missing != Missing::Error,
            allows_absent_features: pca.options.columns_from.is_some(),
            keys: self.keys.into(),
            facts: view.recipe.facts.clone(),
            sample: view.sample,
            first_file_number: self.first_file_number,
            ..self.data.scan_options(&pca.runtime)
        };
        let preparer =
            view.recipe.preparer(Given::Needed)?.rounding_if(view.may_round).spreading_if(view.is_spread);
        Ok(PreparedScan::new(&self.data.source, preparer, options)?.trimmed(view.checked_trim()?))
    }

    /// What is known, without reading them, of the rows that a `scan` prepares by a `recipe`.
    pub fn profile(&self, pca: &Pca, scan: &PreparedScan<'_>, recipe: &Recipe) -> InputProfile {
        let source = &self.data.source;
        let width = recipe.features.width();
        // Text takes a few bytes for a number, and a pipe may go on for long.
        let guessed = source.bytes().map_or(1 << 24, |bytes| bytes / (4 * width as u64));
        let rows = source.rows().or(source.stored_rows()).unwrap_or(guessed);
        let holds_all = |size: &usize| scan.all_types(|found| found.size() <= *size);
        let names_of_inputs = recipe.pipeline.inputs().map_or(0, |inputs| 300 * inputs.width() as u64);
        InputProfile {
            shape: MatrixShape {
                rows: rows.min(pca.options.sample.unwrap_or(rows)),
                is_counted: source.rows().is_some() && self.states.is_empty(),
                width,
                listed: scan.listed_per_row(),
            },
            stated_rows: source.stored_rows(),
            files: source.file_count(),
            value_bytes: [1, 2, 4].into_iter().find(holds_all).unwrap_or(8),
            is_single_precision: scan.all_types(NumberType::is_narrow_float),
            fits_single: scan.all_types(fits_single),
            is_packed: scan.is_packed(),
            is_weighted: recipe.weights.is_some(),
            has_states: !self.states.is_empty(),
            is_repeatable: source.is_repeatable(),
            is_in_memory: source.is_in_memory(),
            is_slow: source.is_slow(),
            exceeds_memory: self.data.scan_options(&pca.runtime).exceeds_memory,
            has_column_ranges: scan.has_column_ranges(),
            were_sparse: scan.stored.listed_per_row().is_some() && scan.listed_per_row().is_none(),
            resident_bytes: scan.stored.resident_bytes()
                + names_of_inputs
                + recipe.pipeline.coefficient_bytes(),
            ..InputProfile::default()
        }
    }

    /// The description of sums of these inputs by a `recipe`, before it is known which rows they cover.
    pub fn description(&self, recipe: &Recipe) -> Description {
        Description::new(recipe.clone(), self.ignored_columns.clone())
    }
}

/// The recipe of a state, from its header alone if that is sound.
fn recipe_of(path: &Path) -> Result<Recipe> {
    match container::peek::<Description>(path) {
        Some((kind, description)) if kind == STATE => Ok(description.recipe),
        _ => Ok(State::load(path)?.description.recipe),
    }
}

/// The recipe for the rows of `data`, which some `keys` tell apart, and their ignored columns. It follows the one that states have `stated`.
fn choose_recipe(
    options: &FitOptions,
    (data, keys): (&Dataset, &[String]),
    stated: Option<Recipe>,
    notes: &mut Vec<String>,
) -> Result<(Recipe, Vec<String>)> {
    let (weights, mut pipeline) = match &stated {
        Some(stated) => (
            stated.weights.clone(),
            RowPipeline { choice: None, unfiltered: None, ..stated.pipeline.clone() },
        ),
        None => (options.row_weights(), options.pipeline()),
    };
    pipeline.na = data.with_own_markers(&pipeline).na.and(&options.na);
    let meaning = checked_meaning(Some(&data.source), &pipeline, options.logged)?;
    let facts = Vec::from_iter(pipeline.covariates().iter().chain(&options.variable_within).cloned());
    let selection = options.selection(weights.as_ref(), &facts, |name| data.source.could_be_feature(name));
    let Chosen { mut features, mut ignored, untyped } = match &options.columns_from {
        Some(path) => match Groups::find(path)? {
            Some(groups) => data.source.choose_pinned(
                groups.first().row_pipeline().inputs().unwrap_or(groups.features()),
                &selection,
            )?,
            None => data.source.choose_pinned(Model::load(path)?.input_features(), &selection)?,
        },
        None => data.source.choose(&selection)?,
    };

    let mut is_listed = false;
    if let Some(Sifted::ByFit { has_counted, notes: own, .. }) = &data.sifted {
        is_listed = true;
        pipeline.is_filtered_by_counts = *has_counted;
        notes.extend_from_slice(own);
    }
    if let Some(list) = options.exclude_features.as_ref().filter(|_| !is_listed) {
        let listed = places_of_names(&list.names()?, "[[exclude_features]]", &features, &data.source, notes)?;
        require(listed.len() < features.width(), "[[exclude_features]] leaves no feature")?;
        ignored.extend(listed.iter().map(|&place| features.names[place].clone()));
        features = features.without(&listed);
    }
    // A feature of weight 0 adds nothing, unless it counts towards the size of its row.
    if let Some(weights) = options.column_weights()?.filter(|_| stated.is_none() && !pipeline.has_row_size())
    {
        let zeros = weights.zeros_among(&features)?;
        require(zeros.len() < features.width(), "[[column_weights]] gives every feature the weight 0")?;
        ignored.extend(zeros.iter().map(|&place| features.names[place].clone()));
        features = features.without(&zeros);
    }
    let missing = stated.as_ref().map_or(options.missing_for(&features), |stated| stated.missing);
    let symbols = data
        .source
        .symbols()
        .map(|(name, symbol)| (name.into(), symbol.into()))
        .collect::<BTreeMap<_, _>>()
        .into();
    let mut recipe =
        Recipe { meaning, facts, symbols, ..Recipe::new(features.into(), pipeline, missing, weights) };
    if data.source.counts_cells(&ScanOptions {
        facts: recipe.facts.clone(),
        keys: keys.into(),
        ..ScanOptions::default()
    }) {
        recipe.pipeline.unfiltered = Some(recipe.features.clone());
    }
    if !is_listed {
        notes.extend(options.feature_filter().apply_stated(&mut recipe, &data.source)?);
    }
    let features = &recipe.features;
    if let Some(stated) = stated.as_ref().map(Recipe::inputs) {
        // A column without any value that the states lack is dropped when they are merged.
        let is_extra = |name: &String| untyped.contains(name) && !stated.names.contains(name);
        let shared = features.without(
            &(0..features.width()).filter(|&place| is_extra(&features.names[place])).collect::<Vec<_>>(),
        );
        if stated.places_of(&shared).is_none() {
            return Err(different_features(stated, &shared));
        }
    }
    let listed = match (
        &options.features,
        &options.mask_var,
        stated.filter(|stated| stated.pipeline.choice.is_some()),
    ) {
        (Some(_), ..) if is_listed => None,
        (Some(list), ..) => Some((list.names()?, "[[features]]")),
        (_, Some(column), _) => Some((data.source.masked(column)?, "[[mask_var]]")),
        (.., stated) => stated.map(|stated| (stated.features.names.clone(), "the state")),
    };
    if let Some((names, option)) = listed {
        require(!names.is_empty(), &format!("{option} chooses no feature"))?;
        recipe.choose(&places_of_names(&names, option, &recipe.features, &data.source, notes)?, None);
    }
    Ok((recipe, ignored))
}
