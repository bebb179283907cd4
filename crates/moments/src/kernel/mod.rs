//! The register-blocked products, and the packed panels that they read.

mod fused;
mod gather;
pub(crate) mod lookup;
mod pairs;
mod panels;
mod peak;
mod project;
mod runs;
mod scatter;
mod subsets;

pub(crate) use self::fused::{Half, NextStrip, Strip};
pub(crate) use self::gather::{Strides, gather};
pub(crate) use self::pairs::Pairs;
pub(crate) use self::panels::Panels;
pub use self::peak::multiply_add_loop;
pub(crate) use self::project::multiply;
pub(crate) use self::runs::{Runs, Sums};
pub(crate) use self::scatter::{Operand, RUN, WIDEST_IN_CACHE, add_products};
pub(crate) use self::subsets::add_subsets;
