//! The members of a zip archive, which are read where they lie.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::table::MAX_COMPRESSION;
use crate::error::Problem;
use crate::storage::{Object, write_all_at};

/// Where one file lies in the archive.
#[derive(Clone)]
pub(super) struct Member {
    archive: Arc<Object>,
    start: u64,
    pub stored_len: u64,
    len: u64,
    compression: CompressionMethod,
    checksum: u32,
}

/// Fails at the end of a member whose bytes are not those that were written.
pub(super) struct Checked {
    reader: flate2::CrcReader<Box<dyn Read + Send>>,
    checksum: u32,
}

fn failed_checksum() -> io::Error {
    io::Error::other("an array fails its checksum")
}

impl Read for Checked {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        match self.reader.read(to)? {
            0 if !to.is_empty() && self.reader.crc().sum() != self.checksum => Err(failed_checksum()),
            count => Ok(count),
        }
    }
}

impl Member {
    pub fn read(&self) -> Result<Checked, Problem> {
        let stored = self.archive.open()?.reader(self.start..self.start.saturating_add(self.stored_len));
        let reader: Box<dyn Read + Send> = match self.compression {
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => {
                Box::new(flate2::bufread::DeflateDecoder::new(BufReader::with_capacity(1 << 16, stored)))
            }
            _ => {
                return Err(Problem::Unsupported(
                    "the archive has another compression than deflate; unpack it".into(),
                ));
            }
        };
        Ok(Checked { reader: flate2::CrcReader::new(reader), checksum: self.checksum })
    }

    /// Its bytes where they lie in the archive, once they have passed their checksum; nothing if they are
    /// deflated or remote, and so had better be copied.
    pub fn in_place(&self) -> Result<Option<Object>, Problem> {
        const SUMMED_BYTES: u64 = 8 << 20;
        if self.compression != CompressionMethod::STORE || self.archive.is_remote() {
            return Ok(None);
        }
        let end = self.start.saturating_add(self.stored_len).min(self.archive.len());
        let sum_from = |start: u64| {
            let mut reader =
                flate2::CrcReader::new(self.archive.open()?.reader(start..end.min(start + SUMMED_BYTES)));
            io::copy(&mut BufReader::with_capacity(1 << 17, &mut reader), &mut io::sink())?;
            let mut sum = flate2::Crc::new();
            sum.combine(reader.crc());
            Ok::<_, Problem>(sum)
        };
        let starts = Vec::from_iter((self.start..end).step_by(SUMMED_BYTES as usize));
        let mut whole = flate2::Crc::new();
        for sum in starts.into_par_iter().map(sum_from).collect::<Vec<_>>() {
            whole.combine(&sum?);
        }
        if whole.sum() != self.checksum {
            return Err(failed_checksum().into());
        }
        Ok(Some(Object::part_of(&self.archive, PathBuf::new(), self.start, self.stored_len, &self.archive)))
    }

    /// Writes its bytes into a `file`, from an offset on.
    fn copy_to(&self, file: &File, start: u64) -> Result<(), Problem> {
        let mut reader = self.read()?;
        let mut buffer = vec![0; 1 << 16];
        let mut copied = 0;
        loop {
            match reader.read(&mut buffer)? {
                0 if copied == self.len => return Ok(()),
                count if count == 0 || copied + count as u64 > self.len => {
                    return Err(Problem::damaged(
                        "a file in the archive does not have the size that it states",
                    ));
                }
                count => {
                    write_all_at(file, &buffer[..count], start + copied)?;
                    copied += count as u64;
                }
            }
        }
    }
}

/// The files in an `archive` with their paths, in its order.
pub(super) fn members_of(archive: &Object) -> Result<Vec<(String, Member)>, Problem> {
    let failed = |error| match error {
        ZipError::Io(error) => Problem::from(error),
        other => Problem::damaged(other),
    };
    let mut zip =
        ZipArchive::new(BufReader::new(archive.open()?.reader(0..archive.len()))).map_err(failed)?;
    let archive = Arc::new(archive.clone());
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index).map_err(failed)?;
        let member = Member {
            archive: archive.clone(),
            start: entry.data_start().unwrap_or(u64::MAX),
            stored_len: entry.compressed_size(),
            len: entry.size(),
            compression: entry.compression(),
            checksum: entry.crc32(),
        };
        members.extend((!entry.is_dir()).then(|| (String::from_utf8_lossy(entry.name_raw()).into(), member)));
    }
    Ok(members)
}

/// The `members` as files that can be read at any offset. Those that are deflated are first copied to a temporary file.
pub(super) fn unpacked(members: Vec<(String, Member)>) -> Result<BTreeMap<PathBuf, Object>, Problem> {
    let (stored, deflated): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|(_, member)| member.compression == CompressionMethod::STORE);
    let mut files = BTreeMap::new();
    for (path, Member { archive, start, stored_len, .. }) in stored {
        files
            .insert(path.clone().into(), Object::part_of(&archive, path.into(), start, stored_len, &archive));
    }
    if let Some((_, Member { archive, .. })) = deflated.first() {
        let next_start = |end: &mut u64, (_, member): &(String, Member)| {
            // A false size is found out below, and must not make a huge file first.
            let len =
                member.len.min(member.stored_len.min(archive.len()).saturating_mul(MAX_COMPRESSION as u64));
            Some(std::mem::replace(end, end.saturating_add(len)))
        };
        let file = tempfile::tempfile()?;
        let starts = Vec::from_iter(deflated.iter().scan(0, next_start));
        deflated
            .par_iter()
            .zip(&starts)
            .try_for_each(|((_, member), &start)| member.copy_to(&file, start))?;
        let copy = Arc::new(Object::unnamed(file)?);
        for ((path, member), start) in deflated.iter().zip(starts) {
            files.insert(path.into(), Object::part_of(&copy, path.into(), start, member.len, archive));
        }
    }
    Ok(files)
}
