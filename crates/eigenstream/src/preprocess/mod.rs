//! What is done to each row before it is fitted or scored.
//!
//! These steps need only the row itself. They run on each block while it is in the cache, and every
//! route, `transform` and the rows that are pushed from memory go through this one definition.

mod markers;
mod scan;

use eigenstream_block::{Block, NumberType, UnitRows};
use serde::{Deserialize, Serialize};

pub(crate) use self::markers::Markers;
pub(crate) use self::scan::{PreparedScan, ScanBuffers};
use crate::error::Result;

/// The steps, in their order. The default does nothing, and costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RowPipeline {
    #[serde(default, skip_serializing_if = "Markers::is_empty")]
    pub na: Markers,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub normalize: bool,
}

/// The memory that one thread reuses from block to block.
#[derive(Debug, Default)]
pub(crate) struct RowBuffers {
    unit_rows: UnitRows,
}

impl RowPipeline {
    /// Calls `visit` with the prepared rows of `block`.
    pub fn apply<R>(
        &self,
        block: &Block<'_>,
        buffers: &mut RowBuffers,
        visit: impl FnOnce(&Block<'_>) -> Result<R>,
    ) -> Result<R> {
        self.na.apply(
            block,
            |block| if self.normalize { visit(&buffers.unit_rows.of(block)) } else { visit(block) },
        )
    }

    /// How many copies of a block the steps can make.
    fn copies(&self) -> u64 {
        u64::from(self.na.has_numbers()) + u64::from(self.normalize)
    }

    /// The type that a column of `stored` has afterwards, if all columns are like it.
    fn type_of(&self, stored: NumberType) -> NumberType {
        if self.normalize { UnitRows::type_of(stored) } else { stored }
    }

    /// The earliest format version that can store these steps.
    pub fn format_version(&self) -> u32 {
        if self.na.is_empty() { 1 + u32::from(self.normalize) } else { 3 }
    }
}
