//! The plan of the pass that calibrates the outlier limits.

use eigenstream_solver::Keep;

use super::planner::Planner;
use crate::error::Result;
use crate::model::calibration_rows;
use crate::pass::rows::calibration_needs;

impl Planner<'_> {
    /// Fails now if the calibration would after the fit.
    pub(super) fn check_calibration(&self) -> Result<()> {
        let options = &self.pca.options;
        let shape = self.input.shape;
        let count = match options.keep() {
            Some(Keep::Count(count)) => count,
            // A few components may reach the share, so the pass is checked again when their count is known.
            Some(Keep::Share(_)) => 1,
            Some(Keep::Mle) | None => usize::MAX,
        };
        let count = count.min(shape.width).min(shape.rows as usize);
        let rows = calibration_rows(options.confidence(), shape.rows);
        let (cut, footprint) = calibration_needs(shape, count, rows, &self.pca.runtime);
        self.budget().require("this job, with [[calibrate]],", self.lay_out(&cut, footprint)?.bytes)
    }
}
