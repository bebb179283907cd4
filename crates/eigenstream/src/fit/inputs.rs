//! What a fit is given: rows, states, or both.

use std::path::Path;

use eigenstream_reader::shown;

use super::FitReport;
use super::cache::Cache;
use super::job::Job;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::pca::Pca;
use crate::preprocess::RowPipeline;
use crate::state::{Description, Recipe, State, different_features};
use crate::tensors;

/// The inputs, sorted into states and rows, and the recipe that they share.
#[derive(Clone)]
pub(super) struct Inputs<'a> {
    pub data: &'a Dataset,
    pub states: Vec<&'a Path>,
    pub recipe: Recipe,
    pub ignored_columns: Vec<String>,
    notes: Vec<String>,
}

impl<'a> Inputs<'a> {
    pub fn new(pca: &Pca, data: &'a Dataset) -> Result<Self> {
        pca.validate()?;
        let (mut states, mut notes) = (Vec::new(), Vec::new());
        for file in data.source.tensor_files() {
            if !file.is_named && tensors::is_kind(&file.path, crate::model::KIND) {
                notes.push(format!("{}: a model, so not read", file.path.display()));
            } else {
                states.push(file.path.as_path());
            }
        }
        require(states.is_empty() || pca.sample.is_none(), "--sample can't be used with states")?;
        let stated = match states.first() {
            None => None,
            Some(first) => Some(
                match tensors::peek::<Description>(first).filter(|(kind, _)| kind == crate::state::KIND) {
                    Some((_, description)) => description.recipe,
                    None => State::load(first)?.description.recipe,
                },
            ),
        };
        let (recipe, ignored_columns) = match stated {
            Some(recipe) if data.files() == 0 => {
                require(
                    pca.columns.is_empty() && pca.exclude.is_empty(),
                    "a state's features are fixed; give --columns and --exclude to `accumulate`",
                )?;
                require(
                    data.with_own_markers(&pca.pipeline).na.and(recipe.pipeline.na.spellings())
                        == recipe.pipeline.na,
                    "a state's rows are already summed; give --na to `accumulate`",
                )?;
                (check_preprocessing(pca, &recipe)?, Vec::new())
            }
            None if data.files() == 0 => {
                return Err(Error::TooFewRows {
                    input: None,
                    reason: "there are no data files or states".into(),
                });
            }
            stated => {
                let missing =
                    pca.missing.or(stated.as_ref().map(|stated| stated.missing)).unwrap_or_default();
                let weights =
                    pca.weights.clone().or(stated.as_ref().and_then(|stated| stated.weights.clone()));
                let earlier = stated.as_ref().map(|stated| stated.pipeline.clone()).unwrap_or_default();
                let pipeline = data.with_own_markers(&RowPipeline {
                    na: earlier.na.and(pca.pipeline.na.spellings()),
                    normalize: earlier.normalize || pca.pipeline.normalize,
                });
                let chosen =
                    data.source.choose(&Pca { weights: weights.clone(), ..pca.clone() }.selection())?;
                if let Some(Recipe { features: stated, .. }) = &stated {
                    // A column without any value that the states lack is dropped when they are merged.
                    let names = &chosen.features.names;
                    let is_extra = |&place: &usize| {
                        chosen.untyped.contains(&names[place]) && !stated.names.contains(&names[place])
                    };
                    let shared =
                        chosen.features.without(&(0..names.len()).filter(is_extra).collect::<Vec<_>>());
                    if stated.places_of(&shared).is_none() {
                        return Err(different_features(stated, &shared));
                    }
                }
                (
                    Recipe {
                        features: chosen.features,
                        missing,
                        weights,
                        pipeline,
                        empty_columns: Vec::new(),
                    },
                    chosen.ignored,
                )
            }
        };
        Ok(Self { data, states, recipe, ignored_columns, notes })
    }

    pub fn with_recipe(data: &'a Dataset, recipe: Recipe) -> Self {
        let states = data
            .source
            .tensor_files()
            .iter()
            .map(|file| file.path.as_path())
            .filter(|path| tensors::is_state(path))
            .collect();
        Self { data, states, recipe, ignored_columns: Vec::new(), notes: Vec::new() }
    }

    /// The same inputs, read by a `recipe` that leaves their empty columns out.
    pub fn narrowed(&self, recipe: Recipe) -> Self {
        Self { recipe, ..self.clone() }
    }

    /// Ends a report. The readers have their notes only now.
    pub fn close(&self, report: FitReport, cache: Option<Cache>) -> FitReport {
        cache.into_iter().for_each(Cache::close);
        FitReport { notes: [self.data.source.notes(), self.notes.clone(), report.notes].concat(), ..report }
    }

    /// The state of the rows, with each of the input states merged in.
    pub fn gather(&self, job: &Job<'_>, cache: Option<&Cache>, report: &mut FitReport) -> Result<State> {
        let (moments, covers) = job.first_pass(cache, report)?;
        let description = Description {
            recipe: self.recipe.clone(),
            ignored_columns: self.ignored_columns.clone(),
            covers,
        };
        let mut state = State { description, moments };
        for path in &self.states {
            job.pca.runtime.check()?;
            state.merge(State::load(path)?).map_err(|error| match error {
                Error::Incompatible(reason) => {
                    Error::Incompatible(format!("{}: {reason}", shown(path).display()))
                }
                other => other,
            })?;
        }
        report.states = self.states.len();

        report.notes.extend(if self.states.is_empty() { Vec::new() } else { state.missing_shards() });
        Ok(state)
    }
}

/// The `recipe` of a state, whose preprocessing was fixed when it was made, unless `pca` asks for another.
pub(super) fn check_preprocessing(pca: &Pca, recipe: &Recipe) -> Result<Recipe> {
    let agrees = pca.missing.is_none_or(|missing| missing == recipe.missing)
        && (pca.weights.is_none() || pca.weights == recipe.weights)
        && (recipe.pipeline.normalize || !pca.pipeline.normalize);
    let complaint =
        || format!("the state was made with {}, which can't be changed afterwards", recipe.flags());
    if agrees { Ok(recipe.clone()) } else { Err(Error::Incompatible(complaint())) }
}
