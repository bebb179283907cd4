//! A source bound to some features: its partitions, and the reading of one.

use std::ops::Range;

use arrow_array::{ArrayRef, UInt64Array};
use arrow_schema::FieldRef;
use eigenstream_block::{Block, Fill, LabelBuffer, NumberType, Place, RowNumbers, SideColumns};

use crate::columns::Differences;
use crate::columns::{Absence, Binding, Column, Features, Kind, Schema, Subject};
use crate::error::{Problem, ReadError};
use crate::facts::{CellCounter, RowValues, Side, as_labels};
use crate::file::File;
use crate::format::{Batch, Buffers, Footprint, Piece, Request, Sizes};
use crate::sample::Sample;
use crate::source::Source;
use crate::storage::Object;

/// Measuring a Parquet file's pages reads from it, so only the bulkiest few are measured.
const FILES_PROBED: usize = 4;

/// Which columns travel beside the features.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Carry {
    /// No column is carried.
    #[default]
    Nothing,
    /// Every column and folder key that is no feature.
    Rest {
        /// The columns that are left behind too.
        except: Vec<String>,
        /// The row facts that are carried besides.
        facts: Vec<String>,
    },
    /// These names or globs, features or not.
    Named {
        /// The names or globs.
        patterns: Vec<String>,
        /// The option that asked for them, as a message mentions it.
        flag: &'static str,
        /// Whether the names of cells or people come before them.
        with_row_names: bool,
    },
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
    /// Whether a folder key that all files have is left out even so, since the paths of the outputs hold it.
    pub drops_shared_keys: bool,
    /// The columns or folder keys that the rows are grouped by. They follow the carried columns, as text.
    pub keys: Vec<String>,
    /// The columns, folder keys or row facts that become the [facts](eigenstream_block::Fact) of each block.
    pub facts: Vec<String>,
    /// Whether values may be missing. Otherwise a line of nothing but delimiters is blank, and no row.
    pub keep_empty_rows: bool,
    /// Whether the files are too large to stay in the system's cache. They are then dropped from it
    /// behind the readers, so that they push nothing else out.
    pub exceeds_memory: bool,
    /// The job's memory, of which remote files take a share to be fetched ahead into.
    pub budget: u64,
    /// Text that stands for a missing value, besides what the files were opened with.
    pub markers: Vec<String>,
    /// Whether a feature that a file lacks is missing in its rows. Otherwise that is an error.
    pub allows_absent_features: bool,
    /// Whether a file of genes or variants may lack features even so. The caller then judges what is [`Lacking`].
    pub is_of_a_new_sample: bool,
    /// The rows to keep, if not all.
    pub sample: Option<Sample>,
    /// The number of the first file among the job's files, where other processes read other files.
    pub first_file_number: usize,
}

/// How a file's genes or variants differ from the features.
#[derive(Clone, Debug)]
pub struct Lacking<'a> {
    /// The first file that has them.
    pub file: &'a str,
    /// Whether they are genes, whose counts are then 0. Otherwise they are missing.
    pub are_zeros: bool,
    /// The rising places of the features that it can't give.
    pub absent: &'a [usize],
    /// How its variants differ, if it has some.
    pub differences: Differences,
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
        if let Some(object) = self.object.filter(|_| !ranges.is_empty()) {
            object.prefetch(&ranges);
        }
    }
}

/// A source with the features found in every file.
pub struct Scan<'a> {
    pub(super) source: &'a Source,
    /// For each schema; nothing where only files without rows have it, and it lacks a feature.
    pub(super) bindings: Vec<Option<Binding>>,
    /// The carried columns, and then the keys.
    pub(super) carried: Vec<FieldRef>,
    pub(super) carried_count: usize,
    /// For each schema and carried field, its place among that schema's carried columns.
    pub(super) carried_places: Vec<Vec<Option<usize>>>,
    /// For each schema and carried field, the row fact that it is, if it is one.
    pub(super) derived: Vec<Vec<Option<Side>>>,
    /// For each schema, where the facts of a block come from.
    pub(super) facts: Vec<Vec<(String, Side)>>,
    pub(super) counter: CellCounter,
    /// For each key of the groups, whether `3.0` becomes `3`.
    pub(super) plain_keys: Vec<bool>,
    options: ScanOptions,
    /// For each file, the rows of those before it.
    rows_before: Vec<u64>,
    fetching_bytes: u64,
}

