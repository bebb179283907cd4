//! Where the calls of each column lie: in the user's .bed, or in a temporary file of the same layout.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;

use eigenstream_block::Calls;

use super::bed::{Bed, HEADER_BYTES};
use crate::error::Problem;
use crate::storage::{Object, room};
use crate::variants::{AlleleCounts, dosages_of};

/// The numbers of the two temporary files among the stores. The second has two bytes for each person.
const COPIED_CALLS: usize = 0;
const COPIED_DOSAGES: usize = 1;
const STRIP: usize = 64;
/// The calls of one variant in a whole block.
const USUAL_BYTES: usize = 64;

pub(super) struct Stores {
    files: Vec<Option<Bed>>,
    /// For each column, its file and its number there.
    places: Vec<(usize, usize)>,
}

pub(super) struct StoresBuilder {
    stores: Stores,
    people: usize,
    /// Each temporary file, with the number of its columns.
    copies: [Option<(BufWriter<File>, usize)>; 2],
}

/// For each file, the rising variants that are read of it, each with the column that it becomes.
pub(super) struct Wanted {
    by_file: Vec<Vec<(usize, usize)>>,
    is_swapped: Vec<bool>,
}

fn unwritten(error: std::io::Error) -> Problem {
    let folder = std::env::temp_dir();
    let cause = format!(
        "its calls could not be copied to {}; set TMPDIR to a folder with room: {error}",
        folder.display()
    );
    Problem::Io(std::io::Error::new(error.kind(), cause))
}

impl StoresBuilder {
    pub fn new(people: usize) -> Self {
        Self { stores: Stores { files: vec![None, None], places: Vec::new() }, people, copies: [None, None] }
    }

    /// Returns the number of the file.
    pub fn add_in_place(&mut self, bed: Bed) -> usize {
        self.stores.files.push(Some(bed));
        self.stores.files.len() - 1
    }

    /// The next column is this `variant` of a `file` that is read in place.
    pub fn point_at(&mut self, file: usize, variant: usize) {
        self.stores.places.push((file, variant));
    }

    /// The next `column` goes into a temporary file.
    pub fn copy(&mut self, column: &AlleleCounts) -> Result<(), Problem> {
        let dosages = column
            .dosages
            .as_ref()
            .map(|dosages| Vec::from_iter(dosages.iter().flat_map(|dosage| dosage.to_le_bytes())));
        let file = if dosages.is_some() { COPIED_DOSAGES } else { COPIED_CALLS };
        let (writer, count) = match &mut self.copies[file] {
            Some(copy) => copy,
            absent => {
                let mut writer = BufWriter::with_capacity(1 << 20, tempfile::tempfile().map_err(unwritten)?);
                writer.write_all(&[0; HEADER_BYTES as usize]).map_err(unwritten)?;
                absent.insert((writer, 0))
            }
        };
        writer.write_all(dosages.as_ref().unwrap_or(&column.calls)).map_err(unwritten)?;
        self.stores.places.push((file, *count));
        *count += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Stores, Problem> {
        let strides = [self.people.div_ceil(4), 2 * self.people];
        for ((copy, stride), file) in self.copies.into_iter().zip(strides).zip(&mut self.stores.files) {
            if let Some((writer, _)) = copy {
                let written = writer.into_inner().map_err(|error| unwritten(error.into_error()))?;
                *file = Some(Bed::new(Object::unnamed(written)?, stride as u64));
            }
        }
        Ok(self.stores)
    }
}

impl Wanted {
    pub fn width(&self) -> usize {
        self.is_swapped.len()
    }
}

impl Stores {
    pub fn width(&self) -> usize {
        self.places.len()
    }

    pub fn has_dosages(&self) -> bool {
        self.files[COPIED_DOSAGES].is_some()
    }

    /// The columns at these `places`, of which some count their other allele, and so are `swapped`.
    pub fn wanted(&self, places: &[usize], swapped: impl Fn(usize) -> bool) -> Wanted {
        let mut by_file = vec![Vec::new(); self.files.len()];
        for (column, &place) in places.iter().enumerate() {
            let (file, variant) = self.places[place];
            by_file[file].push((variant, column));
        }
        by_file.iter_mut().for_each(|variants| variants.sort_unstable());
        Wanted { by_file, is_swapped: (0..places.len()).map(swapped).collect() }
    }

