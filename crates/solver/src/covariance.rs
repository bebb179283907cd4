//! The matrix to be solved, with what is known of its errors.

use faer::{Mat, MatRef};
use rayon::prelude::*;

use crate::dense::add_product;
use crate::rank::Noise;

/// A column this far below the largest has squares that float64 cannot hold beside it.
const NEGLIGIBLE: f64 = 1e-140;
/// Columns this alike also round alike, so that their errors add up instead of averaging out.
const TWINS: f64 = 0.999;
/// The parts that a product with a few vectors is summed in.
pub(crate) const PRODUCT_TASKS: usize = 8;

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
    /// The deviation that the rounding of each column's stored values can account for.
    pub resolution: Vec<f64>,
}

impl CovarianceParts {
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
        let (spread, shifted) = (shares(&self.deviations), shares(offset));
        let places =
            (0..totals.len()).flat_map(|column| (column..totals.len()).map(move |row| (row, column)));
        for ((row, column), entry) in places.zip(&mut self.correlations) {
            *entry = *entry * spread[row] * spread[column] + shifted[row] * shifted[column];
        }
        for (column, rounding) in self.rounding.iter_mut().enumerate() {
            *rounding = *rounding * spread[column] + 2.0 * f64::EPSILON;
            self.resolution[column] = self.resolution[column].hypot(1e-14 * offset[column]);
        }
        self.deviations = totals;
        self.rank_limit += 1;
    }

    /// Projects the unit vector `direction` out of both sides, which centres a Gram matrix.
    pub fn project_out(&mut self, direction: &[f64]) {
        let (order, unit) =
            (direction.len(), self.deviations.iter().copied().fold(f64::MIN_POSITIVE, f64::max));
        let old: Vec<f64> = self.deviations.iter().map(|deviation| deviation / unit).collect();
        let places = || (0..order).flat_map(|column| (column..order).map(move |row| (row, column)));
        let mut image = vec![0.0; order];
        for ((row, column), entry) in places().zip(&mut self.correlations) {
            *entry *= old[row] * old[column];
            image[row] += *entry * direction[column];
            image[column] += if row == column { 0.0 } else { *entry * direction[row] };
        }
        let half = crate::dense::dot(&image, direction) / 2.0;
        crate::dense::add_scaled(&mut image, -half, direction);
        let taken =
            |row: usize, column: usize| image[row] * direction[column] + direction[row] * image[column];
        // A row that is the mean keeps only rounding, which must not pass for exactly 0.
        let before: Vec<f64> =
            (0..order).map(|j| old[j] * old[j] + 2.0 * half * direction[j].powi(2)).collect();
        let new: Vec<f64> = (0..order)
            .map(|j| (old[j] * old[j] - taken(j, j)).max(f64::EPSILON * before[j]).sqrt())
            .collect();
        for ((row, column), entry) in places().zip(&mut self.correlations) {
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

/// The matrix of the columns that vary, scaled by a power of two to a largest entry near 1.
#[derive(Clone, Debug)]
pub struct Covariance {
    pub(crate) width: usize,
    pub(crate) rows: u64,
    pub(crate) samples: f64,
    pub(crate) rank_limit: usize,
    /// The original place of each column here.
    pub(crate) varying: Vec<usize>,
    /// The deviation that counts as 1 here.
    pub(crate) unit: f64,
    /// The sum of all variances, those of the columns left out included.
    pub(crate) trace: f64,
    /// The part of that in the columns left out.
    pub(crate) left_out: f64,
    pub(crate) deviations: Vec<f64>,
    correlations: Vec<f64>,
    /// The error of each column's products, as a variance.
    pub(crate) uncertainty: Vec<f64>,
    /// The variance that each column's stored rounding can account for.
    pub(crate) noise: Noise,
    /// The variance of the errors that our own arithmetic added to each column's values.
    pub(crate) jitter: Vec<f64>,
}

impl Covariance {
    /// Leaves out the constant columns.
    pub fn new(parts: CovarianceParts) -> Self {
        let exact = vec![0.0; parts.deviations.len()];
        Self::with_jitter(parts, &exact)
    }

    /// For columns to which our own arithmetic added errors of deviation `jitter`. One that varies by
    /// little more is left out, since it would only blur the columns in smaller units.
    pub(crate) fn with_jitter(parts: CovarianceParts, jitter: &[f64]) -> Self {
        let CovarianceParts { deviations, mut correlations, .. } = parts;
        let width = deviations.len();
        let largest = deviations.iter().copied().fold(0.0, f64::max);
        let unit = f64::from_bits(largest.to_bits() & (0x7ff << 52)).max(f64::MIN_POSITIVE);
        let varies = |j: usize| deviations[j] > (10.0 * jitter[j]).max(largest * NEGLIGIBLE);
        let varying: Vec<usize> = (0..width).filter(|&j| varies(j)).collect();

        let mut twins = vec![1.0; varying.len()];
        let mut kept = 0;
        for (a, &column) in varying.iter().enumerate() {
            let start = column_start(width, column) - column;
            for (b, &row) in varying.iter().enumerate().skip(a) {
                correlations[kept] = correlations[start + row];
                if b != a && correlations[kept].abs() > TWINS {
                    twins[a] += 1.0;
                    twins[b] += 1.0;
                }
                kept += 1;
            }
        }
        correlations.truncate(kept);

        let squared = |value: f64| (value / unit).powi(2);
        let uncertainty = varying
            .iter()
            .zip(twins)
            .map(|(&j, twins)| (4.0 + twins) * parts.rounding[j] * squared(deviations[j]));
        Self {
            width,
            rows: parts.rows,
            samples: parts.samples,
            rank_limit: parts.rank_limit.min(varying.len() as u64) as usize,
            unit,
            trace: deviations.iter().copied().map(squared).sum(),
            left_out: (0..width).filter(|&j| !varies(j)).map(|j| squared(deviations[j])).sum(),
            deviations: varying.iter().map(|&j| deviations[j] / unit).collect(),
            correlations,
            uncertainty: uncertainty.collect(),
            noise: Noise::new(varying.iter().map(|&j| squared(parts.resolution[j])).collect(), parts.rows),
            jitter: varying.iter().map(|&j| squared(jitter[j])).collect(),
            varying,
        }
    }

    /// The bytes that a matrix of `width` columns takes.
    pub fn bytes_for(width: usize) -> u64 {
        8 * (width * (width + 1) / 2 + 8 * width) as u64
    }

    pub(crate) fn in_range(&self) -> bool {
        self.trace == 0.0 || self.variance(self.trace).is_normal()
    }

    /// A variance here, in the data's own units.
    pub(crate) fn variance(&self, scaled: f64) -> f64 {
        scaled * self.unit * self.unit
    }

    /// The number of columns that vary.
    pub(crate) fn order(&self) -> usize {
        self.varying.len()
    }

    /// By how much the errors of many entries can exceed those of one in a single direction.
    pub(crate) fn crowding(&self) -> f64 {
        1.0 + (self.order() as f64).sqrt()
    }

    /// The correlations of `column`, from the diagonal down.
    pub(crate) fn below(&self, column: usize) -> &[f64] {
        &self.correlations[column_start(self.order(), column)..][..self.order() - column]
    }

    /// The lower triangle of the correlations times a factor for each row and each column.
    pub(crate) fn lower(&self, factors: &[f64]) -> Mat<f64> {
        let mut matrix = Mat::zeros(self.order(), self.order());
        for column in 0..self.order() {
            self.fill(&mut matrix.col_as_slice_mut(column)[column..], (column, column), factors);
        }
        matrix
    }

    fn fill(&self, to: &mut [f64], (top, column): (usize, usize), factors: &[f64]) {
        for ((to, correlation), factor) in
            to.iter_mut().zip(&self.below(column)[top - column..]).zip(&factors[top..])
        {
            *to = correlation * (factor * factors[column]);
        }
    }

    /// The matrix times `vectors`, a tile at a time, so that no second square is needed.
    pub(crate) fn times(&self, vectors: MatRef<'_, f64>) -> Mat<f64> {
        const TILE: usize = 192;
        let (order, count) = (self.order(), vectors.ncols());
        // Each task has sums of its own. Many vectors are shared out by `add_product` instead.
        let tasks = if count * PRODUCT_TASKS > order { 1 } else { PRODUCT_TASKS };
        let part = |task: usize| {
            let (mut out, mut tile) = (Mat::zeros(order, count), Mat::zeros(TILE, TILE));
            // Strips are dealt out back and forth, since each is shorter than the last.
            let is_mine = |left: &usize| [task, 2 * tasks - 1 - task].contains(&(left / TILE % (2 * tasks)));
            for (left, top) in (0..order)
                .step_by(TILE)
                .filter(is_mine)
                .flat_map(|left| (left..order).step_by(TILE).map(move |top| (left, top)))
            {
                let (columns, rows) = (TILE.min(order - left), TILE.min(order - top));
                for column in left..left + columns {
                    let (first, to) = (top.max(column), &mut tile.col_as_slice_mut(column - left)[..rows]);
                    let (above, below) = to.split_at_mut(first - top);
                    above.fill(0.0);
                    self.fill(below, (first, column), &self.deviations);
                    // A tile on the diagonal and its transpose each carry half of the diagonal.
                    below[0] /= if first == column { 2.0 } else { 1.0 };
                }
                let tile = tile.submatrix(0, 0, rows, columns);
                add_product(out.subrows_mut(top, rows), tile, vectors.subrows(left, columns), 1.0);
                add_product(
                    out.subrows_mut(left, columns),
                    tile.transpose(),
                    vectors.subrows(top, rows),
                    1.0,
                );
            }
            out
        };
        let mut parts: Vec<Mat<f64>> = (0..tasks).into_par_iter().map(part).collect();
        let mut sum = parts.swap_remove(0);
        for part in parts.iter() {
            sum += part;
        }
        sum
    }

    /// All pairs' `vectors` with the columns that were left out, and then an axis for each of those.
    pub(crate) fn widen(&self, vectors: MatRef<'_, f64>) -> Mat<f64> {
        let mut basis = Mat::zeros(self.width, self.width);
        for (place, &row) in self.varying.iter().enumerate() {
            basis.row_mut(row).subcols_mut(0, self.order()).copy_from(vectors.row(place));
        }
        let constant = (0..self.width).filter(|column| self.varying.binary_search(column).is_err());
        for (j, row) in (self.order()..).zip(constant) {
            basis[(row, j)] = 1.0;
        }
        basis
    }
}

fn column_start(order: usize, column: usize) -> usize {
    column * (2 * order + 1 - column) / 2
}
