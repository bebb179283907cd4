//! Boxes of cells in arrays, and copying one between two layouts.

use std::ops::Range;

/// A transposing copy works on this many lines at a time, which stay in the cache.
const TILE: usize = 32;

/// The steps between neighbours along each axis of an array in C order, whose cells take this `size`.
pub(crate) fn c_strides(shape: &[u64], size: usize) -> Vec<u64> {
    let mut strides = vec![size as u64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

/// The index of the cell at a `place` in C order.
pub(super) fn index_of(mut place: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (place, index[axis]) = (place / shape[axis], place % shape[axis]);
    }
    index
}

pub(super) fn extents(region: &[Range<u64>]) -> Vec<u64> {
    region.iter().map(|range| range.end - range.start).collect()
}

/// The boxes that make up some consecutive `rows` of an array, in their order. Its first `row_axes` axes are the rows.
pub(super) fn boxes_of_rows(mut rows: Range<u64>, shape: &[u64], row_axes: usize) -> Vec<Vec<Range<u64>>> {
    let steps = c_strides(&shape[..row_axes], 1);
    let mut boxes = Vec::new();
    while !rows.is_empty() {
        let index = index_of(rows.start, &shape[..row_axes]);
        let left = rows.end - rows.start;
        let axis = steps
            .iter()
            .position(|&step| rows.start.is_multiple_of(step) && step <= left)
            .expect("the last step is 1");
        let count = (left / steps[axis]).min(shape[axis] - index[axis]);
        let fixed = index[..axis].iter().map(|&at| at..at + 1);
        let whole = shape[axis + 1..].iter().map(|&len| 0..len);
        boxes.push(fixed.chain(std::iter::once(index[axis]..index[axis] + count)).chain(whole).collect());
        rows.start += count * steps[axis];
    }
    boxes
}

/// One axis of a copy: its cells, and the bytes between two of them on each side.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub len: usize,
    pub from: usize,
    pub to: usize,
}

/// The axes of a copy from the slowest of its target to the fastest, with those joined that continue one another.
pub(super) fn runs(extents: &[u64], from: &[u64], to: &[u64]) -> Vec<Run> {
    let run =
        |axis: usize| Run { len: extents[axis] as usize, from: from[axis] as usize, to: to[axis] as usize };
    let mut runs: Vec<Run> = (0..extents.len()).map(run).filter(|run| run.len > 1).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.to));
    runs.dedup_by(|inner, outer| {
        let continues = outer.from == inner.from * inner.len && outer.to == inner.to * inner.len;
        if continues {
            *outer = Run { len: outer.len * inner.len, ..*inner };
        }
        continues
    });
    runs
}

/// Copies a box of cells of this `size`, which starts at the start of both slices.
pub(super) fn copy(runs: &[Run], size: usize, from: &[u8], to: &mut [u8]) {
    let once = Run { len: 1, from: size, to: size };
    let (&inner, outer) = runs.split_last().unwrap_or((&once, &[]));
    let mut outer = outer.to_vec();
    let is_contiguous = inner.from == size && inner.to == size;
    // The axis that is fastest in the source goes next to the one that is fastest in the target.
    let fastest = (0..outer.len()).min_by_key(|&axis| outer[axis].from);
    let middle = fastest.map_or(once, |axis| outer.remove(axis));
    let plane: fn([Run; 2], usize, &[u8], &mut [u8]) = match size {
        _ if is_contiguous => copy_lines,
        2 => copy_cells::<2>,
        4 => copy_cells::<4>,
        8 => copy_cells::<8>,
        _ => copy_cells::<0>,
    };
    for_each_plane(&outer, from, to, &|from, to| plane([middle, inner], size, from, to));
}

fn for_each_plane(outer: &[Run], from: &[u8], to: &mut [u8], visit: &impl Fn(&[u8], &mut [u8])) {
    let Some((run, rest)) = outer.split_first() else { return visit(from, to) };
    for step in 0..run.len {
        for_each_plane(rest, &from[step * run.from..], &mut to[step * run.to..], visit);
    }
}

fn copy_lines([lines, cells]: [Run; 2], size: usize, from: &[u8], to: &mut [u8]) {
    for line in 0..lines.len {
        to[line * lines.to..][..cells.len * size]
            .copy_from_slice(&from[line * lines.from..][..cells.len * size]);
    }
}

/// `SIZE` lets the compiler know the `size`, unless it is 0.
fn copy_cells<const SIZE: usize>([lines, cells]: [Run; 2], size: usize, from: &[u8], to: &mut [u8]) {
    let size = if SIZE == 0 { size } else { SIZE };
    for first in (0..cells.len).step_by(TILE) {
        for line in 0..lines.len {
            for cell in first..cells.len.min(first + TILE) {
                let source = &from[line * lines.from + cell * cells.from..][..size];
                to[line * lines.to + cell * cells.to..][..size].copy_from_slice(source);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_of_rows_is_covered_once_and_in_order() {
        let shape = [2, 3, 4, 5];
        for (start, end) in (0..24).flat_map(|start| (start..=24).map(move |end| (start, end))) {
            let mut next = start;
            for region in boxes_of_rows(start..end, &shape, 3) {
                assert_eq!(
                    (region[0].start * 12 + region[1].start * 4 + region[2].start, &region[3]),
                    (next, &(0..5))
                );
                next += extents(&region[..3]).iter().product::<u64>();
            }
            assert_eq!(next, end);
        }
    }

    #[test]
    fn a_copy_can_reverse_the_axes() {
        let from = Vec::from_iter(0..240);
        let mut to = vec![0; 240];
        copy(&runs(&[40, 2, 3], &[1, 40, 80], &c_strides(&[40, 2, 3], 1)), 1, &from, &mut to);
        assert!(
            (0..240).all(|place| usize::from(to[place]) == place / 6 + place / 3 % 2 * 40 + place % 3 * 80)
        );
    }
}
