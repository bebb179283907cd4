//! Filling a state with rows that are already in memory.

use arrow_array::RecordBatch;
use eigenstream_block::{Block, Number, NumberType, Values};
use eigenstream_moments::{Accumulator as Engine, Arithmetic, Moments, WeightKind};
use eigenstream_reader::facts_of_batch;
use eigenstream_reader::{BatchBinding, Features};

use super::coverage::Covered;
use super::summed::{Description, State};
use super::sums::{self, Sums};
use crate::budget::Budget;
use crate::csr::Csr;
use crate::error::{Error, Result, require};
use crate::options::Pca;
use crate::preprocess::Removal;
use crate::preprocess::{Given, Preparer, PreparerBuffers, Recipe, Weights, checked_meaning};

/// Takes rows in any number of pushes, on the calling thread, and multiplies them in float64.
///
/// The first push fixes the features. A push that fails adds nothing. Each push also sweeps the
/// `features^2` sums once, so a few hundred rows at a time are much faster than one.
///
/// ```
/// use eigenstream::Pca;
///
/// let pca = Pca::new();
/// let (mut left, mut right) = (pca.accumulator(), pca.accumulator());
/// left.push_rows(&[3.0, 3.0, -3.0, -3.0], 2)?;
/// right.push_rows(&[1_i32, -1, -1, 1], 2)?;
/// left.merge(right)?;
///
/// let model = pca.fit_state(left.into_state()?)?;
/// assert!((model.explained_variance()[1] - 4.0 / 3.0).abs() < 1e-12);
/// assert!((model.transform_vector(&[2.0, 2.0])?[0] - 8_f64.sqrt()).abs() < 1e-12);
/// # Ok::<(), eigenstream::Error>(())
/// ```
#[derive(Debug)]
pub struct Accumulator {
    pca: Pca,
    weights: Option<Weights>,
    engine: Engine,
    state: Option<State>,
    /// It is made at the first push after the recipe has changed.
    preparer: Option<Preparer>,
    /// Where the features lie in the last batch, which the next one usually shares.
    binding: Option<BatchBinding>,
}

impl Pca {
    /// An accumulator for rows in memory, with these columns, weights and missing-value policy.
    pub fn accumulator(&self) -> Accumulator {
        let weights = self.options.row_weights();
        let engine = Engine::new(Arithmetic::Double, self.options.missing.unwrap_or_default())
            .with_weight_kind(weights.as_ref().map_or(WeightKind::Counts, |weights| weights.kind));
        Accumulator { pca: self.clone(), weights, engine, state: None, preparer: None, binding: None }
    }
}

