//! Summaries for a person.

use std::collections::BTreeMap;
use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use eigenstream::{
    Batch, Drift, Evaluation, Features, FitReport, GapFacts, GroupKey, Groups, Logged, Meaning, Missing,
    Model, OutputReport, Plan, State,
};
use indicatif::HumanCount;

use crate::options::with_flags;

const CHANGES_SHOWN: usize = 3;
const GROUPS_SHOWN: usize = 20;
const COMPONENTS_SHOWN: usize = 12;
const LOADINGS_SHOWN: (usize, usize) = (5, 4);
const NAMES_SHOWN: usize = 8;
const BAR_WIDTH: f64 = 24.0;
pub type Drifts = BTreeMap<GroupKey, Drift>;

/// What is known of a model or a state that was just made.
pub struct Run<'a> {
    pub report: &'a FitReport,
    pub seconds: f64,
    pub drift: Option<&'a Drift>,
    pub written: Option<&'a Path>,
}

/// Escapes control characters, so that a column's name can't steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(
            |character| {
                if character.is_control() { character.escape_default().to_string() } else { character.into() }
            },
        )
        .collect()
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn line(&mut self, text: impl AsRef<str>) {
        self.0 += printable(text.as_ref()).trim_end();
        self.0.push('\n');
    }

    fn fact(&mut self, label: &str, value: impl AsRef<str>) {
        self.line(format!("{label:10}{}", value.as_ref()));
    }

    fn names(&mut self, label: &str, names: &[String]) {
        if !names.is_empty() {
            self.fact(label, list(names));
        }
    }

    fn inputs(
        &mut self,
        (rows, dropped): (u64, u64),
        (features, meaning): (&Features, &Meaning),
        ignored: &[String],
        missing: Vec<String>,
    ) {
        self.fact("Matrix", matrix(rows, features.width(), meaning));
        let dropped = if dropped > 0 {
            format!(", after dropping {} with missing values", HumanCount(dropped))
        } else {
            String::new()
        };
        self.fact("Rows", format!("{}{dropped}", HumanCount(rows)));
        let names = features
            .vector_column()
            .map_or_else(|| list(&features.names), |column| format!("the vectors in {column}"));
        self.fact("Features", format!("{}: {names}", HumanCount(features.width() as u64)));
        self.names("Ignored", ignored);
        self.names("Missing", &missing);
    }

    fn sources(&mut self, run: &Run<'_>) {
        let FitReport { files_read, files_reused, states, .. } = *run.report;
        let counts =
            [(files_read, "file", " read"), (files_reused, "file", " from the cache"), (states, "state", "")];
        let parts: Vec<String> = counts
            .iter()
            .filter(|(count, ..)| *count > 0)
            .map(|&(count, noun, how)| plural(count as u64, noun) + how)
            .collect();
        self.fact("Input", parts.join(", ") + &version(run.report.table_version));
        self.fact("Time", format!("{:.2} s", run.seconds));
    }

    fn ending(&mut self, notes: &[String], written: Option<&Path>) {
        if !notes.is_empty() || written.is_some() {
            self.line("");
        }
        for note in notes.iter() {
            self.line(format!("Note: {note}"));
        }
        if let Some(path) = written {
            self.line(format!("Wrote {}", path.display()));
        }
    }
}

fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// What was taken for the rows and for the features, such as `3,650 times x 45,360 cells of sst, in K`.
fn matrix(rows: u64, width: usize, meaning: &Meaning) -> String {
    let count = |count: u64, noun: Option<&str>, usual| match noun.unwrap_or(usual) {
        "person" if count != 1 => format!("{} people", HumanCount(count)),
        noun if noun.ends_with('s') => format!("{} {noun}", HumanCount(count)),
        noun => plural(count, noun),
    };
    let rows = count(rows, meaning.row.as_deref(), "row");
    let features = count(width as u64, meaning.feature.as_deref(), "feature");
    let quantity = meaning.quantity.as_ref().map(|name| format!(" of {name}"));
    let units = meaning.units.as_ref().map(|units| format!(", in {units}"));
    let logged = meaning.logged.filter(|&logged| logged != Logged::No).map(|logged| format!(", as {logged}"));
    format!("{rows} x {features}{}", String::from_iter([quantity, units, logged].into_iter().flatten()))
}

