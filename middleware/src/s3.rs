//! Turns `s3://bucket/key` into a signed HTTPS request, and passes the rest on.
//!
//! Put it beneath `RedirectLayer` and above `ProxyLayer`. The response keeps the `s3:` URL. An HTTP
//! response never leads to such a URL.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! use tower_crawl_middleware::s3::S3Layer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/prices/today.csv", "tea,3");
//! # let client = Client::builder().connector(server.connector()).build();
//! let s3 = S3Layer::new().credentials("KEY", "SECRET").endpoint("http://store.example:9000")?;
//! let stack = ServiceBuilder::new().read_body().layer(s3).service(client);
//! assert_eq!(stack.oneshot(get("s3://prices/today.csv")?).await?.body().text(), "tea,3");
//! # Ok(()) }
//! ```

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::SystemTime,
};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4::SigningParams,
};
use http::{
    HeaderValue, Request, Response,
    header::{AUTHORIZATION, HOST},
};
use percent_encoding::{percent_decode_str, percent_encode};
use tower::{Layer, Service};
use url::{Position, Url};

use crate::{
    BoxError, Error, ErrorKind, RequestExt, address,
    ext::Arrival,
    future::{After, Refusable},
    key,
    meta::Owner,
    route::RouteAware,
    trip::{self, Trip},
    urls,
};

key!(
    /// `false` fetches an `s3:` URL over plain HTTP.
    pub IsSecure, "is_secure", bool
);

/// Fetches `s3:` URLs: by default unsigned, from Amazon's `us-east-1`.
///
/// A key and secret in the URL, as in `s3://KEY:SECRET@bucket/key`, come before the layer's own.
#[derive(Clone)]
pub struct S3Layer(Arc<Config>);

#[derive(Clone)]
struct Config {
    key: Option<(String, String)>,
    session_token: Option<String>,
    region: String,
    endpoint: Option<Url>,
}

fn invalid(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}

/// Whether a name can be part of a host name or a path, and change nothing else.
fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_'))
}

impl S3Layer {
    /// The defaults.
    pub fn new() -> Self {
        Self(Arc::new(Config {
            key: None,
            session_token: None,
            region: "us-east-1".to_owned(),
            endpoint: None,
        }))
    }

    /// Signs requests with this key.
    #[must_use]
    pub fn credentials(
        mut self,
        access_key_id: impl Into<String>,
        secret_access_key: impl Into<String>,
    ) -> Self {
        Arc::make_mut(&mut self.0).key = Some((access_key_id.into(), secret_access_key.into()));
        self
    }

    /// The token that goes with temporary [`credentials`](Self::credentials).
    #[must_use]
    pub fn session_token(mut self, token: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).session_token = Some(token.into());
        self
    }

    /// The region of the buckets.
    ///
    /// # Errors
    /// If it is not a name such as `eu-west-1`.
    pub fn region(mut self, region: &str) -> Result<Self, Error> {
        if !is_plain(region) {
            return Err(invalid("an S3 region is a name such as eu-west-1"));
        }
        region.clone_into(&mut Arc::make_mut(&mut self.0).region);
        Ok(self)
    }

    /// Uses a compatible store, with the bucket in the path. It is reached over plain HTTP only if `url` says so.
    ///
    /// # Errors
    /// If it is not an `http` or `https` URL.
    pub fn endpoint(mut self, url: &str) -> Result<Self, Error> {
        let url = Some(urls::parse(url)?).filter(urls::is_http);
        Arc::make_mut(&mut self.0).endpoint =
            Some(url.ok_or_else(|| invalid("an S3 endpoint is an http or https URL"))?);
        Ok(self)
    }
}

impl Config {
    fn prepare<B: http_body::Body>(&self, request: &mut Request<B>) -> Result<Restore, Error> {
        Trip::enter(request, Owner::S3).must_precede(
            Owner::S3,
            &[Owner::Proxy],
            "the proxy would be chosen for the wrong URL",
        )?;
        if request.uri().scheme_str() != Some("s3") {
            return Ok(Restore(None));
        }
        let url = request.url()?;
        Trip::of(request).source.as_ref().map_or(Ok(()), |source| source.check_scheme(&url))?;
        let target = self.locate(&url, trip::read(request, IsSecure)?)?;
        tracing::debug!(%target, "fetching from S3");
        request.set_url(target)?;
        request.headers_mut().remove(HOST);
        let in_url = urls::userinfo(&url).map(|key| (key, None));
        if let Some(((id, secret), token)) =
            in_url.or_else(|| Some((self.key.clone()?, self.session_token.clone())))
        {
            self.sign(request, Credentials::new(id, secret, token, None, "tower-crawl"))
                .map_err(|cause| invalid("the request cannot be signed").caused_by(cause))?;
        }
        Ok(Restore(Some(url)))
    }

