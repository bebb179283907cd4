//! The part of an array that some of its features lie in, so that a region of a field reads only its own chunks.

use std::ops::Range;

use super::stored::{Reading, StoredArray};
use super::strided::c_strides;
use crate::error::Problem;

/// Past this many boxes, one box around them all is read in their place.
const MOST_BOXES: usize = 64;

/// Some boxes along the axes of the features. No two share a chunk that has to be decoded.
#[derive(Clone)]
pub(super) struct Region(Vec<Vec<Range<u64>>>);

impl Region {
    /// That of the features at some `places`, in an `array` whose first axes are the rows.
    pub fn of(array: &StoredArray, row_axes: usize, places: &[usize]) -> Self {
        let shape = &array.shape[row_axes..];
        let steps = c_strides(shape, 1);
        let grain = array.grain();
        let runs =
            Vec::from_iter(places.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0] as u64, run.len() as u64)));
        let along = |axis: usize| used_ranges(&runs, steps[axis], shape[axis], grain[row_axes + axis]);
        let mut axes = Vec::from_iter((0..shape.len()).map(along));
        if axes.iter().map(Vec::len).fold(1, usize::saturating_mul) > MOST_BOXES {
            for ranges in &mut axes {
                ranges[0].end = ranges[ranges.len() - 1].end;
                ranges.truncate(1);
            }
        }
        let mut boxes = vec![Vec::new()];
        for ranges in axes {
            let extended = |known: &Vec<Range<u64>>| {
                Vec::from_iter(ranges.iter().map(|range| [known, std::slice::from_ref(range)].concat()))
            };
            boxes = boxes.iter().flat_map(extended).collect();
        }
        Self(boxes)
    }

    /// As [`StoredArray::read`] for a box that is `whole`, but it leaves the target as it is outside the region.
    /// It returns whether any cell was within.
    pub fn read(
        &self,
        array: &StoredArray,
        whole: &[Range<u64>],
        (to, strides): (&mut [u8], &[u64]),
        reading: &mut Reading,
    ) -> Result<bool, Problem> {
        let mut has_any = false;
        for wanted in &self.0 {
            let mut part = whole.to_vec();
            for (range, wanted) in part.iter_mut().rev().zip(wanted.iter().rev()) {
                *range = range.start.max(wanted.start)..range.end.min(wanted.end);
            }
            if !part.iter().any(Range::is_empty) {
                let start: u64 =
                    (0..part.len()).map(|axis| (part[axis].start - whole[axis].start) * strides[axis]).sum();
                array.read(&part, &mut to[start as usize..], strides, reading)?;
                has_any = true;
            }
        }
        Ok(has_any)
    }
}

/// The ranges, in whole `grain`s, that some `runs` of features touch along an axis of this `len`. Neighbours on that
/// axis are `step` features apart.
fn used_ranges(runs: &[(u64, u64)], step: u64, len: u64, grain: u64) -> Vec<Range<u64>> {
    let mut is_used = vec![false; len.div_ceil(grain) as usize];
    for &(first, count) in runs {
        let start = first / step % len;
        let end = start + ((first + count - 1) / step - first / step + 1).min(len);
        for range in [start..end.min(len), 0..end.saturating_sub(len)] {
            is_used[(range.start / grain) as usize..range.end.div_ceil(grain) as usize].fill(true);
        }
    }
    let used = Vec::from_iter((0..is_used.len() as u64).filter(|&place| is_used[place as usize]));
    used.chunk_by(|a, b| a + 1 == *b)
        .map(|run| run[0] * grain..len.min((run[0] + run.len() as u64) * grain))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arc_across_the_seam_skips_the_chunks_between_its_ends() {
        // On a grid of 4 x 20, these are the columns 17 to 2 of the rows 1 and 2.
        let runs = [(20, 3), (37, 6), (57, 3)];
        assert_eq!(used_ranges(&runs, 1, 20, 5), [0..5, 15..20]);
        assert_eq!(used_ranges(&runs, 20, 4, 1), std::slice::from_ref(&(1..3)));
    }
}
