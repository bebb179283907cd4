//! Loom: an HDF5 file with a row for each gene and a column for each cell, and a group of vectors about each side.

use super::anndata::{CONTAINER_BYTES, vector};
use super::open::{Frame, Frames};
use crate::format::array::{Content, Variable};

/// The vectors that name the cells and the genes: by loom's conventions, and as AnnData writes them. Failing
/// these, the first vector of text does.
const CELL_NAMES: [&str; 4] = ["CellID", "obs_names", "cell_id", "barcode"];
const GENE_NAMES: [&str; 4] = ["Gene", "var_names", "gene_name", "Accession"];

pub(crate) fn is_loom(variables: &[Variable]) -> bool {
    let has = |path: &str, is_group: bool| {
        variables
            .iter()
            .any(|variable| variable.path == path && matches!(variable.content, Content::Group) == is_group)
    };
    has("matrix", false) && has("row_attrs", true) && has("col_attrs", true)
}

/// The facts about the matrix of this stored shape at a `path`, if it is a loom file's own or one of its layers.
pub(crate) fn frames_of_loom(variables: &[Variable], path: &str, [genes, cells]: [u64; 2]) -> Option<Frames> {
    if !is_loom(variables) || (path != "matrix" && !path.starts_with("layers/")) {
        return None;
    }
    let frame = |group: &str, len: u64, names: &[&str]| {
        let members =
            variables.iter().filter(|variable| variable.path.starts_with(group) && variable.shape == [len]);
        let mut frame = Frame::from_iter(members.filter_map(vector));
        let usual = names.iter().find_map(|name| frame.iter().position(|column| column.name == *name));
        let naming = usual.or(frame.iter().position(|column| column.data_type.is_string()))?;
        frame[..=naming].rotate_right(1);
        Some(frame)
    };
    let mut of_columns = frame("row_attrs/", genes, &GENE_NAMES).unwrap_or_default();
    for column in of_columns.iter_mut().skip(1).filter(|column| column.name == "Accession") {
        column.name = "gene_ids".into();
    }
    Some(Frames {
        of_rows: frame("col_attrs/", cells, &CELL_NAMES).unwrap_or_default(),
        of_columns,
        is_stored_turned: true,
        resident_bytes: CONTAINER_BYTES,
        ..Frames::default()
    })
}
