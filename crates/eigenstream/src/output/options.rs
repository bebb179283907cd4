//! Where and how results are written, and what a run reports.

use std::path::PathBuf;

use eigenstream_block::NumberType;
use eigenstream_reader::Features;

use super::batch::{Batch, BatchLimits, fault_of};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::model::Model;
use crate::options::{Shard, strings};
use crate::preprocess::Overlap;
use crate::runtime::Runtime;
use crate::scoring::{ScoreType, Scorer};

/// What becomes of an earlier output in a folder, whose input has been replaced by a file of another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stale {
    /// It is deleted when the new outputs are put in place.
    Remove,
    /// It stays beside them.
    Keep,
}

impl std::str::FromStr for Stale {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "remove" => Ok(Self::Remove),
            "keep" => Ok(Self::Keep),
            _ => Err(Error::InvalidOption("expected remove or keep".into())),
        }
    }
}

/// Where and how [`Model::transform`](crate::Model::transform) and [`Model::inverse`](crate::Model::inverse) write.
#[derive(Clone, Debug)]
pub struct Output {
    pub(super) path: PathBuf,
    pub(super) is_in_memory: bool,
    pub(super) keep: Option<Vec<String>>,
    pub(super) score_type: Option<ScoreType>,
    pub(super) outliers: bool,
    pub(super) batch_limits: BatchLimits,
    pub(super) is_filled: bool,
    pub(super) is_verbatim: bool,
    pub(super) stale: Option<Stale>,
    pub(super) is_partition: bool,
    pub(super) skips_new_groups: bool,
    pub(super) shard: Option<Shard>,
    pub(super) runtime: Runtime,
}

impl Output {
    /// A `.parquet`, `.npy`, `.arrow` or `.csv` file; `-` for CSV on standard output; or a folder,
    /// which gets one file for each input file. A file or a folder may be in a bucket.
    pub fn to(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            is_in_memory: false,
            keep: None,
            score_type: None,
            outliers: false,
            batch_limits: BatchLimits::default(),
            is_filled: false,
            is_verbatim: false,
            stale: None,
            is_partition: false,
            skips_new_groups: false,
            shard: None,
            runtime: Runtime::new(),
        }
    }

    /// Record batches for [`Model::transform_each`](crate::Model::transform_each): any columns that are kept, then one fixed-size
    /// list column, `results`, and then any outlier scores.
    pub fn in_memory() -> Self {
        Self { is_in_memory: true, keep: Some(Vec::new()), ..Self::to("the results") }
    }

    /// Carries just these columns, by name or glob, in place of all that are not features.
    pub fn with_keep(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keep: Some(strings(patterns)), ..self }
    }

    /// Sets the type of the results. The default is float32 for float32 or narrower floats, and
    /// else float64.
    pub fn with_score_type(self, score_type: ScoreType) -> Self {
        Self { score_type: Some(score_type), ..self }
    }

    /// Whether to add `t2`, `q`, `outlier` and `top_feature` to the scores.
    pub fn with_outliers(self, outliers: bool) -> Self {
        Self { outliers, ..self }
    }

    /// Compares the rows with those of the fit. The report then has their [`batches`](OutputReport::batches), and
    /// its [`fault`](OutputReport::fault) says whether any is past these limits.
    pub fn with_batch_limits(self, batch_limits: BatchLimits) -> Self {
        Self { batch_limits, ..self }
    }

    /// Whether to write the features in place of the scores, with each gap filled by the model.
    pub fn with_filled(self, is_filled: bool) -> Self {
        Self { is_filled, ..self }
    }

    /// Whether to write CSV cells unchanged. By default, text that a spreadsheet would run as a formula
    /// gets a `'` before it.
    pub fn with_verbatim(self, is_verbatim: bool) -> Self {
        Self { is_verbatim, ..self }
    }

    /// Says what to do with stale outputs in a folder. Without this, one is an error.
    pub fn with_stale(self, stale: Stale) -> Self {
        Self { stale: Some(stale), ..self }
    }

    /// Whether the rows are one partition of a larger table. Dropping all of them is then no error.
    pub fn with_partition(self, is_partition: bool) -> Self {
        Self { is_partition, ..self }
    }

    /// Whether a row whose key has no model among the [`Groups`](crate::Groups) gets null results. Otherwise it is an error.
    pub fn with_skip_new_groups(self, skips_new_groups: bool) -> Self {
        Self { skips_new_groups, ..self }
    }

    /// Writes only this part of a folder's files. The last part to finish writes `_SUCCESS`.
    pub fn with_shard(self, shard: Shard) -> Self {
        Self { shard: Some(shard), ..self }
    }

    /// What scores blocks with these `columns` by a `model`, for results that are `written` as this type.
    pub(super) fn scorer<'a>(&self, model: &'a Model, columns: &Features, written: NumberType) -> Scorer<'a> {
        // Outlier scores need the scores in float64.
        let written = if self.outliers { NumberType::F64 } else { written };
        if self.batch_limits.are_set() {
            let counts_outliers = self.batch_limits.max_outliers.is_some();
            return Scorer::watching(
                model,
                columns,
                model.map_to_scores(written),
                self.outliers,
                counts_outliers,
            );
        }
        // A program that takes its scores in memory tends to call again.
        let mapping = match self.is_in_memory {
            true => model.kept_map_to_scores(written).clone(),
            false => model.map_to_scores(written).into(),
        };
        Scorer::new(model, columns, mapping, self.outliers)
    }

    pub(super) fn names_columns(&self) -> bool {
        self.keep.as_ref().is_some_and(|keep| !keep.is_empty())
    }

    /// Sets the threads, the memory and the hooks.
    pub fn with_runtime(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }
}

/// What a transform or an inverse did.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct OutputReport {
    /// The rows that were written.
    pub rows: u64,
    /// Those among them whose results are null for a missing value.
    pub rows_dropped: u64,
    /// Those in which every feature is missing.
    pub empty_rows: u64,
    /// The cells that are missing in the features.
    pub missing_cells: u64,
    /// The rows whose results are null because their key has no model.
    pub rows_without_model: u64,
    /// The results in each row.
    pub width: usize,
    /// The [id](crate::Model::id) of the model.
    pub model_id: String,
    /// The rows that were flagged, if outliers were asked for.
    pub outliers: Option<u64>,
    /// How the rows compare with the fitted ones, if limits were set: one batch, or one for each group that has rows.
    #[serde(skip)]
    pub batches: Vec<Batch>,
    /// The columns beside the results.
    pub carried_columns: Vec<String>,
    /// How many of the features the input has, if it holds genes or variants, or may lack features.
    pub overlap: Option<Overlap>,
    /// The input files whose rows were read.
    pub files_read: usize,
    /// The input files whose outputs an earlier run had finished.
    pub files_reused: usize,
    /// Whether all of the output is there. After a shard, it is only once the others have finished too.
    pub is_complete: bool,
    /// The version of the Delta table that was read, if the input is one.
    pub table_version: Option<u64>,
    /// What was guessed or passed over, for a person to check.
    pub notes: Vec<String>,
}

impl OutputReport {
    /// Which features are past the [limits](Output::with_batch_limits) and how, if any are.
    pub fn fault(&self) -> Option<Message> {
        fault_of(&self.batches)
    }
}
