//! The pass of a transform or an inverse.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use eigenstream_block::{Block, Layout};
use eigenstream_reader::Partition;

use super::columns::Worker;
use super::direction::Direction;
use super::encoder::{Failure, Piece, Writer};
use super::folder::Folder;
use super::job::{Target, WriteJob};
use super::options::OutputReport;
use super::{carried, outliers, stamp};
use crate::driver::{Pass, TaskContext, group};
use crate::error::{Error, Result};
use crate::files::{OutputFile, digest};
use crate::runtime::Stage;

enum Task<'a> {
    Read(Vec<Partition<'a>>),
    Signal(Event),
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
}

fn count_gaps(block: &Block<'_>, gaps: &mut BTreeMap<usize, u64>) {
    for row in 0..block.rows() {
        let cells: Box<dyn Iterator<Item = (usize, f64)>> = match block.layout() {
            Layout::Sparse(sparse) => Box::new(sparse.cells(row)),
            _ => Box::new((0..block.width()).map(|column| (column, block.get(row, column)))),
        };
        for (column, _) in cells.filter(|(_, value)| value.is_nan()) {
            *gaps.entry(column).or_default() += 1;
        }
    }
}

impl WriteJob<'_> {
    fn encode(&self, batches: Vec<RecordBatch>) -> Result<Event> {
        let columns = &self.encoder.columns;
        let count = |of: &dyn Fn(&RecordBatch) -> usize| batches.iter().map(of).sum::<usize>() as u64;
        let (rows, dropped) =
            (count(&RecordBatch::num_rows), count(&|batch| batch.column(columns.carried).null_count()));
        let flags = |batch: &RecordBatch| {
            batch.column_by_name(outliers::FLAG).map_or(0, |flags| flags.as_boolean().true_count())
        };
        let outliers = if self.output.outliers { count(&flags) } else { 0 };
        let piece = self.encoder.encode(batches).map_err(|failure| failure.at(&self.output.path))?;
        Ok(Event::Rows { piece, rows, dropped, outliers })
    }

    fn work(
        &self,
        worker: &mut Worker,
        partitions: Vec<Partition<'_>>,
        context: &mut TaskContext<'_, Event>,
    ) -> Result<()> {
        let (columns, mut batches, mut bytes) = (&self.encoder.columns, Vec::new(), 0);
        let mut gaps = BTreeMap::new();
        for partition in partitions {
            context.read(partition, |batch, send| {
                if bytes >= self.sizing.piece_bytes {
                    send(self.encode(std::mem::take(&mut batches))?)?;
                    bytes = 0;
                }
                let carried = batch
                    .carried
                    .iter()
                    .zip(columns.schema.fields())
                    .map(|(array, field)| carried::convert(array, field.data_type()));
                let carried = carried
                    .collect::<Result<_, _>>()
                    .map_err(|error| Failure::from(error).at(&self.output.path))?;
                let mapped = worker.map(&self.mapping, columns, &self.inputs, &batch.block, carried)?;
                if mapped.column(columns.carried).null_count() == mapped.num_rows() {
                    count_gaps(&batch.block, &mut gaps);
                }
                let size = |array: &arrow_array::ArrayRef| {
                    array.to_data().get_slice_memory_size().unwrap_or(0) as u64 + 200
                };
                bytes += mapped.columns().iter().map(size).sum::<u64>();
                batches.push(mapped);
                Ok(())
            })?;
        }
        if !gaps.is_empty() {
            context.send(Event::Gaps(gaps))?;
        }
        if batches.is_empty() { Ok(()) } else { context.send(self.encode(batches)?) }
    }

    /// The error for a transform that gave no row a score, with the features that lack most.
    fn all_dropped(&self, rows: u64, gaps: BTreeMap<usize, u64>) -> Error {
        const SHOWN: usize = 8;
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let named: Vec<String> = gaps
            .iter()
            .take(SHOWN)
            .map(|&(column, count)| format!("'{}' ({count})", self.inputs.names[column]))
            .collect();
        let more =
            if gaps.len() > SHOWN { format!(" and {} more", gaps.len() - SHOWN) } else { String::new() };
        let reason = format!(
            "every one of the {rows} rows was dropped for missing values (null or NaN), in {}{more}; use [[missing=mean]] to score them anyway",
            named.join(", ")
        );
        Error::TooFewRows { input: self.data.name(), reason }
    }

    pub fn run(self, hand_over: &mut dyn FnMut(RecordBatch)) -> Result<OutputReport> {
        let (source, path, columns) = (&self.data.source, &self.output.path, &self.encoder.columns);
        let folder = match &self.target {
            Target::Folder(paths) => {
                let options = format!(
                    "{:?}",
                    (
                        env!("CARGO_PKG_VERSION"),
                        &self.inputs,
                        &columns.schema,
                        &self.data.options.raw,
                        &self.data.options.text,
                        self.output.is_verbatim
                    )
                );
                Some(Folder::open(
                    path,
                    source,
                    paths,
                    digest(&self.model.to_bytes()?) + &digest(options.as_bytes()),
                    self.encoder.format,
                    self.output.stale,
                )?)
            }
            _ => None,
        };
        let pass = Pass::new(&self.output.runtime, &self.pool, &self.scan, self.sizing.layout, Stage::Write);
        // The input files of each output that is still to be written.
        let mut outputs = Vec::new();
        match &folder {
            None => outputs.push(0..source.file_count()),
            Some(folder) => {
                for file in 0..source.file_count() {
                    if folder.is_finished(file)? {
                        pass.pass_over_file(file, 0)
                    } else {
                        outputs.push(file..file + 1)
                    }
                }
            }
        }
        let files_read = outputs.iter().map(ExactSizeIterator::len).sum();
        let mut report = OutputReport {
            width: columns.width,
            outliers: self.output.outliers.then_some(0),
            carried_columns: self.scan.stored.carried().iter().map(|field| field.name().clone()).collect(),
            files_read,
            files_reused: source.file_count() - files_read,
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
        let work = |worker: &mut Worker, task, context: &mut TaskContext<'_, Event>| match task {
            Task::Read(partitions) => self.work(worker, partitions, context),
            Task::Signal(event) => context.send(event),
        };
        let (mut writer, mut written, mut whole) = (None::<Writer>, 0, None);
        let mut gaps = BTreeMap::new();
        let failed = |failure: Failure| failure.at(path);
        let consume = |event| {
            match event {
                Event::Start(_) | Event::End(_) if self.output.is_in_memory => {}
                Event::Gaps(more) => {
                    for (column, count) in more {
                        *gaps.entry(column).or_default() += count;
                    }
                }
                Event::Start(input) => {
                    let file = match (&folder, &self.target) {
                        (Some(folder), _) => Some(folder.start(input)?),
                        (None, Target::File) => Some(OutputFile::create(path)?),
                        _ => None,
                    };
                    let mut started = self.encoder.start(file).map_err(failed)?;
                    if let Some(folder) = &folder {
                        started.add_metadata(stamp::KEY, folder.stamp(input).unwrap_or_default());
                    }
                    (writer, written) = (Some(started), 0);
                }
                Event::Rows { piece, rows, dropped, outliers } => {
                    match (&mut writer, piece) {
                        (None, Piece::Batch(batch)) => hand_over(batch),
                        (writer, piece) => {
                            writer.as_mut().expect("the output was started").append(piece).map_err(failed)?
                        }
                    }
                    (written, report.rows, report.rows_dropped) =
                        (written + rows, report.rows + rows, report.rows_dropped + dropped);
                    report.outliers = report.outliers.map(|so_far| so_far + outliers);
                }
                Event::End(file) => match (
                    self.encoder
                        .finish(writer.take().expect("the output was started"), written)
                        .map_err(failed)?,
                    &folder,
                ) {
                    (Some(output), Some(folder)) => folder.finish(file, output)?,
                    (output, _) => whole = output,
                },
            }
            Ok(())
        };
        pass.run(tasks, Worker::default, work, consume)?;
        let is_whole_table = self.direction == Direction::Forward && !self.output.is_partition;
        if is_whole_table && report.rows > 0 && report.rows_dropped == report.rows {
            // A rerun must not take these for finished work.
            if let Some(folder) = folder {
                folder.discard();
            }
            return Err(self.all_dropped(report.rows, gaps));
        }
        whole.map_or(Ok(()), OutputFile::finish)?;
        let published = folder.map(Folder::publish).transpose()?;
        Ok(OutputReport {
            notes: [source.notes(), self.notes.clone(), published.unwrap_or_default()].concat(),
            ..report
        })
    }
}
