//! A fit from start to end: the inputs, the choice of route, and the run of that route.

mod cache;
mod census;
mod inputs;
mod job;
mod pass;
mod reading;
mod rounds;
mod route;
mod solve;
mod wide;

use std::str::FromStr;

use eigenstream_moments::Arithmetic;
use eigenstream_solver::Keep;

use self::cache::Cache;
use self::inputs::{Inputs, check_preprocessing};
use self::job::{Job, Purpose};
use self::reading::Reading;
pub use self::rounds::{SecondPass, Solution};
pub(crate) use self::rounds::{begin_fit, fit_state};
pub use self::route::Method;
use self::route::{Choice, Route, Shape};
use self::solve::Fitting;
use self::wide::{Copy, Ending, Found};
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::model::Model;
use crate::pca::Pca;
use crate::plan::Plan;
use crate::state::State;
use crate::tensors::digest;

/// What a run did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FitReport {
    /// The files whose rows were read.
    pub files_read: usize,
    /// The files that came from the cache alone.
    pub files_reused: usize,
    /// The rows that came from the cache: those of reused files, and of a checkpoint.
    pub rows_reused: u64,
    /// The passes of an iteration that came from the cache.
    pub passes_reused: u32,
    /// The states among the inputs.
    pub states: usize,
    /// What was guessed or passed over, for a person to check.
    pub notes: Vec<String>,
}

/// One of several disjoint parts of a data set, written `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Shard {
    /// Shard `count` is shard 0, so jobs numbered from 0 and from 1 both cover every row once.
    pub fn new(index: u64, count: u64) -> Result<Self> {
        require(count > 0 && index <= count, "--shard I/N needs I from 0 to N - 1, or from 1 to N")?;
        Ok(Self { index: index % count, count })
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.trim().parse().ok()?, count.trim().parse().ok()?)));
        numbers.map_or_else(
            || Err(Error::InvalidOption("expected I/N, such as 3/16".into())),
            |(index, count)| Self::new(index, count),
        )
    }
}

/// Refuses a count that the shape alone rules out, and chooses the route, before any row is read.
fn choose(pca: &Pca, inputs: &Inputs<'_>, reading: &Reading<'_>) -> Result<Choice> {
    let shape = reading.shape;
    // Too few rows have an error of their own, and counts can stand for more rows than there are.
    let rows = if shape.is_counted && shape.rows > 1 && inputs.recipe.weights.is_none() {
        shape.rows
    } else {
        u64::MAX
    };
    let largest = rows.min(shape.width as u64) as usize;
    match pca.keep {
        Some(Keep::Count(requested)) if requested > largest => {
            Err(Error::TooManyComponents { requested, largest })
        }
        Some(Keep::Mle) if largest < shape.width => Err(census::too_few_for_mle(shape.width)),
        _ => route::choose(pca, inputs, reading, shape, true),
    }
}

pub(crate) fn plan(pca: &Pca, data: &Dataset) -> Result<Plan> {
    let inputs = Inputs::new(pca, data)?;
    let reading = Reading::new(pca, &inputs)?;
    let Choice { method, shape, .. } = choose(pca, &inputs, &reading)?;
    Ok(Route::new(method, pca, &inputs, &reading, shape)?.into_plan())
}

pub(crate) fn accumulate(pca: &Pca, data: &Dataset, shard: Option<Shard>) -> Result<(State, FitReport)> {
    accumulate_inputs(pca, &Inputs::new(pca, data)?, shard)
}

pub(crate) fn add_rows(pca: &Pca, state: &mut State, data: &Dataset) -> Result<()> {
    let mut recipe = check_preprocessing(pca, &state.description.recipe)?;
    recipe.pipeline.na = data.with_own_markers(&recipe.pipeline).na.and(pca.pipeline.na.spellings());
    let inputs = Inputs::with_recipe(data, recipe);
    let (mut more, _) = accumulate_inputs(pca, &inputs, None)?;
    // Rows without a file share one name, so that any number of small additions stay small.
    if inputs.states.is_empty()
        && state.description.covers.last().is_some_and(|covered| covered.version.is_none())
    {
        more.description.covers.retain(|covered| covered.version.is_some());
    }
    state.merge(more)
}

