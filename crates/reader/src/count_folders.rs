//! The folders that single-cell pipelines write. They keep the lists of a matrix beside it, and often the same cells twice.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::catalog::Found;
use crate::error::{Problem, ReadError};
use crate::file::Opener;
use crate::format::{files_beside, lists_among};

/// What follows `raw` and `filtered` in the names of Cell Ranger's two matrices, since version 3 and before.
const OF_CELL_RANGER: [&str; 2] = ["_feature_bc_matrix", "_gene_bc_matrices"];

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_market(path: &Path) -> bool {
    name_of(path).trim_end_matches(".gz").trim_end_matches(".zst").ends_with(".mtx")
}

/// The file or folder at or above `path` that is a run's raw or its filtered matrix, and what both have in common.
fn run_of(path: &Path) -> Option<(PathBuf, &Path)> {
    let is_matrix = is_market(path) || name_of(path).ends_with(".h5");
    path.ancestors().take(3).filter(|_| is_matrix).find_map(|entry| {
        let name = name_of(entry);
        // STARsolo calls its two folders just that.
        let is_bare = path.parent() == Some(entry) && name_of(path).starts_with("matrix.mtx");
        let start =
            OF_CELL_RANGER.iter().find_map(|end| Some(name.split_once(end)?.0)).or(is_bare.then_some(name))?;
        let sample = start.strip_suffix("raw").or(start.strip_suffix("filtered"))?;
        Some((entry.with_file_name(format!("{sample}*")), entry))
    })
}

fn same_cells(one: &Path, other: &Path) -> ReadError {
    let complaint = format!(
        "it holds cells that {} holds too, and they would count twice; give just one of the two",
        other.display()
    );
    Problem::Ambiguous(complaint).in_file(one.display())
}

/// Fails if two of the `files` are matrices of one run.
pub(crate) fn refuse_stacked_runs(files: &[Found]) -> Result<(), ReadError> {
    let mut entries = HashMap::new();
    let mut runs = Vec::from_iter(files.iter().filter_map(|found| run_of(&found.path)));
    // The raw matrix is the one to name, since it is the one to leave out.
    runs.sort_by_key(|(_, entry)| !name_of(entry).contains("raw"));
    for (run, entry) in runs {
        let earlier = *entries.entry(run).or_insert(entry);
        if earlier != entry {
            return Err(same_cells(earlier, entry));
        }
    }
    Ok(())
}

/// Finds the lists of each Matrix Market file that are not named as Cell Ranger's are.
pub(crate) fn find_lists(files: &mut [Found], opener: &Opener<'_>) -> Result<(), ReadError> {
    let (mut folders, mut matrix_of) = (HashMap::new(), HashMap::new());
    for found in files.iter_mut().filter(|found| is_market(&found.path)) {
        let path = found.path.clone();
        let folder = found.path.parent().unwrap_or(Path::new(""));
        // A web address can't be listed, and a bucket need not allow it.
        let list = || opener.folder(found, folder.into()).names().unwrap_or_default();
        let names: &Vec<String> = folders.entry(folder.to_owned()).or_insert_with(list);
        let lists = lists_among(name_of(&path), names).map(|name| name.map(|name| path.with_file_name(name)));
        if let Some(other) = lists[0].clone().and_then(|barcodes| matrix_of.insert(barcodes, path.clone())) {
            return Err(same_cells(&path, &other));
        }
        if !files_beside(&path).iter().any(|usual| names.iter().any(|name| name == name_of(usual))) {
            found.lists = lists.into_iter().flatten().collect();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stacked(paths: &[&str]) -> Option<String> {
        let files = Vec::from_iter(paths.iter().map(|path| Found { path: path.into(), ..Found::default() }));
        refuse_stacked_runs(&files).err().and_then(|error| error.file)
    }

    #[test]
    fn two_matrices_of_one_run_are_refused_and_those_of_two_runs_are_not() {
        let folder = "a/filtered_feature_bc_matrix/matrix.mtx.gz";
        let file = "a/filtered_feature_bc_matrix.h5";
        assert_eq!(
            stacked(&[folder, file, "a/raw_feature_bc_matrix.h5"]).unwrap(),
            "a/raw_feature_bc_matrix.h5"
        );
        assert!(stacked(&[folder, file]).is_some());
        assert_eq!(stacked(&["Gene/filtered/matrix.mtx", "Gene/raw/matrix.mtx"]).unwrap(), "Gene/raw");
        assert_eq!(stacked(&[folder, "b/filtered_feature_bc_matrix.h5"]), None);
        assert_eq!(stacked(&["s1_filtered_feature_bc_matrix.h5", "s2_raw_feature_bc_matrix.h5"]), None);
        assert_eq!(stacked(&["raw/a.h5", "filtered/b.h5"]), None);
    }
}
