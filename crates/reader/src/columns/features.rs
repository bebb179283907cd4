//! Which columns are the features.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt, HashSet};
use serde::{Deserialize, Serialize};

use super::coordinates::{FeatureAxis, coordinates_of};
use super::grids::match_cells;
use super::schema::{Kind, Role, Schema};
use super::sites::Loci;
use crate::error::{Problem, first_few};
use crate::numbered::numbered;

/// The user's choice of columns. The default is the numeric columns, or the vector column alone
/// where there is one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// Names or globs to use, in this order.
    pub columns: Vec<String>,
    /// Names or globs to leave out.
    pub exclude: Vec<String>,
    /// The column that weights each row, which is no feature.
    pub weights: Option<String>,
}

/// The features of a model, in its order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features {
    /// One name for each feature.
    pub names: Vec<String>,
    /// How they are found in an input.
    pub naming: Naming,
}

/// How features are found in an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "by")]
#[non_exhaustive]
pub enum Naming {
    /// Columns with these names.
    Name,
    /// Columns `0`, `1`, ... of a matrix without names.
    Position {
        /// The number of columns that such a matrix has.
        width: usize,
    },
    /// By their place in a row, where the fit read them from libsvm text.
    Index {
        /// The number of columns.
        width: usize,
        /// The index that column `0` has there.
        first: u8,
    },
    /// The values of one list column.
    Vector {
        /// The name of that column.
        column: String,
    },
    /// Some of the values of one list column. Their names end in their places, as `emb[3]` does.
    VectorPart {
        /// The name of that column.
        column: String,
        /// The length of its lists.
        width: usize,
    },
    /// Genetic variants with these ids.
    Variant {
        /// For each, the allele that is counted and then the other, as in `A/G`. A variant with more than two
        /// alleles is a feature for each of them, as in `A/C,T`.
        alleles: Vec<String>,
        /// Where each lies.
        #[serde(default, skip_serializing_if = "Loci::is_empty")]
        loci: Loci,
    },
}

impl Features {
    /// Columns with these names.
    pub fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), naming: Naming::Name }
    }

    /// All columns of a matrix without names.
    pub fn positional(width: usize) -> Self {
        Self { names: numbered(width, |index| index.to_string()), naming: Naming::Position { width } }
    }

    /// The `width` values of a list column.
    pub fn vector(column: &str, width: usize) -> Self {
        let names = (0..width).map(|index| format!("{column}[{index}]")).collect();
        Self { names, naming: Naming::Vector { column: column.into() } }
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// Whether they are found by their names, and not by their places.
    pub fn are_named(&self) -> bool {
        matches!(self.naming, Naming::Name | Naming::Variant { .. })
    }

    /// Each one's counted allele and its other, if they are genetic variants.
    pub fn alleles(&self) -> Option<&[String]> {
        if let Naming::Variant { alleles, .. } = &self.naming { Some(alleles) } else { None }
    }

    /// Where each lies, if they are genetic variants and that is known.
    pub fn loci(&self) -> Option<&Loci> {
        match &self.naming {
            Naming::Variant { loci, .. } if !loci.is_empty() => Some(loci),
            _ => None,
        }
    }

    /// The features of each variant in turn. Only a variant with more than two alleles has several.
    pub fn sites(&self) -> Vec<Range<usize>> {
        match &self.naming {
            Naming::Variant { alleles, loci } => loci.sites(alleles),
            _ => (0..self.width()).map(|place| place..place + 1).collect(),
        }
    }

    /// These features without those at the rising `places`.
    pub fn without(&self, places: &[usize]) -> Self {
        let kept = (0..self.width()).filter(|place| places.binary_search(place).is_err());
        let naming = match &self.naming {
            Naming::Vector { column } if !places.is_empty() => {
                Naming::VectorPart { column: column.clone(), width: self.width() }
            }
            Naming::Variant { alleles, loci } => Naming::Variant {
                alleles: kept.clone().map(|place| alleles[place].clone()).collect(),
                loci: (0..)
                    .zip(loci.iter())
                    .filter(|(place, _)| places.binary_search(place).is_err())
                    .map(|(_, locus)| locus)
                    .collect(),
            },
            other => other.clone(),
        };
        Self { names: kept.map(|place| self.names[place].clone()).collect(), naming }
    }

    /// If they are numbered values of a vector or a matrix: all of its values, and their places there.
    pub(crate) fn as_part(&self) -> Option<(Self, Vec<usize>)> {
        let whole = match &self.naming {
            Naming::VectorPart { column, width } => Self::vector(column, *width),
            Naming::Position { width } if *width > self.width() => Self::positional(*width),
            _ => return None,
        };
        let place = |name: &String| {
            let number = name.trim_end_matches(']').rsplit('[').next()?;
            number.parse().ok().filter(|&place| place < whole.width())
        };
        let places = self.names.iter().map(place).collect::<Option<_>>()?;
        Some((whole, places))
    }

    /// The coordinates that their names spell. There are none unless all names have the same ones.
    pub fn coordinates(&self) -> Vec<FeatureAxis<'_>> {
        let names = self.names.iter().filter(|_| self.naming == Naming::Name);
        coordinates_of(&Vec::from_iter(names.map(String::as_str)))
    }

    /// These features under the names that `other` gives them, where both are cells of one grid that is spelt in two ways.
    pub fn spelt_as(&self, other: &Self) -> Cow<'_, Self> {
        let names = respelt(&self.names, other.names.iter().map(String::as_str))
            .filter(|_| self.naming == Naming::Name);
        names.map_or(Cow::Borrowed(self), |names| Cow::Owned(Self::named(names)))
    }

    /// The place here of each of `other`'s features, if they are the same in any order.
    pub fn places_of(&self, other: &Self) -> Option<Vec<usize>> {
        if self.names == other.names {
            return Some((0..self.width()).collect());
        }
        let other = other.spelt_as(self);
        let places: HashMap<&String, usize> = self.names.iter().zip(0..).collect();
        (self.width() == other.width())
            .then(|| other.names.iter().map(|name| places.get(name).copied()).collect())?
    }

    /// Whether they are all the columns of a matrix without names, in its order.
    pub(crate) fn is_whole_matrix(&self) -> bool {
        matches!(self.naming, Naming::Position { width } | Naming::Index { width, .. } if width == self.width())
            && self.names.iter().zip(0usize..).all(|(name, place)| name.parse() == Ok(place))
    }

    /// The list column whose values they are, if they are all the values of one.
    pub fn vector_column(&self) -> Option<&str> {
        if let Naming::Vector { column } = &self.naming { Some(column) } else { None }
    }
}

