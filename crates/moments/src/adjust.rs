//! Changing the sums as if something of low rank, such as a regression's fit, had been taken off each row.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

use crate::conditioning::Conditioning;
use crate::state::Moments;

/// The products of so many columns are made at a time.
const BAND: usize = 64;

/// What a change of the rows does to their sums. Each list has whole rows, one after another.
#[derive(Debug, Default)]
pub struct Adjustment {
    /// The rows whose products the scatter gains.
    pub added: Vec<f64>,
    /// Those whose products it loses. That cancels digits, which the sums then count among their errors.
    pub removed: Vec<f64>,
    /// What each mean gains.
    pub moves: Vec<f64>,
}

impl Moments {
    /// Applies an `adjustment`. With `keeps_factor` the sums stay exact, unless rows are removed.
    pub fn adjust(&mut self, Adjustment { added, removed, moves }: &Adjustment, keeps_factor: bool) {
        let width = self.width();
        if self.counts.rows == 0 {
            return;
        }
        let [added, removed] =
            [added, removed].map(|rows| MatRef::from_row_major_slice(rows, rows.len() / width, width));
        let spread =
            |j: usize| added.col(j).norm_l2().hypot(removed.col(j).norm_l2()) / self.counts.weight.sqrt();
        let lows = Vec::from_iter((0..width).map(|j| self.minima[j] - spread(j)));
        let highs = Vec::from_iter((0..width).map(|j| self.maxima[j] + spread(j)));
        self.extend_range(&lows, &highs);

        let scale = &self.frame.scale;
        let [added, removed] =
            [added, removed].map(|rows| Mat::from_fn(rows.nrows(), width, |i, j| rows[(i, j)] * scale[j]));
        let squares = Vec::from_iter((0..width).map(|j| self.square(j)));
        self.prepare_factor(
            keeps_factor,
            &squares,
            &Vec::from_iter(added.col_iter().map(|column| column.squared_norm_l2())),
        );
        self.extend_factor(|factor| factor.push_centred(added.as_ref()));
        self.add_products(added.as_ref(), 1.0);
        self.shrink_factor();
        if removed.nrows() > 0 {
            self.add_products(removed.as_ref(), -1.0);
            self.conditioning = Conditioning::default();
            for (drift, column) in self.drift.iter_mut().zip(removed.col_iter()) {
                *drift = drift.abs() + 4.0 * f64::EPSILON * column.squared_norm_l2();
            }
        }
        for values in [&mut self.frame.shift, &mut self.minima, &mut self.maxima] {
            values.iter_mut().zip(moves).for_each(|(value, distance)| *value += distance);
        }
    }

    fn add_products(&mut self, rows: MatRef<'_, f64>, sign: f64) {
        let width = rows.ncols();
        for left in (0..width).step_by(BAND).filter(|_| rows.nrows() > 0) {
            let mut band = Mat::zeros(width - left, BAND.min(width - left));
            let own = rows.subcols(left, band.ncols());
            matmul(band.as_mut(), Accum::Replace, rows.get(.., left..).transpose(), own, sign, Par::Seq);
            for column in 0..band.ncols() {
                for (row, &product) in band.col_as_slice(column).iter().enumerate().skip(column) {
                    self.products.add_at(left + row, left + column, product);
                }
            }
        }
    }

    /// The deviation that rounding in the sums could account for in each column, the deviation that it has, and the
    /// epsilon of its type.
    pub fn column_spread(&self, column: usize) -> [f64; 3] {
        let weight = self.observed[column].max(f64::MIN_POSITIVE);
        let scatter = self.square(column) - self.sums[column].powi(2) / weight;
        let deviation = |squares: f64| (squares.max(0.0) / weight).sqrt() / self.frame.scale[column];
        let drift = self.drift[column].abs() + self.short_drift[column].abs();
        [deviation(4.0 * drift), deviation(scatter), self.epsilon[column]]
    }

    /// Takes some `columns` to have held their entry of the `values` in every row.
    pub fn make_constant(&mut self, columns: &[usize], values: &[f64]) {
        if columns.is_empty() || self.counts.rows == 0 {
            return;
        }
        self.restore_factor();
        let mut factors = vec![1.0; self.width()];
        for &column in columns {
            factors[column] = 0.0;
            self.sums[column] = 0.0;
            self.drift[column] = 0.0;
            self.short_drift[column] = 0.0;
            self.frame.shift[column] = values[column];
            self.minima[column] = values[column];
            self.maxima[column] = values[column];
        }
        self.products.scale(&factors);
        self.conditioning.scale(&factors);
    }
}
