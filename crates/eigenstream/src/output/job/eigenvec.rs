//! What PLINK 2's .eigenvec asks of a transform: the ids of the people, and components of length 1.

use arrow_schema::{Field, FieldRef};
use eigenstream_reader::{Carry, Source};

use super::models::Models;
use crate::error::{Result, require};
use crate::model::Model;
use crate::output::options::Output;

/// The columns of a `source` that name its rows: those that the `output` keeps, or else their own names.
pub(super) fn ids(models: Models<'_>, source: &Source, output: &Output) -> Result<Carry> {
    require(
        models.group_by().is_empty() && !output.outliers && !models.first().is_output_normalized(),
        "an .eigenvec file holds the plain scores of one model; write .tsv for groups, [[outliers]] or [[normalize_output]]",
    )?;
    let own = source.row_names()?;
    Ok(Carry::Named { patterns: output.keep.clone().unwrap_or(own), flag: "[[keep]]", with_row_names: false })
}

/// The `carried` columns under PLINK's names.
pub(super) fn renamed(carried: &[FieldRef]) -> Result<Vec<FieldRef>> {
    require(
        matches!(carried.len(), 1 | 2),
        "an .eigenvec file names each row by an id, or by a family and an id; choose those columns with [[keep]]",
    )?;
    let names = &["FID", "IID"][2 - carried.len()..];
    Ok(carried.iter().zip(names).map(|(field, name)| Field::clone(field).with_name(*name).into()).collect())
}

/// What gives each column of scores the length 1 over the fitted rows.
pub(super) fn factors(model: &Model) -> Vec<f64> {
    let length = |score: usize| {
        model.score_deviation(score) / model.unshrinking(score) * (model.facts.samples - 1.0).sqrt()
    };
    (0..model.n_components())
        .map(length)
        .map(|length| if length > 0.0 { 1.0 / length } else { 0.0 })
        .collect()
}
