//! What is known of a row besides its features: its other columns, its folder keys, and the facts that follow from them.

mod cells;
mod labels;
mod side;
mod times;
mod values;

pub(crate) use self::cells::CellCounter;
pub(crate) use self::labels::as_labels;
pub(crate) use self::side::{FileColumns, Side};

pub use self::times::{calendar_of, seconds_of};
pub(crate) use self::values::RowValues;
