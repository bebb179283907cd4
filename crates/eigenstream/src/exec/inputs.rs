//! What a fit is given: rows, states, or both.

use std::path::Path;

use eigenstream_moments::Missing;
use eigenstream_reader::{Chosen, Sample, ScanOptions};

use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::files::{GROUPS, MODEL, STATE, container};
use crate::model::{Groups, Model};
use crate::options::{FitOptions, Pca};
use crate::preprocess::{Given, PreparedScan, Recipe, RowPipeline, checked_meaning, places_of_names};
use crate::state::{Covered, Description, State, different_features};

/// The inputs, sorted into states and rows, and the recipe that they share.
pub(crate) struct Inputs<'a> {
    pub data: &'a Dataset,
    pub states: Vec<&'a Path>,
    pub recipe: Recipe,
    pub ignored_columns: Vec<String>,
    pub notes: Vec<String>,
    /// Whether float32 rows may be float32 again after their steps. The fit then has to check that this did no harm.
    pub may_round: bool,
}

impl<'a> Inputs<'a> {
    /// Chooses the features by the `options`, and follows any states among the files.
    pub fn new(options: &FitOptions, data: &'a Dataset) -> Result<Self> {
        Self::of_groups(options, data, &[])
    }

    /// The same for rows that some `keys` tell apart.
    pub fn of_groups(options: &FitOptions, data: &'a Dataset, keys: &[String]) -> Result<Self> {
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
        let (recipe, ignored_columns) = match stated {
            _ if data.files() > 0 => choose_recipe(options, data, stated, &mut notes)?,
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
        data.source.refuse_repeated_times(keys)?;
        if let Some(weights) = options.column_weights()? {
            weights.check(&recipe.features)?;
        }
        Ok(Self { data, states, recipe, ignored_columns, notes, may_round: false })
    }

    /// More rows for the `recipe` of an earlier pass.
    pub fn with_recipe(data: &'a Dataset, recipe: Recipe) -> Self {
        let paths = data.source.tensor_files().iter().map(|file| file.path.as_path());
        let states = paths.filter(|path| container::is_state(path)).collect();
        Self { data, states, recipe, ignored_columns: Vec::new(), notes: Vec::new(), may_round: false }
    }

    /// The prepared rows, or a `sample` of them, with the `keys` that they are grouped by.
    pub fn scan(&self, pca: &Pca, sample: Option<Sample>, keys: &[String]) -> Result<PreparedScan<'a>> {
        let options = ScanOptions {
            weights: self.recipe.weight_column().map(Into::into),
            keep_empty_rows: self.recipe.missing != Missing::Error,
            allows_absent_features: pca.options.columns_from.is_some(),
            keys: keys.into(),
            sample,
            ..self.data.scan_options(&pca.runtime)
        };
        PreparedScan::new(
            &self.data.source,
            self.recipe.preparer(Given::Needed)?.rounding_if(self.may_round),
            options,
        )
    }

    /// The description of sums of these inputs that hold the rows of `covers`.
    pub fn description(&self, covers: Vec<Covered>) -> Description {
        Description { recipe: self.recipe.clone(), ignored_columns: self.ignored_columns.clone(), covers }
    }
}

/// The recipe of a state, from its header alone if that is sound.
fn recipe_of(path: &Path) -> Result<Recipe> {
    match container::peek::<Description>(path) {
        Some((kind, description)) if kind == STATE => Ok(description.recipe),
        _ => Ok(State::load(path)?.description.recipe),
    }
}

/// The recipe for the rows of `data`, and their ignored columns. It follows the one that states have `stated`.
fn choose_recipe(
    options: &FitOptions,
    data: &Dataset,
    stated: Option<Recipe>,
    notes: &mut Vec<String>,
) -> Result<(Recipe, Vec<String>)> {
    let (weights, mut pipeline) = match &stated {
        Some(stated) => (stated.weights.clone(), RowPipeline { choice: None, ..stated.pipeline.clone() }),
        None => (options.row_weights(), options.pipeline()),
    };
    pipeline.na = data.with_own_markers(&pipeline).na.and(&options.na);
    let meaning = checked_meaning(Some(&data.source), &pipeline, options.logged)?;
    let selection = options.selection(weights.as_ref());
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
    if let Some(list) = &options.exclude_features {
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
    let missing = stated.as_ref().map_or(options.missing_for(&features), |stated| stated.missing);
    let mut recipe = Recipe { features, missing, weights, pipeline, empty_columns: Vec::new(), meaning };
    let listed = match (
        &options.features,
        &options.mask_var,
        stated.filter(|stated| stated.pipeline.choice.is_some()),
    ) {
        (Some(list), ..) => Some((list.names()?, "[[features]]")),
        (_, Some(column), _) => Some((data.source.masked(column)?, "[[mask_var]]")),
        (.., stated) => stated.map(|stated| (stated.features.names, "the state")),
    };
    if let Some((names, option)) = listed {
        require(!names.is_empty(), &format!("{option} chooses no feature"))?;
        recipe.choose(&places_of_names(&names, option, &recipe.features, &data.source, notes)?, None);
    }
    Ok((recipe, ignored))
}
