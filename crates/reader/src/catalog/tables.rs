//! Whether a new file would lie in a table that lists its files, and so be lost to that table's readers.

use std::path::{Path, PathBuf};

use super::search::{TABLE_MARKS, has_mark, is_bookkeeping, is_snapshot, real_path};
use super::snapshot::DELTA_LOG;
use crate::storage::{Address, Session, is_url, shown};

/// The kind, such as "a Delta", and the folder of the transactional table at or above a `folder`. Tables leave alone what
/// lies below a name that starts with an underscore.
pub fn table_at_or_above(folder: &Path) -> Option<(&'static str, PathBuf)> {
    let whole = match is_url(folder) {
        true => shown(folder),
        false => real_path(folder.ancestors().find(|above| above.join(".").exists())?),
    };
    let is_hidden = |folder: &Path| folder.file_name().is_some_and(is_bookkeeping);
    if folder.ancestors().take_while(|above| !is_url(above) && !above.join(".").exists()).any(is_hidden) {
        return None;
    }
    let marks = || std::iter::once((DELTA_LOG, "a Delta")).chain(TABLE_MARKS);
    let folders = whole.ancestors().take_while(|above| !is_hidden(above));
    let places =
        Vec::from_iter(folders.flat_map(|above| marks().map(move |(mark, kind)| (above, mark, kind))));
    let found = match Address::of(&whole) {
        Ok(Address::Bucket { bucket, .. }) if is_url(folder) => {
            let key = |&(above, mark, _): &(&Path, &str, _)| {
                Some(above.strip_prefix(bucket).ok()?.join(mark).to_str()?.to_owned())
            };
            let keys = Vec::from_iter(places.iter().map_while(key));
            // The rights to write need not include those to list.
            let lists = Session::new().and_then(|session| session.list(bucket, &keys, 16)).ok()?;
            lists.iter().zip(&places).position(|(list, (_, mark, _))| {
                list.iter()
                    .flatten()
                    .any(|object| *mark != "metadata" || is_snapshot(object.path.as_os_str()))
            })
        }
        _ => places.iter().position(|(above, mark, _)| has_mark(above, mark)),
    };
    found.map(|place| (places[place].2, places[place].0.into()))
}
