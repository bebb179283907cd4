//! What every route of one fit shares: the bound files, and the threads.

use std::sync::{Mutex, PoisonError};

use eigenstream_block::NumberType;
use eigenstream_moments::{Arithmetic, InstructionSet, Missing};
use eigenstream_reader::{Footprint, Scan, ScanOptions, Sizes};
use rayon::ThreadPool;

use super::route::Shape;
use super::solve::Workshop;
use super::{Inputs, Method};
use crate::error::Result;
use crate::pca::Pca;
use crate::plan::{Budget, Plan};

/// What a fit keeps of each feature: its name, its margins, and their copies on the way to a file.
const FEATURE_BYTES: u64 = 300;

pub(super) struct Reading<'a> {
    pub scan: Scan<'a>,
    pub pool: ThreadPool,
    pub shape: Shape,
    /// Measuring one reads from the files, so each is kept.
    footprints: Mutex<Vec<(Sizes, Footprint)>>,
}

impl<'a> Reading<'a> {
    pub fn new(pca: &Pca, inputs: &Inputs<'a>) -> Result<Self> {
        let (source, recipe, exceeds_memory) =
            (&inputs.data.source, &inputs.recipe, inputs.data.exceeds_memory());
        let options = ScanOptions {
            weights: recipe.weight_column().map(Into::into),
            keep_empty_rows: recipe.missing != Missing::Error,
            exceeds_memory,
            ..ScanOptions::default()
        };
        let (scan, width, rows) = (
            source.scan(&recipe.features, &options)?,
            recipe.features.width(),
            source.rows().filter(|_| inputs.states.is_empty()),
        );
        let shape = Shape {
            // Text takes a few bytes for a number, and a pipe may go on for long.
            rows: rows.or(source.bytes().map(|bytes| bytes / (4 * width as u64))).unwrap_or(1 << 24),
            is_counted: rows.is_some(),
            width,
            listed: scan.listed_per_row(),
            is_narrow: scan.all_types(NumberType::is_narrow_float),
            reading_work: if exceeds_memory { 100.0 } else { 16.0 },
        };
        Ok(Self { scan, pool: pca.runtime.pool()?, shape, footprints: Mutex::default() })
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
