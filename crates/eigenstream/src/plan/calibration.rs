//! The plan of the pass that calibrates the outlier limits.

use eigenstream_solver::Keep;

use super::krylov::iterated_pairs;
use super::planner::Planner;
use crate::error::Result;
use crate::model::calibration_rows;
use crate::options::Method;
use crate::pass::rows::calibration_needs;

impl Planner<'_> {
    /// Fails now if the calibration would after a fit by `method`.
    pub(super) fn check_calibration(&self, method: Method) -> Result<()> {
        let options = &self.pca.options;
        let shape = self.input.shape;
        // An iteration that outgrows its first count takes more memory for that than the calibration does.
        let count = match (options.keep(), method) {
            (Some(Keep::Count(count)), _) => Some(count),
            (_, Method::Krylov) => iterated_pairs(options),
            _ => None,
        };
        let count = count.unwrap_or(usize::MAX).min(shape.width).min(shape.rows as usize);
        let rows = calibration_rows(options.confidence(), shape.rows);
        let (cut, footprint) = calibration_needs(shape, count, rows, &self.pca.runtime);
        self.budget().require("this job, with [[calibrate]],", self.lay_out(&cut, footprint)?.bytes)
    }
}
