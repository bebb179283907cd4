//! A model's map in one direction, with its scaling and whitening folded in.

use eigenstream_block::{Block, Layout, Values};
use eigenstream_moments::{Arithmetic, Projection};

use crate::preprocess::RowBuffers;

#[derive(Debug)]
pub(crate) struct Mapping {
    pub projection: Projection,
    /// The names of the results.
    pub names: Vec<String>,
    pub arithmetic: Arithmetic,
    /// The changes to each row of results that are not linear, in their order.
    pub afterwards: Vec<fn(&mut [f64])>,
}

impl Mapping {
    /// The `results` of the projection, after the changes that are not linear.
    pub fn finish<'a>(&self, results: Values<'a>, buffers: &'a mut RowBuffers) -> Values<'a> {
        if self.afterwards.is_empty() {
            return results;
        }
        let changed =
            buffers.change(&Block::from_rows(results, self.names.len()), results.number_type(), |_, row| {
                for change in &self.afterwards {
                    change(row);
                }
            });
        let Layout::Rows(values) = changed.layout() else { unreachable!("the rows are dense") };
        values
    }
}
