//! Follows `<meta http-equiv="refresh">` as a redirect.

use std::time::Duration;

use http::{Method, Response};
use tower::Layer;

use crate::{
    middleware::{
        Error, FullBody,
        follow::{Attempt, Follow, FollowUp, Head, Hops, Policy, Reason},
        meta::Owner,
        urls,
    },
    page::MetaRefresh,
};

/// Follows a meta refresh of under 100 s, at once and with a GET. It shares its keys, its limit and its
/// care for credentials with `RedirectLayer`. A page that refreshes itself is delivered as it is.
#[derive(Clone, Debug)]
pub struct MetaRefreshLayer {
    hops: Hops,
    max_delay: Duration,
}

impl MetaRefreshLayer {
    /// The defaults.
    pub fn new() -> Self {
        Self { hops: Hops::default(), max_delay: Duration::from_secs(100) }
    }

    /// The limit on hops, and the priority that each adds.
    #[must_use]
    pub fn hops(self, hops: Hops) -> Self {
        Self { hops, ..self }
    }

    /// A refresh that waits this long or longer is not followed.
    #[must_use]
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }
}

impl Default for MetaRefreshLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for MetaRefreshLayer {
    type Service = Follow<S, Self>;

    fn layer(&self, inner: S) -> Follow<S, Self> {
        Follow::new(inner, self.clone())
    }
}

impl Policy<FullBody> for MetaRefreshLayer {
    const OWNER: Owner = Owner::Redirect;

    fn judge(
        &self,
        attempt: &mut Attempt,
        result: &mut Result<Response<FullBody>, Error>,
    ) -> Result<Option<FollowUp>, Error> {
        let (Ok(response), Some(head)) = (&*result, Head::of(result)) else { return Ok(None) };
        let url = attempt.url()?;
        let readable =
            urls::is_http(&url) && attempt.method() != Method::HEAD && !head.status.is_redirection();
        let Some(refresh) =
            readable.then(|| MetaRefresh::find(&url, head.headers, response.body())).flatten()
        else {
            return Ok(None);
        };
        let to = urls::escape(refresh.url);
        if refresh.delay >= self.max_delay || urls::canonical(&to) == urls::canonical(&url) {
            tracing::debug!(delay = ?refresh.delay, "not following the meta refresh");
            return Ok(None);
        }
        self.hops.follow(attempt, head, to, Reason::Other("meta refresh".into()), true)
    }
}
