//! The size of each variant's loading along the genome, with the chromosomes side by side.

use eigenstream_reader::Loci;

use super::chart::Frame;
use super::markup::text;

/// Each of this many strokes shows the largest loading of its stretch.
const STROKES: usize = 360;
/// A chromosome gets its name on the axis if the last name is this share of the genome away.
const LABEL_SHARE: f64 = 0.045;

pub(super) struct Genome {
    /// Each variant's stroke, the number of its chromosome, and its position.
    variants: Vec<(usize, usize, i64)>,
    /// Each chromosome's name, and the share of the genome that lies before its middle.
    chromosomes: Vec<(String, f64)>,
}

impl Genome {
    pub fn new(loci: &Loci) -> Self {
        let loci = Vec::from_iter(loci.iter());
        let runs = Vec::from_iter(loci.chunk_by(|a, b| a.0 == b.0));
        let extent = |run: &[(&str, i64)]| {
            let positions = || run.iter().map(|&(_, position)| position as f64);
            let low = positions().fold(f64::INFINITY, f64::min);
            (low, positions().fold(low, f64::max) - low + 1.0)
        };
        let length: f64 = runs.iter().map(|run| extent(run).1).sum();
        let mut genome = Self { variants: Vec::with_capacity(loci.len()), chromosomes: Vec::new() };
        let mut start = 0.0;
        for (number, run) in runs.into_iter().enumerate() {
            let (low, own_length) = extent(run);
            let stroke = |position: i64| {
                (((start + position as f64 - low) / length * STROKES as f64) as usize).min(STROKES - 1)
            };
            genome.variants.extend(run.iter().map(|&(_, position)| (stroke(position), number, position)));
            genome.chromosomes.push((text(run[0].0, 12), (start + own_length / 2.0) / length));
            start += own_length;
        }
        genome
    }

    pub fn draw(&self, loadings: &[f64]) -> String {
        let mut tallest = vec![None::<(f64, usize, i64)>; STROKES];
        for (&(stroke, chromosome, position), loading) in self.variants.iter().zip(loadings) {
            if tallest[stroke].is_none_or(|(size, ..)| loading.abs() > size) {
                tallest[stroke] = Some((loading.abs(), chromosome, position));
            }
        }
        let (top, chromosome, position) =
            tallest.iter().flatten().copied().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        let frame = Frame { size: [440.0, 220.0], ranges: [[0.0, 1.0], [0.0, top.max(f64::MIN_POSITIVE)]] };
        let [[left, base], [right, _]] = frame.corners();
        let mut paths = [String::new(), String::new()];
        for (stroke, (size, chromosome, _)) in
            tallest.into_iter().enumerate().filter_map(|(stroke, tallest)| Some((stroke, tallest?)))
        {
            let [x, y] = frame.place([(stroke as f64 + 0.5) / STROKES as f64, size]);
            paths[chromosome % 2] += &format!("M{x:.1} {base}V{y:.1}");
        }
        let mut marks = frame.axis_up("Size of the loading", false);
        for (colour, path) in paths.iter().enumerate() {
            marks += &format!("<path class=\"genome\" style=\"stroke:var(--c{colour})\" d=\"{path}\"/>\n");
        }
        let label = |x: f64, y: f64, label: &str| {
            format!("<text class=\"middle\" x=\"{x:.1}\" y=\"{y}\">{label}</text>")
        };
        let mut last = -1.0;
        for (name, middle) in &self.chromosomes {
            if middle - last >= LABEL_SHARE {
                marks += &label(frame.place([*middle, 0.0])[0], base + 16.0, name);
                last = *middle;
            }
        }
        let peak = format!("Chromosome; the largest is at {}:{position}", self.chromosomes[chromosome].0);
        marks += &label((left + right) / 2.0, frame.size[1] - 6.0, &peak);
        frame.svg("The loadings along the genome", &marks)
    }
}
