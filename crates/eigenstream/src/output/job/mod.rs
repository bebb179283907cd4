//! A transform or an inverse: its plan, and the pass that scores the rows and writes them in order.

mod by_group;
pub(super) mod direction;
mod eigenvec;
pub(super) mod models;
pub(super) mod planned;
mod sizing;
mod stored_scores;
mod write;
