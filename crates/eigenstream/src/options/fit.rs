//! The options of a fit, and the rules between them.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use eigenstream_moments::{Missing, RowGaps, Scale, Scaling, WeightKind};
use eigenstream_reader::{Features, Logged, Meaning, Selection};
use eigenstream_solver::{GradientOptions, Keep, Sides, Solver};
use serde::Deserialize;

use super::names::parsed;
use super::names::{Count, Method, Rotate, RowTotal, VariableBy};
use crate::error::{Error, Result, require};
use crate::preprocess::{Asked, ColumnWeights, FeatureList, Markers, Recipe, RowPipeline, Weights};
use crate::preprocess::{FeatureFilter, Regression, Removal};

/// The share of the calls that each person must have for the default fit of genotypes to be PLINK's.
const LEAST_CALLED: f64 = 0.9;

/// What to fit. The methods of [`Pca`](crate::Pca) set these fields, and say what each one means.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct FitOptions {
    #[serde(deserialize_with = "parsed")]
    pub components: Option<Count>,
    pub variance: Option<f64>,
    pub columns: Vec<String>,
    pub columns_from: Option<PathBuf>,
    pub exclude: Vec<String>,
    pub exclude_features: Option<FeatureList>,
    pub where_feature: Vec<String>,
    pub group_by: Vec<String>,
    pub skip_small_groups: bool,
    pub na: Vec<String>,
    #[serde(deserialize_with = "parsed")]
    pub logged: Option<Logged>,
    pub normalize: bool,
    #[serde(deserialize_with = "parsed")]
    pub row_total: Option<RowTotal>,
    pub log1p: bool,
    pub features: Option<FeatureList>,
    pub mask_var: Option<String>,
    pub top_variable: Option<usize>,
    pub variable_by: Option<VariableBy>,
    pub variable_within: Option<String>,
    pub prune: Option<f64>,
    pub prune_window: Option<usize>,
    pub regress: Vec<String>,
    /// Without one, that of any states among the inputs applies, or else [`Missing::Error`]. Genotypes are filled with
    /// means, unless someone lacks over a tenth of the calls, and are scored as under [`Missing::Em`].
    pub missing: Option<Missing>,
    pub weights: Option<String>,
    pub counts: Option<String>,
    pub no_center: bool,
    pub standardize: bool,
    pub scale: Option<Scale>,
    pub clip: Option<f64>,
    pub column_weights: Option<PathBuf>,
    /// What that stands for, once a fit has needed it.
    #[serde(skip)]
    pub(crate) loaded_weights: Arc<OnceLock<ColumnWeights>>,
    pub rotate: Option<Rotate>,
    pub whiten: bool,
    pub normalize_output: bool,
    pub confidence: Option<f64>,
    pub calibrate: bool,
    pub robust: bool,
    pub sample: Option<u64>,
    pub seed: u64,
    pub cache: Option<PathBuf>,
    #[serde(deserialize_with = "parsed")]
    pub method: Option<Method>,
    pub tol: Option<f64>,
    pub passes: Option<u32>,
    #[serde(deserialize_with = "parsed")]
    pub solver: Option<Solver>,
    pub gradient_step: Option<f64>,
    pub gradient_tolerance: Option<f64>,
    pub gradient_iterations: Option<usize>,
}

pub(crate) fn check_confidence(confidence: f64) -> Result<()> {
    require((0.5..1.0).contains(&confidence), "[[confidence]] must be at least 0.5 and below 1, such as 0.99")
}

impl FitOptions {
    pub(crate) fn pipeline(&self) -> RowPipeline {
        RowPipeline {
            na: Markers::default().and(&self.na),
            normalize: self.normalize,
            row_total: self
                .row_total
                .map(|total| if let RowTotal::Exactly(total) = total { total } else { 1.0 }),
            row_total_is_median: self.row_total == Some(RowTotal::Median),
            log1p: self.log1p,
            regress: (!self.regress.is_empty())
                .then(|| Regression { covariates: self.regress.clone(), removal: Removal::Later }),
            ..RowPipeline::default()
        }
    }

    pub(crate) fn scale(&self) -> Scale {
        if self.standardize { Scale::Standard } else { self.scale.unwrap_or_default() }
    }

