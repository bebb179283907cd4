//! Each command: flags in, one call of the library, and what to print out.

use std::path::{Path, PathBuf};
use std::time::Instant;

use eigenstream::{
    CancelToken, Dataset, Error, GradientOptions, Missing, Model, OpenOptions, Output, OutputReport, Pca,
    Plan, RawLayout, Result, Runtime, ScoreType, Solver, Stored, TextOptions, WeightKind,
};
use serde_json::Value;

use crate::args::{self, Cli, Command, Count, MissingName, SolverName, TypeName};
use crate::json;
use crate::progress::Display;
use crate::summary::{self, Run};

/// What a command has to say.
#[derive(Default)]
pub struct Outcome {
    pub text: String,
    pub json: Value,
    /// Also in the text.
    pub notes: Vec<String>,
    /// Whether the rows went to standard output, which leaves no room for a summary.
    pub stdout_is_taken: bool,
    pub drift_failure: Option<String>,
}

pub fn run(cli: &Cli, cancel: CancelToken) -> Result<Outcome> {
    let global = &cli.global;
    let display = Display::new(global.quiet);
    let mut runtime = Runtime::new().with_cancel_token(cancel).with_progress(display.hook());
    runtime = global.threads.into_iter().fold(runtime, Runtime::with_threads);
    runtime = global.memory.into_iter().fold(runtime, Runtime::with_memory);
    runtime = global.block_rows.into_iter().fold(runtime, Runtime::with_block_rows);
    match &cli.command {
        Command::Fit(flags) => fit(flags, runtime),
        Command::Transform(flags) => transform(flags, global.json, runtime),
        Command::Inverse(flags) => map(flags, global.json, runtime, "features", |data, output| {
            Model::load(&flags.model)?.inverse(data, &output)
        }),
        Command::Show { file } => Ok(match Stored::load(file)? {
            Stored::Model(model) => Outcome {
                text: summary::model(&model, None),
                json: json::model(&model, None),
                ..Outcome::default()
            },
            Stored::State(state) => Outcome {
                text: summary::state(&state, None),
                json: json::state(&state, None),
                ..Outcome::default()
            },
        }),
        Command::Accumulate(flags) => {
            let (start, data) = (Instant::now(), open(&flags.rows.input, &runtime)?);
            accumulate(&pca(&flags.rows, runtime), &data, flags.shard, &flags.output, start)
        }
        Command::Merge { inputs, output } => {
            let (start, data) =
                (Instant::now(), Dataset::open_all(inputs, &OpenOptions::default(), &runtime)?);
            if let Some(file) = data.file_names().next() {
                return Err(Error::Stored {
                    file: Some(file.into()),
                    reason: "this is not a state; `accumulate` makes one from it".into(),
                });
            }
            accumulate(&Pca::new().with_runtime(runtime), &data, None, output, start)
        }
    }
}

fn open(flags: &args::Input, runtime: &Runtime) -> Result<Dataset> {
    let mut inputs = flags.inputs.clone();
    if let Some(path) = &flags.files_from {
        let list = if path == Path::new("-") {
            std::io::read_to_string(std::io::stdin())
        } else {
            std::fs::read_to_string(path)
        };
        let list = list.map_err(|source| match source.kind() {
            std::io::ErrorKind::InvalidData => Error::InvalidOption(format!(
                "{}: --files-from needs UTF-8 text, with one path a line",
                path.display()
            )),
            _ => Error::Io { path: path.clone(), source },
        })?;
        inputs.extend(
            list.trim_start_matches('\u{feff}')
                .lines()
                .filter(|line| !line.trim().is_empty())
                .map(PathBuf::from),
        );
    }
    let text = &flags.text;
    let options = OpenOptions {
        raw: flags.raw.zip(flags.width).map(|(number_type, width)| RawLayout { number_type, width }),
        conditions: flags.conditions.clone(),
        text: TextOptions {
            delimiter: text.delimiter,
            decimal: text.decimal,
            header_rows: text.header_rows.or(text.header.then_some(1)).or(text.no_header.then_some(0)),
            skip_rows: text.skip_rows,
            skip_footer: text.skip_footer,
            missing_values: text.na.clone(),
            encoding: text.encoding.clone(),
            first_index: text.first_index,
            width: flags.width.filter(|_| flags.raw.is_none()),
        },
    };
    Dataset::open_all(inputs, &options, runtime)
}

fn missing(name: MissingName) -> Missing {
    match name {
        MissingName::Error => Missing::Error,
        MissingName::Drop => Missing::Drop,
        MissingName::Mean => Missing::Mean,
    }
}

fn pca(flags: &args::Rows, runtime: Runtime) -> Pca {
    let mut pca = Pca::new()
        .with_runtime(runtime)
        .with_columns(args::names(&flags.columns))
        .with_exclude(args::names(&flags.exclude));
    pca = flags.missing.map(missing).into_iter().fold(pca, Pca::with_missing);
    pca = flags.weights.iter().fold(pca, |pca, column| pca.with_weights(column, WeightKind::Importance));
    pca = flags.counts.iter().fold(pca, |pca, column| pca.with_weights(column, WeightKind::Counts));
    flags.cache.iter().fold(pca, Pca::with_cache)
}

fn planned(plan: &Plan) -> Outcome {
    Outcome { text: summary::plan(plan), json: serde_json::json!(plan), ..Outcome::default() }
}

fn check_output(path: &Path, data: &Dataset) -> Result<()> {
    if path == Path::new("-") {
        return Err(Error::InvalidOption(
            "-o needs a file here; for text on standard output, use --json".into(),
        ));
    }
    data.check_output(path)
}

