//! What stands in for the remote stores in a build without the `remote` feature. Any URL is an error.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::object::Object;
use super::url::shown;
use crate::error::{Problem, ReadError};

/// No session can be made, so none of its methods can be called.
pub(crate) enum Session {}

impl Session {
    pub fn new() -> Result<Arc<Self>, Problem> {
        Err(Problem::Unsupported("URLs need the cargo feature `remote`, which this build lacks".into()))
    }

    pub fn find(&self, _: &Path) -> Result<Object, Problem> {
        match *self {}
    }

    pub fn list(
        &self,
        _: &str,
        _: &[String],
        _: usize,
    ) -> Result<Vec<Result<Vec<Object>, Problem>>, Problem> {
        match *self {}
    }

    pub fn fit_into(&self, _: u64) -> u64 {
        match *self {}
    }

    pub fn prefetches_with_room(&self) -> Option<u64> {
        match *self {}
    }
}

/// It would write objects, but can't be made in this build.
#[derive(Debug)]
pub enum Uploader {}

#[allow(missing_docs)]
impl Uploader {
    pub fn new(url: &Path) -> Result<Self, ReadError> {
        Session::new()
            .map(|session| match *session {})
            .map_err(|problem| problem.in_file(shown(url).display()))
    }

    pub fn list(&self, _: &Path) -> Result<Vec<PathBuf>, ReadError> {
        match *self {}
    }

    pub fn remove(&self, _: &Path) -> Result<(), ReadError> {
        match *self {}
    }

    pub fn upload(&self, _: &Path, _: &Path) -> Result<(), ReadError> {
        match *self {}
    }
}
