//! An open Parquet file, and the chunks of its columns.

use std::sync::Arc;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::footer::{Chunk, Footer, Group, Shared};
use crate::storage::{Object, Ranges};

/// What writers aim at.
pub(super) const PAGE_BYTES: usize = 1 << 20;

pub(super) struct Parquet {
    pub object: Object,
    pub footer: Footer,
}

impl Parquet {
    pub fn chunks<'a>(&'a self, group: &'a Group, places: &'a [usize]) -> impl Iterator<Item = &'a Chunk> {
        places.iter().flat_map(|&place| &group.chunks[self.footer.roots[place].chunks.clone()])
    }

    pub fn bytes(&self, group: &Group, places: &[usize]) -> u64 {
        self.chunks(group, places).map(|chunk| chunk.uncompressed).sum()
    }

    /// Runs `inspect` on the first pages of `chunks`. Remote ones come in one request, in place of two a page.
    pub fn peeking<'a, T>(
        &self,
        chunks: impl IntoIterator<Item = &'a Chunk>,
        inspect: impl FnOnce() -> T,
    ) -> T {
        if !self.object.is_remote() {
            return inspect();
        }
        let start = |chunk: &Chunk| chunk.start..chunk.end.min(chunk.start + 2 * PAGE_BYTES as u64);
        let starts: Vec<_> = chunks.into_iter().map(start).collect();
        self.object.prefetch(&starts);
        let seen = inspect();
        self.object.forget(&starts);
        seen
    }

    pub fn arrow_reader(
        &self,
        ranges: Arc<Ranges>,
        metadata: &ArrowReaderMetadata,
        places: &[usize],
    ) -> ParquetRecordBatchReaderBuilder<Shared> {
        let mask = ProjectionMask::roots(
            metadata.parquet_schema(),
            places.iter().map(|&place| self.footer.roots[place].index),
        );
        ParquetRecordBatchReaderBuilder::new_with_metadata(Shared(ranges), metadata.clone())
            .with_projection(mask)
    }
}
