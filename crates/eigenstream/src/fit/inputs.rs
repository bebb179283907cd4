//! What a fit is given: rows, states, or both.

use std::path::Path;

use eigenstream_reader::shown;

use super::FitReport;
use super::cache::Cache;
use super::job::Job;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::pca::Pca;
use crate::state::{Description, Recipe, State, different_features};
use crate::tensors;

/// The inputs, sorted into states and rows, and the recipe that they share.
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
                check_preprocessing(pca, &recipe)?;
                (recipe, Vec::new())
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
                let normalize = pca.normalize || stated.as_ref().is_some_and(|stated| stated.normalize);
                let chosen =
                    data.source.choose(&Pca { weights: weights.clone(), ..pca.clone() }.selection())?;
                if let Some(stated) =
                    stated.filter(|stated| stated.features.places_of(&chosen.features).is_none())
                {
                    return Err(different_features(&stated.features, &chosen.features));
                }
                (Recipe { features: chosen.features, missing, weights, normalize }, chosen.ignored)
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

/// A state's preprocessing was fixed when it was made.
pub(super) fn check_preprocessing<'a>(pca: &Pca, recipe: &'a Recipe) -> Result<&'a Recipe> {
    let agrees = pca.missing.is_none_or(|missing| missing == recipe.missing)
        && (pca.weights.is_none() || pca.weights == recipe.weights)
        && (recipe.normalize || !pca.normalize);
    let complaint =
        || format!("the state was made with {}, which can't be changed afterwards", recipe.flags());
    if agrees { Ok(recipe) } else { Err(Error::Incompatible(complaint())) }
}
