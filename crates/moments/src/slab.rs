//! Some columns of all rows, made ready for the Gram matrix: there the columns are the samples, and
//! each row is a feature. A slab sees whole columns, so it centres them on their true means.

use eigenstream_block::{Block, NumberType, Sparse, SparseRows, Values};

use crate::counts::{Counts, WeightKind};
use crate::screen::{BadCell, Missing, is_hole};
use crate::simd::{InstructionSet, Isa, VectorJob};
use crate::stats::{ColumnStats, Scaling};

/// The columns that stay in the cache through the sweeps over their rows.
const STRIP: usize = 128;

/// How all slabs of one matrix are prepared.
#[derive(Clone, Debug)]
pub struct Centring {
    weights: Vec<f64>,
    /// What each row is multiplied by, so that the Gram matrix has the variances as its eigenvalues.
    factors: Vec<f64>,
    counted: ColumnStats,
    missing: Missing,
    scaling: Scaling,
}

/// A column of a slab, before it is prepared.
#[derive(Clone, Copy)]
struct Column {
    low: f64,
    high: f64,
    mean: f64,
    /// The variance, in units of the squared range.
    squares: f64,
    missing: u64,
}

impl Centring {
    /// For rows with these positive `weights`, of which `is_single_precision` says whether all are narrow floats.
    pub fn new(
        weights: Vec<f64>,
        kind: WeightKind,
        is_single_precision: bool,
        missing: Missing,
        scaling: Scaling,
    ) -> Self {
        let counted =
            ColumnStats { is_single_precision, ..ColumnStats::counted(&Counts::weighted(&weights), kind) };
        let factors = weights.iter().map(|weight| (weight / counted.divisor).sqrt()).collect();
        Self { weights, factors, counted, missing, scaling }
    }

    /// The counts of the rows, without any column.
    pub fn stats(&self) -> ColumnStats {
        self.counted.clone()
    }

    /// The unit vector that centring takes out of every column.
    pub fn constant_direction(&self) -> Vec<f64> {
        self.weights.iter().map(|weight| (weight / self.counted.weight).sqrt()).collect()
    }

    /// Adds the column at a `place` to `stats`, and returns how its cells are prepared.
    fn note(&self, place: usize, column: Column, epsilon: f64, stats: &mut ColumnStats) -> Affine {
        let Column { low, high, .. } = column;
        let (mean, deviation) = match () {
            _ if low > high => (f64::NAN, 0.0),
            _ if low == high => (low, 0.0),
            _ => (column.mean, column.squares.sqrt() * (high - low)),
        };
        stats.push(mean, deviation, (low, high), epsilon, column.missing);
        if low > high {
            return Affine { shift: 0.0, scale: 0.0, offset: 0.0 };
        }
        let deviation = stats.deviations[stats.deviations.len() - 1];
        let shift = self.scaling.shift(mean);
        let scale = 1.0 / self.scaling.divisor(place, mean, deviation);
        if deviation == 0.0 {
            Affine { shift: 0.0, scale: 0.0, offset: (mean - shift) * scale }
        } else {
            Affine { shift, scale, offset: 0.0 }
        }
    }
}

/// A cell becomes `(value - shift) * scale + offset`. All cells of a constant column become its offset.
struct Affine {
    shift: f64,
    scale: f64,
    offset: f64,
}

/// The buffers of one slab.
#[derive(Debug, Default)]
pub struct Slab {
    /// Dense rows, one after another.
    pub cells: Vec<f64>,
    single: Vec<f32>,
    transposed: SparseRows,
}

