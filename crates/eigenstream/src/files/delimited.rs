//! Record batches as CSV, or as text with tabs.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};
use csv::QuoteStyle;

/// How cells are set apart, and what stands for a null.
#[derive(Clone, Copy)]
pub(crate) struct Delimited {
    pub delimiter: u8,
    pub null: &'static str,
}

impl Delimited {
    pub const CSV: Self = Self { delimiter: b',', null: "" };

    fn writer(self, quotes: QuoteStyle, text: &mut Vec<u8>) -> csv::Writer<&mut Vec<u8>> {
        csv::WriterBuilder::new().delimiter(self.delimiter).quote_style(quotes).from_writer(text)
    }

    /// Appends a line of `names` to the `text`.
    pub fn push_header(self, names: impl IntoIterator<Item: AsRef<[u8]>>, text: &mut Vec<u8>) {
        self.writer(QuoteStyle::Necessary, text).write_record(names).expect("memory takes any line");
    }

    /// Appends the rows of a `batch` to the `text`.
    pub fn push_rows(self, batch: &RecordBatch, text: &mut Vec<u8>) -> Result<(), ArrowError> {
        let options = FormatOptions::new().with_null(self.null);
        let formatters = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let formatters: Vec<_> = formatters.collect::<Result<_, _>>()?;
        // Printing floats is most of the work, and this printer is several times as fast as Arrow's.
        let floats = Vec::from_iter(batch.columns().iter().map(|column| Floats::of(column)));
        let nulls = Vec::from_iter(batch.columns().iter().map(|column| column.nulls()));
        let mut digits = zmij::Buffer::new();
        let mut cell = String::new();
        let mut record = csv::ByteRecord::new();
        // Numbers need no search for characters to quote.
        let has_text = floats.iter().any(Option::is_none);
        let mut writer = self.writer(if has_text { QuoteStyle::Necessary } else { QuoteStyle::Never }, text);
        for row in 0..batch.num_rows() {
            record.clear();
            for ((floats, formatter), nulls) in floats.iter().zip(&formatters).zip(&nulls) {
                let shown = match floats {
                    Some(_) if nulls.is_some_and(|nulls| nulls.is_null(row)) => self.null,
                    Some(Floats::Single(values)) => digits.format(values[row]),
                    Some(Floats::Double(values)) => digits.format(values[row]),
                    None => {
                        cell.clear();
                        formatter.value(row).write(&mut cell)?;
                        &cell
                    }
                };
                record.push_field(shown.as_bytes());
            }
            writer.write_byte_record(&record).expect("memory takes any line");
        }
        Ok(())
    }
}

/// The values of a column of floats.
enum Floats<'a> {
    Single(&'a [f32]),
    Double(&'a [f64]),
}

impl<'a> Floats<'a> {
    fn of(column: &'a dyn Array) -> Option<Self> {
        match column.data_type() {
            DataType::Float32 => Some(Self::Single(column.as_primitive::<Float32Type>().values())),
            DataType::Float64 => Some(Self::Double(column.as_primitive::<Float64Type>().values())),
            _ => None,
        }
    }
}
