//! Finding a model's variants in other genotypes: by id or else by position, and always by their alleles.

use foldhash::{HashMap, HashSet};

use super::sites::{Loci, Sites, name_by_position};

/// PLINK writes this for an allele that nobody in the file has.
const UNSEEN: [&str; 2] = ["0", "."];
/// Each base stands opposite the one that it pairs with.
const BASES: [&str; 4] = ["A", "C", "G", "T"];

/// What a file has of one feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    At(Found),
    /// The variant of that id or position has other alleles.
    Mismatched,
    /// Its alleles pair with each other, so nothing shows which strand the file has it on.
    Ambiguous,
    Absent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Found {
    pub place: usize,
    /// Whether the file counts the other allele.
    pub is_swapped: bool,
    /// Whether the file spells the alleles of the other strand.
    pub is_flipped: bool,
    /// Whether it has another name there.
    pub is_renamed: bool,
}

impl Found {
    pub fn at(place: usize) -> Self {
        Self { place, ..Self::default() }
    }
}

/// The names, the alleles and any loci of a model's variants.
type Wanted<'a> = (&'a [String], &'a [String], &'a Loci);

fn split(alleles: &str) -> [&str; 2] {
    alleles.split_once('/').unwrap_or((alleles, UNSEEN[0])).into()
}

/// The same alleles on the other strand, if they are single bases.
fn complement(alleles: [&str; 2]) -> Option<[&'static str; 2]> {
    let paired = |allele: &str| match BASES.iter().position(|base| *base == allele) {
        Some(place) => Some(BASES[3 - place]),
        None => UNSEEN.contains(&allele).then_some(UNSEEN[0]),
    };
    Some([paired(alleles[0])?, paired(alleles[1])?])
}

/// Whether the alleles `here` are the `wanted` ones in the other order. There is no answer if they are others.
fn is_swapped([counted, other]: [&str; 2], [first, second]: [&str; 2]) -> Option<bool> {
    let fits = |a: &str, b: &str| a == b || UNSEEN.contains(&a) || UNSEEN.contains(&b);
    // An allele that both have decides, where an unseen one would fit either way.
    let agreement = |pairs: [(&str, &str); 2]| {
        let shared = pairs.iter().filter(|(a, b)| a == b && !UNSEEN.contains(a)).count();
        pairs.iter().all(|(a, b)| fits(a, b)).then_some(shared)
    };
    let straight = agreement([(counted, first), (other, second)]);
    let swapped = agreement([(counted, second), (other, first)]);
    straight.or(swapped).map(|_| swapped > straight)
}

/// Turns `matches` by name alone into those of the `wanted` variants among the `sites`.
pub(super) fn match_variants(matches: &mut [Match], wanted: Wanted<'_>, sites: &Sites) {
    let alleles = wanted.1;
    let mut by_name = Vec::new();
    for (feature, found) in matches.iter_mut().enumerate() {
        if let Match::At(Found { place, .. }) = std::mem::replace(found, Match::Absent) {
            by_name.push((feature, Found::at(place)));
        }
    }
    let mut taken = HashSet::default();
    let mut settle = |matches: &mut [Match], candidates: &[(usize, Found)], is_flipped: bool| {
        for &(feature, found) in candidates {
            if matches!(matches[feature], Match::At(_)) || taken.contains(&found.place) {
                continue;
            }
            let here = split(&sites.alleles[found.place]);
            let here = if is_flipped { complement(here) } else { Some(here) };
            matches[feature] = match here.and_then(|here| is_swapped(split(&alleles[feature]), here)) {
                Some(is_swapped) => {
                    taken.insert(found.place);
                    Match::At(Found { is_swapped, is_flipped, ..found })
                }
                None => Match::Mismatched,
            };
        }
    };
    settle(matches, &by_name, false);
    let renamed = under_other_names(matches, wanted, sites);
    settle(matches, &renamed, false);
    settle(matches, &by_name, true);
    settle(matches, &renamed, true);
    leave_out_ambiguous(matches, alleles);
}

/// The columns that may be the variants which are not found yet. They have the same position, or the id that the lines
/// of a split site share.
fn under_other_names(matches: &[Match], (names, _, loci): Wanted<'_>, sites: &Sites) -> Vec<(usize, Found)> {
    let is_open = |feature: &usize| !matches!(matches[*feature], Match::At(_));
    let by_name: HashMap<&str, usize> =
        (0..names.len()).filter(is_open).map(|feature| (names[feature].as_str(), feature)).collect();
    if by_name.is_empty() {
        return Vec::new();
    }
    let mut by_locus = HashMap::<(&str, i64), Vec<usize>>::default();
    for (feature, locus) in (0..names.len()).zip(loci.iter()).filter(|(feature, _)| is_open(feature)) {
        // PLINK writes 0 for a chromosome or a position that is not known.
        if locus.0 != "0" && locus.1 > 0 {
            by_locus.entry(locus).or_default().push(feature);
        }
    }
    let mut pairs = Vec::from_iter(
        sites.shared_ids.iter().filter_map(|(place, id)| Some((*by_name.get(id.as_str())?, *place))),
    );
    let has_positions = loci.is_empty() && by_name.keys().any(|name| name.contains(':'));
    for (place, (locus, alleles)) in sites.loci.iter().zip(&sites.alleles).enumerate() {
        let named = has_positions.then(|| by_name.get(name_by_position(locus, alleles).as_str())).flatten();
        pairs
            .extend(by_locus.get(&locus).into_iter().flatten().chain(named).map(|&feature| (feature, place)));
    }
    // An unseen allele fits any, so a line that spells out both goes first.
    pairs
        .sort_by_key(|&(_, place)| split(&sites.alleles[place]).iter().any(|allele| UNSEEN.contains(allele)));
    pairs
        .into_iter()
        .map(|(feature, place)| (feature, Found { is_renamed: true, ..Found::at(place) }))
        .collect()
}

