//! Weights that multiply the features' variances: from a table, or by the area that a cell of a grid stands for.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use eigenstream_reader::{
    Batch, Buffers, Carry, Chosen, FeatureAxis, Features, OpenOptions, Scan, ScanOptions, Selection, Sizes,
    Source, shown,
};

use crate::error::{Error, Result};

/// The least and the greatest weight besides 0. Further out, the scaled columns could leave the range of float32.
const RANGE: std::ops::RangeInclusive<f64> = 1e-30..=1e30;

/// A table with more columns than an index, names, weights and some remarks is the data, given by mistake.
const MOST_COLUMNS: usize = 6;

#[derive(Debug)]
pub(crate) enum ColumnWeights {
    /// The cosine of each feature's latitude.
    CosLatitude,
    ByName(WeightTable),
}

#[derive(Debug)]
pub(crate) struct WeightTable {
    path: PathBuf,
    weights: Vec<f64>,
    /// Its other columns. One has the names, and any others are an index or remarks.
    columns: Vec<Features>,
}

impl ColumnWeights {
    /// `coslat`, or the table at that path.
    pub fn load(given: &Path) -> Result<Self> {
        if given == Path::new("coslat") {
            Ok(Self::CosLatitude)
        } else {
            WeightTable::read(given).map(Self::ByName)
        }
    }

    /// The rising places of the `features` that have the weight 0.
    pub fn zeros_among(&self, features: &Features) -> Result<Vec<usize>> {
        let Self::ByName(table) = self else { return Ok(Vec::new()) };
        let weights = table.of(features)?;
        Ok((0..features.width()).filter(|&place| weights[place] == Some(0.0)).collect())
    }

    /// Fails if it plainly has nothing to do with these `features`. Some of those may yet turn out to be empty.
    pub fn check(&self, features: &Features) -> Result<()> {
        match self {
            Self::ByName(table) if table.of(features)?.iter().any(Option::is_some) => Ok(()),
            Self::CosLatitude if features.coordinates().iter().any(FeatureAxis::is_latitude) => Ok(()),
            _ => self.of(features).map(drop),
        }
    }

    /// The weight of each of the `features`.
    pub fn of(&self, features: &Features) -> Result<Vec<f64>> {
        let refuse = |name: &str, complaint: &str| {
            Error::Incompatible(format!("[[column_weights]]: feature '{name}' {complaint}"))
        };
        match self {
            Self::ByName(table) => {
                let weight = |(name, weight): (&String, Option<f64>)| match weight {
                    Some(weight) if weight > 0.0 => Ok(weight),
                    Some(_) => Err(refuse(
                        name,
                        "has the weight 0, but was summed with the others; leave it out with [[exclude]]",
                    )),
                    None => Err(refuse(name, "is not in the table")),
                };
                features.names.iter().zip(table.of(features)?).map(weight).collect()
            }
            Self::CosLatitude => {
                let latitudes = features.coordinates().into_iter().find(FeatureAxis::is_latitude);
                let latitudes = latitudes.ok_or_else(|| refuse(&features.names[0], "has no latitude; that needs a coordinate in degrees_north, or one named lat or latitude that is no mere index"))?;
                let weight = |(label, name): (&&str, &String)| {
                    let degrees = label.parse::<f64>().ok().filter(|degrees| degrees.abs() <= 90.0001);
                    // Rounding leaves the cosine of a pole just above 0, so that its cells stay features.
                    Ok(degrees
                        .ok_or_else(|| refuse(name, "has no latitude from -90 to 90"))?
                        .clamp(-90.0, 90.0)
                        .to_radians()
                        .cos())
                };
                latitudes.labels.iter().zip(&features.names).map(weight).collect()
            }
        }
    }
}

fn refuse_table(path: &Path, reason: impl Display) -> Error {
    Error::Incompatible(format!("{}: [[column_weights]] {reason}", shown(path).display()))
}

impl WeightTable {
    /// The weights are its last numeric column. Without other columns, the names count from 0.
    fn read(path: &Path) -> Result<Self> {
        let source = Source::open(&[path.into()], &OpenOptions::default())?;
        let misshapen = || refuse_table(path, "needs a table with one column of names and one of weights");
        if source.file_count() == 0 || source.first_columns().1 > MOST_COLUMNS {
            return Err(misshapen());
        }
        let Chosen { features, untyped, .. } = source.choose(&Selection::default())?;
        let numeric =
            Vec::from_iter((0..features.width()).filter(|&place| !untyped.contains(&features.names[place])));
        let (Some(&last), ..=3) = (numeric.last(), numeric.len()) else { return Err(misshapen()) };
        let last = features.without(&Vec::from_iter((0..features.width()).filter(|&place| place != last)));
        let options = ScanOptions {
            carry: Carry::Rest { except: Vec::new(), facts: Vec::new() },
            ..ScanOptions::default()
        };
        let scan = Scan::new(&source, &last, &options)?;
        let mut weights = Vec::new();
        let mut columns = vec![Vec::new(); scan.carried().len()];
        let mut add = |Batch { block, carried }: Batch<'_>| {
            weights.extend((0..block.rows()).map(|row| block.get(row, 0)));
            for (names, cells) in columns.iter_mut().zip(carried) {
                let texts =
                    arrow_cast::cast(&cells, &DataType::Utf8).map_err(|error| refuse_table(path, error))?;
                names.extend(
                    texts.as_string::<i32>().iter().map(|name| name.unwrap_or_default().trim().to_owned()),
                );
            }
            Ok::<_, Error>(())
        };
        let mut buffers = Buffers::new(0);
        for partition in
            scan.partitions(Sizes { step_rows: 8, max_block_rows: 4096, partition_rows: 1 << 16 })
        {
            scan.read(partition?, &mut buffers, &mut add)?;
        }
        let mut columns = Vec::from_iter(columns.into_iter().map(Features::named));
        columns.extend(columns.is_empty().then(|| Features::positional(weights.len())));
        Ok(Self { path: path.into(), weights, columns })
    }

    /// The weight of each of the `features` that it lists. The names are in the last column that has the most of them.
    fn of(&self, features: &Features) -> Result<Vec<Option<f64>>> {
        let wanted: HashSet<&String> = features.names.iter().collect();
        let found = |names: &Cow<'_, Features>| {
            HashSet::<&String>::from_iter(&names.names).intersection(&wanted).count()
        };
        let names = self
            .columns
            .iter()
            .map(|names| names.spelt_as(features))
            .max_by_key(found)
            .expect("there is a column");
        let mut weights = HashMap::new();
        for (name, &weight) in names.names.iter().zip(&self.weights) {
            if weight != 0.0 && !RANGE.contains(&weight) {
                let reason =
                    format!("gives '{name}' the weight {weight}, and one must be 0 or from 1e-30 to 1e30");
                return Err(refuse_table(&self.path, reason));
            } else if weights.insert(name, weight).is_some() {
                return Err(refuse_table(&self.path, format!("lists '{name}' twice")));
            }
        }
        Ok(features.names.iter().map(|name| weights.get(name).copied()).collect())
    }
}
