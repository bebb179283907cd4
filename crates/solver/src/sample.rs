//! What a few rows show of the spectrum of all of them.

use faer::MatRef;

use crate::dense::product;
use crate::tridiagonal::Tridiagonal;

/// About the mean variance of the directions after the first `count`, as a share of the mean of all. No
/// kept variance is less than that. `rows` are centred and scaled, and more than `count`. A sample's
/// leading directions take more than their due, so it errs on the low side.
pub fn level_beyond(rows: &[f64], width: usize, count: usize) -> f64 {
    let rows = MatRef::from_row_major_slice(rows, rows.len() / width, width);
    let (order, length) = (rows.nrows(), rows.norm_l2());
    if !length.is_normal() {
        return 0.0;
    }
    let rows = rows / length;
    let leading: f64 =
        Tridiagonal::reduce(product(rows.as_ref(), rows.transpose())).leading_values(count).iter().sum();
    (1.0 - leading) * order as f64 / (order - count) as f64
}
