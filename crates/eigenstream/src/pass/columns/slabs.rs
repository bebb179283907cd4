//! Reading slabs, and making each ready for a fold.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::{
    Arithmetic, BadCell, Centring, ColumnStats, LinearMap, Missing, Omitted, PackedMap, Scaling, Slab,
};
use eigenstream_reader::{Sizes, lock};
use eigenstream_solver::SolveError;

use crate::error::{Error, Result};
use crate::pass::fold::{Cut, Reading};
use crate::preprocess::{Recipe, check_enough};

/// Dense rows of which some columns can be read without the others.
pub(crate) trait ColumnSource: Sync {
    /// Appends these `columns` of each row in turn.
    fn read_columns(&self, columns: Range<usize>, to: &mut Vec<f64>) -> Result<()>;

    /// The error for a `bad` cell. Rows that have been screened have none.
    fn blame(&self, bad: BadCell) -> Error {
        unreachable!("screening has missed {bad}")
    }
}

/// What has to be in memory before the first slab is read.
pub(crate) struct SlabContents {
    /// The weight of each row.
    pub weights: Vec<f64>,
    /// All the cells, if they are sparse.
    pub sparse: Option<SparseRows>,
    /// The epsilon of the type of each column.
    pub epsilons: Vec<f64>,
    pub is_single_precision: bool,
    /// The rows that screening has left out.
    pub omitted: Omitted,
}

/// How the slabs are cut and prepared, and what is held of them in memory.
pub(crate) struct Slabs {
    centring: Centring,
    /// The number of rows.
    pub order: usize,
    /// The columns of a slab.
    pub step: usize,
    /// Sparse slabs keep their means, which lie along this unit vector.
    pub uncentred: Option<Vec<f64>>,
    epsilons: Vec<f64>,
    sparse: Option<SparseRows>,
    omitted: Omitted,
    keeps_gaps: bool,
    /// A place for each dense slab, once they are to stay in memory.
    kept: Vec<OnceLock<Vec<f64>>>,
}

/// The buffers of one slab of `step` columns and `order` rows.
pub(super) fn slab_bytes(order: usize, step: usize) -> u64 {
    (14 * order * step + 64 * step) as u64
}

/// A prepared slab has no bad cell but one that centring or scaling has pushed out of range.
pub(super) fn out_of_range(_: BadCell) -> Error {
    SolveError::OutOfRange.into()
}

impl Slabs {
    /// Slabs of `step` columns. It fails if the rows of this `input` are too few for a fit.
    pub fn new(
        contents: SlabContents,
        recipe: &Recipe,
        scaling: Scaling,
        step: usize,
        input: Option<String>,
    ) -> Result<Self> {
        let SlabContents { weights, sparse, epsilons, is_single_precision, omitted } = contents;
        let order = weights.len();
        let keeps_means = sparse.is_some() && scaling.center;
        let centring =
            Centring::new(weights, recipe.weight_kind(), is_single_precision, recipe.missing, scaling);
        let uncentred = keeps_means.then(|| centring.constant_direction());
        let keeps_gaps = recipe.missing.keeps_gaps();
        let slabs = Self {
            centring,
            order,
            step,
            uncentred,
            epsilons,
            sparse,
            omitted,
            keeps_gaps,
            kept: Vec::new(),
        };
        check_enough(&slabs.with_omitted(slabs.centring.stats()), recipe, input)?;
        Ok(slabs)
    }

    /// Lets each dense slab stay in memory once it has been read.
    pub fn keep_in_memory(&mut self) {
        self.kept.resize_with(self.count(), OnceLock::new);
    }

    pub fn width(&self) -> usize {
        self.epsilons.len()
    }

    pub fn count(&self) -> usize {
        self.width().div_ceil(self.step)
    }

    fn with_omitted(&self, mut stats: ColumnStats) -> ColumnStats {
        stats.missing.resize(self.width(), 0);
        stats.add_omitted(&self.omitted);
        stats
    }

