//! Encoding results in each format. Workers encode pieces side by side, and one thread appends them in order.

use std::io::{self, BufWriter, Write};

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_ipc::writer::FileWriter;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::carried::for_spreadsheets;
use super::columns::Columns;
use super::failure::Failure;
use super::format::{Format, MOST_DICTIONARIES};
use super::netcdf;
use crate::files::netcdf::nc_start;
use crate::files::{Delimited, OutputFile, as_text};
use crate::scoring::ScoreType;

/// Has room for any shape, so that the rows can be filled in at the end.
const NPY_HEADER: usize = 128;

/// Some encoded rows.
pub(crate) enum Piece {
    Bytes(Vec<u8>),
    Batches(Vec<RecordBatch>),
    RowGroup(Vec<ArrowColumnChunk>),
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) if cause.is::<io::Error>() => {
                Self::Io(*cause.downcast().expect("it was just checked"))
            }
            other => Self::Refused(other.to_string()),
        }
    }
}

pub(crate) struct Encoder {
    pub format: Format,
    pub columns: Columns,
    /// Whether CSV cells are written unchanged, even where a spreadsheet would run them.
    pub is_verbatim: bool,
    /// What a NetCDF file starts with.
    pub preamble: Vec<u8>,
    row_groups: Option<ArrowRowGroupWriterFactory>,
}

impl Encoder {
    pub fn new(format: Format, columns: Columns, is_verbatim: bool) -> Result<Self, Failure> {
        let row_groups =
            (format == Format::Parquet).then(|| parquet_writer(io::sink(), &columns)).transpose()?;
        Ok(Self {
            format,
            columns,
            is_verbatim,
            preamble: Vec::new(),
            row_groups: row_groups.map(|(_, factory)| factory),
        })
    }

    fn text_style(&self) -> Delimited {
        match self.format {
            Format::Tsv => Delimited { delimiter: b'\t', null: "" },
            Format::Eigenvec => Delimited { delimiter: b'\t', null: "NA" },
            _ => Delimited::CSV,
        }
    }

    fn text_header(&self) -> Vec<u8> {
        let mut header = if self.format == Format::Eigenvec { vec![b'#'] } else { Vec::new() };
        let names = self.columns.schema.fields().iter().map(|field| field.name());
        let shown = |name: &String| if self.is_verbatim { name.clone() } else { as_text(name).into() };
        self.text_style().push_header(names.map(shown), &mut header);
        header
    }

    pub fn encode(&self, batches: Vec<RecordBatch>) -> Result<Piece, Failure> {
        let mut bytes = Vec::new();
        match (self.format, &self.row_groups) {
            (_, Some(factory)) => {
                let mut writers = factory.create_column_writers(0)?;
                for batch in batches {
                    let mut writers = writers.iter_mut();
                    for (field, array) in self.columns.schema.fields().iter().zip(batch.columns()) {
                        compute_leaves(field, array)?
                            .iter()
                            .zip(&mut writers)
                            .try_for_each(|(leaf, writer)| writer.write(leaf))?;
                    }
                }
                return Ok(Piece::RowGroup(
                    writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?,
                ));
            }
            (Format::Npy, _) => {
                let arrays: Vec<_> = batches
                    .iter()
                    .map(|batch| batch.column(0).as_fixed_size_list().values().to_data())
                    .collect();
                bytes = arrays.iter().map(|array| array.buffers()[0].as_slice()).collect::<Vec<_>>().concat();
            }
            (Format::NetCdf, _) => {
                batches.iter().try_for_each(|batch| netcdf::push_records(&self.columns, batch, &mut bytes))?
            }
            (Format::Csv | Format::Tsv | Format::Eigenvec, _) => {
                for batch in batches {
                    let batch = if self.is_verbatim { batch } else { for_spreadsheets(&batch)? };
                    self.text_style().push_rows(&batch, &mut bytes)?;
                }
            }
            _ => return Ok(Piece::Batches(self.columns.joined_if_small(batches)?)),
        }
        Ok(Piece::Bytes(bytes))
    }

    /// Starts an output; without a file, on standard output.
    pub fn start(&self, file: Option<OutputFile>) -> Result<Writer, Failure> {
        let schema = &self.columns.schema;
        let Some(mut file) = file else {
            io::stdout().write_all(&self.text_header())?;
            return Ok(Writer::Stdout);
        };
        Ok(match self.format {
            Format::Parquet => Writer::Parquet(Box::new(parquet_writer(file, &self.columns)?.0)),
            Format::Arrow => Writer::Arrow(Box::new(FileWriter::try_new_buffered(file, schema)?)),
            Format::Csv | Format::Tsv | Format::Eigenvec => {
                file.write_all(&self.text_header()).map(|()| Writer::Csv(file))?
            }
            Format::NetCdf => file.write_all(&self.preamble).map(|()| Writer::NetCdf(file))?,
            Format::Npy => file.write_all(&[0; NPY_HEADER]).map(|()| Writer::Npy(file))?,
        })
    }

