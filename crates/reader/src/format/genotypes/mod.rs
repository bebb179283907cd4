//! Genotypes: PLINK's .bed and .pgen, VCF and BCF.
//!
//! All four keep one variant after another, and a study has far more variants than a fit uses. So opening them is one
//! sweep (`sweep.rs`), in which a [`Sieve`](crate::Sieve) decides which variants become columns. The calls of a .bed stay where they
//! are. Those of the other formats are decoded once, into a temporary file of the same layout (`stores.rs`).

mod bcf;
mod bed;
mod bed_reader;
mod bgzip;
mod census;
mod fileset;
mod listed;
mod open;
mod people;
mod pgen;
mod reader;
mod records;
mod row_facts;

mod site_list;
mod stores;
mod sweep;
mod table;

mod vcf;

use std::path::{Path, PathBuf};

use self::fileset::PLINK_SIGNATURE;
pub(crate) use self::fileset::{Fileset, is_fileset};

use super::table::{Candidate, Format, Holds, Opened};
use crate::error::Problem;

pub(super) const GENOTYPES: Format =
    Format { companions, ..Format::new("genotype", is_genotypes, open::open).holding(Holds::OneArray) };
pub(super) const OTHER_GENOTYPES: Format = Format::new("genotype", |file| conversion(file).is_some(), refuse);

/// The lists of a fileset, or the indices of a VCF, which are not needed and are no data either.
fn companions(path: &Path) -> Vec<PathBuf> {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("bed") => ["bim", "fam"].map(|list| path.with_extension(list)).into(),
        Some("pgen") => {
            ["pvar", "pvar.zst", "bim", "psam", "fam"].map(|list| path.with_extension(list)).into()
        }
        _ if is_fileset(path) => ["tbi", "csi"].map(|index| path.with_added_extension(index)).into(),
        _ => Vec::new(),
    }
}

fn is_genotypes(file: &Candidate<'_>) -> bool {
    match file.extension {
        // A .bed without lists beside it may be the text format of genome browsers.
        "bed" => file.head.starts_with(PLINK_SIGNATURE) || !file.companions.is_empty(),
        _ if file.options.raw.is_some() => false,
        "pgen" | "vcf" | "bcf" => true,
        _ if file.head.starts_with(b"##file") => {
            file.stream.head(16).is_ok_and(|head| head == vcf::SIGNATURE)
        }
        _ => file.head.starts_with(bcf::SIGNATURE),
    }
}

/// What to do with a file of genotypes that is not read.
fn conversion(file: &Candidate<'_>) -> Option<String> {
    let convert = |kind: &str, input: &str| {
        format!(
            "{kind} is not read; convert it with `plink2 {input} --make-pgen --out data`, and give data.pgen"
        )
    };
    match file.extension {
        _ if file.options.raw.is_some() => None,
        "pvar" | "psam" => Some("this is a list of PLINK 2's; give the .pgen that it belongs to".into()),
        "bgen" => Some(convert("BGEN", "--bgen FILE ref-first --sample FILE")),
        "ped" => Some(convert("PLINK's text format", "--pedmap PREFIX")),
        _ => None,
    }
}

fn refuse(file: Candidate<'_>) -> Result<Opened, Problem> {
    Err(Problem::Unsupported(conversion(&file).expect("it was recognised")))
}
