//! Sparse rows as bytes that the products of an iteration read in place.
//!
//! The cells are there twice, in the narrowest types that hold them: once by rows, a tile of columns at a
//! time, and once by columns, a band of rows at a time. So each half of `Y'(Y Q)` gathers from a piece of
//! its dense factor that fits the cache, and neither has to scatter.

use bytemuck::Pod;
use eigenstream_block::{NumberType, Sparse, SparseRows, Values};

use crate::kernel::Runs;

/// The rows of a dense factor that stay in the second-level cache.
const TILE: usize = 800;
/// A row must have about this many cells in a tile to pay for being visited.
const LEAST_RUN: usize = 16;
/// The most rows or columns that 16-bit indices reach.
const SHORT_INDICES: usize = 1 << 16;
const VALUE_TYPES: [NumberType; 3] = [NumberType::U8, NumberType::F32, NumberType::F64];
/// The words of the header: the rows, the width, the cells, the runs of each half, the type, and whether there are gaps.
const HEADER: usize = 7;

/// A view of encoded rows.
#[derive(Clone, Copy, Debug)]
pub struct CompactRows<'a> {
    pub(crate) rows: usize,
    pub(crate) has_gaps: bool,
    pub(crate) by_rows: Runs<'a>,
    pub(crate) by_columns: Runs<'a>,
}

impl<'a> CompactRows<'a> {
    /// The most bytes that a cell takes.
    pub const CELL_BYTES: usize = 40;

    /// Appends the encoding of some rows of this `width`. They must have fewer than 2^32 cells.
    pub fn encode(sparse: Sparse<'_>, width: usize, to: &mut Vec<u64>) {
        let values = &sparse.values[sparse.span(0..sparse.starts.len() - 1)];
        let all = |holds: fn(f64) -> bool| {
            values.chunks(256).all(|chunk| chunk.iter().fold(true, |all, &value| all & holds(value)))
        };
        // Adding this leaves a small whole number in the low bits, and unlike a saturating cast it vectorises.
        let byte = |value: f64| (value + (3_u64 << 51) as f64).to_bits() as u8;
        if all(|value| {
            (value + (3_u64 << 51) as f64) - (3_u64 << 51) as f64 == value && (0.0..256.0).contains(&value)
        }) {
            encode_as(sparse, width, 0, &values.iter().map(|&value| byte(value)).collect::<Vec<_>>(), to);
        } else if all(|value| f64::from(value as f32) == value) {
            encode_as(sparse, width, 1, &values.iter().map(|&value| value as f32).collect::<Vec<_>>(), to);
        } else {
            let start = to.len();
            encode_as(sparse, width, 2, values, to);
            to[start + HEADER - 1] = u64::from(!all(|value| !value.is_nan()));
        }
    }

    /// Views what [`encode`](Self::encode) made.
    pub fn new(words: &'a [u64]) -> Self {
        let (header, mut rest) = words.split_first_chunk::<HEADER>().expect("there is a header");
        let [rows, width, cells, row_runs, column_runs, value_type, has_gaps] =
            header.map(|word| word as usize);
        let mut take = |bytes: usize| {
            &bytemuck::cast_slice(rest.split_off(..bytes.div_ceil(8)).expect("the header fits the rest"))
                [..bytes]
        };
        let mut runs = |count: usize, reach: usize| {
            let (index_type, value_type) = (
                if reach <= SHORT_INDICES { NumberType::U16 } else { NumberType::U32 },
                VALUE_TYPES[value_type],
            );
            Runs {
                ends: bytemuck::cast_slice::<u8, _>(take(8 * count)),
                indices: Values::new(take(cells * index_type.size()), index_type),
                values: Values::new(take(cells * value_type.size()), value_type),
            }
        };
        Self {
            rows,
            has_gaps: has_gaps == 1,
            by_rows: runs(row_runs, width),
            by_columns: runs(column_runs, rows),
        }
    }

    /// Replaces the rows of `to` by these.
    pub fn decode(&self, to: &mut SparseRows) {
        let Runs { ends, indices, values } = self.by_rows;
        let runs = || {
            ends.iter().scan(0, |start, &[row, end]| {
                Some((row as usize, std::mem::replace(start, end as usize)..end as usize))
            })
        };
        let mut next = vec![0; self.rows];
        for (row, cells) in runs() {
            next[row] += cells.len();
        }
        to.starts.truncate(1);
        for count in &mut next {
            let start = to.starts[to.rows()];
            to.starts.push(start + std::mem::replace(count, start));
        }
        to.indices.resize(values.len(), 0);
        to.values.resize(values.len(), 0.0);
        let mut widened = Vec::new();
        for (row, cells) in runs() {
            let (place, stored) = (next[row]..next[row] + cells.len(), indices.slice(cells.clone()).bytes());
            next[row] = place.end;
            if indices.number_type() == NumberType::U16 {
                for (to, from) in to.indices[place.clone()].iter_mut().zip(stored.as_chunks().0) {
                    *to = u16::from_le_bytes(*from).into();
                }
            } else {
                bytemuck::cast_slice_mut(&mut to.indices[place.clone()]).copy_from_slice(stored);
            }
            widened.clear();
            values.slice(cells).widen_into(&mut widened);
            to.values[place].copy_from_slice(&widened);
        }
    }
}

