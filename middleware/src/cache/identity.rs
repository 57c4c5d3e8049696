//! Which requests are the same request. Only digests are stored, so no credential reaches the disk.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytes::Buf;
use http::{
    HeaderMap, Request,
    header::{COOKIE, HOST, PROXY_AUTHORIZATION, RANGE, VARY},
};
use sha2::{Digest as _, Sha256};
use url::Url;

use super::Config;
use crate::{Meta, Replay, credentials, urls};

pub(super) type Digest = [u8; 32];

#[derive(Default)]
struct Fields(Sha256);

impl Fields {
    fn add(&mut self, field: impl AsRef<[u8]>) {
        self.0.update((field.as_ref().len() as u64).to_le_bytes());
        self.0.update(field);
    }

    fn add_header(&mut self, headers: &HeaderMap, name: &str) {
        for value in headers.get_all(name) {
            self.add(name);
            self.add(value);
        }
    }

    fn finish(self) -> Digest {
        self.0.finalize().into()
    }
}

/// The key of a request, unless its body is a stream or its response's body goes to a file.
pub(super) fn of<B>(config: &Config, request: &Request<B>, url: &Url, meta: &Meta) -> Option<Digest>
where
    B: Replay + http_body::Body,
{
    let value = |name| meta.get_json(name).filter(|value| !value.is_null());
    if value("body_file").or_else(|| value("ftp_local_filename")).is_some() {
        return None;
    }
    let mut fields = Fields::default();
    fields.add(request.method().as_str());
    fields.add(&*urls::canonical(url));
    let verbatim = value("verbatim_url").is_some_and(|verbatim| verbatim == true);
    fields.add(if verbatim { request.uri().to_string() } else { String::new() });
    fields.add(digest(request.body().replay()?)?);
    for name in ["cookiejar", "ftp_user", "ftp_password"] {
        fields.add(value(name).map(|value| value.to_string()).unwrap_or_default());
    }
    let counts = request.headers().iter().filter(|(name, value)| match **name {
        COOKIE => !config.ignore_cookies,
        HOST | RANGE => true,
        PROXY_AUTHORIZATION => false,
        _ => credentials::is_credential(name, value),
    });
    let mut names: Vec<_> = counts.map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().for_each(|name| fields.add_header(request.headers(), name));
    Some(fields.finish())
}

/// The digest of a body that is all there.
fn digest(body: impl http_body::Body) -> Option<Digest> {
    let (mut body, mut hasher) = (pin!(body), Sha256::new());
    loop {
        match body.as_mut().poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(frame)) => {
                let mut data = frame.ok()?.into_data().ok()?;
                hasher.update(data.copy_to_bytes(data.remaining()));
            }
            Poll::Ready(None) => return Some(hasher.finalize().into()),
            Poll::Pending => return None,
        }
    }
}

/// The names in a response's `Vary`, in lower case.
pub(super) fn vary(response: &HeaderMap) -> impl Iterator<Item = String> {
    let lists = response.get_all(VARY).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase())
}

/// The digest of those headers of a request by which its response varies.
pub(super) fn variant(config: &Config, request: &HeaderMap, response: &HeaderMap) -> Digest {
    let mut fields = Fields::default();
    for name in vary(response).filter(|name| name != "cookie" || !config.ignore_cookies) {
        fields.add_header(request, &name);
    }
    fields.finish()
}

pub(super) fn of_variant(key: &Digest, variant: &Digest) -> Digest {
    Sha256::new().chain_update(key).chain_update(variant).finalize().into()
}
