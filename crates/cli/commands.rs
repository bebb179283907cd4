//! Each command: flags in, one call of the library, and what to print out.

use std::path::Path;
use std::time::Instant;

use eigenstream::{
    BatchLimits, CancelToken, Dataset, Error, EvaluationOptions, ExportOptions, Model, OpenOptions, Output,
    OutputReport, Pca, Plan, ReportOptions, Result, Runtime, Stored, split_names,
};
use serde_json::Value;

use crate::args::{self, Cli, Command};
use crate::failure::Failure;
use crate::options::{
    changed, inputs_of, load, load_group, load_groups, open_to_apply, open_to_fit, options_of, spelt,
    with_flags,
};
use crate::outcome::Outcome;
use crate::progress::Display;
use crate::summary::{self, Alarms, Drifts, Run};
use crate::{gate, json, manual};

pub fn run(cli: &Cli, cancel: CancelToken) -> Result<Outcome> {
    let global = &cli.global;
    let display = Display::new(global.quiet);
    let runtime = options_of(global)?.runtime().with_cancel_token(cancel).with_progress(display.hook());
    match &cli.command {
        Command::Fit(flags) if has_idle_seed(flags) => Err(Error::InvalidOption(
            "[[seed]] applies only to [[sample]], [[robust]], [[calibrate]] and [[rotate]], since nothing else is random"
                .into(),
        )),
        Command::Fit(flags) if !flags.group_by.concat().is_empty() => fit_groups(flags, global.json, runtime),
        Command::Fit(flags) => fit(flags, global.json, runtime),
        Command::Transform(flags) => transform(flags, global.json, runtime),
        Command::Inverse(flags) => map(flags, global.json, runtime, ("features", None), |output, runtime| {
            let model = load(&flags.model, runtime)?;
let (inputs, options) = inputs_of(&flags.input, None)?;
model.inverse(&Dataset::open_all(inputs, &options, runtime)?, &output)
        }),
        Command::Show { file, group } => show(file, group, &runtime),
        Command::Evaluate(flags) => evaluate(flags, runtime),
        Command::Report(flags) => report(flags, runtime),
        Command::Export(flags) => {
            let model = load(&flags.model, &runtime)?;
            runtime.holding("this export", model.memory_bytes() + model.export_bytes(flags.to))?;
            let model = changed(model, flags.components, flags.missing.as_deref())?;
            let model =
                if flags.missing.as_deref() == Some("error") { { model }.with_na(&[]) } else { model };
            let options = ExportOptions { score_type: flags.dtype, verbatim: flags.verbatim };
            model.export_with(flags.to, options, file_name(&flags.output)?)?;
            Ok(wrote(&flags.output, Vec::new()))
        }
        Command::Completions { shell } => Ok(printed(manual::completions(*shell))),
        Command::Man { output } => manual::pages(output.as_deref()).map(printed),
        Command::Accumulate(flags) => {
            let start = Instant::now();
            let pca = pca(&flags.rows, &flags.rows, None, runtime)?;
accumulate(&pca, &open_to_fit(&flags.rows.input, &pca)?,
                flags.shard,
                &flags.output,
                start,
            )
        }
        Command::Merge { inputs, output } => {
            let start = Instant::now();
            let data = Dataset::open_all(inputs, &OpenOptions::default(), &runtime)?;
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

/// The library can't tell this, since Python's `random_state` is accepted as scikit-learn accepts it.
fn has_idle_seed(flags: &args::Fit) -> bool {
    let is_default = flags.rows.input.if_applicable.iter().any(|option| option == "seed");
    flags.seed.is_some()
        && !is_default
        && flags.sample.is_none()
        && flags.rotate.is_none()
        && !flags.calibrate
        && !flags.robust
}

fn show(file: &Path, group: &[String], runtime: &Runtime) -> Result<Outcome> {
    if let Some(groups) = load_groups(file, group, runtime)? {
        let text = summary::groups(&groups, None, &Drifts::new());
        return Ok(Outcome::new(text, json::groups(groups, None, Drifts::new())));
    }
    let stored = match load_group(file, group, runtime)? {
        Some(model) => Stored::Model(model.into()),
        None => Stored::load_within(file, runtime)?,
    };
    Ok(match stored {
        Stored::Model(model) => Outcome::new(summary::model(&model, None), json::model(*model, None)),
        Stored::State(state) => Outcome::new(summary::state(&state, None), json::state(&state, None)),
    })
}

/// The fit that some `flags` ask for, of which `rows` are a part.
fn pca(
    flags: &impl serde::Serialize,
    rows: &args::Rows,
    column_weights: Option<&Path>,
    runtime: Runtime,
) -> Result<Pca> {
    let mut options = options_of(flags)?.fit;
    // A path need not be text, so it is not among the named values.
    options.cache.clone_from(&rows.cache);
    options.column_weights = column_weights.map(Into::into);
    options.columns_from.clone_from(&rows.columns_from);
    Ok(Pca::from(options).with_runtime(runtime))
}

fn planned(plan: &Plan) -> Outcome {
    Outcome::new(summary::plan(plan), serde_json::json!(plan))
}

fn printed(text: String) -> Outcome {
    let json = serde_json::json!({ "text": text });
    Outcome::new(text, json)
}

fn file_name(path: &Path) -> Result<&Path> {
    if path == Path::new("-") {
        return Err(Error::InvalidOption(
            "-o needs a file here; for text on standard output, use --json".into(),
        ));
    }
    Ok(path)
}

fn fit(flags: &args::Fit, as_json: bool, runtime: Runtime) -> Result<Outcome> {
    let start = Instant::now();

    let (previous, runtime) = match &flags.align {
        Some(path) => {
            gate::earlier_model(path, flags, &runtime).map(|(model, runtime)| (Some(model), runtime))?
        }
        None => (None, runtime),
    };
    let pca = pca(flags, &flags.rows, flags.column_weights.as_deref(), runtime)?;
    let data = open_to_fit(&flags.rows.input, &pca)?;
    if flags.dry_run {
        return Ok(planned(&pca.plan(&data)?));
    }
    if let Some(path) = &flags.output {
        data.check_output(file_name(path)?)?;
    }
    let (model, mut report) = pca.fit_with_report(&data)?;
    report.notes = spelt(report.notes);
    let (model, drift) = match previous {
        Some(previous) => { model }.align(&previous).map(|(model, drift)| (model, Some(drift)))?,
        None => (model, None),
    };
    let drift_failure = drift.as_ref().and_then(|drift| gate::check([(None, drift)], flags));
    let written = flags.output.as_deref().filter(|_| drift_failure.is_none());
    if let Some(path) = written {
        model.save(path)?;
    }
    let run = Run { report: &report, seconds: start.elapsed().as_secs_f64(), drift: drift.as_ref(), written };
    let notes = [report.notes.clone(), model.notes().iter().map(with_flags).collect()].concat();
    // The process is about to end, which frees a million names faster than dropping them does.
    std::mem::forget(data);
    let outcome = match as_json {
        true => Outcome::new(String::new(), json::model(model, Some(&run))),
        false => Outcome::new(summary::model(&model, Some(&run)), Value::Null),
    };
    Ok(Outcome { notes, drift_failure, ..outcome })
}

fn fit_groups(flags: &args::Fit, as_json: bool, runtime: Runtime) -> Result<Outcome> {
    let start = Instant::now();

    let (previous, runtime) = match &flags.align {
        Some(path) => {
            gate::earlier_groups(path, &runtime).map(|(groups, runtime)| (Some(groups), runtime))?
        }
        None => (None, runtime),
    };
    let pca = pca(flags, &flags.rows, flags.column_weights.as_deref(), runtime)?;
    let data = open_to_fit(&flags.rows.input, &pca)?;
    if flags.dry_run {
        return Ok(planned(&pca.plan_groups(&data)?));
    }
    if let Some(path) = &flags.output {
        data.check_groups_output(file_name(path)?)?;
    }
    let (mut groups, mut report) = pca.fit_groups(&data)?;
    report.notes = spelt(report.notes);
    let drifts = previous.map(|previous| groups.align(&previous)).transpose()?.unwrap_or_default();
    let drift_failure = gate::check(drifts.iter().map(|(key, drift)| (Some(key), drift)), flags);
    let written = flags.output.as_deref().filter(|_| drift_failure.is_none());
    if let Some(path) = written {
        groups.save(path)?;
    }
    let run = Run { report: &report, seconds: start.elapsed().as_secs_f64(), drift: None, written };
    let notes = summary::notes_of_groups(&groups, Some(&run));
    let outcome = match as_json {
        true => Outcome::new(String::new(), json::groups(groups, Some(&run), drifts)),
        false => Outcome::new(summary::groups(&groups, Some(&run), &drifts), Value::Null),
    };
    Ok(Outcome { notes, drift_failure, ..outcome })
}

fn accumulate(
    pca: &Pca,
    data: &Dataset,
    shard: Option<eigenstream::Shard>,
    path: &Path,
    start: Instant,
) -> Result<Outcome> {
    data.check_output(file_name(path)?)?;
    let (state, mut report) = pca.accumulate(data, shard)?;
    report.notes = spelt(report.notes);
    state.save(path)?;
    let run =
        Run { report: &report, seconds: start.elapsed().as_secs_f64(), drift: None, written: Some(path) };
    let outcome = Outcome::new(summary::state(&state, Some(&run)), json::state(&state, Some(&run)));
    Ok(Outcome { notes: report.notes, ..outcome })
}

fn transform(flags: &args::Transform, as_json: bool, runtime: Runtime) -> Result<Outcome> {
    let (file, input) = (&flags.mapping.model, &flags.mapping.input);
    let change = |model: Model| {
        let model = if flags.unshrink { model.unshrunk()? } else { model };
        let model = changed(model, flags.components, flags.missing.as_deref())?;
        if let Some(confidence) = flags.confidence { model.with_confidence(confidence) } else { Ok(model) }
    };
    let finish = |output: Output| {
        let output = output
            .with_outliers(flags.outliers)
            .with_batch_limits(BatchLimits {
                max_shift: flags.max_shift,
                max_missing: flags.max_missing,
                max_outliers: flags.max_outliers,
            })
            .with_filled(flags.filled)
            .with_skip_new_groups(flags.skip_new_groups);
        if let Some(shard) = flags.shard { output.with_shard(shard) } else { output }
    };
    let groups = load_groups(&file.path, &file.group, &runtime)?
        .map(|groups| groups.changed(|model| change(model.clone())))
        .transpose()?;
    let model = match &groups {
        Some(groups) => groups.iter().next().expect("there is a group").1.clone(),
        None => change(load(file, &runtime)?)?,
    };
    let carried = flags.mapping.keep.as_ref().map(|lists| split_names(&lists.join(","))).unwrap_or_default();
    let open = |runtime: &Runtime| match &groups {
        Some(groups) => {
            let (inputs, options) = inputs_of(input, Some(&model))?;
            groups.open(inputs, &options, &carried, runtime)
        }
        None => open_to_apply(input, &model, &carried, runtime),
    };
    if flags.dry_run {
        let data = open(&runtime)?;
        let output = finish(output(&flags.mapping, runtime));
        let plan = groups.as_ref().map_or_else(
            || model.plan_transform(&data, &output),
            |groups| groups.plan_transform(&data, &output),
        );
        return Ok(planned(&plan?));
    }
    let what = if flags.filled { "features" } else { "components" };
    map(&flags.mapping, as_json, runtime, (what, Some(&model)), |output, runtime| {
        let data = open(runtime)?;
        let output = finish(output);
        groups
            .as_ref()
            .map_or_else(|| model.transform(&data, &output), |groups| groups.transform(&data, &output))
    })
}

fn output(flags: &args::Mapping, runtime: Runtime) -> Output {
    let mut output = Output::to(&flags.output).with_runtime(runtime).with_verbatim(flags.verbatim);
    if let Some(score_type) = flags.dtype {
        output = output.with_score_type(score_type);
    }
    if let Some(stale) = flags.stale {
        output = output.with_stale(stale);
    }
    if let Some(lists) = &flags.keep { output.with_keep(split_names(&lists.join(","))) } else { output }
}

fn wrote(path: &Path, notes: Vec<String>) -> Outcome {
    let json = serde_json::json!({ "output": path.to_string_lossy(), "notes": notes });
    let outcome = Outcome::new(summary::written(&notes, path), json);
    Outcome { notes, ..outcome }
}

fn evaluate(flags: &args::Evaluate, runtime: Runtime) -> Result<Outcome> {
    let model = load(&flags.model, &runtime)?;
    let data = open_to_apply(&flags.input, &model, &[], &runtime)?;
    let options = EvaluationOptions {
        counts: flags.components.clone(),
        score_types: flags.dtype.clone(),
        metric: flags.metric,
        sample: flags.sample,
        seed: flags.seed,
        runtime,
    };
    let mut evaluation = model.evaluate(&data, &options)?;
    evaluation.notes = spelt(evaluation.notes);
    let outcome = Outcome::new(summary::evaluation(&evaluation), serde_json::json!(evaluation));
    Ok(Outcome { notes: evaluation.notes, ..outcome })
}

fn report(flags: &args::Report, runtime: Runtime) -> Result<Outcome> {
    let model = load(&flags.model, &runtime)?;
    let has_data = !flags.input.inputs.is_empty() || flags.input.files_from.is_some();
    if !has_data && flags.input.if_applicable.is_empty() && options_of(&flags.input)?.needs_files() {
        return Err(Error::InvalidOption("the options for reading need the data; give an input too".into()));
    }
    let ids = flags.ids.as_deref().map(split_names);
    let carried = Vec::from_iter(ids.iter().flatten().chain(&flags.color).cloned());
    let data = has_data.then(|| open_to_apply(&flags.input, &model, &carried, &runtime)).transpose()?;
    let options =
        ReportOptions { color: flags.color.clone(), sample: flags.sample, seed: flags.seed, runtime };
    model.write_report_with_ids(data.as_ref(), &options, ids.as_deref(), file_name(&flags.output)?)?;
    Ok(wrote(&flags.output, spelt(data.iter().flat_map(Dataset::notes).collect())))
}

/// Runs a transform or an inverse, whose results are called `what`. Any outliers are by the limits of `model`.
fn map(
    flags: &args::Mapping,
    as_json: bool,
    runtime: Runtime,
    (what, model): (&str, Option<&Model>),
    write: impl FnOnce(Output, &Runtime) -> Result<OutputReport>,
) -> Result<Outcome> {
    let start = Instant::now();
    let stdout_is_taken = flags.output == Path::new("-");
    if as_json && stdout_is_taken {
        return Err(Error::InvalidOption(
            "--json and -o - both need standard output; write the rows to a file".into(),
        ));
    }
    let mut report = write(output(flags, runtime.clone()), &runtime)?;
    report.notes = spelt(report.notes);
    if stdout_is_taken && report.rows_dropped > 0 {
        report.notes.push(format!(
            "{} of {} rows have null results for missing values",
            report.rows_dropped, report.rows
        ));
    }
    let seconds = start.elapsed().as_secs_f64();
    let alarms = model.and_then(|model| Alarms::new(&report, model));
    let text = summary::output(&report, what, &flags.output, seconds, alarms);
    let json = json::output(&report, what, &flags.output, seconds, alarms);
    let drift_failure = report.fault().map(|fault| Failure::drift(with_flags(&fault)));
    Ok(Outcome { notes: report.notes, stdout_is_taken, drift_failure, ..Outcome::new(text, json) })
}
