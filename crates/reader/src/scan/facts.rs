//! Row facts in a scan: finding them in each file, and the facts of the features that a test can name.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::{ArrayRef, Float64Array, StringArray, UInt64Array};
use foldhash::{HashMap, HashSet};

use super::partitions::{Carry, Scan, ScanOptions};
use crate::catalog::Condition;
use crate::columns::{FeatureAxis, Features, list};
use crate::error::{Problem, ReadError};
use crate::facts::{CellCounter, Side};
use crate::file::File;
use crate::filter::{RowTest, features_passing};
use crate::source::Source;

impl Source {
    /// What a `name` stands for in the first file with rows.
    fn side_named(&self, name: &str) -> Option<Side> {
        let file = self.deciding_files().next()?;
        file.columns(&self.schemas[file.schema]).find(name)
    }

    /// Whether a `name` is that of a row fact, and of no stored column or folder key.
    pub fn derives(&self, name: &str) -> bool {
        self.side_named(name).is_some_and(|side| side.is_derived())
    }

    /// Whether a `name` is that of a column or a folder key, or of a part of the times in one.
    pub fn has_stored(&self, name: &str) -> bool {
        self.side_named(name).is_some_and(|side| !matches!(side, Side::Cells(_) | Side::FileName))
    }

    /// Whether a `name` is that of a column which could be a feature.
    pub fn could_be_feature(&self, name: &str) -> bool {
        let mut seen = HashSet::default();
        let mut schemas = self.deciding_files().map(|file| file.schema).filter(|&schema| seen.insert(schema));
        schemas.any(|schema| self.schemas[schema].names().any(|known| known == name))
    }

    /// Whether a `name` is a part of times that have bounds, which the stamps alone don't give.
    pub fn needs_time_bounds(&self, name: &str) -> bool {
        let has_bounds = |(column, _): (&str, &str)| {
            self.files.iter().any(|file| file.table.middle_times(column, 0..0).is_some())
        };
        self.derives(name) && name.rsplit_once('.').is_some_and(has_bounds)
    }

    /// Whether its conditions or a scan with these `options` need a fact that is counted over the cells of a row.
    pub fn counts_cells(&self, options: &ScanOptions) -> bool {
        let kept = if let Carry::Named { patterns, .. } = &options.carry { &patterns[..] } else { &[] };
        let names =
            kept.iter().chain(&options.keys).chain(&options.facts).filter(|name| name.starts_with("row."));
        let mut tested = self.files.iter().flat_map(|file| &file.kept.tests).flat_map(RowTest::sides);
        tested.any(|side| side.cell_fact().is_some())
            || names.filter_map(|name| self.side_named(name)).any(|side| side.cell_fact().is_some())
    }

    /// Whether each of the `features` passes the `conditions` on their coordinates and annotations. Files that have the
    /// same feature must agree on it.
    pub fn test_features(
        &self,
        conditions: &[Condition],
        features: &Features,
    ) -> Result<Vec<bool>, ReadError> {
        let axes = features.coordinates();
        let mut names = Vec::from_iter(conditions.iter().flat_map(Condition::keys));
        names.sort();
        names.dedup();
        let are_coordinates = names.iter().all(|name| axis_named(&axes, name).is_some());
        let mut verdicts = vec![None; features.width()];
        for file in self.deciding_files().take(if are_coordinates { 1 } else { usize::MAX }) {
            let places = if are_coordinates {
                UInt64Array::from_value(0, features.width())
            } else {
                self.places_in(file, features)
            };
            let fact =
                |name: &&String| Ok((String::clone(name), self.feature_fact(file, name, &axes, &places)?));
            let facts = names.iter().map(fact).collect::<Result<_, Problem>>();
            let passing = facts.and_then(|facts| features_passing(conditions, facts, features.width()));
            let passing = passing.map_err(|problem| problem.in_file(&file.name))?;
            for (feature, _) in places.iter().enumerate().filter(|(_, place)| place.is_some()) {
                if *verdicts[feature].get_or_insert(passing[feature]) != passing[feature] {
                    let complaint = "passes [[where_feature]] in just one of this file and an earlier one; list the features for [[features]]";
                    return Err(Problem::column(&features.names[feature], complaint).in_file(&file.name));
                }
            }
        }
        Ok(verdicts.into_iter().map(|verdict| verdict == Some(true)).collect())
    }

