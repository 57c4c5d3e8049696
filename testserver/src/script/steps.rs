//! A reply's body as a series of writes and pauses, the same for HTTP/1 and HTTP/2.

use std::time::Duration;

use bytes::Bytes;

use super::reply::{Fault, Reply};

/// The largest single write.
const PIECE: usize = 64 * 1024;

pub(crate) enum Step {
    Write(Bytes),
    Pause(Duration),
    Fail(Fault),
}

pub(crate) struct Steps {
    /// Whole copies of the body, read round and round.
    ring: Bytes,
    offset: usize,
    left: u64,
    trickle: Option<(usize, Duration)>,
    /// Bytes to go before the next pause.
    burst: usize,
    fault: Option<Fault>,
}

impl Reply {
    /// The length of the whole body, if it has one.
    pub(crate) fn length(&self) -> Option<u64> {
        self.copies.map(|copies| copies.saturating_mul(self.body.len() as u64))
    }

    /// Whether HTTP forbids a body with this status.
    pub(crate) fn is_bodiless(&self) -> bool {
        matches!(self.status, 100..200 | 204 | 304)
    }

    pub(crate) fn steps(&self) -> Steps {
        let left = self.length().unwrap_or(u64::MAX).min(self.cut.map_or(u64::MAX, |(bytes, _)| bytes));
        let unit = if self.body.is_empty() { Bytes::from_static(b".") } else { self.body.clone() };
        let copies = left.min(PIECE as u64) as usize / unit.len();
        Steps {
            ring: if copies > 1 { unit.repeat(copies).into() } else { unit },
            offset: 0,
            left,
            trickle: self.trickle,
            burst: self.trickle.map_or(usize::MAX, |(bytes, _)| bytes),
            fault: self.cut.map(|(_, fault)| fault),
        }
    }
}

impl Steps {
    /// Whether nothing, not even a fault, is left.
    pub(crate) fn is_finished(&self) -> bool {
        self.left == 0 && self.fault.is_none()
    }
}

impl Iterator for Steps {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        if self.left == 0 {
            return self.fault.take().map(Step::Fail);
        }
        if let (0, Some((bytes, pause))) = (self.burst, self.trickle) {
            self.burst = bytes;
            return Some(Step::Pause(pause));
        }
        let size = (self.left.min(PIECE as u64) as usize).min(self.ring.len() - self.offset).min(self.burst);
        let piece = self.ring.slice(self.offset..self.offset + size);
        self.offset = (self.offset + size) % self.ring.len();
        self.left -= size as u64;
        if self.trickle.is_some() {
            self.burst -= size;
        }
        Some(Step::Write(piece))
    }
}
