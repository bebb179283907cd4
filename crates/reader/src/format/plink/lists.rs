//! The people of a .fam and the variants of a .bim.

use foldhash::{HashMap, HashSet};

use crate::columns::{Sites, check_width};
use crate::error::Problem;
use crate::format::array::make_unique;

const HUMAN_AUTOSOMES: u32 = 22;
/// PLINK numbers X, Y, their shared ends and the mitochondria after the autosomes. In humans, no position on them is
/// beyond these.
const HUMAN_LENGTHS: [i64; 4] = [160_000_000, 65_000_000, 160_000_000, 20_000];
const BY_LETTERS: [&str; 4] = ["X", "Y", "M", "MT"];

/// One line of a .fam.
pub(crate) struct Person {
    pub family: String,
    pub id: String,
    pub sex: String,
    pub phenotype: String,
}

/// The fields of each line that is not blank, with its number.
fn records(text: &str) -> impl Iterator<Item = (Vec<&str>, usize)> {
    text.lines()
        .map(|line| Vec::from_iter(line.split_ascii_whitespace()))
        .zip(1..)
        .filter(|(fields, _)| !fields.is_empty())
}

pub(crate) fn read_people(text: &str) -> Result<Vec<Person>, Problem> {
    let person = |(fields, number): (Vec<&str>, usize)| match fields[..] {
        [family, id, _, _, sex, phenotype, ..] => {
            Ok(Person { family: family.into(), id: id.into(), sex: sex.into(), phenotype: phenotype.into() })
        }
        _ => Err(Problem::damaged(format!(
            "line {number} of its .fam has {} fields, and needs 6",
            fields.len()
        ))),
    };
    records(text).map(person).collect()
}

/// The variants of one or more filesets.
#[derive(Default)]
pub(super) struct Variants {
    ids: Vec<String>,
    pub sites: Sites,
}

impl Variants {
    /// Adds those of one .bim, and returns their number.
    pub fn add(&mut self, text: &str) -> Result<usize, Problem> {
        let known = self.ids.len();
        for (fields, number) in records(text) {
            // PLINK lets the distance in centimorgans be left out.
            let ([chromosome, id, _, position, counted, other] | [chromosome, id, position, counted, other]) =
                fields[..]
            else {
                return Err(Problem::damaged(format!(
                    "line {number} of its .bim has {} fields, and needs 6",
                    fields.len()
                )));
            };
            let unplaced = |_| Problem::damaged(format!("line {number} of its .bim has no position"));
            let position = position.parse::<f64>().map_err(unplaced)? as i64;
            let prefixed =
                chromosome.split_at_checked(3).filter(|(start, _)| start.eq_ignore_ascii_case("chr"));
            let chromosome = prefixed.map_or(chromosome, |(_, rest)| rest);
            let Sites { alleles, chromosomes, positions, .. } = &mut self.sites;
            if chromosomes.last().is_none_or(|last| last != chromosome) {
                chromosomes.push(chromosome.into());
            }
            positions.push((chromosomes.len() - 1, position));
            alleles.push(format!("{counted}/{other}").to_ascii_uppercase());
            self.ids.push(id.into());
            check_width(self.ids.len() as u64)?;
        }
        self.refuse_repeats(known)?;
        Ok(self.ids.len() - known)
    }

    /// Fails if a variant from `first` on is also in an earlier fileset.
    fn refuse_repeats(&self, first: usize) -> Result<(), Problem> {
        let key = |place: usize| {
            (
                &self.ids[place],
                self.sites.chromosome(place),
                self.sites.positions[place].1,
                &self.sites.alleles[place],
            )
        };
        let later: HashSet<_> = (first..self.ids.len()).filter(|_| first > 0).map(key).collect();
        match (0..first).find(|&place| later.contains(&key(place))) {
            Some(place) => Err(Problem::Ambiguous(format!(
                "two filesets of the same people both have the variant '{}', which would count twice",
                self.ids[place]
            ))),
            None => Ok(()),
        }
    }

    /// The number of each variant's chromosome, where it has one, with its position.
    fn numbered(&self) -> impl Iterator<Item = (Option<u32>, i64)> {
        let numbers = Vec::from_iter(self.sites.chromosomes.iter().map(|name| name.parse().ok()));
        self.sites.positions.iter().map(move |&(chromosome, position)| (numbers[chromosome], position))
    }

    /// Whether the numbers past 22 can be the human X, Y and mitochondria.
    fn may_be_human(&self) -> bool {
        // A whole genome that has an X or a Y by its letter has no need to number it too.
        let has = |number: u32| self.sites.chromosomes.contains(&number.to_string());
        let has_letters =
            self.sites.chromosomes.iter().any(|name| is_lettered(name)) && (1..=HUMAN_AUTOSOMES).all(has);
        self.numbered().all(|(number, position)| {
            match number.and_then(|number| number.checked_sub(HUMAN_AUTOSOMES + 1)) {
                Some(beyond) => {
                    !has_letters
                        && HUMAN_LENGTHS.get(beyond as usize).is_some_and(|&length| position <= length)
                }
                None => true,
            }
        })
    }