impl<'a> Scan<'a> {
    /// Finds `features` in every file of `source`, ready to read them.
    pub fn new(source: &'a Source, features: &Features, options: &ScanOptions) -> Result<Self, ReadError> {
        let mut bindings: Vec<Option<Binding>> = vec![None; source.schemas.len()];
        let absence = Absence {
            is_allowed: options.allows_absent_features || source.allows_absent,
            is_of_a_sample: options.is_of_a_new_sample || source.allows_absent,
        };
        for file in source.deciding_files() {
            if bindings[file.schema].is_none() {
                let schema = &source.schemas[file.schema];
                let weights = options.weights.as_deref();
                let binding = Binding::allowing_absent(schema, features, weights, absence);
                bindings[file.schema] = Some(binding.map_err(|problem| problem.in_file(&file.name))?);
            }
        }
        let carried_places = vec![Vec::new(); bindings.len()];
        let mut scan = Self {
            source,
            derived: vec![Vec::new(); bindings.len()],
            facts: vec![Vec::new(); bindings.len()],
            counter: CellCounter::default(),
            bindings,
            carried: Vec::new(),
            carried_count: 0,
            carried_places,
            plain_keys: Vec::from_iter(options.keys.iter().map(|key| source.spells_key_in_two_ways(key))),
            options: options.clone(),
            rows_before: source
                .files
                .iter()
                .scan(0u64, |sum, file| {
                    Some(std::mem::replace(sum, sum.saturating_add(file.table.rows().unwrap_or(0))))
                })
                .collect(),
            fetching_bytes: source.session.as_ref().map_or(0, |session| session.fit_into(options.budget)),
        };
        scan.choose_carried(options)?;
        scan.bind_facts(features, options)?;
        scan.read_tested_columns();
        if !options.keep_empty_rows && !absence.is_allowed {
            scan.refuse_added_features(features)?;
        }
        Ok(scan)
    }

    /// Fails if the table has gained a feature that some files have and some lack, before their rows show the gaps.
    fn refuse_added_features(&self, features: &Features) -> Result<(), ReadError> {
        let is_in_some =
            |place: &&usize| self.bindings.iter().flatten().any(|binding| !binding.absent.contains(place));
        for file in self
            .source
            .deciding_files()
            .filter(|file| file.kept.tests.is_empty() && !self.source.schemas[file.schema].lacks.is_empty())
        {
            if let Some(&place) = self.binding(file).absent.iter().find(is_in_some) {
                let complaint = "was added to the table after this file was written, so it is missing in its rows; use [[missing=mean]] or [[missing=drop]], [[exclude]] it, or keep a model's features with [[columns_from]]";
                return Err(Problem::column(&features.names[place], complaint).in_file(&file.name));
            }
        }
        Ok(())
    }

    pub(super) fn binding(&self, file: &File) -> &Binding {
        self.bindings[file.schema].as_ref().expect("every file with rows is bound")
    }

    fn request<'s>(&'s self, file: &'s File, sizes: Sizes) -> Request<'s> {
        let schema = &self.source.schemas[file.schema];
        let binding = self.binding(file);
        Request {
            file: &file.name,
            schema,
            binding,
            sizes,
            keep_empty_rows: self.options.keep_empty_rows,
            markers: &self.options.markers,
            sample: None,
            listed_per_row: file.table.listed_per_row(schema, binding),
            runs: file.kept.runs.as_deref(),
        }
    }

