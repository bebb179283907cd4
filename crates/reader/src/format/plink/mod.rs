//! PLINK's binary genotypes: the calls in a .bed, the variants in a .bim, and the people in a .fam.

mod bed;
mod lists;
mod table;

use std::path::{Path, PathBuf};

use self::bed::Bed;
use self::lists::Variants;
pub(crate) use self::lists::read_people;
use super::table::{Candidate, Format, Holds, Opened};
use super::text::read_text;
use crate::error::Problem;
use crate::storage::Object;

const SIGNATURE: &[u8] = b"\x6c\x1b";
/// The mode that follows the signature, where the calls lie one variant after another.
const BY_VARIANTS: u8 = 1;

pub(super) const PLINK: Format =
    Format { companions, ..Format::new("PLINK", is_bed, open).holding(Holds::OneArray) };
pub(super) const OTHER_GENOTYPES: Format = Format::new("genotype", |file| conversion(file).is_some(), refuse);

fn companions(path: &Path) -> Vec<PathBuf> {
    let is_bed = path.extension().is_some_and(|extension| extension == "bed");
    ["bim", "fam"].iter().filter(|_| is_bed).map(|extension| path.with_extension(extension)).collect()
}

/// A .bed without lists beside it may be the text format of genome browsers.
fn is_bed(file: &Candidate<'_>) -> bool {
    file.extension == "bed" && (file.head.starts_with(SIGNATURE) || !file.companions.is_empty())
}

/// The kind of a file of genotypes that is not read, and the command that converts it.
fn conversion(file: &Candidate<'_>) -> Option<(&'static str, &'static str)> {
    Some(match file.extension {
        _ if file.options.raw.is_some() => return None,
        "pgen" | "pvar" | "psam" => ("PLINK 2's .pgen", "plink2 --pfile PREFIX --max-alleles 2"),
        "bcf" => ("BCF", "plink2 --bcf FILE --max-alleles 2"),
        "bgen" => ("BGEN", "plink2 --bgen FILE ref-first --sample FILE"),
        "ped" => ("PLINK's text format", "plink2 --pedmap PREFIX"),
        _ if file.extension == "vcf" || is_vcf(file) => ("VCF", "plink2 --vcf FILE --max-alleles 2"),
        _ => return None,
    })
}

fn is_vcf(file: &Candidate<'_>) -> bool {
    file.head.starts_with(b"##file") && file.stream.head(16).is_ok_and(|head| head == b"##fileformat=VCF")
}

fn refuse(file: Candidate<'_>) -> Result<Opened, Problem> {
    let (kind, command) = conversion(&file).expect("it was recognised");
    Err(Problem::Unsupported(format!(
        "{kind} is not read; convert it with `{command} --make-bed --out data`, and give data.bed"
    )))
}

/// The companions are its own lists, and then the three files of each further fileset of the same people.
fn open(Candidate { stream, options, companions, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    if options.array.transpose || !options.array.row_axes.is_empty() {
        return Err(Problem::Unsupported(
            "the rows of PLINK's files are the people; leave out [[transpose]] and [[row_axes]]".into(),
        ));
    }
    let first = stream
        .plain_file()
        .ok_or_else(|| Problem::Unsupported("a .bed is read in place, so it can't be compressed".into()))?;
    let list = |bed: &Object, extension: &str| {
        let path = bed.path.with_extension(extension);
        let absent =
            || Problem::Nothing(format!("a .bed needs its .{extension}, and there is no {}", path.display()));
        read_text(companions.iter().find(|file| file.path == path).ok_or_else(absent)?)
    };
    let people = read_people(&list(first, "fam")?)?;
    let mut variants = Variants::default();
    let mut beds = Vec::new();
    let further =
        companions.iter().filter(|file| file.path.extension().is_some_and(|extension| extension == "bed"));
    for object in std::iter::once(first).chain(further) {
        let mut add = || {
            let head = object.open()?.read(0, 3)?;
            match head.strip_prefix(SIGNATURE) {
                Some([BY_VARIANTS]) => {}
                Some([0]) => {
                    return Err(Problem::Unsupported("its calls lie by people, as before PLINK 1.0; convert it with `plink --bfile PREFIX --make-bed --out data`".into()));
                }
                _ => return Err(Problem::damaged("it does not start as PLINK's .bed does")),
            }
            let count = variants.add(&list(object, "bim")?)?;
            Bed::new(object.clone(), people.len(), count)
        };
        let bed = add().map_err(|problem| match problem {
            Problem::Damaged(cause) if !beds.is_empty() => {
                Problem::damaged(format!("{}: {cause}", object.path.display()))
            }
            other => other,
        })?;
        beds.push(bed);
    }
    table::open(beds, &people, variants, options.autosomes)
}
