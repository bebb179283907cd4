//! The datasets of an HDF5 file as variables, with their attributes and the names of their axes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use eigenstream_block::{NumberType, Values};
use hdf5_reader::messages::datatype::StringSize;
use hdf5_reader::reference::resolve_object_reference;
use hdf5_reader::{Dataset, Datatype};

use super::chunks;
use super::element::{by_its_bits, element, is_boolean};
use super::file::Container;
use super::records::{Field, fields_of};
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::array::{Attribute, Content, Variable};
use crate::format::element::Element;

const MAX_OBJECTS: usize = 200_000;
/// NetCDF-4 stores a dimension without a variable as an empty dataset with this note.
const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable";

/// The variables of all groups, and why any group could not be listed.
pub(super) fn all_in(container: &Arc<Container>) -> Result<(Vec<Variable>, Option<Problem>), Problem> {
    let root = container.file.root_group().map_err(|error| container.problem(error))?;
    let is_netcdf = root.attribute("_NCProperties").is_ok();
    let mut visited = HashSet::from([root.address()]);
    let mut datasets = Vec::new();
    let mut unreadable = None;
    let mut groups = VecDeque::from([(String::new(), root)]);
    let mut variables = Vec::new();
    while let Some((above, group)) = groups.pop_front() {
        let own = Variable::new(above.trim_end_matches('/'), &[], Content::Group);
        variables.push(Variable { attributes: readable(&group.attributes().unwrap_or_default()), ..own });
        match group.members().map_err(|error| container.problem(error)) {
            Ok((inner, own)) => {
                let new = inner.into_iter().filter(|group| visited.insert(group.address()));
                groups.extend(new.map(|group| (format!("{above}{}/", group.name()), group)));
                datasets
                    .extend(own.into_iter().map(|dataset| (format!("{above}{}", dataset.name()), dataset)));
            }
            Err(problem) => unreadable = unreadable.or(Some(problem)),
        }
        if visited.len() + datasets.len() > MAX_OBJECTS || above.len() > 4096 {
            return Err(Problem::TooLarge(format!(
                "the limit is {MAX_OBJECTS} groups and datasets, with paths of 4,096 bytes"
            )));
        }
    }
    let names: HashMap<u64, &str> =
        datasets.iter().map(|(_, dataset)| (dataset.address(), dataset.name())).collect();
    for (path, dataset) in &datasets {
        if let Some(fields) = fields_of(container, dataset, path) {
            variables.extend(fields);
            continue;
        }
        let mut variable = Variable::new(path, dataset.shape(), content(container, dataset));
        let attributes = dataset.attributes();
        variable.attributes = readable(&attributes);
        variable.is_boolean = is_boolean(dataset.dtype());
        if is_netcdf || attributes.iter().any(|stored| stored.name.starts_with("_Netcdf4")) {
            variable.assume_netcdf_fill();
        }
        let axes = match attributes.iter().find(|stored| stored.name == "DIMENSION_LIST") {
            _ if variable.text("NAME").is_some_and(|note| note.starts_with(NO_VARIABLE)) => continue,
            Some(list) => scales_in(&list.raw_data, dataset, container, &names),
            None if variable.text("CLASS") == Some("DIMENSION_SCALE") => {
                std::iter::once(dataset.name().into())
                    .chain((1..dataset.ndim()).map(|axis| format!("axis{axis}")))
                    .collect()
            }
            None => Vec::new(),
        };
        let is_letters = matches!(dataset.dtype(), Datatype::String { size: StringSize::Fixed(1), .. })
            && dataset.ndim() > 1;
        variables.push(if is_letters {
            variable.with_axes(axes).into_words()
        } else {
            variable.with_axes(axes)
        });
    }
    Ok((variables, unreadable))
}

/// The name of the first dimension scale of each axis, from a `list` of references to them.
fn scales_in(
    list: &[u8],
    dataset: &Dataset,
    container: &Container,
    names: &HashMap<u64, &str>,
) -> Vec<String> {
    let size = container.file.superblock().offset_size;
    let name = |(axis, scales): (usize, &[u8])| {
        let first = dataset
            .resolve_vlen_reference_bytes(scales, size.into())
            .and_then(|all| resolve_object_reference(&all, size));
        first.ok().and_then(|address| names.get(&address)).map_or(format!("axis{axis}"), |&name| name.into())
    };
    list.chunks_exact(dataset.vlen_reference_size()).enumerate().map(name).collect()
}

fn readable(attributes: &[hdf5_reader::Attribute]) -> HashMap<String, Attribute> {
    attributes.iter().filter_map(|stored| Some((stored.name.clone(), attribute(stored)?))).collect()
}

fn attribute(stored: &hdf5_reader::Attribute) -> Option<Attribute> {
    let Some(element) = element(&stored.datatype) else {
        return stored.read_string().ok().map(Attribute::Text);
    };
    let number_type = element.number_type;
    let len = (stored.num_elements().ok()? as usize).checked_mul(number_type.size())?;
    let mut bytes = stored.raw_data.get(..len)?.to_vec();
    let mut numbers = Vec::new();
    element.decode(&mut bytes);
    Values::new(&bytes, number_type).widen_into(&mut numbers);
    Some(Attribute::Numbers(numbers, number_type))
}

fn content(container: &Arc<Container>, dataset: &Dataset) -> Content {
    let container = container.clone();
    let dataset = dataset.clone();
    let mut element = match (element(dataset.dtype()), dataset.dtype()) {
        (Some(element), _) => element,
        (_, Datatype::String { size: StringSize::Fixed(1), .. }) if dataset.ndim() > 1 => {
            Element::little_endian(NumberType::U8)
        }
        (_, datatype) => return Field::whole(&container, &dataset).text(datatype),
    };
    match by_its_bits(element.number_type, &dataset.raw_datatype().unwrap_or_default()) {
        Some(number_type) => element.number_type = number_type,
        None => {
            let cause = format!(
                "the numbers of '{}' have an unusual layout of bits, which is not supported; save them in a standard type",
                dataset.name()
            );
            return Content::Numbers(
                element.number_type,
                Arc::new(move || Err(Problem::Unsupported(cause.clone()))),
            );
        }
    }
    Content::Numbers(
        element.number_type,
        Arc::new(move || catch_panic(|| chunks::locate(&container, &dataset, element, None))),
    )
}
