use std::io::Read;

use tower_crawl_testserver::{Coding, Faults, Framing, Host, Reply, Request, Server, When};

use crate::support::*;

#[tokio::test]
async fn the_most_specific_route_wins_whatever_the_order() {
    let routes = [
        ("*", "any", "http://a.test/x"),
        ("/docs/*", "prefix", "http://a.test/docs/x"),
        ("/docs/api/*", "longer", "http://a.test/docs/api/x"),
        ("/docs/api/one", "exact", "http://a.test/docs/api/one?q=b"),
        ("/docs/api/one?q=a b", "query", "http://a.test/docs/api/one?z=1&q=a+b"),
        ("https://B.test/*", "host", "https://b.test:8443/x"),
        ("https://b.test:9/", "port", "https://b.test:9"),
        ("/café", "decoded", "http://a.test/caf%C3%A9"),
        ("POST /x", "never", "http://a.test/x"),
    ];
    for order in [routes.to_vec(), routes.iter().rev().copied().collect()] {
        let server = Server::in_memory();
        for (pattern, body, _) in order {
            server.route(pattern, body);
        }
        for (_, body, url) in &routes[..8] {
            assert_eq!(fetch(&server, url).await.unwrap().1, *body);
        }
    }
}

#[tokio::test]
async fn closures_match_and_answer_and_a_later_route_replaces_an_equal_one() {
    let server = Server::in_memory();
    server.route("*", "old");
    server.route("*", "new");
    let long = When::any().matching(|request| request.path().len() > 5);
    server.route(long, |request: &Request| Reply::text(request.url()));
    assert_eq!(fetch(&server, "/a").await.unwrap().1, "new");
    assert_eq!(fetch(&server, "/longer?x").await.unwrap().1, "http://server.test/longer?x");
}

#[tokio::test]
async fn conditions_add_up() {
    let server = Server::in_memory();
    let when = When::new("/a").method("get").host("b.test:81").query("q", "x y");
    let route = server.route(when.clone(), 7.to_string()).expect(..2);
    assert_eq!(statuses(&server, ["http://b.test/a?q=x+y", "http://b.test:81/a?q=x"]).await, [404, 404]);
    assert_eq!(fetch(&server, "http://b.test:81/a?q=x+y").await.unwrap().1, "7");
    assert_eq!(server.received(when)[0].param("q").unwrap(), "x y");
    server.verify();
    fetch(&server, "http://b.test:81/a?q=x+y").await.unwrap();
    assert!(panic_of(|| server.verify()).contains("expected 0 to 1, got 2"));
    route.expect(2);
}

#[test]
fn a_bad_pattern_says_how_to_write_one() {
    assert!(panic_of(|| When::new("GET cart")).contains("\"GET /path\""));
    assert!(panic_of(|| When::new("/a/*/b")).contains("%2A"));
}

async fn statuses(server: &Server, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for path in paths {
        statuses.push(fetch(server, path.as_ref()).await.unwrap().0);
    }
    statuses
}

#[tokio::test]
async fn sequences_play_in_order_and_repeat_their_last() {
    let server = Server::in_memory();
    server.route("/a", Reply::status(503).times(2).then(429).times(0).then(200));
    server.route("/b", [Reply::status(500), Reply::status(201)]);
    server.route("/c/*", Reply::status(503).then(200).per_url());
    assert_eq!(statuses(&server, ["/a"; 4]).await, [503, 503, 200, 200]);
    assert_eq!(statuses(&server, ["/b"; 3]).await, [500, 201, 201]);
    assert_eq!(statuses(&server, ["/c/1", "/c/2", "/c/1", "/c/2"]).await, [503, 503, 200, 200]);
}

#[tokio::test]
async fn random_faults_keep_their_rate_and_ignore_the_order() {
    let run = async |seed, paths: Vec<String>| {
        let server = Server::in_memory();
        server.route("*", Faults::new(200).seed(seed).rate(0.2, 503).rate(0.1, 500));
        statuses(&server, paths).await
    };
    let paths: Vec<_> = (0..1000).map(|page| format!("/{page}")).collect();
    let forwards = run(1, paths.clone()).await;
    let backwards = run(1, paths.iter().rev().cloned().collect()).await;
    assert!(forwards.iter().eq(backwards.iter().rev()));
    assert_ne!(forwards[..50], run(2, paths[..50].to_vec()).await);
    for statuses in [forwards, run(1, vec!["/same".into(); 1000]).await] {
        let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
        assert!((160..240).contains(&count(503)) && (70..130).contains(&count(500)));
    }

    let server = Server::in_memory();
    server.route("*", Faults::new(200).rate(1.0, 503).at_most(2));
    assert_eq!(statuses(&server, ["/"; 3]).await, [503, 503, 200]);
}