fn version(table_version: Option<u64>) -> String {
    table_version.map(|version| format!(", of version {version} of the table")).unwrap_or_default()
}

fn list(names: &[String]) -> String {
    let more = if names.len() > NAMES_SHOWN {
        format!(" and {} more", names.len() - NAMES_SHOWN)
    } else {
        String::new()
    };
    names[..names.len().min(NAMES_SHOWN)].join(", ") + &more
}

/// Five significant digits.
fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        1e-3..1e7 => format!("{value:.*}", (4 - value.log10().floor() as i32).max(0) as usize),
        _ => format!("{value:.4e}"),
    }
}

pub fn model(model: &Model, run: Option<&Run<'_>>) -> String {
    let mut page = Page::default();
    let missing = model.missing_values().iter().map(|(name, count)| format!("{name} ({count})")).collect();
    // The empty columns get a line of their own.
    let empty: HashSet<&String> = model.empty_columns().iter().collect();
    let ignored =
        Vec::from_iter(model.ignored_columns().iter().filter(|name| !empty.contains(name)).cloned());
    page.inputs((model.rows(), model.rows_dropped()), (model.features(), model.meaning()), &ignored, missing);
    if model.missing_cells() > 0 {
        page.fact("Gaps", gaps(model));
    }
    if let Some(trimmed) = model.rows_trimmed() {
        let share = 100.0 * trimmed as f64 / (trimmed + model.rows()) as f64;
        page.fact(
            "Robust",
            format!(
                "{} more, or {share:.1}% of all, did not belong and were left out",
                plural(trimmed, "row")
            ),
        );
    }
    page.names("Empty", model.empty_columns());
    page.names("Constant", model.constant_columns());
    let steps: String =
        model.steps().iter().filter(|step| **step != "centred").map(|step| format!(", {step}")).collect();
    page.fact(
        "Model",
        format!(
            "{} of rank {}{}{steps}",
            plural(model.n_components() as u64, "component"),
            model.rank(),
            if model.rank_is_partial() { " or more" } else { "" }
        ),
    );
    let error = model.worst_relative_error();
    page.fact(
        "Passes",
        format!(
            "{} ({}, {} solver); estimated error of a variance at most {error:.0e}",
            model.passes(),
            model.method(),
            model.solver()
        ),
    );
    if let Some(run) = run {
        page.sources(run);
    }

    variances(&mut page, model);
    loadings(&mut page, model);
    if let Some(drift) = run.and_then(|run| run.drift) {
        drift_table(&mut page, drift);
    }
    for hint in model.hints() {
        page.line("");
        page.line(format!("Hint: {}", with_flags(&hint)));
    }
    if let Some(run) = run {
        page.ending(&run.report.notes, run.written);
    }
    page.0
}

/// How many cells are missing, and what became of them.
fn gaps(model: &Model) -> String {
    let GapFacts { empty_rows, rounds, last_change, negative_variances, .. } = model.gaps();
    let outcome = match (last_change, model.variance_lost()) {
        (Some(change), _) => format!(
            "; estimated in {rounds} rounds, and in the last a variance moved by {change:.0e} at most"
        ),
        (_, Some(lost)) if model.missing() == Missing::Mean => format!(
            "; filling them with means has lost about {:.1}% of the variance, which --missing em keeps",
            100.0 * lost
        ),
        (_, Some(lost)) => format!(
            "; filled with means in the fit, which has lost about {:.1}% of the variance",
            100.0 * lost
        ),
        _ if negative_variances > 0 => {
            format!("; {}, not kept", plural(negative_variances as u64, "negative variance"))
        }
        _ => String::new(),
    };
    cells_and_rows(model.missing_cells(), empty_rows) + &outcome
}

fn cells_and_rows(missing_cells: u64, empty_rows: u64) -> String {
    let rows = if empty_rows > 0 {
        format!(", and {} without any value", plural(empty_rows, "row"))
    } else {
        String::new()
    };
    plural(missing_cells, "cell") + &rows
}

