//! A zip archive of .npy arrays: NumPy's `savez`, or a sparse matrix from SciPy's `save_npz`.

use std::io::{self, BufReader, Read};

use eigenstream_block::Values;
use zip::{CompressionMethod, ZipArchive};

use super::array::{Content, Variable, choose};
use super::npy;
use super::sparse::{StreamedArray, open_streamed};
use super::table::{Candidate, Format, Holds, MAX_COMPRESSION, Opened};
use super::transposed::with_array_options;
use crate::error::Problem;
use crate::options::ArrayOptions;
use crate::storage::{Object, Stream};
use std::sync::Arc;

/// Where an array lies in the archive.
#[derive(Clone)]
struct Member {
    object: Object,
    start: u64,
    stored_len: u64,
    is_deflated: bool,
    checksum: u32,
}

/// Fails at the end of a member whose bytes are not those that were written.
struct Checked {
    reader: flate2::CrcReader<Box<dyn Read + Send>>,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        match self.reader.read(to)? {
            0 if !to.is_empty() && self.reader.crc().sum() != self.checksum => {
                Err(io::Error::other("an array fails its checksum"))
            }
            count => Ok(count),
        }
    }
}

impl Member {
    fn read(&self) -> Result<Checked, Problem> {
        let stored = self.object.open()?.reader(self.start..self.start.saturating_add(self.stored_len));
        let reader: Box<dyn Read + Send> = match self.is_deflated {
            true => Box::new(flate2::bufread::DeflateDecoder::new(BufReader::with_capacity(1 << 16, stored))),
            false => Box::new(stored),
        };
        Ok(Checked { reader: flate2::CrcReader::new(reader), checksum: self.checksum })
    }

    fn into_array(self) -> Result<StreamedArray, Problem> {
        let npy::Header { element, shape, .. } = npy::read_header(&mut self.read()?)?;
        let len = shape.first().copied().unwrap_or(0);
        if element.is_big_endian {
            return Err(Problem::Unsupported(
                "big-endian arrays in an archive are not supported; convert them with astype".into(),
            ));
        } else if shape.len() != 1 || len / MAX_COMPRESSION as u64 > self.stored_len {
            return Err(Problem::damaged("an array claims an impossible shape"));
        }
        let open = move || {
            let mut reader = self.read()?;
            npy::read_header(&mut reader)?;
            Ok(Box::new(reader) as Box<dyn Read + Send>)
        };
        Ok(StreamedArray { number_type: element.number_type, len, open: Box::new(open) })
    }
}

pub(super) fn not_a_matrix() -> Problem {
    Problem::Unsupported("this is a workbook or an archive, and holds no NumPy arrays; save the table as CSV, or the array as .npy".into())
}

pub(super) const NPZ: Format =
    Format::new(".npz", is_archive, |file| open(&file.stream, &file.options.array))
        .holding(Holds::NamedArrays);

/// Spreadsheets are zip archives too, and raw values can spell the signature by chance.
fn is_archive(file: &Candidate<'_>) -> bool {
    file.head.starts_with(b"PK\x03\x04")
        && file.options.raw.is_none()
        && !["xlsx", "xlsm", "ods"].contains(&file.extension)
}

fn open(stream: &Stream, options: &ArrayOptions) -> Result<Opened, Problem> {
    let Some(object) = stream.plain_file() else {
        return Err(Problem::Unsupported("an archive keeps its index at the end, so it can't come through a pipe or gzip; give the file itself".into()));
    };
    let failed = |error: zip::result::ZipError| match error {
        zip::result::ZipError::Io(error) => Problem::from(error),
        zip::result::ZipError::FileNotFound => not_a_matrix(),
        other => Problem::damaged(other),
    };
    let mut archive =
        ZipArchive::new(BufReader::new(object.open()?.reader(0..object.len()))).map_err(failed)?;
    let names: Vec<String> =
        archive.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.into())).collect();
    let mut member = |name: &str| {
        let index = archive.index_for_name(&format!("{name}.npy")).ok_or_else(not_a_matrix)?;
        let entry = archive.by_index_raw(index).map_err(failed)?;
        let is_deflated = entry.compression() == CompressionMethod::DEFLATE;
        if !is_deflated && entry.compression() != CompressionMethod::STORE {
            return Err(Problem::Unsupported(
                "the archive has a compression that NumPy does not write".into(),
            ));
        }
        let start = entry.data_start().unwrap_or(u64::MAX);
        Ok(Member {
            object: object.clone(),
            start,
            stored_len: entry.compressed_size(),
            is_deflated,
            checksum: entry.crc32(),
        })
    };
    match ["format", "shape", "data"].iter().all(|part| names.iter().any(|name| name == part)) {
        _ if names.is_empty() => Err(not_a_matrix()),
        true => with_array_options(open_sparse(member)?, options),
        false => open_dense(&names, &mut member, options),
    }
}

fn open_dense(
    names: &[String],
    mut member: impl FnMut(&str) -> Result<Member, Problem>,
    options: &ArrayOptions,
) -> Result<Opened, Problem> {
    let mut variables = Vec::new();
    for name in names {
        // The chosen member is read as a .npy file, which checks its checksum, so this only lists them.
        variables.push(match npy::read_header(&mut member(name)?.read()?) {
            Ok(header) => Variable::new(
                name,
                &header.shape,
                Content::Numbers(header.element.number_type, Arc::new(|| Err(not_a_matrix()))),
            ),
            Err(Problem::Unsupported(_)) => Variable::new(name, &[], Content::Other),
            Err(problem) => return Err(problem),
        });
    }
    let chosen = member(&choose(&variables, options.name.as_deref())?.path)?;
    npy::open(Stream::member(move || Ok(Box::new(chosen.read()?))), options)
}

fn open_sparse(mut member: impl FnMut(&str) -> Result<Member, Problem>) -> Result<Opened, Problem> {
    let mut format = Vec::new();
    member("format")?.read()?.take(1 << 10).read_to_end(&mut format)?;
    // Its three letters follow the header's line, as bytes or as UTF-32.
    let format: String = format
        .rsplit(|&byte| byte == b'\n')
        .next()
        .into_iter()
        .flatten()
        .filter(|byte| byte.is_ascii_alphabetic())
        .map(|&byte| char::from(byte))
        .collect();
    if format != "csr" {
        return Err(Problem::Unsupported(format!(
            "this sparse matrix is in the '{format}' format, which does not keep rows together; save it after .tocsr()"
        )));
    }
    let (shape, mut sizes) = (member("shape")?.into_array()?, Vec::new());
    // Only a read that reaches the end of an array checks its checksum.
    (shape.open)()?.take(1 << 10).read_to_end(&mut sizes)?;
    if shape.len != 2 || sizes.len() != 2 * shape.number_type.size() {
        return Err(Problem::Unsupported("this sparse array does not have two dimensions".into()));
    }
    let sizes = Values::new(&sizes, shape.number_type);
    let arrays =
        [member("indptr")?.into_array()?, member("indices")?.into_array()?, member("data")?.into_array()?];
    open_streamed(arrays, (sizes.get(0) as u64, sizes.get(1) as u64), false)
}
