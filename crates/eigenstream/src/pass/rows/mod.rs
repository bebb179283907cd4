//! The folds over rows, one in each file. `any` lists them, so that a request can name one.

mod any;
mod calibration;
mod calls;
mod column_measures;
mod covariates;
mod empty_columns;
mod expected_moments;
mod expected_products;
mod first_rows;
mod pieces;
mod products;
mod row_buffer;
mod row_totals;
mod sample;
mod sampled_rows;
mod shape;

mod sums;
mod tallies;

pub use self::any::RowState;
pub(crate) use self::any::{AnyFold, AnyWorker, RowRequest, StatesTogether, TogetherRequest};
pub(crate) use self::calibration::{CalibrationRequest, ScoredRows, calibration_needs};
pub(crate) use self::calls::{CallsRequest, GatheredCalls};
pub(crate) use self::column_measures::MeasuresRequest;
pub(crate) use self::covariates::{CovariatesRequest, SummedCovariates};
pub(crate) use self::empty_columns::{EMPTY_COLUMNS_NOTE, EmptyColumns, EmptyColumnsRequest};
pub(crate) use self::expected_moments::{ExpectedMomentsRequest, ExpectedSums, expected_moments_needs};
pub(crate) use self::expected_products::{ExpectedProductsRequest, ExpectedScatter, expected_products_needs};
pub(crate) use self::first_rows::{FirstRows, FirstRowsRequest};
pub(crate) use self::pieces::{Piece, Pieces, PiecesRequest};
pub(crate) use self::products::{ProductsRequest, ScatterProducts, products_footprint, products_sizes};
pub(crate) use self::row_totals::{Median, RowTotals, RowTotalsRequest};
pub(crate) use self::sample::{Draw, SampleRequest};
pub(crate) use self::sampled_rows::{SampledRows, SampledRowsRequest};
pub(crate) use self::shape::{Shape, ShapeRequest};
pub(crate) use self::sums::{SumsFold, SumsRequest, sums_cut, sums_footprint};
pub(crate) use self::tallies::TalliesRequest;
