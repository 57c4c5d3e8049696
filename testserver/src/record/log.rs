//! The recorded requests, oldest first, within a cap.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::request::Peer;
use crate::{Request, net::parse};

const DEFAULT_LIMIT: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;
/// The largest request that is packed.
const SMALL: usize = 4096;

pub(crate) struct Entry {
    pub(crate) request: Request,
    pub(crate) unmatched: bool,
}

/// Most requests are never looked at, so an ordinary one is kept as its bytes alone and parsed again on
/// demand. That takes no allocation of its own.
enum Stored {
    Packed { length: usize, peer: Arc<Peer>, at: Duration },
    Whole(Request),
}

#[derive(Default)]
pub(crate) struct Log {
    stored: VecDeque<(Stored, bool)>,
    /// The bytes of the packed requests, end to end.
    packed: VecDeque<u8>,
    /// Roughly the memory that the others hold.
    whole_bytes: usize,
    limit: Option<usize>,
}

impl Log {
    pub(super) fn push(&mut self, request: &Request, unmatched: bool) {
        let message = request.message();
        let is_ordinary =
            message.version == "HTTP/1.1" && message.problem.is_none() && message.decoded.is_none();
        let stored = if is_ordinary && message.raw.len() <= SMALL {
            self.packed.extend(&message.raw);
            Stored::Packed { length: message.raw.len(), peer: request.peer().clone(), at: request.at() }
        } else {
            self.whole_bytes += weight(request);
            Stored::Whole(request.clone())
        };
        self.stored.push_back((stored, unmatched));
        self.trim();
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        let mut bytes = self.packed.iter().copied();
        self.stored.iter().map(move |(stored, unmatched)| {
            let request = match stored {
                Stored::Whole(request) => request.clone(),
                Stored::Packed { length, peer, at } => {
                    Request::new(parse::again(bytes.by_ref().take(*length).collect()), peer.clone(), *at)
                }
            };
            Entry { request, unmatched: *unmatched }
        })
    }

    pub(super) fn len(&self) -> usize {
        self.stored.len()
    }

    pub(super) fn set_limit(&mut self, limit: usize) {
        self.limit = Some(limit);
        self.trim();
    }

    pub(super) fn clear(&mut self) {
        *self = Self { limit: self.limit, ..Self::default() };
    }

    fn trim(&mut self) {
        while self.len() > self.limit.unwrap_or(DEFAULT_LIMIT)
            || self.packed.len() + self.whole_bytes > MAX_BYTES
        {
            match self.stored.pop_front() {
                Some((Stored::Packed { length, .. }, _)) => drop(self.packed.drain(..length)),
                Some((Stored::Whole(request), _)) => self.whole_bytes -= weight(&request),
                None => break,
            }
        }
    }
}

fn weight(request: &Request) -> usize {
    let message = request.message();
    let decoded = message.decoded.as_ref().map_or(0, Vec::len);
    message.raw.len() + message.target.len() + size_of_val(&message.headers[..]) + decoded
}
