//! Fitting a transform's blocks, pieces and readers to the memory budget.

use std::cmp::Reverse;

use eigenstream_moments::{GapScorer, Projection, Projector};
use eigenstream_reader::{CARRIED_BYTES, Footprint, Sizes, Upload};

use crate::budget::{Budget, MemoryDemand, ThreadLayout, tiny_sizes};
use crate::error::Result;
use crate::model::Model;
use crate::output::encoding::format::Format;
use crate::output::encoding::format::{DICTIONARY_BYTES, MOST_DICTIONARIES};
use crate::preprocess::PreparedScan;
use crate::runtime::{NOMINAL_THREADS, Runtime};
use crate::scoring::ScoreType;

/// A block's results stay in the cache from the product to the copy.
const BLOCK_BYTES: usize = 1 << 20;
/// Whole register tiles, and enough of them to pay for a sweep over the model.
const STEP_ROWS: usize = 48;
/// Very long rows make do with fewer, so that a step stays within this.
const STEP_BYTES: usize = 16 << 20;
/// The results that are encoded together. In Parquet they are a row group, of which each column
/// should be worth its entry in the footer.
const USUAL_PIECE: u64 = 2 << 20;
const LEAST_PIECE: u64 = 256 << 10;
const ROW_GROUP: std::ops::RangeInclusive<u64> = 8 << 20..=64 << 20;
const COLUMN_CHUNK: u64 = 128 << 10;
/// What the Parquet writer keeps of each column of each row group, until it writes the footer.
const FOOTER_ENTRY: u64 = 700;
/// About the most that a task reads, and that it queues of its results.
const TASK_BYTES: u64 = 64 << 20;

/// What goes in and out for each row.
#[derive(Clone, Copy)]
pub(crate) struct OutputShape {
    pub inputs: usize,
    pub outputs: usize,
    /// The columns of the output, carried ones included.
    pub columns: usize,
    pub carried: usize,
    pub score_type: ScoreType,
    pub format: Format,
    pub outliers: bool,
    /// What a task keeps of its rows to judge the batch.
    pub watched_bytes: u64,
    /// The components by which gaps are estimated, if they are.
    pub estimated: Option<usize>,
    /// The bytes of the rows that a thread holds to sort them into groups; 0 without groups.
    pub held_bytes: u64,
    pub is_uploaded: bool,
}

pub(crate) struct Sizing {
    pub sizes: Sizes,
    pub piece_bytes: u64,
    pub layout: ThreadLayout,
    pub peak_bytes: u64,
    pub budget_bytes: u64,
}

impl OutputShape {
    /// The float64 values that the products give for a row.
    fn products(&self) -> usize {
        self.outputs + if self.outliers { 2 * self.inputs } else { 0 }
    }

    fn row_bytes(&self, reader: Footprint) -> u64 {
        (self.outputs * self.score_type.number_type().size()) as u64
            + reader.carried_row
            + if self.outliers { 48 } else { 0 }
    }

    /// A number takes up to 24 characters, and Parquet adds levels and headers.
    fn encoded(&self, bytes: u64) -> u64 {
        if self.format.is_text() {
            bytes * 24 / self.score_type.number_type().size() as u64
        } else {
            bytes + bytes / 4
        }
    }

    /// What a pass holds with pieces of `piece` bytes, beside the model.
    fn demand(
        &self,
        piece: u64,
        block_rows: usize,
        reader: Footprint,
        rows: u64,
        threads: usize,
    ) -> MemoryDemand {
        let row_bytes = self.row_bytes(reader);
        let columns = self.columns as u64;
        // Text can be far longer than the mean that the files show, up to the readers' bound on a block.
        let long_text = if self.carried > 0 { CARRIED_BYTES } else { 0 };
        let unencoded =
            piece + (block_rows as u64 * row_bytes).max(long_text) + self.held_bytes + 200 * columns;
        let has_dictionaries = self.format == Format::Parquet && self.carried <= MOST_DICTIONARIES;
        let dictionaries = if has_dictionaries { self.carried as u64 * DICTIONARY_BYTES } else { 0 };
        let row_groups =
            if self.format == Format::Parquet { 2 * (rows.saturating_mul(row_bytes) / piece) + 1 } else { 0 };
        MemoryDemand {
            shared: row_groups.saturating_mul(columns * FOOTER_ENTRY).min(1 << 60)
                + self.encoded(unencoded)
                + 4 * self.watched_bytes
                + if self.is_uploaded { Upload::BYTES } else { 0 },
            reader,
            worker: 2 * Projector::bytes_for(block_rows, self.inputs, self.products())
                + 2 * unencoded
                + 2 * self.held_bytes
                + self.estimated.map_or(0, |count| {
                    GapScorer::bytes_for(self.inputs, count).1
                        + 24 * (block_rows * self.outputs.max(count)) as u64
                })
                + self.watched_bytes
                + dictionaries
                + 4096 * columns,
            result: self.encoded(unencoded).max(self.watched_bytes),
            results_per_task: (TASK_BYTES / piece).clamp(2, 16) as usize,
            most_readers: threads,
            helpers: 0,
        }
    }
}

