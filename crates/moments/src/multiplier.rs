//! The engine that adds rows of any layout to the products `Y'(Y Q)`.

use std::ops::Range;

use eigenstream_block::{Block, Layout, NumberType, Sparse, SparseRows, Values};

use crate::aligned::{Aligned, LARGE_PANELS};
use crate::bands::{Banded, bands};
use crate::compact::CompactRows;
use crate::counts::{Counts, RowGaps};
use crate::kernel::{RUN, Sums};
use crate::product::{Multiplicand, Products, Vectors};
use crate::screen::{BadCell, Missing, Omitted, screen};
use crate::simd::Real;
use crate::slices::add_to;

/// A change between the two halves of the product. It gets some rows of the block, their centred scores, and the sums.
pub(crate) type Adjust<'a> = dyn FnMut(Range<usize>, &mut [f64], &mut [f64]) + 'a;

/// The buffers that one thread needs to add rows to [`Products`].
#[derive(Debug, Default)]
pub struct Multiplier {
    single: Buffers<f32>,
    double: Buffers<f64>,
    decoded: SparseRows,
}

#[derive(Debug, Default)]
struct Buffers<T> {
    has_helpers: bool,
    scores: Vec<f64>,
    /// The scores in the precision of the products, on whole cache lines.
    rounded: Aligned<T>,
    packed: SparseRows,
    encoded: Vec<u64>,
}

impl Multiplier {
    /// The rows that do best in a dense block.
    pub const ROWS: usize = RUN;

    /// The most bytes that it takes for `count` vectors of this `width`, and sparse blocks of `rows` and `cells`.
    pub fn bytes_for(width: usize, count: usize, rows: usize, cells: usize) -> u64 {
        let scores = 16 * count * rows.max(RUN) + 8 * count * RUN * bands(width).len();
        (32 * width + scores + (2 * CompactRows::CELL_BYTES) * cells) as u64
    }

    /// The most bytes of each thread that multiplies, be it one that reads or one that helps.
    pub fn thread_bytes(count: usize) -> u64 {
        ((3 << 20) + 8 * count * RUN) as u64
    }

    /// Lets idle threads of the current rayon pool share each product of dense rows or genotypes. The bits stay the same.
    pub fn share_products(&mut self, has_helpers: bool) {
        self.single.has_helpers = has_helpers;
        self.double.has_helpers = has_helpers;
    }

    /// Adds the rows of `block`. Products in float32 need dense rows that float32 holds, and no weights.
    pub fn push(
        &mut self,
        by: &Multiplicand,
        products: &mut Products,
        block: &Block<'_>,
    ) -> Result<(), BadCell> {
        let mut add =
            |products: &mut Products, block: &Block<'_>| self.add(by, products, block, &mut |_, _, _| ());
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

    /// Adds the rows of a `block` that needs no screening.
    pub(crate) fn add(
        &mut self,
        by: &Multiplicand,
        products: &mut Products,
        block: &Block<'_>,
        adjust: &mut Adjust<'_>,
    ) -> Result<(), BadCell> {
        match by.centre.is_single {
            true => self.single.add(by, &by.single, products, block, adjust),
            false => self.double.add(by, &by.double, products, block, adjust),
        }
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
            let mut decoded = std::mem::take(&mut self.decoded);
            rows.decode(&mut decoded);
            let block = decoded
                .block(by.centre.remainder.len(), NumberType::F64)
                .with_weights(weights.map(Values::of));
            self.add(by, products, &block, &mut |_, _, _| ()).expect("they were screened");
            self.decoded = decoded;
            return;
        }
        if let Some(profile) = &mut products.profile {
            profile.add_compact(rows, weights);
        }
        let all_weights = weights.map_or_else(|| vec![1.0; rows.rows], <[f64]>::to_vec);
        match by.centre.is_single {
            true => self.single.add_compact(
                by,
                &by.single.matrix,
                products,
                rows,
                &all_weights,
                &mut |_, _, _| (),
            ),
            false => self.double.add_compact(
                by,
                &by.double.matrix,
                products,
                rows,
                &all_weights,
                &mut |_, _, _| (),
            ),
        }
    }
}

