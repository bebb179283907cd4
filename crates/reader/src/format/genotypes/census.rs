//! What a sweep has seen of each chromosome, and from that, which chromosomes are autosomes.

use foldhash::HashMap;

use crate::error::Problem;
use crate::variants::{Site, Verdict};

const HUMAN_AUTOSOMES: u32 = 22;
/// PLINK numbers X, Y, their shared ends and the mitochondria after the autosomes. In humans, no position on them is
/// beyond these.
const HUMAN_LENGTHS: [i64; 4] = [160_000_000, 65_000_000, 160_000_000, 20_000];
const BY_LETTERS: [&str; 4] = ["X", "Y", "M", "MT"];

/// The variants of all chromosomes, whether they are kept or not.
pub(super) struct Census<'a> {
    /// The number of autosomes, if the user has given it.
    autosomes: Option<u32>,
    chromosomes: HashMap<String, Chromosome<'a>>,
    /// The variants with a negative position, which PLINK leaves out wherever they lie.
    unplaced: u64,
}

#[derive(Default)]
struct Chromosome<'a> {
    greatest_position: i64,
    verdicts: Vec<(Verdict<'a>, u64)>,
}

/// The counts of a whole sweep.
#[derive(Default)]
pub(super) struct Totals<'a> {
    /// The chromosomes that PLINK leaves out of its PCA.
    pub others: Vec<String>,
    /// The variants on those, or without a position.
    pub left_out: u64,
    /// Whether any is left out only because the species is taken for human.
    pub is_assumed: bool,
    /// How many variants of the autosomes got each verdict.
    pub verdicts: Vec<(Verdict<'a>, u64)>,
}

fn count_in<'a>(counts: &mut Vec<(Verdict<'a>, u64)>, verdict: Verdict<'a>, more: u64) {
    match counts.iter_mut().find(|(known, _)| *known == verdict) {
        Some((_, count)) => *count += more,
        None => counts.push((verdict, more)),
    }
}

fn is_lettered(chromosome: &str) -> bool {
    BY_LETTERS.iter().any(|name| name.eq_ignore_ascii_case(chromosome))
}

/// How far the number of a `chromosome` is beyond that of the `last` autosome.
fn beyond(chromosome: &str, last: Option<u32>) -> u32 {
    chromosome.parse::<u32>().ok().zip(last).map_or(0, |(number, last)| number.saturating_sub(last))
}

/// The third after the autosomes holds the shared ends of X and Y, which count as autosomal.
fn is_other(chromosome: &str, last: Option<u32>) -> bool {
    is_lettered(chromosome) || matches!(beyond(chromosome, last), 1 | 2 | 4)
}

impl<'a> Census<'a> {
    pub fn new(autosomes: Option<u32>) -> Self {
        Self { autosomes, chromosomes: HashMap::default(), unplaced: 0 }
    }

    /// Whether a `site` can still turn out to be on an autosome.
    pub fn may_be_autosomal(&self, site: &Site) -> bool {
        site.position >= 0 && !is_other(&site.chromosome, self.autosomes)
    }

    pub fn count(&mut self, site: &Site, verdict: Verdict<'a>) {
        if site.position < 0 {
            self.unplaced += 1;
            return;
        }
        if !self.chromosomes.contains_key(&site.chromosome) {
            self.chromosomes.insert(site.chromosome.clone(), Chromosome::default());
        }
        let chromosome = self.chromosomes.get_mut(&site.chromosome).expect("it was just made");
        chromosome.greatest_position = chromosome.greatest_position.max(site.position);
        count_in(&mut chromosome.verdicts, verdict, 1);
    }

    /// Whether the numbers past 22 can be the human X, Y and mitochondria.
    fn may_be_human(&self) -> bool {
        // A whole genome that has an X or a Y by its letter has no need to number it too.
        let has_letters = self.chromosomes.keys().any(|name| is_lettered(name))
            && (1..=HUMAN_AUTOSOMES).all(|number| self.chromosomes.contains_key(&number.to_string()));
        self.chromosomes.iter().all(|(name, chromosome)| match beyond(name, Some(HUMAN_AUTOSOMES)) as usize {
            0 => true,
            beyond => {
                !has_letters
                    && HUMAN_LENGTHS
                        .get(beyond - 1)
                        .is_some_and(|&length| chromosome.greatest_position <= length)
            }
        })
    }

