//! The Krylov route's plan, and its passes: each multiplies the covariance by one block of vectors.

use std::sync::{Mutex, PoisonError};

use eigenstream_block::Block;
use eigenstream_moments::{Arithmetic, Images, Missing, Multiplicand, Multiplier};
use eigenstream_reader::{Footprint, Partition, Sizes};
use eigenstream_solver::Extent;

use super::copy::{BlockSize, Copy, CopyPlan, Record, Staging, fits_single};
use super::model_bytes;
use crate::driver::{Hand, Pass, group};
use crate::error::Result;
use crate::fit::route::Shape;
use crate::fit::{Inputs, Method, Reading};
use crate::pca::Pca;
use crate::plan::{Demand, Plan, Staffing, tiny_sizes};
use crate::runtime::Stage;

/// Below this tolerance, the rounding of float32 products would be most of it.
const SINGLE_TOLERANCE: f64 = 9e-7;
/// The multiplications of a task outweigh merging its sums from about this many dense rows on.
const TASK_ROWS: u64 = 1024;
const TASK_CELLS: u64 = 4 << 20;

pub(in crate::fit) struct KrylovPlan {
    pub plan: Plan,
    pub copy: Option<CopyPlan>,
    pub(super) shape: Shape,
    pub(super) extent: Extent,
    pub(super) is_single: bool,
    sizes: Sizes,
    staffing: Staffing,
}

impl KrylovPlan {
    /// The plan for finding `pairs` pairs.
    pub fn new(
        pca: &Pca,
        inputs: &Inputs<'_>,
        reading: &Reading<'_>,
        shape: Shape,
        pairs: usize,
    ) -> Result<Self> {
        let (width, budget, source, size) =
            (shape.width, reading.budget(pca), &inputs.data.source, BlockSize::new(pca, reading, shape));
        let is_copied = source.is_slow()
            || !source.is_repeatable()
            || shape.listed.is_some()
            || shape.may_have_empty_columns;
        let copy = is_copied.then(|| CopyPlan::new(pca, reading, shape, &budget)).transpose()?;
        let row_cells = shape.listed.unwrap_or(width as f64).max(1.0);
        let least_rows = ((TASK_ROWS as f64 * width as f64 / row_cells / if is_copied { 8.0 } else { 1.0 })
            as u64)
            .max(TASK_ROWS);
        let partition_rows =
            least_rows.min(shape.rows / 4).max((TASK_CELLS as f64 / row_cells) as u64).max(size.rows as u64);
        let sizes = tiny_sizes(&pca.runtime).unwrap_or(Sizes {
            step_rows: size.rows,
            max_block_rows: size.rows << 4,
            partition_rows,
        });
        let reader = if is_copied {
            Footprint { least: 3 * size.bytes / 2, ample: 3 * size.bytes / 2, ..Footprint::default() }
        } else {
            reading.footprint(sizes)?
        };
        let is_screened =
            !is_copied && (inputs.recipe.missing == Missing::Drop || inputs.recipe.weights.is_some());

        let demand = |extent: Extent| {
            let images = Images::bytes_for(width, extent.block);
            // The cache's entry is a copy of the basis.
            let beside = (2 * images)
                .max(if pca.cache.is_some() { extent.bytes() } else { 0 })
                .max(model_bytes(width, pairs) / 2);
            Demand {
                shared: extent.bytes() + beside,
                reader,
                worker: Multiplier::bytes_for(
                    extent.block,
                    size.rows,
                    shape.listed.map_or(0, |_| size.cells + width),
                ) + if is_screened { reader.least } else { 0 },
                result: images,
                results_per_task: 1,
                most_readers: pca.runtime.threads(),
            }
        };
        // The extent changes the digits, so it is chosen for a fixed number of readers.
        let fixed = reading.budget(&Pca { runtime: pca.runtime.clone().with_threads(16), ..pca.clone() });
        let fits = |readers: usize| {
            move |extent: &Extent| {
                fixed.holds(demand(*extent).bytes(Staffing { readers, window: readers, queue: 1, spare: 0 }))
            }
        };
        let options = || Extent::options(width, pairs);
        let extent = options()
            .filter(|extent| extent.capacity > 2 * extent.block)
            .find(fits(2))
            .or_else(|| options().find(fits(1)))
            .or(options().min_by_key(|extent| demand(*extent).bytes(demand(*extent).least())))
            .expect("there are options");
        let staffing = demand(extent).staff(&budget);
        let bytes = demand(extent)
            .bytes(staffing)
            .max(copy.as_ref().map_or(0, |copy| copy.bytes))
            .max(model_bytes(width, pairs));
        budget.require(format!("this job, with {pairs} components of {width} features,"), bytes)?;

        let is_single = pca.tolerance >= SINGLE_TOLERANCE
            && inputs.recipe.weights.is_none()
            && (shape.listed.is_some() || reading.scan.all_types(fits_single));
        let plan = reading.plan(
            Method::Krylov,
            if is_single { Arithmetic::Single } else { Arithmetic::Double },
            shape,
            &budget,
        );
        let plan = Plan {
            block_rows: size.rows,
            readers: staffing.readers,
            second_pass_possible: true,
            peak_bytes: budget.peak(bytes),
            ..plan
        };
        Ok(Self { plan, copy, shape, extent, is_single, sizes, staffing })
    }
}