fn fit(flags: &args::Fit, runtime: Runtime) -> Result<Outcome> {
    let (start, data, solving) = (Instant::now(), open(&flags.rows.input, &runtime)?, &flags.solving);
    let gradient = GradientOptions {
        step: solving.gradient_step,
        tolerance: solving.gradient_tolerance,
        max_iterations: solving.gradient_iterations,
    };
    let pca = pca(&flags.rows, runtime)
        .with_center(!flags.no_center)
        .with_standardize(flags.standardize)
        .with_whiten(flags.whiten)
        .with_confidence(flags.confidence)
        .with_tolerance(solving.tol)
        .with_solver(match solving.solver {
            SolverName::Auto => Solver::Auto,
            SolverName::Eigen => Solver::Eigen,
            SolverName::Svd => Solver::Svd,
            SolverName::Gradient => Solver::Gradient(gradient),
        });
    let pca = solving.method.into_iter().fold(pca, Pca::with_method);
    let pca = solving.passes.into_iter().fold(pca, Pca::with_max_passes);
    let pca = match (flags.components, flags.variance) {
        (Some(Count::Exactly(count)), _) => pca.with_components(count),
        (Some(Count::Mle), _) => pca.with_mle(),
        (None, Some(share)) => pca.with_variance(share),
        (None, None) => pca,
    };
    if flags.dry_run {
        return Ok(planned(&pca.plan(&data)?));
    }

    let previous = flags.align.as_ref().map(Model::load).transpose()?;
    flags.output.iter().try_for_each(|path| check_output(path, &data))?;
    let (model, report) = pca.fit_with_report(&data)?;
    let (model, drift) = match previous {
        Some(previous) => model.align(&previous).map(|(model, drift)| (model, Some(drift)))?,
        None => (model, None),
    };
    let drift_failure = drift
        .as_ref()
        .zip(flags.max_drift)
        .filter(|(drift, most)| drift.max_angle_degrees > *most)
        .map(|(drift, most)| {
            format!(
                "the components turned by {:.2} degrees, more than --max-drift {most}; no model was written",
                drift.max_angle_degrees
            )
        });
    let written = flags.output.as_deref().filter(|_| drift_failure.is_none());
    written.iter().try_for_each(|path| model.save(path))?;
    let run = Run { report: &report, seconds: start.elapsed().as_secs_f64(), drift: drift.as_ref(), written };
    Ok(Outcome {
        text: summary::model(&model, Some(&run)),
        json: json::model(&model, Some(&run)),
        notes: report.notes.clone(),
        drift_failure,
        ..Outcome::default()
    })
}

fn accumulate(
    pca: &Pca,
    data: &Dataset,
    shard: Option<eigenstream::Shard>,
    path: &Path,
    start: Instant,
) -> Result<Outcome> {
    check_output(path, data)?;
    let (state, report) = pca.accumulate(data, shard)?;
    state.save(path)?;
    let run =
        Run { report: &report, seconds: start.elapsed().as_secs_f64(), drift: None, written: Some(path) };
    Ok(Outcome {
        text: summary::state(&state, Some(&run)),
        json: json::state(&state, Some(&run)),
        notes: report.notes.clone(),
        ..Outcome::default()
    })
}

fn transform(flags: &args::Transform, as_json: bool, runtime: Runtime) -> Result<Outcome> {
    let mut model = Model::load(&flags.mapping.model)?;
    model = flags.components.into_iter().try_fold(model, |model, count| model.truncated(count))?;
    model = flags
        .confidence
        .into_iter()
        .try_fold(model, |model, confidence| model.with_confidence(confidence))?;
    model = flags.missing.into_iter().try_fold(model, |model, name| model.with_missing(missing(name)))?;
    if flags.dry_run {
        let data = open(&flags.mapping.input, &runtime)?;
        return Ok(planned(
            &model.plan_transform(&data, &output(&flags.mapping, runtime).with_outliers(flags.outliers))?,
        ));
    }
    map(&flags.mapping, as_json, runtime, "components", |data, output| {
        model.transform(data, &output.with_outliers(flags.outliers))
    })
}

fn output(flags: &args::Mapping, runtime: Runtime) -> Output {
    let score_type = flags.dtype.map(|name| match name {
        TypeName::F16 => ScoreType::F16,
        TypeName::F32 => ScoreType::F32,
        TypeName::F64 => ScoreType::F64,
    });
    let output =
        score_type.into_iter().fold(Output::to(&flags.output).with_runtime(runtime), Output::with_score_type);
    flags.keep.as_deref().map(args::names).into_iter().fold(output, Output::with_keep)
}

/// Runs a transform or an inverse, whose results are called `what`.
fn map(
    flags: &args::Mapping,
    as_json: bool,
    runtime: Runtime,
    what: &str,
    write: impl FnOnce(&Dataset, Output) -> Result<OutputReport>,
) -> Result<Outcome> {
    let (start, stdout_is_taken) = (Instant::now(), flags.output == Path::new("-"));
    if as_json && stdout_is_taken {
        return Err(Error::InvalidOption(
            "--json and -o - both need standard output; write the rows to a file".into(),
        ));
    }
    let report = write(&open(&flags.input, &runtime)?, output(flags, runtime))?;
    let seconds = start.elapsed().as_secs_f64();
    let (text, json) = (
        summary::output(&report, what, &flags.output, seconds),
        json::output(&report, what, &flags.output, seconds),
    );
    Ok(Outcome { text, json, notes: report.notes, stdout_is_taken, drift_failure: None })
}
