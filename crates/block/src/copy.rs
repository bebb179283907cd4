//! Blocks that are made from others: some of their rows, or their rows at unit length.

use crate::{Block, Layout, NumberType, Origin, Place, RowNumbers, Sparse, SparseRows, Values};

impl Block<'_> {
    /// Calls `visit` with a copy of just the `kept` rows, in their own types and layout.
    pub fn with_rows<R>(&self, kept: &[usize], visit: impl FnOnce(&Block<'_>) -> R) -> R {
        let gather = |values: Values<'_>, per_row: usize| {
            let mut bytes = Vec::with_capacity(kept.len() * per_row * values.number_type().size());
            for run in kept.chunk_by(|a, b| a + 1 == *b) {
                bytes.extend_from_slice(
                    values.slice(run[0] * per_row..(run[0] + run.len()) * per_row).bytes(),
                );
            }
            (bytes, values.number_type())
        };
        let mut cells = SparseRows::default();
        let copies: Vec<_> = match self.layout() {
            Layout::Rows(values) => vec![gather(values, self.width())],
            Layout::Columns(columns) => columns.iter().map(|&column| gather(column, 1)).collect(),
            Layout::Sparse(_) => {
                kept.iter().for_each(|&row| cells.push_row_of(self, row));
                Vec::new()
            }
        };
        let weights = self.weights().map(|weights| gather(weights, 1));
        let views: Vec<_> =
            copies.iter().map(|(bytes, number_type)| Values::new(bytes, *number_type)).collect();
        let copy = match self.layout() {
            Layout::Rows(_) => Block::from_rows(views[0], self.width()),
            Layout::Columns(_) => Block::from_columns(&views),
            Layout::Sparse(sparse) => cells.block(self.width(), sparse.number_type),
        };
        let places: Vec<Place> = kept.iter().map(|&row| self.origin().place(row)).collect();
        let copy = copy.with_origin(Origin { rows: RowNumbers::Places(&places), ..self.origin() });
        visit(
            &copy.with_weights(weights.as_ref().map(|(bytes, number_type)| Values::new(bytes, *number_type))),
        )
    }
}

/// The sum of the squares, in lanes so that it vectorises.
fn squared_length(row: &[f64]) -> f64 {
    let (chunks, rest) = row.as_chunks::<8>();
    let mut sums = [0.0; 8];
    chunks.iter().for_each(|chunk| sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value * value));
    sums.into_iter().chain(rest.iter().map(|value| value * value)).sum()
}

/// Scales a row to length 1. One of zeros stays so, and one with a cell that is not finite stays as it is.
pub fn scale_to_unit(row: &mut [f64]) {
    let mut squares = squared_length(row);
    if !(1e-280..1e280).contains(&squares) {
        let largest = row.iter().fold(0.0, |largest, value| value.abs().max(largest));
        if largest == 0.0 || row.iter().any(|value| !value.is_finite()) {
            return;
        }
        row.iter_mut().for_each(|value| *value /= largest);
        squares = squared_length(row);
    }
    let factor = 1.0 / squares.sqrt();
    row.iter_mut().for_each(|value| *value *= factor);
}

/// The buffers for rows at unit length.
#[derive(Debug, Default)]
pub struct UnitRows {
    double: Vec<f64>,
    single: Vec<f32>,
    starts: Vec<usize>,
}

impl UnitRows {
    /// The type that a column of `stored` has afterwards, if all columns are like it.
    pub fn type_of(stored: NumberType) -> NumberType {
        if stored.is_narrow_float() { NumberType::F32 } else { NumberType::F64 }
    }

    /// `block` with each row scaled to length 1.
    pub fn of<'a>(&'a mut self, block: &Block<'a>) -> Block<'a> {
        let (Self { double, single, starts }, is_narrow) =
            (self, block.all_types(NumberType::is_narrow_float));
        double.clear();
        single.clear();
        let scaled = if let Layout::Sparse(sparse) = block.layout() {
            let span = sparse.span(0..block.rows());
            starts.clear();
            starts.extend(sparse.starts.iter().map(|start| start - span.start));
            double.extend_from_slice(&sparse.values[span.clone()]);
            starts.windows(2).for_each(|span| scale_to_unit(&mut double[span[0]..span[1]]));
            let number_type = Self::type_of(sparse.number_type);
            Block::from_sparse(
                Sparse { starts, indices: &sparse.indices[span], values: double, number_type },
                block.width(),
            )
        } else {
            for row in 0..block.rows() {
                let start = double.len();
                block.copy_row(row, double);
                scale_to_unit(&mut double[start..]);
                if is_narrow {
                    single.extend(double.iter().map(|&value| value as f32));
                    double.clear();
                }
            }
            Block::from_rows(if is_narrow { Values::of(single) } else { Values::of(double) }, block.width())
        };
        scaled.with_weights(block.weights()).with_origin(block.origin())
    }
}