impl Slab {
    /// Prepares the [`cells`](Self::cells) of the columns from `left` on, adds those to `stats`, and calls `visit` with
    /// their transpose, in float32 if `single`. `epsilon` is that of each column's type.
    pub fn dense<R>(
        &mut self,
        centring: &Centring,
        left: usize,
        epsilon: &[f64],
        single: bool,
        stats: &mut ColumnStats,
        visit: impl FnOnce(&Block<'_>) -> R,
    ) -> Result<R, BadCell> {
        let width = epsilon.len();
        let mut outcome = Ok(());
        InstructionSet::best().run(Prepare {
            centring,
            first: left,
            cells: &mut self.cells,
            epsilon,
            stats,
            outcome: &mut outcome,
        });
        outcome?;
        self.single.clear();
        self.single
            .extend(self.cells[..if single { self.cells.len() } else { 0 }].iter().map(|&cell| cell as f32));
        let all = if single { Values::of(&self.single) } else { Values::of(&self.cells) };
        let rows: Vec<Values<'_>> =
            (0..all.len()).step_by(width).map(|start| all.slice(start..start + width)).collect();
        Ok(visit(&Block::from_columns(&rows)))
    }

    /// The same for the columns from `left` on of screened sparse rows. A column keeps its zeros, and
    /// so its mean, unless that outweighs its spread; the caller projects the rest out afterwards.
    pub fn sparse(
        &mut self,
        centring: &Centring,
        sparse: Sparse<'_>,
        left: usize,
        epsilon: &[f64],
        stats: &mut ColumnStats,
    ) -> Block<'_> {
        let rows = centring.weights.len();
        let width = epsilon.len();
        let within = |row: usize| {
            let (indices, values) = sparse.row(row);
            let [start, end] =
                [left, left + width].map(|bound| indices.partition_point(|&index| (index as usize) < bound));
            indices[start..end].iter().map(|&index| index as usize - left).zip(&values[start..end])
        };
        let mut ends = vec![0; width + 1];
        for row in 0..rows {
            for (column, _) in within(row) {
                ends[column + 1] += 1;
            }
        }
        for column in 0..width {
            ends[column + 1] += ends[column];
        }
        let mut cells = vec![(0, 0.0); ends[width]];
        for row in 0..rows {
            for (column, &value) in within(row) {
                cells[ends[column]] = (row, value);
                ends[column] += 1;
            }
        }
        self.transposed.clear();
        let mut start = 0;
        for ((&end, &epsilon), place) in ends.iter().zip(epsilon).zip(left..) {
            let cells = &cells[std::mem::replace(&mut start, end)..end];
            let column = centring.measure_sparse(cells);
            let Affine { shift, scale, offset } = centring.note(place, column, epsilon, stats);
            let mean = stats.mean[stats.mean.len() - 1];
            let deviation = stats.deviations[stats.mean.len() - 1];
            let mut push = |row: usize, value: f64, shift: f64| {
                let value = if !value.is_nan() {
                    value
                } else if mean.is_nan() {
                    0.0
                } else {
                    mean
                };
                self.transposed.push(row, ((value - shift) * scale + offset) * centring.factors[row]);
            };
            if shift.abs() <= 2.0 * deviation && offset == 0.0 {
                for &(row, value) in cells.iter() {
                    push(row, value, 0.0);
                }
            } else {
                let mut listed = cells.iter().peekable();
                for row in 0..rows {
                    push(row, listed.next_if(|cell| cell.0 == row).map_or(0.0, |cell| cell.1), shift);
                }
            }
            self.transposed.end_row();
        }
        self.transposed.block(rows, NumberType::F64)
    }
}

impl Centring {
    fn measure_sparse(&self, cells: &[(usize, f64)]) -> Column {
        let present = || {
            cells.iter().filter(|(_, value)| !value.is_nan()).map(|&(row, value)| (self.weights[row], value))
        };
        let listed: f64 = cells.iter().map(|&(row, _)| self.weights[row]).sum();
        let zeros =
            (cells.len() < self.weights.len()).then(|| ((self.counted.weight - listed).max(0.0), 0.0));
        let all = || present().chain(zeros);
        let (low, high) = all().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), (_, value)| {
            (low.min(value), high.max(value))
        });
        let (weight, shift): (f64, f64) = (all().map(|(weight, _)| weight).sum(), 0.0_f64.max(low).min(high));
        let mean = shift + all().map(|(share, value)| share / weight * (value - shift)).sum::<f64>();
        let squares = all()
            .map(|(weight, value)| weight / self.counted.divisor * ((value - mean) / (high - low)).powi(2))
            .sum();
        Column { low, high, mean, squares, missing: (cells.len() - present().count()) as u64 }
    }
}

