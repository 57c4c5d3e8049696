use std::io::{Read, Write};

use tower_crawl_testserver::{Reply, Request, Server};

use crate::support::*;

#[test]
fn a_request_is_kept_byte_for_byte() {
    let server = Server::start();
    server.route("*", Reply::ok().close());
    let sent = b"POST /a%2Fb?q=1 HTTP/1.1\r\nzZ: caf\xe9\r\nHOST:  x.test:81\r\nEmpty:\r\nCookie: a=1; b=2\r\n\
        Authorization: Basic dTpwOnE=\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n1\r\nc\r\n0\r\nT: 1\r\n\r\n";
    let mut socket = connect(server.addr());
    socket.set_nodelay(true).unwrap();
    sent.iter().for_each(|byte| socket.write_all(&[*byte]).unwrap());
    socket.read_to_end(&mut Vec::new()).unwrap();

    let request = server.assert_one("POST /*");
    assert_eq!((request.raw(), request.body()), (&sent[..], &b"abc"[..]));
    assert_eq!(request.url(), "http://x.test:81/a%2Fb?q=1");
    let headers: Vec<_> = request.headers().take(3).collect();
    assert_eq!(headers, [("zZ", &b"caf\xe9"[..]), ("HOST", b"x.test:81"), ("Empty", b"")]);
    assert!(request.cookies().eq([("a", "1"), ("b", "2")]));
    assert_eq!(request.basic_auth(), Some(("u".into(), "p:q".into())));
    assert_eq!(request.client(), socket.local_addr().unwrap());
}

#[tokio::test]
async fn connections_are_numbered_and_have_their_client_address() {
    let server = Server::in_memory();
    server.route("/", [Reply::ok(), Reply::ok().close(), Reply::ok()]);
    let client = client(&server, server.connector().client_ip([10, 0, 0, 7]));
    for _ in 0..3 {
        text(client.request(get("http://a.test/")).await.unwrap()).await.unwrap();
    }
    assert!(server.requests().iter().map(Request::connection).eq([1, 1, 2]));
    assert_eq!(server.requests()[0].client().ip().to_string(), "10.0.0.7");
    assert_eq!(server.connections(), 2);
}

#[test]
fn failures_show_what_did_arrive() {
    let server = Server::start();
    server.route("/orders", 200).expect(1..);
    let response = exchange(server.addr(), "GET /order HTTP/1.1\r\nHost: a\r\nCookie: x\r\n\r\n");
    assert!(response.starts_with("HTTP/1.1 404") && response.ends_with("route: /orders\n"));

    let request = server.unmatched().remove(0);
    assert!(panic_of(|| request.assert_no_header("cookie")).contains("Cookie: x"));
    assert!(panic_of(|| request.assert_header("Host", "b")).contains("Host: a"));
    for (failure, problem) in [
        (panic_of(|| server.assert_one("/orders")), "expected 1, got 0"),
        (panic_of(|| server.assert_received("*", 2..=3)), "expected 2 to 3, got 1"),
        (panic_of(|| server.assert_order(["/orders"])), "request 1: expected `/orders`"),
        (panic_of(|| server.assert_order(["/order", "/next"])), "expected 2, got 1"),
        (panic_of(|| server.assert_all_matched()), "matched no route: 1"),
        (panic_of(|| drop(server)), "`/orders`: expected at least 1, got 0"),
    ] {
        assert!(
            failure.contains(problem) && failure.contains("GET http://a/order  <-- NO ROUTE"),
            "{failure}"
        );
    }
}

#[test]
fn a_panic_in_a_route_fails_the_test() {
    let server = Server::start();
    server.route("/", |request: &Request| {
        request.assert_header("Accept", "*/*");
        Reply::ok()
    });
    assert!(exchange(server.addr(), "GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 500"));
    assert!(panic_of(|| drop(server)).contains("expected `Accept: */*`"));
}

#[test]
fn a_full_record_keeps_the_latest_and_refuses_to_vouch_for_the_rest() {
    let server = Server::start();
    server.route("*", 200).expect(5);
    server.set_record_limit(2);
    exchange(server.addr(), "GET /1 HTTP/1.1\r\n\r\nGET /2 HTTP/1.1\r\n\r\nGET /3 HTTP/1.1\r\n\r\n");
    assert!(server.requests().iter().map(Request::path).eq(["/2", "/3"]));
    assert_eq!(server.request_count(), 3);
    assert!(panic_of(|| server.assert_received("/1", 0)).contains("has dropped 1"));
    let chunked = "PUT /4 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n";
    exchange(server.addr(), format!("{chunked}PUT /5 HTTP/1.1\r\nContent-Length: 2\r\n\r\nbc"));
    assert!(server.requests().iter().map(Request::body).eq([&b"a"[..], b"bc"]));
    server.clear_record();
    server.assert_received("*", 0);
}
