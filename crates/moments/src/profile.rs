//! Each column's own sums, for routes that form no covariance: taken about a fixed centre, which the
//! next pass can improve.

use eigenstream_block::{Block, Layout, Sparse, SparseRows};
use serde::{Deserialize, Serialize};

use crate::compact::CompactRows;
use crate::counts::{Counts, WeightKind};
use crate::kernel::Runs;
use crate::pack::{ShiftAndScale, Tally};
use crate::screen::Missing;
use crate::slices::add_to;
use crate::state::scale_for_range;
use crate::stats::ColumnStats;

/// The rows that a first guess at the centre looks at.
const FIRST_ROWS: usize = 32;
/// Packed ranges within this factor of 1 have sums of squares that float32 holds.
const SAFE_RANGE: f64 = (1u64 << 52) as f64;

/// What is subtracted from the rows before they are multiplied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Centre {
    pub(crate) frame: ShiftAndScale,
    /// The packed mean, which fills gaps.
    pub(crate) remainder: Vec<f64>,
    pub(crate) is_single: bool,
    /// Whether the rows are known to have no gap and no bad cell.
    pub(crate) is_clean: bool,
}

impl Centre {
    /// The centre for columns of about this `mean` and these `deviations`. With `is_sparse`, a column
    /// keeps its zeros unless its mean outweighs its spread. float32 is used if it is asked for and
    /// holds the columns.
    pub fn new(stats: &ColumnStats, is_sparse: bool, wants_single: bool) -> Self {
        let scale: Vec<f64> = stats.deviations.iter().map(|&deviation| scale_for_range(deviation)).collect();
        let is_single = wants_single && scale.iter().all(|&scale| scale == 1.0);
        let shift = |(&mean, &deviation): (&f64, &f64)| match () {
            _ if mean.is_nan() || (is_sparse && mean.abs() <= 2.0 * deviation) => 0.0,
            // Sparse rows are centred in float64 either way.
            _ if is_single && !is_sparse => f64::from(mean as f32),
            _ => mean,
        };
        let shift: Vec<f64> = stats.mean.iter().zip(&stats.deviations).map(shift).collect();
        let remainder =
            |j: usize| if stats.mean[j].is_nan() { 0.0 } else { (stats.mean[j] - shift[j]) * scale[j] };
        Self {
            remainder: (0..shift.len()).map(remainder).collect(),
            frame: ShiftAndScale { shift, scale },
            is_single,
            is_clean: false,
        }
    }

    /// For rows that were measured and have no gaps: subtracts nothing, so that they need no
    /// packing. The means then come off the scores and the sums. That costs digits in proportion to the
    /// means, and not to their squares as in a covariance, so it is only for small ones.
    pub fn in_place(self, stats: &ColumnStats) -> Self {
        let remainder = stats.mean.iter().zip(&self.frame.scale).map(|(mean, scale)| mean * scale).collect();
        Self {
            frame: ShiftAndScale { shift: vec![0.0; stats.mean.len()], ..self.frame },
            remainder,
            is_clean: true,
            ..self
        }
    }
}

