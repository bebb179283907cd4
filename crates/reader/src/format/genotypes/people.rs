//! The people of a .fam, a .psam or the header of a VCF.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, StringArray};

use crate::columns::Annotation;
use crate::error::Problem;

const FAM_COLUMNS: [&str; 6] = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"];
/// PLINK's family of a person who has none.
const NO_FAMILY: &str = "0";

#[derive(Clone, Debug, Default)]
pub(crate) struct People {
    pub families: Vec<String>,
    pub ids: Vec<String>,
    /// The sex and the phenotypes, each with its name.
    traits: Vec<(String, Vec<String>)>,
}

impl People {
    pub(super) fn of_samples(ids: Vec<String>) -> Self {
        Self { families: vec![NO_FAMILY.into(); ids.len()], ids, traits: Vec::new() }
    }

    /// Reads the `text` of a `list`, which is `.fam` or `.psam`. One without a header has the columns of a .fam.
    pub(super) fn read(text: &str, list: &str) -> Result<Self, Problem> {
        let lines = text.lines().map(|line| Vec::from_iter(line.split_ascii_whitespace())).zip(1..);
        let mut lines = lines.filter(|(fields, _)| !fields.is_empty()).peekable();
        let mut header = Vec::from(FAM_COLUMNS);
        while let Some((mut fields, _)) = lines.next_if(|(fields, _)| fields[0].starts_with('#')) {
            if ["#FID", "#IID"].contains(&fields[0]) {
                fields[0] = &fields[0][1..];
                header = fields;
            }
        }
        let mut columns = vec![Vec::new(); header.len()];
        for (fields, number) in lines {
            if fields.len() < header.len() {
                let found = fields.len();
                let needed = header.len();
                return Err(Problem::damaged(format!(
                    "line {number} of its {list} has {found} fields, and needs {needed}"
                )));
            }
            columns.iter_mut().zip(fields).for_each(|(column, field)| column.push(field.to_owned()));
        }
        let mut traits = Vec::from_iter(header.into_iter().map(String::from).zip(columns));
        let mut take =
            |name: &str| traits.extract_if(.., |(known, _)| known == name).last().map(|(_, values)| values);
        let ids = take("IID").ok_or_else(|| Problem::damaged(format!("its {list} has no column IID")))?;
        let families = take("FID").unwrap_or_else(|| vec![NO_FAMILY.into(); ids.len()]);
        traits.retain(|(name, _)| name != "PAT" && name != "MAT");
        Ok(Self { families, ids, traits })
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Its columns, of which the first two name the people.
    pub(super) fn annotations(&self) -> Vec<Annotation> {
        let texts = |values: &[String]| Arc::new(StringArray::from_iter_values(values)) as ArrayRef;
        let mut columns =
            vec![Annotation::held("FID", texts(&self.families)), Annotation::held("IID", texts(&self.ids))];
        for (name, values) in &self.traits {
            let numbers = || known_values(values).map(|value| value.map(str::parse).transpose());
            let values = match (name.as_str(), numbers().collect::<Result<Float64Array, _>>()) {
                ("SID" | "SEX", _) => texts(values),
                ("PHENO1", _) | (_, Err(_)) => Arc::new(StringArray::from_iter(known_values(values))),
                (_, Ok(numbers)) => Arc::new(numbers),
            };
            columns.push(Annotation::held(name, values));
        }
        columns
    }

    /// About the memory of its annotations.
    pub(super) fn bytes(&self) -> u64 {
        (25 * (2 + self.traits.len()) * self.len()) as u64
    }
}

/// Each value of a phenotype, unless PLINK takes it for missing. Among cases and controls, which are 2 and 1, a 0 is too.
fn known_values(values: &[String]) -> impl Iterator<Item = Option<&str>> {
    let number = |value: &String| value.parse::<f64>().ok();
    let is_binary = values.iter().filter_map(number).all(|number| [-9.0, 0.0, 1.0, 2.0].contains(&number))
        && values.iter().any(|value| number(value) == Some(2.0));
    values.iter().map(move |value| {
        let is_missing = match number(value) {
            Some(number) => number == -9.0 || number.is_nan() || (is_binary && number == 0.0),
            None => ["NA", "NONE"].contains(&value.as_str()),
        };
        (!is_missing).then_some(value.as_str())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plinks_codes_for_a_missing_phenotype_are_missing() {
        let known = |values: &str| {
            let values = Vec::from_iter(values.split(' ').map(String::from));
            Vec::from_iter(known_values(&values).flatten()).join(" ")
        };
        assert_eq!(known("1 2 0 -9 NA"), "1 2");
        assert_eq!(known("1.5 0 -9.0 -3"), "1.5 0 -3");
        assert_eq!(known("0 1 -9"), "0 1");
    }

    #[test]
    fn a_psam_is_read_by_its_header() {
        let people =
            People::read("##a remark\n#IID\tPAT\tSEX\tage\na\t0\t1\t30\nb\t0\tNA\tNA\n", ".psam").unwrap();
        assert_eq!(
            (&people.families[..], &people.ids[..]),
            (&["0", "0"].map(String::from)[..], &["a", "b"].map(String::from)[..])
        );
        let columns = people.annotations();
        assert_eq!(
            Vec::from_iter(columns.iter().map(|column| column.name.as_str())),
            ["FID", "IID", "SEX", "age"]
        );
        assert_eq!(columns[3].texts().unwrap(), ["30.0", ""]);
    }
}
