//! A model for each group of rows, and their file.
//!
//! All the models lie in one file. So they are replaced together, and no key ever becomes part of a path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use eigenstream_reader::{Features, is_url};
use serde::{Deserialize, Serialize};

use super::align::Drift;
use super::fitted::Model;
use crate::error::{Error, Result};
use crate::files::{Container, GROUPS, OutputFile, container};
use crate::grouping::{GroupKey, name_some};
use crate::runtime::Runtime;

const FILE_NAME: &str = "groups.safetensors";

/// What [`Pca::fit_groups`](crate::Pca::fit_groups) makes. There is at least one model.
#[derive(Clone, Debug)]
pub struct Groups {
    pub(crate) layout: GroupLayout,
    pub(crate) models: BTreeMap<GroupKey, Model>,
}

/// What the groups share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GroupLayout {
    pub group_by: Vec<String>,
    pub features: Features,
    /// The columns that had no value in any group.
    pub empty_columns: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    #[serde(flatten)]
    layout: GroupLayout,
    /// Each key, with the length of its model's file.
    groups: Vec<(GroupKey, usize)>,
}

impl Groups {
    /// The columns or folder keys that tell the groups apart.
    pub fn group_by(&self) -> &[String] {
        &self.layout.group_by
    }

    /// The features of all groups. A group's own model lacks those that had no value in it.
    pub fn features(&self) -> &Features {
        &self.layout.features
    }

