//! The register-blocked products, and the packed panels that they read.

mod fused;
mod gather;
mod pairs;
mod panels;
mod peak;
mod project;
mod scatter;

pub(crate) use self::fused::{Half, NextStrip, Strip};
pub(crate) use self::gather::{RowList, Strides, Tiled, add_listed_rows, gather};
pub(crate) use self::pairs::Pairs;
pub(crate) use self::panels::Panels;
pub use self::peak::multiply_add_loop;
pub(crate) use self::project::multiply;
pub(crate) use self::scatter::{RUN, WIDEST_IN_CACHE, add_products};
