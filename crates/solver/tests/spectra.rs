//! Matrices whose spectra are known by construction, through every solver.

use eigenstream_solver::{
    Accuracy, Covariance, CovarianceParts, GradientOptions, Keep, Request, SolveError, Solver, Spectrum,
    solve,
};

type Matrix = Vec<Vec<f64>>;

fn request(solver: Solver, count: usize) -> Request<'static> {
    let accuracy = Accuracy { tolerance: 1e-9, depth: 1e-16 };
    Request {
        solver,
        keep: Keep::Count(count),
        accuracy,
        room_for_svd: true,
        can_refine: false,
        cancelled: &|| false,
    }
}

fn covariance(matrix: &Matrix) -> Covariance {
    let order = matrix.len();
    let deviations: Vec<f64> = (0..order).map(|j| matrix[j][j].sqrt()).collect();
    let places = (0..order).flat_map(|j| (j..order).map(move |i| (i, j)));
    Covariance::new(CovarianceParts {
        rows: 1_000_000,
        samples: 1e6,
        rank_limit: 999_999,
        correlations: places.map(|(i, j)| matrix[i][j] / deviations[i] / deviations[j]).collect(),
        rounding: vec![2.0 * f64::EPSILON; order],
        jitter: vec![0.0; order],
        resolution: deviations.iter().map(|deviation| deviation * 1e-13).collect(),
        deviations,
    })
}

/// `diag(values)` after random plane rotations within blocks of `block` columns.
fn with_spectrum(values: &[f64], block: usize, seed: u64) -> Matrix {
    let order = values.len();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut matrix: Matrix =
        (0..order).map(|i| (0..order).map(|j| if i == j { values[i] } else { 0.0 }).collect()).collect();
    for _ in 0..6 * order {
        let a = random.usize(..order);
        let b = (a / block * block + random.usize(..block)).min(order - 1);
        if a != b {
            let (sine, cosine) = (random.f64() * 6.0).sin_cos();
            let turn = |x: f64, y: f64| (cosine * x - sine * y, sine * x + cosine * y);
            for row in matrix.iter_mut() {
                (row[a], row[b]) = turn(row[a], row[b]);
            }
            (matrix[a], matrix[b]) = matrix[a].iter().zip(&matrix[b]).map(|(&x, &y)| turn(x, y)).unzip();
        }
    }
    matrix
}

/// LAPACK's test ratios: the 1-norms of `C V - V L` and `V'V - I`, in units of `order * epsilon`.
fn ratios(matrix: &Matrix, spectrum: &Spectrum) -> (f64, f64) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let norm = matrix.iter().map(|row| row.iter().map(|entry| entry.abs()).sum()).fold(0.0, f64::max);
    let vectors: Vec<&[f64]> = spectrum.components.chunks(matrix.len()).collect();
    let (mut residual, mut overlap) = (0f64, 0f64);
    for (index, (vector, value)) in vectors.iter().zip(&spectrum.variances).enumerate() {
        residual = residual.max(
            matrix.iter().zip(*vector).map(|(row, entry)| (dot(row, vector) - value * entry).abs()).sum(),
        );
        overlap = overlap.max(
            vectors
                .iter()
                .enumerate()
                .map(|(j, other)| (dot(vector, other) - f64::from(j == index)).abs())
                .sum(),
        );
    }
    let unit = matrix.len() as f64 * f64::EPSILON;
    (residual / norm / unit, overlap / unit)
}

#[test]
fn diagonal_block_diagonal_and_repeated_spectra() {
    for order in (1..=70).chain(127..=129).chain(255..=257) {
        let spectra: [Vec<f64>; 4] = [
            (0..order).map(|i| (order - i) as f64).collect(),
            (0..order).map(|i| [3.0, 2.0, 1.0][3 * i / order]).collect(),
            (0..order).map(|i| 1.0 + (order - i) as f64 * 1e-15).collect(),
            vec![7.0; order],
        ];
        for (kind, values) in spectra.iter().enumerate() {
            for block in [1, 4, order] {
                let matrix = with_spectrum(values, block, order as u64);
                for (solver, count) in
                    [(Solver::Eigen, order), (Solver::Eigen, (order / 3).max(1)), (Solver::Svd, order)]
                {
                    let case =
                        format!("order {order}, spectrum {kind}, blocks of {block}, {solver:?}, {count}");
                    let spectrum = solve(&covariance(&matrix), &request(solver, count)).expect(&case);
                    let (residual, overlap) = ratios(&matrix, &spectrum);
                    assert!(residual < 50.0 && overlap < 50.0, "{case}: {residual} {overlap}");
                    assert!(
                        spectrum.variances.iter().zip(values).all(|(a, b)| (a / b - 1.0).abs() < 1e-12),
                        "{case}"
                    );
                    assert!(spectrum.accurate && spectrum.rank == order, "{case}");
                }
            }
        }
    }
}