impl Accumulator {
    /// Adds the rows of `batch`. Its columns are matched by name.
    pub fn push_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        } else if self.state.is_none() {
            require(
                self.pca.options.columns_from.is_none() && !self.pca.options.lists_features(),
                "[[columns_from]], [[where_feature]] and the lists of [[features]] apply only to a data set; for pushed batches, use [[columns]]",
            )?;
            let is_stored = |name: &str| batch.column_by_name(name).is_some();
            let selection =
                self.pca.options.selection(self.weights.as_ref(), &self.pca.options.regress, is_stored);
            let chosen = BatchBinding::choose(&selection, batch)?;
            self.begin(chosen.features, chosen.ignored)?;
        }
        let binding = match (self.binding.take(), &self.state) {
            (Some(binding), _) if binding.fits(batch) => binding,
            (_, state) => {
                let recipe = &state.as_ref().expect("it was begun").description.recipe;
                BatchBinding::new(batch.schema_ref(), &recipe.features, recipe.weight_column())?
            }
        };
        let outcome = binding.with_block(batch, |block| {
            let Recipe { features, facts, pipeline, .. } =
                &self.state.as_ref().expect("it was begun").description.recipe;
            let facts = facts_of_batch(batch, (features, &block), facts, pipeline.na.spellings())?;
            self.push(&block.with_facts(facts.any_labels()))
        });
        self.binding = Some(binding);
        outcome?
    }

    /// Adds rows of `width` values each, which lie one after another. NaN is a missing value.
    pub fn push_rows<N: Number>(&mut self, values: &[N], width: usize) -> Result<()> {
        require(self.weights.is_none(), "these rows need weights; use push_weighted_rows")?;
        self.push_slice(Values::of(values), width, None)
    }

    /// Adds rows with a weight each, of the kind given to [`Pca::with_weights`].
    pub fn push_weighted_rows<N: Number>(
        &mut self,
        values: &[N],
        width: usize,
        weights: &[f64],
    ) -> Result<()> {
        require(self.weights.is_some(), "say what the weights mean with Pca::with_weights")?;
        require(weights.len().checked_mul(width) == Some(values.len()), "each row needs one weight")?;
        self.push_slice(Values::of(values), width, Some(Values::of(weights)))
    }

    /// Adds sparse rows, with a weight each if [`Pca::with_weights`] was given.
    pub fn push_csr(&mut self, rows: &Csr<'_>, weights: Option<&[f64]>) -> Result<()> {
        require(
            weights.map(<[f64]>::len) == self.weights.as_ref().map(|_| rows.rows()),
            "each row needs one weight if Pca::with_weights was given, and else none",
        )?;
        rows.with_block(|block| self.push_unnamed(&block.with_weights(weights.map(Values::of))))?
    }

    fn push_slice(&mut self, values: Values<'_>, width: usize, weights: Option<Values<'_>>) -> Result<()> {
        require(
            width > 0 && values.len().is_multiple_of(width),
            "the values are not a whole number of rows",
        )?;
        self.push_unnamed(&Block::from_rows(values, width).with_weights(weights))
    }

    fn push_unnamed(&mut self, block: &Block<'_>) -> Result<()> {
        let width = block.width();
        require(!self.pca.options.chooses_columns(), "columns can be chosen only from record batches")?;
        require(width <= eigenstream_reader::MAX_COLUMNS, "the rows are wider than MAX_COLUMNS")?;
        match self.state.as_ref().map(|state| state.features().width()) {
            None => self.begin(Features::positional(width), Vec::new())?,
            Some(expected) if expected == width => {}
            Some(expected) => {
                return Err(Error::Incompatible(format!(
                    "these rows have {width} values, and the earlier ones had {expected}"
                )));
            }
        }
        self.push(block)
    }

    fn begin(&mut self, features: Features, ignored_columns: Vec<String>) -> Result<()> {
        self.pca.options.check_ungrouped()?;
        self.pca.options.check_unmeasured()?;
        self.pca.options.check_rounds(false)?;
        let width = features.width();
        let missing = self.pca.options.missing.unwrap_or_default();
        let (factor, checking) = Moments::factor_bytes(width, missing.keeps_gaps());
        let bytes = 2 * Moments::bytes_for(width, missing.keeps_gaps())
            + Engine::bytes_for(width, Arithmetic::Double, missing)
            + factor * 2
            + checking;
        Budget::new(&self.pca.runtime, 0).require(format!("accumulating {width} features"), bytes)?;
        let mut pipeline = self.pca.options.pipeline();
        pipeline.set_removal(Removal::WhileSumming);
        let meaning = checked_meaning(None, &pipeline, self.pca.options.logged)?;
        let recipe =
            Recipe { meaning, ..Recipe::new(features.into(), pipeline, missing, self.weights.clone()) };
        let description = Description {
            covers: vec![Covered::unique("accumulator", None)],
            ..Description::new(recipe, ignored_columns)
        };
        self.state = Some(State { description, moments: Moments::new(width) });
        Ok(())
    }

    fn push(&mut self, block: &Block<'_>) -> Result<()> {
        self.pca.runtime.check()?;
        let State { description: Description { recipe, covariates, .. }, moments } =
            self.state.as_mut().expect("it was begun");
        if self.preparer.is_none() {
            self.preparer = Some(recipe.preparer(Given::Inputs)?);
        }
        if recipe.pipeline.can_round() && block.all_types(NumberType::is_narrow_float) {
            moments.raise_epsilons(&vec![NumberType::F32.epsilon(); recipe.features.width()]);
        }
        self.preparer.as_ref().expect("it was just made").apply(
            block,
            &mut PreparerBuffers::default(),
            |block| {
                // One step is checked before any of it is added; all else goes through sums of its own.
                let has_no_empty_column = moments.empty_columns().is_some_and(|empty| empty.is_empty());
                if has_no_empty_column
                    && covariates.is_none()
                    && block.rows() <= Engine::rows_per_step(block.width())
                {
                    self.engine
                        .keep_factor(!block.all_types(NumberType::is_narrow_float) || moments.has_factor());
                    return self.engine.push(moments, block).map_err(|bad| recipe.blame(bad, block));
                }
                let mut sum = |keeps_factor| {
                    let mut apart = Sums::new(block.width(), recipe.missing, keeps_factor);
                    self.engine.keep_factor(keeps_factor);
                    apart.push(&mut self.engine, recipe, block).map(|()| apart)
                };
                // Rows that follow ill-conditioned ones are usually like them.
                let mut apart = sum(moments.has_factor())?;
                if !moments.has_factor() && !sums::needs_no_factor(&mut apart.moments, Some(moments)) {
                    apart = sum(true)?;
                }
                apart.add_to(moments, covariates, recipe)
            },
        )
    }

    /// The rows so far.
    pub fn rows(&self) -> u64 {
        self.state.as_ref().map_or(0, State::rows)
    }

    /// The state so far, once there has been a push.
    pub fn state(&self) -> Option<&State> {
        self.state.as_ref()
    }

    /// Adds the rows of `other`; see [`State::merge`].
    pub fn merge(&mut self, other: Self) -> Result<()> {
        let Some(theirs) = other.state else { return Ok(()) };
        if self.state.is_none() {
            self.begin(theirs.features().clone(), Vec::new())?;
        }
        self.preparer = None;
        self.state.as_mut().expect("it was begun").merge(theirs)
    }

    /// The state. It is an error if nothing was pushed.
    pub fn into_state(self) -> Result<State> {
        self.state.ok_or_else(|| Error::TooFewRows { input: None, reason: "there are no rows".into() })
    }
}
