//! Exact sums of ill-conditioned rows, at little more than the cost of plain ones.
//!
//! Sums lose digits only in the columns that others nearly explain. So each such column is replaced by its residual
//! from a regression on those others, and the products with the residuals are summed as well. The changed columns
//! are well conditioned, so the Cholesky factor of their sums, changed back, is an exact factor of the rows.
//! With one repeated column, that is one more column of products, where a QR decomposition would cost several times all of them.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt_pivoting::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::perm::swap_cols_idx;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::cholesky::{Cholesky, correlations};
use crate::lower_bound::{WELL_CONDITIONED, is_covered};

/// A level has the pivots down to this share of its first. The second share is tried where the first leaves too little.
const LEVEL_SPANS: [f64; 2] = [1e-3, 1e-1];
/// Plain sums can't tell a pivot below this from rounding, so such a column explains no other.
const LEAST_PIVOT: f64 = 1e-13;
/// A residual below this share of its column's squares needs no digits, since it is far below what is promised.
const NEGLIGIBLE: f64 = 1e-17;

/// The sums of some rows whose dependent columns are replaced by residuals.
///
/// The products among the other columns are not kept. They are the plain sums, which each call is given as a
/// function of a row and a column of the lower triangle.
#[derive(Clone, Debug)]
pub(crate) struct Elimination {
    basis: Basis,
    /// The products of all changed columns with the residuals, down to the diagonal.
    products: Mat<f64>,
    /// The sum of each changed column's squares.
    squares: Vec<f64>,
    /// The scatter of the changed columns is at least the diagonal matrix of these.
    lower_bound: Vec<f64>,
}

/// A change of the columns: they are put in the order of their pivots, and each level loses its fit on the earlier ones.
#[derive(Clone, Debug)]
struct Basis {
    /// The original column at each place.
    order: Vec<usize>,
    /// The exchanges of two columns that put them in that order.
    swaps: Vec<(usize, usize)>,
    /// The coefficients of each level after the first, with a row for each earlier column.
    fits: Vec<Mat<f64>>,
}

impl Elimination {
    /// The sums of the `rows`, which have these `plain` sums. There are none if no change of columns makes them exact.
    pub fn new(rows: MatRef<'_, f64>, plain: &impl Fn(usize, usize) -> f64) -> Option<Self> {
        LEVEL_SPANS
            .into_iter()
            .find_map(|span| Self::in_basis(Basis::new(rows.ncols(), plain, span)?, rows, plain))
    }

    fn in_basis(basis: Basis, rows: MatRef<'_, f64>, plain: &impl Fn(usize, usize) -> f64) -> Option<Self> {
        const COPIED_ROWS: usize = 256;
        let width = rows.ncols();
        let mut sums = Self {
            products: Mat::zeros(width, width - basis.unchanged()),
            squares: vec![0.0; width],
            lower_bound: vec![f64::INFINITY; width],
            basis,
        };
        for top in (0..rows.nrows()).step_by(COPIED_ROWS) {
            sums.add(rows.subrows(top, COPIED_ROWS.min(rows.nrows() - top)).to_owned().as_mut());
        }
        let negligible = |place: usize| NEGLIGIBLE * plain(sums.basis.order[place], sums.basis.order[place]);
        let raised = |row: usize, column: usize| {
            sums.product(row, column, plain) + if row == column { negligible(row) } else { 0.0 }
        };
        let least = Cholesky::new(width, raised).least_eigenvalue(0);
        sums.lower_bound = (0..width).map(|place| least / 2.0 * raised(place, place)).collect();
        (least >= WELL_CONDITIONED).then_some(sums)
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.squares.len()
    }

