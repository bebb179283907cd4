//! The library through its public interface, against a short and naive reference.

mod cache;
mod datasets;
mod etl;
mod grid;
mod missing;
mod numbers;
mod reference;
mod states;
mod stored;
mod support;
mod text;
