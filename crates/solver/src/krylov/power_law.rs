//! A model of the variances that an iteration has not found: they fall as a power of their place.

/// The values after the first `known` of `all`. The one at a place is `last * (place / known)^-exponent`.
pub(super) struct PowerLaw {
    known: f64,
    pub all: f64,
    last: f64,
    pub sum: f64,
    pub exponent: f64,
}

impl PowerLaw {
    /// The law that falls from the `last` known value, and whose values have this `sum`.
    pub fn new(known: usize, all: usize, last: f64, sum: f64) -> Self {
        let law = Self { known: known as f64, all: all.max(known + 1) as f64, last, sum, exponent: 0.0 };
        let exponent = bisect([0.0, law.known], |exponent| last * law.powers(exponent, law.all) > sum);
        Self { exponent, ..law }
    }

    /// The sum of `(place / known)^-exponent` over the places up to `end`, as an integral.
    pub fn powers(&self, exponent: f64, end: f64) -> f64 {
        let reach = (end / self.known).ln();
        let rest = 1.0 - exponent;
        self.known * if rest.abs() < 1e-9 { reach } else { (rest * reach).exp_m1() / rest }
    }

    /// How many values, the known ones included, it takes to add this much to the known ones.
    pub fn count_with(&self, more: f64) -> usize {
        bisect([self.known, self.all], |end| self.last * self.powers(self.exponent, end) < more).ceil()
            as usize
    }
}

/// The point of a range up to which `is_below` holds.
fn bisect([mut low, mut high]: [f64; 2], is_below: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..40 {
        let middle = (low + high) / 2.0;
        if is_below(middle) { low = middle } else { high = middle }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_for_a_share_is_near_that_of_the_true_values() {
        for exponent in [0.0, 0.5, 1.0, 2.0] {
            let values = Vec::from_iter((1..=5000).map(|place| f64::from(place).powf(-exponent)));
            let law = PowerLaw::new(64, 5000, values[63], values[64..].iter().sum());
            let count = law.count_with(values[64..400].iter().sum());
            assert!((390..=410).contains(&count), "{count} at {exponent}");
        }
    }
}
