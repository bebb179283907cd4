//! Solving the sums. The means of the levels are taken off first, and the terms are then solved by Cholesky's method.
//!
//! An error in the coefficients changes the residuals' scatter only by its square, so the normal equations are enough.

use super::design::Kind;
use super::fit::CovariateFit;
use super::sums::CovariateSums;

/// A term of whose squares the levels and the earlier terms leave less than this share repeats them, and gets no slope.
const LEAST_PIVOT: f64 = 1e-11;

/// The normal equations over the rows that have one feature, or over all rows.
pub(super) struct Equations {
    pub weights: Vec<f64>,
    /// The mean of each term within each level. A level without rows has the means of all rows.
    pub centres: Vec<Vec<f64>>,
    /// The rows of the lower factor of the terms' scatter within the levels. The column of a term without a slope is 0.
    pub factor: Vec<Vec<f64>>,
}

/// A fit, with each feature's scatter before and after it.
pub(crate) struct Solved {
    pub fit: CovariateFit,
    pub scatter: Vec<f64>,
    pub left: Vec<f64>,
    /// The squares that `left` is the remainder of. Its rounding is in proportion to them.
    pub squares: Vec<f64>,
    /// The weight of the rows that have each feature.
    pub weights: Vec<f64>,
}

/// What a fit explains of rows that keep it, so that a route can take it off their products.
#[derive(Debug)]
pub(crate) struct Explained {
    /// Rows, one after another, whose products are the scatter of the fitted values.
    pub rows: Vec<f64>,
    /// The share of each feature's deviation that is left.
    pub shares: Vec<f64>,
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Equations {
    pub fn new(sums: &CovariateSums, feature: Option<usize>) -> Self {
        let count = sums.terms.len();
        let all = &sums.terms[0];
        let mut weights = Vec::new();
        let mut centres = Vec::new();
        for level in &sums.levels {
            // What the gaps leave of a level's weight may be mere rounding.
            let weight = Some(level.with_term(0, feature)).filter(|&left| left > 1e-12 * level.with_terms[0]);
            let slot = if weight.is_some() { level } else { all };
            let divisor = slot.with_term(0, feature).max(f64::MIN_POSITIVE);
            weights.push(weight.unwrap_or(0.0));
            centres.push(Vec::from_iter((0..count).map(|term| slot.with_term(term, feature) / divisor)));
        }
        let mut least =
            Vec::from_iter((0..count).map(|term| LEAST_PIVOT * sums.terms[term].with_terms[term]));
        for kind in &sums.design.kinds {
            // A number that varies only in its last bits is constant.
            if let Kind::Number { term, origin } = *kind {
                least[term] += sums.weight() * (8.0 * f64::EPSILON * origin).powi(2);
            }
        }
        let mut factor: Vec<Vec<f64>> = Vec::new();
        for term in 0..count {
            let mut row = Vec::from_iter((0..=term).map(|other| sums.terms[term].with_term(other, feature)));
            for (weight, centre) in weights.iter().zip(&centres).filter(|(_, centre)| centre[term] != 0.0) {
                row.iter_mut().zip(centre).for_each(|(entry, other)| *entry -= weight * centre[term] * other);
            }
            forward(&factor, &mut row[..term]);
            let pivot = row[term] - dot(&row[..term], &row[..term]);
            row[term] = if term > 0 && pivot > least[term] { pivot.sqrt() } else { 0.0 };
            factor.push(row);
        }
        Self { weights, centres, factor }
    }

    /// Turns the terms' `products` with a feature into their slopes, and returns the scatter that those explain.
    fn solve(&self, products: &mut [f64]) -> f64 {
        forward(&self.factor, products);
        let explained = dot(products, products);
        for (term, row) in self.factor.iter().enumerate().rev().filter(|(term, row)| row[*term] > 0.0) {
            let slope = products[term] / row[term];
            products.iter_mut().zip(&row[..term]).for_each(|(product, entry)| *product -= entry * slope);
            products[term] = slope;
        }
        explained
    }
}

/// Solves with a lower `factor` in place.
fn forward(factor: &[Vec<f64>], values: &mut [f64]) {
    for (term, row) in factor.iter().enumerate() {
        let rest = values[term] - dot(&row[..term], values);
        values[term] = if row[term] > 0.0 { rest / row[term] } else { 0.0 };
    }
}

impl CovariateSums {
    /// The least-squares fit of each feature, over the rows that have it.
    pub fn solve(&self) -> Solved {
        let width = self.width();
        let count = self.terms.len();
        let shared = Equations::new(self, None);
        let mut fit = CovariateFit::zeros(self.design.clone(), width);
        let [mut scatter, mut left, mut weights] = [(); 3].map(|()| Vec::with_capacity(width));
        let mut slopes = vec![0.0; count];
        for (feature, total) in self.totals().into_iter().enumerate() {
            let weight = self.terms[0].with_term(0, Some(feature));
            let own = (weight != self.weight()).then(|| Equations::new(self, Some(feature)));
            let equations = own.as_ref().unwrap_or(&shared);
            let mean = if weight > 0.0 { total / weight } else { 0.0 };
            let level_mean = |level: usize| match equations.weights[level] {
                0.0 => mean,
                weight => self.levels[level].with_features[feature] / weight,
            };

            let mut within = self.squares[feature];
            slopes.iter_mut().zip(&self.terms).for_each(|(slope, term)| *slope = term.with_features[feature]);
            for (level, centre) in equations.centres.iter().enumerate() {
                let sum = self.levels[level].with_features[feature];
                within -= sum * level_mean(level);
                slopes.iter_mut().zip(centre).for_each(|(product, centre)| *product -= sum * centre);
            }
            left.push((within - equations.solve(&mut slopes)).max(0.0));
            scatter.push((self.squares[feature] - total * mean).max(0.0));
            weights.push(weight);

            for (level, centre) in equations.centres.iter().enumerate() {
                fit.coefficients[(count + level) * width + feature] =
                    level_mean(level) - mean - dot(centre, &slopes);
            }
            slopes[0] = self.shift[feature] + mean;
            for (term, &slope) in slopes.iter().enumerate() {
                fit.coefficients[term * width + feature] = slope;
            }
        }
        Solved { fit, scatter, left, squares: self.squares.clone(), weights }
    }

