//! URLs as object_store's clients, and its errors as ours. Neither lets a secret into a message.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig};

use super::credentials::{Credentials, Settings, choose};
use crate::error::Problem;

/// Variables that object_store itself understands, and that say nothing of credentials.
const PASSED_ON: [&str; 4] = [
    "AWS_SERVER_SIDE_ENCRYPTION",
    "AWS_SSE_KMS_KEY_ID",
    "AWS_REQUEST_PAYER",
    "AWS_VIRTUAL_HOSTED_STYLE_REQUEST",
];
const USUAL_ATTEMPTS: usize = 10;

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
    let is_bucket = scheme.starts_with("s3");
    // A secret key may hold slashes.
    let has_user =
        rest.split('/').next().is_some_and(|host| host.contains('@') || (is_bucket && host.contains(':')));
    let rest = if has_user { rest.split_once('@').map_or("", |(_, rest)| rest) } else { rest };
    let rest = if is_bucket { rest } else { rest.split(['?', '#']).next().unwrap_or("") };
    format!("{}://{rest}", if is_bucket { "s3" } else { scheme }).into()
}

/// Where a URL leads.
pub(crate) enum Address<'a> {
    Bucket { bucket: &'a str, key: &'a str },
    Web(&'a str),
}

impl<'a> Address<'a> {
    pub fn of(path: &'a Path) -> Result<Self, Problem> {
        match split(path) {
            Some(("s3" | "s3a", rest)) => match rest.split_once('/').unwrap_or((rest, "")) {
                (bucket, key) if !bucket.is_empty() && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) => Ok(Self::Bucket { bucket, key }),
                _ => Err(Problem::Unsupported("expected s3://BUCKET/KEY; credentials go in the environment or a profile".into())),
            },
            Some(("https" | "http", _)) => Ok(Self::Web(path.to_str().unwrap_or_default())),
            _ => Err(Problem::Unsupported("of URLs, only s3:// and https:// are supported; for another store, set AWS_ENDPOINT_URL to its S3 interface".into())),
        }
    }

    pub fn key(&self) -> Result<object_store::path::Path, Problem> {
        let key = if let Self::Bucket { key, .. } = self { *key } else { "" };
        object_store::path::Path::parse(key)
            .map_err(|_| Problem::Unsupported("the key has an empty part, a '.' or a '..'".into()))
    }

    pub fn connect(&self) -> Result<Arc<dyn ObjectStore>, Problem> {
        // A program that has chosen another provider keeps it.
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds minutes sooner")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let variable = |name: &str| std::env::var(name).ok();
        let attempts =
            variable("AWS_MAX_ATTEMPTS").and_then(|text| text.parse().ok()).unwrap_or(USUAL_ATTEMPTS);
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() };
        let retry =
            RetryConfig { max_retries: attempts.saturating_sub(1), backoff, ..RetryConfig::default() };
        let mut options = ClientOptions::new().with_timeout(Duration::from_secs(120));
        let bucket = match self {
            Self::Bucket { bucket, .. } => *bucket,
            Self::Web(url) => {
                let options = options.with_allow_http(url.starts_with("http:"));
                let built =
                    HttpBuilder::new().with_url(*url).with_client_options(options).with_retry(retry).build();
                return Ok(Arc::new(
                    built.map_err(|_| Problem::Unsupported("this is not a valid URL".into()))?,
                ));
            }
        };
        let Settings { credentials, region, endpoint } =
            choose(&variable, &|path| std::fs::read_to_string(path).ok()).map_err(Problem::Unsupported)?;
        if let Some(path) = variable("AWS_CA_BUNDLE") {
            let bundle = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            options = bundle
                .ok_or_else(|| Problem::Unsupported("AWS_CA_BUNDLE names no file of certificates".into()))?
                .into_iter()
                .fold(options, ClientOptions::with_root_certificate);
        }
        let is_web = |endpoint: &String| {
            url::Url::parse(endpoint).is_ok_and(|url| url.scheme().starts_with("http") && url.has_host())
        };
        if !endpoint.iter().all(is_web)
            || !region
                .iter()
                .flat_map(|region| region.bytes())
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(Problem::Unsupported("the AWS endpoint must be an http:// or https:// URL, and the region a name such as eu-west-1".into()));
        }
        let options =
            options.with_allow_http(endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:")));
        let mut builder =
            AmazonS3Builder::new().with_bucket_name(bucket).with_client_options(options).with_retry(retry);
        builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
        builder = endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
        let mut settings: Vec<(&str, String)> =
            PASSED_ON.iter().filter_map(|&name| Some((name, variable(name)?))).collect();
        match credentials {
            Credentials::Anonymous => builder = builder.with_skip_signature(true),
            Credentials::Keys { id, secret, token } => {
                builder = token.into_iter().fold(
                    builder.with_access_key_id(id).with_secret_access_key(secret),
                    AmazonS3Builder::with_token,
                )
            }
            Credentials::Service(variables) => settings.extend(variables),
            Credentials::InstanceRole => {}
        }
        for (name, value) in settings {
            builder = builder.with_config(
                name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>().map_err(describe)?,
                value,
            );
        }
        Ok(Arc::new(builder.build().map_err(describe)?))
    }
}

/// The store's own text may quote a URL or a server's answer, and those may quote a key. So only the
/// status, S3's code for it, or the innermost cause is kept.
pub(super) fn describe(error: object_store::Error) -> Problem {
    let text = error.to_string();
    let after = |marker: &str| {
        Some(
            text.split_once(marker)?
                .1
                .split(|character: char| !character.is_ascii_alphanumeric())
                .next()?
                .to_owned(),
        )
    };
    let code = after("<Code>").map(|code| format!(" ({code})")).unwrap_or_default();
    let failure = |kind, message: String| Problem::Io(io::Error::new(kind, message));
    match (&error, after("status code: ").and_then(|status| status.parse::<u16>().ok())) {
        (object_store::Error::Precondition { .. }, _) | (_, Some(412)) => Problem::Changed,
        (object_store::Error::NotFound { .. }, _) | (_, Some(404)) => {
            failure(ErrorKind::NotFound, format!("there is no such object{code}"))
        }
        (_, Some(401 | 403)) => {
            failure(ErrorKind::PermissionDenied, format!("access is denied{code}; check the credentials"))
        }
        (object_store::Error::NotSupported { .. }, _) => Problem::Unsupported(
            "the server does not answer requests for ranges; download the file, or pipe it in".into(),
        ),
        (_, Some(status @ (408 | 429 | 500..))) => {
            failure(ErrorKind::Other, format!("the server keeps answering {status}{code}"))
        }
        (_, Some(status)) => failure(ErrorKind::InvalidInput, format!("the server answers {status}{code}")),
        _ if text.contains("redirect without") => {
            failure(ErrorKind::InvalidInput, "the bucket is in another region; set AWS_REGION".into())
        }
        _ => {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let cause = causes
                .last()
                .map(ToString::to_string)
                .filter(|cause| !cause.contains(['/', '<', '=', '\n']))
                .unwrap_or("the answer can't be used".into());
            let what = if text.contains("/api/token") || text.contains("meta-data") {
                "there are no AWS credentials, and asking for the machine's role failed"
            } else {
                "the request failed"
            };
            failure(
                if cause.contains("certificate") { ErrorKind::InvalidInput } else { ErrorKind::Other },
                format!("{what}: {cause}"),
            )
        }
    }
}
