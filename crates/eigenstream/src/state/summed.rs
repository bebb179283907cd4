//! A state: the sums of some rows, with what they are sums of.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use eigenstream_moments::Moments;
use eigenstream_reader::{Features, Meaning, Naming};
use serde::{Deserialize, Serialize};

use super::coverage::{self, Covered};
use super::sums::{self, others};
use crate::error::{Error, Result, require};
use crate::files::{Container, OutputFile, STATE, container};
use crate::preprocess::{Asked, Recipe, RowPipeline};
use crate::preprocess::{RegressedSums, Removal};
use crate::runtime::Runtime;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    #[serde(flatten)]
    pub recipe: Recipe,
    pub ignored_columns: Vec<String>,
    pub covers: Vec<Covered>,
    /// The sums of the covariates, where those are fitted while the rows are summed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covariates: Option<RegressedSums>,
}

impl Description {
    /// That of sums by a `recipe`, before it is known which rows they cover.
    pub fn new(recipe: Recipe, ignored_columns: Vec<String>) -> Self {
        Self { recipe, ignored_columns, covers: Vec::new(), covariates: None }
    }

    /// Follows a change of the moments, in which column `j` becomes the old `order[j]`.
    fn reorder(&mut self, order: &[usize]) {
        if let Some(covariates) = &mut self.covariates {
            covariates.sums = covariates.sums.reordered(order);
        }
    }
}

/// The counts, means and centred products of some rows: all that a fit needs of them.
///
/// Where the products alone would lose digits, it also keeps a triangular factor of the rows. Its size is
/// bounded by the features alone. It is unscaled, so the number of components,
/// standardizing and whitening are chosen when it is solved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub(crate) description: Description,
    pub(crate) moments: Moments,
}

impl State {
    /// The steps that each row went through before it was summed.
    pub fn row_pipeline(&self) -> &RowPipeline {
        &self.description.recipe.pipeline
    }

    /// The features.
    pub fn features(&self) -> &Features {
        &self.description.recipe.features
    }

    /// What its rows, its features and their values are, as far as their files said.
    pub fn meaning(&self) -> &Meaning {
        &self.description.recipe.meaning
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

    /// The rows in which every feature is missing.
    pub fn empty_rows(&self) -> u64 {
        self.moments.empty_rows()
    }

    /// Each feature's variance, with the divisor of a fit's. It sweeps the sums once.
    pub fn variances(&self) -> Vec<f64> {
        let deviations =
            self.moments.clone().summarise(self.description.recipe.weight_kind()).stats.deviations;
        deviations.iter().map(|deviation| deviation * deviation).collect()
    }

    /// What its rows came from: files, shards of files, pipes and accumulators.
    pub fn sources(&self) -> Vec<String> {
        self.description.covers.iter().map(Covered::to_string).collect()
    }

    /// Adds the rows of `other`. It fails, and leaves `self` as it was, if their features or
    /// preprocessing differ, or if they cover any of the same rows.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        // A column without values has no type, so the other side may have found text in it.
        let ours = self.empty_beyond(other.features());
        let theirs = other.empty_beyond(self.features());
        if !theirs.is_empty() {
            return self.merge(other.ignoring(&theirs));
        } else if !ours.is_empty() {
            let mut reduced = self.ignoring(&ours);
            reduced.merge(other)?;
            *self = reduced;
            return Ok(());
        }
        let ours = &self.description.recipe;
        let theirs = &other.description.recipe;
        let order = theirs
            .features
            .places_of(&ours.features)
            .ok_or_else(|| different_features(&ours.features, &theirs.features))?;
        if ours.options() != theirs.options() {
            return Err(Error::Incompatible(format!(
                "the states' preprocessing differs: one has {}, and the other {}",
                ours.options().join(" "),
                theirs.options().join(" ")
            )));
        }
        let alleles =
            |features: &Features, place: usize| features.alleles().map(|alleles| alleles[place].clone());
        let is_other = |&(own, &other): &(usize, &usize)| {
            alleles(&ours.features, own) != alleles(&theirs.features, other)
        };
        if let Some((place, _)) = order.iter().enumerate().find(is_other) {
            return Err(Error::Incompatible(format!(
                "the states count other alleles of the variant '{}'",
                ours.features.names[place]
            )));
        } else if ours.pipeline.has_row_size() && ours.inputs().places_of(theirs.inputs()).is_none() {
            return Err(different_features(ours.inputs(), theirs.inputs()));
        }
        if matches!((&ours.features.naming, &theirs.features.naming), (Naming::Index { first: a, .. }, Naming::Index { first: b, .. }) if a != b)
        {
            return Err(Error::Incompatible("one state counts libsvm's indices from 0 and the other from 1; make both with [[first_index]] and [[width]]".into()));
        }
        let meaning = ours.meaning_with(theirs)?;
        coverage::refuse_overlap(&self.description.covers, &other.description.covers)?;
        let markers = ours.pipeline.na.and(theirs.pipeline.na.spellings());
        if !order.is_sorted() {
            other.moments = other.moments.reordered(&order);
            other.description.reorder(&order);
        }
        let blame = sums::empty_in_one_part(ours);
        sums::merge_moments(
            (&mut self.moments, &mut self.description.covariates, &blame),
            (other.moments, other.description.covariates, &blame),
            ours.missing,
            true,
        )?;
        drop(blame);
        // Each side's markers were applied to its own rows, and new rows may come from either.
        self.description.recipe.pipeline.na = markers;
        self.description.recipe.meaning = meaning;
        self.description.covers.extend(other.description.covers);
        let ignored = &mut self.description.ignored_columns;
        let known: HashSet<String> = ignored.iter().cloned().collect();
        ignored.extend(other.description.ignored_columns.into_iter().filter(|name| !known.contains(name)));
        Ok(())
    }

