//! Scaling each row to length 1, as is usual for embeddings.

use super::step::{Refusal, RowStep, bring_into_range};
use crate::error::Result;
use crate::files::Graph;

#[derive(Debug)]
pub(super) struct UnitLength;

impl RowStep for UnitLength {
    fn apply(&self, cells: &mut [f64], whole: Option<&[f64]>) -> Result<(), Refusal> {
        divide_by_length(cells, whole);
        Ok(())
    }

    fn add_to(&self, graph: &mut Graph, _: usize) {
        graph.step("LpNormalization", &[""], "unit");
    }

    fn option(&self) -> String {
        "[[normalize]]".into()
    }

    fn words(&self) -> &'static str {
        "rows at unit length"
    }

    fn needs_whole_row(&self) -> bool {
        true
    }

    fn keeps_single_precision(&self) -> bool {
        true
    }

    fn format_version(&self) -> u32 {
        2
    }
}

/// The sum of the squares, in lanes so that it vectorises.
fn squared_length(row: &[f64]) -> f64 {
    let (chunks, rest) = row.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for chunk in chunks.iter() {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value * value);
    }
    sums.into_iter().chain(rest.iter().map(|value| value * value)).sum()
}

/// Scales a row to length 1, by the cells that are not missing. One of zeros stays so, and one with an
/// infinite cell stays as it is.
pub(crate) fn scale_to_unit(row: &mut [f64]) {
    divide_by_length(row, None);
}

fn divide_by_length(cells: &mut [f64], whole: Option<&[f64]>) {
    let mut squares = squared_length(whole.unwrap_or(cells));
    if !(1e-280..1e280).contains(&squares) {
        let Some(row) = bring_into_range(cells, whole) else { return };
        squares = row.iter().filter(|value| !value.is_nan()).map(|value| value * value).sum();
    }
    let factor = 1.0 / squares.sqrt();
    for value in cells {
        *value *= factor;
    }
}
