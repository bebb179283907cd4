//! Where the chunks of a Zarr array lie, and which codecs they went through.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use hdf5_reader::messages::filter_pipeline::{FILTER_FLETCHER32, FilterDescription};
use serde_json::Value;

use super::metadata::{Metadata, items, lengths, name_of};
use crate::error::Problem;
use crate::format::array::{Chunk, Chunks, Codec, StoredArray, c_strides};
use crate::format::element::Element;
use crate::format::element::swap_bytes;
use crate::storage::{Fingerprint, Folder, Object};

/// What a list of codecs does to a chunk.
struct Pipeline {
    /// The array's axes in the order in which a chunk has them.
    order: Vec<usize>,
    is_big_endian: bool,
    codecs: Vec<Codec>,
}

impl Pipeline {
    fn new<'a>(steps: impl IntoIterator<Item = &'a Value>, axes: usize) -> Result<Self, Problem> {
        let mut pipeline = Self { order: (0..axes).collect(), is_big_endian: false, codecs: Vec::new() };
        for step in steps.into_iter().filter(|step| !step.is_null()) {
            let settings = step.get("configuration").unwrap_or(step);
            match name_of(step) {
                "bytes" => pipeline.is_big_endian = settings["endian"] == "big",
                "transpose" => {
                    let order = lengths(&settings["order"])?;
                    if order.len() != axes || !(0..axes as u64).all(|axis| order.contains(&axis)) {
                        return Err(Problem::damaged("its transpose codec has no valid order"));
                    }
                    pipeline.order = order.iter().map(|&axis| pipeline.order[axis as usize]).collect();
                }
                // Rounding leaves nothing to undo, and the readers of text know how it is spelt.
                "bitround" | "vlen-utf8" => {}
                name => pipeline.codecs.push(codec(name, settings)?),
            }
        }
        Ok(pipeline)
    }
}

fn codec(name: &str, settings: &Value) -> Result<Codec, Problem> {
    Ok(match name {
        "blosc" => Codec::Blosc,
        "zstd" => Codec::Zstd,
        "gzip" => Codec::Gzip,
        "zlib" => Codec::Zlib,
        "lz4" => Codec::Lz4,
        "shuffle" => Codec::Shuffle(settings["elementsize"].as_u64().unwrap_or(4) as usize),
        "crc32c" if settings["location"] != "start" => Codec::Crc32c,
        "fletcher32" => {
            Codec::Hdf5(FilterDescription { id: FILTER_FLETCHER32, name: None, client_data: Vec::new() }, 1)
        }
        _ => {
            let name: String = name.chars().take(40).collect();
            return Err(Problem::Unsupported(format!(
                "the array went through the codec '{name}', which is not supported; write it with Blosc, zstd or gzip"
            )));
        }
    })
}

pub(super) fn locate(
    folder: &Folder,
    metadata: &Metadata,
    mut element: Element,
) -> Result<StoredArray, Problem> {
    let (json, shape) = (&metadata.json, &metadata.shape);
    if !items(&json["storage_transformers"]).is_empty() {
        return Err(Problem::Unsupported(
            "the array has a storage transformer, which is not supported".into(),
        ));
    }
    let file_shape = lengths(if metadata.is_version_2 {
        &json["chunks"]
    } else {
        &json["chunk_grid"]["configuration"]["chunk_shape"]
    })?;
    let sharding = match items(&json["codecs"]) {
        [only] if name_of(only) == "sharding_indexed" => Some(&only["configuration"]),
        _ => None,
    };
    let steps = items(&sharding.unwrap_or(json)["codecs"])
        .iter()
        .chain(items(&json["filters"]))
        .chain([&json["compressor"]]);
    let Pipeline { mut order, is_big_endian, codecs } = Pipeline::new(steps, shape.len())?;
    if json["order"] == "F" {
        order.reverse();
    }
    element.is_big_endian |= is_big_endian;

    let chunk_shape =
        sharding.map_or(Ok(file_shape.clone()), |settings| lengths(&settings["chunk_shape"]))?;
    let mut array = StoredArray::chunked(element, shape, &chunk_shape)?;
    let strides = c_strides(&Vec::from_iter(order.iter().map(|&axis| chunk_shape[axis])), array.size());
    for (&axis, stride) in order.iter().zip(strides) {
        array.strides[axis] = stride;
    }
    (array.codecs, array.fill) = (codecs, metadata.fill(element.number_type)?);
    if element.is_big_endian {
        swap_bytes(element.number_type, &mut array.fill);
    }

    let (objects, file_grid) = (folder.files()?, StoredArray::new(element, shape, &file_shape)?);
    array.version =
        Some(Fingerprint::of_all(objects.iter().map(|object| {
            (object.path.strip_prefix(&folder.path).unwrap_or(&object.path), object.fingerprint)
        })));
    let files = objects
        .into_iter()
        .filter_map(|object| Some((number_of(&object, folder, &file_grid)?, Arc::new(object))));
    array.chunks = match sharding {
        None => Box::new(HashMap::from_iter(
            files.map(|(number, object)| (number, Chunk::at(&object, 0, object.len()))),
        )),
        Some(settings) => Box::new(Shards::new(files, settings, &array, &file_grid)?),
    };
    Ok(array)
}

/// The place on the `grid` of a file with a key such as `3.0.1` or `c/3/0/1`, if it is one of the array's.
fn number_of(object: &Object, folder: &Folder, grid: &StoredArray) -> Option<u64> {
    let key = object.path.strip_prefix(&folder.path).ok()?.to_str()?.trim_start_matches('c');
    let index: Vec<u64> = key
        .split(['.', '/', '\\'])
        .skip_while(|part| part.is_empty())
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let is_inside = |axis: usize| index[axis] < grid.shape[axis].div_ceil(grid.chunk_shape[axis]);
    (index.len() == grid.shape.len() && (0..index.len()).all(is_inside))
        .then(|| index.iter().zip(&grid.grid_strides).map(|(at, stride)| at * stride).sum())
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
        let (axes, index) = (0..array.shape.len(), Pipeline::new(items(&settings["index_codecs"]), 0)?);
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
        let (steps, has_checksum) = (Vec::from_iter(axes.map(step)), !index.codecs.is_empty());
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
            (number, shard, inner) = (
                number % step,
                shard + at / count * shard_step,
                (at % count).wrapping_add(count.wrapping_mul(inner)),
            );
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
