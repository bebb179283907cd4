//! The least and the greatest value of some columns in each row group. They are read only for a filter.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type;
use parquet::file::metadata::{ParquetStatisticsPolicy, RowGroupMetaData};

use super::file::Parquet;
use super::footer::load_with;
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::table::Statistics;

impl Parquet {
    /// Those of the columns at `places`, none of which is nested.
    pub fn read_statistics(&self, places: &[usize]) -> Result<Vec<Statistics>, Problem> {
        let leaves: Vec<usize> = places.iter().map(|&place| self.footer.roots[place].chunks.start).collect();
        let metadata =
            load_with(&Arc::new(self.object.open()?), ParquetStatisticsPolicy::skip_except(&leaves))?;
        let groups = metadata.metadata().row_groups();
        let of_column = |(&place, &leaf): (&usize, &usize)| {
            let field = metadata.schema().field(self.footer.roots[place].index);
            let converter = StatisticsConverter::from_column_index(leaf, field, metadata.parquet_schema())?
                .with_missing_null_counts_as_zero(false);
            // Early writers compared all values as signed, and the orders of these other types are not ours.
            let is_unsound = |group: &RowGroupMetaData| {
                let chunk = group.column(leaf);
                let is_signed =
                    chunk.column_descr().sort_order().is_signed() && chunk.column_type() != Type::BYTE_ARRAY;
                matches!(chunk.column_type(), Type::INT96 | Type::FIXED_LEN_BYTE_ARRAY)
                    || chunk.statistics().is_some_and(|stated| stated.is_min_max_deprecated() && !is_signed)
            };
            let unsound = BooleanArray::from_iter(groups.iter().map(|group| Some(is_unsound(group))));
            let sound = |ends: ArrayRef| arrow_select::nullif::nullif(&ends, &unsound);
            Ok(Statistics {
                least: sound(converter.row_group_mins(groups)?)?,
                greatest: sound(converter.row_group_maxes(groups)?)?,
                has_nulls: converter
                    .row_group_null_counts(groups)?
                    .iter()
                    .map(|count| count != Some(0))
                    .collect(),
            })
        };
        catch_panic(|| places.iter().zip(&leaves).map(of_column).collect())
    }
}
