//! What every format provides, and the choice of format for a file.

mod csr;
mod ipc;
mod matrix;
pub(crate) mod memory;
mod npy;
mod npz;
pub(crate) mod parquet;
mod sparse;
pub(crate) mod text;
mod vectors;

use std::ops::Range;
use std::path::Path;

use arrow_array::ArrayRef;
use eigenstream_block::{Block, NumberType, Origin, RowNumbers};

use self::text::TextOptions;
use crate::binding::Binding;
use crate::error::Problem;
use crate::sample::Sample;
use crate::schema::Schema;
use crate::source::OpenOptions;
use crate::storage::{Codec, Object, Stream};

pub use csr::sparse_rows;

/// No codec shrinks anything further than this; zstd's limit is 32,768 to 1.
const MAX_COMPRESSION: usize = 40_000;

/// A block has no more rows than keep its carried text within this, unless a single row is larger.
pub const CARRIED_BYTES: u64 = 2 << 20;
/// The start of the keys that this project writes into the metadata of its outputs.
const OWN_KEYS: &str = "eigenstream.";

/// The shape of headerless binary: little-endian rows, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawLayout {
    /// The type of every value.
    pub number_type: NumberType,
    /// The values in a row.
    pub width: usize,
}

/// How rows are grouped. The sums of a pass depend on these, so they must not follow the threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Blocks have a multiple of this many rows, but for the last of a partition.
    pub step_rows: usize,
    /// The most rows in a block; a multiple of `step_rows`.
    pub max_block_rows: usize,
    /// About the rows in a partition, where the format lets us choose.
    pub partition_rows: u64,
}

/// The memory of one reader, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// What it can't work without.
    pub least: u64,
    /// What it uses when it may. With less, it decodes some pages more than once.
    pub ample: u64,
    /// What all readers need once, and what opening the file took.
    pub once: u64,
    /// What each partition holds while it waits for a reader.
    pub queued: u64,
    /// About the carried bytes in a row.
    pub carried_row: u64,
    /// What the largest block would take as float64, for callers that copy it.
    pub widened_block: u64,
}

impl Footprint {
    fn fixed(bytes: u64) -> Self {
        Self { least: bytes, ample: bytes, ..Self::default() }
    }

    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            least: self.least.max(other.least),
            ample: self.ample.max(other.ample),
            once: self.once.max(other.once),
            queued: self.queued.max(other.queued),
            carried_row: self.carried_row.max(other.carried_row),
            widened_block: self.widened_block.max(other.widened_block),
        }
    }
}

/// What one reader keeps from partition to partition.
#[derive(Debug)]
pub struct Buffers {
    spare: u64,
    pages: parquet::PageBuffers,
}

impl Buffers {
    /// Buffers for a reader that may use `spare` bytes beyond [`Footprint::least`].
    pub fn new(spare: u64) -> Self {
        Self { spare, pages: parquet::PageBuffers::default() }
    }
}

/// Some rows.
#[derive(Debug)]
pub struct Batch<'a> {
    /// The features.
    pub block: Block<'a>,
    /// The other columns that were asked for.
    pub carried: Vec<ArrayRef>,
}

pub(crate) type Sink<'a> = dyn FnMut(Batch<'_>) -> Result<(), Problem> + 'a;

/// What to read of one file.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub file: &'a str,
    pub schema: &'a Schema,
    pub binding: &'a Binding,
    pub sizes: Sizes,
    pub keep_empty_rows: bool,
    /// More text that stands for a missing value.
    pub markers: &'a [String],
    /// As in [`Table::listed_per_row`].
    pub listed_per_row: Option<f64>,
    /// With the rows of the files before this one.
    pub sample: Option<(Sample, u64)>,
}

impl<'a> Request<'a> {
    /// The bytes of a row's features, at the size of the largest.
    pub fn row_bytes(&self) -> usize {
        let dense =
            self.binding.width * self.binding.types(self.schema).map(NumberType::size).max().unwrap_or(8);
        // Rows differ in length, so there is room for twice the mean.
        self.listed_per_row.map_or(dense, |listed| dense.min(24 * listed as usize + 24))
    }

    /// The rows of a block of about `bytes`.
    pub fn block_rows(&self, bytes: usize) -> usize {
        let Sizes { step_rows, max_block_rows, .. } = self.sizes;
        ((bytes / self.row_bytes() / step_rows).max(1) * step_rows).min(max_block_rows)
    }

