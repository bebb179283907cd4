//! The packing step: one copy that converts, centres and scales rows, and tallies each column.

use std::ops::Range;

use eigenstream_block::{Block, Calls, Layout, Number, NumberType, prefetch, with_number};
use serde::{Deserialize, Serialize};

use crate::kernel::{Panels, RUN};
use crate::simd::{InstructionSet, Isa, MAX_LANES, Multiply, Real, Vector, VectorJob};
use crate::slices::add_to;

/// Rows are summed in groups of this many before the groups are summed. That makes the tallied
/// squares several times more accurate than the kernel's, which they are used to audit.
const GROUP: usize = 16;
/// The bytes that cover the time of a trip to memory.
const LEAST_LEAD: usize = 4096;

/// A packed value is `(x - shift) * scale`. Each scale is a power of two.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShiftAndScale {
    pub shift: Vec<f64>,
    pub scale: Vec<f64>,
}

/// What packing saw in each column. A value that is not finite shows in its column's sum.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally<T = f64> {
    /// The extremes of the stored values, leaving out NaN.
    pub minima: Vec<T>,
    pub maxima: Vec<T>,
    /// The sums of the packed values, and of their squares.
    pub sums: Vec<T>,
    pub squares: Vec<T>,
}

impl<T: Real> Tally<T> {
    #[inline(always)]
    pub fn reset(&mut self, width: usize) {
        let starts = [f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.0];
        let all = [&mut self.minima, &mut self.maxima, &mut self.sums, &mut self.squares];
        for (values, start) in all.into_iter().zip(starts) {
            values.clear();
            values.resize(width, T::of(start));
        }
    }
}

impl Tally {
    #[inline(always)]
    fn absorb<T: Real>(&mut self, run: &Tally<T>) {
        for (all, run) in self.minima.iter_mut().zip(&run.minima) {
            *all = all.min(run.to_f64());
        }
        for (all, run) in self.maxima.iter_mut().zip(&run.maxima) {
            *all = all.max(run.to_f64());
        }
        for (all, run) in self.sums.iter_mut().zip(&run.sums) {
            *all += run.to_f64();
        }
        for (all, run) in self.squares.iter_mut().zip(&run.squares) {
            *all += run.to_f64();
        }
    }
}

/// Packs rows in precision `T`, and keeps its buffers for the next.
#[derive(Debug, Default)]
pub(crate) struct Packer<T> {
    pub panels: Panels<T>,
    pub tally: Tally,
    run: Tally<T>,
    scale: Vec<T>,
    offset: Vec<T>,
    /// One panel's columns, converted, where they are not stored as `T`.
    converted: Vec<T>,
}

impl<T: Real> Packer<T> {
    /// Packs `rows` of `block`. `T` must hold the block's values and the frame's shifts exactly.
    pub fn pack(
        &mut self,
        set: InstructionSet,
        block: &Block<'_>,
        rows: Range<usize>,
        frame: &ShiftAndScale,
    ) {
        self.pack_strip(set, block, rows, 0..block.width(), frame);
    }

    /// Packs just some `columns`.
    pub fn pack_strip(
        &mut self,
        set: InstructionSet,
        block: &Block<'_>,
        rows: Range<usize>,
        columns: Range<usize>,
        frame: &ShiftAndScale,
    ) {
        let block = &block.columns(columns.clone());
        let frame = (&frame.shift[columns.clone()], &frame.scale[columns]);
        self.panels.reshape(set, rows.len(), block.width());
        set.run(Pack { packer: self, block, rows: rows.clone(), frame });
        if !block.all_types(|number_type| !matches!(number_type, NumberType::I64 | NumberType::U64)) {
            self.restore_low_bits(set, block, rows, frame.1);
        }
    }

