//! The pass of a transform or an inverse.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use eigenstream_block::Values;
use eigenstream_moments::Missing;
use eigenstream_reader::{Batch, Partition, Problem, ReadError, first_few};

use super::by_group::ByKey;
use super::direction::Direction;
use super::planned::{Scoring, Target, WriteJob};
use crate::driver::{Driver, TaskContext, Work, group};
use crate::error::{Error, Result};
use crate::files::{OutputFile, digest};
use crate::grouping::{GroupKey, HeldRows, Holding, name_some};
use crate::model::MODEL_ID_KEY;
use crate::output::batch::WatchedGroups;
use crate::output::encoding::carried;
use crate::output::encoding::encoder::{Piece, Writer};
use crate::output::encoding::failure::Failure;
use crate::output::encoding::format::Format;
use crate::output::folder::outputs::Folder;
use crate::output::folder::stamp;
use crate::output::options::OutputReport;
use crate::runtime::Stage;
use crate::scoring::{GapCount, ScoreType, Worker, outliers};

enum Task<'a> {
    Read(Vec<Partition<'a>>),
    Signal(Event),
}

impl Work for Task<'_> {
    fn is_signal(&self) -> bool {
        matches!(self, Self::Signal(_))
    }
}

enum Event {
    /// The start and the end of one output, by its input file.
    Start(usize),
    Rows {
        piece: Piece,
        rows: u64,
        dropped: u64,
        outliers: u64,
    },
    End(usize),
    /// The missing cells, by feature, of some blocks in which every row was dropped.
    Gaps(BTreeMap<usize, u64>),
    /// The gaps in the rows of one task.
    Counted(GapCount),
    Watched(WatchedGroups),
    /// The rows of each key that has no model.
    Unknown(BTreeMap<GroupKey, u64>),
}

/// What a task has made and not yet handed on.
#[derive(Default)]
struct Pending {
    batches: Vec<RecordBatch>,
    bytes: u64,
    /// The carried columns of each block of the rows that are held to be sorted into groups, and their bytes.
    carried: Vec<Vec<ArrayRef>>,
    carried_bytes: u64,
    gaps: BTreeMap<usize, u64>,
    by_key: ByKey,
}

fn size_of_all(arrays: &[ArrayRef]) -> u64 {
    arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0) as u64 + 200).sum()
}

impl Pending {
    fn push(&mut self, batch: RecordBatch) {
        self.bytes += size_of_all(batch.columns());
        self.batches.push(batch);
    }
}