fn variances(page: &mut Page, model: &Model) {
    let (shares, count) = (model.explained_variance_ratio(), model.n_components());
    page.line("");
    page.line("Component     Variance    Share  Cumulative");
    let mut cumulative = 0.0;
    for (index, (variance, share)) in model.explained_variance().iter().zip(&shares).enumerate() {
        cumulative += share;
        if index < COMPONENTS_SHOWN || index + 1 == count {
            let eighths = (8.0 * BAR_WIDTH * share / shares[0]).round() as usize;
            let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
            page.line(format!(
                "pc{:<7} {:>12} {:7.2}% {:10.2}%  {bar}",
                index + 1,
                number(*variance),
                100.0 * share,
                100.0 * cumulative
            ));
        } else if index == COMPONENTS_SHOWN {
            page.line("...");
        }
    }
}

fn loadings(page: &mut Page, model: &Model) {
    for index in 0..model.n_components().min(model.rank()).min(LOADINGS_SHOWN.0) {
        if index == 0 {
            page.line("");
            page.line("Leading loadings");
        }
        let loadings = model.component(index);
        let names = model.symbols().unwrap_or(&model.features().names);
        let order = |&a: &usize, &b: &usize| loadings[b].abs().total_cmp(&loadings[a].abs()).then(a.cmp(&b));
        let mut places = Vec::from_iter(0..loadings.len());
        let count = LOADINGS_SHOWN.1.min(loadings.len());
        places.select_nth_unstable_by(count - 1, order);
        places[..count].sort_unstable_by(order);
        let shown =
            Vec::from_iter(places[..count].iter().map(|&j| format!("{:+.2} {}", loadings[j], names[j])));
        page.line(format!("pc{:<3} {}", index + 1, shown.join("  ")));
    }
}

fn drift_table(page: &mut Page, drift: &Drift) {
    page.line("");
    let mut turn = format!("Drift: the subspace turned by at most {:.2} degrees", drift.max_angle_degrees);
    if drift.significant_angle_degrees < drift.max_angle_degrees {
        turn += &format!(", or {:.2} without the near tie at its end", drift.significant_angle_degrees);
    }
    page.line(turn);
    let notable = drift
        .components
        .iter()
        .enumerate()
        .filter(|(index, component)| *index < COMPONENTS_SHOWN || component.swapped);
    for (index, component) in notable.take(2 * COMPONENTS_SHOWN) {
        let swap =
            if component.swapped { format!(", swapped: was pc{}", component.matches) } else { String::new() };
        page.line(format!(
            "pc{:<3} cosine {:.4}{swap}{}",
            index + 1,
            component.cosine,
            if component.near_tie { ", near tie" } else { "" }
        ));
    }
    for feature in drift.features.iter().take(CHANGES_SHOWN) {
        page.line(format!("'{}': {feature}", feature.name));
    }
}

/// The notes of a `run`, and then the first few that the `groups`' own models have.
pub fn notes_of_groups(groups: &Groups, run: Option<&Run<'_>>) -> Vec<String> {
    let own = groups.iter().flat_map(|(key, model)| {
        model.notes().into_iter().map(move |note| format!("group {key}: {}", with_flags(&note)))
    });
    let mut own: Vec<String> = own.collect();
    if own.len() > NAMES_SHOWN {
        let more = format!("{} more notes are in the summaries of the groups", own.len() - NAMES_SHOWN);
        own.splice(NAMES_SHOWN.., [more]);
    }
    run.iter().flat_map(|run| run.report.notes.clone()).chain(own).collect()
}

