//! Connections and the protocols spoken on them.

mod http1;
#[cfg(feature = "http2")]
mod http2;
pub(crate) mod parse;
pub(crate) mod pipe;
#[cfg(feature = "proxy")]
mod proxy;
pub(crate) mod socket;
#[cfg(feature = "proxy")]
mod socks;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod wire;

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, atomic::Ordering},
};

use self::wire::Wire;
use crate::{Host, host::Kind, record::request::Peer, shared::Shared};

/// Implements hyper's or tokio's trait for writing, by passing each call to a tokio writer inside.
macro_rules! delegate_write {
    ($trait:path => $type:ty, |$this:ident| $inner:expr) => {
        impl $trait for $type {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                let $this = self.get_mut();
                AsyncWrite::poll_write(Pin::new($inner), cx, buf)
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                let $this = self.get_mut();
                AsyncWrite::poll_flush(Pin::new($inner), cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                let $this = self.get_mut();
                AsyncWrite::poll_shutdown(Pin::new($inner), cx)
            }
        }
    };
}
pub(crate) use delegate_write;

/// A fatal TLS 1.0 alert: `protocol_version`.
const OBSOLETE_TLS_ALERT: [u8; 7] = [21, 3, 1, 0, 2, 2, 70];

/// One accepted connection, counted as open until it is dropped.
struct Connection {
    shared: Arc<Shared>,
    host: Arc<Host>,
    peer: Arc<Peer>,
    #[cfg_attr(not(any(feature = "tls", feature = "proxy")), expect(dead_code))]
    in_memory: bool,
}

/// Where a connection came from.
enum Origin {
    Socket(SocketAddr),
    Memory { client_ip: std::net::IpAddr, is_https: bool },
}

impl Connection {
    fn new(shared: &Arc<Shared>, host: Arc<Host>, listener: String, origin: Origin) -> Self {
        shared.open_connections.fetch_add(1, Ordering::Relaxed);
        let connection = shared.connections.fetch_add(1, Ordering::Relaxed) + 1;
        let (client, is_https, in_memory) = match origin {
            Origin::Socket(client) => (client, false, false),
            Origin::Memory { client_ip, is_https } => {
                (SocketAddr::new(client_ip, 32_768 + (connection % 32_768) as u16), is_https, true)
            }
        };
        let peer =
            Peer { connection, client, listener, is_https, is_proxy: host.is_proxy(), server_name: None };
        Self { shared: shared.clone(), host, peer: Arc::new(peer), in_memory }
    }

    /// Serves the connection to its end. It is boxed because a proxy's connection starts others.
    fn serve(self, io: impl wire::Io) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        // An I/O error means that the client has gone, which is its right.
        Box::pin(async move { drop(self.negotiate(Wire::new(io)).await) })
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_mut))]
    async fn negotiate(mut self, mut wire: Wire) -> io::Result<()> {
        if !wire.fill().await? {
            return Ok(());
        }
        if self.host.kind == Kind::ObsoleteTls {
            wire.send(&OBSOLETE_TLS_ALERT).await?;
            return wire.close_gently().await;
        }
        #[cfg(feature = "tls")]
        if self.host.certificate.is_some() && !self.in_memory
            || self.in_memory && wire.buffer[0] == tls::HANDSHAKE
        {
            wire = Box::pin(tls::accept(&mut self, wire)).await?;
        }
        #[cfg(feature = "proxy")]
        if self.host.kind == Kind::Socks5 {
            return Box::pin(socks::serve(&self, wire)).await;
        }
        #[cfg(feature = "http2")]
        if let Some(streams) = self.host.http2
            && !self.peer.is_proxy
            && wire.starts_with(http2::PREFACE).await?
        {
            return Box::pin(http2::serve(&self, wire, streams)).await;
        }
        http1::serve(&self, wire).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.open_connections.fetch_sub(1, Ordering::Relaxed);
    }
}
