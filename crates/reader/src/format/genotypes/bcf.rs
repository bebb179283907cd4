//! BCF: the header of a VCF, and then each of its lines as a binary record.

use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;

use super::reader::{MOST_VARIANTS, VariantReader};
use super::records::Records;
use super::vcf::{column_of_dosages, no_genotypes, polyploid, samples_in};
use crate::error::Problem;
use crate::variants::{AlleleCounts, NO_ALLELE, Site};

/// The minor version follows.
pub(super) const SIGNATURE: &[u8] = b"BCF\x02";
const START_BYTES: usize = 9;
/// A record starts with the lengths of its two parts: the site, and the values of the people.
const LENGTH_BYTES: usize = 8;
/// The numbers that start the part of the site.
const FIXED_BYTES: usize = 24;
/// The types of values that aren't whole numbers.
const FLOAT: u8 = 5;
const CHARACTER: u8 = 7;

pub(super) struct BcfReader {
    records: Records,
    pub samples: Vec<String>,
    header: Header,
    /// The records of the last batch.
    batch: Vec<Range<usize>>,
}

/// Records name chromosomes and fields by their numbers in the header.
struct Header {
    chromosomes: HashMap<i32, String>,
    calls_key: Option<i32>,
    dosages_key: Option<i32>,
}

/// The bytes of a record that are still to be read.
struct Typed<'a>(&'a [u8]);

/// Values of one type.
struct Vector<'a> {
    kind: u8,
    /// The number of values, for each person where it has those of all.
    count: usize,
    bytes: &'a [u8],
}

fn cut_short() -> Problem {
    Problem::damaged("it ends inside a record, so it is cut short")
}

fn length_at(bytes: &[u8], start: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(start..)?.first_chunk()?) as usize)
}

fn signed(bytes: &[u8]) -> Option<i32> {
    match *bytes {
        [a] => Some((a as i8).into()),
        [a, b] => Some(i16::from_le_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d])),
        _ => None,
    }
}

fn size_of_kind(kind: u8) -> Option<usize> {
    match kind {
        0 => Some(0),
        1 | CHARACTER => Some(1),
        2 => Some(2),
        3 | FLOAT => Some(4),
        _ => None,
    }
}

impl<'a> Typed<'a> {
    fn integer(&mut self) -> Option<i32> {
        let kind = self.0.split_off_first()? & 15;
        signed(self.0.split_off(..size_of_kind(kind)?)?)
    }

    /// A vector, or one for each of so many `people`.
    fn vector(&mut self, people: usize) -> Option<Vector<'a>> {
        let described = *self.0.split_off_first()?;
        let kind = described & 15;
        let count =
            if described >> 4 == 15 { self.integer()?.try_into().ok()? } else { usize::from(described >> 4) };
        let bytes = self.0.split_off(..(count * size_of_kind(kind)?).checked_mul(people)?)?;
        Some(Vector { kind, count, bytes })
    }

    fn text(&mut self) -> Option<&'a str> {
        let text = str::from_utf8(self.vector(1)?.bytes).ok()?.trim_end_matches('\0');
        Some(if text.is_empty() { "." } else { text })
    }
}

impl Header {
    /// An entry has the number that it states, or else the next one.
    fn new(text: &str) -> Self {
        let mut chromosomes = HashMap::default();
        let mut keys = HashMap::from_iter([("PASS", 0)]);
        for (kind, entry) in text.lines().filter_map(|line| line.strip_prefix("##")?.split_once("=<")) {
            let entry = entry.trim_end().trim_end_matches('>');
            let Some(id) = entry.split(',').find_map(|pair| pair.strip_prefix("ID=")) else { continue };
            let stated = entry.rsplit(',').find_map(|pair| pair.strip_prefix("IDX=")?.parse().ok());
            if kind == "contig" {
                chromosomes.insert(stated.unwrap_or(chromosomes.len() as i32), id.into());
            } else if ["FILTER", "INFO", "FORMAT"].contains(&kind) && !keys.contains_key(id) {
                keys.insert(id, stated.unwrap_or(keys.len() as i32));
            }
        }
        Self { chromosomes, calls_key: keys.get("GT").copied(), dosages_key: keys.get("DS").copied() }
    }

    fn site_of(&self, record: &[u8]) -> Result<Site, Problem> {
        let read = || {
            let (fixed, rest) =
                record[LENGTH_BYTES..].get(..length_at(record, 0)?)?.split_at_checked(FIXED_BYTES)?;
            let chromosome = self.chromosomes.get(&signed(&fixed[..4])?)?;
            let position = i64::from(signed(&fixed[4..8])?) + 1;
            let mut typed = Typed(rest);
            let id = typed.text()?;
            let count = u16::from_le_bytes([fixed[18], fixed[19]]);
            let alleles: Vec<&str> = (0..count).map(|_| typed.text()).collect::<Option<_>>()?;
            let (reference, alternatives) = alleles.split_first()?;
            let alternatives = if alternatives.is_empty() { ".".into() } else { alternatives.join(",") };
            Some(Site::new(chromosome, position, id, reference, &alternatives))
        };
        read().unwrap_or_else(|| Err(Problem::damaged("one of its records describes no variant")))
    }

