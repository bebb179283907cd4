//! The objects that `--json` prints.

use std::path::Path;

use eigenstream::{Batch, Groups, Message, Model, OutputReport, RowPipeline, State};
use serde_json::{Map, Value, json};

use crate::options::with_flags;
use crate::outcome::{Items, Json, LongList};
use crate::summary::{Alarms, Drifts, Run, notes_of_groups};

fn with_run(mut object: Value, run: Option<&Run<'_>>) -> Value {
    if let Some(Run { report, seconds, drift, written }) = run {
        object["files_read"] = json!(report.files_read);
        object["files_reused"] = json!(report.files_reused);
        object["rows_reused"] = json!(report.rows_reused);
        object["passes_reused"] = json!(report.passes_reused);
        object["states"] = json!(report.states);
        object["table_version"] = json!(report.table_version);
        object["seconds"] = json!(seconds);
        object["output"] = json!(written.map(Path::to_string_lossy));
        object["notes"] = json!(report.notes);
        if let Some(drift) = drift {
            object["drift"] = json!(drift);
        }
    }
    object
}

fn counts<'a>(missing: impl Iterator<Item = (&'a String, u64)>) -> Map<String, Value> {
    missing.filter(|(_, count)| *count > 0).map(|(name, count)| (name.clone(), count.into())).collect()
}

/// What `show --json` prints of a model, with the options in its notes as `spell` writes them.
pub fn describe(model: &Model, spell: fn(&Message) -> String) -> Value {
    let mut object = describe_but_names(model, spell);
    object["feature_names"] = json!(model.features().names);
    object
}

fn describe_but_names(model: &Model, spell: fn(&Message) -> String) -> Value {
    let object = json!({
        "kind": "model",
        "model_id": model.id(),
        "rows": model.rows(),
        "rows_dropped": model.rows_dropped(),
        "features": model.n_features(),
        "components": model.n_components(),
        "rank": model.rank(),
        "rank_is_partial": model.rank_is_partial(),
        "explained_variance": model.explained_variance(),
        "explained_variance_ratio": model.explained_variance_ratio(),
        "relative_error": model.relative_error(),
        "standard_error": model.standard_error(),
        "total_variance": model.total_variance(),
        "noise_variance": model.noise_variance(),
        "method": model.method(),
        "solver": model.solver(),
        "passes": model.passes(),
        "center": model.is_centered(),
        "standardize": model.is_standardized(),
        "whiten": model.is_whitened(),
        "normalize": model.is_normalized(),
        "normalize_output": model.is_output_normalized(),
        "missing": model.missing(),
        "na": model.na(),
        "control_limits": model.control_limits(),
        "calibrated": model.is_calibrated(),
        "feature_names": null,
        "ignored_columns": model.ignored_columns(),
        "empty_columns": model.empty_columns(),
        "constant_columns": model.constant_columns(),
        "missing_values": null,
        "notes": model.notes().iter().map(spell).collect::<Vec<_>>(),
    });
    let mut object = with_row_steps(object, model.row_pipeline());
    // The macro would copy this map, which can have a million entries.
    object["missing_values"] =
        counts(model.missing_values().iter().map(|(name, count)| (name, *count))).into();
    object["scale"] = json!(model.scale_kind());
    object["column_weights"] = json!(model.has_column_weights());
    object["meaning"] = json!(model.meaning());
    object["rotate"] = json!(model.rotation());
    object["missing_cells"] = json!(model.missing_cells());
    object["variance_lost"] = json!(model.variance_lost());
    for (key, value) in json!(model.gaps()).as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object["noise_edge"] = json!(model.noise_edge());
    object["shrinkage"] = json!(model.shrinkage());
    object["rows_trimmed"] = json!(model.rows_trimmed());
    object["i8_step"] = json!(model.i8_step());
    object
}

fn with_row_steps(mut object: Value, pipeline: &RowPipeline) -> Value {
    for (option, value) in pipeline.settings() {
        object[option] = value;
    }
    object["regress"] = json!(pipeline.covariates());
    object["top_variable"] = json!(pipeline.top_variable());
    object["clip"] = json!(pipeline.clip());
    object["input_features"] =
        pipeline.inputs().map_or(object["features"].clone(), |inputs| inputs.width().into());
    object
}

