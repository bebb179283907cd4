//! The sections of the page, in their order.

use std::collections::HashSet;
use std::path::Path;

use super::chart::Frame;
use super::fields::Layout;
use super::markup::{count, number, percent, table, text};
use super::points::{PANELS, Points, ReportOptions};
use super::{chart, scatter};
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::files::OutputFile;
use crate::model::Model;
use crate::options::Rotate;

const OUTLIERS_LISTED: usize = 10;

const NAMES_LISTED: usize = 12;

impl Model {
    /// Writes the page. With `data`, it also has a plot of the scores and the outliers.
    pub fn write_report(
        &self,
        data: Option<&Dataset>,
        options: &ReportOptions,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        self.write_report_with_ids(data, options, None, path)
    }

    /// The same, with the outliers named by these columns. Without any `ids`, they are the rows' own names, and the first
    /// columns that are no features.
    pub fn write_report_with_ids(
        &self,
        data: Option<&Dataset>,
        options: &ReportOptions,
        ids: Option<&[String]>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        // A random rotation would only blur the picture.
        if self.rotation() == Some(Rotate::Random) {
            return self.unrotated().write_report_with_ids(data, options, ids, path);
        }
        require(data.is_some() || ids.is_none(), "[[ids]] needs the data; give an input too")?;
        require(data.is_some() || options.color.is_none(), "[[color]] needs the data; give an input too")?;
        require(data.is_some() || options.sample.is_none(), "[[sample]] needs the data; give an input too")?;
        self.refuse_own_file(path.as_ref())?;
        data.iter().try_for_each(|data| data.check_output(&path))?;
        // A panel draws each feature, and is text.
        options.runtime.holding("this report", self.memory_bytes() + 400 * self.n_features() as u64)?;
        let output = OutputFile::create(path)?;
        let rows = data
            .map(|data| {
                Ok::<_, Error>(self.rows_section(data, &Points::gather(self, data, options, ids)?, options))
            })
            .transpose()?;
        let layout = Layout::of(self);
        let panel = |component: usize| match &layout {
            Some(layout) => chart::panel(self, component, &layout.draw(self.component(component))),
            None => chart::loadings(self, component),
        };
        let panels: String = (0..self.panels()).map(panel).collect();
        let (caption, class) =
            layout.as_ref().map_or((String::new(), "panels"), |layout| (layout.caption(), "panels pair"));
        let kept = percent(self.explained_variance_ratio().iter().sum());
        let headline = format!(
            "{} components of {} features, with {kept} of the variance of {} rows",
            count(self.n_components() as u64),
            count(self.n_features() as u64),
            count(self.rows())
        );
        let page = [
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
            &format!("<title>Principal components</title>\n<style>\n{}</style>\n", include_str!("style.css")),
            &format!("<h1>Principal components</h1>\n<p>{headline}.</p>\n"),
            &format!(
                "<h2>Variance</h2>\n<p>{} The whisker on a bar is its standard error.</p>\n<div class=\"panels pair\">{}</div>\n",
                self.milestones(),
                chart::scree(self)
            ),
            &format!("<h2>Leading loadings</h2>\n{caption}<div class=\"{class}\">{panels}</div>\n"),
            &rows.unwrap_or_default(),
            &format!("<h2>The run</h2>\n<table>\n{}</table>\n</html>\n", self.facts_rows()),
        ];
        output.finish_with(page.concat().as_bytes())
    }

    fn panels(&self) -> usize {
        self.n_components().min(self.rank()).min(PANELS)
    }

    /// The scores along the coordinate of the rows, if each row has a place of its own on it.
    fn series_section(&self, data: &Dataset, points: &Points) -> Option<String> {
        let places: Vec<f64> = points.sample.iter().map(|point| point.along).collect::<Option<_>>()?;
        let name = text(data.source.row_coordinates().first()?, 40);
        let panel = |component: usize| {
            let line =
                places.iter().zip(&points.sample).map(|(&place, point)| [place, point.scores[component]]);
            chart::panel(self, component, &Frame::line([&name, "Score"], line.collect()))
        };
        let are_distinct =
            HashSet::<u64>::from_iter(places.iter().map(|place| place.to_bits())).len() == places.len();
        are_distinct.then(|| {
            format!(
                "<h2>Scores by {name}</h2>\n<div class=\"panels pair\">{}</div>\n",
                String::from_iter((0..self.panels()).map(panel))
            )
        })
    }

