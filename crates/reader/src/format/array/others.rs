//! The weights and the carried columns of some rows of a matrix, which may be its own columns or its coordinates.

use arrow_array::ArrayRef;
use eigenstream_block::{Block, Values};

use super::coordinates::Coordinate;
use crate::columns::Binding;
use crate::error::Problem;
use crate::format::arrow::{Numbers, to_array};

pub(crate) struct OtherColumns {
    weights: Option<Numbers>,
    pub carried: Vec<ArrayRef>,
}

impl OtherColumns {
    /// For a block that has the `whole` width of the matrix, and starts at its `first_row`.
    pub fn read(
        binding: &Binding,
        coordinates: &[Coordinate],
        whole: &Block<'_>,
        first_row: u64,
    ) -> Result<Self, Problem> {
        Self::from_columns(binding, |place| match place.checked_sub(whole.width()) {
            Some(coordinate) => coordinates[coordinate].of_rows(first_row..first_row + whole.rows() as u64),
            None => {
                Ok(to_array(Values::of(&Vec::from_iter((0..whole.rows()).map(|row| whole.get(row, place))))))
            }
        })
    }

    /// `column` is called with the place of the weights, and then with that of each carried column.
    pub fn from_columns(
        binding: &Binding,
        mut column: impl FnMut(usize) -> Result<ArrayRef, Problem>,
    ) -> Result<Self, Problem> {
        let weights = binding.weights.map(|place| Numbers::of(&column(place)?)).transpose()?;
        Ok(Self { weights, carried: binding.carried.iter().copied().map(column).collect::<Result<_, _>>()? })
    }

    pub fn weights(&self) -> Option<Values<'_>> {
        self.weights.as_ref().map(Numbers::values)
    }
}