    pub(crate) fn column_weights(&self) -> Result<Option<&ColumnWeights>> {
        if let (Some(given), None) = (&self.column_weights, self.loaded_weights.get()) {
            let _ = self.loaded_weights.set(ColumnWeights::load(given)?);
        }
        Ok(self.column_weights.as_ref().and(self.loaded_weights.get()))
    }

    /// The centring and the scale of some `features`, without their weights. Genotypes have a scale of their own by default.
    pub(crate) fn unweighted_scaling(&self, features: &Features) -> Scaling {
        let is_binomial = features.alleles().is_some() && !self.standardize && self.scale.is_none();
        let scale = if is_binomial { Scale::Binomial } else { self.scale() };
        let has_sites = scale == Scale::Binomial
            && features.alleles().is_some_and(|all| all.iter().any(|alleles| alleles.contains(',')));
        let sites = if has_sites {
            features.sites().into_iter().filter(|site| site.len() > 1).collect()
        } else {
            Vec::new()
        };
        Scaling { center: !self.no_center, scale, weights: Vec::new(), fixed: Vec::new(), sites }
    }

    /// Fails if the features have the `meaning` of several variables in different units, and nothing says how to scale them.
    pub(crate) fn check_units(&self, meaning: &Meaning) -> Result<()> {
        let has_table = self.column_weights.as_ref().is_some_and(|given| given.as_os_str() != "coslat");
        require(
            !meaning.has_mixed_units || self.standardize || self.scale.is_some() || has_table,
            &format!(
                "the variables of [[array]] are in different units ({}), so the one with the largest numbers would decide; give [[standardize]], a table of [[column_weights]], or [[scale=none]] to take them as they are",
                meaning.units.as_deref().unwrap_or_default()
            ),
        )
    }

    pub(crate) fn scaling(&self, Recipe { features, pipeline, meaning, .. }: &Recipe) -> Result<Scaling> {
        self.check_units(meaning)?;
        require(
            pipeline.regress.is_none() || !self.no_center,
            "the rows have had [[regress]], which centres them, so [[no_center]] can't be used",
        )?;
        let weights =
            self.column_weights()?.map(|weights| weights.of(features)).transpose()?.unwrap_or_default();
        let fixed = pipeline.clip.as_ref().map(|clip| clip.scale.clone()).unwrap_or_default();
        Ok(Scaling { weights, fixed, ..self.unweighted_scaling(features) })
    }

    /// The policy for the gaps in some `features`.
    pub(crate) fn missing_for(&self, features: &Features) -> Missing {
        let fills = features.alleles().is_some() && !self.pipeline().has_row_size();
        self.missing.unwrap_or(if fills { Missing::Mean } else { Missing::Error })
    }

    pub(crate) fn row_weights(&self) -> Option<Weights> {
        let weighted = |column: &Option<String>, kind| column.clone().map(|column| Weights { column, kind });
        weighted(&self.weights, WeightKind::Importance).or(weighted(&self.counts, WeightKind::Counts))
    }

    /// The choice of features, in a table whose rows have these `weights`. The `facts` that steps need are no features
    /// where they are stored as columns, unless they are asked for by name.
    pub(crate) fn selection(
        &self,
        weights: Option<&Weights>,
        facts: &[String],
        is_stored: impl Fn(&str) -> bool,
    ) -> Selection {
        let weights = weights.map(|weights| weights.column.clone());
        let of_facts = facts.iter().filter(|name| is_stored(name) && !self.columns.contains(name));
        Selection {
            columns: self.columns.clone(),
            exclude: self.exclude.iter().chain(of_facts).cloned().collect(),
            weights,
        }
    }

    /// Its tests of features. [`check`](Self::check) refuses any that can't be parsed.
    pub(crate) fn feature_filter(&self) -> FeatureFilter {
        FeatureFilter::new(&self.where_feature).unwrap_or_default()
    }