fn accumulate_inputs(pca: &Pca, inputs: &Inputs<'_>, shard: Option<Shard>) -> Result<(State, FitReport)> {
    require(pca.sample.is_none(), "a state holds all rows, so --sample is only for `fit`")?;
    require(
        shard.is_none() || (inputs.states.is_empty() && pca.cache.is_none()),
        "--shard can't be used with states or with --cache",
    )?;
    let reading = Reading::new(pca, inputs)?;
    let job = Job::new(pca, inputs, &reading, Purpose::Accumulate(shard))?;
    let (cache, mut report) = (Cache::open(pca, inputs)?, FitReport::default());
    let state = inputs.gather(&job, cache.as_ref(), &mut report)?;
    Ok((state, inputs.close(report, cache)))
}

/// `kept` gets the state of the first pass, if there is one of modest size.
pub(crate) fn fit(pca: &Pca, data: &Dataset, kept: Option<&mut Option<State>>) -> Result<(Model, FitReport)> {
    let inputs = Inputs::new(pca, data)?;
    let mut reading = Reading::new(pca, &inputs)?;
    let mut choice = choose(pca, &inputs, &reading)?;
    if reading.draw_sample(pca, &inputs)? {
        choice = choose(pca, &inputs, &reading)?;
    }
    let (cache, mut report) =
        (Cache::open(pca, &inputs)?, FitReport { files_read: data.files(), ..FitReport::default() });
    let reads_in_place =
        Route::new(choice.method, pca, &inputs, &reading, choice.shape)?.copy_plan().is_none();
    if choice.method != Method::Covariance && reads_in_place && reading.starts_with_empty_column()? {
        reading.shape.may_have_empty_columns = true;
        choice = choose(pca, &inputs, &reading)?;
    }
    let model = run(pca, (&inputs, &reading), choice, None, cache.as_ref(), &mut report, kept)?;
    report.notes.extend(pca.sample.filter(|&rows| data.rows().is_none_or(|all| rows < all)).map(|rows| {
        format!("this is the model of a sample of up to {rows} rows, and its errors are against those rows")
    }));
    Ok((model, inputs.close(report, cache)))
}

/// Follows the chosen route, and any other that turns out better, to a model.
fn run(
    pca: &Pca,
    (inputs, reading): (&Inputs<'_>, &Reading<'_>),
    mut choice: Choice,
    copy: Option<Copy>,
    cache: Option<&Cache>,
    report: &mut FitReport,
    kept: Option<&mut Option<State>>,
) -> Result<Model> {
    let (data, mut passes_given_up) = (inputs.data, 0);
    let mut model = loop {
        let route = Route::new(choice.method, pca, inputs, reading, choice.shape)?;
        if let Some(plan) = route.copy_plan().filter(|_| copy.is_none()) {
            // Only now is the shape known, and it may suit another route.
            let (made, empty) = plan.run(pca, inputs, reading)?;
            let inputs = &inputs.narrowed(inputs.recipe.without(&empty, &pca.columns)?);
            let narrowed = (!empty.is_empty()).then(|| reading.narrowed(pca, inputs)).transpose()?;
            let reading = narrowed.as_ref().unwrap_or(reading);
            let listed = made.is_sparse.then(|| made.cells() as f64 / made.rows().max(1) as f64);
            let shape = Shape {
                rows: made.rows(),
                is_counted: true,
                listed,
                width: reading.shape.width,
                ..choice.shape
            };
            let choice = route::choose(pca, inputs, reading, shape, data.source.is_repeatable())?;
            let cache = cache
                .map(|cache| if empty.is_empty() { cache.clone() } else { cache.narrowed(&inputs.recipe) });
            break run(
                pca,
                (inputs, reading),
                choice,
                Some(made),
                cache.as_ref(),
                report,
                kept.filter(|_| empty.is_empty()),
            )?;
        }
        let Found { census, spectrum, passes } = match route {
            Route::Covariance(job) => {
                break by_covariance(&job, inputs, reading, cache, report, kept)?;
            }
            Route::Gram(plan) => plan.run(pca, inputs, reading, copy.as_ref())?,
            Route::Krylov(plan) => {
                let exact_work = choice.fallback.map(|(_, work)| work);
                match plan.run((pca, inputs, reading), copy.as_ref(), cache, exact_work, report)? {
                    Ending::Found(found) => *found,
                    Ending::GaveUp(passes) => {
                        (choice.method, passes_given_up) =
                            (choice.fallback.take().expect("it had one to turn to").0, passes);
                        report.notes.push(format!(
                            "after {passes} passes of iterating, the exact route was the shorter way"
                        ));
                        continue;
                    }
                }
            }
        };
        if choice.method == Method::Gram && !spectrum.accurate {
            report.notes.push(ROUGH.into());
        } else if report.passes_reused == passes && copy.is_none() {
            (report.files_read, report.files_reused) = (0, data.files());
        }
        break census.into_model(
            pca,
            (inputs.recipe.clone(), inputs.ignored_columns.clone()),
            spectrum,
            (choice.method, passes),
        );
    };
    model.facts.passes += passes_given_up;
    Ok(model)
}

