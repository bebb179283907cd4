//! What a user can say about how files are found and read.

use std::path::PathBuf;
use std::str::FromStr;

use eigenstream_block::NumberType;

use crate::catalog::Condition;
use crate::columns::TableColumn;
use crate::meaning::Logged;

/// How to find and read files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenOptions {
    /// Reads every file as headerless binary.
    pub raw: Option<RawLayout>,
    /// Overrides the guesses about text files.
    pub text: TextOptions,
    /// Which array of a container to read, and how.
    pub array: ArrayOptions,
    /// Keeps only the rows that pass all of these.
    pub conditions: Vec<Condition>,
    /// Keeps only the cells or the people that this file names, one a line.
    pub rows: Option<PathBuf>,
    /// Leaves out those that this file names.
    pub exclude_rows: Option<PathBuf>,
    /// Whether a file may lack features. A gene that it lacks counts as 0, and any other feature as missing.
    pub allow_absent: bool,
    /// Whether the values are logarithms already, whatever the files say.
    pub logged: Option<Logged>,
    /// Whether several files of a field may have the same times, as the members of an ensemble do.
    pub repeated_times: bool,
    /// The number of autosomes of the species, for genotypes. The default is that of humans.
    pub autosomes: Option<u32>,
    /// Reads the files as they are, whatever the log of a Delta table or a folder's own list says of them.
    pub plain_files: bool,
    /// The names of the options that are only defaults. Any other is refused if no file can use it.
    pub if_applicable: Vec<String>,
    /// Reads a Delta table as of this version, in place of the newest.
    pub table_version: Option<u64>,
    /// The columns of the table, if the inputs are Parquet files that another library has planned a scan of.
    pub table_columns: Option<Vec<TableColumn>>,
}

/// Which array to read, and which of its axes are the rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayOptions {
    /// The path of an array in HDF5 or Zarr, or the name of a variable or a tensor. Without one, there must be just one.
    pub name: Option<String>,
    /// The axes of the rows, by place or by name. With just `none`, a whole array is one row. The default is the time,
    /// or else the first.
    pub row_axes: Vec<String>,
    /// Whether rows and features change places. This applies to tables too.
    pub transpose: bool,
    /// The numeric columns of a transposed table that describe the features, and so are no samples. The default is
    /// those whose names or values show it.
    pub annotations: Option<Vec<String>>,
    /// The units of an array's values, whatever its attributes say.
    pub units: Option<String>,
}

impl ArrayOptions {
    /// Whether an option says which axes are the rows.
    pub(crate) fn is_arranged(&self) -> bool {
        self.transpose || !self.row_axes.is_empty()
    }
}

/// The shape of headerless binary: little-endian rows, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawLayout {
    /// The type of every value.
    pub number_type: NumberType,
    /// The values in a row.
    pub width: usize,
}

/// What separates fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delimiter {
    /// One ASCII character.
    Byte(u8),
    /// Any run of spaces and tabs.
    Whitespace,
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.as_bytes()) {
            ("tab" | "\\t", _) => Ok(Self::Byte(b'\t')),
            ("space" | "whitespace" | " ", _) => Ok(Self::Whitespace),
            (_, &[byte]) if !byte.is_ascii_alphanumeric() && !b"\"\r\n.+-".contains(&byte) => {
                Ok(Self::Byte(byte))
            }
            _ => Err("expected tab, space, or one character that can't be part of a number".into()),
        }
    }
}

impl std::fmt::Display for Delimiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Byte(b'\t') => f.write_str("tabs"),
            Self::Byte(byte) => write!(f, "'{}'", char::from(byte)),
            Self::Whitespace => f.write_str("spaces"),
        }
    }
}

/// What stands around a field that holds delimiters or line breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quote {
    /// One ASCII character, which is doubled inside the field.
    Byte(u8),
    /// Nothing: quotes are plain text, and every line is a row.
    None,
}

impl FromStr for Quote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"none" => Ok(Self::None),
            &[byte] if byte.is_ascii_punctuation() && !b".,+-".contains(&byte) => Ok(Self::Byte(byte)),
            _ => Err("expected none, or one character that can't be part of a number".into()),
        }
    }
}

/// The decimal mark. The other mark may then group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "." | "point" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("expected . or ,".into()),
        }
    }
}

/// What the user knows of a text file. Whatever is left unset is guessed from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextOptions {
    /// What separates fields.
    pub delimiter: Option<Delimiter>,
    /// The quote. The default is `"`, with an error where a pair of them seems to hold whole rows.
    pub quote: Option<Quote>,
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// The number of header rows; 0 for none. The first has the names, and the others complete those that repeat.
    pub header_rows: Option<usize>,
    /// The lines above the table.
    pub skip_rows: Option<usize>,
    /// The lines below it, blank ones aside.
    pub skip_footer: Option<usize>,
    /// More markers of a missing value. A fit matches one that is a number by its value, in any format.
    pub missing_values: Vec<String>,
    /// A WHATWG label such as `latin1`. Without one, text is UTF-8, or what its byte-order mark says.
    pub encoding: Option<String>,
    /// In libsvm text, the index of the first column: 0 or 1.
    pub first_index: Option<u8>,
    /// In libsvm text, the number of columns, where the last ones may not occur.
    pub width: Option<usize>,
    /// In libsvm text, whether lines start with XGBoost's `label:weight`.
    pub label_weights: Option<bool>,
}