impl WriteJob<'_> {
    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Event> {
        let columns = &self.encoder.columns;
        let count = |of: &dyn Fn(&RecordBatch) -> usize| batches.iter().map(of).sum::<usize>() as u64;
        let rows = count(&RecordBatch::num_rows);
        let dropped = count(&|batch| batch.column(columns.carried).null_count());
        if dropped > 0 && self.encoder.format == Format::Npy && !columns.score_type.is_float() {
            let reason = "a row was dropped for a missing value, and a .npy file of whole numbers can't mark it; write .parquet, or use [[missing=mean]]";
            return Err(Error::Output {
                path: eigenstream_reader::shown(&self.output.path),
                reason: reason.into(),
            });
        }
        let flags = |batch: &RecordBatch| {
            batch.column_by_name(outliers::FLAG).map_or(0, |flags| flags.as_boolean().true_count())
        };
        let outliers = if self.output.outliers { count(&flags) } else { 0 };
        let piece = self.encoder.encode(batches).map_err(|failure| failure.at(&self.output.path))?;
        Ok(Event::Rows { piece, rows, dropped, outliers })
    }

    /// Scores a `batch`, or holds it until its groups have more rows.
    fn add(
        &self,
        (worker, held): &mut (Worker, HeldRows),
        batch: Batch<'_>,
        pending: &mut Pending,
    ) -> Result<()> {
        let Batch { block, carried } = batch;
        let columns = &self.encoder.columns;
        let converted = carried
            .iter()
            .zip(columns.schema.fields())
            .map(|(array, field)| carried::convert(array, field.data_type()));
        let carried: Vec<ArrayRef> = converted
            .collect::<Result<_, _>>()
            .map_err(|error| Failure::from(error).at(&self.output.path))?;
        let Scoring::Plain(scorer) = &self.scoring else {
            held.push(&block, |_| true);
            pending.carried_bytes +=
                size_of_all(&carried) + (8 * block.rows() * (2 * columns.width + 8)) as u64;
            pending.carried.push(carried);
            let is_full =
                held.bytes() + pending.carried_bytes >= Holding::bytes_within(self.output.runtime.budget());
            return if is_full { self.score_held(worker, held, pending) } else { Ok(()) };
        };
        let arrays = |values: Values<'_>, dropped: &[usize]| columns.result_arrays(values, dropped);
        let mapped = columns.batch(carried, scorer.score(worker, &block, columns.score_type, arrays)?);
        if mapped.column(columns.carried).null_count() == mapped.num_rows() {
            for column in (0..block.rows()).flat_map(|row| block.gaps_in(row)) {
                *pending.gaps.entry(column).or_default() += 1;
            }
        }
        pending.push(mapped);
        Ok(())
    }

    fn score_held(&self, worker: &mut Worker, held: &mut HeldRows, pending: &mut Pending) -> Result<()> {
        let (Scoring::ByGroup(scorer), 1..) = (&self.scoring, held.rows()) else { return Ok(()) };
        let blocks = std::mem::take(&mut pending.carried);
        let columns = &self.encoder.columns;
        let joined = |column: usize| {
            arrow_select::concat::concat(&Vec::from_iter(blocks.iter().map(|block| &*block[column])))
        };
        let carried = (0..columns.carried)
            .map(joined)
            .collect::<Result<_, _>>()
            .map_err(|error| Failure::from(error).at(&self.output.path))?;
        let scored = scorer.score(worker, held, (columns, carried), &mut pending.by_key)?;
        pending.carried_bytes = 0;
        pending.push(scored);
        Ok(())
    }

    fn work(
        &self,
        buffers: &mut (Worker, HeldRows),
        partitions: Vec<Partition<'_>>,
        context: &mut TaskContext<'_, Event>,
    ) -> Result<()> {
        let mut pending = Pending::default();
        for partition in partitions {
            context.read(partition, |batch, send| {
                if pending.bytes >= self.sizing.piece_bytes {
                    send(self.encode(std::mem::take(&mut pending.batches))?)?;
                    pending.bytes = 0;
                }
                self.add(buffers, batch, &mut pending)
            })?;
        }
        self.score_held(&mut buffers.0, &mut buffers.1, &mut pending)?;
        let counted = std::mem::take(&mut buffers.0.gaps);
        if counted.cells > 0 {
            context.send(Event::Counted(counted))?;
        }
        if !pending.gaps.is_empty() {
            context.send(Event::Gaps(pending.gaps))?;
        }
        let ByKey { unknown, mut watched } = pending.by_key;
        if buffers.0.watched.sums.rows > 0 {
            watched.insert(None, std::mem::take(&mut buffers.0.watched));
        }
        if !watched.is_empty() {
            context.send(Event::Watched(watched))?;
        }
        if !unknown.is_empty() {
            context.send(Event::Unknown(unknown))?;
        }
        if pending.batches.is_empty() { Ok(()) } else { context.send(self.encode(pending.batches)?) }
    }

    /// The error for a transform that gave no row a score, with the features that lack most.
    fn all_dropped(&self, rows: u64, gaps: BTreeMap<usize, u64>) -> Error {
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let named = first_few(
            gaps.iter().map(|&(column, count)| format!("'{}' ({count})", self.inputs.names[column])),
            8,
        );
        let reason = format!(
            "every one of the {rows} rows was dropped for missing values (null or NaN){}{named}; use [[missing=em]] to score them from the cells that they have",
            if named.is_empty() { "" } else { ", in " },
        );
        Error::TooFewRows { input: self.data.name(), reason }
    }

    fn open_folder<'a>(&'a self, paths: &'a [PathBuf]) -> Result<Folder<'a>> {
        let (reading, columns) = (&self.data.options, &self.encoder.columns);
        let options = (
            env!("CARGO_PKG_VERSION"),
            &self.inputs,
            &columns.schema,
            &reading.raw,
            &reading.text,
            self.output.is_verbatim,
            self.output.is_filled,
        );
        let job = digest(&self.models.to_bytes()?)
            + &digest(
                format!("{options:?} {} {:?}", self.output.skips_new_groups, self.models.first().unshrinking)
                    .as_bytes(),
            );
        Folder::open(self.output, &self.data.source, paths, job, self.encoder.format)
    }

    pub fn run(self, hand_over: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<OutputReport> {
        let source = &self.data.source;
        let path = &self.output.path;
        let columns = &self.encoder.columns;
        let mut folder =
            if let Target::Folder(paths) = &self.target { Some(self.open_folder(paths)?) } else { None };
        let driver =
            Driver::new(&self.output.runtime, &self.pool, &self.scan, self.sizing.layout, Stage::Write);
        // The input files of each output that is still to be written.
        let mut outputs = Vec::from_iter(std::iter::once(0..source.file_count()));
        let mut files = source.file_count();
        if let Some((own, unfinished)) = folder.as_ref().map(Folder::files) {
            for file in (0..source.file_count()).filter(|file| unfinished.binary_search(file).is_err()) {
                driver.pass_over_file(file, 0);
            }
            outputs = unfinished.into_iter().map(|file| file..file + 1).collect();
            files = own.len();
        }
        let files_read = outputs.iter().map(ExactSizeIterator::len).sum();
        let mut report = OutputReport {
            width: columns.width,
            model_id: self.models.id(),
            outliers: self.output.outliers.then_some(0),
            carried_columns: self.scan.stored.carried().iter().map(|field| field.name().clone()).collect(),
            files_read,
            files_reused: files - files_read,
            table_version: source.table_version(),
            ..OutputReport::default()
        };

        let tasks = outputs.into_iter().flat_map(|files| {
            let [start, end] =
                [Event::Start(files.start), Event::End(files.start)].map(|event| [Ok(Task::Signal(event))]);
            let partitions = files
                .flat_map(|file| self.scan.partitions_of(file, self.sizing.sizes))
                .map(|partition| Ok(partition?));
            start
                .into_iter()
                .chain(
                    group(partitions, self.sizing.sizes.partition_rows / 2).map(|task| task.map(Task::Read)),
                )
                .chain(end)
        });
        let work = |worker: &mut (Worker, HeldRows), task, context: &mut TaskContext<'_, Event>| match task {
            Task::Read(partitions) => self.work(worker, partitions, context),
            Task::Signal(event) => context.send(event),
        };
        let mut writer = None::<Writer>;
        let mut written = 0;
        let mut whole = None;
        let mut gaps = BTreeMap::new();
        let mut unknown = BTreeSet::new();
        let mut watched = WatchedGroups::new();
        let failed = |failure: Failure| failure.at(path);
        let consume = |event| {
            match event {
                Event::Start(_) | Event::End(_) if self.output.is_in_memory => {}
                Event::Gaps(more) => {
                    for (column, count) in more {
                        *gaps.entry(column).or_default() += count;
                    }
                }
                Event::Counted(GapCount { cells, empty_rows }) => {
                    report.missing_cells += cells;
                    report.empty_rows += empty_rows;
                }
                Event::Watched(more) => {
                    for (key, more) in more {
                        watched.entry(key).or_default().merge(more);
                    }
                }
                Event::Unknown(more) => {
                    for (key, count) in more {
                        report.rows_without_model += count;
                        unknown.insert(key);
                    }
                }
                Event::Start(input) => {
                    let file = match (&folder, &self.target) {
                        (Some(folder), _) => Some(folder.start(input)?),
                        (None, Target::File) => Some(OutputFile::create(path)?),
                        _ => None,
                    };
                    let mut started = self.encoder.start(file).map_err(failed)?;
                    started.add_metadata(MODEL_ID_KEY, report.model_id.clone());
                    if columns.score_type == ScoreType::I8 {
                        started.add_metadata("eigenstream.i8_step", columns.step.to_string());
                    }
                    if let Some(folder) = &folder {
                        started.add_metadata(stamp::KEY, folder.stamp(input).unwrap_or_default());
                    }
                    writer = Some(started);
                    written = 0;
                }
                Event::Rows { piece, rows, dropped, outliers } => {
                    match (&mut writer, piece) {
                        (None, Piece::Batches(batches)) => {
                            batches.into_iter().try_for_each(&mut *hand_over)?
                        }
                        (writer, piece) => {
                            writer.as_mut().expect("the output was started").append(piece).map_err(failed)?
                        }
                    }
                    written += rows;
                    report.rows += rows;
                    report.rows_dropped += dropped;
                    report.outliers = report.outliers.map(|so_far| so_far + outliers);
                }
                Event::End(file) => match (
                    self.encoder
                        .finish(writer.take().expect("the output was started"), written)
                        .map_err(failed)?,
                    &mut folder,
                ) {
                    (Some(output), Some(folder)) => folder.finish(file, output)?,
                    (output, _) => whole = output,
                },
            }
            Ok(())
        };
        let holding = self.scan.holding(self.inputs.width(), self.output.runtime.budget());
        let worker = || (Worker::default(), HeldRows::new(holding));
        driver.run(tasks, worker, work, consume)?;
        report.rows_dropped -= report.rows_without_model;
        let is_whole_table =
            self.direction == Direction::Forward && !self.output.is_partition && self.output.shard.is_none();
        let is_filtered = (0..source.file_count()).any(|file| !source.filter_of(file).is_empty());
        let drops_rows = self.models.first().missing() == Missing::Drop && !self.output.is_filled;
        let failure = match report.rows {
            _ if !is_whole_table => None,
            0 => (is_filtered && report.files_reused == 0)
                .then(|| ReadError::from(Problem::Nothing("no row passes [[where]]".into())).into()),
            rows => (report.rows_dropped == rows && drops_rows).then(|| self.all_dropped(rows, gaps)),
        };
        if let Some(error) = failure {
            // A rerun must not take these for finished work.
            if let Some(folder) = folder {
                folder.discard();
            }
            return Err(error);
        }
        whole.map_or(Ok(()), OutputFile::finish)?;
        let (mut notes, is_complete) = folder.map_or(Ok((Vec::new(), true)), Folder::publish)?;
        if !unknown.is_empty() {
            notes.push(format!(
                "these keys have no model, so their rows have null results: {}",
                name_some(unknown.iter())
            ));
        }
        let judge = |(key, watched): (Option<GroupKey>, _)| {
            let model = self.models.of(key.as_ref());
            self.output.batch_limits.judge(key, model, &watched)
        };
        Ok(OutputReport {
            batches: watched.into_iter().map(judge).collect(),
            notes: [source.notes(), self.notes.clone(), notes].concat(),
            is_complete,
            overlap: self.overlap.clone(),
            ..report
        })
    }
}