    pub fn totals(&self) -> Result<Totals<'a>, Problem> {
        let last = self.autosomes.or_else(|| self.may_be_human().then_some(HUMAN_AUTOSOMES));
        let mut totals = Totals { left_out: self.unplaced, ..Totals::default() };
        let mut chromosomes = Vec::from_iter(&self.chromosomes);
        chromosomes.sort_unstable_by_key(|(name, _)| *name);
        for (name, Chromosome { verdicts, .. }) in chromosomes {
            if beyond(name, last) > 4 {
                return Err(Problem::Unsupported(format!(
                    "it has a chromosome {name}, which is too many for the number of [[autosomes]]"
                )));
            } else if is_other(name, last) {
                totals.is_assumed |= self.autosomes.is_none() && !is_lettered(name);
                totals.left_out += verdicts.iter().map(|(_, count)| count).sum::<u64>();
                totals.others.push(name.clone());
            } else {
                verdicts.iter().for_each(|&(verdict, count)| count_in(&mut totals.verdicts, verdict, count));
            }
        }
        totals.verdicts.sort_unstable();
        Ok(totals)
    }
}

impl Totals<'_> {
    /// What the sieve has done, unless it has kept all.
    pub fn sifted(&self) -> Option<String> {
        let all: u64 = self.verdicts.iter().map(|(_, count)| count).sum();
        let kept = self.verdicts.iter().find(|(verdict, _)| verdict.is_none()).map_or(0, |(_, count)| *count);
        let causes = self
            .verdicts
            .iter()
            .rev()
            .filter_map(|(verdict, count)| Some(format!("{count} {}", (*verdict)?)));
        (kept < all)
            .then(|| format!("{kept} of {all} variants are kept: {}", Vec::from_iter(causes).join("; ")))
    }

    pub fn notes(&self) -> Vec<String> {
        let left_out = (self.left_out > 0).then(|| {
            format!(
                "as in PLINK, only the autosomes are used by default, and not the other {} variants",
                self.left_out
            )
        });
        let assumed = self.is_assumed.then(|| {
            "chromosomes 23, 24 and 26 are taken for the human X, Y and MT; for another species, give [[autosomes]]".into()
        });
        [left_out, assumed, self.sifted()].into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chromosomes that are left out, of some sites that are written as `name:position`.
    fn left_out(sites: &str, autosomes: Option<u32>) -> Result<(String, bool), Problem> {
        let mut census = Census::new(autosomes);
        for (name, position) in sites.split(' ').filter_map(|site| site.split_once(':')) {
            census.count(&Site::of_two(name, position.parse().unwrap(), ".", "A", "G"), None);
        }
        census.totals().map(|totals| (totals.others.join(" "), totals.is_assumed))
    }

    #[test]
    fn numbers_past_22_are_autosomes_where_the_file_or_the_user_says_so() {
        let usual = "1:5 23:5 24:5 25:5 26:5";
        assert_eq!(left_out(usual, None).unwrap(), ("23 24 26".into(), true));
        assert_eq!(left_out(usual, Some(26)).unwrap(), (String::new(), false));
        assert_eq!(left_out("26:5 27:5 chrX:5", Some(26)).unwrap().0, "27 X");
        let sheep = String::from_iter((1..=26).map(|number| format!("{number}:5 ")));
        assert_eq!(left_out(&(sheep + "X:5"), None).unwrap(), ("X".into(), false));
        assert_eq!(left_out("23:5 26:40000000", None).unwrap().0, "");
        assert_eq!(left_out("23:5 29:5", None).unwrap().0, "");
        assert!(left_out("29:5", Some(22)).is_err());
    }
}
