//! Matrices of cells by genes, with a table of facts about each side: AnnData's, Cell Ranger's and loom's.

mod anndata;
mod cell_ranger;
mod lists;
mod loom;
mod open;

pub(super) use self::anndata::{frames_of, is_anndata, stored_name};
pub(super) use self::cell_ranger::{are_molecules, frames_in_group};
pub(super) use self::lists::frames_beside;
pub(crate) use self::lists::{files_beside, lists_among};
pub(super) use self::loom::{frames_of_loom, is_loom};
pub(super) use self::open::{Frames, Matrix, open_annotated};
