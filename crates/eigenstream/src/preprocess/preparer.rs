//! A row pipeline that is bound to some features, and the one place where its steps are run.

use std::sync::Arc;

use eigenstream_block::Values;
use eigenstream_block::{Block, Layout, NumberType};
use eigenstream_moments::Missing;
use eigenstream_reader::Features;

use super::covariates::{Removal, ResidualBuffers, rows_without_covariates};
use super::steps::{
    Chooser, ChosenCells, Clip, ClippedCells, Clipper, Refusal, RowBuffers, RowPipeline, RowStep,
};
use crate::error::{Error, Result};

/// Which columns the rows come with, if the features were chosen from more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Given {
    /// All the inputs.
    Inputs,
    /// Just the features, unless the other inputs matter.
    Needed,
}

#[derive(Debug)]
pub(crate) struct Preparer {
    pub pipeline: RowPipeline,
    /// The columns that it takes.
    pub inputs: Arc<Features>,
    missing: Missing,
    steps: Vec<Box<dyn RowStep>>,
    chooser: Option<Chooser>,
    /// Whether a bad cell in an input that is not chosen spoils its row.
    are_all_inputs_used: bool,
    clipper: Option<Clipper>,
    /// The least and the greatest residuals, where rows that keep their covariates are clipped.
    bounds: Option<[Vec<f64>; 2]>,
    /// The number of features that it gives.
    pub width: usize,
    may_round: bool,
    is_spread: bool,
}

/// The memory that one thread reuses from block to block.
#[derive(Debug, Default)]
pub(crate) struct PreparerBuffers {
    chosen: ChosenCells,
    computed: RowBuffers,
    clipped: ClippedCells,
    residuals: ResidualBuffers,
    spread: Vec<f32>,
}

impl Preparer {
    pub fn new(
        pipeline: &RowPipeline,
        features: &Arc<Features>,
        missing: Missing,
        given: Given,
    ) -> Result<Self> {
        // The most variable features were chosen on the rows without any gap, so only those rows may count later.
        let are_all_inputs_used =
            pipeline.has_row_size() || (pipeline.top_variable().is_some() && missing == Missing::Drop);
        let inputs = pipeline.choice.as_ref().map(|choice| &choice.inputs);
        let inputs = inputs.filter(|_| are_all_inputs_used || given == Given::Inputs);
        let keeps_covariates = matches!(pipeline.removal(), Some(Removal::FromProducts(_)));
        let bounds = |clip: &Clip| {
            [0, 1].map(|side| (0..features.width()).map(|feature| clip.bounds(feature)[side]).collect())
        };
        Ok(Self {
            bounds: pipeline.clip.as_ref().filter(|_| keeps_covariates).map(bounds),
            width: features.width(),
            pipeline: pipeline.clone(),
            inputs: inputs.unwrap_or(features).clone(),
            missing,
            steps: pipeline.steps(),
            chooser: inputs.map(|inputs| Chooser::new(inputs, features)).transpose()?,
            are_all_inputs_used,
            clipper: pipeline
                .clip
                .as_ref()
                .filter(|_| !keeps_covariates)
                .map(|clip| Clipper::new(clip, missing == Missing::Mean)),
            may_round: false,
            is_spread: false,
        })
    }

    /// Lets float32 rows be float32 again after the steps that allow it. Their products then take half the time.
    pub fn rounding_if(self, may_round: bool) -> Self {
        Self { may_round, ..self }
    }

    /// Lets sparse rows end as dense float32 ones.
    pub fn spreading_if(self, is_spread: bool) -> Self {
        Self { is_spread, ..self }
    }

    /// Whether sparse rows become dense.
    pub fn makes_rows_dense(&self) -> bool {
        self.is_spread || self.pipeline.makes_rows_dense()
    }

    /// The type of every prepared value, or nothing if the values keep their own.
    pub fn computed_type(&self, is_single_precision: impl FnOnce() -> bool) -> Option<NumberType> {
        if self.is_spread { Some(NumberType::F32) } else { self.type_of_steps(is_single_precision) }
    }

    fn type_of_steps(&self, is_single_precision: impl FnOnce() -> bool) -> Option<NumberType> {
        self.pipeline.computed_type(|| self.may_round && is_single_precision())
    }

    /// The rising places of the features among the inputs, unless they are all of them.
    pub fn places(&self) -> Option<&[usize]> {
        self.chooser.as_ref().map(Chooser::places)
    }

    /// The epsilon of each prepared feature's type, from those of the `stored` inputs.
    pub fn epsilons(&self, stored: Vec<f64>, is_single_precision: bool) -> Vec<f64> {
        let mut chosen = match self.places() {
            Some(places) => places.iter().map(|&place| stored[place]).collect(),
            None => stored,
        };
        // Float32 rows have that type's noise, however finely their steps are computed.
        let has_steps = !self.steps.is_empty() || self.pipeline.clip.is_some();
        if let Some(coarsest) = self.pipeline.computed_type(|| is_single_precision).filter(|_| has_steps) {
            chosen.fill(coarsest.epsilon());
        }
        chosen
    }

    /// About the cells of a prepared row that stays sparse, where a stored one has so many `listed`.
    pub fn listed(&self, listed: f64) -> f64 {
        let share = self.width as f64 / self.inputs.width() as f64;
        listed * share + self.clipper.as_ref().map_or(0, Clipper::added_cells) as f64
    }

