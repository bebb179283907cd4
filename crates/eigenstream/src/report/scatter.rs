//! The scores plot, which is a biplot where the features have names.

use std::collections::BTreeMap;

use eigenstream_reader::Naming;

use super::chart::{Frame, leading};
use super::markup::{number, percent, text};
use super::points::{Point, Points};
use crate::model::Model;

/// The style sheet's colours, of which the last is grey.
const COLOURS: usize = 10;
const ARROWS: usize = 8;

enum Palette<'a> {
    /// These labels get a colour each, and any other grey.
    Classes(Vec<&'a str>),
    Ramp([f64; 2]),
}

fn as_number(label: &str) -> Option<f64> {
    label.trim().parse().ok().filter(|value: &f64| value.is_finite())
}

impl<'a> Palette<'a> {
    fn new(points: &'a [Point]) -> Self {
        let mut counts = BTreeMap::<&str, usize>::new();
        for label in points.iter().filter_map(|point| point.label.as_deref()) {
            *counts.entry(label).or_default() += 1;
        }
        let mut labels: Vec<&str> = counts.keys().copied().collect();
        let mut numbers: Vec<f64> =
            points.iter().filter_map(|point| as_number(point.label.as_deref()?)).collect();
        if labels.len() > COLOURS && 10 * numbers.len() > 9 * counts.values().sum::<usize>() {
            // A few extremes would leave all the others one colour.
            numbers.sort_by(f64::total_cmp);
            return Self::Ramp([
                numbers[numbers.len() / 100],
                numbers[numbers.len() - 1 - numbers.len() / 100],
            ]);
        } else if labels.len() > COLOURS
            || (labels.len() == COLOURS && points.iter().any(|point| point.label.is_none()))
        {
            labels.sort_by_key(|label| std::cmp::Reverse(counts[label]));
            labels.truncate(COLOURS - 1);
        }
        labels.sort_by(|a, b| {
            as_number(a).unwrap_or(f64::MAX).total_cmp(&as_number(b).unwrap_or(f64::MAX)).then(a.cmp(b))
        });
        Self::Classes(labels)
    }

