//! Long calls, and their errors as Python's.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use eigenstream::{CancelToken, Error, ErrorKind, Mention, Message, OutputReport, Problem, ReadError};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

const TICK: Duration = Duration::from_millis(50);
/// How long an interrupted job has to tidy up. One inside a decomposition ends by itself later.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a thread of its own, without the GIL, while this one watches for signals.
pub(crate) fn run<T: Send + 'static>(
    py: Python<'_>,
    token: &CancelToken,
    work: impl FnOnce() -> eigenstream::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (send, receive) = channel();
    std::thread::Builder::new().spawn(move || send.send(work()))?;
    py.detach(move || {
        loop {
            match receive.recv_timeout(TICK) {
                Ok(outcome) => return outcome.map_err(exception),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("internal error, please report it"));
                }
                Err(RecvTimeoutError::Timeout) => {
                    Python::attach(|py| py.check_signals()).inspect_err(|_| {
                        token.cancel();
                        let _ = receive.recv_timeout(GRACE);
                    })?
                }
            }
        }
    })
}

/// Some `notes` of a run, with their options as Python's parameters.
pub(crate) fn spelt(notes: Vec<String>) -> Vec<String> {
    notes.into_iter().map(|note| with_parameters(&note.into())).collect()
}

/// The JSON text of a run's `report`, with its notes [`spelt`].
pub(crate) fn report_text(mut report: serde_json::Value) -> String {
    for note in report.get_mut("notes").and_then(|notes| notes.as_array_mut()).into_iter().flatten() {
        if let serde_json::Value::String(text) = note {
            *text = with_parameters(&std::mem::take(text).into());
        }
    }
    report.to_string()
}

/// The same for a transform, with its `batch` and any `fault` of that.
pub(crate) fn output_text(report: &OutputReport) -> String {
    let mut object = serde_json::json!(report);
    object["batch"] = eigenstream_cli::describe_batch(report);
    if let Some(fault) = report.fault() {
        object["fault"] = with_parameters(&fault).into();
    }
    report_text(object)
}

/// The text of a `message`, with its options as Python's parameters.
pub(crate) fn with_parameters(message: &Message) -> String {
    message.spelt(|Mention { name, value }| {
        let name = match name {
            "components" | "variance" => "n_components",
            "output" => "path",
            other => other,
        };
        match value {
            None => name.into(),
            Some(number) if number.parse::<u64>().is_ok() => format!("{name}={number}"),
            Some("false") => format!("{name}=False"),
            Some(text) => format!("{name}={text:?}"),
        }
    })
}

pub(crate) fn exception(error: Error) -> PyErr {
    let message = with_parameters(&error.message());
    match (&error, error.kind()) {
        (Error::Io { source, .. } | Error::Read(ReadError { problem: Problem::Io(source), .. }), _) => {
            std::io::Error::new(source.kind(), message).into()
        }
        (Error::Memory { .. }, _) => PyMemoryError::new_err(message),
        (_, ErrorKind::Transient) => PyOSError::new_err(message),
        (_, ErrorKind::Cancelled) => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}
