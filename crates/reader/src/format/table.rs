//! What every format provides: its partitions, their memory, and the rows of each.

use std::any::Any;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ArrayRef;
use eigenstream_block::{Block, NumberType, Origin, RowNumbers};

use crate::columns::{Annotations, Binding, Schema};
use crate::error::Problem;
use crate::options::OpenOptions;
use crate::sample::Sample;
use crate::storage::{Fingerprint, Object, Stream};
use crate::variants::Sifting;

/// A list of names must have fewer bytes, both as it is stored and as text.
pub(crate) const MAX_LIST: u64 = 1 << 30;

/// No codec shrinks anything further than this; zstd's limit is 32,768 to 1.
pub(super) const MAX_COMPRESSION: usize = 40_000;

/// A block has no more rows than keep its carried text within this, unless a single row is larger.
pub const CARRIED_BYTES: u64 = 2 << 20;

/// The start of the keys that this project writes into the metadata of its outputs.
pub(super) const OWN_KEYS: &str = "eigenstream.";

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
    /// What the largest block would take as float64, for callers that copy it. A format leaves it 0 unless it has a bound of its own.
    pub widened_block: u64,
}

impl Footprint {
    pub(crate) fn fixed(bytes: u64) -> Self {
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
    pub(crate) spare: u64,
    pub(crate) is_cancelled: Cancellation,
    kept: Option<Box<dyn Any + Send>>,
}

/// Tells a reader that works for long before it has rows whether they are still wanted.
#[derive(Clone)]
pub(crate) struct Cancellation(pub Arc<dyn Fn() -> bool + Send + Sync>);

impl std::fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Cancellation")
    }
}

impl Buffers {
    /// Buffers for a reader that may use `spare` bytes beyond [`Footprint::least`].
    pub fn new(spare: u64) -> Self {
        Self { spare, is_cancelled: Cancellation(Arc::new(|| false)), kept: None }
    }

    /// Lets a read fail with [`Problem::Stopped`] between two blocks too, once `is_cancelled` says so.
    pub fn with_cancellation(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_cancelled: Cancellation(Arc::new(is_cancelled)), ..self }
    }

    /// The buffers that a format left here, or new ones if the last partition was of another format.
    pub(crate) fn of_format<T: Any + Send + Default>(&mut self) -> &mut T {
        self.kept.take_if(|kept| !kept.is::<T>());
        self.kept.get_or_insert_with(|| Box::new(T::default())).downcast_mut().expect("it is of that type")
    }
}

/// Some consecutive rows, as a reader hands them on.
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
    /// The mean number of cells that a row lists, where rows may be sparse.
    pub listed_per_row: Option<f64>,
    /// Any sample, with the number of rows in the files before this one.
    pub sample: Option<(Sample, u64)>,
    /// The runs of rows that may pass the conditions, if others are known not to.
    pub runs: Option<&'a [Range<u64>]>,
}

impl<'a> Request<'a> {
    /// The bytes of a row's features, at the size of the largest.
    pub fn row_bytes(&self) -> usize {
        let largest = || self.binding.types(self.schema).map(NumberType::size).max().unwrap_or(8);
        let dense = self.binding.width * self.binding.value_bytes.get_or_init(largest);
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
            let origin = before + first_row;
            let runs = sample.runs_within(origin + whole.start..origin + whole.end);
            joined(runs.into_iter().map(|run| run.start - origin..run.end - origin), grain)
        })
    }

    /// The parts of some `rows` that may pass the conditions. Those within `grain` rows of each other are read as one.
    pub fn passing_parts(&self, rows: Range<u64>, grain: u64) -> Vec<Range<u64>> {
        let Some(runs) = self.runs else { return vec![rows] };
        let runs = runs[runs.partition_point(|run| run.end <= rows.start)..]
            .iter()
            .take_while(|run| run.start < rows.end);
        joined(runs.map(|run| run.start.max(rows.start)..run.end.min(rows.end)), grain)
    }

    pub fn origin(&self, first_row: u64) -> Origin<'a> {
        Origin { file: Some(self.file), rows: RowNumbers::From(first_row) }
    }
}

