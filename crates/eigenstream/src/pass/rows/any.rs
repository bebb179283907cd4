//! The list of all folds over rows. A line in it gives a fold to groups, the cache and clusters.

use eigenstream_block::Block;
use eigenstream_moments::{CompactRows, Omitted};
use serde::{Deserialize, Serialize};

use super::calibration::{CalibrationFold, CalibrationRequest, ScoredRows};
use super::calls::{CallsFold, CallsRequest, GatheredCalls};
use super::column_measures::{MeasuresFold, MeasuresRequest};
use super::covariates::{CovariatesFold, CovariatesRequest, SummedCovariates};
use super::empty_columns::{EmptyColumns, EmptyColumnsFold, EmptyColumnsRequest};
use super::expected_moments::{ExpectedMomentsFold, ExpectedMomentsRequest, ExpectedSums};
use super::expected_products::{ExpectedProductsFold, ExpectedProductsRequest, ExpectedScatter};
use super::first_rows::{FirstRows, FirstRowsFold, FirstRowsRequest};
use super::pieces::{Pieces, PiecesFold, PiecesRequest};
use super::products::{ProductsFold, ProductsRequest, ScatterProducts};
use super::row_totals::{RowTotals, RowTotalsFold, RowTotalsRequest};
use super::sample::{Draw, SampleFold, SampleRequest};
use super::sampled_rows::{SampledRows, SampledRowsFold, SampledRowsRequest};
use super::shape::{Shape, ShapeFold, ShapeRequest};
use super::sums::{SumsFold, SumsRequest};
use super::tallies::{TalliesFold, TalliesRequest};
use crate::budget::FoldBytes;
use crate::error::{Error, Result, unasked};
use crate::pass::fold::{Cut, Fold, FoldInput};
use crate::preprocess::MeasuredColumns;
use crate::preprocess::Tallies;
use crate::state::Sums;

/// Makes an enum each of the requests, the folds and the states, and forwards every method to the variant.
///
/// A fold needs `new(&request, &input)`. A state needs `merge(later)`, since a cluster merges without a fold.
macro_rules! folds {
    ($($name:ident: $request:ty => $fold:ident => $state:ty,)*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum RowRequest { $($name($request),)* }

        pub(crate) enum AnyFold<'a> { $($name(Box<$fold<'a>>),)* }

        /// The state of any fold over rows.
        #[derive(Debug, Serialize, Deserialize)]
        #[allow(private_interfaces)]
        pub enum RowState { $($name(Box<$state>),)* }

        /// A worker for each kind of fold, since groups may ask for different ones in one pass.
        #[derive(Default)]
        #[allow(non_snake_case)]
        pub(crate) struct AnyWorker { $($name: <$fold<'static> as Fold>::Worker,)* }

        $(
            impl From<$request> for RowRequest {
                fn from(request: $request) -> Self {
                    Self::$name(request)
                }
            }

            impl TryFrom<RowState> for $state {
                type Error = Error;

                fn try_from(state: RowState) -> Result<Self> {
                    if let RowState::$name(state) = state { Ok(*state) } else { Err(unasked()) }
                }
            }
        )*

        impl RowRequest {
            pub fn fold<'a>(&'a self, input: &'a FoldInput) -> AnyFold<'a> {
                match self { $(Self::$name(request) => AnyFold::$name($fold::new(request, input).into()),)* }
            }
        }

        impl RowState {
            pub(crate) fn merge(&mut self, later: Self) -> Result<()> {
                match (self, later) {
                    $((Self::$name(earlier), Self::$name(later)) => earlier.merge(*later),)*
                    _ => Err(unasked()),
                }
            }
        }

        impl Fold for AnyFold<'_> {
            type State = RowState;
            type Worker = AnyWorker;

            fn start(&self) -> RowState {
                match self { $(Self::$name(fold) => RowState::$name(fold.start().into()),)* }
            }

            fn add(&self, worker: &mut AnyWorker, state: &mut RowState, block: &Block<'_>) -> Result<()> {
                match (self, state) {
                    $((Self::$name(fold), RowState::$name(state)) => fold.add(&mut worker.$name, state, block),)*
                    _ => Err(unasked()),
                }
            }

            fn merge(&self, earlier: &mut RowState, later: RowState) -> Result<()> {
                match (self, earlier, later) {
                    $((Self::$name(fold), RowState::$name(earlier), RowState::$name(later)) => fold.merge(earlier, *later),)*
                    _ => Err(unasked()),
                }
            }

            fn footprint(&self) -> FoldBytes {
                match self { $(Self::$name(fold) => fold.footprint(),)* }
            }

            fn cut(&self) -> Cut {
                match self { $(Self::$name(fold) => fold.cut(),)* }
            }

            fn flush(&self, worker: &mut AnyWorker, state: &mut RowState) -> Result<()> {
                match (self, state) {
                    $((Self::$name(fold), RowState::$name(state)) => fold.flush(&mut worker.$name, state),)*
                    _ => Err(unasked()),
                }
            }

            fn is_finished(&self, state: &RowState) -> bool {
                match (self, state) {
                    $((Self::$name(fold), RowState::$name(state)) => fold.is_finished(state),)*
                    _ => false,
                }
            }

            fn is_whole(&self, state: &RowState) -> bool {
                match (self, state) {
                    $((Self::$name(fold), RowState::$name(state)) => fold.is_whole(state),)*
                    _ => false,
                }
            }

            fn allow_helpers(&self, worker: &mut AnyWorker, are_idle: bool) {
                match self { $(Self::$name(fold) => fold.allow_helpers(&mut worker.$name, are_idle),)* }
            }

            fn add_compact(
                &self,
                worker: &mut AnyWorker,
                state: &mut RowState,
                rows: (CompactRows<'_>, usize),
                weights: Option<&[f64]>,
            ) -> Result<()> {
                match (self, state) {
                    $((Self::$name(fold), RowState::$name(state)) => fold.add_compact(&mut worker.$name, state, rows, weights),)*
                    _ => Err(unasked()),
                }
            }

            fn add_omitted(&self, state: &mut RowState, omitted: &Omitted) {
                match (self, state) {
                    $((Self::$name(fold), RowState::$name(state)) => fold.add_omitted(state, omitted),)*
                    _ => {}
                }
            }
        }
    };
}

