//! The input of a job.

use std::path::{Path, PathBuf};

use eigenstream_reader::Annotated;
use eigenstream_reader::{InMemory, Logged, Meaning, OpenOptions, Sample, ScanOptions, Source, shown};

use crate::error::{Error, Result, require};
use crate::files::{OutputFile, is_state};
use crate::preprocess::RowPipeline;
use crate::preprocess::{Sifted, VariantSieve, Wanted};
use crate::runtime::{ALLOWED_MEMORY, Runtime};

/// Files that are read as one matrix. Opening reads their schemas, and pins each file: one that changes later is an
/// error. It reads no rows, but for genotypes, which [`Pca::open`](crate::Pca::open) is the better way to open.
#[derive(Debug)]
pub struct Dataset {
    pub(crate) source: Source,
    pub(crate) options: OpenOptions,
    /// Why it lacks some of the variants of its files, if it does.
    pub(crate) sifted: Option<Sifted>,
}

impl Dataset {
    /// Opens a file, a folder, a glob, a URL, or `-` for standard input.
    pub fn open(input: impl AsRef<Path>) -> Result<Self> {
        Self::open_all([input], &OpenOptions::default(), &Runtime::new())
    }

    /// Opens several inputs, in this order.
    pub fn open_all(
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &OpenOptions,
        runtime: &Runtime,
    ) -> Result<Self> {
        Self::open_for(&paths_of(inputs), options, (Wanted::All, Vec::new()), runtime)
    }

    /// The same for a job that needs just the `wanted` variants of any genotypes, and the `named` columns besides.
    pub(crate) fn open_for(
        inputs: &[PathBuf],
        options: &OpenOptions,
        (wanted, named): (Wanted<'_>, Vec<String>),
        runtime: &Runtime,
    ) -> Result<Self> {
        require(!inputs.is_empty(), "there is no input; name a file, a folder, a glob or -")?;
        require(
            options.raw.is_none_or(|raw| raw.width > 0) && options.text.width != Some(0),
            "[[width]] must be at least 1",
        )?;
        require(options.autosomes != Some(0), "[[autosomes]] must be at least 1")?;
        require(options.text.first_index <= Some(1), "[[first_index]] must be 0 or 1")?;
        let sieve = VariantSieve::new(wanted, named, runtime);
        let opened = runtime.pool()?.install(|| Source::open_through(inputs, options, Some(&sieve)));
        let Some((source, sifted)) = sieve.finish(opened)? else {
            return Self::open_all(inputs, options, runtime);
        };
        runtime.release_freed_memory();
        Ok(Self { source, options: options.clone(), sifted })
    }

    /// Rows that are already in memory, for every route and on as many threads as they can use. A matrix can be given the
    /// `names` of its columns, which are otherwise `0`, `1`, ...
    ///
    /// ```
    /// use eigenstream::{Dataset, InMemory, NumberType, Pca, SharedArray};
    ///
    /// let values = SharedArray::new([9_u8, 9, 3, 3, 7, 5, 5, 7], NumberType::U8);
    /// let data = Dataset::in_memory(InMemory::Matrix { values, width: 2, by_columns: false }, None)?;
    /// assert!((Pca::new().fit(&data)?.explained_variance()[0] - 12.0).abs() < 1e-12);
    /// # Ok::<(), eigenstream::Error>(())
    /// ```
    pub fn in_memory(rows: InMemory, names: Option<Vec<String>>) -> Result<Self> {
        Ok(Self {
            source: Source::in_memory("the data", rows, names)?,
            options: OpenOptions::default(),
            sifted: None,
        })
    }

    /// Gives its one matrix more columns, a choice of rows or conditions. Rows in memory have no other way to get those.
    pub fn annotate(&mut self, annotated: &Annotated) -> Result<()> {
        Ok(self.source.annotate(annotated)?)
    }

    /// The number of files with rows; states don't count.
    pub fn files(&self) -> usize {
        self.source.file_count()
    }

    /// The names of those files, in the order in which they are read.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        (0..self.files()).map(|file| self.source.file_name(file))
    }

