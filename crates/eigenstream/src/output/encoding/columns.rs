//! The columns of an output, and its record batches.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type, Int8Type, UInt8Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, FixedSizeListArray, Int8Array, PrimitiveArray, RecordBatch, UInt8Array,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, SchemaRef};
use eigenstream_block::Values;
use eigenstream_reader::to_array;

use crate::scoring::ScoreType;
use crate::scoring::outliers::Judgement;

/// The columns of an output: the carried ones, the results, and any outlier scores.
#[derive(Debug)]
pub(crate) struct Columns {
    has_outliers: bool,
    pub schema: SchemaRef,
    pub carried: usize,
    /// The results of a row, and the numbers that store them.
    pub width: usize,
    pub stored_width: usize,
    /// What one step of an 8-bit score stands for.
    pub step: f64,
    /// What each result is multiplied by. There are none if all are 1.
    pub factors: Vec<f64>,
    /// The item of the list column, where the results are one.
    item: Option<FieldRef>,
    pub score_type: ScoreType,
}

impl Columns {
    /// The error says which name would stand twice.
    pub fn new(
        carried: &[FieldRef],
        names: &[String],
        vector: Option<&str>,
        score_type: ScoreType,
        has_outliers: bool,
    ) -> Result<Self, String> {
        let width = names.len();
        let bytes = Vec::from_iter((1..=width.div_ceil(8)).map(|number| format!("bits{number}")));
        let names = if score_type == ScoreType::Bits { &bytes } else { names };
        let item = vector.map(|_| Arc::new(Field::new_list_field(score_type.data_type(), true)));
        let results: Vec<Field> = match vector.zip(item.clone()) {
            Some((name, item)) => {
                vec![Field::new(name, DataType::FixedSizeList(item, names.len() as i32), true)]
            }
            None => names.iter().map(|name| Field::new(name, score_type.data_type(), true)).collect(),
        };
        let results: Vec<Field> =
            results.into_iter().chain(Judgement::fields().into_iter().filter(|_| has_outliers)).collect();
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
        Ok(Self {
            has_outliers,
            schema,
            carried: carried.len(),
            width,
            stored_width: names.len(),
            step: 1.0,
            factors: Vec::new(),
            item,
            score_type,
        })
    }

    /// The columns that hold the results.
    pub fn results(&self) -> std::ops::Range<usize> {
        self.carried..self.carried + if self.item.is_some() { 1 } else { self.stored_width }
    }

    fn arrays<T: ArrowPrimitiveType>(&self, rows: ArrayRef, nulls: Option<NullBuffer>) -> Vec<ArrayRef> {
        if let Some(item) = &self.item {
            return vec![Arc::new(FixedSizeListArray::new(
                item.clone(),
                self.stored_width as i32,
                rows,
                nulls,
            ))];
        }
        let values = rows.as_primitive::<T>().values();
        let column =
            |index: usize| values.chunks_exact(self.stored_width).map(|row| row[index]).collect::<Vec<_>>();
        (0..self.stored_width)
            .map(|index| Arc::new(PrimitiveArray::<T>::new(column(index).into(), nulls.clone())) as ArrayRef)
            .collect()
    }

    /// The columns of the results, from their `values` row by row. Those of the `dropped` rows are null.
    pub fn result_arrays(&self, values: Values<'_>, dropped: &[usize]) -> Vec<ArrayRef> {
        let mut scaled = Vec::new();
        if !self.factors.is_empty() {
            values.widen_into(&mut scaled);
            scaled.iter_mut().zip(self.factors.iter().cycle()).for_each(|(value, factor)| *value *= factor);
        }
        let values = if self.factors.is_empty() { values } else { Values::of(&scaled) };
        let mut nulls = NullBufferBuilder::new(values.len() / self.width);
        nulls.append_n_non_nulls(values.len() / self.width);
        for &row in dropped {
            nulls.set_bit(row, false);
        }
        let floats =
            || arrow_cast::cast(&to_array(values), &self.score_type.data_type()).expect("floats convert");
        let mut scores = Vec::new();
        if !self.score_type.is_float() {
            values.widen_into(&mut scores);
        }
        let stored = |score: &f64| self.score_type.stored(*score, self.step);
        match self.score_type {
            ScoreType::F16 => self.arrays::<Float16Type>(floats(), nulls.finish()),
            ScoreType::F32 => self.arrays::<Float32Type>(floats(), nulls.finish()),
            ScoreType::F64 => self.arrays::<Float64Type>(floats(), nulls.finish()),
            ScoreType::I8 => self.arrays::<Int8Type>(
                Arc::new(Int8Array::from_iter_values(scores.iter().map(|score| stored(score) as i8))),
                nulls.finish(),
            ),
            ScoreType::Bits => {
                let byte = |eight: &[f64]| {
                    eight.iter().zip((0..8).rev()).map(|(score, shift)| (stored(score) as u8) << shift).sum()
                };
                let bytes = scores.chunks(self.width).flat_map(|row| row.chunks(8)).map(byte);
                self.arrays::<UInt8Type>(Arc::new(UInt8Array::from_iter_values(bytes)), nulls.finish())
            }
        }
    }

    /// Some `batches` as one, unless they are large enough to hand on without that copy.
    pub fn joined_if_small(&self, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>, ArrowError> {
        const LARGE_CELLS: usize = 32 << 10;
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let cells_in_column = rows * self.stored_width / self.results().len();
        if cells_in_column > LARGE_CELLS * batches.len() {
            return Ok(batches);
        }
        Ok(vec![arrow_select::concat::concat_batches(&self.schema, &batches)?])
    }

    /// The `carried` columns, the `results` and the judgements side by side.
    pub fn batch(
        &self,
        mut carried: Vec<ArrayRef>,
        (results, judged): (Vec<ArrayRef>, Vec<Option<Judgement<'_>>>),
    ) -> RecordBatch {
        carried.extend(results);
        if self.has_outliers {
            carried.extend(Judgement::arrays(&judged));
        }
        RecordBatch::try_new(self.schema.clone(), carried).expect("the arrays were made for this schema")
    }
}
