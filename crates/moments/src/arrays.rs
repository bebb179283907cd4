//! A state as named arrays of float64, for storing. Nothing is rounded on the way.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::counts::{Counts, RowGaps};
use crate::factor::Factor;
use crate::gaps::Gap;
use crate::state::Moments;

impl Moments {
    /// Every number of the state.
    pub fn to_arrays(&self) -> Vec<(&'static str, Vec<f64>)> {
        let Counts { rows, dropped, weightless, single, short, precise, weight, freedom, row_gaps } =
            self.counts;
        let counts = [rows, dropped, weightless, single, precise].map(|count| count as f64);
        let width = self.width();
        let mut products = Vec::with_capacity(width * (width + 1) / 2);
        for column in 0..width {
            self.products.append_column(column, width, &mut products);
        }
        let mut arrays = vec![
            ("counts", [&counts[..], &[weight, freedom]].concat()),
            ("shift", self.frame.shift.clone()),
            ("scale", self.frame.scale.clone()),
            ("minima", self.minima.clone()),
            ("maxima", self.maxima.clone()),
            ("sums", self.sums.clone()),
            ("observed", self.observed.clone()),
            ("missing", self.missing.iter().map(|&count| count as f64).collect()),
            ("drift", self.drift.iter().zip(&self.short_drift).map(|(drift, short)| drift + short).collect()),
            ("epsilon", self.epsilon.clone()),
            ("products", products),
            ("gap_columns", self.gaps.iter().map(|(column, _)| column as f64).collect()),
            ("gap_sums", self.gaps.iter().flat_map(|(_, gap)| &gap.sums).copied().collect()),
            ("gap_shared", self.gaps.iter().flat_map(|(_, gap)| &gap.shared).copied().collect()),
        ];
        if short > 0 {
            arrays.push(("short_rows", vec![short as f64]));
            arrays.push(("short_drift", self.short_drift.clone()));
            arrays.push(("short_peaks", self.short_peaks.clone()));
        }
        if row_gaps != RowGaps::default() {
            let counts = [row_gaps.empty].into_iter().chain(row_gaps.fewest_values);
            arrays.push(("row_gaps", counts.map(|count| count as f64).collect()));
        }
        if let Some(Factor { flagged, rows }) = self.factor().as_deref() {
            arrays.push(("factor_flags", flagged.iter().map(|&column| column as f64).collect()));
            arrays.push(("factor", rows.col_iter().flat_map(|column| column.iter().copied()).collect()));
        }
        arrays
    }

    /// Whether it has arrays that the first two versions of the format lack.
    pub fn has_later_arrays(&self) -> bool {
        self.has_factor() || self.counts.short > 0
    }

