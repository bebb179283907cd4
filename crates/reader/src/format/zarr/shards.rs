//! Zarr's shards: files that each hold many chunks.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::metadata::{items, lengths};
use super::pipeline::Pipeline;
use crate::error::Problem;
use crate::format::array::{Chunk, Chunks, Codec, StoredArray};
use crate::format::element::Element;
use crate::storage::Object;

/// How an array is cut into shards.
#[derive(Clone)]
pub(super) struct Sharding {
    pub settings: Value,
    pub element: Element,
    pub shard_shape: Vec<u64>,
    pub fill: Vec<u8>,
}

impl Sharding {
    /// The array of this `shape` in some numbered `files`, whose chunks are read where they lie.
    pub fn array(&self, shape: &[u64], files: HashMap<u64, Arc<Object>>) -> Result<StoredArray, Problem> {
        let chunk_shape = lengths(&self.settings["chunk_shape"])?;
        let grid = StoredArray::new(self.element, shape, &self.shard_shape)?;
        let inner = Pipeline::new(items(&self.settings["codecs"]), shape.len())?;
        let mut array = inner.array(self.element, [shape, &chunk_shape], &self.fill)?;
        array.chunks = Box::new(Shards::new(files.into_iter(), &self.settings, &array, &grid)?);
        Ok(array)
    }

    /// The same where each shard went through an `outer` pipeline as a whole, which makes it one chunk.
    pub fn wrapped_array(
        mut self,
        mut outer: Pipeline,
        shape: &[u64],
        files: HashMap<u64, Arc<Object>>,
    ) -> Result<StoredArray, Problem> {
        let codecs = std::mem::take(&mut outer.codecs);
        let order = outer.order.clone();
        let mut array = outer.array(self.element, [shape, &self.shard_shape], &self.fill)?;
        self.shard_shape = order.iter().map(|&axis| self.shard_shape[axis]).collect();
        // At worst each cell is a chunk, with an entry in the index and the headers of its codecs.
        let chunks = array.chunk_bytes() / self.array(&self.shard_shape, HashMap::new())?.chunk_bytes();
        let most_bytes = (2 * array.chunk_bytes() + 256 * chunks + 1024) as usize;
        array.chunks = Box::new(WrappedShards { sharding: self, files, codecs, most_bytes });
        Ok(array)
    }
}

struct WrappedShards {
    sharding: Sharding,
    files: HashMap<u64, Arc<Object>>,
    codecs: Vec<Codec>,
    most_bytes: usize,
}

impl Chunks for WrappedShards {
    fn find(&self, number: u64) -> Result<Option<Chunk>, Problem> {
        let Some(file) = self.files.get(&number) else { return Ok(None) };
        let stored = file.open()?.read(0, file.len() as usize)?;
        let shard =
            self.codecs.iter().rev().try_fold(stored, |bytes, codec| codec.decode(bytes, self.most_bytes))?;
        let only = HashMap::from([(0, Arc::new(Object::in_memory(shard.into())))]);
        Ok(Some(Chunk::Given(self.sharding.array(&self.sharding.shard_shape, only)?.read_all()?)))
    }

    fn count(&self) -> usize {
        self.files.len()
    }

    fn are_whole(&self) -> bool {
        true
    }
}

/// Files that each hold a box of chunks, with an index of them.
struct Shards {
    files: HashMap<u64, (Arc<Object>, OnceLock<Vec<u8>>)>,
    /// For each axis: the step between the numbers of chunks, the chunks in a shard, and the step between those of shards.
    steps: Vec<[u64; 3]>,
    index_bytes: u64,
    has_checksum: bool,
    is_index_first: bool,
}

impl Shards {
    fn new(
        files: impl Iterator<Item = (u64, Arc<Object>)>,
        settings: &Value,
        array: &StoredArray,
        file_grid: &StoredArray,
    ) -> Result<Self, Problem> {
        let axes = 0..array.shape.len();
        let index = Pipeline::new(items(&settings["index_codecs"]), 0)?;
        if index.is_big_endian || !matches!(index.codecs[..], [] | [Codec::Crc32c]) {
            return Err(Problem::Unsupported(
                "the index of its shards has codecs that are not supported".into(),
            ));
        } else if !axes
            .clone()
            .all(|axis| file_grid.chunk_shape[axis].is_multiple_of(array.chunk_shape[axis]))
        {
            return Err(Problem::damaged("its shards are not whole chunks"));
        }
        let step = |axis: usize| {
            [
                array.grid_strides[axis],
                file_grid.chunk_shape[axis] / array.chunk_shape[axis],
                file_grid.grid_strides[axis],
            ]
        };
        let steps = Vec::from_iter(axes.map(step));
        let has_checksum = !index.codecs.is_empty();
        Ok(Self {
            files: files.map(|(number, object)| (number, (object, OnceLock::new()))).collect(),
            index_bytes: steps
                .iter()
                .fold(16, |bytes: u64, [_, count, _]| bytes.saturating_mul(*count))
                .saturating_add(4 * u64::from(has_checksum)),
            steps,
            has_checksum,
            is_index_first: settings["index_location"] == "start",
        })
    }

    fn read_index(&self, object: &Object) -> Result<Vec<u8>, Problem> {
        let start = if self.is_index_first { 0 } else { object.len().saturating_sub(self.index_bytes) };
        let index = object.open()?.read(start, self.index_bytes as usize)?;
        if self.has_checksum { Codec::Crc32c.decode(index, usize::MAX) } else { Ok(index) }
    }
}

impl Chunks for Shards {
    fn find(&self, mut number: u64) -> Result<Option<Chunk>, Problem> {
        let (mut shard, mut inner) = (0, 0);
        for [step, count, shard_step] in &self.steps {
            let at = number / step;
            number %= step;
            shard += at / count * shard_step;
            inner = (at % count).wrapping_add(count.wrapping_mul(inner));
        }
        let Some((object, index)) = self.files.get(&shard) else { return Ok(None) };
        if index.get().is_none() {
            let _ = index.set(self.read_index(object)?);
        }
        let entry = &index.get().expect("it was just read").as_chunks::<8>().0[2 * inner as usize..];
        let [offset, len] = [entry[0], entry[1]].map(u64::from_le_bytes);
        Ok((offset != u64::MAX || len != u64::MAX).then(|| Chunk::at(object, offset, len)))
    }

    fn are_remote(&self) -> bool {
        self.files.values().next().is_some_and(|(object, _)| object.is_remote())
    }

    /// An index counts as the chunk files that take as much memory.
    fn count(&self) -> usize {
        self.files.len().saturating_mul(1 + (self.index_bytes.min(1 << 32) / 400) as usize)
    }
}
