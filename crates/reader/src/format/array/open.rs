//! Choosing one array of a container, and opening it as a table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::Field;

use super::axes::Axes;
use super::coordinates::{Coordinate, feature_names};
use super::packing::Packing;
use super::stored::StoredArray;
use super::table::ArrayTable;
use super::variable::{Content, Variable};
use crate::columns::{Column, Kind, Role, Schema, check_width, kind_of, list};
use crate::error::Problem;
use crate::format::table::Opened;
use crate::options::ArrayOptions;

const MAX_UNWRITTEN: u64 = 100_000;
/// The attributes in which a variable names others that only describe it.
const DESCRIBED_BY: [&str; 6] =
    ["coordinates", "bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms"];

/// The variable of this `name`, or else the only one that can be the data.
pub(crate) fn choose<'a>(variables: &'a [Variable], name: Option<&str>) -> Result<&'a Variable, Problem> {
    let described: HashSet<&str> = variables
        .iter()
        .flat_map(|variable| DESCRIBED_BY.iter().flat_map(|name| variable.mentions(name)))
        .collect();
    let is_data = |variable: &&Variable| {
        matches!(variable.content, Content::Numbers(..))
            && !described.contains(variable.name())
            && variable.axes != [variable.name()]
    };
    // A vector beside a matrix is its labels.
    let with_axes = |least: usize| {
        Vec::from_iter(variables.iter().filter(is_data).filter(|variable| variable.shape.len() >= least))
    };
    let candidates = Some(with_axes(2)).filter(|found| !found.is_empty()).unwrap_or_else(|| with_axes(1));
    let listed = || list(&Vec::from_iter(candidates.iter().map(|variable| variable.path.as_str())));
    let has = |path: &str| {
        variables.iter().any(|variable| {
            variable.path == path
                || variable.path.strip_prefix(path).is_some_and(|rest| rest.starts_with('/'))
        })
    };
    // The other arrays of an AnnData file are results, and none of them may stand in for its matrix.
    let name =
        name.or((has("X") && has("obs") && has("var")).then_some("X")).map(|name| name.trim_matches('/'));
    let is_sparse = |name: &str| has(format!("{name}/indptr").trim_start_matches('/'));
    let sparse = || {
        Problem::Unsupported(
            "a sparse matrix in this container can't be read; save it with scipy.sparse.save_npz".into(),
        )
    };
    match (name, &candidates[..]) {
        (Some(name), _) if is_sparse(name) => Err(sparse()),
        (Some(name), _) => variables.iter().find(|variable| variable.path == name).ok_or_else(|| {
            Problem::Nothing(format!(
                "it has no array '{name}' for [[array]]; its arrays of numbers are {}",
                listed()
            ))
        }),
        (None, _) if variables.iter().any(|variable| variable.name() == "indptr") => Err(sparse()),
        (None, [only]) => Ok(only),
        (None, []) => Err(Problem::Nothing("it holds no array of numbers".into())),
        (None, _) => Err(Problem::Ambiguous(format!(
            "it holds several arrays; choose one of {} with [[array]]",
            listed()
        ))),
    }
}

/// Opens an `array` that has no name and no coordinates.
pub(crate) fn open_lone(array: StoredArray, options: &ArrayOptions) -> Result<Opened, Problem> {
    open_array(&Variable::new("", &array.shape.clone(), Content::Other), Some(array), &[], options).map(boxed)
}

/// Opens the one of a container's `variables` that the `options` choose.
pub(crate) fn open_chosen(variables: &[Variable], options: &ArrayOptions) -> Result<Opened, Problem> {
    open_array(choose(variables, options.name.as_deref())?, None, variables, options).map(boxed)
}

pub(crate) fn boxed((schema, table): (Schema, ArrayTable)) -> Opened {
    (schema, Box::new(table))
}

/// Opens a `variable` whose coordinates are among the `others`. Its `cells` are loaded, unless they are given.
pub(crate) fn open_array(
    variable: &Variable,
    cells: Option<StoredArray>,
    others: &[Variable],
    options: &ArrayOptions,
) -> Result<(Schema, ArrayTable), Problem> {
    let axes = Axes::new(variable.shape.len(), &variable.axes, options)?;
    let (rows, width) = axes.matrix_shape(&variable.shape);
    let width = check_width(width)?;
    let array = match (cells, &variable.content) {
        _ if width == 0 => return Err(Problem::Nothing("the array has no columns".into())),
        (Some(array), _) => array,
        (None, Content::Numbers(_, load)) => load()?,
        _ => {
            return Err(Problem::Unsupported(format!(
                "'{}' does not hold integers or floats of up to 64 bits",
                variable.path
            )));
        }
    };
    if rows > 0 && array.chunks.count() == 0 {
        return Err(Problem::Nothing(format!("none of the values of '{}' were ever written", variable.path)));
    }
    // A few bytes of metadata could otherwise stand for days of reading.
    let written = array.chunk_bytes().saturating_mul(array.chunks.count() as u64) / array.size() as u64;
    if rows.saturating_mul(width as u64) > written.saturating_mul(MAX_UNWRITTEN).max(1 << 28)
        && !array.chunks.are_whole()
    {
        return Err(Problem::TooLarge(format!(
            "of the {rows} x {width} cells of '{}', fewer than the limit of 1 in {MAX_UNWRITTEN} were written",
            variable.path
        )));
    }
    let (row_axes, feature_axes) = axes.order.split_at(axes.of_rows);
    let (packing, mut notes) = (Packing::of(variable, array.element.number_type), Vec::new());
    if !variable.path.is_empty() {
        let names = Vec::from_iter(
            row_axes
                .iter()
                .map(|&axis| variable.axes.get(axis).cloned().unwrap_or(format!("index of axis {axis}"))),
        );
        notes.push(format!("read '{}', with a row for each {}", variable.path, names.join(" and ")));
    }

    let mut schema = Schema::matrix(width, packing.unpacked);
    let of_features = Coordinate::all_of(variable, feature_axes, others)?;
    if !of_features.is_empty() {
        let (names, has_repeats) = feature_names(&of_features, width)?;
        for (column, name) in schema.columns.iter_mut().zip(names) {
            column.name = name;
        }
        notes.extend(
            has_repeats.then(|| {
                "some names of the features repeat, so the later ones end in -1, -2 and so on".into()
            }),
        );
        schema.named = true;
    }
    let coordinates = Coordinate::all_of(variable, row_axes, others)?;
    schema.coordinates = coordinates.len();
    schema.columns.extend(coordinates.iter().map(|Coordinate { name, data_type, .. }| Column {
        name: name.clone(),
        kind: if data_type.is_numeric() { kind_of(data_type) } else { Kind::Other },
        role: Role::Index,
        field: Some(Arc::new(Field::new(name, data_type.clone(), true))),
    }));
    let mut table = ArrayTable::new(array.permuted(&axes.order), axes.of_rows, packing, coordinates, notes);
    table.quantity = (!variable.axes.is_empty() && !variable.path.is_empty()).then(|| variable.name().into());
    Ok((schema, table))
}
