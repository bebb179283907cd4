//! What a job asks of a sieve, and what the sieve has done.

use eigenstream_reader::Features;

use crate::preprocess::feature_filter::FeatureFilter;
use crate::preprocess::lists::FeatureList;
use crate::preprocess::prune::Pruning;

/// The options of a fit that choose variants.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FitChoice {
    pub listed: Option<FeatureList>,
    pub excluded: Option<FeatureList>,
    pub filter: FeatureFilter,
    pub pruning: Option<Pruning>,
    /// Whether the fit counts over just the rows that pass the conditions, as the sweep does.
    pub counts_all_rows: bool,
}

/// The variants that a job needs.
pub(crate) enum Wanted<'a> {
    All,
    ByFit(FitChoice),
    OfModels(Vec<&'a Features>),
}

/// What a sieve has done to the variants of a data set.
#[derive(Debug)]
pub(crate) enum Sifted {
    /// The lists and the tests of a choice are applied. Those of counts and the pruning are only if it `has_counted`.
    ByFit {
        choice: FitChoice,
        has_counted: bool,
        notes: Vec<String>,
    },
    ForModels,
}
