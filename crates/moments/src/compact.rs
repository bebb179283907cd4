//! Sparse rows as bytes that the products of an iteration read in place.
//!
//! The cells are there twice, in the narrowest types that hold them: once by rows, a tile of columns at a
//! time, and once by columns. So each half of `Y'(Y Q)` gathers from a piece of its dense factor that fits
//! the cache, and neither has to scatter.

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
    /// The rows that do best together, since their scores stay in the cache.
    pub const ROWS: usize = 1024;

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
        let index_type = if has_short_indices(rows, width) { NumberType::U16 } else { NumberType::U32 };
        let [by_rows, by_columns] = [(); 2].map(|()| {
            [index_type, VALUE_TYPES[value_type]].map(|kind| Values::new(take(cells * kind.size()), kind))
        });
        let mut runs = |[indices, values]: [Values<'a>; 2], count: usize| Runs {
            ends: bytemuck::cast_slice::<u8, _>(take(8 * count)),
            indices,
            values,
        };
        Self {
            rows,
            has_gaps: has_gaps == 1,
            by_rows: runs(by_rows, row_runs),
            by_columns: runs(by_columns, column_runs),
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
            let place = next[row]..next[row] + cells.len();
            let stored = indices.slice(cells.clone()).bytes();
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

fn has_short_indices(rows: usize, width: usize) -> bool {
    rows.max(width) <= SHORT_INDICES
}

/// A row or a column, as it is stored.
trait Index: Pod + Ord + Into<u32> {
    /// The low bits of `index`.
    fn of(index: u32) -> Self;

    fn place(self) -> usize {
        self.into() as usize
    }
}

impl Index for u16 {
    fn of(index: u32) -> Self {
        index as u16
    }
}

impl Index for u32 {
    fn of(index: u32) -> Self {
        index
    }
}

/// The cells of one half, while they are being written.
struct Half<'a, I, N> {
    indices: &'a mut [I],
    values: &'a mut [N],
    /// As in [`Runs`].
    ends: Vec<[u32; 2]>,
}

/// `values` are those of the rows' cells, in the type at that place among the `VALUE_TYPES`.
fn encode_as<N: Pod>(sparse: Sparse<'_>, width: usize, value_type: usize, values: &[N], to: &mut Vec<u64>) {
    let rows = sparse.starts.len() - 1;
    let header = to.len();
    to.extend([rows, width, values.len(), 0, 0, value_type, 0].map(|word| word as u64));
    let ends = match has_short_indices(rows, width) {
        true => append_cells::<u16, N>(sparse, width, values, to),
        false => append_cells::<u32, N>(sparse, width, values, to),
    };
    for (half, ends) in ends.iter().enumerate() {
        to[header + 3 + half] = ends.len() as u64;
        to.extend(ends.iter().map(|&end| bytemuck::cast::<_, u64>(end)));
    }
}

/// Appends the indices and the values of both halves, and returns the ends of their runs.
fn append_cells<I: Index, N: Pod>(
    sparse: Sparse<'_>,
    width: usize,
    values: &[N],
    to: &mut Vec<u64>,
) -> [Vec<[u32; 2]>; 2] {
    let cells = values.len();
    let start = to.len();
    let [index_words, value_words] = [size_of::<I>(), size_of::<N>()].map(|size| (size * cells).div_ceil(8));
    to.resize(start + 2 * (index_words + value_words), 0);
    let [mut by_rows, mut by_columns] = <[_; 2]>::from(to[start..].split_at_mut(index_words + value_words))
        .map(|words| {
            let (indices, values) = words.split_at_mut(index_words);
            Half::<I, N> {
                indices: &mut bytemuck::cast_slice_mut(indices)[..cells],
                values: &mut bytemuck::cast_slice_mut(values)[..cells],
                ends: Vec::new(),
            }
        });
    let starts = Vec::from_iter(sparse.starts.iter().map(|start| start - sparse.starts[0]));
    let indices =
        Vec::from_iter(sparse.indices[sparse.starts[0]..][..cells].iter().map(|&index| I::of(index)));
    by_rows.take_tiles(&starts, &indices, values, width);
    by_columns.take_transposed(&by_rows, width);
    [by_rows.ends, by_columns.ends]
}

impl<I: Index, N: Pod> Half<'_, I, N> {
    /// Takes rows that have these `starts` among their cells, a tile of columns at a time.
    fn take_tiles(&mut self, starts: &[usize], indices: &[I], values: &[N], width: usize) {
        let rows = starts.len() - 1;
        let tile = width.div_ceil(width.div_ceil(TILE).min((values.len() / rows.max(1) / LEAST_RUN).max(1)));
        let mut next = starts[..rows].to_vec();
        let mut filled = 0;
        for left in (0..width).step_by(tile) {
            let last = I::of((width.min(left + tile) - 1) as u32);
            for (row, (start, &end)) in next.iter_mut().zip(&starts[1..]).enumerate() {
                // Counting in whole chunks vectorises, and meets one unforeseen branch for a run.
                let rest = &indices[*start..end];
                let passed = 16 * rest.chunks_exact(16).take_while(|chunk| chunk[15] <= last).count();
                let unsure = &rest[passed..rest.len().min(passed + 16)];
                let len =
                    passed + usize::from(unsure.iter().map(|&index| u16::from(index <= last)).sum::<u16>());
                if len > 0 {
                    self.indices[filled..][..len].copy_from_slice(&rest[..len]);
                    self.values[filled..][..len].copy_from_slice(&values[*start..][..len]);
                    *start += len;
                    filled += len;
                    self.ends.push([row as u32, filled as u32]);
                }
            }
        }
    }

    /// Takes the cells of the other half by columns. Its tiles keep the places that are written in the cache.
    fn take_transposed(&mut self, by_rows: &Self, width: usize) {
        // A processor may hold back each load until it knows where all earlier stores go. So the loads
        // for several cells come first.
        const TOGETHER: usize = 4;
        let mut next = vec![0_u32; width];
        let (groups, rest) = by_rows.indices.as_chunks::<TOGETHER>();
        for &group in groups {
            for column in group {
                next[column.place()] += 1;
            }
        }
        for column in rest {
            next[column.place()] += 1;
        }
        let mut end = 0;
        for (column, next) in (0..).zip(&mut next).filter(|(_, count)| **count > 0) {
            end += std::mem::replace(next, end);
            self.ends.push([column, end]);
        }
        let mut start = 0;
        for &[row, end] in &by_rows.ends {
            let (columns, last_columns) = by_rows.indices[start..end as usize].as_chunks::<TOGETHER>();
            let (values, last_values) = by_rows.values[start..end as usize].as_chunks::<TOGETHER>();
            for (&columns, &values) in columns.iter().zip(values) {
                self.place_cells(&mut next, row, columns, values);
            }
            for (&column, &value) in last_columns.iter().zip(last_values) {
                self.place_cells(&mut next, row, [column], [value]);
            }
            start = end as usize;
        }
    }

    /// Puts some cells of one `row` at the `next` places of their `columns`.
    #[inline(always)]
    fn place_cells<const COUNT: usize>(
        &mut self,
        next: &mut [u32],
        row: u32,
        columns: [I; COUNT],
        values: [N; COUNT],
    ) {
        let places = columns.map(|column| next[column.place()]);
        for ((column, value), place) in columns.into_iter().zip(values).zip(places) {
            self.indices[place as usize] = I::of(row);
            self.values[place as usize] = value;
            next[column.place()] = place + 1;
        }
    }
}
