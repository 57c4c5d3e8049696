use std::io::{Read, Write};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceExt;
use tower_crawl_testserver::{Host, Httpbin, Server, Shop};

use crate::support::*;

#[test]
fn a_bad_request_is_recorded_and_refused_and_the_server_stays_up() {
    let server = Server::start();
    server.route("*", "fine");
    let post = |rest: &str| format!("POST / HTTP/1.1\r\n{rest}");
    let chunked = |rest: &str| post(&format!("Transfer-Encoding: chunked\r\n\r\n{rest}"));
    for (sent, status, problem) in [
        ("\x16\x03\x01".to_owned(), 400, "malformed"),
        (post("Bad Name: 1\r\n\r\n"), 400, "invalid header name"),
        (post("Host: a"), 400, "half-sent"),
        (post("Content-Length: 5\r\n\r\nab"), 400, "half-sent"),
        (post("Content-Length: -1\r\n\r\n"), 400, "not one number"),
        (post("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"), 400, "not one number"),
        (post("Content-Length: 67108865\r\n\r\n"), 413, "over 64 MiB"),
        (post("Content-Length: 99999999999999999999999\r\n\r\n"), 413, "over 64 MiB"),
        (post("Transfer-Encoding: gzip\r\n\r\n"), 400, "not chunked"),
        (chunked("zz\r\n"), 400, "invalid chunk size"),
        (chunked("1\r\nabc\r\n"), 400, "longer than its size"),
        (chunked("ffffffffffffffff\r\n"), 413, "over 64 MiB"),
        (post(&format!("A: {}", "x".repeat(1 << 20))), 431, "256 KiB"),
    ] {
        let response = exchange(server.addr(), &sent);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(problem),
            "{response}"
        );
        let recorded = server.requests().pop().unwrap();
        assert!(recorded.problem().unwrap().contains(problem));
        assert!(sent.as_bytes().starts_with(recorded.raw()) && recorded.raw().len() >= sent.len().min(3000));
    }
    assert!(exchange(server.addr(), post("\r\n")).ends_with("fine"));
}

#[test]
fn a_client_that_expects_100_continue_gets_it() {
    let server = Server::start();
    let mut socket = connect(server.addr());
    socket.write_all(b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n").unwrap();
    let mut interim = [0; 25];
    socket.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
}

/// Set `MUTATIONS` for a longer run.
#[tokio::test(start_paused = true)]
async fn mutated_requests_are_always_recorded_as_they_came() {
    let samples: [(&str, &[u8]); 9] = [
        ("bin.test", b"GET /range/99?duration=1.5&chunk_size=2 HTTP/1.1\r\nRange: bytes=3-70\r\n\r\n"),
        ("bin.test", b"GET /drip?numbytes=12&duration=0.1&code=200&delay=1e-1 HTTP/1.1\r\n\r\n"),
        ("bin.test", b"GET /cookies?%C3%A9 HTTP/1.1\r\nCookie: a=\"\\351\\\"\"; b\r\n\r\n"),
        (
            "bin.test",
            b"PUT /anything/%e9?%2 HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b\r\n\
            Content-Length: 56\r\n\r\n--b\r\nContent-Disposition: form-data; name=a\r\n\r\nx\r\n--b--\r\n",
        ),
        ("a.test", b"POST /product/1?q=%20 HTTP/1.1\r\nHost: a:1\r\nContent-Length: 3\r\n\r\nabc"),
        (
            "a.test",
            b"GET /page/2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\nab\r\n0\r\nT: 1\r\n\r\n",
        ),
        ("proxy.test", b"GET http://u@[::1]:80?x HTTP/1.0\r\nProxy-Authorization: Basic dTpw\r\n\r\n"),
        ("proxy.test", b"CONNECT a.test:443 HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n"),
        ("socks.test", b"\x05\x01\x02\x01\x01u\x01p\x05\x01\x00\x03\x06a.test\x00\x50GET / HTTP/1.1\r\n\r\n"),
    ];
    let server = Server::in_memory();
    server.define("proxy.test", Host::proxy());
    server.define("socks.test", Host::socks5());
    server.route("*", Shop::new(50));
    server.route("http://bin.test/*", Httpbin);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..std::env::var("MUTATIONS").map_or(2000, |count| count.parse().unwrap()) {
        let (host, sample) = samples[random.usize(..samples.len())];
        let mut sent = sample.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(1..sent.len());
            match random.u8(..4) {
                0 => sent[at] = random.u8(..),
                1 => sent.insert(at, sample[random.usize(..sample.len())]),
                2 if at > 1 => drop(sent.remove(at)),
                _ => sent.truncate(at + 1),
            }
        }
        server.clear_record();
        let mut stream = server.connector().oneshot(format!("http://{host}").parse().unwrap()).await.unwrap();
        stream.write_all(&sent).await.unwrap();
        stream.shutdown().await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
        let requests = server.requests();
        assert!(
            requests.first().is_some_and(|first| sent.starts_with(first.raw())),
            "{}",
            sent.escape_ascii()
        );
        assert!(requests.iter().all(|request| request.body().len() <= format!("{request:?}").len()));
    }
}