struct Prepare<'a> {
    centring: &'a Centring,
    /// The place of the first column in the whole matrix.
    first: usize,
    cells: &'a mut [f64],
    epsilon: &'a [f64],
    stats: &'a mut ColumnStats,
    outcome: &'a mut Result<(), BadCell>,
}

impl VectorJob for Prepare<'_> {
    /// Selects in place of branches, so that the loops vectorise.
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Self { centring, first, cells, epsilon, stats, outcome } = self;
        let width = epsilon.len();
        for left in (0..width).step_by(STRIP) {
            let count = STRIP.min(width - left);
            let (mut low, mut high) = ([f64::INFINITY; STRIP], [f64::NEG_INFINITY; STRIP]);
            let [mut gaps, mut observed, mut sums, mut squares, mut rest] = [[0.0; STRIP]; 5];
            for (row, weight) in cells.chunks_exact(width).zip(&centring.weights) {
                for (j, &value) in row[left..][..count].iter().enumerate() {
                    low[j] = if value < low[j] { value } else { low[j] };
                    high[j] = if value > high[j] { value } else { high[j] };
                    gaps[j] += if value.is_nan() { 1.0 } else { 0.0 };
                    observed[j] += if value.is_nan() { 0.0 } else { *weight };
                    sums[j] += if value.is_nan() { 0.0 } else { weight / centring.counted.weight * value };
                }
            }
            let is_suspect = |j: usize| {
                low[j] == f64::NEG_INFINITY
                    || high[j] == f64::INFINITY
                    || (gaps[j] > 0.0 && centring.missing == Missing::Error)
            };
            if let Some(j) = (0..count).find(|&j| is_suspect(j)) {
                let mut rows = cells.chunks_exact(width).enumerate();
                *outcome = rows.try_for_each(|(row, cells)| {
                    is_hole(cells[left + j], row, left + j, centring.missing).map(drop)
                });
                return;
            }
            let [mut first_mean, mut unit] = [[0.0; STRIP]; 2];
            for j in 0..count {
                first_mean[j] = sums[j] * (centring.counted.weight / observed[j]);
                unit[j] = 1.0 / (high[j] - low[j]).max(f64::MIN_POSITIVE);
            }
            for (row, factor) in cells.chunks_exact(width).zip(&centring.factors) {
                for (j, &value) in row[left..][..count].iter().enumerate() {
                    let centred = if value.is_nan() { 0.0 } else { (value - first_mean[j]) * unit[j] };
                    rest[j] += factor * factor * centred;
                    squares[j] += factor * factor * centred * centred;
                }
            }
            // What float64 can't hold of a mean is subtracted apart.
            let [mut shift, mut remainder, mut scale, mut offset, mut fill] = [[0.0; STRIP]; 5];
            for j in 0..count {
                let beyond = rest[j] * (centring.counted.divisor / observed[j]);
                let mean = first_mean[j] + beyond / unit[j];
                let column = Column {
                    low: low[j],
                    high: high[j],
                    mean,
                    squares: (squares[j] - beyond * rest[j]).max(0.0),
                    missing: gaps[j] as u64,
                };
                Affine { shift: shift[j], scale: scale[j], offset: offset[j] } =
                    centring.note(first + left + j, column, epsilon[left + j], stats);
                if centring.scaling.center && low[j] < high[j] {
                    remainder[j] = beyond / unit[j] - (mean - first_mean[j]);
                } else if !centring.scaling.center && low[j] <= high[j] {
                    fill[j] = stats.mean[stats.mean.len() - 1];
                }
            }
            for (row, factor) in cells.chunks_exact_mut(width).zip(&centring.factors) {
                for (j, cell) in row[left..][..count].iter_mut().enumerate() {
                    let centred = if cell.is_nan() { fill[j] } else { *cell - shift[j] - remainder[j] };
                    *cell = (centred * scale[j] + offset[j]) * factor;
                }
            }
        }
    }
}
