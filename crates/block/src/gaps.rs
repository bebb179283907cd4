//! The missing cells of a block, row by row.

use std::ops::Range;

use crate::block::{Block, Layout};
use crate::number::Number;
use crate::values::Values;

/// The gaps that are listed at a time, unless one row has more.
const MOST_LISTED: usize = 1 << 20;
/// Gaps often lie in patches, so this many cells are checked for any before they are listed one by one.
const CHECKED_TOGETHER: usize = 64;

/// Calls `visit` with the place of each of some `values`, and with whether it is missing. Integers never are, and
/// are passed over.
#[inline(always)]
fn visit_cells(values: Values<'_>, mut visit: impl FnMut(usize, bool)) {
    with_number!(values.number_type(), N => if N::TYPE.is_float() {
        for (place, cell) in values.bytes().as_chunks::<{ size_of::<N>() }>().0.iter().enumerate() {
            let value = N::read(cell);
            visit(place, if size_of::<N>() == 8 { value.to_f64().is_nan() } else { value.to_f32().is_nan() });
        }
    })
}

fn count_missing(values: Values<'_>) -> u32 {
    let mut count = 0;
    visit_cells(values, |_, is_gap| count += u32::from(is_gap));
    count
}

impl Block<'_> {
    /// How many cells are missing in each row.
    pub fn count_gaps(&self) -> Vec<u32> {
        let mut counts = vec![0; self.rows()];
        match self.layout() {
            Layout::Rows(values) => {
                for (row, count) in counts.iter_mut().enumerate() {
                    *count = count_missing(values.slice(self.span_of(row)));
                }
            }
            Layout::Sparse(sparse) => {
                for (row, count) in counts.iter_mut().enumerate() {
                    *count = count_missing(Values::of(sparse.row(row).1));
                }
            }
            Layout::Columns(columns) => {
                for column in columns {
                    let counts = &mut counts[..column.len()];
                    visit_cells(*column, |row, is_gap| counts[row] += u32::from(is_gap));
                }
            }
            Layout::Calls(calls) => calls.count_gaps(&mut counts),
        }
        counts
    }

    /// Where a `row` lies among the values of [`Layout::Rows`].
    fn span_of(&self, row: usize) -> Range<usize> {
        row * self.stride()..row * self.stride() + self.width()
    }
}

/// The columns that some consecutive rows of a block lack.
#[derive(Debug, Default)]
pub struct GapLists {
    /// The rising columns of each row in turn. Each list is followed by one spare place, so that a column can be
    /// written before it is known to be a gap. A branch on that could not be foreseen.
    columns: Vec<u32>,
    spans: Vec<Range<usize>>,
    first_row: usize,
    width: usize,
}

impl GapLists {
    /// The most bytes that they take for rows of this `width`.
    pub fn bytes_for(width: usize) -> u64 {
        (4 * (MOST_LISTED + width)).min(8192 * width) as u64
    }

