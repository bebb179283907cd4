//! The people of a .fam and the variants of a .bim.

use foldhash::{HashMap, HashSet};

use crate::columns::check_width;
use crate::error::Problem;
use crate::format::array::make_unique;

/// The most that PLINK numbers a human chromosome. A higher number shows another species, whose X is not 23.
const LAST_HUMAN: u32 = 26;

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
    /// As in `A/G`, with the counted allele first.
    pub alleles: Vec<String>,
    chromosomes: Vec<String>,
    /// For each variant, the place of its chromosome among those, and its position.
    places: Vec<(usize, i64)>,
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
            if self.chromosomes.last().is_none_or(|last| last != chromosome) {
                self.chromosomes.push(chromosome.into());
            }
            self.places.push((self.chromosomes.len() - 1, position));
            self.ids.push(id.into());
            self.alleles.push(format!("{counted}/{other}").to_ascii_uppercase());
            check_width(self.ids.len() as u64)?;
        }
        self.refuse_repeats(known)?;
        Ok(self.ids.len() - known)
    }

    /// Fails if a variant from `first` on is also in an earlier fileset.
    fn refuse_repeats(&self, first: usize) -> Result<(), Problem> {
        let key = |place: usize| {
            (&self.ids[place], self.chromosome(place), self.places[place].1, &self.alleles[place])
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

    fn chromosome(&self, place: usize) -> &str {
        let name = &self.chromosomes[self.places[place].0];
        name.split_at_checked(3)
            .filter(|(start, _)| start.eq_ignore_ascii_case("chr"))
            .map_or(name, |(_, rest)| rest)
    }

    /// Whether PLINK leaves each out of its PCA: for lying on X, Y or the mitochondria, or for a negative position.
    pub fn left_out(&self) -> Vec<bool> {
        let all = 0..self.ids.len();
        let is_human = !all
            .clone()
            .any(|place| self.chromosome(place).parse().is_ok_and(|number: u32| number > LAST_HUMAN));
        let is_left_out = |place: usize| {
            let is_among =
                |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(self.chromosome(place)));
            is_among(&["X", "Y", "M", "MT"])
                || (is_human && is_among(&["23", "24", "26"]))
                || self.places[place].1 < 0
        };
        all.map(is_left_out).collect()
    }

    /// A name for each variant, and how many are not just its id. Such a name is the same whichever allele is counted.
    pub fn names(&self) -> (Vec<String>, usize) {
        let mut counts = HashMap::<&str, u32>::default();
        for id in &self.ids {
            *counts.entry(id).or_default() += 1;
        }
        let name = |(place, id): (usize, &String)| {
            if id != "." && counts[id.as_str()] == 1 {
                return id.clone();
            }
            let (first, second) = self.alleles[place].split_once('/').unwrap_or_default();
            format!(
                "{}:{}:{}:{}",
                self.chromosome(place),
                self.places[place].1,
                first.min(second),
                first.max(second)
            )
        };
        let mut names = Vec::from_iter(self.ids.iter().enumerate().map(name));
        make_unique(&mut names);
        let renamed = names.iter().zip(&self.ids).filter(|(name, id)| name != id).count();
        (names, renamed)
    }
}