const WIDEST_KEPT: usize = 2048;
const SECOND_PASS: &str = "the second pass, which exact variances call for on this data,";
const ROUGH: &str = "these rows can't be read a second time, so the smallest variances are only as exact as relative_error says";

/// The first pass, the solve, and the second pass where the first falls short.
fn by_covariance(
    job: &Job<'_>,
    inputs: &Inputs<'_>,
    reading: &Reading<'_>,
    cache: Option<&Cache>,
    report: &mut FitReport,
    kept: Option<&mut Option<State>>,
) -> Result<Model> {
    let (shop, name) = (reading.workshop(job.pca, job.budget), inputs.data.name());
    let state = inputs.gather(job, cache, report)?;
    kept.filter(|_| reading.shape.width <= WIDEST_KEPT && job.pca.sample.is_none())
        .into_iter()
        .for_each(|kept| *kept = Some(state.clone()));
    let first = Fitting::new(shop, state, name)?;
    if first.is_accurate() || !job.can_read_again {
        report.notes.extend((!first.is_accurate()).then(|| ROUGH.into()));
        return Ok(first.into_model(job.pca, 1));
    }
    (report.files_read, report.files_reused, report.rows_reused) = (inputs.data.files(), 0, 0);
    if first.recipe().empty_columns.is_empty() {
        return second_pass(job, reading, cache, first);
    }
    let inputs = inputs.narrowed(first.recipe().clone());
    let (reading, cache) =
        (reading.narrowed(job.pca, &inputs)?, cache.map(|cache| cache.narrowed(&inputs.recipe)));
    let narrowed = Job { first: job.first, ..Job::new(job.pca, &inputs, &reading, Purpose::Fit)? };
    second_pass(&narrowed, &reading, cache.as_ref(), first)
}

/// Improves the `first` solution: by float64 products where float32 was the only trouble, and else by a rotation.
fn second_pass(job: &Job<'_>, reading: &Reading<'_>, cache: Option<&Cache>, first: Fitting) -> Result<Model> {
    let shop = reading.workshop(job.pca, job.budget);
    let repeats = job.first.arithmetic == Arithmetic::Single && first.is_resolved();
    let bytes = if repeats { job.repeated.bytes } else { job.rotated.bytes };
    job.budget.require(SECOND_PASS, bytes)?;
    if repeats {
        let description = first.into_description();
        let state = State { description, moments: job.second_pass(None, None)? };
        return Ok(Fitting::new(shop, state, None)?.into_model(job.pca, 2));
    }
    let (refining, width) = (first.into_refining(shop)?, reading.shape.width);
    let column = |to: usize| {
        digest(bytemuck::cast_slice(
            &(0..width).map(|from| refining.entry(from, to)).chain([refining.mean()[to]]).collect::<Vec<_>>(),
        ))
    };
    let cache = cache.map(|cache| cache.for_second_pass(&(0..width).map(column).collect::<String>()));
    let rotated = job.second_pass(Some(&refining.projection()), cache.as_ref())?;
    refining.finish(shop, rotated)
}
