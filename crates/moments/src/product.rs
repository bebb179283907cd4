//! The scatter matrix times a few vectors, as `Y'(Y Q)`, without the matrix: the vectors, and the sums of their products.

use std::sync::OnceLock;

use eigenstream_block::Calls;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::aligned::{Aligned, LARGE_PANELS, resident};
use crate::counts::WeightKind;
use crate::pack::ShiftAndScale;
use crate::profile::{Centre, ColumnSums, Measured};
use crate::screen::{Missing, Omitted};
use crate::simd::{InstructionSet, MAX_LANES, Real};
use crate::slices::add_to;

/// The columns that one task packs. The number is fixed, since it decides the order of a sum.
const TASK_COLUMNS: usize = 4096;
/// The sums that one task merges.
const TASK_SUMS: usize = 32 << 10;

/// The vectors `Q`, packed for the kernels, with the centre of the rows. Threads share it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Multiplicand {
    #[serde(skip, default = "InstructionSet::best")]
    pub(crate) set: InstructionSet,
    pub(crate) centre: Centre,
    pub(crate) missing: Missing,
    pub(crate) weights: WeightKind,
    count: usize,
    /// The count, padded to whole vectors.
    pub(crate) depth: usize,
    /// The vectors in float32, or else in float64. The other field is empty.
    pub(crate) single: Vectors<f32>,
    pub(crate) double: Vectors<f64>,
    /// The scores of the mean, which are taken off each row's so that the second half cancels nothing.
    pub(crate) bias: Vec<f64>,
    pub(crate) shifted: Vec<u32>,
    /// Whether rows pack as they are.
    pub(crate) is_plain: bool,
}

/// The part of a [`Multiplicand`] that is in the precision of its products.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(bound = "Aligned<T>: Serialize + serde::de::DeserializeOwned")]
pub(crate) struct Vectors<T> {
    pub matrix: Aligned<T>,
    #[serde(skip)]
    of_calls: OnceLock<Vec<[T; 4]>>,
}

impl<T: Real> Vectors<T> {
    /// What each code of a genotype stands for in each column, once it is packed and its gaps are filled.
    pub fn values_of_calls(&self, Centre { frame, remainder, .. }: &Centre) -> &[[T; 4]] {
        let of_column = |j: usize| {
            let packed = |value: f32| (f64::from(value) - frame.shift[j]) * frame.scale[j];
            Calls::VALUES.map(|value| T::of(if value.is_nan() { remainder[j] } else { packed(value) }))
        };
        self.of_calls.get_or_init(|| (0..remainder.len()).map(of_column).collect())
    }
}

