//! Finding a model's genes or variants in another sample, which may lack some, or spell them otherwise.

use foldhash::HashMap;

use super::annotations::Subject;
use super::features::{Features, Naming};
use super::schema::Schema;
use super::variants::{Found, Match, match_variants};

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
                .map(|name| places.get(name).map_or(Match::Absent, |&place| Match::At(Found::at(place)))),
        )
    };
    let mut matches = find(&mut schema.columns[..schema.width()].iter().map(|column| &column.name));
    let absent = |matches: &[Match]| matches.iter().filter(|&&found| found == Match::Absent).count();
    match (&schema.subject, &features.naming) {
        (Subject::Genes { symbols }, _) if absent(&matches) > 0 => {
            let by_symbol = find(&mut symbols.iter());
            return Some(if absent(&by_symbol) < absent(&matches) { by_symbol } else { matches });
        }
        (Subject::Variants(sites), Naming::Variant { alleles, loci }) => {
            match_variants(&mut matches, (&features.names, alleles, loci), sites);
        }
        _ => {}
    }
    Some(matches)
}
