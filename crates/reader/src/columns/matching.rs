//! Finding a model's genes or variants in another sample, which may lack some, or spell them otherwise.

use foldhash::HashMap;

use super::annotations::Subject;
use super::features::{Features, Naming};
use super::schema::Schema;

/// PLINK writes this for an allele that nobody in the file has.
const UNSEEN: [&str; 2] = ["0", "."];

/// What a file has of one feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    At(usize),
    /// The variant at this place counts the other allele.
    Swapped(usize),
    /// The variant of that id has other alleles.
    Mismatched,
    Absent,
}

/// The match of each of the `features`, if they go by names and the `schema` is one of genes or variants.
pub(super) fn match_features(schema: &Schema, features: &Features) -> Option<Vec<Match>> {
    if schema.subject == Subject::Unknown || !features.are_named() {
        return None;
    }
    let find = |names: &mut dyn Iterator<Item = &String>| {
        let places: HashMap<&String, usize> = names.zip(0..).collect();
        Vec::from_iter(
            features
                .names
                .iter()
                .map(|name| places.get(name).map_or(Match::Absent, |&place| Match::At(place))),
        )
    };
    let mut matches = find(&mut schema.columns[..schema.width()].iter().map(|column| &column.name));
    let absent = |matches: &[Match]| matches.iter().filter(|&&found| found == Match::Absent).count();
    match (&schema.subject, &features.naming) {
        (Subject::Genes { symbols }, _) if absent(&matches) > 0 => {
            let by_symbol = find(&mut symbols.iter());
            return Some(if absent(&by_symbol) < absent(&matches) { by_symbol } else { matches });
        }
        (Subject::Variants { alleles: here }, Naming::Variant { alleles }) => {
            for (found, wanted) in matches.iter_mut().zip(alleles) {
                if let Match::At(place) = *found {
                    *found = match_alleles(wanted, &here[place], place);
                }
            }
        }
        _ => {}
    }
    Some(matches)
}

fn match_alleles(wanted: &str, here: &str, place: usize) -> Match {
    let [(counted, other), (first, second)] =
        [wanted, here].map(|pair| pair.split_once('/').unwrap_or((pair, "0")));
    let fits = |a: &str, b: &str| a == b || UNSEEN.contains(&a) || UNSEEN.contains(&b);
    // An allele that both have decides, where an unseen one would fit either way.
    let agreement = |pairs: [(&str, &str); 2]| {
        let shared = pairs.iter().filter(|(a, b)| a == b && !UNSEEN.contains(a)).count();
        pairs.iter().all(|(a, b)| fits(a, b)).then_some(shared)
    };
    match (agreement([(counted, first), (other, second)]), agreement([(counted, second), (other, first)])) {
        (None, None) => Match::Mismatched,
        (straight, swapped) if swapped > straight => Match::Swapped(place),
        _ => Match::At(place),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alleles_match_in_either_order_and_an_unseen_one_fits_any() {
        let found = ["A/G", "G/A", "T/C", "A/C", "0/G", "0/A", "0/T", "0/0"]
            .map(|here| match_alleles("A/G", here, 7));
        let (same, swapped, other) = (Match::At(7), Match::Swapped(7), Match::Mismatched);
        assert_eq!(found, [same, swapped, other, other, same, swapped, other, same]);
        assert_eq!(match_alleles("0/G", "G/A", 7), swapped);
    }
}
