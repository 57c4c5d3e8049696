//! A request as it was before it was sent, in case its connection turns out to be closed.

use http::{HeaderName, HeaderValue, Method, Request, Version};

use crate::{Body, Replay};

/// Nearly every copy goes unused, so the headers are only written down: cloning a map of them would take
/// several allocations and an atomic count for each value.
pub(super) struct RequestCopy {
    pub(super) method: Method,
    version: Version,
    body: Body,
    /// For each header `name:`, then 1 if it is sensitive or else 0, the value, and a line break.
    headers: Vec<u8>,
}

impl RequestCopy {
    /// `None` if the body cannot be sent twice.
    pub(super) fn of(request: &Request<Body>) -> Option<Self> {
        let (body, mut headers) = (request.body().replay()?, Vec::with_capacity(512));
        for (name, value) in request.headers() {
            headers.extend_from_slice(name.as_ref());
            headers.extend_from_slice(&[b':', value.is_sensitive().into()]);
            headers.extend_from_slice(value.as_bytes());
            headers.push(b'\n');
        }
        Some(Self { method: request.method().clone(), version: request.version(), body, headers })
    }

    #[cold]
    pub(super) fn restore(self) -> Option<Box<Request<Body>>> {
        let mut request = Request::new(self.body);
        (*request.method_mut(), *request.version_mut()) = (self.method, self.version);
        for line in self.headers.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let (name, [_, sensitive, value @ ..]) =
                line.split_at(line.iter().position(|byte| *byte == b':')?)
            else {
                return None;
            };
            let mut value = HeaderValue::from_bytes(value).ok()?;
            value.set_sensitive(*sensitive == 1);
            request.headers_mut().try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
        }
        Some(Box::new(request))
    }
}

#[test]
fn a_copy_has_every_header_as_it_was() {
    let mut secret = HeaderValue::from_static("a: b");
    secret.set_sensitive(true);
    let request = Request::put("/").header("x-a", "").header("x-a", &b"\xE9\t:"[..]).header("cookie", secret);
    let request = request.body(Body::from("tea")).expect("a request");
    let back = RequestCopy::of(&request).and_then(RequestCopy::restore).expect("a copy");
    assert_eq!(
        (back.method(), back.headers(), back.body().bytes()),
        (request.method(), request.headers(), request.body().bytes())
    );
    assert!(back.headers()["cookie"].is_sensitive() && !back.headers()["x-a"].is_sensitive());
}
