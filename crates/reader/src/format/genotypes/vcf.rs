//! VCF: a line of text for each variant, with a field for each person.
//!
//! The calls come from `GT`, as PLINK 2 takes them. Only a line without `GT` is read by its dosages in `DS`.

use std::ops::Range;

use rayon::prelude::*;

use super::reader::VariantReader;
use super::records::Records;
use crate::error::Problem;
use crate::variants::{AlleleCounts, NO_ALLELE, Site};

pub(super) const SIGNATURE: &[u8] = b"##fileformat=VCF";
/// The fields before those of the people. The last of them is `FORMAT`.
const SITE_FIELDS: usize = 9;

pub(super) struct VcfReader {
    records: Records,
    pub samples: Vec<String>,
    /// The lines of the last batch, and those that came with the header.
    lines: Vec<Range<usize>>,
    unread: Vec<Range<usize>>,
    /// The number of the lines before those.
    passed: usize,
}

/// The names of the people in the line of a header that starts with `#CHROM`.
pub(super) fn samples_in(line: &str) -> Result<Vec<String>, Problem> {
    let samples = Vec::from_iter(line.trim_end().split('\t').skip(SITE_FIELDS).map(String::from));
    if samples.is_empty() {
        return Err(Problem::Nothing(
            "its header names no samples, with tabs between them, so it has no genotypes".into(),
        ));
    }
    Ok(samples)
}

pub(super) fn no_genotypes(site: &Site) -> Problem {
    Problem::Unsupported(format!("{site} has neither calls in GT nor dosages of two alleles in DS"))
}

pub(super) fn polyploid(site: &Site) -> Problem {
    Problem::Unsupported(format!(
        "{site} has a call of more than two copies, and only haploid and diploid calls are read"
    ))
}

/// The column of a `site` whose people have these expected `copies`, or NaN.
pub(super) fn column_of_dosages(
    site: &Site,
    copies: impl Iterator<Item = f32>,
) -> Result<Vec<AlleleCounts>, Problem> {
    let dosage = |copies: f32| match copies {
        _ if copies.is_nan() => Some(AlleleCounts::NO_DOSAGE),
        0.0..=2.0 => Some((copies * f32::from(AlleleCounts::ONE_COPY)).round() as u16),
        _ => None,
    };
    let column = copies.map(dosage).collect::<Option<_>>().and_then(AlleleCounts::of_dosages);
    Ok(vec![column.ok_or_else(|| site.damaged("has a dosage that is not a number from 0 to 2"))?])
}

impl VcfReader {
    pub fn new(mut records: Records) -> Result<Self, Problem> {
        let mut passed = 0;
        loop {
            let mut lines = records.next_lines()?;
            let is_remark = |line: &Range<usize>| {
                let line = records.get(line);
                line.is_empty() || line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).starts_with(b"##")
            };
            let remarks = lines.iter().take_while(|line| is_remark(line)).count();
            match lines.get(remarks).map(|line| records.get(line)) {
                None if remarks > 0 => passed += remarks,
                Some(line) if line.starts_with(b"#CHROM") => {
                    let samples = samples_in(&String::from_utf8_lossy(line))?;
                    let unread = lines.split_off(remarks + 1);
                    return Ok(Self {
                        records,
                        samples,
                        lines: Vec::new(),
                        unread,
                        passed: passed + remarks + 1,
                    });
                }
                _ => {
                    return Err(Problem::damaged(
                        "it has no line that starts with #CHROM, as the header of a VCF does",
                    ));
                }
            }
        }
    }

    /// A file that is cut inside its last call would seem to end in a haploid one.
    fn check_last_line(&self) -> Result<(), Problem> {
        let Some(line) = self.lines.last().filter(|_| self.records.ends_abruptly()) else { return Ok(()) };
        let mut calls = self.records.get(line).rsplit(|&byte| byte == b'\t');
        let mut length = || calls.next().map(|field| field.iter().take_while(|&&byte| byte != b':').count());
        let last = length();
        let before = length();
        if last < Some(3) && (before >= Some(3) || self.samples.len() == 1) {
            return Err(Problem::damaged("it ends inside a line, so it is cut short"));
        }
        Ok(())
    }
}

impl VariantReader for VcfReader {
    fn next_sites(&mut self) -> Result<Vec<Site>, Problem> {
        loop {
            let lines = if self.unread.is_empty() {
                self.records.next_lines()?
            } else {
                std::mem::take(&mut self.unread)
            };
            let numbered = Vec::from_iter(
                lines.iter().cloned().zip(self.passed + 1..).filter(|(line, _)| !line.is_empty()),
            );
            self.passed += lines.len();
            if numbered.is_empty() && !lines.is_empty() {
                continue;
            }
            self.lines = numbered.iter().map(|(line, _)| line.clone()).collect();
            self.check_last_line()?;
            let texts =
                Vec::from_iter(numbered.iter().map(|(line, number)| (self.records.get(line), *number)));
            let sites: Vec<_> =
                texts.into_par_iter().with_min_len(256).map(|(line, number)| site_of(line, number)).collect();
            return sites.into_iter().collect();
        }
    }

    fn decode(&mut self, wanted: &[(usize, Site)]) -> Result<Vec<Vec<AlleleCounts>>, Problem> {
        let people = self.samples.len();
        let lines =
            Vec::from_iter(wanted.iter().map(|(place, site)| (self.records.get(&self.lines[*place]), site)));
        let columns: Vec<_> =
            lines.into_par_iter().map(|(line, site)| columns_of(line, site, people)).collect();
        columns.into_iter().collect()
    }
}

