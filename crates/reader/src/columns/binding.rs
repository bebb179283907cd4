//! Where each file keeps the features.

use std::sync::OnceLock;

use eigenstream_block::{Block, Fill, NumberType};

use super::annotations::Subject;
use super::features::{Features, Naming, respelt};
use super::matching::match_features;
use super::schema::{Indexing, Kind, Schema};
use super::variants::{Differences, Match};
use crate::error::Problem;

/// Where one schema keeps what a scan needs, as places among its columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Binding {
    pub features: Vec<usize>,
    /// Whether the one feature column holds a vector in each row.
    pub is_vector: bool,
    /// The values that are read of each row.
    pub width: usize,
    /// The places of the features among those values, where they are only part of a vector.
    pub part: Option<Vec<usize>>,
    /// The rising places of the features that the schema lacks, and what its rows hold there.
    pub absent: Vec<usize>,
    pub fill: Fill,
    pub differences: Differences,
    /// The rising places, among the features that it has, of the variants whose other allele it counts.
    pub swapped: Vec<usize>,
    pub weights: Option<usize>,
    pub carried: Vec<usize>,
    /// How indices map to features in libsvm text, whose schema has only the labels.
    pub indexed: Option<Indexed>,
    /// The bytes of the largest type, which each of thousands of files asks for.
    pub value_bytes: OnceLock<usize>,
}

/// Which files may lack features.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Absence {
    /// Any file may, and they are missing in its rows.
    pub is_allowed: bool,
    /// A file of genes or variants may. It has not counted a gene that it lacks, so that is 0.
    pub is_of_a_sample: bool,
}

/// The matrix that libsvm's indices stand for.
#[derive(Clone, Debug)]
pub(crate) struct Indexed {
    pub first: u8,
    pub width: usize,
    /// Its columns that are the features.
    pub features: Vec<usize>,
}

impl Indexed {
    fn new(indexing: &Indexing, features: &Features) -> Result<Self, Problem> {
        let (width, fitted) = match features.naming {
            Naming::Index { width, first } => (width, Some(first)),
            Naming::Position { width } => (width, None),
            _ => (features.width(), None),
        };
        let shown = indexing.has_zero.then_some(0).or((indexing.highest >= width).then_some(1));
        let first = indexing.first.or(fitted).or(shown).ok_or_else(|| {
            Problem::Ambiguous("it uses neither the first nor the last column, so its indices may count from 0 or from 1; give [[first_index]]".into())
        })?;
        let place =
            |(place, name): (usize, &String)| match features.naming {
                Naming::Vector { .. } => Ok(place),
                _ => name.parse().ok().filter(|&place| place < width).ok_or_else(|| {
                    Problem::column(name, "is not in this input, whose columns have no names")
                }),
            };
        Ok(Self {
            first,
            width,
            features: features.names.iter().enumerate().map(place).collect::<Result<_, _>>()?,
        })
    }
}

/// The `features` under the names that an array gives them, if those are others: its grid may be spelt in another way, and
/// features without names can only go by their places.
fn in_spelling_of(schema: &Schema, features: &Features) -> Option<Features> {
    let is_array =
        schema.named && (schema.row_axes.is_some() || matches!(schema.subject, Subject::Genes { .. }));
    match features.naming {
        Naming::Name => respelt(&features.names, schema.names()).map(Features::named),
        Naming::Position { width } if is_array && width == schema.width() => {
            let name = |place: &String| Some(&schema.columns.get(place.parse::<usize>().ok()?)?.name);
            features.names.iter().map(name).collect::<Option<Vec<_>>>().map(Features::named)
        }
        _ => None,
    }
}

/// The places of the `features` in an array that has them all, in their order and with the same alleles. An array's
/// names never repeat, so this usual case needs no table of its many names.
fn places_in_order(schema: &Schema, features: &Features) -> Option<Vec<usize>> {
    let is_array = schema.named && (schema.row_axes.is_some() || schema.subject != Subject::Unknown);
    if !is_array || !features.are_named() {
        return None;
    }
    let mut names = schema.names().zip(0..);
    let place = |name: &String| names.find(|(known, _)| known == name).map(|(_, place)| place);
    let places: Vec<usize> = features.names.iter().map(place).collect::<Option<_>>()?;
    match (&schema.subject, features.alleles()) {
        (Subject::Variants(sites), Some(alleles)) => {
            places.iter().map(|&place| &sites.alleles[place]).eq(alleles).then_some(places)
        }
        _ => Some(places),
    }
}

