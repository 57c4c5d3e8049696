//! Each server, started as its own manual shows, with recording on.

use std::{any::Any, net::SocketAddr, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    runtime::Runtime,
};
use tower_crawl_testserver::{Reply, Server};
use wiremock::matchers::{method, path};

pub const NAMES: [&str; 4] = ["tower-crawl-testserver", "wiremock", "httpmock", "bare sockets"];

/// Starts a server that answers `GET /page/0`, `/page/1` and so on. It stops when the box is dropped.
///
/// The runtime stands for that of an async test, and is not part of any timing.
pub fn start(name: &str, runtime: &Runtime, routes: usize, body: &str) -> (SocketAddr, Box<dyn Any>) {
    let paths = (0..routes).map(|index| format!("/page/{index}"));
    match name {
        "tower-crawl-testserver" => {
            let server = Server::start();
            for page in paths {
                server.route(format!("GET {page}"), Reply::ok().body(body));
            }
            (server.addr(), Box::new(server))
        }
        "wiremock" => runtime.block_on(async {
            let server = wiremock::MockServer::start().await;
            for page in paths {
                let reply = wiremock::ResponseTemplate::new(200).set_body_string(body);
                wiremock::Mock::given(method("GET")).and(path(page)).respond_with(reply).mount(&server).await;
            }
            (*server.address(), Box::new(server) as Box<dyn Any>)
        }),
        "httpmock" => {
            let server = httpmock::MockServer::start();
            for page in paths {
                server.mock(|when, then| {
                    when.method("GET").path(page);
                    then.status(200).body(body);
                });
            }
            (*server.address(), Box::new(server))
        }
        "bare sockets" => (bare_sockets(body), Box::new(())),
        _ => panic!("no server is called {name}"),
    }
}

/// What the kernel and tokio cost alone: each read gets a fixed answer, with no parsing and no record.
/// One thread serves every caller, so starting it again is free.
fn bare_sockets(body: &str) -> SocketAddr {
    static ADDR: std::sync::OnceLock<SocketAddr> = std::sync::OnceLock::new();
    *ADDR.get_or_init(|| {
        let answer: Arc<str> =
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into();
        let runtime = crate::runtime();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let addr = listener.local_addr().unwrap();
        let serve = async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let answer = answer.clone();
                tokio::spawn(async move {
                    let mut request = [0; 1024];
                    while let Ok(1..) = stream.read(&mut request).await {
                        stream.write_all(answer.as_bytes()).await.unwrap();
                    }
                });
            }
        };
        std::thread::spawn(move || runtime.block_on(serve));
        addr
    })
}
