//! A long table that says what each component means: a row for each feature and component.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray};
use eigenstream_reader::shown;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use crate::error::{Result, require};
use crate::files::{Delimited, OutputFile, as_text};
use crate::model::{MODEL_ID_KEY, Model};

use crate::output::Failure;

const OWN_COLUMNS: [&str; 5] = ["feature", "component", "loading", "correlation", "contribution"];

pub(super) fn write(model: &Model, path: &Path, verbatim: bool) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_parquet = extension == "parquet" || extension == "pq";
    require(
        is_parquet || extension == "csv",
        "[[to=loadings]] needs an [[output]] that ends in .csv or .parquet",
    )?;
    let features = feature_columns(model, is_parquet || verbatim);
    let batches = (0..model.n_components()).map(|component| batch(model, component, &features));
    let mut file = OutputFile::create(path)?;
    let outcome =
        if is_parquet { write_parquet(batches, model, &mut file) } else { write_csv(batches, &mut file) };
    outcome.map_err(|failure| failure.at(&shown(path)))?;
    file.finish()
}

fn write_parquet(
    batches: impl Iterator<Item = RecordBatch>,
    model: &Model,
    file: &mut OutputFile,
) -> Result<(), Failure> {
    let mut batches = batches.peekable();
    let id = KeyValue::new(MODEL_ID_KEY.into(), model.id().to_owned());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![id]));
    let mut writer = ArrowWriter::try_new(
        file,
        batches.peek().expect("there is a component").schema(),
        Some(properties.build()),
    )?;
    batches.try_for_each(|batch| writer.write(&batch))?;
    Ok(writer.close().map(drop)?)
}

fn write_csv(batches: impl Iterator<Item = RecordBatch>, file: &mut OutputFile) -> Result<(), Failure> {
    for (place, batch) in batches.enumerate() {
        let mut text = Vec::new();
        if place == 0 {
            Delimited::CSV
                .push_header(batch.schema_ref().fields().iter().map(|field| field.name()), &mut text);
        }
        Delimited::CSV.push_rows(&batch, &mut text)?;
        std::io::Write::write_all(file, &text)?;
    }
    Ok(())
}

/// The features' names, and then their symbols or their coordinates.
fn feature_columns(model: &Model, verbatim: bool) -> Vec<(String, ArrayRef)> {
    let safe = |text: &str| if verbatim { text.to_owned() } else { as_text(text).into() };
    let texts = |texts: &mut dyn Iterator<Item = &str>| {
        Arc::new(StringArray::from_iter_values(texts.map(safe))) as ArrayRef
    };
    let mut columns = vec![("feature".into(), texts(&mut model.features().names.iter().map(String::as_str)))];
    columns.extend(
        model.symbols().map(|symbols| ("symbol".into(), texts(&mut symbols.iter().map(String::as_str)))),
    );
    for axis in model.features().coordinates() {
        let values = axis.numbers().map_or_else(
            || texts(&mut axis.labels.iter().copied()),
            |numbers| Arc::new(Float64Array::from(numbers)),
        );
        columns.push((
            safe(axis.name) + if OWN_COLUMNS.contains(&axis.name) { "_coordinate" } else { "" },
            values,
        ));
    }
    columns
}

fn batch(model: &Model, component: usize, features: &[(String, ArrayRef)]) -> RecordBatch {
    let loadings = model.component(component);
    let own: [ArrayRef; 4] = [
        Arc::new(Int32Array::from_value(component as i32 + 1, loadings.len())),
        Arc::new(Float64Array::from(loadings.to_vec())),
        Arc::new(Float64Array::from(correlations(model, component))),
        Arc::new(Float64Array::from_iter_values(loadings.iter().map(|loading| 100.0 * loading * loading))),
    ];
    let columns = features
        .iter()
        .map(|(name, values)| (name.as_str(), values.clone()))
        .chain(OWN_COLUMNS[1..].iter().copied().zip(own));
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))
        .expect("all have a value for each feature")
}

/// Each feature's correlation with a score. There is none where either is constant, or the model lacks the deviations.
pub(super) fn correlations(model: &Model, component: usize) -> Vec<Option<f64>> {
    let variance = model.explained_variance()[component];
    let statistics = Vec::from_iter(model.feature_statistics().map(|(_, both)| both));
    // Without centring, the variances are about 0, and so include the means.
    let inflation = if model.is_centered() { 0.0 } else { model.facts.samples / (model.facts.samples - 1.0) };
    let score_mean =
        model.folded(component).zip(&statistics).map(|(entry, [mean, _])| entry * mean).sum::<f64>()
            / model.whitening(component);
    let score_deviation = (variance - inflation * score_mean * score_mean).sqrt();
    let correlation = |(feature, loading): (usize, &f64)| {
        let [mean, deviation] = statistics.get(feature)?.map(|value| value / model.scale()[feature]);
        let correlation =
            (loading * variance - inflation * mean * score_mean) / (deviation * score_deviation);
        correlation.is_finite().then(|| correlation.clamp(-1.0, 1.0))
    };
    model.component(component).iter().enumerate().map(correlation).collect()
}
