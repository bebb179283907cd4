//! The correlation of two variants over the people who are called in both, by counting bits.

use eigenstream_block::Calls;

use crate::simd::InstructionSet;

/// The calls of 64 people, which become one word of each plane.
const WORD_BYTES: usize = 16;
/// The low bit of each call.
const LOW_BITS: u64 = 0x5555_5555_5555_5555;
/// Planes are filled up to whole vectors, so that no loop over them has a remainder.
const VECTOR_WORDS: usize = 8;

/// Which of the people in some packed calls count.
#[derive(Clone, Debug)]
pub struct PeopleMask {
    words: Vec<u64>,
    count: f64,
}

/// One variant, with a bit for each person in each plane. A missing call stands for no copy of the rarer allele.
#[derive(Debug)]
pub struct BitPlanes {
    homozygous: Vec<u64>,
    /// Two copies of the rarer allele.
    rare: Vec<u64>,
    missing: Vec<u64>,
    /// How often each code of [`Calls`] occurs.
    counts: [u32; 4],
    people: f64,
    /// The people with one copy of the rarer allele, and those with two.
    carriers: [f64; 2],
}

/// Who of 64 people in a `mask` is not heterozygous, has two copies, and is missing. The people are in another order
/// than in the `bytes`, which is the same in all planes.
#[inline(always)]
fn planes_of(bytes: &[u8; WORD_BYTES], mask: u64) -> [u64; 3] {
    let (halves, _) = bytes.as_chunks();
    let first = u64::from_le_bytes(halves[0]);
    let second = u64::from_le_bytes(halves[1]);
    let low = first & LOW_BITS | (second & LOW_BITS) << 1;
    let high = first >> 1 & LOW_BITS | second & !LOW_BITS;
    [(low | !high) & mask, !low & !high & mask, low & !high & mask]
}

/// The `calls` in whole words. The last may be filled up.
#[inline(always)]
fn in_words(calls: &[u8]) -> (&[[u8; WORD_BYTES]], [u8; WORD_BYTES]) {
    let (whole, rest) = calls.as_chunks();
    let mut last = [0; WORD_BYTES];
    last[..rest.len()].copy_from_slice(rest);
    (whole, last)
}

#[inline(always)]
fn ones(words: impl Iterator<Item = u64>) -> u64 {
    words.map(|word| u64::from(word.count_ones())).sum()
}

impl PeopleMask {
    /// From whether each person counts.
    pub fn new(people: &[bool]) -> Self {
        let mut words = vec![0; (people.len().div_ceil(4) / WORD_BYTES + 1).next_multiple_of(VECTOR_WORDS)];
        for person in (0..people.len()).filter(|&person| people[person]) {
            words[person / 64] |= 1 << (person % 32 * 2 + person % 64 / 32);
        }
        Self { count: ones(words.iter().copied()) as f64, words }
    }
}

impl BitPlanes {
    /// From the packed `calls` of all the people of a `mask`.
    pub fn new(calls: &[u8], mask: &PeopleMask, instructions: InstructionSet) -> Self {
        let [mut homozygous, mut rare, mut missing] = [(); 3].map(|()| vec![0; mask.words.len()]);
        let mut counts = [0; 4];
        instructions.counting_bits(
            #[inline(always)]
            || {
                let (whole, last) = in_words(calls);
                let len = whole.len();
                let planes = homozygous[..len].iter_mut().zip(&mut rare).zip(&mut missing);
                for (((homozygous, twos), missing), (bytes, &mask)) in
                    planes.zip(whole.iter().zip(&mask.words))
                {
                    [*homozygous, *twos, *missing] = planes_of(bytes, mask);
                }
                [homozygous[len], rare[len], missing[len]] = planes_of(&last, mask.words[len]);
                let [all, twos, gaps] = [&homozygous, &rare, &missing].map(
                    #[inline(always)]
                    |plane| ones(plane.iter().copied()) as u32,
                );
                counts = [twos, gaps, mask.count as u32 - all, all - twos - gaps];
                if counts[0] > counts[3] {
                    for ((rare, homozygous), missing) in rare.iter_mut().zip(&homozygous).zip(&missing) {
                        *rare ^= homozygous ^ missing;
                    }
                }
            },
        );
        let carriers = [counts[2], counts[0].min(counts[3])].map(f64::from);
        Self { homozygous, rare, missing, counts, people: mask.count, carriers }
    }

    /// How often each code of [`Calls`] occurs among the people who count.
    pub fn counts(&self) -> [u32; 4] {
        self.counts
    }

    /// Whether its people have at least two different calls.
    pub fn varies(&self) -> bool {
        [0, 2, 3].into_iter().filter(|&code| self.counts[code] > 0).count() > 1
    }

    /// Its memory.
    pub fn bytes(&self) -> usize {
        3 * size_of_val(&self.rare[..])
    }

    fn gaps(&self) -> f64 {
        self.counts[Calls::MISSING].into()
    }

    /// The sum of the copies and of their squares, without so many carriers of one copy and of two.
    fn sums_without(&self, [single, double]: [f64; 2]) -> [f64; 2] {
        let [single, double] = [self.carriers[0] - single, self.carriers[1] - double];
        [single + 2.0 * double, single + 4.0 * double]
    }

    /// The least that those sums can be without any so many `people`.
    fn least_sums(&self, people: f64) -> [f64; 2] {
        let double = people.min(self.carriers[1]);
        self.sums_without([(people - double).min(self.carriers[0]), double])
    }

