//! Spark's `VectorUDT`: type 0 is sparse, with a size, indices and values; type 1 is dense.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int8Type, Int32Type};
use arrow_array::{Array, StructArray};
use arrow_schema::{DataType, Fields};
use eigenstream_block::{Place, SparseRows};

use crate::arrow::{Numbers, wrong_length};
use crate::error::Problem;

pub(crate) fn is_vector(fields: &Fields) -> bool {
    let list_of = |item: DataType, index: usize| matches!(fields[index].data_type(), DataType::List(field) if *field.data_type() == item);
    fields.iter().map(|field| field.name()).eq(["type", "size", "indices", "values"])
        && *fields[0].data_type() == DataType::Int8
        && *fields[1].data_type() == DataType::Int32
        && list_of(DataType::Int32, 2)
        && list_of(DataType::Float64, 3)
}

fn is_dense(vectors: &StructArray, row: usize) -> bool {
    vectors.column(0).as_primitive::<Int8Type>().value(row) == 1
}

pub(crate) fn size(vectors: &StructArray, row: usize) -> usize {
    let size = match is_dense(vectors, row) {
        true => vectors.column(3).as_list::<i32>().value_length(row),
        false => vectors.column(1).as_primitive::<Int32Type>().value(row),
    };
    size.max(0) as usize
}

/// The rows, and whether any of them is sparse. If none is, the values are a dense matrix.
pub(crate) fn rows(
    vectors: &StructArray,
    width: usize,
    name: &str,
    first_row: u64,
) -> Result<(SparseRows, bool), Problem> {
    let is_sparse = (0..vectors.len()).any(|row| vectors.is_valid(row) && !is_dense(vectors, row));
    let mut rows = SparseRows::default();
    for row in 0..vectors.len() {
        let (start, number) = (rows.values.len(), first_row + row as u64);
        if vectors.is_null(row) {
            rows.values.resize(start + width, f64::NAN);
        } else if size(vectors, row) == width {
            let values = vectors.column(3).as_list::<i32>().value(row);
            match values.null_count() {
                0 => rows.values.extend_from_slice(values.as_primitive::<Float64Type>().values()),
                _ => Numbers::of(&values)?.values().widen_into(&mut rows.values),
            }
        } else {
            return Err(wrong_length(name, number, Some(size(vectors, row)), width));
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
