//! The executor that reads the input on this machine's threads.

use std::ops::Range;
use std::sync::Mutex;

use eigenstream_block::Block;
use eigenstream_moments::{BadCell, Omitted};
use eigenstream_reader::{Footprint, Sizes, lock, shown};
use rayon::ThreadPool;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::file_states::FileStates;
use super::inputs::Inputs;
use super::report::FitReport;
use super::runner::{KeptStates, Reused, Runner};
use super::spill::file::SpillFile;
use crate::budget::PassLayout;
use crate::error::{Error, Result};
use crate::options::Pca;
use crate::pass::columns::{ColumnRequest, ColumnSource, ColumnState, SlabContents, Slabs};
use crate::pass::{Cut, Fold, FoldInput, Partial, Pass, Reading, Request, View};
use crate::plan::Planner;
use crate::preprocess::PreparedScan;
use crate::profile::{Findings, InputProfile};
use crate::state::{Covered, State};

pub(crate) struct LocalExecutor<'a> {
    pub pca: &'a Pca,
    pub pool: &'a ThreadPool,
    pub inputs: Inputs<'a>,
    pub rows: BoundRows<'a>,
    pub report: FitReport,
    /// For each file, whether a pass of the fit has read any of its rows.
    pub(super) was_read: Vec<bool>,
}

/// The input as one view shows it, with all that was made for that view.
pub(crate) struct BoundRows<'a> {
    pub view: View,
    pub scan: PreparedScan<'a>,
    pub input: FoldInput,
    pub(super) spill: Option<SpillFile>,
    slabs: Option<Slabs>,
    /// Measuring one reads from the files, so each is kept.
    footprints: Mutex<Vec<(Sizes, Footprint)>>,
}

impl<'a> BoundRows<'a> {
    fn new(pca: &Pca, inputs: &Inputs<'a>, view: View) -> Result<Self> {
        let scan = inputs.scan(pca, &view)?;
        let input = FoldInput {
            recipe: view.recipe.clone(),
            epsilons: scan.epsilons().into(),
            is_widened: view.recipe.pipeline.can_round(),
            profile: inputs.profile(pca, &scan, &view.recipe),
            runtime: pca.runtime.clone(),
        };
        Ok(Self { view, scan, input, spill: None, slabs: None, footprints: Mutex::default() })
    }

    /// The memory that one reader needs for blocks of these `sizes`.
    pub fn footprint(&self, sizes: Sizes) -> Result<Footprint> {
        let mut known = lock(&self.footprints);
        if let Some(&(_, footprint)) = known.iter().find(|(other, _)| *other == sizes) {
            return Ok(footprint);
        }
        let footprint = self.scan.footprint(sizes)?;
        known.push((sizes, footprint));
        Ok(footprint)
    }
}

impl<'a> LocalExecutor<'a> {
    /// An executor of some `inputs`, whose first passes will see this `view`.
    pub fn new(pca: &'a Pca, pool: &'a ThreadPool, inputs: Inputs<'a>, view: View) -> Result<Self> {
        let rows = BoundRows::new(pca, &inputs, view)?;
        let was_read = vec![false; inputs.data.files()];
        Ok(Self { pca, pool, inputs, rows, report: FitReport::default(), was_read })
    }

    /// Reads the rows by this `view` from here on.
    pub fn bind(&mut self, view: &View) -> Result<()> {
        if *view != self.rows.view {
            self.rows.spill = None;
            self.rows.slabs = None;
            self.rows = BoundRows::new(self.pca, &self.inputs, view.clone())?;
        }
        Ok(())
    }

    pub fn profile(&self) -> InputProfile {
        self.rows.input.profile
    }

    /// Adds some `findings` to what is known of the rows.
    pub fn note(&mut self, findings: Findings) {
        self.rows.input.profile = self.profile().with(findings);
    }

