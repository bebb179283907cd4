//! Scoring each row with the model of its group.

use std::collections::BTreeMap;

use arrow_array::{ArrayRef, RecordBatch};
use eigenstream_block::{NumberType, Values};
use eigenstream_reader::{Problem, ReadError};

use super::columns::Columns;
use super::options::Output;
use super::scorer::{Scorer, Worker};
use crate::error::Result;
use crate::grouping::{GroupKey, HeldRows};
use crate::model::Groups;

type KeyFinder<'a> = Box<dyn Fn(&GroupKey) -> Option<&'a GroupKey> + Send + Sync + 'a>;

pub(super) struct GroupScorer<'a> {
    scorers: BTreeMap<&'a GroupKey, Scorer<'a>>,
    own_key: KeyFinder<'a>,
    output: &'a Output,
}

impl<'a> GroupScorer<'a> {
    /// For columns that were stored in types with these `epsilons`, and scores that will be `written` as that.
    pub fn new(groups: &'a Groups, output: &'a Output, written: NumberType, epsilons: &[f64]) -> Self {
        let scorer =
            |model| Scorer::new(model, groups.features(), written, output.outliers).of_copies(epsilons);
        Self {
            scorers: groups.iter().map(|(key, model)| (key, scorer(model))).collect(),
            own_key: Box::new(groups.own_keys()),
            output,
        }
    }

    /// The results of the `held` rows beside their `carried` columns. Rows whose key has no model are counted among
    /// the `unknown`, if they are no error.
    pub fn score(
        &self,
        worker: &mut Worker,
        held: &mut HeldRows,
        (columns, carried): (&Columns, Vec<ArrayRef>),
        unknown: &mut BTreeMap<GroupKey, u64>,
    ) -> Result<RecordBatch> {
        let (mut results, mut nulls) = (vec![f64::NAN; held.rows() * columns.width], Vec::new());
        let mut judgements = vec![None; if self.output.outliers { held.rows() } else { 0 }];
        held.drain(|group| {
            let rows = || group.rows.iter().map(|&row| row as usize);
            let Some(scorer) = (self.own_key)(group.key).map(|key| &self.scorers[key]) else {
                if !self.output.skips_new_groups {
                    let complaint = format!("there is no model for its key {}; give such rows null results with [[skip_new_groups]]", group.key);
                    return Err(ReadError::from(Problem::Row { place: group.block.origin().place(0), column: None, complaint }).into());
                }
                *unknown.entry(group.key.clone()).or_default() += group.rows.len() as u64;
                nulls.extend(rows());
                return Ok(());
            };
            let ((), judged) = scorer.score(worker, &group.block, columns.score_type, |values, dropped| {
                let (count, mut widened) = (scorer.mapping.names.len(), Vec::new());
                values.widen_into(&mut widened);
                for (row, scores) in rows().zip(widened.chunks_exact(count)) {
                    results[row * columns.width..][..count].copy_from_slice(scores);
                }
                nulls.extend(dropped.iter().map(|&row| group.rows[row] as usize));
            })?;
            for (row, judgement) in rows().zip(judged) {
                judgements[row] = judgement;
            }
            Ok(())
        })?;
        Ok(columns.batch(carried, (columns.result_arrays(Values::of(&results), &nulls), judgements)))
    }
}