    /// Ends an output of `rows` rows, and returns its file, which is not yet in place.
    pub fn finish(&self, writer: Writer, rows: u64) -> Result<Option<OutputFile>, Failure> {
        Ok(Some(match writer {
            Writer::Stdout => return Ok(io::stdout().flush().map(|()| None)?),
            Writer::Csv(file) => file,
            Writer::NetCdf(mut file) => {
                let records = i32::try_from(rows)
                    .map_err(|_| io::Error::other("a NetCDF file holds under 2^31 rows"))?;
                file.overwrite_start(&nc_start(records as u32)).map(|()| file)?
            }
            Writer::Npy(mut file) => file
                .overwrite_start(&npy_header(
                    self.columns.score_type,
                    &[rows, self.columns.stored_width as u64],
                ))
                .map(|()| file)?,
            Writer::Arrow(writer) => {
                writer.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?
            }
            Writer::Parquet(mut writer) => {
                // `into_inner` turns a failure of its last flush into text.
                writer.flush()?;
                writer.into_inner().map_err(|error| io::Error::other(error.to_string()))?
            }
        }))
    }
}

pub(crate) fn npy_header(score_type: ScoreType, shape: &[u64]) -> Vec<u8> {
    let shape = if let [len] = shape {
        format!("{len},")
    } else {
        shape.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")
    };
    let dictionary =
        format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({shape}), }}", score_type.code());
    let text = format!("{dictionary:<0$}\n", NPY_HEADER - 11);
    [b"\x93NUMPY\x01\x00", &(text.len() as u16).to_le_bytes()[..], text.as_bytes()].concat()
}

/// Results are as good as random, so dictionaries, compression and statistics would only cost time.
fn parquet_writer<W: Write + Send>(
    file: W,
    columns: &Columns,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory), ParquetError> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(columns.carried <= MOST_DICTIONARIES)
        .set_write_batch_size(16 << 10);
    for field in &columns.schema.fields()[columns.results()] {
        let inside: &[&str] = if field.data_type().is_nested() { &["list", "item"] } else { &[] };
        let path =
            ColumnPath::new([field.name().as_str()].iter().chain(inside).map(|&part| part.into()).collect());
        properties = properties
            .set_column_dictionary_enabled(path.clone(), false)
            .set_column_compression(path.clone(), Compression::UNCOMPRESSED)
            .set_column_statistics_enabled(path, EnabledStatistics::None);
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_parquet_schema(eigenstream_reader::parquet_schema_of(&columns.schema)?);
    ArrowWriter::try_new_with_options(file, columns.schema.clone(), options)?.into_serialized_writer()
}

pub(crate) enum Writer {
    Stdout,
    Csv(OutputFile),
    Npy(OutputFile),
    NetCdf(OutputFile),
    Arrow(Box<FileWriter<BufWriter<OutputFile>>>),
    Parquet(Box<SerializedFileWriter<OutputFile>>),
}

impl Writer {
    /// Adds to the file's metadata, if the format [has any](Format::has_metadata).
    pub fn add_metadata(&mut self, key: &str, value: String) {
        match self {
            Self::Parquet(writer) => writer.append_key_value_metadata(KeyValue::new(key.into(), value)),
            Self::Arrow(writer) => writer.write_metadata(key, value),
            Self::Stdout | Self::Csv(_) | Self::Npy(_) | Self::NetCdf(_) => {}
        }
    }

    pub fn append(&mut self, piece: Piece) -> Result<(), Failure> {
        match (self, piece) {
            (Self::Stdout, Piece::Bytes(bytes)) => io::stdout().write_all(&bytes)?,
            (Self::Csv(file) | Self::Npy(file) | Self::NetCdf(file), Piece::Bytes(bytes)) => {
                file.write_all(&bytes)?
            }
            (Self::Arrow(writer), Piece::Batches(batches)) => {
                batches.iter().try_for_each(|batch| writer.write(batch))?
            }
            (Self::Parquet(writer), Piece::RowGroup(chunks)) => {
                let mut group = writer.next_row_group()?;
                chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
                group.close()?;
            }
            _ => unreachable!("one encoder made the piece and the writer"),
        }
        Ok(())
    }
}
