//! An array as it is stored: a regular grid of chunks, from which any box of cells can be read.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use eigenstream_block::Values;

use super::codec::Codec;
use super::strided::{self, Run, c_strides, extents, index_of};
use crate::error::Problem;
use crate::format::element::Element;
use crate::storage::{Fingerprint, Object, Ranges, room};

const MAX_AXES: usize = 32;
const MAX_CELLS: u64 = 1 << 44;
const MAX_CHUNK_BYTES: u64 = 1 << 31;
/// A read of fewer bytes costs about as much as one of this many.
const READ_BYTES: u64 = 4096;
/// A checksum or a filter's header makes a chunk longer on its way than in the end.
const CODEC_SLACK: usize = 1024;

/// One chunk that has been written.
#[derive(Clone)]
pub(crate) enum Chunk {
    Stored {
        object: Arc<Object>,
        range: Range<u64>,
        /// Each set bit stands for a codec that it did not go through.
        skipped: u32,
    },
    /// Its cells, from another library.
    Given(Vec<u8>),
}

impl Chunk {
    pub fn at(object: &Arc<Object>, offset: u64, len: u64) -> Self {
        Self::Stored { object: object.clone(), range: offset..offset.saturating_add(len), skipped: 0 }
    }
}

/// Where the chunks of an array lie.
pub(crate) trait Chunks: Send + Sync {
    /// The chunk with this `number` on the grid, counted in the C order of the stored axes.
    fn find(&self, number: u64) -> Result<Option<Chunk>, Problem>;

    /// The number of chunks that it keeps track of.
    fn count(&self) -> usize;

    /// Whether they lie behind URLs.
    fn are_remote(&self) -> bool {
        false
    }

    /// Whether a chunk can be had only whole, even without a codec.
    fn are_whole(&self) -> bool {
        false
    }
}

impl Chunks for HashMap<u64, Chunk> {
    fn find(&self, number: u64) -> Result<Option<Chunk>, Problem> {
        Ok(self.get(&number).cloned())
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn are_remote(&self) -> bool {
        matches!(self.values().next(), Some(Chunk::Stored { object, .. }) if object.is_remote())
    }
}

pub(crate) struct StoredArray {
    pub element: Element,
    pub shape: Vec<u64>,
    pub chunk_shape: Vec<u64>,
    /// The bytes between neighbours along each axis, within a decoded chunk.
    pub strides: Vec<u64>,
    /// The same between the numbers of neighbouring chunks.
    pub grid_strides: Vec<u64>,
    pub chunks: Box<dyn Chunks>,
    /// In the order in which they were applied.
    pub codecs: Vec<Codec>,
    /// The stored form of each cell of a chunk that was never written.
    pub fill: Vec<u8>,
    /// What stands for the versions of the chunks, where those are files of their own.
    pub version: Option<Fingerprint>,
}

/// What the reads of one partition share.
#[derive(Default)]
pub(crate) struct Reading {
    /// The file of the last chunk, which the next one often shares.
    open: Option<(Arc<Object>, Ranges)>,
    scratch: Vec<u8>,
}

pub(super) fn product(lens: &[u64]) -> u64 {
    lens.iter().fold(1, |all, &len| all.saturating_mul(len))
}

/// The part of one chunk that a read wants.
struct Wanted {
    chunk: Option<Chunk>,
    runs: Vec<Run>,
    /// Where it starts in the decoded chunk, and in the target.
    from: u64,
    to: usize,
}

/// The bytes from the first cell of a box to the end of its last.
fn span(runs: &[Run], size: usize) -> usize {
    runs.iter().map(|run| (run.len - 1) * run.from).sum::<usize>() + size
}

impl StoredArray {
    /// An array in C order without codecs, none of whose chunks is known yet.
    pub fn new(element: Element, shape: &[u64], chunk_shape: &[u64]) -> Result<Self, Problem> {
        let nonzero = Vec::from_iter(shape.iter().map(|&len| len.max(1)));
        if shape.len() > MAX_AXES || product(&nonzero) > MAX_CELLS {
            return Err(Problem::TooLarge(format!(
                "an array has the shape {shape:?}, and the limit is {MAX_AXES} axes and 2^44 cells"
            )));
        } else if chunk_shape.len() != shape.len() || chunk_shape.contains(&0) {
            return Err(Problem::damaged("an array's chunks don't go with its shape"));
        }
        let size = element.number_type.size();
        let grid = Vec::from_iter(shape.iter().zip(chunk_shape).map(|(len, chunk)| len.div_ceil(*chunk)));
        Ok(Self {
            element,
            shape: shape.into(),
            chunk_shape: chunk_shape.into(),
            strides: c_strides(chunk_shape, size),
            grid_strides: c_strides(&grid, 1),
            chunks: Box::new(HashMap::new()),
            codecs: Vec::new(),
            fill: vec![0; size],
            version: None,
        })
    }

