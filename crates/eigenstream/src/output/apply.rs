//! Using a model: on files, on record batches and on slices.

use std::sync::Arc;

use arrow_array::RecordBatch;
use eigenstream_block::{Block, Number, NumberType, Values};
use eigenstream_reader::facts_of_batch;
use eigenstream_reader::{BatchBinding, Features};

use super::encoding::columns::Columns;
use super::job::direction::{Direction, components_among};
use super::job::models::Models;
use super::job::planned::WriteJob;
use super::options::{Output, OutputReport};
use crate::csr::Csr;
use crate::dataset::Dataset;
use crate::error::require;
use crate::error::{Error, Result};
use crate::model::{Groups, Mapping, MappingBuffers, Model, named_scores, score_features};
use crate::plan::Plan;
use crate::preprocess::PreparerBuffers;
use crate::scoring::{Judges, ScoreType, Worker};

/// Runs a job whose results go to `consume`. The first error of that stops the job, and is the one that is returned.
fn hand_over<E: From<Error>>(
    job: Result<WriteJob<'_>>,
    mut consume: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<OutputReport, E> {
    let mut failure = None;
    let outcome = job?.run(&mut |batch| {
        consume(batch).map_err(|error| {
            failure = Some(error);
            Error::Cancelled
        })
    });
    failure.map_or_else(|| Ok(outcome?), Err)
}

fn infallible(mut consume: impl FnMut(RecordBatch)) -> impl FnMut(RecordBatch) -> Result<()> {
    move |batch| {
        consume(batch);
        Ok(())
    }
}

impl Groups {
    /// Writes the scores of every row of `data` under the model of its group, in order. Where models differ in their
    /// number of components, the scores that one lacks are NaN.
    pub fn transform(&self, data: &Dataset, output: &Output) -> Result<OutputReport> {
        self.transform_each(data, output, drop)
    }

    /// Hands those scores to `consume` in order, for an [`Output::in_memory`].
    pub fn transform_each(
        &self,
        data: &Dataset,
        output: &Output,
        consume: impl FnMut(RecordBatch),
    ) -> Result<OutputReport> {
        self.try_transform_each(data, output, infallible(consume))
    }

    /// The same for a `consume` that can fail. Its first error stops the run, and is returned.
    pub fn try_transform_each<E: From<Error>>(
        &self,
        data: &Dataset,
        output: &Output,
        consume: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<OutputReport, E> {
        hand_over(WriteJob::new(Models::ByGroup(self), Direction::Forward, data, output), consume)
    }

    /// How [`transform`](Self::transform) would run, without reading or writing rows.
    pub fn plan_transform(&self, data: &Dataset, output: &Output) -> Result<Plan> {
        Ok(WriteJob::new(Models::ByGroup(self), Direction::Forward, data, output)?.plan)
    }
}

impl Model {
    /// Writes the scores of every row of `data`, in order, in bounded memory.
    pub fn transform(&self, data: &Dataset, output: &Output) -> Result<OutputReport> {
        self.transform_each(data, output, drop)
    }

    /// Hands the scores of `data` to `consume` in order, for an [`Output::in_memory`].
    pub fn transform_each(
        &self,
        data: &Dataset,
        output: &Output,
        consume: impl FnMut(RecordBatch),
    ) -> Result<OutputReport> {
        self.try_transform_each(data, output, infallible(consume))
    }

    /// The same for a `consume` that can fail. Its first error stops the run, and is returned.
    pub fn try_transform_each<E: From<Error>>(
        &self,
        data: &Dataset,
        output: &Output,
        consume: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<OutputReport, E> {
        hand_over(WriteJob::new(Models::One(self), Direction::Forward, data, output), consume)
    }

    /// Hands the features that `scores` stand for to `consume` in order, for an [`Output::in_memory`].
    pub fn inverse_each(
        &self,
        scores: &Dataset,
        output: &Output,
        consume: impl FnMut(RecordBatch),
    ) -> Result<OutputReport> {
        self.try_inverse_each(scores, output, infallible(consume))
    }

    /// The same for a `consume` that can fail. Its first error stops the run, and is returned.
    pub fn try_inverse_each<E: From<Error>>(
        &self,
        scores: &Dataset,
        output: &Output,
        consume: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<OutputReport, E> {
        hand_over(WriteJob::new(Models::One(self), Direction::Backward, scores, output), consume)
    }

    /// How [`transform`](Self::transform) would run, without reading or writing rows.
    pub fn plan_transform(&self, data: &Dataset, output: &Output) -> Result<Plan> {
        Ok(WriteJob::new(Models::One(self), Direction::Forward, data, output)?.plan)
    }

    /// Writes the features that `scores` stand for. They may be of any of the components, by their
    /// names, or of the first ones in a matrix or a vector.
    pub fn inverse(&self, scores: &Dataset, output: &Output) -> Result<OutputReport> {
        self.inverse_each(scores, output, drop)
    }

    /// The batch's other columns, and then its scores: `pc1`..`pcK`, or one fixed-size list column
    /// where the features were a list. Scores are float32 for float32 features, and else float64.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use eigenstream::Pca;
    /// use eigenstream::arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray};
    ///
    /// let batch = RecordBatch::try_from_iter([
    ///     ("id", Arc::new(StringArray::from(vec!["a", "b", "c"])) as ArrayRef),
    ///     ("x", Arc::new(Float64Array::from(vec![1.0, 2.0, 4.0]))),
    ///     ("y", Arc::new(Float64Array::from(vec![2.0, 3.0, 9.0]))),
    /// ])?;
    /// let pca = Pca::new().with_components(1);
    /// let mut accumulator = pca.accumulator();
    /// accumulator.push_batch(&batch)?;
    /// let scores = pca.fit_state(accumulator.into_state()?)?.transform_batch(&batch)?;
    /// assert!(scores.schema().fields().iter().map(|field| field.name()).eq(["id", "pc1"]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transform_batch(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.map_batch(Direction::Forward, self.mapping(Direction::Forward)?, self.input_features(), batch)
    }

    /// Undoes [`transform_batch`](Self::transform_batch), as far as the kept components can. It puts the part of any
    /// covariates back if the batch has them.
    pub fn inverse_batch(&self, scores: &RecordBatch) -> Result<RecordBatch> {
        let fields = scores.schema_ref().fields();
        let named = components_among(fields.iter().map(|field| field.name().as_str()), self)?;
        let column = self.features().vector_column().or_else(|| Some(fields.last()?.name().as_str()));
        let (inputs, mapping) = match column {
            _ if !named.is_empty() && named.len() < self.n_components() => {
                Direction::Backward.check(self)?;
                (named_scores(&named), &self.that_gave(&named)?.map_to_features(&named, 1.0))
            }
            Some(column) if named.is_empty() => {
                (Features::vector(column, self.n_components()), self.mapping(Direction::Backward)?)
            }
            _ => (score_features(self.n_components()), self.mapping(Direction::Backward)?),
        };
        let is_carried = |name: &String| {
            [name.as_str(), name.rsplit_once('.').map_or(name, |(column, _)| column)]
                .iter()
                .any(|name| scores.column_by_name(name).is_some())
        };
        let Some(covariates) =
            self.covariates_put_back().filter(|_| self.row_pipeline().covariates().iter().all(is_carried))
        else {
            return self.map_batch(Direction::Backward, mapping, &inputs, scores);
        };
        let components = if named.is_empty() { (0..self.n_components()).collect() } else { named };
        let mapping = Mapping {
            covariates: Some(covariates),
            ..self.that_gave(&components)?.map_to_features(&components, 1.0)
        };
        self.map_batch(Direction::Backward, &mapping, &inputs, scores)
    }

    /// The k scores of each row of [input features](Self::input_features), one row after another. A dropped row's are NaN.
    pub fn transform_rows<N: Number>(&self, rows: &[N]) -> Result<Vec<f64>> {
        self.map_rows(
            Direction::Forward,
            self.mapping(Direction::Forward)?,
            self.input_features(),
            Values::of(rows),
        )
    }

    /// The same as float32, which is about twice as fast where the variances allow float32 products.
    pub fn transform_rows_f32(&self, rows: &[f32]) -> Result<Vec<f32>> {
        let mapping = self.kept_map_to_scores(NumberType::F32);
        let scores = self.map_rows(Direction::Forward, mapping, self.input_features(), Values::of(rows))?;
        Ok(scores.into_iter().map(|score| score as f32).collect())
    }

    /// The k scores of each sparse row, one row after another. It costs k multiplications for a cell.
    pub fn transform_csr(&self, rows: &Csr<'_>) -> Result<Vec<f64>> {
        if rows.width != self.input_features().width() {
            return Err(Error::Incompatible(format!(
                "the rows have {} columns, and the model {} features",
                rows.width,
                self.input_features().width()
            )));
        }
        rows.with_block(|block| {
            self.map_block(
                Direction::Forward,
                self.mapping(Direction::Forward)?,
                self.input_features(),
                &block,
            )
        })?
    }

    /// The scores of one row. It costs `d * k` multiplications.
    pub fn transform_vector<N: Number>(&self, row: &[N]) -> Result<Vec<f64>> {
        if row.len() != self.input_features().width() {
            return Err(Error::Incompatible(format!(
                "the vector has {} values, and the model {} features",
                row.len(),
                self.input_features().width()
            )));
        }
        self.transform_rows(row)
    }

    /// The d features of each row of k scores, one row after another.
    pub fn inverse_rows<N: Number>(&self, scores: &[N]) -> Result<Vec<f64>> {
        self.map_rows(
            Direction::Backward,
            self.mapping(Direction::Backward)?,
            &score_features(self.n_components()),
            Values::of(scores),
        )
    }

    fn mapping(&self, direction: Direction) -> Result<&Mapping> {
        direction.check(self)?;
        Ok(match direction {
            Direction::Forward => self.kept_map_to_scores(NumberType::F64),
            Direction::Backward => self
                .backward
                .get_or_init(|| self.map_to_features(&Vec::from_iter(0..self.n_components()), 1.0).into()),
        })
    }

    /// Calls `visit` with the rows as the map in that `direction` takes them.
    fn prepared<R>(
        &self,
        direction: Direction,
        block: &Block<'_>,
        visit: impl FnOnce(&Block<'_>) -> Result<R>,
    ) -> Result<R> {
        match direction {
            Direction::Forward => self.preparer()?.apply(block, &mut PreparerBuffers::default(), visit),
            Direction::Backward => visit(block),
        }
    }

    /// What the columns of those rows are, where they came as these `inputs`.
    fn prepared_features<'a>(&'a self, direction: Direction, inputs: &'a Features) -> &'a Features {
        if direction == Direction::Forward { self.features() } else { inputs }
    }

    fn map_rows(
        &self,
        direction: Direction,
        mapping: &Mapping,
        inputs: &Features,
        values: Values<'_>,
    ) -> Result<Vec<f64>> {
        if !values.len().is_multiple_of(inputs.width()) {
            return Err(Error::Incompatible(format!(
                "{} values are not whole rows of {}",
                values.len(),
                inputs.width()
            )));
        }
        self.map_block(direction, mapping, inputs, &Block::from_rows(values, inputs.width()))
    }

    fn map_block(
        &self,
        direction: Direction,
        mapping: &Mapping,
        inputs: &Features,
        block: &Block<'_>,
    ) -> Result<Vec<f64>> {
        let mut buffers = MappingBuffers::default();
        self.prepared(direction, block, |block| {
            let mapped = mapping.apply(&mut buffers, block, self.prepared_features(direction, inputs))?;
            let mut results = Vec::new();
            mapped.values.widen_into(&mut results);
            Ok(results)
        })
    }

    fn map_batch(
        &self,
        direction: Direction,
        mapping: &Mapping,
        inputs: &Features,
        batch: &RecordBatch,
    ) -> Result<RecordBatch> {
        let binding = BatchBinding::new(batch.schema_ref(), inputs, None)?;
        let features: std::collections::HashSet<&usize> = binding.feature_columns().iter().collect();
        let is_carried = |place: &usize| {
            !features.contains(place)
                && (direction == Direction::Backward
                    || !self.empty_columns().contains(batch.schema_ref().field(*place).name()))
        };
        let others: Vec<usize> = (0..batch.num_columns()).filter(is_carried).collect();
        let fields: Vec<_> =
            others.iter().map(|&place| Arc::clone(&batch.schema_ref().fields()[place])).collect();
        let score_type = if binding.is_single_precision() { ScoreType::F32 } else { ScoreType::F64 };
        let vector = direction.vector_column(self, binding.vector_column());
        let columns =
            Columns::new(&fields, &mapping.names, vector, score_type, false).map_err(Error::Incompatible)?;
        let carried = others.iter().map(|&place| batch.column(place).clone()).collect();
        let pipeline = self.row_pipeline();
        let covariates = if direction == Direction::Forward || mapping.covariates.is_some() {
            pipeline.covariates()
        } else {
            &[]
        };
        require(
            direction == Direction::Backward
                || pipeline.unfiltered.as_ref().is_none_or(|all| all.width() == inputs.width())
                || !covariates.iter().any(|name| name.starts_with("row.")),
            "this model counts a row fact over features that it has left out, so it needs a data set in place of a batch",
        )?;
        binding.with_block(batch, |block| {
            let facts = facts_of_batch(batch, (inputs, &block), covariates, self.na())?;
            self.prepared(direction, &block.with_facts(facts.any_labels()), |block| {
                let arrays = |values: Values<'_>, dropped: &[usize]| columns.result_arrays(values, dropped);
                Ok(columns.batch(
                    carried,
                    Worker::default().map(
                        (mapping, self.prepared_features(direction, inputs)),
                        &Judges::default(),
                        block,
                        score_type,
                        arrays,
                    )?,
                ))
            })
        })?
    }
}
