//! The features of a whole source.

use eigenstream_block::NumberType;

use foldhash::{HashMap, HashMapExt, HashSet};

use crate::columns::{
    Chosen, Column, Features, Indexing, Kind, Naming, Schema, Selection, check_width, matching, pick,
};
use crate::error::{Problem, ReadError};
use crate::format::vector_features;
use crate::source::Source;

impl Source {
    /// The features that `selection` picks.
    pub fn choose(&self, selection: &Selection) -> Result<Chosen, ReadError> {
        let columns = self.by_ids(&selection.columns);
        let exclude = self.by_ids(&selection.exclude);
        let chosen =
            self.choose_by_names(&Selection { columns, exclude, weights: selection.weights.clone() })?;
        Ok(Chosen { features: self.with_alleles(chosen.features), ..chosen })
    }

    fn choose_by_names(&self, selection: &Selection) -> Result<Chosen, ReadError> {
        let mut counted: Vec<(&Schema, usize)> = self.schemas.iter().map(|schema| (schema, 0)).collect();
        for file in self.deciding_files() {
            counted[file.schema].1 += 1;
        }
        counted.retain(|(_, files)| *files > 0);
        let indexed = self.indexed_matrix(&counted)?;
        // The usual choice from a matrix without names needs no counts of its columns.
        let matrix = match (&indexed, &counted[..]) {
            (Some(naming @ Naming::Index { width, .. }), _) => Some((*width, naming.clone())),
            (_, [(schema, _)]) if schema.is_matrix() => {
                Some((schema.width(), Naming::Position { width: schema.width() }))
            }
            _ => None,
        };
        let tags = counted
            .iter()
            .filter(|(schema, _)| schema.indexing.is_some())
            .map(|(schema, _)| &schema.columns[..])
            .max_by_key(|tags| tags.len())
            .unwrap_or_default();
        if let Some((width, naming)) = matrix.clone().filter(|_| *selection == Selection::default()) {
            let coordinates = counted.iter().flat_map(|(schema, _)| &schema.columns[schema.width()..]);
            let ignored = tags
                .iter()
                .chain(coordinates)
                .map(|column| column.name.clone())
                .chain(self.key_names())
                .collect();
            return Ok(Chosen {
                features: Features { naming, ..Features::positional(width) },
                ignored,
                untyped: Vec::new(),
            });
        }
        // Nor does the choice from a field, which has many columns too.
        if let [(schema, _)] = counted[..]
            && schema.coordinates > 0
            && schema.are_all_features()
            && *selection == Selection::default()
            && self.key_names().is_empty()
        {
            let (features, coordinates) = schema.columns.split_at(schema.width());
            let ignored = coordinates.iter().map(|column| column.name.clone()).collect();
            return Ok(Chosen {
                features: Features::named(features.iter().map(|column| &column.name)),
                ignored,
                untyped: Vec::new(),
            });
        }
        let mut stand_in = Schema::matrix(
            matrix.filter(|_| indexed.is_some()).map_or(0, |(width, _)| width),
            NumberType::F64,
        );
        stand_in.columns_mut().extend_from_slice(tags);
        counted.retain(|(schema, _)| schema.indexing.is_none());
        counted.extend((!tags.is_empty()).then_some((&stand_in, usize::from(indexed.is_some()))));
        let no_rows = || self.blame(Problem::Nothing("there are no rows".into()));
        let empty = self.rows() == Some(0);
        let picked = pick(selection, &counted, &self.key_names())
            .map_err(|problem| if empty { no_rows() } else { self.blame(problem) })?;
        let features = if picked.is_vector {
            let width = self.vector_width(&picked.names[0])?;
            vector_features(&picked.names[0], width)
                .map_err(|problem| if empty { no_rows() } else { self.blame(problem) })?
        } else {
            let unnamed = counted.iter().find(|(schema, files)| !schema.named && *files > 0);
            let naming = indexed.unwrap_or(
                unnamed.map_or(Naming::Name, |(schema, _)| Naming::Position { width: schema.width() }),
            );
            Features { names: picked.names, naming }
        };
        Ok(Chosen { features, ignored: picked.ignored, untyped: picked.untyped })
    }

    /// Takes the `pinned` features, but for those that a selection excludes, whichever of them the files have.
    pub fn choose_pinned(&self, pinned: &Features, selection: &Selection) -> Result<Chosen, ReadError> {
        let keys = self.key_names();
        let mut known = HashMap::new();
        let all = pinned
            .names
            .iter()
            .map(String::as_str)
            .chain(self.column_names())
            .chain(keys.iter().map(String::as_str));
        let names: Vec<&str> = all.filter(|&name| known.insert(name, ()).is_none()).collect();
        let mut left_out: HashSet<&str> = selection.weights.as_deref().into_iter().collect();
        for pattern in &self.by_ids(&selection.exclude) {
            left_out.extend(
                matching(pattern, &names, &known, "[[exclude]]").map_err(|problem| self.blame(problem))?,
            );
        }
        let is_left_out = |&place: &usize| left_out.contains(pinned.names[place].as_str());
        let features = pinned.without(&Vec::from_iter((0..pinned.width()).filter(is_left_out)));
        if features.names.is_empty() {
            return Err(self.blame(Problem::Nothing(
                "[[exclude]] leaves none of the features of [[columns_from]]".into(),
            )));
        }
        let vector = match &pinned.naming {
            Naming::Vector { column } | Naming::VectorPart { column, .. } => Some(column),
            _ => None,
        };
        let used: HashSet<&str> =
            features.names.iter().chain(vector).chain(&selection.weights).map(String::as_str).collect();
        let ignored = names.into_iter().filter(|name| !used.contains(name)).map(Into::into).collect();
        Ok(Chosen { features, ignored, untyped: Vec::new() })
    }

    /// The matrix that the indices stand for, if all files are libsvm text. They count from 1 unless
    /// some file shows or says otherwise.
    fn indexed_matrix(&self, schemas: &[(&Schema, usize)]) -> Result<Option<Naming>, ReadError> {
        let all: Option<Vec<Indexing>> = schemas.iter().map(|(schema, _)| schema.indexing).collect();
        let Some(all) = all.filter(|all| !all.is_empty()) else { return Ok(None) };
        let first = all
            .iter()
            .filter_map(|indexing| indexing.first.or(indexing.has_zero.then_some(0)))
            .min()
            .unwrap_or(1);
        let width = |indexing: &Indexing| {
            indexing.width.unwrap_or(indexing.highest + 1 - usize::from(indexing.first.unwrap_or(first)))
        };
        match check_width(all.iter().map(width).max().unwrap_or(0) as u64)
            .map_err(|problem| self.blame(problem))?
        {
            0 => Err(self.blame(Problem::Nothing("there are no rows with a value".into()))),
            width => Ok(Some(Naming::Index { width, first })),
        }
    }

    /// The length of the first vector in the column `name`.
    fn vector_width(&self, name: &str) -> Result<Option<usize>, ReadError> {
        for file in self.deciding_files() {
            let is_it = |column: &Column| column.name == name && matches!(column.kind, Kind::Vector(_));
            if let Some(place) = self.schemas[file.schema].columns.iter().position(is_it)
                && let Some(width) =
                    file.table.vector_width(place).map_err(|problem| problem.in_file(&file.name))?
            {
                return Ok(Some(width));
            }
        }
        Ok(None)
    }
}
