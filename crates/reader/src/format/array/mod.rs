//! Arrays of any shape as tables: some axes are the rows, and the others are the features.
//!
//! A container such as HDF5 only lists its [`Variable`]s, and says where their chunks lie. All the rest is shared.

mod band_copy;
mod blocks;
#[cfg_attr(not(feature = "formats"), path = "no_codec.rs")]
mod codec;
mod coordinates;
mod grid;
mod meaning;
mod open;
mod others;
mod packing;
mod region;
mod side_by_side;
mod stored;
mod strided;
mod table;
mod variable;

pub(super) use self::codec::Codec;
pub(super) use self::coordinates::{Coordinate, carrying_bytes, make_unique};
pub(super) use self::meaning::{Axes, stated_logarithm, values_of};
pub(crate) use self::meaning::{CALENDAR_KEY, days_since_1970, is_member_name};
pub(super) use self::open::{
    boxed, candidates, cells_of, choose, open_array, open_chosen, open_lone, several_named,
};
pub(super) use self::others::OtherColumns;
pub(super) use self::packing::Packing;
pub(super) use self::stored::{Chunk, Chunks, Reading, StoredArray};
pub(super) use self::strided::c_strides;
pub(super) use self::table::ArrayTable;
pub(super) use self::variable::{Attribute, Content, MAX_TEXT_BYTES, STORE_FILL, Variable};
