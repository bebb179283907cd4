//! Genetic variants as every format of genotypes gives them, and how a job chooses among them.

mod sieve;
mod variant;

pub use self::sieve::{Sieve, Sifting, Verdict};
pub use self::variant::{AlleleCounts, Site, Variant};
pub(crate) use self::variant::{NO_ALLELE, dosages_of};
