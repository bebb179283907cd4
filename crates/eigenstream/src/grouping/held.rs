//! Rows of many groups, held until each group has enough of them to be worth a call of a kernel.

use eigenstream_block::{
    Block, CACHE_LINE, Layout, Number, NumberType, Origin, RowLog, RowNumbers, Sparse, SparseRows, Values,
    prefetch_run, with_number,
};
use eigenstream_block::{LabelBuffer, Labels};

use super::holding::Holding;
use super::key::{GroupKey, KeyTable};
use crate::error::Result;

/// The rows that are turned from columns to rows at a time, in the nearest cache.
const TILE_ROWS: usize = 32;
/// The processor's own prefetcher takes over after so many lines.
const MOST_LINES: usize = 8;
/// What a bucket and its key take without any row.
const BUCKET_BYTES: u64 = 320;

/// One row after another.
#[derive(Clone)]
enum Cells {
    Single(Vec<f32>),
    Double(Vec<f64>),
    Sparse(SparseRows, NumberType),
}

/// The rows of one group.
struct Bucket {
    cells: Cells,
    /// The place of each among all rows that are held.
    rows: Vec<u32>,
    /// Whether its cells are kept, which is settled when its first row comes.
    is_wanted: bool,
}

pub(crate) struct HeldRows {
    width: usize,
    /// What a new bucket starts from.
    no_cells: Cells,
    /// One for each of the keys. Both outlast their rows, since the next rows mostly have the same keys.
    buckets: Vec<Bucket>,
    keys: KeyTable,
    /// The buckets that have rows, in the order of their first.
    filled: Vec<u32>,
    bytes: u64,
    /// The most bytes that it has held.
    largest: u64,
    weights: Vec<f64>,
    log: RowLog,
    facts: LabelBuffer,
}

/// Some held rows of one group.
pub(crate) struct GroupRows<'a> {
    pub key: &'a GroupKey,
    pub block: Block<'a>,
    /// The place of each among the held rows.
    pub rows: &'a [u32],
    log: &'a RowLog,
}

impl<'a> GroupRows<'a> {
    /// The same rows as blocks of up to so many.
    pub fn blocks_of(&self, most: usize) -> impl Iterator<Item = Block<'a>> {
        let (width, all) = (self.block.width(), self.block.rows());
        (0..all).step_by(most).map(move |first| {
            let rows = first..all.min(first + most);
            let part = match self.block.layout() {
                Layout::Rows(values) => {
                    Block::from_rows(values.slice(rows.start * width..rows.end * width), width)
                }
                Layout::Sparse(sparse) => Block::from_sparse(
                    Sparse { starts: &sparse.starts[rows.start..=rows.end], ..sparse },
                    width,
                ),
                _ => unreachable!("rows are held one after another"),
            };
            let origin = Origin { file: None, rows: RowNumbers::Logged(self.log, &self.rows[rows.clone()]) };
            let facts = self
                .block
                .side()
                .facts
                .map(|all| Labels { offsets: &all.offsets[rows.start..=rows.end], ..all });
            part.with_weights(self.block.weights().map(|weights| weights.slice(rows)))
                .with_facts(facts)
                .with_origin(origin)
        })
    }
}

/// Fills a `tile` with the rows of a `block` from `first` on.
fn read_tile<T: Copy>(block: &Block<'_>, first: usize, tile: &mut [T], convert: impl Fn(f64) -> T) {
    let width = block.width();
    let rows = first..first + tile.len() / block.width();
    match block.layout() {
        Layout::Rows(values) => with_number!(values.number_type(), N => {
        for (row, to) in rows.zip(tile.chunks_exact_mut(width)) {
        let from = values.slice(row * block.stride()..row * block.stride() + width).bytes();
        for (to, bytes) in to.iter_mut().zip(from.as_chunks::<{ size_of::<N>() }>().0) {
        *to = convert(N::read(bytes).to_f64());
        }
        }
        }),
        Layout::Columns(columns) => {
            for (column, values) in columns.iter().enumerate() {
                with_number!(values.number_type(), N => {
                let from = &values.bytes().as_chunks::<{ size_of::<N>() }>().0[rows.clone()];
                prefetch_run(from.as_ptr_range().end, from.len());
                for (to, bytes) in tile.chunks_exact_mut(width).zip(from) {
                to[column] = convert(N::read(bytes).to_f64());
                }
                })
            }
        }
        Layout::Calls(_) => {
            for (row, to) in rows.zip(tile.chunks_exact_mut(width)) {
                for (column, to) in to.iter_mut().enumerate() {
                    *to = convert(block.get(row, column));
                }
            }
        }
        Layout::Sparse(sparse) => {
            tile.fill(convert(0.0));
            for (row, to) in rows.zip(tile.chunks_exact_mut(width)) {
                for (column, value) in sparse.cells(row) {
                    to[column] = convert(value);
                }
            }
        }
    }
}

