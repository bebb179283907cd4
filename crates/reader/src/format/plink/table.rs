//! Genotypes as a table with a row for each person. They stay packed, at two bits a call.
//!
//! A .bed keeps each variant's calls together, so some rows are a few bytes of every variant. A reader takes a band of as
//! many rows as its memory allows, and deals those bytes out to its blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use eigenstream_block::{Block, Calls, NumberType, Values};

use super::bed::{Bed, WINDOW_BYTES};
use super::lists::{Person, Variants, phenotypes};
use crate::columns::{Annotation, Annotations, Binding, Role, Schema, Subject};
use crate::error::Problem;
use crate::format::array::{Coordinate, OtherColumns};
use crate::format::arrow::to_array;
use crate::format::table::{
    Batch, Buffers, ColumnRanges, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table, split_rows,
};
use crate::meaning::Meaning;
use crate::storage::room;

const BAND_BYTES: usize = 32 << 20;
/// A band of this many rows is a page of each variant, and a larger one would be read no faster.
const BAND_ROWS: usize = 16 << 10;
/// The kernels do best with this many rows at a time.
const BLOCK_ROWS: usize = 256;

struct Genotypes {
    /// Their variants follow one another.
    beds: Vec<Bed>,
    people: usize,
    coordinates: Vec<Coordinate>,
    annotations: Annotations,
    notes: Vec<String>,
}

pub(super) fn open(
    beds: Vec<Bed>,
    people: &[Person],
    variants: Variants,
    autosomes: Option<u32>,
) -> Result<Opened, Problem> {
    let (left_out, is_assumed) = variants.left_out(autosomes)?;
    let mut notes = Vec::new();
    let (names, renamed, sites) = variants.into_names();
    if names.is_empty() {
        return Err(Problem::Nothing("its .bim has no variants".into()));
    }
    let mut schema = Schema::matrix(names.len(), NumberType::F32);
    for ((column, name), &is_left_out) in schema.columns_mut().iter_mut().zip(names).zip(&left_out) {
        column.name = name;
        column.role = if is_left_out { Role::Aside } else { Role::Data };
    }
    let aside = left_out.iter().filter(|&&is_left_out| is_left_out).count();
    notes.extend(
        (beds.len() > 1)
            .then(|| format!("{} filesets of the same people are joined by their variants", beds.len())),
    );
    notes.extend((aside > 0).then(|| {
        format!("as in PLINK, only the autosomes are used by default, and not the other {aside} variants")
    }));
    notes.extend(is_assumed.then(|| {
        "chromosomes 23, 24 and 26 are taken for the human X, Y and MT; for another species, give [[autosomes]]".into()
    }));
    notes.extend((renamed > 0).then(|| {
        format!("{renamed} variants have no id of their own, so they go by their position and alleles")
    }));

    let column = |name, text: fn(&Person) -> &str| {
        Annotation::held(name, Arc::new(StringArray::from_iter_values(people.iter().map(text))))
    };
    let columns = [
        column("FID", |person| &person.family),
        column("IID", |person| &person.id),
        column("SEX", |person| &person.sex),
        Annotation::held("PHENO1", Arc::new(StringArray::from_iter(phenotypes(people)))),
    ];
    let resident_bytes = (100 * people.len() + 116 * schema.width()) as u64;
    let annotations = Annotations { row_names: columns[..2].into(), of_features: Vec::new(), resident_bytes };
    let coordinates = Vec::from(columns.map(|column| Coordinate::lazy(column, people.len() as u64)));
    schema.named = true;
    schema.row_names = Some(2);
    schema.subject = Subject::Variants(sites);
    schema.meaning = Meaning::of_each("person", "variant");
    schema.add_coordinates(coordinates.iter().map(Coordinate::field));
    Ok((schema, Box::new(Genotypes { beds, people: people.len(), coordinates, annotations, notes })))
}

