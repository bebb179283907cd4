//! The rows that a report draws: a uniform sample, and the worst outliers.

use std::collections::{HashMap, HashSet};

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use eigenstream_block::{Place, Values};
use eigenstream_moments::Projection;
use eigenstream_reader::{Batch, Carry, priority};

use super::series::position;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::inspect::{ModelPass, PassBytes};
use crate::lowest::LowestKeys;
use crate::model::Model;
use crate::runtime::Runtime;
use crate::scoring::{Judgement, ScoreType, Scorer, Worker};

const DRAWN: usize = 3000;
/// The components that get a panel.
pub(super) const PANELS: usize = 6;
const WORST: usize = 100;
/// Scoring more rows than take this many multiplications would keep a page waiting.
const MOST_WORK: f64 = 3e11;
/// A sparse cell takes as long as this many dense ones.
const SPARSE_CELL_WORK: f64 = 8.0;
const LABEL_CHARACTERS: usize = 60;
const MOST_IDS: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub file: usize,
    pub place: Place,
    /// Its place along the coordinate of the rows.
    pub along: Option<f64>,
    /// Its first scores; with one component, the score and the residual.
    pub scores: Vec<f64>,
    /// Its value in each column that names the rows. Only an outlier has them.
    pub ids: Vec<Option<String>>,
    pub t2: f64,
    pub q: f64,
    pub is_outlier: bool,
    pub top_feature: String,
    pub label: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Points {
    pub sample: Vec<Point>,
    /// The worst first.
    pub worst: Vec<Point>,
    pub scored: u64,
    pub outliers: u64,
    pub id_columns: Vec<String>,
}

#[derive(Default)]
struct Gathered {
    sample: LowestKeys<Point>,
    worst: LowestKeys<Point>,
    scored: u64,
    outliers: u64,
}