    /// How many copies of a block it can make.
    pub fn copies(&self) -> u64 {
        let of_choice = if self.chooser.is_some() { 2 } else { 0 };
        let others = [
            self.pipeline.na.has_numbers(),
            !self.steps.is_empty(),
            self.pipeline.regress.is_some(),
            self.pipeline.clip.is_some(),
            self.is_spread,
        ];
        of_choice + others.into_iter().map(u64::from).sum::<u64>()
    }

    /// Calls `visit` with the prepared rows of `block`.
    pub fn apply<R>(
        &self,
        block: &Block<'_>,
        buffers: &mut PreparerBuffers,
        visit: impl FnOnce(&Block<'_>) -> Result<R>,
    ) -> Result<R> {
        let PreparerBuffers { chosen, computed, clipped, residuals, spread } = buffers;
        self.pipeline.na.apply(block, |block| {
            let number_type = self.type_of_steps(|| block.all_types(NumberType::is_narrow_float));
            let finish = |cells: &Block<'_>| {
                let cells = self.compute(cells, block, number_type, computed)?;
                // Only the last step rounds.
                let last_type = if self.is_spread { Some(NumberType::F32) } else { number_type };
                let cells = self.regress(
                    &cells,
                    if self.clipper.is_some() { number_type } else { last_type },
                    residuals,
                )?;
                let cells = self.clipper.as_ref().map_or(cells, |clipper| {
                    clipper.apply(&cells, last_type.unwrap_or(NumberType::F64), clipped)
                });
                visit(&if self.is_spread { spread_out(&cells, spread) } else { cells })
            };
            let mut to_drop = match self.missing {
                Missing::Drop => rows_without_covariates(block, self.pipeline.covariates().len()),
                _ => Vec::new(),
            };
            let of_all;
            let chooser = match &self.chooser {
                Some(chooser) => chooser,
                None if to_drop.is_empty() => return finish(block),
                None => {
                    of_all = Chooser::at((0..block.width()).collect(), block.width());
                    &of_all
                }
            };
            if self.are_all_inputs_used && self.chooser.is_some() {
                to_drop.extend(
                    Chooser::rows_to_drop(block, self.missing)
                        .map_err(|bad| Error::cell(bad, block, &self.inputs, None))?,
                );
                to_drop.sort_unstable();
            }
            // The choice comes before the steps, which leaves them less to do.
            chooser.apply(block, &to_drop, chosen, finish)
        })
    }

    /// The `cells` with their covariates taken off, as far as that is done row by row.
    fn regress<'a>(
        &self,
        cells: &Block<'a>,
        number_type: Option<NumberType>,
        buffers: &'a mut ResidualBuffers,
    ) -> Result<Block<'a>> {
        match (self.pipeline.removal(), &self.bounds) {
            (Some(Removal::FromRows(fit)), _) => {
                fit.residuals(cells, self.missing, number_type.unwrap_or(NumberType::F64), buffers)
            }
            (Some(Removal::FromProducts(fit)), Some([lows, highs])) => {
                fit.clipped(cells, self.missing, [lows, highs], buffers)
            }
            _ => Ok(*cells),
        }
    }

    /// Whether a `row` with these `cells` counts for nothing, so that its values are no reason to fail.
    fn is_left_out(&self, block: &Block<'_>, row: usize, cells: &[f64]) -> bool {
        let is_dropped = self.missing == Missing::Drop && cells.iter().any(|cell| cell.is_nan());
        is_dropped || block.weights().is_some_and(|weights| weights.get(row) == 0.0)
    }

    /// The features in a `block`, after the steps, which give values of this type. They were chosen from the `inputs`.
    fn compute<'a>(
        &self,
        block: &Block<'a>,
        inputs: &Block<'_>,
        number_type: Option<NumberType>,
        buffers: &'a mut RowBuffers,
    ) -> Result<Block<'a>> {
        let Some(number_type) = number_type.filter(|_| !self.steps.is_empty()) else { return Ok(*block) };
        let needs_inputs = self.chooser.is_some() && self.steps[0].needs_whole_row();
        let mut copy = Vec::new();
        let changed = buffers.rewrite(block, number_type, |row, cells| {
            let whole = match inputs.layout() {
                _ if !needs_inputs => None,
                Layout::Sparse(sparse) => Some(sparse.row(row).1),
                _ => {
                    copy.clear();
                    inputs.copy_row(row, &mut copy);
                    Some(&copy[..])
                }
            };
            let outcome = self.steps.iter().try_for_each(|step| step.apply(cells, whole));
            outcome.or_else(|refusal| if self.is_left_out(block, row, cells) { Ok(()) } else { Err(refusal) })
        });
        changed.map_err(|(row, Refusal { column, complaint })| {
            let column = column.map(|column| {
                self.inputs.names[self.places().map_or(column, |places| places[column])].clone()
            });
            Error::row(block, row, column, complaint)
        })
    }
}

/// A `block` as dense float32 rows, if it is sparse.
fn spread_out<'a>(block: &Block<'a>, cells: &'a mut Vec<f32>) -> Block<'a> {
    let Layout::Sparse(sparse) = block.layout() else { return *block };
    cells.clear();
    cells.resize(block.rows() * block.width(), 0.0);
    for (row, cells) in cells.chunks_mut(block.width()).enumerate() {
        sparse.cells(row).for_each(|(column, value)| cells[column] = value as f32);
    }
    Block::from_rows(Values::of(cells), block.width()).in_place_of(block)
}
