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
        ANNOTATIONS.contains(&stem) || is_place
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
    let (names, known) = (Vec::from_iter(schema.names()), schema.names().zip(0..).collect());
    for pattern in &annotations {
        matching(pattern, &names, &known, "[[annotations]]")?;
    }
    let mut picked = without(annotations)?;
    // A blank column, such as a spacer or what a last delimiter leaves, is no sample.
    let blank: HashSet<String> = picked.untyped.iter().cloned().collect();
    picked.names.retain(|name| !blank.contains(name));
    picked.ignored.append(&mut picked.untyped);
    let first = without(Vec::new()).ok().filter(|all| !all.is_vector).map(|mut all| all.names.swap_remove(0));
    let naming = first.filter(|first| !has_text && picked.names[0] != *first && !blank.contains(first));
    let is_first_annotation = naming.is_some();
    picked.names.splice(..0, naming);
    Ok((picked, is_first_annotation))
}

/// Whether the first numeric column describes the features, by its `name` and by its `values` beside those of the `next`.
pub(super) fn describes_features(
    name: &str,
    [values, next]: [&[f64]; 2],
    has_text: bool,
) -> Result<bool, Problem> {
    let is_ordered = |values: &[f64]| {
        values.len() >= ORDERED_ROWS
            && (values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b))
    };
    let is_id = name.to_ascii_lowercase().ends_with("id") && values.iter().all(|value| value.fract() == 0.0);
    if !has_text {
        return Ok(is_id || is_ordered(values));
    }
    let is_even = || {
        let step = (values[values.len() - 1] - values[0]) / (values.len() - 1) as f64;
        values.windows(2).all(|pair| ((pair[1] - pair[0]) / step - 1.0).abs() < 0.05)
    };
    // Beside names it takes more than an ending, so that a sample such as `lipid` stays one.
    let is_marked_id =
        is_id && (name.len() == 2 || name.ends_with("ID") || name.to_ascii_lowercase().ends_with("_id"));
    if is_marked_id || (is_ordered(values) && is_even()) {
        Ok(true)
    } else if is_ordered(values) && !is_ordered(next) {
        Err(Problem::column(
            name,
            "rises or falls through all rows, so it may describe the features or be a sample that they were sorted by; name it in [[annotations]], or give an empty list there if it is a sample",
        ))
    } else {
        Ok(false)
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
        let column = |value: fn(f64) -> f64| Vec::from_iter((0..12).map(|row| value(row.into())));
        let (even, uneven, noise) = (column(|row| 400.0 + 2.0 * row), column(f64::exp), column(f64::sin));
        assert!(describes_features("x", [&even, &noise], true).unwrap());
        assert!(describes_features("x", [&uneven, &noise], false).unwrap());
        assert!(describes_features("x", [&uneven, &noise], true).is_err());
        assert!(!describes_features("x", [&uneven, &uneven], true).unwrap());
        assert!(!describes_features("x", [&noise, &even], true).unwrap());
    }
}
