//! Which numeric columns of a transposed table are samples, and which only describe its features.

use std::collections::HashSet;

use crate::columns::{Picked, Schema, Selection, matching, pick};
use crate::error::Problem;

/// No sample rises or falls through this many rows by chance.
const ORDERED_ROWS: usize = 10;
/// What the tools of genomics and spectroscopy call facts about a feature, in lower case and without marks or units.
const ANNOTATIONS: [&str; 25] = [
    "length",
    "genelength",
    "exonlength",
    "transcriptlength",
    "effectivelength",
    "efflength",
    "gccontent",
    "geneid",
    "entrez",
    "entrezid",
    "entrezgene",
    "entrezgeneid",
    "taxid",
    "wavelength",
    "wavenumber",
    "ramanshift",
    "chemicalshift",
    "mz",
    "retentiontime",
    "rowid",
    "rowmz",
    "rowretentiontime",
    "mzmed",
    "rtmed",
    "basemean",
];
const CHROMOSOMES: [&str; 5] = ["chr", "chrom", "chromosome", "seqnames", "seqname"];
/// These are such facts only beside a chromosome, since samples can be named so too.
const POSITIONS: [&str; 10] =
    ["start", "end", "stop", "chromstart", "chromend", "strand", "width", "pos", "position", "cm"];
const UNITS: [&str; 5] = ["nm", "um", "cm1", "bp", "min"];

fn plain(name: &str) -> String {
    name.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect()
}

/// Those of some columns whose `names` show that they describe the features.
fn annotations_among<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<&'a str> {
    let has_chromosome = names.clone().any(|name| CHROMOSOMES.contains(&&*plain(name)));
    let is_annotation = |name: &&str| {
        let word = plain(name);
        let stem = UNITS.iter().find_map(|unit| word.strip_suffix(unit)).unwrap_or(&word);
        let is_place = has_chromosome && (CHROMOSOMES.contains(&&*word) || POSITIONS.contains(&&*word));
        ANNOTATIONS.contains(&stem) || ["nm", "cm1"].contains(&&*word) || is_place
    };
    names.filter(is_annotation).collect()
}

/// The numeric columns without the annotations, which are the `given` ones or else those that are named as such. In a
/// table without text, a first one stays to name the features, and the flag says so.
pub(super) fn pick_samples(
    schema: &Schema,
    has_text: bool,
    given: Option<&[String]>,
) -> Result<(Picked, bool), Problem> {
    let without = |exclude| pick(&Selection { exclude, ..Selection::default() }, &[(schema, 1)], &[]);
    let annotations = match given {
        Some(given) => given.into(),
        None => Vec::from_iter(annotations_among(schema.names()).into_iter().map(String::from)),
    };
    let names = Vec::from_iter(schema.names());
    let known = schema.names().zip(0..).collect();
    for pattern in &annotations {
        matching(pattern, &names, &known, "[[annotations]]")?;
    }
    let mut picked = without(annotations)?;
    // A blank column, such as a spacer or what a last delimiter leaves, is no sample.
    let blank: HashSet<String> = picked.untyped.iter().cloned().collect();
    picked.names.retain(|name| !blank.contains(name));
    picked.ignored.append(&mut picked.untyped);
    if has_text {
        return Ok((picked, false));
    }
    let first = without(Vec::new()).ok().filter(|all| !all.is_vector).map(|mut all| all.names.swap_remove(0));
    let naming = first.filter(|first| picked.names[0] != *first && !blank.contains(first));
    let is_first_annotation = naming.is_some();
    picked.names.splice(..0, naming);
    Ok((picked, is_first_annotation))
}

/// How the values of a column go from row to row.
#[derive(Clone, Copy)]
pub(super) struct Trend {
    rows: usize,
    last: f64,
    least_step: f64,
    greatest_step: f64,
}

impl Trend {
    pub const NONE: Self = Self { rows: 0, last: f64::NAN, least_step: f64::MAX, greatest_step: f64::MIN };

    pub fn push(&mut self, value: f64) {
        if self.rows > 0 {
            // A gap ends any trend, as a step of 0 does.
            let step = Some(value - self.last).filter(|step| !step.is_nan()).unwrap_or(0.0);
            self.least_step = self.least_step.min(step);
            self.greatest_step = self.greatest_step.max(step);
        }
        self.rows += 1;
        self.last = value;
    }

    fn is_ordered(&self) -> bool {
        self.rows >= ORDERED_ROWS && (self.least_step > 0.0 || self.greatest_step < 0.0)
    }

    fn is_even(&self) -> bool {
        self.is_ordered() && self.greatest_step - self.least_step < 0.1 * self.least_step.abs()
    }
}

/// Whether the first of some numeric columns describes the features, by their `names` and `trends` and by its `values`. It
/// is an error if that, or any other, could be either a sample or an axis.
pub(super) fn describes_features(
    names: &[String],
    trends: &[Trend],
    values: &[f64],
    has_text: bool,
) -> Result<bool, Problem> {
    let name = &names[0];
    let first = trends[0];
    let is_id = name.to_ascii_lowercase().ends_with("id") && values.iter().all(|value| value.fract() == 0.0);
    // Beside names it takes more than an ending, so that a sample such as `lipid` stays one.
    let is_marked = name.len() == 2 || name.ends_with("ID") || name.to_ascii_lowercase().ends_with("_id");
    let describes =
        if has_text { (is_id && is_marked) || first.is_even() } else { is_id || first.is_ordered() };

    let is_suspect =
        |&place: &usize| if place == 0 { !describes && first.is_ordered() } else { trends[place].is_even() };
    // Where most columns rise, as curves of growth do, that says nothing of any one.
    let are_curves = 2 * trends.iter().filter(|trend| trend.is_ordered()).count() > trends.len();
    match (0..trends.len()).find(is_suspect).filter(|_| !are_curves) {
        None => Ok(describes),
        Some(place) => Err(Problem::column(
            &names[place],
            "rises or falls through all rows, so it may describe the features or be a sample that they were sorted by; name it in [[annotations]], or give an empty list there if it is a sample",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_show_annotations() {
        let found = |names: &'static str| annotations_among(names.split(';')).join(";");
        assert_eq!(found("Geneid;Chr;Start;End;Strand;Length;s1.bam"), "Geneid;Chr;Start;End;Strand;Length");
        assert_eq!(found("Wavelength (nm);m/z;start;end;length2"), "Wavelength (nm);m/z");
    }

    #[test]
    fn values_show_an_axis_and_a_sorted_sample_is_open() {
        let judged = |columns: [fn(f64) -> f64; 3], has_text| {
            let mut trends = [Trend::NONE; 3];
            for (trend, value) in trends.iter_mut().zip(columns) {
                (0..12).for_each(|row| trend.push(value(row.into())));
            }
            describes_features(&["x", "y", "z"].map(String::from), &trends, &[0.5], has_text).ok()
        };
        let [even, uneven, noise]: [fn(f64) -> f64; 3] = [|row| 400.0 - 2.0 * row, f64::exp, f64::sin];
        assert_eq!(judged([even, noise, noise], true), Some(true));
        assert_eq!(judged([uneven, noise, noise], false), Some(true));
        assert_eq!(judged([uneven, noise, noise], true), None);
        assert_eq!(judged([noise, noise, even], true), None);
        assert_eq!(judged([uneven, uneven, even], true), Some(false));
        assert_eq!(judged([noise, uneven, noise], true), Some(false));
    }
}
