//! Every host name, Amazon's too, leads to the in-memory server.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use tower_crawl_middleware::s3::S3Layer;

use crate::support::*;

fn with(s3: S3Layer) -> (Server, Stack) {
    let server = Server::in_memory();
    server.route("*", "object");
    let stack = Layers { s3, ..Layers::default() }.in_memory(&server);
    (server, stack)
}

fn signing() -> S3Layer {
    S3Layer::new().credentials("KEY", "hunter2")
}

#[tokio::test(start_paused = true)]
async fn a_url_is_rewritten_to_https_and_the_response_keeps_it() {
    let store = |url| signing().endpoint(url).unwrap();
    for (layer, url, keys, expected) in [
        (
            S3Layer::new(),
            "s3://shop/a/b.txt?versionId=1",
            json!({}),
            "https://shop.s3.us-east-1.amazonaws.com/a/b.txt?versionId=1",
        ),
        (
            signing().region("eu-west-1").unwrap(),
            "s3://my.shop/a+b",
            json!({}),
            "https://s3.eu-west-1.amazonaws.com/my.shop/a%2Bb",
        ),
        (signing(), "s3://shop/a", json!({"is_secure": false}), "http://shop.s3.us-east-1.amazonaws.com/a"),
        (store("http://store.test:9000/"), "s3://shop/a", json!({}), "http://store.test:9000/shop/a"),
        (
            store("https://store.test/s3"),
            "s3://shop/..\\..%2Fother",
            json!({}),
            "https://store.test/s3/shop/..%5C..%2Fother",
        ),
    ] {
        let (server, stack) = with(layer);
        let object = stack.send(get(url).keys(keys)).await.unwrap();
        assert_eq!((object.url().unwrap().as_str(), &*server.assert_one("*").url()), (url, expected));
    }
    assert!(signing().region("x.test/").is_err() && signing().endpoint("store.test:9000").is_err());
}

#[tokio::test(start_paused = true)]
async fn only_what_the_user_asked_of_s3_is_signed() {
    let (log, layer) = (Log::capture(), signing().session_token("hunter2-token"));
    let (server, stack) = with(layer.clone());
    server.route("/moved", Reply::redirect(307, "https://elsewhere.test/"));
    let page = stack.get("s3://shop/moved").await.unwrap();
    assert_eq!(sent(&server, "*", "x-amz-security-token"), ["hunter2-token", "-"]);
    assert_eq!(sent(&server, "*", "authorization")[1], "-");
    assert_eq!(
        stack.send(get("s3://shop/secret").linked_from(&page)).await.kind(),
        ErrorKind::UnsupportedScheme
    );
    for url in ["s3://../a", "s3://shop:1/a"] {
        assert_eq!(stack.get(url).await.kind(), ErrorKind::InvalidRequest, "{url}");
    }
    let shown = format!("{layer:?}{}", log.text());
    assert!(server.request_count() == 2 && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs a Python with botocore, named in $BOTOCORE_PYTHON"]
async fn botocore_computes_the_same_signatures() {
    let mut seen = Vec::new();
    for layer in [
        signing(),
        signing()
            .session_token("t/k=")
            .region("eu-west-1")
            .unwrap()
            .endpoint("http://store.test:9000")
            .unwrap(),
    ] {
        let (server, stack) = with(layer);
        let urls = [
            "shop",
            "shop/",
            "my.shop/a//b",
            "shop/a b+c%25/é~*(!)=&",
            "shop/?prefix=a%20b%2F&list-type=2&acl",
            "KEY:hunter2@shop/a",
        ];
        for url in urls {
            stack.get(format!("s3://{url}")).await.unwrap();
        }
        stack
            .send(get("s3://shop/a").header("x-amz-request-payer", "requester").header("range", "bytes=0-1"))
            .await
            .unwrap();
        stack.send(get("s3://shop/a").sending(Method::PUT, "data")).await.unwrap();
        seen.extend(server.requests().iter().map(|request| {
            let headers = request.headers().map(|(name, value)| (name.to_lowercase(), json!(String::from_utf8_lossy(value))));
            json!({"method": request.method(), "url": request.url(), "headers": headers.collect::<serde_json::Map<_, _>>()})
        }));
    }
    let mut python = Command::new(std::env::var("BOTOCORE_PYTHON").unwrap());
    let python = python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sigv4.py"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut python = python.spawn().unwrap();
    python.stdin.take().unwrap().write_all(json!(seen).to_string().as_bytes()).unwrap();
    let theirs = String::from_utf8(python.wait_with_output().unwrap().stdout).unwrap();
    let ours: Vec<_> = seen
        .iter()
        .map(|it| it["headers"]["authorization"].as_str().unwrap().rsplit('=').next().unwrap())
        .collect();
    assert_eq!((ours.len(), ours), (16, theirs.lines().collect()));
}
