//! What is known of an input before its rows are read. Plans are made from this alone.

use eigenstream_block::NumberType;
use eigenstream_solver::SampledLevels;

use crate::preprocess::Recipe;

/// The matrix, as far as it is known.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MatrixShape {
    /// An estimate, unless `is_counted`.
    pub rows: u64,
    pub is_counted: bool,
    pub width: usize,
    /// The mean number of cells that a row lists, if the rows are sparse.
    pub listed: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InputProfile {
    pub shape: MatrixShape,
    /// The rows of all files before any sample, where they state them.
    pub stated_rows: Option<u64>,
    pub files: usize,
    /// The bytes of the largest type among the prepared features.
    pub value_bytes: usize,
    /// Whether every prepared feature is float32 or a narrower float.
    pub is_single_precision: bool,
    /// Whether float32 holds every prepared value exactly, as it does small integers.
    pub fits_single: bool,
    /// Whether the prepared rows are genotypes at two bits a call.
    pub is_packed: bool,
    pub is_weighted: bool,
    /// Whether states are among the inputs. Their rows can't be read at all.
    pub has_states: bool,
    pub is_repeatable: bool,
    pub is_in_memory: bool,
    /// Whether reading the files costs much more than reading a binary copy of them would.
    pub is_slow: bool,
    /// Whether the files are too large to stay in the system's cache.
    pub exceeds_memory: bool,
    /// Whether some columns of all rows can be read without the others.
    pub has_column_ranges: bool,
    /// Whether the rows are dense only since the steps have made them so.
    pub were_sparse: bool,
    /// Whether the first rows have a column without values. The wide routes can leave it out only of a copy.
    pub may_have_empty_columns: bool,
    /// Whether a pass has left out any such columns.
    pub are_columns_known: bool,
    /// Whether the rows have been copied to a spill file, which uses a pipe up.
    pub is_spilled: bool,
    /// What any preview of the first rows has shown of the variances.
    pub previewed_levels: Option<SampledLevels>,
    /// The memory that the open files take.
    pub resident_bytes: u64,
}

/// What the passes before a route have shown of the rows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    /// The rows of a sample that was drawn.
    pub rows: Option<u64>,
    /// The mean number of cells that a prepared row lists, if the rows are sparse.
    pub listed: Option<f64>,
    /// Whether the columns without any value have been left out.
    pub are_columns_known: bool,
}

impl InputProfile {
    /// The profile of the same rows after the steps of a `recipe`, which compute in float64.
    pub fn after_steps(mut self, recipe: &Recipe) -> Self {
        self.shape.width = recipe.features.width();
        self.shape.listed.take_if(|_| recipe.pipeline.makes_rows_dense());
        if recipe.pipeline.computed_type(|| false).is_some() {
            self.value_bytes = 8;
            self.is_single_precision = false;
            self.fits_single = false;
            self.is_packed = false;
        }
        self
    }

    /// The profile with some `findings` in it.
    pub fn with(mut self, findings: Findings) -> Self {
        if let Some(rows) = findings.rows {
            self.shape = MatrixShape { rows, is_counted: true, ..self.shape };
        }
        self.shape.listed = self.shape.listed.map(|expected| findings.listed.unwrap_or(expected));
        self.are_columns_known |= findings.are_columns_known;
        self
    }

    /// Whether an iteration reads a binary copy of the rows in place of the files.
    pub fn is_iterated_from_a_copy(&self) -> bool {
        self.is_slow || !self.is_repeatable || self.shape.listed.is_some() || self.may_have_empty_columns
    }
}

/// Whether float32 holds every value of this type.
pub(crate) fn fits_single(number_type: NumberType) -> bool {
    number_type.is_narrow_float() || number_type.size() <= 2
}