folds! {
    Calibration: CalibrationRequest => CalibrationFold => ScoredRows,
    Calls: CallsRequest => CallsFold => GatheredCalls,
    Covariates: CovariatesRequest => CovariatesFold => SummedCovariates,
    EmptyColumns: EmptyColumnsRequest => EmptyColumnsFold => EmptyColumns,
    ExpectedMoments: ExpectedMomentsRequest => ExpectedMomentsFold => ExpectedSums,
    ExpectedProducts: ExpectedProductsRequest => ExpectedProductsFold => ExpectedScatter,
    FirstRows: FirstRowsRequest => FirstRowsFold => FirstRows,
    Measures: MeasuresRequest => MeasuresFold => MeasuredColumns,
    Pieces: PiecesRequest => PiecesFold => Pieces,
    Products: ProductsRequest => ProductsFold => ScatterProducts,
    RowTotals: RowTotalsRequest => RowTotalsFold => RowTotals,
    Sample: SampleRequest => SampleFold => Draw,
    SampledRows: SampledRowsRequest => SampledRowsFold => SampledRows,
    Shape: ShapeRequest => ShapeFold => Shape,
    Sums: SumsRequest => SumsFold => Sums,
    Tallies: TalliesRequest => TalliesFold => Tallies,
    Together: TogetherRequest => TogetherFold => StatesTogether,
}

/// Several requests of the same rows, which share one pass.
#[derive(Serialize, Deserialize)]
pub(crate) struct TogetherRequest(pub Vec<RowRequest>);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StatesTogether(pub Vec<RowState>);

impl StatesTogether {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.0.iter_mut().zip(later.0).try_for_each(|(ours, theirs)| ours.merge(theirs))
    }
}

/// The first of its folds decides the cut.
pub(crate) struct TogetherFold<'a>(Vec<AnyFold<'a>>);

impl<'a> TogetherFold<'a> {
    fn new(request: &'a TogetherRequest, input: &'a FoldInput) -> Self {
        Self(request.0.iter().map(|request| request.fold(input)).collect())
    }
}

impl Fold for TogetherFold<'_> {
    type State = StatesTogether;
    type Worker = Vec<AnyWorker>;

    fn start(&self) -> StatesTogether {
        StatesTogether(self.0.iter().map(Fold::start).collect())
    }

    fn add(
        &self,
        workers: &mut Vec<AnyWorker>,
        states: &mut StatesTogether,
        block: &Block<'_>,
    ) -> Result<()> {
        workers.resize_with(self.0.len(), AnyWorker::default);
        self.0
            .iter()
            .zip(workers)
            .zip(&mut states.0)
            .try_for_each(|((fold, worker), state)| fold.add(worker, state, block))
    }

    fn flush(&self, workers: &mut Vec<AnyWorker>, states: &mut StatesTogether) -> Result<()> {
        self.0
            .iter()
            .zip(workers)
            .zip(&mut states.0)
            .try_for_each(|((fold, worker), state)| fold.flush(worker, state))
    }

    fn merge(&self, earlier: &mut StatesTogether, later: StatesTogether) -> Result<()> {
        self.0
            .iter()
            .zip(&mut earlier.0)
            .zip(later.0)
            .try_for_each(|((fold, ours), theirs)| fold.merge(ours, theirs))
    }

    fn footprint(&self) -> FoldBytes {
        let add = |all: FoldBytes, own: FoldBytes| FoldBytes {
            shared: all.shared + own.shared,
            worker: all.worker + own.worker,
            state: all.state + own.state,
            block_copies: all.block_copies.max(own.block_copies),
            ..all
        };
        self.0.iter().map(Fold::footprint).reduce(add).unwrap_or_default()
    }

    fn cut(&self) -> Cut {
        Cut { state_bytes: self.footprint().state, ..self.0[0].cut() }
    }
}
