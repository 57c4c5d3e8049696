use std::{io::ErrorKind, sync::Arc};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceExt;
use tower_crawl_testserver::{Certificate, Framing, Host, Reply, Server};

use crate::support::*;

#[tokio::test]
async fn the_certificate_fits_an_address_and_any_name() {
    let server = Server::start();
    let secure = server.listen(Host::https());
    server.route("https://127.0.0.1/", 200).expect(1);
    server.route("/", 200);
    for url in [secure.url("/"), secure.localhost_url("/")] {
        assert_eq!(client(&server, tcp()).request(get(&url)).await.unwrap().status(), 200);
    }
    for url in ["https://shop.example/", "https://10.1.2.3/", "https://[::2]:8443/"] {
        assert_eq!(client(&server, server.connector()).request(get(url)).await.unwrap().status(), 200);
    }
    assert_eq!(server.assert_one("https://shop.example/").server_name(), Some("shop.example"));
}

#[tokio::test]
async fn each_bad_host_fails_the_handshake_in_its_own_way() {
    let server = Server::in_memory();
    for (host, cause) in [
        (Host::https().certificate(Certificate::Expired), "Expired"),
        (Host::https().certificate(Certificate::SelfSigned), "UnknownIssuer"),
        (Host::https().certificate(Certificate::WrongName), "NotValidForName"),
        (Host::obsolete_tls(), "ProtocolVersion"),
    ] {
        server.define("bad.test", host.clone());
        let over_tcp = client(&server, tcp()).request(get(&server.listen(host).url("/"))).await;
        let in_memory = client(&server, server.connector()).request(get("https://bad.test/")).await;
        for error in [over_tcp.unwrap_err(), in_memory.unwrap_err()] {
            assert!(format!("{error:?}").contains(cause), "{error:?}");
        }
    }
    assert_eq!(server.request_count(), 0);
}

#[tokio::test]
async fn close_notify_can_be_left_out() {
    let server = Server::in_memory();
    let reply = Reply::text("all of it").framing(Framing::Close);
    server.route("/", [reply.clone(), reply.without_close_notify()]);
    for expected in [None, Some(ErrorKind::UnexpectedEof)] {
        let stream = server.connector().oneshot("https://a.test".parse().unwrap()).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(server.client_config()));
        let mut stream = connector.connect("a.test".try_into().unwrap(), stream).await.unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let mut response = Vec::new();
        assert_eq!(stream.read_to_end(&mut response).await.err().map(|error| error.kind()), expected);
        assert!(response.ends_with(b"all of it"));
    }
}
