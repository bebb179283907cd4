//! Reading some rows of one row group.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use arrow_array::RecordBatch;
use eigenstream_block::{Block, Values};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader};
use rayon::prelude::*;

use super::buffers::ColumnBuffers;
use super::column::{Bookmark, Column};
use super::cursor::Cursor;
use super::file::{PAGE_BYTES, Parquet};
use super::footer::{Group, load_metadata};
use super::header::{PageHeader, PageKind};
use super::page_sizes::{PAGES_PROBED, PageSizes};
use super::types::with_int128_order;
use super::widths::widest_row;
use crate::columns::Binding;
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::arrow::Numbers;
use crate::format::table::{Batch, Buffers, CARRIED_BYTES, Part, Request, Sink};
use crate::lock::lock;
use crate::storage::Ranges;

/// A block stays in the second-level cache from decoding to packing.
pub(super) const BLOCK_BYTES: usize = 256 << 10;
/// The most threads that decode the columns of one slab.
pub(super) const DECODERS: usize = 8;
/// A reader whose open pages take this much gets them in one allocation.
const MANY_PAGE_BYTES: u64 = 16 << 20;

#[derive(Debug, Default)]
struct PageBuffers {
    columns: Vec<ColumnBuffers>,
    /// A page as it is stored, for each decoder.
    scratches: [Vec<u8>; DECODERS],
}

/// Who decodes which column of a row group. Both lists are in file order.
pub(super) struct GroupPlan {
    pub direct: Vec<usize>,
    pub by_arrow: Vec<usize>,
    /// For each direct column, pages that earlier partitions found, so that none walks far.
    bookmarks: Vec<Mutex<Vec<Bookmark>>>,
    /// The most bytes of the carried values of a row, once a partition has measured them.
    widest_row: OnceLock<u64>,
}

/// A list is direct only if its count of levels allows that every row is a whole vector.
pub(super) fn is_direct(file: &Parquet, group: &Group, binding: &Binding, place: usize) -> bool {
    let root = &file.footer.roots[place];
    root.leaf.is_some_and(|leaf| {
        let chunk = &group.chunks[root.chunks.start];
        chunk.is_direct && (!leaf.is_list || chunk.levels == group.rows * binding.width as u64)
    })
}

impl GroupPlan {
    pub fn new(file: &Parquet, group: &Group, binding: &Binding) -> Self {
        let numeric = binding.features.iter().chain(&binding.weights);
        let (mut direct, mut by_arrow): (Vec<usize>, Vec<usize>) =
            numeric.partition(|&&place| is_direct(file, group, binding, place));
        by_arrow.extend(&binding.carried);
        for places in [&mut direct, &mut by_arrow] {
            places.sort_unstable();
            places.dedup();
        }
        Self {
            bookmarks: direct.iter().map(|_| Mutex::default()).collect(),
            direct,
            by_arrow,
            widest_row: OnceLock::new(),
        }
    }
}

pub(super) struct GroupPart<'a> {
    pub file: &'a Parquet,
    pub request: Request<'a>,
    pub index: usize,
    pub plan: Arc<GroupPlan>,
    pub metadata: Arc<OnceLock<ArrowReaderMetadata>>,
    /// The rows to read, counted from the row group's first.
    pub rows: Range<u64>,
}

