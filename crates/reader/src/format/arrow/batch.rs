//! Arrow arrays as blocks. Arrays without nulls are borrowed; the rest are copied once.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use eigenstream_block::{Block, NumberType, Origin, RowNumbers, Values};

use super::numbers::{Numbers, first_vector_width, list_spans, vector_features};
use crate::columns::Chosen;
use crate::columns::{Binding, Features, Schema, Selection, pick};
use crate::error::{Problem, ReadError};
use crate::format::table::{Batch, CARRIED_BYTES, Request, Sink};

/// Calls `visit` with the block of the arrays that `column` gives for a schema's places.
fn with_block<R>(
    schema: &Schema,
    binding: &Binding,
    column: impl Fn(usize) -> ArrayRef,
    (file, first_row): (Option<&str>, u64),
    visit: impl FnOnce(Block<'_>) -> R,
) -> Result<R, Problem> {
    let convert = |&place: &usize| match binding.is_vector {
        true => Numbers::of_vectors(&column(place), binding.width, &schema.columns[place].name, first_row),
        false => Numbers::of(&column(place)),
    };
    let numbers = binding.features.iter().map(convert).collect::<Result<Vec<_>, _>>()?;
    let weights = binding.weights.map(|place| Numbers::of(&column(place))).transpose()?;
    let values: Vec<Values<'_>> = numbers.iter().map(Numbers::values).collect();
    let block =
        if binding.is_vector { numbers[0].block(binding.width) } else { Block::from_columns(&values) };
    Ok(visit(
        block
            .with_weights(weights.as_ref().map(Numbers::values))
            .with_origin(Origin { file, rows: RowNumbers::From(first_row) }),
    ))
}

/// The bytes of the text in `array`, with each value of a dictionary counted wherever it stands.
fn spelt_out_bytes(array: &dyn Array) -> u64 {
    fn length(array: &dyn Array, row: usize) -> usize {
        match array.data_type() {
            DataType::Utf8 => array.as_string::<i32>().value(row).len(),
            DataType::LargeUtf8 => array.as_string::<i64>().value(row).len(),
            DataType::Utf8View => array.as_string_view().value(row).len(),
            DataType::Binary => array.as_binary::<i32>().value(row).len(),
            DataType::LargeBinary => array.as_binary::<i64>().value(row).len(),
            DataType::BinaryView => array.as_binary_view().value(row).len(),
            _ => 0,
        }
    }
    let bytes = match array.as_any_dictionary_opt() {
        _ if array.data_type().is_primitive() => 0,
        Some(coded) if coded.values().is_empty() => 0,
        Some(coded) => coded.normalized_keys().into_iter().map(|key| length(coded.values(), key)).sum(),
        None => match list_spans(array) {
            Some((items, spans)) => {
                let start = spans.iter().map(|span| span.start).min();
                let end = spans.iter().map(|span| span.end).max();
                let items = items.slice(start.unwrap_or(0), end.unwrap_or(0) - start.unwrap_or(0));
                8 * items.len() + spelt_out_bytes(&items) as usize
            }
            None => match array.as_struct_opt() {
                Some(parts) => parts.columns().iter().map(|part| spelt_out_bytes(part) as usize).sum(),
                None => (0..array.len()).map(|row| length(array, row)).sum(),
            },
        },
    };
    bytes as u64
}

/// Hands `batch`, which has the columns of the binding's projection, to `sink` in blocks.
pub(crate) fn emit(
    batch: &RecordBatch,
    first_row: u64,
    request: &Request<'_>,
    sink: &mut Sink<'_>,
) -> Result<(), Problem> {
    let projection = request.binding.projection();
    let step = request.block_rows(1 << 20);
    let whole = |place: usize| batch.column(projection.partition_point(|&other| other < place));
    let mut start = 0;
    while start < batch.num_rows() {
        let mut len = step.min(batch.num_rows() - start);
        let text = |len: usize| {
            request
                .binding
                .carried
                .iter()
                .map(|&place| spelt_out_bytes(&whole(place).slice(start, len)))
                .sum::<u64>()
        };
        while len > 1 && text(len) > CARRIED_BYTES {
            len = len.div_ceil(4);
        }
        let column = |place: usize| whole(place).slice(start, len);
        let carried = request.binding.carried.iter().map(|&place| column(place)).collect();
        let origin = (Some(request.file), first_row + start as u64);
        with_block(request.schema, request.binding, column, origin, |block| sink(Batch { block, carried }))??;
        start += len;
    }
    Ok(())
}

/// Finds some features in record batches of one schema.
#[derive(Clone, Debug)]
pub struct BatchBinding {
    arrow: arrow_schema::SchemaRef,
    schema: Schema,
    binding: Binding,
}

impl BatchBinding {
    /// The features that `selection` picks from `batch`, and the columns that it ignores.
    pub fn choose(selection: &Selection, batch: &RecordBatch) -> Result<Chosen, ReadError> {
        let picked = pick(selection, &[(&Schema::from_arrow(batch.schema_ref()), 1)], &[])?;
        let features = match batch.column_by_name(&picked.names[0]).filter(|_| picked.is_vector) {
            Some(vectors) => vector_features(&picked.names[0], first_vector_width(vectors))?,
            None => Features::named(picked.names),
        };
        Ok(Chosen { features, ignored: picked.ignored, untyped: picked.untyped })
    }

    /// Binds `features`, and the column of `weights`, by name.
    pub fn new(
        arrow: &arrow_schema::SchemaRef,
        features: &Features,
        weights: Option<&str>,
    ) -> Result<Self, ReadError> {
        let schema = Schema::from_arrow(arrow);
        Ok(Self { binding: Binding::new(&schema, features, weights)?, arrow: arrow.clone(), schema })
    }

    /// Whether `batch` has the schema that this was made for.
    pub fn fits(&self, batch: &RecordBatch) -> bool {
        self.arrow == *batch.schema_ref()
    }

    /// The places of the columns that hold the features.
    pub fn feature_columns(&self) -> &[usize] {
        &self.binding.features
    }

    /// The name of the column of vectors, if the features are in one.
    pub fn vector_column(&self) -> Option<&str> {
        self.binding.is_vector.then(|| self.schema.columns[self.binding.features[0]].name.as_str())
    }

    /// Whether the features are all float32 or narrower floats.
    pub fn is_single_precision(&self) -> bool {
        self.binding.all_types(&self.schema, NumberType::is_narrow_float)
    }

    /// Calls `visit` with the features of `batch`, which must fit.
    pub fn with_block<R>(
        &self,
        batch: &RecordBatch,
        visit: impl FnOnce(Block<'_>) -> R,
    ) -> Result<R, ReadError> {
        let visit = |block: Block<'_>| self.binding.pick(&block, |features| visit(*features));
        Ok(with_block(&self.schema, &self.binding, |place| batch.column(place).clone(), (None, 0), visit)?)
    }
}
