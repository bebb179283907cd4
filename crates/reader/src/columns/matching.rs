//! Finding a model's genes or variants in another sample, which may lack some, or spell them otherwise.

use foldhash::{HashMap, HashSet};

use super::annotations::{Sites, Subject};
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

impl Match {
    fn place(self) -> Option<usize> {
        if let Self::At(place) | Self::Swapped(place) = self { Some(place) } else { None }
    }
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
        (Subject::Variants(sites), Naming::Variant { alleles }) => {
            for (found, wanted) in matches.iter_mut().zip(alleles) {
                if let Match::At(place) = *found {
                    *found = match_alleles(wanted, &sites.alleles[place], place);
                }
            }
            if absent(&matches) > 0 {
                match_split_sites(&mut matches, (&features.names, alleles), sites);
            }
        }
        _ => {}
    }
    Some(matches)
}

/// A site that is split into several lines gives them one id, so they go by their positions. This finds the variants that
/// are absent only because one side has split their site and the other has not.
fn match_split_sites(matches: &mut [Match], (names, alleles): (&[String], &[String]), sites: &Sites) {
    let absent = names.iter().zip(0..).filter(|&(_, feature)| matches[feature] == Match::Absent);
    let wanted: HashMap<&str, usize> = absent.map(|(name, feature)| (name.as_str(), feature)).collect();
    let mut taken: HashSet<usize> = matches.iter().filter_map(|found| found.place()).collect();
    let by_id = sites.shared_ids.iter().filter_map(|(place, id)| Some((*place, *wanted.get(id.as_str())?)));
    let has_positions = wanted.keys().any(|name| name.contains(':'));
    let by_position = (0..sites.alleles.len())
        .filter(|_| has_positions)
        .filter_map(|place| Some((place, *wanted.get(sites.name_by_position(place).as_str())?)));
    let mut candidates = Vec::from_iter(by_id.chain(by_position));
    // An unseen allele fits any, so a line that spells out both goes first.
    candidates
        .sort_by_key(|&(place, _)| sites.alleles[place].split('/').any(|allele| UNSEEN.contains(&allele)));
    for (place, feature) in candidates {
        if matches[feature].place().is_none() && !taken.contains(&place) {
            matches[feature] = match_alleles(&alleles[feature], &sites.alleles[place], place);
            taken.extend(matches[feature].place());
        }
    }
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
        let same = Match::At(7);
        let swapped = Match::Swapped(7);
        let other = Match::Mismatched;
        assert_eq!(found, [same, swapped, other, other, same, swapped, other, same]);
        assert_eq!(match_alleles("0/G", "G/A", 7), swapped);
    }

    #[test]
    fn a_site_that_only_one_side_has_split_is_found_by_its_alleles() {
        let sites = Sites {
            alleles: ["T/A", "G/A", "C/T"].map(String::from).into(),
            shared_ids: vec![(0, "rs1".into()), (1, "rs1".into())],
            chromosomes: vec!["1".into()],
            positions: vec![(0, 10), (0, 10), (0, 20)],
        };
        let names = ["rs1", "1:20:C:T", "1:20:G:T"].map(String::from);
        let mut matches = [Match::Absent; 3];
        match_split_sites(&mut matches, (&names, &["A/G", "C/T", "G/T"].map(String::from)), &sites);
        assert_eq!(matches, [Match::Swapped(1), Match::At(2), Match::Absent]);
    }
}
