//! The columns that travel beside the features.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray, new_null_array};
use arrow_schema::{DataType, Field, FieldRef};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::partitions::{Carry, Scan, ScanOptions};
use crate::catalog::{find_key, without_zero_decimals};
use crate::columns::{Kind, matching, respelt};
use crate::error::{Problem, ReadError};
use crate::facts::{RowValues, Side};
use crate::file::File;
use crate::filter::RowTest;
use crate::source::Source;

impl Scan<'_> {
    /// The union of the files' columns: a file that lacks one gives nulls.
    pub(super) fn choose_carried(&mut self, options: &ScanOptions) -> Result<(), ReadError> {
        if options.carry == Carry::Nothing && options.keys.is_empty() {
            return Ok(());
        }
        let source = self.source;
        let keys = if options.carry_keys && options.carry != Carry::Nothing {
            source.key_names()
        } else {
            Vec::new()
        };
        let mut names = Vec::new();
        let mut known = HashMap::new();
        let mut visited = HashSet::new();
        let firsts: Vec<&File> = source.deciding_files().filter(|file| visited.insert(file.schema)).collect();
        for file in firsts.iter().filter(|_| options.carry != Carry::Nothing) {
            let features: HashSet<usize> = self.binding(file).features.iter().copied().collect();
            let schema = &source.schemas[file.schema];
            let except = if let Carry::Rest { except, .. } = &options.carry { Some(except) } else { None };
            let in_its_spelling = except.and_then(|names| respelt(names, schema.names()));
            let left_behind = in_its_spelling.as_ref().or(except).map(HashSet::from_iter);
            let eligible = schema.columns.iter().enumerate().filter(|(place, column)| {
                left_behind.as_ref().is_none_or(|names| {
                    schema.carried_by_default().contains(place)
                        && !features.contains(place)
                        && !names.contains(&column.name)
                })
            });
            names.extend(
                eligible
                    .map(|(_, column)| column.name.as_str())
                    .filter(|name| known.insert(*name, ()).is_none()),
            );
        }
        names.extend(keys.iter().map(String::as_str).filter(|name| known.insert(*name, ()).is_none()));
        if let Carry::Rest { facts, .. } = &options.carry {
            names.extend(facts.iter().map(String::as_str));
        }
        if let Carry::Named { patterns, flag, with_row_names } = &options.carry {
            let found = patterns.iter().map(|pattern| match source.derives(pattern) {
                true => Ok(vec![pattern.as_str()]),
                false => matching(pattern, &names, &known, flag).map_err(|problem| source.blame(problem)),
            });
            let mut seen = HashSet::new();
            let found = found.collect::<Result<Vec<_>, _>>()?.concat();
            let schemas = firsts.iter().map(|file| &source.schemas[file.schema]);
            let named = schemas.filter(|schema| *with_row_names && schema.row_names.is_some());
            let row_names = named.flat_map(|schema| &schema.columns[schema.carried_by_default()]);
            names = row_names.map(|column| column.name.as_str()).chain(found).collect();
            names.retain(|name| seen.insert(*name));
        }

        if options.drops_shared_keys && !keys.is_empty() {
            let stored: HashSet<&str> = source.column_names().collect();
            let is_shared =
                |name: &str| source.files.iter().all(|file| find_key(&file.found.keys, name).is_some());
            names.retain(|name| stored.contains(name) || !is_shared(name));
        }

        self.carried_count = names.len();
        for key in &options.keys {
            let lacks = |file: &&File| file.columns(&source.schemas[file.schema]).find(key).is_none();
            if let Some(file) = source.deciding_files().find(lacks) {
                return Err(Problem::column(
                    key,
                    "of [[group_by]] is not in this file, nor a folder key above it",
                )
                .in_file(&file.name));
            }
            names.push(key);
        }
        let mut fields: Vec<Option<FieldRef>> = vec![None; names.len()];
        for file in firsts {
            let schema = &source.schemas[file.schema];
            let places = schema.places();
            let mut carried = Vec::new();
            for (index, (name, field)) in names.iter().zip(&mut fields).enumerate() {
                let complain = |complaint: String| {
                    Problem::column(name, complaint + "; choose the columns to carry with [[keep]]")
                        .in_file(&file.name)
                };
                let place = places
                    .get(name)
                    .map(|place| place.ok_or_else(|| complain("appears more than once".into())))
                    .transpose()?;
                // Only a key can be carried already, and a search for each of many columns would be slow.
                let slot = |place| {
                    if index < self.carried_count {
                        carried.push(place);
                        carried.len() - 1
                    } else {
                        slot_for(&mut carried, place)
                    }
                };
                let columns = file.columns(schema);
                let may_be_derived = place.is_none() || !file.added.is_empty();
                let derived = may_be_derived.then(|| columns.find(name)).flatten().filter(Side::is_derived);
                let place = place.filter(|_| derived.is_none());
                let of_fact = derived.as_ref().map(|side| Arc::new(columns.field(side, name)));
                self.derived[file.schema].push(derived);
                self.carried_places[file.schema].push(place.map(slot));
                let Some(mut here) = of_fact.or(place.map(|place| schema.columns[place].carried_field()))
                else {
                    continue;
                };
                let in_table = || {
                    file.found
                        .table
                        .as_ref()?
                        .columns
                        .iter()
                        .find(|column| column.name == *name)?
                        .data_type
                        .as_ref()
                };
                if let Some(wide) = in_table().filter(|wide| is_widened(here.data_type(), wide)) {
                    here = Arc::new((*here).clone().with_data_type(wide.clone()));
                }
                if index >= self.carried_count {
                    if here.data_type().is_nested() {
                        return Err(Problem::column(
                            name,
                            format!("of [[group_by]] holds {}, which can't be a key", here.data_type()),
                        )
                        .in_file(&file.name));
                    }
                    here = Arc::new(Field::new(*name, DataType::Utf8, true));
                }
                *field = Some(match field.take() {
                    None => here,
                    Some(earlier) => common_field(&earlier, &here).ok_or_else(|| {
                        complain(format!(
                            "holds {} here and {} in an earlier file",
                            here.data_type(),
                            earlier.data_type()
                        ))
                    })?,
                });
            }
            self.bindings[file.schema].as_mut().expect("deciding files are bound").carried = carried;
        }
        let key_field = |name: &str| Field::new(name, DataType::Utf8, true);
        let field = |(name, field): (&&str, Option<FieldRef>)| {
            field.map_or_else(|| key_field(name), |field| (*field).clone().with_nullable(true))
        };
        self.carried = names.iter().zip(fields).map(field).map(Arc::new).collect();
        Ok(())
    }

    /// Has the columns that conditions and facts need read with the carried ones.
    pub(super) fn read_tested_columns(&mut self) {
        for file in self.source.deciding_files() {
            let carried = &mut self.bindings[file.schema].as_mut().expect("deciding files are bound").carried;
            let facts = self.facts[file.schema].iter().map(|(_, side)| side);
            let sides = facts.chain(self.derived[file.schema].iter().flatten());
            for place in file.kept.tests.iter().flat_map(RowTest::places).chain(sides.filter_map(Side::place))
            {
                slot_for(carried, place);
            }
        }
    }

    pub(super) fn align_carried(
        &self,
        file: &File,
        read: &[ArrayRef],
        values: &RowValues<'_>,
    ) -> Result<Vec<ArrayRef>, Problem> {
        let rows = values.count;
        let exact = arrow_cast::CastOptions { safe: false, ..Default::default() };
        let column = |((field, place), derived): ((&FieldRef, &Option<usize>), &Option<Side>)| {
            let key = || find_key(&file.found.keys, field.name()).and_then(|key| key.value.as_deref());
            let array = match (place, derived, key()) {
                (Some(place), ..) => read[*place].clone(),
                (_, Some(side), _) => values.of(side)?,
                (.., Some(value)) => {
                    Arc::new(StringArray::from_iter_values(std::iter::repeat_n(value, rows)))
                }
                (None, None, None) => new_null_array(field.data_type(), rows),
            };
            arrow_cast::cast_with_options(&array, field.data_type(), &exact).map_err(|error| {
                Problem::column(
                    field.name(),
                    format!("can't be carried: {error}; choose the columns with [[keep]]"),
                )
            })
        };
        let mut columns = self
            .carried
            .iter()
            .zip(&self.carried_places[file.schema])
            .zip(&self.derived[file.schema])
            .map(column)
            .collect::<Result<Vec<_>, _>>()?;
        for (key, _) in
            columns[self.carried_count..].iter_mut().zip(&self.plain_keys).filter(|(_, is_plain)| **is_plain)
        {
            *key = Arc::new(StringArray::from_iter(
                key.as_string::<i32>().iter().map(|text| text.map(without_zero_decimals)),
            ));
        }
        Ok(columns)
    }

    /// What the keys of one file depend on, besides that file.
    pub fn key_spellings(&self) -> &[bool] {
        &self.plain_keys
    }
}

