//! A temporary file without a name, which goes with the process however that ends.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::object::read_exact_at;
use super::window::{Mapped, Window};
use crate::error::Problem;

/// Bytes that one thread appends, and that any may then read.
#[derive(Debug)]
pub struct Scratch {
    file: File,
    len: u64,
}

impl Scratch {
    /// An empty file in `folder`.
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, len: 0 })
    }

    /// Adds `bytes`, and returns their offset.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.file.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(self.len - bytes.len() as u64)
    }

    /// Fills `to` from `offset`.
    pub fn read_into(&self, offset: u64, to: &mut [u8]) -> io::Result<()> {
        read_exact_at(&self.file, to, offset)
    }

    /// Shows `visit` the `len` bytes from `offset` without copying them. They are aligned as the offset is.
    pub fn with_bytes<T>(&self, offset: u64, len: usize, visit: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let read = || -> Result<T, Problem> {
            let window = Window::Mapped(Mapped::new(&self.file, offset, len)?);
            let result = visit(&window);
            window.verify().map(|()| result)
        };
        read().map_err(io::Error::other)
    }
}
