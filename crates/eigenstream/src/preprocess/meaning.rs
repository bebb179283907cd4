//! What the values of a fit are, by their files and the options, and whether the steps suit that.

use eigenstream_reader::{Logged, Meaning, Problem, ReadError, Source};

use super::steps::RowPipeline;
use crate::error::Result;

/// What the rows of any `source` are, if they are to go through a `pipeline`. The user may have said if they are `logged`.
pub(crate) fn checked_meaning(
    source: Option<&Source>,
    pipeline: &RowPipeline,
    logged: Option<Logged>,
) -> Result<Meaning> {
    let mut meaning = source.map(Source::meaning).transpose()?.unwrap_or_default();
    meaning.logged = logged.or(meaning.logged);
    let of_counts = if pipeline.log1p { "[[log1p]]" } else { "[[row_total]]" };
    match meaning.logged {
        _ if !pipeline.log1p && pipeline.row_total.is_none() => {}
        Some(logarithms @ Logged::Base(_)) => {
            let file = source
                .and_then(|source| source.first_file_that(|own| own.logged == Some(logarithms)))
                .map(Into::into);
            let complaint = format!(
                "it holds {logarithms} already, and {of_counts} is for counts; leave out [[row_total]] and [[log1p]], or choose a layer of counts with [[array]], or if these are no logarithms, give [[logged=no]]"
            );
            return Err(ReadError { file, problem: Problem::Ambiguous(complaint) }.into());
        }
        // The model then knows that it is for counts, and refuses logarithms later.
        _ => meaning.logged = Some(Logged::No),
    }
    Ok(meaning)
}
