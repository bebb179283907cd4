//! Components as the features lie: maps of a field, curves of a spectrum, and loadings along the genome.

use eigenstream_reader::{FeatureAxis, Features, Naming};

use super::chart::Frame;
use super::genome::Genome;
use super::markup::{number, text};
use crate::model::Model;

/// A map has at most this many cells across and up, which keeps six of them within a megabyte.
const GRID_CELLS: [usize; 2] = [144, 72];
/// The same for points that lie on no grid.
const SCATTER_CELLS: [usize; 2] = [72, 36];
/// The shades on each side of 0.
const SHADES: i32 = 5;
const LEAST_FOR_A_CURVE: usize = 8;

/// Where the features lie.
pub(super) enum Layout {
    Map(Map),
    /// The name of the one axis, and each feature's place on it.
    Curve(String, Vec<f64>),
    Genome(Genome),
}

pub(super) struct Map {
    names: [String; 2],
    ranges: [[f64; 2]; 2],
    size: [usize; 2],
    /// Each feature's cell, unless it is on another level.
    cells: Vec<Option<usize>>,
    /// The values of the other coordinates that it shows.
    level: String,
}

fn distinct(values: &[f64]) -> Vec<f64> {
    let mut values = Vec::from_iter(values.iter().copied().filter(|value| value.is_finite()));
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}

