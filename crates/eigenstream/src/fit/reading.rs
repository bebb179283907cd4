//! What every route of one fit shares: the bound files, and the threads.

use std::sync::{Mutex, PoisonError};

use eigenstream_block::{Block, NumberType};
use eigenstream_moments::{Arithmetic, InstructionSet, Missing};
use eigenstream_reader::{Batch, Footprint, Partition, Sample, ScanOptions, Sizes, priority};
use rayon::ThreadPool;

use super::route::Shape;
use super::solve::Workshop;
use super::{Inputs, Method};
use crate::driver::{Hand, Pass};
use crate::error::{Error, Result, require};
use crate::inspect::Lowest;
use crate::pca::Pca;
use crate::plan::{Budget, Demand, Plan};
use crate::preprocess::{PreparedScan, ScanBuffers};
use crate::runtime::Stage;
use crate::state::common;

/// What a fit keeps of each feature: its name, its margins, and their copies on the way to a file.
const FEATURE_BYTES: u64 = 300;
/// Scattered gaps hardly ever fill this many rows of one column.
const PEEKED_ROWS: usize = 256;

pub(super) struct Reading<'a> {
    pub scan: PreparedScan<'a>,
    sample: Option<Sample>,
    pub pool: ThreadPool,
    pub shape: Shape,
    /// Measuring one reads from the files, so each is kept.
    footprints: Mutex<Vec<(Sizes, Footprint)>>,
}

fn scan<'a>(pca: &Pca, inputs: &Inputs<'a>, sample: Option<Sample>) -> Result<PreparedScan<'a>> {
    let recipe = &inputs.recipe;
    let options = ScanOptions {
        weights: recipe.weight_column().map(Into::into),
        keep_empty_rows: recipe.missing != Missing::Error,
        sample,
        ..inputs.data.scan_options(&pca.runtime)
    };
    PreparedScan::new(&inputs.data.source, &recipe.features, &recipe.pipeline, options)
}

impl<'a> Reading<'a> {
    pub fn new(pca: &Pca, inputs: &Inputs<'a>) -> Result<Self> {
        let (source, recipe) = (&inputs.data.source, &inputs.recipe);
        require(
            pca.sample.is_none() || source.is_repeatable(),
            "--sample needs files, since it must know all rows to draw from them; thin out a pipe where it starts",
        )?;
        let sample = pca.sample.and_then(|rows| Sample::in_runs(source, rows, pca.seed));
        let (scan, width) = (scan(pca, inputs, sample)?, recipe.features.width());
        let rows = source
            .rows()
            .filter(|_| inputs.states.is_empty())
            .map(|rows| rows.min(pca.sample.unwrap_or(rows)));
        let shape = Shape {
            // Text takes a few bytes for a number, and a pipe may go on for long.
            rows: rows
                .or(source.bytes().map(|bytes| bytes / (4 * width as u64)))
                .unwrap_or(1 << 24)
                .min(pca.sample.unwrap_or(u64::MAX)),
            is_counted: rows.is_some(),
            width,
            listed: scan.stored.listed_per_row(),
            may_have_empty_columns: false,
            is_narrow: scan.all_types(NumberType::is_narrow_float),
            reading_work: if inputs.data.scan_options(&pca.runtime).exceeds_memory { 100.0 } else { 16.0 },
        };
        Ok(Self { scan, sample, pool: pca.runtime.pool()?, shape, footprints: Mutex::default() })
    }

    /// The same rows, with the fewer features of `inputs`.
    pub fn narrowed(&self, pca: &Pca, inputs: &Inputs<'a>) -> Result<Self> {
        let (scan, shape) =
            (scan(pca, inputs, self.sample)?, Shape { width: inputs.recipe.features.width(), ..self.shape });
        Ok(Self { scan, sample: self.sample, pool: pca.runtime.pool()?, shape, footprints: Mutex::default() })
    }

