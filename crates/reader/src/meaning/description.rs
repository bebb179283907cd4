//! The facts that a model keeps of the matrix that it was fitted to.

use std::f64::consts::E;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::units::are_same_units;

/// No count is so large that its logarithm exceeds this, even to base 2.
const LARGEST_LOGARITHM: f64 = 50.0;

/// What the rows, the features and the values of a matrix are. A plain table says none of this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Meaning {
    /// What one row is, such as `time`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    /// What one feature is, such as `gene`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature: Option<String>,
    /// The name of a field's variable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantity: Option<String>,
    /// The units of the values, as their file spells them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub units: Option<String>,
    /// Whether the features are of several variables whose units differ. `units` then lists them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_mixed_units: bool,
    /// Whether the stored values are logarithms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logged: Option<Logged>,
}

/// Whether values are logarithms of one plus a count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Logged {
    /// They are not.
    No,
    /// They are, to this base.
    Base(f64),
}

impl Logged {
    /// Whether some `values` of a matrix can't be logarithms of counts, for being whole or large.
    pub(crate) fn rules_out(values: &[f64]) -> bool {
        let telling = || values.iter().filter(|value| value.is_finite() && **value != 0.0);
        let are_whole = telling().next().is_some() && telling().all(|value| value.fract() == 0.0);
        telling().all(|&value| value > 0.0)
            && (are_whole || telling().any(|&value| value > LARGEST_LOGARITHM))
    }

    /// This record, unless the first `values` of a matrix contradict it. scanpy's record outlives the logarithms when
    /// counts are put back, and does not say which layer it is of.
    pub fn unless_counts(self, values: &[f64]) -> Self {
        if Self::rules_out(values) { Self::No } else { self }
    }
}

impl FromStr for Logged {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "no" | "false" => Ok(Self::No),
            "e" | "yes" | "true" => Ok(Self::Base(E)),
            base => base
                .parse()
                .ok()
                .filter(|base| (1.01..1e6).contains(base))
                .map(Self::Base)
                .ok_or("expected no, e, or a base such as 2"),
        }
    }
}

impl fmt::Display for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::No => f.write_str("values that are not logged"),
            Self::Base(E) => f.write_str("logarithms"),
            Self::Base(base) => write!(f, "logarithms to base {base}"),
        }
    }
}

impl Meaning {
    /// For a matrix whose rows and features are each one of these.
    pub(crate) fn of_each(row: &str, feature: &str) -> Self {
        Self { row: Some(row.into()), feature: Some(feature.into()), ..Self::default() }
    }

    /// For the variables of these `names`, which have these `parts` as their own and lie side by side.
    pub(crate) fn side_by_side(names: &[&str], parts: &[&Self]) -> Self {
        // The features go by their names, so the order of the variables must not matter.
        let mut sorted = Vec::from_iter(names.iter().copied().zip(parts));
        sorted.sort_by_key(|(name, _)| *name);
        let names = Vec::from_iter(sorted.iter().map(|(name, _)| *name));
        let stated = Vec::from_iter(sorted.iter().filter_map(|(_, part)| part.units.as_deref()));
        let has_mixed_units = stated.iter().any(|units| !are_same_units(units, stated[0]));
        let units =
            if has_mixed_units { Some(stated.join(", ")) } else { stated.first().map(|&units| units.into()) };
        Self { quantity: Some(names.join(",")), units, has_mixed_units, ..parts[0].clone() }
    }

    /// Whether it says nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Fails with a sentence if the values are on another scale than those of `other`, which is called `name`.
    pub fn check_scale(&self, other: &Self, name: &str) -> Result<(), String> {
        if let Some((ours, theirs)) = self.units.as_ref().zip(other.units.as_ref())
            && !are_same_units(ours, theirs)
        {
            return Err(format!(
                "its values are in {ours:.60}, and those of {name} in {theirs:.60}; convert them, or if these are the same units, give [[units]]"
            ));
        }
        match self.logged.zip(other.logged) {
            Some((ours, theirs)) if ours != theirs => Err(format!(
                "it holds {ours}, and {name} is of {theirs}; choose the same layer of both with [[array]], or if they are alike, say what they hold with [[logged]]"
            )),
            _ => Ok(()),
        }
    }

    /// Adds what `other` says and this leaves open.
    pub fn complete_by(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.row, &other.row),
            (&mut self.feature, &other.feature),
            (&mut self.quantity, &other.quantity),
            (&mut self.units, &other.units),
        ] {
            if ours.is_none() {
                ours.clone_from(theirs);
            }
        }
        self.logged = self.logged.or(other.logged);
        self.has_mixed_units |= other.has_mixed_units;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_overrule_a_record_that_has_outlived_them() {
        let stated = Logged::Base(2.0);
        for logarithms in [&[0.0, 1.5, 3.0][..], &[0.0, 0.0], &[-1.0, 60.0]] {
            assert_eq!(stated.unless_counts(logarithms), stated);
        }
        for counts in [[0.0, 1.0, 3.0], [0.0, 1.5, 210.3]] {
            assert_eq!(stated.unless_counts(&counts), Logged::No);
        }
    }
}
