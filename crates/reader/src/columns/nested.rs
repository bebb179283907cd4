//! The leaves of nested Arrow types, numbered in the order in which Parquet stores them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

/// `schema` with each leaf for which `change` gives a new field replaced.
pub(crate) fn map_leaves(
    schema: &Schema,
    mut change: impl FnMut(usize, &FieldRef) -> Option<Field>,
) -> Schema {
    let mut leaves = 0;
    let fields: Fields =
        schema.fields().iter().map(|field| map_field(field, &mut leaves, &mut change)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

fn map_field(
    field: &FieldRef,
    leaves: &mut usize,
    change: &mut dyn FnMut(usize, &FieldRef) -> Option<Field>,
) -> FieldRef {
    let mut map = |child: &FieldRef| map_field(child, leaves, change);
    let data_type = match field.data_type() {
        DataType::Struct(children) if !children.is_empty() => {
            DataType::Struct(children.iter().map(map).collect())
        }
        DataType::List(item) => DataType::List(map(item)),
        DataType::LargeList(item) => DataType::LargeList(map(item)),
        DataType::ListView(item) => DataType::ListView(map(item)),
        DataType::LargeListView(item) => DataType::LargeListView(map(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(map(item), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(map(entries), *is_sorted),
        DataType::RunEndEncoded(ends, values) => DataType::RunEndEncoded(map(ends), map(values)),
        DataType::Union(children, mode) => {
            DataType::Union(children.iter().map(|(id, child)| (id, map(child))).collect(), *mode)
        }
        _ => {
            *leaves += 1;
            return change(*leaves - 1, field).map_or_else(|| field.clone(), Arc::new);
        }
    };
    Arc::new((**field).clone().with_data_type(data_type))
}
