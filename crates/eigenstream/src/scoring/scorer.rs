//! From a block of rows to their results under one model.

use eigenstream_block::{Block, NumberType, Values};
use eigenstream_moments::Projector;
use eigenstream_reader::Features;

use super::outliers::{Judgement, Outliers};
use super::score_type::ScoreType;
use crate::error::{Error, Result};
use crate::model::{Mapping, Model};
use crate::preprocess::{RowBuffers, places_among};

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Worker {
    projector: Projector,
    for_outliers: Projector,
    buffers: RowBuffers,
}

pub(crate) struct Scorer<'a> {
    pub mapping: Mapping,
    inputs: Features,
    /// The places of the inputs among the columns of a block, if it has more.
    places: Option<Vec<usize>>,
    outliers: Option<Outliers<'a>>,
}

impl<'a> Scorer<'a> {
    /// For blocks with these `columns`, which have the `model`'s features in their order. The scores will be stored
    /// as `written`.
    pub fn new(model: &'a Model, columns: &Features, written: NumberType, judges: bool) -> Self {
        let places = places_among(columns, model.features());
        // Outlier scores need the scores in float64.
        let mapping = model.map_to_scores(if judges { NumberType::F64 } else { written });
        Self {
            mapping,
            inputs: model.features().clone(),
            places,
            outliers: judges.then(|| Outliers::new(model)),
        }
    }

    /// For any `mapping` of these `inputs`.
    pub fn plain(mapping: Mapping, inputs: Features) -> Self {
        Self { mapping, inputs, places: None, outliers: None }
    }

    /// For copies of rows whose columns were stored in types with these `epsilons`.
    pub fn of_copies(mut self, epsilons: &[f64]) -> Self {
        if let Some(outliers) = &mut self.outliers {
            outliers.epsilons = self
                .places
                .as_ref()
                .map_or(epsilons.into(), |places| places.iter().map(|&place| epsilons[place]).collect());
        }
        self
    }

    /// Calls `visit` with the results of a `block` and its dropped rows. Also returns any judgements of the rows.
    pub fn score<R>(
        &self,
        worker: &mut Worker,
        block: &Block<'_>,
        score_type: ScoreType,
        visit: impl FnOnce(Values<'_>, &[usize]) -> R,
    ) -> Result<(R, Vec<Option<Judgement<'a>>>)> {
        let score = |block: &Block<'_>| {
            worker.map((&self.mapping, &self.inputs), self.outliers.as_ref(), block, score_type, visit)
        };
        match &self.places {
            Some(places) => block.with_columns(places, score),
            None => score(block),
        }
    }
}

impl Worker {
    /// As [`Scorer::score`], for a `mapping` of some `inputs` that is kept elsewhere.
    pub(crate) fn map<'a, R>(
        &mut self,
        (mapping, inputs): (&Mapping, &Features),
        outliers: Option<&Outliers<'a>>,
        block: &Block<'_>,
        score_type: ScoreType,
        visit: impl FnOnce(Values<'_>, &[usize]) -> R,
    ) -> Result<(R, Vec<Option<Judgement<'a>>>)> {
        let results = self
            .projector
            .project(&mapping.projection, block)
            .map_err(|bad| Error::cell(bad, block, inputs, None))?;
        let values = mapping.finish(results.values, &mut self.buffers);
        let width = mapping.names.len();
        if let Some(index) =
            find_overflow(values, score_type, |index| results.dropped.binary_search(&(index / width)).is_ok())
        {
            let advice = if score_type == ScoreType::F64 { "" } else { "; use [[dtype=f64]]" };
            let complaint = format!(
                "its {} is too large for {}{advice}",
                mapping.names[index % width],
                score_type.number_type()
            );
            return Err(Error::row(block, index / width, None, complaint));
        }
        let visited = visit(values, results.dropped);
        Ok((
            visited,
            outliers
                .map(|outliers| outliers.score(&mut self.for_outliers, block, results))
                .unwrap_or_default(),
        ))
    }
}

/// The first result that a `score_type` can't hold, and that is not of a dropped row.
fn find_overflow(
    values: Values<'_>,
    score_type: ScoreType,
    is_dropped: impl Fn(usize) -> bool,
) -> Option<usize> {
    let limit = score_type.overflow();
    let all_fit = match values.number_type() {
        NumberType::F32 => bytemuck::cast_slice::<u8, f32>(values.bytes())
            .iter()
            .fold(true, |fits, value| fits & (value.abs() < limit as f32)),
        _ => bytemuck::cast_slice::<u8, f64>(values.bytes())
            .iter()
            .fold(true, |fits, value| fits & (value.abs() < limit)),
    };
    let fits = |index: usize| values.get(index).abs() < limit || is_dropped(index);
    if all_fit { None } else { (0..values.len()).find(|&index| !fits(index)) }
}
