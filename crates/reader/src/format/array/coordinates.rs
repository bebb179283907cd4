//! The coordinates of an array's axes. Those of the rows are carried, and those of the features are their names.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_schema::{DataType, Field};

use super::meaning::{Described, data_type_of_values, metadata_of, values_of};
use super::strided::c_strides;
use super::variable::{Content, Variable};
use crate::columns::{Annotation, Binding, feature_at};
use crate::error::Problem;
use crate::lock::lock;
use crate::numbered::numbered;

/// A coordinate of up to this many values is read at once, so that its container can be closed.
const FEW_VALUES: u64 = 1 << 16;

pub(crate) struct Coordinate {
    pub name: String,
    pub data_type: DataType,
    metadata: HashMap<String, String>,
    /// For each axis that it follows: the places between two of its indices, its length, and its step among the values.
    steps: Vec<[u64; 3]>,
    /// Whether it belongs to one axis alone, and so tells its indices apart.
    is_of_an_axis: bool,
    variable: Variable,
    /// What gives its values, if they are not just those of the variable.
    annotation: Option<Annotation>,
    values: OnceLock<ArrayRef>,
    /// Keeps several threads from reading them at once.
    reading: Mutex<()>,
}

/// All that a coordinate puts into the names of the features.
#[derive(PartialEq)]
pub(super) struct NamingFacts {
    name: String,
    steps: Vec<[u64; 3]>,
    is_of_an_axis: bool,
    values: Option<ArrayRef>,
}

impl Coordinate {
    /// A coordinate of the rows or of the features, whose axes have this `shape`.
    pub fn new(described: Described, shape: &[u64]) -> Result<Self, Problem> {
        let Described { name, variable, places, is_of_an_axis } = described;
        let outer = c_strides(shape, 1);
        let own = c_strides(&variable.shape, 1);
        let mut coordinate = Self {
            name,
            data_type: data_type_of_values(&variable),
            metadata: metadata_of(&variable),
            steps: places.iter().zip(own).map(|(&place, step)| [outer[place], shape[place], step]).collect(),
            is_of_an_axis,
            variable,
            annotation: None,
            values: OnceLock::new(),
            reading: Mutex::new(()),
        };
        if coordinate.len() <= FEW_VALUES {
            coordinate.values()?;
            coordinate.variable.content = Content::Other;
        }
        Ok(coordinate)
    }