/// For each .bed, the rising variants that are read of it, each with the column that it becomes.
struct Wanted {
    by_bed: Vec<Vec<(usize, usize)>>,
    is_swapped: Vec<bool>,
}

impl Genotypes {
    fn width(&self) -> usize {
        self.beds.iter().map(|bed| bed.variants).sum()
    }

    /// The variants at these `places`, of which those in some columns are `swapped`.
    fn wanted(&self, places: &[usize], swapped: impl Fn(usize) -> bool) -> Wanted {
        let mut sorted = Vec::from_iter(places.iter().copied().zip(0..));
        sorted.sort_unstable();
        let mut rest = &sorted[..];
        let mut first = 0;
        let of_bed = |bed: &Bed| {
            let own = rest
                .split_off(..rest.partition_point(|(place, _)| *place < first + bed.variants))
                .unwrap_or_default();
            let own = own.iter().map(|(place, column)| (place - first, *column)).collect();
            first += bed.variants;
            own
        };
        Wanted {
            by_bed: self.beds.iter().map(of_bed).collect(),
            is_swapped: (0..places.len()).map(swapped).collect(),
        }
    }

    /// The calls of some `rows`, in blocks of `step` rows. Each of them starts at a multiple of 4.
    fn read<'a>(
        &self,
        wanted: &Wanted,
        rows: &Range<usize>,
        step: usize,
        to: &'a mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Result<Vec<Calls<'a>>, Problem> {
        let width = wanted.is_swapped.len();
        let bytes = rows.start as u64 / 4..rows.end.div_ceil(4) as u64;
        let lengths = Vec::from_iter(rows.clone().step_by(step).map(|first| step.min(rows.end - first)));
        let block_bytes = |rows: &usize| Calls::column_bytes(*rows) * width;
        let to = room(to, lengths.iter().map(block_bytes).sum());
        let usual = block_bytes(&step);
        for (bed, variants) in self.beds.iter().zip(&wanted.by_bed) {
            bed.read(variants, bytes.clone(), scratch, |column, stored| {
                for (block, (stored, &rows)) in stored.chunks(step.div_ceil(4)).zip(&lengths).enumerate() {
                    let to = &mut to[block * usual + column * Calls::column_bytes(rows)..][..stored.len()];
                    to.copy_from_slice(stored);
                    if wanted.is_swapped[column] {
                        to.iter_mut().for_each(|byte| *byte = Calls::swapped(*byte));
                    }
                }
            })?;
        }
        Ok(to.chunks(usual).zip(lengths).map(|(bytes, rows)| Calls::new(bytes, rows)).collect())
    }

    /// The column at a `place` that is no feature.
    fn other_column(&self, place: usize, rows: &Range<usize>) -> Result<ArrayRef, Problem> {
        if let Some(coordinate) = place.checked_sub(self.width()) {
            return self.coordinates[coordinate].of_rows(rows.start as u64..rows.end as u64);
        }
        let mut bytes = Vec::new();
        let mut values = vec![0.0; rows.len()];
        let held = rows.start / 4 * 4..rows.end;
        let calls =
            self.read(&self.wanted(&[place], |_| false), &held, held.len(), &mut bytes, &mut Vec::new())?[0];
        calls.decode(0, rows.start % 4, Calls::VALUES, &mut values);
        Ok(to_array(Values::of(&values)))
    }

    fn block_rows(request: &Request<'_>) -> usize {
        request.block_rows(BLOCK_ROWS.next_multiple_of(request.sizes.step_rows) * request.row_bytes())
    }

    /// The rows of the largest band.
    fn band_rows(&self, request: &Request<'_>) -> usize {
        (4 * BAND_BYTES / request.binding.width)
            .min(BAND_ROWS)
            .min(self.people)
            .max(Self::block_rows(request))
    }
}

impl Table for Genotypes {
    fn options(&self) -> &[&'static str] {
        &["autosomes"]
    }

    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn rows(&self) -> Option<u64> {
        Some(self.people as u64)
    }

