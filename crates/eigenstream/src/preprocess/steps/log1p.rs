//! The logarithm of one plus each value, which evens out counts and keeps their zeros.

use super::step::{Refusal, RowStep};
use crate::files::Graph;

/// A row's logarithms are kept in a table, by so many bits of a hash.
const KNOWN_BITS: u32 = 7;
/// The multiplier of Fibonacci hashing.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub(super) struct Log1p;

impl RowStep for Log1p {
    fn apply(&self, cells: &mut [f64], _: Option<&[f64]>) -> Result<(), Refusal> {
        // The logarithm is slow. Counts are mostly zeros, and their few other values repeat, so those are remembered.
        // The table starts with the logarithm of 0 in every place.
        let mut known = [(0, 0.0); 1 << KNOWN_BITS];
        for (column, value) in cells.iter_mut().enumerate() {
            let known = &mut known[(value.to_bits().wrapping_mul(SPREAD) >> (64 - KNOWN_BITS)) as usize];
            if known.0 != value.to_bits() {
                std::hint::cold_path();
                if *value <= -1.0 {
                    let complaint = format!("the value is {value}, and [[log1p]] needs values above -1");
                    return Err(Refusal { column: Some(column), complaint });
                }
                *known = (value.to_bits(), value.ln_1p());
            }
            *value = known.1;
        }
        Ok(())
    }

    fn inverse(&self) -> Option<fn(&mut [f64])> {
        Some(|row| {
            for value in row {
                *value = value.exp_m1();
            }
        })
    }

    /// ONNX has only the plain logarithm, and adding 1 rounds a small value. The ratio of the value to
    /// what is left of it after that rounding gives the digits back.
    fn add_to(&self, graph: &mut Graph, _: usize) {
        let rows = graph.last.clone();
        graph.constant("one", &[], [1.0]);
        graph.step("Add", &[&rows, "one"], "raised");
        graph.step("Sub", &["raised", "one"], "rounded");
        graph.step("Div", &[&rows, "rounded"], "correction");
        graph.step("Log", &["raised"], "uncorrected");
        graph.step("Mul", &["uncorrected", "correction"], "corrected");
        graph.step("Equal", &["raised", "one"], "is_tiny");
        graph.step("Where", &["is_tiny", &rows, "corrected"], "logarithms");
    }

    fn option(&self) -> String {
        "[[log1p]]".into()
    }

    fn words(&self) -> &'static str {
        "logarithms"
    }

    fn needs_whole_row(&self) -> bool {
        false
    }

    fn format_version(&self) -> u32 {
        3
    }
}
