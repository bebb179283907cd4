//! The other ways to name a feature: by a gene's symbol, by the id that some variants share, or by a column that says which to take.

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

    /// The other names of features, each with the feature's own. A gene has its symbol, and variants may share an id.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.deciding_schemas().flat_map(|schema| {
            let (symbols, ids) = match &schema.subject {
                Subject::Genes { symbols } => (&symbols[..], &[][..]),
                Subject::Variants(sites) => (&[][..], &sites.shared_ids[..]),
                Subject::Unknown => Default::default(),
            };
            let aliases = symbols.iter().enumerate().chain(ids.iter().map(|(place, id)| (*place, id)));
            aliases.map(|(place, alias)| (alias.as_str(), schema.columns[place].name.as_str()))
        })
    }

    /// The columns that name the rows of its first file, if those are cells or people. As in PLINK, families that are all
    /// `0` are left out.
    pub fn row_names(&self) -> Result<Vec<String>, ReadError> {
        let Some(annotations) = self.deciding_files().next().and_then(|file| file.table.annotations()) else {
            return Ok(Vec::new());
        };
        let mut columns = &annotations.row_names[..];
        if let [families, ids @ ..] = columns
            && !ids.is_empty()
            && families.texts()?.iter().all(|family| family == "0")
        {
            columns = ids;
        }
        Ok(columns.iter().map(|column| column.name.clone()).collect())
    }

    /// Each gene's id with its symbol, where the files have both.
    pub fn symbols(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_genes = self.deciding_schemas().all(|schema| matches!(schema.subject, Subject::Genes { .. }));
        self.aliases()
            .filter(move |(symbol, name)| of_genes && symbol != name)
            .map(|(symbol, name)| (name, symbol))
    }

    /// The `patterns`, with the names of its features in place of each that matches aliases and no name.
    pub(super) fn by_ids(&self, patterns: &[String]) -> Vec<String> {
        let mut aliases = Vec::new();
        let mut named = HashMap::<&str, Vec<&str>>::default();
        for (alias, name) in self.aliases().filter(|_| !patterns.is_empty()) {
            let names = named.entry(alias).or_default();
            aliases.extend(names.is_empty().then_some(alias));
            names.push(name);
        }
        if aliases.is_empty() {
            return patterns.into();
        }
        let names = Vec::from_iter(self.column_names());
        let known: HashMap<&str, ()> = names.iter().map(|&name| (name, ())).collect();
        let expand = |pattern: &String| match matching(pattern, &aliases, &named, "") {
            Ok(found) if matching(pattern, &names, &known, "").is_err() => {
                found.iter().flat_map(|alias| &named[alias]).map(|&name| name.into()).collect()
            }
            _ => vec![pattern.clone()],
        };
        patterns.iter().flat_map(expand).collect()
    }

    /// The `features` with the alleles and the loci that the files give them, if they are variants.
    pub(super) fn with_alleles(&self, features: Features) -> Features {
        let mut known = HashMap::default();
        for schema in self.deciding_schemas() {
            if let Subject::Variants(sites) = &schema.subject {
                for (column, site) in schema.columns.iter().zip(sites.alleles.iter().zip(sites.loci.iter())) {
                    known.entry(&column.name).or_insert(site);
                }
            }
        }
        let Some(sites) = features.names.iter().map(|name| known.get(name)).collect::<Option<Vec<_>>>()
        else {
            return features;
        };
        let alleles = sites.iter().map(|(alleles, _)| String::clone(alleles)).collect();
        Features {
            naming: Naming::Variant { alleles, loci: sites.iter().map(|(_, locus)| *locus).collect() },
            ..features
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
