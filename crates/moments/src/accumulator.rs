//! The engine that fills a state from blocks.

use std::ops::Range;

use eigenstream_block::{Block, Layout, NumberType};

use crate::aligned::{LARGE_PANELS, resident};
use crate::arithmetic::Arithmetic;
use crate::counts::{Counts, RowGaps, WeightKind};
use crate::holes::{Holes, weight_of};
use crate::kernel::{Operand, Pairs, RUN, WIDEST_IN_CACHE, add_products};
use crate::pack::{Packer, Tally};
use crate::screen::{BadCell, Missing, Omitted, check_cells, read_weights, screen};
use crate::simd::{InstructionSet, Real};
use crate::sparse::SparseStep;
use crate::state::Moments;
use crate::whole::are_bytes;

/// Adds blocks to [`Moments`]. It holds only settings and buffers, so one serves many states.
#[derive(Debug)]
pub struct Accumulator {
    settings: Settings,
    single: Packer<f32>,
    double: Packer<f64>,
    pairs: Pairs,
    sparse: SparseStep,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    set: InstructionSet,
    arithmetic: Arithmetic,
    missing: Missing,
    weights: WeightKind,
    shared: bool,
    keeps_factor: bool,
}

/// Packed rows that are ready to multiply, and are in any factor already.
struct Prepared {
    holes: Holes,
    weights: Option<Vec<f64>>,
    counts: Counts,
    observed: Vec<f64>,
    /// The diagonal of the products, before these rows.
    squares: Vec<f64>,
}

enum Packed {
    Ready(Prepared),
    /// Some rows must go first; these stay.
    Keep(Vec<usize>),
}

impl Accumulator {
    /// The most sparse rows that are added together. Each such step sweeps the whole triangle.
    pub const SPARSE_ROWS: usize = 4096;

    /// An engine for `arithmetic`, which falls back to float64 for a block that it does not suit, and turns to
    /// exact integers for small whole numbers.
    /// A state must be filled with one arithmetic throughout, or with float64 after any.
    pub fn new(arithmetic: Arithmetic, missing: Missing) -> Self {
        Self {
            settings: Settings {
                set: InstructionSet::best(),
                arithmetic,
                missing,
                weights: WeightKind::Importance,
                shared: false,
                keeps_factor: false,
            },
            single: Packer::default(),
            double: Packer::default(),
            pairs: Pairs::default(),
            sparse: SparseStep::default(),
        }
    }

    /// Uses these instructions in place of the fastest.
    pub fn with_instruction_set(mut self, set: InstructionSet) -> Self {
        self.settings.set = set;
        self
    }

    /// Lets idle threads of the current rayon pool share each product. The bits stay the same.
    pub fn share_products(&mut self, shared: bool) {
        self.settings.shared = shared;
    }

    /// Whether to keep the states exact for rows that can't be read again, by a factor where they need one.
    pub fn keep_factor(&mut self, keeps_factor: bool) {
        self.settings.keeps_factor = keeps_factor;
    }

    /// Says what the blocks' weights mean. Counts must be whole numbers.
    pub fn with_weight_kind(mut self, kind: WeightKind) -> Self {
        self.settings.weights = kind;
        self
    }

    /// The rows that are packed at a time. Blocks do best with a multiple of this many.
    pub fn rows_per_step(width: usize) -> usize {
        match width {
            // Few columns need many rows to outweigh a step's bookkeeping.
            0..=64 => RUN * (64 / width.next_power_of_two()).min(4),
            65..=WIDEST_IN_CACHE => RUN,
            // A triangle that outgrows the cache is swept less often.
            _ => 4 * RUN,
        }
    }

    /// The most bytes of buffers that an engine takes for `width` columns.
    pub fn bytes_for(width: usize, arithmetic: Arithmetic, missing: Missing) -> u64 {
        let cells = (Self::rows_per_step(width) + 32) * (width + 16);
        let sizes: &[usize] = if arithmetic == Arithmetic::Double { &[8] } else { &[8, 4, 2] };
        // A copy of the rows that stay, and the lists of rows with holes.
        let screened = if missing == Missing::Error { 0 } else { 24 };
        (sizes.iter().map(|size| resident(size * cells, LARGE_PANELS)).sum::<usize>() + screened * cells)
            as u64
    }

    /// Adds the rows of `block` to `moments`. After an error, some of them may have been added.
    pub fn push(&mut self, moments: &mut Moments, block: &Block<'_>) -> Result<(), BadCell> {
        assert_eq!(block.width(), moments.width(), "the block and the state differ in width");
        if let Layout::Sparse(_) = block.layout() {
            let Settings { missing, weights, .. } = self.settings;
            let mut omitted = Omitted::default();
            screen(block, missing, weights, &mut omitted, |kept| self.push_sparse(moments, kept))?;
            omitted.count(&mut moments.counts, &mut moments.missing);
        } else {
            steps(block, 0..block.rows()).try_for_each(|rows| self.push_rows(moments, block, rows))?;
        }
        if block.rows() > 0 {
            for (column, epsilon) in moments.epsilon.iter_mut().enumerate() {
                *epsilon = epsilon.max(block.column_type(column).epsilon());
            }
        }
        Ok(())
    }

