//! Arrow arrays as blocks. Arrays without nulls are borrowed; the rest are copied once.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Float32Array, RecordBatch, make_array};
use arrow_buffer::Buffer;
use arrow_cast::cast;
use arrow_schema::DataType;
use eigenstream_block::{Block, NumberType, Origin, Place, RowNumbers, SparseRows, Values};

use crate::binding::Binding;
use crate::error::{Problem, ReadError};
use crate::features::{Features, Selection, pick};
use crate::format::{Batch, CARRIED_BYTES, Request, Sink};
use crate::schema::{Kind, Schema, check_width};
use crate::spark;

/// The nearest Arrow type.
pub(crate) fn data_type_of(number_type: NumberType) -> DataType {
    match number_type {
        NumberType::F16 => DataType::Float16,
        NumberType::Bf16 | NumberType::F32 => DataType::Float32,
        NumberType::F64 => DataType::Float64,
        NumberType::I8 => DataType::Int8,
        NumberType::U8 => DataType::UInt8,
        NumberType::I16 => DataType::Int16,
        NumberType::U16 => DataType::UInt16,
        NumberType::I32 => DataType::Int32,
        NumberType::U32 => DataType::UInt32,
        NumberType::I64 => DataType::Int64,
        NumberType::U64 => DataType::UInt64,
    }
}

/// A copy of `values` in the nearest Arrow type.
pub fn to_array(values: Values<'_>) -> ArrayRef {
    if values.number_type() == NumberType::Bf16 {
        return std::sync::Arc::new(Float32Array::from_iter_values(
            (0..values.len()).map(|index| values.get(index) as f32),
        ));
    }
    let data = arrow_data::ArrayData::builder(data_type_of(values.number_type())).len(values.len());
    make_array(data.add_buffer(values.bytes().into()).build().expect("a new buffer is aligned and whole"))
}

/// The type that a column's values are read as, if they are numbers.
fn number_type_of(data_type: &DataType) -> Option<NumberType> {
    match data_type {
        DataType::Boolean => Some(NumberType::U8),
        DataType::Float32 => Some(NumberType::F32),
        DataType::Decimal32(..)
        | DataType::Decimal64(..)
        | DataType::Decimal128(..)
        | DataType::Decimal256(..) => Some(NumberType::F64),
        DataType::Dictionary(_, values) => number_type_of(values),
        DataType::RunEndEncoded(_, values) => number_type_of(values.data_type()),
        _ => NumberType::ALL.into_iter().find(|&candidate| data_type_of(candidate) == *data_type),
    }
}

pub(crate) fn kind_of(data_type: &DataType) -> Kind {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        DataType::Null => Kind::Blank,
        DataType::Struct(fields) if spark::is_vector(fields) => Kind::Vector(NumberType::F64),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            number_type_of(item.data_type()).map_or(Kind::Other, Kind::Vector)
        }
        other => number_type_of(other).map_or(Kind::Other, Kind::Number),
    }
}

/// Numbers that own or share their bytes. A null has become a NaN.
pub(crate) struct Numbers {
    bytes: Buffer,
    number_type: NumberType,
    /// In place of the bytes, for vectors of which some are sparse.
    sparse: Option<SparseRows>,
}

impl Numbers {
    pub fn values(&self) -> Values<'_> {
        Values::new(&self.bytes, self.number_type)
    }

    /// The vectors that [`of_vectors`](Self::of_vectors) found.
    pub fn block(&self, width: usize) -> Block<'_> {
        self.sparse.as_ref().map_or_else(
            || Block::from_rows(self.values(), width),
            |rows| rows.block(width, self.number_type),
        )
    }

    pub fn of(array: &dyn Array) -> Result<Self, Problem> {
        let number_type = number_type_of(array.data_type()).unwrap_or(NumberType::F64);
        let data = cast(array, &data_type_of(number_type))?.to_data();
        let size = number_type.size();
        let numbers = Self {
            bytes: data.buffers()[0].slice_with_length(data.offset() * size, data.len() * size),
            number_type,
            sparse: None,
        };
        let Some(nulls) = data.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(numbers) };
        Ok(numbers.spread(data.len(), nulls.valid_slices().map(|(start, end)| (start, start..end))))
    }

    /// `len` numbers that are NaN, but for each piece's range of these, which is put at its place.
    fn spread(&self, len: usize, pieces: impl Iterator<Item = (usize, Range<usize>)>) -> Self {
        let values = self.values();
        let number_type = if self.number_type.is_float() { self.number_type } else { NumberType::F64 };
        let size = number_type.size();
        // All ones is a NaN in every float type.
        let mut bytes = vec![0xff; len * size];
        for (place, range) in pieces {
            let to = &mut bytes[place * size..][..range.len() * size];
            if number_type == self.number_type {
                to.copy_from_slice(values.slice(range).bytes());
            } else {
                to.chunks_exact_mut(size)
                    .zip(range)
                    .for_each(|(to, index)| to.copy_from_slice(&values.get(index).to_le_bytes()));
            }
        }
        Self { bytes: Buffer::from_vec(bytes), number_type, sparse: None }
    }

    /// The vectors of `array`, one after another. Its first row is `first_row` of the file.
    pub fn of_vectors(array: &dyn Array, width: usize, name: &str, first_row: u64) -> Result<Self, Problem> {
        if let Some(vectors) = array.as_struct_opt() {
            let (rows, is_sparse) = spark::rows(vectors, width, name, first_row)?;
            let (dense, sparse) = if is_sparse { (Vec::new(), Some(rows)) } else { (rows.values, None) };
            return Ok(Self { bytes: Buffer::from_vec(dense), number_type: NumberType::F64, sparse });
        }
        let Some((items, spans)) = list_spans(array) else {
            return Self::of(&arrow_array::NullArray::new(array.len() * width));
        };
        let present = || spans.iter().enumerate().filter(|(row, _)| array.is_valid(*row));
        if let Some((row, span)) = present().find(|(_, span)| span.len() != width) {
            return Err(wrong_length(name, first_row + row as u64, Some(span.len()), width));
        }
        let start = present().map(|(_, span)| span.start).min().unwrap_or(0);
        let end = present().map(|(_, span)| span.end).max().unwrap_or(0);
        let numbers = Self::of(&items.slice(start, end - start))?;
        if array.null_count() == 0 && present().all(|(row, span)| span.start == start + row * width) {
            return Ok(numbers);
        }
        Ok(numbers.spread(
            array.len() * width,
            present().map(|(row, span)| (row * width, span.start - start..span.end - start)),
        ))
    }
}

