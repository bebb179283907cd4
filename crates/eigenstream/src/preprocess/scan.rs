//! A scan whose blocks come out of the row pipeline.

use eigenstream_block::NumberType;
use eigenstream_reader::{
    Batch, Buffers, Features, Footprint, Partition, PlainRows, Scan, ScanOptions, Sizes, Source,
};

use super::{RowBuffers, RowPipeline};
use crate::error::Result;

/// The rows of a source as a fit or a model sees them.
pub(crate) struct PreparedScan<'a> {
    /// The rows as they are stored.
    pub stored: Scan<'a>,
    pipeline: RowPipeline,
}

/// What one reader keeps from partition to partition.
pub(crate) struct ScanBuffers {
    decoding: Buffers,
    preparing: RowBuffers,
}

impl ScanBuffers {
    /// For a reader that may use `spare` bytes beyond the least that it needs.
    pub fn new(spare: u64) -> Self {
        Self { decoding: Buffers::new(spare), preparing: RowBuffers::default() }
    }
}

impl<'a> PreparedScan<'a> {
    pub fn new(
        source: &'a Source,
        features: &Features,
        pipeline: &RowPipeline,
        options: ScanOptions,
    ) -> Result<Self> {
        let options = ScanOptions { markers: pipeline.na.spellings().into(), ..options };
        Ok(Self { stored: source.scan(features, &options)?, pipeline: pipeline.clone() })
    }

    pub fn source(&self) -> &'a Source {
        self.stored.source()
    }

    /// The partitions of all files, in order.
    pub fn partitions(&self, sizes: Sizes) -> impl Iterator<Item = Result<Partition<'_>>> + Send {
        self.stored.partitions(sizes).map(|partition| Ok(partition?))
    }

    /// Decodes a partition, and hands its prepared rows to `consume` in order.
    pub fn read(
        &self,
        partition: Partition<'_>,
        buffers: &mut ScanBuffers,
        mut consume: impl FnMut(Batch<'_>) -> Result<()>,
    ) -> Result<()> {
        self.stored.read(partition, &mut buffers.decoding, |Batch { block, carried }| {
            self.pipeline.apply(&block, &mut buffers.preparing, |&block| consume(Batch { block, carried }))
        })
    }

    /// Whether the type of every prepared feature passes `test`.
    pub fn all_types(&self, test: impl Fn(NumberType) -> bool) -> bool {
        self.stored.all_types(|stored| test(self.pipeline.type_of(stored)))
    }

    /// The epsilon of the coarsest type that each prepared feature comes in.
    pub fn epsilons(&self) -> Vec<f64> {
        let least = self.pipeline.type_of(NumberType::I64).epsilon();
        self.stored.epsilons().into_iter().map(|epsilon| epsilon.max(least)).collect()
    }

    /// Where each file keeps its rows, if they can be used just as they lie there.
    pub fn plain_rows(&self) -> Option<Vec<PlainRows<'a>>> {
        self.stored.plain_rows().filter(|_| self.pipeline.copies() == 0)
    }

    /// The memory that one reader needs.
    pub fn footprint(&self, sizes: Sizes) -> Result<Footprint> {
        let stored = self.stored.footprint(sizes)?;
        let copies = self.pipeline.copies() * stored.widened_block;
        Ok(Footprint { least: stored.least + copies, ample: stored.ample + copies, ..stored })
    }
}
