//! Keeping components continuous from one fit to the next, and measuring how far they moved.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use eigenstream_moments::Scale;
use eigenstream_solver::compare_spans;
use serde::Serialize;

use super::facts::Rotated;
use super::fitted::Model;
use super::shift::FeatureDrift;
use crate::error::{Error, Result};
use crate::options::Rotate;

/// Variances within this many standard errors, or this share, of each other can trade places.
const TIE_ERRORS: f64 = 3.0;
const TIE_SHARE: f64 = 0.01;

/// How a model differs from an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// The largest principal angle between the two subspaces. Swaps and turns within the kept
    /// components don't count towards it.
    pub max_angle_degrees: f64,
    /// The same without the last components that are nearly tied with one that is not kept. Those can trade places by
    /// chance, so this is the angle to set a limit on.
    pub significant_angle_degrees: f64,
    /// One for each component within the rank.
    pub components: Vec<ComponentDrift>,
    /// The features that both models have, the most changed first. It is empty unless both
    /// [know their statistics](Model::has_feature_statistics).
    pub features: Vec<FeatureDrift>,
}

/// How one component compares with the earlier model's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ComponentDrift {
    /// The earlier component that it is most like, counted from 1.
    pub matches: usize,
    /// Its cosine with that one, after alignment.
    pub cosine: f64,
    /// Whether that one stood at another place.
    pub swapped: bool,
    /// Whether its sign was turned.
    pub flipped: bool,
    /// Whether a neighbour's variance is so close that their directions are not stable.
    pub near_tie: bool,
}

impl Model {
    /// The options that make its matrix of the stored values, as a message mentions them.
    fn options_of_values(&self) -> Vec<String> {
        let scale = match self.scale_kind() {
            Scale::None => None,
            Scale::Standard => Some("[[standardize]]".into()),
            other => Some(format!("[[scale={other:?}]]").to_lowercase()),
        };
        let uncentred = (!self.is_centered()).then(|| "[[no_center]]".into());
        self.row_pipeline().options().into_iter().chain(scale).chain(uncentred).collect()
    }

    /// An angle between the components of different quantities would say nothing of the data.
    fn check_comparable(&self, previous: &Self) -> Result<()> {
        let ours = self.options_of_values();
        let theirs = previous.options_of_values();
        if ours != theirs {
            let spell = |options: Vec<String>| {
                if options.is_empty() { "no such step".into() } else { options.join(" ") }
            };
            return Err(Error::Incompatible(format!(
                "this fit has {}, and the model of [[align]] has {}; fit both alike, or leave out [[align]] once",
                spell(ours),
                spell(theirs)
            )));
        }
        let agreed = self.meaning().check_scale(previous.meaning(), "the model of [[align]]");
        agreed.map_err(|complaint| Error::Incompatible(format!("this fit: {complaint}")))
    }