    /// Calls `plan` with what is known of the input now, for the fit of `pca`.
    pub fn planned<T>(&self, pca: &Pca, plan: impl FnOnce(&Planner<'_>) -> Result<T>) -> Result<T> {
        let footprint = |sizes| self.rows.footprint(sizes);
        plan(&Planner { pca, recipe: &self.rows.view.recipe, input: self.profile(), footprint: &footprint })
    }

    /// How the rows of a `pass` will be cut. The view has to be bound.
    pub(super) fn cut_of(&self, pass: &Pass) -> Option<Cut> {
        let cut = match &pass.request {
            Request::Rows(request) => request.fold(&self.rows.input).cut(),
            Request::Groups(groups) => groups.cut.clone(),
            Request::Columns(_) => return None,
        };
        Some(Cut { sizes: pass.layout.map_or(cut.sizes, |layout| layout.sizes), ..cut })
    }

    /// The layout of a `pass` of this `fold`. It fails if the budget is too small.
    fn lay_out(&self, fold: &impl Fold, pass: &Pass) -> Result<PassLayout> {
        self.planned(self.pca, |planner| match pass.layout {
            Some(layout) => Ok(layout),
            None => {
                let layout = planner.lay_out(&fold.cut(), fold.footprint())?;
                planner.require(layout.bytes).map(|()| layout)
            }
        })
    }

    /// Fails now if the budget is too small for a `pass` over rows.
    pub fn check(&mut self, pass: &Pass) -> Result<()> {
        self.bind(&pass.view)?;
        let Request::Rows(request) = &pass.request else { return Ok(()) };
        self.lay_out(&request.fold(&self.rows.input), pass).map(drop)
    }

    fn runner(&self, pass: &Pass, layout: PassLayout) -> Runner<'_> {
        let Self { pca, pool, inputs, rows, .. } = self;
        Runner {
            runtime: &pca.runtime,
            pool,
            scan: &rows.scan,
            layout,
            stage: pass.stage(),
            shard: inputs.shard,
        }
    }

    /// Answers a `pass`. Any file whose state is among the `kept` ones is not read.
    pub(super) fn answer_keeping(&mut self, pass: &Pass, kept: Option<&FileStates>) -> Result<Partial> {
        self.bind(&pass.view)?;
        let (answer, reused) = match &pass.request {
            Request::Rows(request) => {
                let (state, reused) = self.run(&request.fold(&self.rows.input), pass, kept)?;
                (Partial::of_rows(state, || self.inputs.description(&pass.view.recipe)), reused)
            }
            Request::Groups(groups) => {
                let (states, reused) = self.run(&groups.fold(), pass, kept)?;
                (Partial::Groups(states), reused)
            }
            Request::Columns(request) => {
                (Partial::Columns(self.read_slabs(request, pass)?), Default::default())
            }
        };
        if pass.number.is_some() {
            let mut is_read = vec![true; self.was_read.len()];
            for file in reused.files {
                is_read[file] = false;
            }
            for (was_read, is_read) in self.was_read.iter_mut().zip(is_read) {
                *was_read |= is_read;
            }
            self.report.rows_reused = reused.rows;
        }
        let Partial::Moments(mut state) = answer else { return Ok(answer) };
        let sizes = pass.layout.map(|layout| layout.sizes);
        state.description.covers =
            self.pool.install(|| Covered::of_source(&self.inputs.data.source, self.inputs.shard, sizes))?;
        self.merge_input_states(&mut state)?;
        Ok(Partial::Moments(state))
    }

    fn run<F>(&self, fold: &F, pass: &Pass, kept: Option<&FileStates>) -> Result<(F::State, Reused)>
    where
        F: Fold<State: Serialize + DeserializeOwned>,
    {
        let cut = fold.cut();
        if cut.reading == Reading::Preview {
            let preview = || self.preview(fold, fold.cut().sizes, |state, _| fold.is_finished(state));
            return Ok((self.pool.install(preview)?, Reused::default()));
        }
        let runner = self.runner(pass, self.lay_out(fold, pass)?);
        match &self.rows.spill {
            Some(spill) if cut.reading == Reading::Whole => {
                Ok((runner.over_spill_file(fold, spill)?, Reused::default()))
            }
            _ => runner.over_kept_files(fold, kept.map(|kept| kept as &dyn KeptStates<F::State>)),
        }
    }

