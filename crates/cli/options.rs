//! From flags to the library's objects.

use std::path::{Path, PathBuf};

use clap::Parser;
use eigenstream::{
    Dataset, Error, GradientOptions, Missing, Model, OpenOptions, Pca, RawLayout, Result, Runtime, ScoreType,
    Solver, TextOptions, WeightKind,
};

use crate::args::{self, Cli, Command, Count, MissingName, SolverName, TypeName};

/// The flags of `fit`, for another front end that offers the same.
#[derive(Debug)]
pub struct Options {
    /// What to fit.
    pub pca: Pca,
    /// How to read files.
    pub open: OpenOptions,
    /// The threads and the memory.
    pub runtime: Runtime,
    /// Whether some option can be applied only to files.
    pub needs_files: bool,
}

impl Options {
    /// Checks and converts `flags`, which name no input.
    pub fn parse(flags: &[String]) -> Result<Self> {
        let words = ["eigenstream", "fit", "-"].into_iter().chain(flags.iter().map(String::as_str));
        let complaint = |error: clap::Error| {
            error
                .to_string()
                .lines()
                .take_while(|line| !line.is_empty())
                .map(str::trim)
                .collect::<Vec<_>>()
                .join(" ")
        };
        let cli = Cli::try_parse_from(words)
            .map_err(|error| Error::InvalidOption(complaint(error).trim_start_matches("error: ").into()))?;
        let Command::Fit(fit) = &cli.command else { unreachable!("the command was given above") };
        let of_the_command = [
            (
                fit.align.is_some(),
                "align and max_drift are not options here; call align() after the fit, and check the drift that it returns",
            ),
            (fit.output.is_some(), "output is not an option here; call save()"),
            (fit.rows.input.files_from.is_some(), "files_from is not an option here; pass a list of paths"),
            (
                fit.dry_run || cli.global.json || cli.global.config.is_some(),
                "dry_run, json and config are options of the command line only",
            ),
        ];
        if let Some((_, complaint)) = of_the_command.into_iter().find(|(is_given, _)| *is_given) {
            return Err(Error::InvalidOption(complaint.into()));
        }
        let (runtime, open) = (runtime(&cli.global), open_options(&fit.rows.input));
        let mut for_any_rows = OpenOptions::default();
        for_any_rows.text.missing_values.clone_from(&open.text.missing_values);
        let needs_files = open != for_any_rows || fit.rows.cache.is_some();
        Ok(Self { pca: fitter(fit, runtime.clone()), open, runtime, needs_files })
    }
}

pub fn runtime(flags: &args::Global) -> Runtime {
    let runtime = flags.threads.into_iter().fold(Runtime::new(), Runtime::with_threads);
    let runtime = flags.memory.into_iter().fold(runtime, Runtime::with_memory);
    flags.block_rows.into_iter().fold(runtime, Runtime::with_block_rows)
}

pub fn score_type(name: TypeName) -> ScoreType {
    match name {
        TypeName::F16 => ScoreType::F16,
        TypeName::F32 => ScoreType::F32,
        TypeName::F64 => ScoreType::F64,
    }
}

pub fn open(flags: &args::Input, runtime: &Runtime) -> Result<Dataset> {
    Dataset::open_all(inputs(flags)?, &open_options(flags), runtime)
}

/// Opens the rows for `model`, whose markers help to tell the numeric columns of text.
pub fn open_for(model: &Model, flags: &args::Input, runtime: &Runtime) -> Result<Dataset> {
    let mut options = open_options(flags);
    options.text.missing_values.extend_from_slice(model.na());
    Dataset::open_all(inputs(flags)?, &options, runtime)
}

fn inputs(flags: &args::Input) -> Result<Vec<PathBuf>> {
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
    Ok(inputs)
}

fn open_options(flags: &args::Input) -> OpenOptions {
    let text = &flags.text;
    OpenOptions {
        raw: flags.raw.zip(flags.width).map(|(number_type, width)| RawLayout { number_type, width }),
        conditions: flags.conditions.clone(),
        plain_files: flags.plain_files,
        text: TextOptions {
            delimiter: text.delimiter,
            quote: text.quote,
            decimal: text.decimal,
            label_weights: text.label_weights,
            header_rows: text.header_rows.or(text.header.then_some(1)).or(text.no_header.then_some(0)),
            skip_rows: text.skip_rows,
            skip_footer: text.skip_footer,
            missing_values: flags.na.clone(),
            encoding: text.encoding.clone(),
            first_index: text.first_index,
            width: flags.width.filter(|_| flags.raw.is_none()),
        },
    }
}

pub fn missing(name: MissingName) -> Missing {
    match name {
        MissingName::Error => Missing::Error,
        MissingName::Drop => Missing::Drop,
        MissingName::Mean => Missing::Mean,
    }
}

pub fn pca(flags: &args::Rows, runtime: Runtime) -> Pca {
    let mut pca = Pca::new()
        .with_runtime(runtime)
        .with_normalize(flags.normalize)
        .with_na(&flags.input.na)
        .with_columns(args::names(&flags.columns))
        .with_exclude(args::names(&flags.exclude));
    pca = flags.missing.map(missing).into_iter().fold(pca, Pca::with_missing);
    pca = flags.weights.iter().fold(pca, |pca, column| pca.with_weights(column, WeightKind::Importance));
    pca = flags.counts.iter().fold(pca, |pca, column| pca.with_weights(column, WeightKind::Counts));
    flags.cache.iter().fold(pca, Pca::with_cache)
}

pub fn fitter(flags: &args::Fit, runtime: Runtime) -> Pca {
    let solving = &flags.solving;
    let gradient = GradientOptions {
        step: solving.gradient_step,
        tolerance: solving.gradient_tolerance,
        max_iterations: solving.gradient_iterations,
    };
    let pca = pca(&flags.rows, runtime)
        .with_center(!flags.no_center)
        .with_standardize(flags.standardize)
        .with_whiten(flags.whiten)
        .with_normalize_output(flags.normalize_output)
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
    flags.sample.into_iter().fold(pca, |pca, rows| pca.with_sample(rows, flags.seed))
}
