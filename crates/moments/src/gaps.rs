//! The extra sums that let missing cells be filled with a mean that is not known yet.
//!
//! A missing cell is packed as 0, that is, filled with its column's shift. When the shift moves,
//! the observed cells move and the missing ones stay 0, and the products need sums over just the
//! rows with a gap to follow that. Moving every shift to the mean at the end gives the scatter of
//! the mean-filled data.

use crate::holes::{Holes, rows_of, weight_of};
use crate::kernel::{Panels, add_subsets};
use crate::simd::{InstructionSet, Isa, Real, VectorJob};
use crate::slices::add_to;
use crate::triangle::Triangle;

/// Sums over the rows in which one column is missing.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    /// For each column, the weighted sum of its packed values.
    pub sums: Vec<f64>,
    /// For each column, the weight of the rows in which it is missing as well.
    pub shared: Vec<f64>,
}

/// A [`Gap`] for each column that has missing cells.
#[derive(Clone, Debug)]
pub(crate) struct Gaps(pub Vec<Option<Box<Gap>>>);

impl Gaps {
    pub fn none(width: usize) -> Self {
        Self(vec![None; width])
    }

    /// Takes out a column's sums, which are zeros if it has had no gap.
    fn take(&mut self, column: usize) -> Box<Gap> {
        let width = self.0.len();
        self.0[column]
            .take()
            .unwrap_or_else(|| Box::new(Gap { sums: vec![0.0; width], shared: vec![0.0; width] }))
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Gap)> {
        self.0.iter().enumerate().filter_map(|(column, gap)| Some((column, gap.as_deref()?)))
    }

    /// Adds the rows with `holes`, as packed: already times the root of their weight.
    pub fn record<T: Real>(
        &mut self,
        set: InstructionSet,
        panels: &Panels<T>,
        holes: &Holes,
        weights: Option<&[f64]>,
    ) {
        let mut gaps: Vec<Box<Gap>> = holes.masks().map(|(column, _)| self.take(column)).collect();
        let (mut rows, mut ends) = (Vec::new(), Vec::new());
        for (_, mask) in holes.masks() {
            rows_of(mask.iter().copied()).for_each(|row| rows.push(row as u16));
            ends.push(rows.len());
        }
        let weighted = weights.map(|weights| panels.with_rows_scaled(set, |row| weights[row].sqrt()));
        let mut sums: Vec<&mut [f64]> = gaps.iter_mut().map(|gap| &mut gap.sums[..]).collect();
        add_subsets(set, weighted.as_ref().unwrap_or(panels), &rows, &ends, &mut sums);
        set.run(AddShared { holes, weights, gaps: &mut gaps });
        for (gap, (column, _)) in gaps.into_iter().zip(holes.masks()) {
            self.0[column] = Some(gap);
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (column, theirs) in other.iter() {
            let mut ours = self.take(column);
            add_to(&mut ours.sums, &theirs.sums);
            add_to(&mut ours.shared, &theirs.shared);
            self.0[column] = Some(ours);
        }
    }

    pub fn scale(&mut self, factors: &[f64]) {
        for gap in self.0.iter_mut().flatten() {
            for (sum, factor) in gap.sums.iter_mut().zip(factors) {
                *sum *= factor;
            }
        }
    }

    /// Follows a move of every shift by `moves`. `products` is moved elsewhere as if no cell were
    /// missing; this takes back the part of that which fell on missing cells.
    pub fn translate(&mut self, products: &mut Triangle, moves: &[f64]) {
        for (column, gap) in self.0.iter_mut().enumerate() {
            let Some(gap) = gap else { continue };
            let absent = gap.shared[column];
            for (other, (sum, shared)) in gap.sums.iter_mut().zip(&gap.shared).enumerate() {
                // An entry gets one term from each of its two columns.
                let terms = if other == column { 2.0 } else { 1.0 };
                products.add_at(
                    column,
                    other,
                    terms * moves[column] * (*sum - moves[other] * (absent - shared / 2.0)),
                );
                *sum -= moves[other] * (absent - shared);
            }
        }
    }
}

/// Adds, for each two columns with holes, the weight of the rows in which both are missing.
struct AddShared<'a> {
    holes: &'a Holes,
    weights: Option<&'a [f64]>,
    gaps: &'a mut [Box<Gap>],
}

impl VectorJob for AddShared<'_> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let (columns, masks): (Vec<usize>, Vec<&[u64]>) = self.holes.masks().unzip();
        // The masks of 256 rows after one another, which are quick to count in a loop of fixed length.
        let quarters = |mask: &[u64], first: usize| {
            std::array::from_fn::<u64, 4, _>(|word| mask.get(first + word).copied().unwrap_or(0))
        };
        for first in (0..masks[0].len()).step_by(4) {
            let all: Vec<[u64; 4]> = masks.iter().map(|mask| quarters(mask, first)).collect();
            let weights = self.weights.map(|weights| &weights[64 * first..]);
            for (gap, ours) in self.gaps.iter_mut().zip(&all) {
                for (&other, theirs) in columns.iter().zip(&all) {
                    gap.shared[other] +=
                        weight_of([0, 1, 2, 3].map(|word| ours[word] & theirs[word]), weights);
                }
            }
        }
    }
}
