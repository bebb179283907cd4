//! Choosing one array of a container, and opening it as a table.

use std::collections::HashSet;

use super::coordinates::Coordinate;
use super::grid::Grid;
use super::meaning::{Axes, Described, Surroundings, is_descriptive, locate, middle_times};
use super::packing::Packing;
use super::side_by_side::side_by_side;
use super::stored::StoredArray;
use super::table::ArrayTable;
use super::variable::{Content, Variable};
use crate::columns::{Schema, check_width, list};
use crate::error::Problem;
use crate::format::table::{Opened, RowTimes};
use crate::options::ArrayOptions;

const MAX_UNWRITTEN: u64 = 100_000;
/// The attributes in which a variable names others that only describe it.
const DESCRIBED_BY: [&str; 6] =
    ["coordinates", "bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms"];

/// The variables that can be the data.
pub(crate) fn candidates(variables: &[Variable]) -> Vec<&Variable> {
    let described: HashSet<&str> = variables
        .iter()
        .flat_map(|variable| DESCRIBED_BY.iter().flat_map(|name| variable.mentions(name)))
        .collect();
    let is_data = |variable: &&Variable| {
        matches!(variable.content, Content::Numbers(..))
            && !described.contains(variable.name())
            && variable.axes != [variable.name()]
            && !is_descriptive(variable)
    };
    // A vector beside a matrix is its labels.
    let with_axes = |least: usize| {
        Vec::from_iter(variables.iter().filter(|variable| variable.shape.len() >= least).filter(is_data))
    };
    Some(with_axes(2)).filter(|found| !found.is_empty()).unwrap_or_else(|| with_axes(1))
}

/// The variable of this `name`, or else the only one that can be the data.
pub(crate) fn choose<'a>(variables: &'a [Variable], name: Option<&str>) -> Result<&'a Variable, Problem> {
    let candidates = candidates(variables);
    let listed = || list(&Vec::from_iter(candidates.iter().map(|variable| variable.path.as_str())));
    match (name.map(|name| name.trim_matches('/')), &candidates[..]) {
        (Some(name), _) => variables.iter().find(|variable| variable.path == name).ok_or_else(|| {
            Problem::Nothing(format!(
                "it has no array '{name}' for [[array]]; its arrays of numbers are {}",
                listed()
            ))
        }),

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
    match several_named(variables, options) {
        Some(names) => open_several(variables, &names, options),
        None => open_array(choose(variables, options.name.as_deref())?, None, variables, options).map(boxed),
    }
}

/// The names in the `options`, if those list several of a container's `variables`.
pub(crate) fn several_named<'a>(variables: &[Variable], options: &'a ArrayOptions) -> Option<Vec<&'a str>> {
    let list = options.name.as_deref().filter(|list| list.contains(','))?;
    let is_one_name = variables.iter().any(|variable| variable.path == list);
    (!is_one_name).then(|| list.split(',').map(str::trim).collect())
}

fn open_several(variables: &[Variable], names: &[&str], options: &ArrayOptions) -> Result<Opened, Problem> {
    let open = |name: &&str| open_array(choose(variables, Some(name))?, None, variables, options);
    side_by_side(names, names.iter().map(open).collect::<Result<_, _>>()?)
}

pub(crate) fn boxed((schema, table): (Schema, ArrayTable)) -> Opened {
    (schema, Box::new(table))
}

/// Where the numbers of a `variable` lie.
pub(crate) fn cells_of(variable: &Variable) -> Result<StoredArray, Problem> {
    let (Content::Numbers(_, load), path) = (&variable.content, &variable.path) else {
        return Err(Problem::Unsupported(format!(
            "'{}' does not hold integers or floats of up to 64 bits",
            variable.path
        )));
    };
    let array = load()?;
    let cells: u64 = array.shape.iter().product();
    if cells > 0 && array.chunks.count() == 0 {
        return Err(Problem::Nothing(format!("none of the values of '{path}' were ever written")));
    }
    // A few bytes of metadata could otherwise stand for days of reading.
    if cells > array.written_cells().saturating_mul(MAX_UNWRITTEN).max(1 << 28) {
        return Err(Problem::TooLarge(format!(
            "of the {cells} cells of '{path}', fewer than the limit of 1 in {MAX_UNWRITTEN} were written"
        )));
    }
    Ok(array)
}

/// Opens a `variable` whose coordinates are among the `others`. Its `cells` are loaded, unless they are given.
pub(crate) fn open_array(
    variable: &Variable,
    cells: Option<StoredArray>,
    others: &[Variable],
    options: &ArrayOptions,
) -> Result<(Schema, ArrayTable), Problem> {
    let around = Surroundings { array: variable, variables: others };
    let axes = Axes::with_default(variable.shape.len(), &variable.axes, options, || around.row_axis())?;
    let width = check_width(axes.matrix_shape(&variable.shape).1)?;
    if width == 0 {
        return Err(Problem::Nothing("the array has no columns".into()));
    }
    let array = cells.map_or_else(|| cells_of(variable), Ok)?.permuted(&axes.order);
    let packing = Packing::of(variable, array.element.number_type);
    let (row_axes, feature_axes) = axes.order.split_at(axes.of_rows);
    let of_features = locate(around, feature_axes)?;
    let meaning = around.meaning(row_axes, feature_axes, options);
    let of_features = along(of_features, &array.shape[row_axes.len()..])?;
    let array = if row_axes.is_empty() { array.with_leading_axis() } else { array };
    let row_shape = &array.shape[..row_axes.len().max(1)];
    let of_rows = around.row_coordinates(row_axes);
    let middles = along(middles_of(&of_rows, others)?, row_shape)?;
    let of_rows = along(of_rows, row_shape)?;

    let grid = Grid::of(width, packing.unpacked, &of_features, &of_rows)?;
    let repeats = "some names of the features repeat, so the later ones end in -1, -2 and so on";
    let notes = Vec::from_iter(grid.has_repeats.then(|| repeats.into()));
    let times = around
        .row_times(row_axes)
        .and_then(|times| of_rows.iter().position(|known| known.name == times.name()));
    let times = times
        .map(|place| Ok::<_, Problem>(RowTimes { column: width + place, member: around.member()? }))
        .transpose()?;
    let row_axis_count = row_shape.len();
    let mut table = ArrayTable::new(array, row_axis_count, packing, of_rows, notes);
    table.times = times;
    table.middles = middles;
    let schema =
        Schema { meaning, row_axes: Some(row_axes.into()), ..table.grid.insert(grid).schema.clone() };
    Ok((schema, table))
}

/// The `coordinates` of axes that have this `shape`.
fn along(coordinates: Vec<Described>, shape: &[u64]) -> Result<Vec<Coordinate>, Problem> {
    coordinates.into_iter().map(|described| Coordinate::new(described, shape)).collect()
}

/// The middle of the bounds of each of the `coordinates` that is a time and has some among the `others`.
fn middles_of(coordinates: &[Described], others: &[Variable]) -> Result<Vec<Described>, Problem> {
    let mut found = Vec::new();
    for Described { name, variable, places, .. } in coordinates {
        if let Some(middles) = middle_times(variable, others)? {
            let variable = Variable::new(name, &variable.shape, Content::Held(middles));
            found.push(Described {
                name: name.clone(),
                variable,
                places: places.clone(),
                is_of_an_axis: false,
            });
        }
    }
    Ok(found)
}
