//! The sums of a block's scaled columns and the lengths of its rows, taken from the packing that a projection does anyway.

use crate::kernel::Panels;
use crate::pack::Packer;
use crate::simd::{InstructionSet, Isa, MAX_LANES, Multiply, Real, VectorJob};

/// So many rows are summed side by side, so that no addition waits for the last.
const TOGETHER: usize = 4;
/// A float32 tally is used while a column's scatter is at least this share of its squares, and those are in this range.
const LEAST_SCATTER: f64 = 1e-3;
const USUAL_SQUARES: [f64; 2] = [1e-25, 1e30];

/// What a measuring [`Projection`](crate::Projection) has found in a block without gaps.
#[derive(Debug, Default)]
pub struct PackedSums {
    pub(crate) rows: usize,
    /// The sums of each scaled column, and of its squares.
    pub(crate) sums: Vec<f64>,
    pub(crate) squares: Vec<f64>,
    /// The squared length of each scaled row, if those were asked for.
    pub lengths: Vec<f64>,
    /// Whether all columns and rows are in, with enough digits.
    pub(crate) is_valid: bool,
}

/// How packed cells become scaled ones: each is multiplied by its column's factor, and gains its offset.
#[derive(Debug)]
pub(crate) struct PackedScaling<T> {
    shift: Vec<f64>,
    factors: Vec<f64>,
    offsets: Vec<f64>,
    /// The factors and the offsets in whole vectors, if the lengths are wanted.
    for_lengths: Option<[Vec<T>; 2]>,
}

impl<T: Real> PackedScaling<T> {
    /// For rows that are packed less a `shift`, and are to be measured from a `centre`, times some `factors`.
    pub fn new(shift: &[f64], centre: &[f64], factors: &[f64], wants_lengths: bool) -> Self {
        let offsets = Vec::from_iter((0..shift.len()).map(|j| (shift[j] - centre[j]) * factors[j]));
        let padded = |values: &[f64]| {
            let mut padded = Vec::from_iter(values.iter().map(|&value| T::of(value)));
            padded.resize(values.len().next_multiple_of(MAX_LANES), T::default());
            padded
        };
        let for_lengths = wants_lengths.then(|| [padded(factors), padded(&offsets)]);
        Self { shift: shift.into(), factors: factors.into(), offsets, for_lengths }
    }

    /// Gets the `sums` ready for a block of so many `rows`.
    pub fn start(&self, sums: &mut PackedSums, rows: usize) {
        let lengths = if self.for_lengths.is_some() { rows } else { 0 };
        for (values, len) in [
            (&mut sums.sums, self.shift.len()),
            (&mut sums.squares, self.shift.len()),
            (&mut sums.lengths, lengths),
        ] {
            values.clear();
            values.resize(len, 0.0);
        }
        sums.rows = rows;
        sums.is_valid = true;
    }

    /// Adds what a `packer` holds, which starts at row `top` and column `left` of the block.
    pub fn add(
        &self,
        set: InstructionSet,
        sums: &mut PackedSums,
        packer: &Packer<T>,
        top: usize,
        left: usize,
    ) {
        set.vectorised(
            #[inline(always)]
            || self.add_tally(sums, packer, left),
        );
        if let Some([factors, offsets]) = &self.for_lengths {
            let panels = &packer.panels;
            let lengths = &mut sums.lengths[top..][..panels.rows()];
            set.run(Lengths { panels, factors: &factors[left..], offsets: &offsets[left..], lengths });
        }
    }

    #[inline(always)]
    fn add_tally(&self, all: &mut PackedSums, Packer { panels, tally, .. }: &Packer<T>, left: usize) {
        let width = panels.width();
        let rows = panels.rows() as f64;
        let least_scatter = if size_of::<T>() == 4 { LEAST_SCATTER } else { -1.0 };
        // Slices of one length leave no bound to check, so the loop vectorises.
        let [shift, factors, offsets] =
            [&self.shift, &self.factors, &self.offsets].map(|values| &values[left..][..width]);
        let [minima, maxima, sums, squares] =
            [&tally.minima, &tally.maxima, &tally.sums, &tally.squares].map(|values| &values[..width]);
        let [all_sums, all_squares] =
            [&mut all.sums, &mut all.squares].map(|values| &mut values[left..][..width]);
        let mut is_valid = true;
        for j in 0..width {
            // A stuck column must come out with no deviation at all, which rounded sums would not give.
            let is_constant = minima[j] == maxima[j];
            let value = minima[j] - shift[j];
            let sum = if is_constant { rows * value } else { sums[j] };
            let square = if is_constant { rows * value * value } else { squares[j] };
            let is_usual = (USUAL_SQUARES[0] < square) & (square < USUAL_SQUARES[1]);
            let has_digits = is_constant | (rows * square - sum * sum > least_scatter * rows * square);
            is_valid &= (is_usual & has_digits) | (is_constant & (value == 0.0));
            all_sums[j] += sum * factors[j] + rows * offsets[j];
            all_squares[j] +=
                square * factors[j] * factors[j] + offsets[j] * (2.0 * sum * factors[j] + rows * offsets[j]);
        }
        all.is_valid &= is_valid;
    }
}

struct Lengths<'a, T> {
    panels: &'a Panels<T>,
    factors: &'a [T],
    offsets: &'a [T],
    lengths: &'a mut [f64],
}

impl<T: Real> VectorJob for Lengths<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let whole = self.lengths.len() / TOGETHER * TOGETHER;
        for top in (0..whole).step_by(TOGETHER) {
            self.add_rows::<T::Vector<I>, TOGETHER>(top);
        }
        for row in whole..self.lengths.len() {
            self.add_rows::<T::Vector<I>, 1>(row);
        }
    }
}

impl<T: Real> Lengths<'_, T> {
    #[inline(always)]
    fn add_rows<V: Multiply<Cell = T>, const ROWS: usize>(&mut self, top: usize) {
        let mut sums = [V::zero(); ROWS];
        for index in 0..self.panels.count() {
            let factors = V::read(&self.factors[index * V::LANES..]);
            let offsets = V::read(&self.offsets[index * V::LANES..]);
            let cells = &self.panels.panel(index)[top * V::LANES..][..ROWS * V::LANES];
            for (row, sum) in sums.iter_mut().enumerate() {
                let scaled = V::read(&cells[row * V::LANES..]).mul_add(factors, offsets);
                *sum = scaled.mul_add(scaled, *sum);
            }
        }
        for (length, sum) in self.lengths[top..].iter_mut().zip(sums) {
            let mut lanes = [T::default(); MAX_LANES];
            sum.write(&mut lanes);
            *length += lanes[..V::LANES].iter().map(|lane| lane.to_f64()).sum::<f64>();
        }
    }
}
