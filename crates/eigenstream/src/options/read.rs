//! The options for finding and reading files, by the names that the front ends share.

use std::path::PathBuf;

use eigenstream_block::NumberType;
use eigenstream_reader::{ArrayOptions, Decimal, Delimiter, OpenOptions, Quote, RawLayout, TextOptions};
use serde::Deserialize;

use super::fit::FitOptions;
use super::names::parsed;
use crate::error::{Error, Result, require};

/// How files are found and read. [`OpenOptions`] and its `text` say what each field means.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct ReadOptions {
    /// Tests of columns or folder keys, such as `day>=2026-01-01`.
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    pub rows: Option<PathBuf>,
    pub exclude_rows: Option<PathBuf>,
    pub allow_absent: bool,
    pub array: Option<String>,
    pub row_axes: Vec<String>,
    pub transpose: bool,
    pub annotations: Option<Vec<String>>,
    pub units: Option<String>,
    pub repeated_times: bool,
    pub autosomes: Option<u32>,
    pub if_applicable: Vec<String>,
    pub plain_files: bool,
    pub table_version: Option<u64>,
    #[serde(deserialize_with = "parsed")]
    pub raw: Option<NumberType>,
    /// The values in a row of raw binary, or else the columns of libsvm text.
    pub width: Option<usize>,
    #[serde(deserialize_with = "parsed")]
    pub delimiter: Option<Delimiter>,
    #[serde(deserialize_with = "parsed")]
    pub quote: Option<Quote>,
    #[serde(deserialize_with = "parsed")]
    pub decimal: Option<Decimal>,
    /// Short for one header row.
    pub header: bool,
    /// Short for no header row.
    pub no_header: bool,
    pub header_rows: Option<usize>,
    pub skip_rows: Option<usize>,
    pub skip_footer: Option<usize>,
    pub encoding: Option<String>,
    pub first_index: Option<u8>,
    pub label_weights: Option<bool>,
}

impl ReadOptions {
    /// The options for the reader, which also has to know what the `fit` says of the values.
    pub(super) fn resolve(&self, fit: &FitOptions) -> Result<OpenOptions> {
        let Self { delimiter, quote, decimal, skip_rows, skip_footer, first_index, label_weights, .. } =
            *self;
        let headers = [self.header_rows, self.header.then_some(1), self.no_header.then_some(0)];
        require(
            headers.iter().flatten().count() < 2,
            "give just one of [[header]], [[no_header]] and [[header_rows]]",
        )?;
        require(self.raw.is_none() || self.width.is_some(), "[[raw]] needs [[width]]")?;
        let condition = |test: &String| {
            test.parse()
                .map_err(|cause| Error::InvalidOption(format!("[[where]] can't be '{test}': {cause}")))
        };
        Ok(OpenOptions {
            raw: self.raw.zip(self.width).map(|(number_type, width)| RawLayout { number_type, width }),
            conditions: self.conditions.iter().map(condition).collect::<Result<_>>()?,
            rows: self.rows.clone(),
            exclude_rows: self.exclude_rows.clone(),
            allow_absent: self.allow_absent,
            logged: fit.logged,
            repeated_times: self.repeated_times,
            autosomes: self.autosomes,
            if_applicable: self.if_applicable.clone(),
            plain_files: self.plain_files,
            table_version: self.table_version,
            table_columns: None,
            array: ArrayOptions {
                name: self.array.clone(),
                row_axes: self.row_axes.clone(),
                transpose: self.transpose,
                annotations: self.annotations.clone(),
                units: self.units.clone(),
            },
            text: TextOptions {
                delimiter,
                quote,
                decimal,
                header_rows: headers.into_iter().flatten().next(),
                skip_rows,
                skip_footer,
                missing_values: fit.na.clone(),
                encoding: self.encoding.clone(),
                first_index,
                width: self.width.filter(|_| self.raw.is_none()),
                label_weights,
            },
        })
    }
}
