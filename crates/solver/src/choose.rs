//! Choosing the number of components.

use std::f64::consts::{LN_2, PI};

use crate::noise_edge::Sides;

/// Variances that differ by less than this share are equal but for rounding.
const TIE: f64 = 1e-10;

/// Which components to keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    /// This many. Callers limit it to the lesser of the rows and the columns.
    Count(usize),
    /// The fewest whose share of the total variance exceeds this; 1 keeps the rank.
    Share(f64),
    /// As many as Minka's (2000) Laplace approximation finds likeliest.
    Mle,
    /// Those that stand above the noise of a matrix with these sides, or else the first.
    AboveNoise(Sides),
}

impl Keep {
    pub(crate) fn known_count(self) -> Option<usize> {
        if let Self::Count(count) = self { Some(count) } else { None }
    }

    /// Whether the count follows from all variances, so that the kept ones alone can't give it again.
    pub fn needs_smaller_variances(self) -> bool {
        matches!(self, Self::Mle | Self::AboveNoise(_))
    }

    /// The count, given the nonzero variances in descending order.
    pub(crate) fn count(self, variances: &[f64], total: f64, width: usize, samples: f64) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Share(share) if share >= 1.0 => variances.len().max(1),
            Self::Share(share) => {
                let mut sum = 0.0;
                let exceeds = variances.iter().position(|variance| {
                    sum += variance;
                    sum / total > share
                });
                exceeds.map_or(variances.len(), |index| index + 1).max(1)
            }
            Self::AboveNoise(sides) => sides.count_above_noise(variances, total).max(1),
            Self::Mle => likeliest_count(variances, width, samples),
        }
    }
}

/// Each candidate adds its own terms to running sums, so the whole search is quadratic.
fn likeliest_count(variances: &[f64], width: usize, rows: f64) -> usize {
    // Laplace's approximation lets the angle between two tied directions range without bound, which would
    // make any count that splits or keeps a tie the likeliest. The gap put in its place gives half a turn.
    let tied_gap = (2.0 / (PI * rows)).sqrt();
    let log_gap =
        |high: f64, low: f64| if high - low > TIE * high { high - low } else { tied_gap * high }.ln();
    // log Gamma(i / 2), by the recurrence from 1/2 and 1.
    let mut log_gamma = vec![f64::NAN, PI.ln() / 2.0, 0.0];
    for i in 3..=width {
        log_gamma.push(log_gamma[i - 2] + (i as f64 / 2.0 - 1.0).ln());
    }

    let mut prior = 0.0;
    let mut log_kept = 0.0;
    let mut curvature = 0.0;
    let mut best = (f64::NEG_INFINITY, 1);
    for count in 1..=variances.len().min(width - 1) {
        let (kept, rest) = variances.split_at(count);
        let last = kept[count - 1];
        let left = (width - count) as f64;
        prior += log_gamma[width - count + 1] - PI.ln() * (left + 1.0) / 2.0 - LN_2;
        log_kept += last.ln();
        curvature += rest.iter().map(|&other| log_gap(last, other)).sum::<f64>();
        curvature += (width - variances.len()) as f64 * last.ln();
        curvature += kept[..count - 1].iter().map(|other| log_gap(1.0 / last, 1.0 / other)).sum::<f64>();

        let noise = (rest.iter().sum::<f64>() / left).max(1e-15 * last);
        let against_noise = left * kept.iter().map(|other| log_gap(1.0 / noise, 1.0 / other)).sum::<f64>();
        let parameters = (width * count - count * (count + 1) / 2 + count) as f64;
        let evidence =
            prior - rows / 2.0 * (log_kept + left * noise.ln()) - (curvature + against_noise) / 2.0
                + parameters / 2.0 * (2.0 * PI / rows).ln();
        if evidence > best.0 {
            best = (evidence, count);
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tied_variances_do_not_draw_the_estimate_to_them() {
        let variances = [9.0, 4.0, 1.0, 1.0, 1.0 - 1e-15, 1.0 - 2e-15, 1.0 - 2e-15];
        assert_eq!(Keep::Mle.count(&variances, 18.0, 7, 500.0), 2);
    }
}
