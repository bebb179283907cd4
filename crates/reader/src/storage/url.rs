//! URLs: where they lead, and how they are shown without their secrets.

use std::path::{Path, PathBuf};

use crate::error::Problem;

const BUCKET_SCHEMES: [&str; 4] = ["s3", "s3a", "gs", "az"];

fn split(path: &Path) -> Option<(&str, &str)> {
    path.to_str()?
        .split_once("://")
        .filter(|(scheme, _)| scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Whether `path` is a URL.
pub fn is_url(path: &Path) -> bool {
    split(path).is_some()
}

/// `path` as it may be shown and stored: a URL loses its user, password and query.
pub fn shown(path: &Path) -> PathBuf {
    let Some((scheme, rest)) = split(path) else { return path.into() };
    let scheme = if scheme.starts_with("s3") { "s3" } else { scheme };
    let is_bucket = BUCKET_SCHEMES.contains(&scheme);
    // A secret key may hold slashes.
    let has_user =
        rest.split('/').next().is_some_and(|host| host.contains('@') || (is_bucket && host.contains(':')));
    let rest = if has_user { rest.split_once('@').map_or("", |(_, rest)| rest) } else { rest };
    let rest = if is_bucket { rest } else { rest.split(['?', '#']).next().unwrap_or("") };
    format!("{scheme}://{rest}").into()
}

/// Where a URL leads.
#[cfg_attr(not(feature = "remote"), expect(dead_code))]
pub(crate) enum Address<'a> {
    /// The `bucket` is its whole URL, such as `s3://lake`.
    Bucket {
        bucket: &'a str,
        key: &'a str,
    },
    Web(&'a str),
}

impl<'a> Address<'a> {
    pub fn of(path: &'a Path) -> Result<Self, Problem> {
        match split(path) {
            Some((scheme, rest)) if BUCKET_SCHEMES.contains(&scheme) => {
let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
return Err(Problem::Unsupported(format!("expected {scheme}://BUCKET/KEY; credentials go in the environment or a profile")));
}
Ok(Self::Bucket { bucket: &path.to_str().unwrap_or_default()[..scheme.len() + 3 + name.len()], key })
}
Some(("https" | "http", _)) => Ok(Self::Web(path.to_str().unwrap_or_default())),
            _ => Err(Problem::Unsupported("of URLs, only s3://, gs://, az:// and https:// are supported; for another store, set AWS_ENDPOINT_URL to its S3 interface".into())),
        }
    }
}
