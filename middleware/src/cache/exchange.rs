//! One request's way through the cache.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use url::Url;

use super::{
    CacheTimestamp, Config, DontCache,
    entry::{self, Entry},
    identity::{self, Digest},
};
use crate::{
    Error, ErrorKind, FullBody, Meta, Replay, RequestExt, ResponseExt, address,
    ext::Arrival,
    future::After,
    meta::{DownloadFlags, Owner, shared::DownloadLatency},
    trip::Trip,
    urls,
};

pub(super) enum Lookup {
    Hit(Response<FullBody>),
    Send(Keep),
}

/// Stores the response for [`Cache`](super::Cache).
#[doc(hidden)]
pub struct Keep(Option<Box<Exchange>>);

impl std::fmt::Debug for Keep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Keep").finish_non_exhaustive()
    }
}

struct Exchange {
    config: Arc<Config>,
    key: Digest,
    url: Arc<Url>,
    meta: Meta,
    /// The request's headers, for `Vary`.
    headers: HeaderMap,
    /// The entry that is being revalidated, also as it is stored.
    stale: Option<(Entry, Bytes)>,
}

pub(super) fn look_up<B>(config: &Arc<Config>, request: &mut Request<B>) -> Result<Lookup, Error>
where
    B: Replay + http_body::Body,
{
    let (url, meta) = (request.url()?, request.meta().share());
    Trip::enter(request, Owner::Cache);
    let source = Trip::of(request).source.clone();
    meta.remove(CacheTimestamp);
    meta.on_rejection(None);
    if meta.get(DontCache)? == Some(true) || !config.takes(&url, request.headers()) {
        tracing::debug!("passing the cache by");
        return Ok(Lookup::Send(Keep(None)));
    }
    source.as_ref().map_or(Ok(()), |source| source.check_scheme(&url))?;
    let Some(key) = identity::of(config, request, &url, &meta) else {
        return miss(config, &meta).map(|()| Lookup::Send(Keep(None)));
    };
    let (config, headers) = (Arc::clone(config), request.headers().clone());
    let mut exchange = Box::new(Exchange { config, key, url, meta, headers, stale: None });
    // Whether a public page may lead to a private address is for the client to judge.
    let guarded = source.is_some_and(|source| source.guards(&exchange.url));
    let found = exchange
        .find()
        .filter(|(entry, _)| !exchange.config.has_expired(entry) && (entry.public || !guarded));
    match found {
        Some((entry, _)) if exchange.config.is_fresh(&entry, request.headers()) => {
            exchange.count("hit");
            if !exchange.config.ignore_missing {
                exchange.on_rejection(None);
            }
            return Ok(Lookup::Hit(exchange.serve(entry)));
        }
        Some(stale) => {
            tracing::debug!("revalidating a stale entry");
            stale.0.add_validators(request.headers_mut());
            exchange.stale = Some(stale);
        }
        None => miss(&exchange.config, &exchange.meta)?,
    }
    Ok(Lookup::Send(Keep(Some(exchange))))
}

fn miss(config: &Config, meta: &Meta) -> Result<(), Error> {
    tracing::debug!("cache miss");
    meta.count(format_args!("httpcache/miss"), 1);
    if !config.ignore_missing {
        return Ok(());
    }
    meta.count(format_args!("httpcache/ignore"), 1);
    Err(Error::new(ErrorKind::CacheMiss, "not in the cache"))
}

impl Exchange {
    fn count(&self, event: &str) {
        tracing::debug!("cache {event}");
        self.meta.count(format_args!("httpcache/{event}"), 1);
    }

    fn read(&self) -> Option<(Entry, Bytes)> {
        let decode = |record: Bytes| Ok((Entry::decode(record.clone()).ok_or("it is damaged")?, record));
        let read = self.config.store.get(&self.key).and_then(|record| record.map(decode).transpose());
        read.unwrap_or_else(|error| {
            self.count("retrieve_error");
            tracing::warn!("the cache entry for {} counts as a miss: {error}", urls::printable(&self.url));
            None
        })
    }

