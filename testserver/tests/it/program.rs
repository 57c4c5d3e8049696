use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tower_crawl_testserver::{Httpbin, Server};

use crate::support::*;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tower-crawl-testserver");

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn json_at(addr: SocketAddr, path: &str) -> Value {
    exchange(addr, format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n"))
        .split_once("\r\n\r\n")
        .unwrap()
        .1
        .parse()
        .unwrap()
}

#[test]
fn it_prints_its_url_serves_httpbin_and_shows_its_record() {
    let mut running =
        Running(Command::new(PROGRAM).args(["--port", "0"]).stdout(Stdio::piped()).spawn().unwrap());
    let line = BufReader::new(running.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let addr: SocketAddr = line.rsplit(' ').next().unwrap().strip_prefix("http://").unwrap().parse().unwrap();

    let expected = json!({"args": {"a": ["1", "2"]}, "headers": {"Host": "h"}, "origin": "127.0.0.1", "url": "http://h/get?a=1&a=2"});
    assert_eq!(json_at(addr, "/get?a=1&a=2"), expected);
    exchange(addr, b"POST /post HTTP/1.1\r\nContent-Length: 1\r\n\r\n\xff");
    let record = json_at(addr, "/__requests");
    assert_eq!(record[0]["raw"], "GET /get?a=1&a=2 HTTP/1.1\r\nHost: h\r\n\r\n");
    assert!(record[0].get("raw_base64").is_none() && record[1]["raw_base64"].is_string());
    assert_eq!(
        (&record[1]["body_base64"], &json_at(addr, "/__summary")["requests"]),
        (&json!("/w=="), &json!(2))
    );
    assert!(exchange(addr, "DELETE /__requests HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 204"));
    assert_eq!(json_at(addr, "/__requests"), json!([]));
}

#[test]
fn it_fails_with_the_cause_and_prints_no_url() {
    let taken = Server::start();
    let port = taken.addr().port().to_string();
    for (args, cause) in
        [(["--script", "missing.toml"], "error: missing.toml: "), (["--port", &port], "cannot listen on")]
    {
        let output = Command::new(PROGRAM).args(args).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[tokio::test(start_paused = true)]
async fn httpbin_caps_times_and_refuses_bad_parameters() {
    let server = Server::in_memory();
    server.route("*", Httpbin);
    let start = tokio::time::Instant::now();
    assert_eq!(fetch(&server, "/delay/1e99").await.unwrap().0, 200);
    assert_eq!(start.elapsed(), 10 * SECOND);
    assert_eq!(fetch(&server, "/drip?duration=600&delay=600").await.unwrap().1, "*".repeat(10));
    assert_eq!(start.elapsed(), (10 + 600 + 9 * 60) * SECOND);
    for path in [
        "/delay/nan",
        "/delay/-1",
        "/drip?duration=601",
        "/drip?delay=inf",
        "/drip?delay=600.1",
        "/drip?code=7",
        "/status/99999",
        "/status/200:0",
        "/redirect/0",
        "/redirect-to",
        "/bytes/1?seed=x",
        "/response-headers?a=b%0D%0AEvil:%201",
        "/cookies/set?a%0D%0AEvil:%201=b",
        "/etag/a%0Ab",
    ] {
        assert_eq!(fetch(&server, path).await.unwrap().0, 400, "{path}");
    }
}
