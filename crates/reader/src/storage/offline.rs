//! What stands in for the remote stores in a build without the `remote` feature. Any URL is an error.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fingerprint::Fingerprint;
use super::held::HeldUpload;
use super::object::{Level, Object};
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

    pub fn list_levels(&self, _: &str, _: &[String]) -> Result<Vec<Level>, Problem> {
        match *self {}
    }

    pub fn find_all<'a>(&self, _: impl Iterator<Item = &'a Path>) -> Vec<Result<Object, Problem>> {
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

    pub fn list(&self, _: &Path) -> Result<Vec<(PathBuf, Fingerprint)>, ReadError> {
        match *self {}
    }

    pub fn remove(&self, _: &Path) -> Result<(), ReadError> {
        match *self {}
    }

    pub fn read(&self, _: &Path) -> Result<Vec<u8>, ReadError> {
        match *self {}
    }

    pub fn write(&self, _: &Path, _: Vec<u8>) -> Result<(), ReadError> {
        match *self {}
    }

    pub fn start(&self, _: &Path) -> Result<Upload, ReadError> {
        match *self {}
    }

    pub fn complete(&self, _: &Path, _: &HeldUpload) -> Result<(), ReadError> {
        match *self {}
    }

    pub fn abort(&self, _: &Path, _: &HeldUpload) {
        match *self {}
    }
}

/// It would be an object that is being written.
#[derive(Debug)]
pub enum Upload {}

#[allow(missing_docs)]
impl Upload {
    pub const BYTES: u64 = 0;

    pub fn overwrite_start(&mut self, _: &[u8]) {
        match *self {}
    }

    pub fn hold(self) -> Result<HeldUpload, Problem> {
        match self {}
    }

    pub fn finish(self) -> Result<(), Problem> {
        match self {}
    }
}

impl std::io::Write for Upload {
    fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
        match *self {}
    }

    fn flush(&mut self) -> std::io::Result<()> {
        match *self {}
    }
}
