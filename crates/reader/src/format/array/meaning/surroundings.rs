//! An array among the other variables of its container: which of them describe it, and which axes are its rows.

use std::collections::HashSet;

use super::roles::{AxisRole, has_dates};
use super::values::values_of;
use crate::error::Problem;
use crate::format::array::variable::{Content, Variable};
use crate::meaning::Meaning;
use crate::options::ArrayOptions;

/// Any matrix may have axes of these names, so they suggest a map only beside other evidence.
const PLAIN_MAP_AXES: [&str; 4] = ["x", "y", "i", "j"];

#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub array: &'a Variable,
    pub variables: &'a [Variable],
}

/// A coordinate of some of an array's axes.
pub(crate) struct Described {
    /// What it is called in the table.
    pub name: String,
    pub variable: Variable,
    /// The place among those axes of each of its own.
    pub places: Vec<usize>,
    /// Whether it belongs to one axis alone, and so tells its indices apart.
    pub is_of_an_axis: bool,
}

impl Described {
    pub(super) fn new(variable: Variable, places: Vec<usize>, is_of_an_axis: bool) -> Self {
        Self { name: variable.name().into(), variable, places, is_of_an_axis }
    }
}

impl<'a> Surroundings<'a> {
    /// The variables with values, but for the array itself.
    pub(super) fn others(self) -> impl Iterator<Item = &'a Variable> {
        self.variables.iter().filter(move |variable| {
            variable.path != self.array.path && !matches!(variable.content, Content::Other | Content::Group)
        })
    }

    /// Those in the array's own group, or in one above it.
    pub(super) fn visible(self) -> impl Iterator<Item = &'a Variable> {
        self.others().filter(move |variable| {
            self.array.path.starts_with(&variable.path[..variable.path.len() - variable.name().len()])
        })
    }

    /// The place among some `axes` of the array of each axis of a `variable`, if it has axes and no others.
    pub(super) fn places(self, variable: &Variable, axes: &[usize]) -> Option<Vec<usize>> {
        let place = |(name, len): (&String, &u64)| {
            axes.iter().position(|&axis| self.array.axes[axis] == *name && self.array.shape[axis] == *len)
        };
        let places: Vec<usize> =
            variable.axes.iter().zip(&variable.shape).map(place).collect::<Option<_>>()?;
        (!places.is_empty()).then_some(places)
    }

    /// The variable of this `name` that `fits`. Of several, that of the nearest group applies.
    fn find(self, name: &str, fits: impl Fn(&Variable) -> bool) -> Option<&'a Variable> {
        let nearness = |other: &&Variable| {
            other.path.split('/').zip(self.array.path.split('/')).take_while(|(a, b)| a == b).count()
        };
        self.others().filter(|variable| variable.name() == name && fits(variable)).max_by_key(nearness)
    }

    /// The variable that has the name of an `axis` and lies along it.
    fn own(self, axis: usize) -> Option<&'a Variable> {
        self.find(&self.array.axes[axis], |variable| {
            self.places(variable, &[axis]).is_some_and(|places| places.len() == 1)
        })
    }

    /// The further coordinates that the array names, and that `fit`.
    fn mentioned(self, fits: impl Fn(&Variable) -> bool) -> impl Iterator<Item = &'a Variable> {
        let names = self
            .array
            .mentions("coordinates")
            .filter(move |name| self.array.axes.iter().all(|axis| axis != name));
        names.filter_map(move |name| self.find(name, &fits))
    }

    /// The coordinates of some `axes`. An axis that has none counts its indices, unless it is the only one.
    pub(super) fn coordinates(self, axes: &[usize]) -> Vec<Described> {
        if self.array.axes.is_empty() {
            return Vec::new();
        }
        let further = self.mentioned(|variable| self.places(variable, axes).is_some());
        let further = Vec::from_iter(further.filter_map(|variable| {
            Some(Described::new(variable.clone(), self.places(variable, axes)?, false))
        }));
        let mut found = Vec::new();
        for (place, &axis) in axes.iter().enumerate() {
            let own = self
                .own(axis)
                .cloned()
                .or_else(|| (axes.len() > 1 || !further.is_empty()).then(|| self.indices(axis)));
            found.extend(own.map(|variable| Described::new(variable, vec![place], true)));
        }
        found.extend(further);
        let mut names = HashSet::new();
        found.retain(|described| names.insert(described.name.clone()));
        found
    }

    /// The coordinates of rows along these `axes`. An array that is one row has its time.
    pub fn row_coordinates(self, axes: &[usize]) -> Vec<Described> {
        if !axes.is_empty() {
            return self.coordinates(axes);
        }
        let as_vector = |time: &Variable| Variable { shape: vec![1], ..time.clone() };
        Vec::from_iter(self.single_time().map(|time| Described::new(as_vector(time), vec![0], true)))
    }

    /// The coordinate that has a date of its own for each of those rows.
    pub fn row_times(self, axes: &[usize]) -> Option<&'a Variable> {
        let times = match axes {
            [] => self.single_time(),
            [only] if self.is_time(*only) => self.times_along(*only),
            _ => None,
        };
        times.filter(|times| has_dates(times))
    }

    /// What the array is as a matrix with these axes.
    pub fn meaning(self, row_axes: &[usize], feature_axes: &[usize], options: &ArrayOptions) -> Meaning {
        let is_named = !self.array.axes.is_empty();
        let noun = |axes: &[usize]| match axes {
            [] if self.single_time().is_some() => Some("time".into()),
            _ if !is_named => None,
            [only] if self.is_time(*only) => Some("time".into()),
            _ if axes.iter().any(|&axis| self.role(axis).is_horizontal())
                || (axes.len() > 1 && axes != row_axes) =>
            {
                Some("cell".into())
            }
            // A name such as `n` or `dim_0` says nothing of what it counts.
            [only] => Some(self.array.axes[*only].clone())
                .filter(|name| name.len() > 2 && name.chars().all(char::is_alphabetic)),
            _ => None,
        };
        let units = options.units.as_deref().or(self.array.text("units")).filter(|units| !units.is_empty());
        Meaning {
            row: noun(row_axes),
            feature: noun(feature_axes).filter(|_| !feature_axes.is_empty()),
            quantity: (is_named && !self.array.path.is_empty()).then(|| self.array.name().into()),
            units: units.map(Into::into),
            ..Meaning::default()
        }
    }

    /// What stands in for the coordinate of an `axis` that has none.
    pub(super) fn indices(self, axis: usize) -> Variable {
        Variable::new(&self.array.axes[axis], &self.array.shape[axis..=axis], Content::Other)
    }

    fn role(self, axis: usize) -> AxisRole {
        let spans_it =
            |variable: &&Variable| variable.axes.len() == 2 && variable.axes.contains(&self.array.axes[axis]);
        let own = self.own(axis).map_or_else(|| AxisRole::named(&self.array.axes[axis]), AxisRole::of);
        let is_on_a_curved_grid =
            || self.visible().filter(spans_it).any(|variable| AxisRole::of(variable) == AxisRole::Latitude);
        if own == AxisRole::Other && is_on_a_curved_grid() { AxisRole::Horizontal } else { own }
    }

    /// The variable that gives the times along an `axis`.
    fn times_along(self, axis: usize) -> Option<&'a Variable> {
        let further = || {
            self.mentioned(|variable| variable.shape.len() == 1 && self.places(variable, &[axis]).is_some())
        };
        let own = self.own(axis).filter(|own| AxisRole::of(own) == AxisRole::Time);
        own.into_iter().chain(further()).find(|variable| has_dates(variable)).or(own)
    }

    /// Whether an `axis` is time, and has one row for each time. An axis of observations may have many.
    fn is_time(self, axis: usize) -> bool {
        axis < self.array.axes.len() && self.role(axis) == AxisRole::Time
    }

    /// The axes that are time, by the strongest evidence that any of them has.
    fn time_axes(self) -> Vec<usize> {
        let tests: [&dyn Fn(usize) -> bool; 3] =
            [&|axis| self.own(axis).is_some_and(has_dates), &|axis| self.is_time(axis), &|axis| {
                self.times_along(axis).is_some()
            }];
        let passing = |test: &dyn Fn(usize) -> bool| {
            Vec::from_iter((0..self.array.axes.len()).filter(|&axis| test(axis)))
        };
        tests.into_iter().map(passing).find(|axes| !axes.is_empty()).unwrap_or_default()
    }

    fn is_map(self) -> bool {
        let is_plain = |name: &String| PLAIN_MAP_AXES.iter().any(|known| known.eq_ignore_ascii_case(name));
        (0..self.array.axes.len())
            .any(|axis| self.role(axis).is_horizontal() || is_plain(&self.array.axes[axis]))
    }

    /// The one time that the whole array is of, if its container states one.
    fn single_time(self) -> Option<&'a Variable> {
        let is_single_time = |variable: &Variable| {
            variable.len() == 1
                && AxisRole::of(variable) == AxisRole::Time
                && variable.axes.iter().all(|axis| !self.array.axes.contains(axis))
        };
        // A forecast names both the time when it was made and the time that it is for.
        let rank = |variable: &&Variable| {
            (
                variable.text("standard_name") != Some("time"),
                AxisRole::named(variable.name()) != AxisRole::Time,
            )
        };
        let beside_a_map = || {
            let named = self.visible().filter(|variable| {
                is_single_time(variable) && AxisRole::named(variable.name()) == AxisRole::Time
            });
            named.min_by_key(rank).filter(|_| self.is_map())
        };
        self.mentioned(is_single_time).min_by_key(rank).or_else(beside_a_map)
    }

    /// Which member of an ensemble the whole array is, if it says.
    pub fn member(self) -> Result<Option<String>, Problem> {
        let is_member =
            |variable: &Variable| variable.len() == 1 && AxisRole::of(variable) == AxisRole::Member;
        let axes = (0..self.array.axes.len()).filter_map(|axis| self.own(axis)).filter(|own| is_member(own));
        let Some(variable) = self.mentioned(is_member).chain(axes).next() else { return Ok(None) };
        Ok(Some(arrow_cast::display::array_value_to_string(&values_of(variable)?, 0)?))
    }

    /// The axis of the rows where no option names it, or nothing if the whole array is one row. That is the time wherever
    /// it stands, and otherwise the first axis.
    pub fn row_axis(self) -> Result<Option<usize>, Problem> {
        let Variable { axes: names, shape, .. } = self.array;
        if names.is_empty() {
            return Ok(Some(0));
        }
        let refuse = |cause: String, other: &str, meaning: &str| {
            Err(Problem::Ambiguous(format!(
                "{cause}; give [[row_axes={other}]] for {meaning}, or [[row_axes={}]] for a row for each {0}",
                names[0]
            )))
        };
        let mut times = self.time_axes();
        if times.iter().any(|&axis| shape[axis] > 1) {
            times.retain(|&axis| shape[axis] > 1);
        }
        let counts_members = self.role(0) == AxisRole::Member && shape[0] > 1;
        // The seconds within a trial or a waveform are its features.
        let is_duration = |axis: usize| {
            !self.is_map() && self.own(axis).is_some_and(|own| !has_dates(own) && own.text("units").is_some())
        };
        match times[..] {
            [0] => Ok(Some(0)),
            [time, ..] if counts_members && shape[time] == 1 => Ok(Some(0)),
            [time] if counts_members || is_duration(time) => refuse(
                format!("either '{}' or '{}' could be the rows", names[time], names[0]),
                &names[time],
                "a row for each time",
            ),
            [time] => Ok(Some(time)),
            [first, second, ..] if shape[second] > 1 => refuse(
                format!("both '{}' and '{}' are times", names[first], names[second]),
                &names[second],
                "a row for each of the latter",
            ),
            [time, ..] => Ok(Some(time)),
            [] if counts_members => Ok(Some(0)),
            [] if self.single_time().is_some() && (names.len() == 1 || self.is_map()) => Ok(None),
            [] if self.single_time().is_some() => {
                refuse("the whole array is of one time".into(), "none", "one row from each file")
            }
            [] if self.role(0).is_horizontal()
                && (1..names.len()).any(|axis| self.role(axis).is_horizontal()) =>
            {
                refuse(
                    format!("this is a map without a time, and its axes are {}", names.join(", ")),
                    "none",
                    "one row from each file",
                )
            }
            [] => Ok(Some(0)),
        }
    }
}
