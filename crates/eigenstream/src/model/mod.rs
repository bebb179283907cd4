//! The fitted model. It owns the preprocessing, so that fit and transform can't disagree.

mod align;
mod calibration;
mod facts;
mod file;
mod fitted;
mod gaps;
mod groups;
mod hints;
mod identity;
mod limits;
mod mapping;
mod maps;
mod memory;
mod rotation;
mod rounding;
mod sampling;
mod shift;
mod shrinkage;

pub use self::align::{ComponentDrift, Drift};
pub(crate) use self::calibration::{Scored, calibration_rows};
pub use self::facts::GapFacts;
pub(crate) use self::facts::{FitFacts, Preprocessing};
pub use self::fitted::Model;
pub(crate) use self::groups::GroupLayout;
pub use self::groups::Groups;
pub(crate) use self::identity::MODEL_ID_KEY;
pub use self::limits::ControlLimits;
pub(crate) use self::limits::{hotelling, trimmed_share};
pub(crate) use self::mapping::{Mapped, Mapping, MappingBuffers};
pub(crate) use self::maps::{named_scores, score_features};
pub use self::shift::FeatureDrift;
