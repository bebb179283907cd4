//! Memory for the kernels: on cache lines, and on huge pages where that pays.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use eigenstream_block::CACHE_LINE;
use memmap2::MmapMut;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const HUGE_PAGE: usize = 2 << 20;
/// From this size on, small pages cost a kernel's operands misses in the TLB and clashes in the cache.
pub(crate) const LARGE_PANELS: usize = 700 << 10;
/// States come and go, and below this the allocator's reuse saves more than huge pages would.
pub(crate) const LARGE_STATE: usize = 8 << 20;

/// Cells that start on a cache line, so that no vector straddles two.
#[derive(Debug)]
pub(crate) enum Aligned<C> {
    /// With the first cell that is aligned. Asking glibc for the alignment fragments its heap.
    Heap(Vec<C>, usize),
    /// Anonymous huge pages, and the number of cells in them.
    Mapped(MmapMut, usize),
}

/// The most resident bytes of an allocation of `bytes`.
pub(crate) fn resident(bytes: usize, large: usize) -> usize {
    if bytes >= large { bytes.next_multiple_of(HUGE_PAGE) } else { bytes }
}

impl<C: Pod> Aligned<C> {
    /// Takes huge pages from `large` bytes on.
    pub fn zeros(len: usize, large: usize) -> Self {
        let bytes = len * size_of::<C>();
        if let Some(Ok(map)) = (bytes >= large).then(|| MmapMut::map_anon(resident(bytes, large))) {
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            return Self::Mapped(map, len);
        }
        let mut cells = vec![C::zeroed(); len + CACHE_LINE / size_of::<C>()];
        let start = cells.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<C>();
        cells.truncate(start + len);
        Self::Heap(cells, start)
    }
}

impl<C> Default for Aligned<C> {
    fn default() -> Self {
        Self::Heap(Vec::new(), 0)
    }
}

impl<C: Pod> Clone for Aligned<C> {
    fn clone(&self) -> Self {
        let mut copy = Self::zeros(self.len(), LARGE_STATE);
        copy.copy_from_slice(self);
        copy
    }
}

impl<C: Pod> Deref for Aligned<C> {
    type Target = [C];

    #[inline(always)]
    fn deref(&self) -> &[C] {
        match self {
            Self::Heap(cells, start) => &cells[*start..],
            Self::Mapped(map, len) => bytemuck::cast_slice(&map[..len * size_of::<C>()]),
        }
    }
}

impl<C: Pod> DerefMut for Aligned<C> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [C] {
        match self {
            Self::Heap(cells, start) => &mut cells[*start..],
            Self::Mapped(map, len) => bytemuck::cast_slice_mut(&mut map[..*len * size_of::<C>()]),
        }
    }
}

impl<C: Pod> Serialize for Aligned<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(self))
    }
}

impl<'de, C: Pod> Deserialize<'de> for Aligned<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        let mut cells = Self::zeros(bytes.len() / size_of::<C>(), LARGE_PANELS);
        let room: &mut [u8] = bytemuck::cast_slice_mut(&mut cells);
        room.copy_from_slice(&bytes[..room.len()]);
        Ok(cells)
    }
}