    /// This model with the names that `other` gives the cells of its grid.
    fn spelt_as(&self, other: &Self) -> Cow<'_, Self> {
        let Cow::Owned(features) = self.features.spelt_as(&other.features) else {
            return Cow::Borrowed(self);
        };
        let mut respelt = self.clone();
        respelt.features = features.into();
        Cow::Owned(respelt)
    }

    /// Whether a `variance` and the `next` smaller one can trade places by chance.
    fn is_near_tie(&self, variance: f64, next: f64) -> bool {
        next > (1.0 - TIE_SHARE.max(TIE_ERRORS * 2.0 / self.facts.samples.sqrt())) * variance
    }

    fn first_variance_left_out(&self) -> f64 {
        if self.rank() > self.variances.len() { self.facts.tail().largest_variance() } else { 0.0 }
    }

    /// How many principal components stand clear of those that are not kept.
    fn clear_components(&self) -> usize {
        let next = self.first_variance_left_out();
        self.variances.partition_point(|&variance| variance > 0.0 && !self.is_near_tie(variance, next))
    }

    /// This model with each component's sign continuing that of its match in `previous`, and how
    /// far they lie apart. Features are matched by name; one that a model lacks has loading 0 there.
    pub fn align(&self, previous: &Self) -> Result<(Self, Drift)> {
        self.check_comparable(previous)?;
        let previous = &*previous.spelt_as(self);
        let empty: HashSet<&String> = self.empty_columns().iter().collect();
        if let Some(name) = previous.features.names.iter().find(|name| empty.contains(name)) {
            return Err(Error::Incompatible(format!(
                "column '{name}' is a feature of the model of [[align]], but is missing in every row now; to go on without it, use [[exclude]]"
            )));
        }
        let mut places: HashMap<&String, usize> = self.features.names.iter().zip(0..).collect();
        let mut place_of = |name| {
            let next = places.len();
            *places.entry(name).or_insert(next)
        };
        let earlier: Vec<usize> = previous.features.names.iter().map(&mut place_of).collect();
        let width = places.len();
        if width == self.n_features() + previous.n_features() {
            return Err(Error::Incompatible("the model of [[align]] has none of these features".into()));
        }
        // Directions beyond the rank are arbitrary.
        let widened = |model: &Self, places: &[usize]| {
            let mut vectors = vec![0.0; model.rank().clamp(1, model.n_components()) * width];
            for (index, vector) in vectors.chunks_mut(width).enumerate() {
                for (&place, &loading) in places.iter().zip(model.component(index)) {
                    vector[place] = loading;
                }
            }
            vectors
        };
        let own: Vec<usize> = (0..self.n_features()).collect();
        let compare = |ours: &Self, theirs: &Self| {
            compare_spans(&widened(ours, &own), &widened(theirs, &earlier), width)
        };
        let (cosines, mut angle) = compare(self, previous);
        // Turned components are not orthogonal, so their spans are measured by the principal ones.
        if [self, previous].iter().any(|model| model.rotation() == Some(Rotate::Varimax)) {
            angle = compare(self.unrotated(), previous.unrotated()).1;
        }
        let ours = widened(self.unrotated(), &own);
        let theirs = widened(previous.unrotated(), &earlier);
        let leaning = |model: &Self, vectors: &[f64], others: &[f64]| match model.clear_components() * width {
            0 => 0.0,
            all if all >= vectors.len() => angle,
            clear => compare_spans(&vectors[..clear], others, width).1.min(angle),
        };
        let significant_angle = leaning(self, &ours, &theirs).max(leaning(previous, &theirs, &ours));
        drop((ours, theirs));
        let ties_with_next = |index: usize| {
            let variances = self.explained_variance();
            let next = variances.get(index + 1).copied().unwrap_or_else(|| self.first_variance_left_out());
            self.is_near_tie(variances[index], next)
        };
        let compare = |(index, cosines): (usize, &Vec<f64>)| {
            let best = (0..cosines.len())
                .rev()
                .max_by(|&a, &b| cosines[a].abs().total_cmp(&cosines[b].abs()))
                .unwrap_or(0);
            ComponentDrift {
                matches: best + 1,
                cosine: cosines[best].abs().min(1.0),
                swapped: best != index && index < cosines.len(),
                flipped: cosines[best] < 0.0,
                near_tie: ties_with_next(index) || (index > 0 && ties_with_next(index - 1)),
            }
        };
        let components: Vec<ComponentDrift> = cosines.iter().enumerate().map(compare).collect();
        let flip = |rows: &mut [f64], len: usize| {
            for (row, _) in rows.chunks_mut(len).zip(&components).filter(|(_, drift)| drift.flipped) {
                for entry in row {
                    *entry = 0.0 - *entry;
                }
            }
        };
        let mut aligned = self.principal_part(self.variances.len(), self.limits.confidence);
        let mut rotation = self.rotation.clone();
        match &mut rotation {
            Some(Rotated { method: Rotate::Varimax, matrix, .. }) => flip(matrix, self.variances.len()),
            _ => flip(&mut aligned.components, self.n_features()),
        }
        if let Some(Rotated { method, seed, matrix, .. }) = rotation {
            aligned = aligned.with_matrix(method, seed, matrix);
        }
        Ok((
            aligned,
            Drift {
                max_angle_degrees: angle.to_degrees(),
                significant_angle_degrees: significant_angle.to_degrees(),
                components,
                features: self.feature_drift(previous),
            },
        ))
    }
}
