//! Tables whose log names their columns. Their files keep the names that they were written with, may hold
//! columns that were dropped since, and lack those that were added.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::DataType;

use super::schema::{Column, Schema};

/// The key in a field's metadata under which the Parquet reader gives its id.
const FIELD_ID: &str = "PARQUET:field_id";

/// One column of a Delta or Iceberg table.
#[derive(Clone, Debug, PartialEq)]
pub struct TableColumn {
    pub(crate) name: String,
    /// Its name in a file, unless it is found by its id.
    pub(crate) stored_name: String,
    id: Option<i64>,
    /// Its type by now. Earlier files may have a narrower one.
    pub(crate) data_type: Option<DataType>,
    /// Whether the files have other names for the parts of it.
    pub(crate) has_renamed_parts: bool,
}

impl TableColumn {
    /// The column that has this field `id` in the files. In a file without ids, it has this `name`.
    pub fn new(name: impl Into<String>, id: Option<i64>) -> Self {
        let name = name.into();
        Self { stored_name: name.clone(), name, id, data_type: None, has_renamed_parts: false }
    }
}

impl Schema {
    /// This schema of a file as its table's `columns` name it, and the rising places of the columns that stay.
    pub fn in_table(&self, columns: &[TableColumn]) -> (Self, Vec<usize>) {
        let id_of = |column: &Column| column.field.as_ref()?.metadata().get(FIELD_ID)?.parse::<i64>().ok();
        let by_id: HashMap<i64, usize> = self
            .columns
            .iter()
            .zip(0..)
            .filter_map(|(column, place)| Some((id_of(column)?, place)))
            .collect();
        // Delta's names don't tell capitals from small letters.
        let by_name: HashMap<String, usize> =
            self.columns.iter().map(|column| column.name.to_lowercase()).zip(0..).collect();
        let (mut found, mut lacks) = (Vec::new(), Vec::new());
        for column in columns {
            let place = match column.id {
                Some(id) if !by_id.is_empty() => by_id.get(&id),
                _ => by_name.get(&column.stored_name.to_lowercase()),
            };
            match place {
                Some(&place) => found.push((place, column)),
                None => lacks.push(column.name.clone()),
            }
        }
        found.sort_by_key(|(place, _)| *place);
        let renamed =
            |&(place, TableColumn { name, data_type, has_renamed_parts, .. }): &(usize, &TableColumn)| {
                let stored = self.columns[place].carried_field();
                let data_type =
                    data_type.as_ref().filter(|_| *has_renamed_parts).unwrap_or(stored.data_type()).clone();
                let mut field = (*stored).clone().with_name(name).with_data_type(data_type);
                field.metadata_mut().remove(FIELD_ID);
                Column { name: name.clone(), field: Some(Arc::new(field)), ..self.columns[place].clone() }
            };
        let schema = Self {
            columns: found.iter().map(renamed).collect::<Vec<_>>().into(),
            named: true,
            lacks,
            ..Self::default()
        };
        (schema, found.into_iter().map(|(place, _)| place).collect())
    }
}