impl Source {
    /// Whether its files may have a whole number of this `key` both with decimals and without.
    pub(super) fn spells_key_in_two_ways(&self, key: &str) -> bool {
        let mut are_floats = HashSet::new();
        let mut texts = 0;
        let mut values = HashSet::new();
        for file in self.deciding_files() {
            match self.schemas[file.schema].columns.iter().find(|column| column.name == key) {
                Some(column) if !matches!(column.kind, Kind::Number(_)) => {}
                Some(_) if file.table.is_text() => texts += 1,
                Some(column) => drop(are_floats.insert(column.carried_field().data_type().is_floating())),
                None => values.extend(find_key(&file.found.keys, key).and_then(|key| key.value.as_deref())),
            }
        }
        let has_twin = |value: &&str| {
            without_zero_decimals(value) != *value && values.contains(without_zero_decimals(value))
        };
        are_floats.len() + texts > 1 || values.iter().any(has_twin)
    }
}

/// Whether a table's column was widened to `wide` after a file `stored` it, at any depth.
fn is_widened(stored: &DataType, wide: &DataType) -> bool {
    use DataType::{Date32, List, Map, Struct, Timestamp};
    match (stored, wide) {
        (List(stored), List(wide)) | (Map(stored, _), Map(wide, _)) => {
            is_widened(stored.data_type(), wide.data_type())
        }
        (Struct(stored), Struct(wide)) => {
            stored.iter().zip(wide).any(|(stored, wide)| is_widened(stored.data_type(), wide.data_type()))
        }
        (Date32, Timestamp(..)) => true,
        _ => stored != wide && stored.is_numeric() && wide.is_numeric(),
    }
}

