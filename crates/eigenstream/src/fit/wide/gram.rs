//! The Gram route: the PCA of the transposed matrix. Its columns are the samples, so the engine, the
//! solvers and the rotation of the covariance route serve unchanged, at the size of the rows.

use std::ops::Range;

use eigenstream_block::Block;
use eigenstream_moments::{
    Accumulator as Engine, Arithmetic, Centring, InstructionSet, Margins, Missing, Moments, Projection,
    Projector, Summary, WeightKind,
};
use eigenstream_solver::{Covariance, Keep, Parts, Rotation, SolveError, Solver, solve};

use super::copy::{Copy, CopyPlan};
use super::slabs::{SlabReader, Slabs};
use super::{Found, model_bytes};
use crate::driver::{Hand, Pass};
use crate::error::{Error, Result};
use crate::fit::census::{Census, check_enough};
use crate::fit::job::{SHARED_WIDTH, SINGLE_WORK, most_readers};
use crate::fit::route::Shape;
use crate::fit::{Inputs, Method, Reading, solve};
use crate::pca::Pca;
use crate::plan::{Budget, Demand, Plan, Staffing, fit_sizes};
use crate::runtime::Stage;

/// A slab is as wide as these cells allow, in steps that make each row's piece worth a read.
const SLAB_CELLS: usize = 1 << 20;
const SLAB_STEP: usize = 1024;
/// More rows than this fit no memory, and their sums of bytes would overflow.
const MOST_ROWS: u64 = 1 << 24;

pub(in crate::fit) struct GramPlan {
    pub plan: Plan,
    pub copy: Option<CopyPlan>,
    shape: Shape,
    budget: Budget,
    step: usize,
    is_single: bool,
    /// What the slabs take if they stay in memory.
    all_slabs: u64,
    first: Demand,
    rotated: Demand,
}

impl GramPlan {
    pub fn new(pca: &Pca, inputs: &Inputs<'_>, reading: &Reading<'_>, shape: Shape) -> Result<Self> {
        let (order, width, threads) =
            (shape.rows.clamp(1, MOST_ROWS) as usize, shape.width, pca.runtime.threads());
        let is_plain = reading.scan.plain_rows().is_some()
            && !shape.may_have_empty_columns
            && inputs.recipe.weights.is_none()
            && inputs.recipe.missing != Missing::Drop;
        let mut budget = reading.budget(pca);
        let copy = (!is_plain).then(|| CopyPlan::new(pca, reading, shape, &budget)).transpose()?;
        let copying = copy.as_ref().map_or(0, |copy| copy.bytes);
        let all_slabs =
            (order as f64 * shape.listed.map_or(8.0 * width as f64, |listed| 12.0 * listed + 8.0)) as u64;
        let is_held = shape.listed.is_some() || pca.max_passes == Some(1);
        let job = format!("this job, with its {width} features,");
        budget.require(&job, copying)?;
        let copy_peak = budget.peak(copying);
        budget.base += if is_held { all_slabs } else { 0 };

        let step =
            pca.runtime.block_rows.unwrap_or((SLAB_CELLS / order / SLAB_STEP).max(1) * SLAB_STEP).min(width);
        let is_large =
            (order * order) as f64 * width as f64 >= SINGLE_WORK || pca.runtime.block_rows.is_some();
        let is_single = shape.is_narrow && shape.listed.is_none() && is_large;
        let arithmetic = if is_single { Arithmetic::Single } else { Arithmetic::Double };
        let (state, slab) =
            (Moments::bytes_for(order, false), 28 * (order * step) as u64 / 2 + 64 * step as u64);
        let first = Demand {
            shared: state,
            reader: Default::default(),
            worker: slab + Engine::bytes_for(order, arithmetic, Missing::Error),
            result: state,
            results_per_task: 1,
            most_readers: most_readers(order, threads),
        };
        let rotating = 8 * (order * order) as u64 + Projection::bytes_for(order, order);
        let rotated = Demand {
            shared: first.shared + rotating,
            worker: first.worker + Projector::bytes_for(step, order, order),
            ..first
        };
        let count = if let Some(Keep::Count(count)) = pca.keep { count } else { order.min(width) };
        let mut gram = Self {
            plan: reading.plan(Method::Gram, arithmetic, shape, &budget),
            copy,
            shape,
            budget,
            step,
            is_single,
            all_slabs: if is_held { 0 } else { all_slabs },
            first,
            rotated,
        };

        let staffing = first.staff(&budget);
        // A share of the variance may be met by few components, so that is checked when it is known.
        let least = if matches!(pca.keep, Some(Keep::Share(_))) { 1 } else { count };
        let bytes = first
            .bytes(staffing)
            .max(solve::bytes_for(pca, order, pca.solver, state))
            .max(gram.loading(pca, least).1);
        budget.require(job, bytes)?;
        let optional = [
            solve::bytes_for(pca, order, Solver::Svd, state),
            gram.refining(pca),
            gram.refining(pca).max(gram.loading(pca, count).1) + gram.all_slabs,
            gram.loading(pca, count).1,
        ];
        let peak = optional.into_iter().filter(|&bytes| budget.holds(bytes)).fold(bytes, u64::max);
        gram.plan = Plan {
            block_rows: step,
            readers: staffing.readers,
            second_pass_possible: true,
            peak_bytes: budget.peak(peak).max(copy_peak),
            ..gram.plan
        };
        Ok(gram)
    }