impl Points {
    pub fn gather(
        model: &Model,
        data: &Dataset,
        options: &ReportOptions,
        ids: Option<&[String]>,
    ) -> Result<Self> {
        let width = model.n_features();
        let count = model.n_components();
        let seed = options.seed;
        let limits = model.control_limits();
        let axis = data.source.row_coordinates().first().map(|&name| name.to_owned());
        let carrying = |named: &[String]| Carry::Named {
            patterns: Vec::from_iter(options.color.iter().chain(&axis).chain(named).cloned()),
            flag: if ids.is_some() { "[[color]] or [[ids]]" } else { "[[color]]" },
            with_row_names: ids.is_none(),
        };
        require(options.sample != Some(0), "[[sample]] must be at least 1")?;
        let mut carry = carrying(&ids.map_or_else(|| likely_ids(model, data), <[String]>::to_vec));
        let mut pass = ModelPass::new(model, data, &options.runtime, carry.clone(), None).or_else(|_| {
            // A column that nobody asked for may differ in type from file to file.
            carry = carrying(ids.unwrap_or_default());
            ModelPass::new(model, data, &options.runtime, carry.clone(), None)
        })?;
        let cells = pass
            .scan
            .stored
            .listed_per_row()
            .map_or(width as f64, |listed| SPARSE_CELL_WORK * (listed + 16.0));
        let most =
            options.sample.unwrap_or(((MOST_WORK / cells / (count + 16) as f64) as u64).max(DRAWN as u64));
        if let Some(sample) = data.sample_of(most, data.rows(), seed) {
            pass = ModelPass::new(model, data, &options.runtime, carry, Some(sample))?;
        }
        let is_drawable = |field: &arrow_schema::FieldRef| {
            !field.data_type().is_nested() && arrow_cast::can_cast_types(field.data_type(), &DataType::Utf8)
        };
        let carried = pass.scan.stored.carried();
        let place_of = |name: &String| carried.iter().position(|field| field.name() == name);
        let axis_place = axis.as_ref().and_then(place_of);
        let color_place =
            options.color.as_ref().and_then(place_of).filter(|&place| is_drawable(&carried[place]));
        require(
            color_place.is_some() || options.color.is_none(),
            "[[color]] needs one column of numbers, text or dates",
        )?;
        let is_id = |&place: &usize| is_drawable(&carried[place]) && Some(place) != color_place;
        let most_ids = if ids.is_some() { usize::MAX } else { MOST_IDS };
        let id_places = Vec::from_iter((0..carried.len()).filter(is_id).take(most_ids));
        let id_columns = id_places.iter().map(|&place| carried[place].name().clone()).collect();
        let maps = Projection::bytes_for(width, count) + Projection::bytes_for(count, 2 * width);
        pass.budget.require("this job", maps)?;
        let scorer = Scorer::judging(model);

        let fold = |worker: &mut Worker, gathered: &mut Gathered, batch: &Batch<'_>| {
            let mut values = Vec::new();
            let keep = |scores: Values<'_>, _: &[usize]| scores.widen_into(&mut values);
            let ((), judged) = scorer.score(worker, &batch.block, ScoreType::F64, keep)?;
            let label = |place: usize, row: usize| {
                let text = arrow_cast::cast(&batch.carried[place].slice(row, 1), &DataType::Utf8).ok()?;
                Some(text.as_string::<i32>().iter().next()??.chars().take(LABEL_CHARACTERS).collect())
            };
            for (row, judgement) in judged.into_iter().enumerate() {
                let Some(Judgement { t2, q, is_outlier, top_feature, .. }) = judgement else { continue };
                let location = batch.block.locate(row);
                let point = || Point {
                    file: location.file_number,
                    place: location.place,
                    along: axis_place.and_then(|place| position(&batch.carried[place], row)),
                    scores: values[row * count..][..count.min(PANELS)]
                        .iter()
                        .copied()
                        .chain((count == 1).then_some(q))
                        .collect(),
                    ids: id_places.iter().filter(|_| is_outlier).map(|&place| label(place, row)).collect(),
                    t2,
                    q,
                    is_outlier,
                    top_feature: top_feature.chars().take(LABEL_CHARACTERS).collect(),
                    label: color_place.and_then(|place| label(place, row)),
                };
                gathered.sample.offer(DRAWN, priority(!seed, location), point);
                if is_outlier {
                    // The bits of positive floats rise with them.
                    gathered.worst.offer(WORST, !(t2 / limits.t2).max(q / limits.q).to_bits(), point);
                }
                gathered.scored += 1;
                gathered.outliers += u64::from(is_outlier);
            }
            Ok(())
        };
        let merge = |all: &mut Gathered, later: Gathered| {
            all.sample.merge(DRAWN, later.sample);
            all.worst.merge(WORST, later.worst);
            all.scored += later.scored;
            all.outliers += later.outliers;
        };
        let bytes =
            PassBytes { shared: maps + (4 << 20), row: 16 * (width + 2 * count) as u64, state: 2 << 20 };
        let all = pass.run(bytes, fold, merge)?;
        if all.scored == 0 {
            return Err(Error::TooFewRows { input: data.name(), reason: "there are no rows to draw".into() });
        }
        let points = |lowest: LowestKeys<Point>, count| {
            lowest.into_sorted(count).into_iter().map(|(_, point)| point).collect()
        };
        Ok(Self {
            sample: points(all.sample, DRAWN),
            worst: points(all.worst, WORST),
            scored: all.scored,
            outliers: all.outliers,
            id_columns,
        })
    }
}

/// The first columns of `data` that the `model` ignored, with those that are called an id before the others.
fn likely_ids(model: &Model, data: &Dataset) -> Vec<String> {
    let ignored = HashSet::<&str>::from_iter(model.ignored_columns().iter().map(String::as_str));
    let empty = HashSet::<&str>::from_iter(model.empty_columns().iter().map(String::as_str));
    let mut counts = HashMap::<&str, usize>::new();
    let mut names =
        Vec::from_iter(data.column_names().filter(|name| ignored.contains(name) && !empty.contains(name)));
    names.iter().for_each(|name| *counts.entry(name).or_default() += 1);
    // A name that repeats can't be carried. The cells and genes that a model leaves out are no ids either.
    names.retain(|name| counts[name] == 1 && model.meaning().feature.is_none());
    names.sort_by_key(|name| !name.to_lowercase().split(['_', ' ', '.']).any(|word| word == "id"));
    names.into_iter().take(MOST_IDS).map(Into::into).collect()
}

/// How [`Model::write_report`] draws the rows.
#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
    /// The column or folder key that colours the points.
    pub color: Option<String>,
    /// The most rows to score, where the files state theirs. The default is what takes a few seconds.
    pub sample: Option<u64>,
    /// The seed by which the rows are drawn.
    pub seed: u64,
    /// The threads, the memory and the hooks.
    pub runtime: Runtime,
}