impl GroupPart<'_> {
    fn group(&self) -> &Group {
        &self.file.footer.groups[self.index]
    }

    fn ranges_of(&self, rows: &Range<u64>) -> Vec<Range<u64>> {
        let group = self.group();
        let mut wanted = Vec::<Range<u64>>::new();
        // Remote columns are fetched side by side, as they are read, from their dictionaries to a page's end.
        let (rows, beyond, longest) = if self.file.object.is_remote() {
            (&(0..rows.end), PAGE_BYTES as u64, 1 << 20)
        } else {
            (rows, 0, u64::MAX)
        };
        for chunk in self.file.chunks(group, &self.request.binding.projection()) {
            // Rows are taken to be spread evenly over a chunk's bytes.
            let at = |row: u64| {
                chunk.start
                    + (u128::from(chunk.end - chunk.start) * u128::from(row) / u128::from(group.rows)) as u64
            };
            let end = (at(rows.end) + beyond).min(chunk.end);
            match wanted.last_mut() {
                Some(last)
                    if (last.end..last.end + 4096).contains(&at(rows.start))
                        && end - last.start <= longest =>
                {
                    last.end = end
                }
                _ => wanted.push(at(rows.start)..end),
            }
        }
        wanted
    }

    /// A direct column, and the page that holds the partition's first row.
    fn locate<'a>(&'a self, ranges: &'a Ranges, direct: usize) -> Result<(Column<'a>, Bookmark), Problem> {
        let place = self.plan.direct[direct];
        let group = self.group();
        let root = &self.file.footer.roots[place];
        let leaf = root.leaf.as_ref().expect("a direct column has a leaf");
        let width = if leaf.is_list { self.request.binding.width } else { 1 };
        let name = &self.request.schema.columns[place].name;
        let column = Column {
            ranges,
            chunk: &group.chunks[root.chunks.start],
            leaf,
            name,
            width,
            first_row: group.first_row,
        };
        let level = self.rows.start * width as u64;
        if level == 0 {
            return Ok((column, column.start()));
        }
        let mut known = lock(&self.plan.bookmarks[direct]);
        let before = known.partition_point(|bookmark| bookmark.level <= level);
        let (found, _) =
            column.find_page(before.checked_sub(1).map_or(column.start(), |index| known[index]), level)?;
        known.insert(before, found);
        Ok((column, found))
    }

    /// The first buffers of a reader that may hold so many `spare` bytes. There are none if it had better make each as it
    /// needs it.
    fn first_buffers(&self, ranges: &Ranges, spare: u64) -> Result<Vec<ColumnBuffers>, Problem> {
        let bytes = self.file.bytes(self.group(), &self.plan.direct);
        // Each preview of a remote page is a request.
        if self.file.object.is_remote() || bytes.min(spare) < MANY_PAGE_BYTES {
            return Ok(Vec::new());
        }
        let mut lengths = Vec::new();
        for chunk in self.file.chunks(self.group(), &self.plan.direct) {
            let sizes = PageSizes::probe(ranges, chunk, PAGES_PROBED)?;
            // Plain pages take the dictionary's place. All of a huge page is resident, so most of the sizes' margin is left out.
            lengths
                .push([sizes.dictionary.max(sizes.plain), sizes.indices].map(|len| len as usize * 20 / 21));
        }
        let held = lengths.as_flattened().iter().sum::<usize>() as u64;
        let is_worth_it = (MANY_PAGE_BYTES..=spare).contains(&held);
        Ok(if is_worth_it { ColumnBuffers::in_one_allocation(&lengths) } else { Vec::new() })
    }

    fn metadata(&self, ranges: &Arc<Ranges>) -> Result<&ArrowReaderMetadata, Problem> {
        match self.metadata.get() {
            Some(metadata) => Ok(metadata),
            None => load_metadata(ranges).map(|loaded| self.metadata.get_or_init(|| loaded)),
        }
    }

    /// The rows of a block, which are fewer than usual where the carried values are long.
    fn block_rows(&self, ranges: &Arc<Ranges>) -> Result<usize, Problem> {
        let group = self.group();
        let mut widest = self.plan.widest_row.get().copied();
        if widest.is_none() {
            let leaves = self
                .request
                .binding
                .carried
                .iter()
                .flat_map(|&place| self.file.footer.roots[place].chunks.clone());
            for leaf in leaves {
                let stated = self.metadata(ranges)?.metadata().row_group(group.index).column(leaf);
                let more = widest_row(
                    ranges,
                    (&group.chunks[leaf], stated),
                    group.rows,
                    self.file.object.is_remote(),
                )?;
                widest = Some(widest.unwrap_or(0).saturating_add(more));
            }
        }
        let most = CARRIED_BYTES.checked_div(*self.plan.widest_row.get_or_init(|| widest.unwrap_or(0)));
        Ok(self.request.block_rows(BLOCK_BYTES).min(most.map_or(usize::MAX, |most| most.max(1) as usize)))
    }

    fn arrow_reader(
        &self,
        ranges: &Arc<Ranges>,
        batch_rows: usize,
    ) -> Result<Option<ParquetRecordBatchReader>, Problem> {
        if self.plan.by_arrow.is_empty() {
            return Ok(None);
        }
        // The library allocates for a dictionary's claimed length before it looks at the bytes.
        for chunk in self.file.chunks(self.group(), &self.plan.by_arrow) {
            let first = PageHeader::read(ranges, chunk.start, chunk.end)?;
            if first.kind == PageKind::Dictionary
                && first.count / 8 > first.len.min(chunk.uncompressed as usize)
            {
                return Err(Problem::damaged("a dictionary claims more values than it has bytes for"));
            }
        }

        let builder = self
            .file
            .arrow_reader(ranges.clone(), self.metadata(ranges)?, &self.plan.by_arrow)
            .with_row_groups(vec![self.group().index]);
        let builder = builder
            .with_offset(self.rows.start as usize)
            .with_limit((self.rows.end - self.rows.start) as usize);
        catch_panic(|| Ok(Some(builder.with_batch_size(batch_rows).build()?)))
    }

    /// The Arrow reader's `batch`, with the true values of any 128-bit integers.
    fn mended(&self, batch: RecordBatch) -> Result<RecordBatch, Problem> {
        let footer = &self.file.footer;
        if footer.int128_leaves.is_empty() {
            return Ok(batch);
        }
        let mut columns = Vec::new();
        for (column, &place) in batch.columns().iter().zip(&self.plan.by_arrow) {
            let mut leaf = footer.roots[place].chunks.start;
            columns.push(with_int128_order(column.clone(), &mut leaf, &footer.int128_leaves)?);
        }
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    }

    /// Hands on `rows` of what the cursors last read, beside the Arrow reader's `batch`.
    fn emit(
        &self,
        cursors: &[Cursor<'_>],
        rows: Range<usize>,
        batch: Option<RecordBatch>,
        row: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Problem> {
        let binding = self.request.binding;
        let first_row = self.group().first_row + row;
        let array = |place: &usize| {
            let batch = batch.as_ref().expect("the Arrow reader has these columns");
            batch.column(self.plan.by_arrow.partition_point(|other| other < place))
        };
        let is_vector = |place: &usize| binding.is_vector && *place == binding.features[0];
        let numeric = || binding.features.iter().chain(&binding.weights);
        let convert = |place: &usize| match is_vector(place) {
            true => Numbers::of_vectors(
                array(place),
                binding.width,
                &self.request.schema.columns[*place].name,
                first_row,
            ),
            false => Numbers::of(array(place)),
        };
        let indirect =
            numeric().filter(|place| batch.is_some() && self.plan.direct.binary_search(place).is_err());
        let converted = indirect.map(convert).collect::<Result<Vec<_>, _>>()?;
        let (first_converted, mut converted) = (converted.first(), converted.iter());
        let values = |place: &usize| match self.plan.direct.binary_search(place) {
            Ok(direct) => {
                let width = if is_vector(place) { binding.width } else { 1 };
                cursors[direct].values().slice(rows.start * width..rows.end * width)
            }
            Err(_) => converted.next().expect("each indirect column was converted").values(),
        };
        let mut values: Vec<Values<'_>> = numeric().map(values).collect();
        let weights = binding.weights.and_then(|_| values.pop());
        let block = match first_converted {
            _ if !binding.is_vector => Block::from_columns(&values),
            Some(vectors) if !self.plan.direct.contains(&binding.features[0]) => vectors.block(binding.width),
            _ => Block::from_rows(values[0], binding.width),
        };
        let carried = binding.carried.iter().map(|place| array(place).clone()).collect();
        sink(Batch {
            block: block.with_weights(weights).with_origin(self.request.origin(first_row)),
            carried,
        })
    }
}

/// Reads a block from each cursor with its page kept open, unless that passes `allowance`.
fn read_held(
    cursors: &mut [Cursor<'_>],
    rows: usize,
    scratches: &mut [Vec<u8>; DECODERS],
    allowance: u64,
) -> Result<bool, Problem> {
    let several = cursors.len() > 1;
    let held = AtomicU64::new(cursors.iter().map(|cursor| cursor.buffers.bytes()).sum());
    let read = |(cursors, scratch): (&mut [Cursor<'_>], &mut Vec<u8>)| {
        for cursor in cursors {
            let before = cursor.buffers.bytes();
            cursor.read(rows, scratch, false)?;
            let growth = cursor.buffers.bytes().wrapping_sub(before);
            if several && growth != 0 && held.fetch_add(growth, Relaxed).wrapping_add(growth) > allowance {
                return Ok(false);
            }
        }
        Ok(true)
    };
    // Loading pages is most of the work, so idle threads share the blocks at which many columns turn theirs.
    if rayon::current_thread_index().is_none()
        || cursors.iter().filter(|cursor| cursor.needs_page(rows)).count() < DECODERS
    {
        return read((cursors, &mut scratches[0]));
    }
    let shares = cursors.par_chunks_mut(cursors.len().div_ceil(DECODERS)).zip(scratches);
    let outcomes: Vec<Result<bool, Problem>> = shares.with_max_len(1).map(read).collect();
    outcomes.into_iter().try_fold(true, |all, outcome| Ok(all & outcome?))
}

/// Reads many blocks from each cursor, with only a few pages open at a time.
fn read_slab(cursors: &mut [Cursor<'_>], rows: usize) -> Result<(), Problem> {
    let share = cursors.len().div_ceil(DECODERS);
    let read = |cursors: &mut [Cursor<'_>]| {
        let mut scratch = Vec::new();
        cursors.iter_mut().try_for_each(|cursor| cursor.read(rows, &mut scratch, true))
    };
    cursors.par_chunks_mut(share).map(read).collect::<Vec<_>>().into_iter().collect()
}

impl Part for GroupPart<'_> {
    fn read(self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let ranges = Arc::new(self.file.object.open()?);
        let block_rows = self.block_rows(&ranges)?;
        let starts = (0..self.plan.direct.len())
            .map(|direct| self.locate(&ranges, direct))
            .collect::<Result<Vec<_>, _>>()?;
        let mut spare = std::mem::take(&mut buffers.of_format::<PageBuffers>().columns);
        if spare.is_empty() {
            spare = self.first_buffers(&ranges, buffers.spare)?;
        }
        let mut spare = spare.into_iter();
        let cursor = |&(column, bookmark)| {
            Cursor::new(column, bookmark, self.rows.start, spare.next().unwrap_or_default())
        };
        let mut cursors: Vec<Cursor<'_>> = starts.iter().map(cursor).collect();
        drop(spare);
        let mut arrow = self.arrow_reader(&ranges, block_rows)?;

        // Slabs are whole blocks, so the blocks and the sums are the same under any allowance.
        let block_bytes = (block_rows * self.request.row_bytes()) as u64;
        let allowance = buffers.spare + block_bytes;
        let mut row = self.rows.start;
        let mut slab_rows = None;
        while row < self.rows.end {
            let rows = (self.rows.end - row).min(slab_rows.unwrap_or(block_rows as u64)) as usize;
            if slab_rows.is_some() {
                read_slab(&mut cursors, rows)?;
            } else if !read_held(
                &mut cursors,
                rows,
                &mut buffers.of_format::<PageBuffers>().scratches,
                allowance,
            )? {
                for (cursor, (_, bookmark)) in cursors.iter_mut().zip(&starts) {
                    cursor.rewind(*bookmark, row);
                }
                slab_rows = Some((allowance * 15 / 16 / block_bytes).max(1) * block_rows as u64);
                continue;
            }
            for start in (0..rows).step_by(block_rows) {
                let within = start..rows.min(start + block_rows);
                let next = |reader: &mut ParquetRecordBatchReader| {
                    let batch = catch_panic(|| Ok(reader.next().transpose()?))?
                        .filter(|batch| batch.num_rows() == within.len());
                    self.mended(
                        batch
                            .ok_or_else(|| Problem::damaged("a column has fewer rows than its row group"))?,
                    )
                };
                let batch = arrow.as_mut().map(next).transpose()?;
                self.emit(&cursors, within, batch, row + start as u64, sink)?;
            }
            row += rows as u64;
        }
        if slab_rows.is_none() {
            buffers.of_format::<PageBuffers>().columns =
                cursors.into_iter().map(|cursor| cursor.buffers).collect();
        }
        Ok(())
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        self.ranges_of(&self.rows)
    }

    fn spent(&self) -> Vec<Range<u64>> {
        if self.rows.end == self.group().rows || self.file.object.is_remote() {
            self.ranges_of(&(0..self.rows.end))
        } else {
            Vec::new()
        }
    }
}
