//! A Parquet footer, cut down to what a pass needs so that many files stay small in memory.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use bytes::Bytes;
use eigenstream_block::NumberType;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::{CompressionCodec, Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescriptor;

use super::types;
use crate::columns::Column;
use crate::columns::{Kind, Schema};
use crate::decoders::{behind_decoder, catch_panic};
use crate::error::Problem;
use crate::format::table::OWN_KEYS;
use crate::storage::{RangeReader, Ranges};

/// A column whose values a cursor can decode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leaf {
    pub number_type: NumberType,
    pub is_list: bool,
    /// The definition level of a value that is present.
    pub defined: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Root {
    /// Its place among all columns of the file, of which its table may have dropped some.
    pub index: usize,
    /// Its chunks in a row group.
    pub chunks: Range<usize>,
    pub leaf: Option<Leaf>,
    pub is_nested: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Chunk {
    pub start: u64,
    pub end: u64,
    pub levels: u64,
    pub uncompressed: u64,
    /// The stored size of the dictionary page.
    pub dictionary_bytes: u32,
    pub codec: CompressionCodec,
    /// Whether a cursor knows its codec and all its encodings.
    pub is_direct: bool,
}

#[derive(Debug)]
pub(super) struct Group {
    /// Its place among all row groups of the file, of which some may be skipped.
    pub index: usize,
    pub first_row: u64,
    pub rows: u64,
    pub chunks: Vec<Chunk>,
}

#[derive(Debug)]
pub(super) struct Footer {
    /// One for each column of the schema.
    pub roots: Vec<Root>,
    pub groups: Vec<Group>,
    /// What the whole footer takes once parsed.
    pub parsed_bytes: u64,
    pub own_metadata: Vec<(String, String)>,
    pub int128_leaves: HashSet<usize>,
}

pub(super) fn load_metadata(ranges: &Arc<Ranges>) -> Result<ArrowReaderMetadata, Problem> {
    load_with(ranges, ParquetStatisticsPolicy::SkipAll)
}

pub(super) fn load_with(
    ranges: &Arc<Ranges>,
    statistics: ParquetStatisticsPolicy,
) -> Result<ArrowReaderMetadata, Problem> {
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(statistics)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let reader = ParquetMetaDataReader::new().with_metadata_options(Some(options));
    catch_panic(|| {
        types::for_arrow(without_false_dictionaries(reader.parse_and_finish(&Shared(ranges.clone()))?)?)
    })
}

/// Some writers put an offset of 0 where there is no dictionary, and the parquet crate would read the
/// file's signature as a page. Others put it where there is no data page.
fn without_false_dictionaries(metadata: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let is_false = |chunk: &ColumnChunkMetaData| {
        let data = chunk.data_page_offset();
        chunk.dictionary_page_offset().is_some_and(|offset| offset <= 0 || (offset >= data && data != 0))
    };
    let mut builder = metadata.into_builder();
    let mut groups = builder.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| is_false(chunk)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(builder.set_row_groups(groups).build())
}

impl Footer {
    pub fn read(ranges: Ranges) -> Result<(Schema, Self), Problem> {
        let len = ranges.len();
        let metadata = load_metadata(&Arc::new(ranges))?;
        let schema = Schema::from_arrow(metadata.schema());
        let leaves = metadata.parquet_schema();
        let owners: Vec<usize> =
            (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
        let root = |(place, column): (usize, &Column)| {
            let chunks = owners.partition_point(|&owner| owner < place)
                ..owners.partition_point(|&owner| owner <= place);
            let descriptors = &leaves.columns()[chunks.clone()];
            let leaf = if let [only] = descriptors { Leaf::of(column, only) } else { None };
            Root {
                index: place,
                chunks,
                leaf,
                is_nested: descriptors.iter().any(|leaf| leaf.max_rep_level() > 0),
            }
        };
        let roots: Vec<Root> = schema.columns.iter().enumerate().map(root).collect();

        let mut groups = Vec::new();
        let mut first_row = 0u64;
        for group in metadata.metadata().row_groups() {
            let rows = u64::try_from(group.num_rows())
                .ok()
                .filter(|&rows| rows < 1 << 40 && group.num_columns() == owners.len());
            let rows = rows.ok_or_else(|| Problem::damaged("a row group has an impossible shape"))?;
            let chunks: Vec<Chunk> =
                group.columns().iter().map(|chunk| Chunk::of(chunk, len, rows)).collect::<Result<_, _>>()?;
            groups.push(Group { index: groups.len(), first_row, rows, chunks });
            first_row += rows;
        }
        // Some early writers left the total at 0.
        if ![0, first_row as i64].contains(&metadata.metadata().file_metadata().num_rows()) {
            return Err(Problem::damaged("its row groups don't add up to its rows"));
        }
        let pairs = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let own_metadata = pairs
            .filter(|pair| pair.key.starts_with(OWN_KEYS))
            .filter_map(|pair| Some((pair.key.clone(), pair.value.clone()?)))
            .collect();
        Ok((
            schema,
            Self {
                roots,
                groups,
                own_metadata,
                int128_leaves: types::int128_leaves(metadata.metadata().file_metadata()),
                parsed_bytes: metadata.metadata().memory_size() as u64,
            },
        ))
    }
}

impl Leaf {
    fn of(column: &Column, descriptor: &ColumnDescriptor) -> Option<Self> {
        let (Kind::Number(number_type) | Kind::Vector(number_type)) = column.kind else { return None };
        let is_list = matches!(column.kind, Kind::Vector(_));
        let item = match column.field.as_ref()?.data_type() {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                item.data_type()
            }
            other => other,
        };
        let as_stored = match descriptor.physical_type() {
            Type::FLOAT => number_type == NumberType::F32,
            Type::DOUBLE => number_type == NumberType::F64,
            Type::FIXED_LEN_BYTE_ARRAY => number_type == NumberType::F16 && descriptor.type_length() == 2,
            Type::INT32 => item.is_integer() && number_type.size() <= 4,
            Type::INT64 => item.is_integer() && number_type.size() == 8,
            _ => false,
        };
        (as_stored && descriptor.max_rep_level() == i16::from(is_list)).then_some(Self {
            number_type,
            is_list,
            defined: descriptor.max_def_level() as u32,
        })
    }
}

impl Chunk {
    fn of(chunk: &ColumnChunkMetaData, file_len: u64, rows: u64) -> Result<Self, Problem> {
        if chunk.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(Problem::Unsupported(
                "this file only lists the columns of other files; give their folder".into(),
            ));
        }
        let data = chunk.data_page_offset();
        let start = chunk.dictionary_page_offset().unwrap_or(data);
        let sizes = [start, chunk.compressed_size(), chunk.num_values(), chunk.uncompressed_size()]
            .map(|size| u64::try_from(size).ok());
        let [Some(start), Some(len), Some(levels), Some(uncompressed)] = sizes else {
            return Err(Problem::damaged("a column has a negative size"));
        };
        let is_flat = chunk.column_descr().max_rep_level() == 0;
        if start + len > file_len || levels < rows || (is_flat && levels != rows) {
            return Err(Problem::damaged(format!(
                "column {} does not fit its row group",
                chunk.column_path()
            )));
        }
        #[allow(deprecated, reason = "writers still list BIT_PACKED for levels that they leave out")]
        let known = [
            Encoding::PLAIN,
            Encoding::PLAIN_DICTIONARY,
            Encoding::RLE_DICTIONARY,
            Encoding::RLE,
            Encoding::BIT_PACKED,
        ];
        use CompressionCodec::{GZIP, LZ4_RAW, SNAPPY, UNCOMPRESSED, ZSTD};
        let codec = chunk.compression_codec();
        Ok(Self {
            start,
            end: start + len,
            levels,
            uncompressed: uncompressed.min(1 << 44),
            dictionary_bytes: u32::try_from((data as u64).saturating_sub(start)).unwrap_or(u32::MAX),
            codec,
            is_direct: matches!(codec, UNCOMPRESSED | SNAPPY | ZSTD | GZIP | LZ4_RAW)
                && chunk.encodings().all(|encoding| known.contains(&encoding)),
        })
    }
}

/// Range reads for the parquet crate, whose own reader of a `File` shares a cursor between clones.
pub(super) struct Shared(pub Arc<Ranges>);

impl Length for Shared {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for Shared {
    type T = io::BufReader<Noting>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(io::BufReader::with_capacity(1024, Noting(RangeReader::new(self.0.clone(), start..u64::MAX))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.0.read(start, length).map(Bytes::from).map_err(|problem| behind_decoder(problem).into())
    }
}

/// Keeps the cause of a failed read, which the decoder would turn into text.
pub(super) struct Noting(RangeReader);

impl Read for Noting {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.0.read(to).map_err(|error| behind_decoder(error.into()))
    }
}
