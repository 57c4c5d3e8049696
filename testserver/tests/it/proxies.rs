use http::HeaderValue;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceExt;
use tower_crawl_testserver::{Host, Reply, Request, Server, When};

use crate::support::*;

/// `u:p`
const BASIC: &str = "Basic dTpw";

#[test]
fn absolute_form_is_forwarded_without_the_password() {
    let server = Server::start();
    let proxy = server.listen(Host::proxy().password("u", "p"));
    server.route("POST /x", "through");
    let send = |url: &str, auth: &str| {
        exchange(
            proxy.addr(),
            format!("POST {url} HTTP/1.1\r\nProxy-Authorization: {auth}\r\nContent-Length: 2\r\n\r\nhi"),
        )
    };
    assert!(send(&server.url("/x"), "Basic eDp5").starts_with("HTTP/1.1 407"));
    assert!(send(&server.url("/x?a"), BASIC).ends_with("through"));
    assert_eq!(server.assert_one("/x").raw_text(), "POST /x?a HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi");
    server.assert_received(When::any().at_proxy(), 2);

    assert!(send("http://shop.example/x", BASIC).ends_with("through"));
    assert!(send(&server.listen(Host::refusing()).url("/"), BASIC).starts_with("HTTP/1.1 502"));
    assert!(send("/x", BASIC).starts_with("HTTP/1.1 400"));
    assert!(send("http://elsewhere.invalid/", BASIC).contains("only to loopback"));
}

#[tokio::test]
async fn a_connection_to_the_proxy_is_kept_alive_across_origins() {
    let server = Server::in_memory();
    server.define("proxy.test", Host::proxy());
    server.route("*", |request: &Request| Reply::ok().body(request.host()));
    let mut stream = server.connector().oneshot("http://proxy.test:3128".parse().unwrap()).await.unwrap();
    for host in ["a.test", "b.test"] {
        stream.write_all(format!("GET http://{host}/ HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        let expected = format!("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n{host}");
        let mut response = vec![0; expected.len()];
        stream.read_exact(&mut response).await.unwrap();
        assert_eq!(response, expected.as_bytes());
    }
}

#[tokio::test]
async fn connect_tunnels_tls_and_can_be_scripted() {
    let server = Server::start_with(Host::https());
    let proxy = server.listen(Host::proxy().password("u", "p"));
    server.route("CONNECT *", Reply::status(503).then(Reply::forward()));
    server.route("/", "inside");
    let tunnel = Tunnel::new(proxy.url("/").parse().unwrap(), tcp());
    assert!(client(&server, tunnel.clone()).request(get(&server.url("/"))).await.is_err());
    let client = client(&server, tunnel.with_auth(HeaderValue::from_static(BASIC)));
    assert!(client.request(get(&server.url("/"))).await.is_err());
    for url in [server.url("/"), "https://shop.example/".into()] {
        assert_eq!(text(client.request(get(&url)).await.unwrap()).await.unwrap(), "inside");
    }
    server.assert_order([
        "CONNECT *",
        "CONNECT *",
        "CONNECT *",
        "https://127.0.0.1/",
        "CONNECT *",
        "https://shop.example/",
    ]);
    assert_eq!(server.requests()[4].target(), "shop.example:443");
}

#[tokio::test]
async fn socks5_checks_the_password_and_the_destination() {
    let server = Server::start();
    let proxy = server.listen(Host::socks5().password("u", "p"));
    server.route("/", "inside");
    let socks = SocksV5::new(proxy.url("/").parse().unwrap(), tcp());
    let with = |password: &str| client(&server, socks.clone().with_auth("u".into(), password.into()));

    assert!(with("wrong").request(get(&server.url("/"))).await.is_err());
    for url in [server.url("/"), "https://shop.example/".into()] {
        assert_eq!(text(with("p").request(get(&url)).await.unwrap()).await.unwrap(), "inside");
    }
    let error = with("p").request(get("http://elsewhere.invalid/")).await.unwrap_err();
    assert!(format!("{error:?}").contains("NotAllowed"), "{error:?}");
    let handshakes = server.assert_received("CONNECT *", 4);
    assert!(
        handshakes
            .iter()
            .any(|request| request.problem().is_some_and(|problem| problem.contains("password")))
    );
    assert!(
        handshakes
            .iter()
            .any(|request| (request.version(), request.target()) == ("SOCKS5", "shop.example:443"))
    );
}
