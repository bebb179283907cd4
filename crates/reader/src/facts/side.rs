//! Finding what a name stands for in one file: a column, a folder key, or a row fact such as `row.total`.

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field};

use crate::catalog::{Key, find_key};
use crate::columns::{Kind, Schema};

/// A fact that is counted over the cells of a row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CellFact {
    Total,
    Nonzero,
    Missing,
    /// The share of the total in the features that match this glob.
    Share(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimePart {
    Year,
    Month,
    MonthDay,
    Hour,
}

/// Where the values of one name come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// The column at this place in the schema.
    Stored(usize),
    /// The column at this place among those that the caller has added.
    Added(usize),
    /// A folder key, or a column that the table gained after this file was written.
    Key(String),
    FileName,
    Cells(CellFact),
    Time(Box<Self>, TimePart),
}

/// All that a name can stand for in one file.
#[derive(Clone, Copy)]
pub(crate) struct FileColumns<'a> {
    pub schema: &'a Schema,
    pub keys: &'a [Key],
    pub added: &'a [(String, ArrayRef)],
    /// Whether its numbers are spelt as text.
    pub is_text: bool,
}

impl TimePart {
    /// The column and the part that a `name` such as `time.month` has.
    pub fn split(name: &str) -> Option<(&str, Self)> {
        let (column, part) = name.rsplit_once('.')?;
        let parts = [
            ("year", Self::Year),
            ("month", Self::Month),
            ("monthday", Self::MonthDay),
            ("hour", Self::Hour),
        ];
        parts.into_iter().find(|(known, _)| *known == part).map(|(_, part)| (column, part))
    }
}

impl FileColumns<'_> {
    /// A column that has the name of a fact comes before that fact.
    pub fn find(self, name: &str) -> Option<Side> {
        self.column(name).or_else(|| self.fact(name))
    }

    fn column(self, name: &str) -> Option<Side> {
        let stored = || self.schema.columns.iter().rposition(|column| column.name == name).map(Side::Stored);
        let is_key =
            || find_key(self.keys, name).is_some() || self.schema.lacks.iter().any(|lacked| lacked == name);
        let added = self.added.iter().position(|(known, _)| known == name).map(Side::Added);
        added.or_else(stored).or_else(|| is_key().then(|| Side::Key(name.into())))
    }

    fn fact(self, name: &str) -> Option<Side> {
        let glob = name.strip_prefix("row.share(").and_then(|rest| rest.strip_suffix(')'));
        Some(match (name, glob) {
            (_, Some(glob)) => Side::Cells(CellFact::Share(glob.trim().trim_matches(['\'', '"']).into())),
            ("row.total", _) => Side::Cells(CellFact::Total),
            ("row.nonzero", _) => Side::Cells(CellFact::Nonzero),
            ("row.missing", _) => Side::Cells(CellFact::Missing),
            ("row.file", _) => Side::FileName,
            _ => {
                let (column, part) = TimePart::split(name)?;
                Side::Time(self.column(column)?.into(), part)
            }
        })
    }

    /// The field of a `side` that has this `name`.
    pub fn field(self, side: &Side, name: &str) -> Field {
        let data_type = match side {
            Side::Stored(place) => return Field::clone(&self.schema.columns[*place].carried_field()),
            Side::Added(place) => self.added[*place].1.data_type().clone(),
            Side::Key(_) | Side::FileName | Side::Time(_, TimePart::MonthDay) => DataType::Utf8,
            Side::Cells(CellFact::Nonzero) | Side::Time(..) => DataType::Int64,
            Side::Cells(_) => DataType::Float64,
        };
        Field::new(name, data_type, true)
    }

    /// Whether a `side` holds numbers that are still text.
    pub fn spells_numbers(self, side: &Side) -> bool {
        self.is_text
            && matches!(*side, Side::Stored(place) if matches!(self.schema.columns[place].kind, Kind::Number(_)))
    }
}

impl Side {
    /// The place of the column that has to be read for it.
    pub fn place(&self) -> Option<usize> {
        match self {
            Self::Stored(place) => Some(*place),
            Self::Time(column, _) => column.place(),
            _ => None,
        }
    }

    pub fn cell_fact(&self) -> Option<&CellFact> {
        if let Self::Cells(fact) = self { Some(fact) } else { None }
    }

    /// Whether it is neither a stored column nor a folder key.
    pub fn is_derived(&self) -> bool {
        !matches!(self, Self::Stored(_) | Self::Key(_))
    }
}
