//! The options that are one of a few names, and reading such names with serde.

use serde::Deserialize;
use serde::Deserializer;
use serde_json::Value;

use crate::error::{Error, Result, require};

/// How a fit goes from the rows to the components.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The features x features matrix, in one pass or two. Exact.
    Covariance,
    /// The rows x rows matrix in one pass, and the loadings in a second. Exact.
    Gram,
    /// No matrix: one product with the rows in each pass, until the tolerance is met.
    Krylov,
}

impl Method {
    /// `covariance`, `gram` or `krylov`.
    pub fn name(self) -> &'static str {
        ["covariance", "gram", "krylov"][self as usize]
    }
}

impl std::str::FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            [Self::Covariance, Self::Gram, Self::Krylov].into_iter().find(|method| method.name() == name);
        found.ok_or_else(|| Error::InvalidOption("expected covariance, gram or krylov".into()))
    }
}

/// How many components to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// This many.
    Exactly(usize),
    /// As many as Minka's estimate finds likeliest.
    Mle,
    /// Those that stand above the noise.
    Auto,
}

impl std::str::FromStr for Count {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(count) => Ok(Self::Exactly(count)),
            Err(_) if text.eq_ignore_ascii_case("mle") => Ok(Self::Mle),
            Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            Err(_) => {
                Err("expected a whole number, `auto` or `mle`; for a share of the variance, use [[variance]]")
            }
        }
    }
}

/// The sum that each row is scaled to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowTotal {
    /// This number.
    Exactly(f64),
    /// The median of the fitted rows' own sums that are above 0. Finding it takes a pass, and seldom two.
    Median,
}

impl RowTotal {
    /// The totals whose squares stay far within float64.
    pub(crate) const RANGE: std::ops::RangeInclusive<f64> = 1e-100..=1e100;
}

impl From<f64> for RowTotal {
    fn from(total: f64) -> Self {
        Self::Exactly(total)
    }
}

impl std::str::FromStr for RowTotal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(total) => Ok(Self::Exactly(total)),
            Err(_) if text.trim().eq_ignore_ascii_case("median") => Ok(Self::Median),
            Err(_) => Err("expected a number or `median`"),
        }
    }
}

/// The rule that picks the most variable features. The names are scanpy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VariableBy {
    /// By the dispersion of the rows at their one size, against that of features with about the same mean.
    Seurat,
    /// By the variance of the counts as they are stored, against a smooth trend.
    SeuratV3,
}

/// Reads a field by its `FromStr`, from text or from a number.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: std::fmt::Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    text.parse().map(Some).map_err(serde::de::Error::custom)
}

/// One of several disjoint parts of a data set, written `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Shard {
    /// Shard `count` is shard 0, so jobs numbered from 0 and from 1 both cover every row once.
    pub fn new(index: u64, count: u64) -> Result<Self> {
        require(count > 0 && index <= count, "[[shard]] I/N needs I from 0 to N - 1, or from 1 to N")?;
        Ok(Self { index: index % count, count })
    }
}

impl std::str::FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.trim().parse().ok()?, count.trim().parse().ok()?)));
        numbers.map_or_else(
            || Err(Error::InvalidOption("expected I/N, such as 3/16".into())),
            |(index, count)| Self::new(index, count),
        )
    }
}

/// How the kept components are turned within their span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rotate {
    /// So that each has a few large loadings, which makes it easier to name.
    Varimax,
    /// By a seeded orthogonal matrix, which spreads the variance evenly over the scores and keeps all distances.
    Random,
}