    fn order(&self) -> usize {
        self.shape.rows.clamp(1, MOST_ROWS) as usize
    }

    fn refining(&self, pca: &Pca) -> u64 {
        let solving = solve::refining_bytes(pca, self.order());
        solving.max(self.rotated.bytes(self.rotated.staff(&self.budget)))
    }

    /// The staffing and the bytes of finding and storing `count` loadings.
    fn loading(&self, pca: &Pca, count: usize) -> (Staffing, u64) {
        let (order, components) = (self.order(), model_bytes(self.shape.width, count));
        let demand = Demand {
            shared: components / 2
                + 8 * (count * (order + 3 * count)) as u64
                + Projection::bytes_for(order, count),
            worker: self.first.worker + Projector::bytes_for(self.step, order, count),
            result: 8 * (self.step * count) as u64,
            most_readers: pca.runtime.threads(),
            ..self.first
        };
        let staffing = demand.staff(&self.budget);
        (staffing, demand.bytes(staffing).max(components + (10 << 20)))
    }

    pub fn run(
        mut self,
        pca: &Pca,
        inputs: &Inputs<'_>,
        reading: &Reading<'_>,
        copy: Option<&Copy>,
    ) -> Result<Found> {
        let (recipe, name) = (&inputs.recipe, inputs.data.name());
        let (slabs, weights) = Slabs::new(&reading.scan, copy, recipe, self.step)?;
        let order = weights.len();
        let centring = Centring::new(
            weights,
            recipe.weight_kind(),
            self.shape.is_narrow,
            recipe.missing,
            (pca.center, pca.standardize),
        );
        let with_omitted = |mut margins: Margins| {
            margins.missing.resize(self.shape.width, 0);
            copy.iter().for_each(|copy| margins.add_omitted(&copy.omitted));
            margins
        };
        check_enough(&with_omitted(centring.margins()), recipe, name.clone())?;
        // Sparse slabs keep their means, which lie along this direction.
        let uncentred = (slabs.is_sparse() && pca.center).then(|| centring.constant_direction());
        let mut sweeps = Sweeps { pca, reading, slabs, centring, order, uncentred, passes: 0 };
        if pca.max_passes == Some(1) {
            sweeps.slabs.keep();
        }

        let (products, margins) = sweeps.products(self.first.staff(&self.budget), self.is_single, None)?;
        let mut census = Census::new(pca, recipe, with_omitted(margins), 2.0 * f64::EPSILON, name)?;
        let (noise, shop) = (census.noise(pca.center), reading.workshop(pca, self.budget));
        let mut parts = sweeps.parts(products, &census, noise.floor());
        // The cells were rounded to float32 too, which the engine did not see.
        parts
            .rounding
            .iter_mut()
            .filter(|_| self.is_single)
            .for_each(|rounding| *rounding += f64::from(f32::EPSILON) / 8.0);
        sweeps.uncentred.iter().for_each(|direction| parts.project_out(direction));
        let covariance = Covariance::new(parts);
        let mut spectrum = shop.run(&census, order, |request| solve(&covariance, request))?;
        // Only the loadings will show which directions are rounding, so any that could be get a spare.
        let (keep, count) = (census.keep, spectrum.variances.len());
        let spare = noise.spare_directions(count, spectrum.variances[count - 1]).min(order - count);
        if spare > 0 && keep != Keep::Mle {
            census.keep = Keep::Count(count + spare);
            spectrum = shop.run(&census, order, |request| solve(&covariance, request))?;
        }

        let rest = self.refining(pca).max(self.loading(pca, spectrum.variances.len()).1);
        let has_room = self.budget.holds(rest + self.all_slabs);
        if !spectrum.accurate && (has_room || pca.max_passes.is_none_or(|most| most > 2)) {
            self.budget.require(
                "refining the Gram matrix, which exact variances call for on this data,",
                self.refining(pca),
            )?;
            if has_room {
                sweeps.slabs.keep();
                self.budget.base += self.all_slabs;
            }
            let rotation = shop.run(&census, order, |_| Rotation::new(&covariance))?;
            drop(covariance);
            let projection = sweeps.projection(order, |row, to| rotation.entry(row, to));
            let (products, _) =
                sweeps.products(self.rotated.staff(&self.budget), false, Some(&projection))?;
            drop(projection);
            let parts = sweeps.parts(products, &census, 0.0);
            spectrum = shop.run(&census, order, |request| rotation.solve(parts, request))?;
        } else {
            drop(covariance);
        }

        let count = spectrum.variances.len();
        let (staffing, bytes) = self.loading(pca, count);
        self.budget.require(format!("keeping {count} components of {} features", self.shape.width), bytes)?;
        // Dividing by the deviation keeps each loading in range.
        let factors: Vec<f64> = spectrum
            .variances
            .iter()
            .map(|&variance| if variance > 0.0 { 1.0 / variance.sqrt() } else { 0.0 })
            .collect();
        let projection =
            sweeps.projection(count, |row, to| spectrum.components[to * order + row] * factors[to]);
        spectrum.components = sweeps.loadings(staffing, &projection)?;
        shop.run(&census, order, |request| {
            spectrum.drop_rounding(&noise, keep);
            spectrum.orthonormalise(request.accuracy)
        })?;
        Ok(Found { census, spectrum, passes: sweeps.passes })
    }
}

