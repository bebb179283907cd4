//! Weights that multiply the features' variances: from a table, or by the area that a cell of a grid stands for.

use std::collections::HashMap;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use eigenstream_reader::{
    Batch, Buffers, Carry, FeatureAxis, Features, OpenOptions, Scan, ScanOptions, Selection, Sizes, Source,
    shown,
};

use crate::error::{Error, Result};

/// The least and the greatest weight besides 0. Further out, the scaled columns could leave the range of float32.
const RANGE: std::ops::RangeInclusive<f64> = 1e-30..=1e30;

#[derive(Debug)]
pub(crate) enum ColumnWeights {
    /// The cosine of each feature's latitude.
    CosLatitude,
    ByName(HashMap<String, f64>),
}

impl ColumnWeights {
    /// `coslat`, or the table at that path.
    pub fn load(given: &Path) -> Result<Self> {
        if given == Path::new("coslat") { Ok(Self::CosLatitude) } else { read_table(given).map(Self::ByName) }
    }

    /// The rising places of the `features` that have the weight 0.
    pub fn zeros_among(&self, features: &Features) -> Vec<usize> {
        let Self::ByName(weights) = self else { return Vec::new() };
        (0..features.width()).filter(|&place| weights.get(&features.names[place]) == Some(&0.0)).collect()
    }

    /// Fails if it plainly has nothing to do with these `features`. Some of those may yet turn out to be empty.
    pub fn check(&self, features: &Features) -> Result<()> {
        match self {
            Self::ByName(weights) if features.names.iter().any(|name| weights.contains_key(name)) => Ok(()),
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
            Self::ByName(weights) => {
                let weight = |name: &String| match weights.get(name) {
                    Some(&weight) if weight > 0.0 => Ok(weight),
                    Some(_) => Err(refuse(
                        name,
                        "has the weight 0, but was summed with the others; leave it out with [[exclude]]",
                    )),
                    None => Err(refuse(name, "is not in the table")),
                };
                features.names.iter().map(weight).collect()
            }
            Self::CosLatitude => {
                let latitudes = features.coordinates().into_iter().find(FeatureAxis::is_latitude);
                let latitudes = latitudes.ok_or_else(|| refuse(&features.names[0], "has no latitude; that needs a coordinate named lat or latitude, or one in degrees_north"))?;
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

/// The weights are its last numeric column, and the names the last of its others. Without others, they count from 0.
fn read_table(path: &Path) -> Result<HashMap<String, f64>> {
    let refuse = |reason: String| {
        Error::Incompatible(format!("{}: [[column_weights]] {reason}", shown(path).display()))
    };
    let source = Source::open(&[path.into()], &OpenOptions::default())?;
    if source.file_count() == 0 || source.first_columns().1 > 3 {
        return Err(refuse("needs a table with one column of names and one of weights".into()));
    }
    let numeric = source.choose(&Selection::default())?.features;
    let last = numeric.without(&Vec::from_iter(0..numeric.width() - 1));
    let scan = Scan::new(
        &source,
        &last,
        &ScanOptions { carry: Carry::Rest { except: Vec::new() }, ..ScanOptions::default() },
    )?;
    let (mut weights, mut buffers) = (HashMap::new(), Buffers::new(0));
    let mut add = |Batch { block, carried }: Batch<'_>| {
        let names = carried
            .last()
            .map(|names| arrow_cast::cast(names, &DataType::Utf8))
            .transpose()
            .map_err(|error| refuse(error.to_string()))?;
        for row in 0..block.rows() {
            let name = names
                .as_ref()
                .map_or(weights.len().to_string(), |names| names.as_string::<i32>().value(row).trim().into());
            let weight = block.get(row, 0);
            if weight != 0.0 && !RANGE.contains(&weight) {
                return Err(refuse(format!(
                    "gives '{name}' the weight {weight}, and one must be 0 or from 1e-30 to 1e30"
                )));
            } else if weights.insert(name.clone(), weight).is_some() {
                return Err(refuse(format!("lists '{name}' twice")));
            }
        }
        Ok(())
    };
    for partition in scan.partitions(Sizes { step_rows: 8, max_block_rows: 4096, partition_rows: 1 << 16 }) {
        scan.read(partition?, &mut buffers, &mut add)?;
    }
    Ok(weights)
}
