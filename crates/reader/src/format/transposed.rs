//! A table whose columns are the samples. Its numbers are copied to a temporary file, and read from there as an array.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::DataType;
use eigenstream_block::{NumberType, Values};

use super::array::{Content, StoredArray, Variable, open_array};
use super::arrow::vector_features;
use super::element::Element;
use super::sample_columns::{Trend, describes_features, pick_samples};
use super::table::{Batch, Buffers, Opened, Request, Sizes, Table};
use crate::columns::{Binding, Features, Kind, Naming, Role, Schema, check_width};
use crate::error::Problem;
use crate::options::ArrayOptions;
use crate::storage::Object;

/// Applies the options for arrays to a table, or refuses them.
pub(crate) fn with_array_options((schema, table): Opened, options: &ArrayOptions) -> Result<Opened, Problem> {
    match (&options.name, options.row_axes.is_empty()) {
        (Some(_), _) => Err(Problem::Unsupported(
            "[[array]] chooses among the arrays of a container, and this is one table; see [[columns]]"
                .into(),
        )),
        (_, false) => Err(Problem::Unsupported(
            "[[row_axes]] applies to arrays, and this is a table; see [[transpose]]".into(),
        )),
        _ if options.transpose => transpose(&schema, &*table, options),
        _ => Ok((schema, table)),
    }
}

/// The numbers of a table, row after row.
struct Copied {
    object: Object,
    number_type: NumberType,
    /// Each row's first number, and its text in any column of names.
    firsts: Vec<f64>,
    names: Vec<String>,
    trends: Vec<Trend>,
}

fn transpose(schema: &Schema, table: &dyn Table, options: &ArrayOptions) -> Result<Opened, Problem> {
    let sparse = || {
        Problem::Unsupported(
            "[[transpose]] would make these sparse rows dense; save the transposed matrix".into(),
        )
    };
    if schema.indexing.is_some() {
        return Err(sparse());
    }
    let is_text = |place: &usize| {
        schema.columns[*place].kind == Kind::Other
            && !schema.columns[*place].carried_field().data_type().is_nested()
    };
    let has_text = (0..schema.columns.len()).any(|place| is_text(&place));
    let (picked, is_first_annotation) = pick_samples(schema, has_text, options.annotations.as_deref())?;
    let samples =
        match schema.columns.iter().position(|column| picked.is_vector && column.name == picked.names[0]) {
            Some(place) => vector_features(&picked.names[0], table.vector_width(place)?)?,
            None => Features::named(picked.names),
        };
    let mut binding = Binding::new(schema, &samples, None)?;
    if table.listed_per_row(schema, &binding).is_some() {
        return Err(sparse());
    }
    // An index only counts the rows where there is text beside it.
    let places = 0..schema.columns.len();
    let named_by = places
        .clone()
        .find(is_text)
        .or(places.into_iter().find(|&place| schema.columns[place].role == Role::Index));
    binding.carried.extend(named_by);
    let Copied { object, number_type, firsts, names, trends } = copy(schema, table, &binding)?;

    let may_guess =
        options.annotations.is_none() && samples.naming == Naming::Name && table.extension() != "npy";
    let skipped = usize::from(
        is_first_annotation || (may_guess && describes_features(&samples.names, &trends, &firsts, has_text)?),
    );
    let are_names = skipped == 1 && !has_text;
    let names = if are_names { firsts.iter().map(f64::to_string).collect() } else { names };

    let size = number_type.size() as u64;
    let shape = [firsts.len() as u64, (samples.width() - skipped) as u64];
    let strides = vec![samples.width() as u64 * size, size];
    let array = StoredArray::contiguous(
        Element::little_endian(number_type),
        &shape,
        &object,
        skipped as u64 * size,
        Some(strides),
    )?;
    let labels = |axis: &str, labels: &[String]| {
        Variable::new(
            axis,
            &[labels.len() as u64],
            Content::Held(Arc::new(StringArray::from_iter_values(labels))),
        )
        .with_axes([axis])
    };
    let mut coordinates = Vec::from_iter((!names.is_empty()).then(|| labels("feature", &names)));
    coordinates.extend(schema.named.then(|| labels("sample", &samples.names[skipped..])));
    let own = Variable::new("", &shape, Content::Other).with_axes(["feature", "sample"]);
    let (transposed, mut opened) = open_array(
        &own,
        Some(array),
        &coordinates,
        &ArrayOptions { transpose: true, ..ArrayOptions::default() },
    )?;

    let source =
        if are_names { Some(&samples.names[0]) } else { named_by.map(|place| &schema.columns[place].name) };
    let unused = Vec::from_iter(
        picked
            .ignored
            .iter()
            .chain(&samples.names[..skipped])
            .filter(|&name| Some(name) != source)
            .map(String::as_str),
    );
    let of_names = source.map(|name| format!("its column '{name}' names the features"));
    let of_unused = (!unused.is_empty())
        .then(|| format!("these columns are not samples: {}", crate::columns::list(&unused)));
    opened.notes.extend(table.notes().into_iter().chain(of_names).chain(of_unused));
    opened.is_from_text = table.is_text();
    opened.options = [table.options(), &["annotations"]].concat();
    Ok((transposed, Box::new(opened)))
}

fn copy(schema: &Schema, table: &dyn Table, binding: &Binding) -> Result<Copied, Problem> {
    let number_type = if binding.all_types(schema, NumberType::is_narrow_float) {
        NumberType::F32
    } else {
        NumberType::F64
    };
    let sizes = Sizes { step_rows: 8, max_block_rows: 1024, partition_rows: 4096 };
    let request = Request {
        file: "",
        schema,
        binding,
        sizes,
        keep_empty_rows: false,
        markers: &[],
        listed_per_row: None,
        runs: None,
        sample: None,
    };
    let mut file = BufWriter::with_capacity(1 << 20, tempfile::tempfile()?);
    let mut buffers = Buffers::new(16 << 20);
    let mut firsts = Vec::new();
    let mut names = Vec::new();
    let mut cells = Vec::new();
    let mut trends = vec![Trend::NONE; binding.width];
    let mut append = |Batch { block, carried }: Batch<'_>| {
        check_width((firsts.len() + block.rows()) as u64).map_err(|_| {
            Problem::TooLarge("it has more rows than [[transpose]] can make features of".into())
        })?;
        for row in 0..block.rows() {
            cells.clear();
            block.copy_row(row, &mut cells);
            firsts.push(cells[0]);
            trends.iter_mut().zip(&cells).for_each(|(trend, &cell)| trend.push(cell));
            match number_type {
                NumberType::F32 => {
                    cells.iter().try_for_each(|&cell| file.write_all(&(cell as f32).to_le_bytes()))?
                }
                _ => file.write_all(Values::of(&cells).bytes())?,
            }
        }
        for labels in carried {
            let labels: ArrayRef = arrow_cast::cast(&labels, &DataType::Utf8)?;
            names.extend(labels.as_string::<i32>().iter().map(|label| label.unwrap_or_default().to_owned()));
        }
        Ok(())
    };
    for piece in table.pieces(request)? {
        piece?.part.read(&mut buffers, &mut append)?;
    }
    let object = Object::unnamed(file.into_inner().map_err(std::io::IntoInnerError::into_error)?)?;
    Ok(Copied { object, number_type, firsts, names, trends })
}
