//! An output that appears whole or not at all, on a disk or in a bucket.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use eigenstream_reader::{ReadError, Upload, Uploader, is_url, shown};

use super::staged::StagedFile;
use crate::error::{Error, Result};

/// Dropped unfinished, it leaves the old file as it was.
#[derive(Debug)]
pub(crate) enum OutputFile {
    Local(StagedFile),
    Remote(Upload, PathBuf),
}

impl OutputFile {
    /// Prepares to write `path`.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if is_url(path) {
            Self::upload(&Uploader::new(path)?, path)
        } else {
            StagedFile::create(path).map(Self::Local)
        }
    }

    pub fn upload(uploader: &Uploader, url: &Path) -> Result<Self> {
        Ok(Self::Remote(uploader.start(url)?, shown(url)))
    }

    /// Writes `bytes` as the whole file, and puts it in place.
    pub fn finish_with(mut self, bytes: &[u8]) -> Result<()> {
        let written = self.write_all(bytes);
        written.map_err(Error::io(match &self {
            Self::Local(file) => file.path(),
            Self::Remote(_, url) => url,
        }))?;
        self.finish()
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Local(file) => file.finish(),
            Self::Remote(upload, url) => Ok(upload
                .finish()
                .map_err(|problem| ReadError { file: Some(url.display().to_string()), problem })?),
        }
    }

    pub fn overwrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Local(file) => return file.overwrite_start(bytes),
            Self::Remote(upload, _) => upload.overwrite_start(bytes),
        }
        Ok(())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Local(file) => file.write(bytes),
            Self::Remote(upload, _) => upload.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
