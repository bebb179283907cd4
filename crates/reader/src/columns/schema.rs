//! The columns of one file.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use eigenstream_block::NumberType;
use foldhash::{HashMap, HashMapExt, HashSet};

use super::annotations::Subject;
use crate::error::Problem;
use crate::meaning::Meaning;
use crate::numbered::numbered;

/// The most columns that a file, or values that a vector, may have.
pub const MAX_COLUMNS: usize = 1 << 21;

pub(crate) fn check_width(width: u64) -> Result<usize, Problem> {
    if width > MAX_COLUMNS as u64 {
        return Err(Problem::TooLarge(format!("it has {width} columns, and the limit is {MAX_COLUMNS}")));
    }
    Ok(width as usize)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Number(NumberType),
    /// A list of numbers in each row.
    Vector(NumberType),
    /// Nothing but nulls, so that it fits whatever the other files hold.
    Blank,
    Other,
}

/// Whether a numeric column is a feature without being named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    #[default]
    Data,
    /// It is a feature only if a name or a glob asks for it, as an antibody among genes.
    Aside,
    /// It may be a spreadsheet's dates, so the user has to say.
    SerialDates,
    /// Row labels, or times that are stored as numbers.
    Index,
}

impl Role {
    pub fn index_if(is_index: bool) -> Self {
        if is_index { Self::Index } else { Self::Data }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Kind,
    pub role: Role,
    /// How the column is carried to an output, where the format says.
    pub field: Option<FieldRef>,
}

impl Column {
    pub fn rename(&mut self, name: &str) {
        self.name = name.into();
        self.field = self.field.take().map(|field| Arc::new((*field).clone().with_name(name)));
    }