pub fn groups(groups: &Groups, run: Option<&Run<'_>>, drifts: &Drifts) -> String {
    let mut page = Page::default();
    let models = || groups.iter().map(|(_, model)| model);
    let rows = (models().map(Model::rows).sum(), models().map(Model::rows_dropped).sum());
    let first = models().next().expect("there is a group");
    page.inputs(rows, (groups.features(), first.meaning()), first.ignored_columns(), Vec::new());
    if let Some(trimmed) = models().map(Model::rows_trimmed).sum::<Option<u64>>() {
        page.fact("Robust", format!("{} more did not belong and were left out", plural(trimmed, "row")));
    }
    page.fact(
        "Groups",
        format!("{}, by {}", HumanCount(models().len() as u64), groups.group_by().join(", ")),
    );
    if let Some(run) = run {
        page.fact("Passes", run.report.passes.to_string());
        page.sources(run);
    }
    page.line("");
    page.line(format!(
        "        Rows  Components    Share{}  Key",
        if drifts.is_empty() { "" } else { "  Degrees" }
    ));
    for (key, model) in groups.iter().take(GROUPS_SHOWN) {
        let share = 100.0 * model.explained_variance_ratio().iter().sum::<f64>();
        let turned = drifts.get(key).map_or("new".into(), |drift| format!("{:.2}", drift.max_angle_degrees));
        let turned = if drifts.is_empty() { String::new() } else { format!("{turned:>9}") };
        page.line(format!(
            "{:>12} {:11} {share:7.2}%{turned}  {key}",
            HumanCount(model.rows()).to_string(),
            model.n_components()
        ));
    }
    if models().len() > GROUPS_SHOWN {
        page.line(format!("and {} more, which --json lists", models().len() - GROUPS_SHOWN));
    }
    page.ending(&notes_of_groups(groups, run), run.and_then(|run| run.written));
    page.0
}

pub fn state(state: &State, run: Option<&Run<'_>>) -> String {
    let mut page = Page::default();
    let counted = state.features().names.iter().zip(state.missing_values()).filter(|(_, count)| **count > 0);
    let missing = counted.map(|(name, count)| format!("{name} ({count})")).collect();
    page.inputs(
        (state.rows(), state.rows_dropped()),
        (state.features(), state.meaning()),
        state.ignored_columns(),
        missing,
    );
    let steps: Vec<String> = state.row_pipeline().words().into_iter().map(Into::into).collect();
    page.names("Steps", &steps);
    page.names("Covers", &state.sources());
    if let Some(run) = run {
        page.sources(run);
        page.ending(&run.report.notes, run.written);
    }
    page.0
}

/// How often a transform flagged a row, beside how often its limits flag an ordinary one.
#[derive(Clone, Copy)]
pub struct Alarms {
    pub share: f64,
    pub expected: f64,
    pub is_calibrated: bool,
}

impl Alarms {
    pub fn new(report: &OutputReport, model: &Model) -> Option<Self> {
        Some(Self {
            share: report.outliers? as f64
                / (report.rows - report.rows_dropped.max(report.empty_rows) - report.rows_without_model)
                    .max(1) as f64,
            expected: 1.0 - model.control_limits().confidence,
            is_calibrated: model.is_calibrated(),
        })
    }
}

/// The results in each row are called `what`.
pub fn output(
    report: &OutputReport,
    what: &str,
    path: &Path,
    seconds: f64,
    alarms: Option<Alarms>,
) -> String {
    let mut page = Page::default();
    let dropped = if report.rows_dropped > 0 {
        format!(", of which {} are null for missing values", HumanCount(report.rows_dropped))
    } else {
        String::new()
    };
    page.fact("Rows", format!("{}{dropped}", HumanCount(report.rows)));
    if report.missing_cells > 0 {
        page.fact("Gaps", cells_and_rows(report.missing_cells, report.empty_rows));
    }
    page.fact("Results", plural(report.width as u64, what.trim_end_matches('s')));
    page.names("Carried", &report.carried_columns);
    if let Some((count, Alarms { share, expected, is_calibrated })) = report.outliers.zip(alarms) {
        let rows =
            if is_calibrated { "rows like the fitted ones" } else { "Gaussian rows (see fit --calibrate)" };
        let (share, expected) = (100.0 * share, 100.0 * expected);
        page.fact(
            "Outliers",
            format!("{}, or {share:.2}%, against {expected:.2}% of {rows}", HumanCount(count)),
        );
    }
    if !report.batches.is_empty() {
        page.fact("Batch", verdict(&report.batches));
    }
    let reused = if report.files_reused > 0 {
        format!(", {} already finished", report.files_reused)
    } else {
        String::new()
    };
    page.fact(
        "Input",
        format!("{} read{reused}{}", plural(report.files_read as u64, "file"), version(report.table_version)),
    );
    if !report.is_complete {
        page.fact("Shards", "others have yet to finish, so there is no _SUCCESS");
    }
    page.fact("Time", format!("{seconds:.2} s"));
    page.ending(&report.notes, Some(path));
    page.0
}

