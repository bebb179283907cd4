//! What stands in for Delta's library in a build without the `delta` feature.

use std::path::Path;
use std::sync::Arc;

use super::listing::READ_ANYWAY;
use super::snapshot::Snapshot;
use crate::error::Problem;
use crate::storage::Session;

pub(super) fn read_snapshot(_: &Path, _: Option<u64>, _: Option<&Arc<Session>>) -> Result<Snapshot, Problem> {
    Err(Problem::Unsupported(format!(
        "a Delta table needs the cargo feature `delta`, which this build lacks; {READ_ANYWAY}"
    )))
}
