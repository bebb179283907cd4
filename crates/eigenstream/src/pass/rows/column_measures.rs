//! The sums of each column alone, from which features are chosen and values are clipped.

use eigenstream_block::Block;
use eigenstream_moments::{ColumnMeasures, Measurer, Omitted};
use eigenstream_reader::Logged;
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput};
use crate::preprocess::{
    Given, MeasuredColumns, Measuring, Preparer, PreparerBuffers, Recipe, RowBuffers, RowPipeline,
    undo_logarithm,
};

/// Features are chosen by their values before any logarithm, and clipped after it. So one pass may measure both.
#[derive(Serialize, Deserialize)]
pub(crate) struct MeasuresRequest {
    /// The base of the logarithms that the file holds, if they are to be undone.
    stored_base: Option<f64>,
    /// Whether the logarithms are measured too, and whether they have to be taken first.
    measures_logarithms: bool,
    takes_logarithms: bool,
}

impl MeasuresRequest {
    /// The request for the steps that are `asked` of rows with this `recipe`, and the recipe to read them by.
    pub fn new(asked: Measuring, recipe: &Recipe) -> (Self, Recipe) {
        let mut recipe = recipe.clone();
        let chooses = asked.top_variable.is_some();
        let defers_logarithm = chooses && std::mem::take(&mut recipe.pipeline.log1p);
        let stored_base = match recipe.meaning.logged {
            Some(Logged::Base(base)) if chooses => Some(base),
            _ => None,
        };
        let measures_logarithms = asked.clip.is_some() && (defers_logarithm || stored_base.is_some());
        (
            Self {
                stored_base,
                measures_logarithms,
                takes_logarithms: measures_logarithms && defers_logarithm,
            },
            recipe,
        )
    }
}

pub(crate) struct MeasuresFold<'a> {
    request: &'a MeasuresRequest,
    input: &'a FoldInput,
    logarithm: Option<Preparer>,
}

#[derive(Default)]
pub(crate) struct MeasuresWorker {
    first: Option<Measurer>,
    logarithms: Option<Measurer>,
    for_logarithms: PreparerBuffers,
    for_counts: RowBuffers,
}

impl<'a> MeasuresFold<'a> {
    pub fn new(request: &'a MeasuresRequest, input: &'a FoldInput) -> Self {
        let Recipe { features, missing, .. } = &*input.recipe;
        let logarithm = request.takes_logarithms.then(|| {
            let pipeline = RowPipeline { log1p: true, ..RowPipeline::default() };
            Preparer::new(&pipeline, features, *missing, Given::Needed).expect("it chooses no features")
        });
        Self { request, input, logarithm }
    }

    fn measure(&self, measurer: &mut Option<Measurer>, block: &Block<'_>) -> Result<()> {
        measurer
            .get_or_insert_with(|| Measurer::new(self.input.width(), self.input.recipe.missing))
            .push(block);
        Ok(())
    }
}

impl Fold for MeasuresFold<'_> {
    type State = MeasuredColumns;
    type Worker = MeasuresWorker;

    fn start(&self) -> MeasuredColumns {
        let width = self.input.width();
        MeasuredColumns {
            first: ColumnMeasures::new(width),
            logarithms: self.request.measures_logarithms.then(|| ColumnMeasures::new(width)),
            omitted: Omitted::default(),
            epsilons: self.input.epsilons.to_vec(),
        }
    }

    fn add(
        &self,
        worker: &mut MeasuresWorker,
        columns: &mut MeasuredColumns,
        block: &Block<'_>,
    ) -> Result<()> {
        self.input.screen(block, &mut columns.omitted, |kept| {
            match self.request.stored_base {
                Some(base) => {
                    self.measure(&mut worker.first, &undo_logarithm(kept, base, &mut worker.for_counts)?)?
                }
                None => self.measure(&mut worker.first, kept)?,
            }
            match &self.logarithm {
                Some(logarithm) => logarithm.apply(kept, &mut worker.for_logarithms, |logged| {
                    self.measure(&mut worker.logarithms, logged)
                }),
                None if self.request.measures_logarithms => self.measure(&mut worker.logarithms, kept),
                None => Ok(()),
            }
        })
    }

    fn flush(&self, worker: &mut MeasuresWorker, columns: &mut MeasuredColumns) -> Result<()> {
        if let Some(measurer) = worker.first.take() {
            columns.first.merge(&measurer.finish());
        }
        if let Some((measurer, logarithms)) = worker.logarithms.take().zip(columns.logarithms.as_mut()) {
            logarithms.merge(&measurer.finish());
        }
        Ok(())
    }

    fn merge(&self, earlier: &mut MeasuredColumns, later: MeasuredColumns) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        let width = self.input.width();
        FoldBytes {
            // Choosing among the features takes a few copies of their names and statistics.
            shared: 400 * width as u64,
            worker: 2 * Measurer::bytes_for(width),
            block_copies: 3,
            state: 2 * ColumnMeasures::bytes_for(width) + 8 * width as u64,
            ..FoldBytes::default()
        }
    }

    fn cut(&self) -> Cut {
        Cut::of_column_sums(self.input, self.footprint().state)
    }
}