    /// Each file with its number and the variants that are `wanted` of it.
    fn files_of<'a>(
        &'a self,
        wanted: &'a Wanted,
    ) -> impl Iterator<Item = (usize, &'a Bed, &'a [(usize, usize)])> {
        let files = self
            .files
            .iter()
            .zip(&wanted.by_file)
            .enumerate()
            .filter(|(_, (_, variants))| !variants.is_empty());
        files
            .map(|(number, (file, variants))| (number, file.as_ref().expect("it has columns"), &variants[..]))
    }

    /// The calls of some `rows`, in blocks of `step` rows. Each of them starts at a multiple of 4. There must be no dosages.
    pub fn read_calls<'a>(
        &self,
        wanted: &Wanted,
        rows: &Range<usize>,
        step: usize,
        to: &'a mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Result<Vec<Calls<'a>>, Problem> {
        let bytes = rows.start as u64 / 4..rows.end.div_ceil(4) as u64;
        let lengths = Vec::from_iter(rows.clone().step_by(step).map(|first| step.min(rows.end - first)));
        let block_bytes = |rows: &usize| Calls::column_bytes(*rows) * wanted.width();
        let to = room(to, lengths.iter().map(block_bytes).sum());
        let usual = block_bytes(&step);
        for (_, file, variants) in self.files_of(wanted) {
            file.read(variants, bytes.clone(), scratch, |column, stored| {
                for (block, (stored, &rows)) in stored.chunks(step.div_ceil(4)).zip(&lengths).enumerate() {
                    let to = &mut to[block * usual + column * Calls::column_bytes(rows)..][..stored.len()];
                    // A copy of a length that is known beforehand takes no call.
                    match (<&mut [u8; USUAL_BYTES]>::try_from(&mut *to), stored.try_into()) {
                        (Ok(to), Ok(stored)) => *to = stored,
                        _ => to.copy_from_slice(stored),
                    }
                    if wanted.is_swapped[column] {
                        to.iter_mut().for_each(|byte| *byte = Calls::swapped(*byte));
                    }
                }
            })?;
        }
        Ok(to.chunks(usual).zip(lengths).map(|(bytes, rows)| Calls::new(bytes, rows)).collect())
    }

    /// The dosages of some `rows`, one column after another. A call is the dosage of its whole copies.
    pub fn read_dosages(
        &self,
        wanted: &Wanted,
        rows: &Range<usize>,
        to: &mut Vec<u16>,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Problem> {
        to.resize(rows.len() * wanted.width(), 0);
        for (number, file, variants) in self.files_of(wanted) {
            let bytes = if number == COPIED_DOSAGES {
                2 * rows.start..2 * rows.end
            } else {
                rows.start / 4..rows.end.div_ceil(4)
            };
            file.read(variants, bytes.start as u64..bytes.end as u64, scratch, |column, stored| {
                let to = &mut to[column * rows.len()..][..rows.len()];
                if number == COPIED_DOSAGES {
                    to.iter_mut()
                        .zip(stored.as_chunks().0)
                        .for_each(|(to, bytes)| *to = u16::from_le_bytes(*bytes));
                } else {
                    to.iter_mut()
                        .zip(dosages_of(stored).skip(rows.start % 4))
                        .for_each(|(to, dosage)| *to = dosage);
                }
                if wanted.is_swapped[column] {
                    let known = to.iter_mut().filter(|dosage| **dosage != AlleleCounts::NO_DOSAGE);
                    known.for_each(|dosage| *dosage = 2 * AlleleCounts::ONE_COPY - *dosage);
                }
            })?;
        }
        Ok(())
    }
}

/// Appends some `rows` of `dosages` that lie one column after another, and have `height` rows, as the copies of each row in turn.
pub(super) fn append_rows<T: From<f32>>(dosages: &[u16], height: usize, rows: Range<usize>, to: &mut Vec<T>) {
    let width = dosages.len() / height.max(1);
    let start = to.len();
    to.resize_with(start + rows.len() * width, || T::from(0.0));
    // A few columns at a time stay in the cache while each row takes its cells.
    for (strip, columns) in dosages.chunks(STRIP * height.max(1)).enumerate() {
        for (cells, row) in to[start..].chunks_mut(width).zip(rows.clone()) {
            for (cell, column) in cells[strip * STRIP..].iter_mut().zip(columns.chunks(height)) {
                *cell = T::from(AlleleCounts::copies(column[row]));
            }
        }
    }
}
