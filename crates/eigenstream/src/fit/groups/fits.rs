//! The machines of all groups. Each pass serves those that wait, and then as many new groups as there is room for.

use std::collections::BTreeMap;

use crate::budget::PassLayout;
use eigenstream_reader::{Problem, ReadError};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::schedule::{Need, Scheduler};
use crate::error::{Error, Result, unasked};
use crate::fit::counted::CountedFit;
use crate::fit::machine::Next;
use crate::grouping::GroupKey;
use crate::model::Model;
use crate::options::Pca;
use crate::pass::columns::{ColumnRequest, HeldColumns};
use crate::pass::rows::{Pieces, PiecesRequest, RowRequest, RowState, ShapeRequest, SumsRequest};
use crate::pass::{
    Fold, FoldInput, GroupPass, GroupRequest, GroupStates, Newcomers, Partial, Pass, Request, View,
};
use crate::profile::InputProfile;
use crate::state::Description;

/// For each group its model, or why it is too small for one.
pub(super) type Outcomes = BTreeMap<GroupKey, Result<Model>>;

/// What all groups start from.
pub(super) struct Opening<'a> {
    /// The options of one group's fit.
    pub pca: Pca,
    pub pool: &'a ThreadPool,
    pub description: Description,
    /// The rows of all groups, as they are read: before any step.
    pub stored: FoldInput,
    /// The first pass of each group sums its rows, with or without a triangular factor, or else counts them.
    pub sums_keep_factor: Option<bool>,
    /// The memory of one group's model.
    pub model_bytes: u64,
    /// How many groups are solved at a time.
    pub solves_together: usize,
    /// How often the rows may be read.
    pub most_passes: Option<u32>,
}

pub(super) struct GroupFits<'a> {
    opening: Opening<'a>,
    scheduler: Scheduler,
    /// The groups that need a pass, and those that the current one serves.
    waiting: BTreeMap<GroupKey, Waiting>,
    served: BTreeMap<GroupKey, Served>,
    /// The highest key that has been taken, and whether there may be higher ones.
    last_key: Option<GroupKey>,
    has_newcomers: bool,
    pub outcomes: Outcomes,
    /// Each note of the machines, with the groups that made it.
    pub notes: BTreeMap<String, Vec<GroupKey>>,
    pub passes: u32,
}

struct Waiting {
    fit: CountedFit,
    request: GroupRequest,
    /// A request of the Gram route, for which the pass only gathers the rows.
    of_columns: Option<ColumnRequest>,
    is_counted: bool,
    /// Whether the memory of its route is in use, and not only foreseen.
    is_holding: bool,
}

struct Served {
    fit: CountedFit,
    view: View,
    of_columns: Option<ColumnRequest>,
}

impl Opening<'_> {
    fn request(&self) -> Result<GroupRequest> {
        let request = match self.sums_keep_factor {
            Some(keeps_factor) => SumsRequest { keeps_factor, ..SumsRequest::default() }.into(),
            None => ShapeRequest.into(),
        };
        GroupRequest::new(
            View::of(self.description.recipe.clone()),
            request,
            self.stored.profile,
            &self.stored,
        )
    }

    /// What a new group takes in its first pass, and keeps of it.
    pub fn need(&self) -> Result<Need> {
        Ok(Need { fold: self.request()?.fold().footprint(), lasting: self.model_bytes })
    }

    /// Takes one group a step further with the `state` of its rows. A new group has not been `served` before.
    fn advance(&self, served: Option<Served>, state: RowState) -> Result<(CountedFit, Next<Box<Model>>)> {
        let Some(Served { mut fit, view, of_columns }) = served else {
            return CountedFit::open(
                &self.pca,
                Partial::of_rows(state, || self.description.clone()),
                self.pool,
            );
        };
        let answer = match of_columns {
            Some(request) => {
                let columns = HeldColumns::new(Pieces::try_from(state)?.finish())?.ok_or_else(unasked)?;
                Partial::Columns(columns.answer(&request, &view.recipe)?)
            }
            None => Partial::of_rows(state, || {
                Description::new((*view.recipe).clone(), self.description.ignored_columns.clone())
            }),
        };
        let next = fit.next(Some(answer), self.pool)?;
        Ok((fit, next))
    }

    /// The place in the queue of a `fit` that has asked for this `pass`.
    fn queued(
        &self,
        fit: CountedFit,
        Pass { view, request, number, .. }: Pass,
        was_holding: bool,
    ) -> Result<Waiting> {
        // The rows are held in the same form for all groups, whatever a group's own first pass has shown.
        let stored = self.stored.profile;
        let mut shape = fit.profile().shape;
        shape.listed = stored.shape.listed.map(|of_all| shape.listed.unwrap_or(of_all));
        let (request, of_columns) = match request {
            Request::Rows(request) => (request, None),
            Request::Columns(request) => (
                RowRequest::from(PiecesRequest { count: 1, is_sparse: shape.listed.is_some() }),
                Some(request),
            ),
            Request::Groups(_) => return Err(unasked()),
        };
        // A wide route allocates only when its first answer comes.
        let is_holding = was_holding || !matches!(request, RowRequest::FirstRows(_) | RowRequest::Pieces(_));
        let request = GroupRequest::new(view, request, InputProfile { shape, ..stored }, &self.stored)?;
        Ok(Waiting { fit, request, of_columns, is_counted: number.is_some(), is_holding })
    }
}