    /// Adds some `rows`, which it overwrites. It returns false, and puts them back, if they are so unlike the earlier
    /// ones that the sums could lose digits.
    pub fn add(&mut self, mut rows: MatMut<'_, f64>) -> bool {
        self.basis.apply(rows.rb_mut());
        let added = rows.rb().col_iter().zip(&self.squares);
        let squares = Vec::from_iter(added.map(|(column, earlier)| earlier + squared_length(column)));
        if !is_covered(squares.iter().copied(), &self.lower_bound) {
            self.basis.undo(rows);
            return false;
        }
        self.squares = squares;
        let (unchanged, residuals) = rows.rb().split_at_col(self.basis.unchanged());
        let (across, among) = self.products.split_at_row_mut(unchanged.ncols());
        matmul(across, Accum::Add, unchanged.transpose(), residuals, 1.0, Par::Seq);
        let whole = BlockStructure::Rectangular;
        let upper = BlockStructure::TriangularUpper;
        triangular::matmul(
            among,
            upper,
            Accum::Add,
            residuals.transpose(),
            whole,
            residuals,
            whole,
            1.0,
            Par::Seq,
        );
        true
    }

    /// A few rows that have the same products as all that were added, given the `plain` sums of those.
    pub fn factor_rows(&self, plain: &impl Fn(usize, usize) -> f64) -> Mat<f64> {
        let mut rows =
            Cholesky::new(self.width(), |row, column| self.product(row, column, plain)).into_rows();
        self.basis.undo(rows.as_mut());
        rows
    }

    /// The product of the changed columns at `later >= earlier`.
    fn product(&self, later: usize, earlier: usize, plain: &impl Fn(usize, usize) -> f64) -> f64 {
        match later.checked_sub(self.basis.unchanged()) {
            Some(residual) => self.products[(earlier, residual)],
            None => plain(self.basis.order[later], self.basis.order[earlier]),
        }
    }
}

fn squared_length(column: faer::ColRef<'_, f64>) -> f64 {
    column.transpose() * column
}

impl Basis {
    /// The basis for so many columns with these `plain` sums, whose levels have this `span`.
    fn new(width: usize, plain: &impl Fn(usize, usize) -> f64, span: f64) -> Option<Self> {
        let (lengths, mut lower) = correlations(width, plain);
        let mut order = vec![0; width];
        let mut places = vec![0; width];
        let mut scratch =
            MemBuffer::new(cholesky_in_place_scratch::<usize, f64>(width, Par::Seq, Default::default()));
        let stack = MemStack::new(&mut scratch);
        let (info, _) =
            cholesky_in_place(lower.as_mut(), &mut order, &mut places, Par::Seq, stack, Default::default())
                .ok()?;
        let pivots = (0..info.rank).map(|place| lower[(place, place)].powi(2));
        let levels = levels(&Vec::from_iter(pivots.take_while(|&pivot| pivot > LEAST_PIVOT)), width, span);

        // Within a level the order is free. The original one reads the plain sums as they lie in memory.
        let mut sorted = Vec::from_iter(0..width);
        for level in &levels {
            sorted[level.clone()].sort_unstable_by_key(|&place| order[place]);
        }
        let fit = |level: &Range<usize>| {
            let mut scaled = lower.get(level.clone(), ..level.start).transpose().to_owned();
            let earlier = lower.get(..level.start, ..level.start);
            solve_upper_triangular_in_place(earlier.transpose(), scaled.as_mut(), Par::Seq);
            Mat::from_fn(level.start, level.len(), |input, output| {
                let input = sorted[input];
                let output = sorted[level.start + output];
                scaled[(input, output - level.start)] * lengths[order[output]] / lengths[order[input]]
            })
        };
        let fits = levels[1..].iter().map(fit).collect();
        let order = Vec::from_iter(sorted.iter().map(|&place| order[place]));
        Some(Self { swaps: swaps_for(&order), order, fits })
    }

    /// The number of columns in the first level.
    fn unchanged(&self) -> usize {
        self.fits.first().map_or(self.order.len(), Mat::nrows)
    }

    fn apply(&self, mut rows: MatMut<'_, f64>) {
        for &(a, b) in &self.swaps {
            swap_cols_idx(rows.rb_mut(), a, b);
        }
        // The last level goes first, so that each finds its inputs unchanged.
        for fit in self.fits.iter().rev() {
            add_fit(rows.rb_mut(), fit, -1.0);
        }
    }

