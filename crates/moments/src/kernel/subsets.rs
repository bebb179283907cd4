//! The sums of many subsets of some packed rows.

use eigenstream_block::prefetch;

use super::gather::add_vectors;
use super::panels::Panels;
use crate::simd::{InstructionSet, Isa, MAX_LANES, Real, Vector, VectorJob};
use crate::slices::add_to;

/// The panels that stay in the first-level cache while all subsets pass by.
const RESIDENT: usize = 3;

/// Adds each subset of the rows of `panels` to its own `sums`. `rows` lists one subset after another, and
/// `ends` says where each list ends.
pub(crate) fn add_subsets<C: Real>(
    set: InstructionSet,
    panels: &Panels<C>,
    rows: &[u16],
    ends: &[usize],
    sums: &mut [&mut [f64]],
) {
    assert!(rows.iter().max().is_none_or(|&last| usize::from(last) < panels.rows));
    set.run(Subsets { panels, rows, ends, sums });
}

struct Subsets<'a, 'b, C> {
    panels: &'a Panels<C>,
    rows: &'a [u16],
    ends: &'a [usize],
    sums: &'a mut [&'b mut [f64]],
}

impl<C: Real> Subsets<'_, '_, C> {
    #[inline(always)]
    fn add<V: Vector<Cell = C>, const N: usize>(&mut self, first: usize) {
        let panels: [&[C]; N] = std::array::from_fn(|index| self.panels.panel(first + index));
        let mut start = 0;
        for (sums, &end) in self.sums.iter_mut().zip(self.ends) {
            let sums = &mut sums[first * V::LANES..];
            let (pairs, last) = self.rows[start..end].as_chunks::<2>();
            for line in (0..N * V::LANES + 8).step_by(8) {
                prefetch(sums.as_ptr().wrapping_add(line).cast());
            }
            // Two sets of sums take the rows in turn, so that neither waits for its last addition.
            let mut halves = [[V::zero(); N]; 2];
            // SAFETY: `add_subsets` checked that each row lies within the panels.
            unsafe {
                for pair in pairs {
                    add_row(&mut halves[0], panels, pair[0]);
                    add_row(&mut halves[1], panels, pair[1]);
                }
                for &row in last {
                    add_row(&mut halves[0], panels, row);
                }
            }
            let [mut total, other] = halves;
            for (total, other) in total.iter_mut().zip(other) {
                *total = total.add(other);
            }
            if sums.len() >= N * V::LANES {
                add_vectors(total, sums);
            } else {
                let mut padded = [0.0; RESIDENT * MAX_LANES];
                add_vectors(total, &mut padded);
                add_to(sums, &padded);
            }
            start = end;
        }
    }
}

/// # Safety
/// Each of the `panels` must have this `row`.
#[inline(always)]
unsafe fn add_row<V: Vector, const N: usize>(sums: &mut [V; N], panels: [&[V::Cell]; N], row: u16) {
    for (sum, panel) in sums.iter_mut().zip(panels) {
        // SAFETY: the caller vouches for it.
        *sum = sum.add(unsafe { V::load(panel.as_ptr().add(usize::from(row) * V::LANES)) });
    }
}

impl<C: Real> VectorJob for Subsets<'_, '_, C> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let count = self.panels.count();
        for first in (0..count - count % RESIDENT).step_by(RESIDENT) {
            self.add::<C::Vector<I>, RESIDENT>(first);
        }
        for first in count - count % RESIDENT..count {
            self.add::<C::Vector<I>, 1>(first);
        }
    }
}
