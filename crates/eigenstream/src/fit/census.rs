//! What every route knows of the rows and columns, and the model that it makes with a spectrum.

use eigenstream_moments::{Margins, Missing, WeightKind};
use eigenstream_solver::{Accuracy, Keep, Noise, SolveError, Spectrum};

use super::Method;
use crate::error::{Error, Result};
use crate::model::{Facts, Model, Preprocessing};
use crate::pca::Pca;
use crate::state::Recipe;

const DOUBLE_PROMISE: Accuracy = Accuracy { tolerance: 1e-9, depth: 1e-16 };
const NARROW_PROMISE: Accuracy = Accuracy { tolerance: 1e-5, depth: 1e-10 };

pub(super) struct Census {
    pub margins: Margins,
    /// The number of unweighted rows that the data is as good as.
    pub samples: f64,
    pub keep: Keep,
    pub scale: Vec<f64>,
    /// What the errors of the scales can add to a variance's relative error.
    pub scale_error: f64,
}

/// What each column is divided by.
pub(super) fn scales(pca: &Pca, deviations: &[f64]) -> Vec<f64> {
    deviations
        .iter()
        .map(|&deviation| if pca.standardize && deviation > 0.0 { deviation } else { 1.0 })
        .collect()
}

impl Census {
    /// Fails if there is too little to fit. `rounding` is the relative error of the squared deviations.
    pub fn new(
        pca: &Pca,
        recipe: &Recipe,
        margins: Margins,
        rounding: f64,
        input: Option<String>,
    ) -> Result<Self> {
        check_enough(&margins, recipe, input)?;
        if margins.deviations.iter().any(|deviation| !deviation.is_finite()) {
            return Err(SolveError::OutOfRange.into());
        }
        let (Margins { rows, weight, divisor, .. }, width) = (&margins, margins.mean.len());
        let (samples, largest) = match recipe.weight_kind() {
            WeightKind::Counts => (*weight, weight.max(*rows as f64)),
            WeightKind::Importance => (weight / (weight - divisor).max(f64::MIN_POSITIVE), *rows as f64),
        };
        let largest = largest.min(width as f64) as usize;
        let keep = match pca.keep.unwrap_or(Keep::Count(largest)) {
            Keep::Count(requested) if requested > largest => {
                return Err(Error::TooManyComponents { requested, largest });
            }
            Keep::Mle if largest < width => return Err(too_few_for_mle(width)),
            keep => keep,
        };
        let scale_error = if pca.standardize { 2.0 * rounding } else { 0.0 };
        Ok(Self { scale: scales(pca, &margins.deviations), margins, samples, keep, scale_error })
    }

    pub fn promise(&self) -> Accuracy {
        if self.margins.narrow { NARROW_PROMISE } else { DOUBLE_PROMISE }
    }

    pub fn scaled_means(&self) -> impl Iterator<Item = f64> {
        self.margins.mean.iter().zip(&self.scale).map(|(mean, scale)| mean / scale)
    }

    /// What a mean is multiplied by, so that its square adds to a variance about 0.
    pub fn inflation(&self) -> f64 {
        (self.margins.weight / self.margins.divisor).sqrt()
    }

    /// The rounding of the scaled columns.
    pub fn noise(&self, center: bool) -> Noise {
        let variance = |(column, mean): (usize, f64)| {
            let is_flat = self.margins.deviations[column] == 0.0;
            let resolution = if is_flat && center { 0.0 } else { self.margins.resolution[column] };
            (resolution / self.scale[column]).hypot(if center { 0.0 } else { 1e-14 * mean }).powi(2)
        };
        Noise::new(self.scaled_means().enumerate().map(variance).collect(), self.margins.rows)
    }

