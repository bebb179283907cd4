//! The plan of the pass that calibrates the outlier limits.

use super::planner::Planner;
use crate::error::Result;
use crate::model::calibration_rows;
use crate::pass::rows::calibration_needs;

impl Planner<'_> {
    /// Fails now if the calibration would after the fit.
    pub(super) fn check_calibration(&self) -> Result<()> {
        let options = &self.pca.options;
        let shape = self.input.shape;
        let rows = calibration_rows(options.confidence(), shape.rows);
        let (cut, footprint) = calibration_needs(shape, self.least_kept(), rows, &self.pca.runtime);
        self.budget().require("this job, with [[calibrate]],", self.lay_out(&cut, footprint)?.bytes)
    }
}
