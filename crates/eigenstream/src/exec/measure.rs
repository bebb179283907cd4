//! The pass that measures each column alone, before features are chosen or values are clipped.

use eigenstream_block::Block;
use eigenstream_moments::{Arithmetic, ColumnMeasures, Measurer, Omitted, screen};
use eigenstream_reader::{Batch, Logged, Partition, Sizes};

use super::inputs::Inputs;
use super::local::LocalExecutor;
use crate::budget::{MemoryDemand, PassLayout, tiny_sizes};
use crate::driver::{Pass, TaskContext, group};
use crate::error::Result;
use crate::preprocess::{
    Given, MeasuredColumns, Measuring, Preparer, PreparerBuffers, RowBuffers, RowPipeline, Settled,
    undo_logarithm,
};
use crate::runtime::Stage;

/// Enough rows to outweigh merging their sums, and few enough to keep the digits of those.
const TASK_ROWS: u64 = 4096;

impl LocalExecutor<'_> {
    pub fn measuring_layout(&self) -> Result<PassLayout> {
        let sizes = Sizes { step_rows: 8, max_block_rows: 1024, partition_rows: TASK_ROWS };
        let sizes = tiny_sizes(&self.pca.runtime).unwrap_or(sizes);
        self.planned(|planner| {
            let (reader, width) = ((planner.footprint)(sizes)?, planner.recipe.features.width());
            let (result, budget) =
                (2 * ColumnMeasures::bytes_for(width) + 8 * width as u64, planner.budget());
            let demand = MemoryDemand {
                shared: result + 400 * width as u64,
                worker: 3 * reader.widened_block + 2 * Measurer::bytes_for(width),
                ..MemoryDemand::new(reader, result, self.pca.runtime.threads())
            };
            let layout = PassLayout::new(Arithmetic::Double, sizes, &demand, &budget);
            budget.require(format!("measuring {width} features"), layout.bytes).map(|()| layout)
        })
    }

    pub(super) fn measure(
        &self,
        asked: Measuring,
        layout: &PassLayout,
        stage: Stage,
    ) -> Result<MeasuredColumns> {
        let (mut recipe, width) = (self.inputs.recipe.clone(), self.inputs.recipe.features.width());
        // Features are chosen by their values before the logarithm, and clipped after it.
        let defers_logarithm = asked.top_variable.is_some() && std::mem::take(&mut recipe.pipeline.log1p);
        let logarithm = (defers_logarithm && asked.clip.is_some())
            .then(|| {
                Preparer::new(
                    &RowPipeline { log1p: true, ..RowPipeline::default() },
                    &recipe.features,
                    recipe.missing,
                    Given::Needed,
                )
            })
            .transpose()?;
        let stored_base = match recipe.meaning.logged {
            Some(Logged::Base(base)) if asked.top_variable.is_some() => Some(base),
            _ => None,
        };
        let has_logarithms = logarithm.is_some() || (stored_base.is_some() && asked.clip.is_some());
        let scan = Inputs::with_recipe(self.inputs.data, recipe.clone()).scan(self.pca, self.sample, &[])?;
        let work = |(buffers, counts): &mut (PreparerBuffers, RowBuffers),
                    partitions: Vec<Partition<'_>>,
                    context: &mut TaskContext<'_, _>| {
            let (mut first, mut logarithms) = (
                Measurer::new(width, recipe.missing),
                has_logarithms.then(|| Measurer::new(width, recipe.missing)),
            );
            let mut measure = |kept: &Block<'_>| {
                first.push(&stored_base.map_or(Ok(*kept), |base| undo_logarithm(kept, base, counts))?);
                let Some(measures) = &mut logarithms else { return Ok(()) };
                let mut push = |block: &Block<'_>| {
                    measures.push(block);
                    Ok(())
                };
                match &logarithm {
                    Some(logarithm) => logarithm.apply(kept, buffers, push),
                    None => push(kept),
                }
            };
            let mut omitted = Omitted::default();
            for partition in partitions {
                context.read(partition, |Batch { block, .. }, _| {
                    let mut outcome = Ok(());
                    screen(&block, recipe.missing, recipe.weight_kind(), &mut omitted, |kept| {
                        if outcome.is_ok() {
                            outcome = measure(kept);
                        }
                    })
                    .map_err(|bad| recipe.blame(bad, &block))?;
                    outcome
                })?;
            }
            context.send(MeasuredColumns {
                first: first.finish(),
                logarithms: logarithms.map(Measurer::finish),
                omitted,
                epsilons: Vec::new(),
            })
        };
        let mut total = MeasuredColumns {
            first: ColumnMeasures::new(width),
            logarithms: has_logarithms.then(|| ColumnMeasures::new(width)),
            omitted: Omitted::default(),
            epsilons: scan.epsilons(),
        };
        let tasks = group(scan.partitions(layout.sizes), TASK_ROWS / 2);
        let add = |measured| {
            total.merge(&measured);
            Ok(())
        };
        Pass::new(&self.pca.runtime, self.pool, &scan, layout.threads, stage).run(
            tasks,
            Default::default,
            work,
            add,
        )?;
        Ok(total)
    }

    /// Reads the rows by the `settled` recipe from here on.
    pub fn adopt(&mut self, settled: &Settled) -> Result<()> {
        self.inputs.recipe = settled.recipe.clone();
        self.bind_again()?;
        self.profile.adopt(settled);
        self.report.notes.extend(settled.note.clone());
        Ok(())
    }
}
