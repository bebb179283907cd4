//! A scan whose blocks come out of the row pipeline.

use std::sync::Arc;

use eigenstream_block::{Block, NumberType, SideColumns};
use eigenstream_reader::{
    Batch, Buffers, Features, Footprint, Partition, ReadError, Scan, ScanOptions, Sizes, Source,
};

use super::preparer::{Preparer, PreparerBuffers};
use super::steps::{Chooser, ChosenCells};
use super::trim::{Trim, TrimBuffers};
use crate::error::{Error, Result};
use crate::grouping::{Holding, with_labels};

/// A block that the pipeline copies is cut to about this size as float64, so that the copy stays in the cache.
const COPIED_BLOCK_BYTES: usize = 1 << 20;

/// The rows of a source as a fit or a model sees them.
pub(crate) struct PreparedScan<'a> {
    /// The rows as they are stored.
    pub stored: Scan<'a>,
    /// All features as they are stored, and the choice of the preparer's inputs, where row facts need more than those.
    unfiltered: Option<(Arc<Features>, Chooser)>,
    preparer: Preparer,
    trim: Option<Arc<Trim>>,
}

/// What one reader keeps from partition to partition.
pub(crate) struct ScanBuffers {
    decoding: Buffers,
    filtering: ChosenCells,
    preparing: PreparerBuffers,
    trimming: TrimBuffers,
}

impl ScanBuffers {
    /// For a reader that may use `spare` bytes beyond the least that it needs.
    pub fn new(spare: u64) -> Self {
        Self {
            decoding: Buffers::new(spare),
            filtering: ChosenCells::default(),
            preparing: PreparerBuffers::default(),
            trimming: TrimBuffers::default(),
        }
    }

    /// Lets a reader stop between two blocks too.
    pub fn with_cancellation(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { decoding: self.decoding.with_cancellation(is_cancelled), ..self }
    }
}

impl<'a> PreparedScan<'a> {
    pub fn new(source: &'a Source, preparer: Preparer, options: ScanOptions) -> Result<Self> {
        let options = ScanOptions { markers: preparer.pipeline.na.spellings().into(), ..options };
        let pipeline = &preparer.pipeline;
        let whole = pipeline.unfiltered.as_ref().or(pipeline.choice.as_ref().map(|choice| &choice.inputs));
        let whole =
            whole.filter(|whole| whole.width() > preparer.inputs.width() && source.counts_cells(&options));
        let stored = Scan::new(source, whole.unwrap_or(&preparer.inputs), &options)?;
        let unfiltered = whole
            .map(|whole| Ok::<_, Error>((whole.clone(), Chooser::new(whole, &preparer.inputs)?)))
            .transpose()?;
        Ok(Self { stored, unfiltered, preparer, trim: None })
    }

    /// Leaves out the rows that a `trim` does not admit. The scan must carry no other columns.
    pub fn trimmed(self, trim: Option<Arc<Trim>>) -> Self {
        Self { trim, ..self }
    }

    /// How many copies of a block it can make.
    fn copies(&self) -> u64 {
        self.preparer.copies() + u64::from(self.unfiltered.is_some()) + 2 * u64::from(self.trim.is_some())
    }

    /// The columns that are read.
    pub fn inputs(&self) -> &Features {
        self.unfiltered.as_ref().map_or(&self.preparer.inputs, |(whole, _)| whole)
    }

    /// About the number of cells that a prepared row lists, if the rows are sparse.
    pub fn listed_per_row(&self) -> Option<f64> {
        self.stored
            .listed_per_row()
            .filter(|_| !self.preparer.makes_rows_dense())
            .map(|listed| self.preparer.listed(listed))
    }

