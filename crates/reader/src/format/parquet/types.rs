//! The Parquet types that the parquet crate would change on their way to Arrow, and how they are kept.
//!
//! - INT96 timestamps would become nanoseconds, which end in the year 2262 and which Spark can't read.
//! - Intervals would lose their months, so they travel as their twelve bytes.
//! - Polars' 128-bit integers would make the whole file unreadable, so they are read as decimals.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{ArrowError, DataType, FieldRef, Schema, TimeUnit};
use base64::Engine;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use parquet::schema::types::{PrimitiveTypeBuilder, SchemaDescriptor, Type, TypePtr};

use crate::columns::map_leaves;
use crate::error::Problem;
use crate::format::arrow::{INTERVAL, is_parquet_interval};
use crate::format::ipc::schema;

/// The key under which the mended footer lists the leaves that are 128-bit integers.
const INT128_LEAVES: &str = "int128_leaves";

/// The Parquet schema in which columns of `schema` have the types that they were read from.
pub fn parquet_schema_of(schema: &Schema) -> Result<SchemaDescriptor, ParquetError> {
    let mut intervals = HashSet::new();
    map_leaves(schema, |leaf, field| {
        intervals.extend(is_parquet_interval(field).then_some(leaf));
        None
    });
    let plain = ArrowSchemaConverter::new().convert(schema)?;
    annotated(&plain, |leaf| intervals.contains(&leaf).then_some(ConvertedType::INTERVAL))
}

/// `schema` in which each leaf of fixed length for which `annotation` gives a type has that one.
fn annotated(
    schema: &SchemaDescriptor,
    annotation: impl Fn(usize) -> Option<ConvertedType>,
) -> Result<SchemaDescriptor, ParquetError> {
    fn rebuild(
        node: &TypePtr,
        leaves: &mut usize,
        annotation: &dyn Fn(usize) -> Option<ConvertedType>,
    ) -> Result<TypePtr, ParquetError> {
        let (info, length) = match &**node {
            Type::GroupType { basic_info, fields } => {
                let fields = fields
                    .iter()
                    .map(|field| rebuild(field, leaves, annotation))
                    .collect::<Result<_, _>>()?;
                return Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }));
            }
            Type::PrimitiveType { basic_info, type_length, .. } => (basic_info, *type_length),
        };
        *leaves += 1;
        let Some(converted) = annotation(*leaves - 1) else { return Ok(node.clone()) };
        let mut leaf = PrimitiveTypeBuilder::new(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
            .with_repetition(info.repetition())
            .with_length(length)
            .with_converted_type(converted);
        if converted == ConvertedType::DECIMAL {
            leaf = leaf.with_precision(38).with_scale(0);
        }
        Ok(Arc::new(leaf.build()?))
    }
    Ok(SchemaDescriptor::new(rebuild(&schema.root_schema_ptr(), &mut 0, &annotation)?))
}

/// The Arrow schema that the writer left in the file, and its leaves that are 128-bit integers.
fn embedded_schema(file: &FileMetaData) -> Option<(Schema, HashSet<usize>)> {
    let pair = file.key_value_metadata()?.iter().find(|pair| pair.key == ARROW_SCHEMA_META_KEY)?;
    let framed = base64::prelude::BASE64_STANDARD.decode(pair.value.as_ref()?).ok()?;
    schema::parse(framed.get(8..)?, schema::in_message).ok()
}

/// The footer as the Arrow reader should see it.
pub(super) fn for_arrow(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata, Problem> {
    let file = metadata.file_metadata().clone();
    let leaves = file.schema_descr().columns();
    let is_interval = |leaf: usize| leaves[leaf].converted_type() == ConvertedType::INTERVAL;
    let is_int96 = |leaf: usize| leaves[leaf].physical_type() == Physical::INT96;
    if !leaves
        .iter()
        .any(|leaf| matches!(leaf.physical_type(), Physical::INT96 | Physical::FIXED_LEN_BYTE_ARRAY))
    {
        return Ok(ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new())?);
    }

    let embedded = embedded_schema(&file);
    let mut pairs = file.key_value_metadata().cloned();
    let is_int128 = |leaf: usize| embedded.as_ref().is_some_and(|(_, wide)| wide.contains(&leaf));
    if let Some((schema, wide)) = embedded.as_ref().filter(|(_, wide)| !wide.is_empty()) {
        for pair in pairs.iter_mut().flatten().filter(|pair| pair.key == ARROW_SCHEMA_META_KEY) {
            pair.value = Some(encode_arrow_schema(schema));
        }
        let leaves: Vec<String> = wide.iter().map(usize::to_string).collect();
        pairs.get_or_insert_default().push(KeyValue::new(INT128_LEAVES.into(), leaves.join(",")));
    }
    let annotation = |leaf| {
        is_interval(leaf).then_some(ConvertedType::NONE).or(is_int128(leaf).then_some(ConvertedType::DECIMAL))
    };
    let descriptor = Arc::new(annotated(file.schema_descr(), annotation)?);
    let created_by = file.created_by().map(Into::into);
    let orders = file.column_orders().cloned();
    let mended = FileMetaData::new(file.version(), file.num_rows(), created_by, pairs, descriptor, orders);
    let metadata = Arc::new(ParquetMetaData::new(mended, metadata.into_builder().take_row_groups()));
    let plain = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
    if !(0..leaves.len()).any(|leaf| is_interval(leaf) || is_int96(leaf)) {
        return Ok(plain);
    }

    let keep = |leaf: usize, field: &FieldRef| match field.data_type() {
        DataType::Timestamp(_, zone) if is_int96(leaf) => {
            // Spark, Hive and Impala write instants. A writer that knows better has embedded a schema.
            let zone = if embedded.is_some() { zone.clone() } else { Some("UTC".into()) };
            Some((**field).clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone)))
        }
        _ if is_interval(leaf) => {
            Some((**field).clone().with_metadata(HashMap::from([(INTERVAL.0.into(), INTERVAL.1.into())])))
        }
        _ => None,
    };
    let wanted = Arc::new(map_leaves(plain.schema(), keep));
    Ok(ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(wanted))?)
}

/// The leaves of a mended footer that are 128-bit integers.
pub(super) fn int128_leaves(file: &FileMetaData) -> HashSet<usize> {
    let pairs = file.key_value_metadata().into_iter().flatten();
    let listed = pairs.filter(|pair| pair.key == INT128_LEAVES).filter_map(|pair| pair.value.as_ref());
    listed.flat_map(|list| list.split(',').filter_map(|leaf| leaf.parse().ok())).collect()
}

/// `array` with the bytes of its 128-bit integers reversed, since Polars stores them little-endian and
/// decimals are big-endian. `leaf` is the number of its first leaf, and is moved past its last.
pub(super) fn with_int128_order(
    array: ArrayRef,
    leaf: &mut usize,
    int128_leaves: &HashSet<usize>,
) -> Result<ArrayRef, ArrowError> {
    let data = array.to_data();
    if data.child_data().is_empty() {
        *leaf += 1;
        let decimals =
            array.as_primitive_opt::<Decimal128Type>().filter(|_| int128_leaves.contains(&(*leaf - 1)));
        let Some(decimals) = decimals else { return Ok(array) };
        return Ok(Arc::new(
            decimals.unary::<_, Decimal128Type>(i128::swap_bytes).with_data_type(schema::INT128),
        ));
    }
    let mut children = Vec::new();
    for child in data.child_data() {
        children.push(with_int128_order(make_array(child.clone()), leaf, int128_leaves)?.to_data());
    }
    Ok(make_array(data.into_builder().child_data(children).build()?))
}
