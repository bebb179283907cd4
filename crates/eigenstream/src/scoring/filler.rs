//! Filling the gaps of stored rows with the values that a model expects there.

use eigenstream_block::{Block, Values};
use eigenstream_moments::{GapScorer, GapWork, Missing, Projection, Projector};
use eigenstream_reader::Features;

use crate::error::{Error, Result, require};
use crate::model::Model;
use crate::preprocess::DesignRow;
use crate::preprocess::{GroupSteps, PreparerBuffers, places_among};

pub(crate) struct Filler<'a> {
    model: &'a Model,
    steps: GroupSteps,
    /// What undoes those, in its order.
    inverses: Vec<fn(&mut [f64])>,
    /// The places of the features among the columns of a block, if it has more.
    places: Option<Vec<usize>>,
    projection: Projection,
    scorer: GapScorer,
}

/// The memory that one thread reuses from block to block.
#[derive(Default)]
pub(crate) struct FillerBuffers {
    preparing: PreparerBuffers,
    projector: Projector,
    work: GapWork,
    scores: Vec<f64>,
    cells: Vec<f64>,
}

impl<'a> Filler<'a> {
    /// For rows that come with these `columns`, and whose markers are gaps already.
    pub fn new(model: &'a Model, columns: &Features) -> Result<Self> {
        let pipeline = model.row_pipeline();
        require(
            !pipeline.has_row_size(),
            "a row with gaps has no size, so a model with [[normalize]] or [[row_total]] can't give [[filled]] rows",
        )?;
        Ok(Self {
            model,
            steps: GroupSteps::new(columns, pipeline, &model.features, Missing::Em)?,
            inverses: pipeline.steps().iter().rev().filter_map(|step| step.inverse()).collect(),
            places: places_among(columns, model.features()),
            projection: model.principal_projection().with_missing(Missing::Em, model.mean()),
            scorer: model.gap_filler(),
        })
    }

    /// The rows of a `block`, one after another. A gap stays in a column that is no feature, and in a row without any.
    pub fn fill<'b>(&self, buffers: &'b mut FillerBuffers, block: &Block<'_>) -> Result<Values<'b>> {
        let FillerBuffers { preparing, projector, work, scores, cells } = buffers;
        let model = self.model;
        cells.clear();
        for row in 0..block.rows() {
            block.copy_row(row, cells);
        }
        self.steps.apply(block, preparing, |prepared| {
            let projected = projector.project(&self.projection, prepared);
            scores.clear();
            projected
                .map_err(|bad| Error::cell(bad, prepared, model.features(), None))?
                .values
                .widen_into(scores);
            let fit = model.row_pipeline().covariate_fit();
            let mut design = DesignRow::default();
            self.scorer.correct(work, (prepared, &prepared.count_gaps()), scores, |row, gaps, scaled| {
                let fit = fit.filter(|fit| fit.design.read(prepared, row, &mut design).is_ok());
                for (feature, scaled) in gaps.iter().map(|&gap| gap as usize).zip(scaled) {
                    let mut value = [model.mean()[feature]
                        + scaled * model.scale()[feature]
                        + fit.map_or(0.0, |fit| fit.value(&design, feature))];
                    self.inverses.iter().for_each(|inverse| inverse(&mut value));
                    let column = self.places.as_ref().map_or(feature, |places| places[feature]);
                    cells[row * block.width() + column] = value[0];
                }
            });
            Ok(())
        })?;
        Ok(Values::of(cells))
    }
}
