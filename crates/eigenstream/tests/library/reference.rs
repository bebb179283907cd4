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

/// The rows with each column divided by its standard deviation.
pub fn standardized(rows: &Rows) -> Rows {
    let deviation = |j: usize| variances(&rows.iter().map(|row| vec![row[j]]).collect())[0].sqrt();
    let deviations: Vec<f64> = (0..rows[0].len()).map(deviation).collect();
    rows.iter()
        .map(|row| row.iter().zip(&deviations).map(|(value, deviation)| value / deviation).collect())
        .collect()
}

/// The rising places of the `count` columns whose variance over their mean stands out most among those of like mean.
pub fn most_variable(rows: &Rows, weights: &[f64], count: usize) -> Vec<usize> {
    let columns = 0..rows[0].len();
    let about_mean = centred(rows, weights);
    let mean =
        |j: usize| dot(&Vec::from_iter(rows.iter().map(|row| row[j])), weights) / weights.iter().sum::<f64>();
    let dispersion = |j: usize| {
        (dot(&Vec::from_iter(about_mean.iter().map(|row| row[j] * row[j])), weights) / mean(j)).ln()
    };
    let levels = Vec::from_iter(columns.clone().map(|j| mean(j).ln_1p()));
    let [low, high] = [f64::min, f64::max].map(|pick| levels.iter().copied().reduce(pick).unwrap());
    let bin = |j: usize| (20.0 * (levels[j] - low) / (high - low)).ceil().clamp(1.0, 20.0);
    let mut places = Vec::from_iter(columns.filter(|&j| dispersion(j).is_finite()));
    let candidates = places.clone();
    let score = |j: usize| {
        let alike: Rows =
            candidates.iter().filter(|&&k| bin(k) == bin(j)).map(|&k| vec![dispersion(k)]).collect();
        let usual = alike.iter().flatten().sum::<f64>() / alike.len() as f64;
        if alike.len() == 1 { 1.0 } else { (dispersion(j) - usual) / variances(&alike)[0].sqrt() }
    };
    places.sort_by_cached_key(|&j| (-1e6 * score(j)).round() as i64);
    places.truncate(count);
    places.sort_unstable();
    places
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The eigenvalues of `X'WX / divisor`, falling. One-sided Jacobi turns the shorter side's vectors until
/// they are orthogonal, and their squared lengths are then the answer.
pub fn eigenvalues(rows: &Rows, weights: &[f64], divisor: f64) -> Vec<f64> {
    let entry = |i: usize, j: usize| rows[i][j] * (weights[i] / divisor).sqrt();
    let count = rows.len();
    let width = rows[0].len();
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

/// `count` shuffled rows of `width` values, both powers of two, and their variances, which are known exactly.
///
/// The scores are columns of a Hadamard matrix, and another such matrix mixes them. Each deviation is
/// about 2 to the power of minus its entry in `exponents`, and has so few bits that every value is exact.
pub fn with_known_spectrum(count: usize, width: usize, exponents: &[i32]) -> (Rows, Vec<f64>) {
    let mut random = fastrand::Rng::with_seed((count + width) as u64);
    let sign = |a: usize, b: usize| if (a & b).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
    let sizes: Vec<f64> = exponents
        .iter()
        .map(|exponent| f64::from(random.u32(1 << 17..1 << 18)) * 2_f64.powi(-18 - exponent))
        .collect();
    let mut order = Vec::from_iter(0..count);
    let mut scores = Vec::from_iter(1..count);
    random.shuffle(&mut order);
    random.shuffle(&mut scores);
    let cell = |row: usize, column: usize| {
        sizes.iter().enumerate().map(|(j, size)| size * sign(row, scores[j]) * sign(j, column)).sum()
    };
    let rows = order.into_iter().map(|row| (0..width).map(|column| cell(row, column)).collect()).collect();
    let mut variances: Vec<f64> =
        sizes.iter().map(|size| size * size * (width * count) as f64 / (count - 1) as f64).collect();
    variances.resize(width, 0.0);
    variances.sort_by(|a, b| b.total_cmp(a));
    (rows, variances)
}

#[test]
fn it_knows_a_case_that_can_be_worked_by_hand() {
    let rows = vec![vec![4.0, 4.0], vec![-2.0, -2.0], vec![2.0, 0.0], vec![0.0, 2.0]];
    crate::support::assert_close(&variances(&rows), &[12.0, 4.0 / 3.0], 1e-14, 0.0);
}

#[test]
fn the_two_references_agree() {
    let (rows, known) = with_known_spectrum(16, 4, &[0, 1, 3, 9]);
    crate::support::assert_close(&variances(&rows), &known, 1e-12, 0.0);
}