impl Waiting {
    fn need(&self) -> Need {
        Need {
            fold: self.request.fold().footprint(),
            lasting: if self.is_holding { 0 } else { self.fit.held_bytes() },
        }
    }
}

impl<'a> GroupFits<'a> {
    pub fn new(opening: Opening<'a>, scheduler: Scheduler) -> Self {
        Self {
            opening,
            scheduler,
            waiting: BTreeMap::new(),
            served: BTreeMap::new(),
            last_key: None,
            has_newcomers: true,
            outcomes: Outcomes::new(),
            notes: BTreeMap::new(),
            passes: 0,
        }
    }

    /// Takes the answer to the last pass, or nothing at the start.
    pub fn next(&mut self, answer: Option<Partial>) -> Result<Next<()>> {
        match answer {
            Some(Partial::Groups(states)) => self.absorb(states)?,
            Some(_) => return Err(unasked()),
            None => {}
        }
        if self.waiting.is_empty() && !self.has_newcomers {
            self.scheduler.require_room_to_store(self.outcomes.len(), self.models_bytes())?;
            return Ok(Next::Done(()));
        }
        Ok(Next::Read(self.next_pass()?.into()))
    }

    /// The memory of the models so far, and of the machines that wait.
    fn held_bytes(&self) -> u64 {
        // A machine has statistics of each feature, and may have a list of names of its own.
        let each = 2 * self.opening.model_bytes + self.opening.description.recipe.bytes();
        let of_machine =
            |waiting: &Waiting| each + if waiting.is_holding { waiting.fit.held_bytes() } else { 0 };
        self.models_bytes() + self.waiting.values().map(of_machine).sum::<u64>()
    }

    fn models_bytes(&self) -> u64 {
        self.outcomes.values().flatten().map(Model::memory_bytes).sum()
    }

    /// The layout of the first pass.
    pub fn first_layout(&self) -> Result<PassLayout> {
        Ok(self.scheduler.start(0, self.opening.need()?)?.layout())
    }

    fn next_pass(&mut self) -> Result<Pass> {
        let first = match self.waiting.values().next() {
            Some(waiting) => waiting.need(),
            None => self.opening.need()?,
        };
        let mut schedule = self.scheduler.start(self.held_bytes(), first)?;
        let mut members = Vec::new();
        let mut is_counted = false;
        while let Some(entry) = self.waiting.first_entry().filter(|entry| schedule.admits(entry.get().need()))
        {
            let (key, Waiting { fit, request, of_columns, is_counted: counts, .. }) = entry.remove_entry();
            is_counted |= counts;
            self.served.insert(key.clone(), Served { fit, view: request.view.clone(), of_columns });
            members.push((key, request));
        }
        let mut newcomers = None;
        if self.has_newcomers && self.waiting.is_empty() {
            let room = schedule.fill(self.opening.need()?);
            if room > 0 {
                newcomers =
                    Some(Newcomers { request: self.opening.request()?, after: self.last_key.clone(), room });
                self.has_newcomers = false;
                is_counted = true;
            }
        }
        self.passes += u32::from(is_counted);
        if self.opening.most_passes.is_some_and(|most| self.passes > most) {
            let job = "fitting these groups in so few [[passes]]";
            self.scheduler.budget.require(job, 2 * self.scheduler.budget.bytes)?;
        }
        let Scheduler { holding, cut, .. } = self.scheduler.clone();
        Ok(Pass {
            view: View::of(self.opening.stored.recipe.clone()),
            request: Request::Groups(GroupPass { members, newcomers, holding, cut }.into()),
            layout: Some(schedule.layout()),
            number: is_counted.then_some(self.passes),
        })
    }

