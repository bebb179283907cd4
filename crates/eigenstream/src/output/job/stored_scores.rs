//! Finding the scores that an inverse reads, and checking that they are its model's.

use eigenstream_block::NumberType;
use eigenstream_reader::{Features, Selection};

use super::direction::components_among;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::model::{MODEL_ID_KEY, Mapping, Model, named_scores, score_features};
use crate::preprocess::PreparedScan;

/// The scores in `data`: columns such as `pc1` and `pc3`, one vector column, or a matrix without names.
/// Also the component of each.
pub(crate) fn find_scores(model: &Model, data: &Dataset) -> Result<(Features, Vec<usize>)> {
    if data.source.column_names().any(|name| name == "bits1") {
        return Err(from_bits());
    }
    let source = &data.source;
    let named = components_among(data.source.column_names(), model)?;
    if !named.is_empty() {
        return Ok((named_scores(&named), named));
    }
    let scores = match source.first_columns() {
        (None, width) => Features::positional(width),
        (Some(names), _) => {
            let columns = model
                .features()
                .vector_column()
                .filter(|column| names.contains(column))
                .map(String::from)
                .into_iter()
                .collect();
            let vector = source
                .choose(&Selection { columns, ..Selection::default() })
                .ok()
                .filter(|chosen| chosen.features.vector_column().is_some());
            vector.map_or_else(|| score_features(model.n_components()), |chosen| chosen.features)
        }
    };
    if scores.width() > model.n_components() {
        let name = source.file_name(0);
        let found = scores.width();
        let most = model.n_components();
        return Err(Error::Incompatible(format!(
            "{name}: it has {found} scores in a row, and the model has {most} components"
        )));
    }
    let components = (0..scores.width()).collect();
    Ok((scores, components))
}

fn from_bits() -> Error {
    Error::Incompatible("scores of [[dtype=bits]] keep only their signs, so they have no inverse".into())
}

/// The map back from the scores of these `components`, which a `scan` reads.
pub(crate) fn map_back(model: &Model, components: &[usize], scan: &PreparedScan<'_>) -> Result<Mapping> {
    // Columns of nothing but nulls have no type, and pass any test.
    let are_all =
        |wanted| scan.stored.all_types(|found| found == wanted) && !scan.stored.all_types(|_| false);
    if are_all(NumberType::U8) {
        return Err(from_bits());
    }
    let model = model.that_gave(components)?;
    let source = scan.source();
    for file in 0..source.file_count() {
        if let Some(id) = source
            .metadata_of(file, MODEL_ID_KEY)
            .filter(|&id| id != model.id() && Some(id) != model.groups_id.as_deref())
        {
            return Err(Error::Incompatible(format!(
                "{}: these scores are of another model: their model_id is {id:.32}, and this one's is {}",
                source.file_name(file),
                model.id()
            )));
        }
    }
    let unit = if are_all(NumberType::I8) { model.i8_step() } else { 1.0 };
    Ok(model.map_to_features(components, unit))
}
