//! Sparse rows in memory.

use eigenstream_block::{Block, Number, Values};
use eigenstream_reader::{MAX_COLUMNS, sparse_rows};

use crate::error::{Result, require};

/// Compressed sparse rows, as SciPy keeps them. A row's indices may come in any order, and the values
/// of equal ones add up.
///
/// ```
/// use eigenstream::{Csr, Pca};
///
/// // The rows (3, 0, 0), (0, 0, 0) and (0, 0, 6).
/// let rows = Csr::new(&[0, 1, 1, 2], &[0, 2], &[3.0, 6.0], 3);
/// let pca = Pca::new().with_components(2);
/// let mut accumulator = pca.accumulator();
/// accumulator.push_csr(&rows, None)?;
/// let model = pca.fit_state(accumulator.into_state()?)?;
/// assert!((model.total_variance() - 15.0).abs() < 1e-12);
/// assert_eq!(model.transform_csr(&rows)?.len(), 3 * 2);
/// # Ok::<(), eigenstream::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a> {
    starts: Values<'a>,
    indices: Values<'a>,
    values: Values<'a>,
    pub(crate) width: usize,
}

impl<'a> Csr<'a> {
    /// Row `i` has the `indices` and `values` from `starts[i]` up to `starts[i + 1]`.
    pub fn new<S: Number, I: Number, N: Number>(
        starts: &'a [S],
        indices: &'a [I],
        values: &'a [N],
        width: usize,
    ) -> Self {
        Self { starts: Values::of(starts), indices: Values::of(indices), values: Values::of(values), width }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    pub(crate) fn with_block<R>(&self, visit: impl FnOnce(Block<'_>) -> R) -> Result<R> {
        require((1..=MAX_COLUMNS).contains(&self.width), "the width must be from 1 to MAX_COLUMNS")?;
        require(
            !self.starts.number_type().is_float() && !self.indices.number_type().is_float(),
            "row starts and indices must be integers",
        )?;
        let rows = sparse_rows(self.starts, self.indices, self.values, self.width)?;
        Ok(visit(rows.block(self.width, self.values.number_type())))
    }
}