impl Binding {
    /// A vector column and a whole matrix without names can stand in for each other.
    pub fn new(schema: &Schema, features: &Features, weights: Option<&str>) -> Result<Self, Problem> {
        let is_read_whole = || match features.naming {
            Naming::VectorPart { .. } => true,
            _ => {
                schema.named
                    && schema.columns.iter().filter(|column| matches!(column.kind, Kind::Vector(_))).count()
                        == 1
            }
        };
        if is_read_whole()
            && let Some((whole, places)) = features.as_part()
        {
            return Ok(Self { part: Some(places), ..Self::new(schema, &whole, weights)? });
        }
        let width = features.width();
        let is_whole = features.is_whole_matrix();
        if schema.is_matrix()
            && schema.width() == width
            && weights.is_none()
            && (is_whole || features.vector_column().is_some())
        {
            return Ok(Self { features: (0..width).collect(), width, ..Self::default() });
        }
        let places = schema.places();
        let indexed =
            schema.indexing.as_ref().map(|indexing| Indexed::new(indexing, features)).transpose()?;
        let find = |name: &str, vector: bool| {
            let absent = || {
                Problem::column(
                    name,
                    "is not in this input, and each input needs every feature; choose them with [[columns]] or [[exclude]], or for columns that come and go, with [[columns_from]]",
                )
            };
            let place = places
                .get(name)
                .ok_or_else(absent)?
                .ok_or_else(|| Problem::column(name, "appears more than once"))?;
            let column = &schema.columns[place];
            match (column.kind, vector) {
                (Kind::Blank, _) | (Kind::Number(_), false) | (Kind::Vector(_), true) => Ok(place),
                _ => {
                    let wanted = if vector { "lists of numbers" } else { "numbers" };
                    let found = column.carried_field();
                    Err(Problem::column(
                        name,
                        format!(
                            "must hold {wanted}, but holds {} here; convert it, or use [[exclude]]",
                            found.data_type()
                        ),
                    ))
                }
            }
        };
        let expect_width = |expected: usize| match schema.width() {
            found if found == expected => Ok(()),
            found => Err(Problem::Unsupported(format!(
                "it has {found} columns without names, where {expected} are expected"
            ))),
        };
        let vectors: Vec<&str> = schema
            .columns
            .iter()
            .filter(|column| matches!(column.kind, Kind::Vector(_)))
            .map(|column| column.name.as_str())
            .collect();
        let by_name =
            |names: &[String]| names.iter().map(|name| find(name, false)).collect::<Result<Vec<_>, _>>();

        let (columns, is_vector) = match (&features.naming, &vectors[..]) {
            _ if indexed.is_some() => (Vec::new(), false),
            (Naming::Vector { .. }, _) if !schema.named => {
                expect_width(width)?;
                (by_name(&Features::positional(width).names)?, false)
            }
            (Naming::Vector { column }, _) => (vec![find(column, true)?], true),
            (_, [only]) if is_whole => (vec![find(only, true)?], true),
            (Naming::Position { width } | Naming::Index { width, .. }, _) if !schema.named => {
                expect_width(*width)?;
                (by_name(&features.names)?, false)
            }
            _ => (by_name(&features.names)?, false),
        };
        if let Some(&place) = columns.iter().find(|&&place| place >= schema.width()) {
            return Err(Problem::column(
                &schema.columns[place].name,
                "is a coordinate of the rows, so it can't be a feature",
            ));
        }
        let absent = |name| Problem::column(name, "is not in this input, and each input needs the weights");
        let weights =
            weights.map(|name| if places.contains_key(name) { find(name, false) } else { Err(absent(name)) });
        Ok(Self {
            features: columns,
            is_vector,
            width,
            weights: weights.transpose()?,
            indexed,
            ..Self::default()
        })
    }

    /// As [`new`](Self::new), where the features that the schema's table gained later may be absent, and others as the
    /// `absence` allows. All of them may not be.
    pub fn allowing_absent(
        schema: &Schema,
        features: &Features,
        weights: Option<&str>,
        absence: Absence,
    ) -> Result<Self, Problem> {
        if let Some(places) = places_in_order(schema, features).filter(|_| weights.is_none()) {
            return Ok(Self { width: places.len(), features: places, ..Self::default() });
        }
        let in_its_spelling = in_spelling_of(schema, features);
        let features = in_its_spelling.as_ref().unwrap_or(features);
        if let Some(matches) = match_features(schema, features) {
            return Self::matched(schema, features, &matches, weights, absence);
        } else if !features.are_named() || (!absence.is_allowed && schema.lacks.is_empty()) {
            return Self::new(schema, features, weights);
        }
        let places = schema.places();
        let is_absent = |&place: &usize| {
            let name = &features.names[place];
            !places.contains_key(name.as_str()) && (absence.is_allowed || schema.lacks.contains(name))
        };
        let absent: Vec<usize> = (0..features.width()).filter(is_absent).collect();
        if absent.len() == features.width() {
            return Self::new(schema, features, weights);
        }
        let present = Self::new(schema, &features.without(&absent), weights)?;
        Ok(Self { absent, ..present })
    }

