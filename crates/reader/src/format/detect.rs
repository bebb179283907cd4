//! Choosing the format of a file. Its first bytes decide, and its extension only where there is no signature.

use std::path::Path;

use super::genotypes::{GENOTYPES, OTHER_GENOTYPES};
use super::hdf5::{HDF5, MATLAB_5};
use super::ipc::ARROW;
use super::json_lines::JSON_LINES;
use super::market::MATRIX_MARKET;
use super::matrix;
use super::netcdf::NETCDF;
use super::npy::NPY;
use super::npz::{self, NPZ};
use super::parquet::PARQUET;
use super::safetensors::SAFETENSORS;
use super::table::Surroundings;
use super::table::{Candidate, Format, Holds, Opened};
use super::text::{is_libsvm, not_text, open_delimited, open_libsvm};
use super::transposed::with_array_options;
use super::vectors::VECTORS;
use crate::error::Problem;
use crate::options::OpenOptions;
use crate::storage::{Object, Stream};

/// The formats, in the order in which they are tried. Any other file is taken for delimited or libsvm text.
pub(crate) const FORMATS: &[Format] = &[
    NPY,
    PARQUET,
    VECTORS,
    ARROW,
    NPZ,
    NETCDF,
    SAFETENSORS,
    GENOTYPES,
    OTHER_GENOTYPES,
    MATRIX_MARKET,
    JSON_LINES,
    MATLAB_5,
    HDF5,
];

const HEAD_BYTES: usize = 8;

/// Opens `stream` as one of the formats, as raw binary or as text.
pub(crate) fn open_table(
    mut stream: Stream,
    path: &Path,
    companions: &[Object],
    options: &OpenOptions,
    surroundings: &dyn Surroundings,
) -> Result<Opened, Problem> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let plain_name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    // Raw values can spell a short signature by chance, so they are inflated only if their name says so.
    if options.raw.is_none() || plain_name != name {
        stream = stream.inflated()?;
    }
    let head = stream.head(HEAD_BYTES)?;
    refuse_other_codecs(&head)?;
    let extension = plain_name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let file = Candidate { stream, path, head, extension, options, companions, surroundings };
    match (FORMATS.iter().find(|format| (format.recognises)(&file)), options.raw) {
        (Some(Format { name, .. }), Some(_)) => Err(Problem::Unsupported(format!(
            "this is a {name} file, which states its own type and shape; leave out [[raw]]"
        ))),
        (Some(Format { holds: Holds::OneArray, name, .. }), None) if options.array.name.is_some() => Err(
            Problem::Unsupported(format!("a {name} file has one array without a name; leave out [[array]]")),
        ),
        (Some(format), None) if format.holds != Holds::Table => (format.open)(file),
        (Some(format), None) => with_array_options((format.open)(file)?, &options.array),
        (None, Some(layout)) => with_array_options(matrix::open_raw(file.stream, layout)?, &options.array),
        (None, None) => with_array_options(open_as_text(file)?, &options.array),
    }
}

fn refuse_other_codecs(head: &[u8]) -> Result<(), Problem> {
    let (codec, tool) = match head {
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&'] | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => {
            ("bzip2", "bzcat")
        }
        _ if head.starts_with(b"\xfd7zXZ\0") => ("xz", "xzcat"),
        _ => return Ok(()),
    };
    Err(Problem::Unsupported(format!(
        "it is compressed with {codec}, and only gzip and zstd are read; unpack it, or pipe it in through {tool}"
    )))
}

/// Opens a file of no binary format, unless something shows that it is not text either.
fn open_as_text(
    Candidate { stream, head, extension, options, .. }: Candidate<'_>,
) -> Result<Opened, Problem> {
    if head.starts_with(b"PARE") && head.iter().any(|byte| !byte.is_ascii_graphic()) {
        return Err(Problem::Unsupported("encrypted Parquet is not supported".into()));
    } else if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(npz::not_a_matrix());
    } else if head.starts_with(b"\x0e\x03\x13\x01") || (head.starts_with(b"GRIB") && head[4..].contains(&0)) {
        return Err(Problem::Unsupported("HDF4 and GRIB are not read; convert the file to NetCDF".into()));
    } else if [
        "parquet",
        "pq",
        "npy",
        "npz",
        "arrow",
        "arrows",
        "feather",
        "ipc",
        "nc",
        "nc4",
        "h5ad",
        "h5mu",
        "loom",
        "safetensors",
    ]
    .contains(&extension)
    {
        return Err(Problem::damaged(format!("it does not start as a .{extension} file does")));
    } else if extension == "bin" || (extension == "raw" && !head.starts_with(b"FID")) {
        return Err(not_text());
    }
    let options = &options.text;

    if ["libsvm", "svm", "svmlight"].contains(&extension)
        || (options.delimiter.is_none() && is_libsvm(&stream, options)?)
    {
        open_libsvm(stream, options)
    } else if options.width.is_some() {
        Err(Problem::Unsupported("[[width]] needs [[raw]], unless the input is libsvm text".into()))
    } else {
        open_delimited(stream, options)
    }
}