#[test]
fn low_rank_is_found_by_every_solver_at_any_scale() {
    for (order, rank) in [(5, 1), (40, 7), (150, 20), (300, 3)] {
        for scale in [1e-200, 1e-12, 1.0, 1e18, 1e200] {
            let values: Vec<f64> =
                (0..order).map(|i| if i < rank { scale / (i + 1) as f64 } else { 0.0 }).collect();
            let matrix = with_spectrum(&values, order, 1);
            for solver in
                [Solver::Auto, Solver::Eigen, Solver::Svd, Solver::Gradient(GradientOptions::default())]
            {
                for count in [1, order / 3, order] {
                    let case = format!("order {order}, scale {scale}, {solver:?}, {count}");
                    let spectrum = solve(&covariance(&matrix), &request(solver, count)).expect(&case);
                    assert_eq!(spectrum.rank, rank, "{case}");
                    assert!(
                        spectrum.variances.iter().zip(&values).all(|(a, b)| (a - b).abs() <= 1e-11 * b),
                        "{case}"
                    );
                    assert!(ratios(&matrix, &spectrum).1 < 50.0, "{case}");
                }
            }
        }
    }
}

#[test]
fn columns_in_very_different_units_keep_every_digit() {
    // The eigenvalues multiply to the determinant, which scaling the columns changes in a known way.
    for order in [6, 60, 200] {
        let values: Vec<f64> = (0..order).map(|i| 1.0 + i as f64).collect();
        let mut units: Vec<f64> = (0..order).map(|i| 10f64.powf(-30.0 * i as f64 / order as f64)).collect();
        fastrand::Rng::with_seed(2).shuffle(&mut units);
        let mut matrix = with_spectrum(&values, order, 3);
        for (i, j) in (0..order * order).map(|i| (i / order, i % order)) {
            matrix[i][j] *= units[i] * units[j];
        }
        let spectrum = solve(&covariance(&matrix), &request(Solver::Auto, order)).unwrap();
        assert!(spectrum.accurate && spectrum.rank == order && spectrum.solver == Solver::Svd);
        let log_sum = |values: &[f64]| values.iter().map(|value| value.ln()).sum::<f64>();
        assert!(
            (log_sum(&spectrum.variances) - log_sum(&values) - 2.0 * log_sum(&units)).abs() < 1e-10,
            "{order}"
        );
        assert_eq!(solve(&covariance(&matrix), &request(Solver::Auto, 1)).unwrap().rank, order);
    }
}

#[test]
fn an_ill_conditioned_matrix_is_not_called_accurate() {
    let covariance = covariance(&with_spectrum(&[1.0, 1e-4, 1e-12], 3, 4));
    assert!(solve(&covariance, &request(Solver::Auto, 2)).unwrap().accurate);
    assert!(!solve(&covariance, &request(Solver::Auto, 3)).unwrap().accurate);
}

#[test]
fn gradient_ascent_that_runs_out_of_steps_is_an_error() {
    let solver = Solver::Gradient(GradientOptions { max_iterations: 5, ..GradientOptions::default() });
    let result = solve(&covariance(&with_spectrum(&[1.0, 0.999, 0.5], 3, 5)), &request(solver, 1));
    assert_eq!(result.unwrap_err(), SolveError::GradientStalled { component: 1, iterations: 5 });
}

#[test]
fn the_bits_do_not_depend_on_the_threads() {
    let values: Vec<f64> = (0..700).map(|i| 1.0 / f64::from(i + 1)).collect();
    let covariance = covariance(&with_spectrum(&values, 700, 6));
    for (solver, count) in [(Solver::Eigen, 100), (Solver::Eigen, 700), (Solver::Svd, 700)] {
        let on = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| solve(&covariance, &request(solver, count)).unwrap().components)
        };
        assert!(on(1) == on(2) && on(1) == on(7), "{solver:?} {count}");
    }
}

#[test]
fn a_long_iteration_on_a_flat_spectrum_keeps_its_basis_orthogonal() {
    for last in [0.0, 0.15, 0.3, 0.9] {
        let values: Vec<f64> = (0..2100).map(|i| 1.0 - (1.0 - last) * f64::from(i) / 2100.0).collect();
        let matrix = with_spectrum(&values, values.len(), 7);
        let spectrum = solve(&covariance(&matrix), &request(Solver::Auto, 5)).expect("it converges");
        assert!(spectrum.variances.iter().zip(&values).all(|(a, b)| (a / b - 1.0).abs() < 1e-11), "{last}");
        assert!(spectrum.accurate && ratios(&matrix, &spectrum).1 < 50.0, "{last}");
    }
}
