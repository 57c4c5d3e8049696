//! A reply in a script.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use super::{Scope, Seconds, at_most_one, keyword, read, scope::Headers};
use crate::{Coding, Framing, Reply};

/// The most bytes that a script may have compressed, since that happens as it loads.
const MAX_COMPRESSED: u64 = 4 << 30;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReplySpec {
    status: Option<u16>,
    headers: Headers,
    redirect: Option<String>,

    body: Option<String>,
    html: Option<String>,
    json: Option<Value>,
    base64: Option<String>,
    file: Option<PathBuf>,
    raw: Option<String>,
    raw_base64: Option<String>,
    fault: Option<String>,
    forward: bool,

    repeat: Option<u64>,
    endless: bool,
    compress: Option<String>,
    framing: Option<String>,

    hold: usize,
    delay: Seconds,
    trickle: Option<Trickle>,
    hang_up_after: Option<u64>,
    reset_after: Option<u64>,
    stall_after: Option<u64>,

    close: Option<bool>,
    hang_up_when_idle: Option<Seconds>,
    reset_when_idle: Option<Seconds>,
    hang_up_on_reuse: bool,
    reset_on_reuse: bool,
    without_close_notify: bool,

    pub(super) times: Option<usize>,
    pub(super) rate: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trickle {
    bytes: usize,
    pause: Seconds,
}

impl ReplySpec {
    pub(super) fn build(&self, scope: &Scope<'_>) -> Result<Reply, String> {
        self.check()?;
        let reply = self.with_head(self.content(scope)?, scope)?;
        Ok(self.with_faults(self.with_shape(reply)?).hold(self.hold).delay(self.delay.0))
    }

    fn check(&self) -> Result<(), String> {
        let headless = [
            ("raw", self.raw.is_some()),
            ("raw_base64", self.raw_base64.is_some()),
            ("fault", self.fault.is_some()),
            ("forward", self.forward),
        ];
        let bodies = [
            ("body", self.body.is_some()),
            ("html", self.html.is_some()),
            ("json", self.json.is_some()),
            ("base64", self.base64.is_some()),
            ("file", self.file.is_some()),
        ];
        at_most_one(&[&bodies[..], &headless].concat())?;
        for head in [
            ("status", self.status.is_some()),
            ("headers", !self.headers.is_empty()),
            ("redirect", self.redirect.is_some()),
            ("compress", self.compress.is_some()),
            ("framing", self.framing.is_some()),
        ] {
            at_most_one(&[&headless[..], &[head]].concat())?;
        }
        at_most_one(&[("repeat", self.repeat.is_some()), ("endless", self.endless)])?;
        at_most_one(&[
            ("fault", self.fault.is_some()),
            ("hang_up_after", self.hang_up_after.is_some()),
            ("reset_after", self.reset_after.is_some()),
            ("stall_after", self.stall_after.is_some()),
        ])?;
        at_most_one(&[
            ("close", self.close == Some(true)),
            ("hang_up_when_idle", self.hang_up_when_idle.is_some()),
            ("reset_when_idle", self.reset_when_idle.is_some()),
            ("hang_up_on_reuse", self.hang_up_on_reuse),
            ("reset_on_reuse", self.reset_on_reuse),
        ])
    }

    fn content(&self, scope: &Scope<'_>) -> Result<Reply, String> {
        let decode = |text: &str| {
            let unwrapped: String = text.split_whitespace().collect();
            BASE64_STANDARD.decode(unwrapped).map_err(|error| format!("invalid base64: {error}"))
        };
        Ok(match self {
            Self { body: Some(text), .. } => Reply::text(scope.expand(text)),
            Self { html: Some(text), .. } => Reply::html(scope.expand(text)),
            Self { json: Some(value), .. } => Reply::json(scope.expand(&json_text(value)?)),
            Self { base64: Some(text), .. } => Reply::ok().body(decode(text)?),
            Self { raw: Some(text), .. } => Reply::raw(scope.expand(text)),
            Self { raw_base64: Some(text), .. } => Reply::raw(decode(text)?),
            Self { file: Some(file), .. } => {
                let path = scope.folder.join(file);
                let body = read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                Reply::ok().content_type(crate::sites::folder::content_type(file)).body(body)
            }
            Self { fault: Some(fault), .. } => {
                let faults = [
                    ("hang_up", Reply::hang_up()),
                    ("reset", Reply::reset()),
                    ("stall", Reply::stall()),
                    ("refuse_stream", Reply::refuse_stream()),
                    ("go_away", Reply::go_away()),
                ];
                keyword("fault", fault, &faults)?
            }
            Self { forward: true, .. } => Reply::forward(),
            _ => Reply::ok(),
        })
    }

    fn with_head(&self, mut reply: Reply, scope: &Scope<'_>) -> Result<Reply, String> {
        if let Some(location) = &self.redirect {
            reply = reply.with_status(302).header("Location", scope.expand_all(location)?);
        }
        match self.status {
            Some(status @ 100..1000) => reply = reply.with_status(status),
            Some(status) => {
                return Err(format!("the status {status} does not have three digits; use `raw` to send it"));
            }
            None => {}
        }
        for (name, value) in scope.headers(&self.headers)? {
            let is_type = name.eq_ignore_ascii_case("content-type");
            reply = if is_type { reply.content_type(value) } else { reply.header(name, value) };
        }
        Ok(reply)
    }

    fn with_shape(&self, reply: Reply) -> Result<Reply, String> {
        let mut reply = if self.endless { reply.endless() } else { reply.repeat(self.repeat.unwrap_or(1)) };
        for coding in self.compress.iter().flat_map(|list| list.split(',')) {
            if reply.length().is_some_and(|length| length > MAX_COMPRESSED) {
                return Err(format!("`compress` takes at most {} GiB", MAX_COMPRESSED >> 30));
            }
            let codings = [
                ("gzip", Coding::Gzip),
                ("deflate", Coding::Deflate),
                ("raw_deflate", Coding::RawDeflate),
                ("br", Coding::Brotli),
                ("brotli", Coding::Brotli),
                ("zstd", Coding::Zstd),
            ];
            reply = reply.compress(keyword("compress", coding, &codings)?);
        }
        if let Some(framing) = &self.framing {
            let framings =
                [("length", Framing::Length), ("chunked", Framing::Chunked), ("close", Framing::Close)];
            reply = reply.framing(keyword("framing", framing, &framings)?);
        }
        Ok(self.trickle.iter().fold(reply, |reply, trickle| reply.trickle(trickle.bytes, trickle.pause.0)))
    }

    fn with_faults(&self, reply: Reply) -> Reply {
        let reply = match *self {
            Self { hang_up_after: Some(bytes), .. } => reply.hang_up_after(bytes),
            Self { reset_after: Some(bytes), .. } => reply.reset_after(bytes),
            Self { stall_after: Some(bytes), .. } => reply.stall_after(bytes),
            _ => reply,
        };
        let reply = match *self {
            Self { hang_up_when_idle: Some(idle), .. } => reply.hang_up_when_idle(idle.0),
            Self { reset_when_idle: Some(idle), .. } => reply.reset_when_idle(idle.0),
            Self { hang_up_on_reuse: true, .. } => reply.hang_up_on_reuse(),
            Self { reset_on_reuse: true, .. } => reply.reset_on_reuse(),
            Self { close: Some(true), .. } => reply.close(),
            Self { close: Some(false), .. } => reply.keep_alive(),
            _ => reply,
        };
        if self.without_close_notify { reply.without_close_notify() } else { reply }
    }
}

/// A string is JSON text already, as it is for [`Reply::json`].
fn json_text(value: &Value) -> Result<String, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    // The toml crate hands a date to serde as a table with this key.
    if text.contains("$__toml_private_datetime") {
        return Err("JSON has no dates; put the one in `json` in quotes".to_owned());
    }
    Ok(text)
}