    /// Hands the first blocks to `visit` on this thread, for as long as it returns true.
    pub fn peek(&self, sizes: Sizes, mut visit: impl FnMut(&Block<'_>) -> bool) -> Result<()> {
        for partition in self.scan.partitions(sizes) {
            let stop_when_asked =
                |batch: Batch<'_>| if visit(&batch.block) { Ok(()) } else { Err(Error::Cancelled) };
            match self.scan.read(partition?, &mut ScanBuffers::new(0), stop_when_asked) {
                Err(Error::Cancelled) => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Whether some column has no value in the first rows, and so may have none at all.
    pub fn starts_with_empty_column(&self) -> Result<bool> {
        let sizes = Sizes { step_rows: 8, max_block_rows: 8, partition_rows: 1 << 16 };
        let (mut empty, mut rows) = (None::<Vec<usize>>, 0);
        self.peek(sizes, |block| {
            let here = block.empty_columns();
            rows += block.rows();
            let still_empty = common(empty.as_ref().unwrap_or(&here), &here);
            !empty.insert(still_empty).is_empty() && rows < PEEKED_ROWS
        })?;
        Ok(empty.is_some_and(|empty| !empty.is_empty()))
    }

    /// Draws the sample of files that can't skip rows, which takes a pass. Returns whether it did.
    pub fn draw_sample(&mut self, pca: &Pca, inputs: &Inputs<'a>) -> Result<bool> {
        let (source, seed) = (&inputs.data.source, pca.seed);
        let Some(count) = pca
            .sample
            .filter(|&rows| Sample::in_runs(source, rows, seed).is_none())
            .map(|rows| rows as usize)
        else {
            return Ok(false);
        };
        let (sizes, budget) =
            (Sizes { step_rows: 8, max_block_rows: 4096, partition_rows: 1 << 16 }, self.budget(pca));
        let (shared, reader) =
            (32 * self.shape.rows.saturating_mul(2).min(count as u64), self.footprint(sizes)?);
        let demand = Demand {
            shared,
            reader,
            worker: 0,
            result: 2 << 20,
            results_per_task: 1,
            most_readers: pca.runtime.threads(),
        };
        let (staffing, mut all) = (demand.staff(&budget), Lowest::default());
        budget.require("drawing the sample", demand.bytes(staffing))?;
        let work = |_: &mut (), partition: Partition<'_>, hand: &mut Hand<'_, _>| {
            let (file, mut lowest) = (partition.file(), Lowest::default());
            hand.read(partition, |Batch { block, .. }, _| {
                (0..block.rows()).for_each(|row| {
                    lowest.offer(count, priority(seed, file, block.origin().place(row)), || ())
                });
                Ok(())
            })?;
            hand.send(lowest)
        };
        let tasks = self.scan.partitions(sizes);
        Pass::new(&pca.runtime, &self.pool, &self.scan, staffing, Stage::Sample).run(
            tasks,
            || (),
            work,
            |lowest| {
                all.merge(count, lowest);
                Ok(())
            },
        )?;
        let drawn = all.into_sorted(count);
        self.sample = drawn.last().map(|&(priority, ())| Sample::UpTo { seed, priority });
        self.scan = scan(pca, inputs, self.sample)?;
        self.shape = Shape { rows: drawn.len() as u64, is_counted: true, ..self.shape };
        self.footprints = Mutex::default();
        Ok(true)
    }

    pub fn budget(&self, pca: &Pca) -> Budget {
        Budget::new(&pca.runtime, self.scan.stored.resident_bytes() + FEATURE_BYTES * self.shape.width as u64)
    }

    pub fn footprint(&self, sizes: Sizes) -> Result<Footprint> {
        let mut known = self.footprints.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, footprint)) = known.iter().find(|(other, _)| *other == sizes) {
            return Ok(*footprint);
        }
        let footprint = self.scan.footprint(sizes)?;
        known.push((sizes, footprint));
        Ok(footprint)
    }

    pub fn workshop<'s>(&'s self, pca: &'s Pca, budget: Budget) -> Workshop<'s> {
        Workshop { pca, pool: &self.pool, budget }
    }

    /// The part of a plan that every route has.
    pub fn plan(&self, method: Method, arithmetic: Arithmetic, shape: Shape, budget: &Budget) -> Plan {
        Plan {
            method: method.name(),
            rows: shape.is_counted.then_some(shape.rows),
            features: shape.width,
            arithmetic: arithmetic.name(),
            instruction_set: InstructionSet::best().name(),
            block_rows: 0,
            threads: self.pool.current_num_threads(),
            readers: 0,
            second_pass_possible: false,
            peak_bytes: 0,
            budget_bytes: budget.bytes,
        }
    }
}
