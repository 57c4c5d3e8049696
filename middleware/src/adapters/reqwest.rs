//! reqwest, alone or with reqwest-middleware, beneath our layers.

use std::task::{Context, Poll};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header::ACCEPT};
use reqwest::{ClientBuilder, redirect};
use tower::Service;

use super::exchange::exchange;
use crate::{Body, Error, ErrorKind, credentials, error::causes, future::BoxFuture};

/// A reqwest client as the bottom of a stack.
///
/// It is made from a builder, so that it can turn reqwest's redirects off: they would hide each hop from the
/// layers. It also refuses a builder with a credential among its `default_headers`, which reqwest would put
/// back after a redirect had removed it.
#[derive(Clone, Debug)]
pub struct Reqwest(Inner);

#[derive(Clone, Debug)]
enum Inner {
    Plain(reqwest::Client),
    #[cfg(feature = "reqwest-middleware")]
    Wrapped(reqwest_middleware::ClientWithMiddleware),
}

impl Reqwest {
    /// Builds the client.
    ///
    /// # Errors
    /// If reqwest cannot build it, it has a default header that is a credential, or this release of reqwest
    /// does not show its default headers.
    pub fn new(builder: ClientBuilder) -> Result<Self, Error> {
        build(builder).map(|client| Self(Inner::Plain(client)))
    }

    /// As [`new`](Self::new), with the middleware that `wrap` adds. It runs for each attempt and each hop.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    #[cfg(feature = "reqwest-middleware")]
    pub fn with_middleware(
        builder: ClientBuilder,
        wrap: impl FnOnce(reqwest_middleware::ClientBuilder) -> reqwest_middleware::ClientBuilder,
    ) -> Result<Self, Error> {
        Ok(Self(Inner::Wrapped(wrap(reqwest_middleware::ClientBuilder::new(build(builder)?)).build())))
    }

    async fn send(self, request: Request<Body>) -> Result<Response<reqwest::Body>, Error> {
        let request =
            request.map(|body| body.bytes().cloned().map_or_else(|| reqwest::Body::wrap(body), Into::into));
        let request = reqwest::Request::try_from(request).map_err(explain)?;
        let response = match self.0 {
            Inner::Plain(client) => client.execute(request).await.map_err(explain),
            #[cfg(feature = "reqwest-middleware")]
            Inner::Wrapped(client) => client.execute(request).await.map_err(|error| match error {
                reqwest_middleware::Error::Reqwest(error) => explain(error),
                other => Error::wrap(other),
            }),
        };
        response.map(Into::into)
    }
}

fn build(builder: ClientBuilder) -> Result<reqwest::Client, Error> {
    let client = builder.redirect(redirect::Policy::none()).build().map_err(explain)?;
    check_default_headers(&format!("{client:?}")).map(|()| client)
}

/// reqwest can neither list nor clear a client's default headers, and shows them only in `Debug`. So that a
/// change of that output refuses every client rather than passing a credential, it must name the `Accept` that
/// each client has, and a value that we mark sensitive must be recognised.
fn check_default_headers(client: &str) -> Result<(), Error> {
    let headers = client.split_once("default_headers: ").map(|(_, map)| read_debug(map)).unwrap_or_default();
    let probe = read_debug(&format!("{:?}", HeaderMap::from_iter([(ACCEPT, blank(true))])));
    let understood = headers.contains_key(ACCEPT) && probe.values().any(HeaderValue::is_sensitive);
    let message = match headers.iter().find(|(name, value)| credentials::is_credential(name, value)) {
        None if understood => return Ok(()),
        None => "this release of reqwest does not show its default headers, so a credential among them \
                 could reach every host; use an earlier one"
            .to_owned(),
        Some((name, _)) => format!(
            "reqwest would send its default header {name} to every host; give it to DefaultHeadersLayer instead"
        ),
    };
    Err(Error::new(ErrorKind::InvalidRequest, message))
}

/// The names in a `HeaderMap`'s `Debug` output, and which are sensitive. No value can hide a name.
fn read_debug(map: &str) -> HeaderMap {
    let pieces = || map.split("\": ");
    let entries = pieces().zip(pieces().skip(1)).filter_map(|(before, after)| {
        let name: HeaderName = before.rsplit('"').next()?.parse().ok()?;
        Some((name, blank(after.starts_with("Sensitive"))))
    });
    entries.collect()
}

fn blank(sensitive: bool) -> HeaderValue {
    let mut value = HeaderValue::from_static("");
    value.set_sensitive(sensitive);
    value
}

fn explain(error: reqwest::Error) -> Error {
    let kind = classify(&error).unwrap_or(ErrorKind::Other);
    Error::new(kind, "the request failed").caused_by(error.without_url())
}

/// A [`Classifier`](crate::Classifier) for reqwest's errors, for a service of your own around it.
pub fn classify(error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
    Some(match causes(error).find_map(|cause| cause.downcast_ref::<reqwest::Error>())? {
        error if error.is_connect() => ErrorKind::Connect,
        error if error.is_timeout() => ErrorKind::Timeout,
        error if error.is_builder() => ErrorKind::InvalidRequest,
        error if error.is_request() => ErrorKind::ConnectionLost,
        _ => return None,
    })
}

impl<B: Into<Body>> Service<Request<B>> for Reqwest {
    type Response = Response<reqwest::Body>;
    type Error = Error;
    type Future = BoxFuture<Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let client = self.clone();
        Box::pin(exchange(request.map(Into::into), |request| client.send(request)))
    }
}

#[cfg(test)]
mod tests {
    use super::check_default_headers;

    #[test]
    fn debug_output_of_another_shape_refuses_the_client() {
        check_default_headers(r#"Client { default_headers: {"accept": "*/*"} }"#).unwrap();
        for other in [
            "Client { .. }",
            "Client { default_headers: {..} }",
            r#"Client { headers: {"accept": "*/*"} }"#,
            r#"Client { default_headers: [("accept", "*/*")] }"#,
        ] {
            assert!(
                check_default_headers(other).unwrap_err().to_string().contains("does not show"),
                "{other}"
            );
        }
    }
}
