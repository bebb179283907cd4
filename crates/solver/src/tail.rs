//! The variances that are not kept, as the few numbers that a model needs of them.

/// The first three power sums of some variances, and the largest of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tail {
    /// Their sum.
    pub sum: f64,
    /// The sum of their squared shares of that, which no scale can overflow.
    pub squares: f64,
    /// The sum of their cubed shares.
    pub cubes: f64,
    /// The share of the largest one that is more than rounding.
    pub largest: f64,
}

impl Tail {
    /// The tail of these variances; those below 0 count as 0.
    pub fn of(variances: impl IntoIterator<Item = f64>) -> Self {
        let single = |variance: f64| Self { sum: variance.max(0.0), squares: 1.0, cubes: 1.0, largest: 1.0 };
        variances.into_iter().map(single).fold(Self::default(), Self::join)
    }

    /// The tail of variances that are only rounding.
    pub(crate) fn of_rounding(variances: impl IntoIterator<Item = f64>) -> Self {
        Self { largest: 0.0, ..Self::of(variances) }
    }

    /// The largest of the variances that is more than rounding, or else 0.
    pub fn largest_variance(&self) -> f64 {
        self.sum * self.largest
    }

    /// The tail of the variances of both.
    pub fn join(self, other: Self) -> Self {
        let sum = self.sum + other.sum;
        if sum == 0.0 {
            return Self::default();
        }
        let a = self.sum / sum;
        let b = other.sum / sum;
        Self {
            sum,
            squares: self.squares * a * a + other.squares * b * b,
            cubes: self.cubes * a.powi(3) + other.cubes * b.powi(3),
            largest: (self.largest * a).max(other.largest * b),
        }
    }
}
