//! The HDF5 library on our own storage, and its errors as ours.

use std::sync::{Arc, Mutex, OnceLock};

use hdf5_reader::error::Error;
use hdf5_reader::{BlockCacheStorage, ExternalLinkResolver, Hdf5File, OpenOptions, RangeRequestStorage};

use super::heaps::FlatHeaps;
use crate::error::Problem;
use crate::lock::lock;
use crate::storage::Object;

/// Metadata lies scattered in small pieces. It is read in blocks of this size, or of the second from a URL.
const BLOCK_BYTES: [usize; 2] = [8 << 10, 128 << 10];
const CACHED_BYTES: usize = 2 << 20;

pub(super) struct Container {
    pub file: Hdf5File,
    pub object: Arc<Object>,
    trouble: Arc<Trouble>,
}

/// What the library can't pass on in its own errors.
#[derive(Default)]
struct Trouble {
    failed_read: Mutex<Option<Problem>>,
    linked_file: OnceLock<String>,
}

/// A link could lead to any file of this machine, so none is followed.
impl ExternalLinkResolver for Trouble {
    fn resolve_external_link(&self, name: &str) -> Result<Option<Hdf5File>, Error> {
        self.linked_file.get_or_init(|| name.chars().take(200).collect());
        Ok(None)
    }
}

impl Trouble {
    fn problem(&self, error: Error) -> Problem {
        if let Some(problem) = lock(&self.failed_read).take() {
            return problem;
        }
        match error {
            Error::Context { source, .. } => self.problem(*source),
            Error::UnsupportedLayoutClass(3) => in_other_files(),
            other => Problem::damaged(other),
        }
    }
}

pub(super) fn in_other_files() -> Problem {
    Problem::Unsupported("a virtual or external dataset links to values in other files, which are not read; give those files, or copy the values into one".into())
}

impl Container {
    pub fn open(object: Object) -> Result<Arc<Self>, Problem> {
        let object = Arc::new(object);
        let trouble = Arc::new(Trouble::default());
        let source = object.clone();
        let noted = trouble.clone();
        let block = BLOCK_BYTES[usize::from(object.is_remote())];
        let read = move |offset, len| {
            source.open().and_then(|file| file.read(offset, len)).map_err(|problem| {
                *lock(&noted.failed_read) = Some(problem);
                Error::OffsetOutOfBounds(offset)
            })
        };
        let storage = BlockCacheStorage::new(
            Arc::new(RangeRequestStorage::new(object.len(), read)),
            block,
            CACHED_BYTES / block,
        );
        let storage = Arc::new(FlatHeaps::new(Arc::new(storage)));
        let options =
            OpenOptions::default().with_chunk_cache_bytes(0).with_external_link_resolver(trouble.clone());
        let file = Hdf5File::from_storage_with_options(storage.clone(), options)
            .map_err(|error| trouble.problem(error))?;
        storage.superblock.get_or_init(|| file.superblock().clone());
        if file.superblock().eof_address > object.len() {
            return Err(Problem::damaged(format!(
                "it should have {} bytes, and has {}",
                file.superblock().eof_address,
                object.len()
            )));
        }
        Ok(Arc::new(Self { file, object, trouble }))
    }

    pub fn problem(&self, error: Error) -> Problem {
        self.trouble.problem(error)
    }

    /// The complaint about any link to another file that has been met.
    pub fn link_elsewhere(&self) -> Option<Problem> {
        let name = self.trouble.linked_file.get()?;
        Some(Problem::Unsupported(format!(
            "it links to the file '{name}', and links are not followed; give that file, or one of this file's own arrays with [[array]]"
        )))
    }
}