pub fn model(model: Model, run: Option<&Run<'_>>) -> Json {
    let mut object = with_run(describe_but_names(&model, with_flags), run);
    let of_run = run.iter().flat_map(|run| run.report.notes.clone());
    object["notes"] = of_run.chain(model.notes().iter().map(with_flags)).collect();
    Json { object, long_list: Some(("feature_names", LongList::Names(model.into()))) }
}

struct EachGroup(Groups, Drifts);

impl Items for EachGroup {
    fn items(&self) -> Box<dyn Iterator<Item = Value> + '_> {
        let Self(groups, drifts) = self;
        Box::new(groups.iter().map(|(key, model)| {
            let mut object = describe(model, with_flags);
            object["key"] = key.to_json();
            if let Some(drift) = drifts.get(key) {
                object["drift"] = json!(drift);
            }
            object
        }))
    }
}

pub fn groups(groups: Groups, run: Option<&Run<'_>>, drifts: Drifts) -> Json {
    let models = || groups.iter().map(|(_, model)| model);
    let object = json!({
        "kind": "groups",
        "model_id": groups.id(),
        "group_by": groups.group_by(),
        "rows": models().map(Model::rows).sum::<u64>(),
        "rows_dropped": models().map(Model::rows_dropped).sum::<u64>(),
        "rows_trimmed": models().map(Model::rows_trimmed).sum::<Option<u64>>(),
        "missing_cells": models().map(Model::missing_cells).sum::<u64>(),
        "empty_rows": models().map(|model| model.gaps().empty_rows).sum::<u64>(),
        "features": groups.features().width(),
        "feature_names": groups.features().names,
        "passes": run.map_or_else(|| models().map(Model::passes).max(), |run| Some(run.report.passes)),
    });
    let mut object = with_run(object, run);
    object["notes"] = json!(notes_of_groups(&groups, run));
    object["groups"] = Value::Null;
    Json { object, long_list: Some(("groups", LongList::Items(Box::new(EachGroup(groups, drifts))))) }
}

pub fn state(state: &State, run: Option<&Run<'_>>) -> Value {
    let object = json!({
        "kind": "state",
        "rows": state.rows(),
        "rows_dropped": state.rows_dropped(),
        "features": state.features().width(),
        "feature_names": state.features().names,
        "ignored_columns": state.ignored_columns(),
        "missing_values": counts(state.features().names.iter().zip(state.missing_values().iter().copied())),
        "missing_cells": state.missing_values().iter().sum::<u64>(),
        "empty_rows": state.empty_rows(),
        "sources": state.sources(),
    });
    with_run(with_row_steps(object, state.row_pipeline()), run)
}

/// How the rows of a transform compare with the fitted ones. Of several groups, that is the first one with a fault, and then each.
pub fn describe_batch(report: &OutputReport) -> Value {
    let describe = |batch: &Batch| {
        let mut object = json!(batch);
        object["passed"] = batch.fault.is_none().into();
        if let Some(key) = &batch.key {
            object["key"] = key.to_json();
        }
        object
    };
    let batches = &report.batches;
    let Some(first) = batches.iter().find(|batch| batch.fault.is_some()).or(batches.first()) else {
        return Value::Null;
    };
    let mut object = describe(first);
    if first.key.is_some() {
        object["groups"] = batches.iter().map(describe).collect();
    }
    object
}

/// The results in each row are called `what`.
pub fn output(report: &OutputReport, what: &str, path: &Path, seconds: f64, alarms: Option<Alarms>) -> Value {
    json!({
        "rows": report.rows,
        "rows_dropped": report.rows_dropped,
        "missing_cells": report.missing_cells,
        "empty_rows": report.empty_rows,
        "rows_without_model": report.rows_without_model,
        what: report.width,
        "outliers": report.outliers,
        "outlier_share": alarms.map(|alarms| alarms.share),
        "expected_outlier_share": alarms.map(|alarms| alarms.expected),
        "calibrated": alarms.map(|alarms| alarms.is_calibrated),
        "batch": describe_batch(report),
        "carried_columns": report.carried_columns,
        "overlap": report.overlap,
        "files_read": report.files_read,
        "files_reused": report.files_reused,
        "complete": report.is_complete,
        "model_id": report.model_id,
        "table_version": report.table_version,
        "seconds": seconds,
        "output": path.to_string_lossy(),
        "notes": report.notes,
    })
}
