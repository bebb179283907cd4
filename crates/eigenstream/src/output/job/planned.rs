//! A planned transform or inverse: where it reads, what it computes and where it writes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eigenstream_block::NumberType;
use eigenstream_moments::{InstructionSet, Missing};
use eigenstream_reader::{Carry, Features, ScanOptions, is_url, table_at_or_above};
use rayon::ThreadPool;

use super::by_group::GroupScorer;
use super::direction::Direction;
use super::eigenvec;
use super::models::Models;
use super::sizing::{OutputShape, Sizing};
use super::stored_scores::{find_scores, map_back};
use crate::accuracy::arithmetic_of_scores;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::grouping::Holding;
use crate::model::Mapping;
use crate::model::{Model, score_features};
use crate::output::encoding::carried;
use crate::output::encoding::columns::Columns;
use crate::output::encoding::encoder::Encoder;
use crate::output::encoding::format::Format;
use crate::output::encoding::netcdf;
use crate::output::folder::names;
use crate::output::options::Output;
use crate::plan::Plan;
use crate::preprocess::Removal;
use crate::preprocess::{Given, Overlap, PreparedScan, Preparer, RowPipeline};
use crate::scoring::ScoreType;
use crate::scoring::{Scorer, Watched};

pub(crate) enum Target {
    Caller,
    Stdout,
    File,
    /// A folder, with the path of each input file's output.
    Folder(Vec<PathBuf>),
}

pub(crate) enum Scoring<'a> {
    Plain(Scorer<'a>),
    ByGroup(GroupScorer<'a>),
}

pub(crate) struct WriteJob<'a> {
    pub models: Models<'a>,
    pub output: &'a Output,
    pub data: &'a Dataset,
    pub direction: Direction,
    pub target: Target,
    pub inputs: Arc<Features>,
    pub scan: PreparedScan<'a>,
    pub scoring: Scoring<'a>,
    pub encoder: Encoder,
    pub sizing: Sizing,
    pub pool: ThreadPool,
    pub notes: Vec<String>,
    pub overlap: Option<Overlap>,
    pub plan: Plan,
}

fn choose_target(data: &Dataset, path: &Path) -> Result<(Target, Format)> {
    let extension = path.extension().map(|extension| extension.to_string_lossy());
    let is_folder =
        path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") || extension.is_none();
    let format = extension.as_deref().and_then(Format::of);
    if path == Path::new("-") {
        return Ok((Target::Stdout, Format::Csv));
    } else if is_folder && !path.is_file() {
        let format = format.or(Format::of(data.source.format_of(0))).unwrap_or(Format::Parquet);
        return Ok((Target::Folder(names::paths(path, &data.source, format)?), format));
    }
    let unknown = || {
        Error::InvalidOption(format!(
            "{}: [[output]] needs a .parquet, .npy, .arrow, .csv, .tsv, .nc or .eigenvec file, a folder that ends in /, or -",
            eigenstream_reader::shown(path).display()
        ))
    };
    Ok((Target::File, format.ok_or_else(unknown)?))
}

/// Fails if the output at a `path` would lie in a table that keeps a list of its files.
fn refuse_table(target: &Target, path: &Path) -> Result<()> {
    let folder = match target {
        Target::Folder(_) => Some(path),
        Target::File => path.parent(),
        _ => None,
    };
    if let Some((kind, table)) = folder.and_then(table_at_or_above) {
        let reason = format!(
            "{} is {kind} table, which would not list the new files; write them to a folder outside it, and add them with the table's own library",
            table.display()
        );
        return Err(Error::Output { path: eigenstream_reader::shown(path), reason });
    }
    Ok(())
}

