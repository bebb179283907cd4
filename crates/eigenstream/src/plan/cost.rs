//! What each route costs, in float64 multiplications.

use eigenstream_solver::{BasisSize, Keep};

use crate::options::{FitOptions, Method};
use crate::profile::InputProfile;

/// An exact route is taken if it costs no more than this, or no more than `EXACT_ALLOWANCE` times the
/// passes that the iteration usually needs.
const CHEAP_WORK: f64 = 4e11;
const EXACT_ALLOWANCE: f64 = 3.5;
const USUAL_PASSES: f64 = 8.0;

impl InputProfile {
    /// The whole cost of an exact route.
    pub(super) fn exact_work(&self, options: &FitOptions, method: Method) -> f64 {
        let (rows, width) = (self.shape.rows as f64, self.shape.width as f64);
        let (order, samples) = if method == Method::Gram { (rows, width) } else { (width, rows) };
        let scattered = self
            .shape
            .listed
            .map_or(1.0, |listed| (listed / width).powi(2) * if order > 2048.0 { 200.0 } else { 50.0 });
        let solving = options
            .solver()
            .work_for(order.min(1e7) as usize, options.keep().unwrap_or(Keep::Count(order as usize)));
        samples * order * order / 2.0 * scattered.min(if self.is_single_precision { 0.5 } else { 1.0 })
            + solving
    }

    /// The cost of one pass of an iteration.
    pub fn pass_work(&self, basis: BasisSize) -> f64 {
        let (width, block, reading) =
            (self.shape.width as f64, basis.block as f64, if self.exceeds_memory { 100.0 } else { 16.0 });
        let row = match self.shape.listed {
            Some(listed) => listed * (6.0 * block + reading),
            None => width * (block * if self.is_single_precision { 1.5 } else { 3.0 } + reading),
        };
        self.shape.rows as f64 * row + 6.0 * width * block * basis.capacity as f64
    }

    pub fn is_worth_iterating(&self, basis: BasisSize, exact_work: f64) -> bool {
        exact_work > CHEAP_WORK.max(EXACT_ALLOWANCE * USUAL_PASSES * self.pass_work(basis))
    }
}
