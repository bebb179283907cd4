//! Axes, and the charts of the model alone.

use std::collections::BTreeSet;

use super::markup::{number, percent, text};
use crate::model::Model;

/// Beyond this many components, bars give way to a line.
const MOST_BARS: usize = 64;
const MOST_VERTICES: usize = 400;
const LOADINGS_SHOWN: usize = 8;

/// A plot area inside its margins, with the values at its edges.
pub(super) struct Frame {
    pub size: [f64; 2],
    pub ranges: [[f64; 2]; 2],
}

impl Frame {
    const LEFT: f64 = 64.0;
    const BOTTOM: f64 = 42.0;
    const PADDING: f64 = 14.0;

    /// The place of a point. One outside the ranges lies on their edge.
    pub fn place(&self, point: [f64; 2]) -> [f64; 2] {
        let [x, y] = [0, 1].map(|axis| {
            ((point[axis] - self.ranges[axis][0]) / (self.ranges[axis][1] - self.ranges[axis][0]))
                .clamp(0.0, 1.0)
        });
        [
            Self::LEFT + x * (self.size[0] - Self::LEFT - Self::PADDING),
            Self::PADDING + (1.0 - y) * (self.size[1] - Self::BOTTOM - Self::PADDING),
        ]
    }

    /// Round values in an axis's range, at least `least` apart.
    fn ticks(&self, axis: usize, least: f64) -> Vec<f64> {
        let [low, high] = self.ranges[axis];
        let unrounded = ((high - low) / 7.0).max(least);
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * 10_f64.powf(unrounded.log10().floor()))
            .into_iter()
            .find(|&step| step >= unrounded)
            .unwrap_or(unrounded);
        (0..10)
            .map(|index| ((low / step).ceil() + f64::from(index)) * step)
            .filter(|&tick| tick <= high + step * 1e-9)
            .collect()
    }

    /// The chart, with its grid and labels under `marks`. A `counted` one has whole numbers along it
    /// and shares up it.
    pub fn draw(&self, [along, up]: [&str; 2], counted: bool, marks: &str) -> String {
        self.svg(
            &format!("{up} by {along}"),
            &(self.axis_along(along, counted) + &self.axis_up(up, counted) + marks),
        )
    }

    pub fn svg(&self, label: &str, content: &str) -> String {
        let [width, height] = self.size;
        format!(
            "<svg viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"{label}\">\n{content}</svg>\n"
        )
    }

    /// The places of its lower left and its upper right corner.
    pub fn corners(&self) -> [[f64; 2]; 2] {
        [0, 1].map(|end| self.place(self.ranges.map(|range| range[end])))
    }

    pub fn axis_along(&self, label: &str, counted: bool) -> String {
        let [[left, right], [bottom, _]] = self.ranges;
        let [[x0, y0], [x1, y1]] = self.corners();
        let mut svg = String::new();
        for tick in self.ticks(0, f64::from(counted)) {
            let x = self.place([tick, bottom])[0];
            svg += &format!(
                "<text class=\"middle\" x=\"{x:.1}\" y=\"{}\">{}</text>",
                y0 + 16.0,
                tick_label(tick, right - left)
            );
            svg += &format!(
                "<path class=\"grid\" d=\"M{x:.1} {y0}V{}\"/>\n",
                if counted { y0 + 4.0 } else { y1 }
            );
        }
        svg + &format!(
            "<text class=\"middle\" x=\"{}\" y=\"{}\">{label}</text>",
            (x0 + x1) / 2.0,
            self.size[1] - 6.0
        )
    }

    pub fn axis_up(&self, label: &str, is_share: bool) -> String {
        let [[x0, y0], [x1, y1]] = self.corners();
        let mut svg = String::new();
        for tick in self.ticks(1, 0.0) {
            let y = self.place([self.ranges[0][0], tick])[1];
            let label = if is_share { number(100.0 * tick) + "%" } else { number(tick) };
            svg += &format!(
                "<text class=\"end\" x=\"{}\" y=\"{:.1}\">{label}</text><path class=\"grid\" d=\"M{x0} {y:.1}H{x1}\"/>\n",
                x0 - 6.0,
                y + 4.0
            );
        }
        svg + &format!(
            "<text class=\"middle\" transform=\"translate(12 {}) rotate(-90)\">{label}</text>\n",
            (y0 + y1) / 2.0
        )
    }

    /// A chart of the line through some `points`. Of very many, each stretch keeps its lowest and its highest.
    pub fn line(labels: [&str; 2], mut points: Vec<[f64; 2]>) -> String {
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let range = |axis: usize| {
            let [low, high] = [f64::min, f64::max]
                .map(|pick| points.iter().map(|point| point[axis]).reduce(pick).unwrap_or(0.0));
            if low < high { [low, high] } else { [low - 1.0, high + 1.0] }
        };
        let frame = Self { size: [440.0, 220.0], ranges: [range(0), range(1)] };
        let mut vertices = String::new();
        for stretch in points.chunks(points.len().div_ceil(MOST_VERTICES).max(1)) {
            let by_height = |&a: &usize, &b: &usize| stretch[a][1].total_cmp(&stretch[b][1]);
            let ends = BTreeSet::from_iter(
                (0..stretch.len()).min_by(by_height).into_iter().chain((0..stretch.len()).max_by(by_height)),
            );
            vertices.extend(
                ends.into_iter().map(|end| frame.place(stretch[end])).map(|[x, y]| format!("{x:.1},{y:.1} ")),
            );
        }
        frame.draw(labels, false, &format!("<polyline class=\"curve thin c0\" points=\"{vertices}\"/>\n"))
    }

    /// A line through a value for each component.
    fn curve(&self, values: &[f64]) -> String {
        let step = values.len().div_ceil(MOST_VERTICES);
        // The first components fall the fastest, so none of those is skipped.
        let shown = (0..values.len())
            .filter(|index| *index < MOST_BARS || index % step == 0 || index + 1 == values.len());
        let vertices: String = shown
            .map(|index| self.place([index as f64 + 1.0, values[index]]))
            .map(|[x, y]| format!("{x:.1},{y:.1} "))
            .collect();
        format!("<polyline class=\"curve c0\" points=\"{vertices}\"/>\n")
    }
}

