//! The time and the memory that each solver takes, for planning.

use crate::choose::Keep;
use crate::request::Solver;
use crate::rotation::Rotation;
use crate::{covariance, eigen, leading};

impl Solver {
    /// About the multiplications that it takes, or their worth in time.
    pub fn work_for(self, width: usize, keep: Keep) -> f64 {
        let (kept, square) = (keep.known_count().unwrap_or(width), (width as f64).powi(2));
        match leading::basis_size(width, kept) {
            Some(size) => 20.0 * square * size.block as f64,
            None => square * width as f64 * if eigen::finds_only_leading(width, kept) { 8.0 } else { 20.0 },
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
                size.bytes() as usize / 8 / width + (covariance::PRODUCT_TASKS + 2) * size.block
            }
            _ if eigen::finds_only_leading(width, kept) => width + kept,
            _ => 6 * width,
        };
        // faer keeps a packing buffer for each thread that has multiplied.
        let packing = threads.min(width / 32 + 1) as u64 * (4096 * width as u64).min(8 << 20);
        8 * width as u64 * (solving.max(4 * kept) + 512) as u64 + packing
    }
}

impl Rotation {
    /// The most bytes that making or solving with a rotation takes, beside one covariance.
    pub fn bytes_for(width: usize, threads: usize) -> u64 {
        Solver::Svd.bytes_for(width, Keep::Count(width), threads) + 8 * (width * width) as u64
    }
}