#[test]
fn replies_are_framed_as_asked() {
    let head = "HTTP/1.1 200 OK\r\n";
    let abc = || Reply::ok().body("abc");
    for (reply, rest) in [
        (abc().header("x-ODD ", "1"), "x-ODD : 1\r\nContent-Length: 3\r\n\r\nabc"),
        (abc().repeat(2), "Content-Length: 6\r\n\r\nabcabc"),
        (abc().header("content-length", "ten"), "content-length: ten\r\n\r\nabc"),
        (abc().framing(Framing::Close), "Connection: close\r\n\r\nabc"),
        (
            abc().chunked().trickle(2, SECOND / 1000),
            "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n",
        ),
        (abc().chunked().hang_up_after(3), "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"),
        (abc().hang_up_after(0), "Content-Length: 3\r\n\r\n"),
    ] {
        assert_eq!(on_the_wire(reply), format!("{head}{rest}"));
    }
    assert_eq!(on_the_wire(abc().with_status(304)), "HTTP/1.1 304 Not Modified\r\n\r\n");
    assert_eq!(on_the_wire(Reply::raw("not HTTP")), "not HTTP");
}

#[test]
fn pipelined_requests_and_head_are_answered_in_order() {
    let server = Server::start();
    server.route("*", |request: &Request| Reply::ok().body(request.path()));
    let response = exchange(server.addr(), "HEAD /one HTTP/1.1\r\n\r\n\r\nGET /two HTTP/1.1\r\n\r\n");
    assert_eq!(response, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n".repeat(2) + "/two");
}

#[tokio::test]
async fn every_coding_decodes_to_the_repeated_body() {
    use http_body_util::BodyExt;
    use tower::ServiceExt;

    let server = Server::in_memory();
    for (coding, token) in [
        (Coding::Gzip, "gzip"),
        (Coding::Deflate, "deflate"),
        (Coding::RawDeflate, "deflate"),
        (Coding::Brotli, "br"),
        (Coding::Zstd, "zstd"),
    ] {
        server.route(
            "/",
            [Reply::text("abc").repeat(30_000).compress(coding), Reply::ok().compress(coding).body("late")],
        );
        for expected in ["abc".repeat(30_000), "late".into()] {
            let response = server.service().oneshot(get("/")).await.unwrap();
            assert_eq!(response.headers()["content-encoding"], token);
            let bytes = &response.into_body().collect().await.unwrap().to_bytes()[..];
            let mut decoder: Box<dyn Read> = match coding {
                Coding::Gzip => Box::new(flate2::read::GzDecoder::new(bytes)),
                Coding::Deflate => Box::new(flate2::read::ZlibDecoder::new(bytes)),
                Coding::RawDeflate => Box::new(flate2::read::DeflateDecoder::new(bytes)),
                Coding::Brotli => Box::new(brotli::Decompressor::new(bytes, 4096)),
                _ => Box::new(zstd::Decoder::new(bytes).unwrap()),
            };
            assert_eq!(std::io::read_to_string(&mut decoder).unwrap(), expected);
        }
    }
}

#[test]
fn hundreds_run_at_once_and_each_stops_on_drop() {
    let servers: Vec<_> = (0..200).map(|_| Server::start()).collect();
    for (index, server) in servers.iter().enumerate() {
        server.route("/", Reply::text(format!("#{index}")));
    }
    for (index, server) in servers.iter().enumerate() {
        assert!(exchange(server.addr(), "GET / HTTP/1.1\r\n\r\n").ends_with(&format!("#{index}")));
    }
    let mut open = connect(servers[0].addr());
    drop(servers);
    assert!(matches!(
        open.read(&mut [0]).map_err(|error| error.kind()),
        Ok(0) | Err(std::io::ErrorKind::ConnectionReset)
    ));
}

#[test]
fn a_route_can_name_one_socket_and_a_taken_port_is_an_error() {
    let server = Server::start();
    let other = server.listen(Host::http());
    server.route("/", "first");
    server.route(other.url("/"), "second");
    assert!(exchange(server.addr(), "GET / HTTP/1.1\r\n\r\n").ends_with("first"));
    assert!(exchange(other.addr(), "GET / HTTP/1.1\r\n\r\n").ends_with("second"));
    let error = server.try_listen(Host::http().port(other.addr().port())).unwrap_err();
    assert!(error.to_string().starts_with(&format!("cannot listen on {}", other.addr())));
}
