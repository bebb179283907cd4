//! Side columns: what a block knows of each row besides its features.

use crate::origin::Origin;
use crate::values::Values;

/// The side columns of a block. They stay with their rows through every step, choice and copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct SideColumns<'a> {
    /// The weight of each row.
    pub weights: Option<Values<'a>>,
    /// The key of each row's group.
    pub groups: Option<Labels<'a>>,
    /// The [facts](crate::Fact) of each row that the steps need.
    pub facts: Option<Labels<'a>>,
    /// The file and the place of each row.
    pub origin: Origin<'a>,
    /// The number of that file among the job's files. With a row's place, it decides whether a sample has the row.
    pub file_number: usize,
}

/// Some bytes for each row, laid out like an Arrow column of strings.
#[derive(Clone, Copy, Debug)]
pub struct Labels<'a> {
    /// Where each label starts among the bytes, and where the last one ends.
    pub offsets: &'a [i32],
    /// The labels, one after another.
    pub bytes: &'a [u8],
}

impl<'a> Labels<'a> {
    /// The label of a `row`.
    #[inline]
    pub fn get(&self, row: usize) -> &'a [u8] {
        &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// A copy of the labels of some `rows`.
    pub fn of_rows(&self, rows: impl IntoIterator<Item = usize>) -> LabelBuffer {
        let mut copy = LabelBuffer::default();
        for row in rows {
            copy.push(self.get(row));
        }
        copy
    }
}

/// [`Labels`] that are being written.
#[derive(Debug)]
pub struct LabelBuffer {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl Default for LabelBuffer {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }
}

impl LabelBuffer {
    /// Appends `bytes` to the label of the current row.
    pub fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Ends the label of the current row.
    pub fn end_row(&mut self) {
        self.offsets.push(i32::try_from(self.bytes.len()).expect("a block is far smaller than 2 GB"));
    }

    /// Adds a row with this `label`.
    pub fn push(&mut self, label: &[u8]) {
        self.write(label);
        self.end_row();
    }

    /// Removes all rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.offsets.truncate(1);
        self.bytes.clear();
    }

    /// The labels of the rows that have been ended, if there are any.
    pub fn any_labels(&self) -> Option<Labels<'_>> {
        (self.offsets.len() > 1).then(|| self.labels())
    }

    /// The labels of the rows that have been ended.
    pub fn labels(&self) -> Labels<'_> {
        Labels { offsets: &self.offsets, bytes: &self.bytes }
    }
}
