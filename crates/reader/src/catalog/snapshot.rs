//! One version of a table that keeps a log. It is read once, so it serves all passes whatever is written meanwhile.

use std::collections::BTreeMap;
use std::path::PathBuf;

use roaring::RoaringTreemap;

use super::keys::Key;
use crate::columns::TableColumn;
use crate::error::Problem;

pub(super) const DELTA_LOG: &str = "_delta_log";

pub(crate) struct Snapshot {
    /// The table's folder.
    pub root: PathBuf,
    pub version: u64,
    /// The columns that its files hold, which the partition columns are not among.
    pub columns: Vec<TableColumn>,
    pub files: BTreeMap<PathBuf, ListedFile>,
}

pub(crate) struct ListedFile {
    /// The values of the partition columns.
    pub keys: Vec<Key>,
    /// Reads which of its rows are deleted.
    pub deleted: Box<dyn Fn() -> Result<RoaringTreemap, Problem> + Send + Sync>,
}