    /// The state of a `fold` of the first rows, which are read at these `sizes` until the state or their number is enough.
    pub(super) fn preview<F: Fold>(
        &self,
        fold: &F,
        sizes: Sizes,
        is_enough: impl Fn(&F::State, u64) -> bool,
    ) -> Result<F::State> {
        let mut worker = F::Worker::default();
        let mut state = fold.start();
        let mut rows = 0;
        let mut add = |block: &Block<'_>| {
            rows += block.rows() as u64;
            fold.add(&mut worker, &mut state, block).map(|()| !is_enough(&state, rows))
        };
        match &self.rows.spill {
            None => self.rows.scan.peek(sizes, add)?,
            Some(spill) => {
                for record in &spill.records {
                    if !spill.with_block(record, &mut add)?? {
                        break;
                    }
                }
            }
        }
        fold.flush(&mut worker, &mut state).map(|()| state)
    }

    /// Answers a `request` of the Gram route. The first one reads the weights and any sparse cells.
    fn read_slabs(&mut self, request: &ColumnRequest, pass: &Pass) -> Result<ColumnState> {
        let layout = pass.layout.expect("the Gram route plans its passes");
        let mut slabs = match self.rows.slabs.take() {
            Some(slabs) => slabs,
            None => {
                let scaling = request.scaling().clone();
                Slabs::new(
                    self.slab_contents()?,
                    &pass.view.recipe,
                    scaling,
                    layout.sizes.step_rows,
                    self.inputs.data.name(),
                )?
            }
        };
        if layout.keeps_slabs {
            slabs.keep_in_memory();
        }
        let source: &dyn ColumnSource = self.rows.spill.as_ref().map_or(&self.rows, |spill| spill);
        let answer = request.answer(&slabs, source, &self.runner(pass, layout));
        self.rows.slabs = Some(slabs);
        answer
    }

    fn slab_contents(&self) -> Result<SlabContents> {
        let FoldInput { epsilons, profile, .. } = &self.rows.input;
        let (weights, sparse, omitted) = match &self.rows.spill {
            Some(spill) => (
                spill.weights()?,
                spill.is_sparse.then(|| spill.sparse_rows()).transpose()?,
                spill.omitted.clone(),
            ),
            None => (vec![1.0; profile.shape.rows as usize], None, Omitted::default()),
        };
        let is_single_precision = profile.is_single_precision;
        Ok(SlabContents { weights, sparse, epsilons: epsilons.to_vec(), is_single_precision, omitted })
    }

    /// Adds the states that are among the inputs to that of the rows.
    fn merge_input_states(&mut self, state: &mut State) -> Result<()> {
        for path in &self.inputs.states {
            self.pca.runtime.check()?;
            state.merge(State::load(path)?).map_err(|error| match error {
                Error::Incompatible(reason) => {
                    Error::Incompatible(format!("{}: {reason}", shown(path).display()))
                }
                other => other,
            })?;
        }
        if !self.inputs.states.is_empty() {
            self.report.notes.extend(state.missing_shards());
        }
        Ok(())
    }

    /// The report of the whole run. The readers have their notes only now.
    pub(super) fn into_report(self) -> FitReport {
        let files_read = self.was_read.iter().filter(|&&was_read| was_read).count();
        FitReport {
            files_read,
            files_reused: self.was_read.len() - files_read,
            states: self.inputs.states.len(),
            table_version: self.inputs.data.table_version(),
            notes: [self.inputs.data.source.notes(), self.inputs.notes, self.report.notes].concat(),
            ..self.report
        }
    }
}

impl ColumnSource for BoundRows<'_> {
    fn read_columns(&self, columns: Range<usize>, to: &mut Vec<f64>) -> Result<()> {
        Ok(self.scan.stored.read_columns(columns, to)?)
    }

    fn blame(&self, BadCell { row, column, fault }: BadCell) -> Error {
        let (file, place) = self.scan.stored.locate(row as u64);
        let column = self.view.recipe.features.names[column.unwrap_or(0)].clone();
        Error::Cell { file: Some(file.into()), place, column, fault, cause: None }
    }
}
