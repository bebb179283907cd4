//! A delimited file as a table of partitions.

use std::io::Read;
use std::sync::atomic::Ordering;

use super::chunks::{Chunker, HELD_BACK};
use super::content::Content;
use super::encoding::as_utf8;
use super::number::Cell;
use super::parse::{self, BLOCK_BYTES, Text};
use super::sniff;
use crate::error::Problem;
use crate::format::table::{Footprint, Opened, Piece, Pieces, Request, Table};
use crate::options::{Delimiter, Quote, TextOptions};
use crate::storage::Stream;

pub(crate) fn open_delimited(stream: Stream, options: &TextOptions) -> Result<Opened, Problem> {
    if matches!((options.delimiter, options.quote), (Some(Delimiter::Byte(a)), Some(Quote::Byte(b))) if a == b)
    {
        return Err(Problem::Unsupported("[[quote]] and [[delimiter]] must differ".into()));
    }
    let (schema, layout) = stream.preview(|reader| sniff::sniff(as_utf8(reader, options)?, options))?;
    let (skipped_empty_rows, skipped_comments) = Default::default();
    Ok((
        schema,
        Box::new(Text { stream, options: options.clone(), layout, skipped_empty_rows, skipped_comments }),
    ))
}

impl Text {
    fn chunk_bytes(&self, request: &Request<'_>) -> usize {
        request.piece_bytes(self.layout.record_bytes)
    }
}

impl Table for Text {
    fn is_text(&self) -> bool {
        true
    }

    fn number_in(&self, cell: &str) -> Option<f64> {
        match self.layout.spelling.read(cell.trim().as_bytes()) {
            Cell::Number(number) => Some(number),
            Cell::Boolean(value) => Some(value.into()),
            Cell::Missing => Some(f64::NAN),
            _ => None,
        }
    }

    fn options(&self) -> &[&'static str] {
        &[
            "delimiter",
            "quote",
            "decimal",
            "header",
            "no_header",
            "header_rows",
            "skip_rows",
            "skip_footer",
            "encoding",
        ]
    }

    fn extension(&self) -> &'static str {
        "csv"
    }

    fn rows(&self) -> Option<u64> {
        self.layout.is_empty.then_some(0)
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        Ok(if let Content::Vectors(length) = self.layout.contents[place] { Some(length) } else { None })
    }

    fn notes(&self) -> Vec<String> {
        let skipped = [
            (&self.skipped_empty_rows, "rows of bare delimiters were skipped as blank"),
            (&self.skipped_comments, "# comments were skipped"),
        ];
        let happened =
            skipped.into_iter().filter(|(flag, _)| flag.load(Ordering::Relaxed)).map(|(_, note)| note.into());
        self.layout.guesses.iter().cloned().chain(happened).collect()
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let record = self.layout.record_bytes as u64;
        let carried = request.binding.carried.len() as u64;
        let carried_row = if carried == 0 { 0 } else { record + 8 * carried };
        let block =
            request.block_rows(BLOCK_BYTES) as u64 * (request.row_bytes() as u64 + 16 + 2 * carried_row);
        let queued = (self.chunk_bytes(request) + HELD_BACK) as u64 + 4 * record;
        Ok(Footprint {
            queued,
            carried_row,
            ..Footprint::fixed(block + 64 * request.schema.columns.len() as u64)
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let (reader, consumed) = self.stream.read()?;
        let mut reader = as_utf8(reader, &self.options)?;
        std::io::copy(&mut reader.by_ref().take(self.layout.body as u64), &mut std::io::sink())?;
        let chunks =
            Chunker::new(reader, self.layout.dialect, self.layout.body_line, self.chunk_bytes(&request));
        Ok(Box::new(chunks.map(move |chunk| {
            Ok(Piece {
                rows: None,
                stored_bytes: consumed.take(),
                part: Box::new(parse::Unparsed { text: self, request, chunk: chunk? }),
            })
        })))
    }
}