    /// An `annotation` of so many `rows`, which is read when it is first wanted.
    pub fn lazy(annotation: Annotation, rows: u64) -> Self {
        Self {
            name: annotation.name.clone(),
            data_type: annotation.data_type.clone(),
            metadata: HashMap::new(),
            steps: vec![[1, rows, 1]],
            is_of_an_axis: false,
            variable: Variable::new("", &[rows], Content::Other),
            annotation: Some(annotation),
            values: OnceLock::new(),
            reading: Mutex::new(()),
        }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone(), true).with_metadata(self.metadata.clone())
    }

    fn len(&self) -> u64 {
        self.steps.iter().map(|[_, len, _]| len).product()
    }

    /// About the memory of its values: what it holds from the start, and what it takes once it is carried.
    pub fn bytes(&self) -> (u64, u64) {
        let bytes = self.len() * if self.data_type == DataType::Utf8 { 96 } else { 24 };
        if self.len() <= FEW_VALUES && self.annotation.is_none() { (bytes / 2, 0) } else { (0, bytes) }
    }

    fn values(&self) -> Result<&ArrayRef, Problem> {
        let _reading = lock(&self.reading);
        if self.values.get().is_none() {
            let values =
                self.annotation.as_ref().map_or_else(|| values_of(&self.variable), Annotation::values)?;
            if values.len() as u64 != self.len() {
                return Err(Problem::damaged(format!(
                    "the coordinate '{}' does not have the length of its axis",
                    self.name
                )));
            }
            let _ = self.values.set(values);
        }
        Ok(self.values.get().expect("they were just read"))
    }

    /// Where among its values the row or the feature at a `place` has its own.
    fn index(&self, place: u64) -> u64 {
        self.steps.iter().map(|[outer, len, step]| place / outer % len * step).sum()
    }

    /// Its value for each of some `rows`.
    pub fn of_rows(&self, rows: Range<u64>) -> Result<ArrayRef, Problem> {
        Ok(arrow_select::take::take(
            self.values()?,
            &UInt64Array::from_iter_values(rows.map(|row| self.index(row))),
            None,
        )?)
    }

    /// Whether it has a part in the names of the features that it describes.
    fn names_features(&self) -> bool {
        self.is_of_an_axis || self.data_type.is_numeric()
    }

    pub(super) fn naming_facts(&self) -> Result<NamingFacts, Problem> {
        Ok(NamingFacts {
            name: self.name.clone(),
            steps: self.steps.clone(),
            is_of_an_axis: self.is_of_an_axis,
            values: self.names_features().then(|| self.values().cloned()).transpose()?,
        })
    }

    /// Its values as text. A float is spelt the same in either type, and without the rounding of a computed grid.
    fn labels(&self) -> Result<Vec<String>, Problem> {
        let spell = |value: &f64| match *value as f32 {
            single if f64::from(single) == *value && value.fract() != 0.0 => single.to_string(),
            _ => (format!("{value:.11e}").parse().unwrap_or(*value) + 0.0).to_string(),
        };
        let labels = if self.data_type.is_floating() {
            arrow_cast::cast(self.values()?, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .map(spell)
                .collect()
        } else {
            let text = arrow_cast::cast(self.values()?, &DataType::Utf8)?;
            text.as_string::<i32>().iter().map(|label| label.unwrap_or_default().into()).collect()
        };
        Ok(labels)
    }
}

/// The memory of the `coordinates` that a scan reads beside a matrix of this `width`.
pub(crate) fn carrying_bytes(binding: &Binding, coordinates: &[Coordinate], width: usize) -> u64 {
    let read = binding
        .carried
        .iter()
        .chain(&binding.weights)
        .filter_map(|place| coordinates.get(place.checked_sub(width)?));
    read.map(|coordinate| coordinate.bytes().1).sum()
}

/// The names of `width` features that have these `coordinates`, and whether any had to be made unique.
pub(super) fn feature_names(
    coordinates: &[Coordinate],
    width: usize,
) -> Result<(Vec<String>, bool), Problem> {
    let used = Vec::from_iter(coordinates.iter().filter(|coordinate| coordinate.names_features()));
    let mut labels = used.iter().map(|coordinate| coordinate.labels()).collect::<Result<Vec<_>, _>>()?;
    let mut repeats = false;
    for (labels, _) in labels.iter_mut().zip(&used).filter(|(_, coordinate)| coordinate.is_of_an_axis) {
        repeats |= make_unique(labels);
    }
    if let [only] = used[..]
        && only.data_type == DataType::Utf8
    {
        return Ok((labels.remove(0), repeats));
    }
    for (labels, coordinate) in labels.iter_mut().zip(&used) {
        *labels = labels.iter().map(|label| feature_at(&coordinate.name, label)).collect();
    }
    let name = |place: u64| {
        Vec::from_iter(
            labels
                .iter()
                .zip(&used)
                .map(|(labels, coordinate)| labels[coordinate.index(place) as usize].as_str()),
        )
        .join(" ")
    };
    Ok((numbered(width, |place| name(place as u64)), repeats))
}

/// Adds `-1`, `-2` and so on to each name that has come before, and returns whether there was one.
pub(crate) fn make_unique(names: &mut [String]) -> bool {
    if HashSet::<&String>::from_iter(&*names).len() == names.len() {
        return false;
    }
    let mut taken = HashSet::<String>::from_iter(names.iter().cloned());
    let mut repeats = HashMap::new();
    for name in names {
        let count = repeats.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0);
        while *count > 0 && !taken.insert(format!("{name}-{count}")) {
            *count += 1;
        }
        if *count > 0 {
            *name += &format!("-{count}");
        }
    }
    true
}