    /// The class and any colour of a point.
    fn paint(&self, label: Option<&str>) -> (usize, String) {
        match (self, label.and_then(as_number)) {
            (Self::Classes(labels), _) if labels.is_empty() => (0, String::new()),
            (Self::Classes(labels), _) => {
                (labels.iter().position(|known| Some(*known) == label).unwrap_or(COLOURS - 1), String::new())
            }
            (Self::Ramp([low, high]), Some(value)) => {
                let share = ((value - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
                (0, format!("color:color-mix(in oklab,var(--high) {:.0}%,var(--low))", 100.0 * share))
            }
            (Self::Ramp(_), None) => (COLOURS - 1, String::new()),
        }
    }

    fn legend(&self, points: &[Point]) -> String {
        let entry =
            |class: usize, label: &str| format!("<span><i class=\"c{class}\"></i>{}</span>", text(label, 40));
        let (known, greys) = match self {
            Self::Classes(labels) => (
                labels.iter().enumerate().map(|(class, label)| entry(class, label)).collect(),
                labels.len() < COLOURS,
            ),
            Self::Ramp([low, high]) => {
                (format!("<span>{}<i class=\"ramp\"></i>{}</span>", number(*low), number(*high)), true)
            }
        };
        let has_others =
            greys && points.iter().any(|point| self.paint(point.label.as_deref()).0 == COLOURS - 1);
        if has_others { known + &entry(COLOURS - 1, "other or none") } else { known }
    }
}

/// The range of the ordinary points, with room around them.
fn range(points: &[Point], axis: usize) -> [f64; 2] {
    let is_all_out = points.iter().all(|point| point.is_outlier);
    let values =
        points.iter().filter(|point| is_all_out || !point.is_outlier).map(|point| point.scores[axis]);
    let [low, high] = values.fold([0.0, 0.0], |[low, high], value: f64| [value.min(low), value.max(high)]);
    let room = if high > low { (high - low) / 8.0 } else { 1.0 };
    [low - room, high + room]
}

/// An arrow for each of the features that the two components explain most of.
fn arrows(model: &Model, pair: [usize; 2], frame: &Frame) -> String {
    let reach = |feature: usize| {
        pair.map(|axis| {
            model.component(axis)[feature] * model.explained_variance()[axis] * model.whitening(axis)
        })
    };
    let size = |feature: usize| {
        pair.into_iter()
            .map(|axis| model.component(axis)[feature].powi(2) * model.explained_variance()[axis])
            .sum()
    };
    let features = leading(model.n_features(), ARROWS, size);
    let fullness = |&feature: &usize| {
        (0..2).map(move |axis| {
            reach(feature)[axis] / frame.ranges[axis][usize::from(reach(feature)[axis] > 0.0)]
        })
    };
    let stretch = 0.7 / features.iter().flat_map(fullness).fold(f64::MIN_POSITIVE, f64::max);
    let [x0, y0] = frame.place([0.0; 2]);
    let mut marks = String::new();
    let mut taken = Vec::<[f64; 2]>::new();
    for feature in features.into_iter().filter(|&feature| size(feature) > 0.0) {
        let [x, y] = frame.place(reach(feature).map(|reach| reach * stretch));
        let (anchor, left, down) = if x < x0 { (" end", x - 4.0, y >= y0) } else { ("", x + 4.0, y >= y0) };
        // A name moves outwards until it is clear of the earlier ones.
        let mut line = y + if down { 10.0 } else { -2.0 };
        while taken.iter().any(|other| (other[0] - left).abs() < 130.0 && (other[1] - line).abs() < 13.0) {
            line += if down { 4.0 } else { -4.0 };
        }
        taken.push([left, line]);
        marks += &format!(
            "<path class=\"arrow\" d=\"M{x0:.1} {y0:.1}L{x:.1} {y:.1}\"/><text class=\"name{anchor}\" x=\"{left:.1}\" y=\"{line:.1}\">{}</text>\n",
            text(&model.features().names[feature], 22)
        );
    }
    marks
}

/// The buttons that choose the component on each axis, and the rules by which the plot follows them. It needs no script.
fn choices(count: usize, frame: &Frame) -> String {
    let [[left, bottom], [right, top]] = frame.corners();
    let mut rules = format!(
        ".cloud circle {{ translate: calc((var(--x) - var(--0)) * {}px) calc((var(--y) - var(--1)) * {}px); }}\n",
        right - left,
        top - bottom
    );
    let mut buttons = String::new();
    for (side, (axis, name)) in [("x", "Across"), ("y", "Up")].into_iter().enumerate() {
        buttons += &format!("<div class=\"choice\"><span>{name}</span>");
        for score in 0..count {
            let checked = if score == side { " checked" } else { "" };
            buttons += &format!(
                "<label><input type=\"radio\" name=\"{axis}\" id=\"{axis}{score}\"{checked}>pc{}</label>",
                score + 1
            );
            let chosen = format!(".biplot:has(#{axis}{score}:checked)");
            rules += &format!(
                "{chosen} .{axis}{score} {{ display: inline; }} {chosen} circle {{ --{axis}: var(--{score}); }}\n"
            );
        }
        buttons += "</div>\n";
    }
    format!("<style>\n{rules}</style>\n{buttons}")
}

/// The legend and the plot, in which the reader can choose any two of the leading scores.
pub(super) fn plot(model: &Model, points: &Points, color: Option<&str>) -> String {
    let sample = &points.sample;
    let palette = Palette::new(sample);
    let count = sample[0].scores.len();
    let ranges = Vec::from_iter((0..count).map(|score| range(sample, score)));
    let frame_of = |pair: [usize; 2]| Frame { size: [900.0, 540.0], ranges: pair.map(|score| ranges[score]) };
    let frame = frame_of([0, 1]);
    let has_choice = count > 2;
    let only_for = |class: String, marks: String| format!("<g class=\"chosen {class}\">{marks}</g>\n");

    let shares = model.explained_variance_ratio();
    let label = |score: usize| {
        shares
            .get(score)
            .map_or("Residual, q".into(), |&share| format!("pc{}, {}", score + 1, percent(share)))
    };
    let has_arrows = model.n_components() > 1 && model.features().naming == Naming::Name;
    let arrows_of = |pair| if has_arrows { arrows(model, pair, &frame_of(pair)) } else { String::new() };
    let (mut axes, mut names) = (String::new(), String::new());
    for score in (0..count).filter(|_| has_choice) {
        let own = frame_of([score, score]);
        axes += &only_for(format!("x{score}"), own.axis_along(&label(score), false));
        axes += &only_for(format!("y{score}"), own.axis_up(&label(score), false));
        let with_each =
            (0..count).filter(|&up| up != score).map(|up| only_for(format!("y{up}"), arrows_of([score, up])));
        names += &only_for(format!("x{score}"), with_each.collect());
    }
    if !has_choice {
        axes = frame.axis_along(&label(0), false) + &frame.axis_up(&label(1), false);
        names = arrows_of([0, 1]);
    }

    let is_new =
        |point: &&Point| !sample.iter().any(|other| (other.file, other.place) == (point.file, point.place));
    let radius = if sample.len() > 500 { 2.5 } else { 4.0 };
    let circle = |point: &Point| {
        let [x, y] = frame.place([point.scores[0], point.scores[1]]);
        let (class, colour) = palette.paint(point.label.as_deref());
        let (ring, radius) = if point.is_outlier { (" ring", radius + 1.5) } else { ("", radius) };
        let share = |(score, [low, high]): (usize, &[f64; 2])| {
            format!("--{score}:{:.3};", ((point.scores[score] - low) / (high - low)).clamp(0.0, 1.0))
        };
        let shares = String::from_iter(ranges.iter().enumerate().filter(|_| has_choice).map(share));
        let ids = String::from_iter(point.ids.iter().flatten().map(|id| format!(", {}", text(id, 40))));
        format!(
            "<circle class=\"c{class}{ring}\" style=\"{shares}{colour}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\"><title>{}{ids}</title></circle>\n",
            point.place
        )
    };
    let cloud = String::from_iter(sample.iter().chain(points.worst.iter().filter(is_new)).map(circle));
    let colours = color
        .map_or(String::new(), |column| format!("<b>{}</b>{}", text(column, 60), palette.legend(sample)));
    format!(
        "<div class=\"biplot\">{}<div class=\"legend\">{colours}<span><i class=\"ring\"></i>outlier</span></div>\n{}</div>\n",
        if has_choice { choices(count, &frame) } else { String::new() },
        frame.svg("Scores", &format!("{axes}<g class=\"cloud\">{cloud}</g>\n{names}"))
    )
}
