//! The one place that decides what an array means: which axes are its rows, which variables are its coordinates, what
//! their units and calendar are, and whether its numbers are still counts.
//!
//! A format only reports facts, as [`Variable`](super::variable::Variable)s with their axes and attributes. Where the
//! facts leave open a choice that changes the result, the array is refused with the option that settles it.

mod axes;
mod calendar;
mod geography;
mod logarithms;
mod roles;
mod surroundings;
mod values;

pub(crate) use self::axes::Axes;
pub(crate) use self::calendar::days_since_1970;
pub(super) use self::geography::locate;
pub(crate) use self::logarithms::stated_logarithm;
pub(super) use self::roles::is_descriptive;
pub(crate) use self::roles::is_member_name;
pub(super) use self::surroundings::{Described, Surroundings};
pub(crate) use self::values::CALENDAR_KEY;
pub(crate) use self::values::values_of;
pub(super) use self::values::{data_type_of_values, metadata_of, middle_times};
