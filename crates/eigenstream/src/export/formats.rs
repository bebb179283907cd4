//! Writing a model in each format, and refusing one that a format can't express.

use std::io::{Cursor, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use eigenstream_moments::Missing;

use super::netcdf;
use super::{faiss, loadings, onnx};
use crate::error::{Error, Result, require};
use crate::files::{Delimited, OutputFile, as_text, float_bytes};
use crate::model::Model;
use crate::options::Rotate;
use crate::output::npy_header;
use crate::scoring::ScoreType;

/// The share of a score's deviation that float32 may cost it.
const SINGLE_LOSS: f64 = 1e-3;

/// What [`Model::export`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// NumPy's archive, with `A` (k x d) and `b` of `y = A x + b`.
    Npz,
    /// A graph from `x` (rows x d) to `y` (rows x k).
    Onnx,
    /// A linear map for FAISS's `read_VectorTransform`. Where rows or scores are scaled to length 1, it is an empty
    /// `IndexPreTransform` for `read_index`, which has the chain of transforms.
    Faiss,
    /// A line for each feature: its name, its entries of `A`, and its mean.
    Csv,
    /// A long table of each feature's loading, correlation and contribution, as CSV or as Parquet.
    Loadings,
    /// The components on the axes of their field, with the variances and the maps of correlation and regression.
    NetCdf,
}

impl std::str::FromStr for ExportFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let formats = [
            ("npz", Self::Npz),
            ("onnx", Self::Onnx),
            ("faiss", Self::Faiss),
            ("csv", Self::Csv),
            ("loadings", Self::Loadings),
            ("netcdf", Self::NetCdf),
        ];
        let found = formats.into_iter().find(|(known, _)| *known == name);
        found
            .map(|(_, format)| format)
            .ok_or_else(|| Error::InvalidOption("expected npz, onnx, faiss, csv, loadings or netcdf".into()))
    }
}

/// How [`Model::export_with`] writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExportOptions {
    /// The type of the numbers in an archive, where the default is float64, or in an ONNX graph, where
    /// it is float32.
    pub score_type: Option<ScoreType>,
    /// Whether names in CSV are written unchanged, even where a spreadsheet would run them.
    pub verbatim: bool,
}

impl Model {
    /// Writes the map from features to scores. `score_type` is that of the numbers in an archive,
    /// where the default is float64, or in an ONNX graph, where it is float32. A step that the format
    /// can't express is an error.
    pub fn export(
        &self,
        format: ExportFormat,
        score_type: Option<ScoreType>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        self.export_with(format, ExportOptions { score_type, verbatim: false }, path)
    }

    /// About the memory that writing it in a `format` takes, beside the model's own.
    pub fn export_bytes(&self, format: ExportFormat) -> u64 {
        /// The Parquet writer holds a row group of a million rows.
        const ROW_GROUP_BYTES: u64 = 64 << 20;
        let width = self.input_features().width() as u64;
        let entries = width * self.n_components() as u64;
        // The matrix is made, encoded and copied into its file.
        let of_entries = match format {
            ExportFormat::Npz | ExportFormat::Faiss => 17 * entries,
            ExportFormat::Onnx => 33 * entries,
            ExportFormat::Csv => 34 * entries,
            ExportFormat::Loadings => (64 * entries).min(ROW_GROUP_BYTES),
            ExportFormat::NetCdf => 200 * (width + self.empty_columns().len() as u64),
        };
        of_entries + 400 * width
    }

    /// As [`export`](Self::export), with all its options.
    pub fn export_with(
        &self,
        format: ExportFormat,
        options: ExportOptions,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        let ExportOptions { score_type, verbatim } = options;
        let path = path.as_ref();
        let has_choice = matches!(format, ExportFormat::Npz | ExportFormat::Onnx);
        require(
            score_type.is_none_or(|given| has_choice && matches!(given, ScoreType::F32 | ScoreType::F64)),
            "[[dtype]] is f32 or f64 here, and only for npz and onnx",
        )?;
        let is_single = score_type
            .map_or(matches!(format, ExportFormat::Onnx | ExportFormat::Faiss), |given| {
                given == ScoreType::F32
            });
        require(
            !verbatim || matches!(format, ExportFormat::Csv | ExportFormat::Loadings),
            "[[verbatim]] applies only to CSV",
        )?;
        self.refuse_own_file(path)?;
        if let ExportFormat::Loadings | ExportFormat::NetCdf = format {
            if self.rotation() == Some(Rotate::Random) {
                return Err(Error::Incompatible("the scores of [[rotate=random]] mean nothing by themselves, so they have no loadings; fit without it".into()));
            }

            return if format == ExportFormat::NetCdf {
                netcdf::write(self, path)
            } else {
                loadings::write(self, path, verbatim)
            };
        }
        let bytes = self.check_expressible(format, is_single).and_then(|()| match format {
            ExportFormat::Npz => self.npz(is_single).map_err(|error| error.to_string()),
            ExportFormat::Onnx => onnx::graph(self, is_single),
            ExportFormat::Faiss => Ok(faiss::transforms(self)),
            _ => self.csv(verbatim).map_err(|error| error.to_string()),
        });
        let bytes =
            bytes.map_err(|reason| Error::Output { path: eigenstream_reader::shown(path), reason })?;
        OutputFile::create(path)?.finish_with(&bytes)
    }

