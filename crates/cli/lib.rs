//! The `eigenstream` command: arguments and presentation. The work is the library's. This is a
//! library only so that the Python package can share it.

mod allocator;
mod args;
mod commands;
mod config;
mod failure;
mod gate;
mod help;
mod json;
mod manual;
mod options;
mod outcome;
mod progress;
mod summary;

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use eigenstream::{CancelToken, Error};

pub use crate::allocator::Allocator;
use crate::failure::Failure;
pub use crate::json::{describe, describe_batch};
use crate::outcome::Outcome;
use crate::summary::say;

/// How long a job has to save its checkpoint and stop. One that is inside a decomposition, or
/// waiting for a pipe, can't notice in time.
const GRACE: Duration = Duration::from_millis(700);

static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

/// Runs the command of `arguments`, which start with the program, and returns its exit status. It
/// takes over the process's panic hook and its signals.
pub fn run(arguments: Vec<std::ffi::OsString>) -> u8 {
    // The readers catch a decoder's panic on a damaged file, and report it as such.
    std::panic::set_hook(Box::new(|info| {
        let place = info.location().map(ToString::to_string).unwrap_or_default();
        if let Ok(mut last) = LAST_PANIC.lock() {
            *last = format!("{} ({place})", info.payload_as_str().unwrap_or("unknown"));
        }
    }));
    let mentions_json = arguments.iter().any(|argument| argument == "--json");
    let cli = config::parse(arguments).unwrap_or_else(|error| {
        if mentions_json && error.use_stderr() {
            Failure::usage(&error).print_json();
        }
        error.exit()
    });
    let as_json = cli.global.json;
    let cancel = stop_on_signals(cli.global.json);
    match std::panic::catch_unwind(|| commands::run(&cli, cancel)) {
        Ok(Ok(outcome)) => present(outcome, as_json),
        Ok(Err(error)) => report(&error, as_json, |option| cli.lacks(option)),
        Err(_) => {
            Failure::internal(&LAST_PANIC.lock().map(|last| last.clone()).unwrap_or_default()).report(as_json)
        }
    }
}

fn stop_on_signals(as_json: bool) -> CancelToken {
    let cancel = CancelToken::default();
    let token = cancel.clone();
    let stop = move || {
        token.cancel();
        std::thread::sleep(GRACE);
        eigenstream::discard_unfinished_outputs();
        std::process::exit(report(&Error::Cancelled, as_json, |_| false).into());
    };
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGINT, SIGTERM};
        if let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]) {
            std::thread::spawn(move || signals.forever().next().map(|_| stop()));
        }
    }
    #[cfg(windows)]
    let _ = ctrlc::set_handler(stop);
    cancel
}

fn present(mut outcome: Outcome, as_json: bool) -> u8 {
    for note in outcome.notes.iter().filter(|_| as_json || outcome.stdout_is_taken) {
        say(&format!("note: {note}"));
    }
    if let Some(failure) = &outcome.drift_failure {
        outcome.json.object["error"] = failure.to_json();
    }
    let printed = if outcome.stdout_is_taken { Ok(()) } else { print(&outcome, as_json) };
    // The process is about to end, which frees a million names faster than dropping them does.
    let outcome = std::mem::ManuallyDrop::new(outcome);
    match (printed, &outcome.drift_failure) {
        (_, Some(failure)) => failure.report(false),
        (Err(source), _) => report(&Error::Io { path: "standard output".into(), source }, false, |_| false),
        (Ok(()), None) => 0,
    }
}

fn print(outcome: &Outcome, as_json: bool) -> io::Result<()> {
    let mut stdout = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if as_json {
        serde_json::to_writer(&mut stdout, &outcome.json)?;
        stdout.write_all(b"\n")?;
    } else {
        stdout.write_all(outcome.text.as_bytes())?;
    }
    stdout.flush()
}

fn report(error: &Error, as_json: bool, lacks: impl Fn(&str) -> bool) -> u8 {
    // The reader has what it wanted, as with `| head`.
    if matches!(error, Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    Failure::of(error, lacks).report(as_json)
}