/// A `tick` of an axis that spans this much. Years on a short one need more than the usual digits.
fn tick_label(tick: f64, span: f64) -> String {
    if tick.abs() > 50.0 * span {
        format!("{tick:.9e}").parse::<f64>().unwrap_or(tick).to_string()
    } else {
        number(tick)
    }
}

pub(super) fn running_shares(model: &Model) -> Vec<f64> {
    let mut shares = model.explained_variance_ratio();
    for index in 1..shares.len() {
        shares[index] += shares[index - 1];
    }
    shares
}

/// Each component's share with its sampling error and the noise's edge, and the running sum of the shares.
pub(super) fn scree(model: &Model) -> String {
    let shares = model.explained_variance_ratio();
    let sums = running_shares(model);
    let frame =
        |top: f64| Frame { size: [440.0, 270.0], ranges: [[0.4, shares.len() as f64 + 0.6], [0.0, top]] };
    let share_of = |variance: f64| if variance > 0.0 { variance / model.total_variance() } else { 0.0 };
    let errors = Vec::from_iter(model.standard_error().into_iter().map(share_of));
    let each = frame(if shares[0] > 0.0 { 1.05 * (shares[0] + errors[0]) } else { 1.0 });
    let running = frame(1.0);
    let mut bars = String::new();
    let mut dots = running.curve(&sums);
    for (number, (&share, &sum)) in (1..).zip(shares.iter().zip(&sums)).filter(|_| shares.len() <= MOST_BARS)
    {
        let middle = f64::from(number);
        let [left, top] = each.place([middle - 0.4, share]);
        let [right, base] = each.place([middle + 0.4, 0.0]);
        let [x, y] = running.place([middle, sum]);
        bars += &format!(
            "<rect class=\"c0\" x=\"{left:.1}\" y=\"{top:.1}\" width=\"{:.1}\" height=\"{:.1}\"><title>pc{number}: {}</title></rect>\n",
            right - left,
            base - top,
            percent(share)
        );
        let error = errors[number as usize - 1];
        let [low, high] = [share - error, share + error].map(|end| each.place([middle, end])[1]);
        bars += &format!(
            "<path class=\"error\" d=\"M{x:.1} {low:.1}V{high:.1}\"><title>Standard error: {}</title></path>\n",
            percent(error)
        );
        dots += &format!(
            "<circle class=\"c0\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"2.5\"><title>{number}: {}</title></circle>\n",
            percent(sum)
        );
    }
    let mut bars = if bars.is_empty() { each.curve(&shares) } else { bars };
    let edge = share_of(model.noise_edge());
    if edge > 0.0 {
        let [[left, _], [right, top]] = each.corners();
        let y = each.place([1.0, edge])[1];
        bars += &format!(
            "<path class=\"edge\" d=\"M{left} {y:.1}H{right}M{right} {}h-24\"/><text class=\"name end\" x=\"{}\" y=\"{}\">edge of the noise</text>\n",
            top + 12.0,
            right - 30.0,
            top + 16.0
        );
    }
    each.draw(["Component", "Share of the variance"], true, &bars)
        + &running.draw(["Components kept", "Cumulative share"], true, &dots)
}

