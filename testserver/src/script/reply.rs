//! One answer: its content, its timing and how it goes wrong.

use std::time::Duration;

use bytes::Bytes;

use crate::Gate;

/// One answer to a request: well formed, slow or broken.
///
/// Nothing is validated or added, apart from the header that frames the body. So a reply can have a
/// header that is not UTF-8, or a `Content-Length` that lies.
///
/// ```
/// use std::time::Duration;
/// use tower_crawl_testserver::Reply;
///
/// let busy = Reply::status(429).header("Retry-After", "3");
/// let slow = Reply::html("<h1>Hello</h1>").trickle(1, Duration::from_millis(100));
/// let cut = Reply::text("0123456789").hang_up_after(4);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    pub(crate) action: Action,
    pub(crate) status: u16,
    pub(crate) headers: Vec<(Bytes, Bytes)>,
    pub(crate) body: Bytes,
    /// How many copies of `body` are sent; `None` is without end.
    pub(crate) copies: Option<u64>,
    pub(crate) framing: Framing,
    pub(crate) trickle: Option<(usize, Duration)>,
    pub(crate) cut: Option<(u64, Fault)>,
    pub(crate) hold: usize,
    pub(crate) gate: Option<Gate>,
    pub(crate) delay: Duration,
    pub(crate) after: After,
    pub(crate) close_notify: bool,
    #[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
    pub(crate) codings: Vec<crate::Coding>,
}

/// How an HTTP/1 client learns where the body ends.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Framing {
    /// A `Content-Length` header. An endless body is chunked instead.
    #[default]
    Length,
    /// `Transfer-Encoding: chunked`. Over HTTP/2, no declared length.
    Chunked,
    /// The connection closes. Over HTTP/2, no declared length.
    Close,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Action {
    Respond,
    Raw,
    Fail(Fault),
    RefuseStream,
    GoAway,
    Forward,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Fault {
    HangUp,
    Reset,
    Stall,
}

/// What becomes of the connection once the reply is out.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum After {
    KeepAlive,
    Close,
    WhenIdle(Duration, Fault),
    OnReuse(Fault),
}

/// Ordinary replies.
impl Reply {
    /// An empty reply with this status.
    pub fn status(status: u16) -> Self {
        Self {
            action: Action::Respond,
            status,
            headers: Vec::new(),
            body: Bytes::new(),
            copies: Some(1),
            framing: Framing::Length,
            trickle: None,
            cut: None,
            hold: 0,
            gate: None,
            delay: Duration::ZERO,
            after: After::KeepAlive,
            close_notify: true,
            #[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
            codings: Vec::new(),
        }
    }

    /// An empty 200.
    pub fn ok() -> Self {
        Self::status(200)
    }

    /// A 200 of `text/plain; charset=utf-8`.
    pub fn text(body: impl Into<Vec<u8>>) -> Self {
        Self::ok().content_type("text/plain; charset=utf-8").body(body)
    }

    /// A 200 of `text/html; charset=utf-8`.
    pub fn html(body: impl Into<Vec<u8>>) -> Self {
        Self::ok().content_type("text/html; charset=utf-8").body(body)
    }

    /// A 200 of `application/json`, from JSON text or a `serde_json::Value`.
    pub fn json(body: impl ToString) -> Self {
        Self::ok().content_type("application/json").body(body.to_string())
    }

    /// A redirect. The location is sent byte for byte.
    pub fn redirect(status: u16, location: impl AsRef<[u8]>) -> Self {
        Self::status(status).header("Location", location)
    }

    /// Changes the status.
    pub fn with_status(mut self, status: u16) -> Self {
        self.status = status;
        self
    }

    /// Adds a header, byte for byte, after any others of that name.
    ///
    /// A `Content-Length` or `Transfer-Encoding` given here replaces the automatic one.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((Bytes::copy_from_slice(name.as_ref()), Bytes::copy_from_slice(value.as_ref())));
        self
    }

    /// Sets `Content-Type`, in place of any earlier one.
    pub fn content_type(mut self, value: impl AsRef<[u8]>) -> Self {
        self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(b"content-type"));
        self.header("Content-Type", value)
    }

    /// Sets the body.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        #[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
        let body = self.codings.iter().fold(body, |body, coding| coding.encode(body));
        self.body = body.into();
        self
    }

    /// Edits the bytes of the body as they stand, after any compression: to damage a trailer, say.
    pub fn edit_body(mut self, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut body = Vec::from(self.body);
        edit(&mut body);
        self.body = body.into();
        self
    }

    /// Sends the body this many times over, without holding the copies in memory.
    pub fn repeat(mut self, copies: u64) -> Self {
        self.copies = Some(copies);
        self
    }

    /// Chooses how the end of the body is marked.
    pub fn framing(mut self, framing: Framing) -> Self {
        self.framing = framing;
        self
    }

    /// Short for [`Framing::Chunked`].
    pub fn chunked(self) -> Self {
        self.framing(Framing::Chunked)
    }

    /// At a proxy, passes the request on as usual. It ends a sequence such as "502, then work".
    pub fn forward() -> Self {
        Self::doing(Action::Forward)
    }

    fn doing(action: Action) -> Self {
        Self { action, ..Self::ok() }
    }

    pub(crate) fn has_header(&self, wanted: &str) -> bool {
        self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))
    }
}

