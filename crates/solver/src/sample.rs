//! What a few rows show of the spectrum of all of them.

use faer::MatRef;

use crate::dense::product;
use crate::tridiagonal::Tridiagonal;

/// Two variances in a sample of rows. Each is a share of the mean variance of the columns.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampledLevels {
    /// About the last of the leading variances. It errs on the high side where that lies in the noise.
    pub last: f64,
    /// About the mean variance of the directions after those, and so no kept variance is less. A sample's leading
    /// directions take more than their due, so it errs on the low side.
    pub beyond: f64,
}

impl SampledLevels {
    /// For `count` leading directions of some `rows`, which are centred and scaled, and more than that many.
    pub fn new(rows: &[f64], width: usize, count: usize) -> Self {
        let rows = MatRef::from_row_major_slice(rows, rows.len() / width, width);
        let order = rows.nrows() as f64;
        let length = rows.norm_l2();
        if !length.is_normal() {
            return Self::default();
        }
        let rows = rows / length;
        let leading = Tridiagonal::reduce(product(rows.as_ref(), rows.transpose())).leading_values(count);
        Self {
            last: leading[count - 1] * width as f64,
            beyond: (1.0 - leading.iter().sum::<f64>()) * order / (order - count as f64),
        }
    }
}