    /// The keys with their models, in the order of the keys' text.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&GroupKey, &Model)> {
        self.models.iter()
    }

    /// The model of one group.
    pub fn model(&self, key: &GroupKey) -> Result<&Model> {
        let absent =
            || format!("there is no model for the key {key}; the keys are {}", name_some(self.models.keys()));
        let own = self.own_keys()(key).ok_or_else(|| Error::Incompatible(absent()))?;
        Ok(&self.models[own])
    }

    /// What finds the key of these groups that another stands for: itself, or else the same number in another type.
    pub(crate) fn own_keys<'a>(
        &'a self,
    ) -> impl Fn(&GroupKey) -> Option<&'a GroupKey> + Send + Sync + use<'a> {
        let by_plain = OnceLock::<BTreeMap<GroupKey, &GroupKey>>::new();
        move |key| {
            let by_plain =
                || by_plain.get_or_init(|| self.models.keys().map(|own| (own.plain(), own)).collect());
            self.models
                .get_key_value(key)
                .map(|(own, _)| own)
                .or_else(|| by_plain().get(&key.plain()).copied())
        }
    }

    /// Any one of the models, for the preprocessing that they share.
    pub(crate) fn first(&self) -> &Model {
        self.models.values().next().expect("there is at least one")
    }

    /// Whether the steps differ from group to group, because each has measured its own rows for them.
    pub(crate) fn have_own_steps(&self) -> bool {
        self.first().row_pipeline().is_measured()
    }

    /// The same groups with a `change` made to each model, such as [`Model::with_confidence`].
    pub fn changed(mut self, change: impl Fn(&Model) -> Result<Model>) -> Result<Self> {
        for (key, model) in &mut self.models {
            *model = change(model).map_err(|error| error.in_group(key))?;
        }
        Ok(self)
    }

    /// [Aligns](Model::align) each model whose key `previous` has too, and returns the drift of those.
    pub fn align(&mut self, previous: &Self) -> Result<BTreeMap<GroupKey, Drift>> {
        if previous.group_by() != self.group_by() {
            let earlier = previous.group_by().join(",");
            return Err(Error::Incompatible(format!(
                "the models of [[align]] were fitted with [[group_by={earlier}]]"
            )));
        }
        let mut drifts = BTreeMap::new();
        let earlier_key = previous.own_keys();
        for (key, model) in &mut self.models {
            if let Some(earlier) = earlier_key(key).map(|key| &previous.models[key]) {
                let (aligned, drift) = model.align(earlier).map_err(|error| error.in_group(key))?;
                *model = aligned;
                drifts.insert(key.clone(), drift);
            }
        }
        Ok(drifts)
    }

    /// A digest of the keys and of each model's [id](Model::id).
    pub fn id(&self) -> String {
        let ids = Vec::from_iter(self.models.iter().map(|(key, model)| (key, model.id())));
        container::digest(&serde_json::to_vec(&(self.group_by(), ids)).expect("they are text"))
    }

    /// The groups as a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut joined = Vec::new();
        let mut groups = Vec::with_capacity(self.models.len());
        for (key, model) in &self.models {
            let file = model.to_bytes()?;
            groups.push((key.clone(), file.len()));
            joined.extend(file);
        }
        // A release that reads up to version 3 would apply the first group's steps to all.
        let version = if self.have_own_steps() {
            4
        } else {
            self.first().row_pipeline().format_version(self.first().missing()).max(3)
        };
        container::encode_bytes(GROUPS, version, Metadata { layout: self.layout.clone(), groups }, &joined)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(&Container::new(bytes))
    }

    fn decode(container: &Container<'_>) -> Result<Self> {
        let Metadata { layout, groups } = container.open(GROUPS)?;
        let mut rest = container.plain_bytes()?;
        let mut models = BTreeMap::new();
        let count = groups.len() as u64;
        for (key, len) in groups {
            let model = rest.split_off(..len).and_then(|bytes| Model::from_bytes(bytes).ok());
            let mut model: Model = model.ok_or_else(|| container.damaged())?;
            if let Some((_, last)) = models.last_key_value() {
                model.share_names_with(last);
            }
            // The second model shows what sharing saves. Tensors differ in size, and take as much here as in the file.
            if models.len() == 1 {
                let beyond_file = model.memory_bytes().saturating_sub(len as u64);
                container.require(rest.len() as u64 + count * beyond_file)?;
            }
            models.insert(key, model);
        }
        if models.is_empty() || layout.group_by.is_empty() {
            Err(container.damaged())
        } else {
            Ok(Self { layout, models })
        }
    }

    /// The file that holds the groups of a `folder`, which is made if it is local and not there.
    pub(crate) fn prepare(folder: &Path) -> Result<PathBuf> {
        if !is_url(folder) {
            std::fs::create_dir_all(folder).map_err(Error::io(folder))?;
        }
        Ok(folder.join(FILE_NAME))
    }

    /// Writes them into `folder`, so that it has all the old models or all the new ones, whatever happens.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        OutputFile::create(Self::prepare(folder.as_ref())?)?.finish_with(&self.to_bytes()?)
    }

    /// Reads what [`save`](Self::save) wrote into `folder`.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::read(folder.as_ref(), None)
    }

    fn read(folder: &Path, runtime: Option<&Runtime>) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let mut groups = Container::load(&path, runtime, Self::decode)?;
        let id = groups.id();
        for model in groups.models.values_mut() {
            (model.path, model.groups_id) = (Some(path.clone()), Some(id.clone()));
        }
        Ok(groups)
    }

    /// The groups at `path` if it is a folder, and nothing if it may be a model's or a state's file.
    pub fn find(path: impl AsRef<Path>) -> Result<Option<Self>> {
        Self::is_folder(path.as_ref()).then(|| Self::load(path)).transpose()
    }

    /// The same, unless loading them would take more memory than a `runtime` has.
    pub fn find_within(path: impl AsRef<Path>, runtime: &Runtime) -> Result<Option<Self>> {
        Self::is_folder(path.as_ref()).then(|| Self::read(path.as_ref(), Some(runtime))).transpose()
    }

    /// About the memory that they take.
    pub fn memory_bytes(&self) -> u64 {
        self.models.values().map(Model::memory_bytes).sum()
    }

    fn is_folder(path: &Path) -> bool {
        match is_url(path) {
            true if path.as_os_str().as_encoded_bytes().ends_with(b"/") => true,
            true => {
                path.extension().is_none()
                    && !path.to_string_lossy().starts_with("http")
                    && container::is_kind(&path.join(FILE_NAME), GROUPS)
            }
            false => path.join(FILE_NAME).is_file(),
        }
    }
}