    /// For genes or variants that have these `matches` in the `schema`.
    fn matched(
        schema: &Schema,
        features: &Features,
        matches: &[Match],
        weights: Option<&str>,
        absence: Absence,
    ) -> Result<Self, Problem> {
        let mut present = Vec::new();
        let mut absent = Vec::new();
        let mut swapped = Vec::new();
        for (feature, &found) in matches.iter().enumerate() {
            match found {
                Match::At(found) => {
                    swapped.extend(found.is_swapped.then_some(present.len()));
                    present.push(&schema.columns[found.place].name);
                }
                _ => absent.push(feature),
            }
        }
        if let Some(&first) =
            absent.first().filter(|_| present.is_empty() || !(absence.is_allowed || absence.is_of_a_sample))
        {
            let cause = match matches[first] {
                Match::Mismatched => "has other alleles in this input",
                Match::Ambiguous => "may be on either strand in this input",
                _ if schema.columns[schema.width()..]
                    .iter()
                    .any(|column| column.name == features.names[first]) =>
                {
                    return Self::new(schema, features, weights);
                }
                _ => "is not in this input",
            };
            let advice = match present.len() {
                0 => format!(
                    "none of the {} features is there, and its own are named as '{}' is",
                    matches.len(),
                    schema.columns[0].name
                ),
                count => format!(
                    "it has {count} of the {} features, which is enough only with [[allow_absent]]",
                    matches.len()
                ),
            };
            return Err(Problem::column(&features.names[first], format!("{cause}; {advice}")));
        }
        let counts_genes = absence.is_of_a_sample && matches!(schema.subject, Subject::Genes { .. });

        let fill = if counts_genes { Fill::Zeros } else { Fill::Gaps };
        Ok(Self {
            absent,
            fill,
            differences: Differences::of(matches),
            swapped,
            ..Self::new(schema, &Features::named(present), weights)?
        })
    }

    /// Whether the features are just the values that are read.
    pub fn is_plain(&self) -> bool {
        self.part.is_none() && self.absent.is_empty()
    }

    /// The number of features.
    pub fn feature_count(&self) -> usize {
        self.part.as_ref().map_or(self.width, Vec::len) + self.absent.len()
    }

    /// Calls `visit` with the features among the values that were read.
    pub fn pick<R>(&self, block: &Block<'_>, visit: impl FnOnce(&Block<'_>) -> R) -> R {
        match &self.part {
            Some(places) => block.with_columns(places, visit),
            None => block.with_columns_at(&self.absent, self.fill, visit),
        }
    }

    /// The type of each feature column. A blank one fits any, and is left out.
    pub fn types<'a>(&'a self, schema: &'a Schema) -> impl Iterator<Item = NumberType> + 'a {
        // Zeros leave sparse rows in their type, and gaps do so with genotypes.
        let is_padded = !self.absent.is_empty()
            && self.fill == Fill::Gaps
            && !matches!(schema.subject, Subject::Variants(_));
        self.features
            .iter()
            .filter_map(|&place| match schema.columns[place].kind {
                Kind::Number(number_type) | Kind::Vector(number_type) => Some(number_type),
                Kind::Blank | Kind::Other => None,
            })
            .chain((self.indexed.is_some() || is_padded).then_some(NumberType::F64))
    }

    pub fn all_types(&self, schema: &Schema, test: impl Fn(NumberType) -> bool) -> bool {
        self.types(schema).all(test)
    }

    /// Whether the features are Spark's vectors, which may be sparse.
    pub fn is_spark(&self, schema: &Schema) -> bool {
        self.is_vector
            && matches!(
                schema.columns[self.features[0]].carried_field().data_type(),
                arrow_schema::DataType::Struct(_)
            )
    }

    /// Every column that is read, once each and in file order.
    pub fn projection(&self) -> Vec<usize> {
        let mut columns: Vec<usize> =
            self.features.iter().chain(&self.weights).chain(&self.carried).copied().collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}
