//! Choosing what to read of an HDF5 file or a Zarr store: an array, or a group that holds a sparse matrix.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_schema::DataType;

use super::annotated::{
    Matrix, are_molecules, frames_in_group, frames_of, frames_of_loom, is_anndata, is_loom, open_annotated,
    stored_name,
};
use super::array::{
    Content, Packing, Variable, boxed, candidates, cells_of, choose, open_array, open_chosen, several_named,
    values_of,
};
use super::sparse::{Compressed, SparseMatrix};
use super::table::Opened;
use crate::columns::list;
use crate::error::Problem;
use crate::options::ArrayOptions;

const SPARSE_PARTS: [&str; 3] = ["indptr", "indices", "data"];

/// The matrices of the modalities, if these are the variables of a MuData object.
fn modalities(variables: &[Variable]) -> Vec<&str> {
    let is_matrix = |path: &&str| matches!(Vec::from_iter(path.split('/'))[..], ["mod", _, "X"]);
    variables.iter().map(|variable| variable.path.as_str()).filter(is_matrix).collect()
}

/// The path of what is read without a search: what the `options` name, or else the one main matrix of single cells.
pub(super) fn wanted<'a>(variables: &'a [Variable], options: &'a ArrayOptions) -> Option<&'a str> {
    let main = || match modalities(variables)[..] {
        [] if is_loom(variables) => Some("matrix"),
        [] => is_anndata(variables, "").then_some("X"),
        [only] => Some(only),
        _ => None,
    };
    Some(stored_name(variables, options.name.as_deref().or_else(main)?.trim_matches('/')))
}

pub(super) fn open_container(variables: &[Variable], options: &ArrayOptions) -> Result<Opened, Problem> {
    if are_molecules(variables) {
        return Err(Problem::Unsupported(
            "this is Cell Ranger's list of molecules, and no matrix; give filtered_feature_bc_matrix.h5"
                .into(),
        ));
    } else if several_named(variables, options).is_some() {
        return open_chosen(variables, options);
    }
    let groups =
        Vec::from_iter(variables.iter().filter_map(|variable| SparseGroup::around(variable, variables)));
    let mut paths = Vec::from_iter(groups.iter().map(|group| group.path));
    let is_matrix = |variable: &&Variable| variable.shape.len() > 1 || groups.is_empty();
    paths.extend(candidates(variables).into_iter().filter(is_matrix).map(|variable| variable.path.as_str()));
    if options.name.is_none() && !modalities(variables).is_empty() {
        paths = modalities(variables);
    }
    let is_array = |path| {
        variables.iter().any(|variable| variable.path == path && !matches!(variable.content, Content::Group))
    };
    let path = match (wanted(variables, options), &paths[..]) {
        (Some(path), _) if paths.contains(&path) || is_array(path) => path,
        (None, [only]) => only,
        (None, []) => return Err(Problem::Nothing("it holds no array of numbers".into())),
        (Some(path), _) => {
            return Err(Problem::Nothing(format!(
                "it has no array '{path}'; choose one of {} with [[array]]",
                list(&paths)
            )));
        }
        (None, _) => {
            return Err(Problem::Ambiguous(format!(
                "it holds several arrays; choose one of {} with [[array]]",
                list(&paths)
            )));
        }
    };
    if let Some(group) = groups.iter().find(|group| group.path == path) {
        return group.open(variables, options);
    }
    let variable = choose(variables, Some(path))?;
    let frames = match variable.shape[..] {
        [rows, columns] => frames_of(variables, path, [rows, columns])?
            .or_else(|| frames_of_loom(variables, path, [rows, columns])),
        _ => None,
    };
    let Some(frames) = frames else { return open_array(variable, None, variables, options).map(boxed) };
    let array = cells_of(variable)?;
    let packing = Packing::of(variable, array.element.number_type);
    let matrix = Matrix::Dense(array.into(), packing);
    open_annotated(if frames.is_stored_turned { matrix.transposed() } else { matrix }, frames, options)
}

/// A group with the three vectors of a compressed sparse matrix.
struct SparseGroup<'a> {
    path: &'a str,
    /// What the paths of its members start with.
    prefix: &'a str,
    parts: [&'a Variable; 3],
}

impl<'a> SparseGroup<'a> {
    /// The group of a `variable`, if that is its `indptr`.
    fn around(variable: &'a Variable, variables: &'a [Variable]) -> Option<Self> {
        let prefix =
            variable.path.strip_suffix(SPARSE_PARTS[0]).filter(|_| variable.name() == SPARSE_PARTS[0])?;
        let [starts, indices, values] = SPARSE_PARTS.map(|name| member(variables, prefix, name));
        Some(Self { path: prefix.trim_end_matches('/'), prefix, parts: [starts?, indices?, values?] })
    }

    /// AnnData keeps the shape in an attribute, and Cell Ranger in a vector.
    fn shape(&self, group: Option<&Variable>, variables: &[Variable]) -> Result<[u64; 2], Problem> {
        let stated = group.and_then(|group| group.numbers("shape").or(group.numbers("h5sparse_shape")));
        let lens =
            match (stated, member(variables, self.prefix, "shape").filter(|vector| vector.shape == [2])) {
                (Some((lens, _)), _) => Vec::from_iter(lens.iter().map(|&len| len as i64 as u64)),
                (None, Some(vector)) => arrow_cast::cast(&values_of(vector)?, &DataType::UInt64)?
                    .as_primitive::<UInt64Type>()
                    .values()
                    .to_vec(),
                (None, None) => Vec::new(),
            };
        lens.try_into().map_err(|_| {
            Problem::damaged(format!("the sparse matrix '{}' has no shape of two numbers", self.path))
        })
    }

    fn open(&self, variables: &[Variable], options: &ArrayOptions) -> Result<Opened, Problem> {
        let group = variables.iter().find(|variable| variable.path == self.path);
        let of_cell_ranger = frames_in_group(variables, self.prefix);
        let mut shape = self.shape(group, variables)?;
        let format = group.and_then(|group| group.text("encoding-type").or(group.text("h5sparse_format")));
        let by_columns = match format {
            // Its compressed columns are the cells, and so our rows.
            _ if of_cell_ranger.is_some() => {
                shape.reverse();
                false
            }
            Some("csr_matrix" | "csr") => false,
            Some("csc_matrix" | "csc") => true,
            _ if shape[0] != shape[1] => self.parts[0].shape == [shape[1].saturating_add(1)],
            _ => {
                return Err(Problem::Ambiguous(format!(
                    "the square matrix '{}' does not say whether it is CSR or CSC; give its group the attribute encoding-type",
                    self.path
                )));
            }
        };
        let load = |part: &Variable| match &part.content {
            Content::Numbers(_, load) => load(),
            _ => cells_of(part),
        };
        let arrays = [load(self.parts[0])?, load(self.parts[1])?, load(self.parts[2])?];
        let major = usize::from(by_columns);
        let matrix = SparseMatrix::by_rows(Compressed::new(arrays, shape[major])?, shape[1 - major])?;
        let frames = match of_cell_ranger {
            Some(frames) => frames,
            None => frames_of(variables, self.path, shape)?.unwrap_or_default(),
        };
        open_annotated(Matrix::Sparse(if by_columns { matrix.transposed() } else { matrix }), frames, options)
    }
}

fn member<'a>(variables: &'a [Variable], prefix: &str, name: &str) -> Option<&'a Variable> {
    variables.iter().find(|variable| variable.path.strip_prefix(prefix) == Some(name))
}
