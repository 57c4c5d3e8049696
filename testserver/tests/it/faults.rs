use std::io::{ErrorKind, Read, Write};

use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower::ServiceExt;
use tower_crawl_testserver::{Gate, Host, Reply, Server};

use crate::support::*;

const GET: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

#[tokio::test]
async fn a_connection_ends_the_same_way_on_a_socket_and_in_memory() {
    let body = || Reply::ok().body("abcdef");
    for (reply, requests, tail, is_reset) in [
        (Reply::hang_up(), 1, "", false),
        (Reply::reset(), 1, "", true),
        (body().hang_up_after(2), 1, "\nab", false),
        (body().reset_after(2), 1, "\nab", true),
        (body().hang_up_when_idle(SECOND / 100), 1, "\nabcdef", false),
        (body().reset_when_idle(SECOND / 100), 1, "\nabcdef", true),
        (body().hang_up_on_reuse(), 2, "\nabcdef", false),
        (body().reset_on_reuse(), 2, "\nabcdef", true),
    ] {
        let server = Server::start();
        let route = server.route("/", reply);
        let (mut over_tcp, mut in_memory) = (Vec::new(), Vec::new());

        let mut socket = connect(server.addr());
        socket.write_all(&GET.repeat(requests)).unwrap();
        let tcp_end = socket.read_to_end(&mut over_tcp);
        let mut stream = server.connector().oneshot("http://a.test".parse().unwrap()).await.unwrap();
        stream.write_all(&GET.repeat(requests)).await.unwrap();
        let memory_end = stream.read_to_end(&mut in_memory).await;

        assert!(over_tcp.ends_with(tail.as_bytes()) && over_tcp.is_empty() == tail.is_empty());
        assert_eq!(over_tcp, in_memory);
        for end in [tcp_end, memory_end] {
            assert_eq!(end.err().map(|error| error.kind()), is_reset.then_some(ErrorKind::ConnectionReset));
        }
        assert_eq!((route.hits(), server.request_count()), (2, 2 * requests));
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_and_a_trickle_keep_exact_time() {
    let server = Server::in_memory();
    server.route("/", Reply::text("abcde").delay(10 * SECOND).trickle(2, SECOND));
    let start = Instant::now();
    let mut body = server.service().oneshot(get("/")).await.unwrap().into_body();
    let mut pieces = Vec::new();
    while let Some(frame) = body.frame().await {
        pieces.push((start.elapsed(), frame.unwrap().into_data().unwrap()));
    }
    assert_eq!(pieces, [(10 * SECOND, "ab".into()), (11 * SECOND, "cd".into()), (12 * SECOND, "e".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_client_abandons_is_no_longer_in_flight() {
    let server = Server::in_memory();
    let text = || Reply::text("abc");
    for reply in [
        Reply::stall(),
        text().stall_after(1),
        text().delay(99 * SECOND),
        text().endless().trickle(1, SECOND),
    ] {
        server.route("/", reply);
        assert!(timeout(5 * SECOND, fetch(&server, "/")).await.is_err());
        sleep(SECOND).await;
        assert_eq!((server.in_flight(), server.peak_in_flight()), (0, 1));
    }
    sleep(15 * SECOND).await;
    assert_eq!(server.open_connections(), 0);
}

#[test]
fn an_endless_body_goes_on_and_does_not_starve_other_requests() {
    let server = Server::start();
    server.route("/", Reply::ok().endless());
    server.route("/other", "fine");
    let mut socket = connect(server.addr());
    socket.write_all(GET).unwrap();
    assert_eq!(std::io::copy(&mut (&socket).take(20 << 20), &mut std::io::sink()).unwrap(), 20 << 20);
    assert!(exchange(server.addr(), "GET /other HTTP/1.1\r\n\r\n").ends_with("fine"));
}

#[tokio::test(start_paused = true)]
async fn held_replies_go_together_once_enough_are_in_flight() {
    let server = Server::in_memory();
    server.route("*", Reply::ok().hold(3));
    let (start, mut clients) = (Instant::now(), JoinSet::new());
    for url in ["http://a.test/", "http://a.test/", "http://b.test/"] {
        sleep(SECOND).await;
        let call = server.service().oneshot(get(url));
        clients.spawn(async move { call.await.map(|_| start.elapsed()).unwrap() });
    }
    assert_eq!(clients.join_all().await, [3 * SECOND; 3]);
    assert_eq!((server.peak_in_flight(), server.peak_in_flight_at("a.test")), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_hosts_are_served_at_once() {
    let server = Server::in_memory();
    server.route("/", Reply::ok().hold(1000));
    let call = |host| server.service().oneshot(get(&format!("http://host-{host}.example/")));
    let responses = (0..1000).map(call).collect::<JoinSet<_>>().join_all().await;
    assert!(responses.into_iter().all(|response| response.unwrap().status() == 200));
    assert_eq!((server.peak_in_flight(), server.peak_in_flight_at("host-7.example")), (1000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_gate_holds_a_reply_until_it_opens() {
    let (server, gate) = (Server::in_memory(), Gate::new());
    server.route("/", Reply::ok().gate(&gate));
    let call = tokio::spawn(server.service().oneshot(get("/")));
    server.wait_for_requests(1).await;
    sleep(1000 * SECOND).await;
    assert!(!call.is_finished());
    gate.open();
    assert_eq!(call.await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_host_can_go_down_and_come_back() {
    let server = Server::in_memory();
    server.route("/", 200);
    let client = client(&server, server.connector());
    let visit = || timeout(60 * SECOND, client.request(get("http://a.test/")));
    assert!(visit().await.unwrap().is_ok());

    server.define("A.test", Host::refusing());
    sleep(SECOND).await;
    assert_eq!(server.open_connections(), 0);
    assert!(visit().await.unwrap().unwrap_err().is_connect());
    server.define("a.test", Host::silent());
    assert!(visit().await.is_err());
    server.define("a.test", Host::http().accept_delay(4 * SECOND));
    assert!(visit().await.unwrap().is_ok());
    assert_eq!(server.requests()[1].at(), 65 * SECOND);

    drop(server);
    sleep(SECOND).await;
    assert!(visit().await.unwrap().unwrap_err().is_connect());
}

#[test]
fn a_refusing_socket_refuses() {
    let server = Server::start_with(Host::refusing());
    assert_eq!(std::net::TcpStream::connect(server.addr()).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}
