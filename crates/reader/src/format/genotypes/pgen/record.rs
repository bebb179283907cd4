//! One record of a .pgen. Its main track has a code for each person, and further tracks may follow: the rarer
//! alleles, the phases and the dosages.
//!
//! The codes 0, 1 and 2 count the alternative alleles, and 3 is a missing call.

use super::tracks::{Complaint, Tracks};
use crate::variants::{AlleleCounts, NO_ALLELE};

/// The low bits of a record's kind give the form of its main track, and the others say which tracks follow.
const FORM: u8 = 7;
const RARER_ALLELES: u8 = 0x08;
const PHASES: u8 = 0x10;
pub(super) const DOSAGES: u8 = 0x60;
const DOSAGES_LISTED: u8 = 0x20;
pub(super) const DOSAGES_OF_ALL: u8 = 0x40;
pub(super) const PHASED_DOSAGES: u8 = 0x80;

/// The low bit of each code in a byte.
const LOW_BITS: u8 = 0x55;

/// Whether a record of this `kind` lists its differences from an earlier one.
pub(super) fn is_difference(kind: u8) -> bool {
    matches!(kind & FORM, 2 | 3)
}

pub(super) struct Record<'a> {
    kind: u8,
    tracks: Tracks<'a>,
}

fn code_of(codes: &[u8], person: usize) -> u8 {
    codes[person / 4] >> (person % 4 * 2) & 3
}

/// Moves each of eight bits to the low bit of a code.
fn spread(byte: u8) -> u16 {
    let mut bits = u16::from(byte);
    bits = (bits | bits << 4) & 0x0f0f;
    bits = (bits | bits << 2) & 0x3333;
    (bits | bits << 1) & 0x5555
}

impl<'a> Record<'a> {
    pub fn new(kind: u8, bytes: &'a [u8], people: usize) -> Self {
        Self { kind, tracks: Tracks { rest: bytes, people } }
    }

    /// The packed codes. A record of differences needs those of its `base`.
    pub fn main_track(&mut self, base: Option<&[u8]>) -> Result<Vec<u8>, Complaint> {
        let len = self.tracks.people.div_ceil(4);
        let form = self.kind & FORM;
        let mut codes = match form {
            0 => return Ok(self.tracks.take(len)?.into()),
            1 => self.two_commonest(len)?,
            2 | 3 => base.ok_or("refers to no earlier one")?.into(),
            4 | 6 | 7 => vec![(form & 3) * LOW_BITS; len],
            _ => return Err("is of an unknown kind"),
        };
        self.tracks.list(2, |person, code| {
            let shift = person % 4 * 2;
            codes[person / 4] = codes[person / 4] & !(3 << shift) | code << shift;
        })?;
        if form == 3 {
            // The two kinds of homozygotes change places.
            codes.iter_mut().for_each(|byte| *byte ^= (!*byte & LOW_BITS) << 1);
        }
        Ok(codes)
    }

    /// A bit for each person chooses between two codes.
    fn two_commonest(&mut self, len: usize) -> Result<Vec<u8>, Complaint> {
        let both = u16::from(self.tracks.byte()?);
        let lower = both >> 2;
        let step = both & 3;
        if step == 0 || lower + step > 3 {
            return Err("is of an unknown kind");
        }
        let bits = self.tracks.packed(self.tracks.people, 1)?.bytes;
        let words =
            Vec::from_iter(bits.iter().map(|&byte| (lower * 0x5555 + step * spread(byte)).to_le_bytes()));
        let mut codes = words.into_flattened();
        codes.truncate(len);
        Ok(codes)
    }

    fn with_code(&self, codes: &[u8], code: u8) -> Vec<usize> {
        (0..self.tracks.people).filter(|&person| code_of(codes, person) == code).collect()
    }

