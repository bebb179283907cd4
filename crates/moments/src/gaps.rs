//! The extra sums that let missing cells be filled with a mean that is not known yet.
//!
//! A missing cell is packed as 0, that is, filled with its column's shift. When the shift moves,
//! the observed cells move and the missing ones stay 0, and the products need sums over just the
//! rows with a gap to follow that. Moving every shift to the mean at the end gives the scatter of
//! the mean-filled data.

use crate::holes::{Holes, rows_of, weight_of};
use crate::kernel::{Panels, RowList, add_listed_rows};
use crate::simd::{InstructionSet, Isa, Real, VectorJob};
use crate::state::add_to;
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
        let roots: Vec<T> =
            (0..panels.rows()).map(|row| T::of(weights.map_or(1.0, |weights| weights[row].sqrt()))).collect();
        let mut gaps: Vec<Box<Gap>> = holes.masks().map(|(column, _)| self.take(column)).collect();
        let mut lists = Vec::with_capacity(gaps.len());
        for (gap, (_, mask)) in gaps.iter_mut().zip(holes.masks()) {
            let mut rows = Vec::with_capacity(panels.rows());
            rows_of(mask.iter().copied()).for_each(|row| rows.push(row as u32));
            lists.push(RowList {
                factors: rows.iter().map(|&row| roots[row as usize]).collect(),
                rows,
                sums: &mut gap.sums,
            });
        }
        add_listed_rows(set, panels, &mut lists);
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
        for (gap, (_, ours)) in self.gaps.iter_mut().zip(self.holes.masks()) {
            for (other, theirs) in self.holes.masks() {
                gap.shared[other] += weight_of(ours.iter().zip(theirs).map(|(a, b)| a & b), self.weights);
            }
        }
    }
}
