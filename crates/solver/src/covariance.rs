//! The matrix to be solved, with what is known of its errors.

use faer::linalg::matmul::matmul;
use faer::{Accum, ColMut, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::dense::{COLUMNS_PER_TASK, add_product, product, zeros_on_all_threads};
use crate::parts::CovarianceParts;
use crate::rank::Noise;
use crate::reflections::Reflections;

/// A column this far below the largest has squares that float64 cannot hold beside it.
const NEGLIGIBLE: f64 = 1e-140;
/// Beyond this ratio of deviations, the eigendecomposition mixes up the small columns.
const GRADED: f64 = 1e3;
/// Columns this alike also round alike, so that their errors add up instead of averaging out.
const TWINS: f64 = 0.999;
/// The parts that a product with a few vectors is summed in.
pub(crate) const PRODUCT_TASKS: usize = 8;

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
    /// The largest of those for each unit of rounding, in a column and in all that round alike.
    exposure: f64,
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
        let exposures =
            || varying.iter().zip(&twins).map(|(&j, twins)| (4.0 + twins) * squared(deviations[j]));
        let uncertainty = exposures().zip(&varying).map(|(exposure, &j)| exposure * parts.rounding[j]);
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
            exposure: exposures().fold(0.0, f64::max),
            noise: Noise::new(varying.iter().map(|&j| squared(parts.resolution[j])).collect(), parts.rows),
            jitter: varying
                .iter()
                .zip(&twins)
                .map(|(&j, twins)| squared(jitter[j]) + twins * parts.jitter[j] * squared(deviations[j]))
                .collect(),
            varying,
        }
    }

    /// The bytes that a matrix of `width` columns takes.
    pub fn bytes_for(width: usize) -> u64 {
        8 * (width * (width + 1) / 2 + 8 * width) as u64
    }

    /// The most error that the same sums in float64 would leave in a variance.
    pub fn error_in_double(&self) -> f64 {
        self.variance(8.0 * f64::EPSILON * self.exposure)
    }

    pub(crate) fn in_range(&self) -> bool {
        self.trace == 0.0 || self.variance(self.trace).is_normal()
    }

    /// Whether its columns are in very different units.
    pub(crate) fn is_graded(&self) -> bool {
        let largest = self.deviations.iter().copied().fold(0.0, f64::max);
        self.deviations.iter().any(|deviation| deviation * GRADED < largest)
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
        let mut matrix = zeros_on_all_threads(self.order(), self.order());
        let pieces = matrix.as_mut().par_col_chunks_mut(COLUMNS_PER_TASK).enumerate();
        pieces.for_each(|(piece, columns)| {
            for (column, cells) in (piece * COLUMNS_PER_TASK..).zip(columns.col_iter_mut()) {
                let cells = cells.try_as_col_major_mut().expect("a matrix lies by columns").as_slice_mut();
                self.fill(&mut cells[column..], (column, column), factors);
            }
        });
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
        let order = self.order();
        let count = vectors.ncols();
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
                    let first = top.max(column);
                    let to = &mut tile.col_as_slice_mut(column - left)[..rows];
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

    /// `Q' C Q` for the `reflections` Q, without the rows and columns of their pivots. Its columns are the
    /// varying ones here. Each entry keeps the accuracy of its own two columns.
    pub(crate) fn without_pivots(self, reflections: &Reflections) -> Self {
        let Reflections { there, back, pivots } = reflections;
        // `Q' C Q` is `C - back * cross' - cross * back'`.
        let mut cross = self.times(there.as_ref());
        let inner = product(there.transpose(), cross.as_ref());
        add_product(cross.as_mut(), back.as_ref(), inner.as_ref(), -0.5);
        let order = self.order();
        let Self { deviations: old, mut correlations, .. } = self;
        let remaining = |j: usize| {
            (old[j] * old[j] - 2.0 * (back.row(j) * cross.row(j).transpose()))
                .max(f64::EPSILON * old[j] * old[j])
        };
        let mut deviations: Vec<f64> = (0..order).map(|j| remaining(j).sqrt()).collect();
        for column in 0..order {
            let entries = &mut correlations[column_start(order, column)..][..order - column];
            for (entry, deviation) in entries.iter_mut().zip(&old[column..]) {
                *entry *= deviation * old[column];
            }
            for (left, right) in [(back, &cross), (&cross, back)] {
                matmul(
                    ColMut::from_slice_mut(entries),
                    Accum::Add,
                    left.get(column.., ..),
                    right.row(column).transpose(),
                    -1.0,
                    Par::Seq,
                );
            }
            for (entry, deviation) in entries.iter_mut().zip(&deviations[column..]) {
                *entry /= deviation * deviations[column];
            }
            entries[0] = 1.0;
        }
        let rounding =
            (0..order).map(|j| self.uncertainty[j] / 5.0 / deviations[j] / deviations[j]).collect();
        for &pivot in pivots {
            deviations[pivot] = 0.0;
        }
        Self::new(CovarianceParts {
            rows: self.rows,
            samples: self.samples,
            rank_limit: self.rank_limit.saturating_sub(pivots.len()) as u64,
            resolution: self.noise.variances().iter().map(|variance| variance.sqrt()).collect(),
            jitter: vec![0.0; order],
            deviations,
            correlations,
            rounding,
        })
    }

    /// Some `numbers` for the columns that vary, with a 0 for each of the others.
    pub(crate) fn for_all_columns(&self, numbers: &[f64]) -> Vec<f64> {
        let mut all = vec![0.0; self.width];
        for (&column, &number) in self.varying.iter().zip(numbers) {
            all[column] = number;
        }
        all
    }

    /// The deviation of each column, in the data's own units.
    pub(crate) fn own_deviations(&self) -> Vec<f64> {
        self.for_all_columns(&self.deviations).iter().map(|deviation| deviation * self.unit).collect()
    }

    /// Some `vectors` with an entry of 0 for each column that was left out.
    pub(crate) fn with_all_columns(&self, vectors: MatRef<'_, f64>) -> Mat<f64> {
        let mut all = Mat::zeros(self.width, vectors.ncols());
        for (place, &row) in self.varying.iter().enumerate() {
            all.row_mut(row).copy_from(vectors.row(place));
        }
        all
    }

    /// All pairs' `vectors` with the columns that were left out, and then an axis for each of those.
    pub(crate) fn widen(&self, vectors: MatRef<'_, f64>) -> Mat<f64> {
        let mut basis = self.with_all_columns(vectors);
        basis.resize_with(self.width, self.width, |_, _| 0.0);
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
