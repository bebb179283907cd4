//! Where the values of an HDF5 dataset lie, and which filters they went through.

use std::collections::HashMap;

use eigenstream_block::NumberType;
use hdf5_reader::Dataset;
use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::error::Error;
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};

use super::file::{Container, in_other_files};
use crate::error::Problem;
use crate::format::array::{Chunk, Codec, MAX_TEXT_BYTES, StoredArray};
use crate::format::element::Element;
use crate::storage::Object;

fn codec(filter: &FilterDescription, size: usize) -> Result<Codec, Problem> {
    Ok(match filter.id {
        1 => Codec::Zlib,
        2 => Codec::Shuffle(filter.client_data.first().map_or(size, |&stated| stated as usize)),
        // Fletcher's checksum, szip, n-bit and scale-offset.
        3..=6 => Codec::Hdf5(filter.clone(), size),
        32000 => Codec::Lzf,
        32001 => Codec::Blosc,
        32015 => Codec::Zstd,
        id => {
            let name = filter
                .name
                .as_deref()
                .map(|name| format!(" ({})", name.chars().take(40).collect::<String>()))
                .unwrap_or_default();
            return Err(Problem::Unsupported(format!(
                "the array went through the HDF5 filter {id}{name}, which is not supported; repack it with gzip"
            )));
        }
    })
}

/// All cells of a dataset as they are stored, whatever their type.
pub(super) fn read_bytes(container: &Container, dataset: &Dataset) -> Result<Vec<u8>, Problem> {
    let size = dataset.raw_element_size().map_err(|error| container.problem(error))? as u64;
    let array = locate(container, dataset, Element::little_endian(NumberType::U8), Some(size))?;
    if array.shape.iter().product::<u64>() > MAX_TEXT_BYTES {
        return Err(Problem::TooLarge(format!("'{}' has over 1 GiB of text or records", dataset.name())));
    }
    array.read_all()
}

/// With a `count`, each cell is so many elements, along a further axis.
pub(super) fn locate(
    container: &Container,
    dataset: &Dataset,
    element: Element,
    count: Option<u64>,
) -> Result<StoredArray, Problem> {
    let header =
        container.file.get_or_parse_header(dataset.address()).map_err(|error| container.problem(error))?;
    let mut layout = None;
    let mut filters = &[][..];
    for message in &header.messages {
        match message {
            HdfMessage::DataLayout(message) => layout = Some(&message.layout),
            HdfMessage::FilterPipeline(message) => filters = &message.filters,
            HdfMessage::ExternalFiles(_) => return Err(in_other_files()),
            _ => {}
        }
    }
    let superblock = container.file.superblock();
    let size = element.number_type.size();
    let shape = &Vec::from_iter(dataset.shape().iter().copied().chain(count));
    let is_unwritten = |address: &u64| Cursor::is_undefined_offset(*address, superblock.offset_size);
    let in_file = |address: u64| address.saturating_add(superblock.base_address);
    let mut array = match layout.ok_or_else(|| Problem::damaged("a dataset has no layout"))? {
        DataLayout::Compact { data } => {
            StoredArray::contiguous(element, shape, &Object::in_memory(data.clone().into()), 0, None)?
        }
        DataLayout::Contiguous { address, .. } | DataLayout::Chunked { address, .. }
            if is_unwritten(address) =>
        {
            StoredArray::new(element, shape, &Vec::from_iter(shape.iter().map(|&len| len.max(1))))?
        }
        DataLayout::Contiguous { address, .. } => {
            StoredArray::contiguous(element, shape, &container.object, in_file(*address), None)?
        }
        DataLayout::Chunked { address, dims, chunk_indexing, .. } => {
            // The later versions of a layout give the size of a cell as one more length.
            let dims = dims.get(..dataset.ndim()).unwrap_or(dims);
            let mut array = StoredArray::chunked(
                element,
                shape,
                &Vec::from_iter(dims.iter().map(|&len| len.into()).chain(count)),
            )?;
            array.codecs = filters.iter().map(|filter| codec(filter, size)).collect::<Result<_, _>>()?;
            let entries = entries(container, dataset, *address, dims, chunk_indexing.as_ref())
                .map_err(|error| container.problem(error))?;
            let mut chunks = HashMap::new();
            // A dataset that has shrunk may keep chunks beyond its shape.
            for entry in entries
                .iter()
                .filter(|entry| entry.offsets.iter().zip(shape).all(|(offset, len)| offset < len))
            {
                let steps = entry.offsets.iter().zip(&array.chunk_shape).zip(&array.grid_strides);
                let number = steps
                    .map(|((offset, len), stride)| offset.is_multiple_of(*len).then(|| offset / len * stride))
                    .sum::<Option<u64>>();
                let start = in_file(entry.address);
                let len = if filters.is_empty() { array.chunk_bytes() } else { entry.size };
                let chunk = Chunk::Stored {
                    object: container.object.clone(),
                    range: start..start.saturating_add(len),
                    skipped: entry.filter_mask,
                };
                if number.is_none_or(|number| chunks.insert(number, chunk).is_some()) {
                    return Err(Problem::damaged("its index of chunks does not follow their grid"));
                }
            }
            array.chunks = Box::new(chunks);
            array
        }
    };
    if let Some(fill) =
        dataset.fill_value().and_then(|fill| fill.value.as_ref()).filter(|fill| fill.len() == size)
    {
        array.fill.clone_from(fill);
    }
    Ok(array)
}

/// The entries of the index at `address`, for chunks of the shape `dims`.
fn entries(
    container: &Container,
    dataset: &Dataset,
    address: u64,
    dims: &[u32],
    indexing: Option<&ChunkIndexing>,
) -> Result<Vec<ChunkEntry>, Error> {
    let storage = container.file.storage();
    let superblock = container.file.superblock();
    let axes = dims.len();
    let (offsets, lengths) = (superblock.offset_size, superblock.length_size);
    // The indexes without keys number the chunks of the largest shape that the dataset may grow to.
    let shape = dataset.shape();
    let largest = dataset.max_dims().unwrap_or(dataset.shape());
    match indexing {
        None => {
            let entry = |(key, address)| match key {
                BTreeV1Key::RawData { chunk_size, filter_mask, offsets } => {
                    Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
                }
                BTreeV1Key::Group { .. } => Err(Error::InvalidBTreeSignature),
            };
            collect_btree_v1_leaves_storage(
                storage,
                address,
                offsets,
                lengths,
                Some(axes as u32),
                dims,
                None,
            )?
            .into_iter()
            .map(entry)
            .collect()
        }
        Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
            Ok(vec![chunk_index::single_chunk_entry(address, *filtered_size, *filters, axes)])
        }
        Some(ChunkIndexing::BTreeV2) => chunk_index::collect_v2_chunk_entries_storage(
            storage,
            address,
            offsets,
            lengths,
            axes as u32,
            dims,
            None,
        ),
        Some(ChunkIndexing::Implicit) => chunk_index::collect_implicit_chunk_entries(
            address,
            largest,
            dims,
            dataset.raw_element_size()?,
            None,
            storage.len(),
        ),
        Some(ChunkIndexing::FixedArray { .. }) => {
            collect_fixed_array_chunk_entries_storage(storage, address, offsets, lengths, largest, dims, None)
        }
        Some(ChunkIndexing::ExtensibleArray { .. }) => collect_extensible_array_chunk_entries_storage(
            storage,
            address,
            offsets,
            lengths,
            shape,
            dataset.max_dims(),
            dims,
            None,
        ),
    }
}
