//! The terms of a regression, and their values in one row.
//!
//! The levels of the first category each get a mean, and need no indicator columns, so there may be very many of them.
//! Each number and each level of a further category is a term with a slope.

use std::collections::BTreeMap;

use eigenstream_block::{Block, Fact};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The terms are solved together, at a cost of their cube.
const MOST_TERMS: usize = 2048;

const LEAP_DAY: &str = "02-29";
const DAYS_BESIDE_IT: [&str; 2] = ["02-28", "03-01"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// Its term is the number less this origin, which keeps the digits of large numbers such as times.
    Number { term: usize, origin: f64 },
    /// The first category, with the place of each level.
    Levels(BTreeMap<String, usize>),
    /// A further category, with the term of each level.
    Terms(BTreeMap<String, usize>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Design {
    pub(super) names: Vec<String>,
    /// The kind of each covariate. There are none before the first row.
    pub(super) kinds: Vec<Kind>,
    /// Without a category, all rows have the one level 0.
    pub(super) levels: usize,
    /// Term 0 is the constant.
    pub(super) terms: usize,
}

/// One row of the design.
#[derive(Debug, Default)]
pub(crate) struct DesignRow {
    /// Its level, with the share 1. A leap day that no fit has seen is half of each day beside it.
    pub(super) levels: Vec<(usize, f64)>,
    /// Its terms that may not be 0, with their values. The constant comes first.
    pub(super) terms: Vec<(usize, f64)>,
}

fn facts_of<'a>(block: &Block<'a>, row: usize) -> impl Iterator<Item = Fact<'a>> + use<'a> {
    Fact::all_in(block.side().facts.map_or(&[], |facts| facts.get(row)))
}

impl Design {
    pub fn new(names: &[String]) -> Self {
        Self { names: names.into(), kinds: Vec::new(), levels: 0, terms: 1 }
    }

    /// The rows of coefficients that it has.
    pub fn len(&self) -> usize {
        self.levels + self.terms
    }

    /// Whether all its places lie within its counts, as those of a damaged file may not.
    pub(super) fn is_sound(&self) -> bool {
        let is_within = |kind: &Kind| match kind {
            Kind::Number { term, origin } => *term < self.terms && origin.is_finite(),
            Kind::Levels(places) => places.values().all(|&place| place < self.levels),
            Kind::Terms(places) => places.values().all(|&place| place < self.terms),
        };
        let has_rows = self.kinds.len() == self.names.len() && self.levels > 0;
        (has_rows || self.kinds.is_empty()) && self.terms > 0 && self.kinds.iter().all(is_within)
    }

    /// Fails unless a `block` has come with its covariates.
    pub(super) fn require_facts(&self, block: &Block<'_>) -> Result<()> {
        if block.side().facts.is_some() || block.rows() == 0 {
            return Ok(());
        }
        Err(Error::Incompatible(format!(
            "[[regress]] needs '{}' beside the features, and these rows are bare numbers; give a table that has it",
            self.names.join("', '")
        )))
    }

    /// Reads one `row` of a `block` into `to`.
    pub fn read(&self, block: &Block<'_>, row: usize, to: &mut DesignRow) -> Result<()> {
        self.try_read(block, row, to, true).map_err(|covariate| self.refusal(block, row, covariate))
    }

    /// The same, after it has taken in whatever is new in that row.
    pub(super) fn learn(&mut self, block: &Block<'_>, row: usize, to: &mut DesignRow) -> Result<()> {
        if self.try_read(block, row, to, false).is_ok() {
            return Ok(());
        }
        for (covariate, fact) in facts_of(block, row).take(self.names.len()).enumerate() {
            let Some(level) = fact.level() else { return Err(self.refusal(block, row, covariate)) };
            if covariate == self.kinds.len() {
                self.add_covariate(if let Fact::Number(origin) = fact { Some(origin) } else { None });
            }
            self.place_of(covariate, &level)?;
        }
        self.levels = self.levels.max(1);
        self.read(block, row, to)
    }

    /// Adds a number with this `origin`, or else a category.
    pub(super) fn add_covariate(&mut self, origin: Option<f64>) {
        let has_levels = self.kinds.iter().any(|kind| matches!(kind, Kind::Levels(_)));
        self.kinds.push(match origin {
            Some(origin) => Kind::Number { term: self.terms, origin },
            None if has_levels => Kind::Terms(BTreeMap::new()),
            None => Kind::Levels(BTreeMap::new()),
        });
        self.terms += usize::from(origin.is_some());
    }

    /// The place of a `level` of a `covariate`, which gets one if it is new. A number has just its term.
    pub(super) fn place_of(&mut self, covariate: usize, level: &str) -> Result<usize> {
        let (places, count) = match &mut self.kinds[covariate] {
            Kind::Number { term, .. } => return Ok(*term),
            Kind::Levels(places) => (places, &mut self.levels),
            Kind::Terms(places) => (places, &mut self.terms),
        };
        let place = *places.entry(level.into()).or_insert(*count);
        *count = (*count).max(place + 1);
        if self.terms > MOST_TERMS {
            return Err(Error::InvalidOption(format!(
                "the categories of [[regress]] after the first may have {MOST_TERMS} levels in all; name '{}' first if it has the most",
                self.names[covariate]
            )));
        }
        Ok(place)
    }

    /// It fails with the covariate that can't be read.
    fn try_read(
        &self,
        block: &Block<'_>,
        row: usize,
        to: &mut DesignRow,
        bridges_leap_day: bool,
    ) -> Result<(), usize> {
        let DesignRow { levels, terms } = to;
        levels.clear();
        terms.clear();
        terms.push((0, 1.0));
        let mut facts = facts_of(block, row);
        for covariate in 0..self.names.len() {
            let (kind, fact) = self.kinds.get(covariate).zip(facts.next()).ok_or(covariate)?;
            let (places, found) = match (kind, fact) {
                (Kind::Number { term, origin }, Fact::Number(value)) if value.is_finite() => {
                    terms.push((*term, value - origin));
                    continue;
                }
                (Kind::Number { .. }, _) => return Err(covariate),
                (Kind::Levels(places), _) => (places, &mut *levels),
                (Kind::Terms(places), _) => (places, &mut *terms),
            };
            let level = fact.level().ok_or(covariate)?;
            if let Some(&place) = places.get(&*level) {
                found.push((place, 1.0));
                continue;
            }
            let is_bridged =
                bridges_leap_day && level == LEAP_DAY && self.names[covariate].ends_with(".monthday");
            let beside = Vec::from_iter(DAYS_BESIDE_IT.iter().filter_map(|&day| places.get(day)));
            if !is_bridged || beside.is_empty() {
                return Err(covariate);
            }
            found.extend(beside.iter().map(|&&place| (place, 1.0 / beside.len() as f64)));
        }
        if levels.is_empty() {
            levels.push((0, 1.0));
        }
        Ok(())
    }

    fn refusal(&self, block: &Block<'_>, row: usize, covariate: usize) -> Error {
        let complaint = match (self.kinds.get(covariate), facts_of(block, row).nth(covariate)) {
            (_, None | Some(Fact::Missing)) => {
                "it is missing, and [[regress]] needs it; leave such rows out with [[missing=drop]]".into()
            }
            (Some(Kind::Number { .. }), Some(Fact::Level(text))) => {
                format!("it is '{text:.60}', where [[regress]] has had numbers or times")
            }
            (Some(Kind::Number { .. }), Some(Fact::Number(number))) => {
                format!("it is {number}, and [[regress]] needs finite numbers")
            }
            (_, Some(fact)) => format!(
                "no fitted row had the level '{:.60}', so [[regress]] has no mean for it; fit again with such rows, or leave them out with [[where]]",
                fact.level().unwrap_or_default()
            ),
        };
        Error::row(block, row, Some(self.names[covariate].clone()), complaint)
    }
}
