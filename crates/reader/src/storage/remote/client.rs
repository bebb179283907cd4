//! URLs as object_store's clients. No secret in one gets into a message.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig};

use super::aws;
use super::chunked::Measuring;
use super::failure::{describe, innermost_cause};
use crate::error::Problem;
use crate::storage::url::Address;

const USUAL_ATTEMPTS: usize = 10;

/// A store that can be written to in parts.
pub(crate) trait Bucket: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Bucket for T {}

impl Address<'_> {
    pub fn key(&self) -> Result<object_store::path::Path, Problem> {
        let key = if let Self::Bucket { key, .. } = self { *key } else { "" };
        object_store::path::Path::parse(key)
            .map_err(|_| Problem::Unsupported("the key has an empty part, a '.' or a '..'".into()))
    }
}

fn retries() -> RetryConfig {
    let attempts = variable("AWS_MAX_ATTEMPTS").and_then(|text| text.parse().ok()).unwrap_or(USUAL_ATTEMPTS);
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() };
    RetryConfig { max_retries: attempts.saturating_sub(1), backoff, ..RetryConfig::default() }
}

fn client_options() -> ClientOptions {
    // A large body may take any time, as long as it keeps coming.
    ClientOptions::new().with_timeout_disabled().with_read_timeout(Duration::from_secs(120))
}

pub(super) fn connect_to_web(url: &str, connector: Measuring) -> Result<Arc<dyn ObjectStore>, Problem> {
    let options = client_options().with_allow_http(url.starts_with("http:"));
    let built = HttpBuilder::new()
        .with_url(url)
        .with_http_connector(connector)
        .with_client_options(options)
        .with_retry(retries())
        .build();
    Ok(Arc::new(built.map_err(|_| Problem::Unsupported("this is not a valid URL".into()))?))
}

/// The client of the `bucket` at a URL. Those of Google and Azure are set up by their variables in the environment.
pub(super) async fn connect_to_bucket(bucket: &str) -> Result<Arc<dyn Bucket>, Problem> {
    let unusable = |variables: &'static str| {
        move |error| {
            Problem::Unsupported(format!(
                "the {variables} variables don't set up a client: {}",
                innermost_cause(&error)
            ))
        }
    };
    // Setting our client options replaces those that a builder has taken from the environment, so they are added again.
    let options = |prefix: &str, endpoint: &str| {
        let own =
            client_options().with_allow_http(variable(endpoint).is_some_and(|url| url.starts_with("http:")));
        let setting = |(name, value): (OsString, OsString)| {
            Some((
                name.to_str()?.strip_prefix(prefix)?.to_ascii_lowercase().parse().ok()?,
                value.into_string().ok()?,
            ))
        };
        std::env::vars_os()
            .filter_map(setting)
            .fold(own, |options, (key, value)| options.with_config(key, value))
    };
    Ok(match bucket.split_once("://").unwrap_or_default() {
        ("gs", name) => {
            let builder = GoogleCloudStorageBuilder::from_env()
                .with_client_options(options("GOOGLE_", "GOOGLE_BASE_URL"));
            Arc::new(
                builder.with_bucket_name(name).with_retry(retries()).build().map_err(unusable("GOOGLE_"))?,
            )
        }
        ("az", name) => {
            let builder = MicrosoftAzureBuilder::from_env()
                .with_client_options(options("AZURE_", "AZURE_STORAGE_ENDPOINT"));
            Arc::new(
                builder
                    .with_container_name(name)
                    .with_retry(retries())
                    .build()
                    .map_err(unusable("AZURE_STORAGE_"))?,
            )
        }
        (_, name) => Arc::new(
            s3_client(name, client_options()).await?.with_retry(retries()).build().map_err(describe)?,
        ),
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| ["true", "1", "yes", "on"].contains(&value.trim().to_ascii_lowercase().as_str()))
}

