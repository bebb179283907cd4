//! Gathering the calls of all rows for a few variants, at two bits each.

use eigenstream_block::{Block, Calls, Layout};
use eigenstream_moments::PeopleMask;
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::{Error, Result};
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};

#[derive(Serialize, Deserialize)]
pub(crate) struct CallsRequest;

/// The rows of each block, and its bytes as [`Calls`] has them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct GatheredCalls(Vec<(usize, Vec<u8>)>);

pub(crate) struct CallsFold<'a>(&'a FoldInput);

impl GatheredCalls {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.0.extend(later.0);
        Ok(())
    }

    /// The calls of one `column`. Each block's are filled up to whole words, which the [`mask`](Self::mask) leaves out.
    pub fn column(&self, column: usize) -> Vec<u8> {
        Vec::from_iter(self.0.iter().map(|(rows, bytes)| Calls::new(bytes, *rows).column(column))).concat()
    }

    pub fn mask(&self) -> PeopleMask {
        let of_block =
            |&(rows, _): &(usize, _)| (0..4 * Calls::column_bytes(rows)).map(move |row| row < rows);
        PeopleMask::new(&Vec::from_iter(self.0.iter().flat_map(of_block)))
    }

    pub fn column_bytes(&self) -> usize {
        self.0.iter().map(|(rows, _)| Calls::column_bytes(*rows)).sum()
    }
}

impl<'a> CallsFold<'a> {
    pub fn new(_: &CallsRequest, input: &'a FoldInput) -> Self {
        Self(input)
    }

    /// The calls of a `block` of plain numbers. A variant's dosage counts as the nearest call.
    fn pack(&self, block: &Block<'_>) -> Result<Vec<u8>> {
        let features = &self.0.recipe.features;
        let stride = Calls::column_bytes(block.rows());
        let mut bytes = vec![0; stride * block.width()];
        let mut cells = Vec::new();
        for row in 0..block.rows() {
            cells.clear();
            block.copy_row(row, &mut cells);
            for (column, &cell) in cells.iter().enumerate() {
                let copies = if features.alleles().is_some() { cell.round() } else { cell };
                let is_it = |&value: &f32| f64::from(value) == copies || (value.is_nan() && copies.is_nan());
                let code = Calls::VALUES.iter().position(is_it).ok_or_else(|| {
                    let complaint =
                        format!("it is {cell}, and [[prune]] is for genotypes, which are 0, 1 or 2");
                    Error::row(block, row, Some(features.names[column].clone()), complaint)
                })?;
                bytes[column * stride + row / 4] |= (code as u8) << (row % 4 * 2);
            }
        }
        Ok(bytes)
    }

    fn bytes_of(&self, rows: u64) -> u64 {
        (Calls::column_bytes(rows as usize) * self.0.width()) as u64
    }
}

impl Fold for CallsFold<'_> {
    type State = GatheredCalls;
    type Worker = ();

    fn start(&self) -> GatheredCalls {
        GatheredCalls::default()
    }

    fn add(&self, (): &mut (), gathered: &mut GatheredCalls, block: &Block<'_>) -> Result<()> {
        let bytes = match block.layout() {
            Layout::Calls(calls) => {
                Vec::from_iter((0..block.width()).map(|column| calls.column(column))).concat()
            }
            _ => self.pack(block)?,
        };
        gathered.0.push((block.rows(), bytes));
        Ok(())
    }

    fn merge(&self, earlier: &mut GatheredCalls, later: GatheredCalls) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        // The states together hold each row once.
        let shared = self.bytes_of(self.0.profile.shape.rows);
        FoldBytes { shared, worker: 8 * self.0.width() as u64, ..FoldBytes::default() }
    }

    fn cut(&self) -> Cut {
        Cut::usual(self.0, 0, Reading::Whole)
    }
}
