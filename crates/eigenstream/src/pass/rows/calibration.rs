//! The outlier statistics of a sample of the fitted rows, from which a model's limits are calibrated.

use std::sync::Arc;

use eigenstream_block::Block;
use eigenstream_moments::{Projection, Projector};
use eigenstream_reader::{Sizes, priority};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::budget::{FoldBytes, scoring_sizes};
use crate::error::Result;
use crate::lowest::LowestKeys;
use crate::model::{Model, Scored};
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::profile::MatrixShape;
use crate::runtime::Runtime;
use crate::scoring::{Judgement, ScoreType, Scorer, Worker};

/// The bytes of a sampled row while it waits, and while it is ranked.
const SAMPLED_ROW_BYTES: u64 = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct CalibrationRequest {
    #[serde(serialize_with = "write_model", deserialize_with = "read_model")]
    pub model: Arc<Model>,
    pub seed: u64,
}

fn write_model<S: Serializer>(model: &Arc<Model>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&model.to_bytes().map_err(serde::ser::Error::custom)?)
}

fn read_model<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Model>, D::Error> {
    Model::from_bytes(<&[u8]>::deserialize(deserializer)?).map(Arc::new).map_err(serde::de::Error::custom)
}

/// The statistics of up to `count` rows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ScoredRows {
    count: usize,
    lowest: LowestKeys<Scored>,
}

impl ScoredRows {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.lowest.merge(self.count, later.lowest);
        Ok(())
    }

    pub fn into_rows(self) -> Vec<Scored> {
        self.lowest.into_sorted(self.count).into_iter().map(|(_, row)| row).collect()
    }
}

/// The cut and the memory of scoring a sample of `rows` by `count` components, the model's own memory included.
pub(crate) fn calibration_needs(
    shape: MatrixShape,
    count: usize,
    rows: u64,
    runtime: &Runtime,
) -> (Cut, FoldBytes) {
    let width = shape.width;
    let sizes @ Sizes { max_block_rows, partition_rows, .. } = scoring_sizes(width, shape.listed, runtime);
    let model = 16 * (count * width) as u64;
    let maps = Projection::bytes_for(width, count) + Projection::bytes_for(count, 2 * width);
    let footprint = FoldBytes {
        shared: model + maps + 3 * SAMPLED_ROW_BYTES * rows,
        worker: Projector::bytes_for(max_block_rows, width, count)
            + Projector::bytes_for(max_block_rows, count, 2 * width),
        block_copies: 1,
        state: SAMPLED_ROW_BYTES * rows.min(2 * partition_rows),
        ..FoldBytes::default()
    };
    (Cut::new(sizes, footprint.state, Reading::Whole), footprint)
}

pub(crate) struct CalibrationFold<'a> {
    request: &'a CalibrationRequest,
    scorer: Scorer<'a>,
    cut: Cut,
    footprint: FoldBytes,
}

impl<'a> CalibrationFold<'a> {
    pub fn new(request: &'a CalibrationRequest, input: &FoldInput) -> Self {
        let model = &request.model;
        let scorer = Scorer::judging(model);
        let scorer = if input.is_widened { scorer.of_copies(&input.epsilons) } else { scorer };
        let (cut, footprint) = calibration_needs(
            input.profile.shape,
            model.n_components(),
            model.calibration_rows(),
            &input.runtime,
        );
        Self { request, scorer, cut, footprint }
    }
}

impl Fold for CalibrationFold<'_> {
    type State = ScoredRows;
    type Worker = Worker;

    fn start(&self) -> ScoredRows {
        ScoredRows { count: self.request.model.calibration_rows() as usize, lowest: LowestKeys::default() }
    }

    fn add(&self, worker: &mut Worker, sample: &mut ScoredRows, block: &Block<'_>) -> Result<()> {
        let ((), judged) = self.scorer.score(worker, &block.with_weights(None), ScoreType::F64, |_, _| ())?;
        for (row, judgement) in judged.into_iter().enumerate() {
            let weight = block.weights().map_or(1.0, |weights| weights.get(row));
            if let Some(Judgement { t2, q, .. }) = judgement.filter(|_| weight > 0.0) {
                // The seed itself has chosen the rows that are read, so these priorities come from another.
                let priority = priority(!self.request.seed, block.locate(row));
                sample.lowest.offer(sample.count, priority, || ([t2, q], weight));
            }
        }
        Ok(())
    }

    fn merge(&self, earlier: &mut ScoredRows, later: ScoredRows) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        self.footprint
    }

    fn cut(&self) -> Cut {
        self.cut.clone()
    }
}