    fn annotations(&self) -> Option<&Annotations> {
        Some(&self.annotations)
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn resident_bytes(&self) -> u64 {
        self.annotations.resident_bytes
    }

    fn column_ranges(&self, _: &Binding) -> Option<&dyn ColumnRanges> {
        Some(self)
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let bytes =
            |rows: usize| (Calls::column_bytes(rows.min(self.people) + 4) * request.binding.width) as u64;
        let block = bytes(Self::block_rows(request));
        let band = bytes(self.band_rows(request));
        // A kernel keeps what each variant's four codes stand for.
        let own = block + WINDOW_BYTES + self.people as u64 + 32 * request.binding.width as u64;
        let once = 32 * request.binding.width as u64;
        let carried_row = 32 * request.binding.carried.len() as u64;
        Ok(Footprint { least: own + block, ample: own + band, once, carried_row, ..Footprint::default() })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let Binding { features, swapped, .. } = request.binding;
        let wanted = Arc::new(self.wanted(features, |column| swapped.binary_search(&column).is_ok()));
        // Partitions are from one to two times this long, and a few people still make work for several threads.
        let least =
            request.sizes.partition_rows.max((self.band_rows(&request) / 2).min(self.people / 4) as u64);
        Ok(Box::new(split_rows(self.people as u64, least, request.sizes.step_rows).map(move |rows| {
            let part = People {
                table: self,
                request,
                wanted: wanted.clone(),
                rows: rows.start as usize..rows.end as usize,
            };
            Ok(Piece { rows: Some(rows.end - rows.start), stored_bytes: 0, part: Box::new(part) })
        })))
    }
}

impl ColumnRanges for Genotypes {
    fn read_columns(
        &self,
        binding: &Binding,
        columns: Range<usize>,
        to: &mut Vec<f64>,
    ) -> Result<(), Problem> {
        let is_swapped = |column| binding.swapped.binary_search(&(columns.start + column)).is_ok();
        let wanted = self.wanted(&binding.features[columns.clone()], is_swapped);
        let mut bytes = Vec::new();
        let block = Block::from_calls(
            self.read(&wanted, &(0..self.people), self.people, &mut bytes, &mut Vec::new())?[0],
        );
        for row in 0..self.people {
            block.copy_row(row, to);
        }
        Ok(())
    }
}

struct People<'a> {
    table: &'a Genotypes,
    request: Request<'a>,
    wanted: Arc<Wanted>,
    rows: Range<usize>,
}

#[derive(Default)]
struct CallBuffers {
    band: Vec<u8>,
    block: Vec<u8>,
    scratch: Vec<u8>,
}

impl Part for People<'_> {
    fn read(self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let Self { table, request, wanted, rows } = *self;
        let spare = buffers.spare as usize;
        let CallBuffers { band, block, scratch } = buffers.of_format();
        let step = Genotypes::block_rows(&request);
        let band_rows =
            (step + 4 * spare / request.binding.width).min(table.band_rows(&request)) / step * step;
        // Blocks that start within a byte are read one by one, and cut to their rows.
        let band_rows = if step.is_multiple_of(4) && rows.start.is_multiple_of(4) { band_rows } else { step };
        for top in rows.clone().step_by(band_rows) {
            let held = top / 4 * 4..rows.end.min(top + band_rows);
            let skipped = top % 4;
            let blocks = table.read(&wanted, &held, skipped + step, band, scratch)?;
            for (first, calls) in (top..).step_by(step).zip(blocks) {
                let rows = first..held.end.min(first + step);
                let others =
                    OtherColumns::from_columns(request.binding, |place| table.other_column(place, &rows))?;
                let calls = if skipped > 0 { calls.without_first(skipped, block) } else { calls };
                let block = Block::from_calls(calls)
                    .with_weights(others.weights())
                    .with_origin(request.origin(first as u64));
                sink(Batch { block, carried: others.carried.clone() })?;
            }
        }
        Ok(())
    }
}
