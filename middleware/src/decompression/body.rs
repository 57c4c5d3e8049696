//! A body that is decoded and measured as it is read.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::StatusCode;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{
    decoder::{Chain, Coding},
    gzip,
};
use crate::{
    BoxError, Error, ErrorKind, Meta,
    gather::Gather,
    limits::Meter,
    meta::{DownloadFlags, Flag},
};

/// A gzip body up to this size is inflated in one call, which takes half the time.
const MOST_AT_ONCE: usize = 1 << 20;

pin_project! {
    /// A body with its content codings undone.
    pub struct DecodedBody<B> {
        #[pin]
        inner: B,
        decoding: Option<Box<Decoding>>,
    }
}

impl<B> DecodedBody<B> {
    pub(super) fn plain(inner: B) -> Self {
        Self { inner, decoding: None }
    }

    /// `codings` has the outermost first.
    pub(super) fn new(inner: B, codings: &[Coding], meter: Meter, meta: Meta, status: StatusCode) -> Self {
        let decoding = Decoding {
            gather: (codings == [Coding::Gzip]).then(Gather::default),
            chain: Chain::new(codings),
            meter,
            meta,
            unread: status.is_redirection(),
            cut: None,
            done: false,
        };
        Self { inner, decoding: Some(Box::new(decoding)) }
    }
}

impl<B> std::fmt::Debug for DecodedBody<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DecodedBody").finish_non_exhaustive()
    }
}

struct Decoding {
    /// The input so far, while it may yet be inflated in one call.
    gather: Option<Gather>,
    chain: Chain,
    meter: Meter,
    meta: Meta,
    /// Nobody reads a redirect's body, so a corrupt one must not stop the redirect.
    unread: bool,
    /// Why the input ended early. It is reported after what can still be decoded.
    cut: Option<Error>,
    done: bool,
}

impl Decoding {
    fn poll<B>(&mut self, mut inner: Pin<&mut B>, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>>
    where
        B: Body<Error: Into<BoxError>>,
    {
        if self.done {
            return Poll::Ready(Ok(None));
        }
        if let Some(gather) = &mut self.gather {
            let ended = match gather.poll(inner.as_mut(), MOST_AT_ONCE, cx) {
                Poll::Pending if inner.size_hint().upper().is_some() => return Poll::Pending,
                // A body of unknown length may be a live stream, whose reader wants what there is.
                Poll::Pending => false,
                Poll::Ready(Ok(ended)) => ended,
                Poll::Ready(Err(error)) => {
                    self.cut = Some(error);
                    true
                }
            };
            let input = gather.take();
            if input.is_empty() && !ended {
                return Poll::Pending;
            }
            self.gather = None;
            if let Some(whole) = (ended && self.cut.is_none()).then(|| gzip::inflate_whole(&input)).flatten()
            {
                self.meter.add(whole.len(), "decoded")?;
                self.finish();
                return Poll::Ready(Ok(Some(whole)));
            }
            self.chain.feed(input, ended);
        }
        loop {
            match self.chain.pull() {
                Ok(Some(output)) => {
                    return Poll::Ready(self.meter.add(output.len(), "decoded").map(|()| Some(output)));
                }
                Ok(None) if !self.chain.has_ended() => {}
                Ok(None) => {
                    self.finish();
                    return Poll::Ready(self.cut.take().map_or(Ok(None), Err));
                }
                Err(error) => return Poll::Ready(Err(self.cut.take().unwrap_or(error).at(&self.meter.url))),
            }
            match ready!(inner.as_mut().poll_frame(cx)) {
                Some(Ok(frame)) => {
                    let data = frame.into_data().ok().map(|mut data| data.copy_to_bytes(data.remaining()));
                    self.chain.feed(data.unwrap_or_default(), false);
                }
                end => {
                    self.cut = end.and_then(Result::err).map(Error::in_body);
                    self.chain.feed(Bytes::new(), true);
                }
            }
        }
    }

    fn finish(&mut self) {
        self.done = true;
        if self.chain.has_bad_trailer() {
            tracing::debug!("the gzip trailer is missing or wrong");
            self.meta.append(DownloadFlags, Flag::BadTrailer);
        }
        self.meta.count(format_args!("httpcompression/response_count"), 1);
        self.meta.count(format_args!("httpcompression/response_bytes"), self.meter.total);
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for DecodedBody<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.project();
        let Some(decoding) = this.decoding else { return crate::body::poll_bytes(this.inner, cx) };
        let output = ready!(decoding.poll(this.inner, cx));
        decoding.done |= output.is_err();
        match output {
            Err(error) if decoding.unread && error.kind() == ErrorKind::Decode => Poll::Ready(None),
            output => Poll::Ready(output.map(|output| output.map(Frame::data)).transpose()),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.decoding.as_ref().map_or_else(|| self.inner.is_end_stream(), |decoding| decoding.done)
    }

    fn size_hint(&self) -> SizeHint {
        if self.decoding.is_some() { SizeHint::default() } else { self.inner.size_hint() }
    }
}
