//! Reading a file that may be a model or a state.

use std::path::Path;

use crate::error::Result;
use crate::files::is_state;
use crate::model::Model;
use crate::runtime::Runtime;
use crate::state::State;

/// A file that is either a model or a state.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Stored {
    Model(Box<Model>),
    State(Box<State>),
}

impl Stored {
    /// Reads whichever `path` is.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), None)
    }

    /// The same, unless that would take more memory than a `runtime` has.
    pub fn load_within(path: impl AsRef<Path>, runtime: &Runtime) -> Result<Self> {
        Self::read(path.as_ref(), Some(runtime))
    }

    fn read(path: &Path, runtime: Option<&Runtime>) -> Result<Self> {
        Ok(if is_state(path) {
            Self::State(State::read(path, runtime)?.into())
        } else {
            Self::Model(Model::read(path, runtime)?.into())
        })
    }
}
