//! Joining the frames of a body, with no copy when there is only one.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http_body::Body;

use crate::{BoxError, Error};

#[derive(Debug, Default)]
pub(crate) struct Gather {
    first: Bytes,
    joined: Vec<u8>,
}

impl Gather {
    /// Reads `body` until it ends, which gives `true`, or until more than `most` bytes are held.
    #[inline]
    pub(crate) fn poll<B>(
        &mut self,
        mut body: Pin<&mut B>,
        most: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<bool, Error>>
    where
        B: Body<Error: Into<BoxError>>,
    {
        /// A declared length is trusted with no more memory than this.
        const MOST_RESERVED: u64 = 4 << 20;
        while self.first.len() + self.joined.len() <= most {
            let Some(frame) = ready!(body.as_mut().poll_frame(cx)) else { return Poll::Ready(Ok(true)) };
            let Ok(mut data) = frame.map_err(Error::in_body)?.into_data() else { continue };
            let data = data.copy_to_bytes(data.remaining());
            if self.first.is_empty() && self.joined.is_empty() {
                self.first = data;
            } else {
                self.joined.reserve(
                    self.first.len() + data.len() + body.size_hint().lower().min(MOST_RESERVED) as usize,
                );
                self.joined.extend_from_slice(&std::mem::take(&mut self.first));
                self.joined.extend_from_slice(&data);
            }
            if body.is_end_stream() {
                return Poll::Ready(Ok(true));
            }
        }
        Poll::Ready(Ok(false))
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Bytes {
        if self.joined.is_empty() {
            std::mem::take(&mut self.first)
        } else {
            std::mem::take(&mut self.joined).into()
        }
    }
}
