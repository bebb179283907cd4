//! Tests that leave features out. Those of coordinates and annotations are decided at once, and the others after a pass.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array};
use eigenstream_reader::Problem;
use eigenstream_reader::{Condition, ReadError, Source, features_passing};

use super::recipe::Recipe;
use super::tallies::Tallies;
use super::tallies::{ColumnTally, commonest_allele};
use crate::error::{Error, Result, require};

/// The facts that a pass has to count.
const COUNTED: [&str; 3] = ["nonzero", "missing", "maf"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FeatureFilter {
    pub stated: Vec<Condition>,
    pub counted: Vec<Condition>,
}

impl FeatureFilter {
    pub fn new(tests: &[String]) -> Result<Self> {
        let mut filter = Self::default();
        for test in tests {
            let refuse =
                |cause: String| Error::InvalidOption(format!("[[where_feature]] can't be '{test}': {cause}"));
            for condition in test.parse::<Condition>().map_err(refuse)?.conjuncts() {
                match condition.keys().iter().filter(|key| COUNTED.contains(&key.as_str())).count() {
                    0 => filter.stated.push(condition),
                    all if all == condition.keys().len() => filter.counted.push(condition),
                    _ => {
                        return Err(refuse(
                            "only `and` can join nonzero, missing or maf with a feature's other facts".into(),
                        ));
                    }
                }
            }
        }
        Ok(filter)
    }

    /// Leaves out of a `recipe` the features whose coordinates or annotations in a `source` fail. It returns a note.
    pub fn apply_stated(&self, recipe: &mut Recipe, source: &Source) -> Result<Option<String>> {
        if self.stated.is_empty() {
            return Ok(None);
        }
        let passing = source.test_features(&self.stated, recipe.inputs())?;
        keep(recipe, &passing, &self.stated).map(Some)
    }

    /// Whether each of some `columns`, which were tallied over so many `rows`, passes the tests of counts.
    pub fn test_counts(&self, columns: &[ColumnTally], rows: f64) -> Result<Vec<bool>, Problem> {
        let fact = |name: &str| {
            let values = columns.iter().map(|column| match name {
                "nonzero" => column.nonzero,
                "missing" => column.missing / rows,
                // The rarer allele's count is divided, so that both alleles give the same frequency to the last bit.
                _ => {
                    let alleles = 2.0 * (rows - column.missing);
                    column.sum.min(alleles - column.sum) / alleles
                }
            });
            (name.to_owned(), Arc::new(Float64Array::from_iter_values(values)) as ArrayRef)
        };
        features_passing(&self.counted, COUNTED.map(fact).into(), columns.len())
    }

    /// Leaves out of a `recipe` the features whose `tallies` fail. It returns which of its inputs have passed, and a note.
    pub fn apply_counted(&self, recipe: &mut Recipe, tallies: &Tallies) -> Result<(Vec<bool>, String)> {
        let all = tallies.total(recipe.inputs().width());
        let sites = recipe.inputs().sites();
        let judged =
            |site: &Range<usize>| all.columns[site.start + commonest_allele(&all.columns[site.clone()])];
        let passing =
            self.test_counts(&Vec::from_iter(sites.iter().map(judged)), all.rows).map_err(ReadError::from)?;
        let passing = Vec::from_iter(
            sites.into_iter().zip(passing).flat_map(|(site, passes)| site.map(move |_| passes)),
        );
        recipe.pipeline.is_filtered_by_counts = true;
        let note = keep(recipe, &passing, &self.counted)?;
        Ok((passing, note))
    }
}

fn keep(recipe: &mut Recipe, passing: &[bool], tests: &[Condition]) -> Result<String> {
    let inputs = recipe.inputs().clone();
    let failing: HashSet<&String> =
        inputs.names.iter().zip(passing).filter(|(_, passes)| !**passes).map(|(name, _)| name).collect();
    let tests = spelt_together(tests);
    // Nobody counts over the millions of variants that a study has, so a model need not name them.
    if inputs.alleles().is_none() {
        recipe.pipeline.unfiltered.get_or_insert_with(|| inputs.clone());
    }
    recipe.remove(&failing);
    require(recipe.features.width() > 0, &format!("no feature passes [[where_feature]] {tests}"))?;
    Ok(format!("{} of {} features pass {tests}", inputs.width() - failing.len(), inputs.width()))
}

pub(super) fn spelt_together(tests: &[Condition]) -> String {
    Vec::from_iter(tests.iter().map(ToString::to_string)).join(" and ")
}
