//! Signs that a model describes something other than what its user meant.

use eigenstream_moments::Scale;
use eigenstream_reader::first_few;

use super::facts::GapFacts;
use super::fitted::Model;
use crate::message::Message;

/// The share of the variance at which one column drowns the others.
const DOMINANT: f64 = 0.9;

const INEXACT_NOTE: &str = "these rows can't be read a second time, so the smallest variances are only as exact as relative_error says";

impl Model {
    /// Whether the smallest variances needed another pass over rows that were not to be had. That takes a
    /// cap on the passes, or sums that were kept from a fit or stored by an earlier release.
    pub fn is_rough(&self) -> bool {
        self.facts.is_rough
    }

    /// What a person should check before relying on the model, in sentences.
    pub fn hints(&self) -> Vec<Message> {
        let counters = self.facts.row_counters.iter().take(3).map(|name| {
            format!(
                "'{name}' seems to count the rows. If it is an id or an index, leave it out with [[exclude]]."
            )
        });
        self.dominant_feature().into_iter().chain(counters).map(Message).collect()
    }

    /// Whether the fit is only approximate, what it left out without being asked to, and then the [`hints`](Self::hints).
    pub fn notes(&self) -> Vec<Message> {
        let names = first_few(self.empty_columns().iter().map(|name| format!("'{name}'")), 8);
        let left_out = (!names.is_empty()).then(|| format!("missing in every row, so left out: {names}"));
        let inexact = self.is_rough().then(|| INEXACT_NOTE.into());
        let GapFacts { negative_variances: count, negative_variance_sum: sum, .. } = self.gaps();
        let negative = (count > 0).then(|| {
            format!(
                "the pairwise covariances have negative variances in {count} of their directions, {:.2}% of the total in all, and those are not kept; [[missing=em]] has none",
                -100.0 * sum / self.total_variance()
            )
        });
        inexact.into_iter().chain(left_out).chain(negative).map(Message).chain(self.hints()).collect()
    }

    fn dominant_feature(&self) -> Option<String> {
        let loadings = self.component(0).iter().zip(&self.features.names);
        let (loading, name) = loadings.max_by(|a, b| a.0.abs().total_cmp(&b.0.abs()))?;
        let share = loading * loading * self.explained_variance_ratio()[0];
        (share > DOMINANT && self.n_features() > 1 && self.scale_kind() == Scale::None).then(|| {
            format!(
                "'{name}' carries {:.1}% of the variance. If it is an id, leave it out with [[exclude]]; if the columns have different units, use [[standardize]].",
                100.0 * share
            )
        })
    }
}
