//! A `GOAWAY` that disowns streams already received. The h2 crate will not send one, so the frame is
//! slipped in between its own.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{lock, net::wire::Wire};

#[derive(Default)]
pub(super) struct GoAway(Mutex<State>);

#[derive(Default)]
struct State {
    highest_answered: u32,
    /// The last stream that will be processed, once that has been declared.
    last: Option<u32>,
    is_due: bool,
}

impl GoAway {
    /// Disowns this stream and later ones, as far as they are still unanswered.
    pub(super) fn send_before(&self, stream: u32) {
        let mut state = lock(&self.0);
        let last = stream.saturating_sub(2).max(state.highest_answered);
        if state.last.is_none_or(|declared| last < declared) {
            (state.last, state.is_due) = (Some(last), true);
        }
    }

    pub(super) fn excludes(&self, stream: u32) -> bool {
        lock(&self.0).last.is_some_and(|last| stream > last)
    }

    /// Returns false if the stream has been disowned.
    pub(super) fn begin_answer(&self, stream: u32) -> bool {
        let mut state = lock(&self.0);
        let is_allowed = state.last.is_none_or(|last| stream <= last);
        if is_allowed {
            state.highest_answered = state.highest_answered.max(stream);
        }
        is_allowed
    }

    fn take_frame(&self) -> Vec<u8> {
        // A payload of 8 bytes, type 7, no flags, stream 0.
        const HEADER: [u8; 9] = [0, 0, 8, 7, 0, 0, 0, 0, 0];
        const NO_ERROR: [u8; 4] = [0; 4];
        let mut state = lock(&self.0);
        match (std::mem::take(&mut state.is_due), state.last) {
            (true, Some(last)) => [&HEADER[..], &last.to_be_bytes(), &NO_ERROR].concat(),
            _ => Vec::new(),
        }
    }
}

/// The connection as h2 sees it. h2 flushes only at the end of a frame, so that is where ours goes.
pub(super) struct Injecting<'a> {
    wire: &'a mut Wire,
    go_away: Arc<GoAway>,
    unsent: Vec<u8>,
}

impl<'a> Injecting<'a> {
    pub(super) fn new(wire: &'a mut Wire, go_away: Arc<GoAway>) -> Self {
        Self { wire, go_away, unsent: Vec::new() }
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut *self.wire).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.unsent.drain(..written)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Injecting<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.wire).poll_read(cx, buf)
    }
}

impl AsyncWrite for Injecting<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut *self.wire).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let frame = self.go_away.take_frame();
        self.unsent.extend(frame);
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut *self.wire).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.wire).poll_shutdown(cx)
    }
}