/// Appends each row of a dense `block` to the `cells` of its bucket, which is among the `numbers`.
fn deal<T: Copy + Default>(
    block: &Block<'_>,
    (buckets, numbers): (&mut [Bucket], &[u32]),
    cells: impl Fn(&mut Cells) -> &mut Vec<T>,
    convert: impl Fn(f64) -> T + Copy,
) {
    let width = block.width();
    let mut tile = vec![T::default(); TILE_ROWS.min(block.rows()) * block.width()];
    for (first, numbers) in (0..).step_by(TILE_ROWS).zip(numbers.chunks(TILE_ROWS)) {
        // The ends of the buckets lie far apart, so they are fetched while the tile is made.
        for &number in numbers {
            let end = cells(&mut buckets[number as usize].cells).as_ptr_range().end;
            prefetch_run(end, width.min(MOST_LINES * CACHE_LINE / size_of::<T>()));
        }
        read_tile(block, first, &mut tile[..numbers.len() * width], convert);
        for (&number, row) in numbers.iter().zip(tile.chunks_exact(width)) {
            if let Bucket { cells: held, is_wanted: true, .. } = &mut buckets[number as usize] {
                let held = cells(held);
                // Doubling could leave half of the memory unused.
                if held.capacity() < held.len() + width {
                    held.reserve_exact(width.max(held.len() / 3));
                }
                held.extend_from_slice(row);
            }
        }
    }
}

impl Cells {
    fn singles(&mut self) -> &mut Vec<f32> {
        if let Self::Single(cells) = self { cells } else { unreachable!("all buckets have one layout") }
    }

    fn doubles(&mut self) -> &mut Vec<f64> {
        if let Self::Double(cells) = self { cells } else { unreachable!("all buckets have one layout") }
    }

    fn capacity_bytes(&self) -> usize {
        match self {
            Self::Single(cells) => 4 * cells.capacity(),
            Self::Double(cells) => 8 * cells.capacity(),
            Self::Sparse(rows, _) => 12 * rows.values.capacity(),
        }
    }

    fn clear(&mut self) {
        match self {
            Self::Single(cells) => cells.clear(),
            Self::Double(cells) => cells.clear(),
            Self::Sparse(rows, _) => rows.clear(),
        }
    }

    fn block(&self, width: usize) -> Block<'_> {
        match self {
            Self::Single(cells) => Block::from_rows(Values::of(cells), width),
            Self::Double(cells) => Block::from_rows(Values::of(cells), width),
            Self::Sparse(rows, number_type) => rows.block(width, *number_type),
        }
    }
}

impl HeldRows {
    pub fn new(Holding { width, is_sparse, is_single_precision, .. }: Holding) -> Self {
        let number_type = if is_single_precision { NumberType::F32 } else { NumberType::F64 };
        let no_cells = match (is_sparse, is_single_precision) {
            (true, _) => Cells::Sparse(SparseRows::default(), number_type),
            (false, true) => Cells::Single(Vec::new()),
            (false, false) => Cells::Double(Vec::new()),
        };
        Self {
            width,
            no_cells,
            buckets: Vec::new(),
            keys: KeyTable::default(),
            filled: Vec::new(),
            bytes: 0,
            largest: 0,
            weights: Vec::new(),
            log: RowLog::default(),
            facts: LabelBuffer::default(),
        }
    }

