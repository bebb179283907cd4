//! The `eigenstream` command: arguments and presentation. The work is the library's. This is a
//! library only so that the Python package can share it.

mod args;
mod commands;
mod config;
mod json;
mod manual;
mod options;
mod progress;
mod summary;

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use eigenstream::{CancelToken, Error, ErrorKind};

use crate::commands::Outcome;
pub use crate::json::describe;
use crate::summary::say;

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const DRIFTED: u8 = 3;
const WORTH_RETRYING: u8 = 75;
const INTERRUPTED: u8 = 130;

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
    let cli = config::parse(arguments).unwrap_or_else(|error| error.exit());
    let cancel = stop_on_signals();
    match std::panic::catch_unwind(|| commands::run(&cli, cancel)) {
        Ok(Ok(outcome)) => present(&outcome, cli.global.json),
        Ok(Err(error)) => report(&error),
        Err(_) => complain(
            &format!(
                "internal error, please report it: {}",
                LAST_PANIC.lock().map(|last| last.clone()).unwrap_or_default()
            ),
            FAILED,
        ),
    }
}

fn stop_on_signals() -> CancelToken {
    let cancel = CancelToken::default();
    let token = cancel.clone();
    let stop = move || {
        token.cancel();
        std::thread::sleep(GRACE);
        eigenstream::discard_unfinished_outputs();
        std::process::exit(report(&Error::Cancelled).into());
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

fn present(outcome: &Outcome, as_json: bool) -> u8 {
    for note in outcome.notes.iter().filter(|_| as_json || outcome.stdout_is_taken) {
        say(&format!("note: {note}"));
    }
    let text = if as_json { format!("{}\n", outcome.json) } else { outcome.text.clone() };
    let printed = if outcome.stdout_is_taken {
        Ok(())
    } else {
        io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
    };
    match (printed, &outcome.drift_failure) {
        (_, Some(failure)) => complain(failure, DRIFTED),
        (Err(source), _) => report(&Error::Io { path: "standard output".into(), source }),
        (Ok(()), None) => 0,
    }
}

fn report(error: &Error) -> u8 {
    // The reader has what it wanted, as with `| head`.
    if matches!(error, Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    let status = match error.kind() {
        ErrorKind::Lasting => FAILED,
        ErrorKind::Usage => USAGE,
        ErrorKind::Transient => WORTH_RETRYING,
        ErrorKind::Cancelled => INTERRUPTED,
    };
    complain(&options::with_flags(&error.message()), status)
}

fn complain(message: &str, status: u8) -> u8 {
    say(&format!("error: {message}"));
    status
}
