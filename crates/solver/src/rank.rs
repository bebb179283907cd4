//! The rank rule, which every route shares: which directions are only the rounding of the stored values.
//!
//! A direction is compared with the rounding of the columns that it is made of, so a coarse column
//! can't hide a direction in finer ones.

use faer::{Mat, MatRef};

use crate::dense::{along, normalise, product};
use crate::tridiagonal::Tridiagonal;

/// How many more directions than were asked for a solver may seek, to get past those that are rounding.
const MOST_SPARE: usize = 64;

/// The variance that rounding to its stored type can have put in each column.
#[derive(Clone, Debug)]
pub struct Noise {
    variances: Vec<f64>,
    rows: f64,
    least_threshold: f64,
    greatest_threshold: f64,
}

impl Noise {
    /// For columns with these rounding `variances`, in a matrix of `rows` rows. A constant column has 0.
    pub fn new(variances: Vec<f64>, rows: u64) -> Self {
        let mut positive: Vec<f64> = variances.iter().copied().filter(|&variance| variance > 0.0).collect();
        let all: f64 = positive.iter().sum();
        let largest = positive.iter().copied().fold(0.0, f64::max);
        // The coarsest columns, up to one for each row, may all miss some direction. The rounding of
        // any further columns has no room of its own, and so reaches every direction.
        let (least_coarse, further) = match positive.len().min(rows as usize) {
            0 => (0.0, all),
            coarsest => {
                let (_, last, further) = positive.select_nth_unstable_by(coarsest - 1, |a, b| b.total_cmp(a));
                (*last, further.iter().sum())
            }
        };
        let rows = rows.max(1) as f64;
        let least_threshold = least_coarse + further / rows;
        let greatest_threshold = largest + all / rows;
        Self { variances, rows, least_threshold, greatest_threshold }
    }

    /// The same, where a deviation of `unit` counts as 1.
    pub fn in_units_of(&self, unit: f64) -> Self {
        Self::new(self.variances.iter().map(|variance| variance / unit / unit).collect(), self.rows as u64)
    }

    pub(crate) fn variances(&self) -> &[f64] {
        &self.variances
    }

    /// A direction with no more variance than this is rounding, whatever its loadings.
    pub fn least_threshold(&self) -> f64 {
        self.least_threshold
    }

    /// A direction with more variance than this is real, whatever its loadings.
    pub(crate) fn greatest_threshold(&self) -> f64 {
        self.greatest_threshold
    }

    /// The most variance that rounding can put along the unit `vector`. The second term is what the
    /// rounding of different columns adds by chance correlation, which matters where rows are few.
    pub(crate) fn threshold(&self, vector: &[f64]) -> f64 {
        let aligned: f64 =
            vector.iter().zip(&self.variances).map(|(entry, variance)| entry.abs() * variance.sqrt()).sum();
        along(vector, &self.variances) + aligned * aligned / self.rows
    }

    /// How many directions beyond the `wanted` ones to seek, where the last of those has the variance
    /// `smallest`. Each column with more rounding than that can take one place with its rounding.
    /// Where very many have, their rounding is everywhere, and nothing lies clear below it.
    pub fn spare_directions(&self, wanted: usize, smallest: f64) -> usize {
        let coarser = self.variances.iter().filter(|&&variance| variance > smallest).count();
        if smallest > self.least_threshold && coarser <= wanted + MOST_SPARE { coarser } else { 0 }
    }

    /// For each of some eigenpairs, whether it is rounding.
    ///
    /// One coarse column can leak into many directions and put each under its threshold, although it
    /// explains only one. So the suspects are counted together, and only that many are dropped.
    pub(crate) fn rounding_among(&self, values: &[f64], vectors: MatRef<'_, f64>) -> Vec<bool> {
        let vector = |j: usize| vectors.col(j).try_as_col_major().expect("vectors are columns").as_slice();
        let mut is_rounding: Vec<bool> = values.iter().map(|&value| value <= 0.0).collect();
        // Each suspect's index, and its variance as a share of its threshold.
        let mut suspects: Vec<(usize, f64)> = (0..values.len())
            .filter(|&j| values[j] > 0.0 && values[j] <= self.greatest_threshold)
            .map(|j| (j, values[j] / self.threshold(vector(j))))
            .filter(|&(_, share)| share <= 1.0)
            .collect();
        suspects.sort_by(|a, b| a.1.total_cmp(&b.1));
        let count = if suspects.len() < 2 { suspects.len() } else { self.dimension(&suspects, vectors) };
        for &(j, _) in &suspects[..count] {
            is_rounding[j] = true;
        }
        is_rounding
    }

    /// The dimension of the part of the suspects' span in which rounding exceeds the variance. By
    /// Sylvester's law of inertia, that is the number of positive eigenvalues of their difference.
    fn dimension(&self, suspects: &[(usize, f64)], vectors: MatRef<'_, f64>) -> usize {
        let deviations: Vec<f64> = self.variances.iter().map(|variance| variance.sqrt()).collect();
        let mut weighted = Mat::from_fn(vectors.nrows(), suspects.len(), |row, j| {
            vectors[(row, suspects[j].0)] * deviations[row]
        });
        for j in 0..suspects.len() {
            normalise(weighted.col_as_slice_mut(j));
        }
        let mut difference = product(weighted.transpose(), weighted.as_ref());
        for (j, (_, share)) in suspects.iter().enumerate() {
            difference[(j, j)] -= share;
        }
        // A variance that is lost in the rounding of this very matrix is no evidence of a direction.
        Tridiagonal::reduce(difference).count_above(-1e-12).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows of a 4 x 4 Hadamard matrix, each of which has a quarter of its weight on every column.
    fn mixed() -> Mat<f64> {
        Mat::from_fn(4, 4, |row, j| if (row & j).count_ones() % 2 == 0 { 0.5 } else { -0.5 })
    }

    #[test]
    fn one_coarse_column_takes_one_direction() {
        let noise = Noise::new(vec![8.0, 1e-9, 1e-9, 1e-9], 1000);
        assert_eq!(
            noise.rounding_among(&[1.2, 1.1, 1.0, 0.9], mixed().as_ref()),
            [false, false, false, true]
        );
    }

    #[test]
    fn coarse_columns_take_as_many_directions_as_they_explain() {
        let noise = Noise::new(vec![6.0; 4], 1000);
        assert_eq!(noise.rounding_among(&[50.0, 1.1, 1.0, 0.9], mixed().as_ref()), [false, true, true, true]);
    }

    #[test]
    fn a_small_direction_in_a_fine_column_outlives_a_larger_one_that_is_rounding() {
        let noise = Noise::new(vec![8.0, 1e-50], 1000);
        assert_eq!(noise.rounding_among(&[2.0, 1e-40], Mat::identity(2, 2).as_ref()), [true, false]);
        assert_eq!(noise.spare_directions(1, 2.0), 1);
    }
}
