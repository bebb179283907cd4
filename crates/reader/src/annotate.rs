//! Giving a source what its caller holds in memory: more columns, a choice of rows, and conditions.

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};

use crate::catalog::Condition;
use crate::error::{Problem, ReadError};
use crate::filter::KeptRows;
use crate::source::Source;

fn named_columns(batch: Option<&RecordBatch>) -> Vec<(String, ArrayRef)> {
    let fields = batch.iter().flat_map(|batch| batch.schema_ref().fields().iter().zip(batch.columns()));
    fields.map(|(field, values)| (field.name().clone(), values.clone())).collect()
}

/// What a caller knows of one matrix, such as the `obs` and `var` of AnnData.
#[derive(Clone, Debug, Default)]
pub struct Annotated {
    /// More columns, with a value for each stored row. They come before any of the same name in the file.
    pub of_rows: Option<RecordBatch>,
    /// Facts of the features, with a value for each column of the matrix.
    pub of_features: Option<RecordBatch>,
    /// Whether each stored row counts.
    pub mask: Option<BooleanArray>,
    /// Keeps only the rows that pass all of these.
    pub conditions: Vec<Condition>,
    /// The values that stand for a missing one in those conditions.
    pub markers: Vec<String>,
}

impl Source {
    /// Applies what is `annotated` to its one file.
    pub fn annotate(&mut self, annotated: &Annotated) -> Result<(), ReadError> {
        let [file] = &mut self.files[..] else {
            return Err(Problem::Unsupported("annotations need a single file".into()).into());
        };
        let schema = &self.schemas[file.schema];
        let counts = [
            annotated.of_rows.as_ref().map(RecordBatch::num_rows),
            annotated.mask.as_ref().map(BooleanArray::len),
        ];
        let has_other_rows = counts.into_iter().flatten().any(|rows| Some(rows as u64) != file.table.rows());
        if has_other_rows
            || annotated.of_features.as_ref().is_some_and(|facts| facts.num_rows() != schema.width())
        {
            let complaint = "its annotations or its mask don't have one entry for each row and each feature";
            return Err(Problem::Unsupported(complaint.into()).in_file(&file.name));
        }
        file.added = named_columns(annotated.of_rows.as_ref());
        file.added_to_features = named_columns(annotated.of_features.as_ref());
        let more = annotated.conditions.iter().flat_map(Condition::conjuncts);
        let conditions = file.found.conditions.iter().cloned().chain(more).collect();
        let kept = KeptRows::new(
            conditions,
            (&file.found.keys, &file.added),
            (schema, &mut *file.table),
            &annotated.markers,
        );
        let kept = kept.map_err(|problem| problem.in_file(&file.name))?;
        file.kept = KeptRows { deleted: std::mem::take(&mut file.kept.deleted), ..kept };
        let left_out = annotated.mask.iter().flatten().zip(0..).filter(|(counts, _)| *counts != Some(true));
        file.kept.deleted.extend(left_out.map(|(_, row)| row));
        if !file.kept.deleted.is_empty() {
            file.kept.note_lists();
        }
        Ok(())
    }
}
