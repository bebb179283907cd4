//! The engine that adds rows of any layout to the products `Y'(Y Q)`.
//!
//! A block's rows are too long for any cache, so each half goes over it a strip of columns at a
//! time, while the next strip is fetched.

use std::ops::Range;

use eigenstream_block::{Block, Calls, Layout, NumberType, Sparse, SparseRows, Values};

use crate::aligned::{Aligned, LARGE_PANELS};
use crate::compact::CompactRows;
use crate::counts::Counts;
use crate::genotypes::{Genotypes, Tables, TallyCalls};
use crate::kernel::{Half, NextStrip, RUN, Strip, Sums};
use crate::pack::Packer;
use crate::product::{Multiplicand, Products};
use crate::profile::{Centre, ColumnSums};
use crate::screen::{BadCell, Missing, Omitted, check_cells, screen};
use crate::simd::{Isa, MAX_LANES, Multiply, Real, VectorJob};
use crate::slices::add_to;

/// A row of a strip. With `RUN` rows, that strip and the next stay in the second-level cache.
const STRIP_BYTES: usize = 1024;

/// The buffers that one thread needs to add rows to [`Products`].
#[derive(Debug, Default)]
pub struct Multiplier {
    single: Buffers<f32>,
    double: Buffers<f64>,
    decoded: SparseRows,
}

#[derive(Debug, Default)]
struct Buffers<T> {
    packer: Packer<T>,
    scores: Vec<f64>,
    /// The scores in the precision of the products, on whole cache lines.
    rounded: Aligned<T>,
    packed: SparseRows,
    encoded: Vec<u64>,
    tables: Tables<T>,
}

impl Multiplier {
    /// The rows that do best in a dense block.
    pub const ROWS: usize = RUN;

    /// The most bytes that it takes for `count` vectors, and sparse blocks of `rows` and `cells`.
    pub fn bytes_for(count: usize, rows: usize, cells: usize) -> u64 {
        ((3 << 20) + 16 * count * rows.max(RUN) + (2 * CompactRows::CELL_BYTES) * cells) as u64
    }

    /// Adds the rows of `block`. Products in float32 need dense rows that float32 holds, and no weights.
    pub fn push(
        &mut self,
        by: &Multiplicand,
        products: &mut Products,
        block: &Block<'_>,
    ) -> Result<(), BadCell> {
        let mut add = |products: &mut Products, block: &Block<'_>| match by.centre.is_single {
            true => self.single.add(by, &by.single, products, block),
            false => self.double.add(by, &by.double, products, block),
        };
        // Packing finds any other fault by itself.
        let is_packed = matches!(block.layout(), Layout::Rows(_) | Layout::Columns(_));
        if by.missing != Missing::Drop && block.weights().is_none() && is_packed {
            return add(products, block);
        }
        let mut omitted = Omitted::default();
        screen(block, by.missing, by.weights, &mut omitted, |kept| {
            add(products, kept).expect("they were screened")
        })?;
        products.add_omitted(&omitted);
        Ok(())
    }

    /// Adds `rows` that have been screened, with any `weights`. They are decoded only if they have to be
    /// centred or filled.
    pub fn push_compact(
        &mut self,
        by: &Multiplicand,
        products: &mut Products,
        rows: CompactRows<'_>,
        weights: Option<&[f64]>,
    ) {
        if !by.is_plain || rows.has_gaps {
            rows.decode(&mut self.decoded);
            let block = self
                .decoded
                .block(by.centre.remainder.len(), NumberType::F64)
                .with_weights(weights.map(Values::of));
            let outcome = match by.centre.is_single {
                true => self.single.add(by, &by.single, products, &block),
                false => self.double.add(by, &by.double, products, &block),
            };
            return outcome.expect("they were screened");
        }
        if let Some(profile) = &mut products.profile {
            profile.add_compact(rows, weights);
        }
        let all_weights = weights.map_or_else(|| vec![1.0; rows.rows], <[f64]>::to_vec);
        match by.centre.is_single {
            true => self.single.add_compact(by, &by.single, products, rows, &all_weights),
            false => self.double.add_compact(by, &by.double, products, rows, &all_weights),
        }
    }
}

impl<T: Real> Buffers<T> {
    fn add(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        block: &Block<'_>,
    ) -> Result<(), BadCell> {
        let mut weights = Vec::new();
        if let Some(stored) = block.weights() {
            stored.widen_into(&mut weights);
        }
        weights.resize(block.rows(), 1.0);
        if let Some(profile) = products.profile.as_mut().filter(|_| block.rows() > 0) {
            profile.counts.add(&Counts::of(block, 0..block.rows()));
        }
        if let Layout::Sparse(sparse) = block.layout() {
            self.add_sparse(by, matrix, products, sparse, &weights);
            return Ok(());
        } else if let Layout::Calls(calls) = block.layout() {
            self.add_calls(by, matrix, products, calls, &weights);
            return Ok(());
        }
        (0..block.rows())
            .step_by(RUN)
            .map(|start| start..block.rows().min(start + RUN))
            .try_for_each(|rows| self.add_dense(by, matrix, products, block, rows.clone(), &weights[rows]))
    }