    pub(crate) fn asked_features(&self) -> Asked<'_> {
        Asked { named: &self.columns, is_pinned: self.columns_from.is_some() }
    }

    /// Whether any option chooses among the columns.
    pub(crate) fn chooses_columns(&self) -> bool {
        !self.columns.is_empty()
            || !self.exclude.is_empty()
            || self.columns_from.is_some()
            || self.lists_features()
    }

    pub(crate) fn lists_features(&self) -> bool {
        self.features.is_some()
            || self.exclude_features.is_some()
            || self.mask_var.is_some()
            || !self.where_feature.is_empty()
    }

    /// Which components to keep, unless that is all of them.
    pub(crate) fn keep(&self) -> Option<Keep> {
        match self.components {
            Some(Count::Exactly(count)) => Some(Keep::Count(count)),
            Some(Count::Mle) => Some(Keep::Mle),
            // The sides are filled in once the rows have been measured.
            Some(Count::Auto) => Some(Keep::AboveNoise(Sides::default())),
            None => self.variance.map(Keep::Share),
        }
    }

    /// Which components to keep of `width` features, which allow the `largest` number at most.
    pub(crate) fn keep_within(&self, largest: usize, width: usize) -> Result<Keep> {
        match self.keep().unwrap_or(Keep::Count(largest)) {
            Keep::Count(requested) if requested > largest => {
                Err(Error::TooManyComponents { requested, largest })
            }
            Keep::Mle if largest < width => Err(Error::TooFewRows {
                input: None,
                reason: format!(
                    "[[components=mle]] needs at least as many rows as the {width} features; choose a count or a share"
                ),
            }),
            keep => Ok(keep),
        }
    }

    pub(crate) fn solver(&self) -> Solver {
        let Some(Solver::Gradient(given)) = self.solver else { return self.solver.unwrap_or_default() };
        Solver::Gradient(GradientOptions {
            step: self.gradient_step.unwrap_or(given.step),
            tolerance: self.gradient_tolerance.unwrap_or(given.tolerance),
            max_iterations: self.gradient_iterations.unwrap_or(given.max_iterations),
        })
    }

    pub(crate) fn confidence(&self) -> f64 {
        self.confidence.unwrap_or(0.99)
    }

    /// Refuses a value that is out of range, or that contradicts another.
    pub(crate) fn check(&self) -> Result<()> {
        require(
            self.components.is_none() || self.variance.is_none(),
            "[[components]] can't be used with [[variance]]",
        )?;
        require(
            self.weights.is_none() || self.counts.is_none(),
            "[[weights]] can't be used with [[counts]]",
        )?;
        require(!self.standardize || self.scale.is_none(), "[[standardize]] can't be used with [[scale]]")?;
        require(self.sample.is_none() || self.cache.is_none(), "[[sample]] can't be used with [[cache]]")?;
        require(
            !self.calibrate || self.passes.is_none(),
            "[[calibrate]] reads the rows again, so it can't be used with [[passes]]",
        )?;
        require(
            self.columns.is_empty() || self.columns_from.is_none(),
            "[[columns]] can't be used with [[columns_from]]",
        )?;
        require(
            !self.skip_small_groups || !self.group_by.is_empty(),
            "[[skip_small_groups]] needs [[group_by]]",
        )?;
        require(
            matches!(self.solver(), Solver::Gradient(_))
                || self.gradient_step.or(self.gradient_tolerance).is_none()
                    && self.gradient_iterations.is_none(),
            "[[gradient_step]], [[gradient_tolerance]] and [[gradient_iterations]] need [[solver=gradient]]",
        )?;
        require(self.components != Some(Count::Exactly(0)), "[[components]] must be at least 1")?;
        require(
            self.variance.is_none_or(|share| share > 0.0 && share <= 1.0),
            "[[variance]] must be above 0 and at most 1, such as 0.95",
        )?;
        if let Solver::Gradient(GradientOptions { step, tolerance, .. }) = self.solver() {
            require(step > 0.0 && step.is_finite(), "[[gradient_step]] must be above 0")?;
            require(tolerance > 0.0 && tolerance < 1.0, "[[gradient_tolerance]] must be between 0 and 1")?;
        }
        require(
            self.tol.is_none_or(|tolerance| (1e-13..1.0).contains(&tolerance)),
            "[[tol]] must be from 1e-13 to below 1, such as 1e-6",
        )?;
        require(self.sample.is_none_or(|rows| rows >= 2), "[[sample]] must be at least 2")?;
        require(self.passes != Some(0), "[[passes]] must be at least 1")?;
        require(
            !self.normalize || self.row_total.is_none(),
            "[[normalize]] can't be used with [[row_total]]",
        )?;
        require(
            self.pipeline().row_total.is_none_or(|total| RowTotal::RANGE.contains(&total)),
            "[[row_total]] must be from 1e-100 to 1e100, such as 10000",
        )?;
        require(
            self.features.is_none() || self.mask_var.is_none(),
            "[[features]] can't be used with [[mask_var]]",
        )?;
        FeatureFilter::new(&self.where_feature)?;
        self.check_pruning()?;
        require(
            self.top_variable.is_some() || (self.variable_by.is_none() && self.variable_within.is_none()),
            "[[variable_by]] and [[variable_within]] need [[top_variable]]",
        )?;
        require(
            self.regress.is_empty() || !self.no_center,
            "[[regress]] takes off a constant too, so it can't be used with [[no_center]]",
        )?;
        require(self.top_variable != Some(0), "[[top_variable]] must be at least 1")?;
        require(
            self.clip.is_none_or(|limit| limit > 0.0 && limit <= 1e100),
            "[[clip]] must be above 0, such as 10",
        )?;
        require(
            self.missing != Some(Missing::Pairwise)
                || self.method.is_none_or(|method| method == Method::Covariance),
            "[[missing=pairwise]] needs [[method=covariance]]; for wide rows, use [[missing=em]]",
        )?;
        require(
            self.missing != Some(Missing::Pairwise) || matches!(self.solver(), Solver::Auto | Solver::Eigen),
            "pairwise covariances can have negative variances, which only [[solver=eigen]] finds",
        )?;
        self.pipeline().check_missing(self.missing.unwrap_or_default())?;
        check_confidence(self.confidence())
    }

    /// Refuses groups, for a job that makes one model or one state.
    pub(crate) fn check_ungrouped(&self) -> Result<()> {
        self.check()?;
        require(
            self.group_by.is_empty(),
            "[[group_by]] makes a model for each key, so it needs a fit by groups on one machine",
        )
    }

    /// Refuses what needs the rows a second time, unless they are to be had.
    pub(crate) fn check_rereading(&self, can_read_again: bool) -> Result<()> {
        require(
            can_read_again || !self.calibrate,
            "[[calibrate]] needs all the rows again, so it can't be used with pipes, states or added rows",
        )?;
        self.check_rounds(can_read_again)
    }

    /// Refuses the estimate of gaps that goes on in rounds, unless the rows are to be had for each.
    pub(crate) fn check_rounds(&self, can_read_again: bool) -> Result<()> {
        require(
            can_read_again || self.missing != Some(Missing::Em),
            "[[missing=em]] reads the rows again in each round, so it can't be used with pipes, states or added rows; [[missing=pairwise]] can",
        )
    }

    /// Whether genotypes whose rows have these gaps get EM by default. Nobody has chosen the mean for them, and it serves
    /// only while each person has nearly all the calls.
    pub(crate) fn turns_to_em(&self, recipe: &Recipe, row_gaps: RowGaps) -> bool {
        let lacks_many = |values: u64| (values as f64) < LEAST_CALLED * recipe.features.width() as f64;
        self.fills_genotypes(recipe) && row_gaps.fewest_values.is_some_and(lacks_many)
    }

    /// Whether a `recipe` fills gaps with means only because that is the default for genotypes.
    pub(crate) fn fills_genotypes(&self, recipe: &Recipe) -> bool {
        self.missing.is_none() && recipe.missing == Missing::Mean && recipe.features.alleles().is_some()
    }

    /// Refuses the options that contradict the `recipe` of a state, which was fixed when its rows were summed.
    pub(crate) fn check_against(&self, recipe: &Recipe) -> Result<()> {
        let fixed = recipe.options();
        let mut asked =
            self.row_weights().map(|weights| weights.option()).into_iter().chain(self.pipeline().options());
        if self.missing.is_none_or(|missing| missing == recipe.missing)
            && asked.all(|option| fixed.contains(&option))
        {
            return Ok(());
        }
        Err(Error::Incompatible(format!(
            "the state was made with {}, which can't be changed afterwards",
            fixed.join(" ")
        )))
    }
}
