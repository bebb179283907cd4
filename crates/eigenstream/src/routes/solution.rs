//! What a route has found.

use eigenstream_solver::Spectrum;

use crate::model::GapFacts;
use crate::options::Method;
use crate::preprocess::ColumnScaling;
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
}
