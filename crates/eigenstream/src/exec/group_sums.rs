//! The sums of each group's rows.

use std::collections::BTreeMap;

use eigenstream_block::Place;
use eigenstream_moments::{Accumulator as Engine, Arithmetic, Missing, Moments};

use super::by_group::GroupFold;
use super::cache::Cache;
use super::file_states::EntryPlace;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::grouping::{GroupKey, GroupRows};
use crate::preprocess::Recipe;
use crate::state::{RowLocation, Sums};

pub(crate) struct GroupSums<'a> {
    data: &'a Dataset,
    recipe: &'a Recipe,
    /// Whether ill-conditioned sums get a factor beside them.
    is_guarded: bool,
    /// What else each group takes, such as its model.
    more_bytes: u64,
    /// The place of each file's entry in the cache; none without one.
    entries: Vec<Option<EntryPlace>>,
}

impl<'a> GroupSums<'a> {
    pub fn new(data: &'a Dataset, recipe: &'a Recipe, is_guarded: bool, more_bytes: u64) -> Self {
        Self { data, recipe, is_guarded, more_bytes, entries: Vec::new() }
    }

    /// Keeps each file's sums in a `cache`. They also depend on the `settings`.
    pub fn keep_in(&mut self, cache: &mut Cache, settings: String) {
        self.entries = cache.places(self.data, &(self.recipe, self.is_guarded, settings));
    }
}

impl GroupFold for GroupSums<'_> {
    type Worker = Engine;
    type Total = Sums;

    fn worker(&self) -> Engine {
        let mut engine =
            Engine::new(Arithmetic::Double, self.recipe.missing).with_weight_kind(self.recipe.weight_kind());
        engine.guard_sums(self.is_guarded);
        engine
    }

    fn bytes(&self) -> (u64, u64) {
        let (width, has_gaps) = (self.recipe.features.width(), self.recipe.missing == Missing::Mean);
        let (factor, checking) =
            if self.is_guarded { Moments::guarding_bytes(width, has_gaps) } else { (0, 0) };
        let engine = Engine::bytes_for(width, Arithmetic::Double, self.recipe.missing);
        (
            engine + checking,
            Moments::bytes_for(width, has_gaps) + factor + self.more_bytes + size_of::<Sums>() as u64,
        )
    }

    fn empty(&self) -> Sums {
        Sums::new(self.recipe.features.width())
    }

    fn add(&self, engine: &mut Engine, sums: &mut Sums, rows: &GroupRows<'_>) -> Result<()> {
        sums.first_row.get_or_insert_with(|| {
            let (_, file, place) = rows.origin(0);
            RowLocation { file: file.map(Into::into), place }
        });
        sums.push(engine, self.recipe, &rows.block)
    }

    fn merge(&self, sums: &mut Sums, later: Sums) -> Result<()> {
        sums.merge(later, self.recipe, self.is_guarded)
    }

    fn is_cached(&self) -> bool {
        !self.entries.is_empty()
    }

    fn load(&self, file: usize) -> Option<BTreeMap<GroupKey, Sums>> {
        let stored: Vec<(GroupKey, Moments, u64, bool)> = self.entries.get(file)?.as_ref()?.load_value()?;
        let sums = |(key, moments, number, is_line)| {
            let place = if is_line { Place::Line(number) } else { Place::Row(number) };
            (
                key,
                Sums {
                    moments,
                    first_row: Some(RowLocation {
                        file: Some(self.data.source.file_name(file).into()),
                        place,
                    }),
                },
            )
        };
        Some(stored.into_iter().map(sums).collect())
    }

    fn store(&self, file: usize, totals: &BTreeMap<GroupKey, Sums>) -> Result<()> {
        let Some(Some(entry)) = self.entries.get(file) else { return Ok(()) };
        let stored = totals.iter().map(|(key, Sums { moments, first_row })| {
            match first_row.as_ref().map_or(Place::Row(0), |row| row.place) {
                Place::Row(number) => (key, moments, number, false),
                Place::Line(number) => (key, moments, number, true),
            }
        });
        entry.store_value(&Vec::from_iter(stored))
    }
}
