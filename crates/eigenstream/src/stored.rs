//! Reading a file that may be a model or a state.

use std::path::Path;

use crate::error::Result;
use crate::files::is_state;
use crate::model::Model;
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
        let path = path.as_ref();
        Ok(if is_state(path) {
            Self::State(State::load(path)?.into())
        } else {
            Self::Model(Model::load(path)?.into())
        })
    }
}
