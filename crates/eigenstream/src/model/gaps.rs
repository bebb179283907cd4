//! What a model knows of the gaps in its own rows, and how it treats those of others.

use std::collections::HashMap;

use eigenstream_moments::{GapScorer, Missing};

use super::facts::GapFacts;
use super::fitted::Model;

/// Without any noise, the equations of a row can be singular. These shares of the last real variance and of the first
/// stand in for it.
const LEAST_NOISE: [f64; 2] = [1e-9, 1e-13];

impl Model {
    /// The cells that were missing in the rows of its fit, whether those were kept or not.
    pub fn missing_cells(&self) -> u64 {
        self.missing_values().iter().map(|(_, count)| count).sum()
    }

    /// What became of them.
    pub fn gaps(&self) -> GapFacts {
        self.facts.gaps
    }

    /// If its fit filled gaps with means, about the share of the complete data's variance that this has lost. The
    /// leading variances lose more than that share.
    pub fn variance_lost(&self) -> Option<f64> {
        let GapFacts { rounds, .. } = self.gaps();
        let is_filled = self.missing() == Missing::Mean || (self.missing() == Missing::Em && rounds == 0);
        if !is_filled || self.missing_values().is_empty() || self.facts.deviations.is_empty() {
            return None;
        }
        let gaps: HashMap<&String, u64> =
            self.missing_values().iter().map(|(name, count)| (name, *count)).collect();
        let lost_in = |(feature, name): (usize, &String)| {
            let gaps = *gaps.get(name)? as f64;
            let variance = (self.facts.deviations[feature] / self.scale[feature]).powi(2);
            Some(variance * gaps / (self.rows() as f64 - 1.0 - gaps).max(1.0))
        };
        let lost: f64 = self.features.names.iter().enumerate().filter_map(lost_in).sum();
        Some(if lost > 0.0 { lost / (lost + self.total_variance()) } else { 0.0 })
    }

    /// What stands in for a missing value of a `feature`, before any estimate of it.
    pub(crate) fn fill(&self, feature: usize) -> f64 {
        match (&self.preprocessing.pipeline.clip, &self.preprocessing.fill) {
            _ if self.missing() != Missing::Mean => self.mean[feature],
            (Some(clip), _) => clip.fill(feature),
            (None, fill) => fill.as_ref().unwrap_or(&self.mean)[feature],
        }
    }

    /// The policy of the steps that prepare its rows. They leave each gap that is kept, so that scoring can see it.
    pub(crate) fn missing_in_steps(&self) -> Missing {
        if self.missing().keeps_gaps() { Missing::Em } else { self.missing() }
    }

    /// The noise against which its principal components are fitted to a row with gaps.
    pub(super) fn noise_of_gaps(&self) -> f64 {
        let real = self.variances.partition_point(|&variance| variance > 0.0);
        let last = self.variances[real.saturating_sub(1)];
        // What the components leave is seldom white, so it counts as the variance of a typical direction in it. Where
        // they leave nothing, the noise cancels, and any value will do.
        let tail = self.facts.tail();
        let noise = if real == self.n_features() { last } else { (tail.sum * tail.squares).min(last) };
        noise.max(LEAST_NOISE[0] * last).max(LEAST_NOISE[1] * self.variances[0])
    }

    /// What gives each gap the value that its principal components expect there.
    pub(crate) fn gap_filler(&self) -> GapScorer {
        GapScorer::new(&self.components, &self.variances, self.noise_of_gaps())
    }

    /// What scores a row from the cells that it has, if its policy asks for that.
    pub(crate) fn gap_scorer(&self) -> Option<GapScorer> {
        self.missing().estimates_gaps().then(|| self.gap_filler().unshrunk())
    }
}
