use std::fs;

use tower_crawl_testserver::{Endpoint, Server};

use crate::support::*;

fn load(server: &Server, name: &str, script: impl AsRef<[u8]>) -> Result<Vec<(String, Endpoint)>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), script).unwrap();
    fs::write(folder.path().join("page.css"), "from a file").unwrap();
    let loaded = server.load_script(folder.path().join(name));
    loaded.map_err(|error| error.to_string()[folder.path().as_os_str().len() + 1..].to_owned())
}

#[tokio::test]
async fn the_readmes_script_does_what_it_says() {
    let readme = include_str!("../../README.md");
    let script = readme.split("```toml").nth(2).unwrap().split("```").next().unwrap();
    let server = Server::start();
    let [(name, secure)] = &load(&server, "s.toml", script).unwrap()[..] else { panic!() };
    assert_eq!(name, "secure");
    let client = client(&server, tcp());
    let visit = async |url: &str| client.request(get(url)).await.unwrap();
    for status in [503, 503, 200] {
        assert_eq!(visit(&server.url("/flaky")).await.status(), status);
    }
    assert_eq!(visit(&server.url("/away")).await.headers()["location"], secure.url("/product/1"));
    assert!(text(visit(&secure.url("/product/1")).await).await.unwrap().contains("SKU-000001"));
    assert_eq!(visit(&server.url("/product/1")).await.status(), 404);
    assert!(text(visit(&server.url("/cut")).await).await.is_err());
}

#[test]
fn replies_reach_the_wire_as_written() {
    for (reply, expected) in [
        (
            r#"{"status": 201, "headers": {"A": [1, "b"]}}"#,
            "201 Created\r\nA: 1\r\nA: b\r\nContent-Length: 0\r\n\r\n",
        ),
        (
            r#"{"json": {"a": [1]}, "framing": "Close"}"#,
            "application/json\r\nConnection: close\r\n\r\n{\"a\":[1]}",
        ),
        (
            r#"{"html": "${x}", "headers": {"content-type": "a/b"}}"#,
            "OK\r\nContent-Type: a/b\r\nContent-Length: 4\r\n\r\n${x}",
        ),
        (r#"{"json": "{\"b\": 1.0, \"a\": 2}"}"#, "\r\n\r\n{\"b\": 1.0, \"a\": 2}"),
        (r#"{"repeat": 9000000000000000000, "compress": "br"}"#, "br\r\nContent-Length: 1\r\n\r\n;"),
        (r#"{"file": "page.css"}"#, "text/css\r\nContent-Length: 11\r\n\r\nfrom a file"),
        (r#"{"base64": "YW\nI=", "repeat": 3, "hang_up_after": 5}"#, "Content-Length: 6\r\n\r\nababa"),
        (r#"{"raw": "HTTP/9\r\n"}"#, "HTTP/9\r\n"),
    ] {
        let server = Server::start();
        load(&server, "s.json", format!(r#"{{"routes": [{{"when": "/", "reply": {reply}}}]}}"#)).unwrap();
        let response = exchange(server.addr(), "GET / HTTP/1.1\r\n\r\n");
        assert!(response.ends_with(expected), "{response:?}");
    }
}

#[test]
fn request_headers_are_written_as_a_replys_are() {
    let server = Server::start();
    let route =
        "when = '/'\nhost = 'a.test'\nrequest_headers = { Referer = '${main}/a', N = 1 }\nreply.body = 'met'";
    load(&server, "s", format!("[[routes]]\n{route}")).unwrap();
    for (n, is_met) in [(1, true), (2, false)] {
        let request =
            format!("GET / HTTP/1.1\r\nHost: a.test\r\nReferer: {}\r\nN: {n}\r\n\r\n", server.url("/a"));
        assert_eq!(exchange(server.addr(), request).ends_with("met"), is_met);
    }
}

#[tokio::test]
async fn a_script_reads_the_same_however_it_was_saved() {
    let toml = "\n[[routes]]  \nwhen = \" get / \"\n\nreply.body = \"\"\"\ncafé\n€\"\"\"\n";
    let json = "\n {\"routes\": [\n{\"when\": \"/\", \"reply\": {\"body\": \"café\\n€\"}}]}\n";
    for text in [toml, json] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for bytes in [text.into(), windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let server = Server::in_memory();
            load(&server, "script.txt", bytes).unwrap();
            assert_eq!(fetch(&server, "/").await.unwrap().1, "café\n€");
        }
    }
}

#[test]
fn a_bad_script_names_its_line_and_cause_and_adds_nothing() {
    let server = Server::start();
    let second = |rest: &str| {
        format!("[[routes]]\nwhen = '/'\nreply = {{}}\n\n[[routes]]\nwhen = '/b'\n{rest}\n").into_bytes()
    };
    for (script, expected) in [
        (second("reply = {"), "s:7: "),
        (second("reply.stauts = 1"), "s:7: unknown field `stauts`"),
        (second("reply.delay = '1s'"), "s:7: \"1s\" is not a time"),
        (second("reply.delay = -1"), "s:7: -1 is not a time"),
        (second(""), "s:5: a route needs `reply`"),
        (second("reply.status = 42"), "s:5: the status 42"),
        (second("reply = { body = '', raw = '' }"), "s:5: `body` and `raw` cannot"),
        (second("reply = { fault = 'reset', status = 500 }"), "s:5: `fault` and `status` cannot"),
        (second("reply.compress = 'zip'"), "s:5: `compress` cannot be \"zip\"; it is one of gzip"),
        (
            second("reply = { body = 'ab', repeat = 2147483649, compress = 'gzip' }"),
            "s:5: `compress` takes at most",
        ),
        (
            second("reply.redirect = '${mian}/'"),
            "s:5: \"${mian}/\" names a host that the script does not have",
        ),
        (second("reply.headers.Link = '${a}'"), "s:5: \"${a}\" names a host"),
        (
            second("host = 'mian'"),
            "s:5: \"mian\" names a host that the script does not have; it has [\"main\"]",
        ),
        (second("reply.json.day = 2024-01-02"), "s:5: JSON has no dates"),
        (second("reply.file = 'missing'"), "s:5: cannot read"),
        (second("folder = 'missing'"), "s:5: cannot serve"),
        (second("reply = {}\nfaults = [{ rate = 5 }]"), "s:5: fault rates lie between 0 and 1"),
        (second("reply = {}\n[[hosts]]\nname = 'a'\nkind = 'ftp'"), "s:8: `kind` cannot be \"ftp\""),
        (b"version = 2\nroutes = []".into(), "s:1: this is a script of version 2"),
        (b"routes = []\n# caf\xe9".into(), "s:2: this is not UTF-8"),
        (
            b"{\"routes\": [\n{\"when\": \"/\", \"reply\": {}},\n{\"when\": \"cart\",\n\"reply\": {}}]}"
                .into(),
            "s:3: \"cart\" is no pattern",
        ),
        (b"{\"routes\": [\n{\"when\": 1}]}".into(), "s:2: invalid type: integer `1`, expected a string"),
    ] {
        let error = load(&server, "s", script).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(exchange(server.addr(), "GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
}
