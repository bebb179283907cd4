//! The size of the blocks that the wide routes read.

use eigenstream_moments::{CompactRows, Multiplier};

use crate::error::{Error, Result};
use crate::profile::{InputProfile, MatrixShape};
use crate::runtime::Runtime;

const LEAST_BLOCK: u64 = 2 << 20;
const LARGEST_BLOCK: u64 = 64 << 20;
/// The cells that pay for reading a sparse block.
const LEAST_CELLS: f64 = 128e3;

/// The size of a block. It follows the budget and never the threads, since it changes the last digits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockSize {
    pub rows: usize,
    pub cells: usize,
    pub bytes: u64,
}

impl BlockSize {
    /// The largest that the budget of a `runtime` allows.
    pub fn largest(input: &InputProfile, runtime: &Runtime) -> Self {
        Self::new(input, runtime, allowed_bytes(runtime))
    }

    /// What `plan` makes of the largest blocks for which it fits the budget. Trying smaller ones keeps a
    /// larger budget from failing where a smaller one works.
    pub fn largest_for<T>(
        input: &InputProfile,
        runtime: &Runtime,
        plan: impl Fn(Self) -> Result<T>,
    ) -> Result<T> {
        let mut allowed = allowed_bytes(runtime);
        loop {
            match plan(Self::new(input, runtime, allowed)) {
                Err(Error::Memory { .. }) if allowed > LEAST_BLOCK => {
                    allowed = (allowed / 2).max(LEAST_BLOCK)
                }
                outcome => return outcome,
            }
        }
    }

    fn new(input: &InputProfile, runtime: &Runtime, allowed: u64) -> Self {
        let shape = input.shape;
        let size = input.value_bytes;
        let allowed = allowed as usize;
        let (rows, cell_bytes) = match shape.listed {
            // More rows than pay for a sweep over the columns would only push their scores out of the cache.
            Some(listed) => {
                let useful =
                    (4.0 * shape.width as f64).max(CompactRows::ROWS as f64 * listed).max(LEAST_CELLS);
                ((useful.min((allowed / 96) as f64) / listed.max(16.0)) as usize, CompactRows::CELL_BYTES)
            }
            None => {
                (evened((allowed / (size * shape.width) / 8 * 8).clamp(8, Multiplier::ROWS), shape), size)
            }
        };
        let rows = runtime
            .block_rows
            .unwrap_or(rows)
            .min(shape.rows.max(1) as usize * if shape.is_counted { 1 } else { 128 })
            .max(1);
        let cells =
            shape.listed.map_or(rows * shape.width, |listed| (rows as f64 * listed.max(16.0)) as usize);
        Self { rows, cells, bytes: ((cells + shape.width) * cell_bytes + 16 * rows) as u64 }
    }
}

fn allowed_bytes(runtime: &Runtime) -> u64 {
    (runtime.budget() / 8).clamp(LEAST_BLOCK, LARGEST_BLOCK)
}

/// The rows of a block, up to the `most`, that give four tasks equal shares of a matrix of only a few blocks.
fn evened(most: usize, shape: MatrixShape) -> usize {
    let count = shape.rows.div_ceil(most as u64);
    if count < 8 || !shape.is_counted {
        return most;
    }
    shape.rows.div_ceil(count.next_multiple_of(4)).next_multiple_of(8) as usize
}
