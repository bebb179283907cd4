//! The passes that prepare a cluster's wide routes: counting the rows, and cutting them into ranges of columns.

use eigenstream_block::Block;
use eigenstream_moments::{Omitted, screen};
use eigenstream_reader::{Batch, Sizes};
use twox_hash::XxHash3_128;

use super::column_pieces::ColumnPiece;
use super::empty_columns::keep_empty;
use super::local::LocalExecutor;
use crate::error::Result;
use crate::pass::{DataShape, encoded};
use crate::preprocess::ScanBuffers;

const SIZES: Sizes = Sizes { step_rows: 8, max_block_rows: 256, partition_rows: 1 << 16 };

impl LocalExecutor<'_> {
    /// Hands each block to `visit` on this thread. These passes only copy, so more threads would gain little.
    fn each_block(&self, mut visit: impl FnMut(&Block<'_>) -> Result<()>) -> Result<()> {
        let mut buffers = ScanBuffers::new(0);
        for partition in self.scan.partitions(SIZES) {
            self.pca.runtime.check()?;
            self.scan.read(partition?, &mut buffers, |Batch { block, .. }| visit(&block))?;
        }
        Ok(())
    }

    pub fn shape(&self) -> Result<DataShape> {
        let (mut rows, mut empty, profile) = (0, None::<Vec<usize>>, &self.profile);
        self.each_block(|block| {
            rows += block.rows() as u64;
            keep_empty(block, &mut empty);
            Ok(())
        })?;
        Ok(DataShape {
            description: self.inputs.description(Vec::new()),
            rows,
            listed: profile.shape.listed.map(|listed| listed * rows as f64),
            value_bytes: profile.value_bytes,
            is_single_precision: profile.is_single_precision,
            fits_single: profile.fits_single,
            empty,
        })
    }

    /// The rows that stay, cut into so many ranges of columns, each as bytes.
    pub fn split(&self, count: usize, is_sparse: bool) -> Result<Vec<Vec<u8>>> {
        let (recipe, epsilons, mut omitted) = (&self.inputs.recipe, self.scan.epsilons(), Omitted::default());
        let piece = |index: usize| {
            let columns = index * epsilons.len() / count..(index + 1) * epsilons.len() / count;
            ColumnPiece::new(columns.start, &epsilons[columns], self.profile.is_single_precision, is_sparse)
        };
        let mut pieces: Vec<ColumnPiece> = (0..count).map(piece).collect();
        self.each_block(|block| {
            let push = |kept: &Block<'_>| {
                for piece in &mut pieces {
                    piece.push(kept);
                }
            };
            screen(block, recipe.missing, recipe.weight_kind(), &mut omitted, push)
                .map_err(|bad| recipe.blame(bad, block))
        })?;
        let mut digest = XxHash3_128::new();
        for piece in &pieces {
            digest.write(&piece.cells);
        }
        let finish = |piece: ColumnPiece| encoded(&piece.finish(&omitted, digest.finish_128() as u64));
        Ok(pieces.into_iter().map(finish).collect())
    }
}