/// Some `names` of cells as they are spelt `here`, if that is another spelling of their grid. A cell that is not here
/// keeps its name.
pub(crate) fn respelt<'a>(
    names: &[String],
    here: impl Iterator<Item = &'a str> + Clone,
) -> Option<Vec<String>> {
    // The names are usually all here and in this order, which takes no table to see.
    let mut rest = here.clone();
    if !names.first()?.contains('=') || names.iter().all(|name| rest.any(|known| known == name)) {
        return None;
    }
    let here = Vec::from_iter(here);
    let known = HashSet::from_iter(here.iter().copied());
    let spelt_alike = names.iter().filter(|name| known.contains(name.as_str())).count();
    if spelt_alike == names.len() {
        return None;
    }
    let places = match_cells(&Vec::from_iter(names.iter().map(String::as_str)), &here)?;
    let name = |(place, name): (&Option<usize>, &String)| {
        place.map_or(name.as_str(), |place| here[place]).to_owned()
    };
    (places.iter().flatten().count() > spelt_alike).then(|| places.iter().zip(names).map(name).collect())
}

/// The outcome of a [`Selection`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chosen {
    /// What is used.
    pub features: Features,
    /// The other columns and the folder keys.
    pub ignored: Vec<String>,
    /// The features whose type no file shows, because they hold only nulls.
    pub untyped: Vec<String>,
}

/// What the files say of one name.
#[derive(Default)]
struct ColumnCount {
    files: usize,
    as_number: usize,
    as_vector: usize,
    as_other: usize,
    role: Role,
}

pub(crate) struct Picked {
    pub names: Vec<String>,
    pub is_vector: bool,
    pub ignored: Vec<String>,
    pub untyped: Vec<String>,
}

