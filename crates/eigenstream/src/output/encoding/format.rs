//! The formats in which results can be written.

/// The dictionary of a Parquet column takes this much before its first value, so very many columns get none.
pub(crate) const DICTIONARY_BYTES: u64 = 96 << 10;

pub(crate) const MOST_DICTIONARIES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Npy,
    Arrow,
    Csv,
    Tsv,
    /// PLINK 2's file of components, which is text with tabs.
    Eigenvec,
    NetCdf,
}

impl Format {
    pub fn of(extension: &str) -> Option<Self> {
        Some(match extension.to_ascii_lowercase().as_str() {
            "parquet" | "pq" => Self::Parquet,
            "npy" => Self::Npy,
            "arrow" | "feather" => Self::Arrow,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "eigenvec" => Self::Eigenvec,
            "nc" => Self::NetCdf,
            _ => return None,
        })
    }

    pub fn extension(self) -> &'static str {
        ["parquet", "npy", "arrow", "csv", "tsv", "eigenvec", "nc"][self as usize]
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Eigenvec)
    }

    /// Whether its files have metadata of their own.
    pub fn has_metadata(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }
}
