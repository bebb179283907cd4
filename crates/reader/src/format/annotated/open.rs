//! Opening a matrix as a table whose features have the names of the genes, and whose rows carry those of the cells.

use std::collections::HashSet;

use arrow_schema::DataType;
use eigenstream_block::NumberType;

use crate::columns::{Annotation, Annotations, Role, Schema, Subject, check_width, list};
use crate::error::Problem;
use crate::format::array::{ArrayTable, Axes, Coordinate, Packing, StoredArray, make_unique};
use crate::format::sparse::{SparseMatrix, SparseTable};
use crate::format::table::Opened;
use crate::meaning::{Logged, Meaning};
use crate::options::ArrayOptions;

/// The names under which scanpy, CELLxGENE and others keep the ids and the symbols of genes.
const IDS: [&str; 5] = ["gene_ids", "gene_id", "ensembl_id", "ensembl_ids", "ensembl_gene_id"];
const SYMBOLS: [&str; 5] = ["gene_symbols", "gene_symbol", "gene_name", "gene_names", "feature_name"];
/// Cell Ranger's column for the kind of each feature, and the kind of the genes.
pub(super) const KIND: &str = "feature_type";
const GENES: &str = "Gene Expression";
/// So many values are looked at to tell counts from their logarithms.
const TELLING_VALUES: u64 = 4096;

pub(crate) enum Matrix {
    Dense(Box<StoredArray>, Packing),
    Sparse(SparseMatrix),
}

/// The facts about one side of a matrix. The first column names its entries, unless there is none.
pub(crate) type Frame = Vec<Annotation>;

/// The facts about both sides.
#[derive(Default)]
pub(crate) struct Frames {
    pub of_rows: Frame,
    pub of_columns: Frame,
    /// Whether the features are of several kinds, as Cell Ranger's can be.
    pub has_kinds: bool,
    /// Whether the file has the cells in its columns, and the options speak of it so.
    pub is_stored_turned: bool,
    /// Any logarithm that the file records.
    pub logged: Option<Logged>,
    /// Those of the options for some formats that apply to a sparse matrix.
    pub options: Vec<&'static str>,
    /// The memory that they keep in use.
    pub resident_bytes: u64,
    pub notes: Vec<String>,
}

impl Matrix {
    fn shape(&self) -> [u64; 2] {
        match self {
            Self::Dense(array, _) => [array.shape[0], array.shape[1]],
            Self::Sparse(matrix) => matrix.shape(),
        }
    }

    /// Whether a matrix of genes holds logarithms, by its values and by what its file has `stated`.
    fn logged(&self, stated: Option<Logged>) -> Result<Option<Logged>, Problem> {
        let values = match self {
            _ if !self.number_type().is_float() => return Ok(Some(Logged::No)),
            Self::Dense(array, _) => array.first_values(TELLING_VALUES)?,
            Self::Sparse(matrix) => matrix.first_values(TELLING_VALUES)?,
        };
        Ok(if Logged::rules_out(&values) { Some(Logged::No) } else { stated })
    }

    fn number_type(&self) -> NumberType {
        match self {
            Self::Dense(_, packing) => packing.unpacked,
            Self::Sparse(matrix) => matrix.number_type,
        }
    }

    pub fn transposed(self) -> Self {
        match self {
            Self::Dense(array, packing) => Self::Dense(array.permuted(&[1, 0]).into(), packing),
            Self::Sparse(matrix) => Self::Sparse(matrix.transposed()),
        }
    }
}