impl Multiplicand {
    /// `count` vectors, whose `entry(column, vector)` multiplies that column in its own units.
    pub fn new(
        set: InstructionSet,
        centre: Centre,
        missing: Missing,
        weights: WeightKind,
        count: usize,
        entry: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Self {
        fn pack<T: Real>(
            centre: &Centre,
            count: usize,
            bias: &mut [f64],
            entry: impl Fn(usize, usize) -> f64 + Sync,
        ) -> Vectors<T> {
            let mut cells = Aligned::zeros(centre.remainder.len() * bias.len(), LARGE_PANELS);
            let depth = bias.len();
            let pack_some = |(index, rows): (usize, &mut [T])| {
                let mut bias = vec![0.0; depth];
                for (column, row) in (index * TASK_COLUMNS..).zip(rows.chunks_exact_mut(depth)) {
                    let unscale = 1.0 / centre.frame.scale[column];
                    let remainder = centre.remainder[column];
                    for (vector, (cell, bias)) in row[..count].iter_mut().zip(&mut bias).enumerate() {
                        *cell = T::of(entry(column, vector) * unscale);
                        *bias += remainder * cell.to_f64();
                    }
                }
                bias
            };
            for part in
                cells.par_chunks_mut(TASK_COLUMNS * depth).enumerate().map(pack_some).collect::<Vec<_>>()
            {
                add_to(bias, &part);
            }
            Vectors { matrix: cells, of_calls: OnceLock::new() }
        }
        let depth = count.next_multiple_of(MAX_LANES);
        let mut bias = vec![0.0; depth];
        let (single, double) = match centre.is_single {
            true => (pack(&centre, count, &mut bias, entry), Vectors::default()),
            false => (Vectors::default(), pack(&centre, count, &mut bias, entry)),
        };
        let shifted = centre.frame.shifted_columns();
        let is_plain = shifted.is_empty() && centre.frame.scale.iter().all(|&scale| scale == 1.0);
        Self { set, centre, missing, weights, count, depth, single, double, bias, shifted, is_plain }
    }

    /// Whether the products are in float32.
    pub fn is_single(&self) -> bool {
        self.centre.is_single
    }

    /// The number of vectors.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The sums of no rows. With `measures`, they will also hold each column's own.
    pub fn no_products(&self, measures: bool) -> Products {
        let width = self.centre.remainder.len();
        Products {
            sums: Aligned::zeros(width * self.depth, LARGE_PANELS),
            totals: vec![0.0; self.depth],
            squares: vec![0.0; self.depth],
            profile: measures.then(|| ColumnSums::new(width)),
        }
    }

    /// What the pass found of the columns, if it measured them. `epsilon` is that of each one's type.
    pub fn measured(&self, products: &mut Products, epsilon: &[f64]) -> Option<Measured> {
        Some(products.profile.take()?.finish(&self.centre, self.weights, epsilon))
    }

    /// The scatter about `mean` times the vectors, as `entry(column, vector)`, with each column
    /// multiplied by its `factor`.
    pub fn finish<'i>(
        &self,
        products: &'i mut Products,
        mean: &[f64],
        factors: &[f64],
    ) -> impl Fn(usize, usize) -> f64 + Sync + use<'i> {
        let ShiftAndScale { shift, scale } = &self.centre.frame;
        let depth = self.depth;
        let rows = products.sums.par_chunks_exact_mut(depth).with_min_len(TASK_COLUMNS);
        rows.enumerate().for_each(|(column, row)| {
            let remainder = (mean[column] - shift[column]) * scale[column];
            let factor = factors[column] / scale[column];
            for (sum, total) in row[..self.count].iter_mut().zip(&products.totals) {
                *sum = if factor == 0.0 { 0.0 } else { (*sum - remainder * total) * factor };
            }
        });
        let sums = &products.sums[..];
        move |column, vector| sums[column * depth + vector]
    }
}

/// The products of some rows with a [`Multiplicand`]. They merge.
#[derive(Debug, Serialize, Deserialize)]
pub struct Products {
    pub(crate) sums: Aligned<f64>,
    /// The sum of the weighted scores along each vector.
    pub(crate) totals: Vec<f64>,
    /// The sum of their weighted squares.
    pub(crate) squares: Vec<f64>,
    pub(crate) profile: Option<ColumnSums>,
}

impl Products {
    /// The most bytes that they take, as does their multiplicand.
    pub fn bytes_for(width: usize, count: usize) -> u64 {
        (resident(8 * width * count.next_multiple_of(MAX_LANES), LARGE_PANELS) + 56 * width) as u64
    }

    /// The scatter along each vector, for rows of this total `weight`. It is summed in float64 from the
    /// scores, so it shows how far the rounding of the second half has moved the products.
    pub fn scatter_of_scores(&self, weight: f64) -> Vec<f64> {
        self.squares
            .iter()
            .zip(&self.totals)
            .map(|(squares, total)| squares - total / weight * total)
            .collect()
    }

    /// Counts the rows that were left out before these were multiplied, if the columns are being measured.
    pub fn add_omitted(&mut self, omitted: &Omitted) {
        if let Some(profile) = &mut self.profile {
            omitted.count(&mut profile.counts, &mut profile.missing);
        }
    }

    /// Moves the sums of `other` here, which leaves it ready for other rows. On a thread of a pool, idle ones help.
    pub fn drain(&mut self, other: &mut Self) {
        for (ours, theirs) in [
            (&mut self.sums[..], &mut other.sums[..]),
            (&mut self.totals, &mut other.totals),
            (&mut self.squares, &mut other.squares),
        ] {
            let add = |(ours, theirs): (&mut [f64], &mut [f64])| {
                for (ours, theirs) in ours.iter_mut().zip(theirs) {
                    *ours += std::mem::take(theirs);
                }
            };
            match rayon::current_thread_index() {
                Some(_) => ours.par_chunks_mut(TASK_SUMS).zip(theirs.par_chunks_mut(TASK_SUMS)).for_each(add),
                None => add((ours, theirs)),
            }
        }
        if let Some((ours, theirs)) = self.profile.as_mut().zip(other.profile.as_mut()) {
            ours.merge(&std::mem::replace(theirs, ColumnSums::new(ours.absent.len())));
        }
    }
}