    /// Adds screened rows: pair by pair, or where that would be slower, one dense step at a time.
    fn push_sparse(&mut self, moments: &mut Moments, block: &Block<'_>) {
        for start in (0..block.rows()).step_by(Self::SPARSE_ROWS) {
            let rows = start..block.rows().min(start + Self::SPARSE_ROWS);
            if self.sparse.add(moments, block, rows.clone(), self.settings.keeps_factor, self.settings.shared)
            {
                continue;
            }
            for rows in steps(block, rows) {
                crate::sparse::with_dense(block, rows.clone(), |dense| {
                    self.push_rows(moments, dense, 0..rows.len())
                })
                .expect("the rows were screened");
            }
        }
    }

    fn push_rows(
        &mut self,
        moments: &mut Moments,
        block: &Block<'_>,
        rows: Range<usize>,
    ) -> Result<(), BadCell> {
        let mut settings = self.settings;
        let Settings { set, shared, .. } = settings;
        let mut arithmetic = match settings.arithmetic {
            _ if block.weights().is_some() => Arithmetic::Double,
            planned if planned != Arithmetic::Integer && are_bytes(set, block, rows.clone(), moments) => {
                // Any other arithmetic can go on from the whole shifts that this one chooses.
                settings.arithmetic = Arithmetic::Integer;
                Arithmetic::Integer
            }
            planned if block.all_types(|number_type| planned.suits(number_type)) => planned,
            _ => Arithmetic::Double,
        };
        // The memory that is planned for float64 holds either set of buffers, but not both.
        match (self.settings.arithmetic, arithmetic) {
            (Arithmetic::Double, Arithmetic::Double) => (self.single, self.pairs) = Default::default(),
            (Arithmetic::Double, _) => self.double = Packer::default(),
            _ => {}
        }
        let packed = match arithmetic {
            Arithmetic::Double => settings.prepare(&mut self.double, moments, block, rows.clone())?,
            _ => settings.prepare(&mut self.single, moments, block, rows.clone())?,
        };
        let mut prepared = match packed {
            Packed::Ready(prepared) => prepared,
            Packed::Keep(kept) if kept.is_empty() => return Ok(()),
            Packed::Keep(kept) => {
                return block.with_rows(&kept, |rest| self.push_rows(moments, rest, 0..kept.len()));
            }
        };

        if arithmetic == Arithmetic::Short
            && !moments.admit_to_short(rows.len(), &self.single.tally, &prepared.squares)
        {
            arithmetic = Arithmetic::Single;
        }
        let products = &mut moments.products;
        let upcoming = upcoming(block, &rows);
        match arithmetic {
            Arithmetic::Double => {
                add_products(set, Operand::of_floats(&self.double.panels), products, upcoming, shared)
            }
            Arithmetic::Single => {
                add_products(set, Operand::of_floats(&self.single.panels), products, upcoming, shared)
            }
            Arithmetic::Integer if !set.has_fast_pairs() => {
                add_products(set, Operand::of_floats(&self.single.panels), products, upcoming, shared)
            }
            Arithmetic::Integer | Arithmetic::Short => {
                match arithmetic {
                    Arithmetic::Short => self.pairs.round(set, &self.single.panels),
                    _ => self.pairs.copy(set, &self.single.panels),
                }
                add_products(set, self.pairs.operand(), products, upcoming, shared);
            }
        }

        let count = rows.len() as u64;
        prepared.counts.single = if arithmetic.is_below_double() { count } else { 0 };
        prepared.counts.short = if arithmetic == Arithmetic::Short { count } else { 0 };
        prepared.counts.precise = if block.all_types(NumberType::is_narrow_float) { 0 } else { count };
        match arithmetic {
            Arithmetic::Double => record(set, moments, &self.double, &prepared),
            _ => record(set, moments, &self.single, &prepared),
        }
        Ok(())
    }
}

