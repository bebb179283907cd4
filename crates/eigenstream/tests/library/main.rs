//! The library through its public interface, against a short and naive reference.

mod alarms;
mod budgets;
mod cache;
mod datasets;
mod etl;
mod grid;
mod missing;
mod numbers;
mod once;
mod pinned;
mod rank;
mod reference;
mod refinement;
mod scores;
mod states;
mod stored;
mod support;
mod text;