    /// The same for one of many small batches. Rows without a file share one name, so that the state stays small.
    pub(crate) fn add_batch(&mut self, mut batch: Self) -> Result<()> {
        if self.description.covers.last().is_some_and(|covered| covered.version.is_none()) {
            batch.description.covers.retain(|covered| covered.version.is_some());
        }
        self.merge(batch)
    }

    /// The named features that are empty here, and that `others` lack.
    fn empty_beyond(&self, others: &Features) -> Vec<usize> {
        let mut empty = self.moments.empty_columns().unwrap_or_default();
        if empty.is_empty()
            || empty.len() == self.features().width()
            || self.features().naming != Naming::Name
        {
            return Vec::new();
        }
        let others = others.spelt_as(self.features());
        let known: HashSet<&String> = others.names.iter().collect();
        empty.retain(|&column| !known.contains(&self.features().names[column]));
        empty
    }

    /// The state in which the features at these rising places are ignored columns.
    fn ignoring(&self, columns: &[usize]) -> Self {
        let mut description = self.description.clone();
        description
            .ignored_columns
            .extend(columns.iter().map(|&column| self.features().names[column].clone()));
        description.recipe.features = self.features().without(columns).into();
        let kept = others(columns, self.features().width());
        description.reorder(&kept);
        Self { description, moments: self.moments.reordered(&kept) }
    }

    /// The state that is solved. It lacks the features that have no value, unless the user `asked` for one, and its
    /// recipe has the fit of any covariates.
    pub(crate) fn ready_to_solve(mut self, asked: Asked<'_>) -> Result<Self> {
        // One row says nothing of its columns, and has an error of its own.
        let empty = self
            .moments
            .empty_columns()
            .filter(|_| self.rows() + self.rows_dropped() > 1)
            .unwrap_or_default();
        if !empty.is_empty() {
            let kept = others(&empty, self.features().width());
            self.moments = self.moments.reordered(&kept);
            self.description.reorder(&kept);
            self.description.recipe = self.description.recipe.without(&empty, asked)?;
        }
        if let Some(covariates) = self.description.covariates.take() {
            let fit = covariates.into_fit(&mut self.moments);
            self.description.recipe.pipeline.set_removal(Removal::FromRows(fit.into()));
        }
        Ok(self)
    }

    /// The state as a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let recipe = &self.description.recipe;
        let mut moments = Cow::Borrowed(&self.moments);
        require(
            !recipe.pipeline.is_measured(),
            "the sums after a step that has measured the rows, such as [[top_variable]] or [[clip]], suit no other rows, so they make no state",
        )?;
        if moments.has_factor() {
            moments.to_mut().settle();
        }
        // Earlier releases would take the zeros of an empty column for values.
        let has_zeros = !recipe.missing.keeps_gaps()
            && self.moments.empty_columns().is_some_and(|empty| !empty.is_empty());
        let of_sums = if has_zeros || moments.has_later_arrays() { 3 } else { 1 };
        let version = container::version_for(
            self.features(),
            recipe.pipeline.format_version(recipe.missing).max(of_sums),
        );
        encode_moments(STATE, version, &self.description, &moments)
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
        Self::read(path.as_ref(), None)
    }

    pub(crate) fn read(path: &Path, runtime: Option<&Runtime>) -> Result<Self> {
        Container::load(path, runtime, Self::decode)
    }

    fn decode(container: &Container<'_>) -> Result<Self> {
        let description: Description = container.open(STATE)?;
        let has_gaps = description.recipe.missing.keeps_gaps();
        if description
            .covariates
            .as_ref()
            .is_some_and(|covariates| !covariates.sums.is_sound(description.recipe.features.width()))
            || description.recipe.pipeline.covariate_fit().is_some()
        {
            return Err(container.damaged());
        }
        container.require(2 * Moments::bytes_for(description.recipe.features.width(), has_gaps))?;
        Ok(Self { moments: decode_moments(container, description.recipe.features.width())?, description })
    }

    /// A warning for each split job of which it has only some shards.
    pub(crate) fn missing_shards(&self) -> Vec<String> {
        coverage::missing_shards(&self.description.covers)
    }
}

fn encode_moments(kind: &str, version: u32, metadata: impl Serialize, moments: &Moments) -> Result<Vec<u8>> {
    let arrays = moments.to_arrays();
    container::encode(
        kind,
        version,
        metadata,
        &arrays.iter().map(|(name, values)| (*name, vec![values.len()], &values[..])).collect::<Vec<_>>(),
    )
}

fn decode_moments(container: &Container<'_>, width: usize) -> Result<Moments> {
    Moments::from_arrays(width, container.tensors()?).filter(|_| width > 0).ok_or_else(|| container.damaged())
}

pub(crate) fn different_features(ours: &Features, theirs: &Features) -> Error {
    let only_in = |a: &Features, b: &Features| {
        let known: HashSet<&String> = b.names.iter().collect();
        a.names.iter().find(|name| !known.contains(name)).cloned()
    };
    let example = only_in(ours, theirs).or_else(|| only_in(theirs, ours)).unwrap_or_default();
    Error::Incompatible(format!(
        "the features differ: there are {} and {}, and only one side has '{example}'; use the same [[columns]] for both",
        ours.width(),
        theirs.width()
    ))
}