    /// The first variant of a page lies under the plain key, and its `Vary` gives the keys of the others.
    fn find(&mut self) -> Option<(Entry, Bytes)> {
        let first = self.read()?;
        let variant = self.variant(&first.0.headers);
        if variant == first.0.variant {
            return Some(first);
        }
        self.key = identity::of_variant(&self.key, &variant);
        self.read().filter(|(entry, _)| entry.variant == self.variant(&entry.headers))
    }

    fn variant(&self, response: &HeaderMap) -> Digest {
        identity::variant(&self.config, &self.headers, response)
    }

    fn serve(&self, entry: Entry) -> Response<FullBody> {
        self.meta.set(CacheTimestamp, entry.stored);
        let mut response = Response::new(FullBody(entry.body));
        (*response.status_mut(), *response.headers_mut()) = (entry.status, entry.headers);
        let url = entry.url.map_or_else(|| Arc::clone(&self.url), Arc::new);
        response.extensions_mut().insert(Arrival { url, public: entry.public });
        response.extensions_mut().insert(self.meta.share());
        if self.stale.is_none() {
            self.meta.remove(DownloadLatency);
        }
        response
    }

    /// If a retry layer rejects the response, the entry goes back to what it was.
    fn on_rejection(&self, previous: Option<Bytes>) {
        let (store, key) = (Arc::downgrade(&self.config.store), self.key);
        self.meta.on_rejection(Some(Box::new(move |meta| {
            meta.count(format_args!("httpcache/rejected"), 1);
            store.upgrade().inspect(|store| store.put(key, previous));
        })));
    }

    fn store(&self, entry: &Entry) {
        self.count("store");
        self.config.store.put(self.key, Some(entry.encode(self.config.gzip)));
    }

    fn keep(&self, response: &Response<FullBody>) {
        let flagged = response.meta().unwrap_or(&self.meta).contains(DownloadFlags);
        if flagged || !self.config.stores(response.status(), response.headers()) {
            return self.count("uncacheable");
        }
        let arrival = response.extensions().get::<Arrival>();
        let elsewhere = arrival.map(|arrival| &arrival.url).filter(|url| **url != self.url);
        self.store(&Entry {
            stored: entry::now(),
            status: response.status(),
            headers: response.headers().clone(),
            body: response.body().0.clone(),
            url: elsewhere.and_then(|url| urls::printable(url).parse().ok()),
            public: arrival.map_or_else(|| address::looks_public(&self.url), |arrival| arrival.public),
            variant: self.variant(response.headers()),
        });
        self.on_rejection(self.stale.as_ref().map(|(_, record)| record.clone()));
    }

    fn finish(&self, result: Result<Response<FullBody>, Error>) -> Result<Response<FullBody>, Error> {
        let Some((stale, _)) = &self.stale else {
            return result.inspect(|response| {
                self.count("firsthand");
                self.keep(response);
            });
        };
        let (mut entry, stands_in) = (stale.clone(), self.config.may_be_stale(stale));
        match result {
            Ok(response) if response.status() == StatusCode::NOT_MODIFIED => {
                self.count("revalidate");
                entry.freshen(response.headers());
                entry.variant = self.variant(&entry.headers);
                if self.config.stores(entry.status, &entry.headers) {
                    self.store(&entry);
                }
                self.on_rejection(None);
            }
            Ok(response) if stands_in && response.status().is_server_error() => self.count("revalidate"),
            Err(error) if stands_in && error.kind().is_transient() => self.count("errorrecovery"),
            other => {
                return other.inspect(|response| {
                    self.count("invalidate");
                    self.keep(response);
                });
            }
        }
        self.meta.remove(DownloadFlags);
        Ok(self.serve(entry))
    }
}

impl After<FullBody> for Keep {
    type Body = FullBody;

    fn after(self, result: Result<Response<FullBody>, Error>) -> Result<Response<FullBody>, Error> {
        match self.0 {
            Some(exchange) => exchange.finish(result),
            None => result,
        }
    }
}
