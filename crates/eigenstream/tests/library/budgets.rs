//! Plans: a job that fits one budget fits every larger one, and the route follows the costs.

use eigenstream::{Dataset, ErrorKind, NumberType, Plan, Result, Runtime};
use serde_json::{Value, json};

use crate::reference::with_known_spectrum;
use crate::support::{Folder, assert_close, dense, pca};

/// The plan for a float32 matrix of zeros, which takes no room on the disk.
fn plan(folder: &Folder, (rows, width): (u64, u64), mut options: Value, runtime: Runtime) -> Result<Plan> {
    std::fs::File::create(folder.path("x.bin")).unwrap().set_len(4 * rows * width).unwrap();
    options["raw"] = "f32".into();
    options["width"] = width.into();
    let (pca, data): (_, Dataset) = folder.job(&["x.bin"], &options, &runtime)?;
    pca.plan(&data)
}

#[test]
fn the_route_follows_the_costs_and_never_the_threads() {
    let cases = [
        ((100_000, 768), json!({"components": 128}), "covariance"),
        ((100_000, 4096), json!({"components": 256}), "covariance"),
        ((100_000, 4096), json!({"components": 10}), "krylov"),
        ((500, 100_000), json!({"components": 10}), "gram"),
        ((2000, 100_000), json!({}), "gram"),
        ((4000, 50_000), json!({"components": 10}), "krylov"),
        ((10_000, 50_000), json!({"components": 20, "solver": "gradient"}), "gram"),
    ];
    for (shape, options, method) in cases {
        for threads in [1, 16] {
            let runtime = Runtime::new().with_threads(threads).with_memory(12 << 30);
            let plan = plan(&Folder::new(), shape, options.clone(), runtime).unwrap();
            assert!(
                plan.method == method && plan.peak_bytes <= plan.budget_bytes,
                "{shape:?} {options} {plan:?}"
            );
        }
    }
}

#[test]
fn a_larger_budget_is_never_refused_where_a_smaller_one_fits() {
    let folder = Folder::new();
    for shape in [(20_000, 900), (3000, 3000), (700, 90_000)] {
        for (options, threads) in [
            (json!({"components": 10}), 2),
            (json!({"components": 280, "missing": "drop"}), 64),
            (json!({}), 2),
        ] {
            let fits = |step: i32| {
                let runtime =
                    Runtime::new().with_threads(threads).with_memory((25e6 * 1.06_f64.powi(step)) as u64);
                plan(&folder, shape, options.clone(), runtime).is_ok()
            };
            let outcomes: Vec<bool> = (0..80).map(fits).collect();
            assert!(outcomes.is_sorted() && !outcomes[0] && outcomes[79], "{shape:?} {options}");
        }
    }
}

#[test]
fn a_job_that_is_accepted_has_room_for_its_second_pass() {
    let (x, known) = with_known_spectrum(
        512,
        256,
        &Vec::from_iter((0..200).map(|j| if j == 0 { 0 } else { 18 + j / 50 })),
    );
    let data = dense(&x, NumberType::F64);
    for count in [5, 150] {
        let within = |kibibytes: u64| {
            pca(json!({"components": count}))
                .with_runtime(Runtime::new().with_threads(1).with_memory(kibibytes << 10))
        };
        let least = (24_000..).step_by(250).find(|&budget| within(budget).plan(&data).is_ok()).unwrap();
        assert_eq!(within(least - 250).fit(&data).unwrap_err().kind(), ErrorKind::Lasting);
        let model = within(least).fit(&data).unwrap();
        assert_close(model.explained_variance(), &known[..count], 1e-9, 0.0);
        assert_eq!(model.passes(), 2);
    }
}

#[test]
fn a_budget_too_small_to_calibrate_is_refused_before_the_fit() {
    let folder = Folder::new();
    let runtime = Runtime::new().with_threads(1).with_memory(128 << 20);
    let plan = |confidence: f64| {
        plan(&folder, (5_000_000, 4), json!({"calibrate": true, "confidence": confidence}), runtime.clone())
    };
    assert!(plan(0.99).is_ok());
    let refusal = plan(0.9999).unwrap_err();
    assert!(
        matches!(refusal, eigenstream::Error::Memory { .. }) && refusal.to_string().contains("calibrate"),
        "{refusal}"
    );
}

