//! The shape of rows that nobody has counted: those of a group, or those on a cluster. Their route is planned from it.

use eigenstream_block::Block;
use serde::{Deserialize, Serialize};

use super::empty_columns::EmptyColumns;
use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};

#[derive(Serialize, Deserialize)]
pub(crate) struct ShapeRequest;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// It has the number of rows too.
    pub empty: EmptyColumns,
    /// The cells that the rows list, if all are sparse.
    pub listed: Option<u64>,
    pub value_bytes: usize,
    pub is_single_precision: bool,
    pub fits_single: bool,
}

impl Shape {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.listed = self.listed.zip(later.listed).map(|(ours, theirs)| ours + theirs);
        self.value_bytes = self.value_bytes.max(later.value_bytes);
        self.is_single_precision &= later.is_single_precision;
        self.fits_single &= later.fits_single;
        self.empty.merge(later.empty)
    }
}

pub(crate) struct ShapeFold<'a>(&'a FoldInput);

impl<'a> ShapeFold<'a> {
    pub fn new(_: &ShapeRequest, input: &'a FoldInput) -> Self {
        Self(input)
    }
}

impl Fold for ShapeFold<'_> {
    type State = Shape;
    type Worker = ();

    fn start(&self) -> Shape {
        let profile = &self.0.profile;
        Shape {
            empty: EmptyColumns::default(),
            listed: profile.shape.listed.map(|_| 0),
            value_bytes: profile.value_bytes,
            is_single_precision: profile.is_single_precision,
            fits_single: profile.fits_single,
        }
    }

    fn add(&self, (): &mut (), shape: &mut Shape, block: &Block<'_>) -> Result<()> {
        shape.empty.add(block);
        shape.listed = shape.listed.map(|listed| listed + block.cells() as u64);
        Ok(())
    }

    fn merge(&self, earlier: &mut Shape, later: Shape) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        FoldBytes { state: 8 * self.0.width() as u64, ..FoldBytes::default() }
    }

    fn cut(&self) -> Cut {
        Cut::usual(self.0, self.footprint().state, Reading::ByFile)
    }
}
