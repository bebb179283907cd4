//! Progress on standard error: a bar on a terminal, and else a plain line now and then.

use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use eigenstream::{Progress, Stage};
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};

const STEPS: u64 = 1000;
/// A job shorter than this shows nothing.
const QUIET_START: Duration = Duration::from_millis(300);
/// Plain lines start this far apart, and spread out to a minute so that a long log stays short.
const FIRST_LINE: Duration = Duration::from_secs(2);
const LAST_INTERVAL: Duration = Duration::from_secs(60);

/// Clears the bar when it is dropped.
pub struct Display {
    bar: Option<ProgressBar>,
    is_quiet: bool,
}

impl Display {
    pub fn new(is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{prefix:8} [{bar:24}] {wide_msg}")
            .expect("the template is valid")
            .progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(Some(STEPS), ProgressDrawTarget::hidden()).with_style(style);
        Self { bar: (!is_quiet && std::io::stderr().is_terminal()).then_some(bar), is_quiet }
    }

    pub fn hook(&self) -> impl Fn(Progress) + Send + Sync + use<> {
        let bar = self.bar.clone();
        let is_quiet = self.is_quiet;
        let start = Instant::now();
        let clock = Mutex::new((None, start, start + FIRST_LINE));
        move |progress| {
            let (stage, stage_start, next_line) = &mut *clock.lock().unwrap_or_else(PoisonError::into_inner);
            if stage.replace(progress.stage) != Some(progress.stage) {
                *stage_start = Instant::now();
            }
            let (name, message) = describe(progress, stage_start.elapsed());
            match &bar {
                _ if is_quiet || start.elapsed() < QUIET_START => {}
                Some(bar) => {
                    if bar.is_hidden() {
                        bar.set_draw_target(ProgressDrawTarget::stderr());
                    }
                    bar.set_prefix(name);
                    bar.set_position((progress.fraction.unwrap_or(0.0) * STEPS as f64) as u64);
                    bar.set_message(message);
                }
                None if Instant::now() >= *next_line => {
                    crate::summary::say(&format!("{name}: {message}"));
                    *next_line = Instant::now() + start.elapsed().min(LAST_INTERVAL);
                }
                None => {}
            }
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

fn describe(progress: Progress, elapsed: Duration) -> (String, String) {
    let name = match progress.stage {
        Stage::Pass(number) => format!("pass {number}"),
        Stage::Sample => "sampling".into(),
        Stage::Copy => "copying".into(),
        Stage::Write => "writing".into(),
        _ => return ("solving".into(), format!("{} rows", HumanCount(progress.rows))),
    };
    let rate = HumanCount((progress.rows as f64 / elapsed.as_secs_f64().max(1e-3)) as u64);
    // The Gram route goes by columns, and counts no rows.
    let rows = if progress.rows == 0 && progress.fraction > Some(0.0) {
        "by columns".into()
    } else {
        format!("{} rows, {rate} rows/s", HumanCount(progress.rows))
    };
    match progress.fraction.filter(|&fraction| fraction > 1e-6) {
        Some(done) => (
            name,
            format!(
                "{:.0}%, {rows}, {} left",
                100.0 * done,
                HumanDuration(elapsed.mul_f64((1.0 - done) / done))
            ),
        ),
        None => (name, rows),
    }
}
