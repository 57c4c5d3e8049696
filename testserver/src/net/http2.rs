//! Serving HTTP/2.

mod go_away;

use std::{
    future::{pending, poll_fn},
    io,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, server::SendResponse};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use self::go_away::{GoAway, Injecting};
use super::{
    Connection,
    parse::{MAX_BODY, MAX_HEAD, Refusal},
    wire::Wire,
};
use crate::{
    Framing, Reply, Request,
    record::{
        Flight,
        request::{Message, Peer},
    },
    script::{
        reply::{Action, After, Fault},
        steps::Step,
    },
    shared::Shared,
};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// Headers that HTTP/2 forbids.
const HOP_BY_HOP: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];

/// What a stream asks of its connection.
enum Command {
    /// Write out what is queued, and then say so.
    Flush(oneshot::Sender<()>),
    Drain,
    HangUp,
}

pub(super) async fn serve(connection: &Connection, mut wire: Wire, max_streams: u32) -> io::Result<()> {
    let go_away = Arc::new(GoAway::default());
    let mut h2 = h2::server::Builder::new()
        .max_concurrent_streams(max_streams)
        .max_header_list_size(MAX_HEAD as u32)
        .handshake::<_, Bytes>(Injecting::new(&mut wire, go_away.clone()))
        .await
        .map_err(io::Error::other)?;
    let (commands, mut inbox) = mpsc::unbounded_channel();
    let mut streams = JoinSet::new();
    poll_fn(|cx| {
        let mut flushes = Vec::new();
        while let Poll::Ready(Some(command)) = inbox.poll_recv(cx) {
            match command {
                Command::Flush(done) => flushes.push(done),
                Command::Drain => h2.graceful_shutdown(),
                Command::HangUp => return Poll::Ready(()),
            }
        }
        // Polling for streams also does the connection's writing.
        while let Poll::Ready(accepted) = h2.poll_accept(cx) {
            let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
            let (shared, peer) = (connection.shared.clone(), connection.peer.clone());
            let stream = Stream { respond, commands: commands.clone(), go_away: go_away.clone() };
            while streams.try_join_next().is_some() {}
            streams.spawn(async move { stream.serve(&shared, &peer, request).await });
        }
        for done in flushes {
            let _ = done.send(());
        }
        Poll::Pending
    })
    .await;
    drop((h2, streams));
    wire.close_gently().await
}

struct Stream {
    respond: SendResponse<Bytes>,
    commands: mpsc::UnboundedSender<Command>,
    go_away: Arc<GoAway>,
}

impl Stream {
    /// Returns `None` if the client reset the stream or went away.
    async fn serve(
        mut self,
        shared: &Shared,
        peer: &Arc<Peer>,
        request: http::Request<RecvStream>,
    ) -> Option<()> {
        let id = self.respond.stream_id().as_u32();
        let (message, refusal) = read(request).await;
        let request = shared.stamp(message, peer);
        let (reply, flight) = if refusal.is_some() || self.go_away.excludes(id) {
            shared.record_only(&request);
            (Reply::status(refusal.unwrap_or(503)), None)
        } else {
            shared.dispatch(&request)
        };
        if let Some(wait) = shared.wait(&reply) {
            unless_reset(wait, |cx| self.respond.poll_reset(cx)).await?;
        }
        if reply.action == Action::GoAway {
            self.go_away.send_before(id);
            self.flush().await;
        }
        if !self.go_away.begin_answer(id) {
            // Dropping the stream would reset it, and it is to be left unprocessed.
            drop(flight);
            return unless_reset(pending(), |cx| self.respond.poll_reset(cx)).await;
        }
        let reason = match reply.action {
            Action::Respond => return self.respond(&request, &reply, flight).await,
            Action::Fail(Fault::Stall) => {
                return unless_reset(pending(), |cx| self.respond.poll_reset(cx)).await;
            }
            Action::Fail(Fault::HangUp) => return self.hang_up().await,
            Action::Fail(Fault::Reset) => Reason::INTERNAL_ERROR,
            Action::RefuseStream | Action::GoAway => Reason::REFUSED_STREAM,
            Action::Raw | Action::Forward => Reason::HTTP_1_1_REQUIRED,
        };
        drop(flight);
        self.respond.send_reset(reason);
        Some(())
    }

