//! object_store's errors as ours, sorted into those that may pass and those that will last.
//!
//! Its own text may quote a URL or a server's answer, and those may quote a key. So only the status,
//! S3's code for it, or the innermost cause is kept.

use std::error::Error;
use std::io::{self, ErrorKind};

use object_store::client::HttpError;

use crate::error::Problem;

/// The statuses and S3's codes that AWS's own clients try again.
const PASSING_STATUSES: [u16; 7] = [408, 429, 500, 502, 503, 504, 509];
const PASSING_CODES: [&str; 7] = [
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "InternalError",
    "OperationAborted",
    "ConditionalRequestConflict",
];

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The first reason for `error`, unless that could hold a URL or a server's answer.
pub(super) fn innermost_cause(error: &(dyn Error + 'static)) -> String {
    let cause = causes(error).last().map(ToString::to_string);
    cause.filter(|cause| !cause.contains(['/', '<', '=', '\n'])).unwrap_or("the answer can't be used".into())
}

/// Whether the server sent the whole object in place of a range, as HTTP allows it to.
pub(super) fn ignored_the_range(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotSupported { .. })
        || error.to_string().contains("non-partial response")
}

pub(crate) fn describe(error: object_store::Error) -> Problem {
    let error = match error {
        object_store::Error::Generic { source, .. } if source.is::<Problem>() => {
            return *source.downcast().expect("it was just checked");
        }
        other => other,
    };
    let text = error.to_string();
    let after = |marker: &str| {
        text.split_once(marker)?.1.split(|character: char| !character.is_ascii_alphanumeric()).next()
    };
    let status = after("status code: ").and_then(|status| status.parse::<u16>().ok());
    let code = after("<Code>");
    let shown_code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let may_pass = |status: u16| {
        PASSING_STATUSES.contains(&status) || code.is_some_and(|code| PASSING_CODES.contains(&code))
    };
    let failure = |kind, message: String| Problem::Io(io::Error::new(kind, message));
    match (&error, status) {
        // A range that lay inside the object lies outside it only if the object has shrunk.
        (object_store::Error::Precondition { .. }, _) | (_, Some(412 | 416)) => Problem::Changed,
        (object_store::Error::NotFound { .. }, _) | (_, Some(404)) => {
            failure(ErrorKind::NotFound, format!("there is no such object{shown_code}"))
        }
        (_, Some(status)) if may_pass(status) => {
            failure(ErrorKind::Other, format!("the server keeps answering {status}{shown_code}"))
        }
        (_, Some(401 | 403)) => failure(
            ErrorKind::PermissionDenied,
            format!("access is denied{shown_code}; check the credentials"),
        ),
        (_, Some(status)) => {
            failure(ErrorKind::InvalidInput, format!("the server answers {status}{shown_code}"))
        }
        _ if text.contains("redirect without") => {
            failure(ErrorKind::InvalidInput, "the bucket is in another region; set AWS_REGION".into())
        }
        _ => {
            // A connection may work the next time. An answer that makes no sense will be the same.
            let cause = innermost_cause(&error);
            let broke_off = causes(&error).any(|cause| cause.is::<HttpError>() || cause.is::<io::Error>())
                || code.is_some_and(|code| PASSING_CODES.contains(&code));
            let kind = if broke_off && !cause.contains("certificate") {
                ErrorKind::Other
            } else {
                ErrorKind::InvalidInput
            };
            failure(kind, format!("the request failed: {cause}"))
        }
    }
}
