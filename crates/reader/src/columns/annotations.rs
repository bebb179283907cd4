//! What the files of single cells and of genotypes say about their rows and their features, besides the matrix.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::sites::Sites;
use crate::error::Problem;

/// One column of facts about the rows or the features. A file may have hundreds, so none is read until it is wanted.
#[derive(Clone)]
pub(crate) struct Annotation {
    pub name: String,
    pub data_type: DataType,
    load: Arc<dyn Fn() -> Result<ArrayRef, Problem> + Send + Sync>,
}

impl Annotation {
    pub fn new(
        name: &str,
        data_type: DataType,
        load: impl Fn() -> Result<ArrayRef, Problem> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), data_type, load: Arc::new(load) }
    }

    pub fn held(name: &str, values: ArrayRef) -> Self {
        Self::new(name, values.data_type().clone(), move || Ok(values.clone()))
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn values(&self) -> Result<ArrayRef, Problem> {
        (self.load)()
    }

    /// Its values as text. A null is empty.
    pub fn texts(&self) -> Result<Vec<String>, Problem> {
        let texts = arrow_cast::cast(&self.values()?, &DataType::LargeUtf8)?;
        Ok(texts.as_string::<i64>().iter().map(|text| text.unwrap_or_default().into()).collect())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Annotations {
    /// The columns that together name a row.
    pub row_names: Vec<Annotation>,
    pub of_features: Vec<Annotation>,
    /// The memory that they keep in use before any is read.
    pub resident_bytes: u64,
}

/// What the features of a matrix are.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Subject {
    #[default]
    Unknown,
    /// Counts of genes. Each has its symbol here, where its name is an id.
    Genes { symbols: Vec<String> },
    /// Copies of an allele.
    Variants(Sites),
}
