//! What every route of one fit shares: the bound files, and the threads.

use std::sync::{Mutex, PoisonError};

use eigenstream_block::NumberType;
use eigenstream_moments::{Arithmetic, InstructionSet, Missing};
use eigenstream_reader::{Batch, Footprint, Partition, Sample, Scan, ScanOptions, Sizes, priority};
use rayon::ThreadPool;

use super::route::Shape;
use super::solve::Workshop;
use super::{Inputs, Method};
use crate::driver::{Hand, Pass};
use crate::error::{Result, require};
use crate::inspect::Lowest;
use crate::pca::Pca;
use crate::plan::{Budget, Demand, Plan};
use crate::runtime::Stage;

/// What a fit keeps of each feature: its name, its margins, and their copies on the way to a file.
const FEATURE_BYTES: u64 = 300;

pub(super) struct Reading<'a> {
    pub scan: Scan<'a>,
    pub pool: ThreadPool,
    pub shape: Shape,
    /// Measuring one reads from the files, so each is kept.
    footprints: Mutex<Vec<(Sizes, Footprint)>>,
}

fn scan_options(pca: &Pca, inputs: &Inputs<'_>, sample: Option<Sample>) -> ScanOptions {
    let recipe = &inputs.recipe;
    let (weights, keep_empty_rows) =
        (recipe.weight_column().map(Into::into), recipe.missing != Missing::Error);
    ScanOptions {
        weights,
        keep_empty_rows,
        normalize: recipe.normalize,
        sample,
        ..inputs.data.scan_options(&pca.runtime)
    }
}

impl<'a> Reading<'a> {
    pub fn new(pca: &Pca, inputs: &Inputs<'a>) -> Result<Self> {
        let (source, recipe) = (&inputs.data.source, &inputs.recipe);
        require(
            pca.sample.is_none() || source.is_repeatable(),
            "--sample needs files, since it must know all rows to draw from them; thin out a pipe where it starts",
        )?;
        let options =
            scan_options(pca, inputs, pca.sample.and_then(|rows| Sample::in_runs(source, rows, pca.seed)));
        let (scan, width) = (source.scan(&recipe.features, &options)?, recipe.features.width());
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
            listed: scan.listed_per_row(),
            is_narrow: scan.all_types(NumberType::is_narrow_float),
            reading_work: if options.exceeds_memory { 100.0 } else { 16.0 },
        };
        Ok(Self { scan, pool: pca.runtime.pool()?, shape, footprints: Mutex::default() })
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
        let tasks = self.scan.partitions(sizes).map(|partition| Ok(partition?));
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
        let sample = drawn.last().map(|&(priority, ())| Sample::UpTo { seed, priority });
        self.scan = source.scan(&inputs.recipe.features, &scan_options(pca, inputs, sample))?;
        self.shape = Shape { rows: drawn.len() as u64, is_counted: true, ..self.shape };
        self.footprints = Mutex::default();
        Ok(true)
    }

    pub fn budget(&self, pca: &Pca) -> Budget {
        Budget::new(&pca.runtime, self.scan.resident_bytes() + FEATURE_BYTES * self.shape.width as u64)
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