impl<T: Real> Buffers<T> {
    fn add(
        &mut self,
        by: &Multiplicand,
        vectors: &Vectors<T>,
        products: &mut Products,
        block: &Block<'_>,
        adjust: &mut Adjust<'_>,
    ) -> Result<(), BadCell> {
        let matrix = &vectors.matrix;
        let mut weights = Vec::new();
        if let Some(stored) = block.weights() {
            stored.widen_into(&mut weights);
        }
        weights.resize(block.rows(), 1.0);
        if let Some(profile) = products.profile.as_mut().filter(|_| block.rows() > 0) {
            profile.counts.add(&Counts::of(block, 0..block.rows()));
            if by.missing.keeps_gaps() {
                profile.counts.row_gaps.add(RowGaps::of_block(block));
            }
        }
        if let Layout::Sparse(sparse) = block.layout() {
            self.add_sparse(by, matrix, products, sparse, &weights, adjust);
            return Ok(());
        }
        let values =
            if let Layout::Calls(_) = block.layout() { vectors.values_of_calls(&by.centre) } else { &[] };
        let banded = Banded { by, matrix, block, weights: &weights, values, has_helpers: self.has_helpers };
        for start in (0..block.rows()).step_by(RUN) {
            let rows = start..block.rows().min(start + RUN);
            let cells = rows.len() * by.depth;
            self.clear_scores(by, rows.len());
            self.scores.resize(bands(block.width()).len() * cells, 0.0);
            banded.add_scores(&rows, &mut self.scores, products.profile.as_mut())?;
            let (scores, of_later_bands) = self.scores.split_at_mut(cells);
            for more in of_later_bands.chunks_exact(cells) {
                add_to(scores, more);
            }
            self.scores.truncate(cells);
            self.finish_scores(by, (&weights, rows.clone()), products, adjust);
            banded.add_sums(&rows, &self.rounded[..cells], &mut products.sums)?;
        }
        Ok(())
    }

    /// Forgets the scores, and makes room for those of so many `rows`.
    fn clear_scores(&mut self, by: &Multiplicand, rows: usize) {
        self.scores.clear();
        if self.rounded.len() < rows * by.depth {
            self.rounded = Aligned::zeros(rows * by.depth, LARGE_PANELS);
        }
    }

    /// Centres, adjusts, weights and rounds the scores of some `rows`, ready for the second half.
    fn finish_scores(
        &mut self,
        by: &Multiplicand,
        (weights, rows): (&[f64], Range<usize>),
        products: &mut Products,
        adjust: &mut Adjust<'_>,
    ) {
        for scores in self.scores.chunks_exact_mut(by.depth) {
            for (score, bias) in scores.iter_mut().zip(&by.bias) {
                *score -= bias;
            }
        }
        adjust(rows.clone(), &mut self.scores, &mut products.sums);
        let buffers = self.scores.chunks_exact_mut(by.depth).zip(self.rounded.chunks_exact_mut(by.depth));
        for ((scores, rounded), weight) in buffers.zip(&weights[rows]) {
            for ((score, rounded), squares) in scores.iter_mut().zip(rounded).zip(&mut products.squares) {
                let centred = *score;
                *rounded = T::of(centred * weight);
                *score = rounded.to_f64();
                *squares += centred * *score;
            }
            add_to(&mut products.totals, scores);
        }
    }

    fn add_sparse(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        sparse: Sparse<'_>,
        weights: &[f64],
        adjust: &mut Adjust<'_>,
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
        self.add_compact(by, matrix, products, CompactRows::new(&encoded), weights, adjust);
        self.encoded = encoded;
    }

    fn add_compact(
        &mut self,
        by: &Multiplicand,
        matrix: &[T],
        products: &mut Products,
        rows: CompactRows<'_>,
        weights: &[f64],
        adjust: &mut Adjust<'_>,
    ) {
        self.clear_scores(by, rows.rows);
        let rounded = &mut self.rounded[..rows.rows * by.depth];
        rounded.fill(T::default());
        rows.by_rows.add_product(by.set, matrix, by.depth, Sums::Own(rounded));
        self.scores.extend(rounded.iter().map(|score| score.to_f64()));
        self.finish_scores(by, (weights, 0..rows.rows), products, adjust);
        rows.by_columns.add_product(by.set, &self.rounded, by.depth, Sums::Double(&mut products.sums));
    }
}