    /// The carriers of one copy and of two who are missing in the `other`.
    #[inline(always)]
    fn carriers_lacking(&self, other: &Self) -> [f64; 2] {
        let single = ones(
            self.homozygous.iter().zip(&other.missing).map(|(homozygous, missing)| !homozygous & missing),
        );
        let double = ones(self.rare.iter().zip(&other.missing).map(|(rare, missing)| rare & missing));
        [single as f64, double as f64]
    }

    /// The sum of the products of each person's copies.
    #[inline(always)]
    fn products(&self, other: &Self) -> f64 {
        // Less one, the copies are -1, 0 and 1. So just homozygotes have a product, which is 1 or -1.
        let mut sum = 0;
        for ((a, b), (c, d)) in
            self.homozygous.iter().zip(&other.homozygous).zip(self.rare.iter().zip(&other.rare))
        {
            sum += i64::from((a & b).count_ones()) - 2 * i64::from((a & b & (c ^ d)).count_ones());
        }
        sum as f64 + self.sums_without([0.0; 2])[0] + other.sums_without([0.0; 2])[0] - self.people
    }

    /// Whether the counts alone show that the squared correlation is at most the `limit`, wherever the gaps lie.
    fn is_surely_below(&self, other: &Self, products: f64, limit: f64) -> bool {
        let fewest = self.people - self.gaps() - other.gaps();
        let [most_ours, most_theirs] = [self, other].map(|planes| planes.sums_without([0.0; 2])[0]);
        let [ours, theirs] = [self.least_sums(other.gaps()), other.least_sums(self.gaps())];
        let lowest = products - most_ours * most_theirs / fewest;
        let highest = products - ours[0] * theirs[0] / self.people;
        let spreads =
            [ours[1] - most_ours * most_ours / fewest, theirs[1] - most_theirs * most_theirs / fewest];
        fewest > 0.0
            && spreads[0].min(spreads[1]) > 0.0
            && lowest.abs().max(highest.abs()).powi(2) < limit * spreads[0] * spreads[1]
    }

    /// Whether its squared correlation with an `other` variant of the same people is above a `limit`.
    pub fn is_linked(&self, other: &Self, limit: f64, instructions: InstructionSet) -> bool {
        let mut is_linked = false;
        instructions.counting_bits(
            #[inline(always)]
            || {
                let products = self.products(other);
                // Most pairs are far below the limit, and are spared five more counts.
                if self.is_surely_below(other, products, limit) {
                    return;
                }
                let shared_gaps =
                    ones(self.missing.iter().zip(&other.missing).map(|(ours, theirs)| ours & theirs));
                let people = self.people - self.gaps() - other.gaps() + shared_gaps as f64;
                let ours = self.sums_without(self.carriers_lacking(other));
                let theirs = other.sums_without(other.carriers_lacking(self));
                let spread = |[sum, squares]: [f64; 2]| people * squares - sum * sum;
                is_linked =
                    (people * products - ours[0] * theirs[0]).powi(2) > limit * spread(ours) * spread(theirs);
            },
        );
        is_linked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn squared_correlation(a: &[u8], b: &[u8], people: &[bool]) -> f64 {
        let copies = |code: u8| f64::from(Calls::VALUES[usize::from(code)]);
        let pairs = (0..a.len())
            .filter(|&person| people[person])
            .map(|person| [copies(a[person]), copies(b[person])]);
        let pairs = Vec::from_iter(pairs.filter(|[a, b]| !(a + b).is_nan()));
        let mean = |side: usize| pairs.iter().map(|pair| pair[side]).sum::<f64>() / pairs.len() as f64;
        let means = [mean(0), mean(1)];
        let moment = |i: usize, j: usize| {
            pairs.iter().map(|pair| (pair[i] - means[i]) * (pair[j] - means[j])).sum::<f64>()
        };
        moment(0, 1).powi(2) / (moment(0, 0) * moment(1, 1))
    }

    #[test]
    fn pairs_are_linked_just_above_their_correlation_over_the_people_called_in_both() {
        let mut state = 1_u64;
        let mut random = move || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 11) as f64 / (1_u64 << 53) as f64
        };
        for case in 0..400 {
            let people = Vec::from_iter((0..40 + 3 * case).map(|_| case % 2 == 0 || random() < 0.8));
            let [frequency, copied, gaps] = [0.1 + 0.8 * random(), random(), 0.3 * random().powi(4)];
            let mut call =
                |earlier: Option<u8>| match (random() < gaps, earlier.filter(|_| random() < copied)) {
                    (true, _) => 1,
                    (_, Some(code)) => code,
                    _ => [3, 2, 0][usize::from(random() < frequency) + usize::from(random() < frequency)],
                };
            let a = Vec::from_iter(people.iter().map(|_| call(None)));
            let b = Vec::from_iter(a.iter().map(|&code| call(Some(code))));
            let expected = squared_correlation(&a, &b, &people);
            let pack = |codes: &[u8]| {
                Vec::from_iter(
                    codes.chunks(4).map(|four| four.iter().rev().fold(0, |byte, code| byte << 2 | code)),
                )
            };
            for instructions in InstructionSet::available().filter(|_| expected > 1e-9) {
                let [a, b] = [&a, &b]
                    .map(|codes| BitPlanes::new(&pack(codes), &PeopleMask::new(&people), instructions));
                assert!(a.is_linked(&b, expected * (1.0 - 1e-6), instructions), "case {case}");
                assert!(!b.is_linked(&a, expected * (1.0 + 1e-6), instructions), "case {case}");
            }
        }
    }
}
