//! A variant as any format gives it: where it lies, and how many copies of its alleles each person has.

use eigenstream_block::Calls;

use crate::columns::{name_by_position, without_chr};
use crate::error::Problem;

/// PLINK 2 reads no site with more alleles than this either.
const MOST_ALLELES: usize = 255;
/// In a pair of alleles, one that was not called.
pub(crate) const NO_ALLELE: u8 = u8::MAX;
/// The code of [`Calls`] for no, one and two copies.
const CODE_OF_COPIES: [u8; 3] = [3, 2, 0];

/// Where a variant lies, and what it is called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// The name of its chromosome, without any `chr`.
    pub chromosome: String,
    /// Its position on that.
    pub position: i64,
    /// Its id, which may be `.` or shared with others.
    pub id: String,
    /// The alternative alleles and the reference, as in `C,T/A`.
    pub(crate) alleles: String,
    /// The number of all those.
    pub(crate) allele_count: usize,
}

/// The copies of one allele that each person has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AlleleCounts {
    /// Four people to a byte, in the codes of [`Calls`]. Where there are dosages, these are the nearest calls.
    pub calls: Vec<u8>,
    /// The expected copies, where they are not all whole. [`copies`](Self::copies) gives the value of each.
    pub dosages: Option<Vec<u16>>,
}

/// A site with its columns. One with two alleles has a column for the alternative. One with more has a column for each
/// allele, as in PLINK 2's PCA.
#[derive(Clone, Debug)]
pub struct Variant {
    /// Where it lies.
    pub site: Site,
    /// They are only there if they were needed.
    pub columns: Vec<AlleleCounts>,
}

impl Site {
    /// A site that counts one allele against one other, as a line of a .bim does.
    pub(crate) fn of_two(chromosome: &str, position: i64, id: &str, counted: &str, other: &str) -> Self {
        let mut alleles = [counted, other].join("/");
        alleles.make_ascii_uppercase();
        Self { chromosome: without_chr(chromosome).into(), position, id: id.into(), alleles, allele_count: 2 }
    }

    /// A site whose `alternatives` are joined by commas.
    pub(crate) fn new(
        chromosome: &str,
        position: i64,
        id: &str,
        reference: &str,
        alternatives: &str,
    ) -> Result<Self, Problem> {
        let allele_count = 2 + alternatives.bytes().filter(|&byte| byte == b',').count();
        let site = Self { allele_count, ..Self::of_two(chromosome, position, id, alternatives, reference) };
        if allele_count > MOST_ALLELES {
            return Err(Problem::TooLarge(format!(
                "{site} has {allele_count} alleles, and the limit is {MOST_ALLELES}"
            )));
        }
        Ok(site)
    }

    /// For each of its columns, the counted allele and the others, as in `A/G` or `A/C,T`.
    pub(crate) fn column_alleles(&self) -> Vec<String> {
        let Some((alternatives, reference)) = self.alleles.rsplit_once('/').filter(|_| self.allele_count > 2)
        else {
            return vec![self.alleles.clone()];
        };
        let all = Vec::from_iter([reference].into_iter().chain(alternatives.split(',')));
        let spell = |counted: usize| {
            let mut others = all.clone();
            others.remove(counted);
            others.sort_unstable();
            format!("{}/{}", all[counted], others.join(","))
        };
        (0..self.allele_count.min(all.len())).map(spell).collect()
    }

    /// The names that its columns have if it has no id of its own.
    pub fn names_by_position(&self) -> impl Iterator<Item = String> {
        self.column_alleles()
            .into_iter()
            .map(|alleles| name_by_position((&self.chromosome, self.position), &alleles))
    }

    /// Its columns, from each person's two alleles. The reference is allele 0, and half a call is no call.
    pub(crate) fn columns_of(&self, pairs: &[[u8; 2]]) -> Result<Vec<AlleleCounts>, Problem> {
        let highest = pairs.as_flattened().iter().map(|allele| allele.wrapping_add(1)).max().unwrap_or(0);
        if usize::from(highest) > self.allele_count {
            return Err(self.damaged("has a call of an allele that it does not list"));
        }
        let column = |counted: u8| {
            let code = |&[first, second]: &[u8; 2]| {
                let copies = usize::from(first == counted) + usize::from(second == counted);
                if first == NO_ALLELE || second == NO_ALLELE {
                    Calls::MISSING as u8
                } else {
                    CODE_OF_COPIES[copies]
                }
            };
            AlleleCounts::of_codes(&Vec::from_iter(pairs.iter().map(code)))
        };
        let first = u8::from(self.allele_count == 2);
        Ok((first..self.allele_count as u8).map(column).collect())
    }

    pub(crate) fn damaged(&self, complaint: impl std::fmt::Display) -> Problem {
        Problem::damaged(format!("{self} {complaint}"))
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the variant at {:.60}:{}", self.chromosome, self.position)
    }
}

impl AlleleCounts {
    /// The dosage of one copy, which is PLINK 2's.
    pub(crate) const ONE_COPY: u16 = 1 << 14;
    pub(crate) const NO_DOSAGE: u16 = u16::MAX;
    /// The dosage of each code of [`Calls`].
    pub(crate) const DOSAGES: [u16; 4] = [2 * Self::ONE_COPY, Self::NO_DOSAGE, Self::ONE_COPY, 0];

    /// The copies that a `dosage` stands for, or NaN.
    #[inline]
    pub fn copies(dosage: u16) -> f32 {
        if dosage == Self::NO_DOSAGE { f32::NAN } else { f32::from(dosage) / f32::from(Self::ONE_COPY) }
    }

    pub(crate) fn of_calls(calls: Vec<u8>) -> Self {
        Self { calls, dosages: None }
    }

    /// From a code in each byte.
    pub(crate) fn of_codes(codes: &[u8]) -> Self {
        let pack = |four: [u8; 4]| {
            let word = u32::from_le_bytes(four);
            (word | word >> 6 | word >> 12 | word >> 18) as u8
        };
        let (whole, rest) = codes.as_chunks::<4>();
        let mut calls = Vec::with_capacity(whole.len() + 1);
        calls.extend(whole.iter().copied().map(pack));
        if !rest.is_empty() {
            calls.push(pack(std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0))));
        }
        Self::of_calls(calls)
    }

    /// Nothing if a dosage is above two copies.
    pub(crate) fn of_dosages(dosages: Vec<u16>) -> Option<Self> {
        let nearest = |&dosage: &u16| match dosage {
            Self::NO_DOSAGE => Some(Calls::MISSING as u8),
            _ if dosage > 2 * Self::ONE_COPY => None,
            _ => Some(CODE_OF_COPIES[usize::from((dosage + Self::ONE_COPY / 2) / Self::ONE_COPY)]),
        };
        let codes: Vec<u8> = dosages.iter().map(nearest).collect::<Option<_>>()?;
        let are_whole = dosages.iter().all(|dosage| Self::DOSAGES.contains(dosage));
        Some(Self { dosages: (!are_whole).then_some(dosages), ..Self::of_codes(&codes) })
    }

    /// The dosage of each of so many `people`.
    pub(crate) fn into_dosages(self, people: usize) -> Vec<u16> {
        self.dosages.unwrap_or_else(|| dosages_of(&self.calls).take(people).collect())
    }
}

/// The dosages that some packed `calls` stand for.
pub(crate) fn dosages_of(calls: &[u8]) -> impl Iterator<Item = u16> {
    calls
        .iter()
        .flat_map(|byte| [0, 2, 4, 6].map(|shift| AlleleCounts::DOSAGES[usize::from(byte >> shift & 3)]))
}