async fn s3_client(bucket: &str, mut options: ClientOptions) -> Result<AmazonS3Builder, Problem> {
    let no_bundle = || Problem::Unsupported("AWS_CA_BUNDLE names no file of certificates".into());
    let bundle = variable("AWS_CA_BUNDLE").map(std::fs::read).transpose().map_err(|_| no_bundle())?;
    if let Some(pem) = &bundle {
        for certificate in Certificate::from_pem_bundle(pem).map_err(|_| no_bundle())? {
            options = options.with_root_certificate(certificate);
        }
    }
    let config = aws::load(bundle.as_deref()).await?;
    let region = config.region().map(ToString::to_string).unwrap_or_default();
    if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(Problem::Unsupported("the AWS region must be a name such as eu-west-1".into()));
    }
    // Not every store can delete in bulk, and we delete only a few objects.
    let mut builder =
        AmazonS3Builder::new().with_bucket_name(bucket).with_region(region).with_disable_bulk_delete(true);
    let mut is_virtual_hosted = is_set("AWS_VIRTUAL_HOSTED_STYLE_REQUEST");
    if let Some(endpoint) = aws::endpoint(&config) {
        let url;
        (url, is_virtual_hosted) = endpoint_for(bucket, &endpoint, is_virtual_hosted)?;
        options = options.with_allow_http(url.starts_with("http:"));
        builder = builder.with_endpoint(url);
    }
    builder = builder.with_virtual_hosted_style_request(is_virtual_hosted).with_client_options(options);

    let key = variable("AWS_SSE_KMS_KEY_ID");
    // object_store sends a key only together with a kind of encryption.
    let encryption = variable("AWS_SERVER_SIDE_ENCRYPTION").or(key.as_ref().map(|_| "aws:kms".into()));
    if key.is_some() && !encryption.as_ref().is_some_and(|kind| kind.starts_with("aws:kms")) {
        return Err(Problem::Unsupported(
            "AWS_SSE_KMS_KEY_ID needs AWS_SERVER_SIDE_ENCRYPTION to be aws:kms, aws:kms:dsse or unset".into(),
        ));
    }
    let settings = [
        ("aws_server_side_encryption", encryption),
        ("aws_sse_kms_key_id", key),
        ("aws_request_payer", variable("AWS_REQUEST_PAYER")),
    ];
    for (name, value) in settings {
        if let Some(value) = value {
            builder = builder.with_config(name.parse::<AmazonS3ConfigKey>().map_err(describe)?, value);
        }
    }
    if is_set("AWS_SKIP_SIGNATURE") {
        return Ok(builder.with_skip_signature(true));
    }
    // Asking now gives one clear error, in place of one for each request.
    let credentials = aws::Credentials::new(&config);
    credentials.get().await?;
    Ok(builder.with_credentials(Arc::new(credentials)))
}

/// The endpoint as object_store wants it, and whether the bucket is then in its host's name. In the
/// virtual-hosted style object_store takes that for granted, where AWS's tools put it there.
fn endpoint_for(bucket: &str, endpoint: &str, is_virtual_hosted: bool) -> Result<(String, bool), Problem> {
    let invalid = || Problem::Unsupported("the AWS endpoint must be an http:// or https:// URL".into());
    let mut url = ::url::Url::parse(endpoint)
        .ok()
        .filter(|url| url.scheme().starts_with("http") && url.has_host())
        .ok_or_else(invalid)?;
    // An address in numbers has no room for a name.
    let Some(host) = url.domain().filter(|_| is_virtual_hosted).map(String::from) else {
        return Ok((endpoint.into(), false));
    };
    if !host.starts_with(&format!("{bucket}.")) {
        url.set_host(Some(&format!("{bucket}.{host}"))).map_err(|_| invalid())?;
    }
    Ok((url.as_str().trim_end_matches('/').into(), true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bucket_is_named_once_in_either_style() {
        for (endpoint, is_virtual_hosted, expected) in [
            ("https://store.example", true, ("https://lake.store.example", true)),
            ("https://lake.store.example:9000/", true, ("https://lake.store.example:9000", true)),
            ("https://store.example", false, ("https://store.example", false)),
            ("http://127.0.0.1:9000", true, ("http://127.0.0.1:9000", false)),
        ] {
            let (url, in_host) = endpoint_for("lake", endpoint, is_virtual_hosted).unwrap();
            assert_eq!((url.as_str(), in_host), expected);
        }
    }
}