    /// The column of a variant that has two alleles, from the `codes` of its main track.
    pub fn into_counts(mut self, mut codes: Vec<u8>) -> Result<AlleleCounts, Complaint> {
        if self.kind & RARER_ALLELES != 0 {
            return Err("has more alleles than its line in the list of variants");
        } else if self.kind & PHASES != 0 && self.kind & DOSAGES != 0 {
            self.skip_phases(self.with_code(&codes, 1).len())?;
        } else if self.kind & (PHASES | DOSAGES) == 0 && !self.tracks.rest.is_empty() {
            return Err("is longer than its calls");
        }
        // A .bed has other codes for the same calls.
        codes.iter_mut().for_each(|byte| *byte = !*byte ^ (*byte >> 1 & LOW_BITS));
        let counts = AlleleCounts::of_calls(codes);
        let people = self.tracks.people;
        let listed = match self.kind & DOSAGES {
            0 => return Ok(counts),
            DOSAGES_LISTED => self.tracks.listed()?,
            DOSAGES_OF_ALL => (0..people).collect(),
            _ => self.tracks.flagged(&Vec::from_iter(0..people))?,
        };
        let mut dosages = counts.into_dosages(people);
        for (&person, bytes) in listed.iter().zip(self.tracks.take(2 * listed.len())?.as_chunks().0) {
            dosages[person] = u16::from_le_bytes(*bytes);
        }
        AlleleCounts::of_dosages(dosages).ok_or("has a dosage above 2")
    }

    /// The first bit says whether those of the `heterozygotes` are their phases, or flag who has one.
    fn skip_phases(&mut self, heterozygotes: usize) -> Result<(), Complaint> {
        let bits = self.tracks.packed(1 + heterozygotes, 1)?;
        let flagged = (1..=heterozygotes).filter(|&place| bits.get(0) == 1 && bits.get(place) == 1).count();
        self.tracks.packed(flagged, 1).map(drop)
    }

    /// Each person's two alleles, for a variant that has so many `alleles`. The main track takes every alternative for
    /// the first one, and the next track lists the people for whom that is wrong.
    pub fn into_pairs(mut self, codes: &[u8], alleles: usize) -> Result<Vec<[u8; 2]>, Complaint> {
        if self.kind & DOSAGES != 0 {
            return Err("has dosages of more than two alleles, which PLINK 2 does not write");
        }
        let usual = |person| [[0, 0], [0, 1], [1, 1], [NO_ALLELE; 2]][usize::from(code_of(codes, person))];
        let mut pairs = Vec::from_iter((0..self.tracks.people).map(usual));
        if self.kind & RARER_ALLELES == 0 {
            return Ok(pairs);
        }
        // The number of bits that tells so many values apart is rounded up to a power of two.
        let bits_for = |values: usize| {
            if values < 2 { 0 } else { ((values - 1).ilog2() as usize + 1).next_power_of_two() }
        };
        let forms = self.tracks.byte()?;
        let people = self.corrected(forms & 15, codes, 1)?;
        let values = self.tracks.packed(people.len(), bits_for(alleles - 2))?;
        for (place, person) in people.into_iter().enumerate() {
            pairs[person] = [0, values.get(place).saturating_add(2)];
        }
        let people = self.corrected(forms >> 4, codes, 2)?;
        let values = match alleles {
            3 => self.tracks.packed(people.len(), 1)?,
            _ => self.tracks.packed(2 * people.len(), bits_for(alleles - 1))?,
        };
        for (place, person) in people.into_iter().enumerate() {
            pairs[person] = match alleles {
                3 => [1 + values.get(place), 2],
                _ => [2 * place, 2 * place + 1].map(|place| values.get(place).saturating_add(1)),
            };
        }
        Ok(pairs)
    }

    /// The people with a `code` who have a rarer allele, which are stored in this `form`.
    fn corrected(&mut self, form: u8, codes: &[u8], code: u8) -> Result<Vec<usize>, Complaint> {
        match form {
            0 => self.tracks.flagged(&self.with_code(codes, code)),
            1 => self.tracks.listed(),
            15 => Ok(Vec::new()),
            _ => Err("is of an unknown kind"),
        }
    }
}
