//! The time and the memory that each solver takes, for planning.

use crate::choose::Keep;
use crate::krylov::BasisSize;
use crate::request::Solver;
use crate::rotation::Rotation;
use crate::{covariance, eigen, leading};

/// The nanoseconds of one multiplication in a matrix product, and of copying an entry to a tile.
const PRODUCT: f64 = 0.07;
const TILED_ENTRY: f64 = 1.0;
/// The nanoseconds for each cube of the width: to find a few pairs by reduction, and to find all.
const REDUCTION: f64 = 0.15;
const DECOMPOSITION: f64 = 0.6;
/// The steps of an iteration in memory.
const USUAL_STEPS: f64 = 9.0;

impl BasisSize {
    /// About the nanoseconds of one core that taking in one product takes, with a basis of four blocks.
    pub fn step_cost(&self) -> f64 {
        let block = self.block as f64;
        let order = self.capacity.min(4 * self.block) as f64;
        PRODUCT * self.width as f64 * block * 4.0 * (order + block) + 3.0 * DECOMPOSITION * order.powi(3)
    }
}

impl Solver {
    /// About the nanoseconds of one core that it takes.
    pub fn cost_for(self, width: usize, keep: Keep) -> f64 {
        let kept = keep.known_count().unwrap_or(width);
        let square = (width as f64).powi(2);
        match leading::basis_size(width, kept) {
            Some(size) => {
                USUAL_STEPS * (square * (PRODUCT * size.block as f64 + TILED_ENTRY) + size.step_cost())
            }
            None => {
                square
                    * width as f64
                    * if eigen::finds_only_leading(width, kept) { REDUCTION } else { DECOMPOSITION }
            }
        }
    }

    /// The most bytes that this solver takes beside the covariance, leaving out the turn from `Auto`
    /// to `Svd`.
    pub fn bytes_for(self, width: usize, keep: Keep, threads: usize) -> u64 {
        let kept = if let Keep::Count(count) = keep { count.min(width) } else { width };
        let iteration = leading::basis_size(width, kept).filter(|_| matches!(self, Self::Auto | Self::Eigen));
        // In columns of `width` numbers. The components are copied a few times on their way to a file.
        let solving = match (self, iteration) {
            (Self::Svd, _) => 9 * width,
            (Self::Gradient(_), _) => width + kept,
            (_, Some(size)) => {
                size.bytes() as usize / 8 / width + (covariance::PRODUCT_TASKS + 3) * size.block
            }
            _ if eigen::finds_only_leading(width, kept) => width + kept,
            _ => 6 * width,
        };
        // Deflating works on a copy of the matrix.
        let solving = solving
            + if self == Self::Auto && eigen::finds_only_leading(width, kept) {
                width / 2 + 6 * kept
            } else {
                0
            };
        // faer keeps a packing buffer for each thread that has multiplied.
        let packing = threads.min(width / 32 + 1) as u64 * (4096 * width as u64).min(8 << 20);
        8 * width as u64 * (solving.max(4 * kept) + 512) as u64 + packing
    }
}

impl Rotation {
    /// The most columns of a matrix that rotates rows of this `width`.
    pub fn columns_for(width: usize, keep: Keep) -> usize {
        keep.known_count().filter(|&count| eigen::finds_only_leading(width, count)).unwrap_or(width)
    }

    /// The most bytes that making or solving with a rotation of so many `columns` takes, beside one covariance.
    pub fn bytes_for(width: usize, columns: usize, threads: usize) -> u64 {
        let solver = if columns < width { Solver::Auto } else { Solver::Svd };
        solver.bytes_for(width, Keep::Count(columns), threads) + 8 * (width * (2 * columns).min(width)) as u64
    }
}
