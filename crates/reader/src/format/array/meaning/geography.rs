//! Which coordinates of the features are their latitude and longitude.
//!
//! Area weights and maps know those two by their names in the features' names. So the true ones get such a name, and
//! nothing else keeps one.

use std::sync::Arc;

use arrow_array::Float64Array;

use super::roles::AxisRole;
use super::surroundings::{Described, Surroundings};
use super::values::numbers_of;
use crate::columns::{LATITUDE, LONGITUDE, NOT_DEGREES};
use crate::error::Problem;
use crate::format::array::stored::StoredArray;
use crate::format::array::variable::{Content, Variable};
use crate::format::element::Element;
use crate::storage::Object;

/// The coordinates of the features, which lie along these `axes`.
pub(crate) fn locate(around: Surroundings<'_>, axes: &[usize]) -> Result<Vec<Described>, Problem> {
    let mut found = around.coordinates(axes);
    if around.array.axes.is_empty() {
        return Ok(found);
    }
    for (role, usual) in [(AxisRole::Latitude, LATITUDE), (AxisRole::Longitude, LONGITUDE)] {
        let mut best = best_of(&found, role)?;
        if !best.iter().any(|&place| AxisRole::stated(&found[place].variable) == Some(role)) {
            let more = unmentioned(around, axes, role, &found)?;
            if found.is_empty() && !more.is_empty() {
                found.push(Described::new(around.indices(axes[0]), vec![0], true));
            }
            found.extend(more);
            best = best_of(&found, role)?;
        }
        for (place, described) in found.iter_mut().enumerate() {
            let has_usual_name = AxisRole::named(&described.name) == role;
            match (best == [place], has_usual_name) {
                (true, false) => described.name = usual[0].into(),
                (false, true) => described.name += NOT_DEGREES,
                _ => {}
            }
        }
        if let [only] = best[..] {
            convert_radians(&mut found[only].variable)?;
        }
    }
    Ok(found)
}

/// The places of the coordinates that have the strongest claim to a `role`. If there are several, it stays open.
fn best_of(found: &[Described], role: AxisRole) -> Result<Vec<usize>, Problem> {
    let mut claims = Vec::new();
    for (place, Described { variable, places, .. }) in found.iter().enumerate() {
        let is_stated = AxisRole::stated(variable) == Some(role);
        let is_named = AxisRole::named(variable.name()) == role;
        if is_stated || (is_named && may_be_degrees(variable)?) {
            // A curved grid may have nominal latitudes along one axis, beside the true ones along two.
            claims.push(((is_stated, places.len(), is_named, found[place].is_of_an_axis), place));
        }
    }
    let strongest = claims.iter().map(|(claim, _)| *claim).max();
    Ok(claims.into_iter().filter(|(claim, _)| Some(*claim) == strongest).map(|(_, place)| place).collect())
}

/// Whether a variable that has only its name to go by holds angles, and neither lengths nor a count of its indices.
fn may_be_degrees(variable: &Variable) -> Result<bool, Problem> {
    if let Some(units) = variable.text("units").filter(|units| !units.is_empty() && *units != "1") {
        return Ok(["deg", "rad", "°"].iter().any(|start| units.to_ascii_lowercase().starts_with(start)));
    }
    let counts = |numbers: &[f64], first: u32| {
        numbers.iter().zip(first..).all(|(number, count)| *number == f64::from(count))
    };
    Ok(numbers_of(variable)?.is_some_and(|numbers| !counts(&numbers, 0) && !counts(&numbers, 1)))
}

fn convert_radians(variable: &mut Variable) -> Result<(), Problem> {
    if variable.text("units").is_some_and(|units| units.to_ascii_lowercase().starts_with("rad"))
        && let Some(radians) = numbers_of(variable)?
    {
        variable.content = Content::Held(Arc::new(Float64Array::from_iter_values(
            radians.iter().map(|angle| angle.to_degrees()),
        )));
    }
    Ok(())
}

/// The variables of this `role` that lie along the `axes`, and are not among those that were `found`.
fn unmentioned(
    around: Surroundings<'_>,
    axes: &[usize],
    role: AxisRole,
    found: &[Described],
) -> Result<Vec<Described>, Problem> {
    let all_axes = Vec::from_iter(0..around.array.axes.len());
    let is_new = |variable: &&Variable| {
        found.iter().all(|known| {
            known.variable.path != variable.path || matches!(known.variable.content, Content::Other)
        })
    };
    let mut more = Vec::new();
    for variable in around.visible().filter(|variable| AxisRole::of(variable) == role).filter(is_new) {
        let Some(own_axes) = around.places(variable, &all_axes) else { continue };
        let of_rows = Vec::from_iter(own_axes.iter().map(|axis| !axes.contains(axis)));
        let steady = match (of_rows.contains(&true), of_rows.contains(&false)) {
            (false, _) => Some(variable.clone()),
            (true, true) => without_row_axes(variable, &of_rows)?,
            (true, false) => None,
        };
        more.extend(steady.and_then(|steady| {
            let places = around.places(&steady, axes)?;
            Some(Described::new(steady, places, false))
        }));
    }
    Ok(more)
}

/// WRF repeats its grid for each time. This is one step of such a `variable`, unless its last step differs from its first.
fn without_row_axes(variable: &Variable, of_rows: &[bool]) -> Result<Option<Variable>, Problem> {
    let kept = |values: &[u64]| {
        Vec::from_iter(values.iter().zip(of_rows).filter(|(_, of_rows)| !**of_rows).map(|(len, _)| *len))
    };
    let step_region = |is_last: bool| {
        let range = |(&len, &of_rows): (&u64, &bool)| match of_rows {
            true if is_last => len - 1..len,
            true => 0..1,
            false => 0..len,
        };
        Vec::from_iter(variable.shape.iter().zip(of_rows).map(range))
    };
    let shape = kept(&variable.shape);
    let content = match &variable.content {
        _ if variable.len() == 0 => return Ok(None),
        Content::Numbers(number_type, load) => {
            let array = load()?;
            let first = array.read_region(&step_region(false))?;
            if first != array.read_region(&step_region(true))? {
                return Ok(None);
            }
            let object = Object::in_memory(first.into());
            let element = Element::little_endian(*number_type);
            let shape = shape.clone();
            Content::Numbers(
                *number_type,
                Arc::new(move || StoredArray::contiguous(element, &shape, &object, 0, None)),
            )
        }
        _ => return Ok(None),
    };
    let axes =
        variable.axes.iter().zip(of_rows).filter(|(_, of_rows)| !**of_rows).map(|(name, _)| name.clone());
    Ok(Some(Variable { shape, axes: axes.collect(), content, ..variable.clone() }))
}