    /// About the bytes that the rows take, wanted or not.
    pub fn bytes(&self) -> u64 {
        self.bytes + BUCKET_BYTES * self.filled.len() as u64
    }

    pub fn rows(&self) -> usize {
        self.log.rows()
    }

    /// Holds the rows of the `wanted` groups in a `block`.
    pub fn push(&mut self, block: &Block<'_>, wanted: impl Fn(&GroupKey) -> bool) {
        let labels = block.side().groups.expect("the scan reads the keys");
        let numbers = Vec::from_iter((0..block.rows()).map(|row| self.keys.number_of(labels.get(row))));
        self.buckets.resize_with(self.keys.keys.len(), || Bucket {
            cells: self.no_cells.clone(),
            rows: Vec::new(),
            is_wanted: false,
        });
        for (&number, row) in numbers.iter().zip(self.log.rows() as u32..) {
            let bucket = &mut self.buckets[number as usize];
            if bucket.rows.is_empty() {
                bucket.is_wanted = wanted(&self.keys.keys[number as usize]);
                self.filled.push(number);
            }
            bucket.rows.push(row);
        }
        let buckets = &mut self.buckets[..];
        let cells = block.rows() * self.width;
        let cell_bytes = match (&self.no_cells, block.layout()) {
            (Cells::Single(_), _) => 4 * cells,
            (Cells::Double(_), _) => 8 * cells,
            (_, Layout::Sparse(sparse)) => 12 * sparse.span(0..block.rows()).len(),
            _ => 12 * cells,
        };
        match self.no_cells {
            Cells::Single(_) => deal(block, (buckets, &numbers), Cells::singles, |value| value as f32),
            Cells::Double(_) => deal(block, (buckets, &numbers), Cells::doubles, |value| value),
            Cells::Sparse(..) => {
                for (row, &number) in numbers.iter().enumerate() {
                    if let Bucket { cells: Cells::Sparse(rows, _), is_wanted: true, .. } =
                        &mut buckets[number as usize]
                    {
                        rows.push_row_of(block, row);
                    }
                }
            }
        }
        self.bytes += (cell_bytes + 40 * block.rows()) as u64;
        if let Some(weights) = block.weights() {
            weights.widen_into(&mut self.weights);
        }
        for row in 0..block.rows() {
            self.log.push(block.locate(row));
            if let Some(facts) = block.side().facts {
                self.facts.push(facts.get(row));
                self.bytes += 2 * facts.get(row).len() as u64;
            }
        }
    }

    /// Hands the rows of each wanted group to `visit`, in their order, and then forgets all rows.
    pub fn drain(&mut self, mut visit: impl FnMut(&GroupRows<'_>) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        let held = self.bytes();
        for number in self.filled.drain(..) {
            let Bucket { cells, rows, is_wanted } = &mut self.buckets[number as usize];
            if *is_wanted && outcome.is_ok() {
                let weights: Vec<f64> =
                    rows.iter().map_while(|&row| self.weights.get(row as usize).copied()).collect();
                let block =
                    cells.block(self.width).with_weights((!weights.is_empty()).then(|| Values::of(&weights)));
                let facts =
                    self.facts.any_labels().map(|all| all.of_rows(rows.iter().map(|&row| row as usize)));
                let block = block.with_facts(facts.as_ref().map(LabelBuffer::labels));
                let block =
                    block.with_origin(Origin { file: None, rows: RowNumbers::Logged(&self.log, rows) });
                outcome =
                    visit(&GroupRows { key: &self.keys.keys[number as usize], block, rows, log: &self.log });
            }
            cells.clear();
            rows.clear();
        }
        // Where the keys change from one stretch of rows to the next, the old buckets would pile up.
        self.largest = self.largest.max(held);
        let kept: u64 =
            self.buckets.iter().map(|bucket| BUCKET_BYTES + bucket.cells.capacity_bytes() as u64).sum();
        if kept > self.largest * 3 / 2 {
            (self.buckets, self.keys) = Default::default();
        }
        self.bytes = 0;
        self.weights.clear();
        self.facts.clear();
        self.log.clear();
        outcome
    }
}
