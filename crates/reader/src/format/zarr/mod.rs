//! Zarr 2 and 3: a folder of groups and arrays, with JSON for their metadata and a file for each chunk or shard.

mod chunks;
mod metadata;
mod pipeline;
mod shards;
mod text;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use self::metadata::{Cells, Metadata, Node, attributes_in};
use super::archive::{Member, unpacked};
use super::array::{Attribute, Content, Variable, boxed, candidates, choose, open_array};
use super::container::open_container;
use super::table::Opened;
use crate::catalog::ZARR_MARKS;
use crate::error::Problem;
use crate::options::OpenOptions;
use crate::storage::{Fingerprint, Folder};

const MAX_NODES: usize = 200_000;
const MAX_DEPTH: usize = 32;

/// Opens the store, group or array in a `folder`. It comes with the version of what describes that array.
pub(crate) fn open_zarr(folder: &Folder, options: &OpenOptions) -> Result<(Opened, Fingerprint), Problem> {
    if options.raw.is_some() {
        return Err(Problem::Unsupported(
            "this is a Zarr store, which states its own type and shape; leave out [[raw]]".into(),
        ));
    }
    let Some(Node::Array(metadata)) = Node::read(folder)? else {
        let variables = variables_in(folder, MAX_DEPTH)?;
        let version = version_of_labels(folder, &variables)?;
        return Ok((open_container(&variables, &options.array)?, version));
    };
    let name = folder.path.file_name().unwrap_or_default().to_string_lossy();
    let own = [variable(name.into(), folder.clone(), *metadata)];
    let own = choose(&own, options.array.name.as_deref().or(Some(&own[0].path)))?;
    // An array's coordinates lie beside it in its group, which we may have no right to read.
    let group = folder.parent();
    let is_in_group = !own.axes.is_empty() && matches!(Node::read(&group), Ok(Some(Node::Group(_))));
    let beside = if is_in_group { variables_in(&group, 1)? } else { Vec::new() };
    let version = version_of_labels(&group, &beside)?;
    Ok((boxed(open_array(own, None, &beside, &options.array)?), version))
}

/// The folder of the store among the `paths` of an archive, if it holds just one.
pub(super) fn root_among<'a>(paths: impl Iterator<Item = &'a str>) -> Option<PathBuf> {
    let marks = paths.map(Path::new).filter(|path| ZARR_MARKS.iter().any(|mark| path.ends_with(mark)));
    let folders = Vec::from_iter(marks.filter_map(Path::parent));
    let root = folders.iter().min_by_key(|folder| folder.iter().count())?;
    folders.iter().all(|folder| folder.starts_with(root)).then(|| root.into())
}

/// Opens the store at the `root` of an archive. Whatever changes in it changes that one file.
pub(super) fn open_zipped_zarr(
    root: PathBuf,
    members: Vec<(String, Member)>,
    options: &OpenOptions,
) -> Result<Opened, Problem> {
    open_zarr(&Folder::in_archive(root, unpacked(members)?), options).map(|(opened, _)| opened)
}

/// What changes with any label, coordinate or attribute among the `variables` of a `root`. The large arrays are not
/// listed, since the one that is read has a version of its own.
fn version_of_labels(root: &Folder, variables: &[Variable]) -> Result<Fingerprint, Problem> {
    let matrices = candidates(variables).into_iter().filter(|variable| variable.shape.len() > 1);
    let sparse = variables.iter().filter_map(|variable| variable.path.strip_suffix("indptr"));
    let large: HashSet<String> = matrices
        .map(|variable| variable.path.clone())
        .chain(sparse.flat_map(|group| ["data", "indices"].map(|part| format!("{group}{part}"))))
        .collect();
    let version = |variable: &Variable| {
        let is_listed = !matches!(variable.content, Content::Group) && !large.contains(&variable.path);
        let files = if is_listed { root.join(&variable.path).files()? } else { Vec::new() };
        let described = format!("{} {:?}", variable.path, BTreeMap::from_iter(&variable.attributes));
        Ok((PathBuf::from(described), chunks::version_of(root, &files)))
    };
    let versions = variables.par_iter().map(version).collect::<Result<Vec<_>, Problem>>()?;
    // Their size is no part of the work of a pass.
    Ok(Fingerprint {
        len: 0,
        ..Fingerprint::of_all(versions.iter().map(|(name, version)| (&**name, *version)))
    })
}

/// The arrays of a group, down to this `depth`.
fn variables_in(root: &Folder, depth: usize) -> Result<Vec<Variable>, Problem> {
    let mut groups = VecDeque::from([String::new()]);
    let mut variables = Vec::new();
    let mut count = 0;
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