/// On the other strand, an A/T or a C/G variant looks as if its alleles were swapped, and the other way round. It is
/// taken as it is spelt, unless the file's other variants show that the second reading can be the true one.
fn leave_out_ambiguous(matches: &mut [Match], alleles: &[String]) {
    let has_flipped = [false, true].map(|is_swapped| {
        matches.iter().any(
            |found| matches!(found, Match::At(found) if found.is_flipped && found.is_swapped == is_swapped),
        )
    });
    for (found, alleles) in matches.iter_mut().zip(alleles).filter(|_| has_flipped.contains(&true)) {
        let [counted, other] = split(alleles);
        if matches!(found, Match::At(found) if has_flipped[usize::from(!found.is_swapped)])
            && !UNSEEN.contains(&counted)
            && complement([counted, other]) == Some([other, counted])
        {
            *found = Match::Ambiguous;
        }
    }
}

/// How the variants of a file differ from those of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Differences {
    /// The variants that it has with the two alleles swapped, which are turned back.
    pub swapped: usize,
    /// Those that it has on the other strand, which are turned too.
    pub flipped: usize,
    /// Those that it has under other ids.
    pub renamed: usize,
    /// Those that it has with other alleles, and so can't give.
    pub mismatched: usize,
    /// The A/T and C/G variants that it can't give, since their strand can't be told.
    pub ambiguous: usize,
}

impl Differences {
    pub(super) fn of(matches: &[Match]) -> Self {
        let mut counts = Self::default();
        for found in matches {
            match found {
                Match::At(found) => {
                    counts.swapped += usize::from(found.is_swapped);
                    counts.flipped += usize::from(found.is_flipped);
                    counts.renamed += usize::from(found.is_renamed);
                }
                Match::Mismatched => counts.mismatched += 1,
                Match::Ambiguous => counts.ambiguous += 1,
                Match::Absent => {}
            }
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What becomes of a model's variants in a file. Both are written as `id:position:alleles`.
    fn outcomes(model: &str, file: &str) -> String {
        let parse = |variants: &str| {
            let fields = Vec::from_iter(
                variants.split(' ').map(|variant| Vec::from_iter(variant.split(':').map(String::from))),
            );
            let column = |place: usize| Vec::from_iter(fields.iter().map(|fields| fields[place].clone()));
            (
                column(0),
                column(2),
                Loci::from_iter(fields.iter().map(|fields| ("1", fields[1].parse().unwrap()))),
            )
        };
        let (names, alleles, loci) = parse(model);
        let (own_names, own_alleles, own_loci) = parse(file);
        let by_name = |name| {
            own_names
                .iter()
                .position(|own| own == name)
                .map_or(Match::Absent, |place| Match::At(Found::at(place)))
        };
        let mut matches = Vec::from_iter(names.iter().map(by_name));
        match_variants(
            &mut matches,
            (&names, &alleles, &loci),
            &Sites { alleles: own_alleles, loci: own_loci, ..Sites::default() },
        );
        let describe = |found: &Match| match found {
            Match::At(found) => format!(
                "{}{}{}",
                found.place,
                ["", "s"][usize::from(found.is_swapped)],
                ["", "f"][usize::from(found.is_flipped)]
            ),
            other => format!("{other:?}"),
        };
        Vec::from_iter(matches.iter().map(describe)).join(" ")
    }

    #[test]
    fn alleles_match_in_either_order_and_on_either_strand_and_an_unseen_one_fits_any() {
        let found = ["A/G", "G/A", "T/C", "C/T", "A/C", "0/G", "0/A", "0/0"]
            .map(|here| outcomes("a:1:A/G", &format!("a:1:{here}")));
        assert_eq!(found, ["0", "0s", "0f", "0sf", "Mismatched", "0", "0s", "0"]);
        assert_eq!(outcomes("a:1:0/G", "a:1:G/A"), "0s");
        assert_eq!(outcomes("a:1:AT/A", "a:1:TA/T"), "Mismatched");
    }

    #[test]
    fn other_ids_and_split_sites_are_found_by_position() {
        assert_eq!(
            outcomes("a:10:A/G b:20:C/T c:20:G/T d:30:A/G", "x:10:T/A y:10:G/A z:20:C/T"),
            "1s 2 Absent Absent"
        );
    }

    #[test]
    fn a_pair_of_complements_is_left_out_where_the_other_strand_could_explain_its_spelling() {
        let model = "a:1:A/G b:2:A/T c:3:C/G";
        assert_eq!(outcomes(model, "a:1:G/A b:2:A/T c:3:G/C"), "0s 1 2s");
        assert_eq!(outcomes(model, "a:1:T/C b:2:A/T c:3:G/C"), "0f 1 Ambiguous");
        assert_eq!(outcomes(model, "a:1:C/T b:2:A/T c:3:G/C"), "0sf Ambiguous 2s");
    }
}
