//! A zip archive of .npy arrays: NumPy's `savez`, or a sparse matrix from SciPy's `save_npz`.

use std::io::Read;
use std::sync::Arc;

use eigenstream_block::Values;

use super::annotated::{Frames, Matrix, open_annotated};
use super::archive::{Member, members_of};
use super::array::{Content, StoredArray, Variable, choose};
use super::element::Element;
use super::npy;
use super::sparse::{Compressed, SparseMatrix, StreamedArray, open_streamed};
use super::table::{Candidate, Format, Holds, MAX_COMPRESSION, Opened};
use super::zarr::{open_zipped_zarr, root_among};
use crate::error::Problem;
use crate::options::ArrayOptions;
use crate::storage::{Object, Stream};

pub(super) fn not_a_matrix() -> Problem {
    Problem::Unsupported("this is a workbook or an archive, and holds no NumPy arrays; save the table as CSV, or the array as .npy".into())
}

pub(super) const NPZ: Format = Format::new(".npz", is_archive, open).holding(Holds::NamedArrays);

/// Spreadsheets are zip archives too, and raw values can spell the signature by chance.
fn is_archive(file: &Candidate<'_>) -> bool {
    file.head.starts_with(b"PK\x03\x04")
        && file.options.raw.is_none()
        && !["xlsx", "xlsm", "ods"].contains(&file.extension)
}

/// The arrays of an archive, by their names.
struct Arrays(Vec<(String, Member)>);

/// A member that is an array of one axis.
struct Vector {
    member: Member,
    element: Element,
    len: u64,
}

fn open(Candidate { stream, options, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let Some(object) = stream.plain_file() else {
        return Err(Problem::Unsupported("an archive keeps its index at the end, so it can't come through a pipe or gzip; give the file itself".into()));
    };
    let members = members_of(object)?;
    if let Some(root) = root_among(members.iter().map(|(path, _)| path.as_str())) {
        return open_zipped_zarr(root, members, options);
    }
    let named = |(path, member): (String, Member)| Some((path.strip_suffix(".npy")?.into(), member));
    let arrays = Arrays(members.into_iter().filter_map(named).collect());
    match ["format", "shape", "data"].iter().all(|part| arrays.get(part).is_ok()) {
        _ if arrays.0.is_empty() => Err(not_a_matrix()),
        true => arrays.open_sparse(&options.array),
        false => arrays.open_dense(&options.array),
    }
}

impl Arrays {
    fn get(&self, name: &str) -> Result<&Member, Problem> {
        let found = self.0.iter().find(|(own, _)| own == name);
        found.map(|(_, member)| member).ok_or_else(|| Problem::damaged(format!("it has no array '{name}'")))
    }

    fn vector(&self, name: &str) -> Result<Vector, Problem> {
        let member = self.get(name)?.clone();
        let npy::Header { element, shape, .. } = npy::read_header(&mut member.read()?)?;
        match shape[..] {
            [len] if len / MAX_COMPRESSION as u64 <= member.stored_len => Ok(Vector { member, element, len }),
            _ => Err(Problem::damaged("an array claims an impossible shape")),
        }
    }

    fn open_dense(&self, options: &ArrayOptions) -> Result<Opened, Problem> {
        let mut variables = Vec::new();
        for (name, member) in &self.0 {
            // The chosen member is read as a .npy file, which checks its checksum, so this only lists them.
            variables.push(match npy::read_header(&mut member.read()?) {
                Ok(header) => Variable::new(
                    name,
                    &header.shape,
                    Content::Numbers(header.element.number_type, Arc::new(|| Err(not_a_matrix()))),
                ),
                Err(Problem::Unsupported(_)) => Variable::new(name, &[], Content::Other),
                Err(problem) => return Err(problem),
            });
        }
        let chosen = self.get(&choose(&variables, options.name.as_deref())?.path)?.clone();
        npy::open(Stream::member(move || Ok(Box::new(chosen.read()?))), options)
    }

    /// The three letters of a sparse format follow the header's line, as bytes or as UTF-32.
    fn sparse_format(&self) -> Result<String, Problem> {
        let mut bytes = Vec::new();
        self.get("format")?.read()?.take(1 << 10).read_to_end(&mut bytes)?;
        let letters = bytes.rsplit(|&byte| byte == b'\n').next().into_iter().flatten();
        Ok(letters.filter(|byte| byte.is_ascii_alphabetic()).map(|&byte| char::from(byte)).collect())
    }

    fn sparse_shape(&self) -> Result<[u64; 2], Problem> {
        let vector = self.vector("shape")?;
        let mut sizes = Vec::new();
        // Only a read that reaches the end of an array checks its checksum.
        vector.values()?.take(1 << 10).read_to_end(&mut sizes)?;
        if vector.len != 2 || sizes.len() != 2 * vector.element.number_type.size() {
            return Err(Problem::Unsupported("this sparse array does not have two dimensions".into()));
        }
        vector.element.decode(&mut sizes);
        Ok([0, 1].map(|axis| Values::new(&sizes, vector.element.number_type).get(axis) as u64))
    }

    fn open_sparse(&self, options: &ArrayOptions) -> Result<Opened, Problem> {
        if options.name.is_some() {
            return Err(Problem::Unsupported(
                "this archive is one sparse matrix; leave out [[array]]".into(),
            ));
        }
        let (format, shape) = (self.sparse_format()?, self.sparse_shape()?);
        let [first, second] = match format.as_str() {
            "csr" | "csc" => ["indptr", "indices"],
            "coo" => ["row", "col"],
            _ => {
                return Err(Problem::Unsupported(format!(
                    "this sparse matrix is in the '{format}' format, which is not read; save it after .tocsr()"
                )));
            }
        };
        let vectors = [self.vector(first)?, self.vector(second)?, self.vector("data")?];
        if format == "csr" && !options.is_arranged() && vectors.iter().all(|vector| vector.element.is_plain())
        {
            return open_streamed(vectors.map(Vector::streamed), shape.into(), false);
        }
        // Inflating takes most of the time, and the values most of that.
        let [first, second, values] = vectors;
        let ((first, second), values) =
            rayon::join(|| rayon::join(|| first.stored(), || second.stored()), || values.stored());
        let arrays = [first?, second?, values?];
        let matrix = match format.as_str() {
            "csr" => SparseMatrix::by_rows(Compressed::new(arrays, shape[0])?, shape[1])?,
            "csc" => SparseMatrix::by_rows(Compressed::new(arrays, shape[1])?, shape[0])?.transposed(),
            _ => SparseMatrix::from_coordinates(arrays, shape)?,
        };
        open_annotated(Matrix::Sparse(matrix), Frames::default(), options)
    }
}

impl Vector {
    fn values(&self) -> Result<Box<dyn Read + Send>, Problem> {
        let mut reader = self.member.read()?;
        npy::read_header(&mut reader)?;
        Ok(Box::new(reader))
    }

    fn streamed(self) -> StreamedArray {
        StreamedArray {
            number_type: self.element.number_type,
            len: self.len,
            open: Box::new(move || self.values()),
        }
    }

    /// The values in a form that can be read in any order: in place, or as a copy in a temporary file.
    fn stored(self) -> Result<StoredArray, Problem> {
        let (object, offset) = match self.member.in_place()? {
            Some(object) => (object, npy::read_header(&mut self.member.read()?)?.offset),
            None => (Object::copy_of(&mut self.values()?)?, 0),
        };
        StoredArray::contiguous(self.element, &[self.len], &object, offset, None)
    }
}
