//! Cutting a Parquet file into partitions, and budgeting the memory that reading them takes.

use std::sync::{Arc, OnceLock};

use super::file::{PAGE_BYTES, Parquet};
use super::footer::{Chunk, Footer, Group, load_metadata};
use super::group::{self, BLOCK_BYTES, DECODERS, GroupPart, GroupPlan};
use super::page_sizes::{PAGES_PROBED, PageSizes};
use crate::columns::{Binding, Schema, TableColumn};
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::arrow::first_vector_width;
use crate::format::table::{
    CARRIED_BYTES, Candidate, Footprint, Format, Opened, Piece, Pieces, Request, Statistics, Table,
};
use crate::storage::Object;

/// A row group this small is budgeted whole, without a preview of its pages.
const SMALL_GROUP: u64 = 16 << 20;

/// A reader holds no more than this of open pages, however much memory there is.
const MOST_HELD: u64 = 256 << 20;

pub(crate) const PARQUET: Format = Format::new("Parquet", |file| file.head.starts_with(b"PAR1"), open);

/// Opens a file of a table that has these `columns`.
pub(crate) fn open_in_table(object: Object, columns: &[TableColumn]) -> Result<Opened, Problem> {
    let (stored, mut footer) = Footer::read(object.open()?)?;
    let (schema, places) = stored.in_table(columns);
    footer.roots = places.iter().map(|&place| footer.roots[place].clone()).collect();
    Ok((schema, Box::new(Parquet { object, footer })))
}

