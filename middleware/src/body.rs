//! Request and response bodies.

use std::{
    borrow::Cow,
    convert::Infallible,
    fmt,
    ops::Deref,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{
    BodyExt, Empty, Full,
    combinators::{BoxBody, UnsyncBoxBody},
};
use parking_lot::Mutex;

use crate::BoxError;

/// A body that has been read whole. It derefs to [`Bytes`], and is still an [`http_body::Body`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FullBody(pub Bytes);

impl FullBody {
    /// The body as UTF-8, with invalid bytes replaced.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl Deref for FullBody {
    type Target = Bytes;

    fn deref(&self) -> &Bytes {
        &self.0
    }
}

impl HttpBody for FullBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready((!self.0.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.0)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

/// Bytes, which can be sent any number of times, or a stream, which can be sent once.
pub struct Body(Kind);

enum Kind {
    Full(FullBody),
    // The lock is never contended; it makes a request `Sync` whatever its stream is.
    Stream(Mutex<UnsyncBoxBody<Bytes, BoxError>>),
}

impl Body {
    /// No bytes.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Any other body.
    pub fn stream<B>(body: B) -> Self
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Kind::Stream(Mutex::new(body.map_err(Into::into).boxed_unsync())))
    }

    /// The bytes, unless this is a stream.
    pub fn bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Full(full) => Some(full),
            Kind::Stream(_) => None,
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("length", &self.size_hint().exact()).finish()
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.0 {
            Kind::Full(full) => Pin::new(full).poll_frame(cx).map_err(Into::into),
            Kind::Stream(stream) => Pin::new(stream.get_mut()).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Full(full) => full.is_empty(),
            Kind::Stream(stream) => stream.lock().is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Full(full) => full.size_hint(),
            Kind::Stream(stream) => stream.lock().size_hint(),
        }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Full(FullBody(bytes)))
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<Full<Bytes>> for Body {
    fn from(full: Full<Bytes>) -> Self {
        full.into_inner().unwrap_or_default().into()
    }
}

impl From<Empty<Bytes>> for Body {
    fn from(_: Empty<Bytes>) -> Self {
        Self::empty()
    }
}

impl From<()> for Body {
    fn from((): ()) -> Self {
        Self::empty()
    }
}

/// A request body as the layers that repeat requests need it. [`Default`] gives the empty body.
#[diagnostic::on_unimplemented(
    message = "retries and redirects cannot repeat a body of type `{Self}`",
    note = "use `tower_crawl_middleware::Body` (`Body::stream` takes any body), or implement `Replay`"
)]
pub trait Replay: Default {
    /// A copy to send again, or `None` if this body can be sent only once.
    fn replay(&self) -> Option<Self>;
}

impl Replay for Body {
    #[inline]
    fn replay(&self) -> Option<Self> {
        self.bytes().cloned().map(Self::from)
    }
}

macro_rules! replay_by_cloning {
    ($($body:ty),*) => {$(
        impl Replay for $body {
            #[inline]
            fn replay(&self) -> Option<Self> {
                Some(Clone::clone(self))
            }
        }
    )*};
}
replay_by_cloning!((), Bytes, String, &'static str, Vec<u8>, FullBody, Full<Bytes>, Empty<Bytes>);

impl<D: Buf + 'static, E> Replay for BoxBody<D, E> {
    fn replay(&self) -> Option<Self> {
        self.is_end_stream().then(Self::default)
    }
}

impl<D: Buf + 'static, E> Replay for UnsyncBoxBody<D, E> {
    fn replay(&self) -> Option<Self> {
        self.is_end_stream().then(Self::default)
    }
}

/// Polls any body for [`Bytes`] and our own errors.
#[inline]
pub(crate) fn poll_bytes<B>(
    body: Pin<&mut B>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, crate::Error>>>
where
    B: HttpBody<Error: Into<BoxError>>,
{
    let frame = body.poll_frame(cx).map_err(crate::Error::in_body);
    frame.map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
}
