//! The two halves of `Y'(Y Q)` for dense rows and genotypes, cut into bands of columns.
//!
//! Idle threads can take bands, so a short and wide matrix uses every core without a set of products for each. The
//! bands follow the width alone, and their scores are added in order, so the bits don't depend on who takes them.
//! A band is still too long for the cache. So it is multiplied a strip at a time, while the next strip is fetched.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;

use eigenstream_block::{Block, Layout};
use rayon::prelude::*;

use crate::genotypes::{Genotypes, Tables, TallyCalls};
use crate::kernel::{Half, NextStrip, Strip};
use crate::mend::Mend;
use crate::pack::Packer;
use crate::product::Multiplicand;
use crate::profile::{ColumnSums, SumsOfColumns};
use crate::screen::{BadCell, check_cells};
use crate::simd::Real;

/// A row of a strip. With a run of rows, that strip and the next stay in the second-level cache.
const STRIP_BYTES: usize = 1024;
/// A band has a multiple of this many columns, which is worth a task.
const BAND_STEP: usize = 2048;
const MOST_BANDS: usize = 64;

/// The buffers of whichever thread multiplies a band.
#[derive(Default)]
struct Scratch<T> {
    packer: Packer<T>,
    tables: Tables<T>,
}

thread_local! {
    /// The [`Scratch`] of the precision that this thread used last. It goes when the thread's pool does.
    static SCRATCH: RefCell<Box<dyn Any>> = RefCell::new(Box::new(()));
}

fn with_scratch<T: Real, R>(work: impl FnOnce(&mut Scratch<T>) -> R) -> R {
    SCRATCH.with_borrow_mut(|kept| {
        if !kept.is::<Scratch<T>>() {
            *kept = Box::new(Scratch::<T>::default());
        }
        work(kept.downcast_mut().expect("it is of that type"))
    })
}

/// The bands of rows of this `width`.
pub(crate) fn bands(width: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let columns = width.div_ceil(MOST_BANDS).next_multiple_of(BAND_STEP);
    (0..width).step_by(columns).map(move |left| left..width.min(left + columns))
}

/// Does the `work` of each of the `jobs`, with the idle threads of the current pool if they may help. It returns the
/// error of the first job that has one.
fn share<J: Send>(
    jobs: Vec<J>,
    has_helpers: bool,
    work: impl Fn(J) -> Result<(), BadCell> + Sync + Send,
) -> Result<(), BadCell> {
    if !has_helpers {
        return jobs.into_iter().try_for_each(work);
    }
    jobs.into_par_iter().with_max_len(1).map(work).collect::<Vec<_>>().into_iter().collect()
}

/// A block that is being multiplied by a `matrix`, which is that of `by` in the precision of the products.
pub(crate) struct Banded<'a, T> {
    pub by: &'a Multiplicand,
    pub matrix: &'a [T],
    pub block: &'a Block<'a>,
    /// The weight of each of its rows.
    pub weights: &'a [f64],
    /// The [values of its calls](crate::product::Vectors::values_of_calls), if it holds genotypes.
    pub values: &'a [[T; 4]],
    pub has_helpers: bool,
}

