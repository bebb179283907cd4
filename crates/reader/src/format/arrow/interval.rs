//! The mark by which a column of Parquet's intervals keeps its type on the way through Arrow.

use arrow_schema::Field;

/// The key and the value in the metadata of a field that holds intervals.
pub(crate) const INTERVAL: (&str, &str) = ("parquet.converted_type", "INTERVAL");

/// Whether `field` holds Parquet's intervals: months, days and milliseconds, as 32-bit numbers.
pub fn is_parquet_interval(field: &Field) -> bool {
    field.metadata().get(INTERVAL.0).is_some_and(|value| value == INTERVAL.1)
}
