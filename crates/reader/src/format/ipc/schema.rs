//! The schemas of Arrow messages, which Parquet files embed too.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};

use crate::columns::map_leaves;
use crate::error::Problem;

/// Polars writes 128-bit integers, which Arrow does not define. This type has the same bytes.
pub(crate) const INT128: DataType = DataType::Decimal128(38, 0);

/// Notes the leaves below `field` that are 128-bit integers: their number, and where their width is stored.
fn find_int128(field: arrow_ipc::Field<'_>, leaves: &mut usize, found: &mut Vec<(usize, usize)>) {
    let children = field.children().filter(|children| !children.is_empty() && field.dictionary().is_none());
    if let Some(children) = children {
        for child in children {
            find_int128(child, leaves, found);
        }
        return;
    }
    if let Some(int) = field.type_as_int().filter(|int| int.bitWidth() == 128 && int.is_signed()) {
        found.push((
            *leaves,
            int._tab.loc() + usize::from(int._tab.vtable().get(arrow_ipc::Int::VT_BITWIDTH)),
        ));
    }
    *leaves += 1;
}

/// The schema that `locate` finds in the flatbuffer `bytes`, and the numbers of its leaves that were
/// 128-bit integers.
pub(crate) fn parse(
    bytes: &[u8],
    locate: impl for<'a> Fn(&'a [u8]) -> Option<arrow_ipc::Schema<'a>>,
) -> Result<(Schema, HashSet<usize>), Problem> {
    let absent = || Problem::damaged("it has no schema");
    let stored = locate(bytes).ok_or_else(absent)?;
    if !stored.endianness().equals_to_target_endianness() {
        return Err(Problem::Unsupported("big-endian Arrow data is not supported".into()));
    }
    let mut leaves = 0;
    let mut found = Vec::new();
    let mut patched = bytes.to_vec();
    for field in stored.fields().into_iter().flatten() {
        find_int128(field, &mut leaves, &mut found);
    }
    // The library converts the whole schema or nothing, so these pass through it as 64-bit integers.
    for &(_, place) in &found {
        patched[place..place + 4].copy_from_slice(&64_i32.to_le_bytes());
    }
    let schema =
        arrow_ipc::convert::try_fb_to_schema(locate(&patched).ok_or_else(absent)?).map_err(|error| {
            Problem::Unsupported(format!(
                "a column has a type that is not read ({error}); cast it to a type that Arrow defines"
            ))
        })?;
    let wide: HashSet<usize> = found.into_iter().map(|(leaf, _)| leaf).collect();
    let widen = |leaf: usize, field: &Arc<Field>| {
        wide.contains(&leaf).then(|| (**field).clone().with_data_type(INT128))
    };
    Ok((map_leaves(&schema, widen), wide))
}

/// The schema in the flatbuffer of a message.
pub(crate) fn in_message(bytes: &[u8]) -> Option<arrow_ipc::Schema<'_>> {
    arrow_ipc::root_as_message(bytes).ok()?.header_as_schema()
}
