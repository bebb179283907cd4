//! The other ways to name a feature: by a gene's symbol, or by a column that says which to take.

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use foldhash::{HashMap, HashSet};

use crate::columns::{Features, Naming, Schema, Subject, list, matching};
use crate::error::{Problem, ReadError};
use crate::source::Source;

impl Source {
    fn deciding_schemas(&self) -> impl Iterator<Item = &Schema> {
        let mut seen = HashSet::default();
        self.deciding_files()
            .filter(move |file| seen.insert(file.schema))
            .map(|file| &self.schemas[file.schema])
    }

    /// Each gene's symbol with its name, where that is an id.
    pub fn symbols(&self) -> impl Iterator<Item = (&str, &str)> {
        self.deciding_schemas().flat_map(|schema| {
            let symbols = if let Subject::Genes { symbols } = &schema.subject { &symbols[..] } else { &[] };
            symbols
                .iter()
                .zip(schema.columns.iter())
                .map(|(symbol, column)| (symbol.as_str(), column.name.as_str()))
        })
    }

    /// The `patterns`, with the ids of its genes in place of each that matches symbols and no name.
    pub(super) fn by_ids(&self, patterns: &[String]) -> Vec<String> {
        let ids: HashMap<&str, &str> = self.symbols().filter(|_| !patterns.is_empty()).collect();
        if ids.is_empty() {
            return patterns.into();
        }
        let (symbols, names) =
            (Vec::from_iter(self.symbols().map(|(symbol, _)| symbol)), Vec::from_iter(self.column_names()));
        let known: HashMap<&str, ()> = names.iter().map(|&name| (name, ())).collect();
        let expand = |pattern: &String| match matching(pattern, &symbols, &ids, "") {
            Ok(found) if matching(pattern, &names, &known, "").is_err() => {
                found.iter().map(|symbol| ids[symbol].into()).collect()
            }
            _ => vec![pattern.clone()],
        };
        patterns.iter().flat_map(expand).collect()
    }

    /// The `features` with the alleles that the files give them, if they are variants.
    pub(super) fn with_alleles(&self, features: Features) -> Features {
        let mut known = HashMap::default();
        for schema in self.deciding_schemas() {
            if let Subject::Variants { alleles } = &schema.subject {
                for (column, pair) in schema.columns.iter().zip(alleles) {
                    known.entry(&column.name).or_insert(pair);
                }
            }
        }
        match features.names.iter().map(|name| known.get(name).map(|&pair| pair.clone())).collect() {
            Some(alleles) => Features { naming: Naming::Variant { alleles }, ..features },
            None => features,
        }
    }

    /// The features for which a `column` of AnnData's `var` is true. All files must agree on them.
    pub fn masked(&self, column: &str) -> Result<Vec<String>, ReadError> {
        let mut agreed: Option<HashSet<&String>> = None;
        for file in self.deciding_files() {
            let refuse = |complaint: String| {
                Problem::column(column, format!("of [[mask_var]] {complaint}")).in_file(&file.name)
            };
            let all = file.table.annotations().map_or(&[][..], |annotations| &annotations.of_features);
            let masks = || all.iter().filter(|mask| mask.data_type == DataType::Boolean);
            let Some(mask) = masks().find(|mask| mask.name == column) else {
                let names = Vec::from_iter(masks().map(|mask| mask.name.as_str()));
                let known = if names.is_empty() {
                    "it has none".into()
                } else {
                    format!("those are {}", list(&names))
                };
                return Err(refuse(format!("is not a boolean column of this file's var; {known}")));
            };
            let mask = mask.values().map_err(|problem| problem.in_file(&file.name))?;
            let pairs = self.schemas[file.schema].columns.iter().zip(mask.as_boolean());
            let names: HashSet<&String> =
                pairs.filter(|(_, is_set)| *is_set == Some(true)).map(|(column, _)| &column.name).collect();
            if *agreed.get_or_insert_with(|| names.clone()) != names {
                return Err(refuse(
                    "chooses other features here than in an earlier file; list them for [[features]]".into(),
                ));
            }
        }
        Ok(agreed.into_iter().flatten().cloned().collect())
    }
}
