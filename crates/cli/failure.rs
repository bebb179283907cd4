//! How a failure is reported: a line for a person, an object for a program, and an exit status.

use std::io::{self, Write};

use eigenstream::{Error, ErrorKind};
use serde_json::{Value, json};

use crate::options::with_flags;
use crate::summary::say;

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const DRIFTED: u8 = 3;
const WORTH_RETRYING: u8 = 75;
const INTERRUPTED: u8 = 130;

pub struct Failure {
    kind: &'static str,
    message: String,
    status: u8,
}

impl Failure {
    pub fn drift(message: String) -> Self {
        Self { kind: "drift", message, status: DRIFTED }
    }

    pub fn internal(cause: &str) -> Self {
        Self {
            kind: "internal",
            message: format!("internal error, please report it: {cause}"),
            status: FAILED,
        }
    }

    /// The complaint of a parser's `error`, without the usage that follows it.
    pub fn usage(error: &clap::Error) -> Self {
        let text = error.to_string();
        let complaint = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Self { kind: "usage", message: Vec::from_iter(complaint.split_whitespace()).join(" "), status: USAGE }
    }

    /// An `error`, without advice to give an option that the command `lacks`.
    pub fn of(error: &Error, lacks: impl Fn(&str) -> bool) -> Self {
        let status = match error.kind() {
            ErrorKind::Lasting => FAILED,
            ErrorKind::Usage => USAGE,
            ErrorKind::Transient => WORTH_RETRYING,
            ErrorKind::Cancelled => INTERRUPTED,
        };
        Self { kind: error.code(), message: with_flags(&error.message().without_advice(lacks)), status }
    }

    /// What stands under the key `error`.
    pub fn to_json(&self) -> Value {
        json!({ "kind": self.kind, "message": self.message })
    }

    /// Prints the object alone. The line and the status still tell of the failure if this fails too.
    pub fn print_json(&self) {
        let _ = writeln!(io::stdout(), "{}", json!({ "error": self.to_json() }));
    }

    /// Prints the line, and the object if it is wanted. Returns the exit status.
    pub fn report(&self, as_json: bool) -> u8 {
        if as_json {
            self.print_json();
        }
        say(&format!("error: {}", self.message));
        self.status
    }
}
