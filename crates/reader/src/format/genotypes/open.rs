//! Opening genotypes: the people come first, since they decide over whom a sieve counts, and then the variants.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_schema::DataType;
use eigenstream_block::NumberType;

use super::fileset::{Fileset, is_fileset};
use super::row_facts::{ROW_FACTS, count_row_facts};
use super::stores::{Stores, StoresBuilder};
use super::sweep::{Cohort, Swept};
use super::table::Genotypes;
use crate::columns::{Annotation, Annotations, Loci, Role, Schema, Sites, Subject};
use crate::error::Problem;
use crate::format::array::Coordinate;
use crate::format::table::{Candidate, Opened};
use crate::meaning::Meaning;

/// The companions are its own lists, and then the files of each further fileset of the same people.
pub(super) fn open(file: Candidate<'_>) -> Result<Opened, Problem> {
    let Candidate { stream, options, companions, extension, surroundings, .. } = file;
    if options.array.transpose || !options.array.row_axes.is_empty() {
        return Err(Problem::Unsupported(
            "the rows of genotypes are the people; leave out [[transpose]] and [[row_axes]]".into(),
        ));
    } else if ["bed", "pgen"].contains(&extension) && stream.plain_file().is_none() {
        return Err(Problem::Unsupported(format!(
            "a .{extension} is read in place, so it can't be compressed"
        )));
    }
    let further = companions.iter().filter(|file| is_fileset(&file.path)).cloned();
    let filesets = std::iter::once(stream.into_stored_file()?)
        .chain(further)
        .map(|calls| Fileset::new(calls, companions));
    let filesets = filesets.collect::<Result<Vec<_>, _>>()?;
    let people = filesets[0].people()?;
    let cohort = Cohort { filesets, people: people.len(), autosomes: options.autosomes };

    let named = surroundings.named();
    let mut columns = people.annotations();
    if named.iter().any(|name| ROW_FACTS.contains(name)) {
        columns
            .extend(count_row_facts(&cohort)?.into_iter().filter(|fact| named.contains(&fact.name.as_str())));
    }
    let described = Described { columns, people: people.len(), bytes: people.bytes() };
    let (schema, mut table) =
        described.table(Vec::new(), Sites::default(), StoresBuilder::new(0).finish()?, Vec::new());
    let swept = cohort.sweep(surroundings.start_sifting(&schema, &mut table)?)?;
    described.with_variants(swept, cohort.filesets.len())
}

/// The columns that describe the people.
struct Described {
    columns: Vec<Annotation>,
    people: usize,
    bytes: u64,
}

impl Described {
    /// The table of the columns with these `names`.
    fn table(
        &self,
        names: Vec<String>,
        sites: Sites,
        stores: Stores,
        notes: Vec<String>,
    ) -> (Schema, Genotypes) {
        let mut schema = Schema::matrix(names.len(), NumberType::F32);
        schema.name_columns(names);
        let annotations = Annotations {
            row_names: self.columns[..2].into(),
            of_features: facts_of(sites.loci.clone()),
            resident_bytes: self.bytes + 148 * schema.width() as u64,
        };
        let coordinates = Vec::from_iter(
            self.columns.iter().map(|column| Coordinate::lazy(column.clone(), self.people as u64)),
        );
        schema.row_names = Some(2);
        schema.subject = Subject::Variants(Sites { has_dosages: stores.has_dosages(), ..sites });
        schema.meaning = Meaning::of_each("person", "variant");
        schema.add_coordinates(coordinates.iter().map(Coordinate::field));
        (schema, Genotypes { stores, people: self.people, coordinates, annotations, notes })
    }

    /// The table of the variants that a sweep over so many `filesets` has kept.
    fn with_variants(
        &self,
        Swept { listed, stores, totals, first_id }: Swept<'_>,
        filesets: usize,
    ) -> Result<Opened, Problem> {
        let Some(first_id) = first_id else { return Err(Problem::Nothing("it has no variants".into())) };
        let joined = (filesets > 1)
            .then(|| format!("{filesets} filesets of the same people are joined by their variants"));
        let mut notes = Vec::from_iter(joined.into_iter().chain(totals.notes()));
        if listed.len() == 0 {
            return Err(Problem::Nothing(format!(
                "{}; its first variant is '{first_id:.60}'",
                notes.join("; ")
            )));
        }
        let (names, sites, notes_on_names) = listed.into_names();
        notes.extend(notes_on_names);
        let is_aside = |(chromosome, position): (&str, i64)| {
            position < 0 || totals.others.iter().any(|other| other == chromosome)
        };
        let roles = Vec::from_iter(
            sites.loci.iter().map(|locus| if is_aside(locus) { Role::Aside } else { Role::Data }),
        );
        let (mut schema, table) = self.table(names, sites, stores, notes);
        schema.columns_mut().iter_mut().zip(roles).for_each(|(column, role)| column.role = role);
        Ok((schema, Box::new(table)))
    }
}

/// The facts of the features that a test can name.
fn facts_of(loci: Loci) -> Vec<Annotation> {
    let loci = Arc::new(loci);
    let of_positions = loci.clone();
    let chromosomes =
        move || Ok(Arc::new(StringArray::from_iter_values(loci.iter().map(|locus| locus.0))) as ArrayRef);
    let positions = move || {
        Ok(Arc::new(Int64Array::from_iter_values(of_positions.iter().map(|locus| locus.1))) as ArrayRef)
    };
    vec![
        Annotation::new("chrom", DataType::Utf8, chromosomes),
        Annotation::new("pos", DataType::Int64, positions),
    ]
}