/// The sweeps over the slabs.
struct Sweeps<'a> {
    pca: &'a Pca,
    reading: &'a Reading<'a>,
    slabs: Slabs<'a>,
    centring: Centring,
    order: usize,
    uncentred: Option<Vec<f64>>,
    /// Those that read a file.
    passes: u32,
}

#[derive(Default)]
struct Worker {
    reader: SlabReader,
    projector: Projector,
}

impl<'a> Sweeps<'a> {
    fn begin(&mut self, staffing: Staffing) -> Pass<'a> {
        self.passes += u32::from(self.passes == 0 || !self.slabs.are_in_memory());
        Pass::new(
            &self.pca.runtime,
            &self.reading.pool,
            &self.reading.scan,
            staffing,
            Stage::Pass(self.passes),
        )
        .of_parts(self.slabs.count() as u64)
    }

    /// The map by these vectors, which also takes off any means that the slabs still have.
    fn projection(&self, count: usize, entry: impl Fn(usize, usize) -> f64) -> Projection {
        let zeros = vec![0.0; self.order];
        let direction = self.uncentred.as_ref().unwrap_or(&zeros);
        let along: Vec<f64> =
            (0..count).map(|to| (0..self.order).map(|row| direction[row] * entry(row, to)).sum()).collect();
        Projection::new(InstructionSet::best(), &zeros, &vec![0.0; count], |row, to| {
            entry(row, to) - direction[row] * along[to]
        })
    }

    /// The sums of the transposed slabs, through `rotation` if there is one.
    fn products(
        &mut self,
        staffing: Staffing,
        single: bool,
        rotation: Option<&Projection>,
    ) -> Result<(Moments, Margins)> {
        let (pass, order, count) = (self.begin(staffing), self.order, self.slabs.count());
        let per_task = (fit_sizes(order, &self.pca.runtime).partition_rows as usize)
            .div_ceil(self.slabs.columns(0).len());
        let per_task = count.div_ceil(count.div_ceil(per_task).next_multiple_of(2));
        let tasks = (0..count).step_by(per_task).map(|first| Ok(first..count.min(first + per_task)));
        let worker = || {
            (
                Worker::default(),
                Engine::new(if single { Arithmetic::Single } else { Arithmetic::Double }, Missing::Error),
            )
        };
        let work = |(worker, engine): &mut (Worker, Engine), slabs: Range<usize>, hand: &mut Hand<'_, _>| {
            let (mut moments, mut margins) = (Moments::new(order), Margins::default());
            for index in slabs {
                engine.share_products(order >= SHARED_WIDTH && pass.has_idle_threads());
                let push = |slab: &Block<'_>| match rotation {
                    None => engine.push(&mut moments, slab),
                    Some(rotation) => engine.push(
                        &mut moments,
                        &Block::from_rows(worker.projector.project(rotation, slab)?.values, order),
                    ),
                };
                self.slabs
                    .read(index, &mut worker.reader, (&self.centring, single), &mut margins, push)?
                    .map_err(overflowed)?;
                hand.count_part(0)?;
            }
            hand.send((moments, margins))
        };
        let (mut total, mut margins) = (None, self.centring.margins());
        pass.run(tasks, worker, work, |(moments, more)| {
            match &mut total {
                Some(total) => Moments::merge(total, moments).expect("one pass has one width"),
                None => total = Some(moments),
            }
            margins.append(more);
            Ok(())
        })?;
        Ok((total.expect("there are columns"), margins))
    }

    /// The Gram matrix, from the moments of the transposed slabs. `noise` is that of any direction.
    fn parts(&self, products: Moments, census: &Census, noise: f64) -> Parts {
        let Summary { margins, correlations, rounding } = products.summarise(WeightKind::Counts);
        let mut parts = solve::parts(&margins, correlations, rounding, census.samples);
        parts.add_outer(
            &margins
                .mean
                .iter()
                .map(|mean| mean * (margins.weight / margins.divisor).sqrt())
                .collect::<Vec<_>>(),
        );
        parts.divide(&vec![1.0 / margins.divisor.sqrt(); self.order]);
        let varying = census
            .margins
            .deviations
            .iter()
            .filter(|&&deviation| deviation > 0.0 || !self.pca.center)
            .count();
        let rank_limit = varying.min(self.order - usize::from(self.pca.center)) as u64;
        // The solver adds its allowance for chance correlation, which `noise` already has.
        let resolution = (noise / (1.0 + self.order as f64 / margins.rows as f64)).sqrt();
        Parts {
            rank_limit,
            resolution: parts
                .deviations
                .iter()
                .map(|deviation| resolution.hypot(1e-15 * deviation))
                .collect(),
            ..parts
        }
    }

    /// The slabs times the vectors of `projection`, as one component after another.
    fn loadings(&mut self, staffing: Staffing, projection: &Projection) -> Result<Vec<f64>> {
        let (pass, count, width) =
            (self.begin(staffing), projection.outputs(), self.slabs.columns(self.slabs.count() - 1).end);
        let work = |Worker { reader, projector }: &mut Worker, index: usize, hand: &mut Hand<'_, _>| {
            let mut loadings = Vec::new();
            let project = |slab: &Block<'_>| {
                projector
                    .project(projection, slab)
                    .map(|projected| projected.values.widen_into(&mut loadings))
            };
            self.slabs
                .read(index, reader, (&self.centring, false), &mut Margins::default(), project)?
                .map_err(overflowed)?;
            hand.count_part(0)?;
            hand.send((index, loadings))
        };
        let mut components = vec![0.0; count * width];
        pass.run(
            (0..self.slabs.count()).map(Ok),
            Worker::default,
            work,
            |(index, loadings): (usize, Vec<f64>)| {
                for (block, left) in loadings.chunks(64 * count).zip(self.slabs.columns(index).step_by(64)) {
                    for (to, component) in components.chunks_exact_mut(width).enumerate() {
                        component[left..]
                            .iter_mut()
                            .zip(block.chunks_exact(count))
                            .for_each(|(entry, row)| *entry = row[to]);
                    }
                }
                Ok(())
            },
        )?;
        Ok(components)
    }
}

/// A slab has no bad cell but one that centring or scaling pushed out of range.
fn overflowed(_: eigenstream_moments::BadCell) -> Error {
    SolveError::OutOfRange.into()
}
