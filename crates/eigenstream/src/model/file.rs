//! The model file; docs/formats.md describes it.

use std::path::Path;
use std::sync::Arc;

use eigenstream_reader::Features;
use serde::{Deserialize, Serialize};

use super::facts::{FitFacts, Preprocessing};
use super::fitted::Model;
use super::limits::ControlLimits;
use crate::error::{Error, Result};
use crate::files::{Container, MODEL, OutputFile, container};
use crate::options::{Rotate, check_confidence};
use crate::preprocess::{CovariateFit, Removal};
use crate::runtime::Runtime;

#[derive(Serialize, Deserialize)]
struct Metadata {
    features: Arc<Features>,
    preprocessing: Preprocessing,
    control_limits: ControlLimits,
    fit: FitFacts,
    /// Its method and its seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rotate: Option<(Rotate, u64)>,
}

impl Model {
    /// The model as a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (count, width) = (self.n_components(), self.n_features());
        let metadata = Metadata {
            features: self.features.clone(),
            preprocessing: self.preprocessing.without_coefficients(),
            control_limits: self.limits,
            fit: self.facts.clone(),
            rotate: self.rotation.as_ref().map(|rotated| (rotated.method, rotated.seed)),
        };
        let coefficients = self.preprocessing.coefficients();
        let mut tensors = vec![
            ("components", vec![count, width], self.components()),
            ("mean", vec![width], &self.mean),
            ("scale", vec![width], &self.scale),
            ("explained_variance", vec![count], self.explained_variance()),
            ("deviation", vec![width], &self.facts.deviations),
            ("uncentred_mean", vec![width], &self.facts.uncentred_means),
            ("covariate_coefficients", vec![coefficients.len() / width, width], coefficients),
        ];
        let all = self.variances.len();
        tensors.extend(
            self.rotation.as_ref().map(|rotated| ("rotation", vec![count, all], &rotated.matrix[..])),
        );
        if self.rotation() == Some(Rotate::Varimax) {
            tensors.extend([
                ("principal_components", vec![all, width], &self.components[..]),
                ("principal_variance", vec![all], &self.variances),
            ]);
        }
        tensors.retain(|(.., values)| !values.is_empty());
        let versions = [
            self.preprocessing.pipeline.format_version(self.missing()),
            if self.is_output_normalized() { 2 } else { 1 },
            if self.empty_columns().is_empty() && !self.is_calibrated() { 1 } else { 3 },
            if self.rotation.is_some() || self.preprocessing.scale.is_some() || self.has_column_weights() {
                3
            } else {
                1
            },
        ];
        container::encode(
            MODEL,
            container::version_for(&self.features, versions.into_iter().fold(1, u32::max)),
            metadata,
            &tensors,
        )
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(&Container::new(bytes))
    }

    /// Writes the model so that `path` is the old file or the new one, whatever happens.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        OutputFile::create(path)?.finish_with(&self.to_bytes()?)
    }

    /// Fails if `path` is the file that the model was read from.
    pub(crate) fn refuse_own_file(&self, path: &Path) -> Result<()> {
        let reason = "this is the model, and the output would overwrite it; choose another [[output]]".into();
        let is_own = self.path.as_ref().is_some_and(|own| eigenstream_reader::is_same_file(own, path));
        if is_own { Err(Error::Output { path: eigenstream_reader::shown(path), reason }) } else { Ok(()) }
    }

    /// Reads a model.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), None)
    }

    /// Reads a model, unless that would take more memory than a `runtime` has.
    pub fn load_within(path: impl AsRef<Path>, runtime: &Runtime) -> Result<Self> {
        Self::read(path.as_ref(), Some(runtime))
    }

    pub(crate) fn read(path: &Path, runtime: Option<&Runtime>) -> Result<Self> {
        Ok(Self { path: Some(path.into()), ..Container::load(path, runtime, Self::decode)? })
    }

    fn decode(container: &Container<'_>) -> Result<Self> {
        let Metadata { features, mut preprocessing, control_limits, mut fit, rotate } =
            container.open(MODEL)?;
        let tensor = container.tensors()?;
        let width = features.width();
        let count = fit.relative_error.len();
        let sized = |name: &str, len: usize| {
            let is_sound = |values: &Vec<f64>| {
                len > 0 && values.len() == len && values.iter().all(|value| value.is_finite())
            };
            tensor(name).filter(is_sound).ok_or_else(|| container.damaged())
        };
        let is_varimax = matches!(rotate, Some((Rotate::Varimax, _)));
        let tensors = [
            sized(if is_varimax { "principal_components" } else { "components" }, count * width)?,
            sized("mean", width)?,
            sized("scale", width)?,
            sized(if is_varimax { "principal_variance" } else { "explained_variance" }, count)?,
        ];
        if preprocessing.pipeline.regress.is_some() {
            let stored = preprocessing.pipeline.covariate_fit().zip(tensor("covariate_coefficients"));
            let whole = stored
                .map(|(stored, coefficients)| CovariateFit { coefficients, ..CovariateFit::clone(stored) });
            let whole = whole.filter(|whole| whole.is_sound(width)).ok_or_else(|| container.damaged())?;
            preprocessing.pipeline.set_removal(Removal::FromRows(whole.into()));
        }
        fit.deviations = sized("deviation", width).unwrap_or_default();
        fit.uncentred_means = sized("uncentred_mean", width).unwrap_or_default();
        if preprocessing.fill.as_ref().is_some_and(|fill| fill.len() != width)
            || preprocessing
                .pipeline
                .clip
                .as_ref()
                .is_some_and(|clip| [&clip.mean, &clip.scale].iter().any(|values| values.len() != width))
            || check_confidence(control_limits.confidence).is_err()
        {
            return Err(container.damaged());
        }
        let model = Self {
            limits: control_limits,
            ..Self::new(features, preprocessing, fit, control_limits.confidence, tensors)
        };
        let Some((method, seed)) = rotate else { return Ok(model) };
        let scores = if is_varimax {
            tensor("explained_variance").map_or(0, |shown| shown.len().min(count))
        } else {
            count
        };
        Ok(model.with_matrix(method, seed, sized("rotation", scores * count)?))
    }
}