    /// The bytes of a partition that holds them, where a row takes `stored_row`. Each gets a state of its
    /// own, so wide rows take more to pay for it.
    pub fn piece_bytes(&self, stored_row: usize) -> usize {
        let wanted = (40 * self.binding.width.saturating_pow(2).min(1 << 20)).clamp(2 << 20, 32 << 20);
        wanted.min((self.sizes.partition_rows as usize).saturating_mul(stored_row.max(1)))
    }

    /// The partitions of a stretch of `rows` from the file's `first_row` on, of at least `least` rows each.
    /// Under a sample they shrink to its runs, of which those within `grain` rows are read as one.
    pub fn split(
        &self,
        first_row: u64,
        rows: u64,
        least: u64,
        grain: u64,
    ) -> impl Iterator<Item = Range<u64>> + Send + use<> {
        let sample = self.sample;
        split_rows(rows, least, self.sizes.step_rows).flat_map(move |whole| {
            let Some((sample, before)) = sample else { return vec![whole] };
            let (origin, mut parts) = (before + first_row, Vec::<Range<u64>>::new());
            for run in sample.runs_within(origin + whole.start..origin + whole.end) {
                match parts.last_mut() {
                    Some(last) if run.start - origin - last.end <= grain => last.end = run.end - origin,
                    _ => parts.push(run.start - origin..run.end - origin),
                }
            }
            parts
        })
    }

    pub fn origin(&self, first_row: u64) -> Origin<'a> {
        Origin { file: Some(self.file), rows: RowNumbers::From(first_row) }
    }
}

pub(crate) type Pieces<'a> = Box<dyn Iterator<Item = Result<Piece<'a>, Problem>> + Send + 'a>;

/// A partition, as its format makes it.
pub(crate) struct Piece<'a> {
    pub rows: Option<u64>,
    pub stored_bytes: u64,
    pub part: Box<dyn Part + 'a>,
}

pub(crate) trait Part: Send {
    fn read(self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem>;

    /// About where its bytes lie in the file, unless it holds them.
    fn ranges(&self) -> Vec<Range<u64>> {
        Vec::new()
    }

    /// What no later partition needs, once this one is read.
    fn spent(&self) -> Vec<Range<u64>> {
        self.ranges()
    }

    fn held_bytes(&self) -> u64 {
        0
    }
}

/// One open file.
pub(crate) trait Table: Send + Sync {
    /// The extension of the output format that is most like this one.
    fn extension(&self) -> &'static str;

    /// The number of rows, where the file states it.
    fn rows(&self) -> Option<u64>;

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem>;

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem>;

    /// Whether it is made of lines, so that the options for text apply to it.
    fn is_text(&self) -> bool {
        false
    }

    /// The value under `key` in the file's own metadata. Only this project's keys are kept.
    fn metadata(&self, _key: &str) -> Option<&str> {
        None
    }

    /// The mean number of cells that a row lists, where rows may be sparse.
    fn listed_per_row(&self, _: &Schema, _: &Binding) -> Option<f64> {
        None
    }

    /// Whether its partitions come from [`Request::split`], so that a sample need not read them all.
    fn can_skip(&self) -> bool {
        false
    }

    /// Whether its rows have to be parsed or inflated by one thread, though it states their number.
    fn is_slow(&self) -> bool {
        false
    }

    /// The place and the type of the rows, if they lie one after another and are all features.
    fn plain_rows(&self, _: &Binding) -> Option<(&Object, u64, NumberType)> {
        None
    }

    /// Ranks the files whose `footprint` is costly to find; 0 where it is cheap.
    fn bulk(&self, _: &Binding) -> u64 {
        0
    }

    /// The length of the first vector in the column at `place`.
    fn vector_width(&self, _place: usize) -> Result<Option<usize>, Problem> {
        Ok(None)
    }

