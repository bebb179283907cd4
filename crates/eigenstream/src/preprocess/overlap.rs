//! How many of a model's features another sample has, and whether that is enough to score it.

use std::collections::HashSet;

use eigenstream_reader::Differences;
use eigenstream_reader::{Features, Lacking, Problem, ReadError};

use super::scan::PreparedScan;
use crate::error::Result;

/// How the genes or variants of an input compare with the features of a model. Of several files, it is the worst.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Overlap {
    /// The features of the model.
    pub features: usize,
    /// Those that the input has.
    pub matched: usize,
    /// Those among them that it has with the two alleles swapped, which are turned back.
    pub swapped: usize,
    /// Those among them that it has on the other strand, which are turned too.
    pub flipped: usize,
    /// Those among them that it has under other ids, and that are found by their positions.
    pub renamed: usize,
    /// The A/T and C/G variants that count as missing, since it has both strands and theirs can't be told.
    pub ambiguous: usize,
    /// The variants that it has with other alleles.
    pub mismatched: usize,
    /// The features that it does not have at all.
    pub absent: usize,
    /// The other features that count towards a row's size, and that it does not have.
    pub absent_inputs: usize,
}

impl Overlap {
    /// That of a `scan` for these `features`, with a note on it. Unless any gap `is_allowed`, it is an error if a file
    /// lacks a variant, or half of the genes.
    pub(crate) fn of(
        scan: &PreparedScan<'_>,
        features: &Features,
        is_allowed: bool,
    ) -> Result<Option<(Self, String)>> {
        let mut worst = None::<(Self, String)>;
        for Lacking { file, are_zeros, absent, differences } in scan.stored.lacking() {
            let Differences { swapped, flipped, renamed, mismatched, ambiguous } = differences;
            let lacking: HashSet<&String> = absent.iter().map(|&place| &scan.inputs().names[place]).collect();
            let lacking = Vec::from_iter(features.names.iter().filter(|name| lacking.contains(name)));
            let all = features.width();
            let matched = features.width() - lacking.len();
            let absent_inputs = absent.len() - lacking.len();
            let overlap = Self {
                features: all,
                matched,
                swapped,
                flipped,
                renamed,
                ambiguous,
                mismatched,
                absent: lacking.len().saturating_sub(mismatched + ambiguous),
                absent_inputs,
            };
            let mut note = overlap.to_string();
            if let Some(first) = lacking.first() {
                let treatment = if are_zeros { "count as 0" } else { "count as missing" };
                if !is_allowed && lacking.len() > ambiguous && (!are_zeros || 2 * matched < all) {
                    let complaint = format!(
                        "{note}; the others, such as '{first}', {treatment} only with [[allow_absent]]"
                    );
                    return Err(ReadError {
                        file: Some(file.into()),
                        problem: Problem::Unsupported(complaint),
                    }
                    .into());
                }
                note += &format!("; the others, such as '{first}', {treatment}");
            }
            if worst.as_ref().is_none_or(|(known, _)| matched < known.matched) {
                worst = Some((overlap, format!("{file}: {note}")));
            }
        }
        Ok(worst)
    }
}

impl std::fmt::Display for Overlap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let details = [
            (self.swapped, "with swapped alleles, which are turned"),
            (self.flipped, "on the other strand, which are turned"),
            (self.renamed, "under other ids"),
            (self.ambiguous, "more are A/T or C/G, whose strand can't be told"),
            (self.mismatched, "more with other alleles"),
            (self.absent_inputs, "further features of the row's size are absent"),
        ];
        let details = Vec::from_iter(
            details.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join("; ")) };
        write!(f, "the input has {} of the model's {} features{details}", self.matched, self.features)
    }
}
