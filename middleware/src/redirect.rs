//! Follows redirects, and keeps credentials from following them to another origin.
//!
//! Put it above the layers that judge a URL, so that they judge every hop. Any other order is refused.
//!
//! ```
//! # use tower::{ServiceBuilder, ServiceExt};
//! # use tower_crawl_middleware::*;
//! # use tower_crawl_testserver::Reply;
//! use tower_crawl_middleware::redirect::{RedirectLayer, RedirectUrls};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! # let server = tower_crawl_testserver::Server::in_memory();
//! # server.route("/", Reply::redirect(301, "/new"));
//! # server.route("/new", "ok");
//! # let client = Client::builder().connector(server.connector()).build();
//! let stack = ServiceBuilder::new().layer(RedirectLayer::new().max_times(5)).service(client);
//! let response = stack.oneshot(get("http://shop.example/")?).await?;
//! assert_eq!(response.url().unwrap().path(), "/new");
//! assert_eq!(response.meta().unwrap().get(RedirectUrls)?.unwrap(), ["http://shop.example/"]);
//! # Ok(()) }
//! ```

use std::sync::Arc;

use http::{Method, Response, header::LOCATION};
use percent_encoding::{CONTROLS, percent_encode};
use tower::Layer;

pub use crate::follow::{DontRedirect, Reason, RedirectReasons, RedirectTimes, RedirectTtl, RedirectUrls};
use crate::{
    Error, Meta,
    follow::{Attempt, Follow, FollowUp, Head, Hops, Policy},
    key,
    meta::{Owner, shared},
    urls,
};

key!(
    /// The statuses whose `Location` is followed, in place of the layer's list.
    pub RedirectHttpCodes, "redirect_http_codes", Vec<u16>
);

/// Follows up to 20 redirects with status 301, 302, 303, 307 or 308.
#[derive(Clone, Debug)]
pub struct RedirectLayer {
    hops: Hops,
    codes: Arc<[u16]>,
}

/// The service of [`RedirectLayer`].
pub type Redirect<S> = Follow<S, RedirectLayer>;

impl RedirectLayer {
    /// The defaults.
    pub fn new() -> Self {
        Self { hops: Hops::default(), codes: [301, 302, 303, 307, 308].into() }
    }

    /// The most hops in one chain.
    #[must_use]
    pub fn max_times(mut self, hops: u32) -> Self {
        self.hops.max_times = hops;
        self
    }

    /// What each hop adds to the priority, in a crawler. The default is 2.
    #[must_use]
    pub fn priority_adjust(mut self, adjust: i32) -> Self {
        self.hops.priority_adjust = adjust;
        self
    }

    /// The statuses to follow. One that is not a standard redirect is followed with a GET, as 303 is.
    #[must_use]
    pub fn http_codes(mut self, codes: impl IntoIterator<Item = u16>) -> Self {
        self.codes = codes.into_iter().collect();
        self
    }
}

impl Default for RedirectLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for RedirectLayer {
    type Service = Redirect<S>;

    fn layer(&self, inner: S) -> Redirect<S> {
        Follow::new(inner, self.clone())
    }
}

impl<B> Policy<B> for RedirectLayer {
    const OWNER: Owner = Owner::Redirect;

    fn check(&self, meta: &Meta) -> Result<(), Error> {
        meta.get(DontRedirect).and(meta.get(RedirectTtl)).and(meta.get(RedirectHttpCodes)).map(drop)
    }

    #[inline]
    fn judge(
        &self,
        attempt: &mut Attempt,
        result: &mut Result<Response<B>, Error>,
    ) -> Result<Option<FollowUp>, Error> {
        let Some(head) = Head::of(result) else { return Ok(None) };
        let Some(location) = head.headers.get(LOCATION) else { return Ok(None) };
        let (status, meta) = (head.status.as_u16(), attempt.meta());
        let listed = meta
            .get(RedirectHttpCodes)?
            .map_or_else(|| self.codes.contains(&status), |own| own.contains(&status));
        if !listed || shared::handles(meta, head.status)? == Some(true) {
            tracing::debug!(status, listed, "not following Location");
            return Ok(None);
        }
        // Bytes outside ASCII are escaped as they came, whatever their encoding was meant to be.
        let location = percent_encode(location.as_bytes().trim_ascii(), CONTROLS).to_string();
        let to = match urls::join(&*attempt.url()?, &location) {
            Ok(to) => to,
            Err(error) => {
                attempt.meta().count(format_args!("redirect/unusable_location"), 1);
                tracing::debug!(%error, "not following Location");
                return Ok(None);
            }
        };
        let to_get = match status {
            301 | 302 => attempt.method() == Method::POST,
            307 | 308 => false,
            _ => attempt.method() != Method::HEAD,
        };
        self.hops.follow(attempt, head, to, Reason::Status(status), to_get)
    }
}
