//! A request as bytes. It is plain data: nothing in it selects code to run.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::{
    BoxError, Meta, Request, Url,
    middleware::{retry::RetryTimes, urls},
    request::Extra,
    spider::Visit,
};

/// Encoded with postcard. The visit, the keys and the source are JSON, which describes itself, so a
/// spider can gain a variant or a field between runs.
#[derive(Serialize, Deserialize)]
struct Record<'a> {
    url: &'a str,
    priority: i32,
    dont_filter: bool,
    visit: &'a str,
    meta: &'a str,
    source: &'a str,
    #[serde(borrow)]
    extra: Option<RecordExtra<'a>>,
}

#[derive(Serialize, Deserialize)]
struct RecordExtra<'a> {
    method: &'a str,
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a [u8])>,
    body: &'a [u8],
    verbatim: Option<&'a str>,
}

impl Record<'_> {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        let size = self.url.len() + self.visit.len() + self.meta.len() + self.source.len() + 16;
        Ok(postcard::to_extend(self, Vec::with_capacity(size))?.into())
    }
}

pub(super) fn encode<V: Visit>(request: &Request<V>) -> Result<Bytes, BoxError> {
    let record = Record {
        url: request.url.as_str(),
        priority: request.priority,
        dont_filter: request.dont_filter,
        visit: &serde_json::to_string(&request.visit)?,
        meta: &serde_json::to_string(&request.meta)?,
        source: &serde_json::to_string(&request.source.as_deref())?,
        extra: request.extra.as_ref().map(|extra| RecordExtra {
            method: extra.method.as_str(),
            headers: extra.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect(),
            body: &extra.body,
            verbatim: extra.verbatim.as_deref(),
        }),
    };
    record.to_bytes()
}

pub(super) fn decode<V: Visit>(bytes: &[u8]) -> Result<Request<V>, BoxError> {
    let record: Record<'_> = postcard::from_bytes(bytes)?;
    let extra = record.extra.map(|stored| {
        let mut extra = Box::<Extra>::default();
        extra.method = stored.method.parse()?;
        for (name, value) in stored.headers {
            extra.headers.try_append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value)?)?;
        }
        extra.body = Bytes::copy_from_slice(stored.body);
        extra.verbatim = stored.verbatim.map(str::to_owned);
        Ok::<_, BoxError>(extra)
    });
    let mut request = Request::get(Url::parse(record.url)?, serde_json::from_str(record.visit)?);
    (request.priority, request.dont_filter) = (record.priority, record.dont_filter);
    request.meta = serde_json::from_str(record.meta)?;
    request.source = serde_json::from_str::<Option<_>>(record.source)?.map(Arc::new);
    request.extra = extra.transpose()?;
    Ok(request)
}

/// The same request with all its retries still to come. One that cannot be read stays as it is.
pub(super) fn with_fresh_retries(bytes: &[u8]) -> Bytes {
    let renew = || {
        let record: Record<'_> = postcard::from_bytes(bytes)?;
        let meta: Meta = serde_json::from_str(record.meta)?;
        meta.remove(RetryTimes);
        Record { meta: &serde_json::to_string(&meta)?, ..record }.to_bytes()
    };
    renew().unwrap_or_else(|_| Bytes::copy_from_slice(bytes))
}

/// The request's URL, for a message.
pub(super) fn describe(bytes: &[u8]) -> Cow<'static, str> {
    let url = postcard::take_from_bytes::<&str>(bytes).ok().and_then(|(url, _)| Url::parse(url).ok());
    url.map_or("an unknown URL".into(), |url| urls::printable(&url).to_string().into())
}