    /// Forgets the scores, and makes room for those of so many `rows`.
    fn clear_scores(&mut self, by: &Multiplicand, rows: usize) {
        self.scores.clear();
        if self.rounded.len() < rows * by.depth {
            self.rounded = Aligned::zeros(rows * by.depth, LARGE_PANELS);
        }
    }

    /// Centres, weights and rounds the scores, ready for the second half.
    fn finish_scores(&mut self, by: &Multiplicand, weights: &[f64], products: &mut Products) {
        let rows = self.scores.chunks_exact_mut(by.depth).zip(self.rounded.chunks_exact_mut(by.depth));
        for ((scores, rounded), weight) in rows.zip(weights) {
            for ((score, rounded), (bias, squares)) in
                scores.iter_mut().zip(rounded).zip(by.bias.iter().zip(&mut products.squares))
            {
                let centred = *score - bias;
                *rounded = T::of(centred * weight);
                *score = rounded.to_f64();
                *squares += centred * *score;
            }
            add_to(&mut products.totals, scores);
        }
    }

    fn add_dense(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        block: &Block<'_>,
        rows: Range<usize>,
        weights: &[f64],
    ) -> Result<(), BadCell> {
        // A strip that is packed takes room in the cache twice.
        let bytes = if by.is_plain && by.centre.is_clean { STRIP_BYTES } else { STRIP_BYTES / 2 };
        let (width, depth, step) = (block.width(), by.depth, bytes / size_of::<T>());
        self.clear_scores(by, rows.len());
        self.scores.resize(rows.len() * depth, 0.0);
        for is_transposed in [false, true] {
            if is_transposed {
                self.finish_scores(by, weights, products);
            }
            for left in (0..width).step_by(step) {
                let columns = left..width.min(left + step);
                let stored = stored_strip(by, block, &rows, &columns).filter(|_| products.profile.is_none());
                if stored.is_none() {
                    let profile = products.profile.as_mut().filter(|_| !is_transposed);
                    self.pack(by, block, rows.clone(), columns.clone(), weights, profile)?;
                }
                let within = columns.start * depth..columns.end * depth;
                let (factor, sums) = match is_transposed {
                    false => (&matrix[within], &mut self.scores[..]),
                    true => (&self.rounded[..rows.len() * depth], &mut products.sums[within]),
                };
                let next = next_strip(block, &rows, columns.end % width, step);
                Half {
                    strip: stored.unwrap_or(Strip::packed(&self.packer.panels)),
                    is_transposed,
                    factor,
                    depth,
                    sums,
                    next,
                }
                .add(by.set);
            }
        }
        Ok(())
    }

    fn add_calls(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        calls: Calls<'_>,
        weights: &[f64],
    ) {
        let Centre { frame, remainder, .. } = &by.centre;
        let of_column = |j: usize| {
            let packed = |value: f32| (f64::from(value) - frame.shift[j]) * frame.scale[j];
            Calls::VALUES.map(|value| T::of(if value.is_nan() { remainder[j] } else { packed(value) }))
        };
        let values = &Vec::from_iter((0..remainder.len()).map(of_column));
        if let Some(sums) = &mut products.profile {
            let weights = weights.iter().any(|&weight| weight != 1.0).then_some(weights);
            by.set.run(TallyCalls { calls, values, weights, sums });
        }
        for (start, weights) in (0..).step_by(RUN).zip(weights.chunks(RUN)) {
            let genotypes = Genotypes { set: by.set, calls, rows: start..start + weights.len(), values };
            self.clear_scores(by, weights.len());
            self.scores.resize(weights.len() * by.depth, 0.0);
            genotypes.add_scores(&mut self.tables, matrix, by.depth, &mut self.scores);
            self.finish_scores(by, weights, products);
            genotypes.add_sums(
                &mut self.tables,
                &self.rounded[..self.scores.len()],
                by.depth,
                &mut products.sums,
            );
        }
    }

    /// Packs a strip with its gaps filled, and adds it to any `profile`.
    fn pack(
        &mut self,
        by: &Multiplicand,
        block: &Block<'_>,
        rows: Range<usize>,
        columns: Range<usize>,
        weights: &[f64],
        mut profile: Option<&mut ColumnSums>,
    ) -> Result<(), BadCell> {
        let (strip, Centre { frame, remainder, .. }, left) =
            (block.columns(columns.clone()), &by.centre, columns.start);
        self.packer.pack_strip(by.set, block, rows.clone(), columns.clone(), frame);
        let tally = &self.packer.tally;
        let is_clean = tally.sums.iter().fold(true, |all, sum| all & sum.is_finite());
        check_cells(&strip, rows, tally, by.missing).map_err(|bad| bad.beyond(left))?;
        if !is_clean || (profile.is_some() && block.weights().is_some()) {
            let gaps =
                profile.as_mut().map(|profile| (&mut profile.absent[left..], &mut profile.missing[left..]));
            by.set.run(Mend { packer: &mut self.packer, fill: &remainder[columns], weights, gaps });
        }
        if let Some(profile) = profile {
            profile.absorb(left, &self.packer.tally);
        }
        Ok(())
    }

