//! Scaling each row to one sum, as is usual for counts from samples of different depths.

use super::step::{Refusal, RowStep, bring_into_range};
use crate::files::Graph;

#[derive(Debug)]
pub(super) struct ToTotal {
    pub total: f64,
    pub is_median: bool,
}

/// The sum is kept in several parts, so that no addition waits for the last.
fn sum_of(row: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let mut parts = [0.0; 8];
    let (whole, rest) = row.as_chunks::<8>();
    let mut add = |cells: &[f64]| {
        for (part, &value) in parts.iter_mut().zip(cells) {
            *part += term(value);
        }
    };
    for cells in whole {
        add(cells);
    }
    add(rest);
    parts.iter().sum()
}

pub(crate) fn sum_without_gaps(row: &[f64]) -> f64 {
    let sum = sum_of(row, |value| value);
    if sum.is_nan() { sum_of(row, |value| if value.is_nan() { 0.0 } else { value }) } else { sum }
}

impl RowStep for ToTotal {
    fn apply(&self, cells: &mut [f64], whole: Option<&[f64]>) -> Result<(), Refusal> {
        let mut sum = sum_without_gaps(whole.unwrap_or(cells));
        if !(self.total / sum).is_normal() {
            let Some(row) = bring_into_range(cells, whole) else { return Ok(()) };
            sum = sum_without_gaps(&row);
        }
        if sum == 0.0 {
            return Err(Refusal {
                column: None,
                complaint: "its values sum to 0, so [[row_total]] can't scale them".into(),
            });
        }
        let factor = self.total / sum;
        for value in cells {
            *value *= factor;
        }
        Ok(())
    }

    fn add_to(&self, graph: &mut Graph, width: usize) {
        let rows = graph.last.clone();
        graph.constant("shares", &[width, 1], vec![1.0 / self.total; width]);
        graph.constant("no_size", &[], [0.0]);
        graph.constant("usual_size", &[], [1.0]);
        graph.step("MatMul", &[&rows, "shares"], "sizes");
        graph.step("Equal", &["sizes", "no_size"], "is_blank");
        graph.step("Where", &["is_blank", "usual_size", "sizes"], "divisors");
        graph.step("Div", &[&rows, "divisors"], "totalled");
    }

    fn option(&self) -> String {
        if self.is_median { "[[row_total=median]]".into() } else { format!("[[row_total={}]]", self.total) }
    }

    fn words(&self) -> &'static str {
        "rows at one total"
    }

    fn needs_whole_row(&self) -> bool {
        true
    }

    fn format_version(&self) -> u32 {
        3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TO_EIGHT: ToTotal = ToTotal { total: 8.0, is_median: false };

    fn totalled(mut row: Vec<f64>) -> Option<Vec<f64>> {
        TO_EIGHT.apply(&mut row, None).ok().map(|()| row)
    }

    #[test]
    fn rows_of_any_size_reach_the_total() {
        for unit in [1.0, 2_f64.powi(1022), 2_f64.powi(-1022) / 1024.0] {
            assert_eq!(totalled(vec![unit, 0.0, unit, 2.0 * unit]).unwrap(), [2.0, 0.0, 2.0, 4.0]);
        }
        assert_eq!(totalled(vec![0.0; 2]).unwrap(), [0.0; 2]);
        assert_eq!(totalled(vec![f64::NAN, 2.0]).unwrap()[1], 8.0);
        assert_eq!(totalled(vec![1.0, -1.0]), None);
    }

    #[test]
    fn chosen_cells_get_their_share_of_the_whole_row() {
        for unit in [1.0, 2_f64.powi(1022), 2_f64.powi(-1022) / 1024.0] {
            let mut chosen = [unit];
            TO_EIGHT.apply(&mut chosen, Some(&[unit, 0.0, unit, 2.0 * unit])).unwrap();
            assert_eq!(chosen, [2.0]);
        }
    }
}