/// Some rising `runs`, with those that are within `grain` rows of each other as one.
fn joined(runs: impl Iterator<Item = Range<u64>>, grain: u64) -> Vec<Range<u64>> {
    let mut parts = Vec::<Range<u64>>::new();
    for run in runs {
        match parts.last_mut() {
            Some(last) if run.start - last.end <= grain => last.end = run.end,
            _ => parts.push(run),
        }
    }
    parts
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

/// What a file states of one column, for each of its row groups. An end that it does not state is null.
pub(crate) struct Statistics {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub has_nulls: Vec<bool>,
}

/// The dates of the rows of a field.
pub(crate) struct RowTimes {
    /// The place of their column.
    pub column: usize,
    /// Which member of an ensemble the field is. Other members have the same times.
    pub member: Option<String>,
}

/// One open file.
pub(crate) trait Table: Send + Sync {
    /// The extension of the output format that is most like this one.
    fn extension(&self) -> &'static str;

    /// The number of rows, where the file states it.
    fn rows(&self) -> Option<u64>;

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem>;

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem>;

    /// Those of the options for some formats only that apply to it.
    fn options(&self) -> &[&'static str] {
        &[]
    }

    /// Whether its cells are text, which has no types of its own.
    fn is_text(&self) -> bool {
        false
    }

    /// The number that a cell of a text file spells, which is NaN for a missing one.
    fn number_in(&self, cell: &str) -> Option<f64> {
        cell.trim().parse().ok()
    }

    /// The number of its row groups and the statistics of the columns at some places, if it keeps any.
    fn statistics(&self, _places: &[usize]) -> Result<Option<(usize, Vec<Statistics>)>, Problem> {
        Ok(None)
    }

    /// Leaves out the row groups that are not `wanted`. The rows of the others keep their numbers.
    fn skip_groups(&mut self, _wanted: &[bool]) {}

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

    /// Whether its rows can be read again even if they came through a pipe.
    fn is_repeatable(&self) -> bool {
        false
    }

    /// A way to read ranges of the features, if the file has a cheap one.
    fn column_ranges(&self, _: &Binding) -> Option<&dyn ColumnRanges> {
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

    /// Where the dates of its rows are, if each row is one time.
    fn times(&self) -> Option<&RowTimes> {
        None
    }

    /// The whole column at a `place`, if that is a coordinate of an array's rows.
    fn coordinate(&self, _place: usize) -> Result<Option<ArrayRef>, Problem> {
        Ok(None)
    }

    /// For some `rows`, the middle of the bounds of the times with this `name`, if those have bounds.
    fn middle_times(&self, _name: &str, _rows: Range<u64>) -> Option<Result<ArrayRef, Problem>> {
        None
    }

    /// Why the cell of a `row` at a `place` is missing, if the file holds a number there.
    fn cause_of_gap(&self, _row: u64, _place: usize) -> Option<String> {
        None
    }

    /// What it says of its rows and features, besides the matrix.
    fn annotations(&self) -> Option<&Annotations> {
        None
    }

    /// What stands for the versions of the further files that it has found in its folder.
    fn version(&self) -> Option<Fingerprint> {
        None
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

/// A file that is about to be opened.
pub(crate) struct Candidate<'a> {
    /// Its bytes, after any decompression.
    pub stream: Stream,
    pub path: &'a Path,
    /// Its first eight bytes.
    pub head: Vec<u8>,
    /// Its extension in lower case, without that of the compression.
    pub extension: &'a str,
    pub options: &'a OpenOptions,
    /// Those of the files that [`Format::companions`] named which are there, in that order.
    pub companions: &'a [Object],
    pub surroundings: &'a dyn Surroundings,
}

/// What genotypes need to know of the job that opens them.
pub(crate) trait Surroundings {
    /// The columns and row facts that the job names.
    fn named(&self) -> Vec<&str>;

    /// Starts to sift the variants of a `table`, which so far has just its people. There is no sifting if all are kept.
    fn start_sifting(
        &self,
        schema: &Schema,
        table: &mut dyn Table,
    ) -> Result<Option<Box<dyn Sifting<'_> + '_>>, Problem>;
}

/// How a format is recognised and opened.
pub(crate) struct Format {
    /// What a message calls its files.
    pub name: &'static str,
    pub holds: Holds,
    pub recognises: fn(&Candidate<'_>) -> bool,
    pub open: fn(Candidate<'_>) -> Result<Opened, Problem>,
    /// The other files that may belong to the file at a path, if that path is one of this format's. They
    /// are not read as tables of their own, and a change to any of them is a change to the file.
    pub companions: fn(&Path) -> Vec<PathBuf>,
}

impl Format {
    /// A format that keeps everything in one file.
    pub const fn new(
        name: &'static str,
        recognises: fn(&Candidate<'_>) -> bool,
        open: fn(Candidate<'_>) -> Result<Opened, Problem>,
    ) -> Self {
        Self { name, holds: Holds::Table, recognises, open, companions: |_| Vec::new() }
    }

    pub const fn holding(self, holds: Holds) -> Self {
        Self { holds, ..self }
    }
}

/// What a format's files hold. One with arrays applies the options for arrays itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    Table,
    OneArray,
    NamedArrays,
}

/// A file from which some columns of all rows can be read without the others.
pub(crate) trait ColumnRanges {
    /// Appends these `columns` among the features of a `binding`, of each row in turn.
    fn read_columns(
        &self,
        binding: &Binding,
        columns: Range<usize>,
        to: &mut Vec<f64>,
    ) -> Result<(), Problem>;
}

/// Cuts `rows` into nearly equal ranges of at least `least` rows. A small count is a power of two,
/// which shares out evenly over threads.
pub(super) fn split_rows(rows: u64, least: u64, step: usize) -> impl Iterator<Item = Range<u64>> + Send {
    let count = (rows / least.max(1)).max(1);
    let count = if count < 32 { 1 << count.ilog2() } else { count };
    let len = rows.div_ceil(count).max(1).next_multiple_of(step as u64);
    (0..rows.div_ceil(len)).map(move |index| index * len..rows.min((index + 1) * len))
}
