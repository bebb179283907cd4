//! Matrices of cells by genes, with a table of facts about each side: AnnData's and Cell Ranger's.

mod anndata;
mod cell_ranger;
mod open;

pub(super) use self::anndata::{frames_of, is_anndata, stored_name};
pub(super) use self::cell_ranger::{files_beside, frames_beside, frames_in_group};
pub(super) use self::open::{Frames, Matrix, open_annotated};