/// Whether some `batches` keep to their limits, and how near they come.
fn verdict(batches: &[Batch]) -> String {
    let faulty = batches.iter().filter(|batch| batch.fault.is_some()).count();
    let verdict = match (faulty, batches.len()) {
        (0, _) => "within the limits".into(),
        (_, 1) => "past the limits".into(),
        (_, all) => format!("past the limits in {faulty} of {all} groups"),
    };
    let features = batches.iter().flat_map(|batch| &batch.features);
    let shifts = features.filter_map(|feature| Some((feature.mean_shift?, &feature.name)));
    let furthest =
        shifts.max_by(|a, b| a.0.abs().total_cmp(&b.0.abs())).filter(|(shift, _)| shift.abs() < f64::MAX);
    let shift =
        furthest.map(|(shift, name)| format!("; the mean of '{name}' moved by {shift:+.2} deviations"));
    let outliers = batches.iter().filter_map(|batch| batch.outlier_share).reduce(f64::max);
    let outliers = outliers.map(|share| {
        format!("; {}{:.1}% outliers", if batches.len() > 1 { "up to " } else { "" }, 100.0 * share)
    });
    verdict + &String::from_iter([shift, outliers].into_iter().flatten())
}

pub fn evaluation(evaluation: &Evaluation) -> String {
    let mut page = Page::default();
    let dropped = if evaluation.rows_dropped > 0 {
        format!(", after dropping {}", HumanCount(evaluation.rows_dropped))
    } else {
        String::new()
    };
    page.fact("Rows", format!("{}{dropped}", HumanCount(evaluation.rows)));
    let metric = format!("{:?}", evaluation.metric).to_lowercase();
    page.fact(
        "Recall",
        format!("of the 10 nearest among {} rows ({metric})", HumanCount(evaluation.sample as u64)),
    );
    page.line("");
    page.line("     k   Variance  Squared error   Recall  Recall of the first k features");
    for quality in &evaluation.results {
        let share = 100.0 * quality.explained_variance_ratio;
        let error = number(quality.reconstruction_error);
        page.line(format!(
            "{:6} {share:9.2}% {error:>14} {:8.3} {:7.3}",
            quality.k, quality.recall_at_10, quality.truncation_recall_at_10
        ));
    }
    page.line("");
    page.line(" Bytes       k  Type    Recall");
    for stored in &evaluation.storage {
        let name = format!("{:?}", stored.dtype).to_lowercase();
        page.line(format!("{:6} {:7}  {name:5} {:8.3}", stored.bytes, stored.k, stored.recall_at_10));
    }
    page.ending(&evaluation.notes, None);
    page.0
}

pub fn written(notes: &[String], path: &Path) -> String {
    let mut page = Page::default();
    page.ending(notes, Some(path));
    page.0.trim_start().into()
}

pub fn plan(plan: &Plan) -> String {
    let mut page = Page::default();
    page.fact(
        "Rows",
        plan.rows.map_or_else(|| "not known before reading".into(), |rows| HumanCount(rows).to_string()),
    );
    page.fact("Features", HumanCount(plan.features as u64).to_string());
    page.fact(
        "Method",
        format!(
            "{}, {} products on {}, {} rows at a time",
            plan.method, plan.arithmetic, plan.instruction_set, plan.block_rows
        ),
    );
    let passes = match plan.method {
        "gram" => "2",
        "krylov" => "as many as --tol needs",
        _ if plan.second_pass_possible => "1, or 2 if accuracy calls for it",
        _ => "1",
    };
    for (number, purpose) in (1..).zip(&plan.passes_before) {
        page.fact(&format!("Pass {number}"), purpose);
    }
    let first = if plan.measures_first && plan.passes_before.is_empty() {
        "1 to count the rows, and then "
    } else {
        ""
    };
    let first = if plan.passes_before.is_empty() { first } else { "those, and then " };
    page.fact("Passes", format!("{first}{passes}"));
    page.fact("Threads", format!("{}, with {} reading", plan.threads, plan.readers));
    page.fact(
        "Memory",
        format!(
            "at most {}M, of a budget of {}M",
            plan.peak_bytes.div_ceil(1 << 20),
            plan.budget_bytes >> 20
        ),
    );
    page.0
}

/// Writes a line to standard error, which may be closed.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