    /// The same, if a whole chunk may have to be held.
    pub fn chunked(element: Element, shape: &[u64], chunk_shape: &[u64]) -> Result<Self, Problem> {
        if product(chunk_shape) > MAX_CHUNK_BYTES / element.number_type.size() as u64 {
            return Err(Problem::TooLarge(format!(
                "an array has chunks of the shape {chunk_shape:?}, and the limit for one is 2 GiB"
            )));
        }
        Self::new(element, shape, chunk_shape)
    }

    /// An array that lies in one piece from `offset` on, in C order unless it has other `strides`.
    pub fn contiguous(
        element: Element,
        shape: &[u64],
        object: &Object,
        offset: u64,
        strides: Option<Vec<u64>>,
    ) -> Result<Self, Problem> {
        let mut array = Self::new(element, shape, &Vec::from_iter(shape.iter().map(|&len| len.max(1))))?;
        array.strides = strides.unwrap_or(array.strides);
        let len = array.chunk_bytes();
        if !shape.contains(&0) && offset.saturating_add(len) > object.len() {
            return Err(Problem::damaged(format!(
                "an array of the shape {shape:?} would reach beyond its end"
            )));
        }
        array.chunks = Box::new(HashMap::from([(0, Chunk::at(&object.clone().into(), offset, len))]));
        Ok(array)
    }

    /// The same array with its axes in another `order`.
    pub fn permuted(mut self, order: &[usize]) -> Self {
        for values in [&mut self.shape, &mut self.chunk_shape, &mut self.strides, &mut self.grid_strides] {
            *values = order.iter().map(|&axis| values[axis]).collect();
        }
        self
    }

    /// The same cells as one step of a new first axis.
    pub fn with_leading_axis(mut self) -> Self {
        self.strides.insert(0, self.chunk_bytes());
        self.shape.insert(0, 1);
        self.chunk_shape.insert(0, 1);
        self.grid_strides.insert(0, 0);
        self
    }

    /// Up to about `most` of its first cells.
    pub fn first_values(&self, most: u64) -> Result<Vec<f64>, Problem> {
        let mut region = vec![0..0; self.shape.len()];
        let mut left = most;
        // They stay within one chunk where that is encoded, since each has to be decoded whole.
        for axis in (0..self.shape.len()).rev() {
            region[axis].end = self.shape[axis].min(self.chunk_shape[axis]).min(left);
            left = (left / region[axis].end.max(1)).max(1);
        }
        let mut values = Vec::new();
        Values::new(&self.read_region(&region)?, self.element.number_type).widen_into(&mut values);
        Ok(values)
    }

    pub fn size(&self) -> usize {
        self.element.number_type.size()
    }

    pub fn chunk_bytes(&self) -> u64 {
        let reaches =
            self.chunk_shape.iter().zip(&self.strides).map(|(len, stride)| stride.saturating_mul(len - 1));
        reaches.fold(self.size() as u64, u64::saturating_add)
    }

    /// The cells of the chunks that were written.
    pub fn written_cells(&self) -> u64 {
        self.chunk_bytes().saturating_mul(self.chunks.count() as u64) / self.size() as u64
    }

    /// The memory that the list of its chunks takes.
    pub fn index_bytes(&self) -> u64 {
        self.chunks.count() as u64 * if self.version.is_some() { 400 } else { 100 }
    }

