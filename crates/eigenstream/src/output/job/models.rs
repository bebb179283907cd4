//! What a transform applies: one model, or one for each group.

use std::path::Path;
use std::sync::Arc;

use eigenstream_reader::Features;

use crate::error::Result;
use crate::grouping::GroupKey;
use crate::model::{Groups, Model};
use crate::preprocess::RowPipeline;

#[derive(Clone, Copy)]
pub(crate) enum Models<'a> {
    One(&'a Model),
    ByGroup(&'a Groups),
}

impl<'a> Models<'a> {
    /// Any one of them, for the preprocessing that they share.
    pub fn first(self) -> &'a Model {
        match self {
            Self::One(model) => model,
            Self::ByGroup(groups) => groups.first(),
        }
    }

    /// The steps that every row goes through, whatever its group.
    pub fn shared_steps(self) -> RowPipeline {
        match self {
            Self::ByGroup(groups) if groups.have_own_steps() => groups.first().row_pipeline().markers_only(),
            _ => self.first().row_pipeline().clone(),
        }
    }

    /// The model of the group with this `key`, which is one of their own, or the only one.
    pub fn of(self, key: Option<&GroupKey>) -> &'a Model {
        match (self, key) {
            (Self::ByGroup(groups), Some(key)) => &groups.models[key],
            _ => self.first(),
        }
    }

    pub fn all(self) -> Vec<&'a Model> {
        match self {
            Self::One(model) => vec![model],
            Self::ByGroup(groups) => groups.models.values().collect(),
        }
    }

    pub fn features(self) -> Arc<Features> {
        match self {
            Self::One(model) => model.features.clone(),
            Self::ByGroup(groups) => groups.features().clone().into(),
        }
    }

    /// The columns that a row is filled in: the features, with any that they were chosen from.
    pub fn stored_features(self) -> &'a Features {
        match self {
            Self::One(model) => model.input_features(),
            Self::ByGroup(groups) => groups.features(),
        }
    }

    /// The columns that are neither features nor carried.
    pub fn empty_columns(self) -> &'a [String] {
        match self {
            Self::One(model) => model.empty_columns(),
            Self::ByGroup(groups) => &groups.layout.empty_columns,
        }
    }

    pub fn group_by(self) -> &'a [String] {
        match self {
            Self::One(_) => &[],
            Self::ByGroup(groups) => groups.group_by(),
        }
    }

    /// The most that any has.
    pub fn n_components(self) -> usize {
        self.all().into_iter().map(Model::n_components).fold(0, usize::max)
    }

    pub fn id(self) -> String {
        match self {
            Self::One(model) => model.id().into(),
            Self::ByGroup(groups) => groups.id(),
        }
    }

    /// The file that they were read from.
    pub fn path(self) -> Option<&'a Path> {
        self.first().path.as_deref()
    }

    pub fn to_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::One(model) => model.to_bytes(),
            Self::ByGroup(groups) => groups.to_bytes(),
        }
    }
}