    fn add_sparse(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        sparse: Sparse<'_>,
        weights: &[f64],
    ) {
        by.centre.frame.pack_sparse(sparse, 0..weights.len(), &by.shifted, &mut self.packed);
        if let Some(profile) = &mut products.profile {
            profile.add_sparse(sparse, &self.packed, weights, by.missing);
        }
        let SparseRows { starts, indices, values } = &mut self.packed;
        for (value, &column) in values.iter_mut().zip(indices.iter()).filter(|(value, _)| value.is_nan()) {
            *value = by.centre.remainder[column as usize];
        }
        let mut encoded = std::mem::take(&mut self.encoded);
        encoded.clear();
        CompactRows::encode(
            Sparse { starts, indices, values, ..sparse },
            by.centre.remainder.len(),
            &mut encoded,
        );
        self.add_compact(by, matrix, products, CompactRows::new(&encoded), weights);
        self.encoded = encoded;
    }

    fn add_compact(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        rows: CompactRows<'_>,
        weights: &[f64],
    ) {
        self.clear_scores(by, rows.rows);
        let rounded = &mut self.rounded[..rows.rows * by.depth];
        rounded.fill(T::default());
        rows.by_rows.add_product(by.set, matrix, by.depth, Sums::Own(rounded));
        self.scores.extend(rounded.iter().map(|score| score.to_f64()));
        self.finish_scores(by, weights, products);
        rows.by_columns.add_product(by.set, &self.rounded, by.depth, Sums::Double(&mut products.sums));
    }
}

/// The strip in place, if packing would only copy it.
fn stored_strip<'a, T: Real>(
    by: &Multiplicand,
    block: &Block<'a>,
    rows: &Range<usize>,
    columns: &Range<usize>,
) -> Option<Strip<'a, T>> {
    let Layout::Rows(values) = block.layout() else { return None };
    let is_ready = by.is_plain && by.centre.is_clean && values.number_type() == T::TYPE;
    let cells: &[T] = bytemuck::try_cast_slice(values.bytes()).ok().filter(|_| is_ready)?;
    Strip::stored(
        by.set,
        &cells[rows.start * block.width() + columns.start..],
        (rows.len(), columns.len()),
        block.width(),
    )
}

fn next_strip(block: &Block<'_>, rows: &Range<usize>, left: usize, columns: usize) -> NextStrip {
    let Layout::Rows(values) = block.layout() else { return NextStrip::new(&[0], 0, 0) };
    let (size, width) = (values.number_type().size(), block.width());
    NextStrip::new(
        values.slice(rows.start * width + left..rows.end * width).bytes(),
        columns * size,
        width * size,
    )
}

/// Fills the gaps of a packed strip, and tallies it again with weights and without the gaps.
struct Mend<'a, T> {
    packer: &'a mut Packer<T>,
    fill: &'a [f64],
    weights: &'a [f64],
    /// The weight and the number of each column's gaps, where the tally is wanted.
    gaps: Option<(&'a mut [f64], &'a mut [u64])>,
}

impl<T: Real> VectorJob for Mend<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let lanes = T::Vector::<I>::LANES;
        for (index, fills) in self.fill.chunks(lanes).enumerate() {
            let (mut fill, panel) = ([T::default(); MAX_LANES], self.packer.panels.panel_mut(index));
            for (to, &from) in fill.iter_mut().zip(fills) {
                *to = T::of(from);
            }
            if let Some((absent, missing)) = &mut self.gaps {
                let mut sums = [[0.0; MAX_LANES]; 4];
                for (row, weight) in panel.chunks_exact(lanes).zip(self.weights) {
                    for (lane, cell) in row.iter().enumerate() {
                        let (value, gap) =
                            if cell.to_f64().is_nan() { (0.0, 1.0) } else { (cell.to_f64(), 0.0) };
                        sums[0][lane] += weight * value;
                        sums[1][lane] += weight * value * value;
                        sums[2][lane] += weight * gap;
                        sums[3][lane] += gap;
                    }
                }
                for (lane, column) in (index * lanes..).take(fills.len()).enumerate() {
                    (self.packer.tally.sums[column], self.packer.tally.squares[column]) =
                        (sums[0][lane], sums[1][lane]);
                    absent[column] += sums[2][lane];
                    missing[column] += sums[3][lane] as u64;
                }
            }
            for row in panel.chunks_exact_mut(lanes) {
                for (cell, fill) in row.iter_mut().zip(fill) {
                    *cell = if cell.to_f32().is_nan() { fill } else { *cell };
                }
            }
        }
    }
}
