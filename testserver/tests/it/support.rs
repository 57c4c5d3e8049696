use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connect, HttpConnector},
    },
    rt::TokioExecutor,
};
use tower::{BoxError, ServiceExt};
use tower_crawl_testserver::{Reply, Server};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// hyper-util's client with TLS and HTTP/2, over any connector.
pub(crate) fn client<C>(server: &Server, connector: C) -> Client<HttpsConnector<C>, Full<Bytes>>
where
    HttpsConnector<C>: Connect + Clone,
{
    let tls = HttpsConnectorBuilder::new().with_tls_config(server.client_config()).https_or_http();
    Client::builder(TokioExecutor::new()).build(tls.enable_all_versions().wrap_connector(connector))
}

pub(crate) fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector
}

pub(crate) fn get(url: &str) -> Request<Full<Bytes>> {
    Request::get(url).body(Full::default()).unwrap()
}

pub(crate) async fn text(response: Response<Incoming>) -> Result<String, hyper::Error> {
    Ok(String::from_utf8_lossy(&response.into_body().collect().await?.to_bytes()).into_owned())
}

/// The status and body, through the server's tower `Service`.
pub(crate) async fn fetch(server: &Server, url: &str) -> Result<(u16, String), BoxError> {
    let response = server.service().oneshot(get(url)).await?;
    Ok((response.status().as_u16(), text(response).await?))
}

pub(crate) fn connect(addr: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(addr).unwrap();
    socket.set_read_timeout(Some(30 * SECOND)).unwrap();
    socket
}

/// Sends bytes, closes the sending side, and reads to the end.
pub(crate) fn exchange(addr: SocketAddr, request: impl AsRef<[u8]>) -> String {
    let mut socket = connect(addr);
    socket.write_all(request.as_ref()).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let mut response = Vec::new();
    socket.read_to_end(&mut response).unwrap();
    String::from_utf8_lossy(&response).into_owned()
}

/// The bytes that a reply puts on a socket.
pub(crate) fn on_the_wire(reply: Reply) -> String {
    let server = Server::start();
    server.route("/", reply);
    exchange(server.addr(), "GET / HTTP/1.1\r\n\r\n")
}

pub(crate) fn panic_of<T>(action: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(action)).err().expect("it should have panicked");
    *panic.downcast::<String>().unwrap()
}
