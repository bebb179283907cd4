//! What a fit can ask of the rows, and how each answer is computed.
//!
//! Every kind of pass is a [`Fold`]. Those over rows are in `rows`, and those over slabs of columns in `columns`.
//! Requests and answers turn into bytes and back, so threads, the cache and other processes can all give them.

mod by_group;
mod bytes;
pub(crate) mod columns;
mod fold;
mod groups;
mod partial;
mod request;
pub(crate) mod rows;
mod view;

pub(crate) use self::by_group::GroupStates;
pub(crate) use self::bytes::{decoded, encode_into, encoded};
pub(crate) use self::fold::{Cut, Fold, FoldInput, Reading};
pub(crate) use self::groups::{GroupPass, GroupRequest, Newcomers};
pub use self::partial::Partial;
pub(crate) use self::partial::{DescribedShape, other_rows};
pub(crate) use self::request::{Pass, Request};
pub(crate) use self::view::View;
