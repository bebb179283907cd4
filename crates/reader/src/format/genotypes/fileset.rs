//! One file of genotypes, with the lists that belong to it.

use std::path::Path;

use super::bcf::{self, BcfReader};
use super::bed_reader::BedReader;
use super::people::People;
use super::pgen::PgenReader;
use super::reader::VariantReader;
use super::records::Records;
use super::site_list::SiteList;
use super::vcf::VcfReader;

use crate::error::Problem;
use crate::format::text::read_text;
use crate::storage::Object;

/// A .bed and a .pgen both start with this.
pub(super) const PLINK_SIGNATURE: &[u8] = b"\x6c\x1b";
const ENDINGS: [&str; 7] = [".bed", ".pgen", ".vcf", ".vcf.gz", ".vcf.bgz", ".vcf.zst", ".bcf"];

/// Whether the name of a `path` is that of a file of genotypes.
pub(crate) fn is_fileset(path: &Path) -> bool {
    ENDINGS.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

pub(crate) struct Fileset {
    pub(super) calls: Object,
    /// PLINK's lists of the variants and of the people. A VCF or a BCF has both inside it.
    lists: Option<(Object, Object)>,
}

impl Fileset {
    /// The file of `calls`, with its lists among the `companions`. A .pgen can have those of a .bed.
    pub fn new(calls: Object, companions: &[Object]) -> Result<Self, Problem> {
        let list = |kind: &str, extensions: &[&str]| {
            let paths =
                Vec::from_iter(extensions.iter().map(|extension| calls.path.with_extension(extension)));
            let found = paths.iter().find_map(|path| companions.iter().find(|file| file.path == *path));
            found.cloned().ok_or_else(|| {
                Problem::Nothing(format!(
                    "a .{kind} needs its .{}, and there is no {}",
                    extensions[0],
                    paths[0].display()
                ))
            })
        };
        let lists = match calls.path.extension().and_then(|extension| extension.to_str()) {
            Some(kind @ "bed") => Some((list(kind, &["bim"])?, list(kind, &["fam"])?)),
            Some(kind @ "pgen") => {
                Some((list(kind, &["pvar", "pvar.zst", "bim"])?, list(kind, &["psam", "fam"])?))
            }
            _ => None,
        };
        Ok(Self { calls, lists })
    }

    pub fn people(&self) -> Result<People, Problem> {
        match &self.lists {
            Some((_, list)) => People::read(
                &read_text(list)?,
                &format!(".{}", list.path.extension().unwrap_or_default().display()),
            ),
            None => Ok(People::of_samples(self.open_variant_calls()?.0)),
        }
    }

    /// The samples of a VCF or a BCF, and its reader.
    fn open_variant_calls(&self) -> Result<(Vec<String>, Box<dyn VariantReader>), Problem> {
        let mut records = Records::of_bytes(&self.calls)?;
        if records.peek(bcf::SIGNATURE.len())? == bcf::SIGNATURE {
            let reader = BcfReader::new(records)?;
            return Ok((reader.samples.clone(), Box::new(reader)));
        }
        let reader = VcfReader::new(records)?;
        Ok((reader.samples.clone(), Box::new(reader)))
    }

    /// A reader of its variants, which must have the calls of so many `people`.
    pub(super) fn reader(&self, people: usize) -> Result<Box<dyn VariantReader>, Problem> {
        let Some((variants, _)) = &self.lists else { return Ok(self.open_variant_calls()?.1) };
        let sites = SiteList::open(variants)?;
        let is_bed = self.calls.path.extension().is_some_and(|extension| extension == "bed");
        let head = self.calls.open()?.read(0, self.calls.len().min(3) as usize)?;
        match head.strip_prefix(PLINK_SIGNATURE) {
            Some([0]) => Err(older_than_plink_1()),
            Some([1]) => Ok(Box::new(BedReader::new(self.calls.clone(), people, sites))),
            Some([_]) if !is_bed => Ok(Box::new(PgenReader::new(&self.calls, people, sites)?)),
            _ => Err(Problem::damaged(format!(
                "it does not start as PLINK's {} does",
                if is_bed { ".bed" } else { ".pgen" }
            ))),
        }
    }
}

/// The error for a .bed whose calls lie by people.
fn older_than_plink_1() -> Problem {
    Problem::Unsupported(
        "its calls lie by people, as before PLINK 1.0; convert it with `plink --bfile PREFIX --make-bed --out data`".into(),
    )
}
