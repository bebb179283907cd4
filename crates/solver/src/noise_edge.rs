//! Which variances stand above the noise.
//!
//! The rule is ScreeNOT's (Donoho, Gavish and Romanov, 2023). It takes the smaller variances themselves for the noise,
//! so that noise need not be white. A component is kept if it brings a reconstruction nearer to the signal.

/// The variances that were not found are modelled by this many values.
const UNSEEN_VALUES: usize = 32;

/// The two sides of a matrix, in rows that count and columns that vary.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sides {
    shorter: f64,
    longer: f64,
}

impl Sides {
    /// Those of so many `samples` and `columns`.
    pub fn new(samples: f64, columns: usize) -> Self {
        let freedom = (samples - 1.0).max(1.0);
        let columns = columns.max(1) as f64;
        Self { shorter: freedom.min(columns), longer: freedom.max(columns) }
    }

    /// The ratio of the sides of what so many components leave.
    fn aspect(self, taken: usize) -> f64 {
        (self.shorter - taken as f64).max(1.0) / (self.longer - taken as f64).max(1.0)
    }

    /// The largest variance of white noise that has the `rest` of the variance, after so many components are `taken`.
    pub fn white_edge(self, taken: usize, rest: f64) -> f64 {
        rest / (self.shorter - taken as f64).max(1.0) * (1.0 + self.aspect(taken).sqrt()).powi(2)
    }

    /// How many of some leading `variances` stand above the noise. They descend, and are all above 0.
    pub fn count_above_noise(self, variances: &[f64], total: f64) -> usize {
        let Some(&last) = variances.last() else { return 0 };
        let unseen = (self.shorter - variances.len() as f64).max(0.0);
        let rest = (total - variances.iter().sum::<f64>()).clamp(0.0, unseen * last);
        let is_whole = rest <= 1e-6 * unseen * last;
        if is_whole && unseen >= variances.len() as f64 {
            // Rows of a low rank have no noise at all.
            return variances.len();
        }
        // A few directions without variance, as a repeated column gives, say nothing of the noise.
        let sides = if is_whole { Self { shorter: variances.len() as f64, ..self } } else { self };
        let modelled = if is_whole { Vec::new() } else { unseen_values(last, rest, unseen) };
        let stands = |&count: &usize| {
            let smaller =
                variances[count..].iter().map(|&value| (value, 1.0)).chain(modelled.iter().copied());
            sides.can_be_noise(count, variances[count], smaller.clone())
                && sides.stands_above(variances[count - 1], count, smaller)
        };
        (1..variances.len()).rev().find(stands).unwrap_or(0)
    }

    /// Whether the `smaller` values after so many components, from the `next` one down, can be taken for noise. Most
    /// spectra have gaps among their last few values, so past the middle they must be as flat as white noise.
    fn can_be_noise(self, taken: usize, next: f64, smaller: impl Iterator<Item = (f64, f64)>) -> bool {
        let is_flat =
            || next <= 1.1 * self.white_edge(taken, smaller.map(|(value, count)| value * count).sum());
        2.0 * taken as f64 <= self.shorter
            || (taken as f64 + 2.0 <= self.shorter && self.aspect(0) <= 0.25 && is_flat())
    }

    /// ScreeNOT's test of the `variance` of the last of the `taken` components, against the values of a `noise`, each with
    /// how often it occurs.
    fn stands_above(self, variance: f64, taken: usize, noise: impl Iterator<Item = (f64, f64)>) -> bool {
        let [mut all, mut first, mut second] = [0.0; 3];
        for (value, count) in noise {
            let pull = variance / (variance - value);
            all += count;
            first += count * pull;
            second += count * pull * pull;
        }
        let aspect = self.aspect(taken);
        let transform = first / all;
        let slope = transform - 2.0 * second / all;
        // A tie makes this NaN, and so doesn't stand.
        slope / transform + (aspect * slope + aspect - 1.0) / (aspect * transform + 1.0 - aspect) > -4.0
    }
}

/// Values that fall from the `last` known one to 0 and have this `sum`, each with its share of their `count`.
fn unseen_values(last: f64, sum: f64, count: f64) -> Vec<(f64, f64)> {
    let exponent = last * count / sum - 1.0;
    let value = |step: usize| last * ((step as f64 + 0.5) / UNSEEN_VALUES as f64).powf(exponent);
    (0..UNSEEN_VALUES).map(|step| (value(step), count / UNSEEN_VALUES as f64)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(variances: &[f64], samples: f64) -> usize {
        Sides::new(samples, variances.len()).count_above_noise(variances, variances.iter().sum())
    }

    #[test]
    fn with_endless_rows_a_variance_has_to_be_twice_a_flat_noise() {
        assert_eq!(count(&[9.0, 2.01, 1.0, 1.0, 1.0, 1.0], 1e12), 2);
        assert_eq!(count(&[9.0, 1.99, 1.0, 1.0, 1.0, 1.0], 1e12), 1);
        assert_eq!(count(&[1.0; 6], 1e12), 0);
    }

    #[test]
    fn past_the_middle_the_rest_has_to_be_flat() {
        assert_eq!(count(&[90.0, 50.0, 30.0, 1.01, 1.0], 1e4), 3);
        assert_eq!(count(&[625.0, 125.0, 25.0, 5.0, 1.0], 1e4), 2);
    }
}
