//! The server's handle.

use std::{
    fmt, io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use crate::{
    Connector, Endpoint, Host, MemoryService, Respond, Route, When, endpoint, lock, net::socket::Sockets,
    shared::Shared,
};

/// A test server: one table of routes and one record, behind any number of hosts.
///
/// Dropping it closes its sockets and connections, and then [verifies](Self::verify) it.
pub struct Server {
    pub(crate) shared: Arc<Shared>,
    sockets: Mutex<Sockets>,
    pub(crate) first: Option<Endpoint>,
}

impl Server {
    /// Starts a server on a free port of 127.0.0.1.
    ///
    /// Sockets are served on a background thread and by the real clock, so this needs no runtime and
    /// works in async and blocking tests alike.
    ///
    /// # Panics
    /// If no port can be had.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(Host::http())
    }

    /// Starts a server whose first socket is `host`.
    ///
    /// # Panics
    /// If its address cannot be bound.
    #[track_caller]
    pub fn start_with(host: Host) -> Self {
        match Self::try_start_with(host) {
            Ok(server) => server,
            Err(error) => panic!("{error}"),
        }
    }

    /// Starts a server whose first socket is `host`, or says why not.
    pub fn try_start_with(host: Host) -> io::Result<Self> {
        let mut server = Self::in_memory();
        server.first = Some(server.try_listen(host)?);
        Ok(server)
    }

    /// Makes a server with no socket, to be reached through [`connector`](Self::connector) or
    /// [`service`](Self::service). It runs on the client's runtime, so it obeys a paused clock.
    pub fn in_memory() -> Self {
        Self { shared: Arc::new(Shared::new()), sockets: Mutex::default(), first: None }
    }

    /// Adds a route, on all hosts unless the pattern names one.
    ///
    /// The most specific route takes a request: an exact path before a prefix, a longer prefix before a
    /// shorter, more conditions before fewer, and then the one added last. With no route, the answer is
    /// a 404 that lists the routes.
    ///
    /// # Panics
    /// If the pattern is not one that [`When`] describes.
    #[track_caller]
    pub fn route(&self, when: impl Into<When>, responder: impl Respond) -> Route {
        let route = Route::new(when.into(), Box::new(responder));
        self.add(route.clone());
        route
    }

    pub(crate) fn add(&self, route: Route) {
        Arc::make_mut(&mut lock(&self.shared.routes)).add(route);
    }

    /// The URL of a path on the first socket, or for a server in memory on `http://server.test`.
    pub fn url(&self, path: &str) -> String {
        self.first.map_or_else(|| endpoint::join("http://server.test", path), |first| first.url(path))
    }

    /// The address of the first socket.
    ///
    /// # Panics
    /// If the server was made with [`in_memory`](Self::in_memory).
    #[track_caller]
    pub fn addr(&self) -> SocketAddr {
        self.first.expect("a server in memory has no address; use `Server::start`").addr
    }

    /// Opens another socket.
    ///
    /// # Panics
    /// If its address cannot be bound.
    #[track_caller]
    pub fn listen(&self, host: Host) -> Endpoint {
        match self.try_listen(host) {
            Ok(endpoint) => endpoint,
            Err(error) => panic!("{error}"),
        }
    }

    /// Opens another socket, or says why not.
    pub fn try_listen(&self, host: Host) -> io::Result<Endpoint> {
        let addr = host.addr;
        let opened = lock(&self.sockets).open(&self.shared, host);
        opened.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {addr}: {error}")))
    }

    /// Says how a host name behaves in memory, on every port. `*` stands for all names not defined.
    ///
    /// Left alone, every name is up and speaks HTTP/1.1, with a valid certificate if the client starts
    /// TLS. Defining a name cuts its open connections, so a test can take a host down and bring it back.
    pub fn define(&self, name: &str, host: Host) {
        let name = name.to_ascii_lowercase();
        let mut hosts = lock(&self.shared.hosts);
        hosts.insert(name.clone(), Arc::new(host));
        let sockets = lock(&self.sockets);
        if let Some(tasks) = lock(&self.shared.tasks).as_mut() {
            let is_default = |listener: &String| !hosts.contains_key(listener) && !sockets.has(listener);
            tasks.retain(|listener, _| *listener != name && !(name == "*" && is_default(listener)));
        }
    }

    /// A hyper-util connector that reaches this server in memory, under any host name.
    pub fn connector(&self) -> Connector {
        Connector::new(self.shared.clone())
    }

    /// This server as a tower `Service` from requests to responses, to put at the bottom of a stack.
    pub fn service(&self) -> MemoryService {
        MemoryService::new(self.connector())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(std::mem::take(&mut *lock(&self.sockets)));
        let tasks = lock(&self.shared.tasks).take();
        drop(tasks);
        if std::thread::panicking() {
            // The test has failed already, and what arrived is the first thing its author will ask.
            eprint!("{}", self.listing());
        } else {
            self.verify();
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("url", &self.url("")).finish_non_exhaustive()
    }
}
