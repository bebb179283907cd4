//! The executor that reads the input on this machine's threads. Each kind of pass has a file beside this one.

use std::sync::Mutex;

use eigenstream_block::NumberType;
use eigenstream_moments::LinearMap;
use eigenstream_reader::{Footprint, Sample, Sizes, lock};
use rayon::ThreadPool;

use super::file_states::FileStates;
use super::inputs::Inputs;
use super::report::FitReport;
use super::slabs::Slabs;
use super::spill_file::SpillFile;
use crate::budget::{PassLayout, ThreadLayout};
use crate::driver::Pass;
use crate::error::{Result, require};
use crate::options::{Pca, Shard};
use crate::pass::{Partial, PassRequest};
use crate::plan::Planner;
use crate::preprocess::PreparedScan;
use crate::profile::{InputProfile, MatrixShape, fits_single};
use crate::runtime::Stage;

/// From this order on, one product is worth sharing between threads.
pub(super) const SHARED_ORDER: usize = 512;

/// What a pass sums: the rows through any rotation, and with or without a guard.
#[derive(Clone, Copy)]
pub(super) struct Summing<'a> {
    pub rotation: Option<&'a LinearMap>,
    pub is_guarded: bool,
}

pub(crate) struct LocalExecutor<'a> {
    pub pca: &'a Pca,
    pub pool: &'a ThreadPool,
    pub inputs: Inputs<'a>,
    pub profile: InputProfile,
    /// The part of the partitions to read, if not all.
    pub shard: Option<Shard>,
    pub report: FitReport,
    pub(super) scan: PreparedScan<'a>,
    pub(super) sample: Option<Sample>,
    pub(super) spill: Option<SpillFile>,
    pub(super) slabs: Option<Slabs>,
    /// Measuring one reads from the files, so each is kept.
    footprints: Mutex<Vec<(Sizes, Footprint)>>,
}

impl<'a> LocalExecutor<'a> {
    pub fn new(pca: &'a Pca, pool: &'a ThreadPool, inputs: Inputs<'a>) -> Result<Self> {
        let (source, width, sampled) =
            (&inputs.data.source, inputs.recipe.features.width(), pca.options.sample);
        require(
            sampled.is_none() || source.is_repeatable(),
            "[[sample]] needs files, since it must know all rows to draw from them; thin out a pipe where it starts",
        )?;
        let sample = sampled.and_then(|rows| source.sample_in_runs(rows, pca.options.seed));
        let (scan, counted) =
            (inputs.scan(pca, sample, &[])?, source.rows().filter(|_| inputs.states.is_empty()));
        // Text takes a few bytes for a number, and a pipe may go on for long.
        let rows = source
            .rows()
            .or(source.stored_rows())
            .or(source.bytes().map(|bytes| bytes / (4 * width as u64)))
            .unwrap_or(1 << 24);
        let profile = InputProfile {
            shape: MatrixShape {
                rows: rows.min(sampled.unwrap_or(rows)),
                is_counted: counted.is_some(),
                width,
                listed: scan.listed_per_row(),
            },
            stated_rows: source.stored_rows(),
            files: source.file_count(),
            value_bytes: [1, 2, 4]
                .into_iter()
                .find(|&size| scan.all_types(|found| found.size() <= size))
                .unwrap_or(8),
            is_single_precision: scan.all_types(NumberType::is_narrow_float),
            fits_single: scan.all_types(fits_single),
            is_weighted: inputs.recipe.weights.is_some(),
            has_states: !inputs.states.is_empty(),
            is_repeatable: source.is_repeatable(),
            is_in_memory: source.is_in_memory(),
            is_slow: source.is_slow(),
            exceeds_memory: inputs.data.scan_options(&pca.runtime).exceeds_memory,
            has_column_ranges: scan.has_column_ranges(),
            resident_bytes: scan.stored.resident_bytes()
                + inputs.recipe.pipeline.inputs().map_or(0, |inputs| 300 * inputs.width() as u64),
            ..InputProfile::default()
        };
        let (report, footprints) =
            (FitReport { files_reused: profile.files, ..FitReport::default() }, Mutex::default());
        Ok(Self {
            pca,
            pool,
            inputs,
            profile,
            shard: None,
            report,
            scan,
            sample,
            spill: None,
            slabs: None,
            footprints,
        })
    }

    /// Answers a `request`, as the pass of this `number`. Sums go through the `states` of the files, if any are kept.
    pub fn run(
        &mut self,
        request: &PassRequest,
        layout: &PassLayout,
        number: u32,
        states: Option<&FileStates>,
    ) -> Result<Partial> {
        (self.report.files_reused, self.report.rows_reused) = (0, 0);
        let stage = Stage::Pass(number);
        Ok(match request {
            PassRequest::Moments { recipe, rotation, is_guarded } => {
                if let Some(recipe) = recipe.as_deref().filter(|recipe| **recipe != self.inputs.recipe) {
                    self.inputs.recipe = recipe.clone();
                    self.bind_again()?;
                }
                let summing = Summing { rotation: rotation.as_ref(), is_guarded: *is_guarded };
                Partial::Moments(self.state(summing, layout, stage, states)?.into())
            }
            PassRequest::Columns(asked) => Partial::Columns(self.measure(*asked, layout, stage)?.into()),
            PassRequest::FirstRows(count) => Partial::FirstRows(self.first_rows(*count, layout)?),
            PassRequest::Products { by, measures } => {
                Partial::Products(self.products(by, *measures, layout, stage)?)
            }
            PassRequest::Gram { scaling, rotation } => {
                self.prepare_slabs(scaling, layout)?;
                Partial::Gram(self.gram_sums(rotation.as_ref(), layout, stage)?.into())
            }
            PassRequest::Loadings { scaling, vectors } => {
                self.prepare_slabs(scaling, layout)?;
                Partial::Loadings(vec![self.loadings(vectors, layout, stage)?])
            }
        })
    }

    /// Binds the files anew, after the recipe or the sample has changed.
    pub(super) fn bind_again(&mut self) -> Result<()> {
        self.scan = self.inputs.scan(self.pca, self.sample, &[])?;
        self.profile.shape.width = self.inputs.recipe.features.width();
        self.profile.has_column_ranges = self.scan.has_column_ranges();
        self.footprints = Mutex::default();
        Ok(())
    }

    /// Calls `plan` with what is known of the input now.
    pub fn planned<T>(&self, plan: impl FnOnce(&Planner<'_>) -> Result<T>) -> Result<T> {
        let footprint = |sizes: Sizes| {
            let mut known = lock(&self.footprints);
            if let Some(&(_, footprint)) = known.iter().find(|(other, _)| *other == sizes) {
                return Ok(footprint);
            }
            let footprint = self.scan.footprint(sizes)?;
            known.push((sizes, footprint));
            Ok(footprint)
        };
        plan(&Planner {
            pca: self.pca,
            recipe: &self.inputs.recipe,
            input: self.profile,
            footprint: &footprint,
        })
    }

    pub(super) fn pass(&self, threads: ThreadLayout, stage: Stage) -> Pass<'_> {
        Pass::new(&self.pca.runtime, self.pool, &self.scan, threads, stage)
    }

    /// The report of the whole run. The readers have their notes only now.
    pub fn into_report(self) -> FitReport {
        FitReport {
            files_read: self.profile.files - self.report.files_reused,
            states: self.inputs.states.len(),
            table_version: self.inputs.data.table_version(),
            notes: [self.inputs.data.source.notes(), self.inputs.notes, self.report.notes].concat(),
            ..self.report
        }
    }
}