    pub fn into_model(
        self,
        pca: &Pca,
        (recipe, mut ignored_columns): (Recipe, Vec<String>),
        spectrum: Spectrum,
        (method, passes): (Method, u32),
    ) -> Model {
        let (margins, name) = (self.margins, |column: usize| recipe.features.names[column].clone());
        let columns = 0..self.scale.len();
        ignored_columns.extend_from_slice(&recipe.empty_columns);
        let facts = Facts {
            rows: margins.rows + margins.weightless,
            rows_dropped: margins.dropped,
            samples: self.samples,
            rank: spectrum.rank,
            rank_is_partial: !spectrum.rank_is_whole,
            total_variance: spectrum.total_variance,
            remaining_variance: [spectrum.tail.sum, spectrum.tail.squares, spectrum.tail.cubes],
            next_variance: Some(spectrum.tail.sum * spectrum.tail.largest),
            relative_error: spectrum
                .relative_errors
                .iter()
                .map(|&error| if error > 0.0 { (error + self.scale_error).min(1.0) } else { 0.0 })
                .collect(),
            method: method.name().into(),
            solver: spectrum.solver.name().into(),
            passes,
            ignored_columns,
            constant_columns: columns
                .clone()
                .filter(|&column| margins.deviations[column] == 0.0)
                .map(name)
                .collect(),
            row_counters: columns.clone().filter(|&column| counts_rows(&margins, column)).map(name).collect(),
            missing_values: columns
                .zip(margins.missing)
                .filter(|(_, count)| *count > 0)
                .map(|(column, count)| (name(column), count))
                .collect(),
        };
        let preprocessing = Preprocessing {
            center: pca.center,
            standardize: pca.standardize,
            whiten: pca.whiten,
            pipeline: recipe.pipeline,
            normalize_output: pca.normalize_output,
            missing: recipe.missing,
            weights: recipe.weights,
            empty_columns: recipe.empty_columns,
            fill: (recipe.missing == Missing::Mean && !pca.center).then(|| margins.mean.clone()),
        };
        let mean = if pca.center { margins.mean } else { vec![0.0; self.scale.len()] };
        Model::new(
            recipe.features,
            preprocessing,
            facts,
            pca.confidence,
            [spectrum.components, mean, self.scale, spectrum.variances],
        )
    }
}

/// Whether a column has the mean and the variance of consecutive whole numbers, one for each row.
fn counts_rows(margins: &Margins, column: usize) -> bool {
    let (rows, mean) = ((margins.rows + margins.weightless + margins.dropped) as f64, margins.mean[column]);
    let (first, excess) =
        (mean - (rows - 1.0) / 2.0, margins.deviations[column].powi(2) / (rows * (rows + 1.0) / 12.0) - 1.0);
    if margins.weight == rows {
        rows >= 8.0 && excess.abs() < 1e-6 && (first - first.round()).abs() < 1e-6 * rows
    } else {
        // Dropped and weighted rows blur both, so only a count from the start is recognised.
        rows >= 50.0 && excess.abs() < 3.0 / rows.sqrt() && first.abs() < rows.sqrt()
    }
}

pub(super) fn too_few_for_mle(width: usize) -> Error {
    let reason =
        format!("-k mle needs at least as many rows as the {width} features; choose -k or --variance");
    Error::TooFewRows { input: None, reason }
}

pub(super) fn check_enough(margins: &Margins, recipe: &Recipe, input: Option<String>) -> Result<()> {
    let (names, dropped) = (&recipe.features.names, margins.dropped);
    let reason = match (margins.rows + margins.weightless, margins.mean.iter().position(|mean| mean.is_nan()))
    {
        (0, _) if dropped > 0 => format!(
            "there are no rows left: all {dropped} were dropped for a missing value; --exclude the sparse columns, or use --missing mean"
        ),
        (0, _) => "there are no rows".into(),
        (_, None) if margins.divisor > 0.0 => return Ok(()),
        (_, Some(column)) if margins.rows > 0 => {
            format!("column '{}' has no values to take a mean of; use --exclude", names[column])
        }
        _ if recipe.weights.is_some() => {
            "the weights leave fewer than 2 rows, and a variance needs at least 2".into()
        }
        _ if dropped > 0 => {
            format!("only 1 row is left after {dropped} were dropped, and a variance needs at least 2 rows")
        }
        _ => "there is only 1 row, and a variance needs at least 2 rows".into(),
    };
    Err(Error::TooFewRows { input, reason })
}
