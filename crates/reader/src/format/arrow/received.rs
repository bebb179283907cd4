//! Record batches that are in memory already, as a part of a table.

use arrow_array::RecordBatch;

use super::batch::emit;
use crate::error::Problem;
use crate::format::table::{Buffers, Part, Request, Sink};

/// Batches that came from a stream.
pub(crate) struct Received<'a> {
    pub request: Request<'a>,
    pub first_row: u64,
    pub batches: Vec<RecordBatch>,
    pub held: u64,
}

impl Part for Received<'_> {
    fn held_bytes(&self) -> u64 {
        self.held
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let mut first_row = self.first_row;
        for batch in &self.batches {
            emit(batch, first_row, &self.request, sink)?;
            first_row += batch.num_rows() as u64;
        }
        Ok(())
    }
}