/// The `matrix` and its `frames` come with the cells as the rows, however they are stored.
pub(crate) fn open_annotated(
    mut matrix: Matrix,
    mut frames: Frames,
    options: &ArrayOptions,
) -> Result<Opened, Problem> {
    let mut names = ["obs".into(), "var".into()];
    let cells_axis = usize::from(frames.is_stored_turned);
    names.rotate_left(cells_axis);
    let axes = Axes::with_default(2, &names, options, || Ok(Some(cells_axis)))?;
    if axes.of_rows != 1 {
        return Err(Problem::Unsupported("[[row_axes]] must name just one axis of this matrix".into()));
    }
    let noun = |frame: &Frame, noun: &str| (!frame.is_empty()).then(|| noun.into());
    let mut meaning = Meaning {
        row: noun(&frames.of_rows, "cell"),
        feature: noun(&frames.of_columns, "gene"),
        logged: if frames.of_columns.is_empty() { None } else { matrix.logged(frames.logged)? },
        ..Meaning::default()
    };
    if axes.order[0] != cells_axis {
        matrix = matrix.transposed();
        std::mem::swap(&mut meaning.row, &mut meaning.feature);
        frames =
            Frames { of_rows: frames.of_columns, of_columns: frames.of_rows, has_kinds: false, ..frames };
    }
    let [rows, width] = matrix.shape();
    if width == 0 {
        return Err(Problem::Nothing("the matrix has no columns".into()));
    }
    let mut schema = Schema { meaning, ..Schema::matrix(check_width(width)?, matrix.number_type()) };
    if !frames.of_columns.is_empty() {
        name_features(&mut schema, &mut frames)?;
    }

    let Frames { mut of_rows, of_columns, resident_bytes, notes, options, .. } = frames;
    let taken: HashSet<&String> = schema.columns.iter().map(|column| &column.name).collect();
    for column in of_rows.iter_mut().filter(|column| taken.contains(&column.name)) {
        column.name.insert_str(0, "obs.");
    }
    let row_names = Vec::from_iter(of_rows.first().cloned());
    schema.row_names = (!of_rows.is_empty()).then_some(1);
    let coordinates = Vec::from_iter(of_rows.into_iter().map(|column| Coordinate::lazy(column, rows)));
    schema.add_coordinates(coordinates.iter().map(Coordinate::field));
    let annotations = Annotations { row_names, of_features: of_columns, resident_bytes };
    Ok(match matrix {
        Matrix::Dense(array, packing) => {
            let mut table = ArrayTable::new(*array, 1, packing, coordinates, notes);
            table.annotations = annotations;
            (schema, Box::new(table))
        }
        Matrix::Sparse(matrix) => {
            let mut table = SparseTable::new(matrix);
            table.coordinates = coordinates;
            table.annotations = annotations;
            table.notes = notes;
            table.options = options;
            (schema, Box::new(table))
        }
    })
}

/// Names the features by their ids where all have one of their own, and otherwise as the file does.
fn name_features(schema: &mut Schema, frames: &mut Frames) -> Result<(), Problem> {
    let Frames { of_columns, notes, has_kinds, .. } = frames;
    let width = schema.width();
    let texts = |column: &Annotation| match column.texts()? {
        texts if texts.len() == width => Ok(texts),
        texts => Err(Problem::damaged(format!(
            "it has {width} features, and '{}' has {} entries",
            column.name,
            texts.len()
        ))),
    };
    let is_text =
        |column: &&Annotation| matches!(column.data_type, DataType::Utf8 | DataType::Dictionary(..));
    let find = |names: &[&str]| {
        of_columns.iter().skip(1).filter(is_text).find(|column| names.contains(&&*column.name.to_lowercase()))
    };
    let mut names = texts(&of_columns[0])?;
    let mut symbols = find(&SYMBOLS).map(texts).transpose()?.unwrap_or_default();
    if let Some(column) = find(&IDS) {
        let ids = texts(column)?;
        if ids != names && ids.iter().filter(|id| !id.is_empty()).collect::<HashSet<_>>().len() == width {
            notes
                .push(format!("the features go by their ids in '{}', since symbols can repeat", column.name));
            symbols = std::mem::replace(&mut names, ids);
        }
    }
    if make_unique(&mut names) {
        notes.push("some names of the features repeat, so the later ones end in -1, -2 and so on".into());
    }
    make_unique(&mut symbols);
    schema.name_columns(names);
    schema.subject = Subject::Genes { symbols };

    let kinds = find(&[KIND]).filter(|_| *has_kinds).map(texts).transpose()?.unwrap_or_default();
    let mut others = Vec::from_iter(kinds.iter().map(String::as_str).filter(|&kind| kind != GENES));
    if (1..width).contains(&others.len()) {
        for (column, _) in schema.columns_mut().iter_mut().zip(&kinds).filter(|(_, kind)| *kind != GENES) {
            column.role = Role::Aside;
        }
        let count = others.len();
        others.sort_unstable();
        others.dedup();
        notes.push(format!(
            "only the {GENES} is used by default, and not the {count} features of {}",
            list(&others)
        ));
    }
    Ok(())
}