/// The fields of a `line` that describe its site, and the rest of it.
fn split(line: &[u8]) -> Option<([&[u8]; SITE_FIELDS], &[u8])> {
    let mut rest = line;
    let mut fields = [&line[..0]; SITE_FIELDS];
    for field in &mut fields {
        let end = memchr::memchr(b'\t', rest)?;
        (*field, rest) = (&rest[..end], &rest[end + 1..]);
    }
    Some((fields, rest.trim_ascii_end()))
}

fn site_of(line: &[u8], number: usize) -> Result<Site, Problem> {
    let damaged = |complaint: &str| Problem::damaged(format!("line {number} {complaint}"));
    let (fields, _) = split(line).ok_or_else(|| damaged("ends before its calls"))?;
    let [chromosome, position, id, reference, alternatives] =
        [0, 1, 2, 3, 4].map(|place| String::from_utf8_lossy(fields[place]));
    let position = position.parse().map_err(|_| damaged("has no position"))?;
    Site::new(&chromosome, position, &id, &reference, &alternatives)
}

fn columns_of(line: &[u8], site: &Site, people: usize) -> Result<Vec<AlleleCounts>, Problem> {
    let ([.., format], fields) = split(line).expect("its site was read");
    if format == b"GT"
        && site.allele_count == 2
        && fields.len() + 1 == 4 * people
        && let Some(column) = plain_calls(fields)
    {
        return Ok(vec![column]);
    }
    let place_of = |key: &[u8]| format.split(|&byte| byte == b':').position(|known| known == key);
    match (place_of(b"GT"), place_of(b"DS")) {
        (Some(place), _) => {
            site.columns_of(&values_at(place, fields, site, people, |call| alleles_in(call, site))?)
        }
        (None, Some(place)) if site.allele_count == 2 => {
            let copies = |text: &[u8]| {
                Ok(if text == b"." { f32::NAN } else { fast_float2::parse(text).unwrap_or(-1.0) })
            };
            column_of_dosages(site, values_at(place, fields, site, people, copies)?.into_iter())
        }
        _ => Err(no_genotypes(site)),
    }
}

/// Most lines have nothing but calls such as `0/1`, `1|1` and `./.`, which are read without a branch. It gives nothing
/// for any other line.
fn plain_calls(fields: &[u8]) -> Option<AlleleCounts> {
    let code = |field: [u8; 4]| {
        // Without the bits that tell 0 from 1 and / from |, all calls look alike.
        let word = u32::from_le_bytes(field);
        let has_mark = (word & 0xff00_ff00 == 0x0900_2f00) | (word & 0xff00_ff00 == 0x0900_7c00);
        let is_called = word & 0x00fe_00fe == 0x0030_0030;
        let is_missing = word & 0x00ff_00ff == 0x002e_002e;
        let first = word & 1;
        let second = word >> 16 & 1;
        let code = if is_missing { 1 } else { 3 ^ (first | second) ^ (first & second) << 1 };
        (code | u32::from(!(has_mark & (is_called | is_missing))) << 7) as u8
    };
    let (whole, &[first, mark, second]) = fields.as_chunks::<4>() else { return None };
    let mut codes = Vec::with_capacity(whole.len() + 1);
    codes.extend(whole.iter().copied().map(code));
    codes.push(code([first, mark, second, b'\t']));
    (codes.iter().fold(0, |all, code| all | code) < 4).then(|| AlleleCounts::of_codes(&codes))
}

/// For each person, what `read` makes of the value at a `place` in their field. One that is left off is missing.
fn values_at<T>(
    place: usize,
    fields: &[u8],
    site: &Site,
    people: usize,
    read: impl Fn(&[u8]) -> Result<T, Problem>,
) -> Result<Vec<T>, Problem> {
    let mut values = Vec::with_capacity(people);
    let mut start = 0;
    for end in memchr::memchr_iter(b'\t', fields).chain([fields.len()]) {
        values.push(read(fields[start..end].split(|&byte| byte == b':').nth(place).unwrap_or(b"."))?);
        start = end + 1;
    }
    if values.len() != people {
        return Err(
            site.damaged(format_args!("has {} calls, and the header names {people} samples", values.len()))
        );
    }
    Ok(values)
}

/// The two alleles of a `call`. As in PLINK 2, a haploid one counts twice.
#[inline]
fn alleles_in(call: &[u8], site: &Site) -> Result<[u8; 2], Problem> {
    if let &[first @ b'0'..=b'9', b'/' | b'|', second @ b'0'..=b'9'] = call {
        return Ok([first - b'0', second - b'0']);
    }
    let allele = |text: &[u8]| {
        let number = str::from_utf8(text)
            .ok()
            .and_then(|text| text.parse().ok())
            .filter(|&number| number != NO_ALLELE);
        let unread = || site.damaged(format_args!("has the call '{:.20}'", String::from_utf8_lossy(call)));
        if text == b"." { Ok(NO_ALLELE) } else { number.ok_or_else(unread) }
    };
    // Since version 4.4, a mark may stand before the first allele too.
    let is_mark = |byte: &u8| matches!(byte, b'/' | b'|');
    let mut alleles = call[usize::from(call.first().is_some_and(is_mark))..].split(is_mark).map(allele);
    let first = alleles.next().expect("a split has a part")?;
    let second = alleles.next().unwrap_or(Ok(first))?;
    if alleles.next().is_some() { Err(polyploid(site)) } else { Ok([first, second]) }
}