    fn undo(&self, mut rows: MatMut<'_, f64>) {
        for fit in &self.fits {
            add_fit(rows.rb_mut(), fit, 1.0);
        }
        for &(a, b) in self.swaps.iter().rev() {
            swap_cols_idx(rows.rb_mut(), a, b);
        }
    }
}

/// The exchanges of two columns that put all of them in this `order`, by following each of its cycles.
fn swaps_for(order: &[usize]) -> Vec<(usize, usize)> {
    let mut is_placed = vec![false; order.len()];
    let mut swaps = Vec::new();
    for start in 0..order.len() {
        let mut place = start;
        while !std::mem::replace(&mut is_placed[place], true) && order[place] != start {
            swaps.push((place, order[place]));
            place = order[place];
        }
    }
    swaps
}

/// Cuts `width` places into levels by their falling `pivots`. The places past the last pivot are a level of their own.
fn levels(pivots: &[f64], width: usize, span: f64) -> Vec<Range<usize>> {
    let mut levels = Vec::new();
    let mut start = 0;
    while start < width {
        let count = match pivots.get(start) {
            Some(first) => pivots[start..].iter().take_while(|&&pivot| pivot >= span * first).count(),
            None => width - start,
        };
        levels.push(start..start + count);
        start += count;
    }
    levels
}

/// Adds one level's `fit` on the earlier columns, times a `sign`, to that level's columns.
fn add_fit(rows: MatMut<'_, f64>, fit: &Mat<f64>, sign: f64) {
    let (inputs, later) = rows.split_at_col_mut(fit.nrows());
    matmul(later.subcols_mut(0, fit.ncols()), Accum::Add, inputs, fit, sign, Par::Seq);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random rows whose directions have these `deviations`, mixed into `width` columns.
    fn rows_with(deviations: &[f64], count: usize, width: usize) -> Mat<f64> {
        let mut random = fastrand::Rng::with_seed(width as u64);
        let mixing = Mat::from_fn(deviations.len(), width, |_, _| random.f64() - 0.5);
        Mat::from_fn(count, deviations.len(), |_, j| deviations[j] * (random.f64() - 0.5)) * mixing
    }

    fn sums_of(rows: MatRef<'_, f64>) -> impl Fn(usize, usize) -> f64 + use<> {
        let products = rows.transpose() * rows;
        move |row, column| products[(row, column)]
    }

    #[test]
    fn the_factor_has_the_singular_values_of_the_rows() {
        let falling = |rate: f64| Vec::from_iter((0..40).map(|j| rate.powi(j)));
        let one_far = [&[1e7][..], &[1.0; 59]].concat();
        for deviations in [falling(0.62), falling(0.3), vec![1.0; 39], vec![1.0; 7], one_far] {
            let rows = rows_with(&deviations, 1500, 40);
            let (first, later) = rows.split_at_row(500);
            let mut sums = Elimination::new(first, &sums_of(first)).unwrap();
            assert!(sums.add(later.to_owned().as_mut()));
            let found = sums.factor_rows(&sums_of(rows.as_ref())).singular_values().unwrap();
            let expected = rows.singular_values().unwrap();
            for (found, value) in found.iter().zip(&expected) {
                // At 1e-16 of the first variance, this is a fifth of what is promised.
                let allowed = 1e-9 * value * value + 1e-25 * expected[0] * expected[0];
                assert!((found * found - value * value).abs() <= allowed, "{found} is not {value}");
            }
        }
    }

    #[test]
    fn rows_that_break_a_dependence_are_put_back() {
        let rows = rows_with(&[1.0; 9], 300, 10);
        let mut sums = Elimination::new(rows.as_ref(), &sums_of(rows.as_ref())).unwrap();
        let unlike = rows_with(&[1.0; 10], 20, 10);
        let mut given = unlike.clone();
        assert!(!sums.add(given.as_mut()));
        assert!((given - unlike).norm_max() < 1e-14);
    }
}