/// The rows that the passes read: the input, or its copy.
#[derive(Clone, Copy)]
pub(super) struct Passes<'a> {
    pub pca: &'a Pca,
    pub inputs: &'a Inputs<'a>,
    pub reading: &'a Reading<'a>,
    pub copy: Option<&'a Copy>,
}

enum Task<'a> {
    Input(Vec<Partition<'a>>),
    Copied(&'a Copy, &'a [Record]),
}

impl Passes<'_> {
    /// Calls `visit` with the first block, if there is one.
    pub fn with_first_block<R>(
        &self,
        plan: &KrylovPlan,
        visit: impl FnOnce(&Block<'_>) -> R,
    ) -> Result<Option<R>> {
        if let Some(copy) = self.copy {
            return copy
                .records
                .first()
                .map(|record| Ok(visit(&copy.read(record, &mut Staging::default())?)))
                .transpose();
        }
        let (mut visit, mut seen) = (Some(visit), None);
        self.reading.peek(plan.sizes, |block| {
            seen = visit.take().map(|visit| visit(block));
            false
        })?;
        Ok(seen)
    }

    /// The product of all rows with `by`, as the pass of this `number`.
    pub fn multiply(
        &self,
        plan: &KrylovPlan,
        number: u32,
        by: &Multiplicand<'_>,
        measures: bool,
    ) -> Result<Images> {
        let (Reading { scan, pool, .. }, recipe) = (self.reading, &self.inputs.recipe);
        let mut pass = Pass::new(&self.pca.runtime, pool, scan, plan.staffing, Stage::Pass(number));
        let tasks: Box<dyn Iterator<Item = Result<Task<'_>>> + Send> = match self.copy {
            None => Box::new(
                group(scan.partitions(plan.sizes), plan.sizes.partition_rows / 2)
                    .map(|task| task.map(Task::Input)),
            ),
            Some(copy) => {
                pass = pass.of_parts(copy.records.len() as u64);
                let count = (copy.rows() / plan.sizes.partition_rows).max(1).next_multiple_of(2) as usize;
                Box::new(
                    copy.records
                        .chunks(copy.records.len().div_ceil(count).max(1))
                        .map(move |records| Ok(Task::Copied(copy, records))),
                )
            }
        };
        // Fresh sums cost as much to fault in as to merge, so they go round.
        let spare = Mutex::new(Vec::new());
        let spare = || spare.lock().unwrap_or_else(PoisonError::into_inner);
        let work = |(multiplier, staging): &mut (Multiplier, Staging), task, hand: &mut Hand<'_, Images>| {
            let reused = spare().pop();
            let mut images = reused.unwrap_or_else(|| by.images(measures));
            let mut push = |block: &Block<'_>| {
                multiplier.push(by, &mut images, block).map_err(|bad| recipe.blame(bad, block))
            };
            match task {
                Task::Input(partitions) => partitions
                    .into_iter()
                    .try_for_each(|partition| hand.read(partition, |batch, _| push(&batch.block)))?,
                Task::Copied(copy, records) => records.iter().try_for_each(|record| {
                    push(&copy.read(record, staging)?).and_then(|()| hand.count_part(record.rows as u64))
                })?,
            }
            hand.send(images)
        };
        let mut total = None::<Images>;
        pass.run(tasks, Default::default, work, |mut images| {
            match &mut total {
                None => total = Some(images),
                Some(total) => {
                    total.drain(&mut images);
                    spare().push(images);
                }
            }
            Ok(())
        })?;
        Ok(total.unwrap_or_else(|| by.images(measures)))
    }
}
