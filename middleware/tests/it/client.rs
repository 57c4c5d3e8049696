//! Odd servers, TLS, HTTP/2 and the pool.

use std::time::Duration;

use tokio::time::sleep;
use tower_crawl_middleware::slot::SlotLayer;
use tower_crawl_testserver::{Certificate, Framing};

use crate::support::*;

/// With no retry layer to hide what the client does itself.
fn once(url: impl AsRef<str>) -> Request<Body> {
    get(url).keys(json!({"dont_retry": true, "download_timeout": 20}))
}

async fn raw(response: impl Into<Vec<u8>>) -> Outcome {
    let (server, stack) = in_memory();
    server.route("/", Reply::raw(response));
    stack.send(once("http://a.test/")).await
}

#[tokio::test(start_paused = true)]
async fn an_unusable_header_line_is_skipped_and_later_ones_are_kept() {
    for line in [
        &b"Spaced : yes"[..],
        b"no colon here",
        b"Warning in /var/www/a.php on line 3: oops",
        b"Control: a\x01b",
        b"Delete: a\x7fb",
        b"Folded: a\r\n\tb",
        b": no name",
        b"Na\xefve: name",
        b"Latin: caf\xe9",
        b"Empty:",
        b" leading: space",
        b"HTTP/1.1 200 OK",
    ] {
        let outcome =
            raw([b"HTTP/1.1 200 OK\r\n", line, b"\r\nLater: kept\r\nContent-Length: 2\r\n\r\nok"].concat())
                .await;
        let response = outcome.unwrap_or_else(|error| panic!("{}: {error:#}", line.escape_ascii()));
        assert_eq!(
            (&response.headers()["later"], &response.body()[..]),
            (&"kept".parse().unwrap(), &b"ok"[..])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn odd_status_lines_and_framing_are_read_as_browsers_read_them() {
    let mut refused = Vec::new();
    for response in [
        &b"HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok"[..],
        b"HTTP/1.1 200 Tr\xe8s bien\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.0 200 OK\n\nok",
        b"\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok and more",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2 ;x=y\r\nok\r\n0\r\nTrailer: z\r\n\r\n",
    ] {
        match raw(response).await {
            Ok(page) => assert_eq!(page.body().text(), "ok", "{}", response.escape_ascii()),
            Err(error) => refused.push(format!("{}: {error:#}", response.escape_ascii())),
        }
    }
    assert!(refused.is_empty(), "{refused:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_length_that_is_no_number_or_disagrees_fails_and_says_so() {
    for length in ["two", "-2", "2\r\nContent-Length: 3", "99999999999999999999999"] {
        let outcome = raw(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\nok")).await;
        assert!(outcome.message().contains("content-length"), "{}", outcome.message());
    }
    assert!(raw("SSH-2.0-OpenSSH\r\n\r\n").await.message().contains("not valid HTTP"));
}

#[tokio::test(start_paused = true)]
async fn many_and_large_headers_are_accepted_up_to_a_limit() {
    let (server, stack) = in_memory();
    server.define("two.test", Host::https().http2());
    let with = |count, size| {
        (0..count).fold(Reply::ok(), |reply, n| reply.header(format!("x-{n}"), "v".repeat(size)))
    };
    server.route("/many", with(3000, 1));
    server.route("/large", with(25, 10_000));
    server.route("/huge", with(100, 10_000));
    for host in ["one.test", "two.test"] {
        assert!(stack.get(format!("https://{host}/many")).await.unwrap().headers().contains_key("x-2999"));
        assert!(stack.get(format!("https://{host}/large")).await.unwrap().headers().contains_key("x-24"));
        assert_eq!(stack.send(once(format!("https://{host}/huge"))).await.kind(), ErrorKind::ConnectionLost);
    }
}

#[tokio::test]
async fn an_idempotent_request_is_sent_again_when_a_reused_connection_closes() {
    for reply in [Reply::text("ok").hang_up_on_reuse(), Reply::text("ok").reset_on_reuse()] {
        let (server, stack) = on_sockets();
        server.route("*", reply);
        for _ in 0..3 {
            assert_eq!(stack.send(once(server.url("/"))).await.text(), "ok");
        }
        let post = stack.send(once(server.url("/")).sending(Method::POST, "x")).await;
        assert_eq!(post.kind(), ErrorKind::ConnectionLost);
    }
}

#[tokio::test]
async fn a_post_is_not_lost_to_a_connection_that_closed_while_idle() {
    for host in [Host::http(), Host::https(), Host::https().http2()] {
        let server = Server::start_with(host);
        let stack = Layers::default().on_sockets(&server);
        server.route("GET /", Reply::ok().hang_up_when_idle(Duration::from_millis(5)));
        server.route("POST /", "posted").expect(1);
        stack.send(once(server.url("/"))).await.unwrap();
        sleep(Duration::from_millis(300)).await;
        assert_eq!(stack.send(once(server.url("/")).sending(Method::POST, "x")).await.text(), "posted");
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_past_a_response_never_answer_the_next_request() {
    let (server, stack) = in_memory();
    let twice =
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong";
    server.route("/a", Reply::raw(twice).keep_alive());
    server.route("/b", "b");
    assert_eq!(stack.send(once("http://a.test/a")).await.text(), "a");
    assert_eq!(stack.send(once("http://a.test/b")).await.text(), "b");
}

#[tokio::test]
async fn tls_that_ends_without_notice_is_flagged_only_if_nothing_shows_the_body_whole() {
    let server = Server::start_with(Host::https());
    let stack = Layers::default().on_sockets(&server);
    server.route("/length", Reply::text("ok").close().without_close_notify());
    server.route("/chunked", Reply::text("ok").chunked().close().without_close_notify());
    server.route("/clean", Reply::text("ok").framing(Framing::Close));
    server.route("/abrupt", Reply::text("ok").framing(Framing::Close).without_close_notify());
    for (path, flags) in [
        ("/length", json!(null)),
        ("/chunked", json!(null)),
        ("/clean", json!(null)),
        ("/abrupt", json!(["partial"])),
    ] {
        let outcome = stack.send(once(server.url(path))).await;
        assert_eq!((outcome.text(), outcome.key("download_flags")), ("ok".into(), flags), "{path}");
    }
}

#[tokio::test]
async fn what_an_http2_server_did_not_process_is_sent_again_a_bounded_number_of_times() {
    for fault in [Reply::refuse_stream, Reply::go_away] {
        let server = Server::start_with(Host::https().http2());
        let stack = Layers::default().on_sockets(&server);
        server.route("/twice", fault().times(2).then("ok")).expect(3);
        server.route("/always", fault()).expect(6);
        assert_eq!(stack.send(once(server.url("/twice")).sending(Method::POST, "x")).await.text(), "ok");
        assert_eq!(stack.send(once(server.url("/always"))).await.kind(), ErrorKind::ConnectionLost);
    }
}

#[tokio::test]
async fn requests_in_flight_survive_a_graceful_goaway() {
    let server = Server::start_with(Host::https().http2_streams(4));
    let stack = Layers { slots: SlotLayer::new().concurrency(16), ..Layers::default() }.on_sockets(&server);
    server.route("/10", Reply::text("ok").close());
    server.route("/30", Reply::text("ok").close());
    server.route("*", "ok");
    for outcome in stack.all((0..60).map(|n| once(server.url(&format!("/{n}"))))).await {
        assert_eq!(outcome.text(), "ok");
    }
}

#[tokio::test]
async fn certificates_are_verified_unless_the_user_opts_out() {
    let server = Server::start_with(Host::https());
    server.route("*", "ok");
    let trusting = Layers::default().over(Client::builder().root_certificate(server.ca_der()));
    let careless = Layers::default().over(Client::builder().verify_certificates(false));
    assert_eq!(trusting.get(server.url("/")).await.text(), "ok");
    assert_eq!(
        Layers::default().over(Client::builder()).send(once(server.url("/"))).await.kind(),
        ErrorKind::Tls
    );
    for certificate in [Certificate::Expired, Certificate::SelfSigned, Certificate::WrongName] {
        let url = server.listen(Host::https().certificate(certificate)).url("/");
        let refused = trusting.send(once(&url)).await;
        assert!(refused.kind() == ErrorKind::Tls && refused.message().contains("certificate"), "{refused:?}");
        assert_eq!(careless.get(url).await.text(), "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn obsolete_tls_names_the_handshake_and_another_connector_can_take_over() {
    let (server, stack) = in_memory();
    server.route("*", "ok");
    server.define("old.test", Host::obsolete_tls());
    let refused = stack.get("https://old.test/").await;
    assert!(refused.kind() == ErrorKind::Tls && refused.message().contains("handshake"), "{refused:?}");
    assert_eq!(stack.get("https://new.test/").await.text(), "ok");

    let plugged =
        Layers::default().over(Client::builder().connector(server.connector()).connector_does_tls(true));
    assert_eq!(plugged.get("https://plugged.test/").await.text(), "ok");
    assert_eq!(server.requests().last().unwrap().server_name(), None);
}

#[tokio::test]
async fn a_refused_connection_is_a_connect_error_with_its_url() {
    let (server, stack) = on_sockets();
    let url = server.listen(Host::refusing()).url("/page");
    let error = stack.get(&url).await.unwrap_err();
    assert_eq!((error.kind(), error.url()), (ErrorKind::Connect, Some(&*url)));
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_reused_after_any_response_that_was_read_to_its_end() {
    let (server, stack) = in_memory();
    server.route("/length", "ok");
    server.route("/chunked", Reply::text("ok").chunked());
    server.route("/empty", 204);
    server.route("/large", Reply::text("x").repeat(1 << 20));
    server.route("/gzip", Reply::text("ok").compress(tower_crawl_testserver::Coding::Gzip).chunked());
    server.route("/slow", Reply::text("slowly").trickle(1, seconds(1)));
    for path in ["length", "chunked", "empty", "large", "gzip", "slow"] {
        stack.get(format!("http://a.test/{path}")).await.unwrap();
        stack.send(get(format!("http://a.test/{path}")).sending(Method::HEAD, ())).await.unwrap();
    }
    stack.send(get("http://a.test/length").sending(Method::POST, vec![7; 1 << 20])).await.unwrap();
    stack.send(get("http://a.test/length").sending(Method::POST, ())).await.unwrap();
    assert_eq!(sent(&server, "POST *", "content-length"), ["1048576", "0"]);
    assert_eq!(server.connections(), 1);
}

#[tokio::test(start_paused = true)]
async fn at_the_cap_the_connection_used_least_recently_makes_way() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let stack = Layers::default().over(client(&server).connector(server.connector()).max_connections(3));
    for host in ["a", "b", "c", "a", "d", "a", "c", "b"] {
        stack.get(format!("http://{host}.test/")).await.unwrap();
    }
    let connections: Vec<_> = server.requests().iter().map(|request| request.connection()).collect();
    assert_eq!(connections, [1, 2, 3, 1, 4, 1, 3, 5]);
    for n in 0..40 {
        let host = format!("{n}.test");
        server.define(&host, Host::https().http2());
        stack.get(format!("{}://{host}/", ["http", "https"][n % 2])).await.unwrap();
    }
    sleep(seconds(1)).await;
    assert_eq!(server.open_connections(), 3);
}

#[tokio::test(start_paused = true)]
async fn idle_connections_close_and_busy_ones_do_not() {
    let server = Server::in_memory();
    server.define("two.test", Host::https().http2());
    server.route("/", "ok");
    server.route("/slow", Reply::text("ok").delay(seconds(100)));
    let stack =
        Layers::default().over(client(&server).connector(server.connector()).idle_timeout(seconds(8)));
    for path in ["", "slow", ""] {
        for outcome in stack.all(["one", "two"].map(|host| get(format!("https://{host}.test/{path}")))).await
        {
            assert_eq!(outcome.text(), "ok");
        }
        sleep(seconds(7)).await;
        assert_eq!(server.open_connections(), 2, "/{path}");
        sleep(seconds(6)).await;
        assert_eq!(server.open_connections(), 0, "/{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn http2_requests_share_one_connection() {
    let server = Server::in_memory();
    server.define("a.test", Host::https().http2());
    server.route("*", Reply::text("ok").delay(seconds(1)));
    let stack = Layers { slots: SlotLayer::new().concurrency(8), ..Layers::default() }.in_memory(&server);
    for outcome in stack.all((0..24).map(|_| get("https://u:pw@a.test/"))).await {
        assert_eq!(outcome.unwrap().version(), http::Version::HTTP_2);
    }
    let requests = server.requests();
    assert!(
        requests.iter().all(|it| it.connection() == requests[0].connection() && it.authority() == "a.test")
    );
    assert_eq!((server.peak_in_flight(), server.open_connections()), (8, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_share_the_pool_and_each_gets_its_own_answer() {
    for host in [Host::http(), Host::https(), Host::https().http2()] {
        let server = Server::start_with(host);
        server.route("*", |request: &tower_crawl_testserver::Request| {
            Reply::text(request.path()).repeat(3000).chunked()
        });
        let stack =
            Layers { slots: SlotLayer::new().concurrency(6), ..Layers::default() }.on_sockets(&server);
        let tasks = (0..8).map(|task| {
            let (stack, base) = (stack.clone(), server.url(""));
            tokio::spawn(async move {
                for path in (0..10).map(|n| format!("/{task}-{n}")) {
                    assert!(stack.send(once(format!("{base}{path}"))).await.text() == path.repeat(3000));
                }
            })
        });
        futures_util::future::try_join_all(tasks).await.unwrap();
        assert!(server.connections() <= 6 && server.peak_in_flight() <= 6);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_request_needs_no_layer_and_a_streamed_body_is_sent() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let client = client(&server).connector(server.connector()).build();
    let body = Body::stream(http_body_util::Full::new(bytes::Bytes::from("streamed")));
    client.clone().oneshot(Request::put("http://u:pw@a.test?x=1").body(body).unwrap()).await.unwrap();
    let seen = server.assert_one("PUT /");
    assert_eq!(
        (seen.target(), seen.header("host"), seen.body()),
        ("/?x=1", Some("a.test"), &b"streamed"[..])
    );
    let relative = client.oneshot(Request::get("/path").body(()).unwrap()).await;
    assert_eq!(relative.unwrap_err().kind(), ErrorKind::InvalidRequest);
}

#[tokio::test]
async fn a_response_with_over_100_headers_costs_no_second_request_or_connection() {
    let (server, client) = (Server::start(), Client::new());
    server.route("*", (0..150).fold(Reply::text("tea"), |reply, n| reply.header(format!("x-{n}"), "v")));
    let stack = ServiceBuilder::new().read_body().service(client);
    let steps = [("HEAD", "", ""), ("GET", "", "tea"), ("POST", "a", "tea")];
    for (method, body, expected) in steps {
        // Each is also the first of a connection once.
        for stack in [stack.clone(), ServiceBuilder::new().read_body().service(Client::new())] {
            let request = http::Request::builder().method(method).uri(server.url("/")).body(body).unwrap();
            let response = stack.oneshot(request).await.unwrap();
            assert_eq!(
                (&*response.body().text(), response.headers().contains_key("x-149")),
                (expected, true)
            );
        }
    }
    let connections: std::collections::BTreeSet<_> =
        server.requests().iter().map(|it| it.connection()).collect();
    assert_eq!((server.request_count(), connections.len()), (6, 4));
}

#[tokio::test]
async fn an_upload_goes_on_after_an_early_response_with_over_100_headers() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    const LENGTH: usize = 20 << 20;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_u8().await.unwrap();
        let head = format!("HTTP/1.1 200 OK\r\n{}Content-Length: 3\r\n\r\n", "X: y\r\n".repeat(150));
        socket.write_all(head.as_bytes()).await.unwrap();
        socket.read_exact(&mut vec![0; LENGTH]).await.unwrap();
        socket.write_all(b"tea").await.unwrap();
        socket.read_to_end(&mut Vec::new()).await
    });
    let stack = ServiceBuilder::new().read_body().download_timeout().service(Client::new());
    let response = stack.oneshot(http::Request::post(url).body(vec![0; LENGTH]).unwrap()).await.unwrap();
    assert_eq!(response.body().text(), "tea");
}

#[tokio::test(start_paused = true)]
async fn a_chunked_body_may_have_100_trailers() {
    let with = |count| {
        format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n{}\r\n",
            "X: y\r\n".repeat(count)
        )
    };
    assert_eq!(raw(with(100)).await.unwrap().body().text(), "a");
    assert_eq!(raw(with(101)).await.kind(), ErrorKind::DataLoss);
}
