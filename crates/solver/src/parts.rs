//! A covariance matrix as its caller builds it, before it is scaled for solving.

use faer::MatRef;

use crate::dense::{add_scaled, dot, normalise, product};

/// A covariance matrix as deviations and correlations, which no scale can overflow.
#[derive(Clone, Debug)]
pub struct CovarianceParts {
    /// The number of rows behind the matrix.
    pub rows: u64,
    /// The number of unweighted rows that they are as good as.
    pub samples: f64,
    /// The highest rank that so many rows allow.
    pub rank_limit: u64,
    /// Each column's deviation.
    pub deviations: Vec<f64>,
    /// The lower triangle of the correlations, by columns.
    pub correlations: Vec<f64>,
    /// The relative error that arithmetic left in each column's products.
    pub rounding: Vec<f64>,
    /// The variance of the errors that arithmetic added to each column's values, as a share of the column's own.
    pub jitter: Vec<f64>,
    /// The deviation that the rounding of each column's stored values can account for.
    pub resolution: Vec<f64>,
}

impl CovarianceParts {
    /// For a matrix that is exact to float64's rounding, from its `deviations` and the `correlation` at each
    /// row and column of its lower triangle. It counts as that of one row, and may have any rank.
    pub(crate) fn exact(deviations: Vec<f64>, correlation: impl Fn(usize, usize) -> f64) -> Self {
        let order = deviations.len();
        Self {
            rows: 1,
            samples: 1.0,
            rank_limit: order as u64,
            correlations: lower_places(order).map(|(row, column)| correlation(row, column)).collect(),
            rounding: vec![f64::EPSILON; order],
            jitter: vec![0.0; order],
            resolution: vec![0.0; order],
            deviations,
        }
    }

    /// The products of the columns of `rows`.
    pub(crate) fn of_products(rows: MatRef<'_, f64>) -> Self {
        let mut units = rows.to_owned();
        let lengths = (0..units.ncols()).map(|column| normalise(units.col_as_slice_mut(column))).collect();
        let cosines = product(units.transpose(), units.as_ref());
        // A column of zeros has no direction.
        Self::exact(lengths, |row, column| {
            Some(cosines[(row, column)]).filter(|cosine| !cosine.is_nan()).unwrap_or(0.0)
        })
    }

    /// Divides each column by its `scale`.
    pub fn divide(&mut self, scale: &[f64]) {
        for values in [&mut self.deviations, &mut self.resolution] {
            for (value, scale) in values.iter_mut().zip(scale) {
                *value /= scale;
            }
        }
    }

    /// Adds `offset * offset'`, which turns central moments into moments about zero.
    pub fn add_outer(&mut self, offset: &[f64]) {
        let totals: Vec<f64> =
            self.deviations.iter().zip(offset).map(|(deviation, offset)| deviation.hypot(*offset)).collect();
        let shares = |parts: &[f64]| -> Vec<f64> {
            parts
                .iter()
                .zip(&totals)
                .map(|(part, &total)| if total > 0.0 { part / total } else { 0.0 })
                .collect()
        };
        let spread = shares(&self.deviations);
        let shifted = shares(offset);
        for ((row, column), entry) in lower_places(totals.len()).zip(&mut self.correlations) {
            *entry = *entry * spread[row] * spread[column] + shifted[row] * shifted[column];
        }
        for (column, rounding) in self.rounding.iter_mut().enumerate() {
            *rounding = *rounding * spread[column] + 2.0 * f64::EPSILON;
            self.jitter[column] *= spread[column] * spread[column];
            self.resolution[column] = self.resolution[column].hypot(1e-14 * offset[column]);
        }
        self.deviations = totals;
        self.rank_limit += 1;
    }

    /// Projects the unit vector `direction` out of both sides, which centres a Gram matrix.
    pub fn project_out(&mut self, direction: &[f64]) {
        let order = direction.len();
        let unit = self.deviations.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let old: Vec<f64> = self.deviations.iter().map(|deviation| deviation / unit).collect();
        let mut image = vec![0.0; order];
        for ((row, column), entry) in lower_places(order).zip(&mut self.correlations) {
            *entry *= old[row] * old[column];
            image[row] += *entry * direction[column];
            image[column] += if row == column { 0.0 } else { *entry * direction[row] };
        }
        let half = dot(&image, direction) / 2.0;
        add_scaled(&mut image, -half, direction);
        let taken =
            |row: usize, column: usize| image[row] * direction[column] + direction[row] * image[column];
        // A row that is the mean keeps only rounding, which must not pass for exactly 0.
        let before: Vec<f64> =
            (0..order).map(|j| old[j] * old[j] + 2.0 * half * direction[j].powi(2)).collect();
        let new: Vec<f64> = (0..order)
            .map(|j| (old[j] * old[j] - taken(j, j)).max(f64::EPSILON * before[j]).sqrt())
            .collect();
        for ((row, column), entry) in lower_places(order).zip(&mut self.correlations) {
            *entry = if row == column {
                1.0
            } else {
                ((*entry - taken(row, column)) / (new[row] * new[column]).max(f64::MIN_POSITIVE))
                    .clamp(-1.0, 1.0)
            };
        }
        for j in (0..order).filter(|&j| new[j] > 0.0) {
            self.rounding[j] =
                (self.rounding[j] + 2.0 * f64::EPSILON) * (before[j] / (new[j] * new[j])).max(1.0);
        }
        self.deviations = new.iter().map(|deviation| deviation * unit).collect();
    }
}

/// The row and the column of each entry of a lower triangle, by columns.
pub fn lower_places(order: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..order).flat_map(move |column| (column..order).map(move |row| (row, column)))
}
