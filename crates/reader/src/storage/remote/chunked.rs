//! Web servers that answer in chunks, and so state no length. object_store needs one.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use futures_util::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

const LENGTH: &str = "content-length";

/// The connections to one address. A whole body without a length has to be read to its end to learn that, so it is kept.
#[derive(Clone, Debug, Default)]
pub(super) struct Measuring {
    pub body: Arc<OnceLock<std::fs::File>>,
}

#[derive(Debug)]
struct Service(HttpClient, Measuring);

impl HttpConnector for Measuring {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(ReqwestConnector::default().connect(options)?, self.clone())))
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_ranged = request.headers().contains_key("range");
        let (mut head, mut body) = self.0.execute(request).await?.into_parts();
        if head.status.is_success() && !head.headers.contains_key(LENGTH) {
            // The answer for a range is measured by its Content-Range, and is not used at all if it has none.
            let mut len = 0;
            if !is_ranged {
                let unwritten = |error| HttpError::new(HttpErrorKind::Unknown, error);
                let mut file = tempfile::tempfile().map_err(unwritten)?;
                let mut chunks = body.bytes_stream();
                while let Some(chunk) = chunks.try_next().await? {
                    file.write_all(&chunk).map_err(unwritten)?;
                    len += chunk.len();
                }
                self.1.body.get_or_init(|| file);
                body = bytes::Bytes::new().into();
            }
            head.headers.insert(LENGTH, len.into());
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}
