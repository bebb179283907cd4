//! Arrow arrays as numbers: flat columns, lists and Spark ML vectors.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int8Type, Int32Type};
use arrow_array::{Array, ArrayRef, Float32Array, StructArray, make_array};
use arrow_buffer::Buffer;
use arrow_cast::cast;
use arrow_schema::DataType;
use eigenstream_block::{Block, NumberType, Place, SparseRows, Values};

use crate::columns::{Features, check_width, data_type_of, number_type_of};
use crate::error::Problem;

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
                for (to, index) in to.chunks_exact_mut(size).zip(range) {
                    to.copy_from_slice(&values.get(index).to_le_bytes());
                }
            }
        }
        Self { bytes: Buffer::from_vec(bytes), number_type, sparse: None }
    }

    /// The vectors of `array`, one after another. Its first row is `first_row` of the file.
    pub fn of_vectors(array: &dyn Array, width: usize, name: &str, first_row: u64) -> Result<Self, Problem> {
        if let Some(vectors) = array.as_struct_opt() {
            let (rows, is_sparse) = spark_rows(vectors, width, name, first_row)?;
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
        "the vector has {found} values, where {width} are expected; if this column is no feature, use [[exclude]]"
    );
    Problem::Row { place: Place::Row(row), column: Some(name.into()), complaint }
}

/// The items of any kind of list array, and each row's range of them.
pub(super) fn list_spans(array: &dyn Array) -> Option<(&ArrayRef, Vec<Range<usize>>)> {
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
        Some(vectors) => Some(spark_size(vectors, row)),
        None => list_spans(&array.slice(row, 1)).map(|(_, spans)| spans[0].len()),
    }
}

/// The features of a vector column whose first vector has `width` values.
pub(crate) fn vector_features(name: &str, width: Option<usize>) -> Result<Features, Problem> {
    match width {
        None | Some(0) => Err(Problem::column(
            name,
            "starts with no vector that has values; if it is no feature, use [[exclude]]",
        )),
        Some(width) => Ok(Features::vector(name, check_width(width as u64)?)),
    }
}

fn is_dense(vectors: &StructArray, row: usize) -> bool {
    vectors.column(0).as_primitive::<Int8Type>().value(row) == 1
}

pub(crate) fn spark_size(vectors: &StructArray, row: usize) -> usize {
    let size = match is_dense(vectors, row) {
        true => vectors.column(3).as_list::<i32>().value_length(row),
        false => vectors.column(1).as_primitive::<Int32Type>().value(row),
    };
    size.max(0) as usize
}

/// The rows, and whether any of them is sparse. If none is, the values are a dense matrix.
pub(crate) fn spark_rows(
    vectors: &StructArray,
    width: usize,
    name: &str,
    first_row: u64,
) -> Result<(SparseRows, bool), Problem> {
    let is_sparse = (0..vectors.len()).any(|row| vectors.is_valid(row) && !is_dense(vectors, row));
    let mut rows = SparseRows::default();
    for row in 0..vectors.len() {
        let start = rows.values.len();
        let number = first_row + row as u64;
        if vectors.is_null(row) {
            rows.values.resize(start + width, f64::NAN);
        } else if spark_size(vectors, row) == width {
            let values = vectors.column(3).as_list::<i32>().value(row);
            match values.null_count() {
                0 => rows.values.extend_from_slice(values.as_primitive::<Float64Type>().values()),
                _ => Numbers::of(&values)?.values().widen_into(&mut rows.values),
            }
        } else {
            return Err(wrong_length(name, number, Some(spark_size(vectors, row)), width));
        }
        if vectors.is_null(row) || is_dense(vectors, row) {
            rows.indices.extend(0..if is_sparse { width as u32 } else { 0 });
        } else {
            let indices = vectors.column(2).as_list::<i32>().value(row);
            let indices = indices.as_primitive::<Int32Type>().values();
            let inside = indices.iter().all(|&index| (0..width as i32).contains(&index));
            if start + indices.len() != rows.values.len() || !inside || !indices.is_sorted_by(|a, b| a < b) {
                let complaint =
                    "the sparse vector needs one value for each index, and indices that rise below its size"
                        .into();
                return Err(Problem::Row { place: Place::Row(number), column: Some(name.into()), complaint });
            }
            rows.indices.extend(indices.iter().map(|&index| index as u32));
        }
        rows.starts.push(rows.values.len());
    }
    Ok((rows, is_sparse))
}
