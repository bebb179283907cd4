//! A band of rows that share their chunks, where it is too large to hold.
//!
//! An array that is chunked by time series has a cell of every row in every chunk. So its readers decode the chunks
//! together, each once, into a temporary file. That has the same cells in tiles, of which a few rows can be read alone.

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::region::Region;
use super::stored::{Chunk, Chunks, Reading, StoredArray};
use super::strided::{extents, index_of};
use crate::error::Problem;
use crate::lock::lock;
use crate::storage::{Object, room, write_all_at};

pub(super) const TILE_BYTES: u64 = 4 << 20;

pub(super) struct BandCopy {
    /// The band's place in the array.
    band: Vec<Range<u64>>,
    /// The features that are copied.
    region: Region,
    file: File,
    /// The band as the file has it.
    pub tiles: StoredArray,
    are_written: Vec<Mutex<bool>>,
}

/// Tiles of one size, one after another.
struct Tiles(Arc<Object>, u64);

impl Chunks for Tiles {
    fn find(&self, number: u64) -> Result<Option<Chunk>, Problem> {
        Ok(Some(Chunk::at(&self.0, number * self.1, self.1)))
    }

    fn count(&self) -> usize {
        0
    }
}

fn in_the_copy(error: std::io::Error) -> Problem {
    Problem::Io(std::io::Error::new(
        error.kind(),
        format!("its rows need a temporary copy (see TMPDIR), which failed: {error}"),
    ))
}

/// Whole grains of the `array`, joined from the last axis on, within a band of this `shape`.
fn tile_shape(array: &StoredArray, shape: &[u64]) -> Vec<u64> {
    let mut tile = Vec::from_iter(array.grain().iter().zip(shape).map(|(grain, len)| *grain.min(len)));
    for axis in (0..tile.len()).rev() {
        let bytes = tile.iter().product::<u64>() * array.size() as u64;
        let grains = shape[axis].div_ceil(tile[axis]);
        // Tiles of even sizes leave the least of the file unused.
        let count = grains.div_ceil((TILE_BYTES / bytes).max(1));
        tile[axis] = shape[axis].min(tile[axis] * grains.div_ceil(count));
    }
    tile
}

impl BandCopy {
    pub fn new(array: &StoredArray, band: Vec<Range<u64>>, region: Region) -> Result<Self, Problem> {
        let shape = extents(&band);
        let mut tiles = StoredArray::new(array.element, &shape, &tile_shape(array, &shape))?;
        let count = tiles.grid_strides[0] * shape[0].div_ceil(tiles.chunk_shape[0]);
        let file = tempfile::tempfile().map_err(in_the_copy)?;
        file.set_len(count * tiles.chunk_bytes()).map_err(in_the_copy)?;
        tiles.chunks = Box::new(Tiles(Object::unnamed(file.try_clone()?)?.into(), tiles.chunk_bytes()));
        Ok(Self { band, region, file, tiles, are_written: (0..count).map(|_| Mutex::new(false)).collect() })
    }

    /// Returns once all tiles are written. Readers that call it together share the work.
    pub fn complete(
        &self,
        array: &StoredArray,
        cells: &mut Vec<u8>,
        reading: &mut Reading,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(), Problem> {
        for waits in [false, true] {
            for (number, tile) in self.are_written.iter().enumerate() {
                let held = if waits { Some(lock(tile)) } else { tile.try_lock().ok() };
                if let Some(mut is_written) = held.filter(|is_written| !**is_written) {
                    if is_cancelled() {
                        return Err(Problem::Stopped);
                    }
                    self.write_tile(array, number as u64, cells, reading)?;
                    *is_written = true;
                }
            }
        }
        Ok(())
    }

    fn write_tile(
        &self,
        array: &StoredArray,
        number: u64,
        cells: &mut Vec<u8>,
        reading: &mut Reading,
    ) -> Result<(), Problem> {
        let StoredArray { shape, chunk_shape, strides, .. } = &self.tiles;
        let index = index_of(
            number,
            &Vec::from_iter(shape.iter().zip(chunk_shape).map(|(len, tile)| len.div_ceil(*tile))),
        );
        let range = |(axis, band): (usize, &Range<u64>)| {
            let start = band.start + index[axis] * chunk_shape[axis];
            start..band.end.min(start + chunk_shape[axis])
        };
        let cells = room(cells, self.tiles.chunk_bytes() as usize);
        let tile = Vec::from_iter(self.band.iter().enumerate().map(range));
        if !self.region.read(array, &tile, (cells, strides), reading)? {
            return Ok(());
        }
        write_all_at(&self.file, cells, number * self.tiles.chunk_bytes()).map_err(in_the_copy)
    }
}