    fn check_expressible(&self, format: ExportFormat, is_single: bool) -> Result<(), String> {
        let pipeline = &self.preprocessing.pipeline;
        if pipeline.regress.is_some() {
            return Err("an export takes just the features, so it can't take off the covariates of [[regress]]; export [[to=loadings]] or [[to=netcdf]]".into());
        }
        let of_gaps = ", or with [[missing=error]] for rows that have none";
        if self.missing().estimates_gaps() {
            let advice = "export with [[missing=error]] for rows that have no gaps, or [[to=onnx]] with [[missing=mean]]";
            return Err(format!("an export can't score a row from just the cells that it has; {advice}"));
        }
        let mut nonlinear = Vec::new();
        // FAISS has a transform of its own for unit length.
        let is_faiss = format == ExportFormat::Faiss;
        nonlinear.extend(
            pipeline
                .steps()
                .iter()
                .skip(usize::from(is_faiss && self.is_normalized()))
                .map(|step| (format!("give the {} of {}", step.words(), step.option()), "")),
        );
        nonlinear.extend(
            (self.is_output_normalized() && !is_faiss)
                .then(|| ("give the unit length of [[normalize_output]]".into(), "")),
        );
        nonlinear.extend(
            pipeline.na.has_numbers().then(|| ("take the markers of [[na]] for missing".into(), of_gaps)),
        );
        nonlinear.extend(pipeline.clip().map(|_| ("hold values to the limit of [[clip]]".into(), "")));
        nonlinear.extend((self.missing() == Missing::Mean).then(|| ("fill gaps with means".into(), of_gaps)));
        if let Some((step, otherwise)) = nonlinear.first().filter(|_| format != ExportFormat::Onnx) {
            return Err(format!("a linear map can't {step}; export [[to=onnx]]{otherwise}"));
        }

        let loses_digits = |component: usize| {
            let deviation = self.score_deviation(component);
            let largest = self.folded(component).fold(0.0, |largest, entry| entry.abs().max(largest));
            // The graph subtracts the means first. A linear map cancels them only after its rounded products.
            let terms = self
                .folded(component)
                .zip(self.mean())
                .map(|(entry, mean)| if format == ExportFormat::Onnx { 0.0 } else { entry * mean });
            deviation > 0.0
                && (![largest, deviation].iter().all(|size| (1e-30..1e30).contains(size))
                    || terms.fold(0.0, f64::hypot) * f64::from(f32::EPSILON) > SINGLE_LOSS * deviation)
        };
        match (0..self.n_components()).find(|&component| {
            is_single && (loses_digits(component) || self.mean().iter().any(|mean| mean.abs() > 1e37))
        }) {
            Some(component) => Err(format!(
                "float32 can't give pc{} to three digits at this data's offset and scale; export [[to=onnx]] or npz with [[dtype=f64]]",
                component + 1
            )),
            None => Ok(()),
        }
    }

    fn npz(&self, is_single: bool) -> zip::result::ZipResult<Vec<u8>> {
        let count = self.n_components() as u64;
        let width = self.input_features().width() as u64;
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let arrays = [
            ("A.npy", &[count, width][..], float_bytes(self.matrix_of_inputs(), is_single)),
            ("b.npy", &[count], float_bytes(self.scores_of(|_| 0.0), is_single)),
        ];
        for (name, shape, bytes) in arrays {
            archive
                .start_file(name, zip::write::SimpleFileOptions::DEFAULT.large_file(bytes.len() > 1 << 31))?;
            archive.write_all(&npy_header(if is_single { ScoreType::F32 } else { ScoreType::F64 }, shape))?;
            archive.write_all(&bytes)?;
        }
        Ok(archive.finish()?.into_inner())
    }

    fn csv(&self, verbatim: bool) -> Result<Vec<u8>, arrow_schema::ArrowError> {
        let names: ArrayRef = Arc::new(StringArray::from_iter_values(
            self.features().names.iter().map(|name| if verbatim { name.into() } else { as_text(name) }),
        ));
        let numbers =
            |name: String, values: Vec<f64>| (name, Arc::new(Float64Array::from(values)) as ArrayRef);
        let loadings = (0..self.n_components())
            .map(|component| numbers(format!("pc{}", component + 1), self.folded(component).collect()));
        let columns = [("feature".into(), names)]
            .into_iter()
            .chain(loadings)
            .chain([numbers("mean".into(), self.mean().to_vec())]);
        let batch = RecordBatch::try_from_iter(columns)?;
        let mut text = Vec::new();
        Delimited::CSV.push_header(batch.schema_ref().fields().iter().map(|field| field.name()), &mut text);
        Delimited::CSV.push_rows(&batch, &mut text).map(|()| text)
    }
}