/// Applies a selection to `schemas`, each with the number of files that have it.
pub(crate) fn pick(
    selection: &Selection,
    schemas: &[(&Schema, usize)],
    keys: &[String],
) -> Result<Picked, Problem> {
    let mut order = Vec::new();
    let mut counts = HashMap::<&str, ColumnCount>::new();
    for (schema, files) in schemas {
        for column in schema.columns.iter() {
            let entry = counts.entry(&column.name).or_insert_with(|| {
                order.push(column.name.as_str());
                ColumnCount::default()
            });
            entry.files += files;
            entry.as_number += if matches!(column.kind, Kind::Number(_)) { *files } else { 0 };
            entry.as_vector += if matches!(column.kind, Kind::Vector(_)) { *files } else { 0 };
            entry.as_other += if column.kind == Kind::Other { *files } else { 0 };
            entry.role = entry.role.max(column.role).max(Role::index_if(keys.contains(&column.name)));
        }
    }
    for (schema, files) in schemas {
        for name in &schema.lacks {
            if let Some(count) = counts.get_mut(name.as_str()) {
                count.files += files;
            }
        }
    }
    order.extend(keys.iter().map(String::as_str).filter(|key| !counts.contains_key(key)));

    let mut left_out: HashSet<&str> = selection.weights.as_deref().into_iter().collect();
    for pattern in &selection.exclude {
        left_out.extend(matching(pattern, &order, &counts, "[[exclude]]")?);
    }
    // A column of nothing but nulls may hold numbers in other rows of the same table, such as a later day's.
    let is_untyped = |name: &str| {
        counts.get(name).is_some_and(|seen| seen.as_number + seen.as_vector + seen.as_other == 0)
    };
    let usable = |name: &str| {
        counts.get(name).is_some_and(|seen| {
            (seen.as_number + seen.as_vector > 0 || is_untyped(name)) && seen.role != Role::Index
        })
    };
    let is_vector = |name: &&str| counts.get(name).is_some_and(|seen| seen.as_vector > 0);
    let mut names: Vec<&str> = Vec::new();
    if selection.columns.is_empty() {
        // A column that most files lack is an extra. One that most have is a feature, and a file
        // without it is an error.
        let files: usize = schemas.iter().map(|(_, files)| files).sum();
        let common = order
            .iter()
            .filter(|name| usable(name) && counts[*name].role != Role::Aside)
            .filter(|name| !left_out.contains(*name) && 2 * counts[*name].files >= files);
        let (vectors, numbers): (Vec<&str>, Vec<&str>) = common.copied().partition(is_vector);
        names = if vectors.is_empty() { numbers } else { vectors };
        if let Some(dates) = names.iter().find(|name| counts[*name].role == Role::SerialDates) {
            return Err(Problem::Ambiguous(format!(
                "column '{dates}' looks like dates saved as a spreadsheet's serial numbers; leave it out with [[exclude]], or name it in [[columns]]"
            )));
        }
    }
    for pattern in &selection.columns {
        let found = matching(pattern, &order, &counts, "[[columns]]")?;
        names.extend(
            found.into_iter().filter(|name| (name == pattern || usable(name)) && left_out.insert(name)),
        );
    }

    if names.is_empty() || (selection.columns.is_empty() && names.iter().all(|name| is_untyped(name))) {
        return Err(Problem::Nothing(format!(
            "there is no numeric column to use; the columns are {}",
            list(&order)
        )));
    }
    let vector = names.iter().copied().find(is_vector);
    if let Some(vector) = vector.filter(|_| names.len() > 1) {
        let complaint = format!(
            "holds vectors, which can't be joined with other columns; choose one of {} with [[columns]]",
            list(&names)
        );
        return Err(Problem::column(vector, complaint));
    }
    let used: HashSet<&str> = names.iter().copied().chain(selection.weights.as_deref()).collect();
    Ok(Picked {
        is_vector: vector.is_some(),
        untyped: names.iter().filter(|name| is_untyped(name)).map(|&name| name.into()).collect(),
        ignored: order.iter().filter(|name| !used.contains(*name)).map(|&name| name.into()).collect(),
        names: names.into_iter().map(Into::into).collect(),
    })
}

/// The names that `pattern` spells or, failing that, matches as a glob.
pub(crate) fn matching<'a, V>(
    pattern: &str,
    names: &[&'a str],
    known: &HashMap<&'a str, V>,
    flag: &str,
) -> Result<Vec<&'a str>, Problem> {
    if let Some((name, _)) = known.get_key_value(pattern).or_else(|| known.get_key_value(pattern.trim())) {
        return Ok(vec![name]);
    }
    let glob = glob::Pattern::new(pattern.trim()).ok();
    let found: Vec<&str> =
        names.iter().copied().filter(|name| glob.as_ref().is_some_and(|glob| glob.matches(name))).collect();
    if found.is_empty() {
        return Err(Problem::column(
            pattern,
            format!("of {flag} is not in the input, whose columns are {}", list(names)),
        ));
    }
    Ok(found)
}

/// The first few `names`, for a message.
pub(crate) fn list(names: &[&str]) -> String {
    first_few(names.iter().map(|name| format!("'{}'", name.chars().take(60).collect::<String>())), 12)
}
