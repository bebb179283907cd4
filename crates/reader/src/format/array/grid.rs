//! The columns of an array, which are named once for all the files that lie on one grid.
//!
//! A field often has a file for each day, and naming its cells takes far longer than reading one day of them.

use std::sync::{Arc, Mutex, Weak};

use arrow_schema::Field;
use eigenstream_block::NumberType;

use super::coordinates::{Coordinate, NamingFacts, feature_names};
use crate::columns::Schema;
use crate::error::Problem;
use crate::lock::lock;

/// The grid that was named last, for as long as some table lies on it.
static LAST: Mutex<Weak<Grid>> = Mutex::new(Weak::new());

pub(super) struct Grid {
    facts: Facts,
    pub schema: Schema,
    /// Whether some names had to be made unique.
    pub has_repeats: bool,
}

/// All that decides the schema.
#[derive(PartialEq)]
struct Facts {
    width: usize,
    number_type: NumberType,
    of_features: Vec<NamingFacts>,
    of_rows: Vec<Field>,
}

impl Grid {
    /// That of `width` features of one type, with these coordinates of the features and of the rows.
    pub fn of(
        width: usize,
        number_type: NumberType,
        of_features: &[Coordinate],
        of_rows: &[Coordinate],
    ) -> Result<Arc<Self>, Problem> {
        let facts = Facts {
            width,
            number_type,
            of_features: of_features.iter().map(Coordinate::naming_facts).collect::<Result<_, _>>()?,
            of_rows: of_rows.iter().map(Coordinate::field).collect(),
        };
        // Files that are opened together wait here for the first of them.
        let mut last = lock(&LAST);
        if let Some(known) = last.upgrade().filter(|known| known.facts == facts) {
            return Ok(known);
        }
        let mut schema = Schema::matrix(width, number_type);
        let mut has_repeats = false;
        if !of_features.is_empty() {
            let names;
            (names, has_repeats) = feature_names(of_features, width)?;
            schema.name_columns(names);
        }
        schema.add_coordinates(facts.of_rows.iter().cloned());
        let grid = Arc::new(Self { facts, schema, has_repeats });
        *last = Arc::downgrade(&grid);
        Ok(grid)
    }
}