    /// Whether a chunk has to be decoded whole for any of its cells.
    pub fn is_encoded(&self) -> bool {
        !self.codecs.is_empty() || self.chunks.are_whole()
    }

    /// The smallest box that is read without waste.
    pub fn grain(&self) -> Vec<u64> {
        let most = |axis: usize| {
            if self.is_encoded() { u64::MAX } else { READ_BYTES.div_ceil(self.strides[axis].max(1)) }
        };
        (0..self.shape.len())
            .map(|axis| self.chunk_shape[axis].min(most(axis)).min(self.shape[axis]).max(1))
            .collect()
    }

    /// The memory that reading a box of this many `bytes` takes besides.
    pub fn reading_bytes(&self, bytes: u64) -> u64 {
        if self.is_encoded() { 2 * self.chunk_bytes() } else { self.chunk_bytes().min(2 * bytes) }
    }

    /// Where the cells lie, if they lie in one piece and in C order.
    pub fn in_one_piece(&self) -> Option<(Arc<Object>, u64)> {
        let is_plain = !self.is_encoded()
            && self.chunk_shape == self.shape
            && self.strides == c_strides(&self.shape, self.size());
        match is_plain.then(|| self.chunks.find(0).ok().flatten())?? {
            Chunk::Stored { object, range, .. } if range.end - range.start == self.chunk_bytes() => {
                Some((object, range.start))
            }
            _ => None,
        }
    }

    /// All the cells as little-endian numbers, in C order.
    pub fn read_all(&self) -> Result<Vec<u8>, Problem> {
        self.read_region(&Vec::from_iter(self.shape.iter().map(|&len| 0..len)))
    }

    /// The same of a `region`.
    pub fn read_region(&self, region: &[Range<u64>]) -> Result<Vec<u8>, Problem> {
        let shape = extents(region);
        let mut bytes = vec![0; product(&shape) as usize * self.size()];
        self.read(region, &mut bytes, &c_strides(&shape, self.size()), &mut Reading::default())?;
        self.element.decode(&mut bytes);
        Ok(bytes)
    }

    /// The cells of a chunk, which are at most `most` bytes.
    pub fn decode(&self, stored: Vec<u8>, skipped: u32, most: usize) -> Result<Vec<u8>, Problem> {
        let applied =
            self.codecs.iter().enumerate().filter(|(place, _)| skipped.unbounded_shr(*place as u32) & 1 == 0);
        applied.rev().try_fold(stored, |bytes, (_, codec)| codec.decode(bytes, most + CODEC_SLACK))
    }

    /// The part of the `region` that lies in the chunk at this `index` of the grid.
    fn wanted_of(&self, index: &[u64], region: &[Range<u64>], strides: &[u64]) -> Result<Wanted, Problem> {
        let mut number = 0;
        let mut from = 0;
        let mut to = 0;
        let mut lens = Vec::new();
        for (axis, range) in region.iter().enumerate() {
            let corner = index[axis] * self.chunk_shape[axis];
            let start = range.start.max(corner);
            number += index[axis] * self.grid_strides[axis];
            from += (start - corner) * self.strides[axis];
            to += (start - range.start) * strides[axis];
            lens.push(range.end.min(corner + self.chunk_shape[axis]) - start);
        }
        Ok(Wanted {
            chunk: self.chunks.find(number)?,
            runs: strided::runs(&lens, &self.strides, strides),
            from,
            to: to as usize,
        })
    }

    /// Copies the cells of a `region` as they are stored, into a target that has these `strides`.
    pub fn read(
        &self,
        region: &[Range<u64>],
        to: &mut [u8],
        strides: &[u64],
        reading: &mut Reading,
    ) -> Result<(), Problem> {
        if region.iter().any(Range::is_empty) {
            return Ok(());
        }
        let grid = Vec::from_iter(
            region
                .iter()
                .zip(&self.chunk_shape)
                .map(|(range, chunk)| range.start / chunk..range.end.div_ceil(*chunk)),
        );
        let counts = extents(&grid);
        let wanted = |place: u64| {
            let index = Vec::from_iter(
                index_of(place, &counts).iter().zip(&grid).map(|(at, range)| at + range.start),
            );
            self.wanted_of(&index, region, strides)
        };
        // Remote chunks are asked for some at a time. A chunk that is given is whole in memory, so it comes alone.
        let count = product(&counts);
        let together = if self.chunks.are_whole() { 1 } else { 64 };
        for first in (0..count).step_by(together) {
            let some =
                (first..count.min(first + together as u64)).map(wanted).collect::<Result<Vec<_>, _>>()?;
            let remote: Vec<_> = some.iter().filter_map(|wanted| self.remote_range(wanted)).collect();
            for (object, range) in &remote {
                object.prefetch(std::slice::from_ref(range));
            }
            let outcome = some.into_iter().try_for_each(|wanted| self.copy_chunk(wanted, to, reading));
            for (object, range) in remote {
                object.forget(&[range]);
            }
            outcome?;
        }
        Ok(())
    }

