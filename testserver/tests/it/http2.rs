use bytes::Bytes;
use h2::{Reason, client::SendRequest};
use http::{Request, Version};
use http_body_util::Full;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_crawl_testserver::{Host, Reply, Server};

use crate::support::*;

#[tokio::test]
async fn alpn_chooses_http2_and_large_bodies_pass_both_ways() {
    let server = Server::start_with(Host::https().http2());
    server.route("/", Reply::text("0123456789").repeat(300_000).header("Connection", "keep-alive"));
    let request = Request::post(server.url("/")).header("x-a", "1").body(Full::from(vec![7; 200_000]));
    let response = client(&server, tcp()).request(request.unwrap()).await.unwrap();
    assert_eq!(response.version(), Version::HTTP_2);
    assert_eq!(text(response).await.unwrap(), "0123456789".repeat(300_000));
    let request = server.assert_one(format!("POST {}", server.url("/")));
    assert_eq!(
        (request.version(), request.header("x-a"), request.body().len()),
        ("HTTP/2", Some("1"), 200_000)
    );
}

async fn prior_knowledge(server: &Server) -> SendRequest<Bytes> {
    server.define("*", Host::http().http2());
    let stream = server.connector().oneshot("http://a.test".parse().unwrap()).await.unwrap();
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends at once, and resolves to what came of the body and how the stream ended.
fn send(
    sender: &mut SendRequest<Bytes>,
    path: &str,
) -> impl Future<Output = (Vec<u8>, Option<h2::Error>)> + use<> {
    let sent = sender.send_request(Request::get(format!("http://a.test{path}")).body(()).unwrap(), true);
    async move {
        let mut bytes = Vec::new();
        let read = async {
            let mut body = sent?.0.await?.into_body();
            while let Some(data) = body.data().await {
                bytes.extend(data?);
            }
            Ok(())
        };
        let error = read.await.err();
        (bytes, error)
    }
}

#[tokio::test(start_paused = true)]
async fn stream_faults_leave_the_connection_up() {
    let server = Server::in_memory();
    let mut sender = prior_knowledge(&server).await;
    for (reply, body, reason) in [
        (Reply::refuse_stream(), "", Some(Reason::REFUSED_STREAM)),
        (Reply::reset(), "", Some(Reason::INTERNAL_ERROR)),
        (Reply::text("abcdef").reset_after(2), "ab", Some(Reason::INTERNAL_ERROR)),
        (Reply::raw("x"), "", Some(Reason::HTTP_1_1_REQUIRED)),
        (Reply::text("abcdef").trickle(1, SECOND), "abcdef", None),
    ] {
        server.route("/", reply);
        let (bytes, error) = send(&mut sender, "/").await;
        assert_eq!((&bytes[..], error.and_then(|error| error.reason())), (body.as_bytes(), reason));
    }
    server.route("/", Reply::stall());
    assert!(tokio::time::timeout(SECOND, send(&mut sender, "/")).await.is_err());
    sleep(SECOND).await;
    assert_eq!((server.connections(), server.in_flight()), (1, 0));

    server.route("/", Reply::text("abcdef").hang_up_after(2));
    let (bytes, error) = send(&mut sender, "/").await;
    assert!(bytes == b"ab" && error.unwrap().is_io());
}

#[tokio::test(start_paused = true)]
async fn go_away_disowns_its_stream_and_later_ones_but_not_earlier_ones() {
    let server = Server::in_memory();
    server.route("/slow", Reply::text("done").delay(5 * SECOND));
    server.route("/bye", Reply::go_away().hold(3));
    let mut sender = prior_knowledge(&server).await;
    let [earlier, bye, later] = ["/slow", "/bye", "/slow"].map(|path| send(&mut sender, path));
    for disowned in [bye, later] {
        let error = disowned.await.1.unwrap();
        assert!(
            error.is_go_away() && error.is_remote() && error.reason() == Some(Reason::NO_ERROR),
            "{error:?}"
        );
    }
    assert_eq!(earlier.await.0, b"done");
    sleep(SECOND).await;
    assert_eq!((server.open_connections(), server.in_flight()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn go_away_never_disowns_a_stream_that_was_answered() {
    let server = Server::in_memory();
    server.route("/bye", Reply::go_away().delay(SECOND));
    server.route("/quick", "done");
    let mut sender = prior_knowledge(&server).await;
    let [bye, quick] = ["/bye", "/quick"].map(|path| send(&mut sender, path));
    assert_eq!(quick.await.0, b"done");
    assert_eq!(bye.await.1.unwrap().reason(), Some(Reason::REFUSED_STREAM));
}

#[tokio::test(start_paused = true)]
async fn close_answers_and_then_drains_the_connection() {
    let server = Server::in_memory();
    server.route("/", Reply::text("last").close());
    let mut sender = prior_knowledge(&server).await;
    assert_eq!(send(&mut sender, "/").await.0, b"last");
    sleep(SECOND).await;
    assert!(send(&mut sender, "/").await.1.unwrap().is_go_away());
}

#[tokio::test(start_paused = true)]
async fn a_connection_carries_1000_streams_at_once() {
    let server = Server::in_memory();
    server.route("/", Reply::ok().delay(SECOND));
    let mut sender = prior_knowledge(&server).await;
    // By its answer, the client knows the limit.
    send(&mut sender, "/").await;
    let answers = Vec::from_iter((0..1001).map(|_| send(&mut sender.clone(), "/")));
    for answer in answers {
        assert!(answer.await.1.is_none());
    }
    assert_eq!((server.peak_in_flight(), server.request_count()), (1000, 1002));
}

#[tokio::test]
async fn headers_may_take_256_kib() {
    let server = Server::in_memory();
    server.route("/", 200);
    let mut sender = prior_knowledge(&server).await;
    // The pseudo-headers count too, and so do 32 bytes for each header.
    for (size, status) in [((256 << 10) - 256, 200), (256 << 10, 431)] {
        let request = Request::get("http://a.test/").header("a", "a".repeat(size)).body(()).unwrap();
        assert_eq!(sender.send_request(request, true).unwrap().0.await.unwrap().status(), status);
    }
    assert_eq!(server.request_count(), 1);
}
