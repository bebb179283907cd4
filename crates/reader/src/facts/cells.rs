//! The facts that are counted over the cells of each row: `row.total`, `row.nonzero`, `row.missing` and `row.share`.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array};
use eigenstream_block::{Block, Layout, NumberType};
use foldhash::HashMap;

use super::side::CellFact;
use crate::columns::Features;
use crate::error::Problem;

/// Counts the cells of blocks that have the same features.
#[derive(Default)]
pub(crate) struct CellCounter {
    /// For each glob of a share, the runs of features that match it.
    matching: HashMap<String, Vec<Range<u32>>>,
    /// The numbers that stand for a missing value.
    markers: Vec<f64>,
}

/// The sum is kept in several parts, so that no addition waits for the last.
fn sum_of(cells: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let mut parts = [0.0; 8];
    let (whole, rest) = cells.as_chunks::<8>();
    for cells in whole {
        for (part, &value) in parts.iter_mut().zip(cells) {
            *part += term(value);
        }
    }
    parts.iter().sum::<f64>() + rest.iter().map(|&value| term(value)).sum::<f64>()
}

fn or_zero(value: f64) -> f64 {
    if value.is_nan() { 0.0 } else { value }
}

impl CellCounter {
    /// For these `facts` of some `features`, which also go by their `aliases`.
    pub fn new<'a>(
        facts: impl Iterator<Item = &'a CellFact>,
        features: &Features,
        aliases: &[(&str, &str)],
        markers: &[String],
    ) -> Result<Self, Problem> {
        let mut matching = HashMap::default();
        for fact in facts {
            let CellFact::Share(glob) = fact else { continue };
            if !matching.contains_key(glob) {
                matching.insert(glob.clone(), places_matching(glob, features, aliases)?);
            }
        }
        Ok(Self {
            matching,
            markers: markers.iter().filter_map(|marker| marker.trim().parse().ok()).collect(),
        })
    }

    /// One `fact` of each row of a `block`.
    pub fn count(&self, fact: &CellFact, block: &Block<'_>) -> ArrayRef {
        let mut copy = Vec::new();
        let values = (0..block.rows()).map(|row| {
            let (listed, cells) = self.cells_of(block, row, &mut copy);
            match fact {
                CellFact::Total => sum_of(cells, or_zero),
                CellFact::Nonzero => sum_of(cells, |value| f64::from(value.abs() > 0.0)),
                CellFact::Missing => sum_of(cells, |value| f64::from(value.is_nan())) / block.width() as f64,
                CellFact::Share(glob) => {
                    let total = sum_of(cells, or_zero);
                    // A row without any count has none in these features either.
                    if total == 0.0 { 0.0 } else { sum_at(&self.matching[glob], listed, cells) / total }
                }
            }
        });
        match fact {
            CellFact::Nonzero => Arc::new(Int64Array::from_iter_values(values.map(|count| count as i64))),
            _ => Arc::new(Float64Array::from_iter_values(values)),
        }
    }

    /// The cells of a `row` with NaN for each marker, and their columns if the row is sparse.
    fn cells_of<'a>(
        &self,
        block: &Block<'a>,
        row: usize,
        copy: &'a mut Vec<f64>,
    ) -> (Option<&'a [u32]>, &'a [f64]) {
        copy.clear();
        let listed = match block.layout() {
            Layout::Sparse(sparse) if self.markers.is_empty() => {
                return (Some(sparse.row(row).0), sparse.row(row).1);
            }
            Layout::Sparse(sparse) => {
                copy.extend_from_slice(sparse.row(row).1);
                Some(sparse.row(row).0)
            }
            _ => {
                block.copy_row(row, copy);
                None
            }
        };
        for &marker in &self.markers {
            for (index, cell) in copy.iter_mut().enumerate() {
                let is_single = || block.column_type(index) == NumberType::F32;
                if *cell == marker || (*cell == f64::from(marker as f32) && is_single()) {
                    *cell = f64::NAN;
                }
            }
        }
        (listed, copy)
    }
}

/// The sum of a row's `cells` in some rising `runs` of columns. A sparse row has just the `listed` ones.
fn sum_at(runs: &[Range<u32>], listed: Option<&[u32]>, cells: &[f64]) -> f64 {
    let mut passed = 0;
    let mut place_of = |column: u32| {
        let Some(listed) = listed else { return column as usize };
        // The next bound is mostly near, so the search starts with short steps.
        let rest = &listed[passed..];
        let reach =
            (3..).map(|power| 1 << power).find(|&reach| rest.get(reach).is_none_or(|&far| far >= column));
        passed +=
            rest[..rest.len().min(reach.unwrap_or(usize::MAX))].partition_point(|&other| other < column);
        passed
    };
    runs.iter().map(|run| sum_of(&cells[place_of(run.start)..place_of(run.end)], or_zero)).sum()
}

fn places_matching(
    glob: &str,
    features: &Features,
    aliases: &[(&str, &str)],
) -> Result<Vec<Range<u32>>, Problem> {
    let refuse = |complaint: String| Problem::Nothing(format!("row.share({glob}) {complaint}"));
    let pattern =
        glob::Pattern::new(glob).map_err(|error| refuse(format!("has no valid glob: {}", error.msg)))?;
    let by_alias: foldhash::HashSet<&str> =
        aliases.iter().filter(|(alias, _)| pattern.matches(alias)).map(|(_, name)| *name).collect();
    let matching = features
        .names
        .iter()
        .zip(0..)
        .filter(|(name, _)| pattern.matches(name) || by_alias.contains(name.as_str()));
    let places = Vec::from_iter(matching.map(|(_, place)| place));
    if places.is_empty() {
        let example = aliases.first().map_or(features.names[0].as_str(), |(alias, _)| alias);
        return Err(refuse(format!(
            "matches no feature, with upper and lower case told apart; one is named '{example}'"
        )));
    }
    Ok(places.chunk_by(|a: &u32, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u32).collect())
}
