//! The passes of the Gram route, which go over the matrix a slab of columns at a time.

use std::ops::Range;
use std::sync::OnceLock;

use eigenstream_block::Block;
use eigenstream_moments::{
    Accumulator as Engine, Arithmetic, BadCell, ColumnStats, LinearMap, Missing, Moments, Rotator, Scaling,
    Slab,
};

use super::local::{LocalExecutor, SHARED_ORDER};
use super::slabs::Slabs;
use super::spill_file::SpillFile;
use crate::budget::PassLayout;
use crate::driver::TaskContext;
use crate::error::{Error, Result};
use crate::pass::GramSums;
use crate::preprocess::check_enough;
use crate::runtime::Stage;

/// One thread's buffers.
#[derive(Default)]
struct Worker {
    slab: Slab,
    rotator: Rotator,
}

impl LocalExecutor<'_> {
    /// Reads the weights and any sparse cells before the first such pass, and makes room to keep the slabs.
    pub(super) fn prepare_slabs(&mut self, scaling: &Scaling, layout: &PassLayout) -> Result<()> {
        if self.slabs.is_none() {
            let recipe = &self.inputs.recipe;
            let weights = self
                .spill
                .as_ref()
                .map_or(Ok(vec![1.0; self.profile.shape.rows as usize]), SpillFile::weights)?;
            let sparse = self
                .spill
                .as_ref()
                .filter(|spill| spill.is_sparse)
                .map(SpillFile::sparse_rows)
                .transpose()?;
            let types = (self.scan.epsilons(), self.profile.is_single_precision);
            let slabs = Slabs::new((recipe, scaling.clone()), weights, types, sparse, layout.sizes.step_rows);
            check_enough(&self.with_omitted(slabs.centring.stats()), recipe, self.inputs.data.name())?;
            self.slabs = Some(slabs);
        }
        if let Some(slabs) = self.slabs.as_mut().filter(|_| layout.keeps_slabs) {
            slabs.kept.resize_with(slabs.count(), OnceLock::new);
        }
        Ok(())
    }

    fn slabs(&self) -> &Slabs {
        self.slabs.as_ref().expect("they were prepared")
    }

    /// `stats` with the counts of the rows that spilling left out.
    fn with_omitted(&self, mut stats: ColumnStats) -> ColumnStats {
        stats.missing.resize(self.profile.shape.width, 0);
        if let Some(spill) = &self.spill {
            stats.add_omitted(&spill.omitted);
        }
        stats
    }

    /// Calls `visit` with a slab, prepared and transposed, and adds its columns to `stats`.
    fn read_slab(
        &self,
        index: usize,
        slab: &mut Slab,
        arithmetic: Arithmetic,
        stats: &mut ColumnStats,
        visit: impl FnOnce(&Block<'_>) -> Result<(), BadCell>,
    ) -> Result<()> {
        let read = |columns: Range<usize>, to: &mut Vec<f64>| match &self.spill {
            Some(spill) => spill.read_columns(columns, to),
            None => Ok(self.scan.stored.read_columns(columns, to)?),
        };
        // A spill file has been screened, so a bad cell is one of the input's own rows.
        let blame = |BadCell { row, column, fault }| {
            let (file, place) = self.scan.stored.locate(row as u64);
            let column = self.inputs.recipe.features.names[column.unwrap_or(0)].clone();
            Error::Cell { file: Some(file.into()), place, column, fault, cause: None }
        };
        self.slabs().visit(index, (slab, stats), arithmetic, read, visit)?.map_err(blame)
    }

    /// The sums of the transposed slabs, through `rotation` if there is one.
    pub(super) fn gram_sums(
        &self,
        rotation: Option<&LinearMap>,
        layout: &PassLayout,
        stage: Stage,
    ) -> Result<GramSums> {
        let (slabs, order, count) = (self.slabs(), self.slabs().order, self.slabs().count());
        let outputs = rotation.map_or(order, LinearMap::outputs);
        let (pass, rotation) =
            (self.pass(layout.threads, stage).of_parts(count as u64), rotation.map(|map| slabs.packed(map)));
        let per_task = (layout.sizes.partition_rows as usize).div_ceil(slabs.step);
        let per_task = count.div_ceil(count.div_ceil(per_task).next_multiple_of(2));
        let tasks = (0..count).step_by(per_task).map(|first| Ok(first..count.min(first + per_task)));
        let worker = || (Worker::default(), Engine::new(layout.arithmetic, Missing::Error));
        let work = |(Worker { slab, rotator }, engine): &mut (Worker, Engine),
                    indices: Range<usize>,
                    context: &mut TaskContext<'_, _>| {
            let (mut moments, mut stats) = (Moments::new(outputs), slabs.centring.stats());
            for index in indices {
                engine.share_products(order >= SHARED_ORDER && pass.has_idle_threads());
                self.read_slab(index, slab, layout.arithmetic, &mut stats, |block| match &rotation {
                    None => engine.push(&mut moments, block),
                    Some(rotation) => engine.push(&mut moments, &rotator.apply(rotation, block)?),
                })?;
                context.count_part(0)?;
            }
            context.send(GramSums { moments, stats, uncentred: slabs.uncentred.clone() })
        };
        let mut total = None::<GramSums>;
        pass.run(tasks, worker, work, |sums| match &mut total {
            Some(total) => total.merge(sums),
            None => {
                total = Some(sums);
                Ok(())
            }
        })?;
        let total = total.expect("there are columns");
        Ok(GramSums { stats: self.with_omitted(total.stats), ..total })
    }

    /// The slabs times the `vectors`, as one component after another.
    pub(super) fn loadings(
        &self,
        vectors: &LinearMap,
        layout: &PassLayout,
        stage: Stage,
    ) -> Result<Vec<f64>> {
        let (slabs, count, width) = (self.slabs(), vectors.outputs(), self.profile.shape.width);
        let (projection, mut components) = (slabs.packed(vectors), vec![0.0; count * width]);
        let work = |Worker { slab, rotator }: &mut Worker, index: usize, context: &mut TaskContext<'_, _>| {
            let mut loadings = Vec::new();
            self.read_slab(index, slab, layout.arithmetic, &mut ColumnStats::default(), |block| {
                let mapped = rotator.apply(&projection, block)?;
                for row in 0..mapped.rows() {
                    mapped.copy_row(row, &mut loadings);
                }
                Ok(())
            })?;
            context.count_part(0)?;
            context.send((index, loadings))
        };
        let transpose = |(index, loadings): (usize, Vec<f64>)| {
            slabs.transpose(index, &loadings, &mut components);
            Ok(())
        };
        let pass = self.pass(layout.threads, stage).of_parts(slabs.count() as u64);
        pass.run((0..slabs.count()).map(Ok), Worker::default, work, transpose)?;
        Ok(components)
    }
}