    /// Gives back to 64-bit integers what rounding them to float64 took.
    fn restore_low_bits(
        &mut self,
        set: InstructionSet,
        block: &Block<'_>,
        rows: Range<usize>,
        scale: &[f64],
    ) {
        const EXACT: f64 = (1u64 << 53) as f64;
        let mut changed = false;
        for (column, scale) in scale.iter().enumerate() {
            let whole = match block.column_type(column) {
                _ if self.tally.maxima[column].max(-self.tally.minima[column]) < EXACT => continue,
                NumberType::I64 => |bytes: &[u8]| i128::from(i64::read(bytes)),
                NumberType::U64 => |bytes: &[u8]| i128::from(u64::read(bytes)),
                _ => continue,
            };
            for row in rows.clone() {
                let exact = whole(block.cell(row, column).bytes());
                let lost = (exact - exact as f64 as i128) as f64;
                let cell = self.panels.cell_mut(row - rows.start, column);
                *cell = T::of(cell.to_f64() + lost * scale);
            }
            changed = true;
        }
        if changed {
            set.run(Recount { packer: self, weights: None, clears_gaps: false });
        }
    }

    /// Puts 0 in the missing cells, multiplies each row by the root of its weight, and tallies the sums and
    /// squares again.
    pub fn clear_gaps_and_weigh(&mut self, set: InstructionSet, weights: Option<&[f64]>) {
        set.run(Recount { packer: self, weights, clears_gaps: true });
    }
}

struct Recount<'a, T> {
    packer: &'a mut Packer<T>,
    weights: Option<&'a [f64]>,
    clears_gaps: bool,
}

impl<T: Real> VectorJob for Recount<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Packer { panels, tally, .. } = self.packer;
        let lanes = T::Vector::<I>::LANES;
        let roots: Vec<f64> = match self.weights {
            Some(weights) => weights.iter().map(|weight| weight.sqrt()).collect(),
            None => vec![1.0; panels.rows()],
        };
        for (index, (sums, squares)) in
            tally.sums.chunks_mut(lanes).zip(tally.squares.chunks_mut(lanes)).enumerate()
        {
            sums.fill(0.0);
            squares.fill(0.0);
            for (group, roots) in panels.panel_mut(index).chunks_mut(GROUP * lanes).zip(roots.chunks(GROUP)) {
                let (mut group_sums, mut group_squares) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
                for (row, root) in group.chunks_exact_mut(lanes).zip(roots) {
                    for lane in 0..lanes {
                        let cell = row[lane].to_f64();
                        let value = if self.clears_gaps & cell.is_nan() { 0.0 } else { cell * root };
                        row[lane] = T::of(value);
                        group_sums[lane] += value * root;
                        group_squares[lane] += value * value;
                    }
                }
                add_to(sums, &group_sums);
                add_to(squares, &group_squares);
            }
        }
    }
}

struct Pack<'a, T> {
    packer: &'a mut Packer<T>,
    block: &'a Block<'a>,
    rows: Range<usize>,
    /// The shifts and the scales.
    frame: (&'a [f64], &'a [f64]),
}

impl<T: Real> VectorJob for Pack<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Self { packer, block, rows, frame: (shift, scale) } = self;
        let width = block.width();
        let padded = packer.panels.count() * T::Vector::<I>::LANES;
        // Lanes past the width hold neighbouring values, which a scale of 0 turns into 0.
        packer.scale.clear();
        packer.scale.extend(scale.iter().map(|&scale| T::of(scale)));
        packer.scale.resize(padded, T::default());
        packer.offset.clear();
        packer.offset.extend(shift.iter().zip(scale).map(|(shift, scale)| T::of(-shift * scale)));
        packer.offset.resize(padded, T::default());
        packer.tally.reset(width);

        for start in (0..rows.len()).step_by(RUN) {
            let run = start..rows.len().min(start + RUN);
            let stored = rows.start + run.start..rows.start + run.end;
            packer.run.reset(padded);
            match block.layout() {
                Layout::Rows(values) => {
                    let stride = block.stride();
                    let all = values.len();
                    let bytes = values.slice(stored.start * stride..all).bytes();
                    with_number!(values.number_type(), N => packer.pack_rows::<T::Vector<I>, N>(bytes, stride, run));
                }
                Layout::Columns(_) | Layout::Calls(_) => {
                    packer.pack_columns::<T::Vector<I>>(block, stored, run)
                }
                Layout::Sparse(_) => unreachable!("sparse rows have kernels of their own"),
            }
            packer.tally.absorb(&packer.run);
        }
    }
}