    async fn respond(
        &mut self,
        request: &Request,
        reply: &Reply,
        mut flight: Option<Flight<'_>>,
    ) -> Option<()> {
        let head = match head(reply) {
            Ok(head) => head,
            Err(error) => {
                let reply =
                    Reply::text(format!("this reply cannot be sent over HTTP/2: {error}\n")).with_status(500);
                return Box::pin(self.respond(request, &reply, flight)).await;
            }
        };
        if reply.after == After::Close {
            self.commands.send(Command::Drain).ok()?;
        }
        let mut steps = reply.steps();
        if reply.is_bodiless() || request.method() == "HEAD" || steps.is_finished() {
            drop(flight);
            return self.respond.send_response(head, true).ok().map(drop);
        }
        let mut body = self.respond.send_response(head, false).ok()?;
        while let Some(step) = steps.next() {
            match step {
                Step::Write(piece) => write(&mut body, piece, steps.is_finished(), &mut flight).await?,
                Step::Pause(pause) if pause.is_zero() => self.flush().await,
                Step::Pause(pause) => {
                    unless_reset(tokio::time::sleep(pause), |cx| body.poll_reset(cx)).await?
                }
                Step::Fail(Fault::Stall) => unless_reset(pending(), |cx| body.poll_reset(cx)).await?,
                Step::Fail(Fault::HangUp) => self.hang_up().await?,
                Step::Fail(Fault::Reset) => {
                    self.flush().await;
                    flight = None;
                    body.send_reset(Reason::INTERNAL_ERROR);
                }
            }
        }
        Some(())
    }

    async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.commands.send(Command::Flush(done));
        let _ = flushed.await;
    }

    /// Keeps the stream alive until the connection ends it, so that no reset goes out first.
    async fn hang_up(&self) -> Option<()> {
        self.flush().await;
        self.commands.send(Command::HangUp).ok()?;
        pending().await
    }
}

async fn unless_reset(
    wait: impl Future<Output = ()>,
    poll_reset: impl FnMut(&mut Context<'_>) -> Poll<Result<Reason, h2::Error>>,
) -> Option<()> {
    tokio::select! {
        biased;
        () = wait => Some(()),
        _ = poll_fn(poll_reset) => None,
    }
}

/// Sends a piece as fast as flow control allows.
async fn write(
    body: &mut SendStream<Bytes>,
    mut piece: Bytes,
    is_last: bool,
    flight: &mut Option<Flight<'_>>,
) -> Option<()> {
    while !piece.is_empty() {
        body.reserve_capacity(piece.len());
        while body.capacity() == 0 {
            poll_fn(|cx| body.poll_capacity(cx)).await?.ok()?;
        }
        let part = piece.split_to(body.capacity().min(piece.len()));
        let ends = is_last && piece.is_empty();
        if ends {
            *flight = None;
        }
        body.send_data(part, ends).ok()?;
    }
    Some(())
}

fn head(reply: &Reply) -> Result<http::Response<()>, http::Error> {
    let mut head = http::Response::builder().status(reply.status);
    for (name, value) in &reply.headers {
        if !HOP_BY_HOP.iter().any(|forbidden| name.eq_ignore_ascii_case(forbidden.as_bytes())) {
            head = head.header(&name[..], &value[..]);
        }
    }
    if let (Framing::Length, Some(length)) = (reply.framing, reply.length())
        && !reply.is_bodiless()
        && !reply.has_header("content-length")
    {
        head = head.header("content-length", length);
    }
    head.body(())
}

/// Reads a request into HTTP/1's layout, with the status to refuse it with if it has a problem.
async fn read(request: http::Request<RecvStream>) -> (Message, Option<u16>) {
    let (head, mut body) = request.into_parts();
    let (method, target) = (head.method.to_string(), head.uri.to_string());
    let mut raw = format!("{method} {target} HTTP/2\r\n").into_bytes();
    let mut append = |part: &[u8], then: &[u8]| {
        let place = raw.len()..raw.len() + part.len();
        raw.extend(part.iter().chain(then));
        place
    };
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (append(name.as_ref(), b": "), append(value.as_ref(), b"\r\n")));
    let headers = headers.collect();
    raw.extend(b"\r\n");
    let head_len = raw.len();
    let mut refusal = None;
    while refusal.is_none()
        && let Some(data) = body.data().await
    {
        match data {
            Ok(data) if raw.len() - head_len + data.len() > MAX_BODY => {
                refusal = Some(Refusal::body_too_large())
            }
            Ok(data) => {
                raw.extend(&data);
                let _ = body.flow_control().release_capacity(data.len());
            }
            Err(error) => refusal = Some(io::Error::other(error).into()),
        }
    }
    let (status, problem) = refusal.map(|Refusal(status, problem)| (status, problem)).unzip();
    (Message { raw, method, target, version: "HTTP/2", headers, head_len, decoded: None, problem }, status)
}
