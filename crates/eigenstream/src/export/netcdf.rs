//! The components as maps in a NetCDF file, with their variances and the maps of correlation and regression.

use std::io::Write;
use std::path::Path;

use eigenstream_reader::{FeatureAxis, shown};

use super::grid::Grid;
use super::loadings::correlations;
use crate::error::{Error, Result};
use crate::files::OutputFile;
use crate::files::netcdf::{NcHeader, NcType, NcVariable, nc_name, push_padded};
use crate::model::Model;

/// Gives each feature's value for a component.
type MapOf<'a> = dyn Fn(usize) -> Vec<f64> + 'a;

fn bytes_of(values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    values.into_iter().flat_map(f64::to_be_bytes).collect()
}

/// Adds to a `header` the coordinate of this `name` along some `dimensions`, and returns the bytes of its `labels`.
fn add_coordinate(
    header: &mut NcHeader,
    (name, labels): &(String, Vec<String>),
    dimensions: &[usize],
) -> Vec<u8> {
    let axis = FeatureAxis { name, labels: labels.iter().map(String::as_str).collect() };
    if let Some(numbers) = axis.numbers() {
        let units = if axis.is_latitude() {
            "degrees_north"
        } else if axis.is_longitude() {
            "degrees_east"
        } else {
            ""
        };
        header.variables.push(NcVariable::new(name, NcType::Double, dimensions).with("units", units));
        return bytes_of(numbers);
    }
    let len = labels.iter().map(String::len).fold(1, usize::max).next_multiple_of(4);
    let letters = header.add_dimension(&format!("{name}_letters"), len as u64);
    header.variables.push(NcVariable::new(name, NcType::Char, &[dimensions, &[letters]].concat()));
    let mut bytes = Vec::new();
    labels.iter().for_each(|label| push_padded(&mut bytes, label.as_bytes(), len));
    bytes
}

/// What each feature gains with one deviation of a `component`'s score, in its own units.
fn regression(model: &Model, component: usize) -> Vec<f64> {
    let deviation = model.explained_variance()[component].sqrt();
    model
        .component(component)
        .iter()
        .zip(model.scale())
        .map(|(loading, scale)| loading * deviation * scale)
        .collect()
}

pub(super) fn write(model: &Model, path: &Path) -> Result<()> {
    let grid = Grid::of(model);
    let count = model.n_components();
    let mut header = NcHeader { attributes: vec![("model_id", model.id().into())], ..NcHeader::default() };
    let mode = header.add_dimension("mode", count as u64);
    header.variables.push(NcVariable::new("mode", NcType::Int, &[mode]));
    let mut small = Vec::from_iter((1..=count as i32).flat_map(i32::to_be_bytes));
    let axes = Vec::from_iter(
        grid.axes.iter().map(|(name, labels)| header.add_dimension(name, labels.len() as u64)),
    );
    for (coordinate, &axis) in grid.axes.iter().zip(&axes) {
        small.extend(add_coordinate(&mut header, coordinate, &[axis]));
    }
    for coordinate in &grid.further {
        small.extend(add_coordinate(&mut header, coordinate, &axes));
    }
    let of_modes = [
        ("explained_variance", "variance along each mode", model.explained_variance().to_vec()),
        ("explained_variance_ratio", "share of the total variance", model.explained_variance_ratio()),
        ("standard_error", "sampling error of the variance", model.standard_error()),
    ];
    for (name, meaning, values) in of_modes {
        header.variables.push(NcVariable::new(name, NcType::Double, &[mode]).with("long_name", meaning));
        small.extend(bytes_of(values));
    }

    let meaning = model.meaning();
    let keeps_units = !meaning.has_mixed_units && model.row_pipeline().steps().is_empty();
    let units = meaning.units.as_deref().filter(|_| keeps_units).unwrap_or_default();
    let correlation = |component| {
        correlations(model, component).into_iter().map(|value| value.unwrap_or(f64::NAN)).collect()
    };
    let maps: [(&str, &str, &str, &MapOf<'_>); 3] = [
        ("components", "loadings of length 1", "", &|component| model.component(component).into()),
        ("correlation", "correlation with the score", "", &correlation),
        ("regression", "change for one deviation of the score", units, &|component| {
            regression(model, component)
        }),
    ];
    let further = Vec::from_iter(grid.further.iter().map(|(name, _)| nc_name(name))).join(" ");
    for (name, meaning, units, _) in maps {
        let variable = NcVariable::new(name, NcType::Double, &[&[mode], &axes[..]].concat());
        header
            .variables
            .push(variable.with("long_name", meaning).with("units", units).with("coordinates", &further));
    }

    let header = header.encode().map_err(|reason| Error::Output { path: shown(path), reason })?;
    let mut file = OutputFile::create(path)?;
    let mut write = |bytes: &[u8]| file.write_all(bytes).map_err(Error::io(&shown(path)));
    write(&[header, small].concat())?;
    for (.., values_of) in maps {
        for component in 0..count {
            let mut map = vec![f64::NAN; grid.size()];
            grid.cells.iter().zip(values_of(component)).for_each(|(&cell, value)| map[cell] = value);
            write(&bytes_of(map))?;
        }
    }
    file.finish()
}