    /// The names of the columns of those files. One may stand several times.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.source.column_names()
    }

    /// What was guessed or passed over so far, for a person to check.
    pub fn notes(&self) -> Vec<String> {
        self.source.notes()
    }

    /// The version of the Delta table that it reads, if it is one.
    pub fn table_version(&self) -> Option<u64> {
        self.source.table_version()
    }

    /// The number of rows, where every file states it and no condition has to be tested on them.
    pub fn rows(&self) -> Option<u64> {
        self.source.rows()
    }

    /// Checks, before a long job, that a model or a state can be saved to `path`, and that this would
    /// overwrite none of these files or states.
    pub fn check_output(&self, path: impl AsRef<Path>) -> Result<()> {
        let used = self.source.tensor_files().iter().filter(|file| file.is_named || is_state(&file.path));
        self.refuse_inputs(
            &[path.as_ref().into()],
            &used.map(|file| file.path.as_path()).collect::<Vec<_>>(),
        )?;
        OutputFile::create(path).map(drop)
    }

    /// Fails if any of `outputs` is one of these files or of `others`, under any name.
    pub(crate) fn refuse_inputs(&self, outputs: &[PathBuf], others: &[&Path]) -> Result<()> {
        let reason = "this is an input, and the output would overwrite it; choose another [[output]]".into();
        self.source
            .input_among(outputs, others)
            .map_or(Ok(()), |input| Err(Error::Output { path: shown(input), reason }))
    }

    /// `pipeline` with the markers that these files were opened with.
    pub(crate) fn with_own_markers(&self, pipeline: &RowPipeline) -> RowPipeline {
        RowPipeline { na: pipeline.na.and(&self.options.text.missing_values), ..pipeline.clone() }
    }

    /// About `most` of its `rows`, if there are more.
    pub(crate) fn sample_of(&self, most: u64, rows: Option<u64>, seed: u64) -> Option<Sample> {
        let rows = rows.filter(|&rows| rows > most)?;
        Some(self.source.sample_in_runs(most, seed).unwrap_or(Sample::about(most, rows, seed)))
    }

    /// What any scan of it under `runtime` has.
    pub(crate) fn scan_options(&self, runtime: &Runtime) -> ScanOptions {
        let exceeds_memory = self.source.bytes().is_some_and(|bytes| bytes > *ALLOWED_MEMORY);
        ScanOptions { exceeds_memory, budget: runtime.budget(), ..ScanOptions::default() }
    }

    /// The `runtime` for a job on these rows. Starting every thread of a large machine takes several times as long as a
    /// small call on rows in memory.
    pub(crate) fn runtime_from(&self, runtime: &Runtime) -> Runtime {
        const CELLS_PER_THREAD: u64 = 1 << 16;
        match self.source.is_in_memory().then(|| self.source.cells()).flatten() {
            Some(cells) => runtime.clone().with_default_threads_up_to(cells.div_ceil(CELLS_PER_THREAD)),
            None => runtime.clone(),
        }
    }

    /// Fails if a model or a state was given for rows, or if it is plain that no row passes the conditions.
    pub(crate) fn require_rows(&self) -> Result<()> {
        self.source.require_passing_rows()?;
        let reason = "this is a model or a state, where rows are needed".into();
        let file = self.source.tensor_files().iter().find(|file| file.is_named || self.files() == 0);
        file.map_or(Ok(()), |file| {
            Err(Error::Stored { file: Some(shown(&file.path).display().to_string()), reason })
        })
    }

    /// Fails if its values are on another scale than the `fitted` ones of a model with this `pipeline`. A model that has
    /// no record of them keeps its scores, and can only give a note.
    pub(crate) fn check_meaning(&self, fitted: &Meaning, pipeline: &RowPipeline) -> Result<Option<String>> {
        self.source.meaning()?;
        self.source.check_scale(fitted, "the model")?;
        let logged = self.source.first_file_that(|own| matches!(own.logged, Some(Logged::Base(_))));
        let note = |file| format!("{file}: it holds logarithms already, and the model takes them again");
        Ok(logged.filter(|_| pipeline.log1p).map(note))
    }

    /// The axes that are the rows, if it is an array with coordinates or with more than two axes.
    pub fn row_axes(&self) -> Option<&[usize]> {
        self.source.row_axes()
    }

    /// The input's name in a message about all of it.
    pub(crate) fn name(&self) -> Option<String> {
        (self.files() == 1).then(|| self.source.file_name(0).into())
    }
}

pub(crate) fn paths_of(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    inputs.into_iter().map(|input| input.as_ref().into()).collect()
}
