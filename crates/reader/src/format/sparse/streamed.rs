//! Compressed sparse rows in three arrays that can be read only from their starts, as those of an archive.

use std::io::Read;
use std::sync::Arc;

use eigenstream_block::{NumberType, Values};

use super::blocks::{BlockMaker, Picker, footprint};
use crate::columns::{Binding, Schema, check_width};
use crate::error::Problem;
use crate::format::table::{Buffers, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table};

/// From this size on, the indices and the values are inflated on a thread each.
const SHARED_BYTES: usize = 1 << 20;

/// One of the three arrays.
pub(crate) struct StreamedArray {
    pub number_type: NumberType,
    pub len: u64,
    /// Starts at its first number, and ends after its last.
    pub open: Box<dyn Fn() -> Result<Box<dyn Read + Send>, Problem> + Send + Sync>,
}

struct Csr {
    /// The row starts, the indices and the values.
    arrays: [StreamedArray; 3],
    width: usize,
    is_in_memory: bool,
}

pub(crate) fn open_streamed(
    arrays: [StreamedArray; 3],
    (rows, width): (u64, u64),
    is_in_memory: bool,
) -> Result<Opened, Problem> {
    let [starts, indices, values] = &arrays;
    if Some(starts.len) != rows.checked_add(1)
        || indices.len != values.len
        || starts.number_type.is_float()
        || indices.number_type.is_float()
    {
        return Err(Problem::damaged("its arrays don't fit a CSR matrix of its shape"));
    } else if width == 0 {
        return Err(Problem::Nothing("the matrix has no columns".into()));
    }
    let width = check_width(width)?;
    Ok((Schema::matrix(width, values.number_type), Box::new(Csr { arrays, width, is_in_memory })))
}

fn read_numbers(reader: &mut impl Read, array: &StreamedArray, count: u64) -> Result<Vec<u8>, Problem> {
    let len = count * array.number_type.size() as u64;
    let mut bytes = Vec::with_capacity(len.min(64 << 20) as usize);
    if reader.take(len).read_to_end(&mut bytes)? as u64 == len {
        Ok(bytes)
    } else {
        Err(Problem::damaged("an array ends early"))
    }
}

impl Csr {
    fn cell_bytes(&self) -> usize {
        self.arrays[1].number_type.size() + self.arrays[2].number_type.size()
    }

    fn piece_bytes(&self, request: &Request<'_>) -> usize {
        request.piece_bytes((self.arrays[2].len / self.arrays[0].len) as usize * self.cell_bytes() + 8)
    }
}

impl Table for Csr {
    fn extension(&self) -> &'static str {
        "npy"
    }

    fn rows(&self) -> Option<u64> {
        Some(self.arrays[0].len - 1)
    }

    fn listed_per_row(&self, _: &Schema, _: &Binding) -> Option<f64> {
        Some(self.arrays[2].len as f64 / (self.arrays[0].len - 1).max(1) as f64)
    }

    fn is_slow(&self) -> bool {
        !self.is_in_memory
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let cells = self.arrays[2].len;
        let queued = (self.piece_bytes(request) + self.width * self.cell_bytes()) as u64;
        Ok(footprint(request, cells, queued.min(cells.saturating_add(self.arrays[0].len).saturating_mul(16))))
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let [starts, indices, values] = &self.arrays;
        let mut start_reader = std::io::BufReader::new((starts.open)()?);
        let mut index_reader = (indices.open)()?;
        let mut value_reader = (values.open)()?;
        let picker = Arc::new(Picker::new(&request.binding.features, self.width));
        let wanted = self.piece_bytes(&request);
        let disorder = || Problem::damaged("its row starts don't rise from 0 to the number of its values");
        let mut next_row = 0;
        let mut cells_read = 0;
        let mut is_over = false;
        let mut next = move || {
            let mut read_start = || {
                let bytes = &mut [0; 8][..starts.number_type.size()];
                start_reader.read_exact(bytes)?;
                Ok::<_, Problem>(Values::new(bytes, starts.number_type).get(0) as i64 as u64)
            };
            if std::mem::replace(&mut is_over, true) {
                return Ok(None);
            } else if next_row == 0 && read_start()? != 0 {
                return Err(disorder());
            }
            let first_row = next_row;
            let mut ends = vec![0];
            let mut cells = 0;
            while next_row + 1 < starts.len
                && cells as usize * self.cell_bytes() + 8 * ends.len() <= wanted.max(8)
            {
                let end = read_start()?;
                cells = end
                    .checked_sub(cells_read)
                    .filter(|&more| more >= cells && end <= values.len)
                    .ok_or_else(disorder)?;
                ends.push(cells as usize);
                next_row += 1;
            }
            let mut read_indices = || read_numbers(&mut index_reader, indices, cells);
            let mut read_values = || read_numbers(&mut value_reader, values, cells);
            let (indices, values) = if cells as usize * self.cell_bytes() < SHARED_BYTES {
                (read_indices()?, read_values()?)
            } else {
                let (indices, values) = std::thread::scope(|scope| {
                    let other = scope.spawn(read_indices);
                    let values = read_values();
                    (other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), values)
                });
                (indices?, values?)
            };
            cells_read += cells;
            is_over = next_row + 1 == starts.len;
            // Reading on to the end is what checks an archive's checksums.
            let readers: [&mut dyn Read; 3] = [&mut start_reader, &mut index_reader, &mut value_reader];
            for reader in readers.into_iter().filter(|_| is_over) {
                if reader.read(&mut [0])? > 0 {
                    return Err(disorder());
                }
            }
            let part =
                Held { matrix: self, request, picker: picker.clone(), first_row, ends, indices, values };
            Ok(Some(Piece { rows: Some(next_row - first_row), stored_bytes: 0, part: Box::new(part) }))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

struct Held<'a> {
    matrix: &'a Csr,
    request: Request<'a>,
    picker: Arc<Picker>,
    first_row: u64,
    ends: Vec<usize>,
    indices: Vec<u8>,
    values: Vec<u8>,
}

impl Part for Held<'_> {
    fn held_bytes(&self) -> u64 {
        (self.indices.len() + self.values.len() + size_of_val(&self.ends[..])) as u64
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let Csr { arrays, width, .. } = self.matrix;
        let indices = Values::new(&self.indices, arrays[1].number_type);
        let values = Values::new(&self.values, arrays[2].number_type);
        let mut buffers = Default::default();
        let mut maker = BlockMaker::new(
            &self.request,
            (*width, values.number_type()),
            &self.picker,
            &[],
            &mut buffers,
            self.first_row,
        );
        for span in self.ends.windows(2) {
            maker.push(indices.slice(span[0]..span[1]), values.slice(span[0]..span[1]), sink)?;
        }
        maker.finish(sink)
    }
}
