//! JSON as Python writes it, with `NaN` and `Infinity` where a number may stand.

use serde_json::Value;

/// Parses JSON in which those two words count as the text that they spell.
pub(crate) fn parse_leniently(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).or_else(|error| {
        let quoted = with_words_quoted(bytes);
        if quoted.len() == bytes.len() { Err(error) } else { serde_json::from_slice(&quoted) }
    })
}

fn with_words_quoted(mut rest: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(rest.len() + 64);
    let mut is_in_text = false;
    while let Some(&byte) = rest.first() {
        let word = [&b"NaN"[..], b"Infinity", b"-Infinity"]
            .into_iter()
            .find(|word| !is_in_text && rest.starts_with(word));
        let len = word.map_or(if is_in_text && byte == b'\\' { rest.len().min(2) } else { 1 }, <[u8]>::len);
        let quote = word.map(|_| b'"');
        quoted.extend(quote.iter().chain(&rest[..len]).chain(&quote));
        rest = &rest[len..];
        is_in_text = is_in_text != (byte == b'"');
    }
    quoted
}
