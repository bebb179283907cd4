//! What a coordinate or an axis stands for, by the attributes of the CF conventions or else by its name.

use arrow_array::Array;
use arrow_array::cast::AsArray;

use super::values::clock_of;
use crate::columns::{LATITUDE, LONGITUDE};
use crate::format::array::variable::{Content, Variable};
use crate::time::Time;

const TIME_NAMES: [&str; 6] = ["time", "times", "valid_time", "time_counter", "ocean_time", "date"];
/// The horizontal axes of rotated, projected and curvilinear grids.
const HORIZONTAL_NAMES: [&str; 6] = ["rlat", "rlon", "nlat", "nlon", "south_north", "west_east"];
const HORIZONTAL_STANDARD_NAMES: [&str; 4] =
    ["grid_latitude", "grid_longitude", "projection_x_coordinate", "projection_y_coordinate"];
const MEMBER_NAMES: [&str; 10] = [
    "member",
    "member_id",
    "ensemble",
    "ensemble_member",
    "ens",
    "realization",
    "number",
    "run",
    "sample",
    "trial",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AxisRole {
    Time,
    Latitude,
    Longitude,
    /// Another axis of a map.
    Horizontal,
    /// It counts repetitions of one experiment, such as the members of an ensemble.
    Member,
    Other,
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Whether an axis or a folder key of this `name` counts the members of an ensemble.
pub(crate) fn is_member_name(name: &str) -> bool {
    is_among(name, &MEMBER_NAMES)
}

impl AxisRole {
    pub fn is_horizontal(self) -> bool {
        matches!(self, Self::Latitude | Self::Longitude | Self::Horizontal)
    }

    /// What the attributes of a `variable` state, if they do.
    pub fn stated(variable: &Variable) -> Option<Self> {
        let units = variable.text("units").unwrap_or_default().to_ascii_lowercase();
        let direction = units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' ']));
        let standard_name = variable.text("standard_name").unwrap_or_default();
        Some(match (direction, standard_name, variable.text("axis")) {
            (Some("north" | "n"), ..) | (_, "latitude", _) => Self::Latitude,
            (Some("east" | "e"), ..) | (_, "longitude", _) => Self::Longitude,
            (_, "time", _) | (.., Some("T" | "t")) => Self::Time,
            _ if has_dates(variable) => Self::Time,
            (_, "realization", _) => Self::Member,
            // A variable that is called `lat` is one, even if its attributes say only that it is horizontal.
            _ if Self::named(variable.name()).is_horizontal() => return None,
            (.., Some("X" | "Y" | "x" | "y")) => Self::Horizontal,
            _ if HORIZONTAL_STANDARD_NAMES.contains(&standard_name) => Self::Horizontal,
            _ => return None,
        })
    }

    /// What a `name` alone suggests.
    pub fn named(name: &str) -> Self {
        let lists: [(&[&str], Self); 5] = [
            (&TIME_NAMES, Self::Time),
            (&LATITUDE, Self::Latitude),
            (&LONGITUDE, Self::Longitude),
            (&HORIZONTAL_NAMES, Self::Horizontal),
            (&MEMBER_NAMES, Self::Member),
        ];
        lists.into_iter().find(|(names, _)| is_among(name, names)).map_or(Self::Other, |(_, role)| role)
    }

    pub fn of(variable: &Variable) -> Self {
        Self::stated(variable).unwrap_or_else(|| Self::named(variable.name()))
    }
}

/// Whether its values are dates, and not just a count of steps or seconds.
pub(super) fn has_dates(variable: &Variable) -> bool {
    let Content::Held(values) = &variable.content else { return clock_of(variable).is_some() };
    let first_text = values.as_string_opt::<i32>().and_then(|texts| texts.iter().flatten().next());
    values.data_type().is_temporal()
        || first_text.is_some_and(|text| text.contains(':') && Time::parse(text).is_some())
}

/// Whether a `variable` says where or when, and so is not the data even if no other variable refers to it.
pub(crate) fn is_descriptive(variable: &Variable) -> bool {
    let is_bounds = ["_bnds", "_bounds"].iter().any(|ending| variable.name().ends_with(ending));
    let is_place_or_time =
        matches!(AxisRole::of(variable), AxisRole::Latitude | AxisRole::Longitude) || has_dates(variable);
    !variable.axes.is_empty() && (is_bounds || is_place_or_time)
}
