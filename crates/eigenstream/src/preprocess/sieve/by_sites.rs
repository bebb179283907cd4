//! The verdicts that need nothing but a variant's id and its place.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_array::{ArrayRef, Int64Array, StringArray};
use eigenstream_reader::{Condition, Features, Problem, Site, Verdict, features_passing};

use crate::error::{Result, require};
use crate::preprocess::lists::{FeatureList, note_on_unknown};

/// The variants that a file names, to keep them or to leave them out.
pub(super) struct VariantList {
    keeps: bool,
    names: Vec<String>,
    /// Each name, with whether some site has had it.
    are_found: HashMap<String, AtomicBool>,
    /// Whether a name may be that of a variant without an id.
    has_positions: bool,
}

/// The variants of some models.
pub(super) struct ModelVariants<'a> {
    names: HashSet<&'a str>,
    loci: HashSet<(&'a str, i64)>,
    /// Models of earlier format versions have positions only in the names of variants without an id.
    has_positions: bool,
}

impl VariantList {
    pub fn read(list: &FeatureList, keeps: bool) -> Result<Self> {
        // An id has no space, and no comma before its first colon. So what follows either is a remark.
        let name = |line: String| {
            let marks: &[char] = if line.contains(':') { &[' ', '\t'] } else { &[' ', '\t', ',', '#'] };
            line.split(marks).next().unwrap_or_default().trim_matches(['"', ',', ';']).to_owned()
        };
        let names = Vec::from_iter(list.names()?.into_iter().map(name));
        require(!names.is_empty() || !keeps, "[[features]] chooses no feature")?;
        let are_found = names.iter().map(|name| (name.clone(), AtomicBool::new(false))).collect();
        Ok(Self { keeps, has_positions: names.iter().any(|name| name.contains(':')), names, are_found })
    }

    pub fn judge(&self, site: &Site) -> Verdict<'static> {
        let find =
            |name: &str| self.are_found.get(name).inspect(|is_found| is_found.store(true, Relaxed)).is_some();
        let is_listed = find(&site.id)
            | (self.has_positions && site.names_by_position().filter(|name| find(name)).count() > 0);
        (is_listed != self.keeps).then_some(if self.keeps {
            "are not in [[features]]"
        } else {
            "are in [[exclude_features]]"
        })
    }

    /// A note on its names that no site has had, or an error if that is all of them.
    pub fn note(&self, example: &str) -> Result<Option<String>> {
        let names = self.names.iter().map(|name| (name.as_str(), self.are_found[name].load(Relaxed)));
        note_on_unknown(names, if self.keeps { "[[features]]" } else { "[[exclude_features]]" }, example)
    }
}

impl<'a> ModelVariants<'a> {
    pub fn new(models: &[&'a Features]) -> Self {
        let names: HashSet<&str> =
            models.iter().flat_map(|features| &features.names).map(String::as_str).collect();
        let loci: HashSet<_> =
            models.iter().filter_map(|features| features.loci()).flat_map(|loci| loci.iter()).collect();
        Self { has_positions: loci.is_empty() && names.iter().any(|name| name.contains(':')), names, loci }
    }

    pub fn judge(&self, site: &Site) -> Verdict<'static> {
        let is_wanted = self.names.contains(site.id.as_str())
            || self.loci.contains(&(site.chromosome.as_str(), site.position))
            || (self.has_positions
                && site.names_by_position().any(|name| self.names.contains(name.as_str())));
        (!is_wanted).then_some("are not in the model")
    }
}

/// Whether each of some `sites` passes the `tests` of `chrom` and `pos`.
pub(super) fn passing_sites(tests: &[Condition], sites: &[Site]) -> Result<Vec<bool>, Problem> {
    if tests.is_empty() {
        return Ok(vec![true; sites.len()]);
    }
    let chromosomes: ArrayRef =
        Arc::new(StringArray::from_iter_values(sites.iter().map(|site| &site.chromosome)));
    let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(sites.iter().map(|site| site.position)));
    features_passing(tests, vec![("chrom".into(), chromosomes), ("pos".into(), positions)], sites.len())
}
