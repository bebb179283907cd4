//! From a block to a record batch of results, beside the carried columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, FixedSizeListArray, PrimitiveArray, RecordBatch};
use arrow_buffer::{NullBuffer, NullBufferBuilder};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use eigenstream_block::{Block, NumberType, Values};
use eigenstream_moments::Projector;
use eigenstream_reader::{Features, Problem, ReadError};

use super::options::ScoreType;
use super::outliers::Outliers;
use crate::error::{Error, Result};
use crate::model::Mapping;
use crate::preprocess::RowBuffers;

impl ScoreType {
    pub(crate) fn number_type(self) -> NumberType {
        [NumberType::F16, NumberType::F32, NumberType::F64][self as usize]
    }

    fn data_type(self) -> DataType {
        [DataType::Float16, DataType::Float32, DataType::Float64][self as usize].clone()
    }

    /// The least magnitude that rounds to infinity.
    fn overflow(self) -> f64 {
        [65520.0, f64::from(f32::MAX) * (1.0 + f64::from(f32::EPSILON) / 4.0), f64::INFINITY][self as usize]
    }
}

/// The columns of an output: the carried ones, the results, and any outlier scores.
#[derive(Debug)]
pub(crate) struct Columns<'a> {
    outliers: Option<Outliers<'a>>,
    pub schema: SchemaRef,
    pub carried: usize,
    pub width: usize,
    /// The item of the list column, where the results are one.
    item: Option<FieldRef>,
    pub score_type: ScoreType,
}

impl<'a> Columns<'a> {
    /// The error says which name would stand twice.
    pub fn new(
        carried: &[FieldRef],
        mapping: &Mapping,
        vector: Option<&str>,
        score_type: ScoreType,
        outliers: Option<Outliers<'a>>,
    ) -> Result<Self, String> {
        let width = mapping.names.len();
        let item = vector.map(|_| Arc::new(Field::new_list_field(score_type.data_type(), true)));
        let results: Vec<Field> = match vector.zip(item.clone()) {
            Some((name, item)) => vec![Field::new(name, DataType::FixedSizeList(item, width as i32), true)],
            None => mapping.names.iter().map(|name| Field::new(name, score_type.data_type(), true)).collect(),
        };
        let results: Vec<Field> =
            results.into_iter().chain(outliers.iter().flat_map(|_| Outliers::fields())).collect();
        let taken: HashSet<&String> = results.iter().map(Field::name).collect();
        if let Some(clash) = carried.iter().find(|field| taken.contains(field.name())) {
            return Err(format!(
                "the input's column '{}' has the name of a result; choose the columns to carry with [[keep]]",
                clash.name()
            ));
        }
        let schema = Arc::new(Schema::new(
            carried.iter().cloned().chain(results.into_iter().map(Arc::new)).collect::<Vec<_>>(),
        ));
        Ok(Self { outliers, schema, carried: carried.len(), width, item, score_type })
    }

    /// The columns that hold the results.
    pub fn results(&self) -> std::ops::Range<usize> {
        self.carried..self.carried + if self.item.is_some() { 1 } else { self.width }
    }

    fn arrays<T: ArrowPrimitiveType>(&self, rows: ArrayRef, nulls: Option<NullBuffer>) -> Vec<ArrayRef> {
        if let Some(item) = &self.item {
            return vec![Arc::new(FixedSizeListArray::new(item.clone(), self.width as i32, rows, nulls))];
        }
        let values = rows.as_primitive::<T>().values();
        let column = |index: usize| values.chunks_exact(self.width).map(|row| row[index]).collect::<Vec<_>>();
        (0..self.width)
            .map(|index| Arc::new(PrimitiveArray::<T>::new(column(index).into(), nulls.clone())) as ArrayRef)
            .collect()
    }
}

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Worker {
    projector: Projector,
    for_outliers: Projector,
    buffers: RowBuffers,
}

impl Worker {
    pub fn map(
        &mut self,
        mapping: &Mapping,
        columns: &Columns<'_>,
        inputs: &Features,
        block: &Block<'_>,
        mut arrays: Vec<ArrayRef>,
    ) -> Result<RecordBatch> {
        let results = self
            .projector
            .project(&mapping.projection, block)
            .map_err(|bad| Error::cell(bad, block, inputs, None))?;
        let values = mapping.finish(results.values, &mut self.buffers);
        if let Some(index) = find_overflow(values, columns, results.dropped) {
            let advice = if columns.score_type == ScoreType::F64 { "" } else { "; use [[dtype=f64]]" };
            let complaint = format!(
                "its {} is too large for {}{advice}",
                mapping.names[index % columns.width],
                columns.score_type.number_type()
            );
            let problem =
                Problem::Row { place: block.origin().place(index / columns.width), column: None, complaint };
            return Err(ReadError { file: block.origin().file.map(Into::into), problem }.into());
        }
        let mut nulls = NullBufferBuilder::new(block.rows());
        nulls.append_n_non_nulls(block.rows());
        for &row in results.dropped {
            nulls.set_bit(row, false);
        }
        let rows = arrow_cast::cast(&eigenstream_reader::to_array(values), &columns.score_type.data_type())
            .expect("floats convert");
        arrays.extend(match columns.score_type {
            ScoreType::F16 => columns.arrays::<Float16Type>(rows, nulls.finish()),
            ScoreType::F32 => columns.arrays::<Float32Type>(rows, nulls.finish()),
            ScoreType::F64 => columns.arrays::<Float64Type>(rows, nulls.finish()),
        });
        if let Some(outliers) = &columns.outliers {
            arrays.extend(outliers.score(&mut self.for_outliers, block, results));
        }
        Ok(RecordBatch::try_new(columns.schema.clone(), arrays)
            .expect("the arrays were made for this schema"))
    }
}

/// The first result that the output's type can't hold, outside the `dropped` rows.
fn find_overflow(values: Values<'_>, columns: &Columns<'_>, dropped: &[usize]) -> Option<usize> {
    let limit = columns.score_type.overflow();
    let all_fit = match values.number_type() {
        NumberType::F32 => bytemuck::cast_slice::<u8, f32>(values.bytes())
            .iter()
            .fold(true, |fits, value| fits & (value.abs() < limit as f32)),
        _ => bytemuck::cast_slice::<u8, f64>(values.bytes())
            .iter()
            .fold(true, |fits, value| fits & (value.abs() < limit)),
    };
    let fits = |index: usize| {
        values.get(index).abs() < limit || dropped.binary_search(&(index / columns.width)).is_ok()
    };
    if all_fit { None } else { (0..values.len()).find(|&index| !fits(index)) }
}
