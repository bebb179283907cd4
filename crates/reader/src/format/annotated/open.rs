//! Opening a matrix as a table whose features have the names of the genes, and whose rows carry those of the cells.

use std::collections::HashSet;

use arrow_schema::DataType;

use crate::columns::{Annotation, Annotations, Role, Schema, Subject, check_width, list};
use crate::error::Problem;
use crate::format::array::{ArrayTable, Axes, Coordinate, Packing, StoredArray, make_unique};
use crate::format::sparse::{SparseMatrix, SparseTable};
use crate::format::table::Opened;
use crate::options::ArrayOptions;

/// The names under which scanpy, CELLxGENE and others keep the ids and the symbols of genes.
const IDS: [&str; 5] = ["gene_ids", "gene_id", "ensembl_id", "ensembl_ids", "ensembl_gene_id"];
const SYMBOLS: [&str; 5] = ["gene_symbols", "gene_symbol", "gene_name", "gene_names", "feature_name"];
/// Cell Ranger's column for the kind of each feature, and the kind of the genes.
pub(super) const KIND: &str = "feature_type";
const GENES: &str = "Gene Expression";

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

    fn transposed(self) -> Self {
        match self {
            Self::Dense(array, packing) => Self::Dense(array.permuted(&[1, 0]).into(), packing),
            Self::Sparse(matrix) => Self::Sparse(matrix.transposed()),
        }
    }
}

pub(crate) fn open_annotated(
    mut matrix: Matrix,
    mut frames: Frames,
    options: &ArrayOptions,
) -> Result<Opened, Problem> {
    let axes = Axes::new(2, &["obs".into(), "var".into()], options)?;
    if axes.of_rows == 2 {
        return Err(Problem::Unsupported("[[row_axes]] must name just one axis of this matrix".into()));
    } else if axes.order[0] == 1 {
        matrix = matrix.transposed();
        frames =
            Frames { of_rows: frames.of_columns, of_columns: frames.of_rows, has_kinds: false, ..frames };
    }
    let [rows, width] = matrix.shape();
    if width == 0 {
        return Err(Problem::Nothing("the matrix has no columns".into()));
    }
    let number_type = match &matrix {
        Matrix::Dense(_, packing) => packing.unpacked,
        Matrix::Sparse(matrix) => matrix.number_type,
    };
    let mut schema = Schema::matrix(check_width(width)?, number_type);
    if !frames.of_columns.is_empty() {
        name_features(&mut schema, &mut frames)?;
    }

    let Frames { mut of_rows, of_columns, resident_bytes, notes, .. } = frames;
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
            (table.coordinates, table.annotations, table.notes) = (coordinates, annotations, notes);
            (schema, Box::new(table))
        }
    })
}

/// Names the features by their ids where all have one of their own, and otherwise as the file does.
fn name_features(schema: &mut Schema, frames: &mut Frames) -> Result<(), Problem> {
    let (Frames { of_columns, notes, has_kinds, .. }, width) = (frames, schema.width());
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
    let (mut names, mut symbols) =
        (texts(&of_columns[0])?, find(&SYMBOLS).map(texts).transpose()?.unwrap_or_default());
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
