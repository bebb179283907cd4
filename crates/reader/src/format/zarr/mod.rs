//! Zarr 2 and 3: a folder of groups and arrays, with JSON for their metadata and a file for each chunk or shard.

mod chunks;
mod metadata;
mod text;

use std::collections::VecDeque;
use std::sync::Arc;

use rayon::prelude::*;

use self::metadata::{Cells, Metadata, Node, attributes_in};
use super::array::{Attribute, Content, Variable, boxed, choose, open_array};
use super::container::open_container;
use super::table::Opened;
use crate::error::Problem;
use crate::options::OpenOptions;
use crate::storage::Folder;

const MAX_NODES: usize = 200_000;
const MAX_DEPTH: usize = 32;

/// Opens the store, group or array in a `folder`.
pub(crate) fn open_zarr(folder: &Folder, options: &OpenOptions) -> Result<Opened, Problem> {
    if options.raw.is_some() {
        return Err(Problem::Unsupported(
            "this is a Zarr store, which states its own type and shape; leave out [[raw]]".into(),
        ));
    }
    let Some(Node::Array(metadata)) = Node::read(folder)? else {
        let variables = variables_in(folder, MAX_DEPTH)?;
        return open_container(&variables, &options.array);
    };
    let name = folder.path.file_name().unwrap_or_default().to_string_lossy();
    let own = [variable(name.into(), folder.clone(), *metadata)];
    let own = choose(&own, options.array.name.as_deref().or(Some(&own[0].path)))?;
    // An array's coordinates lie beside it in its group, which we may have no right to read.
    let group = Folder { path: folder.path.parent().unwrap_or(&folder.path).into(), ..folder.clone() };
    let is_in_group = !own.axes.is_empty() && matches!(Node::read(&group), Ok(Some(Node::Group(_))));
    open_array(own, None, &if is_in_group { variables_in(&group, 1)? } else { Vec::new() }, &options.array)
        .map(boxed)
}

/// The arrays of a group, down to this `depth`.
fn variables_in(root: &Folder, depth: usize) -> Result<Vec<Variable>, Problem> {
    let (mut groups, mut variables, mut count) = (VecDeque::from([String::new()]), Vec::new(), 0);
    while let Some(above) = groups.pop_front() {
        let paths =
            Vec::from_iter(root.join(&above).folders()?.into_iter().map(|name| above.clone() + &name));
        count += paths.len();
        if count > MAX_NODES {
            return Err(Problem::TooLarge(format!("the limit is {MAX_NODES} groups and arrays")));
        }
        let nodes =
            paths.par_iter().map(|path| Node::read(&root.join(path))).collect::<Result<Vec<_>, _>>()?;
        for (path, node) in paths.into_iter().zip(nodes) {
            match node {
                Some(Node::Array(metadata)) => {
                    variables.push(variable(path.clone(), root.join(&path), *metadata))
                }
                Some(Node::Group(attributes)) => {
                    let group = Variable::new(&path, &[], Content::Group);
                    variables.push(Variable { attributes: attributes_in(&attributes).collect(), ..group });
                    groups.extend((path.split('/').count() < depth).then(|| path + "/"));
                }
                None => {}
            }
        }
    }
    Ok(variables)
}

fn variable(path: String, folder: Folder, metadata: Metadata) -> Variable {
    let (shape, axes, attributes): (_, _, Vec<(String, Attribute)>) =
        (metadata.shape.clone(), metadata.axes(), metadata.attributes());
    let is_boolean = metadata.is_boolean();
    let content = match metadata.cells() {
        Some(Cells::Numbers(element)) => Content::Numbers(
            element.number_type,
            Arc::new(move || chunks::locate(&folder, &metadata, element)),
        ),
        Some(Cells::Text(spelling)) if shape.len() == 1 => {
            Content::Text(Arc::new(move || text::read(&folder, &metadata, spelling)))
        }
        _ => Content::Other,
    };
    Variable {
        attributes: attributes.into_iter().collect(),
        is_boolean,
        ..Variable::new(path, &shape, content).with_axes(axes)
    }
}
