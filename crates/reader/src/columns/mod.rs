//! The columns of a file, which of them are features, and where each feature is found.

mod annotations;
mod binding;
mod coordinates;
mod features;
mod grids;
mod matching;
mod nested;
mod schema;
mod sites;
mod table_column;
mod variants;

pub(crate) use self::annotations::{Annotation, Annotations, Subject};
pub(crate) use self::binding::{Absence, Binding};
pub use self::coordinates::FeatureAxis;
pub(crate) use self::coordinates::{LATITUDE, LONGITUDE, NOT_DEGREES, feature_at};
pub use self::features::{Chosen, Features, Naming, Selection};
pub(crate) use self::features::{Picked, list, matching, pick, respelt};
pub(crate) use self::nested::map_leaves;
pub use self::schema::MAX_COLUMNS;
pub(crate) use self::schema::{
    Column, Indexing, Kind, Role, Schema, check_width, data_type_of, is_index_name, number_type_of,
};
pub use self::sites::Loci;
pub(crate) use self::sites::{Sites, name_by_position, without_chr};
pub use self::table_column::TableColumn;
pub use self::variants::Differences;