/// One half, while it is being built.
struct Half<N> {
    ends: Vec<[u32; 2]>,
    indices: Vec<u32>,
    values: Vec<N>,
}

/// `values` are those of the rows' cells, in the type at that place among the `VALUE_TYPES`.
fn encode_as<N: Pod>(sparse: Sparse<'_>, width: usize, value_type: usize, values: &[N], to: &mut Vec<u64>) {
    let starts: Vec<usize> = sparse.starts.iter().map(|start| start - sparse.starts[0]).collect();
    let (rows, indices) = (starts.len() - 1, &sparse.indices[sparse.starts[0]..][..values.len()]);
    let header = to.len();
    to.extend([rows, width, values.len(), 0, 0, value_type, 0].map(|word| word as u64));
    to[header + 3] = append_half(by_rows(&starts, indices, values, width), width, to);
    to[header + 4] = append_half(by_columns(&starts, indices, values, width), rows, to);
}

/// Appends a half whose indices lie below `reach`, and returns the number of its runs.
fn append_half<N: Pod>(Half { ends, indices, values }: Half<N>, reach: usize, to: &mut Vec<u64>) -> u64 {
    let mut append = |bytes: &[u8]| {
        let start = to.len();
        to.resize(start + bytes.len().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut to[start..])[..bytes.len()].copy_from_slice(bytes);
    };
    append(bytemuck::cast_slice(&ends));
    match reach <= SHORT_INDICES {
        true => append(bytemuck::cast_slice(&indices.iter().map(|&index| index as u16).collect::<Vec<_>>())),
        false => append(bytemuck::cast_slice(&indices)),
    }
    append(bytemuck::cast_slice(&values));
    ends.len() as u64
}

fn by_rows<N: Pod>(starts: &[usize], indices: &[u32], values: &[N], width: usize) -> Half<N> {
    let rows = starts.len() - 1;
    let tile = width.div_ceil(width.div_ceil(TILE).min((values.len() / rows.max(1) / LEAST_RUN).max(1)));
    let mut half = Half {
        ends: Vec::new(),
        indices: Vec::with_capacity(values.len()),
        values: Vec::with_capacity(values.len()),
    };
    let mut next = starts[..rows].to_vec();
    for right in (tile..width + tile).step_by(tile) {
        for (row, (start, &end)) in next.iter_mut().zip(&starts[1..]).enumerate() {
            // Counting in whole chunks vectorises, and meets one unforeseen branch for a run.
            let rest = &indices[*start..end];
            let passed = 16 * rest.chunks_exact(16).take_while(|chunk| (chunk[15] as usize) < right).count();
            let len = passed
                + rest[passed..rest.len().min(passed + 16)]
                    .iter()
                    .filter(|&&index| index < right as u32)
                    .count();
            if len > 0 {
                half.indices.extend_from_slice(&rest[..len]);
                half.values.extend_from_slice(&values[*start..][..len]);
                half.ends.push([row as u32, half.values.len() as u32]);
                *start += len;
            }
        }
    }
    half
}

fn by_columns<N: Pod>(starts: &[usize], indices: &[u32], values: &[N], width: usize) -> Half<N> {
    let rows = starts.len() - 1;
    let mut half =
        Half { ends: Vec::new(), indices: vec![0; values.len()], values: vec![N::zeroed(); values.len()] };
    // A band has enough cells to pay for a sweep over all columns.
    let band = rows.div_ceil(rows.div_ceil(TILE).min(values.len() / width).max(1)).max(1);
    let mut next = vec![0_u32; width];
    for top in (0..rows).step_by(band) {
        let bottom = rows.min(top + band);
        next.fill(0);
        for &column in &indices[starts[top]..starts[bottom]] {
            next[column as usize] += 1;
        }
        let mut end = starts[top] as u32;
        for (column, next) in (0..).zip(&mut next).filter(|(_, count)| **count > 0) {
            end += std::mem::replace(next, end);
            half.ends.push([column, end]);
        }
        for row in top..bottom {
            let cells = starts[row]..starts[row + 1];
            for (&column, &value) in indices[cells.clone()].iter().zip(&values[cells]) {
                let place = &mut next[column as usize];
                (half.indices[*place as usize], half.values[*place as usize]) = (row as u32, value);
                *place += 1;
            }
        }
    }
    half
}
