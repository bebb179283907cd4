//! PCA as a textbook has it, which shares no code with the library.

pub type Rows = Vec<Vec<f64>>;

/// The rows less their weighted mean.
pub fn centred(rows: &Rows, weights: &[f64]) -> Rows {
    let total: f64 = weights.iter().sum();
    let mean = |j: usize| rows.iter().zip(weights).map(|(row, weight)| row[j] * weight).sum::<f64>() / total;
    let means: Vec<f64> = (0..rows[0].len()).map(mean).collect();
    rows.iter().map(|row| row.iter().zip(&means).map(|(value, mean)| value - mean).collect()).collect()
}

/// The rows with each gap filled by the weighted mean of its column's other values.
pub fn filled(rows: &Rows, weights: &[f64]) -> Rows {
    let mean = |j: usize| {
        let present = || rows.iter().zip(weights).filter(|(row, _)| !row[j].is_nan());
        present().map(|(row, weight)| row[j] * weight).sum::<f64>()
            / present().map(|(_, weight)| weight).sum::<f64>()
    };
    let fill = |(j, value): (usize, &f64)| if value.is_nan() { mean(j) } else { *value };
    rows.iter().map(|row| row.iter().enumerate().map(fill).collect()).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The eigenvalues of `X'WX / divisor`, falling. One-sided Jacobi turns the shorter side's vectors until
/// they are orthogonal, and their squared lengths are then the answer.
pub fn eigenvalues(rows: &Rows, weights: &[f64], divisor: f64) -> Vec<f64> {
    let entry = |i: usize, j: usize| rows[i][j] * (weights[i] / divisor).sqrt();
    let (count, width) = (rows.len(), rows[0].len());
    let mut vectors: Rows = match count < width {
        true => (0..count).map(|i| (0..width).map(|j| entry(i, j)).collect()).collect(),
        false => (0..width).map(|j| (0..count).map(|i| entry(i, j)).collect()).collect(),
    };
    for _sweep in 0..10 {
        for second in 1..vectors.len() {
            let (before, [b, ..]) = vectors.split_at_mut(second) else { unreachable!() };
            for a in before {
                let (sine, cosine) = ((2.0 * dot(a, b)).atan2(dot(a, a) - dot(b, b)) / 2.0).sin_cos();
                for (a, b) in a.iter_mut().zip(b.iter_mut()) {
                    (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
                }
            }
        }
    }
    let mut values: Vec<f64> = vectors.iter().map(|vector| dot(vector, vector)).collect();
    values.sort_by(|a, b| b.total_cmp(a));
    values
}

/// The variances of unweighted rows.
pub fn variances(rows: &Rows) -> Vec<f64> {
    let weights = vec![1.0; rows.len()];
    eigenvalues(&centred(rows, &weights), &weights, rows.len() as f64 - 1.0)
}

#[test]
fn it_knows_a_case_that_can_be_worked_by_hand() {
    let rows = vec![vec![4.0, 4.0], vec![-2.0, -2.0], vec![2.0, 0.0], vec![0.0, 2.0]];
    crate::support::assert_close(&variances(&rows), &[12.0, 4.0 / 3.0], 1e-14, 0.0);
}
