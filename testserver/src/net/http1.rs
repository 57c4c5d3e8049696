//! Serving HTTP/1, by writing bytes rather than through a library that would keep them valid.

use std::{
    io::{self, Write},
    pin::pin,
    time::Duration,
};

use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};

use super::{
    Connection, parse,
    wire::{Io, Wire},
};
use crate::{
    Framing, Reply, Request,
    record::Flight,
    script::{
        reply::{Action, After, Fault},
        steps::Step,
    },
};

/// How long a reply keeps waiting once the client has closed its side.
const HALF_CLOSED: Duration = Duration::from_secs(15);

/// What follows an exchange.
pub(super) enum Next {
    Request(After),
    End(Fault),
}

pub(super) async fn serve(connection: &Connection, mut wire: Wire) -> io::Result<()> {
    let shared = &connection.shared;
    let mut out = Vec::new();
    let (mut after, mut close_notify) = (After::KeepAlive, true);
    let fault = loop {
        if let After::WhenIdle(idle, fault) = after
            && wire.buffer.is_empty()
            && timeout(idle, wire.fill()).await.is_err()
        {
            break fault;
        }
        let Some((message, refusal)) = parse::read(&mut wire).await else { break Fault::HangUp };
        let request = shared.stamp(message, &connection.peer);
        if let After::OnReuse(fault) = after {
            shared.record_only(&request);
            break fault;
        }
        let (reply, flight) = match refusal.map(|status| refuse(status, &request)) {
            None => dispatch(connection, &request),
            Some(reply) => {
                shared.record_only(&request);
                (reply, None)
            }
        };
        close_notify = reply.close_notify;
        let exchange = Exchange { wire: &mut wire, out: &mut out, request: &request, flight };
        match exchange.play(connection, &reply).await? {
            Next::Request(next) => after = next,
            Next::End(_) if refusal.is_some() => return wire.close_gently().await,
            Next::End(fault) => break fault,
        }
    };
    if fault == Fault::Reset {
        wire.arm_reset();
    } else if close_notify {
        wire.shutdown().await?;
    }
    Ok(())
}

fn refuse(status: u16, request: &Request) -> Reply {
    Reply::text(format!("{}\n", request.problem().unwrap_or_default())).with_status(status).close()
}

fn dispatch<'a>(connection: &'a Connection, request: &Request) -> (Reply, Option<Flight<'a>>) {
    #[cfg(feature = "proxy")]
    if let Some(challenge) = super::proxy::challenge(connection, request) {
        connection.shared.record_only(request);
        return (challenge, None);
    }
    connection.shared.dispatch(request)
}

struct Exchange<'a> {
    wire: &'a mut Wire,
    /// Bytes waiting to go, so that a small reply is one write.
    out: &'a mut Vec<u8>,
    request: &'a Request,
    flight: Option<Flight<'a>>,
}

impl Exchange<'_> {
    async fn play(mut self, connection: &Connection, reply: &Reply) -> io::Result<Next> {
        if let Some(wait) = connection.shared.wait(reply) {
            self.wait(wait).await?;
        }
        match reply.action {
            Action::Respond => self.respond(reply).await,
            Action::Raw => self.send_body(reply, false, reply.after).await,
            Action::Fail(fault) => self.fail(fault).await,
            Action::RefuseStream | Action::GoAway => Ok(Next::End(Fault::HangUp)),
            #[cfg(feature = "proxy")]
            Action::Forward if self.request.is_to_proxy() => {
                match Box::pin(super::proxy::forward(connection, self.request, self.wire)).await? {
                    Ok(next) => Ok(next),
                    Err(refusal) => self.respond(&refusal).await,
                }
            }
            Action::Forward => {
                self.respond(&Reply::text("this host is not a proxy\n").with_status(501)).await
            }
        }
    }

    /// A client that closes its side meanwhile is no longer in flight. It may still be reading, though,
    /// so the reply goes on unless the wait is long.
    async fn wait(&mut self, wait: impl Future<Output = ()>) -> io::Result<()> {
        let mut wait = pin!(wait);
        tokio::select! {
            biased;
            () = &mut wait => return Ok(()),
            () = self.wire.closed() => self.flight = None,
        }
        Ok(timeout(HALF_CLOSED, wait).await?)
    }

    async fn respond(&mut self, reply: &Reply) -> io::Result<Next> {
        let message = self.request.message();
        let is_old = message.version == "HTTP/1.0";
        let framing = match (reply.framing, reply.length()) {
            (Framing::Length, Some(_)) => Framing::Length,
            (Framing::Close, _) => Framing::Close,
            _ if is_old => Framing::Close,
            _ => Framing::Chunked,
        };
        let closes = reply.after == After::Close
            || framing == Framing::Close
            || message.has_token("connection", "close")
            || is_old && !message.has_token("connection", "keep-alive");
        let after = if closes { After::Close } else { reply.after };

        let reason =
            http::StatusCode::from_u16(reply.status).ok().and_then(|status| status.canonical_reason());
        write!(self.out, "HTTP/1.1 {} {}\r\n", reply.status, reason.unwrap_or("Unknown"))?;
        for (name, value) in &reply.headers {
            [name, &b": "[..], value, b"\r\n"].iter().for_each(|part| self.out.extend_from_slice(part));
        }
        if !(reply.is_bodiless()
            || reply.has_header("content-length")
            || reply.has_header("transfer-encoding"))
        {
            match (framing, reply.length()) {
                (Framing::Length, Some(length)) => write!(self.out, "Content-Length: {length}\r\n")?,
                (Framing::Chunked, _) => self.out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
                _ => {}
            }
        }
        if (closes || is_old) && !reply.has_header("connection") {
            self.out.extend_from_slice(if closes {
                b"Connection: close\r\n"
            } else {
                b"Connection: keep-alive\r\n"
            });
        }
        self.out.extend_from_slice(b"\r\n");

        if reply.is_bodiless() || self.request.method() == "HEAD" {
            return self.finish(after).await;
        }
        self.send_body(reply, framing == Framing::Chunked, after).await
    }

    async fn send_body(&mut self, reply: &Reply, chunked: bool, after: After) -> io::Result<Next> {
        let mut steps = reply.steps();
        while let Some(step) = steps.next() {
            match step {
                Step::Write(piece) => {
                    if chunked {
                        write!(self.out, "{:x}\r\n", piece.len())?;
                    }
                    self.out.extend_from_slice(&piece);
                    if chunked {
                        self.out.extend_from_slice(b"\r\n");
                    }
                    if !steps.is_finished() {
                        self.flush().await?;
                    }
                }
                Step::Pause(pause) if pause.is_zero() => tokio::task::yield_now().await,
                Step::Pause(pause) => self.wait(sleep(pause)).await?,
                Step::Fail(fault) => {
                    self.flush().await?;
                    return self.fail(fault).await;
                }
            }
        }
        if chunked {
            self.out.extend_from_slice(b"0\r\n\r\n");
        }
        self.finish(after).await
    }

    /// The request leaves the count before its last bytes go, so that a client which has seen them can
    /// never find it still in flight.
    async fn finish(&mut self, after: After) -> io::Result<Next> {
        self.flight = None;
        self.flush().await?;
        Ok(if after == After::Close { Next::End(Fault::HangUp) } else { Next::Request(after) })
    }

    async fn fail(&mut self, fault: Fault) -> io::Result<Next> {
        if fault == Fault::Stall {
            self.wire.closed().await;
        }
        Ok(Next::End(fault))
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.wire.send(self.out).await?;
        self.out.clear();
        Ok(())
    }
}
