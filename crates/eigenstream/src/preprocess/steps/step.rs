//! What a row step has to say of itself, and the buffers in which steps work.

use eigenstream_block::{Block, Layout, NumberType, Sparse, Values};

use crate::error::Result;
use crate::files::Graph;

/// A change to the values of one row. This one definition serves every route, `transform` and the exports.
pub(crate) trait RowStep: std::fmt::Debug + Send + Sync {
    /// Changes the `cells` of a row in place, and leaves its gaps as NaN. Of a sparse row it gets just the listed
    /// ones, so it must keep zeros as they are. Where they were chosen from more, a row's size is that of the `whole`.
    fn apply(&self, cells: &mut [f64], whole: Option<&[f64]>) -> Result<(), Refusal>;

    /// What `inverse` does to undo it, if anything can.
    fn inverse(&self) -> Option<fn(&mut [f64])> {
        None
    }

    /// Adds the same change to an ONNX graph of rows with `width` values.
    fn add_to(&self, graph: &mut Graph, width: usize);

    /// The option that asks for it, as a message mentions it.
    fn option(&self) -> String;

    /// What it leaves, in words for a summary.
    fn words(&self) -> &'static str;

    /// Whether each result depends on all cells of the row, so that gaps can't be filled afterwards. Such a
    /// step comes first.
    fn needs_whole_row(&self) -> bool;

    /// Whether float32 input may stay float32. Otherwise the results are float64, which keeps the
    /// small differences between large values.
    fn keeps_single_precision(&self) -> bool {
        false
    }

    /// The earliest format version that can store it.
    fn format_version(&self) -> u32;
}

/// Divides `cells` by the largest magnitude of their `whole` row, and returns that row so divided, whose sums neither
/// overflow nor vanish. It does nothing for a row of zeros, or for one with an infinite cell, which the fit will name.
pub(super) fn bring_into_range(cells: &mut [f64], whole: Option<&[f64]>) -> Option<Vec<f64>> {
    let row = whole.unwrap_or(cells);
    let largest = row.iter().fold(0.0, |largest, value| value.abs().max(largest));
    if largest == 0.0 || largest.is_infinite() {
        return None;
    }
    let mut row = row.to_vec();
    for value in row.iter_mut().chain(cells) {
        *value /= largest;
    }
    Some(row)
}

/// Why a step can't take a row.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// The place of the value that is to blame, if one is.
    pub column: Option<usize>,
    pub complaint: String,
}

/// The memory that one thread reuses from block to block.
#[derive(Debug, Default)]
pub(crate) struct RowBuffers {
    double: Vec<f64>,
    single: Vec<f32>,
    starts: Vec<usize>,
}

impl RowBuffers {
    /// As [`rewrite`](Self::rewrite), for a `change` that can't fail.
    pub fn change<'a>(
        &'a mut self,
        block: &Block<'a>,
        number_type: NumberType,
        change: impl Fn(usize, &mut [f64]),
    ) -> Block<'a> {
        let changed = self.rewrite(block, number_type, |row, cells| {
            change(row, cells);
            Ok(())
        });
        changed.expect("no row was refused")
    }

    /// A copy of `block` as float32 or float64, with `change` made to each row. An error comes with its row.
    pub fn rewrite<'a>(
        &'a mut self,
        block: &Block<'a>,
        number_type: NumberType,
        mut change: impl FnMut(usize, &mut [f64]) -> Result<(), Refusal>,
    ) -> Result<Block<'a>, (usize, Refusal)> {
        let Self { double, single, starts } = self;
        double.clear();
        single.clear();
        if let Layout::Sparse(sparse) = block.layout() {
            let span = sparse.span(0..block.rows());
            starts.clear();
            starts.extend(sparse.starts.iter().map(|start| start - span.start));
            double.extend_from_slice(&sparse.values[span.clone()]);
            for row in 0..block.rows() {
                change(row, &mut double[starts[row]..starts[row + 1]]).map_err(|refusal| {
                    let column = refusal.column.map(|listed| sparse.row(row).0[listed] as usize);
                    (row, Refusal { column, ..refusal })
                })?;
            }
            let changed = Sparse { starts, indices: &sparse.indices[span], values: double, number_type };
            return Ok(Block::from_sparse(changed, block.width()).in_place_of(block));
        }
        for row in 0..block.rows() {
            let start = double.len();
            block.copy_row(row, double);
            change(row, &mut double[start..]).map_err(|refusal| (row, refusal))?;
            if number_type == NumberType::F32 {
                single.extend(double.drain(..).map(|value| value as f32));
            }
        }
        let values = if number_type == NumberType::F32 { Values::of(single) } else { Values::of(double) };
        Ok(Block::from_rows(values, block.width()).in_place_of(block))
    }
}