    /// Cuts some `rows` with these `counts` of gaps into stretches of up to `most_rows` whose lists are small.
    pub fn stretches(
        counts: &[u32],
        mut rows: Range<usize>,
        most_rows: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let first = rows.next()?;
            let mut listed = counts[first] as usize;
            while !rows.is_empty() && rows.start - first < most_rows && listed < MOST_LISTED {
                listed += counts[rows.start] as usize;
                rows.start += 1;
            }
            Some(first..rows.start)
        })
    }

    /// Lists the gaps in some `rows` of a `block`, which has these [`counts`](Block::count_gaps).
    pub fn find(&mut self, block: &Block<'_>, counts: &[u32], rows: Range<usize>) {
        self.first_row = rows.start;
        self.width = block.width();
        self.spans.clear();
        let mut end = 0;
        for &count in &counts[rows.clone()] {
            self.spans.push(end..end);
            end += count as usize + 1;
        }
        self.columns.resize(end, 0);
        let Self { columns, spans, .. } = self;
        let mut note = |span: &mut Range<usize>, column: usize, is_gap: bool| {
            // The bound matters only if a mapped file has changed since its gaps were counted.
            if let Some(place) = columns.get_mut(span.end) {
                *place = column as u32;
                span.end += usize::from(is_gap);
            }
        };
        let with_gaps = rows.clone().zip(spans.iter_mut()).filter(|(row, _)| counts[*row] > 0);
        match block.layout() {
            Layout::Rows(values) => {
                for (row, span) in with_gaps {
                    let mut own = span.clone();
                    let values = values.slice(block.span_of(row));
                    for left in (0..block.width()).step_by(CHECKED_TOGETHER) {
                        let some = values.slice(left..block.width().min(left + CHECKED_TOGETHER));
                        if count_missing(some) > 0 {
                            visit_cells(some, |place, is_gap| note(&mut own, left + place, is_gap));
                        }
                    }
                    *span = own;
                }
            }
            Layout::Sparse(sparse) => {
                for (row, span) in with_gaps {
                    sparse.cells(row).for_each(|(column, value)| note(span, column, value.is_nan()));
                }
            }
            Layout::Columns(stored) => {
                for (column, values) in stored.iter().enumerate() {
                    visit_cells(values.slice(rows.clone()), |row, is_gap| {
                        note(&mut spans[row], column, is_gap)
                    });
                }
            }
            Layout::Calls(calls) => {
                calls.visit_gaps(rows.clone(), 0..block.width(), |row, column| {
                    note(&mut spans[row - rows.start], column, true)
                });
            }
        }
    }

    /// The rising columns that a `row` of the block lacks.
    pub fn of(&self, row: usize) -> &[u32] {
        &self.columns[self.spans[row - self.first_row].clone()]
    }

    /// The rows that have both gaps and values, in groups that lack the same columns. Those with the fewest gaps
    /// come first. The groups are kept in `order`.
    pub fn patterns<'a>(&self, order: &'a mut Vec<usize>) -> Vec<&'a [usize]> {
        order.clear();
        let rows = self.first_row..self.first_row + self.spans.len();
        order.extend(rows.filter(|&row| (1..self.width).contains(&self.of(row).len())));
        // Sorting by a hash is much faster than by the lists. A collision only splits a group.
        let hash =
            |row: usize| self.of(row).iter().fold(0, |hash: u32, &column| hash.rotate_left(5) ^ column);
        let key = |row: usize| (self.of(row).len() as u64) << 32 | u64::from(hash(row));
        order.sort_by_cached_key(|&row| key(row));
        order.chunk_by(|&a, &b| self.of(a).iter().eq(self.of(b))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Calls, NumberType, SparseRows};

    #[test]
    fn every_layout_lists_the_cells_that_are_missing() {
        let (rows, width) = (37, 5);
        let code = |row: usize, column: usize| (row * row / 3 + row * column + column / 2) % 4;
        let cell = |row, column| Calls::VALUES[code(row, column)];
        let by_rows = Vec::from_iter((0..rows * width).map(|place| cell(place / width, place % width)));
        let by_columns = Vec::from_iter((0..rows * width).map(|place| cell(place % rows, place / rows)));
        let columns = Vec::from_iter(by_columns.chunks(rows).map(Values::of));
        let mut bytes = vec![Calls::MISSING_BYTE; Calls::column_bytes(rows) * width];
        let mut sparse = SparseRows::default();
        for row in 0..rows {
            for column in 0..width {
                bytes[column * Calls::column_bytes(rows) + row / 4] ^=
                    ((code(row, column) ^ Calls::MISSING) << (row % 4 * 2)) as u8;
                sparse.push(column, cell(row, column).into());
            }
            sparse.end_row();
        }
        for block in [
            Block::from_rows(Values::of(&by_rows), width),
            Block::from_columns(&columns),
            Block::from_calls(Calls::new(&bytes, rows)),
            sparse.block(width, NumberType::F32),
        ] {
            let counts = block.count_gaps();
            assert!(counts.iter().sum::<u32>() > 20);
            let mut lists = GapLists::default();
            for stretch in GapLists::stretches(&counts, 0..rows, 7) {
                lists.find(&block, &counts, stretch.clone());
                for row in stretch {
                    let expected = (0..width).filter(|&column| cell(row, column).is_nan());
                    assert_eq!(lists.of(row), Vec::from_iter(expected.map(|column| column as u32)));
                    assert_eq!(counts[row] as usize, lists.of(row).len());
                }
            }
        }
    }
}