    /// The state of `width` columns whose arrays `array` gives; nothing if one is absent or misshapen.
    pub fn from_arrays(width: usize, array: impl Fn(&str) -> Option<Vec<f64>>) -> Option<Self> {
        let sized = |name: &str, len: usize| array(name).filter(|values| values.len() == len);
        let products = sized("products", width.checked_mul(width + 1)? / 2)?;
        let mut moments = Self::new(width);
        let places = (0..width).flat_map(|column| (column..width).map(move |row| (row, column)));
        for ((row, column), product) in places.zip(products) {
            moments.products.add_at(row, column, product);
        }

        let counts = sized("counts", 7)?;
        let [rows, dropped, weightless, single, precise] = std::array::from_fn(|index| counts[index] as u64);
        let short = sized("short_rows", 1).map_or(0, |rows| rows[0] as u64);
        let mut row_gaps = array("row_gaps").into_iter().flatten().map(|count| count as u64);
        moments.counts = Counts {
            rows,
            dropped,
            weightless,
            single,
            short,
            precise,
            weight: counts[5],
            freedom: counts[6],
            row_gaps: RowGaps { empty: row_gaps.next().unwrap_or(0), fewest_values: row_gaps.next() },
        };
        moments.frame.shift = sized("shift", width)?;
        moments.frame.scale = sized("scale", width)?;
        moments.minima = sized("minima", width)?;
        moments.maxima = sized("maxima", width)?;
        moments.sums = sized("sums", width)?;
        moments.observed = sized("observed", width)?;
        moments.missing = sized("missing", width)?.into_iter().map(|count| count as u64).collect();
        moments.drift = sized("drift", width)?;
        moments.epsilon = sized("epsilon", width)?;
        if short > 0 {
            // A state without these two may have rounded any of its rows.
            moments.short_drift = sized("short_drift", width).unwrap_or_else(|| moments.drift.clone());
            moments.drift.iter_mut().zip(&moments.short_drift).for_each(|(drift, short)| *drift -= short);
            moments.short_peaks = sized("short_peaks", width)
                .unwrap_or_else(|| moments.peaks(&moments.minima, &moments.maxima));
        }

        let columns = array("gap_columns")?;
        let sums = sized("gap_sums", columns.len() * width)?;
        let shared = sized("gap_shared", columns.len() * width)?;
        for (index, column) in columns.into_iter().enumerate() {
            let row = |values: &[f64]| values[index * width..][..width].to_vec();
            *moments.gaps.0.get_mut(column as usize)? =
                Some(Box::new(Gap { sums: row(&sums), shared: row(&shared) }));
        }
        if let Some(cells) = array("factor") {
            let flagged: Vec<usize> =
                array("factor_flags")?.into_iter().map(|column| column as usize).collect();
            let columns = 1 + flagged.len() + width;
            if !cells.len().is_multiple_of(columns)
                || !flagged.iter().chain([&width]).is_sorted_by(|a, b| a < b)
            {
                return None;
            }
            let rows =
                faer::MatRef::from_column_major_slice(&cells, cells.len() / columns, columns).to_owned();
            moments.conditioning.factor = Some(Factor { flagged, rows });
        }
        Some(moments)
    }

    /// The same state with some of its columns, in any order: column `j` is the old `order[j]`.
    pub fn reordered(&self, order: &[usize]) -> Self {
        let pick = |values: &[f64]| order.iter().map(|&old| values[old]).collect::<Vec<f64>>();
        let mut moments = Self::new(order.len());
        for (column, &old) in order.iter().enumerate() {
            for (row, &other) in order.iter().enumerate().skip(column) {
                moments.products.add_at(row, column, self.products.get(old.max(other), old.min(other)));
            }
            moments.gaps.0[column] = self.gaps.0[old]
                .as_ref()
                .map(|gap| Box::new(Gap { sums: pick(&gap.sums), shared: pick(&gap.shared) }));
        }
        moments.conditioning.factor = self.factor().map(|factor| factor.reordered(order));
        Self {
            counts: self.counts,
            frame: crate::pack::ShiftAndScale {
                shift: pick(&self.frame.shift),
                scale: pick(&self.frame.scale),
            },
            minima: pick(&self.minima),
            maxima: pick(&self.maxima),
            sums: pick(&self.sums),
            observed: pick(&self.observed),
            missing: order.iter().map(|&old| self.missing[old]).collect(),
            drift: pick(&self.drift),
            short_drift: pick(&self.short_drift),
            short_peaks: pick(&self.short_peaks),
            epsilon: pick(&self.epsilon),
            ..moments
        }
    }
}

/// Numbers that are serialised as their bytes, which is many times faster than one at a time.
struct Raw<'a>(&'a [f64]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(self.0))
    }
}

impl Serialize for Moments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let arrays = self.to_arrays();
        let by_name = BTreeMap::from_iter(arrays.iter().map(|(name, values)| (name, Raw(values))));
        (self.width(), by_name).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Moments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (width, arrays) = <(usize, BTreeMap<&str, &[u8]>)>::deserialize(deserializer)?;
        let numbers = |bytes: &&[u8]| bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
        Self::from_arrays(width, |name| arrays.get(name).map(numbers))
            .ok_or_else(|| serde::de::Error::custom("an array of the moments is absent or misshapen"))
    }
}
