//! AnnData's tables of facts, `obs` and `var`, among the variables of an HDF5 file or a Zarr store.
//!
//! A column is a vector, or a group of codes and categories, or a group of values and a mask. Before version 0.8 the
//! categories lay in `__categories` beside their codes, and before 0.7 in `uns`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray};
use arrow_schema::DataType;

use super::open::{Frame, Frames};
use crate::columns::{Annotation, data_type_of};
use crate::error::Problem;
use crate::format::array::{Content, Variable, stated_logarithm, values_of};

/// What an open HDF5 file holds in its caches.
pub(super) const CONTAINER_BYTES: u64 = 4 << 20;

type Variables<'a> = BTreeMap<&'a str, &'a Variable>;

/// Whether the group at `root`, which is empty or ends in a slash, is an AnnData object.
pub(crate) fn is_anndata(variables: &[Variable], root: &str) -> bool {
    let is_frame = |side: &str| {
        let path = format!("{root}{side}");
        variables.iter().any(|variable| variable.path == path && matches!(variable.content, Content::Group))
    };
    is_frame("obs") && is_frame("var")
}

/// The path of the array that a user calls `name`. Before version 0.7, `raw/X` was stored as `raw.X`.
pub(crate) fn stored_name<'a>(variables: &[Variable], name: &'a str) -> &'a str {
    if name == "raw/X" && variables.iter().any(|variable| variable.path == "raw.X") { "raw.X" } else { name }
}

/// The facts about the matrix of this `shape` at a `path`, if its rows are the cells of an AnnData object.
pub(crate) fn frames_of(
    variables: &[Variable],
    path: &str,
    shape: [u64; 2],
) -> Result<Option<Frames>, Problem> {
    let mut roots = std::iter::once(0).chain(path.match_indices('/').map(|(place, _)| place + 1)).rev();
    let Some((root, inner)) =
        roots.find(|&len| is_anndata(variables, &path[..len])).map(|len| path.split_at(len))
    else {
        return Ok(None);
    };
    let var = match inner.split_once('/').unwrap_or((inner, "")) {
        ("X", "") | ("layers", _) => Some("var"),
        ("raw", "X") => Some("raw/var"),
        ("raw.X", "") => Some("raw.var"),
        ("obsm" | "obsp", _) => None,
        _ => return Ok(None),
    };
    let logged = stated_logarithm(variables, root)?;
    let variables: Variables<'_> =
        variables.iter().filter_map(|variable| Some((variable.path.strip_prefix(root)?, variable))).collect();
    Ok(Some(Frames {
        of_rows: frame(&variables, "obs", "obs_names", shape[0])?,
        of_columns: var
            .map(|var| frame(&variables, var, "var_names", shape[1]))
            .transpose()?
            .unwrap_or_default(),
        logged,
        resident_bytes: CONTAINER_BYTES,
        ..Frames::default()
    }))
}

/// The table at a `path`, which must have `len` rows. An index without a name of its own gets the `usual` one.
fn frame(variables: &Variables<'_>, path: &str, usual: &str, len: u64) -> Result<Frame, Problem> {
    let index = variables.get(path).and_then(|group| group.text("_index")).unwrap_or("index");
    let column = |name: &str| {
        let old = [format!("{path}/__categories/{name}"), format!("uns/{name}_categories")];
        let own = format!("{path}/{name}");
        let (found, column) = read_column(variables, &own, &old)?;
        Some((found, column.renamed(name)))
    };
    let mut frame = match column(index) {
        Some((found, column)) if found == len => vec![column],
        Some((found, _)) => {
            return Err(Problem::damaged(format!(
                "its {path} has {found} names, where the matrix needs {len}"
            )));
        }
        None => return Err(Problem::damaged(format!("the names in its {path} can't be read"))),
    };
    let prefix = format!("{path}/");
    let names = variables
        .keys()
        .filter_map(|inner| inner.strip_prefix(&prefix))
        .filter(|name| !name.contains('/') && *name != index);
    frame.extend(names.filter_map(column).filter(|(found, _)| *found == len).map(|(_, column)| column));
    if ["_index", "index"].contains(&index) && frame.iter().all(|column| column.name != usual) {
        frame[0].name = usual.into();
    }
    Ok(frame)
}

/// The column at a `path` with its length, if it is of a known kind. Its categories may lie at one of the `old` paths.
fn read_column(variables: &Variables<'_>, path: &str, old: &[String]) -> Option<(u64, Annotation)> {
    let own = variables.get(path)?;
    if !matches!(own.content, Content::Group) {
        let column = vector(own)?;
        let categories = old.iter().find_map(|path| vector(variables.get(path.as_str())?));
        return Some(match categories.filter(|_| column.data_type.is_integer()) {
            Some(categories) => (own.shape[0], categorical(column, categories)),
            None => (own.shape[0], column),
        });
    }
    let part = |name: &str| read_column(variables, &format!("{path}/{name}"), &[]);
    if let Some((len, codes)) = part("codes") {
        return Some((len, categorical(codes, part("categories")?.1)));
    }
    let ((len, values), (_, mask)) = (part("values")?, part("mask")?);
    let data_type = values.data_type.clone();
    let load = move || {
        let mask = arrow_cast::cast(&mask.values()?, &DataType::Boolean)?;
        Ok(arrow_select::nullif::nullif(&values.values()?, mask.as_boolean())?)
    };
    Some((len, Annotation::new("", data_type, load)))
}

/// A variable of one axis as a column.
pub(super) fn vector(variable: &Variable) -> Option<Annotation> {
    let data_type = match &variable.content {
        _ if variable.shape.len() != 1 => return None,
        Content::Numbers(..) if variable.is_boolean => DataType::Boolean,
        Content::Numbers(number_type, _) => data_type_of(*number_type),
        Content::Text(_) => DataType::Utf8,
        _ => return None,
    };
    let own = variable.clone();
    let wanted = data_type.clone();
    Some(Annotation::new(variable.name(), data_type, move || {
        Ok(arrow_cast::cast(&values_of(&own)?, &wanted)?)
    }))
}

/// The `categories` that some `codes` stand for. A code of -1 is a null. Numbers stay a dictionary too, which
/// tells them from measurements.
fn categorical(codes: Annotation, categories: Annotation) -> Annotation {
    let data_type = DataType::Dictionary(DataType::Int32.into(), categories.data_type.clone().into());
    Annotation::new("", data_type, move || {
        let codes = arrow_cast::cast(&codes.values()?, &DataType::Int32)?;
        let categories = categories.values()?;
        let codes =
            codes.as_primitive::<Int32Type>().unary_opt::<_, Int32Type>(|code| (code >= 0).then_some(code));
        Ok(Arc::new(DictionaryArray::try_new(codes, categories)?) as ArrayRef)
    })
}