    fn remote_range(&self, wanted: &Wanted) -> Option<(Arc<Object>, Range<u64>)> {
        let Some(Chunk::Stored { object, range, .. }) = &wanted.chunk else { return None };
        let start = range.start.saturating_add(wanted.from);
        let part = start..start.saturating_add(span(&wanted.runs, self.size()) as u64);
        let range = if self.is_encoded() { range.clone() } else { part };
        let is_dense = self.is_encoded() || is_dense(&wanted.runs, self.size());
        (object.is_remote() && is_dense && range.end <= object.len()).then(|| (object.clone(), range))
    }

    fn copy_chunk(
        &self,
        wanted: Wanted,
        to: &mut [u8],
        Reading { open, scratch }: &mut Reading,
    ) -> Result<(), Problem> {
        let Wanted { chunk, runs, from, to: start } = wanted;
        let size = self.size();
        let len = self.chunk_bytes();
        let wrong_size = || Problem::damaged("a chunk does not have the size of its shape");
        let cells = match chunk {
            None => {
                let runs = Vec::from_iter(runs.iter().map(|&run| Run { from: 0, ..run }));
                strided::copy(&runs, size, &self.fill, &mut to[start..]);
                return Ok(());
            }
            Some(Chunk::Given(cells)) => cells,
            Some(Chunk::Stored { object, range, skipped }) => {
                let file = match open.take_if(|(known, _)| Arc::ptr_eq(known, &object)) {
                    Some((_, file)) => file,
                    None => object.open()?,
                };
                let file = &open.insert((object, file)).1;
                let stored = range.end - range.start;
                if self.is_encoded() {
                    self.decode(file.read(range.start, stored as usize)?, skipped, len as usize)?
                } else if stored == len {
                    return read_part(file, range.start + from, &runs, size, &mut to[start..], scratch);
                } else {
                    return Err(wrong_size());
                }
            }
        };
        if cells.len() as u64 != len {
            return Err(wrong_size());
        }
        strided::copy(&runs, size, &cells[from as usize..], &mut to[start..]);
        Ok(())
    }
}

/// Whether a box fills enough of its span for one read to fetch it.
fn is_dense(runs: &[Run], size: usize) -> bool {
    span(runs, size)
        <= (2 * size * runs.iter().map(|run| run.len).product::<usize>()).max(READ_BYTES as usize)
}

/// Reads a box that starts at `offset` of a `file`.
fn read_part(
    file: &Ranges,
    offset: u64,
    runs: &[Run],
    size: usize,
    to: &mut [u8],
    scratch: &mut Vec<u8>,
) -> Result<(), Problem> {
    match runs {
        [only] if only.from == size && only.to == size => file.read_into(offset, &mut to[..only.len * size]),
        _ if is_dense(runs, size) => {
            let stored = room(scratch, span(runs, size));
            file.read_into(offset, stored)?;
            strided::copy(runs, size, stored, to);
            Ok(())
        }
        _ => {
            let mut inner = runs.to_vec();
            let slowest =
                inner.remove((0..runs.len()).max_by_key(|&axis| runs[axis].from).expect("one cell is dense"));
            (0..slowest.len).try_for_each(|step| {
                read_part(
                    file,
                    offset + (step * slowest.from) as u64,
                    &inner,
                    size,
                    &mut to[step * slowest.to..],
                    scratch,
                )
            })
        }
    }
}
