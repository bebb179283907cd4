//! What a route has found.

use eigenstream_moments::Scale;
use eigenstream_solver::Spectrum;

use crate::model::GapFacts;
use crate::options::Method;
use crate::preprocess::{ColumnScaling, divisors};
use crate::state::Description;

pub(crate) struct Solution {
    pub description: Description,
    pub columns: ColumnScaling,
    pub spectrum: Spectrum,
    pub method: Method,
    pub passes: u32,
    /// What a person should know of how it was found.
    pub note: Option<String>,
    pub gaps: GapFacts,
    pub can_read_again: bool,
    /// The lower triangle of the pairwise correlations, where EM can start from those.
    pub pairwise: Option<Vec<f64>>,
}

impl Solution {
    pub fn new(
        description: Description,
        columns: ColumnScaling,
        spectrum: Spectrum,
        method: Method,
        passes: u32,
    ) -> Self {
        let gaps = GapFacts { empty_rows: columns.stats.row_gaps.empty, ..GapFacts::default() };
        Self {
            description,
            columns,
            spectrum,
            method,
            passes,
            note: None,
            gaps,
            can_read_again: true,
            pairwise: None,
        }
    }

    /// Multiplies the variance of the rows by this `factor`.
    pub fn inflate(&mut self, factor: f64) {
        let ColumnScaling { stats, scaling, scale, .. } = &mut self.columns;
        stats.deviations.iter_mut().for_each(|deviation| *deviation *= factor.sqrt());
        if scaling.scale == Scale::Standard && scaling.is_measured() {
            *scale = divisors(scaling, stats);
            return;
        }
        let Spectrum { variances, total_variance, tail, .. } = &mut self.spectrum;
        variances.iter_mut().chain([total_variance, &mut tail.sum]).for_each(|variance| *variance *= factor);
    }
}
