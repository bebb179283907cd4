//! The library through its public interface, against a short and naive reference.

mod etl;
mod grid;
mod missing;
mod reference;
mod states;
mod support;
mod text;
