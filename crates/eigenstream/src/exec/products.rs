//! The passes of the Krylov route, over the input or over its spill file.

use std::sync::Mutex;

use eigenstream_block::{Block, Values};
use eigenstream_moments::{ColumnStats, Multiplicand, Multiplier, Products};
use eigenstream_reader::{Batch, Partition, Sizes, lock};

use super::local::LocalExecutor;
use super::spill_file::{Record, SpillFile};
use super::tree::{Leaf, OpenBranch, leaves};
use crate::budget::{PassLayout, fan_in};
use crate::driver::{TaskContext, group};
use crate::error::Result;
use crate::pass::FirstRows;
use crate::runtime::Stage;

enum Task<'a> {
    Input(Vec<Partition<'a>>),
    Spilled(&'a SpillFile, &'a [Record]),
}

impl LocalExecutor<'_> {
    /// Up to `count` rows of the first block.
    pub(super) fn first_rows(&self, count: usize, layout: &PassLayout) -> Result<FirstRows> {
        let no_rows = Block::from_rows(Values::of::<f64>(&[]), self.profile.shape.width);
        let mut first = FirstRows {
            values: Vec::new(),
            stats: ColumnStats::of_first_rows(&no_rows),
            epsilons: self.scan.epsilons(),
        };
        let mut take = |block: &Block<'_>| {
            first.stats = ColumnStats::of_first_rows(block);
            first.values.reserve_exact(block.rows().min(count) * block.width());
            for row in 0..block.rows().min(count) {
                block.copy_row(row, &mut first.values);
            }
            false
        };
        match &self.spill {
            None => {
                let rows = layout.sizes.step_rows.min(count.max(64));
                self.peek(Sizes { step_rows: rows, max_block_rows: rows, ..layout.sizes }, take)?
            }
            Some(spill) if spill.records.is_empty() => {}
            Some(spill) => _ = spill.with_block(&spill.records[0], &mut take)?,
        }
        Ok(first)
    }

    /// The products of all rows with `by`.
    pub(super) fn products(
        &self,
        by: &Multiplicand,
        measures: bool,
        layout: &PassLayout,
        stage: Stage,
    ) -> Result<Products> {
        let (recipe, sizes, mut pass) = (&self.inputs.recipe, layout.sizes, self.pass(layout.threads, stage));
        let tasks: Box<dyn Iterator<Item = Result<Task<'_>>> + Send> = match &self.spill {
            None => Box::new(
                group(self.scan.partitions(sizes), sizes.partition_rows / 2)
                    .map(|task| task.map(Task::Input)),
            ),
            Some(spill) => {
                pass = pass.of_parts(spill.records.len() as u64);
                let count = (spill.rows() / sizes.partition_rows).max(1).next_multiple_of(2) as usize;
                let tasks = spill.records.chunks(spill.records.len().div_ceil(count).max(1));
                Box::new(tasks.map(move |records| Ok(Task::Spilled(spill, records))))
            }
        };
        // Fresh sums cost as much to fault in as to merge, so merged ones are used again.
        let spare = Mutex::new(Vec::new());
        let merge = |total: &mut Products, mut products| {
            total.drain(&mut products);
            lock(&spare).push(products);
            Ok(())
        };
        let work = |multiplier: &mut Multiplier,
                    (task, leaf): (Task<'_>, Leaf<Products>),
                    context: &mut TaskContext<'_, _>| {
            let reused = lock(&spare).pop();
            let mut products = reused.unwrap_or_else(|| by.no_products(measures));
            match task {
                Task::Input(partitions) => {
                    for partition in partitions {
                        context.read(partition, |Batch { block, .. }, _| {
                            multiplier
                                .push(by, &mut products, &block)
                                .map_err(|bad| recipe.blame(bad, &block))
                        })?;
                    }
                }
                Task::Spilled(spill, records) => {
                    for record in records {
                        if spill.is_sparse {
                            spill.with_compact(record, |rows, weights| {
                                multiplier.push_compact(by, &mut products, rows, weights)
                            })?;
                        } else {
                            spill.with_block(record, |block| {
                                multiplier
                                    .push(by, &mut products, block)
                                    .map_err(|bad| recipe.blame(bad, block))
                            })??;
                        }
                        context.count_part(record.rows as u64)?;
                    }
                }
            }
            leaf.add(products, merge)?;
            context.send(leaf)
        };
        let (mut total, mut open) = (None::<Products>, OpenBranch::none());
        let mut add = |branch: Option<Products>| match (&mut total, branch) {
            (Some(total), Some(products)) => merge(total, products),
            (total, branch) => {
                *total = total.take().or(branch);
                Ok(())
            }
        };
        let tasks = tasks.zip(leaves(fan_in(by.products_bytes()))).map(|(task, leaf)| Ok((task?, leaf)));
        pass.run(tasks, Default::default, work, |leaf| add(open.advance(leaf)))?;
        add(open.close())?;
        let mut total = total.unwrap_or_else(|| by.no_products(measures));
        if let Some(spill) = &self.spill {
            total.add_omitted(&spill.omitted);
        }
        Ok(total)
    }
}
