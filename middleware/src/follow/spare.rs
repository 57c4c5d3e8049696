//! The request as the caller gave it, before the layers beneath added to it.

use http::{Extensions, HeaderName, HeaderValue, Request, Version};

use super::attempt::{Attempt, Target};
use crate::{Meta, Replay, trip::Trip};

/// What the [`Attempt`] does not hold already.
pub(super) struct Spare<B> {
    version: Version,
    /// A list is cheaper to make than a map, and nearly always goes unused.
    headers: Vec<(HeaderName, HeaderValue)>,
    extensions: Option<Box<Kept>>,
    pub(super) body: Option<B>,
}

#[derive(Default)]
struct Kept {
    trip: Trip,
    /// Empty unless there are any but ours, since cloning them copies the keys too.
    others: Extensions,
}

impl Kept {
    fn of(all: &Extensions) -> Box<Self> {
        let trip = all.get::<Trip>();
        let ours = usize::from(trip.is_some()) + usize::from(all.get::<Meta>().is_some());
        let others = if all.len() > ours { all.clone() } else { Extensions::new() };
        Box::new(Self { trip: trip.cloned().unwrap_or_default(), others })
    }
}

impl<B: Replay> Spare<B> {
    #[inline(always)]
    pub(super) fn of(request: &Request<B>) -> Self {
        let mut headers = Vec::with_capacity(request.headers().len());
        for (name, value) in request.headers() {
            headers.push((name.clone(), value.clone()));
        }
        let extensions = (!request.extensions().is_empty()).then(|| Kept::of(request.extensions()));
        Self { version: request.version(), headers, extensions, body: request.body().replay() }
    }

    /// The request of `attempt`, with its live keys.
    #[cold]
    pub(super) fn into_request(self, attempt: &mut Attempt) -> Request<B> {
        let mut request = Request::new(self.body.unwrap_or_default());
        let Kept { trip, others } = *self.extensions.unwrap_or_default();
        *request.uri_mut() = match &attempt.target {
            Target::Uri(uri) => uri.clone(),
            #[cfg(feature = "url")]
            Target::Url(_) => trip.aim.as_ref().map(|aim| aim.uri.clone()).unwrap_or_default(),
        };
        *request.method_mut() = attempt.method.clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.into_iter().collect();
        *request.extensions_mut() = others;
        request.extensions_mut().insert(trip);
        request.extensions_mut().insert(attempt.meta().share());
        request
    }
}
