use std::time::SystemTime;

use tower_crawl_middleware::{
    Url,
    cookies::{CookiesLayer, Jar, Jars},
};

use crate::support::*;

/// `/set?c=COOKIE` sets a cookie.
fn with(jars: &Jars) -> (Server, Stack) {
    let server = Server::in_memory();
    server.route("/set", |request: &tower_crawl_testserver::Request| {
        Reply::ok().header("Set-Cookie", &*request.param("c").unwrap())
    });
    server.route("/", "ok");
    let stack =
        Layers { cookies: CookiesLayer::with_jars(jars.clone()), ..Layers::default() }.in_memory(&server);
    (server, stack)
}

#[test]
fn a_domain_must_cover_its_sender_and_be_no_public_suffix() {
    for (sender, attributes, receiver, expected) in [
        ("a.example.com", "", "a.example.com:81", true),
        ("example.com", "", "a.example.com", false),
        ("a.example.com", "Domain=.EXAMPLE.com", "b.example.com", true),
        ("a.example.com", "Domain=b.example.com", "b.example.com", false),
        ("notexample.com", "Domain=example.com", "example.com", false),
        ("example.com", "Domain=com", "other.com", false),
        ("example.com.", "Domain=com.", "other.com.", false),
        ("example.co.uk", "Domain=co.uk", "example.co.uk", false),
        ("a.github.io", "Domain=github.io", "b.github.io", false),
        ("github.io", "Domain=github.io", "github.io", true),
        ("github.io", "Domain=github.io", "a.github.io", false),
        ("localhost", "Domain=localhost", "localhost", true),
        ("127.0.0.1", "Domain=0.0.1", "127.0.0.1", false),
        ("127.0.0.1", "Secure", "127.0.0.1", false),
        ("example.com", "Max-Age=0", "example.com", false),
        ("example.com", "Max-Age=99999999999999999999", "example.com", true),
    ] {
        let (mut jar, now, url) =
            (Jar::new(), SystemTime::now(), |host| Url::parse(&format!("http://{host}/")).unwrap());
        jar.store(&url(sender), format!("a=1; {attributes}"), now);
        assert_eq!(
            jar.matching(&url(receiver), now).len(),
            usize::from(expected),
            "{sender} {attributes} {receiver}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn named_jars_are_independent_and_can_be_forked() {
    let jars = Jars::new();
    let (server, stack) = with(&jars);
    let send = async |path, jar| {
        stack.send(get(format!("http://a.test{path}")).keys(json!({"cookiejar": jar}))).await.unwrap()
    };
    send("/set?c=who=nobody", json!(null)).await;
    send("/set?c=who=one", json!(1)).await;
    jars.fork(1, "copy");
    send("/set?c=more=yes", json!("copy")).await;
    for jar in [json!(null), json!(1), json!("1"), json!("copy")] {
        send("/", jar).await;
    }
    assert_eq!(sent(&server, "/", "cookie"), ["who=nobody", "who=one", "-", "who=one; more=yes"]);
    assert_eq!(jars.get(()).iter().map(|cookie| &cookie.value[..]).collect::<Vec<_>>(), [b"nobody"]);
    let revision = jars.revision();
    jars.remove(1);
    assert!(jars.get(1).iter().next().is_none() && jars.revision() > revision);
}

#[tokio::test(start_paused = true)]
async fn given_cookies_join_the_jar_unless_merging_is_off() {
    let (server, stack) = with(&Jars::new());
    let page = || get("http://a.test/");
    stack.send(page().keys(json!({"cookies": {"a": 1, "b": "2"}}))).await.unwrap();
    stack.send(page().header("cookie", "b=own; c=3")).await.unwrap();
    stack
        .send(page().header("cookie", "c=3").keys(json!({"dont_merge_cookies": true, "cookies": {"d": 4}})))
        .await
        .unwrap();
    stack.send(get("http://a.test/set?c=e=5").keys(json!({"dont_merge_cookies": true}))).await.unwrap();
    stack.send(page()).await.unwrap();
    assert_eq!(sent(&server, "/", "cookie"), ["a=1; b=2", "b=own; c=3; a=1", "c=3", "a=1; b=2"]);
    for value in ["x; admin=1", "x\r\nAdmin: 1"] {
        assert!(
            stack.send(page().keys(json!({"cookies": {"bad": value}}))).await.message().contains("\"bad\"")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn jars_are_saved_and_loaded_byte_for_byte() {
    let (folder, jars) = (tempfile::tempdir().unwrap(), Jars::new());
    let (server, stack) = with(&jars);
    server.route(
        "/raw",
        Reply::status(404).header("Set-Cookie", b"z=caf\xe9").header("Set-Cookie", "a=\"b c\""),
    );
    stack.send(get("http://a.test/raw").keys(json!({"cookiejar": "x"}))).await.unwrap_err();
    let file = folder.path().join("jars.json");
    jars.save(&file).unwrap();
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);

    let text = format!("\u{feff}{}\r\n", std::fs::read_to_string(&file).unwrap());
    for saved in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let loaded = Jars::new();
        std::fs::write(&file, saved).unwrap();
        loaded.load(&file).unwrap();
        let (server, stack) = with(&loaded);
        stack.send(get("http://a.test/").keys(json!({"cookiejar": "x"}))).await.unwrap();
        assert_eq!(server.requests()[0].header_values("cookie").next().unwrap(), b"z=caf\xe9; a=\"b c\"");
    }
    assert!(jars.load_json(r#"{"version": 2, "jars": 0}"#).unwrap_err().to_string().contains("format 2"));
}
