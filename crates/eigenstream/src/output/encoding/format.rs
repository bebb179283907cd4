//! The formats in which results can be written.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Npy,
    Arrow,
    Csv,
}

impl Format {
    pub fn of(extension: &str) -> Option<Self> {
        Some(match extension.to_ascii_lowercase().as_str() {
            "parquet" | "pq" => Self::Parquet,
            "npy" => Self::Npy,
            "arrow" | "feather" => Self::Arrow,
            "csv" => Self::Csv,
            _ => return None,
        })
    }

    pub fn extension(self) -> &'static str {
        ["parquet", "npy", "arrow", "csv"][self as usize]
    }

    /// Whether its files have metadata of their own.
    pub fn has_metadata(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }
}
