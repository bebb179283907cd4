//! The requests of many groups, which share one pass.

use eigenstream_block::Block;
use eigenstream_reader::Features;
use serde::Serialize;

use super::by_group::{ByGroup, NewcomerFold};
use super::fold::{Cut, Fold, FoldInput, Reading};
use super::rows::{AnyFold, AnyWorker, RowRequest, RowState};
use super::view::View;
use crate::budget::FoldBytes;
use crate::error::Result;
use crate::grouping::{GroupKey, Holding};
use crate::preprocess::{GroupSteps, PreparerBuffers, TrimBuffers};
use crate::profile::InputProfile;

/// Rows that their steps make dense go through them about so many cells at a time.
const DENSE_CELLS: usize = 1 << 18;

#[derive(Serialize)]
pub(crate) struct GroupPass {
    pub members: Vec<(GroupKey, GroupRequest)>,
    pub newcomers: Option<Newcomers>,
    pub holding: Holding,
    #[serde(skip)]
    pub cut: Cut,
}

/// What is asked of the groups that no pass has taken yet.
#[derive(Serialize)]
pub(crate) struct Newcomers {
    pub request: GroupRequest,
    /// The highest key that has been taken.
    pub after: Option<GroupKey>,
    /// How many more may be. That follows the threads, and changes no group's state.
    #[serde(skip)]
    pub room: usize,
}

/// What one group asks of its rows.
#[derive(Serialize)]
pub(crate) struct GroupRequest {
    pub view: View,
    pub request: RowRequest,
    #[serde(skip)]
    steps: GroupSteps,
    #[serde(skip)]
    input: FoldInput,
}

impl GroupRequest {
    /// A `request` for a `view` of a group with this `profile`, among rows that are read as `stored`.
    pub fn new(view: View, request: RowRequest, profile: InputProfile, stored: &FoldInput) -> Result<Self> {
        view.checked_trim()?;
        let recipe = view.recipe.clone();
        let columns: &Features = &stored.recipe.features;
        let steps = GroupSteps::new(columns, &recipe.pipeline, &recipe.features, recipe.missing)?;
        let input = FoldInput {
            epsilons: steps.epsilons(&stored.epsilons, stored.profile.is_single_precision).into(),
            is_widened: true,
            profile: profile.after_steps(&recipe),
            recipe,
            runtime: stored.runtime.clone(),
        };
        Ok(Self { view, request, steps, input })
    }

    pub fn fold(&self) -> GroupFold<'_> {
        GroupFold { group: self, inner: self.request.fold(&self.input) }
    }
}

impl GroupPass {
    pub fn fold(&self) -> ByGroup<'_, GroupFold<'_>> {
        ByGroup {
            members: self.members.iter().map(|(key, request)| (key, request.fold())).collect(),
            newcomers: self.newcomers.as_ref().map(|Newcomers { request, after, room }| NewcomerFold {
                fold: request.fold(),
                after: after.as_ref(),
                room: *room,
            }),
            holding: self.holding,
            cut: self.cut.clone(),
        }
    }

    /// Whether every group's request is one whose states the cache keeps for each file.
    pub fn is_kept_by_file(&self) -> bool {
        let members = self.members.iter().map(|(_, request)| request);
        let newcomers = self.newcomers.iter().map(|newcomers| &newcomers.request);
        members.chain(newcomers).all(|request| request.fold().cut().reading == Reading::ByFile)
    }
}

/// A group's fold, behind its sample and its steps.
pub(crate) struct GroupFold<'a> {
    group: &'a GroupRequest,
    inner: AnyFold<'a>,
}

impl Fold for GroupFold<'_> {
    type State = RowState;
    type Worker = (AnyWorker, PreparerBuffers, TrimBuffers);

    fn start(&self) -> RowState {
        self.inner.start()
    }

    fn add(
        &self,
        (worker, buffers, trimming): &mut Self::Worker,
        state: &mut RowState,
        block: &Block<'_>,
    ) -> Result<()> {
        let mut add = |block: &Block<'_>| {
            self.group.steps.apply(block, buffers, |prepared| match &self.group.view.trim {
                Some(trim) => trim.apply(prepared, trimming, |kept| self.inner.add(worker, state, kept)),
                None => self.inner.add(worker, state, prepared),
            })
        };
        let recipe = &self.group.view.recipe;
        let most = if recipe.pipeline.makes_rows_dense() {
            DENSE_CELLS.div_ceil(recipe.features.width())
        } else {
            usize::MAX
        };
        match self.group.view.sample.map(|sample| sample.rows_among(block, 0)) {
            Some(kept) if kept.len() < block.rows() => {
                kept.chunks(most).try_for_each(|rows| block.with_rows(rows, &mut add))
            }
            _ if block.rows() > most => Vec::from_iter(0..block.rows())
                .chunks(most)
                .try_for_each(|rows| block.with_rows(rows, &mut add)),
            _ => add(block),
        }
    }

    fn flush(&self, (worker, ..): &mut Self::Worker, state: &mut RowState) -> Result<()> {
        self.inner.flush(worker, state)
    }

    fn merge(&self, earlier: &mut RowState, later: RowState) -> Result<()> {
        self.inner.merge(earlier, later)
    }

    fn footprint(&self) -> FoldBytes {
        let inner = self.inner.footprint();
        let steps = &self.group.steps;
        let View { sample, trim, .. } = &self.group.view;
        let copies = steps.copies() + u64::from(sample.is_some()) + 2 * u64::from(trim.is_some());
        let (model, buffers) = trim.as_ref().map_or((0, 0), |trim| trim.bytes());
        FoldBytes {
            shared: inner.shared + model,
            worker: inner.worker + buffers,
            block_copies: inner.block_copies + copies,
            ..inner
        }
    }

    fn cut(&self) -> Cut {
        self.inner.cut()
    }

    fn allow_helpers(&self, (worker, ..): &mut Self::Worker, are_idle: bool) {
        self.inner.allow_helpers(worker, are_idle);
    }
}