fn open(Candidate { stream, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let Some(object) = stream.plain_file().cloned() else {
        return Err(Problem::Unsupported("Parquet keeps its index at the end, so it can't come through a pipe or gzip; give the file itself, or pipe Arrow or CSV".into()));
    };
    let (schema, footer) = Footer::read(object.open()?)?;
    Ok((schema, Box::new(Parquet { object, footer })))
}

impl Parquet {
    /// About the rows of a page of the features, if a `request` may cut the row groups of this file. Polars, for one,
    /// writes a single page for each column of a row group.
    fn page_rows(&self, request: &Request<'_>) -> Result<u64, Problem> {
        let is_cut =
            |group: &&Group| group.rows / 2 >= request.sizes.partition_rows && !self.object.is_remote();
        let Some(group) = self.footer.groups.iter().max_by_key(|group| group.rows).filter(is_cut) else {
            return Ok(0);
        };
        let direct = GroupPlan::new(self, group, request.binding).direct;
        let Some(chunk) = self.chunks(group, &direct).max_by_key(|chunk| chunk.uncompressed) else {
            return Ok(0);
        };
        let levels = PageSizes::probe(&self.object.open()?, chunk, PAGES_PROBED)?.levels;
        Ok(levels / (chunk.levels / group.rows.max(1)).max(1))
    }
}

impl Table for Parquet {
    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn rows(&self) -> Option<u64> {
        Some(self.footer.groups.iter().map(|group| group.rows).sum())
    }

    fn resident_bytes(&self) -> u64 {
        let chunks: usize = self.footer.groups.iter().map(|group| size_of_val(&group.chunks[..]) + 64).sum();
        (chunks + size_of_val(&self.footer.roots[..])) as u64
    }

    fn listed_per_row(&self, schema: &Schema, binding: &Binding) -> Option<f64> {
        let values =
            binding.is_spark(schema).then(|| self.footer.roots[binding.features[0]].chunks.end - 1)?;
        let listed: u64 = self.footer.groups.iter().map(|group| group.chunks[values].levels).sum();
        Some(listed as f64 / self.rows()?.max(1) as f64)
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.footer.own_metadata.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    fn statistics(&self, places: &[usize]) -> Result<Option<(usize, Vec<Statistics>)>, Problem> {
        Ok(Some((self.footer.groups.len(), self.read_statistics(places)?)))
    }

    fn skip_groups(&mut self, wanted: &[bool]) {
        self.footer.groups.retain(|group| wanted[group.index]);
    }

    fn can_skip(&self) -> bool {
        true
    }

    fn bulk(&self, binding: &Binding) -> u64 {
        let places = binding.projection();
        self.footer.groups.iter().map(|group| self.bytes(group, &places)).max().unwrap_or(0)
            + self.footer.parsed_bytes
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        let ranges = Arc::new(self.object.open()?);
        let metadata = load_metadata(&ranges)?;
        let places = [place];
        let inspect = || {
            for batch in self.arrow_reader(ranges, &metadata, &places).with_batch_size(16).build()? {
                if let Some(width) = first_vector_width(batch?.column(0)) {
                    return Ok(Some(width));
                }
            }
            Ok(None)
        };
        let chunks = self.footer.groups.iter().take(1).flat_map(|group| self.chunks(group, &places));
        self.peeking(chunks, || catch_panic(inspect))
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let binding = request.binding;
        let places = request.binding.projection();
        let Some(group) = self.footer.groups.iter().max_by_key(|group| self.bytes(group, &places)) else {
            return Ok(Footprint::default());
        };
        let plan = GroupPlan::new(self, group, binding);
        let ranges = self.object.open()?;
        let is_small = self.bytes(group, &places) <= SMALL_GROUP;
        let sizes = |places: &[usize]| -> Result<Vec<PageSizes>, Problem> {
            let whole =
                |chunk: &Chunk| PageSizes { plain: chunk.uncompressed * 17 / 16, ..PageSizes::default() };
            // Each preview of a remote page is a request, so the largest chunk's first two stand for all.
            let largest = self
                .chunks(group, places)
                .max_by_key(|chunk| chunk.uncompressed)
                .filter(|_| self.object.is_remote() && !is_small);
            let page = largest
                .map(|chunk| self.peeking([chunk], || PageSizes::probe(&ranges, chunk, 2)))
                .transpose()?
                .map(|sizes| sizes.largest().max(PAGE_BYTES as u64 * 17 / 16));
            let like = |page: u64, chunk: &Chunk| {
                let page = page.min(whole(chunk).plain);
                PageSizes {
                    dictionary: if chunk.dictionary_bytes > 0 { page } else { 0 },
                    indices: page / 4,
                    plain: page,
                    ..PageSizes::default()
                }
            };
            self.chunks(group, places)
                .map(|chunk| match page {
                    Some(page) => Ok(like(page, chunk)),
                    None if is_small => Ok(whole(chunk)),
                    None => PageSizes::probe(&ranges, chunk, PAGES_PROBED),
                })
                .collect()
        };
        let (direct, by_arrow) = (sizes(&plan.direct)?, sizes(&plan.by_arrow)?);
        let rows = group.rows.min(request.block_rows(BLOCK_BYTES) as u64);
        let block = rows * request.row_bytes() as u64;
        let carried_row =
            self.bytes(group, &binding.carried) / group.rows.max(1) + 16 * binding.carried.len() as u64;

        // The Arrow reader holds a stored page, a page and a dictionary twice over, and levels beside values.
        let arrow_pages: u64 =
            by_arrow.iter().map(|sizes| 2 * sizes.dictionary + 2 * sizes.largest() + (32 << 10)).sum();
        let decodes_features = self.footer.groups.iter().any(|group| {
            binding.features.iter().any(|&place| !group::is_direct(self, group, binding, place))
        });
        let carried = if binding.carried.is_empty() { 0 } else { (rows * carried_row).max(CARRIED_BYTES) };
        let arrow_rows = 3 * carried + if decodes_features { 5 * block + (4 << 20) } else { 0 };
        let arrow_footer =
            if decodes_features || !plan.by_arrow.is_empty() { self.footer.parsed_bytes } else { 0 };
        let fixed = arrow_pages + arrow_rows + arrow_footer + block + 512 * direct.len() as u64;
        let largest = direct.iter().map(PageSizes::largest).max().unwrap_or(0);
        let least = fixed + 3 * largest * DECODERS.min(direct.len()) as u64;
        let held = if direct.len() > 1 { direct.iter().map(PageSizes::held).sum() } else { 0 };
        Ok(Footprint {
            least,
            ample: least + MOST_HELD.min(held),
            once: 2 * self.footer.parsed_bytes,
            carried_row,
            ..Footprint::default()
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        // Parsed again only if some partition needs it, and freed with the file's last partition.
        let metadata = Arc::new(OnceLock::new());
        // Two partitions both decompress the page between them, so each has to be large beside a page.
        let least_rows = request.sizes.partition_rows.max(2 * self.page_rows(&request)?);
        Ok(Box::new(self.footer.groups.iter().enumerate().flat_map(move |(index, group)| {
            let plan = Arc::new(GroupPlan::new(self, group, request.binding));
            let metadata = metadata.clone();
            // Each partition decodes the dictionaries again, so it has to be large beside them. The
            // Arrow reader can pass over nested rows only by decoding them.
            let dictionaries: u64 =
                self.chunks(group, &plan.direct).map(|chunk| u64::from(chunk.dictionary_bytes)).sum();
            // Over a network, finding a page in the middle of a chunk takes a request for each before it.
            let least = match self.object.is_remote()
                || plan.by_arrow.iter().any(|&place| self.footer.roots[place].is_nested)
            {
                true => u64::MAX,
                false => least_rows.max(2 * dictionaries / request.row_bytes() as u64),
            };
            let page_rows = (PAGE_BYTES * plan.direct.len().max(1) / request.row_bytes()) as u64;
            let grain = if least == u64::MAX {
                least
            } else {
                page_rows + 2 * dictionaries / request.row_bytes() as u64
            };
            request.split(group.first_row, group.rows, least, grain).map(move |rows| {
                let count = Some(rows.end - rows.start);
                let part = GroupPart {
                    file: self,
                    request,
                    index,
                    plan: plan.clone(),
                    metadata: metadata.clone(),
                    rows,
                };
                Ok(Piece { rows: count, stored_bytes: 0, part: Box::new(part) })
            })
        })))
    }
}
