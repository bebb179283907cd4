//! Everything that decides which numbers a fit sums up: the features, the steps, the gaps and the weights.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use eigenstream_block::Block;
use eigenstream_moments::{BadCell, Missing, WeightKind};
use eigenstream_reader::{Features, Meaning};
use serde::{Deserialize, Serialize};

use super::preparer::{Given, Preparer};
use super::steps::{Choice, RowPipeline, missing_option};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Weights {
    pub column: String,
    pub kind: WeightKind,
}

/// How rows become sums. States merge only if they agree on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    /// Wide rows have a million names, so all who need them share them.
    pub features: Arc<Features>,
    pub missing: Missing,
    pub weights: Option<Weights>,
    #[serde(flatten)]
    pub pipeline: RowPipeline,
    /// The features that a solve has left out because they have no value. A stored state still has them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_columns: Vec<String>,
    /// What the stored values are, before any step.
    #[serde(default, skip_serializing_if = "Meaning::is_empty")]
    pub meaning: Meaning,
    /// The columns and row facts that the steps need: the covariates, and then any batch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
    /// The symbol of each gene that goes by its id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub symbols: Arc<BTreeMap<String, String>>,
}

/// The features that the user asked for, and that can't be left out in silence.
#[derive(Clone, Copy)]
pub(crate) struct Asked<'a> {
    pub named: &'a [String],
    /// Whether they were all taken from a model.
    pub is_pinned: bool,
}

impl Recipe {
    /// The recipe without the `empty` features. That is an error for one that the user asked for.
    pub fn without(&self, empty: &[usize], Asked { named, is_pinned }: Asked<'_>) -> Result<Self> {
        let names: Vec<String> = empty.iter().map(|&column| self.features.names[column].clone()).collect();
        let named: HashSet<&str> = named.iter().flat_map(|name| [name, name.trim()]).collect();
        let reason = if let Some(name) = names.iter().find(|name| named.contains(name.as_str())) {
            format!("column '{name}' is missing (null or NaN) in every row; take it out of [[columns]]")
        } else if let Some(name) = names.first().filter(|_| is_pinned) {
            format!(
                "column '{name}' is a feature of the model of [[columns_from]], but is missing in every row; to go on without it, use [[exclude]]"
            )
        } else if names.len() == self.features.width() {
            "there are no values: every feature is missing (null or NaN) in every row".into()
        } else {
            let mut recipe = self.clone();
            recipe.remove(&names.iter().collect());
            recipe.empty_columns.extend(names);
            return Ok(recipe);
        };
        Err(Error::TooFewRows { input: None, reason })
    }

    /// Takes the features of these `names` out of its own, and out of those that they were chosen from.
    pub fn remove(&mut self, names: &HashSet<&String>) {
        let inputs = self.pipeline.choice.as_mut().map(|choice| &mut choice.inputs);
        for features in inputs.into_iter().chain([&mut self.features]) {
            let places =
                Vec::from_iter((0..features.width()).filter(|&place| names.contains(&features.names[place])));
            *features = features.without(&places).into();
        }
    }

    /// The recipe of the given `features` and steps, whose files say nothing of them.
    pub fn new(
        features: Arc<Features>,
        pipeline: RowPipeline,
        missing: Missing,
        weights: Option<Weights>,
    ) -> Self {
        let facts = pipeline.covariates().into();
        Self {
            features,
            missing,
            weights,
            pipeline,
            empty_columns: Vec::new(),
            meaning: Meaning::default(),
            facts,
            symbols: Arc::default(),
        }
    }

    /// Keeps just the features at these rising `places`, and remembers the inputs.
    pub fn choose(&mut self, places: &[usize], top_variable: Option<usize>) {
        let left_out =
            Vec::from_iter((0..self.features.width()).filter(|place| places.binary_search(place).is_err()));
        self.pipeline.choice = Some(Choice { inputs: self.inputs().clone(), top_variable });
        self.features = self.features.without(&left_out).into();
    }

    /// What the values of this recipe's rows and of the `other`'s are together. It is an error if their scales differ.
    pub fn meaning_with(&self, other: &Self) -> Result<Meaning> {
        other.meaning.check_scale(&self.meaning, "the other rows").map_err(Error::Incompatible)?;
        let mut meaning = self.meaning.clone();
        meaning.complete_by(&other.meaning);
        Ok(meaning)
    }

    /// The features before any choice.
    pub fn inputs(&self) -> &Arc<Features> {
        self.pipeline.choice.as_ref().map_or(&self.features, |choice| &choice.inputs)
    }

    /// The recipe that reads these `features` as they are stored, with only the markers taken for gaps.
    pub fn without_steps(&self, features: &Arc<Features>) -> Self {
        let mut pipeline = self.pipeline.markers_only();
        pipeline.unfiltered =
            pipeline.unfiltered.or_else(|| self.pipeline.choice.as_ref().map(|choice| choice.inputs.clone()));
        Self { features: features.clone(), pipeline, ..self.clone() }
    }

    /// About the memory of its names.
    pub fn bytes(&self) -> u64 {
        let inputs = self.pipeline.inputs().map_or(0, |inputs| names_bytes(&inputs.names));
        names_bytes(&self.features.names)
            + inputs
            + names_bytes(&self.empty_columns)
            + self.pipeline.coefficient_bytes()
    }

    pub fn preparer(&self, given: Given) -> Result<Preparer> {
        Preparer::new(&self.pipeline, &self.features, self.missing, given)
    }

    /// Whether a row can be left out: for a gap, or for a weight of 0.
    pub fn may_omit_rows(&self) -> bool {
        self.missing == Missing::Drop || self.weights.is_some()
    }

    pub fn weight_column(&self) -> Option<&str> {
        self.weights.as_ref().map(|weights| weights.column.as_str())
    }

    pub fn weight_kind(&self) -> WeightKind {
        self.weights.as_ref().map_or(WeightKind::Counts, |weights| weights.kind)
    }

    pub fn blame(&self, bad: BadCell, block: &Block<'_>) -> Error {
        Error::cell(bad, block, &self.features, self.weight_column())
    }

    /// The options that it stands for, apart from the features and the markers, as a message mentions them.
    pub fn options(&self) -> Vec<String> {
        [missing_option(self.missing)]
            .into_iter()
            .chain(self.weights.as_ref().map(Weights::option))
            .chain(self.pipeline.options())
            .collect()
    }
}

/// About the memory of some `names`, each of which is an allocation.
pub(crate) fn names_bytes(names: &[String]) -> u64 {
    names.iter().map(|name| name.len() as u64 + 56).sum()
}

impl Weights {
    pub fn option(&self) -> String {
        match self.kind {
            WeightKind::Counts => format!("[[counts]] {}", self.column),
            WeightKind::Importance => format!("[[weights]] {}", self.column),
        }
    }
}
