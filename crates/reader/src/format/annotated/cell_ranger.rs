//! The barcodes and the features of Cell Ranger's matrices, which have a row for each gene and a column for each cell.

use super::anndata::{CONTAINER_BYTES, vector};
use super::open::{Frame, Frames, KIND};
use crate::format::array::Variable;

pub(super) const BARCODE: &str = "barcode";
pub(super) const FEATURE_COLUMNS: [&str; 3] = ["id", "gene_name", KIND];

/// The facts in the HDF5 group whose paths start with `prefix`, if it is Cell Ranger's. The cells are the rows.
pub(crate) fn frames_in_group(variables: &[Variable], prefix: &str) -> Option<Frames> {
    let column = |paths: &[&str], name: &str| {
        let is_it = |variable: &&Variable| {
            variable.path.strip_prefix(prefix).is_some_and(|path| paths.contains(&path))
        };
        Some(vector(variables.iter().find(is_it)?)?.renamed(name))
    };
    let paths = [&["features/id", "genes"][..], &["features/name", "gene_names"], &["features/feature_type"]];
    let of_columns =
        Frame::from_iter(paths.iter().zip(FEATURE_COLUMNS).filter_map(|(paths, name)| column(paths, name)));
    Some(Frames {
        of_rows: vec![column(&["barcodes"], BARCODE)?],
        of_columns,
        has_kinds: true,
        resident_bytes: CONTAINER_BYTES,
        ..Frames::default()
    })
}

/// Whether these are the vectors of `molecule_info.h5`, which has an entry for each molecule and no matrix.
pub(crate) fn are_molecules(variables: &[Variable]) -> bool {
    let has =
        |path: &str| variables.iter().any(|variable| variable.path == path && variable.shape.len() == 1);
    has("umi") && (has("barcode_idx") || has("barcode"))
}