/// The position of a column's `place` among the `carried` ones, to which it is added if it is new.
fn slot_for(carried: &mut Vec<usize>, place: usize) -> usize {
    carried.iter().position(|&known| known == place).unwrap_or_else(|| {
        carried.push(place);
        carried.len() - 1
    })
}

/// A field that holds the values of both, for a column whose type differs between files.
fn common_field(a: &FieldRef, b: &FieldRef) -> Option<FieldRef> {
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Dictionary(_, values) => (**values).clone(),
        other => other.clone(),
    };
    let data_type = match (plain(a), plain(b)) {
        _ if a.data_type() == b.data_type() => return Some(a.clone()),
        (DataType::Null, other) | (other, DataType::Null) => other,
        (a, b) if a.equals_datatype(&b) => a,
        (a, b) if a.is_string() && b.is_string() => DataType::LargeUtf8,
        (a, b) if a.is_unsigned_integer() && b.is_unsigned_integer() => DataType::UInt64,
        (a, b) if a.is_integer() && b.is_integer() => DataType::Int64,
        (a, b) if [&a, &b].iter().all(|either| either.is_integer() || either.is_floating()) => {
            DataType::Float64
        }
        _ => return None,
    };
    Some(Arc::new(Field::new(a.name(), data_type, true)))
}
