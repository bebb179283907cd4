//! Markers of a missing value, such as -999. A number matches by its value in every format, and text
//! is left to the reader of text.

use eigenstream_block::Number;
use eigenstream_block::{Block, Layout, NumberType, Sparse, Values, with_number};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The markers as the user spelt them, sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Markers(Vec<String>);

impl Markers {
    /// These markers, and `more`.
    pub fn and(&self, more: &[String]) -> Self {
        let mut all = [&self.0, more].concat();
        all.sort();
        all.dedup();
        Self(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn spellings(&self) -> &[String] {
        &self.0
    }

    /// The values of those that are numbers, as a column of `number_type` would hold them.
    pub fn numbers_as(&self, number_type: NumberType) -> Vec<f64> {
        let numbers = self
            .0
            .iter()
            .filter_map(|marker| marker.trim().parse::<f64>().ok())
            .filter(|number| !number.is_nan());
        // A marker that is too small for the type must not match its zeros.
        numbers
            .map(|number| (number, rounded(number, number_type)))
            .filter(|&(number, stored)| stored != 0.0 || number == 0.0)
            .map(|(_, stored)| stored)
            .collect()
    }

    pub fn has_numbers(&self) -> bool {
        !self.numbers_as(NumberType::F64).is_empty()
    }

    /// Calls `visit` with the block in which each marked cell or weight is NaN. It is copied only if it has one.
    pub fn apply<R>(&self, block: &Block<'_>, visit: impl FnOnce(&Block<'_>) -> Result<R>) -> Result<R> {
        if self.is_empty() {
            return visit(block);
        }
        let by_type = NumberType::ALL.map(|number_type| self.numbers_as(number_type));
        let mark = |values: Values<'_>| Marked::new(values, &by_type[values.number_type() as usize]);
        let weights = block.weights().and_then(mark);
        let block = &block.with_weights(weights.as_ref().map(Marked::values).or(block.weights()));
        match block.layout() {
            Layout::Rows(values) => match mark(values) {
                Some(marked) => visit(&Block::from_rows(marked.values(), block.width()).in_place_of(block)),
                None => visit(block),
            },
            Layout::Columns(columns) => {
                let marked: Vec<Option<Marked>> = columns.iter().map(|&column| mark(column)).collect();
                let columns: Vec<Values<'_>> = marked
                    .iter()
                    .zip(columns)
                    .map(|(marked, &stored)| marked.as_ref().map_or(stored, Marked::values))
                    .collect();
                visit(&Block::from_columns(&columns).in_place_of(block))
            }
            Layout::Calls(_) if self.has_numbers() => Err(Error::InvalidOption(
                "PLINK's files mark their own missing calls; leave out [[na]]".into(),
            )),
            Layout::Calls(_) => visit(block),
            Layout::Sparse(sparse) => {
                let markers = &by_type[sparse.number_type as usize];
                if markers.contains(&0.0) {
                    let complaint = "[[na=0]] would make every unlisted cell of sparse rows missing; save the rows in a dense format";
                    return Err(Error::InvalidOption(complaint.into()));
                }
                let values: Vec<f64> = sparse
                    .values
                    .iter()
                    .map(|value| if markers.contains(value) { f64::NAN } else { *value })
                    .collect();
                visit(
                    &Block::from_sparse(Sparse { values: &values, ..sparse }, block.width())
                        .in_place_of(block),
                )
            }
        }
    }
}

/// `number` as a program that stored it in a column of `number_type` would have rounded it.
fn rounded(number: f64, number_type: NumberType) -> f64 {
    match number_type {
        NumberType::F32 => f64::from(number as f32),
        NumberType::F16 if number.abs() >= 65520.0 => f64::INFINITY.copysign(number),
        NumberType::F16 | NumberType::Bf16 if number.is_normal() => {
            let step = number_type.epsilon() * number.abs().log2().floor().exp2();
            (number / step).round_ties_even() * step
        }
        _ => number,
    }
}

/// A copy of some values with NaN in place of the markers. Integers become float64 for that.
struct Marked {
    bytes: Vec<u8>,
    number_type: NumberType,
}

impl Marked {
    /// Nothing if no value is one of the `markers`.
    fn new(values: Values<'_>, markers: &[f64]) -> Option<Self> {
        let stored = values.number_type();
        // Without an early exit, the search vectorises.
        let holds = |marker: f64| {
            with_number!(stored, N => {
                let cells = values.bytes().as_chunks::<{ size_of::<N>() }>().0.iter();
                cells.fold(false, |found, cell| found | (N::read(cell).to_f64() == marker))
            })
        };
        if !markers.iter().any(|&marker| holds(marker)) {
            return None;
        }
        let (mut bytes, number_type) = match stored.is_float() {
            true => (values.bytes().to_vec(), stored),
            false => (
                (0..values.len()).flat_map(|index| values.get(index).to_le_bytes()).collect(),
                NumberType::F64,
            ),
        };
        with_number!(number_type, N => for cell in bytes.as_chunks_mut::<{ size_of::<N>() }>().0 {
            if markers.contains(&N::read(cell).to_f64()) {
                // All ones is a NaN in every float type.
                cell.fill(0xff);
            }
        });
        Some(Self { bytes, number_type })
    }

    fn values(&self) -> Values<'_> {
        Values::new(&self.bytes, self.number_type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps<N: Number>(marker: &str, row: &[N]) -> Vec<usize> {
        let block = Block::from_rows(Values::of(row), row.len());
        Markers::default().and(&[marker.into()]).apply(&block, |block| Ok(block.empty_columns())).unwrap()
    }

    #[test]
    fn a_number_matches_as_the_column_would_store_it() {
        assert_eq!(gaps("-999", &[1.0, -999.0]), [1]);
        assert_eq!(gaps("-999.0", &[-999_i16, 3]), [0]);
        assert_eq!(gaps("1e20", &[1e20_f32, 1e19]), [0]);
        assert_eq!(gaps("1e-60", &[0_f32]), [0; 0]);
        assert_eq!(gaps("255.5", &[255_u8]), [0; 0]);
        assert_eq!(gaps("n.d.", &[0.0]), [0; 0]);
        assert_eq!(rounded(-9999.0, NumberType::F16), -10_000.0);
    }
}
