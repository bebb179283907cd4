//! The lists of barcodes and of features that lie beside a Matrix Market file, and say which way round it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::StringArray;

use super::cell_ranger::{BARCODE, FEATURE_COLUMNS};
use super::open::{Frame, Frames};
use crate::columns::Annotation;
use crate::error::Problem;
use crate::format::sparse::SparseMatrix;
use crate::format::text::read_text;
use crate::options::ArrayOptions;
use crate::storage::Object;

/// What the lists of the cells and of the features are called. Version 2 of Cell Ranger called its features genes.
const LISTS: [&[&str]; 2] = [&["barcodes"], &["features", "genes"]];
const EXTENSIONS: [&str; 3] = [".tsv", ".txt", ".csv"];

/// The lists that may lie beside Cell Ranger's `matrix.mtx`. GEO puts the name of the sample before each of those names.
pub(crate) fn files_beside(matrix: &Path) -> Vec<PathBuf> {
    let name = matrix.file_name().unwrap_or_default().to_string_lossy();
    let Some(sample) = name.trim_end_matches(".gz").strip_suffix("matrix.mtx") else { return Vec::new() };
    let named = |list| ["", ".gz"].map(|end| matrix.with_file_name(format!("{sample}{list}.tsv{end}")));
    LISTS.concat().into_iter().flat_map(named).collect()
}

/// What stands before the word of a `list` in a file's `name`, if the file is such a list.
fn prefix_of<'a>(name: &'a str, list: &[&str]) -> Option<&'a str> {
    let stem =
        EXTENSIONS.iter().find_map(|extension| name.trim_end_matches(".gz").strip_suffix(extension))?;
    list.iter().find_map(|word| stem.strip_suffix(word))
}

/// The lists of the cells and of the features of any `matrix`, among the `names` in its folder. The name of each starts
/// as the matrix's does, for as long as any.
pub(crate) fn lists_among<'a>(matrix: &str, names: &'a [String]) -> [Option<&'a str>; 2] {
    let is_of_it = |prefix: &&str| {
        let sample = prefix.trim_end_matches(['.', '_', '-']);
        matrix.strip_prefix(sample).is_some_and(|rest| sample.is_empty() || rest.starts_with(['.', '_', '-']))
    };
    LISTS.map(|list| {
        let fitting =
            names.iter().filter_map(|name| Some((prefix_of(name, list).filter(is_of_it)?.len(), name)));
        fitting.max().map(|(_, name)| name.as_str())
    })
}

/// The facts in the `lists` beside the `matrix` at a `path`, and that matrix with the cells as its rows.
pub(crate) fn frames_beside(
    matrix: SparseMatrix,
    (path, lists): (&Path, &[Object]),
    options: &ArrayOptions,
) -> Result<(SparseMatrix, Frames), Problem> {
    let is_of_cell_ranger = lists.iter().any(|list| files_beside(path).contains(&list.path));
    let read = |list: &[&str], columns: &[&str]| {
        let is_it = |file: &&Object| prefix_of(&file.path.to_string_lossy(), list).is_some();
        match lists.iter().find(is_it) {
            Some(file) => read_list(file, columns),
            None if is_of_cell_ranger => Err(Problem::Nothing(format!(
                "there is no {}.tsv beside it, though the other list of Cell Ranger's is",
                list[0]
            ))),
            None => Ok(List::default()),
        }
    };
    let cells = read(LISTS[0], &[BARCODE])?;
    let features = read(LISTS[1], &FEATURE_COLUMNS)?;
    let [rows, columns] = matrix.shape();
    let fits = |of_cells, of_features| cells.fits(of_cells) && features.fits(of_features);
    let is_turned = match (fits(rows, columns), fits(columns, rows)) {
        (true, false) => false,
        (false, true) => true,
        (true, true) if is_of_cell_ranger => true,
        _ if lists.is_empty() || (options.is_arranged() && !is_of_cell_ranger) => {
            return Ok((matrix, Frames::default()));
        }
        _ => {
            let counts = [(features.len, "features"), (cells.len, "barcodes")];
            let counts =
                Vec::from_iter(counts.iter().filter_map(|(len, noun)| Some(format!("{} {noun}", (*len)?))));
            let sizes = format!(
                "it has {rows} rows and {columns} columns, and the lists beside it have {}",
                counts.join(" and ")
            );
            return Err(if is_of_cell_ranger {
                Problem::damaged(sizes)
            } else {
                Problem::Ambiguous(format!(
                    "{sizes}; give [[transpose]] if its columns are the cells, or [[row_axes=0]] if its rows are"
                ))
            });
        }
    };
    let frames = Frames {
        of_rows: cells.frame,
        of_columns: features.frame,
        has_kinds: true,
        is_stored_turned: is_turned && !is_of_cell_ranger,
        resident_bytes: 2 * cells.bytes,
        ..Frames::default()
    };
    Ok((if is_turned { matrix.transposed() } else { matrix }, frames))
}

#[derive(Default)]
struct List {
    frame: Frame,
    /// Its lines, unless there is no such list.
    len: Option<u64>,
    bytes: u64,
}

impl List {
    fn fits(&self, len: u64) -> bool {
        self.len.is_none_or(|own| own == len)
    }
}

/// The first columns of a `file` under these `names`.
fn read_list(file: &Object, names: &[&str]) -> Result<List, Problem> {
    let text = read_text(file)?;
    let delimiter =
        if file.path.to_string_lossy().trim_end_matches(".gz").ends_with(".csv") { ',' } else { '\t' };
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let count = lines().next().map_or(1, |line| line.split(delimiter).count());
    let column = |(place, name): (usize, &&str)| {
        let cells =
            lines().map(|line| line.split(delimiter).nth(place).unwrap_or_default().trim().trim_matches('"'));
        Annotation::held(name, Arc::new(StringArray::from_iter(cells.map(Some))))
    };
    let frame = names.iter().take(count).enumerate().map(column).collect();
    Ok(List { frame, len: Some(lines().count() as u64), bytes: text.len() as u64 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_takes_the_lists_that_share_most_of_its_name() {
        let names =
            ["barcodes.tsv", "genes.tsv.gz", "s1_barcodes.tsv.gz", "s10.barcodes.txt", "marker_genes.csv"]
                .map(String::from);
        assert_eq!(lists_among("spliced.mtx", &names), [Some("barcodes.tsv"), Some("genes.tsv.gz")]);
        assert_eq!(lists_among("s1_counts.mtx.gz", &names)[0], Some("s1_barcodes.tsv.gz"));
        assert_eq!(lists_among("s10.mtx", &names)[0], Some("s10.barcodes.txt"));
        assert_eq!(lists_among("s100.mtx", &names[2..]), [None, None]);
    }
}
