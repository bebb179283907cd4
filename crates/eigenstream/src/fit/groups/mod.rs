//! A fit by groups: a machine for each key, whose passes are made together.

mod api;
mod fits;
mod schedule;