    /// The place of each of the `features` in a `file`, or a null.
    fn places_in(&self, file: &File, features: &Features) -> UInt64Array {
        let known: HashMap<&str, u64> = self.schemas[file.schema].names().zip(0..).collect();
        features.names.iter().map(|name| known.get(name.as_str()).copied()).collect()
    }

    /// The fact of this `name` for the features that have these `axes`, and lie at these `places` in a `file`.
    fn feature_fact(
        &self,
        file: &File,
        name: &str,
        axes: &[FeatureAxis<'_>],
        places: &UInt64Array,
    ) -> Result<ArrayRef, Problem> {
        if let Some(axis) = axis_named(axes, name) {
            let labels = || Arc::new(StringArray::from(axis.labels.clone())) as ArrayRef;
            return Ok(axis.numbers().map_or_else(labels, |numbers| Arc::new(Float64Array::from(numbers))));
        }
        let stored = file.table.annotations().map_or(&[][..], |annotations| &annotations.of_features);
        let added = file
            .added_to_features
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, values)| Ok(values.clone()));
        let Some(values) =
            added.or_else(|| stored.iter().find(|known| known.name == name).map(|known| known.values()))
        else {
            let mut known =
                Vec::from_iter(axes.iter().map(|axis| axis.name).chain(["nonzero", "missing", "maf"]));
            known.extend(stored.iter().map(|known| known.name.as_str()));
            known.extend(file.added_to_features.iter().map(|(known, _)| known.as_str()));
            return Err(Problem::column(
                name,
                format!("of [[where_feature]] is no fact of these features, which have {}", list(&known)),
            ));
        };
        let checked = arrow_select::take::TakeOptions { check_bounds: true };
        Ok(arrow_select::take::take(&values?, places, Some(checked))?)
    }
}

/// The axis of this `name`. The latitude and the longitude each go by either of their names.
fn axis_named<'a>(axes: &'a [FeatureAxis<'a>], name: &str) -> Option<&'a FeatureAxis<'a>> {
    let wanted = FeatureAxis { name, labels: Vec::new() };
    let is_alike = |axis: &&FeatureAxis<'_>| {
        (axis.is_latitude() && wanted.is_latitude()) || (axis.is_longitude() && wanted.is_longitude())
    };
    axes.iter().find(|axis| axis.name == name).or_else(|| axes.iter().find(is_alike))
}

impl Scan<'_> {
    /// Finds the facts that the steps need in each kind of file, and gets ready to count those of these `features`.
    pub(super) fn bind_facts(&mut self, features: &Features, options: &ScanOptions) -> Result<(), ReadError> {
        let source = self.source;
        for file in source.deciding_files() {
            if self.facts[file.schema].len() < options.facts.len() {
                let find = |name: &String| {
                    match file.columns(&source.schemas[file.schema]).find(name) {
                    Some(side) => Ok((name.clone(), side)),
                    None => Err(Problem::column(name, "is not in this file, nor a folder key above it, and [[regress]] or [[variable_within]] needs it").in_file(&file.name)),
                }
                };
                self.facts[file.schema] = options.facts.iter().map(find).collect::<Result<_, _>>()?;
            }
        }
        let tested = source.files.iter().flat_map(|file| &file.kept.tests).flat_map(RowTest::sides);
        let derived = self.derived.iter().flatten().flatten();
        let sides =
            Vec::from_iter(tested.chain(derived).chain(self.facts.iter().flatten().map(|(_, side)| side)));
        source.are_names_used.fetch_or(sides.contains(&&Side::FileName), Relaxed);
        let counted = Vec::from_iter(sides.into_iter().filter_map(Side::cell_fact));
        if !counted.is_empty() {
            let counter = CellCounter::new(
                counted.into_iter(),
                features,
                &Vec::from_iter(source.aliases()),
                &options.markers,
            );
            self.counter = counter.map_err(|problem| source.blame(problem))?;
        }
        Ok(())
    }
}
