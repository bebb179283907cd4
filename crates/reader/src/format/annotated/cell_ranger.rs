//! The barcodes and the features of Cell Ranger's matrices, which have a row for each gene and a column for each cell.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::StringArray;

use super::anndata::vector;
use super::open::{Frame, Frames, KIND};
use crate::columns::Annotation;
use crate::error::Problem;
use crate::format::array::Variable;
use crate::format::text::read_text;
use crate::storage::Object;

const BARCODE: &str = "barcode";
const FEATURE_COLUMNS: [&str; 3] = ["id", "gene_name", KIND];
/// Version 2 called its features genes.
const LISTS: [&str; 3] = ["barcodes", "features", "genes"];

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
        resident_bytes: 4 << 20,
        notes: Vec::new(),
    })
}

/// The lists that may lie beside a `matrix.mtx`. GEO puts the name of the sample before each of those names.
pub(crate) fn files_beside(matrix: &Path) -> Vec<PathBuf> {
    let name = matrix.file_name().unwrap_or_default().to_string_lossy();
    let Some(sample) = name.trim_end_matches(".gz").strip_suffix("matrix.mtx") else { return Vec::new() };
    LISTS
        .iter()
        .flat_map(|list| ["", ".gz"].map(|end| matrix.with_file_name(format!("{sample}{list}.tsv{end}"))))
        .collect()
}

/// The facts in those `files`, with the numbers of the cells and of the features.
pub(crate) fn frames_beside(files: &[Object]) -> Result<(Frames, [u64; 2]), Problem> {
    let read = |lists: &[&str], names: &[&str]| {
        let is_it = |file: &&Object| {
            let path = file.path.to_string_lossy();
            lists.iter().any(|list| path.trim_end_matches(".gz").ends_with(&format!("{list}.tsv")))
        };
        let absent = || {
            Problem::Nothing(format!(
                "there is no {}.tsv beside it, though the other list of Cell Ranger's is",
                lists[0]
            ))
        };
        Ok::<_, Problem>(read_list(&read_text(files.iter().find(is_it).ok_or_else(absent)?)?, names))
    };
    let ((of_rows, cells, bytes), (of_columns, features, _)) =
        (read(&LISTS[..1], &[BARCODE])?, read(&LISTS[1..], &FEATURE_COLUMNS)?);
    Ok((
        Frames { of_rows, of_columns, has_kinds: true, resident_bytes: 2 * bytes, notes: Vec::new() },
        [cells, features],
    ))
}

/// The first columns of some `text` under these `names`, and the numbers of its lines and its bytes.
fn read_list(text: &str, names: &[&str]) -> (Frame, u64, u64) {
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let count = lines().next().map_or(1, |line| line.split('\t').count());
    let column = |(place, name): (usize, &&str)| {
        let cells =
            lines().map(|line| line.split('\t').nth(place).unwrap_or_default().trim().trim_matches('"'));
        Annotation::held(name, Arc::new(StringArray::from_iter(cells.map(Some))))
    };
    (names.iter().take(count).enumerate().map(column).collect(), lines().count() as u64, text.len() as u64)
}