/// The `count` features that are largest by `size`, the largest first.
pub(super) fn leading(width: usize, count: usize, size: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut features: Vec<usize> = (0..width).collect();
    features.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
    features.truncate(count);
    features
}

/// One component's largest loadings by name, and for many features the run of all its loadings.
pub(super) fn loadings(model: &Model, component: usize) -> String {
    let loadings = model.component(component);
    let names = &model.features().names;
    let features = leading(names.len(), LOADINGS_SHOWN, |feature| loadings[feature].abs());
    let largest = loadings[features[0]].abs();
    let mut marks = String::new();
    let mut height = 0.0;
    for feature in features {
        let loading = loadings[feature];
        let symbol =
            model.symbols().map(|symbols| &symbols[feature]).filter(|&symbol| *symbol != names[feature]);
        let name =
            &symbol.map_or_else(|| names[feature].clone(), |symbol| format!("{symbol} {}", names[feature]));
        let length = 42.0 * loading.abs() / largest;
        let (left, colour) = if loading < 0.0 { (194.0 - length, "c1") } else { (194.0, "c0") };
        marks += &format!(
            "<g><title>{}</title><text class=\"name end\" x=\"146\" y=\"{}\">{}</text>",
            text(name, 200),
            height + 13.0,
            text(name, 19)
        );
        marks += &format!(
            "<rect class=\"{colour}\" x=\"{left:.1}\" y=\"{}\" width=\"{length:.1}\" height=\"11\"/>",
            height + 3.0
        );
        marks += &format!(
            "<text class=\"end\" x=\"284\" y=\"{}\">{loading:+.*}</text></g>\n",
            height + 13.0,
            if largest < 0.1 { 3 } else { 2 }
        );
        height += 17.0;
    }
    marks += &format!("<path class=\"grid\" d=\"M194 0V{height}\"/>");
    if names.len() > 4 * LOADINGS_SHOWN {
        let bins = loadings.chunks(loadings.len().div_ceil(284));
        let step = 284.0 / bins.len() as f64;
        let middle = height + 28.0;
        let stroke = |(bin, loadings): (usize, &[f64])| {
            let [low, high] = [f64::min, f64::max]
                .map(|pick| middle - 20.0 * loadings.iter().copied().fold(0.0, pick) / largest);
            format!("M{:.1} {low:.1}V{high:.1}", (bin as f64 + 0.5) * step)
        };
        marks += &format!(
            "<path class=\"curve thin c9\" d=\"{}\"><title>All loadings, in the order of the features</title></path>",
            bins.enumerate().map(stroke).collect::<String>()
        );
        height += 50.0;
    }
    let label = format!("Loadings of pc{}", component + 1);
    panel(
        model,
        component,
        &format!("<svg viewBox=\"0 0 286 {height}\" role=\"img\" aria-label=\"{label}\">\n{marks}</svg>"),
    )
}

/// A `chart` of one component, under its name and share.
pub(super) fn panel(model: &Model, component: usize, chart: &str) -> String {
    let share = percent(model.explained_variance()[component] / model.total_variance());
    format!("<div><h3>pc{}, {share}</h3>{chart}</div>\n", component + 1)
}
