//! The lines of libsvm text, and what they show of a file's kind.

use std::io::Read;

use super::encoding::as_utf8;
use super::records::after_line_end;
use crate::error::Problem;
use crate::options::TextOptions;
use crate::storage::Stream;

const SAMPLE: u64 = 64 << 10;

/// A line without its comment, in its parts.
pub(super) struct Line<'a> {
    /// The label, the weight and the query, in the order of `TAGS`.
    pub tags: [Option<&'a [u8]>; 3],
    pub pairs: &'a [u8],
}

pub(super) fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

/// The lines that hold a row, with their numbers, where `bytes` start at `first_line`.
pub(super) fn lines<'a>(
    bytes: &'a [u8],
    first_line: u64,
    options: &TextOptions,
) -> impl Iterator<Item = (u64, Line<'a>)> + use<'a> {
    let skipped = options.skip_rows.unwrap_or(0) as u64;
    let has_weights = options.label_weights == Some(true);
    let mut at = 0;
    let all = std::iter::from_fn(move || {
        let start = at;
        let end = memchr::memchr2(b'\n', b'\r', bytes.get(at..).filter(|rest| !rest.is_empty())?)
            .map(|len| at + len);
        at = end.map_or(bytes.len(), |end| after_line_end(bytes, end));
        Some(&bytes[start..end.unwrap_or(at)])
    });
    (first_line..).zip(all).filter(move |(number, _)| *number > skipped).filter_map(move |(number, line)| {
        let mut pairs = Some(line[..memchr::memchr(b'#', line).unwrap_or(line.len())].trim_ascii())
            .filter(|line| !line.is_empty())?;
        let mut tags = [None; 3];
        let (first, rest) = split_word(pairs);
        match first.iter().position(|&byte| byte == b':') {
            None => (tags[0], pairs) = (Some(first), rest),
            Some(colon) if has_weights && !first.starts_with(b"qid:") => {
                tags[0] = Some(&first[..colon]);
                tags[1] = Some(&first[colon + 1..]);
                pairs = rest;
            }
            Some(_) => {}
        }
        if let Some((query, rest)) = pairs.strip_prefix(b"qid:").map(split_word) {
            tags[2] = Some(query);
            pairs = rest;
        }
        Some((number, Line { tags, pairs }))
    })
}

/// The index that starts `pair`, and what follows its colon.
#[inline]
pub(super) fn split_index(pair: &[u8]) -> Option<(u64, &[u8])> {
    let mut index = 0;
    for (len, &byte) in pair.iter().enumerate().take(19) {
        match byte {
            b'0'..=b'9' => index = 10 * index + u64::from(byte - b'0'),
            b':' if len > 0 => return Some((index, &pair[len + 1..])),
            _ => break,
        }
    }
    None
}

/// Whether the first row with more than a label has only pairs, or most rows do, below a line of sizes
/// for example. Times of day look like pairs too.
pub(crate) fn is_libsvm(stream: &Stream, options: &TextOptions) -> Result<bool, Problem> {
    let mut sample = Vec::new();
    stream.preview(|reader| Ok(as_utf8(reader, options)?.take(SAMPLE).read_to_end(&mut sample)?))?;
    if sample.len() as u64 == SAMPLE {
        sample.truncate(sample.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0));
    }
    let is_number = |text: &[u8]| fast_float2::parse::<f64, _>(text).is_ok();
    let is_label =
        |line: &Line<'_>| line.tags[0].is_none_or(|label| label.split(|&byte| byte == b',').all(is_number));
    let is_pair = |word: &[u8]| split_index(word).is_some_and(|(_, value)| is_number(value));
    let is_time = |word: &[u8]| {
        split_index(word).is_some_and(|(hour, rest)| hour <= 24 && matches!(rest, [b'0'..=b'5', b'0'..=b'9']))
    };
    fn words<'a>(line: &Line<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        line.pairs.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
    }
    let read_as = |label_weights: bool| {
        let options = TextOptions { label_weights: Some(label_weights), ..options.clone() };
        let rows: Vec<Line<'_>> = lines(&sample, 1, &options).map(|(_, line)| line).collect();
        let telling = rows.iter().filter(|line| !line.pairs.is_empty() || !is_label(line));
        let fits: Vec<bool> = telling.map(|line| is_label(line) && words(line).all(is_pair)).collect();
        (fits.first() == Some(&true) || 2 * fits.iter().filter(|&&fits| fits).count() > fits.len())
            && !rows.iter().flat_map(words).all(is_time)
    };
    Ok(read_as(false) || read_as(true))
}

/// What the lines without a plain label show: their first word is a feature, or XGBoost's `label:weight`.
#[derive(Default)]
pub(super) struct FirstWords {
    /// The lines whose first word can't be a feature.
    pub impossible: u64,
    /// The range of the numbers before their colons.
    pub range: Option<(u64, u64)>,
    /// The lowest index anywhere else.
    pub lowest_other: Option<u64>,
    pub has_plain_labels: bool,
}

impl FirstWords {
    pub fn note(&mut self, line: &Line<'_>) {
        let mut pairs = line.pairs;
        self.has_plain_labels |= line.tags[0].is_some();
        if line.tags == [None; 3] {
            let first = split_index(pairs).map(|(index, _)| index);
            let rest = split_word(pairs).1;
            let next =
                if rest.is_empty() { Some(u64::MAX) } else { split_index(rest).map(|(index, _)| index) };
            self.impossible += u64::from(first.is_none() || next <= first);
            if let Some(first) = first {
                self.range =
                    Some(self.range.map_or((first, first), |(low, high)| (low.min(first), high.max(first))));
            }
            pairs = rest;
        }
        if let Some((index, _)) = split_index(pairs) {
            self.lowest_other = Some(self.lowest_other.map_or(index, |lowest| lowest.min(index)));
        }
    }

    pub fn are_labels(&self) -> Result<bool, Problem> {
        let are_apart = |(low, high): (u64, u64)| {
            (low < high || self.has_plain_labels) && self.lowest_other.is_some_and(|lowest| high < lowest)
        };
        // A single such line is more likely damaged, and gets an error of its own.
        if self.impossible > 1 {
            Ok(true)
        } else if self.range.is_some_and(are_apart) {
            Err(Problem::Ambiguous("the first pair of its lines may be a feature, or XGBoost's label:weight; give [[label_weights=false]] or true".into()))
        } else {
            Ok(false)
        }
    }
}
