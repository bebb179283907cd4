//! Scoring each row with the model of its group.

use std::collections::BTreeMap;

use arrow_array::{ArrayRef, RecordBatch};
use eigenstream_block::{Block, NumberType, Values};

use crate::error::{Error, Result};
use crate::grouping::{GroupKey, HeldRows};
use crate::model::{Groups, Model};
use crate::output::batch::WatchedGroups;
use crate::output::encoding::columns::Columns;
use crate::output::options::Output;
use crate::preprocess::{GroupSteps, PreparedScan, PreparerBuffers};
use crate::scoring::{Scorer, Worker};

type KeyFinder<'a> = Box<dyn Fn(&GroupKey) -> Option<&'a GroupKey> + Send + Sync + 'a>;

/// What a task has counted for each key.
#[derive(Default)]
pub(crate) struct ByKey {
    /// The rows of the keys that have no model.
    pub unknown: BTreeMap<GroupKey, u64>,
    pub watched: WatchedGroups,
}

pub(crate) struct GroupScorer<'a> {
    /// Each group's scorer, and its steps unless the scan has applied them.
    scorers: BTreeMap<&'a GroupKey, (Scorer<'a>, Option<Box<GroupSteps>>)>,
    own_key: KeyFinder<'a>,
    output: &'a Output,
}

impl<'a> GroupScorer<'a> {
    /// For the rows of a `scan`, whose scores will be `written` as this type.
    pub fn new(
        groups: &'a Groups,
        output: &'a Output,
        written: NumberType,
        scan: &PreparedScan<'_>,
    ) -> Result<Self> {
        let epsilons = scan.epsilons();
        let is_single_precision = scan.all_types(NumberType::is_narrow_float);
        let scorer = |model: &'a Model| {
            if output.is_filled {
                return Ok((Scorer::filling(model, groups.features())?, None));
            } else if !groups.have_own_steps() {
                let scorer = output.scorer(model, groups.features(), written);
                return Ok((scorer.of_copies(&epsilons), None));
            }
            let steps = GroupSteps::new(
                groups.features(),
                model.row_pipeline(),
                &model.features,
                model.missing_in_steps(),
            )?;
            let scorer = output.scorer(model, model.features(), written);
            Ok::<_, Error>((
                scorer.of_copies(&steps.epsilons(&epsilons, is_single_precision)),
                Some(steps.into()),
            ))
        };
        let scorers = groups.iter().map(|(key, model)| Ok((key, scorer(model)?))).collect::<Result<_>>()?;
        Ok(Self { scorers, own_key: Box::new(groups.own_keys()), output })
    }

    /// The results of the `held` rows beside their `carried` columns. Rows whose key has no model are counted among
    /// the `unknown`, if they are no error.
    pub fn score(
        &self,
        worker: &mut Worker,
        held: &mut HeldRows,
        (columns, carried): (&Columns, Vec<ArrayRef>),
        ByKey { unknown, watched }: &mut ByKey,
    ) -> Result<RecordBatch> {
        let mut results = vec![f64::NAN; held.rows() * columns.width];
        let mut nulls = Vec::new();
        let mut judgements = vec![None; if self.output.outliers { held.rows() } else { 0 }];
        let mut buffers = PreparerBuffers::default();
        held.drain(|group| {
            let rows = || group.rows.iter().map(|&row| row as usize);
            let Some(key) = (self.own_key)(group.key) else {
                if !self.output.skips_new_groups {
                    let complaint = format!("there is no model for its key {}; give such rows null results with [[skip_new_groups]]", group.key);
                    return Err(Error::row(&group.block, 0, None, complaint));
                }
                *unknown.entry(group.key.clone()).or_default() += group.rows.len() as u64;
                nulls.extend(rows());
                return Ok(());
            };
            let (scorer, steps) = &self.scorers[key];
            let mut own = self.output.batch_limits.are_set().then(|| watched.entry(Some(key.clone())).or_default());
            // The worker adds to this group's sums for as long as it has its rows.
            let mut lend = |worker: &mut Worker| own.iter_mut().for_each(|own| std::mem::swap(*own, &mut worker.watched));
            lend(worker);
            let keep = |values: Values<'_>, dropped: &[usize]| {
                let count = values.len() / group.rows.len();
                let mut widened = Vec::new();
                values.widen_into(&mut widened);
                for (row, scores) in rows().zip(widened.chunks_exact(count)) {
                    results[row * columns.width..][..count].copy_from_slice(scores);
                }
                nulls.extend(dropped.iter().map(|&row| group.rows[row] as usize));
            };
            let score = |block: &Block<'_>| scorer.score(worker, block, columns.score_type, keep);
            let ((), judged) = match steps {
                Some(steps) => steps.apply(&group.block, &mut buffers, score)?,
                None => score(&group.block)?,
            };
            lend(worker);
            for (row, judgement) in rows().zip(judged) {
                judgements[row] = judgement;
            }
            Ok(())
        })?;
        Ok(columns.batch(carried, (columns.result_arrays(Values::of(&results), &nulls), judgements)))
    }
}
