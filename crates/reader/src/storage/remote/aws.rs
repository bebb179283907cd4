//! The region, the endpoint and the credentials for S3. AWS's own library finds them, so they follow the
//! same rules as in its other tools.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use aws_types::service_config::ServiceConfigKey;
use object_store::aws::AwsCredential;

use super::failure::innermost_cause;
use crate::error::Problem;

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);

/// Reads the environment and the profile. `certificates` are trusted besides the system's.
pub(super) async fn load(certificates: Option<&[u8]>) -> Result<SdkConfig, Problem> {
    let mut trusted = TrustStore::default();
    if let Some(pem) = certificates {
        trusted.add_pem_certificate(pem);
    }
    let tls = TlsContext::builder()
        .with_trust_store(trusted)
        .build()
        .map_err(|error| Problem::Unsupported(error.to_string()))?;
    let client = Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).tls_context(tls.clone()).build()
    });
    // The library's own chain would wait seconds for the instance metadata on machines that have none.
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    Ok(aws_config::defaults(BehaviorVersion::latest()).http_client(client).region(region).load().await)
}

/// The endpoint that is set for S3, or else for all services.
pub(super) fn endpoint(config: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url");
    let own =
        config.service_config().zip(key.build().ok()).and_then(|(services, key)| services.load_config(key));
    own.or(config.endpoint_url().map(Into::into)).filter(|endpoint| !endpoint.is_empty())
}

/// The library's credentials in object_store's form, kept until they are about to expire.
pub(super) struct Credentials {
    provider: SharedCredentialsProvider,
    current: tokio::sync::Mutex<Option<(Arc<AwsCredential>, Option<SystemTime>)>>,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Credentials")
    }
}

impl Credentials {
    pub fn new(config: &SdkConfig) -> Self {
        let provider = config.credentials_provider().expect("the default configuration has a provider");
        Self { provider, current: Default::default() }
    }

    pub async fn get(&self) -> Result<Arc<AwsCredential>, Problem> {
        let mut current = self.current.lock().await;
        if let Some((keys, expiry)) = &*current
            && expiry.is_none_or(|expiry| SystemTime::now() + MARGIN < expiry)
        {
            return Ok(keys.clone());
        }
        let found = self.provider.provide_credentials().await.map_err(describe)?;
        let keys = Arc::new(AwsCredential {
            key_id: found.access_key_id().trim().into(),
            secret_key: found.secret_access_key().trim().into(),
            token: found.session_token().map(|token| token.trim().into()),
        });
        // They go into headers, which a stray line break would end.
        if ![&keys.key_id]
            .into_iter()
            .chain(&keys.token)
            .all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Problem::Unsupported(
                "an AWS key has a space or another character that no key has".into(),
            ));
        }
        *current = Some((keys.clone(), found.expiry()));
        Ok(keys)
    }
}

#[async_trait::async_trait]
impl object_store::CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.get()
            .await
            .map_err(|problem| object_store::Error::Generic { store: "S3", source: problem.into() })
    }
}

fn describe(error: CredentialsError) -> Problem {
    if let CredentialsError::CredentialsNotLoaded(_) = error {
        return Problem::Unsupported("there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket".into());
    }
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let may_pass = matches!(error, CredentialsError::ProviderTimedOut(_))
        || causes.any(|cause| cause.to_string().starts_with("dispatch failure"));
    let kind = if may_pass { ErrorKind::Other } else { ErrorKind::PermissionDenied };
    Problem::Io(io::Error::new(
        kind,
        format!("the AWS credentials could not be had: {}", innermost_cause(&error)),
    ))
}