/// Refuses what can't be read or written, before anything is.
fn check(models: Models<'_>, data: &Dataset, output: &Output) -> Result<(Target, Format)> {
    data.require_rows()?;
    let tensor_files = data.source.tensor_files();
    let (target, format) = if output.is_in_memory {
        (Target::Caller, Format::Arrow)
    } else {
        choose_target(data, &output.path)?
    };
    refuse_table(&target, &output.path)?;
    let others: Vec<&Path> =
        models.path().into_iter().chain(tensor_files.iter().map(|file| file.path.as_path())).collect();
    match &target {
        Target::Caller | Target::Stdout => {}
        Target::File => data.refuse_inputs(std::slice::from_ref(&output.path), &others)?,
        Target::Folder(paths) => data.refuse_inputs(paths, &others)?,
    }
    require(
        format != Format::Npy || !(output.names_columns() || output.outliers),
        "a .npy file holds only the results; write .parquet, .arrow or .csv for [[keep]] or [[outliers]]",
    )?;
    require(format.is_text() || !output.is_verbatim, "[[verbatim]] applies only to CSV and TSV")?;
    require(
        output.stale.is_none() || matches!(target, Target::Folder(_)),
        "[[stale]] applies only where the output is a folder",
    )?;
    require(
        output.shard.is_none() || matches!(target, Target::Folder(_)) && data.source.is_repeatable(),
        "[[shard]] shares out the files of the input, so it needs files, and an [[output]] that is a folder",
    )?;
    require(
        !output.skips_new_groups || !models.group_by().is_empty(),
        "[[skip_new_groups]] applies only to the models of [[group_by]]",
    )?;
    Ok((target, format))
}

