//! The README's limits, at their edge and just past it.

use std::{fs::File, time::Duration};

use http_body_util::{BodyExt, Full};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};
use tower::ServiceExt;
use tower_crawl_testserver::{Folder, Host, Httpbin, MemoryStream, Reply, Server};

use crate::support::*;

const MIB: usize = 1 << 20;
const MILLI: Duration = Duration::from_millis(1);

async fn open(server: &Server) -> MemoryStream {
    server.connector().oneshot("http://a.test".parse().unwrap()).await.unwrap()
}

async fn rest_of(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[test]
fn a_request_may_be_as_large_as_stated() {
    fn chunked(chunks: &str) -> String {
        format!("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n")
    }
    let server = Server::start();
    server.route("*", "fine");
    server.set_record_limit(0);
    let check = |most: usize, status: &str, cause: &str, request: fn(usize) -> String| {
        assert!(exchange(server.addr(), request(most)).ends_with("fine"), "{cause}");
        let refusal = exchange(server.addr(), request(most + 1));
        assert!(refusal[9..].starts_with(status) && refusal.contains(cause), "{refusal}");
    };
    check(256 << 10, "431", "256 KiB", |size| {
        format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "x".repeat(size - 23))
    });
    check(512, "431", "512 headers", |count| format!("GET / HTTP/1.1\r\n{}\r\n", "A: 1\r\n".repeat(count)));
    check(8 << 10, "400", "8 KiB", |size| chunked(&format!("1;{}\r\na\r\n", "x".repeat(size - 4))));
    // The chunk's header, its end and the last chunk take 16 bytes.
    check(64 * MIB, "413", "64 MiB", |size| {
        chunked(&format!("{:x}\r\n{}\r\n", size - 16, "x".repeat(size - 16)))
    });
}

#[tokio::test]
async fn an_http2_body_may_have_64_mib() {
    let server = Server::in_memory();
    server.define("*", Host::https().http2());
    server.route("*", 200);
    let client = client(&server, server.connector());
    for (size, status) in [(64 * MIB, 200), (64 * MIB + 1, 413)] {
        let request = http::Request::put("https://a.test/").body(Full::from(vec![0; size]));
        let response = client.request(request.unwrap()).await.unwrap();
        assert_eq!((response.version(), response.status().as_u16()), (http::Version::HTTP_2, status));
    }
    assert!(server.requests()[1].problem().unwrap().contains("64 MiB"));
}

#[test]
fn the_record_holds_256_mib_of_bodies_up_to_64_mib() {
    let server = Server::start();
    server.route("*", "fine");
    for (size, held) in [(64, 1), (64, 2), (64, 3), (63, 4), (1, 4)] {
        let head = format!("PUT / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", size * MIB);
        assert!(exchange(server.addr(), head + &"x".repeat(size * MIB)).ends_with("fine"));
        assert_eq!(server.requests().len(), held);
    }
    assert!(panic_of(|| server.assert_received("*", 5)).contains("the record is full and has dropped 1"));
}

#[tokio::test]
async fn the_record_holds_100000_requests_and_the_peaks_of_as_many_hosts() {
    let server = Server::in_memory();
    server.route("*", Reply::raw("").keep_alive());
    let mut stream = open(&server).await;
    let requests: String = (0..100_001).map(|host| format!("GET http://{host} HTTP/1.1\r\n\r\n")).collect();
    stream.write_all(requests.as_bytes()).await.unwrap();
    server.wait_for_requests(100_001).await;
    assert!(panic_of(|| server.assert_received("*", 1..)).contains("has dropped 1;"));
    assert_eq!((server.peak_in_flight_at("99999"), server.peak_in_flight_at("100000")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_client_may_fall_silent_for_a_minute() {
    let server = Server::in_memory();
    server.route("*", Reply::ok().close());
    for (silence, status) in [(60 * SECOND - MILLI, "200"), (60 * SECOND + MILLI, "408")] {
        let mut stream = open(&server).await;
        stream.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
        sleep(silence).await;
        stream.write_all(b"\r\n").await.unwrap();
        assert_eq!(&rest_of(stream).await[9..12], status);
    }
    assert!(server.requests()[1].problem().unwrap().contains("half-sent"));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_closed_its_side_is_answered_for_15_seconds() {
    let server = Server::in_memory();
    for (delay, is_answered) in [(15 * SECOND, true), (15 * SECOND + MILLI, false)] {
        server.route("*", Reply::text("late").delay(delay));
        let mut stream = open(&server).await;
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        stream.shutdown().await.unwrap();
        assert_eq!(rest_of(stream).await.ends_with("late"), is_answered);
    }
}

#[tokio::test(start_paused = true)]
async fn httpbin_cuts_sizes_to_its_limits() {
    let server = Server::in_memory();
    server.route("*", Httpbin);
    let bytes: fn(&[u8]) -> usize = <[u8]>::len;
    for (path, most, measure) in [
        ("/bytes/", 100 << 10, bytes),
        ("/stream-bytes/", 100 << 10, bytes),
        ("/drip?duration=0&numbytes=", 10 * MIB, bytes),
        ("/stream/", 100, |body| body.iter().filter(|byte| **byte == b'\n').count()),
        ("/links/", 200, |body| body.windows(4).filter(|tag| tag == b"</a>").count()),
    ] {
        for size in [most, most + 1] {
            let tail = if path == "/links/" { "/999" } else { "" };
            let response = server.service().oneshot(get(&format!("{path}{size}{tail}"))).await.unwrap();
            assert_eq!(measure(&response.into_body().collect().await.unwrap().to_bytes()), most, "{path}");
        }
    }
    assert_eq!(fetch(&server, "/range/102400").await.unwrap().1.len(), 100 << 10);
    let (status, cause) = fetch(&server, "/range/102401").await.unwrap();
    assert!(status == 404 && cause.contains("102400"), "{cause}");
}

#[test]
fn files_may_be_as_large_as_stated() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let (file, script) = (folder.path().join("file"), folder.path().join("script"));
    let resize = |size: usize| File::create(&file).unwrap().set_len(size as u64).unwrap();

    server.route("/file", Folder::new(folder.path()).unwrap());
    resize(256 * MIB);
    assert!(exchange(server.addr(), "HEAD /file HTTP/1.1\r\n\r\n").contains("Content-Length: 268435456\r\n"));
    resize(256 * MIB + 1);
    let refusal = exchange(server.addr(), "GET /file HTTP/1.1\r\n\r\n");
    assert!(refusal.starts_with("HTTP/1.1 500") && refusal.contains("over 256 MiB"), "{refusal}");

    std::fs::write(&script, "routes = [{ when = '/', reply.file = 'file' }]").unwrap();
    resize(64 * MIB);
    server.load_script(&script).unwrap();
    assert!(exchange(server.addr(), "HEAD / HTTP/1.1\r\n\r\n").contains("Content-Length: 67108864\r\n"));
    resize(64 * MIB + 1);
    for path in [&script, &file] {
        assert!(server.load_script(path).unwrap_err().to_string().ends_with("the file is over 64 MiB"));
    }
}
