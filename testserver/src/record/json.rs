//! The record over HTTP, for tests in other languages.

use std::sync::atomic::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::log::Entry;
use crate::{Reply, Request, lock, shared::Shared};

/// The reply, if this request is about the record.
pub(crate) fn answer(shared: &Shared, request: &Request) -> Option<Reply> {
    Some(match (request.method(), request.path()) {
        ("GET", "/__requests") => {
            Reply::json(lock(&shared.record).log.entries().map(describe).collect::<Value>())
        }
        ("DELETE", "/__requests") => {
            lock(&shared.record).clear();
            Reply::status(204)
        }
        ("GET", "/__summary") => Reply::json(summary(shared)),
        (_, "/__requests") => Reply::status(405).header("Allow", "GET, DELETE"),
        (_, "/__summary") => Reply::status(405).header("Allow", "GET"),
        _ => return None,
    })
}

fn summary(shared: &Shared) -> Value {
    let failures = shared.failures();
    let record = lock(&shared.record);
    json!({
        "requests": record.received,
        "dropped": record.dropped(),
        "unmatched": record.unmatched,
        "in_flight": record.in_flight.now,
        "peak_in_flight": record.in_flight.peak,
        "connections": shared.connections.load(Ordering::Relaxed),
        "failures": failures,
    })
}

fn describe(Entry { request, unmatched }: Entry) -> Value {
    let headers: Vec<_> =
        request.headers().map(|(name, value)| (name, String::from_utf8_lossy(value))).collect();
    let mut entry = json!({
        "method": request.method(),
        "target": request.target(),
        "path": request.path(),
        "url": request.url(),
        "version": request.version(),
        "headers": headers,
        "client": request.client().to_string(),
        "listener": request.listener(),
        "connection": request.connection(),
        "time": request.at().as_secs_f64(),
        "to_proxy": request.is_to_proxy(),
        "unmatched": unmatched,
        "problem": request.problem(),
    });
    for (name, bytes) in [("raw", request.raw()), ("body", request.body())] {
        entry[name] = String::from_utf8_lossy(bytes).into();
        if str::from_utf8(bytes).is_err() {
            entry[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into();
        }
    }
    entry
}