    pub fn carried_field(&self) -> FieldRef {
        self.field.clone().unwrap_or_else(|| {
            let data_type = if let Kind::Number(number_type) = self.kind {
                data_type_of(number_type)
            } else {
                DataType::Null
            };
            Arc::new(Field::new(&self.name, data_type, true))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schema {
    /// Files on one grid share them, and their schemas then compare at once.
    pub columns: Arc<Vec<Column>>,
    /// Whether the file names its columns. Otherwise they are `0`, `1`, ...
    pub named: bool,
    /// The range of the indices in libsvm text, whose features are not among the columns.
    pub indexing: Option<Indexing>,
    /// The columns that its table has gained since it was written. They are null in all its rows.
    pub lacks: Vec<String>,
    /// How many columns at the end are the coordinates of an array's rows.
    pub coordinates: usize,
    /// How many of those name the rows, if the others only describe them. Those are carried only on request.
    pub row_names: Option<usize>,
    pub subject: Subject,
    pub meaning: Meaning,
    /// The axes of an array that are its rows.
    pub row_axes: Option<Vec<usize>>,
}

/// What is known of the indices in libsvm text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Indexing {
    /// The index of the first column, and the number of columns, where they are stated.
    pub first: Option<u8>,
    pub width: Option<usize>,
    pub has_zero: bool,
    pub highest: usize,
}

impl Schema {
    pub fn matrix(width: usize, number_type: NumberType) -> Self {
        let column = |index: usize| Column {
            name: index.to_string(),
            kind: Kind::Number(number_type),
            role: Role::Data,
            field: None,
        };
        Self { columns: Arc::new(numbered(width, column)), ..Self::default() }
    }

    pub fn from_arrow(schema: &arrow_schema::Schema) -> Self {
        let pandas = schema
            .metadata()
            .get("pandas")
            .and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
        let indexes = pandas.as_ref().and_then(|pandas| pandas["index_columns"].as_array());
        // pyarrow marks a Period as an extension type, and fastparquet only among pandas's own notes.
        let described = pandas.iter().filter_map(|pandas| pandas["columns"].as_array()).flatten();
        let periods: HashSet<&str> = described
            .filter(|column| column["numpy_type"].as_str().is_some_and(|name| name.starts_with("period[")))
            .filter_map(|column| column["name"].as_str())
            .collect();
        let is_period = |field: &FieldRef| {
            field.extension_type_name() == Some("pandas.period") || periods.contains(field.name().as_str())
        };
        let column = |field: &FieldRef| Column {
            name: field.name().clone(),
            kind: kind_of(field.data_type()),
            role: Role::index_if(
                is_index_name(field.name())
                    || is_period(field)
                    || indexes.is_some_and(|indexes| indexes.iter().any(|index| index == field.name())),
            ),
            field: Some(field.clone()),
        };
        Self {
            columns: Arc::new(schema.fields().iter().map(column).collect()),
            named: true,
            ..Self::default()
        }
    }

    pub fn columns_mut(&mut self) -> &mut Vec<Column> {
        Arc::make_mut(&mut self.columns)
    }

    /// Gives the first columns these `names`.
    pub fn name_columns(&mut self, names: Vec<String>) {
        for (column, name) in self.columns_mut().iter_mut().zip(names) {
            column.name = name;
        }
        self.named = true;
    }

    /// Adds the coordinates of the rows, which are never features.
    pub fn add_coordinates(&mut self, fields: impl Iterator<Item = Field>) {
        for field in fields {
            let kind = if field.data_type().is_numeric() { kind_of(field.data_type()) } else { Kind::Other };
            self.columns_mut().push(Column {
                name: field.name().clone(),
                kind,
                role: Role::Index,
                field: Some(field.into()),
            });
            self.coordinates += 1;
        }
    }

    /// The places of the columns that are carried unless others are asked for, features or not.
    pub fn carried_by_default(&self) -> std::ops::Range<usize> {
        self.row_names.map_or(0..self.columns.len(), |count| self.width()..self.width() + count)
    }

    /// The number of its columns, but for the coordinates.
    pub fn width(&self) -> usize {
        self.columns.len() - self.coordinates
    }

    /// The names of those columns.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns[..self.width()].iter().map(|column| column.name.as_str())
    }

    /// Whether it has nothing but features and coordinates.
    pub fn are_all_features(&self) -> bool {
        let is_feature =
            |column: &Column| matches!(column.kind, Kind::Number(_)) && column.role == Role::Data;
        self.width() > 0 && self.columns[..self.width()].iter().all(is_feature)
    }

    /// Whether it also has no names.
    pub fn is_matrix(&self) -> bool {
        !self.named && self.are_all_features()
    }

    /// Each name's place; nothing for a name that stands twice.
    pub fn places(&self) -> HashMap<&str, Option<usize>> {
        let mut places = HashMap::with_capacity(self.columns.len());
        for (index, column) in self.columns.iter().enumerate() {
            places.entry(column.name.as_str()).and_modify(|place| *place = None).or_insert(Some(index));
        }
        places
    }
}

/// The names that pandas and Dask give to an index that has none.
pub(crate) fn is_index_name(name: &str) -> bool {
    name.starts_with("__index_level_")
        || name == "__null_dask_index__"
        || name == "Unnamed: 0"
        || name.starts_with("Unnamed: 0.")
}

/// The nearest Arrow type.
pub(crate) fn data_type_of(number_type: NumberType) -> DataType {
    match number_type {
        NumberType::F16 => DataType::Float16,
        NumberType::Bf16 | NumberType::F32 => DataType::Float32,
        NumberType::F64 => DataType::Float64,
        NumberType::I8 => DataType::Int8,
        NumberType::U8 => DataType::UInt8,
        NumberType::I16 => DataType::Int16,
        NumberType::U16 => DataType::UInt16,
        NumberType::I32 => DataType::Int32,
        NumberType::U32 => DataType::UInt32,
        NumberType::I64 => DataType::Int64,
        NumberType::U64 => DataType::UInt64,
    }
}

/// The type that a column's values are read as, if they are numbers.
pub(crate) fn number_type_of(data_type: &DataType) -> Option<NumberType> {
    match data_type {
        DataType::Boolean => Some(NumberType::U8),
        DataType::Float32 => Some(NumberType::F32),
        DataType::Decimal32(..)
        | DataType::Decimal64(..)
        | DataType::Decimal128(..)
        | DataType::Decimal256(..) => Some(NumberType::F64),
        DataType::Dictionary(_, values) => number_type_of(values),
        DataType::RunEndEncoded(_, values) => number_type_of(values.data_type()),
        _ => NumberType::ALL.into_iter().find(|&candidate| data_type_of(candidate) == *data_type),
    }
}

pub(crate) fn kind_of(data_type: &DataType) -> Kind {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        DataType::Null => Kind::Blank,
        DataType::Struct(fields) if is_spark_vector(fields) => Kind::Vector(NumberType::F64),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            number_type_of(item.data_type()).map_or(Kind::Other, Kind::Vector)
        }
        other => number_type_of(other).map_or(Kind::Other, Kind::Number),
    }
}

pub(crate) fn is_spark_vector(fields: &Fields) -> bool {
    let list_of = |item: DataType, index: usize| matches!(fields[index].data_type(), DataType::List(field) if *field.data_type() == item);
    fields.iter().map(|field| field.name()).eq(["type", "size", "indices", "values"])
        && *fields[0].data_type() == DataType::Int8
        && *fields[1].data_type() == DataType::Int32
        && list_of(DataType::Int32, 2)
        && list_of(DataType::Float64, 3)
}
