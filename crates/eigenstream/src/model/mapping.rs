//! A model's map in one direction, with its scaling and whitening folded in.

use eigenstream_block::{Block, Layout, NumberType, Values};
use eigenstream_moments::Missing;
use eigenstream_moments::{Arithmetic, GapScorer, GapWork, Projected, Projection, Projector};
use eigenstream_reader::Features;

use crate::error::{Error, Result};
use crate::preprocess::RowBuffers;
use crate::preprocess::{CovariateFit, ResidualBuffers};

#[derive(Debug)]
pub(crate) struct Mapping {
    /// It takes each gap for a mean.
    pub projection: Projection,
    /// The names of the results.
    pub names: Vec<String>,
    pub arithmetic: Arithmetic,
    /// What scores a row with gaps instead, if the model's policy asks for that.
    pub present_cells: Option<PresentCells>,
    /// What comes off each row of results for its covariates, with the policy for rows that lack one.
    pub covariates: Option<(CovariateFit, Missing)>,
    /// The changes to each row of results that are not linear, in their order.
    pub afterwards: Vec<fn(&mut [f64])>,
}

/// Scores rows from the cells that they have.
#[derive(Debug)]
pub(crate) struct PresentCells {
    pub scorer: GapScorer,
    pub relation: Relation,
}

/// How the scores that are written follow from the principal ones.
#[derive(Debug)]
pub(crate) enum Relation {
    /// Each is multiplied by its factor.
    Scaled(Vec<f64>),
    /// The principal scores need a map of their own, and each result mixes them by a row of this matrix.
    Mixed(Box<Projection>, Vec<f64>),
}

/// The memory that one thread reuses from block to block.
#[derive(Debug, Default)]
pub(crate) struct MappingBuffers {
    projector: Projector,
    for_gaps: GapBuffers,
    changed: RowBuffers,
    residuals: ResidualBuffers,
}

#[derive(Debug, Default)]
struct GapBuffers {
    projector: Projector,
    work: GapWork,
    principal: Vec<f64>,
    double: Vec<f64>,
    single: Vec<f32>,
}

/// The results for a block.
pub(crate) struct Mapped<'a> {
    /// One row after another.
    pub values: Values<'a>,
    /// The rising rows that have no results, and whose values are NaN.
    pub dropped: Vec<usize>,
    /// The results of the projection alone.
    pub linear: Projected<'a>,
    /// How many cells each row lacks. It may be empty if none lacks any.
    pub gaps: Vec<u32>,
}

impl Mapping {
    /// The results for a `block` of these `inputs`.
    pub fn apply<'a>(
        &self,
        buffers: &'a mut MappingBuffers,
        block: &Block<'a>,
        inputs: &Features,
    ) -> Result<Mapped<'a>> {
        let MappingBuffers { projector, for_gaps, changed, residuals } = buffers;
        let linear = projector
            .project(&self.projection, block)
            .map_err(|bad| Error::cell(bad, block, inputs, None))?;
        let gaps = if linear.may_have_gaps { block.count_gaps() } else { Vec::new() };
        let mut values = linear.values;
        let mut dropped = linear.dropped.to_vec();
        if let Some(present_cells) =
            self.present_cells.as_ref().filter(|_| gaps.iter().any(|&count| count > 0))
        {
            values = present_cells.rescore(for_gaps, (block, &gaps), values);
            dropped.extend((0..block.rows()).filter(|&row| gaps[row] as usize == block.width()));
        }
        if let Some((fit, missing)) = &self.covariates {
            let results = Block::from_rows(values, self.names.len()).in_place_of(block);
            let Layout::Rows(rows) =
                fit.residuals(&results, *missing, values.number_type(), residuals)?.layout()
            else {
                unreachable!("the rows are dense")
            };
            values = rows;
        }
        if !self.afterwards.is_empty() {
            let results = Block::from_rows(values, self.names.len());
            let change = |_, row: &mut [f64]| self.afterwards.iter().for_each(|change| change(row));
            let Layout::Rows(rows) = changed.change(&results, values.number_type(), change).layout() else {
                unreachable!("the rows are dense")
            };
            values = rows;
        }
        Ok(Mapped { values, dropped, linear, gaps })
    }
}

impl PresentCells {
    /// The `scores` of a `block` with these `gaps`, where each row that has some is scored afresh. One without any value gets NaN.
    fn rescore<'a>(
        &self,
        GapBuffers { projector, work, principal, double, single }: &'a mut GapBuffers,
        (block, gaps): (&Block<'_>, &[u32]),
        scores: Values<'_>,
    ) -> Values<'a> {
        double.clear();
        scores.widen_into(double);
        principal.clear();
        match &self.relation {
            Relation::Scaled(factors) => {
                let unscaled =
                    |(score, &factor): (&f64, &f64)| if factor > 0.0 { score / factor } else { 0.0 };
                for scores in double.chunks_exact(factors.len()) {
                    principal.extend(scores.iter().zip(factors).map(unscaled));
                }
            }
            Relation::Mixed(projection, _) => projector
                .project(projection, block)
                .expect("the block was projected before")
                .values
                .widen_into(principal),
        }
        self.scorer.correct(work, (block, gaps), principal, |_, _, _| ());

        let principal = principal.chunks_exact(principal.len() / block.rows());
        let rows = double.chunks_exact_mut(scores.len() / block.rows()).zip(principal).zip(gaps);
        for ((scores, principal), &count) in rows.filter(|(_, count)| **count > 0) {
            match &self.relation {
                _ if count as usize == block.width() => scores.fill(f64::NAN),
                Relation::Scaled(factors) => {
                    for (score, (principal, factor)) in scores.iter_mut().zip(principal.iter().zip(factors)) {
                        *score = principal * factor;
                    }
                }
                Relation::Mixed(_, mixing) => {
                    for (score, weights) in scores.iter_mut().zip(mixing.chunks_exact(principal.len())) {
                        *score =
                            weights.iter().zip(principal).map(|(weight, principal)| weight * principal).sum();
                    }
                }
            }
        }
        if scores.number_type() == NumberType::F64 {
            return Values::of(double);
        }
        single.clear();
        single.extend(double.iter().map(|&score| score as f32));
        Values::of(single)
    }
}