    /// The memory that it holds while open.
    fn resident_bytes(&self) -> u64 {
        0
    }

    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(crate) type Opened = (Schema, Box<dyn Table>);
type Opener = fn(Stream) -> Result<Opened, Problem>;

/// Cuts `rows` into nearly equal ranges of at least `least` rows. A small count is a power of two,
/// which shares out evenly over threads.
fn split_rows(rows: u64, least: u64, step: usize) -> impl Iterator<Item = Range<u64>> + Send {
    let count = (rows / least.max(1)).max(1);
    let count = if count < 32 { 1 << count.ilog2() } else { count };
    let len = rows.div_ceil(count).max(1).next_multiple_of(step as u64);
    (0..rows.div_ceil(len)).map(move |index| index * len..rows.min((index + 1) * len))
}

/// The first bytes decide, and the extension only for formats that have no signature.
pub(crate) fn open(stream: Stream, path: &Path, options: &OpenOptions) -> Result<Opened, Problem> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut head = stream.head(8)?;
    let mut stream = stream;
    // Raw values can spell a two-byte signature by chance.
    if options.raw.is_none() || name.ends_with(".gz") || name.ends_with(".zst") {
        let codec = [
            (&b"\x1f\x8b\x08"[..], Codec::Gzip),
            (b"\x28\xb5\x2f\xfd", Codec::Zstd),
            (b"\x50\x2a\x4d\x18", Codec::Zstd),
        ];
        if let Some((_, codec)) = codec.into_iter().find(|(signature, _)| head.starts_with(signature)) {
            stream = stream.with_codec(codec);
            head = stream.head(8)?;
        }
    }
    let extension = name
        .trim_end_matches(".gz")
        .trim_end_matches(".zst")
        .rsplit_once('.')
        .map_or("", |(_, extension)| extension);
    let signed: [(&[u8], &str, Opener); 3] = [
        (npy::SIGNATURE, ".npy", npy::open),
        (b"PAR1", "Parquet", parquet::open),
        (b"ARROW1", "Arrow", ipc::open),
    ];
    let signed = signed.into_iter().find(|(signature, ..)| head.starts_with(signature));
    let unsupported = |what: &str| Err(Problem::Unsupported(what.into()));
    let is_bzip2 = matches!(
        head[..],
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&'] | [b'B', b'Z', b'h', _, 0x17, 0x72, ..]
    );
    for (is_it, codec, tool) in
        [(is_bzip2, "bzip2", "bzcat"), (head.starts_with(b"\xfd7zXZ\0"), "xz", "xzcat")]
    {
        if is_it {
            return unsupported(&format!(
                "it is compressed with {codec}, and only gzip and zstd are read; unpack it, or pipe it in through {tool}"
            ));
        }
    }
    match (signed, options.raw, vectors::Kind::of(extension)) {
        (Some((_, format, _)), Some(_), _) => unsupported(&format!(
            "this is a {format} file, which states its own type and shape; leave out --raw"
        )),
        (Some((.., open)), None, _) => open(stream),
        (None, Some(_), Some(_)) => {
            unsupported(&format!("a .{extension} file states its own shape; leave out --raw"))
        }
        (None, Some(layout), None) => matrix::open_raw(stream, layout),
        (None, None, Some(kind)) => vectors::open(stream, kind),
        _ if ipc::starts_a_stream(&head) => ipc::open(stream),
        _ if head.starts_with(b"PARE") && head.iter().any(|byte| !byte.is_ascii_graphic()) => {
            unsupported("encrypted Parquet is not supported")
        }
        _ if head.starts_with(b"PK\x03\x04") && !["xlsx", "xlsm", "ods"].contains(&extension) => {
            npz::open(&stream)
        }
        _ if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xd0\xcf\x11\xe0") => {
            Err(npz::not_a_matrix())
        }
        _ if ["parquet", "pq", "npy", "npz", "arrow", "arrows", "feather", "ipc"].contains(&extension) => {
            Err(Problem::damaged(format!("it does not start as a .{extension} file does")))
        }
        _ if ["bin", "raw"].contains(&extension) => Err(text::not_text()),
        _ => open_text(stream, extension, &options.text),
    }
}

fn open_text(stream: Stream, extension: &str, options: &TextOptions) -> Result<Opened, Problem> {
    text::refuse_matrix_market(&stream, options)?;
    if ["libsvm", "svm", "svmlight"].contains(&extension)
        || (options.delimiter.is_none() && text::libsvm::is_libsvm(&stream, options)?)
    {
        text::libsvm::open(stream, options)
    } else if options.width.is_some() {
        Err(Problem::Unsupported("--width needs --raw TYPE, unless the input is libsvm text".into()))
    } else {
        text::open(stream, options)
    }
}