/// Timing. A reply first waits for others to be in flight, then for its gate, then for its delay.
impl Reply {
    /// Waits this long before the head.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Waits until this many requests, its own included, are in flight on the server.
    pub fn hold(mut self, in_flight: usize) -> Self {
        self.hold = in_flight;
        self
    }

    /// Waits until the test opens the gate.
    pub fn gate(mut self, gate: &Gate) -> Self {
        self.gate = Some(gate.clone());
        self
    }

    /// Sends the body so many bytes at a time, with a pause between the pieces.
    pub fn trickle(mut self, bytes: usize, pause: Duration) -> Self {
        self.trickle = Some((bytes.max(1), pause));
        self
    }

    /// Repeats the body (or dots, if it is empty) until the client goes away.
    pub fn endless(mut self) -> Self {
        self.copies = None;
        self
    }
}

/// Faults in place of a reply.
impl Reply {
    /// Exactly these bytes, and then the connection closes, unless [`keep_alive`](Self::keep_alive).
    ///
    /// They trickle, repeat and are cut as a body is. Over HTTP/2 the stream is reset with
    /// `HTTP_1_1_REQUIRED` instead.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self::doing(Action::Raw).body(bytes).close()
    }

    /// Closes the connection without a word.
    pub fn hang_up() -> Self {
        Self::doing(Action::Fail(Fault::HangUp))
    }

    /// Resets the connection (TCP RST), or over HTTP/2 the stream (`INTERNAL_ERROR`).
    pub fn reset() -> Self {
        Self::doing(Action::Fail(Fault::Reset))
    }

    /// Never answers.
    pub fn stall() -> Self {
        Self::doing(Action::Fail(Fault::Stall))
    }

    /// Resets an HTTP/2 stream with `REFUSED_STREAM`. Over HTTP/1, hangs up.
    pub fn refuse_stream() -> Self {
        Self::doing(Action::RefuseStream)
    }

    /// Sends an HTTP/2 `GOAWAY` that marks this request, and later ones on its connection, as not
    /// processed. Earlier ones are still answered. Over HTTP/1, hangs up.
    ///
    /// If a later stream has already been answered, this one is refused with `REFUSED_STREAM`.
    pub fn go_away() -> Self {
        Self::doing(Action::GoAway)
    }
}

/// Faults within the body. They count its bytes after compression and without chunk headers.
impl Reply {
    /// Closes the connection after the head and this many bytes of the body.
    pub fn hang_up_after(self, bytes: u64) -> Self {
        Self { cut: Some((bytes, Fault::HangUp)), ..self }
    }

    /// Resets the connection, or the HTTP/2 stream, after the head and this many bytes of the body.
    pub fn reset_after(self, bytes: u64) -> Self {
        Self { cut: Some((bytes, Fault::Reset)), ..self }
    }

    /// Falls silent after the head and this many bytes of the body.
    pub fn stall_after(self, bytes: u64) -> Self {
        Self { cut: Some((bytes, Fault::Stall)), ..self }
    }
}

/// What becomes of the connection afterwards. Apart from `close`, these apply to HTTP/1 only.
impl Reply {
    /// Says `Connection: close`, and closes. Over HTTP/2, starts a graceful `GOAWAY`.
    pub fn close(self) -> Self {
        Self { after: After::Close, ..self }
    }

    /// Leaves the connection open, which is the default for all but [`raw`](Self::raw).
    pub fn keep_alive(self) -> Self {
        Self { after: After::KeepAlive, ..self }
    }

    /// Closes the connection, unannounced, if no request follows within this time.
    pub fn hang_up_when_idle(self, idle: Duration) -> Self {
        Self { after: After::WhenIdle(idle, Fault::HangUp), ..self }
    }

    /// Resets the connection if no request follows within this time.
    pub fn reset_when_idle(self, idle: Duration) -> Self {
        Self { after: After::WhenIdle(idle, Fault::Reset), ..self }
    }

    /// Closes the connection just as the client reuses it. That request is recorded, but not routed.
    pub fn hang_up_on_reuse(self) -> Self {
        Self { after: After::OnReuse(Fault::HangUp), ..self }
    }

    /// Resets the connection just as the client reuses it. That request is recorded, but not routed.
    pub fn reset_on_reuse(self) -> Self {
        Self { after: After::OnReuse(Fault::Reset), ..self }
    }

    /// If this reply closes a TLS connection, leaves out the `close_notify` alert.
    pub fn without_close_notify(self) -> Self {
        Self { close_notify: false, ..self }
    }
}

/// An empty reply with this status.
impl From<u16> for Reply {
    fn from(status: u16) -> Self {
        Self::status(status)
    }
}

/// A 200 with this text.
impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}
