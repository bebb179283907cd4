//! Choosing variants while genotypes are opened, so that those which a job leaves out never take memory.
//!
//! The tests and the pruning are the ones that the steps of a fit apply. Only who feeds them differs.

mod by_calls;
mod by_sites;
mod wanted;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use eigenstream_reader::{Problem, ReadError, Sieve, Sifting, Site, Source, Variant, Verdict, lock};

use self::by_calls::CallJudge;
use self::by_sites::{ModelVariants, VariantList, passing_sites};
pub(crate) use self::wanted::{FitChoice, Sifted, Wanted};
use super::feature_filter::spelt_together;
use super::prune::Pruning;
use crate::error::{Error, Result};
use crate::runtime::Runtime;

pub(crate) struct VariantSieve<'a> {
    wanted: Wanted<'a>,
    named: Vec<String>,
    runtime: &'a Runtime,
    /// It is made when the first genotypes turn up, since other inputs have no use for it.
    prepared: OnceLock<Prepared<'a>>,
    tables: AtomicUsize,
    has_counted: AtomicBool,
    first_id: OnceLock<String>,
    /// The reader knows none of the library's errors, so one waits here while it stops.
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Prepared<'a> {
    lists: Vec<VariantList>,
    of_models: Option<ModelVariants<'a>>,
    /// The verdicts of the tests of sites, the tests of counts, and the pruning.
    verdicts: [String; 3],
}

struct Sweep<'a, 'm> {
    sieve: &'a VariantSieve<'m>,
    prepared: &'a Prepared<'m>,
    judge: Option<CallJudge<'a>>,
}

impl<'a> VariantSieve<'a> {
    /// For a job that names these columns and row facts.
    pub fn new(wanted: Wanted<'a>, named: Vec<String>, runtime: &'a Runtime) -> Self {
        Self {
            wanted,
            named,
            runtime,
            prepared: OnceLock::new(),
            tables: AtomicUsize::new(0),
            has_counted: AtomicBool::new(false),
            first_id: OnceLock::new(),
            failure: Mutex::new(None),
        }
    }

    fn choice(&self) -> Option<&FitChoice> {
        if let Wanted::ByFit(choice) = &self.wanted { Some(choice) } else { None }
    }

    fn stop(&self, error: Error) -> Problem {
        lock(&self.failure).get_or_insert(error);
        Problem::Stopped
    }

    fn prepare(&self) -> Result<Prepared<'a>> {
        let choice = match &self.wanted {
            Wanted::All => return Ok(Prepared::default()),
            Wanted::OfModels(features) => {
                return Ok(Prepared { of_models: Some(ModelVariants::new(features)), ..Prepared::default() });
            }
            Wanted::ByFit(choice) => choice,
        };
        let lists = [(&choice.listed, true), (&choice.excluded, false)].into_iter();
        let lists = lists
            .filter_map(|(list, keeps)| Some(VariantList::read(list.as_ref()?, keeps)))
            .collect::<Result<_>>()?;
        let [stated, counted] = [&choice.filter.stated, &choice.filter.counted]
            .map(|tests| format!("fail {}", spelt_together(tests)));
        let verdicts = [stated, counted, choice.pruning.map(Pruning::verdict).unwrap_or_default()];
        Ok(Prepared { lists, of_models: None, verdicts })
    }

    /// What it has done to a source that was `opened` through it. There is no source if it has sifted just some of its
    /// files, which then have to be opened without it.
    pub fn finish(self, opened: Result<Source, ReadError>) -> Result<Option<(Source, Option<Sifted>)>> {
        if let Some(error) = lock(&self.failure).take() {
            return Err(error);
        }
        let mut notes = Vec::new();
        // A list that names nothing explains why no variant is left.
        if let (Ok(_) | Err(ReadError { problem: Problem::Nothing(_), .. }), Some(example)) =
            (&opened, self.first_id.get())
        {
            for list in self.prepared.get().iter().flat_map(|prepared| &prepared.lists) {
                notes.extend(list.note(example)?);
            }
        }
        let source = opened?;
        let tables = self.tables.into_inner();
        let sifted = match self.wanted {
            _ if tables == 0 => None,
            Wanted::All => None,
            Wanted::OfModels(_) => Some(Sifted::ForModels),
            Wanted::ByFit(_) if tables < source.file_count() => return Ok(None),
            Wanted::ByFit(choice) => {
                Some(Sifted::ByFit { choice, has_counted: self.has_counted.into_inner(), notes })
            }
        };
        Ok(Some((source, sifted)))
    }
}

impl Sieve for VariantSieve<'_> {
    fn named_columns(&self) -> &[String] {
        &self.named
    }

    fn start(&self, people: Option<&[bool]>) -> Result<Box<dyn Sifting<'_> + '_>, Problem> {
        // A list may come through a pipe, so only one table reads it.
        let mut failure = lock(&self.failure);
        let prepared = self.prepared.get_or_init(|| {
            self.prepare().unwrap_or_else(|error| {
                *failure = Some(error);
                Prepared::default()
            })
        });
        if failure.is_some() {
            return Err(Problem::Stopped);
        }
        self.tables.fetch_add(1, Relaxed);
        let judge = self
            .choice()
            .zip(people)
            .and_then(|(choice, people)| CallJudge::new(choice, people, self.runtime.budget()));
        self.has_counted.store(judge.is_some(), Relaxed);
        Ok(Box::new(Sweep { sieve: self, prepared, judge }))
    }
}

impl<'a> Sifting<'a> for Sweep<'a, '_> {
    fn wants_autosomes_only(&self) -> bool {
        self.sieve.choice().is_some()
    }

    fn judge_sites(&mut self, sites: &[Site]) -> Result<Vec<Verdict<'a>>, Problem> {
        self.sieve.runtime.check().map_err(|error| self.sieve.stop(error))?;
        if let Some(first) = sites.first() {
            self.sieve.first_id.get_or_init(|| first.id.clone());
        }
        let Prepared { lists, of_models, verdicts: [failed, ..] } = self.prepared;
        let passing = passing_sites(self.sieve.choice().map_or(&[], |choice| &choice.filter.stated), sites)?;
        let judge = |(site, passes): (&Site, bool)| {
            // Every list sees every site, so that each knows which of its names the files lack.
            let by_lists = lists.iter().fold(None, |earlier: Verdict<'a>, list| earlier.or(list.judge(site)));
            by_lists
                .or(of_models.as_ref().and_then(|models| models.judge(site)))
                .or((!passes).then_some(failed.as_str()))
        };
        Ok(sites.iter().zip(passing).map(judge).collect())
    }

    fn needs_calls(&self) -> bool {
        self.judge.is_some()
    }

    fn judge_calls(&mut self, variants: &[Variant]) -> Result<Vec<Verdict<'a>>, Problem> {
        let [_, failed, pruned] = &self.prepared.verdicts;
        let judge = self.judge.as_mut().expect("it has said that it needs calls");
        judge.judge(variants, [failed, pruned]).map_err(|error| self.sieve.stop(error))
    }
}
