//! The most variable features by the rule of Seurat's version 3, which scanpy calls `seurat_v3`.
//!
//! A smooth trend gives the variance to expect of counts with each mean. A feature's counts are standardized by that,
//! and capped so that no single row can decide. The features are ranked by the variance of the result.

use super::loess::smooth;
use super::tallies::Tally;

/// The share of the features that each point of the trend is fitted to.
const SPAN: f64 = 0.3;

/// For each feature of one batch, its mean and the variance to expect. That is 0 for a constant one.
pub(crate) struct Trend {
    means: Vec<f64>,
    variances: Vec<f64>,
    rows: f64,
}

impl Trend {
    pub fn of(counts: &Tally) -> Self {
        let (means, mut variances): (Vec<f64>, Vec<f64>) =
            (0..counts.columns.len()).map(|column| counts.moments(column)).unzip();
        let mut varying = Vec::from_iter(
            (0..means.len()).filter(|&feature| variances[feature] > 0.0 && means[feature] > 0.0),
        );
        varying.sort_by(|&a, &b| means[a].total_cmp(&means[b]));
        let points = Vec::from_iter(
            varying.iter().map(|&feature| (means[feature].log10(), variances[feature].log10())),
        );
        variances.fill(0.0);
        for (feature, expected) in varying.into_iter().zip(smooth(&points, SPAN)) {
            variances[feature] = 10_f64.powf(expected);
        }
        Self { means, variances, rows: counts.rows }
    }

    /// The greatest count of each feature that is taken as it is.
    pub fn caps(&self) -> Vec<f64> {
        self.means
            .iter()
            .zip(&self.variances)
            .map(|(mean, variance)| mean + (variance * self.rows).sqrt())
            .collect()
    }

    /// The features that vary, from the most variable down, by the sums of their `capped` counts.
    fn ranked(&self, capped: &Tally) -> Vec<usize> {
        let score = |feature: usize| {
            let column = capped.columns[feature];
            let mean = self.means[feature];
            let rows = capped.rows - column.missing;
            (rows * mean * mean + column.squares - 2.0 * column.sum * mean)
                / ((rows - 1.0) * self.variances[feature])
        };
        let varying = (0..self.means.len()).filter(|&feature| self.variances[feature] > 0.0);
        let mut scored = Vec::from_iter(varying.map(|feature| (score(feature), feature)));
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        scored.into_iter().map(|(_, feature)| feature).collect()
    }
}

/// The rising places of up to `count` features, from each batch's trend and capped counts. They go by their median
/// rank in the batches that have them among their own `count`, and then by the number of those batches.
pub(crate) fn ranked_within(batches: &[(&Trend, &Tally)], count: usize) -> Vec<usize> {
    let mut ranks = vec![Vec::new(); batches.first().map_or(0, |(trend, _)| trend.means.len())];
    for (trend, capped) in batches {
        for (rank, feature) in trend.ranked(capped).into_iter().take(count).enumerate() {
            ranks[feature].push(rank);
        }
    }
    let mut order = Vec::new();
    for (feature, ranks) in ranks.iter_mut().enumerate().filter(|(_, ranks)| !ranks.is_empty()) {
        ranks.sort_unstable();
        let twice_median = ranks[ranks.len() / 2] + ranks[(ranks.len() - 1) / 2];
        order.push((twice_median, std::cmp::Reverse(ranks.len()), feature));
    }
    order.sort_unstable();
    let mut places = Vec::from_iter(order.into_iter().take(count).map(|(.., feature)| feature));
    places.sort_unstable();
    places
}
