//! The most variable features, by the rule that Seurat began and that is scanpy's default.
//!
//! The variance of a count grows with its mean. So each feature's dispersion, the logarithm of its variance over its
//! mean, is judged against those of the features with about the same mean.

use std::cmp::Reverse;
use std::ops::Range;

use eigenstream_block::{Block, NumberType};

use super::steps::{Refusal, RowBuffers};
use super::tallies::Tally;
use crate::error::{Error, Result};

const BINS: usize = 20;
/// Scores closer than this differ only by rounding, and count as a tie.
const TIE: f64 = 1e-9;

/// The counts behind a `block` of their logarithms to some `base`. The rule is one for counts.
pub(crate) fn undo_logarithm<'a>(
    block: &Block<'a>,
    base: f64,
    buffers: &'a mut RowBuffers,
) -> Result<Block<'a>> {
    let factor = base.ln();
    let undone = buffers.rewrite(block, NumberType::F64, |_, cells| {
        for cell in cells.iter_mut().filter(|cell| **cell != 0.0) {
            if *cell < 0.0 {
                let complaint =
                    format!("[[top_variable]] is for counts or their logarithms, and {cell} is neither");
                return Err(Refusal { column: None, complaint });
            }
            *cell = (*cell * factor).exp_m1();
        }
        Ok(())
    });
    undone.map_err(|(row, Refusal { complaint, .. })| Error::row(block, row, None, complaint))
}

/// The rising places of up to `count` features with these `means`, none of them negative, and `deviations`. If the count
/// falls within a tie, the first of those features are taken, and the ranks of the whole tie come too.
pub(super) fn most_variable(
    means: &[f64],
    deviations: &[f64],
    count: usize,
) -> (Vec<usize>, Option<Range<usize>>) {
    let scored = dispersions(means, deviations).into_iter();
    let mut ranked =
        Vec::from_iter(scored.map(|(score, place)| (Reverse((score / TIE).round() as i64), place)));
    ranked.sort_unstable();
    let ranks_of = |&(score, _): &(_, usize)| {
        ranked.partition_point(|(other, _)| *other < score)
            ..ranked.partition_point(|(other, _)| *other <= score)
    };
    let tie = ranked.get(count).map(ranks_of).filter(|ranks| ranks.start < count);
    let mut places = Vec::from_iter(ranked.iter().take(count).map(|&(_, place)| place));
    places.sort_unstable();
    (places, tie)
}

/// The rising places of up to `count` features. They go by the number of `batches` that have them among their own
/// `count`, and then by their mean score. Each batch judges just the features that it has any count of.
pub(crate) fn dispersed_within(batches: &[&Tally], count: usize) -> Vec<usize> {
    // For each feature: the batches that choose it, the sum of its scores, and the batches that give it one.
    let mut votes = vec![(0, 0.0, 0); batches.first().map_or(0, |batch| batch.columns.len())];
    let mut varies = vec![false; votes.len()];
    for batch in batches {
        let (seen, unseen): (Vec<usize>, Vec<usize>) =
            (0..votes.len()).partition(|&feature| batch.columns[feature].nonzero > 0.0);
        let moments = seen.iter().map(|&feature| batch.moments(feature));
        let (means, deviations): (Vec<f64>, Vec<f64>) =
            moments.map(|(mean, variance)| (mean, variance.sqrt())).unzip();
        for place in most_variable(&means, &deviations, count).0 {
            votes[seen[place]].0 += 1;
        }
        for (score, place) in dispersions(&means, &deviations) {
            varies[seen[place]] = true;
            votes[seen[place]].1 += score;
            votes[seen[place]].2 += 1;
        }
        unseen.into_iter().for_each(|feature| votes[feature].2 += 1);
    }
    let mut places = Vec::from_iter((0..votes.len()).filter(|&feature| varies[feature]));
    places.sort_by_key(|&feature| {
        let (chosen, sum, judged) = votes[feature];
        Reverse((chosen, (sum / f64::from(judged) / TIE).round() as i64))
    });
    places.truncate(count);
    places.sort_unstable();
    places
}

/// The score and the place of each feature that varies, among features with these `means` and `deviations`.
fn dispersions(means: &[f64], deviations: &[f64]) -> Vec<(f64, usize)> {
    let levels = Vec::from_iter(means.iter().map(|mean| mean.ln_1p()));
    let (low, high) =
        levels.iter().fold((f64::MAX, f64::MIN), |(low, high), &level| (low.min(level), high.max(level)));
    let edges = Vec::from_iter((1..BINS).map(|edge| low + edge as f64 * ((high - low) / BINS as f64)));
    let mut bins = vec![Vec::new(); BINS];
    for place in (0..means.len()).filter(|&place| means[place] > 0.0 && deviations[place] > 0.0) {
        let dispersion = 2.0 * deviations[place].ln() - means[place].ln();
        bins[edges.partition_point(|&edge| edge < levels[place])].push((dispersion, place));
    }
    bins.iter().flat_map(|bin| scores_within(bin)).collect()
}

/// The z-score of each dispersion in a `bin`. A feature that is alone there scores 1.
fn scores_within(bin: &[(f64, usize)]) -> impl Iterator<Item = (f64, usize)> {
    let mean = bin.iter().map(|(dispersion, _)| dispersion).sum::<f64>() / bin.len() as f64;
    let squares: f64 = bin.iter().map(|(dispersion, _)| (dispersion - mean).powi(2)).sum();
    let deviation = (squares / (bin.len() as f64 - 1.0)).sqrt();
    bin.iter().map(move |&(dispersion, place)| match bin.len() {
        1 => (1.0, place),
        _ if deviation <= TIE => (0.0, place),
        _ => ((dispersion - mean) / deviation, place),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_compete_within_their_bins_and_ties_go_to_the_first() {
        // The scores are: none for the zeros; -1.5, 0.5, 0.5 and 0.5; 1 for the lone one; none for the constant.
        let means = [0.0, 1.0, 1.0, 1.0, 1.0, 50.0, 9.0];
        let deviations = [0.0, 1.0, 3.0, 3.0, 3.0, 0.1, 0.0];
        assert_eq!(most_variable(&means, &deviations, 1), (vec![5], None));
        assert_eq!(most_variable(&means, &deviations, 3), (vec![2, 3, 5], Some(1..4)));
        assert_eq!(most_variable(&means, &deviations, 7), (vec![1, 2, 3, 4, 5], None));
    }
}