    /// What each kind of file lacks, where it holds genes or variants, or may lack other features.
    pub fn lacking(&self) -> Vec<Lacking<'_>> {
        let mut seen = foldhash::HashSet::default();
        let firsts = self.source.deciding_files().filter(|file| seen.insert(file.schema));
        let may_lack = |file: &&File| {
            self.source.allows_absent || self.source.schemas[file.schema].subject != Subject::Unknown
        };
        let lacking = |file: &'a File| {
            let Binding { absent, fill, differences, .. } = self.binding(file);
            Lacking { file: &file.name, are_zeros: *fill == Fill::Zeros, absent, differences: *differences }
        };
        firsts.filter(may_lack).map(lacking).collect()
    }

    /// The source.
    pub fn source(&self) -> &'a Source {
        self.source
    }

    /// The columns of [`Batch::carried`], but for the keys at their end.
    pub fn carried(&self) -> &[FieldRef] {
        &self.carried[..self.carried_count]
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
            epsilons.resize(binding.feature_count(), 0.0);
            let present = epsilons
                .iter_mut()
                .enumerate()
                .filter(|(place, _)| binding.absent.binary_search(place).is_err());
            for (feature, (_, epsilon)) in present.enumerate() {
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
        let mut cells = 0.0;
        let mut rows = 0.0;
        let mut width = 0.0;
        for file in self.source.files.iter().filter(|file| !file.is_empty()) {
            let binding = self.binding(file);
            let count = file.table.rows().unwrap_or(1) as f64;
            width = binding.width as f64;
            cells += count
                * file.table.listed_per_row(&self.source.schemas[file.schema], binding).unwrap_or(width);
            rows += count;
        }
        (cells < rows * width / 3.0).then_some(cells / rows)
    }

    /// Whether the rows are genotypes, at two bits a value.
    pub fn is_packed(&self) -> bool {
        self.source
            .deciding_files()
            .all(|file| matches!(&self.source.schemas[file.schema].subject, Subject::Variants(sites) if !sites.has_dosages))
    }

    /// Whether every file can give some of the features of all its rows without reading the others.
    pub fn has_column_ranges(&self) -> bool {
        let has = |file: &File| {
            file.kept.tests.is_empty()
                && self.binding(file).is_plain()
                && file.table.column_ranges(self.binding(file)).is_some()
        };
        self.options.sample.is_none() && self.source.files.iter().filter(|file| !file.is_empty()).all(has)
    }

    /// Appends these `columns` of each row in turn. Panics unless the scan [has such ranges](Self::has_column_ranges).
    pub fn read_columns(&self, columns: Range<usize>, to: &mut Vec<f64>) -> Result<(), ReadError> {
        for file in self.source.files.iter().filter(|file| !file.is_empty()) {
            let ranges = file.table.column_ranges(self.binding(file)).expect("the caller has checked");
            let start = to.len();
            let outcome = ranges.read_columns(self.binding(file), columns.clone(), to);
            // A change explains any other complaint about the bytes.
            file.verify()?;
            outcome.map_err(|problem| problem.in_file(&file.name))?;
            file.kept.remove_deleted(to, start, columns.len());
        }
        Ok(())
    }

    /// The file and the place in it of a `row` that is counted over all files, which must state their rows.
    pub fn locate(&self, mut row: u64) -> (&'a str, Place) {
        for file in &self.source.files {
            match row.checked_sub(file.rows().unwrap_or(0)) {
                Some(beyond) => row = beyond,
                None => return (&file.name, Place::Row(file.kept.stored_row(row))),
            }
        }
        unreachable!("the row was read")
    }

    /// The memory that the open source takes.
    pub fn resident_bytes(&self) -> u64 {
        let column = |column: &Column| if column.field.is_some() { 400 } else { 250 };
        let columns = |schema: &Schema| {
            if schema.named {
                schema.columns.iter().map(column).sum()
            } else {
                100 * schema.columns.len() as u64
            }
        };
        self.fetching_bytes
            + self.source.schemas.iter().map(columns).sum::<u64>()
            + self
                .source
                .files
                .iter()
                .map(|file| 1024 + file.table.resident_bytes() + file.kept.deleted.serialized_size() as u64)
                .sum::<u64>()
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
        let probed = if self.source.is_remote() { 1 } else { FILES_PROBED };
        let measured = files.iter().enumerate().filter(|(rank, (bulk, _))| *rank < probed || *bulk == 0);
        measured.map(|(_, (_, file))| file).try_fold(Footprint::default(), |all, file| {
            let request = self.request(file, sizes);
            let own = file.table.footprint(&request).map_err(|problem| problem.in_file(&file.name))?;
            // A choice of rows and a part of a vector are each a copy of a block.
            let copies = u64::from(self.options.sample.is_some() || !file.kept.is_all())
                + u64::from(request.binding.part.is_some());
            let rows = file.table.rows().unwrap_or(u64::MAX).min(request.block_rows(8 << 20) as u64);
            let block = rows * request.row_bytes() as u64;
            let more = copies * rows * request.row_bytes() as u64;
            let width = request.binding.width as u64;
            let widened_row =
                request.listed_per_row.map_or(8 * width, |listed| (12 * width).min(24 * listed as u64 + 24));
            let padded = match (&request.schema.subject, request.listed_per_row) {
                _ if request.binding.absent.is_empty() => 0,
                (Subject::Variants(sites), _) if !sites.has_dosages => {
                    80 * request.binding.feature_count() as u64
                }
                (_, Some(_)) if request.binding.fill == Fill::Zeros => block,
                _ => 8 * rows * request.binding.feature_count() as u64,
            };
            let widened_block =
                if own.widened_block > 0 { own.widened_block } else { rows * widened_row }.max(padded);
            let more = more + padded;
            Ok(all.max(Footprint { least: own.least + more, ample: own.ample + more, widened_block, ..own }))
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
                .pieces(Request {
                    sample: self.options.sample.map(|sample| (sample, self.rows_before[index])),
                    ..self.request(file, sizes)
                })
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
        let forgets = self.options.exceeds_memory || partition.object.is_some_and(Object::is_remote);
        let mut refusal = None;
        let spent = forgets.then(|| partition.piece.part.spent());
        let mut hand_on = |&block: &Block<'_>, carried| {
            consume(Batch { block, carried }).map_err(|error| {
                refusal = Some(error);
                Problem::Stopped
            })
        };
        let outcome = partition.piece.part.read(buffers, &mut |batch| {
            let file_number = self.options.first_file_number.wrapping_add(partition.file);
            let block = batch.block.with_side(SideColumns { file_number, ..batch.block.side() });
            self.binding(file)
                .pick(&block, |block| self.choose_rows(partition.file, block, &batch.carried, &mut hand_on))
        });
        if let Some((object, spent)) = partition.object.zip(spent) {
            object.forget(&spent);
        }
        // A change explains any other complaint about the bytes.
        file.verify()?;
        match refusal {
            Some(error) => Err(error),
            None => Ok(outcome.map_err(|problem| problem.in_file(&file.name))?),
        }
    }

    /// Calls `visit` with the rows of a `block` that count, with their facts, and with their carried columns. The block
    /// is of the file at an `index`, and came with the columns that were `read` beside it.
    fn choose_rows(
        &self,
        index: usize,
        block: &Block<'_>,
        read: &[ArrayRef],
        mut visit: impl FnMut(&Block<'_>, Vec<ArrayRef>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let file = &self.source.files[index];
        let slots = &self.binding(file).carried;
        let stored =
            |place| Ok(read[slots.iter().position(|&known| known == place).expect("it was read")].clone());
        let first = if let RowNumbers::From(first) = block.origin().rows { first } else { 0 };
        let values =
            file.values(&self.source.schemas[file.schema], first..first + block.rows() as u64, &stored);
        let values = RowValues { cells: Some((&self.counter, block)), ..values };
        let kept = self.kept_rows(index, block, &values)?;
        if kept.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        let carried = self.align_carried(file, read, &values)?;
        let rows = (0..kept.as_ref().map_or(block.rows(), Vec::len))
            .map(|row| kept.as_ref().map_or(row, |kept| kept[row]));
        let sides = &self.facts[file.schema];
        let facts = (!sides.is_empty())
            .then(|| as_labels(&values, sides, rows, &self.options.markers))
            .transpose()?;
        let facts = facts.as_ref().map(LabelBuffer::labels);
        let Some(kept) = kept else { return visit(&block.with_facts(facts), carried) };
        let places = UInt64Array::from_iter_values(kept.iter().map(|&row| row as u64));
        let carried = arrow_select::take::take_arrays(&carried, &places, None)?;
        block.with_rows(&kept, |block| visit(&block.with_facts(facts), carried))
    }

    /// The rows of a `block` that count and that any sample keeps, unless that is all of them.
    fn kept_rows(
        &self,
        index: usize,
        block: &Block<'_>,
        values: &RowValues<'_>,
    ) -> Result<Option<Vec<usize>>, Problem> {
        let file = &self.source.files[index];
        let sampled = self.sampled(index, block);
        if file.kept.is_all() {
            return Ok(sampled);
        }
        let counts = file.kept.among(block, values)?;
        let mut kept = sampled.unwrap_or_else(|| (0..counts.len()).collect());
        kept.retain(|&row| counts[row]);
        Ok((kept.len() < counts.len()).then_some(kept))
    }

    /// The rows of `block` that the sample keeps, unless it keeps all.
    fn sampled(&self, file: usize, block: &Block<'_>) -> Option<Vec<usize>> {
        let kept = self.options.sample?.rows_among(block, self.rows_before[file]);
        (kept.len() < block.rows()).then_some(kept)
    }
}
