//! From flags to the library's options and inputs, and from its mentions of options back to flags.

use std::path::{Path, PathBuf};

use eigenstream::{Dataset, Error, Groups, Mention, Message, Missing, Model, Options, Result, Runtime};
use eigenstream::{OpenOptions, Pca};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::args::{Input, ModelFile};

/// The options that some `flags` stand for.
pub fn options_of(flags: &impl Serialize) -> Result<Options> {
    let values: Map<String, Value> =
        serde_json::to_value(flags).and_then(serde_json::from_value).expect("flags are a struct of text");
    Options::from_values(&values)
}

/// The text of a `message`, with its options as flags.
pub fn with_flags(message: &Message) -> String {
    message.spelt(|Mention { name, value }| {
        let flag = match name {
            "components" => "-k".into(),
            "output" => "-o".into(),
            _ => format!("--{}", name.replace('_', "-")),
        };
        match value {
            None => flag,
            Some(special @ (";" | "\"")) => format!("{flag} '{special}'"),
            Some(value) => format!("{flag} {value}"),
        }
    })
}

/// Some `notes` of a run, with their options as flags.
pub fn spelt(notes: Vec<String>) -> Vec<String> {
    notes.into_iter().map(|note| with_flags(&note.into())).collect()
}

/// The inputs, and how to read them. The markers of a `model` help to tell the numeric columns of text.
pub fn inputs_of(flags: &Input, model: Option<&Model>) -> Result<(Vec<PathBuf>, OpenOptions)> {
    let mut inputs = flags.inputs.clone();
    let mut options = options_of(flags)?.open_options()?;
    options.text.missing_values.extend_from_slice(model.map_or(&[], Model::na));
    if let Some(path) = &flags.files_from {
        inputs.extend(listed_in(path)?);
    }
    Ok((inputs, options))
}

pub fn open_to_fit(flags: &Input, pca: &Pca) -> Result<Dataset> {
    let (inputs, options) = inputs_of(flags, None)?;
    pca.open(inputs, &options)
}

/// Opens the inputs of a job that applies a `model`, and uses the `carried` columns besides.
pub fn open_to_apply(flags: &Input, model: &Model, carried: &[String], runtime: &Runtime) -> Result<Dataset> {
    let (inputs, options) = inputs_of(flags, Some(model))?;
    model.open(inputs, &options, carried, runtime)
}

fn listed_in(path: &Path) -> Result<Vec<PathBuf>> {
    let list = if path == Path::new("-") {
        std::io::read_to_string(std::io::stdin())
    } else {
        std::fs::read_to_string(path)
    };
    let list = list.map_err(|source| match source.kind() {
        std::io::ErrorKind::InvalidData => Error::InvalidOption(format!(
            "{}: --files-from needs UTF-8 text, with one path a line",
            path.display()
        )),
        _ => Error::Io { path: path.into(), source },
    })?;
    Ok(list
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .filter(|line| !line.trim().is_empty())
        // A name may really end in a space, but mostly that is a slip.
        .map(|line| PathBuf::from(if Path::new(line).exists() { line } else { line.trim() }))
        .collect())
}

/// The models of a folder, unless `path` is a file or a `group` is chosen.
pub fn load_groups(path: &Path, group: &[String], runtime: &Runtime) -> Result<Option<Groups>> {
    if group.is_empty() { Groups::find_within(path, runtime) } else { Ok(None) }
}

/// The model of one `group`, if `path` is a folder of them.
pub fn load_group(path: &Path, group: &[String], runtime: &Runtime) -> Result<Option<Model>> {
    let refuse = |complaint: &str| {
        Err(Error::InvalidOption(format!("{}: {complaint}", eigenstream::shown(path).display())))
    };
    match (Groups::find_within(path, runtime)?, group.is_empty()) {
        (Some(_), true) => refuse("this folder has a model for each group; choose one with [[group]]"),
        (Some(groups), false) => groups.model(&group.iter().collect()).cloned().map(Some),
        (None, false) => refuse("[[group]] needs the folder that [[group_by]] wrote"),
        (None, true) => Ok(None),
    }
}

pub fn load(ModelFile { path, group }: &ModelFile, runtime: &Runtime) -> Result<Model> {
    load_group(path, group, runtime)?.map_or_else(|| Model::load_within(path, runtime), Ok)
}

/// A `model` with fewer `components` and another policy for `missing` values, where those are given.
pub fn changed(mut model: Model, components: Option<usize>, missing: Option<&str>) -> Result<Model> {
    if let Some(count) = components {
        model = model.truncated(count)?;
    }
    if let Some(name) = missing {
        model = model.with_missing(
            serde_json::from_value::<Missing>(name.into()).expect("the flag has only these values"),
        )?;
    }
    Ok(model)
}