    fn absorb(
        &mut self,
        GroupStates { members, newcomers, turned_away }: GroupStates<RowState>,
    ) -> Result<()> {
        if members.len() != self.served.len() {
            return Err(ReadError::from(Problem::Changed).into());
        }
        if !turned_away.is_empty() {
            self.require_room_for_all(newcomers.len() as u64, turned_away.bounds())?;
            self.has_newcomers = true;
        }
        self.last_key = newcomers.keys().next_back().cloned().or(self.last_key.take());
        let mut states = members.into_iter().chain(newcomers).peekable();
        while states.peek().is_some() {
            self.opening.pca.runtime.check()?;
            let with_machine = |(key, state): (GroupKey, RowState)| (self.served.remove(&key), key, state);
            let some = Vec::from_iter(states.by_ref().take(self.opening.solves_together).map(with_machine));
            let opening = &self.opening;
            let advance = |(served, key, state): (Option<Served>, GroupKey, RowState)| {
                let was_holding = served.as_ref().is_some_and(|served| served.of_columns.is_some());
                let progress = opening.advance(served, state).and_then(|(fit, next)| match next {
                    Next::Read(pass) => Ok(Progress::Waits(opening.queued(fit, *pass, was_holding)?.into())),
                    Next::Done(model) => Ok(Progress::Done(model, fit.into_notes())),
                });
                (key, progress)
            };
            for (key, progress) in
                opening.pool.install(|| some.into_par_iter().map(advance).collect::<Vec<_>>())
            {
                self.record(key, progress)?;
            }
        }
        Ok(())
    }

    /// Fails unless the budget also holds the groups that the last pass has `taken`, and those that it has turned away.
    /// The job goes on if it holds the `fewest` that there may be, and else the error names what the `most` need.
    fn require_room_for_all(&self, taken: u64, [fewest, most]: [u64; 2]) -> Result<()> {
        let can_read_again = self.opening.most_passes.is_none_or(|most| self.passes < most);
        // The first pass decides, since refusing a later one would waste all before it.
        if self.last_key.is_some() && can_read_again {
            return Ok(());
        }
        let known = (self.outcomes.len() + self.waiting.len() + self.served.len()) as u64;
        let need = self.opening.need()?;
        let require = |unseen: u64| {
            self.scheduler.require_room(
                known + taken + unseen,
                taken + unseen,
                self.held_bytes(),
                need,
                can_read_again,
            )
        };
        require(fewest).or_else(|_| require(most))
    }

    fn record(&mut self, key: GroupKey, progress: Result<Progress>) -> Result<()> {
        match progress {
            Ok(Progress::Waits(waiting)) => drop(self.waiting.insert(key, *waiting)),
            Ok(Progress::Done(model, notes)) => {
                for note in notes {
                    self.notes.entry(note).or_default().push(key.clone());
                }
                self.outcomes.insert(key, Ok(*model));
            }
            Err(error @ (Error::TooFewRows { .. } | Error::TooManyComponents { .. })) => {
                drop(self.outcomes.insert(key, Err(error)))
            }
            Err(error) => return Err(error.in_group(&key)),
        }
        Ok(())
    }
}

/// Where one group stands after a pass.
enum Progress {
    Waits(Box<Waiting>),
    /// Its model, and the notes on that.
    Done(Box<Model>, Vec<String>),
}