    /// The cut into tasks of about so many `columns`, whose states take these bytes.
    pub(super) fn cut(&self, columns: u64, state_bytes: u64) -> Cut {
        let sizes = Sizes { step_rows: self.step, max_block_rows: self.step, partition_rows: columns };
        Cut::new(sizes, state_bytes, Reading::Whole)
    }

    /// `map` for the kernels, so that it also takes off any means that the slabs still have.
    pub(super) fn packed(&self, map: &LinearMap) -> PackedMap {
        match &self.uncentred {
            Some(direction) => map.without(direction).packed(Missing::Error),
            None => map.packed(Missing::Error),
        }
    }
}

/// One pass over the slabs, which measures their columns on the way.
pub(crate) struct SlabReader<'a> {
    slabs: &'a Slabs,
    source: &'a dyn ColumnSource,
    arithmetic: Arithmetic,
    stats: Vec<OnceLock<ColumnStats>>,
    gaps_by_row: Mutex<Vec<u32>>,
}

impl<'a> SlabReader<'a> {
    pub(super) fn new(slabs: &'a Slabs, source: &'a dyn ColumnSource, arithmetic: Arithmetic) -> Self {
        let gaps_by_row = match &slabs.sparse {
            _ if !slabs.keeps_gaps => Vec::new(),
            Some(rows) => rows.block(slabs.width(), NumberType::F64).count_gaps(),
            None => vec![0; slabs.order],
        };
        Self {
            slabs,
            source,
            arithmetic,
            stats: vec![OnceLock::new(); slabs.count()],
            gaps_by_row: gaps_by_row.into(),
        }
    }

    pub fn count(&self) -> usize {
        self.slabs.count()
    }

    /// Calls `visit` with the slab at an `index`, prepared and transposed in the buffers of `slab`.
    pub fn read(
        &self,
        index: usize,
        slab: &mut Slab,
        visit: impl FnOnce(&Block<'_>) -> Result<()>,
    ) -> Result<()> {
        let Slabs { centring, step, sparse, kept, .. } = self.slabs;
        let width = self.slabs.width();
        let columns = index * step..width.min((index + 1) * step);
        let epsilons = &self.slabs.epsilons[columns.clone()];
        let mut stats = centring.stats();
        if let Some(Layout::Sparse(cells)) =
            sparse.as_ref().map(|rows| rows.block(width, NumberType::F64).layout())
        {
            visit(&slab.sparse(centring, cells, columns.start, epsilons, &mut stats))?;
        } else {
            slab.cells.clear();
            match kept.get(index).and_then(OnceLock::get) {
                Some(cells) => slab.cells.extend_from_slice(cells),
                None => self.source.read_columns(columns.clone(), &mut slab.cells)?,
            }
            if let Some(place) = kept.get(index) {
                place.get_or_init(|| slab.cells.clone());
            }
            if self.slabs.keeps_gaps {
                let counts = Block::from_rows(Values::of(&slab.cells), columns.len()).count_gaps();
                lock(&self.gaps_by_row).iter_mut().zip(counts).for_each(|(all, more)| *all += more);
            }
            let is_single = self.arithmetic == Arithmetic::Single;
            slab.dense(centring, columns.start, epsilons, is_single, &mut stats, visit)
                .map_err(|bad| self.source.blame(bad.beyond(columns.start)))??;
        }
        self.stats[index].get_or_init(|| stats);
        Ok(())
    }

    /// The statistics of all columns and the gaps of each row, once every slab has been read.
    pub(super) fn finish(self) -> (ColumnStats, Vec<u32>) {
        let mut all = self.slabs.centring.stats();
        all.reserve(self.slabs.width());
        for stats in self.stats {
            all.append(stats.into_inner().expect("every slab was read"));
        }
        (self.slabs.with_omitted(all), std::mem::take(&mut lock(&self.gaps_by_row)))
    }
}
