//! The side of a [distributed fit](super::DistributedFit) that holds the rows.

use eigenstream_block::Values;
use eigenstream_reader::Sizes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::counted::opens_with_sums;
use crate::dataset::Dataset;
use crate::error::{Result, unasked};
use crate::exec::{Executor, Inputs, LocalExecutor};
use crate::options::Pca;
use crate::pass::columns::HeldColumns;
use crate::pass::rows::{Pieces, RowRequest, ShapeRequest, SumsRequest};
use crate::pass::{Partial, Pass, Request, View, decoded, encoded, other_rows};

/// What travels from the fit to its tasks.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// The first pass. The fit doesn't know the features yet, so each task chooses them by the options.
    Open,
    Pass(Box<Pass>),
}

impl Pca {
    /// Answers a [`Turn::Read`](crate::Turn::Read) for the rows of `data`, and adds that to the answer `so_far`.
    pub fn answer(&self, request: &[u8], data: &Dataset, so_far: &mut Option<Partial>) -> Result<()> {
        let more = match (decoded(request)?, &*so_far) {
            (Order::Pass(pass), _) => {
                self.answer_part(Inputs::with_recipe(data, pass.view.recipe.clone()), &pass)?
            }
            (Order::Open, Some(Partial::Moments(state))) => {
                let inputs = self.inputs_after(state, data)?;
                let pass = Pass::new(inputs.view(), SumsRequest::default());
                self.answer_part(inputs, &pass)?
            }
            (Order::Open, _) => {
                let inputs = Inputs::new(&self.options, data)?;
                let pass = match opens_with_sums(&self.options, &inputs.recipe) {
                    true => Pass::new(inputs.view(), SumsRequest::default()),
                    false => Pass::new(inputs.view(), ShapeRequest),
                };
                self.answer_part(inputs, &pass)?
            }
        };
        match (&mut *so_far, more) {
            (Some(Partial::Moments(state)), Partial::Moments(more)) => state.add_batch(*more),
            (Some(partial), more) => partial.merge(more),
            (None, more) => {
                *so_far = Some(more);
                Ok(())
            }
        }
    }

    /// Answers a `pass` for one part of the rows.
    fn answer_part(&self, mut inputs: Inputs<'_>, pass: &Pass) -> Result<Partial> {
        let is_random = matches!(
            pass.request,
            Request::Rows(RowRequest::Sample(_) | RowRequest::SampledRows(_) | RowRequest::Calibration(_))
        );
        if is_random || pass.view.sample.is_some() {
            inputs.first_file_number = self.number_of_part(&inputs)?;
        }
        LocalExecutor::new(self, &self.runtime.pool()?, inputs, pass.view.clone())?.answer(pass)
    }

    /// A number that tells one part from another, made of its length and its first rows. Without it, a sample would
    /// take the same places in every part.
    fn number_of_part(&self, inputs: &Inputs<'_>) -> Result<usize> {
        const FIRST_ROWS: Sizes = Sizes { step_rows: 8, max_block_rows: 8, partition_rows: 8 };
        let mut cells = vec![inputs.data.rows().unwrap_or(0) as f64];
        let Inputs { recipe, .. } = Inputs::new(&self.options, inputs.data)?;
        inputs.scan(self, &View::of(recipe.without_steps(recipe.inputs())))?.peek(FIRST_ROWS, |block| {
            for row in 0..block.rows() {
                block.copy_row(row, &mut cells);
            }
            Ok(false)
        })?;
        Ok(XxHash3_128::oneshot(Values::of(&cells).bytes()) as usize)
    }

    /// Answers a [`Turn::Split`](crate::Turn::Split) for the rows of `data`, with one piece for each range of columns.
    pub fn split(&self, request: &[u8], data: &Dataset) -> Result<Vec<Vec<u8>>> {
        let mut answer = None;
        self.answer(request, data, &mut answer)?;
        let pieces: Pieces = answer.ok_or_else(unasked)?.into_rows()?;
        Ok(pieces.finish().into_iter().map(|piece| encoded(&piece)).collect())
    }

    /// Answers a [`Turn::ReadColumns`](crate::Turn::ReadColumns) for one range of columns, from its `pieces` in the
    /// order of their rows. There is no answer without a piece.
    pub fn answer_columns(
        &self,
        request: &[u8],
        pieces: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Option<Partial>> {
        let Order::Pass(pass) = decoded(request)? else { return Err(unasked()) };
        let Request::Columns(request) = &pass.request else { return Err(unasked()) };
        let pieces = pieces.into_iter().map(|piece| decoded(piece.as_ref())).collect::<Result<_>>()?;
        let Some(columns) = HeldColumns::new(pieces)? else { return Ok(None) };
        if request.map().is_some_and(|map| map.inputs() != columns.rows()) {
            return Err(other_rows());
        }
        let state = self.runtime.pool()?.install(|| columns.answer(request, &pass.view.recipe))?;
        Ok(Some(Partial::OfPieces(columns.digest(), state)))
    }
}