impl Layout {
    pub fn of(model: &Model) -> Option<Self> {
        if let Some(loci) = model.features().loci() {
            return Some(Self::Genome(Genome::new(loci)));
        }
        // The empty cells belong to the grid too, and show as land.
        let all = Features::named(model.features().names.iter().chain(model.empty_columns()));
        let axes = Some(all.coordinates())
            .filter(|axes| !axes.is_empty())
            .unwrap_or_else(|| model.features().coordinates());
        let varying = |axis: &FeatureAxis<'_>| axis.numbers().filter(|numbers| distinct(numbers).len() > 1);
        let numeric =
            Vec::from_iter(axes.iter().enumerate().filter_map(|(place, axis)| Some((place, varying(axis)?))));
        let find = |test: fn(&FeatureAxis<'_>) -> bool| numeric.iter().find(|(place, _)| test(&axes[*place]));
        let plane = find(|axis| axis.is_longitude()).zip(find(|axis| axis.is_latitude()));
        let (name, mut places) = match (plane, &numeric[..]) {
            (Some((across, up)), _) | (_, [.., up, across]) => {
                return Some(Self::Map(Map::new(&axes, [across, up], model.n_features())));
            }
            (_, [(place, numbers)]) => (axes[*place].name, numbers.clone()),
            _ if model.features().naming != Naming::Name => return None,
            _ => (
                "Feature",
                model.features().names.iter().map(|name| name.trim().parse().ok()).collect::<Option<_>>()?,
            ),
        };
        places.truncate(model.n_features());
        (places.len() >= LEAST_FOR_A_CURVE && distinct(&places).len() == places.len())
            .then(|| Self::Curve(text(name, 40), places))
    }

    /// What the reader has to know of all panels.
    pub fn caption(&self) -> String {
        if let Self::Genome(_) = self {
            return "<p>Ancestry loads on the whole genome. A spike is a linked region, which is best left out.</p>\n".into();
        }
        let Self::Map(Map { level, .. }) = self else { return String::new() };
        let level = if level.is_empty() { String::new() } else { format!(" The maps are at {level}.") };
        format!("<p>Orange is positive and blue is negative. Grey has no features.{level}</p>\n")
    }

    pub fn draw(&self, loadings: &[f64]) -> String {
        match self {
            Self::Map(map) => map.draw(loadings),
            Self::Genome(genome) => genome.draw(loadings),
            Self::Curve(name, places) => Frame::line(
                [name, "Loading"],
                places.iter().zip(loadings).map(|(&place, &loading)| [place, loading]).collect(),
            ),
        }
    }
}

impl Map {
    /// For two of the `axes`, each by its place and with its numbers. The first `width` of those are of the features.
    fn new(axes: &[FeatureAxis<'_>], plane: [&(usize, Vec<f64>); 2], width: usize) -> Self {
        let values = plane.map(|(_, numbers)| distinct(numbers));
        let count = axes[0].labels.len();
        let is_grid = values[0].len() * values[1].len() <= 4 * count;
        let size = [0, 1].map(|side| {
            values[side].len().div_ceil(values[side].len().div_ceil(if is_grid {
                GRID_CELLS[side]
            } else {
                SCATTER_CELLS[side]
            }))
        });
        let ranges = values.each_ref().map(|values| [values[0], values[values.len() - 1]]);
        let bin = |side: usize, feature: usize| {
            let value = Some(plane[side].1[feature]).filter(|value| value.is_finite())?;
            let [low, high] = ranges[side];
            let rank = values[side].partition_point(|&other| other < value) * size[side] / values[side].len();
            Some(if is_grid {
                rank
            } else {
                (((value - low) / (high - low) * size[side] as f64) as usize).min(size[side] - 1)
            })
        };
        // An axis that comes before those of the plane has levels, of which the first is drawn.
        let before = if is_grid { plane[0].0.min(plane[1].0) } else { axes.len().saturating_sub(4) };
        let levels =
            if count > values[0].len() * values[1].len() || !is_grid { &axes[..before] } else { &[] };
        let is_shown = |feature: usize| levels.iter().all(|axis| axis.labels[feature] == axis.labels[0]);
        Self {
            names: plane.map(|(place, _)| text(axes[*place].name, 40)),
            cells: (0..width)
                .map(|feature| {
                    Some(bin(1, feature)? * size[0] + bin(0, feature)?).filter(|_| is_shown(feature))
                })
                .collect(),
            level: Vec::from_iter(
                levels.iter().map(|axis| text(&format!("{} = {}", axis.name, axis.labels[0]), 60)),
            )
            .join(", "),
            ranges,
            size,
        }
    }

    fn draw(&self, loadings: &[f64]) -> String {
        let [across, up] = self.size;
        let mut sums = vec![(0.0, 0.0); self.size[0] * self.size[1]];
        for (cell, loading) in self.cells.iter().zip(loadings) {
            if let Some((sum, count)) = cell.map(|cell| &mut sums[cell]) {
                *sum += loading;
                *count += 1.0;
            }
        }
        let largest = sums
            .iter()
            .map(|(sum, count): &(f64, f64)| (sum / count).abs())
            .fold(f64::MIN_POSITIVE, f64::max);
        let shades = Vec::from_iter(sums.iter().map(|&(sum, count)| {
            (count > 0.0).then(|| (sum / count / largest * f64::from(SHADES)).round() as i32)
        }));
        // Each shade is one path, with a stroke for each run of its cells.
        let mut paths = vec![String::new(); 2 * SHADES as usize + 1];
        for (row, shades) in shades.chunks(across).enumerate() {
            let mut left = 0;
            for run in shades.chunk_by(|a, b| a == b) {
                if let Some(shade) = run[0] {
                    paths[(shade + SHADES) as usize] += &format!("M{left} {}h{}", up - row, run.len());
                }
                left += run.len();
            }
        }
        let frame = Frame { size: [440.0, 260.0], ranges: self.ranges };
        let [[x0, y0], [x1, y1]] = frame.corners();
        let (width, height) = (x1 - x0, y0 - y1);
        let mut marks = format!(
            "<g class=\"map\" transform=\"translate({x0} {y1}) scale({} {}) translate(0 -0.5)\">",
            width / across as f64,
            height / up as f64
        );
        marks += &format!(
            "<title>From -{0} to {0}</title><rect y=\"0.5\" width=\"{across}\" height=\"{up}\"/>",
            number(largest)
        );
        for (path, shade) in paths.iter().zip(-SHADES..).filter(|(path, _)| !path.is_empty()) {
            let hue = i32::from(shade > 0);
            let share = 100 * shade.abs() / SHADES;
            marks += &format!(
                "<path style=\"stroke:color-mix(in oklab, var(--c{hue}) {share}%, var(--paper))\" d=\"{path}\"/>\n"
            );
        }
        let bar = format!("<div class=\"bar\">-{0}<i class=\"shades\"></i>+{0}</div>", number(largest));
        frame.draw([&self.names[0], &self.names[1]], false, &(marks + "</g>")) + &bar
    }
}
