//! A stored response, and its record: a CRC-32 of the rest, a byte that says whether the rest is
//! deflated, the head in postcard's format, and the body.

use std::{
    io::{Read, Write},
    time::SystemTime,
};

use bytes::Bytes;
use flate2::{Compression, Crc, bufread::DeflateDecoder, write::DeflateEncoder};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};
use url::Url;

use super::identity::Digest;

#[derive(Clone)]
pub(super) struct Entry {
    /// Unix time.
    pub(super) stored: f64,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    /// Where it came from, if that is not the request's URL.
    pub(super) url: Option<Url>,
    pub(super) public: bool,
    pub(super) variant: Digest,
}

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    stored: f64,
    status: u16,
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a [u8])>,
    url: Option<&'a str>,
    public: bool,
    variant: Digest,
}

pub(super) fn unix(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub(super) fn now() -> f64 {
    unix(SystemTime::now())
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

impl Entry {
    pub(super) fn encode(&self, deflate: bool) -> Bytes {
        let head = Head {
            stored: self.stored,
            status: self.status.as_u16(),
            headers: self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect(),
            url: self.url.as_ref().map(Url::as_str),
            public: self.public,
            variant: self.variant,
        };
        let head = postcard::to_stdvec(&head).expect("postcard writes any list of known length");
        let start = [0, 0, 0, 0, u8::from(deflate)];
        let mut record = if deflate {
            let mut encoder = DeflateEncoder::new(start.to_vec(), Compression::new(3));
            let written = encoder.write_all(&head).and_then(|()| encoder.write_all(&self.body));
            written.and_then(|()| encoder.finish()).expect("writing to memory does not fail")
        } else {
            [&start[..], &head, &self.body].concat()
        };
        let sum = checksum(&record[4..]);
        record[..4].copy_from_slice(&sum);
        record.into()
    }

    /// `None` if the record is torn or altered.
    pub(super) fn decode(record: Bytes) -> Option<Self> {
        let (_, rest) = record.split_first_chunk().filter(|(sum, rest)| **sum == checksum(rest))?;
        let plain = match rest.split_first()? {
            (0, plain) => record.slice_ref(plain),
            (_, deflated) => {
                let mut plain = Vec::new();
                DeflateDecoder::new(deflated).read_to_end(&mut plain).ok()?;
                plain.into()
            }
        };
        let (head, body) = postcard::take_from_bytes::<Head<'_>>(&plain).ok()?;
        let mut headers = HeaderMap::try_with_capacity(head.headers.len()).ok()?;
        for (name, value) in head.headers {
            let value = HeaderValue::from_maybe_shared(plain.slice_ref(value)).ok()?;
            headers.try_append(HeaderName::try_from(name).ok()?, value).ok()?;
        }
        Some(Self {
            stored: head.stored,
            status: StatusCode::from_u16(head.status).ok()?,
            headers,
            body: plain.slice_ref(body),
            url: head.url.map(Url::parse).transpose().ok()?,
            public: head.public,
            variant: head.variant,
        })
    }

    /// Makes a request conditional on this entry.
    pub(super) fn add_validators(&self, request: &mut HeaderMap) {
        for (validator, condition) in
            [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)]
        {
            // The caller's own would get a 304 that says nothing about this entry.
            request.remove(&condition);
            request.extend(self.headers.get(validator).map(|value| (condition, value.clone())));
        }
    }

    /// Takes the headers of a 304, except those that describe a body (RFC 9111, section 3.2).
    pub(super) fn freshen(&mut self, newer: &HeaderMap) {
        let of_body = [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
        let taken = || newer.iter().filter(|(name, _)| !of_body.contains(name));
        for name in taken().map(|(name, _)| name).chain(&[header::AGE, header::DATE, header::SET_COOKIE]) {
            self.headers.remove(name);
        }
        for (name, value) in taken() {
            // Two responses together can have more headers than a map holds.
            let _ = self.headers.try_append(name, value.clone());
        }
        self.stored = now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_cut_or_altered_anywhere_is_not_read() {
        let entry = Entry {
            stored: 1.5,
            status: StatusCode::OK,
            headers: [(header::ETAG, HeaderValue::from_bytes(b"\xe9").unwrap())].into_iter().collect(),
            body: "a page".into(),
            url: None,
            public: true,
            variant: [7; 32],
        };
        for record in [entry.encode(false), entry.encode(true)] {
            let whole = Entry::decode(record.clone()).unwrap();
            assert_eq!((&whole.headers, &whole.body), (&entry.headers, &entry.body));
            for at in 0..record.len() {
                let mut altered = record.to_vec();
                altered[at] ^= 1;
                assert!(
                    Entry::decode(altered.into()).is_none() && Entry::decode(record.slice(..at)).is_none()
                );
            }
        }
    }
}