    fn locate(&self, url: &Url, secure: Option<bool>) -> Result<Url, Error> {
        let bucket = url.host_str().filter(|bucket| is_plain(bucket) && url.port().is_none());
        let bucket = bucket.ok_or_else(|| invalid("an s3: URL has the form s3://bucket/key"))?;
        // Only such a name is a host that Amazon's certificate covers.
        let is_label = bucket.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        let base = match &self.endpoint {
            Some(endpoint) => {
                format!(
                    "{}/{bucket}",
                    endpoint[Position::BeforeHost..Position::AfterPath].trim_end_matches('/')
                )
            }
            None if is_label => format!("{bucket}.s3.{}.amazonaws.com", self.region),
            None => format!("s3.{}.amazonaws.com/{bucket}", self.region),
        };
        let secure = secure.unwrap_or_else(|| self.endpoint.as_ref().is_none_or(|it| it.scheme() == "https"));
        // The store checks the signature against the key in this one spelling.
        let respell = |part| {
            percent_encode(&percent_decode_str(part).collect::<Vec<_>>(), urls::UNRESERVED).to_string()
        };
        let path = url.path().split('/').map(respell).collect::<Vec<_>>().join("/");
        let (scheme, query) =
            (if secure { "https" } else { "http" }, &url[Position::AfterPath..Position::AfterQuery]);
        urls::parse(&format!("{scheme}://{base}{path}{query}"))
    }

    fn sign<B: http_body::Body>(
        &self,
        request: &mut Request<B>,
        credentials: Credentials,
    ) -> Result<(), BoxError> {
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = credentials.into();
        let params = SigningParams::builder().identity(&identity).region(&self.region).name("s3");
        let params = params.time(SystemTime::now()).settings(settings).build()?.into();
        // Other headers stay unsigned, so that the layers and proxies beneath may change them.
        let amazon = request.headers().iter().filter(|(name, _)| name.as_str().starts_with("x-amz-"));
        let headers: Vec<_> = amazon
            .map(|(name, value)| Ok((name.as_str(), value.to_str()?)))
            .collect::<Result<_, BoxError>>()?;
        let body = if request.body().is_end_stream() {
            SignableBody::empty()
        } else {
            SignableBody::UnsignedPayload
        };
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.uri().to_string(),
            headers.into_iter(),
            body,
        )?;
        for header in sign(signable, &params)?.into_parts().0.into_parts().0 {
            let mut value = HeaderValue::try_from(header.value())?;
            value.set_sensitive(header.sensitive() || AUTHORIZATION == header.name());
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }
}

impl Default for S3Layer {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for S3Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("S3Layer").field("region", &self.0.region).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for S3Layer {
    type Service = S3<S>;

    fn layer(&self, inner: S) -> S3<S> {
        S3 { inner, config: self.clone() }
    }
}

/// The service of [`S3Layer`].
#[derive(Clone, Debug)]
pub struct S3<S> {
    inner: S,
    config: S3Layer,
}

impl<S: RouteAware> RouteAware for S3<S> {}

impl<S, B, R> Service<Request<B>> for S3<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    B: http_body::Body,
{
    type Error = Error;
    type Response = Response<R>;
    type Future = Refusable<S::Future, Restore>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Refusable::call(&mut self.inner, request, |request| self.config.0.prepare(request))
    }
}

/// Gives the response its `s3:` URL back, for [`S3`].
#[doc(hidden)]
pub struct Restore(Option<Arc<Url>>);

impl std::fmt::Debug for Restore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Restore").finish_non_exhaustive()
    }
}

impl<B> After<B> for Restore {
    type Body = B;

    #[inline]
    fn after(self, mut result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
        if let (Some(url), Ok(response)) = (self.0, &mut result) {
            let public = response
                .extensions()
                .get::<Arrival>()
                .map_or_else(|| address::looks_public(&url), |it| it.public);
            response.extensions_mut().insert(Arrival { url, public });
        }
        result
    }
}
