//! States: the sums of some rows, with what they are sums of.

mod accumulator;
mod coverage;

use std::path::Path;

use eigenstream_block::Block;
use eigenstream_moments::{BadCell, Missing, Moments, WeightKind};
use eigenstream_reader::{Features, Naming};
use serde::{Deserialize, Serialize};

pub use accumulator::Accumulator;
pub(crate) use coverage::{Covered, Slice};

use crate::error::{Error, Result};
use crate::staged::OutputFile;
use crate::tensors::{self, Container};

pub(crate) const KIND: &str = "state";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Weights {
    pub column: String,
    pub kind: WeightKind,
}

/// How rows become sums. States merge only if they agree on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub features: Features,
    pub missing: Missing,
    pub weights: Option<Weights>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub normalize: bool,
}

impl Recipe {
    pub fn weight_column(&self) -> Option<&str> {
        self.weights.as_ref().map(|weights| weights.column.as_str())
    }

    pub fn weight_kind(&self) -> WeightKind {
        self.weights.as_ref().map_or(WeightKind::Counts, |weights| weights.kind)
    }

    pub fn blame(&self, bad: BadCell, block: &Block<'_>) -> Error {
        Error::cell(bad, block, &self.features, self.weight_column())
    }

    /// The flags that it stands for.
    pub fn flags(&self) -> String {
        let weights = self.weights.as_ref().map(|Weights { column, kind }| match kind {
            WeightKind::Counts => format!(" --counts {column}"),
            WeightKind::Importance => format!(" --weights {column}"),
        });
        let normalize = if self.normalize { " --normalize" } else { "" };
        format!(
            "--missing {}{}{normalize}",
            format!("{:?}", self.missing).to_lowercase(),
            weights.unwrap_or_default()
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    #[serde(flatten)]
    pub recipe: Recipe,
    pub ignored_columns: Vec<String>,
    pub covers: Vec<Covered>,
}

/// The counts, means and centred products of some rows: all that a fit needs of them.
///
/// Its size depends on the features alone. It is unscaled, so the number of components,
/// standardizing and whitening are chosen when it is solved.
#[derive(Clone, Debug)]
pub struct State {
    pub(crate) description: Description,
    pub(crate) moments: Moments,
}

impl State {
    /// The features.
    pub fn features(&self) -> &Features {
        &self.description.recipe.features
    }

    /// The columns of its inputs that are not features.
    pub fn ignored_columns(&self) -> &[String] {
        &self.description.ignored_columns
    }

    /// The rows that it holds.
    pub fn rows(&self) -> u64 {
        self.moments.rows()
    }

    /// The rows that were left out for a missing value.
    pub fn rows_dropped(&self) -> u64 {
        self.moments.rows_dropped()
    }

    /// The missing cells of each feature.
    pub fn missing_values(&self) -> &[u64] {
        self.moments.missing()
    }

    /// Each feature's variance, with the divisor of a fit's. It sweeps the sums once.
    pub fn variances(&self) -> Vec<f64> {
        let deviations =
            self.moments.clone().summarise(self.description.recipe.weight_kind()).margins.deviations;
        deviations.iter().map(|deviation| deviation * deviation).collect()
    }

    /// What its rows came from: files, shards of files, pipes and accumulators.
    pub fn sources(&self) -> Vec<String> {
        self.description.covers.iter().map(Covered::to_string).collect()
    }

    /// Adds the rows of `other`. It fails, and leaves `self` as it was, if their features or
    /// preprocessing differ, or if they cover any of the same rows.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        let (ours, theirs) = (&self.description.recipe, &other.description.recipe);
        let order = theirs
            .features
            .places_of(&ours.features)
            .ok_or_else(|| different_features(&ours.features, &theirs.features))?;
        if (ours.missing, &ours.weights, ours.normalize)
            != (theirs.missing, &theirs.weights, theirs.normalize)
        {
            return Err(Error::Incompatible(format!(
                "the states' preprocessing differs: one has {}, and the other {}",
                ours.flags(),
                theirs.flags()
            )));
        }
        if matches!((&ours.features.naming, &theirs.features.naming), (Naming::Index { first: a, .. }, Naming::Index { first: b, .. }) if a != b)
        {
            return Err(Error::Incompatible("one state counts libsvm's indices from 0 and the other from 1; make both with --first-index and --width".into()));
        }
        coverage::refuse_overlap(&self.description.covers, &other.description.covers)?;
        let moments = if order.is_sorted() { other.moments } else { other.moments.reordered(&order) };
        self.moments.merge(moments).expect("the features are the same");
        self.description.covers.extend(other.description.covers);
        let ignored = &mut self.description.ignored_columns;
        let known: std::collections::HashSet<String> = ignored.iter().cloned().collect();
        ignored.extend(other.description.ignored_columns.into_iter().filter(|name| !known.contains(name)));
        Ok(())
    }

    /// The state as a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        encode_moments(
            KIND,
            tensors::version_for(self.features(), self.description.recipe.normalize),
            &self.description,
            &self.moments,
        )
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(&Container::new(bytes))
    }

    /// Writes the state so that `path` is the old file or the new one, whatever happens.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        OutputFile::create(path)?.finish_with(&self.to_bytes()?)
    }

    /// Reads a state.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Container::load(path.as_ref(), Self::decode)
    }

    fn decode(container: &Container<'_>) -> Result<Self> {
        let description: Description = container.open(KIND)?;
        Ok(Self { moments: decode_moments(container, description.recipe.features.width())?, description })
    }

    /// A warning for each split job of which it has only some shards.
    pub(crate) fn missing_shards(&self) -> Vec<String> {
        coverage::missing_shards(&self.description.covers)
    }
}

pub(crate) fn encode_moments(
    kind: &str,
    version: u32,
    metadata: impl Serialize,
    moments: &Moments,
) -> Result<Vec<u8>> {
    let arrays = moments.to_arrays();
    tensors::encode(
        kind,
        version,
        metadata,
        &arrays.iter().map(|(name, values)| (*name, vec![values.len()], &values[..])).collect::<Vec<_>>(),
    )
}

pub(crate) fn decode_moments(container: &Container<'_>, width: usize) -> Result<Moments> {
    Moments::from_arrays(width, container.tensors()?).filter(|_| width > 0).ok_or_else(|| container.damaged())
}

pub(crate) fn different_features(ours: &Features, theirs: &Features) -> Error {
    let only_in = |a: &Features, b: &Features| {
        let known: std::collections::HashSet<&String> = b.names.iter().collect();
        a.names.iter().find(|name| !known.contains(name)).cloned()
    };
    let example = only_in(ours, theirs).or_else(|| only_in(theirs, ours)).unwrap_or_default();
    Error::Incompatible(format!(
        "the features differ: there are {} and {}, and only one side has '{example}'; use the same --columns for both",
        ours.width(),
        theirs.width()
    ))
}