impl Sizing {
    /// The largest pieces among those that allow the most readers.
    pub fn new(
        shape: OutputShape,
        models: &[&Model],
        scan: &PreparedScan<'_>,
        runtime: &Runtime,
    ) -> Result<Self> {
        // A model is held up to three times over while it is read and cut to size.
        let loadings = models.iter().map(|model| size_of_val(model.components()) as u64).sum::<u64>();
        let maps = models.len() as u64
            * (Projection::bytes_for(shape.inputs, shape.estimated.unwrap_or(shape.outputs))
                + shape.estimated.map_or(0, |count| GapScorer::bytes_for(shape.inputs, count).0)
                + Projection::bytes_for(shape.outputs, shape.products() - shape.outputs));
        let names = (100 + 150 * models.len() as u64) * shape.inputs as u64 + 600 * shape.outputs as u64;
        // Genotypes take one more copy of each map.
        let maps = if scan.is_packed() { 2 * maps } else { maps };
        let budget =
            Budget::new(runtime, scan.stored.resident_bytes() + names + loadings + maps.max(2 * loadings));

        // A stored row takes as many bytes as so many float64 values do.
        let dense = if scan.is_packed() { shape.inputs.div_ceil(32) } else { shape.inputs };
        let stored = scan.stored.listed_per_row().map_or(dense, |listed| 2 * listed as usize + 1);
        let row_bytes = 8 * stored.max(shape.products());
        let step_rows = (STEP_BYTES / row_bytes / 8 * 8).clamp(8, STEP_ROWS);
        let steps =
            (BLOCK_BYTES / row_bytes / step_rows).max((STEP_BYTES / row_bytes / step_rows).clamp(1, 4));
        let usual = Sizes { step_rows, max_block_rows: step_rows * steps, partition_rows: u64::MAX };
        let mut sizes = tiny_sizes(runtime).unwrap_or(usual);
        let mut reader = scan.footprint(sizes)?;
        let most_rows =
            CARRIED_BYTES.checked_div(reader.carried_row).map_or(usize::MAX, |rows| rows.max(1) as usize);
        if most_rows < sizes.max_block_rows {
            let step_rows = sizes.step_rows.min(most_rows);
            sizes = Sizes { step_rows, max_block_rows: most_rows / step_rows * step_rows, ..sizes };
            reader = scan.footprint(sizes)?;
        }
        let rows = scan.source().stored_rows().unwrap_or(0);
        let row_group = (COLUMN_CHUNK * shape.columns as u64).clamp(*ROW_GROUP.start(), *ROW_GROUP.end());
        let wanted = if shape.format == Format::Parquet { row_group } else { USUAL_PIECE };
        let candidate = |piece: u64| {
            let demand = shape.demand(piece, sizes.max_block_rows, reader, rows, runtime.threads());
            let layout = demand.best_layout(&budget);
            (piece, layout, demand.bytes(layout))
        };
        let candidates =
            (0..).map(|halvings| wanted >> halvings).take_while(|&piece| piece >= LEAST_PIECE).map(candidate);
        let (piece_bytes, layout, bytes) = candidates
            .min_by_key(|&(_, layout, bytes)| {
                (budget.peak(bytes).saturating_sub(budget.bytes), Reverse(layout.readers))
            })
            .expect("the wanted size is a candidate");
        budget.require("this job", bytes)?;

        // A byte of genotypes is four values, and so much more work.
        let task_bytes = if scan.is_packed() { TASK_BYTES / 4 } else { TASK_BYTES };
        let piece_rows = (piece_bytes / shape.row_bytes(reader)).min(task_bytes / (8 * stored as u64));
        let mut partition_rows = piece_rows.max(sizes.max_block_rows as u64).min(sizes.partition_rows);
        // A short input would be one task. It is shared out if that costs no decoding, and makes no small row groups.
        let source = scan.source();
        if rows > 0 && shape.format != Format::Parquet && (source.is_in_memory() || !source.is_slow()) {
            let least = (BLOCK_BYTES / row_bytes).max(sizes.step_rows) as u64;
            partition_rows = partition_rows.min(rows.div_ceil(NOMINAL_THREADS as u64).max(least));
        }
        Ok(Self {
            sizes: Sizes { partition_rows, ..sizes },
            piece_bytes,
            layout,
            peak_bytes: budget.peak(bytes),
            budget_bytes: budget.bytes,
        })
    }
}
