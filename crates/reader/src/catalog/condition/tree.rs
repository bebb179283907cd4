//! Comparisons that are joined by `and` and `or`.

use std::fmt;

use super::comparison::{Comparison, Verdict};
use crate::catalog::keys::Key;

/// A test of columns or folder keys, such as `day>=2026-01-01 and device in p1,p2`.
///
/// The operators are `=`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`. Several keys compare as a tuple, as in
/// `year,month>=2025,12`. Comparisons are joined by `and`, `or`, `not` and brackets. A null passes no comparison, and
/// does not pass its negation either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    keys: Vec<String>,
    pub(crate) logic: Logic<Comparison>,
}

/// Some tests and how they combine. A negation has no node, since each comparison has an opposite.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Logic<T> {
    Test(T),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl<T> Logic<T> {
    pub fn tests(&self) -> Vec<&T> {
        match self {
            Self::Test(test) => vec![test],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
        }
    }

    /// The same logic over what `change` makes of each test.
    pub fn try_map<U, E>(&self, change: &impl Fn(&T) -> Result<U, E>) -> Result<Logic<U>, E> {
        let changed =
            |parts: &[Self]| parts.iter().map(|part| part.try_map(change)).collect::<Result<_, _>>();
        Ok(match self {
            Self::Test(test) => Logic::Test(change(test)?),
            Self::All(parts) => Logic::All(changed(parts)?),
            Self::Any(parts) => Logic::Any(changed(parts)?),
        })
    }

    /// The verdict of the whole, from that `of` each test.
    pub fn verdict(&self, of: &impl Fn(&T) -> Verdict) -> Verdict {
        match self {
            Self::Test(test) => of(test),
            Self::All(parts) => {
                parts.iter().map(|part| part.verdict(of)).fold(Verdict::AllPass, Verdict::min)
            }
            Self::Any(parts) => {
                parts.iter().map(|part| part.verdict(of)).fold(Verdict::AllFail, Verdict::max)
            }
        }
    }
}

impl Logic<Comparison> {
    /// The opposite, by De Morgan's laws.
    pub(super) fn negated(self) -> Self {
        match self {
            Self::Test(test) => Self::Test(Comparison { passing: test.passing.complement(), ..test }),
            Self::All(parts) => Self::Any(parts.into_iter().map(Self::negated).collect()),
            Self::Any(parts) => Self::All(parts.into_iter().map(Self::negated).collect()),
        }
    }
}

impl Condition {
    pub(crate) fn new(logic: Logic<Comparison>) -> Self {
        Self { keys: logic.tests().iter().flat_map(|test| test.keys.clone()).collect(), logic }
    }

    /// The columns or folder keys that it tests.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// The conditions that `and` joins in it. Each can rule out a folder or a row group by itself.
    pub fn conjuncts(&self) -> Vec<Self> {
        match &self.logic {
            Logic::All(parts) => parts.iter().flat_map(|part| Self::new(part.clone()).conjuncts()).collect(),
            _ => vec![self.clone()],
        }
    }

    /// Its one comparison, unless it has several.
    pub(crate) fn comparison(&self) -> Option<&Comparison> {
        if let Logic::Test(comparison) = &self.logic { Some(comparison) } else { None }
    }

    /// Its verdict on the rows below these folder `keys`.
    pub(crate) fn verdict_below(&self, keys: &[Key]) -> Verdict {
        self.logic.verdict(&|comparison| comparison.verdict_below(keys))
    }
}

/// The verdict of all `conditions` on the rows below these folder `keys`.
pub(crate) fn verdict_below(conditions: &[Condition], keys: &[Key]) -> Verdict {
    conditions.iter().map(|condition| condition.verdict_below(keys)).min().unwrap_or(Verdict::AllPass)
}

impl fmt::Display for Logic<Comparison> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined =
            |parts: &[Self], word: &str| Vec::from_iter(parts.iter().map(Self::to_string)).join(word);
        match self {
            Self::Test(comparison) => comparison.fmt(f),
            Self::All(parts) => f.write_str(&joined(parts, " and ")),
            Self::Any(parts) => write!(f, "({})", joined(parts, " or ")),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.logic.fmt(f)
    }
}