    /// Rows whose products are the scatter, over these rows, of the values that the `fit` gives less those of any
    /// `other`. The mean of those values comes with them. Both fits give the same mean to a level that is not `touched`.
    pub(super) fn scatter_of(
        &self,
        fit: &CovariateFit,
        other: Option<&CovariateFit>,
        touched: impl Fn(usize) -> bool,
    ) -> (Vec<f64>, Vec<f64>) {
        let width = self.width();
        let Equations { weights, centres, factor } = Equations::new(self, None);
        let less = |ours: &[f64], theirs: Option<&[f64]>| {
            Vec::from_iter(
                ours.iter()
                    .enumerate()
                    .map(|(feature, ours)| ours - theirs.map_or(0.0, |theirs| theirs[feature])),
            )
        };
        let slopes = Vec::from_iter(
            (0..factor.len()).map(|term| less(fit.slopes(term), other.map(|other| other.slopes(term)))),
        );
        let add_slopes = |row: &mut [f64], term: usize, factor: f64| {
            row.iter_mut().zip(&slopes[term]).for_each(|(entry, slope)| *entry += factor * slope);
        };

        let mut mean = vec![0.0; width];
        let mut by_level = Vec::new();
        for level in (0..weights.len()).filter(|&level| weights[level] > 0.0 && touched(level)) {
            let mut row = less(fit.offsets(level), other.map(|other| other.offsets(level)));
            (1..factor.len()).for_each(|term| add_slopes(&mut row, term, centres[level][term]));
            mean.iter_mut()
                .zip(&row)
                .for_each(|(mean, value)| *mean += value * weights[level] / self.weight());
            by_level.push((weights[level], row));
        }
        let untouched = (0..weights.len()).filter(|&level| !touched(level)).map(|level| weights[level]).sum();
        // The untouched levels keep their own means, and so differ only by the means of all rows.
        let of_untouched = less(other.map_or(fit.means(), CovariateFit::means), Some(fit.means()));
        mean.iter_mut()
            .zip(&of_untouched)
            .for_each(|(mean, value)| *mean += value * untouched / self.weight());
        by_level.extend((untouched > 0.0).then_some((untouched, of_untouched)));

        let mut rows = Vec::new();
        for (weight, row) in by_level {
            rows.extend(row.iter().zip(&mean).map(|(value, mean)| f64::sqrt(weight) * (value - mean)));
        }
        for column in (1..factor.len()).filter(|&term| factor[term][term] > 0.0) {
            let mut row = vec![0.0; width];
            (column..factor.len()).for_each(|term| add_slopes(&mut row, term, factor[term][column]));
            rows.extend(row);
        }
        (rows, mean)
    }

    /// What a `solved` fit of these sums explains.
    pub fn explained(&self, Solved { fit, scatter, left, .. }: &Solved) -> Explained {
        let share =
            |(left, &scatter): (&f64, &f64)| if scatter > 0.0 { (left / scatter).sqrt() } else { 0.0 };
        let mut shares = Vec::from_iter(left.iter().zip(scatter).map(share));
        fit.constant.iter().for_each(|&feature| shares[feature] = 0.0);
        Explained { rows: self.scatter_of(fit, None, |_| true).0, shares }
    }
}

impl Solved {
    /// Whether the covariates leave so little of a `feature` that the sums can't tell how much.
    pub fn has_cancelled(&self, feature: usize) -> bool {
        self.left[feature] < 1e-5 * self.squares[feature]
    }

    /// Whether residuals with this `deviation` are just the rounding of a `feature`, whose type has this `epsilon`.
    pub fn is_rounding(&self, feature: usize, deviation: f64, epsilon: f64) -> bool {
        let before = (self.scatter[feature] / self.weights[feature].max(f64::MIN_POSITIVE)).sqrt();
        let magnitude = before.hypot(self.fit.means()[feature]);
        deviation <= (epsilon.max(4.0 * f64::EPSILON) * magnitude).hypot(1e-12 * before)
            && deviation < 0.5 * before
    }
}