impl ColumnStats {
    /// Approximate means and deviations, from the finite cells of a block's first rows.
    pub fn of_first_rows(block: &Block<'_>) -> Self {
        let rows = block.rows().min(FIRST_ROWS);
        let width = block.width();
        let mut tally = Tally::<f64>::default();
        let mut counts = vec![0; width];
        tally.reset(width);
        let mut take = |column: usize, value: f64| {
            if value.is_finite() {
                tally.minima[column] = value.min(tally.minima[column]);
                tally.maxima[column] = value.max(tally.maxima[column]);
                tally.sums[column] += value / FIRST_ROWS as f64;
                counts[column] += 1;
            }
        };
        let mut cells = Vec::new();
        for row in 0..rows {
            match block.layout() {
                Layout::Sparse(sparse) => sparse.cells(row).for_each(|(column, value)| take(column, value)),
                _ => {
                    cells.clear();
                    block.copy_row(row, &mut cells);
                    for (column, &value) in cells.iter().enumerate() {
                        take(column, value);
                    }
                }
            }
        }
        let column = |j: usize| {
            let has_zeros =
                counts[j] == 0 || (counts[j] < rows && matches!(block.layout(), Layout::Sparse(_)));
            let (low, high) = (tally.minima[j], tally.maxima[j]);
            let (low, high, count) =
                if has_zeros { (low.min(0.0), high.max(0.0), rows) } else { (low, high, counts[j]) };
            // Taking a column with zeros for a steady one would make the first pass centre it cell by cell.
            let parts = if low == 0.0 { 2.0 } else { 4.0 };
            (
                (tally.sums[j] * (FIRST_ROWS as f64 / count as f64)).clamp(low, high),
                high / parts - low / parts,
            )
        };
        let (mean, deviations) = (0..width).map(column).unzip();
        Self { mean, deviations, ..Self::default() }
    }
}

/// The sums of some rows about a [`Centre`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ColumnSums {
    pub counts: Counts,
    pub tally: Tally,
    /// The weight and the number of each column's gaps.
    pub absent: Vec<f64>,
    pub missing: Vec<u64>,
}

/// The part of some [`ColumnSums`] that belongs to consecutive columns, so that a thread can have it to itself.
pub(crate) struct SumsOfColumns<'a> {
    pub minima: &'a mut [f64],
    pub maxima: &'a mut [f64],
    pub sums: &'a mut [f64],
    pub squares: &'a mut [f64],
    pub absent: &'a mut [f64],
    pub missing: &'a mut [u64],
}

impl<'a> SumsOfColumns<'a> {
    /// Takes off the first `count` columns.
    pub fn split_off(&mut self, count: usize) -> Self {
        fn first<'a, T>(values: &mut &'a mut [T], count: usize) -> &'a mut [T] {
            values.split_off_mut(..count).expect("there are so many columns")
        }
        Self {
            minima: first(&mut self.minima, count),
            maxima: first(&mut self.maxima, count),
            sums: first(&mut self.sums, count),
            squares: first(&mut self.squares, count),
            absent: first(&mut self.absent, count),
            missing: first(&mut self.missing, count),
        }
    }

    /// Takes in the tally of its columns from `left` on.
    pub fn absorb(&mut self, left: usize, more: &Tally) {
        for (all, more) in self.minima[left..].iter_mut().zip(&more.minima) {
            *all = all.min(*more);
        }
        for (all, more) in self.maxima[left..].iter_mut().zip(&more.maxima) {
            *all = all.max(*more);
        }
        add_to(&mut self.sums[left..], &more.sums);
        add_to(&mut self.squares[left..], &more.squares);
    }
}

/// What a pass found of the columns, and how well its centre served.
#[derive(Debug)]
pub struct Measured {
    /// The statistics, which are only approximate if the cancellation is infinite.
    pub stats: ColumnStats,
    /// The most that any column's squares about the centre exceed those about its mean, as a factor.
    pub worst_cancellation: f64,
    /// The same for all columns together.
    pub total_cancellation: f64,
    /// Whether any gap was filled.
    pub has_gaps: bool,
}

impl ColumnSums {
    pub fn new(width: usize) -> Self {
        let mut tally = Tally::default();
        tally.reset(width);
        Self { counts: Counts::default(), tally, absent: vec![0.0; width], missing: vec![0; width] }
    }

