//! From a block of rows to their results under one model.

use std::sync::Arc;

use eigenstream_block::{Block, NumberType, Values};
use eigenstream_moments::{Arithmetic, Projector, RowGaps};
use eigenstream_reader::Features;

use super::filler::{Filler, FillerBuffers};
use super::outliers::{Judgement, Outliers};
use super::score_type::ScoreType;
use super::watcher::{Watched, Watcher};
use crate::error::{Error, Result};
use crate::model::{Mapping, MappingBuffers, Model};
use crate::preprocess::places_among;

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Worker {
    mapping: MappingBuffers,
    for_outliers: Projector,
    for_watching: [Projector; 2],
    filling: FillerBuffers,
    /// The gaps in the rows that it has scored.
    pub gaps: GapCount,
    pub watched: Watched,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GapCount {
    pub cells: u64,
    /// The rows in which every feature is missing.
    pub empty_rows: u64,
}

impl GapCount {
    /// Adds rows of this `width`, which each lack one of the `counts` of cells.
    fn add(&mut self, counts: &[u32], width: usize) {
        self.cells += counts.iter().copied().map(u64::from).sum::<u64>();
        self.empty_rows += RowGaps::of(counts, width).empty;
    }
}

pub(crate) enum Scorer<'a> {
    Mapping(Box<Mapper<'a>>),
    /// The results are the rows themselves, with their gaps filled.
    Filling(Box<Filler<'a>>),
}

pub(crate) struct Mapper<'a> {
    mapping: Arc<Mapping>,
    inputs: Arc<Features>,
    /// The places of the inputs among the columns of a block, if it has more.
    places: Option<Vec<usize>>,
    judges: Judges<'a>,
}

/// What looks at the rows besides their map.
#[derive(Default)]
pub(crate) struct Judges<'a> {
    outliers: Option<Outliers<'a>>,
    watcher: Option<Watcher<'a>>,
}

impl<'a> Scorer<'a> {
    /// For the `model`'s own features, which it also judges.
    pub fn judging(model: &'a Model) -> Self {
        Self::new(model, model.features(), model.map_to_scores(NumberType::F64).into(), true)
    }

    /// For blocks with these `columns`, which have the `model`'s features in their order. If it `judges` the rows, the
    /// `mapping` must give float64 scores.
    pub fn new(model: &'a Model, columns: &Features, mapping: Arc<Mapping>, judges: bool) -> Self {
        let judges = Judges { outliers: judges.then(|| Outliers::new(model)), watcher: None };
        Self::with_judges(model, columns, mapping, judges)
    }

    /// The same, and it watches the rows too. With `counts_outliers`, it judges them even where no scores of that are written.
    pub fn watching(
        model: &'a Model,
        columns: &Features,
        mut mapping: Mapping,
        judges: bool,
        counts_outliers: bool,
    ) -> Self {
        let is_watcher_judging = counts_outliers && !judges;
        mapping.projection = mapping.projection.measuring(&model.scaled_columns(), is_watcher_judging);
        let outliers = judges.then(|| Outliers::new(model));
        let watcher = Some(Watcher::new(model, is_watcher_judging));
        Self::with_judges(model, columns, mapping.into(), Judges { outliers, watcher })
    }

    fn with_judges(model: &Model, columns: &Features, mapping: Arc<Mapping>, judges: Judges<'a>) -> Self {
        let places = places_among(columns, model.features());
        Self::Mapping(Mapper { mapping, inputs: model.features.clone(), places, judges }.into())
    }

    /// For any `mapping` of these `inputs`.
    pub fn plain(mapping: Mapping, inputs: Arc<Features>) -> Self {
        Self::Mapping(
            Mapper { mapping: mapping.into(), inputs, places: None, judges: Judges::default() }.into(),
        )
    }

    /// For blocks with these `columns` as they are stored, whose gaps a `model` is to fill.
    pub fn filling(model: &'a Model, columns: &Features) -> Result<Self> {
        Ok(Self::Filling(Filler::new(model, columns)?.into()))
    }

    /// For copies of rows whose columns were stored in types with these `epsilons`.
    pub fn of_copies(mut self, epsilons: &[f64]) -> Self {
        if let Self::Mapping(mapper) = &mut self
            && let Mapper { judges: Judges { outliers, watcher }, places, .. } = &mut **mapper
            && let Some(outliers) = outliers.as_mut().or_else(|| watcher.as_mut()?.outliers_mut())
        {
            let at_places = |places: &Vec<usize>| places.iter().map(|&place| epsilons[place]).collect();
            outliers.epsilons = places.as_ref().map_or(epsilons.into(), at_places);
        }
        self
    }

    pub fn arithmetic(&self) -> Arithmetic {
        if let Self::Mapping(mapper) = self { mapper.mapping.arithmetic } else { Arithmetic::Double }
    }

    /// Calls `visit` with the results of a `block` and its dropped rows. Also returns any judgements of the rows.
    pub fn score<R>(
        &self,
        worker: &mut Worker,
        block: &Block<'_>,
        score_type: ScoreType,
        visit: impl FnOnce(Values<'_>, &[usize]) -> R,
    ) -> Result<(R, Vec<Option<Judgement<'a>>>)> {
        let Mapper { mapping, inputs, places, judges } = match self {
            Self::Mapping(mapper) => &**mapper,
            Self::Filling(filler) => {
                let counts = block.count_gaps();
                worker.gaps.add(&counts, block.width());
                let empty =
                    Vec::from_iter((0..block.rows()).filter(|&row| counts[row] as usize == block.width()));
                return Ok((visit(filler.fill(&mut worker.filling, block)?, &empty), Vec::new()));
            }
        };
        let score = |block: &Block<'_>| worker.map((mapping, inputs), judges, block, score_type, visit);
        match places {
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
        Judges { outliers, watcher }: &Judges<'a>,
        block: &Block<'_>,
        score_type: ScoreType,
        visit: impl FnOnce(Values<'_>, &[usize]) -> R,
    ) -> Result<(R, Vec<Option<Judgement<'a>>>)> {
        let mapped = mapping.apply(&mut self.mapping, block, inputs)?;
        self.gaps.add(&mapped.gaps, block.width());
        let width = mapping.names.len();
        let is_dropped = |index: usize| mapped.dropped.binary_search(&(index / width)).is_ok();
        if let Some(index) = find_overflow(mapped.values, score_type, is_dropped) {
            let advice = if score_type == ScoreType::F64 { "" } else { "; use [[dtype=f64]]" };
            let complaint = format!(
                "its {} is too large for {}{advice}",
                mapping.names[index % width],
                score_type.number_type()
            );
            return Err(Error::row(block, index / width, None, complaint));
        }
        let judge = |outliers: &Outliers<'a>| {
            outliers.score(&mut self.for_outliers, (block, &mapped.gaps), mapped.linear)
        };
        let judgements = outliers.as_ref().map(judge).unwrap_or_default();
        if let Some(watcher) = watcher {
            watcher.add(&mut self.watched, &mut self.for_watching, block, &mapped, &judgements);
        }
        Ok((visit(mapped.values, &mapped.dropped), judgements))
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
