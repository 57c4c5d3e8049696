//! Connections in memory.

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf},
    runtime::Handle,
};

use super::{Connection, Origin, wire::Io};
use crate::{Host, host::Kind, lock, shared::Shared};

/// How much one side can write before the other must read.
const CAPACITY: usize = 128 * 1024;

/// One end of a connection that, like TCP, can end in a reset.
#[derive(Debug)]
pub(crate) struct Pipe {
    stream: DuplexStream,
    reset: Arc<AtomicBool>,
}

/// Connects to a host name, and serves the other end on the current runtime.
pub(crate) async fn connect(
    shared: &Arc<Shared>,
    name: &str,
    is_https: bool,
    client_ip: IpAddr,
) -> io::Result<Pipe> {
    let name = name.to_ascii_lowercase();
    let defined = {
        let hosts = lock(&shared.hosts);
        hosts.get(&name).or(hosts.get("*")).cloned()
    };
    let host = defined.unwrap_or_else(|| Arc::new(Host::http()));
    if !host.accept_delay.is_zero() {
        tokio::time::sleep(host.accept_delay).await;
    }
    let refused =
        || io::Error::new(io::ErrorKind::ConnectionRefused, format!("{name} refused the connection"));
    match host.kind {
        Kind::Refusing => return Err(refused()),
        Kind::Silent => std::future::pending().await,
        _ => {}
    }
    let runtime = Handle::try_current().map_err(io::Error::other)?;
    let (near, far) = tokio::io::duplex(CAPACITY);
    let reset = Arc::new(AtomicBool::new(false));
    let connection = Connection::new(shared, host, name.clone(), Origin::Memory { client_ip, is_https });
    let served = connection.serve(Pipe { stream: far, reset: reset.clone() });
    if shared.spawn(&name, &runtime, served) { Ok(Pipe { stream: near, reset }) } else { Err(refused()) }
}

impl Io for Pipe {
    fn arm_reset(&self) {
        self.reset.store(true, Ordering::Release);
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if room > 0 && buf.remaining() == room && self.reset.load(Ordering::Acquire) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        Poll::Ready(Ok(()))
    }
}

super::delegate_write!(AsyncWrite => Pipe, |pipe| &mut pipe.stream);
