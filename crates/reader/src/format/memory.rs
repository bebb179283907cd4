//! Rows that are already in memory, or that another library hands over batch by batch.

use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use bytes::Bytes;
use eigenstream_block::NumberType;

use super::arrow::Received;
use super::arrow::first_vector_width;
use super::matrix::{self, MatrixHeader};
use super::sliced::SlicedArray;
use super::sparse::{StreamedArray, open_streamed};
use super::table::{Footprint, Opened, Piece, Pieces, Request, Table, split_rows};
use crate::columns::{Binding, Schema, check_width};
use crate::error::Problem;
use crate::lock::lock;
use crate::storage::{Object, Stream};

/// Numbers that something else owns. They are never copied whole.
#[derive(Clone, Debug)]
pub struct SharedArray {
    bytes: Bytes,
    number_type: NumberType,
}

impl SharedArray {
    /// Little-endian numbers in the bytes of `owner`, which must not change while they are read.
    pub fn new(owner: impl AsRef<[u8]> + Send + 'static, number_type: NumberType) -> Self {
        Self { bytes: Bytes::from_owner(owner), number_type }
    }

    fn len(&self) -> u64 {
        (self.bytes.len() / self.number_type.size()) as u64
    }
}

/// A stream of Arrow record batches.
pub type BatchReader = Box<dyn RecordBatchReader + Send>;

/// The rows of a data set that has no files.
#[non_exhaustive]
pub enum InMemory {
    /// A dense matrix.
    Matrix {
        /// One row after another, unless `by_columns`.
        values: SharedArray,
        /// The number of columns.
        width: usize,
        /// Whether it is in Fortran order.
        by_columns: bool,
    },
    /// Compressed sparse rows.
    Csr {
        /// The row starts, the indices and the values.
        arrays: [SharedArray; 3],
        /// The number of columns.
        width: usize,
    },
    /// An array of any shape that is not held whole.
    Sliced(Box<SlicedArray>),
    /// Record batches.
    Batches {
        /// The first reading.
        reader: BatchReader,
        /// Starts another reading of the same rows, if that is possible.
        again: Option<Box<dyn Fn() -> Result<BatchReader, ArrowError> + Send + Sync>>,
        /// Their number, if it is known.
        rows: Option<u64>,
    },
}

/// Opens rows in memory as a table, and says whether they can be read again.
pub(crate) fn open(rows: InMemory) -> Result<(Opened, bool), Problem> {
    Ok(match rows {
        InMemory::Matrix { values, width, by_columns } => {
            let shape = MatrixHeader {
                by_columns,
                ..MatrixHeader::new(values.number_type, check_width(width as u64)?)
            };
            (matrix::open(Stream::file(Object::in_memory(values.bytes)), shape)?, true)
        }
        InMemory::Csr { arrays, width } => {
            let shape = (arrays[0].len().saturating_sub(1), width as u64);
            let array = |array: SharedArray| StreamedArray {
                number_type: array.number_type,
                len: array.len(),
                open: Box::new(move || Ok(Box::new(std::io::Cursor::new(array.bytes.clone())))),
            };
            (open_streamed(arrays.map(array), shape, true)?, true)
        }
        InMemory::Sliced(array) => (array.open()?, true),
        InMemory::Batches { reader, again, rows } => {
            let schema = reader.schema();
            let is_repeatable = again.is_some();
            let table = Batches {
                schema: schema.clone(),
                first: Mutex::new(Some((Vec::new(), reader))),
                again,
                rows,
                listed: OnceLock::new(),
            };
            ((Schema::from_arrow(&schema), Box::new(table)), is_repeatable)
        }
    })
}

struct Batches {
    schema: SchemaRef,
    /// The first reading, with the batches that were previewed.
    first: Mutex<Option<(Vec<RecordBatch>, BatchReader)>>,
    again: Option<Box<dyn Fn() -> Result<BatchReader, ArrowError> + Send + Sync>>,
    rows: Option<u64>,
    listed: OnceLock<Option<f64>>,
}

fn failed(error: ArrowError) -> Problem {
    Problem::Io(std::io::Error::other(format!("the stream of batches failed: {error}")))
}

impl Batches {
    fn start(
        &self,
        first: &mut Option<(Vec<RecordBatch>, BatchReader)>,
    ) -> Result<(Vec<RecordBatch>, BatchReader), Problem> {
        match (first.take(), &self.again) {
            (Some(first), _) => Ok(first),
            (None, Some(again)) => again().map_err(failed).and_then(|reader| {
                if reader.schema() == self.schema { Ok((Vec::new(), reader)) } else { Err(Problem::Changed) }
            }),
            (None, None) => Err(Problem::Unsupported("a stream of batches can be read only once".into())),
        }
    }

    /// The first answer that `inspect` gives for a batch. The batches stay to be read.
    fn preview<T>(&self, inspect: impl Fn(&RecordBatch) -> Option<T>) -> Result<Option<T>, Problem> {
        let mut first = lock(&self.first);
        let started = self.start(&mut first)?;
        let (seen, reader) = first.insert(started);
        let mut found = seen.iter().find_map(&inspect);
        while found.is_none()
            && let Some(batch) = reader.next()
        {
            found = inspect(seen.push_mut(batch.map_err(failed)?));
        }
        Ok(found)
    }
}

impl Table for Batches {
    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn rows(&self) -> Option<u64> {
        self.rows
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        self.preview(|batch| first_vector_width(batch.column(place)))
    }

    fn listed_per_row(&self, schema: &Schema, binding: &Binding) -> Option<f64> {
        let listed = |batch: &RecordBatch| {
            let values = batch.column(binding.features[0]).as_struct().column(3).as_list::<i32>();
            (batch.num_rows() > 0)
                .then(|| values.offsets().lengths().sum::<usize>() as f64 / batch.num_rows() as f64)
        };
        // A preview takes batches from the stream, so it is done once.
        binding.is_spark(schema).then(|| *self.listed.get_or_init(|| self.preview(listed).ok().flatten()))?
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let block = 2 * (request.block_rows(1 << 20) * request.row_bytes()) as u64;
        Ok(Footprint { carried_row: 32 * request.binding.carried.len() as u64, ..Footprint::fixed(block) })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let (seen, reader) = self.start(&mut lock(&self.first))?;
        let projection = request.binding.projection();
        let mut next_row = 0;
        Ok(Box::new(seen.into_iter().map(Ok).chain(reader).flat_map(move |batch| -> Pieces<'a> {
            let batch = match batch.and_then(|batch| batch.project(&projection)) {
                Ok(batch) => Arc::new(batch),
                Err(error) => return Box::new(std::iter::once(Err(failed(error)))),
            };
            let first_row = next_row;
            let count = batch.num_rows() as u64;
            next_row += count;
            Box::new(split_rows(count, request.sizes.partition_rows, request.sizes.step_rows).map(
                move |rows| {
                    let len = rows.end - rows.start;
                    let batches = vec![batch.slice(rows.start as usize, len as usize)];
                    // The batches are their owner's memory, and the count of rows bounds how many wait.
                    Ok(Piece {
                        rows: Some(len),
                        stored_bytes: 0,
                        part: Box::new(Received {
                            request,
                            first_row: first_row + rows.start,
                            batches,
                            held: 0,
                        }),
                    })
                },
            ))
        })))
    }
}
