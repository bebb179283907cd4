//! The sites of a .bim or a .pvar, a batch at a time.

use std::collections::VecDeque;

use rayon::prelude::*;

use super::records::Records;
use crate::error::Problem;
use crate::storage::Object;
use crate::variants::Site;

/// The names that a header gives to the fields of a site.
const FIELDS: [&str; 5] = ["#CHROM", "POS", "ID", "REF", "ALT"];

pub(super) struct SiteList {
    records: Records,
    /// It is `.bim` or `.pvar`.
    pub kind: &'static str,
    /// The place of each of the [`FIELDS`] in a line, if there is a header.
    places: Option<[usize; 5]>,
    lines: usize,
    parsed: VecDeque<Site>,
    /// The sites that it has given.
    pub count: usize,
}

impl SiteList {
    pub fn open(object: &Object) -> Result<Self, Problem> {
        let kind = if object.path.extension().is_some_and(|extension| extension == "bim") {
            ".bim"
        } else {
            ".pvar"
        };
        Ok(Self {
            records: Records::of_list(object)?,
            kind,
            places: None,
            lines: 0,
            parsed: VecDeque::new(),
            count: 0,
        })
    }

    /// The next `count` sites, or all that are left.
    pub fn next_sites(&mut self, count: usize) -> Result<Vec<Site>, Problem> {
        while self.parsed.len() < count && self.parse_more()? {}
        let sites = Vec::from_iter(self.parsed.drain(..count.min(self.parsed.len())));
        self.count += sites.len();
        Ok(sites)
    }

    /// The number of all its sites.
    pub fn count_all(&mut self) -> Result<usize, Problem> {
        while !self.next_sites(1 << 12)?.is_empty() {}
        Ok(self.count)
    }

    fn parse_more(&mut self) -> Result<bool, Problem> {
        let ranges = self.records.next_lines().map_err(|problem| match problem {
            Problem::Damaged(cause) => Problem::damaged(format!("its {}: {cause}", self.kind)),
            other => other,
        })?;
        let mut lines = Vec::with_capacity(ranges.len());
        for range in &ranges {
            self.lines += 1;
            let line = self.records.get(range).trim_ascii();
            if line.starts_with(FIELDS[0].as_bytes()) {
                self.places = Some(self.read_header(&String::from_utf8_lossy(line))?);
            } else if line.first().is_some_and(|&first| first != b'#') {
                lines.push((self.lines, line));
            }
        }
        let places = self.places;
        let kind = self.kind;
        let parse = |&(number, line): &(usize, &[u8])| {
            site_in(line, places, format_args!("line {number} of its {kind}"))
        };
        let sites: Vec<_> = lines.par_iter().with_min_len(512).map(parse).collect();
        for site in sites {
            self.parsed.push_back(site?);
        }
        Ok(!ranges.is_empty())
    }

    fn read_header(&self, line: &str) -> Result<[usize; 5], Problem> {
        let mut places = [0; 5];
        for (place, name) in places.iter_mut().zip(FIELDS) {
            let absent = || Problem::damaged(format!("its {} has no column {name}", self.kind));
            *place = line.split_ascii_whitespace().position(|field| field == name).ok_or_else(absent)?;
        }
        Ok(places)
    }
}

/// The site in a `line` whose fields have these `places`, or else those of a .bim. An error starts with the line's `name`.
fn site_in(line: &[u8], places: Option<[usize; 5]>, name: std::fmt::Arguments<'_>) -> Result<Site, Problem> {
    let damaged = |complaint: &str| Problem::damaged(format!("{name} {complaint}"));
    let needed = places.map_or(6, |places| 1 + places.into_iter().fold(0, usize::max));
    let line = str::from_utf8(line).map_err(|_| damaged("is not UTF-8"))?;
    let fields = Vec::from_iter(line.split_ascii_whitespace().take(needed + usize::from(places.is_none())));
    let [chromosome, position, id, reference, alternatives] = match (places, &fields[..]) {
        (Some(places), _) if fields.len() == needed => places.map(|place| fields[place]),
        // PLINK lets the distance in centimorgans be left out.
        (
            None,
            &[chromosome, id, _, position, counted, other] | &[chromosome, id, position, counted, other],
        ) => [chromosome, position, id, other, counted],
        _ => {
            return Err(damaged(&format!(
                "has {} fields, and needs {needed}",
                line.split_ascii_whitespace().count()
            )));
        }
    };
    let position = position.parse::<f64>().map_err(|_| damaged("has no position"))? as i64;
    match places {
        Some(_) => Site::new(chromosome, position, id, reference, alternatives),
        None => Ok(Site::of_two(chromosome, position, id, alternatives, reference)),
    }
}
