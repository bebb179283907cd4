//! Choosing the groups of the next pass, so that their states fit the budget together.

use eigenstream_reader::Footprint;

use crate::budget::{Budget, FoldBytes, MemoryDemand, PassLayout, ThreadLayout};
use crate::error::Result;
use crate::grouping::Holding;
use crate::pass::Cut;

/// A budget in which the groups would have to take more turns than this is refused, since each turn reads all rows.
const MOST_TURNS: u64 = 32;

/// What every pass of a fit by groups has in common.
#[derive(Clone)]
pub(super) struct Scheduler {
    /// The budget without any group in it.
    pub budget: Budget,
    pub cut: Cut,
    pub holding: Holding,
    pub reader: Footprint,
    /// The states of each group that a pass holds besides those of its tasks.
    pub totals: u64,
    pub threads: usize,
}

/// What a group takes in a pass.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub fold: FoldBytes,
    /// What its machine or its model will hold afterwards, beyond what it holds now.
    pub lasting: u64,
}

/// A pass that is being filled with groups.
pub(super) struct Schedule<'a> {
    scheduler: &'a Scheduler,
    budget: Budget,
    threads: ThreadLayout,
    bytes: FoldBytes,
}

/// The peak of writing models of so many `bytes`: they are held, joined, and copied into their file.
fn stored_bytes(bytes: u64) -> u64 {
    5 * bytes / 2
}

impl Scheduler {
    fn with(&self, all: FoldBytes, need: Need, groups: u64) -> FoldBytes {
        let all = self.holding.footprint_with(all, need.fold, groups);
        FoldBytes { shared: all.shared + groups * need.lasting, ..all }
    }

    fn demand(&self, bytes: FoldBytes) -> MemoryDemand {
        MemoryDemand::of_fold(bytes, self.totals, self.reader, self.threads)
    }

    fn budget_beside(&self, held: u64) -> Budget {
        let mut budget = self.budget;
        budget.base += held;
        budget
    }

    /// An empty pass beside the memory that the groups have `held` so far. It has room at least for a `first` need.
    pub fn start(&self, held: u64, first: Need) -> Result<Schedule<'_>> {
        let budget = self.budget_beside(held);
        let demand = self.demand(self.with(self.holding.footprint(), first, 1));
        // Half of what one reader leaves is kept for the states.
        let mut halved = budget;
        halved.bytes = budget.bytes.midpoint(budget.peak(demand.bytes(demand.least())));
        let threads = demand.best_layout(&halved);
        let threads = ThreadLayout { window: threads.window.min(threads.readers + 1), ..threads };
        budget.require("a fit by groups, with its models so far,", demand.bytes(threads))?;
        Ok(Schedule { scheduler: self, budget, threads, bytes: self.holding.footprint() })
    }

    /// Fails unless `all` groups can be fitted in a tolerable number of turns, or in one if they can't be read again.
    /// Each has this `need`, and some of them have `held` memory already.
    pub fn require_room(
        &self,
        all: u64,
        waiting: u64,
        held: u64,
        need: Need,
        can_read_again: bool,
    ) -> Result<()> {
        let (job, at_a_time) = match can_read_again {
            true => (format!("a fit of up to {all} groups"), all.div_ceil(MOST_TURNS)),
            false => (format!("a fit of up to {all} groups that can't be read again"), all),
        };
        let demand = self.demand(self.with(self.holding.footprint(), need, at_a_time));
        // More threads may take as much again as the states do.
        let last_pass = demand.bytes(demand.least()) + at_a_time * need.fold.state * (self.totals + 3);
        let earlier = held + waiting.saturating_sub(at_a_time) * need.lasting;
        self.budget.require(job, (earlier + last_pass).max(stored_bytes(all * need.lasting)))
    }

    /// Fails unless models of so many `bytes` can be kept and stored.
    pub fn require_room_to_store(&self, count: usize, bytes: u64) -> Result<()> {
        self.budget.require(format!("keeping {count} models"), stored_bytes(bytes))
    }
}

impl Schedule<'_> {
    fn holds(&self, bytes: FoldBytes) -> bool {
        self.budget.holds(self.scheduler.demand(bytes).bytes(self.threads))
    }

    /// Adds a group with this `need`, if there is room for it.
    pub fn admits(&mut self, need: Need) -> bool {
        let bytes = self.scheduler.with(self.bytes, need, 1);
        let has_room = self.holds(bytes);
        if has_room {
            self.bytes = bytes;
        }
        has_room
    }

    /// Fills the rest with groups that each have this `need`, and returns their number.
    pub fn fill(&mut self, need: Need) -> usize {
        let with = |groups| self.scheduler.with(self.bytes, need, groups);
        let mut groups = 0;
        for bit in (0..28).rev() {
            if self.holds(with(groups | 1 << bit)) {
                groups |= 1 << bit;
            }
        }
        self.bytes = with(groups);
        groups as usize
    }

    pub fn layout(&self) -> PassLayout {
        let bytes = self.scheduler.demand(self.bytes).bytes(self.threads);
        PassLayout { sizes: self.scheduler.cut.sizes, threads: self.threads, bytes, keeps_slabs: false }
    }
}