    pub fn source(&self) -> &'a Source {
        self.stored.source()
    }

    /// The partitions of all files, in order.
    pub fn partitions(&self, sizes: Sizes) -> impl Iterator<Item = Result<Partition<'_>>> + Send {
        self.stored.partitions(self.cut(sizes)).map(|partition| Ok(partition?))
    }

    /// The partitions of one file, in order.
    pub fn partitions_of(
        &self,
        file: usize,
        sizes: Sizes,
    ) -> impl Iterator<Item = Result<Partition<'_>, ReadError>> + Send {
        self.stored.partitions_of(file, self.cut(sizes))
    }

    fn cut(&self, sizes: Sizes) -> Sizes {
        if self.copies() == 0 || self.listed_per_row().is_some() {
            return sizes;
        }
        let width =
            if self.stored.listed_per_row().is_some() { self.preparer.width } else { self.inputs().width() };
        let rows = COPIED_BLOCK_BYTES / (8 * width.max(1));
        let whole_steps = (rows / sizes.step_rows).max(1) * sizes.step_rows;
        Sizes { max_block_rows: whole_steps.min(sizes.max_block_rows), ..sizes }
    }

    /// Decodes a partition, and hands its prepared rows to `consume` in order.
    pub fn read(
        &self,
        partition: Partition<'_>,
        buffers: &mut ScanBuffers,
        consume: &mut dyn FnMut(Batch<'_>) -> Result<()>,
    ) -> Result<()> {
        self.stored.read(partition, &mut buffers.decoding, |Batch { block, mut carried }| {
            let keys = carried.split_off(self.stored.carried().len());
            let prepare = |block: &Block<'_>| {
                let hand_on = |&block: &Block<'_>| consume(Batch { block, carried });
                self.preparer.apply(block, &mut buffers.preparing, |block| match &self.trim {
                    Some(trim) => trim.apply(block, &mut buffers.trimming, hand_on),
                    None => hand_on(block),
                })
            };
            let prepare = |block: &Block<'_>| match &self.unfiltered {
                Some((_, chooser)) => chooser.apply(block, &[], &mut buffers.filtering, prepare),
                None => prepare(block),
            };
            if keys.is_empty() {
                return prepare(&block);
            }
            with_labels(&keys, |labels| {
                prepare(&block.with_side(SideColumns { groups: Some(labels), ..block.side() }))
            })
        })
    }

    /// Hands the first blocks to `visit` on this thread, for as long as it returns true.
    pub fn peek(&self, sizes: Sizes, mut visit: impl FnMut(&Block<'_>) -> Result<bool>) -> Result<()> {
        let mut stop_when_asked =
            |batch: Batch<'_>| if visit(&batch.block)? { Ok(()) } else { Err(Error::Cancelled) };
        for partition in self.partitions(sizes) {
            match self.read(partition?, &mut ScanBuffers::new(0), &mut stop_when_asked) {
                Err(Error::Cancelled) => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn computed_type(&self) -> Option<NumberType> {
        self.preparer.computed_type(|| self.stored.all_types(NumberType::is_narrow_float))
    }

    /// Whether the type of every prepared feature passes `test`.
    pub fn all_types(&self, test: impl Fn(NumberType) -> bool) -> bool {
        self.computed_type().map_or_else(|| self.stored.all_types(&test), &test)
    }

    /// The epsilon of the coarsest type that each prepared feature comes in.
    pub fn epsilons(&self) -> Vec<f64> {
        let mut epsilons = self.stored.epsilons();
        if let Some((_, chooser)) = &self.unfiltered {
            epsilons = chooser.places().iter().map(|&place| epsilons[place]).collect();
        }
        self.preparer.epsilons(epsilons, self.stored.all_types(NumberType::is_narrow_float))
    }

    /// How its rows, which have this `width`, are held to be sorted into groups under a `budget`.
    pub fn holding(&self, width: usize, budget: u64) -> Holding {
        Holding {
            width,
            is_sparse: self.stored.listed_per_row().is_some(),
            is_single_precision: self.all_types(NumberType::is_narrow_float),
            bytes: Holding::bytes_within(budget),
        }
    }

    /// Whether the prepared rows are genotypes at two bits a value.
    pub fn is_packed(&self) -> bool {
        self.preparer.copies() == 0 && self.stored.is_packed()
    }

    /// Whether ranges of the prepared columns can be read straight from the files.
    pub fn has_column_ranges(&self) -> bool {
        self.copies() == 0 && self.stored.has_column_ranges()
    }

    /// The memory that one reader needs.
    pub fn footprint(&self, sizes: Sizes) -> Result<Footprint> {
        let stored = self.stored.footprint(self.cut(sizes))?;
        // Clipping can give each sparse row the cells of columns that it did not list.
        let added = match (self.stored.listed_per_row(), self.listed_per_row()) {
            (None, _) => 0,
            (Some(_), None) => 20 * self.preparer.width * self.cut(sizes).max_block_rows,
            (Some(_), Some(_)) => 12 * self.preparer.listed(0.0) as usize * sizes.max_block_rows.min(4096),
        };
        let (model, buffers) = self.trim.as_ref().map_or((0, 0), |trim| trim.bytes());
        let copies = self.copies() * stored.widened_block + added as u64 + buffers;
        Ok(Footprint {
            once: stored.once + model,
            least: stored.least + copies,
            ample: stored.ample + copies,
            ..stored
        })
    }
}