impl<'a> WriteJob<'a> {
    pub fn new(
        models: Models<'a>,
        direction: Direction,
        data: &'a Dataset,
        output: &'a Output,
    ) -> Result<Self> {
        require(
            direction == Direction::Forward || !output.outliers,
            "[[outliers]] applies only to a transform",
        )?;
        require(
            output.score_type.is_none_or(ScoreType::is_float)
                || (direction == Direction::Forward && models.group_by().is_empty()),
            "[[dtype]] can be i8 or bits only for the scores of one model",
        )?;
        require(
            !output.is_filled
                || (direction == Direction::Forward && !output.outliers && output.score_type.is_none()),
            "[[filled]] gives the features of a transform in their own type, so it can't be used with [[outliers]] or [[dtype]]",
        )?;
        require(
            !output.batch_limits.are_set() || (direction == Direction::Forward && !output.is_filled),
            "[[max_shift]], [[max_missing]] and [[max_outliers]] judge rows while they are scored, so they can't be used with [[filled]] or an inverse",
        )?;
        let model = models.first();
        output.batch_limits.check(model)?;
        let missing = if output.is_filled { Missing::Em } else { model.missing_in_steps() };
        direction.check(model)?;
        let (target, format) = check(models, data, output)?;
        require(
            !matches!(format, Format::NetCdf | Format::Eigenvec)
                || (direction == Direction::Forward
                    && !output.is_filled
                    && output.score_type.is_none_or(ScoreType::is_float)),
            "a .nc or an .eigenvec file holds scores as floats; write .parquet, .arrow or .csv for features, or for another [[dtype]]",
        )?;
        let source = &data.source;
        let unfiltered = model.row_pipeline().unfiltered.as_ref().map_or(&[][..], |features| &features.names);
        let ((inputs, components), outputs, pipeline, except) = match direction {
            Direction::Forward if output.is_filled => (
                (models.stored_features().clone().into(), Vec::new()),
                models.stored_features().width(),
                data.with_own_markers(&model.row_pipeline().markers_only()),
                [models.empty_columns(), unfiltered].concat(),
            ),
            Direction::Forward => (
                (models.features(), Vec::new()),
                models.n_components(),
                data.with_own_markers(&models.shared_steps()),
                [
                    models.empty_columns(),
                    model.row_pipeline().inputs().map_or(&[], |inputs| &inputs.names),
                    unfiltered,
                ]
                .concat(),
            ),
            Direction::Backward => (
                find_scores(model, data).map(|(scores, components)| (scores.into(), components))?,
                model.n_features(),
                data.with_own_markers(&RowPipeline::default()),
                Vec::new(),
            ),
        };
        let covariates = model.row_pipeline().covariates();
        let lacked =
            covariates.iter().find(|name| direction == Direction::Backward && !source.has_stored(name));
        // The stamps of times with bounds don't tell their parts, so the scores carry those for an inverse.
        let facts = covariates.iter().filter(|name| source.needs_time_bounds(name)).cloned().collect();
        let options = ScanOptions {
            carry: if format == Format::Eigenvec {
                eigenvec::ids(models, source, output)?
            } else if format == Format::Npy || output.keep.as_ref().is_some_and(Vec::is_empty) {
                Carry::Nothing
            } else {
                output.keep.clone().map_or(Carry::Rest { except, facts }, |patterns| Carry::Named {
                    patterns,
                    flag: "[[keep]]",
                    with_row_names: true,
                })
            },
            // A folder keeps its keys in its paths.
            carry_keys: output.names_columns() || !matches!(target, Target::Folder(_)),
            // Readers of Parquet and Arrow add the keys of a folder, and some fail if a file has such a column too.
            drops_shared_keys: matches!(target, Target::Folder(_))
                && matches!(format, Format::Parquet | Format::Arrow | Format::Npy),
            keys: models.group_by().into(),
            facts: if lacked.is_some() { Vec::new() } else { covariates.into() },
            keep_empty_rows: missing != Missing::Error || direction == Direction::Backward,
            is_of_a_new_sample: direction == Direction::Forward,
            ..data.scan_options(&output.runtime)
        };
        let scan_by = |pipeline: &RowPipeline| {
            let preparer = Preparer::new(pipeline, &inputs, missing, Given::Needed)?
                .rounding_if(models.all().into_iter().all(Model::scores_bear_rounding));
            PreparedScan::new(source, preparer, options.clone())
        };
        let mut scan = scan_by(&pipeline)?;
        // Only judging a row, and estimating its gaps, need its residuals cell by cell.
        let stays_sparse = scan.stored.listed_per_row().is_some()
            && !missing.keeps_gaps()
            && !output.outliers
            && !output.batch_limits.are_set();
        let kept_fit = pipeline.covariate_fit().filter(|_| stays_sparse);
        if let Some(fit) = kept_fit {
            let mut keeping = pipeline.clone();
            keeping.set_removal(Removal::FromProducts(fit.clone()));
            scan = scan_by(&keeping)?;
        }
        let (overlap, of_overlap) = Overlap::of(&scan, &inputs, data.options.allow_absent)?.unzip();
        let has_others = source.first_columns().1
            > scan.stored.vector_column().map_or(
                unfiltered
                    .len()
                    .max(inputs.width().max(model.input_features().width()) + models.empty_columns().len()),
                |_| 1,
            );
        let note = "a .npy file holds only the results, so the input's other columns are not in it";
        let mut notes = Vec::from_iter(
            (format == Format::Npy && output.keep.is_none() && has_others).then(|| note.into()),
        );

        notes.extend(of_overlap);
        notes.extend(lacked.map(|name| format!("the scores don't carry '{name}', so the features are restored without the part of [[regress]]; carry it with [[keep]]")));
        if direction == Direction::Forward {
            notes.extend(data.check_meaning(model.meaning(), model.row_pipeline())?);
        }
        let is_single_precision = scan.stored.all_types(NumberType::is_narrow_float);
        let score_type =
            output.score_type.unwrap_or(if is_single_precision { ScoreType::F32 } else { ScoreType::F64 });
        let vector = match format {
            _ if output.is_in_memory => Some("results"),
            Format::Npy => Some("rows"),
            Format::NetCdf => Some("scores"),
            Format::Csv | Format::Tsv | Format::Eigenvec => None,
            Format::Parquet | Format::Arrow => direction
                .vector_column(model, scan.stored.vector_column())
                .or((score_type == ScoreType::Bits).then_some("bits")),
        };
        let columns = scan.stored.carried().len() + vector.map_or(outputs, |_| 1);
        let shape = OutputShape {
            inputs: inputs.width(),
            outputs,
            columns,
            carried: scan.stored.carried().len(),
            score_type,
            format,
            outliers: output.outliers || output.batch_limits.max_outliers.is_some(),
            watched_bytes: match output.batch_limits.are_set() {
                true => models.all().len() as u64 * Watched::bytes_for(inputs.width()),
                false => 0,
            },
            estimated: (output.is_filled
                || (direction == Direction::Forward && model.missing().estimates_gaps()))
            .then(|| {
                models.all().into_iter().map(|model| model.unrotated().n_components()).fold(0, usize::max)
            }),
            held_bytes: if models.group_by().is_empty() {
                0
            } else {
                Holding::bytes_within(output.runtime.budget())
            },
            is_uploaded: is_url(&output.path),
        };
        let runtime = data.runtime_from(&output.runtime);
        let pool = runtime.pool()?;
        let sizing = Sizing::new(shape, &models.all(), &scan, &runtime)?;

        let written = score_type.number_type();
        let scoring = match (direction, models) {
            (Direction::Backward, _) => {
                let covariates = model.covariates_put_back().filter(|_| lacked.is_none());
                Scoring::Plain(Scorer::plain(
                    Mapping { covariates, ..map_back(model, &components, &scan)? },
                    inputs.clone(),
                ))
            }
            (_, Models::One(model)) if kept_fit.is_some() => {
                Scoring::Plain(Scorer::plain(model.map_past_covariates(), inputs.clone()))
            }
            (_, Models::One(model)) if output.is_filled => Scoring::Plain(Scorer::filling(model, &inputs)?),
            (_, Models::One(model)) => Scoring::Plain(output.scorer(model, &inputs, written)),
            (_, Models::ByGroup(groups)) => {
                Scoring::ByGroup(GroupScorer::new(groups, output, written, &scan)?)
            }
        };
        let arithmetic = match &scoring {
            Scoring::Plain(scorer) => scorer.arithmetic(),
            Scoring::ByGroup(_) => arithmetic_of_scores(model.explained_variance(), written),
        };
        let results = match direction {
            Direction::Forward if output.is_filled => inputs.names.clone(),
            Direction::Forward if format == Format::Eigenvec => {
                (1..=outputs).map(|number| format!("PC{number}")).collect()
            }
            Direction::Forward => score_features(outputs).names,
            Direction::Backward => model.features().names.clone(),
        };
        let refuse = |reason| Error::Output { path: output.path.clone(), reason };
        let carried = scan
            .stored
            .carried()
            .iter()
            .map(|field| carried::field_in(format, field))
            .collect::<Result<Vec<_>, _>>()
            .map_err(refuse)?;
        let carried = if format == Format::Eigenvec { eigenvec::renamed(&carried)? } else { carried };
        let mut columns =
            Columns::new(&carried, &results, vector, score_type, output.outliers).map_err(refuse)?;
        columns.step = model.i8_step();
        if format == Format::Eigenvec {
            columns.factors = eigenvec::factors(model);
        }
        // PLINK must find the ids as they are.
        let is_verbatim = output.is_verbatim || format == Format::Eigenvec;
        let mut encoder =
            Encoder::new(format, columns, is_verbatim).map_err(|failure| failure.at(&output.path))?;
        if format == Format::NetCdf {
            let axis = source
                .row_coordinates()
                .first()
                .copied()
                .filter(|_| source.row_axes().is_some_and(|axes| axes.len() < 2));
            encoder.preamble = netcdf::start(&encoder.columns, axis, &models.id()).map_err(refuse)?;
        }
        if direction == Direction::Forward && !output.is_filled && models.group_by().is_empty() {
            notes.extend(model.shrinkage_note());
        }
        let plan = Plan {
            method: "projection",
            rows: source.rows(),
            features: inputs.width(),
            arithmetic: if scan.all_types(NumberType::is_narrow_float) {
                arithmetic.name()
            } else {
                "float64"
            },
            instruction_set: InstructionSet::best().name(),
            block_rows: sizing.sizes.max_block_rows,
            threads: pool.current_num_threads(),
            readers: sizing.layout.readers,
            measures_first: false,
            passes_before: Vec::new(),
            second_pass_possible: false,
            peak_bytes: sizing.peak_bytes,
            budget_bytes: sizing.budget_bytes,
        };
        Ok(Self {
            models,
            output,
            data,
            direction,
            target,
            inputs,
            scan,
            scoring,
            encoder,
            sizing,
            pool,
            notes,
            overlap,
            plan,
        })
    }
}