    /// The components that some usual shares take.
    fn milestones(&self) -> String {
        let sums = chart::running_shares(self);
        let needed = |wanted: u32| {
            let last = sums.iter().position(|&sum| sum > f64::from(wanted) / 100.0)?;
            Some(format!("{} for {wanted}%", count(last as u64 + 1)))
        };
        match [50, 80, 90, 95, 99].into_iter().filter_map(needed).collect::<Vec<_>>() {
            reached if reached.is_empty() => "The kept components hold less than half of it.".into(),
            reached => format!("Components needed: {}.", reached.join(", ")),
        }
    }

    fn rows_section(&self, data: &Dataset, points: &Points, options: &ReportOptions) -> String {
        let limits = self.control_limits();
        let plot = scatter::plot(self, points, options.color.as_deref());
        let scored = match data.rows().filter(|&rows| rows > points.scored) {
            Some(rows) => format!("{} rows scored, of {}", count(points.scored), count(rows)),
            None => format!("{} rows", count(points.scored)),
        };
        let drawn = if points.sample.len() as u64 == points.scored {
            format!("All {scored}")
        } else {
            format!("A random {} of the {scored}, and the worst outliers", count(points.sample.len() as u64))
        };
        let listed = points.worst.iter().take(OUTLIERS_LISTED).map(|point| {
            let file = if data.files() > 1 {
                text(&data.source.relative_path(point.file).to_string_lossy(), 120) + ", "
            } else {
                String::new()
            };
            let label = options.color.as_ref().map(|_| text(point.label.as_deref().unwrap_or(""), 60));
            let ids = point.ids.iter().map(|id| text(id.as_deref().unwrap_or(""), 60));
            let figures = [number(point.t2), number(point.q), text(&point.top_feature, 60)];
            [format!("{file}{}", point.place)].into_iter().chain(ids).chain(figures).chain(label).collect()
        });
        let color = options.color.as_deref().map(|column| text(column, 60));
        let ids = Vec::from_iter(points.id_columns.iter().map(|name| text(name, 60)));
        let figures = ["t2", "q", "Feature that adds most"];
        let heads = Vec::from_iter(
            ["Row"].into_iter().chain(ids.iter().map(String::as_str)).chain(figures).chain(color.as_deref()),
        );
        let flagged = format!(
            "{} of the {scored} ({}) exceed the limit of {} on t2, within the components, or of {} on q, outside them. Of Gaussian rows, {} would.",
            count(points.outliers),
            percent(points.outliers as f64 / points.scored as f64),
            number(limits.t2),
            number(limits.q),
            percent(1.0 - limits.confidence)
        );
        let worst = if points.worst.is_empty() { String::new() } else { table(&heads, listed) };
        self.series_section(data, points).unwrap_or_default()
            + &format!(
                "<h2>Scores</h2>\n<p>{drawn}. A point beyond the axes lies on their edge.</p>\n{plot}<h2>Outliers</h2>\n<p>{flagged}</p>\n{worst}"
            )
    }

    fn facts_rows(&self) -> String {
        let list = |names: &mut dyn ExactSizeIterator<Item = String>| {
            let more = names.len().saturating_sub(NAMES_LISTED);
            let shown = names.take(NAMES_LISTED).map(|name| text(&name, 60)).collect::<Vec<_>>().join(", ");
            if more > 0 { format!("{shown} and {} more", count(more as u64)) } else { shown }
        };
        let error = self.worst_relative_error();
        let facts = [
            ("Rows", count(self.rows())),
            (
                "Rows dropped",
                if self.rows_dropped() > 0 { count(self.rows_dropped()) } else { String::new() },
            ),
            ("Rows that did not belong", self.rows_trimmed().map(count).unwrap_or_default()),
            ("Features", list(&mut self.features().names.iter().cloned())),
            ("Ignored columns", list(&mut self.ignored_columns().iter().cloned())),
            ("Constant columns", list(&mut self.constant_columns().iter().cloned())),
            (
                "Missing values",
                list(&mut self.missing_values().iter().map(|(name, cells)| format!("{name} ({cells})"))),
            ),
            ("Preprocessing", self.steps().join(", ")),
            ("Rank", count(self.rank() as u64) + if self.rank_is_partial() { " or more" } else { "" }),
            ("Total variance", number(self.total_variance())),
            ("Method", format!("{}, {} solver", text(self.method(), 20), text(self.solver(), 20))),
            ("Passes", self.passes().to_string()),
            ("Error of a variance", format!("at most about {error:.0e} of itself")),
            ("Page made by", format!("eigenstream {}", env!("CARGO_PKG_VERSION"))),
        ];
        facts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("<tr><th>{name}</th><td>{value}</td></tr>\n"))
            .collect()
    }
}
