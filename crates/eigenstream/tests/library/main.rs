//! The library through its public interface, against a short and naive reference.

mod alarms;
mod budgets;
mod cache;
mod clusters;
mod datasets;
mod estimated;
mod etl;
mod filters;
mod grid;
mod groups;
mod median;
mod missing;
mod numbers;
mod once;
mod pinned;
mod rank;
mod reference;
mod refinement;
mod scores;
mod shards;
mod states;
mod stored;
mod support;
mod text;
