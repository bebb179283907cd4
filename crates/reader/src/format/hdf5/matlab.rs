//! MATLAB's files of version 7.3. They are HDF5, with the axes of each array in reverse, since MATLAB keeps columns together.

use std::sync::Arc;

use eigenstream_block::NumberType;

use crate::error::Problem;
use crate::format::array::{Attribute, Content, Variable};

const CLASS: &str = "MATLAB_class";

pub(super) fn old_version() -> Problem {
    Problem::Unsupported(
        "MATLAB's files before version 7.3 are not read; save the matrix with `save('data.mat', 'X', '-v7.3')`, or convert it in Python with `numpy.save('data.npy', scipy.io.loadmat('data.mat')['X'])`".into(),
    )
}

/// The `variables` of a file as MATLAB shows them, if it is MATLAB's. One may have been `named` by the user.
pub(super) fn as_in_matlab(mut variables: Vec<Variable>, named: Option<&str>) -> Vec<Variable> {
    if variables.iter().all(|variable| variable.text(CLASS).is_none()) {
        return variables;
    }
    // The contents of cell arrays and of objects lie in the groups `#refs#` and `#subsystem#`.
    variables.retain(|variable| !variable.path.starts_with('#'));
    let has_sparse = rename_sparse(&mut variables);
    let is_numeric = |variable: &Variable| {
        variable
            .text(CLASS)
            .is_some_and(|class| ["double", "single", "logical"].contains(&class) || class.contains("int"))
            && !variable.attributes.contains_key("MATLAB_empty")
    };
    // Scalars and vectors have two axes as well, and beside a matrix they are its labels.
    let is_matrix = |variable: &Variable| variable.shape.iter().filter(|&&len| len > 1).count() > 1;
    let has_matrix =
        has_sparse || variables.iter().any(|variable| is_numeric(variable) && is_matrix(variable));
    for variable in variables.iter_mut().filter(|variable| variable.text(CLASS).is_some()) {
        let Content::Numbers(number_type, load) = variable.content.clone() else { continue };
        let is_data =
            is_numeric(variable) && (is_matrix(variable) || !has_matrix || named == Some(&variable.path));
        let order = Vec::from_iter((0..variable.shape.len()).rev());
        variable.shape.reverse();
        variable.content = match is_data {
            true => Content::Numbers(number_type, Arc::new(move || Ok(load()?.permuted(&order)))),
            false => Content::Other,
        };
    }
    variables
}

/// Describes each sparse matrix as AnnData describes compressed columns, and says whether there is one.
fn rename_sparse(variables: &mut [Variable]) -> bool {
    let rows_of = |group: &Variable| Some((group.path.clone(), group.numbers("MATLAB_sparse")?.0[0]));
    let matrices = Vec::from_iter(variables.iter().filter_map(rows_of));
    for (path, rows) in &matrices {
        let mut columns = 0.0;
        for variable in variables.iter_mut() {
            match variable.path.strip_prefix(path.as_str()) {
                Some("/ir") => variable.path = format!("{path}/indices"),
                Some("/jc") => {
                    (variable.path, columns) = (format!("{path}/indptr"), variable.len() as f64 - 1.0)
                }
                _ => {}
            }
        }
        for group in variables.iter_mut().filter(|variable| variable.path == *path) {
            group
                .attributes
                .insert("shape".into(), Attribute::Numbers(vec![*rows, columns], NumberType::U64));
            group.attributes.insert("encoding-type".into(), Attribute::Text("csc_matrix".into()));
        }
    }
    !matrices.is_empty()
}