/// One panel's frame and tally, in registers for a group of rows.
struct Lanes<V> {
    scale: V,
    offset: V,
    minimum: V,
    maximum: V,
    sum: V,
    square: V,
}

impl<V: Vector> Lanes<V> {
    #[inline(always)]
    fn centre(&mut self, stored: V) -> V {
        let packed = stored.mul_add(self.scale, self.offset);
        self.minimum = stored.min(self.minimum);
        self.maximum = stored.max(self.maximum);
        self.sum = self.sum.add(packed);
        self.square = packed.mul_add(packed, self.square);
        packed
    }
}

impl<T: Real> Packer<T> {
    #[inline(always)]
    fn begin_group<V: Vector<Cell = T>>(&self, left: usize) -> Lanes<V> {
        Lanes {
            scale: V::read(&self.scale[left..]),
            offset: V::read(&self.offset[left..]),
            minimum: V::read(&self.run.minima[left..]),
            maximum: V::read(&self.run.maxima[left..]),
            sum: V::zero(),
            square: V::zero(),
        }
    }

    #[inline(always)]
    fn end_group<V: Vector<Cell = T>>(&mut self, left: usize, lanes: Lanes<V>) {
        lanes.minimum.write(&mut self.run.minima[left..]);
        lanes.maximum.write(&mut self.run.maxima[left..]);
        lanes.sum.add(V::read(&self.run.sums[left..])).write(&mut self.run.sums[left..]);
        lanes.square.add(V::read(&self.run.squares[left..])).write(&mut self.run.squares[left..]);
    }

    /// Packs the first rows of `bytes`, which are `stride` numbers apart, into `rows` of the panels.
    #[inline(always)]
    fn pack_rows<V: Vector<Cell = T>, N: Number>(&mut self, bytes: &[u8], stride: usize, rows: Range<usize>) {
        let row_bytes = stride * size_of::<N>();
        // A strip of longer rows was fetched during the product before it.
        let (lead, pace) = if stride == self.panels.width() {
            ((GROUP * row_bytes).max(LEAST_LEAD), V::LANES * size_of::<N>())
        } else {
            (0, 0)
        };
        for top in (0..rows.len()).step_by(GROUP) {
            let count = GROUP.min(rows.len() - top);
            for index in 0..self.panels.count() {
                let left = index * V::LANES;
                let mut lanes = self.begin_group::<V>(left);
                let from = &bytes[top * row_bytes + left * size_of::<N>()..];
                let to =
                    &mut self.panels.panel_mut(index)[(rows.start + top) * V::LANES..][..count * V::LANES];
                if from.len() >= (count - 1) * row_bytes + V::LANES * size_of::<N>() {
                    for (row, to) in to.chunks_exact_mut(V::LANES).enumerate() {
                        // Going down a panel defeats the processor's own prefetcher, so the rows
                        // ahead are asked for in the order of their bytes.
                        let ahead = top * row_bytes + lead + (index * GROUP + row) * pace;
                        prefetch(bytes.as_ptr().wrapping_add(ahead));
                        // SAFETY: the test above found a whole vector in the last of these rows.
                        lanes
                            .centre(unsafe { convert::<V, N>(from.as_ptr().add(row * row_bytes)) })
                            .write(to);
                    }
                } else {
                    for (row, to) in to.chunks_exact_mut(V::LANES).enumerate() {
                        lanes.centre(convert_padded::<V, N>(&from[row * row_bytes..])).write(to);
                    }
                }
                self.end_group(left, lanes);
            }
        }
    }