pub(crate) fn wrong_length(name: &str, row: u64, found: Option<usize>, width: usize) -> Problem {
    let found = found.map_or_else(|| "another number of".into(), |found| found.to_string());
    let complaint = format!(
        "the vector has {found} values, where {width} are expected; if this column is no feature, use --exclude"
    );
    Problem::Row { place: Place::Row(row), column: Some(name.into()), complaint }
}

/// The items of any kind of list array, and each row's range of them.
fn list_spans(array: &dyn Array) -> Option<(&ArrayRef, Vec<Range<usize>>)> {
    fn between<O: arrow_array::OffsetSizeTrait>(
        list: &arrow_array::GenericListArray<O>,
    ) -> (&ArrayRef, Vec<Range<usize>>) {
        (
            list.values(),
            list.offsets().windows(2).map(|pair| pair[0].as_usize()..pair[1].as_usize()).collect(),
        )
    }
    fn viewed<O: arrow_array::OffsetSizeTrait>(
        list: &arrow_array::GenericListViewArray<O>,
    ) -> (&ArrayRef, Vec<Range<usize>>) {
        let spans = list
            .offsets()
            .iter()
            .zip(list.sizes())
            .map(|(start, len)| start.as_usize()..start.as_usize() + len.as_usize());
        (list.values(), spans.collect())
    }
    Some(match array.data_type() {
        DataType::List(_) => between(array.as_list::<i32>()),
        DataType::LargeList(_) => between(array.as_list::<i64>()),
        DataType::ListView(_) => viewed(array.as_list_view::<i32>()),
        DataType::LargeListView(_) => viewed(array.as_list_view::<i64>()),
        &DataType::FixedSizeList(_, size) => {
            let size = size as usize;
            (
                array.as_fixed_size_list().values(),
                (0..array.len()).map(|row| row * size..(row + 1) * size).collect(),
            )
        }
        _ => return None,
    })
}

/// The length of the first vector that is not null.
pub(crate) fn first_vector_width(array: &dyn Array) -> Option<usize> {
    let row = (0..array.len()).find(|&row| array.is_valid(row))?;
    match array.as_struct_opt() {
        Some(vectors) => Some(spark::size(vectors, row)),
        None => list_spans(&array.slice(row, 1)).map(|(_, spans)| spans[0].len()),
    }
}

/// The features of a vector column whose first vector has `width` values.
pub(crate) fn vector_features(name: &str, width: Option<usize>) -> Result<Features, Problem> {
    match width {
        None | Some(0) => Err(Problem::column(
            name,
            "starts with no vector that has values; if it is no feature, use --exclude",
        )),
        Some(width) => Ok(Features::vector(name, check_width(width as u64)?)),
    }
}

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
                let (start, end) =
                    (spans.iter().map(|span| span.start).min(), spans.iter().map(|span| span.end).max());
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
    let (projection, step) = (request.binding.projection(), request.block_rows(1 << 20));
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
    pub fn choose(selection: &Selection, batch: &RecordBatch) -> Result<crate::Chosen, ReadError> {
        let picked = pick(selection, &[(&Schema::from_arrow(batch.schema_ref()), 1)], &[])?;
        let features = match batch.column_by_name(&picked.names[0]).filter(|_| picked.is_vector) {
            Some(vectors) => vector_features(&picked.names[0], first_vector_width(vectors))?,
            None => Features::named(picked.names),
        };
        Ok(crate::Chosen { features, ignored: picked.ignored, untyped: picked.untyped })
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
    pub fn is_narrow(&self) -> bool {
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