impl Settings {
    /// Packs `rows`, and again whenever they show that the frame has to change. Steady data is
    /// packed once.
    fn prepare<T: Real>(
        self,
        packer: &mut Packer<T>,
        moments: &mut Moments,
        block: &Block<'_>,
        rows: Range<usize>,
    ) -> Result<Packed, BadCell> {
        packer.pack(self.set, block, rows.clone(), &moments.frame);
        check_cells(block, rows.clone(), &packer.tally, self.missing)?;
        let holes = Holes::find(self.set, &packer.panels, &packer.tally.sums);
        let weights = read_weights(block, rows.clone(), self.weights)?;

        let gaps_by_row = holes.count_by_row(rows.len());
        let drops_rows = self.missing == Missing::Drop && !holes.is_empty();
        if drops_rows || weights.as_ref().is_some_and(|weights| weights.contains(&0.0)) {
            let mut keep = vec![true; rows.len()];
            for (row, _) in holes.cells().filter(|_| drops_rows) {
                keep[row] = false;
            }
            moments.counts.dropped += keep.iter().filter(|&&keep| !keep).count() as u64;
            for (keep, _) in
                keep.iter_mut().zip(weights.iter().flatten()).filter(|(_, weight)| **weight == 0.0)
            {
                moments.counts.weightless += u64::from(std::mem::take(keep));
            }
            let left_out = gaps_by_row.iter().zip(&keep).filter(|(_, keep)| !**keep);
            moments.counts.row_gaps.empty +=
                left_out.filter(|(gaps, _)| **gaps as usize == block.width()).count() as u64;
            // The holes in the rows that stay are counted when those are packed.
            for (_, column) in holes.cells().filter(|&(row, _)| !keep[row]) {
                moments.missing[column] += 1;
            }
            return Ok(Packed::Keep(rows.zip(keep).filter_map(|(row, keep)| keep.then_some(row)).collect()));
        }

        let counts = weights.as_deref().map_or_else(|| Counts::unweighted(rows.len()), Counts::weighted);
        let counts = Counts { row_gaps: RowGaps::of(&gaps_by_row, block.width()), ..counts };
        let mut observed = vec![counts.weight; block.width()];
        for (column, mask) in holes.masks() {
            moments.missing[column] += weight_of(mask.iter().copied(), None) as u64;
            // Subtracting every weight may leave a rounding error.
            let has_value = packer.tally.minima[column] <= packer.tally.maxima[column];
            observed[column] = if has_value {
                counts.weight - weight_of(mask.iter().copied(), weights.as_deref())
            } else {
                0.0
            };
        }

        let mut stale = moments.extend_range(&packer.tally.minima, &packer.tally.maxima);
        let mut squares = vec![0.0; block.width()];
        loop {
            if stale {
                packer.pack(self.set, block, rows.clone(), &moments.frame);
            }
            if !holes.is_empty() || weights.is_some() {
                packer.clear_gaps_and_weigh(self.set, weights.as_deref());
            }
            moments.products.copy_diagonal(&mut squares);
            moments.prepare_factor(self.keeps_factor, &squares, &packer.tally.squares);
            // This ends: each move cuts some column's sum of squares by a quarter.
            match self.better_shift(moments, &squares, &packer.tally, &observed) {
                Some(shift) => moments.move_shift(&shift),
                None => break,
            }
            stale = true;
        }
        moments.extend_factor(|factor| factor.push_packed(&packer.panels, &holes, weights.as_deref()));
        Ok(Packed::Ready(Prepared { holes, weights, counts, observed, squares }))
    }

    /// The mean of the old and the new rows, if a quarter of some column's sum of squares would
    /// otherwise cancel when it is centred.
    fn better_shift(
        self,
        moments: &Moments,
        squares: &[f64],
        tally: &Tally,
        observed: &[f64],
    ) -> Option<Vec<f64>> {
        let sums = moments.sums.iter().zip(&tally.sums).map(|(old, new)| old + new);
        let weights = moments.observed.iter().zip(observed).map(|(old, new)| old + new);
        let columns = sums.zip(weights).zip(squares.iter().zip(&tally.squares));
        // The usual case, without a branch for each column.
        if !columns
            .fold(false, |any, ((sum, weight), (old, new))| any | (sum / weight * sum > (old + new) / 4.0))
        {
            return None;
        }
        let totals = |j: usize| (moments.sums[j] + tally.sums[j], moments.observed[j] + observed[j]);
        let candidate = |j: usize| {
            let (sum, weight) = totals(j);
            let shift = moments.frame.shift[j];
            if weight > 0.0 {
                self.arithmetic.representable(shift + sum / weight / moments.frame.scale[j])
            } else {
                shift
            }
        };
        let gains = |j: usize| {
            let (sum, weight) = totals(j);
            let quarter = (squares[j] + tally.squares[j]) / 4.0;
            quarter > 0.0 && {
                let distance = (candidate(j) - moments.frame.shift[j]) * moments.frame.scale[j];
                distance * (2.0 * sum - weight * distance) > quarter
            }
        };
        (0..moments.width()).any(gains).then(|| (0..moments.width()).map(candidate).collect())
    }
}

fn steps(block: &Block<'_>, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    let step = Accumulator::rows_per_step(block.width());
    rows.clone().step_by(step).map(move |start| start..rows.end.min(start + step))
}

/// Adds everything but the products, which are already in.
fn record<T: Real>(set: InstructionSet, moments: &mut Moments, packer: &Packer<T>, prepared: &Prepared) {
    moments.record(&packer.tally, &prepared.squares, &prepared.observed, &prepared.counts);
    if !prepared.holes.is_empty() {
        moments.gaps.record(set, &packer.panels, &prepared.holes, prepared.weights.as_deref());
    }
    moments.shrink_factor();
}

/// The bytes of the rows that are packed after `rows`, where they lie together.
fn upcoming<'a>(block: &Block<'a>, rows: &Range<usize>) -> &'a [u8] {
    let end = block.rows().min(rows.end + rows.len());
    match block.layout() {
        Layout::Rows(values) => values.slice(rows.end * block.width()..end * block.width()).bytes(),
        _ => &[],
    }
}
