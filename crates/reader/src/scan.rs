//! A source bound to some features: the partitions, and the reading of one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, new_null_array};
use arrow_schema::{DataType, Field, FieldRef};
use eigenstream_block::NumberType;

use crate::binding::Binding;
use crate::error::{Problem, ReadError};
use crate::features::{Features, matching};
use crate::format::{Batch, Buffers, Footprint, Piece, Request, Sizes};
use crate::schema::{Kind, Schema};
use crate::source::{File, Source};
use crate::storage::Object;

/// Measuring a Parquet file's pages reads from it, so only the bulkiest few are measured.
const FILES_PROBED: usize = 4;

/// Which columns travel beside the features.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Carry {
    /// None.
    #[default]
    Nothing,
    /// Every column and folder key that is no feature.
    Rest,
    /// These names or globs, features or not.
    Named(Vec<String>),
}

/// What a scan reads beside the features.
#[derive(Clone, Debug, Default)]
pub struct ScanOptions {
    /// The column of weights.
    pub weights: Option<String>,
    /// The columns to hand on.
    pub carry: Carry,
    /// Whether folder keys are handed on as columns.
    pub carry_keys: bool,
    /// Whether a line of nothing but delimiters is a row of missing values. Otherwise it is blank.
    pub keep_empty_rows: bool,
    /// Whether the files are too large to stay in the system's cache. They are then dropped from it
    /// behind the readers, so that they push nothing else out.
    pub exceeds_memory: bool,
}

/// Some consecutive rows of one file.
pub struct Partition<'a> {
    file: usize,
    piece: Piece<'a>,
    object: Option<&'a Object>,
}

impl Partition<'_> {
    /// The file's place in the source.
    pub fn file(&self) -> usize {
        self.file
    }

    /// The number of rows, unless the partition already holds its bytes, or has to be parsed to tell.
    pub fn rows(&self) -> Option<u64> {
        self.piece.rows
    }

    /// The stored bytes that it stands for, where its file does not state its rows.
    pub fn stored_bytes(&self) -> u64 {
        self.piece.stored_bytes
    }

    /// The bytes that it holds while it waits to be read.
    pub fn held_bytes(&self) -> u64 {
        self.piece.part.held_bytes()
    }

    /// Brings its bytes from the disk into the system's cache, which may take as long as the disk does.
    pub fn prefetch(&self) {
        let ranges = self.piece.part.ranges();
        self.object.iter().filter(|_| !ranges.is_empty()).for_each(|object| object.prefetch(&ranges));
    }
}

/// The rows of one file, as [`Scan::plain_rows`] finds them.
pub struct PlainRows<'a> {
    /// The file's name in messages.
    pub name: &'a str,
    object: &'a Object,
    /// Where the first starts.
    pub offset: u64,
    /// How many there are.
    pub rows: u64,
    /// The type of every value.
    pub number_type: NumberType,
}

impl PlainRows<'_> {
    /// Fills `buffer` from each of the `offsets` in turn, and hands it to `visit`.
    pub fn read(
        &self,
        offsets: impl Iterator<Item = u64>,
        buffer: &mut [u8],
        mut visit: impl FnMut(&[u8]),
    ) -> Result<(), ReadError> {
        let read = || {
            let ranges = self.object.open()?;
            offsets
                .into_iter()
                .try_for_each(|offset| ranges.read_into(offset, buffer).map(|()| visit(buffer)))
        };
        let outcome = read();
        self.object.verify().and(outcome).map_err(|problem| problem.in_file(self.name))
    }
}