#[test]
fn a_share_of_the_variance_is_refused_only_for_the_components_that_it_takes() {
    let powers = Vec::from_iter((0..200).map(|j| if j < 3 { 0 } else { 6 }));
    let (x, known) = with_known_spectrum(256, 16_384, &powers);
    let data = dense(&x, NumberType::F64);
    let within = |options: &Value, megabytes: u64| {
        pca(options.clone()).with_runtime(Runtime::new().with_threads(1).with_memory(megabytes << 20))
    };
    let share = (known[..3].iter().sum::<f64>() - known[2] / 2.0) / known.iter().sum::<f64>();
    for method in ["gram", "krylov"] {
        let counted = json!({"components": 8, "method": method, "calibrate": true});
        let least = (24..).find(|&budget| within(&counted, budget).plan(&data).is_ok()).unwrap();
        let by_share = json!({"variance": share, "method": method, "calibrate": true});
        // The exact route also needs room to refine all directions.
        let model = within(&by_share, least + if method == "gram" { 10 } else { 0 }).fit(&data).unwrap();
        assert_close(model.explained_variance(), &known[..3], 1e-9, 0.0);
    }
}

#[test]
fn an_iteration_that_outgrows_its_budget_names_what_an_exact_route_needs() {
    let mut random = fastrand::Rng::with_seed(0);
    let noise = Vec::from_iter((0..1024).map(|_| Vec::from_iter((0..16_384).map(|_| random.f64()))));
    let data = dense(&noise, NumberType::F64);
    let counted = pca(json!({"components": 300})).fit(&data).unwrap();
    let known = counted.explained_variance();
    let share = (known.iter().sum::<f64>() - known[299] / 2.0) / counted.total_variance();
    let fit = |bytes: u64| {
        pca(json!({"variance": share}))
            .with_runtime(Runtime::new().with_threads(1).with_memory(bytes))
            .fit(&data)
    };
    let Err(eigenstream::Error::Memory { needed, .. }) = fit(100 << 20) else { panic!("100M is too little") };
    assert!(needed < 160 << 20, "{needed}");
    assert_close(fit(160 << 20).unwrap().explained_variance(), known, 1e-9, 0.0);
}

#[test]
fn a_share_of_the_variance_takes_no_larger_basis_than_the_budget_holds() {
    let powers = Vec::from_iter((0..200).map(|j| if j < 58 { 0 } else { 6 }));
    let (x, known) = with_known_spectrum(256, 4096, &powers);
    let data = dense(&x, NumberType::F64);
    let within = |options: &Value, kibibytes: u64| {
        pca(options.clone()).with_runtime(Runtime::new().with_threads(1).with_memory(kibibytes << 10))
    };
    // The block of the first guess is too narrow for 58 components, and this budget holds none of twice its width.
    let counted = json!({"components": 90, "method": "krylov"});
    let least = (24_000..).step_by(250).find(|&budget| within(&counted, budget).plan(&data).is_ok()).unwrap();
    let share = (known[..58].iter().sum::<f64>() - known[57] / 2.0) / known.iter().sum::<f64>();
    let model = within(&json!({"variance": share, "method": "krylov"}), least).fit(&data).unwrap();
    assert_close(model.explained_variance(), &known[..58], 1e-9, 0.0);
}

/// The rows are wide enough for idle threads to take bands of them, and the budget limits the solver's threads.
#[test]
fn a_wide_iteration_has_the_same_bits_with_any_threads() {
    let powers = Vec::from_iter((0..100).map(|j| j / 5));
    let (x, known) = with_known_spectrum(256, 16_384, &powers);
    let data = dense(&x, NumberType::F64);
    let fit = |threads| {
        let runtime = Runtime::new().with_threads(threads).with_memory(200 << 20);
        pca(json!({"components": 5, "method": "krylov"})).with_runtime(runtime).fit(&data).unwrap()
    };
    let alone = fit(1);
    assert_close(alone.explained_variance(), &known[..5], 1e-9, 0.0);
    for threads in [3, 64] {
        assert_eq!(fit(threads).to_bytes().unwrap(), alone.to_bytes().unwrap());
    }
}