    fn columns_of(&self, record: &[u8], site: &Site, people: usize) -> Result<Vec<AlleleCounts>, Problem> {
        let fields = || {
            let counts =
                length_at(record, LENGTH_BYTES + 20).filter(|counts| counts & 0xff_ffff == people)?;
            let mut typed = Typed(&record[LENGTH_BYTES + length_at(record, 0)?..]);
            (0..counts >> 24)
                .map(|_| Some((typed.integer()?, typed.vector(people)?)))
                .collect::<Option<Vec<_>>>()
        };
        let fields = fields().ok_or_else(|| site.damaged("does not have the values of all samples"))?;
        let field =
            |key: Option<i32>| fields.iter().find(|(known, _)| Some(*known) == key).map(|(_, vector)| vector);
        match (field(self.calls_key), field(self.dosages_key)) {
            (Some(calls @ Vector { kind: 1..=3, count: 1.., .. }), _) => {
                site.columns_of(&pairs_in(calls, site)?)
            }
            (None, Some(Vector { kind: FLOAT, count: 1, bytes })) if site.allele_count == 2 => {
                column_of_dosages(site, bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes))
            }
            _ => Err(no_genotypes(site)),
        }
    }
}

/// Each person's two alleles. A value is twice the allele's number from 1, plus a bit for its phase. Negative values
/// stand for a missing call, or fill up a shorter one.
fn pairs_in(calls: &Vector<'_>, site: &Site) -> Result<Vec<[u8; 2]>, Problem> {
    let allele = |value: i32| {
        if value < 2 { NO_ALLELE } else { ((value >> 1) - 1).min(i32::from(NO_ALLELE) - 1) as u8 }
    };
    let pair = |first: i32, second: i32| [allele(first), allele(if second < 0 { first } else { second })];
    if (calls.kind, calls.count) == (1, 2) {
        let stored = calls.bytes.as_chunks().0.iter();
        return Ok(stored
            .map(|&[first, second]| pair((first as i8).into(), (second as i8).into()))
            .collect());
    }
    let size = size_of_kind(calls.kind).expect("it is a whole number");
    let values = Vec::from_iter(calls.bytes.chunks(size).filter_map(signed));
    let read = |call: &[i32]| match call.get(2) {
        Some(0..) => Err(polyploid(site)),
        _ => Ok(pair(call[0], call.get(1).copied().unwrap_or(-1))),
    };
    values.chunks(calls.count).map(read).collect()
}

impl BcfReader {
    pub fn new(mut records: Records) -> Result<Self, Problem> {
        let len =
            START_BYTES + length_at(records.peek(START_BYTES)?, START_BYTES - 4).ok_or_else(cut_short)?;
        records.peek(len)?;
        let range = records.take(len).ok_or_else(cut_short)?;
        let text = String::from_utf8_lossy(&records.get(&range)[START_BYTES..]);
        let names = text.trim_end_matches('\0').lines().find(|line| line.starts_with("#CHROM"));
        let samples = samples_in(
            names.ok_or_else(|| Problem::damaged("its header has no line that starts with #CHROM"))?,
        )?;
        let header = Header::new(&text);
        Ok(Self { records, samples, header, batch: Vec::new() })
    }
}

impl VariantReader for BcfReader {
    fn next_sites(&mut self) -> Result<Vec<Site>, Problem> {
        let length = |bytes: &[u8]| Some(LENGTH_BYTES + length_at(bytes, 0)? + length_at(bytes, 4)?);
        let start = self.records.peek(LENGTH_BYTES)?;
        if start.is_empty() {
            return Ok(Vec::new());
        }
        let first = length(start).ok_or_else(cut_short)?;
        self.records.expect(first);
        self.records.peek(first)?;
        self.batch = vec![self.records.take(first).ok_or_else(cut_short)?];
        while self.batch.len() < MOST_VARIANTS
            && let Some(record) = length(self.records.unread()).and_then(|len| self.records.take(len))
        {
            self.batch.push(record);
        }
        self.batch.iter().map(|record| self.header.site_of(self.records.get(record))).collect()
    }

    fn decode(&mut self, wanted: &[(usize, Site)]) -> Result<Vec<Vec<AlleleCounts>>, Problem> {
        let header = &self.header;
        let people = self.samples.len();
        let records =
            Vec::from_iter(wanted.iter().map(|(place, site)| (self.records.get(&self.batch[*place]), site)));
        let columns: Vec<_> =
            records.into_par_iter().map(|(record, site)| header.columns_of(record, site, people)).collect();
        columns.into_iter().collect()
    }
}