    /// The sums of all columns, for changing them.
    pub fn columns_mut(&mut self) -> SumsOfColumns<'_> {
        let Tally { minima, maxima, sums, squares } = &mut self.tally;
        SumsOfColumns { minima, maxima, sums, squares, absent: &mut self.absent, missing: &mut self.missing }
    }

    /// Takes in some `stored` rows, which are also given as they are `packed`.
    pub fn add_sparse(&mut self, stored: Sparse<'_>, packed: &SparseRows, weights: &[f64], missing: Missing) {
        self.tally.find_extremes(stored, 0..weights.len(), &mut Vec::new());
        self.tally.add_sparse(packed, |row| weights[row]);
        for (row, weight) in weights.iter().enumerate().filter(|_| missing.keeps_gaps()) {
            for (column, _) in stored.cells(row).filter(|(_, value)| value.is_nan()) {
                self.absent[column] += weight;
                self.missing[column] += 1;
            }
        }
    }

    /// Takes in `rows` that have no gaps and pack as they are, with any `weights`. Going by columns needs no decoding,
    /// and visits each column's sums once for many cells.
    pub fn add_compact(&mut self, rows: CompactRows<'_>, weights: Option<&[f64]>) {
        let Runs { ends, indices, values } = rows.by_columns;
        let tally = &mut self.tally;
        let mut listed = vec![0; tally.sums.len()];
        let mut widened = Vec::new();
        let mut start = 0;
        for &[column, end] in ends {
            let j = column as usize;
            let cells = start..end as usize;
            widened.clear();
            values.slice(cells.clone()).widen_into(&mut widened);
            let mut low = tally.minima[j];
            let mut high = tally.maxima[j];
            let mut sum = 0.0;
            let mut squares = 0.0;
            for (cell, &value) in cells.zip(&widened) {
                let weighted = weights.map_or(value, |weights| weights[indices.get(cell) as usize] * value);
                low = if value < low { value } else { low };
                high = if value > high { value } else { high };
                sum += weighted;
                squares += weighted * value;
            }
            tally.minima[j] = low;
            tally.maxima[j] = high;
            start = end as usize;
            tally.sums[j] += sum;
            tally.squares[j] += squares;
            listed[j] += widened.len();
        }
        tally.include_zeros(&listed, rows.rows);
        let counts = weights.map_or_else(|| Counts::unweighted(rows.rows), Counts::weighted);
        self.counts.add(&Counts { precise: counts.rows, ..counts });
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.columns_mut().absorb(0, &other.tally);
        add_to(&mut self.absent, &other.absent);
        add_to(&mut self.missing, &other.missing);
    }

    pub fn finish(self, centre: &Centre, weights: WeightKind, epsilon: &[f64]) -> Measured {
        let ShiftAndScale { shift, scale } = &centre.frame;
        let tally = &self.tally;
        let mut stats = ColumnStats::counted(&self.counts, weights);
        let divisor = stats.divisor;
        let mut worst = 1.0_f64;
        let mut norms = [0.0_f64; 2];
        for j in 0..shift.len() {
            let (low, high) = (tally.minima[j], tally.maxima[j]);
            let remainder = tally.sums[j] / (self.counts.weight - self.absent[j]);
            let centred = tally.squares[j] - remainder * tally.sums[j];
            let is_sound = centred > 0.0
                && centred.is_finite()
                && (1.0 / SAFE_RANGE..SAFE_RANGE).contains(&((high - low) * scale[j]));
            let deviation = |squares: f64| (squares / divisor).sqrt() / scale[j];
            let (mean, spread) = match () {
                _ if low > high => (f64::NAN, 0.0),
                _ if low == high => (low, 0.0),
                _ if is_sound => (shift[j] + remainder / scale[j], deviation(centred)),
                _ => (low / 2.0 + high / 2.0, high / 4.0 - low / 4.0),
            };
            stats.push(mean, spread, (low, high), epsilon[j], self.missing[j]);
            if stats.deviations[j] > 0.0 {
                let about_centre = if is_sound { deviation(tally.squares[j]) } else { f64::INFINITY };
                worst = worst.max((about_centre / spread).powi(2));
                norms = [norms[0].hypot(about_centre), norms[1].hypot(spread)];
            }
        }
        Measured {
            stats,
            worst_cancellation: worst,
            total_cancellation: if norms[1] > 0.0 { (norms[0] / norms[1]).powi(2) } else { 1.0 },
            has_gaps: self.absent.iter().any(|&weight| weight > 0.0),
        }
    }
}