    /// Packs the `stored` rows of a `block` of columns into `rows` of the panels, transposing in registers.
    #[inline(always)]
    fn pack_columns<V: Vector<Cell = T>>(
        &mut self,
        block: &Block<'_>,
        stored: Range<usize>,
        rows: Range<usize>,
    ) {
        let mut converted = std::mem::take(&mut self.converted);
        converted.resize(V::LANES * RUN, T::default());
        for index in 0..block.width().div_ceil(V::LANES) {
            // Each source is `rows` rounded up to whole vectors. Lanes past the width repeat a column.
            let mut sources = [std::ptr::null::<T>(); MAX_LANES];
            for (lane, spare) in converted.chunks_exact_mut(RUN).enumerate() {
                let column = index * V::LANES + lane;
                sources[lane] = if column < block.width() {
                    column_as(block, column, &stored, V::LANES, spare)
                } else {
                    sources[0]
                };
            }
            for top in (0..rows.len()).step_by(GROUP) {
                let mut lanes = self.begin_group::<V>(index * V::LANES);
                let group = rows.start + top..rows.end.min(rows.start + top + GROUP);
                let to = &mut self.panels.panel_mut(index)[group.start * V::LANES..group.end * V::LANES];
                for (square, to) in to.chunks_mut(V::LANES * V::LANES).enumerate() {
                    let mut vectors = [V::zero(); MAX_LANES];
                    for lane in 0..V::LANES {
                        // A column's next block usually follows this one, and the processor's own
                        // prefetcher can't follow so many streams.
                        prefetch(sources[lane].wrapping_add(top + square * V::LANES + RUN).cast());
                        // SAFETY: this square starts inside `rows`, and each source holds whole vectors.
                        vectors[lane] = unsafe { V::load(sources[lane].add(top + square * V::LANES)) };
                    }
                    transpose(&mut vectors);
                    for (row, vector) in vectors[..V::LANES].iter().enumerate() {
                        if let Some(to) = to.get_mut(row * V::LANES..(row + 1) * V::LANES) {
                            lanes.centre(*vector).write(to);
                        }
                    }
                }
                self.end_group(index * V::LANES, lanes);
            }
        }
        self.converted = converted;
    }
}

/// The start of some `rows` of a `column` as `T`: in place if they are whole vectors of it, and else in `spare`.
#[inline(always)]
fn column_as<T: Real>(
    block: &Block<'_>,
    column: usize,
    rows: &Range<usize>,
    lanes: usize,
    spare: &mut [T],
) -> *const T {
    match block.layout() {
        Layout::Calls(calls) => {
            calls.decode(column, rows.start, Calls::VALUES.map(T::of), &mut spare[..rows.len()])
        }
        Layout::Columns(columns) => {
            let values = columns[column].slice(rows.clone());
            if values.number_type() == T::TYPE && rows.len().is_multiple_of(lanes) {
                return values.bytes().as_ptr().cast();
            }
            with_number!(values.number_type(), N => {
                for (to, from) in spare.iter_mut().zip(values.bytes().chunks_exact(size_of::<N>())) {
                    *to = T::of(N::read(from));
                }
            });
        }
        _ => unreachable!("the block lies by columns"),
    }
    spare.as_ptr()
}

/// # Safety
/// `V::LANES` numbers must be readable at `from`.
#[inline(always)]
unsafe fn convert<V: Vector<Cell: Real>, N: Number>(from: *const u8) -> V {
    let mut cells = [V::Cell::default(); MAX_LANES];
    for (lane, cell) in cells[..V::LANES].iter_mut().enumerate() {
        // SAFETY: the caller vouches for it.
        *cell = V::Cell::of(unsafe { from.cast::<N>().add(lane).read_unaligned() });
    }
    V::read(&cells)
}

#[inline(always)]
fn convert_padded<V: Vector<Cell: Real>, N: Number>(from: &[u8]) -> V {
    let mut padded = [0; MAX_LANES * size_of::<f64>()];
    let len = from.len().min(V::LANES * size_of::<N>());
    padded[..len].copy_from_slice(&from[..len]);
    // SAFETY: `padded` holds the longest vector of the largest type.
    unsafe { convert::<V, N>(padded.as_ptr()) }
}

/// Transposes the first `V::LANES` vectors: each perfect shuffle rotates an entry's index by a bit.
#[inline(always)]
fn transpose<V: Vector>(vectors: &mut [V; MAX_LANES]) {
    for _ in 0..V::LANES.ilog2() {
        let before = *vectors;
        for index in 0..V::LANES / 2 {
            (vectors[2 * index], vectors[2 * index + 1]) = before[index].zip(before[index + V::LANES / 2]);
        }
    }
}
