//! Content codings, sound and damaged, arriving whole and a byte at a time.

use std::time::Duration;

use tower_crawl_testserver::Coding::{self, Brotli, Deflate, Gzip, RawDeflate, Zstd};

use crate::support::*;

const ALL: [(&str, Coding); 5] =
    [("gzip", Gzip), ("deflate", Deflate), ("deflate", RawDeflate), ("br", Brotli), ("zstd", Zstd)];

fn page() -> String {
    (0..40).map(|n| format!("<p>line {n}</p>")).collect()
}

/// The outcomes of one body sent in three ways.
async fn fetch(name: &str, body: Vec<u8>) -> Vec<Outcome> {
    let (server, stack) = in_memory();
    let reply = Reply::ok().header("Content-Encoding", name).body(body);
    server.route("/0", reply.clone());
    server.route("/1", reply.clone().chunked().trickle(1, Duration::from_millis(1)));
    server.route("/2", reply.trickle(7, Duration::from_millis(1)));
    stack.all((0..3).map(|n| get(format!("http://a.test/{n}")).keys(json!({"dont_retry": true})))).await
}

async fn assert_decodes(name: &str, body: Vec<u8>, expected: &str, flags: serde_json::Value) {
    for (way, outcome) in fetch(name, body).await.into_iter().enumerate() {
        assert!(outcome.is_ok(), "{name}, way {way}: {outcome:?}");
        assert_eq!(
            (&*outcome.text(), &outcome.key("download_flags")),
            (expected, &flags),
            "{name}, way {way}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_coding_is_decoded_under_any_of_its_names() {
    let misnamed =
        [("GZip", Gzip), ("x-gzip", Gzip), ("identity, gzip", Gzip), ("deflate", Gzip), ("gzip", Deflate)];
    for (name, coding) in ALL.into_iter().chain(misnamed) {
        assert_decodes(name, coding.encode(page()), &page(), json!(null)).await;
        assert_decodes(name, coding.encode(""), "", json!(null)).await;
    }
    let stacked = Zstd.encode(Brotli.encode(Gzip.encode(page())));
    assert_decodes("gzip, br,zstd", stacked, &page(), json!(null)).await;
    for unknown in ["utf-8", "none", ""] {
        assert_decodes(unknown, page().into(), &page(), json!(null)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn large_bodies_are_decoded_whole() {
    let (server, stack) = in_memory();
    let mut random = fastrand::Rng::with_seed(1);
    for size in [65_535, 65_536, 131_072, 1_500_000] {
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(size).collect();
        for (_, coding) in ALL.into_iter().filter(|(_, coding)| size < 1 << 20 || matches!(coding, Gzip)) {
            for text in [text.clone(), "x".repeat(size)] {
                server.route("/", Reply::text(&*text).compress(coding).chunked());
                assert!(stack.get("http://a.test/").await.text() == text, "{coding:?}, {size}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stray_bytes_after_a_stream_are_ignored() {
    for (name, coding) in ALL {
        for stray in [&b"\n"[..], b"\0\0\0\0\0\0\0\0\0", b"<!-- cached in 0.2 s -->"] {
            assert_decodes(name, [&coding.encode(page()), stray].concat(), &page(), json!(null)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn further_members_and_frames_are_decoded() {
    for (name, coding) in [("gzip", Gzip), ("zstd", Zstd)] {
        assert_decodes(name, [coding.encode("one"), coding.encode("two")].concat(), "onetwo", json!(null))
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_coding_on_an_empty_body_is_ignored() {
    for (name, _) in ALL {
        assert_decodes(name, Vec::new(), "", json!(null)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_wrong_gzip_trailer_is_flagged() {
    let sound = Gzip.encode(page());
    for back in [1, 4, 8] {
        let (at, mut wrong) = (sound.len() - back, sound.clone());
        wrong[at] ^= 1;
        assert_decodes("gzip", wrong, &page(), json!(["bad_trailer"])).await;
        assert_decodes("gzip", sound[..at].to_vec(), &page(), json!(["bad_trailer"])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_early_or_is_corrupt_is_an_error() {
    for (name, coding) in ALL {
        let sound = coding.encode(page());
        for length in [1, 5, sound.len() / 2, sound.len() - 9] {
            for outcome in fetch(name, sound[..length].to_vec()).await {
                assert!(matches!(outcome.kind(), ErrorKind::DataLoss | ErrorKind::Decode), "{name} {length}");
            }
        }
        for outcome in fetch(name, vec![0xff; 40]).await {
            assert_eq!(outcome.kind(), ErrorKind::Decode, "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_is_followed_although_its_body_is_corrupt() {
    let (server, stack) = in_memory();
    server.route("/old", Reply::redirect(301, "/new").header("Content-Encoding", "gzip").body("plain"));
    server.route("/new", "ok");
    assert_eq!(stack.get("http://a.test/old").await.text(), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_bomb_stops_at_the_size_limit() {
    let (server, stack) = in_memory();
    let zeros = || Reply::ok().body([0; 1024]).repeat(2 << 10);
    let bombs = ALL.map(|(_, coding)| zeros().compress(coding));
    for bomb in bombs.into_iter().chain([zeros().compress(Gzip).compress(Zstd)]) {
        server.route("/", bomb);
        let outcome = stack.send(get("http://a.test/").keys(json!({"download_maxsize": 100_000}))).await;
        assert_eq!((outcome.kind(), outcome.key("retry_times")), (ErrorKind::TooLarge, json!(null)));
        assert!(outcome.message().contains("decoded size"));
    }
}

#[tokio::test(start_paused = true)]
async fn damage_anywhere_in_a_stream_ends_the_request() {
    let mut random = fastrand::Rng::with_seed(2);
    for (name, coding) in ALL.into_iter().cycle().take(60) {
        let mut body = coding.encode(page());
        let at = random.usize(..body.len());
        body[at] = random.u8(..);
        for outcome in fetch(name, body).await {
            let kind = outcome.as_ref().err().map(Error::kind);
            assert!(
                matches!(kind, None | Some(ErrorKind::Decode | ErrorKind::DataLoss)),
                "{name}: {outcome:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_off_offers_and_decodes_nothing() {
    let server = Server::in_memory();
    server.route("/", Reply::ok().header("Content-Encoding", "gzip").body(Gzip.encode("tea")));
    let off = tower_crawl_middleware::decompression::DecompressionLayer::new().enabled(false);
    let stack = ServiceBuilder::new().read_body().layer(off).service(server.service());
    assert_eq!(stack.oneshot(get("http://a.test/")).await.unwrap().body().0, Gzip.encode("tea"));
    server.assert_one("/").assert_no_header("accept-encoding");
}
