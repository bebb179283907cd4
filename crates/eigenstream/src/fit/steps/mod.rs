//! The steps that need statistics of the rows. Each asks for passes until it is settled, and is then part of the view.

mod covariates;
mod empty_columns;
mod filter;
mod measure;
mod median;
mod order;
mod pending;
mod prune;
mod sample;
mod trim;
mod variable;

pub(super) use self::order::Steps;
pub(super) use self::pending::Settled;
