//! Large fractal heaps, which hold tens of thousands of links of one group, or as many attributes.
//!
//! The HDF5 library loses its place in a heap whose table of blocks has further tables in it. So it is shown a copy of
//! such a heap, with one table of equal blocks, at an address beyond the file. Both have each object at the same offset.

use std::sync::{Arc, Mutex, OnceLock};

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
/// The address of the first copy, and the room that each has.
const COPIES: u64 = 1 << 62;
const COPY_ROOM: u64 = 1 << 32;

/// A file as the library should see it.
pub(super) struct FlatHeaps {
    file: DynStorage,
    /// It is known once the library has opened the file, and before that reads a heap.
    pub superblock: OnceLock<Superblock>,
    /// The address of each large heap's outermost table, and the heap's copy.
    heaps: Mutex<Vec<(u64, Arc<[u8]>)>>,
}

/// The size of the blocks in a `row` of a heap's tables. It doubles from the second row on.
fn block_bytes(heap: &FractalHeap, row: u16) -> u64 {
    heap.starting_block_size.saturating_mul(2_u64.saturating_pow(row.saturating_sub(1).into()))
}

/// A table and a block both start with a signature, a version, the heap's address and their own offset.
fn header_bytes(heap: &FractalHeap) -> usize {
    5 + 8 + usize::from(heap.max_heap_size).div_ceil(8)
}

impl FlatHeaps {
    pub fn new(file: DynStorage) -> Self {
        Self { file, superblock: OnceLock::new(), heaps: Mutex::default() }
    }

    /// Some `bytes` that start with the header of a large heap, rewritten to describe its copy. Addresses and lengths
    /// have eight bytes.
    fn rewritten(&self, bytes: &[u8], base: u64) -> Result<Option<Vec<u8>>> {
        let mut cursor = Cursor::new(bytes);
        let Ok(heap) = FractalHeap::parse(&mut cursor, 8, 8) else { return Ok(None) };
        let block = heap.max_direct_block_size;
        let last_row = heap.current_rows_in_root_indirect.saturating_sub(1);
        let is_nested =
            (1..=block).contains(&heap.starting_block_size) && block_bytes(&heap, last_row) > block;
        if !is_nested || heap.io_filters_len > 0 || heap.managed_iter_offset.max(block) > MAX_HEAP_BYTES {
            return Ok(None);
        }
        let Ok(count) = u16::try_from(heap.managed_iter_offset.div_ceil(block)) else { return Ok(None) };
        let root = self.copy_of(&heap, count.into(), base)?;

        // The header ends with the table's width, the first size of a block, the largest, two counts that stay, the
        // root's address, its rows, and a checksum.
        let end = cursor.position() as usize - 4;
        let mut bytes = bytes.to_vec();
        bytes[FLAGS] &= !HAS_CHECKSUMS;
        bytes[end - 32..end - 30].copy_from_slice(&count.to_le_bytes());
        bytes[end - 30..end - 22].copy_from_slice(&block.to_le_bytes());
        bytes[end - 10..end - 2].copy_from_slice(&root.to_le_bytes());
        bytes[end - 2..end].copy_from_slice(&1_u16.to_le_bytes());
        let checksum = jenkins_lookup3(&bytes[..end]);
        bytes[end..end + 4].copy_from_slice(&checksum.to_le_bytes());
        Ok(Some(bytes))
    }

    /// The address of the copy of a `heap`, which is a table and then so many of its largest blocks.
    fn copy_of(&self, heap: &FractalHeap, count: u64, base: u64) -> Result<u64> {
        let mut heaps = lock(&self.heaps);
        let known = heaps.iter().position(|(root, _)| *root == heap.root_block_address);
        let address = COPIES + known.unwrap_or(heaps.len()) as u64 * COPY_ROOM;
        if known.is_none() {
            let mut copy = b"FHIB".to_vec();
            let block = heap.max_direct_block_size;
            let table = header_bytes(heap) as u64 + 8 * count;
            copy.resize(header_bytes(heap), 0);
            copy.extend((0..count).flat_map(|index| (address + table + index * block).to_le_bytes()));
            copy.resize((table + count * block) as usize, 0);
            let used = &mut copy[table as usize..][..heap.managed_iter_offset as usize];
            self.gather(heap, base, heap.root_block_address, used)?;
            heaps.push((heap.root_block_address, copy.into()));
        }
        Ok(address)
    }

    /// Copies the blocks below the table at an `address` to their places in the part of a heap that it spans.
    fn gather(&self, heap: &FractalHeap, base: u64, address: u64, mut to: &mut [u8]) -> Result<()> {
        let read = |address: u64, len| self.file.read_range(address.saturating_add(base), len);
        let header = header_bytes(heap);
        let sizes = (0..u16::MAX)
            .flat_map(|row| std::iter::repeat_n(block_bytes(heap, row), heap.table_width.into()));
        for (size, index) in sizes.zip(0..) {
            let Some(part) = to.split_off_mut(..to.len().min(size as usize)).filter(|part| !part.is_empty())
            else {
                break;
            };
            let place = address.saturating_add((header + index * 8) as u64);
            let child = Cursor::new(read(place, 8)?.as_ref()).read_offset(8)?;
            if Cursor::is_undefined_offset(child, 8) {
                continue;
            } else if size > heap.max_direct_block_size {
                self.gather(heap, base, child, part)?;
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

impl Storage for FlatHeaps {
    fn len(&self) -> u64 {
        self.file.len()
    }

    fn read_range(&self, offset: u64, len: usize) -> Result<StorageBuffer> {
        let usual = self.superblock.get().filter(|known| (known.offset_size, known.length_size) == (8, 8));
        let Some(&Superblock { base_address, .. }) = usual else { return self.file.read_range(offset, len) };
        if let Some(beyond) = offset.saturating_sub(base_address).checked_sub(COPIES)
            && let Some((_, copy)) = lock(&self.heaps).get((beyond / COPY_ROOM) as usize)
        {
            return StorageBuffer::from_shared(copy.clone(), (beyond % COPY_ROOM) as usize, len);
        }
        let bytes = self.file.read_range(offset, len)?;
        let header = if bytes.as_ref().starts_with(b"FRHP") {
            self.rewritten(bytes.as_ref(), base_address)?
        } else {
            None
        };
        Ok(header.map_or(bytes, StorageBuffer::from_vec))
    }
}
