//! Whole sites that answer a route.

pub(crate) mod folder;
#[cfg(feature = "httpbin")]
pub(crate) mod httpbin;
pub(crate) mod shop;

use crate::{Reply, Request};

fn not_found() -> Reply {
    Reply::html("<!doctype html><title>Not found</title><h1>Not found</h1>\n").with_status(404)
}

/// The 405 for a site that can only be read, unless the request reads.
fn unless_reading(request: &Request) -> Option<Reply> {
    (!matches!(request.method(), "GET" | "HEAD")).then(|| Reply::status(405).header("Allow", "GET, HEAD"))
}

/// Escapes text for HTML or XML, in an element or a quoted attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
