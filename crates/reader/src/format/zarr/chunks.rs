//! Where the chunks of a Zarr array lie.

use std::collections::HashMap;
use std::sync::Arc;

use super::metadata::{Metadata, items, lengths, name_of};
use super::pipeline::Pipeline;
use super::shards::Sharding;
use crate::error::Problem;
use crate::format::array::{Chunk, StoredArray};
use crate::format::element::Element;
use crate::storage::{Fingerprint, Folder, Object};

pub(super) fn locate(folder: &Folder, metadata: &Metadata, element: Element) -> Result<StoredArray, Problem> {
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
    let steps = items(&json["codecs"]).iter().chain(items(&json["filters"])).chain([&json["compressor"]]);
    let (sharding, others): (Vec<_>, Vec<_>) = steps.partition(|step| name_of(step) == "sharding_indexed");
    let mut pipeline = Pipeline::new(others, shape.len())?;
    if json["order"] == "F" {
        pipeline.order.reverse();
    }
    let fill = metadata.fill(element.number_type)?;
    let grid = StoredArray::new(element, shape, &file_shape)?;

    let objects = folder.files()?;
    let version = version_of(folder, &objects);
    let files =
        objects.into_iter().filter_map(|object| Some((number_of(&object, folder, &grid)?, Arc::new(object))));
    let array = match sharding.first() {
        None => {
            let chunks = HashMap::from_iter(
                files.map(|(number, object)| (number, Chunk::at(&object, 0, object.len()))),
            );
            StoredArray { chunks: Box::new(chunks), ..pipeline.array(element, [shape, &file_shape], &fill)? }
        }
        Some(step) => {
            let sharding =
                Sharding { settings: step["configuration"].clone(), element, shard_shape: file_shape, fill };
            match pipeline.codecs.is_empty() && pipeline.order.is_sorted() {
                true => sharding.array(shape, files.collect())?,
                false => sharding.wrapped_array(pipeline, shape, files.collect())?,
            }
        }
    };
    Ok(StoredArray { version: Some(version), ..array })
}

/// What changes with any of some `files` below a `folder`.
pub(super) fn version_of(folder: &Folder, files: &[Object]) -> Fingerprint {
    Fingerprint::of_all(
        files
            .iter()
            .map(|file| (file.path.strip_prefix(&folder.path).unwrap_or(&file.path), file.fingerprint)),
    )
}

/// The place on the `grid` of a file with a key such as `3.0.1` or `c/3/0/1`, if it is one of the array's.
fn number_of(object: &Object, folder: &Folder, grid: &StoredArray) -> Option<u64> {
    let key = object.path.strip_prefix(&folder.path).ok()?.to_str()?.trim_start_matches('c');
    let index: Vec<u64> = key
        .split(['.', '/', '\\'])
        .skip_while(|part| part.is_empty())
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    // Version 2 calls the one chunk of a scalar `0`.
    if grid.shape.is_empty() && index == [0] {
        return Some(0);
    }
    let is_inside = |axis: usize| index[axis] < grid.shape[axis].div_ceil(grid.chunk_shape[axis]);
    (index.len() == grid.shape.len() && (0..index.len()).all(is_inside))
        .then(|| index.iter().zip(&grid.grid_strides).map(|(at, stride)| at * stride).sum())
}
