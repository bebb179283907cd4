//! Large fractal heaps, which hold the links of a group with tens of thousands of members.
//!
//! The HDF5 library loses its place in a heap whose table of blocks has further tables in it. So it is shown such a heap
//! as a single block, which is put together here. Both have each object at the same offset.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::error::{Error, Result};
use hdf5_reader::fractal_heap::FractalHeap;
use hdf5_reader::io::Cursor;
use hdf5_reader::storage::{DynStorage, Storage, StorageBuffer};
use hdf5_reader::superblock::Superblock;

use crate::lock::lock;

/// The place of a heap's flags in its header, and the flag that says that its blocks have checksums.
const FLAGS: usize = 9;
const HAS_CHECKSUMS: u8 = 2;
/// No writer comes near this. It bounds what a damaged header can ask for.
const MAX_HEAP_BYTES: u64 = 256 << 20;

/// A file as the library should see it.
pub(super) struct JoinedHeaps {
    file: DynStorage,
    /// It is known once the library has opened the file, and before that reads a heap.
    pub superblock: OnceLock<Superblock>,
    /// The header of each large heap, by the place of its outermost table and by its size as one block.
    heaps: Mutex<HashMap<(u64, usize), FractalHeap>>,
}

/// The size of the blocks in a `row` of a heap's tables. It doubles from the second row on.
fn block_bytes(heap: &FractalHeap, row: u16) -> u64 {
    heap.starting_block_size.saturating_mul(2_u64.saturating_pow(row.saturating_sub(1).into()))
}

impl JoinedHeaps {
    pub fn new(file: DynStorage) -> Self {
        Self { file, superblock: OnceLock::new(), heaps: Mutex::default() }
    }

    /// Some `bytes` that start with the header of a large heap, rewritten to describe one block without a checksum.
    fn rewritten(&self, bytes: &[u8], superblock: &Superblock) -> Option<Vec<u8>> {
        let mut cursor = Cursor::new(bytes);
        let heap = FractalHeap::parse(&mut cursor, superblock.offset_size, superblock.length_size).ok()?;
        let is_nested = block_bytes(&heap, heap.current_rows_in_root_indirect.checked_sub(1)?)
            > heap.max_direct_block_size;
        let size = heap.managed_iter_offset;
        if !is_nested || heap.io_filters_len > 0 || size > MAX_HEAP_BYTES || heap.starting_block_size == 0 {
            return None;
        }
        // The header ends with the first size, the largest size, two counts, the root, its rows and a checksum.
        let (end, length) = (cursor.position() as usize - 4, usize::from(superblock.length_size));
        let first_size = end - 2 - usize::from(superblock.offset_size) - 4 - 2 * length;
        let mut bytes = bytes.to_vec();
        bytes[FLAGS] &= !HAS_CHECKSUMS;
        bytes[first_size..][..length].copy_from_slice(size.to_le_bytes().get(..length)?);
        bytes[end - 2..end].fill(0);
        let checksum = jenkins_lookup3(&bytes[..end]);
        bytes[end..end + 4].copy_from_slice(&checksum.to_le_bytes());
        let root = heap.root_block_address.saturating_add(superblock.base_address);
        lock(&self.heaps).insert((root, size as usize), heap);
        Some(bytes)
    }

    /// Copies the blocks below the table at an `address` to their places in the part of a heap that it spans.
    fn gather(
        &self,
        heap: &FractalHeap,
        superblock: &Superblock,
        address: u64,
        mut to: &mut [u8],
    ) -> Result<()> {
        let read =
            |address: u64, len| self.file.read_range(address.saturating_add(superblock.base_address), len);
        let (width, entry) = (superblock.offset_size, usize::from(superblock.offset_size));
        // A table and a block both start with a signature, a version, the heap's address and their own offset.
        let header = 5 + entry + usize::from(heap.max_heap_size).div_ceil(8);
        let sizes = (0..u16::MAX)
            .flat_map(|row| std::iter::repeat_n(block_bytes(heap, row), heap.table_width.into()));
        for (size, index) in sizes.zip(0..) {
            let Some(part) = to.split_off_mut(..to.len().min(size as usize)).filter(|part| !part.is_empty())
            else {
                break;
            };
            let place = address.saturating_add((header + index * entry) as u64);
            let child = Cursor::new(read(place, entry)?.as_ref()).read_offset(width)?;
            if Cursor::is_undefined_offset(child, width) {
                continue;
            } else if size > heap.max_direct_block_size && index > 0 {
                self.gather(heap, superblock, child, part)?;
                continue;
            }
            part.copy_from_slice(read(child, part.len())?.as_ref());
            if let Some(stored) = part.get_mut(header..header + 4).filter(|_| heap.flags & HAS_CHECKSUMS != 0)
            {
                let expected = Cursor::new(stored).read_u32_le()?;
                stored.fill(0);
                let actual = jenkins_lookup3(part);
                if actual != expected {
                    return Err(Error::ChecksumMismatch { expected, actual });
                }
            }
        }
        Ok(())
    }
}

impl Storage for JoinedHeaps {
    fn len(&self) -> u64 {
        self.file.len()
    }

    fn read_range(&self, offset: u64, len: usize) -> Result<StorageBuffer> {
        let Some(superblock) = self.superblock.get() else { return self.file.read_range(offset, len) };
        let large = lock(&self.heaps).get(&(offset, len)).cloned();
        if let Some(heap) = large {
            let mut joined = vec![0; len];
            self.gather(&heap, superblock, heap.root_block_address, &mut joined)?;
            return Ok(StorageBuffer::from_vec(joined));
        }
        let bytes = self.file.read_range(offset, len)?;
        let header =
            bytes.as_ref().starts_with(b"FRHP").then(|| self.rewritten(bytes.as_ref(), superblock)).flatten();
        Ok(header.map_or(bytes, StorageBuffer::from_vec))
    }
}