    /// Whether PLINK leaves each out of its PCA: for lying on X, Y or the mitochondria, or for a negative position. The
    /// flag says whether any is left out only because the species is taken for human.
    pub fn left_out(&self, autosomes: Option<u32>) -> Result<(Vec<bool>, bool), Problem> {
        let last = autosomes.or_else(|| self.may_be_human().then_some(HUMAN_AUTOSOMES));
        let mut left_out = Vec::new();
        let mut is_assumed = false;
        for (place, (number, position)) in self.numbered().enumerate() {
            let beyond = number.zip(last).map_or(0, |(number, last)| number.saturating_sub(last));
            if beyond > 4 {
                return Err(Problem::Unsupported(format!(
                    "it has a chromosome {}, which is too many for the number of [[autosomes]]",
                    self.sites.chromosome(place)
                )));
            }
            let is_numbered_out = matches!(beyond, 1 | 2 | 4);
            is_assumed |= is_numbered_out && autosomes.is_none();
            left_out.push(is_numbered_out || is_lettered(self.sites.chromosome(place)) || position < 0);
        }
        Ok((left_out, is_assumed))
    }

    /// A name for each variant, how many of those are not just its id, and what else tells the variants apart.
    pub fn into_names(mut self) -> (Vec<String>, usize, Sites) {
        let mut counts = HashMap::<&str, u32>::default();
        for id in &self.ids {
            *counts.entry(id).or_default() += 1;
        }
        let name = |(place, id): (usize, &String)| {
            if id != "." && counts[id.as_str()] == 1 {
                id.clone()
            } else {
                self.sites.name_by_position(place)
            }
        };
        let mut names = Vec::from_iter(self.ids.iter().enumerate().map(name));
        make_unique(&mut names);
        let mut renamed =
            Vec::from_iter(self.ids.into_iter().enumerate().filter(|(place, id)| names[*place] != *id));
        let count = renamed.len();
        renamed.retain(|(_, id)| id != ".");
        self.sites.shared_ids = renamed;
        (names, count, self.sites)
    }
}

fn is_lettered(chromosome: &str) -> bool {
    BY_LETTERS.iter().any(|name| name.eq_ignore_ascii_case(chromosome))
}

/// Each person's phenotype, unless PLINK takes it for missing. Among cases and controls, which are 2 and 1, a 0 is too.
pub(super) fn phenotypes(people: &[Person]) -> impl Iterator<Item = Option<&str>> {
    let number = |person: &Person| person.phenotype.parse::<f64>().ok();
    let is_binary = people.iter().filter_map(number).all(|number| [-9.0, 0.0, 1.0, 2.0].contains(&number))
        && people.iter().any(|person| number(person) == Some(2.0));
    people.iter().map(move |person| {
        let is_missing = match number(person) {
            Some(number) => number == -9.0 || number.is_nan() || (is_binary && number == 0.0),
            None => ["NA", "NONE"].contains(&person.phenotype.as_str()),
        };
        (!is_missing).then_some(person.phenotype.as_str())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chromosomes that are left out, of some that are written as `name:position`.
    fn left_out(sites: &str, autosomes: Option<u32>) -> Result<(String, bool), Problem> {
        let sites = Vec::from_iter(sites.split(' ').filter_map(|site| site.split_once(':')));
        let mut variants = Variants::default();
        variants.add(&String::from_iter(
            sites.iter().map(|(name, position)| format!("{name} . 0 {position} A G\n")),
        ))?;
        let (flags, is_assumed) = variants.left_out(autosomes)?;
        let names = sites.iter().zip(flags).filter(|(_, flag)| *flag).map(|((name, _), _)| *name);
        Ok((Vec::from_iter(names).join(" "), is_assumed))
    }

    #[test]
    fn numbers_past_22_are_autosomes_where_the_file_or_the_user_says_so() {
        let usual = "1:5 23:5 24:5 25:5 26:5";
        assert_eq!(left_out(usual, None).unwrap(), ("23 24 26".into(), true));
        assert_eq!(left_out(usual, Some(26)).unwrap(), (String::new(), false));
        assert_eq!(left_out("26:5 27:5 chrX:5", Some(26)).unwrap().0, "27 chrX");
        let sheep = String::from_iter((1..=26).map(|number| format!("{number}:5 ")));
        assert_eq!(left_out(&(sheep + "X:5"), None).unwrap(), ("X".into(), false));
        assert_eq!(left_out("23:5 26:40000000", None).unwrap().0, "");
        assert_eq!(left_out("23:5 29:5", None).unwrap().0, "");
        assert!(left_out("29:5", Some(22)).is_err());
    }

    #[test]
    fn missing_phenotypes_are_null() {
        let known = |values: &str| {
            let fam = String::from_iter(values.split(' ').map(|value| format!("f p 0 0 1 {value}\n")));
            Vec::from_iter(phenotypes(&read_people(&fam).unwrap()).flatten()).join(" ")
        };
        assert_eq!(known("1 2 0 -9 NA"), "1 2");
        assert_eq!(known("1.5 0 -9.0 -3"), "1.5 0 -3");
        assert_eq!(known("0 1 -9"), "0 1");
    }
}