/// A source with the features found in every file.
pub struct Scan<'a> {
    source: &'a Source,
    /// For each schema; nothing where only files without rows have it, and it lacks a feature.
    bindings: Vec<Option<Binding>>,
    carried: Vec<FieldRef>,
    /// For each schema and carried field, its place among that schema's carried columns.
    carried_places: Vec<Vec<Option<usize>>>,
    keep_empty_rows: bool,
    exceeds_memory: bool,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(
        source: &'a Source,
        features: &Features,
        options: &ScanOptions,
    ) -> Result<Self, ReadError> {
        let mut bindings: Vec<Option<Binding>> = vec![None; source.schemas.len()];
        for file in source.deciding_files() {
            if bindings[file.schema].is_none() {
                let binding =
                    Binding::new(&source.schemas[file.schema], features, options.weights.as_deref());
                bindings[file.schema] = Some(binding.map_err(|problem| problem.in_file(&file.name))?);
            }
        }
        let carried_places = vec![Vec::new(); bindings.len()];
        let mut scan = Self {
            source,
            bindings,
            carried: Vec::new(),
            carried_places,
            keep_empty_rows: options.keep_empty_rows,
            exceeds_memory: options.exceeds_memory,
        };
        scan.choose_carried(options)?;
        Ok(scan)
    }

    /// The union of the files' columns: a file that lacks one gives nulls.
    fn choose_carried(&mut self, options: &ScanOptions) -> Result<(), ReadError> {
        if options.carry == Carry::Nothing {
            return Ok(());
        }
        let source = self.source;
        let keys = if options.carry_keys { source.key_names() } else { Vec::new() };
        let (mut names, mut known, mut visited) = (Vec::new(), HashMap::new(), HashSet::new());
        let firsts: Vec<&File> = source.deciding_files().filter(|file| visited.insert(file.schema)).collect();
        for file in &firsts {
            let features: HashSet<usize> = self.binding(file).features.iter().copied().collect();
            let columns = source.schemas[file.schema].columns.iter().enumerate();
            let eligible =
                columns.filter(|(place, _)| options.carry != Carry::Rest || !features.contains(place));
            names.extend(
                eligible
                    .map(|(_, column)| column.name.as_str())
                    .filter(|name| known.insert(*name, ()).is_none()),
            );
        }
        names.extend(keys.iter().map(String::as_str).filter(|name| known.insert(*name, ()).is_none()));
        if let Carry::Named(patterns) = &options.carry {
            let found = patterns.iter().map(|pattern| {
                matching(pattern, &names, &known, "--keep").map_err(|problem| source.blame(problem))
            });
            let mut seen = HashSet::new();
            names = found.collect::<Result<Vec<_>, _>>()?.concat();
            names.retain(|name| seen.insert(*name));
        }

        let mut fields: Vec<Option<FieldRef>> = vec![None; names.len()];
        for file in firsts {
            let schema = &source.schemas[file.schema];
            let (places, mut carried) = (schema.places(), Vec::new());
            for (name, field) in names.iter().zip(&mut fields) {
                let complain = |complaint: String| {
                    Problem::column(name, complaint + "; choose the columns to carry with --keep")
                        .in_file(&file.name)
                };
                let place = places
                    .get(name)
                    .map(|place| place.ok_or_else(|| complain("appears more than once".into())))
                    .transpose()?;
                self.carried_places[file.schema].push(place.map(|_| carried.len()));
                carried.extend(place);
                let Some(here) = place.map(|place| schema.columns[place].carried_field()) else { continue };
                *field = Some(match field.take() {
                    None => here,
                    Some(earlier) => common_field(&earlier, &here).ok_or_else(|| {
                        complain(format!(
                            "holds {} here and {} in an earlier file",
                            here.data_type(),
                            earlier.data_type()
                        ))
                    })?,
                });
            }
            self.bindings[file.schema].as_mut().expect("deciding files are bound").carried = carried;
        }
        let key_field = |name: &str| Field::new(name, DataType::Utf8, true);
        let field = |(name, field): (&&str, Option<FieldRef>)| {
            field.map_or_else(|| key_field(name), |field| (*field).clone().with_nullable(true))
        };
        self.carried = names.iter().zip(fields).map(field).map(Arc::new).collect();
        Ok(())
    }

    fn binding(&self, file: &File) -> &Binding {
        self.bindings[file.schema].as_ref().expect("every file with rows is bound")
    }

    fn request<'s>(&'s self, file: &'s File, sizes: Sizes) -> Request<'s> {
        let (schema, binding) = (&self.source.schemas[file.schema], self.binding(file));
        Request {
            file: &file.name,
            schema,
            binding,
            sizes,
            keep_empty_rows: self.keep_empty_rows,
            listed_per_row: file.table.listed_per_row(schema, binding),
        }
    }

    /// The source.
    pub fn source(&self) -> &'a Source {
        self.source
    }

    /// The columns of [`Batch::carried`].
    pub fn carried(&self) -> &[FieldRef] {
        &self.carried
    }

    /// The name of the column of vectors, if the first file with rows keeps the features in one.
    pub fn vector_column(&self) -> Option<&'a str> {
        let file = self.source.deciding_files().next()?;
        let binding = self.binding(file);
        binding.is_vector.then(|| self.source.schemas[file.schema].columns[binding.features[0]].name.as_str())
    }

    /// Whether the type of every feature in every file passes `test`.
    pub fn all_types(&self, test: impl Fn(NumberType) -> bool) -> bool {
        self.bindings
            .iter()
            .zip(&self.source.schemas)
            .all(|(binding, schema)| binding.iter().all(|binding| binding.all_types(schema, &test)))
    }

    /// The epsilon of the coarsest type that each feature comes in.
    pub fn epsilons(&self) -> Vec<f64> {
        let mut epsilons = Vec::new();
        for (binding, schema) in self.bindings.iter().zip(&self.source.schemas) {
            let Some(binding) = binding else { continue };
            epsilons.resize(binding.width, 0.0);
            for (feature, epsilon) in epsilons.iter_mut().enumerate() {
                let kind = binding
                    .features
                    .get(feature)
                    .or(binding.features.first())
                    .map(|&place| schema.columns[place].kind);
                *epsilon = f64::max(
                    *epsilon,
                    match kind {
                        Some(Kind::Number(number_type) | Kind::Vector(number_type)) => number_type.epsilon(),
                        Some(_) => 0.0,
                        None => f64::EPSILON,
                    },
                );
            }
        }
        epsilons
    }

    /// The mean number of cells that a row lists, if the rows are sparse enough to gain by staying so.
    pub fn listed_per_row(&self) -> Option<f64> {
        let (mut cells, mut rows, mut width) = (0.0, 0.0, 0.0);
        for file in self.source.files.iter().filter(|file| !file.is_empty()) {
            let (binding, count) = (self.binding(file), file.table.rows().unwrap_or(1) as f64);
            width = binding.width as f64;
            cells += count
                * file.table.listed_per_row(&self.source.schemas[file.schema], binding).unwrap_or(width);
            rows += count;
        }
        (cells < rows * width / 3.0).then_some(cells / rows)
    }

    /// Where each file keeps its rows, if they are nothing but the features, one row after another, so
    /// that any part of any row can be read by itself.
    pub fn plain_rows(&self) -> Option<Vec<PlainRows<'a>>> {
        let plain = |file: &'a File| {
            let (offset, number_type) = file.table.plain_rows(self.binding(file))?;
            Some(PlainRows {
                name: &file.name,
                object: file.object.as_ref()?,
                offset,
                rows: file.table.rows()?,
                number_type,
            })
        };
        self.source.files.iter().filter(|file| !file.is_empty()).map(plain).collect()
    }

    /// The memory that the open source takes.
    pub fn resident_bytes(&self) -> u64 {
        let columns = |schema: &Schema| schema.columns.len() as u64 * if schema.named { 400 } else { 100 };
        self.source.schemas.iter().map(columns).sum::<u64>()
            + self.source.files.iter().map(|file| 1024 + file.table.resident_bytes()).sum::<u64>()
    }

    /// The memory that one reader needs.
    pub fn footprint(&self, sizes: Sizes) -> Result<Footprint, ReadError> {
        let mut files: Vec<(u64, &File)> = self
            .source
            .files
            .iter()
            .filter(|file| !file.is_empty())
            .map(|file| (file.table.bulk(self.binding(file)), file))
            .collect();
        files.sort_by_key(|(bulk, _)| std::cmp::Reverse(*bulk));
        let measured =
            files.iter().enumerate().filter(|(rank, (bulk, _))| *rank < FILES_PROBED || *bulk == 0);
        measured.map(|(_, (_, file))| file).try_fold(Footprint::default(), |all, file| {
            Ok(all.max(
                file.table
                    .footprint(&self.request(file, sizes))
                    .map_err(|problem| problem.in_file(&file.name))?,
            ))
        })
    }

    /// The partitions of one file, in order. For a stream, this is what reads the bytes.
    pub fn partitions_of(
        &self,
        index: usize,
        sizes: Sizes,
    ) -> impl Iterator<Item = Result<Partition<'_>, ReadError>> + Send {
        let file = &self.source.files[index];
        let pieces = (!file.is_empty()).then(|| {
            file.table
                .pieces(self.request(file, sizes))
                .unwrap_or_else(|problem| Box::new(std::iter::once(Err(problem))))
        });
        pieces.into_iter().flatten().map(move |piece| match piece {
            Ok(piece) => Ok(Partition { file: index, piece, object: file.object.as_ref() }),
            Err(problem) => file.verify().and(Err(problem.in_file(&file.name))),
        })
    }

    /// The partitions of all files, in order.
    pub fn partitions(&self, sizes: Sizes) -> impl Iterator<Item = Result<Partition<'_>, ReadError>> + Send {
        (0..self.source.files.len()).flat_map(move |index| self.partitions_of(index, sizes))
    }

    /// Decodes a partition, and hands its rows to `consume` in order.
    pub fn read<E: From<ReadError>>(
        &self,
        partition: Partition<'_>,
        buffers: &mut Buffers,
        mut consume: impl FnMut(Batch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let file = &self.source.files[partition.file];
        let (mut refusal, spent) = (None, self.exceeds_memory.then(|| partition.piece.part.spent()));
        let outcome = partition.piece.part.read(buffers, &mut |mut batch| {
            batch.carried = self.align_carried(file, &batch)?;
            consume(batch).map_err(|error| {
                refusal = Some(error);
                Problem::Stopped
            })
        });
        partition.object.zip(spent).iter().for_each(|(object, spent)| object.forget(spent));
        // A change explains any other complaint about the bytes.
        file.verify()?;
        match refusal {
            Some(error) => Err(error),
            None => Ok(outcome.map_err(|problem| problem.in_file(&file.name))?),
        }
    }

    fn align_carried(&self, file: &File, batch: &Batch<'_>) -> Result<Vec<ArrayRef>, Problem> {
        let rows = batch.block.rows();
        let exact = arrow_cast::CastOptions { safe: false, ..Default::default() };
        let column = |(field, place): (&FieldRef, &Option<usize>)| {
            let key = || {
                file.keys
                    .iter()
                    .rfind(|(name, _)| name == field.name())
                    .and_then(|(_, value)| value.as_deref())
            };
            let array = match (place, key()) {
                (Some(place), _) => batch.carried[*place].clone(),
                (None, Some(value)) => {
                    Arc::new(StringArray::from_iter_values(std::iter::repeat_n(value, rows)))
                }
                (None, None) => new_null_array(field.data_type(), rows),
            };
            arrow_cast::cast_with_options(&array, field.data_type(), &exact).map_err(|error| {
                Problem::column(
                    field.name(),
                    format!("can't be carried: {error}; choose the columns with --keep"),
                )
            })
        };
        self.carried.iter().zip(&self.carried_places[file.schema]).map(column).collect()
    }
}

/// A field that holds the values of both, for a column whose type differs between files.
fn common_field(a: &FieldRef, b: &FieldRef) -> Option<FieldRef> {
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Dictionary(_, values) => (**values).clone(),
        other => other.clone(),
    };
    let data_type = match (plain(a), plain(b)) {
        _ if a.data_type() == b.data_type() => return Some(a.clone()),
        (DataType::Null, other) | (other, DataType::Null) => other,
        (a, b) if a.equals_datatype(&b) => a,
        (a, b) if a.is_string() && b.is_string() => DataType::LargeUtf8,
        (a, b) if a.is_unsigned_integer() && b.is_unsigned_integer() => DataType::UInt64,
        (a, b) if a.is_integer() && b.is_integer() => DataType::Int64,
        (a, b) if [&a, &b].iter().all(|either| either.is_integer() || either.is_floating()) => {
            DataType::Float64
        }
        _ => return None,
    };
    Some(Arc::new(Field::new(a.name(), data_type, true)))
}