impl<T: Real> Banded<'_, T> {
    /// Each band, with its part of any `profile`.
    fn bands_with<'p>(
        &self,
        profile: Option<&'p mut ColumnSums>,
    ) -> impl Iterator<Item = (Range<usize>, Option<SumsOfColumns<'p>>)> {
        let mut rest = profile.map(ColumnSums::columns_mut);
        bands(self.block.width())
            .map(move |band| (band.clone(), rest.as_mut().map(|rest| rest.split_off(band.len()))))
    }

    /// Adds a run of `rows` times the matrix to the `scores` of each band, which lie one after another. It also adds
    /// their columns to any `profile`; genotypes add the whole block with its first run.
    pub fn add_scores(
        &self,
        rows: &Range<usize>,
        scores: &mut [f64],
        profile: Option<&mut ColumnSums>,
    ) -> Result<(), BadCell> {
        let by = self.by;
        let depth = self.by.depth;
        let jobs = Vec::from_iter(self.bands_with(profile).zip(scores.chunks_exact_mut(rows.len() * depth)));
        share(jobs, self.has_helpers, |((band, mut profile), scores)| {
            with_scratch(|Scratch { packer, tables }| {
                if let Some(genotypes) = self.genotypes(rows, &band) {
                    if let Some(sums) = profile.filter(|_| rows.start == 0) {
                        let weights =
                            self.weights.iter().any(|&weight| weight != 1.0).then_some(self.weights);
                        by.set.run(TallyCalls {
                            calls: genotypes.calls,
                            values: genotypes.values,
                            weights,
                            sums,
                        });
                    }
                    genotypes.add_scores(
                        tables,
                        &self.matrix[band.start * depth..band.end * depth],
                        depth,
                        scores,
                    );
                    return Ok(());
                }
                for columns in self.strips(&band) {
                    let tally = profile.as_mut().map(|profile| (profile, columns.start - band.start));
                    let strip = self.strip(packer, rows, &columns, tally)?;
                    let factor = &self.matrix[columns.start * depth..columns.end * depth];
                    let next = self.next_strip(rows, &columns);
                    Half { strip, is_transposed: false, factor, depth, sums: scores, next }.add(by.set);
                }
                Ok(())
            })
        })
    }

    /// Adds the transpose of the same `rows` times their `scores` to the `sums`.
    pub fn add_sums(&self, rows: &Range<usize>, scores: &[T], mut sums: &mut [f64]) -> Result<(), BadCell> {
        let by = self.by;
        let depth = self.by.depth;
        // Each sum comes from one band, so without helpers the bands may as well be one.
        let width = self.block.width();
        let bands =
            if self.has_helpers { Vec::from_iter(bands(width)) } else { Vec::from_iter(Some(0..width)) };
        let with_sums = |band: Range<usize>| {
            (sums.split_off_mut(..band.len() * depth).expect("each column has its sums"), band)
        };
        share(Vec::from_iter(bands.into_iter().map(with_sums)), self.has_helpers, |(sums, band)| {
            with_scratch(|Scratch { packer, tables }| {
                if let Some(genotypes) = self.genotypes(rows, &band) {
                    genotypes.add_sums(tables, scores, depth, sums);
                    return Ok(());
                }
                for columns in self.strips(&band) {
                    let strip = self.strip(packer, rows, &columns, None)?;
                    let sums = &mut sums[(columns.start - band.start) * depth..][..columns.len() * depth];
                    let next = self.next_strip(rows, &columns);
                    Half { strip, is_transposed: true, factor: scores, depth, sums, next }.add(by.set);
                }
                Ok(())
            })
        })
    }

    /// Some `rows` of one `band`, if the block holds genotypes.
    fn genotypes(&self, rows: &Range<usize>, band: &Range<usize>) -> Option<Genotypes<'_, T>> {
        let Layout::Calls(calls) = self.block.columns(band.clone()).layout() else { return None };
        Some(Genotypes { set: self.by.set, calls, rows: rows.clone(), values: &self.values[band.clone()] })
    }

    fn strip_columns(&self) -> usize {
        // A strip that is packed takes room in the cache twice.
        let bytes = if self.by.is_plain && self.by.centre.is_clean { STRIP_BYTES } else { STRIP_BYTES / 2 };
        bytes / size_of::<T>()
    }

    fn strips(&self, band: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let step = self.strip_columns();
        let end = band.end;
        band.clone().step_by(step).map(move |left| left..end.min(left + step))
    }

    /// The strip that follows the one of these `columns`.
    fn next_strip(&self, rows: &Range<usize>, columns: &Range<usize>) -> NextStrip {
        let Layout::Rows(values) = self.block.layout() else { return NextStrip::new(&[0], 0, 0) };
        let size = values.number_type().size();
        let width = self.block.width();
        let cells = values.slice(rows.start * width + columns.end % width..rows.end * width);
        NextStrip::new(cells.bytes(), self.strip_columns() * size, width * size)
    }

    /// The strip of some `columns`, in place or packed with its gaps filled. Any `tally` is the profile that it is
    /// added to, with the place of its first column there.
    fn strip<'s>(
        &'s self,
        packer: &'s mut Packer<T>,
        rows: &Range<usize>,
        columns: &Range<usize>,
        mut tally: Option<(&mut SumsOfColumns<'_>, usize)>,
    ) -> Result<Strip<'s, T>, BadCell> {
        let Self { by, block, .. } = *self;
        if let Some(stored) = stored_strip(by, block, rows, columns).filter(|_| tally.is_none()) {
            return Ok(stored);
        }
        packer.pack_strip(by.set, block, rows.clone(), columns.clone(), &by.centre.frame);
        let is_clean = packer.tally.sums.iter().fold(true, |all, sum| all & sum.is_finite());
        check_cells(&block.columns(columns.clone()), rows.clone(), &packer.tally, by.missing)
            .map_err(|bad| bad.beyond(columns.start))?;
        if !is_clean || (tally.is_some() && block.weights().is_some()) {
            let gaps = tally
                .as_mut()
                .map(|(profile, left)| (&mut profile.absent[*left..], &mut profile.missing[*left..]));
            let fill = &by.centre.remainder[columns.clone()];
            by.set.run(Mend { packer, fill, weights: &self.weights[rows.clone()], gaps });
        }
        if let Some((profile, left)) = tally {
            profile.absorb(left, &packer.tally);
        }
        Ok(Strip::packed(&packer.panels))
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
