//! The facts of the rows of one record batch, for callers that have no source.

use arrow_array::RecordBatch;
use eigenstream_block::{Block, LabelBuffer};

use crate::columns::{Features, Schema};
use crate::error::{Problem, ReadError};
use crate::facts::{CellCounter, FileColumns, RowValues, Side, as_labels};

/// The [facts](eigenstream_block::Fact) of these `names` in a `batch`, whose `features` are a `block`.
pub fn facts_of_batch(
    batch: &RecordBatch,
    (features, block): (&Features, &Block<'_>),
    names: &[String],
    markers: &[String],
) -> Result<LabelBuffer, ReadError> {
    if names.is_empty() {
        return Ok(LabelBuffer::default());
    }
    let schema = Schema::from_arrow(batch.schema_ref());
    let columns = FileColumns { schema: &schema, keys: &[], added: &[], is_text: false };
    let find = |name: &String| match columns.find(name).filter(|side| *side != Side::FileName) {
        Some(side) => Ok((name.clone(), side)),
        None => Err(Problem::column(name, "is not in this batch, and [[regress]] needs it")),
    };
    let sides = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let counter =
        CellCounter::new(sides.iter().filter_map(|(_, side)| side.cell_fact()), features, &[], markers)?;
    let stored = &|place| Ok(batch.column(place).clone());
    let count = batch.num_rows();
    let values = RowValues {
        columns,
        file_name: "",
        table: None,
        first_row: 0,
        count,
        stored,
        cells: Some((&counter, block)),
    };
    Ok(as_labels(&values, &sides, 0..count, markers)?)
}
