//! Listening sockets, and the background threads that serve them.

use std::{
    future::{pending, poll_fn},
    io,
    net::SocketAddr,
    sync::{Arc, LazyLock, Mutex, Weak},
    task::Poll,
    thread,
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::{Builder, Handle},
};

use super::{Connection, Origin};
use crate::{Endpoint, Host, host::Kind, lock, shared::Shared};

const BACKLOG: u32 = 4096;
/// The most background threads in a process, however many servers it has.
const THREADS: usize = 4;

/// A server's sockets. Their tasks hold them only weakly, so they close as this is dropped.
#[derive(Default)]
pub(crate) struct Sockets {
    /// All of a server's sockets share one thread, so its counts change in the order of events.
    runtime: Option<Arc<Handle>>,
    listening: Vec<(String, Slot)>,
    refusing: Vec<TcpSocket>,
}

type Slot = Arc<Mutex<Option<TcpListener>>>;

impl Sockets {
    pub(crate) fn open(&mut self, shared: &Arc<Shared>, host: Host) -> io::Result<Endpoint> {
        let socket = if host.addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if cfg!(unix) && host.addr.port() != 0 && host.kind != Kind::Refusing {
            socket.set_reuseaddr(true)?;
        }
        socket.bind(host.addr)?;
        let endpoint = Endpoint { scheme: host.scheme(), addr: socket.local_addr()? };
        if host.kind == Kind::Refusing {
            self.refusing.push(socket);
            return Ok(endpoint);
        }
        let runtime = match &self.runtime {
            Some(runtime) => runtime,
            None => self.runtime.insert(background_runtime()?),
        };
        let _entered = runtime.enter();
        let slot = Arc::new(Mutex::new(Some(socket.listen(BACKLOG)?)));
        let name = endpoint.addr.to_string();
        if host.kind != Kind::Silent {
            shared.spawn(
                &name,
                runtime,
                accept(shared.clone(), Arc::new(host), endpoint.addr, Arc::downgrade(&slot)),
            );
        }
        self.listening.push((name, slot));
        Ok(endpoint)
    }

    pub(crate) fn has(&self, listener: &str) -> bool {
        self.listening.iter().any(|(name, _)| name == listener)
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        // A task may be polling the listener this instant; the lock waits for it.
        for (_, slot) in &self.listening {
            lock(slot).take();
        }
    }
}

async fn accept(
    shared: Arc<Shared>,
    host: Arc<Host>,
    addr: SocketAddr,
    slot: Weak<Mutex<Option<TcpListener>>>,
) {
    loop {
        let accepted = poll_fn(|cx| {
            let Some(slot) = slot.upgrade() else { return Poll::Ready(None) };
            lock(&slot).as_ref().map_or(Poll::Ready(None), |listener| listener.poll_accept(cx).map(Some))
        });
        match accepted.await {
            None => return,
            // Out of descriptors, most likely: wait for some to be closed.
            Some(Err(_)) => tokio::time::sleep(Duration::from_millis(10)).await,
            Some(Ok((stream, client))) => {
                let _ = stream.set_nodelay(true);
                let (name, delay) = (addr.to_string(), host.accept_delay);
                let served = Connection::new(&shared, host.clone(), name.clone(), Origin::Socket(client))
                    .serve(stream);
                shared.spawn(&name, &Handle::current(), async move {
                    if !delay.is_zero() {
                        tokio::time::sleep(delay).await;
                    }
                    served.await;
                });
            }
        }
    }
}

/// The least busy of the process's background runtimes, whose count of references is its load. A new
/// one starts only when all are in use, so tests that run in turn keep one thread warm. None ever stops.
fn background_runtime() -> io::Result<Arc<Handle>> {
    static POOL: Mutex<Vec<Arc<Handle>>> = Mutex::new(Vec::new());
    let mut pool = lock(&POOL);
    if let Some(idlest) = pool.iter().min_by_key(|handle| Arc::strong_count(handle))
        && (Arc::strong_count(idlest) == 1 || pool.len() == THREADS || pool.len() >= cores())
    {
        return Ok(idlest.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = Arc::new(runtime.handle().clone());
    thread::Builder::new().name("testserver".into()).spawn(move || runtime.block_on(pending::<()>()))?;
    pool.push(handle.clone());
    Ok(handle)
}

fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
