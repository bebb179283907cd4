//! The pass that copies the rows to a spill file.

use eigenstream_block::Block;
use eigenstream_moments::{Missing, Omitted, screen};
use eigenstream_reader::{Batch, Partition};

use super::file::{Record, RecordBuffer, SpillFile};
use crate::driver::{Driver, TaskContext, group};
use crate::error::Result;
use crate::exec::local::LocalExecutor;
use crate::plan::SpillPlan;
use crate::preprocess::Recipe;
use crate::profile::MatrixShape;
use crate::runtime::Stage;
use crate::state::{RowLocation, common, others};

enum Event {
    Rows(Record, Vec<u8>),
    /// Ends the records of a stretch.
    End(Stretch),
}

/// Consecutive blocks that have the same columns without any value. Unless gaps are filled, those are
/// not copied: either they are empty throughout, or each of these rows has a gap and so does not count.
struct Stretch {
    empty: Vec<usize>,
    first_row: RowLocation,
    /// The rows that have no other gap.
    rows: u64,
    omitted: Omitted,
}

impl LocalExecutor<'_> {
    /// Copies the rows to a spill file, which the wide routes then read in place of the input. That
    /// shows the true shape, and any empty columns, which are left out from here on.
    pub fn spill(&mut self, plan: &SpillPlan) -> Result<()> {
        let (mut file, empty) = self.copy_rows(plan)?;
        if !empty.is_empty() {
            let view = self
                .rows
                .view
                .with_recipe(self.rows.view.recipe.without(&empty, self.pca.options.asked_features())?);
            self.bind(&view)?;
            let kept = others(&empty, file.width);
            if view.recipe.missing.keeps_gaps() {
                file = file.with_columns(&kept)?;
            } else {
                file.width = kept.len();
                file.omitted = file.omitted.with_columns(&kept);
            }
        }
        let listed = file.is_sparse.then(|| file.cells() as f64 / file.rows().max(1) as f64);
        let profile = &mut self.rows.input.profile;
        profile.shape = MatrixShape { rows: file.rows(), is_counted: true, listed, width: file.width };
        profile.is_spilled = true;
        self.rows.spill = Some(file);
        self.was_read.fill(true);
        Ok(())
    }

    /// The copy, and the columns that are empty in all its rows.
    fn copy_rows(&self, SpillPlan { size, layout }: &SpillPlan) -> Result<(SpillFile, Vec<usize>)> {
        let recipe = &*self.rows.view.recipe;
        let is_sparse = self.profile().shape.listed.is_some();
        let folder = self.pca.options.cache.clone().unwrap_or_else(std::env::temp_dir);
        let mut copy = SpillFile::new(folder, recipe.features.width(), recipe.weights.is_some(), is_sparse)?;
        let flush = |buffer: &mut RecordBuffer, send: &dyn Fn(Event) -> Result<()>| {
            let (record, bytes) = buffer.encode();
            if record.rows > 0 { send(Event::Rows(record, bytes)) } else { Ok(()) }
        };
        let end =
            |buffer: &mut RecordBuffer, stretch: Option<Stretch>, send: &dyn Fn(Event) -> Result<()>| {
                flush(buffer, send)?;
                stretch.map_or(Ok(()), |stretch| send(Event::End(stretch)))
            };
        let stage = |buffer: &mut RecordBuffer, kept: &Block<'_>, send: &dyn Fn(Event) -> Result<()>| {
            let dense_type = (!is_sparse).then(|| RecordBuffer::dense_type(kept));
            for row in 0..kept.rows() {
                let is_full = buffer.rows >= size.rows || buffer.sparse.values.len() >= size.cells;
                if is_full || buffer.number_type != dense_type {
                    flush(buffer, send)?;
                }
                buffer.push(kept, row, dense_type);
            }
            Ok(())
        };
        let work = |buffer: &mut RecordBuffer,
                    partitions: Vec<Partition<'_>>,
                    context: &mut TaskContext<'_, Event>| {
            let mut current = None::<Stretch>;
            for partition in partitions {
                context.read(partition, |Batch { block, .. }, send| {
                    let mut empty = block.empty_columns();
                    if let Some(stretch) = &mut current {
                        // Columns that had a value earlier in this task are known not to be empty.
                        empty = common(&stretch.empty, &empty);
                        if recipe.missing.keeps_gaps() {
                            stretch.empty.clone_from(&empty);
                        } else if stretch.empty != empty {
                            end(buffer, current.take(), send)?;
                        }
                    }
                    let Stretch { empty, rows, omitted, .. } = current.get_or_insert_with(|| Stretch {
                        empty,
                        first_row: RowLocation::of_first_row(&block),
                        rows: 0,
                        omitted: Omitted::default(),
                    });
                    let left_out = if recipe.missing.keeps_gaps() { &[][..] } else { empty };
                    if !left_out.is_empty() {
                        omitted.count_empty_rows(&block);
                    }
                    let mut staged = Ok(());
                    block
                        .with_zeros_in(left_out, |block| {
                            screen(block, recipe.missing, recipe.weight_kind(), omitted, |kept| {
                                *rows += kept.rows() as u64;
                                if left_out.is_empty() {
                                    staged = stage(buffer, kept, send);
                                } else if left_out.len() < kept.width() {
                                    let columns = others(left_out, kept.width());
                                    staged = kept.with_columns(&columns, |kept| stage(buffer, kept, send));
                                }
                            })
                        })
                        .map_err(|bad| recipe.blame(bad, &block))?;
                    staged
                })?;
            }
            end(buffer, current, &|event| context.send(event))
        };
        let (mut stretches, mut records) = (Vec::new(), Vec::new());
        let consume = |event| {
            match event {
                Event::End(stretch) => stretches.push((stretch, std::mem::take(&mut records))),
                Event::Rows(record, bytes) => records.push(copy.append(record, &bytes)?),
            }
            Ok(())
        };
        let tasks = group(self.rows.scan.partitions(layout.sizes), size.rows as u64);
        let driver = Driver::new(&self.pca.runtime, self.pool, &self.rows.scan, layout.threads, Stage::Copy);
        driver.run(tasks, RecordBuffer::default, work, consume)?;
        let empty = adopt(&mut copy, stretches, recipe)?;
        Ok((copy, empty))
    }
}

/// Takes the records of all stretches, and returns the columns that are empty in every one. A stretch
/// with a further empty column has a gap in each of its rows, to which the policy now applies.
fn adopt(
    copy: &mut SpillFile,
    stretches: Vec<(Stretch, Vec<Record>)>,
    recipe: &Recipe,
) -> Result<Vec<usize>> {
    let all = stretches.iter().map(|(stretch, _)| stretch.empty.clone());
    let empty = all.reduce(|a, b| common(&a, &b)).unwrap_or_default();
    for (mut stretch, records) in stretches {
        stretch.empty.retain(|column| empty.binary_search(column).is_err());
        match (stretch.empty.first(), recipe.missing) {
            (None, _) | (_, Missing::Mean | Missing::Pairwise | Missing::Em) => copy.records.extend(records),
            (Some(&column), Missing::Error) => {
                return Err(stretch.first_row.gap_in(&recipe.features.names[column]));
            }
            (Some(_), Missing::Drop) => {
                stretch.omitted.drop_the_rest(stretch.rows, &stretch.empty);
            }
        }
        copy.omitted.merge(&stretch.omitted);
    }
    Ok(empty)
}
