//! Files as people save them.

use std::fs;

use serde_json::json;
use tower_crawl_testserver::Reply;

use crate::common::{TITLES, World};

const FROM_LIST: &str = "start_urls_file = '${list}'\n[[rules]]\nitem = {}";

/// The text as other editors and systems save it.
fn savings(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}\r\n{}", text.replace('\n', " \r\n\r\n"));
    [
        text.into(),
        text.replace('\n', "\r").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

#[test]
fn a_spider_file_reads_the_same_however_it_is_saved() {
    let world = World::new();
    world.server.route("/", Reply::html("<h1>Oak</h1>"));
    for bytes in savings(&world.fill(&TITLES.replace("title =", "'é' ="))) {
        fs::write(world.path("s.toml"), bytes).unwrap();
        assert_eq!(world.exec(&["run", "s.toml"]).column("é"), json!(["Oak"]));
    }
    fs::write(world.path("s.toml"), b"\n# caf\xe9").unwrap();
    world.exec(&["run", "s.toml"]).exits(1).says("s.toml:2: this line is not UTF-8");
}

#[test]
fn a_url_list_reads_the_same_however_it_is_saved() {
    let world = World::new();
    world.server.route("*", "ok");
    let expected = json!([world.server.url("/a,1"), world.server.url("/b")]);
    let lists = [
        ("list.txt", "# mine\n  SITE/a,1\n# SITE/c\nSITE/b"),
        ("list.txt", "URL\nSITE/a,1\nSITE/b\n"),
        ("list.csv", "Name,Link\nA,\"SITE/a,1\"\n,\n\"B, b\", SITE/b\n"),
        ("list.csv", "Shops of May\nhome;Url\nSITE/x;SITE/a,1\nSITE/y;SITE/b\n"),
        ("list.csv", "sep=;\nNr;Adresse\n1;SITE/a,1\n2;SITE/b\n"),
        ("list.csv", "\"SITE/a,1\",A\nSITE/b,B\n"),
        ("list.csv", "# May\nOrder,URL\n#N/A,\"SITE/a,1\"\n1002,SITE/b\n"),
        ("list.txt", "A\tSITE/a,1\nB\tSITE/b\n"),
    ];
    for (name, text) in lists {
        for bytes in savings(&world.fill(text)) {
            fs::write(world.path(name), &bytes).unwrap();
            let ran = world.run(FROM_LIST, &["-a", &format!("list={name}")]);
            assert_eq!(ran.column("url"), expected, "{:?}", String::from_utf8_lossy(&bytes));
            assert!(!ran.stderr.contains("problem"), "{}", ran.stderr);
        }
    }
    assert_eq!(
        world.exec_with(&["run", "spider.toml", "-a", "list=-"], "SITE/a,1\nSITE/b\n").column("url"),
        expected
    );
}

#[test]
fn an_unclear_url_list_is_refused() {
    let world = World::new();
    let cases = [
        ("a,b\nSITE/a,SITE/b\n", "list.csv:2: cannot tell which column"),
        ("shop.example/a\nSITE/b\n", "list.csv:1: \"shop.example/a\" is not a URL"),
        ("url\n", "it has no URL"),
    ];
    for (text, message) in cases {
        world.write("list.csv", text);
        world.run(FROM_LIST, &["-a", "list=list.csv"]).exits(1).says(message);
    }
    assert!(world.server.requests().is_empty());
}

#[test]
fn a_request_file_reads_the_same_however_it_is_saved() {
    let world = World::new();
    world.server.route("*", "ok");
    for bytes in savings(&world.fill("{\"url\": \"SITE/a\"}\n{\"url\": \"SITE/b\"}\n")) {
        fs::write(world.path("r.jsonl"), bytes).unwrap();
        assert_eq!(world.exec(&["fetch", "--requests", "r.jsonl"]).column("status"), json!([200, 200]));
    }
    let exported = r#"# from a table
        {"url": "SITE/a", "headers": null, "meta": null, "priority": 2.0, "dont_filter": null, "then": null}
        {"url": "SITE/b", "method": null, "priority": null}"#;
    assert_eq!(world.exec_with(&["fetch", "--requests", "-"], exported).column("status"), json!([200, 200]));
    for (text, message) in [
        (r#"[{"url": "SITE/never"}]"#, "r.jsonl:1: expected one whole JSON object on each line"),
        (r#"{"url": "SITE/never", "priority": 2.5}"#, "expected a whole number"),
    ] {
        world.write("r.jsonl", text);
        world.exec(&["fetch", "--requests", "r.jsonl"]).exits(1).says(message);
    }
    world.write("r.jsonl", "{\"url\": \"SITE/never\"}\n\n{\"uri\": 1}\n");
    world.exec(&["fetch", "--requests", "r.jsonl"]).exits(1).says("r.jsonl:3: unknown field `uri`");
    world.server.assert_received("/never", 0);
}

#[test]
fn a_url_list_may_have_100_lines_of_titles() {
    let world = World::new();
    world.server.route("/a", "ok");
    let run = |titles: usize| {
        world.write("list.txt", &("Our shops\n".repeat(titles) + "SITE/a"));
        world.run(FROM_LIST, &["-a", "list=list.txt"])
    };
    assert_eq!(run(100).column("url"), json!([world.server.url("/a")]));
    run(101).exits(1).says("list.txt:101: over 100 lines come before any URL");
}

/// A file that passes the limit fails at its first byte, which spares the test from parsing all of it.
#[test]
fn a_spider_file_or_a_line_of_requests_may_have_64_mib() {
    let world = World::new();
    for (past, spider, requests) in [
        (0, "big:1: ", "big:1: expected one whole"),
        (1, "big: it is over 64 MiB", "big:1: the line is over 64 MiB"),
    ] {
        let text = "?".repeat((64 << 20) + past);
        fs::write(world.path("big"), format!("\0{}", &text[1..])).unwrap();
        world.exec(&["run", "big"]).exits(1).says(spider);
        fs::write(world.path("big"), text + "\r\n").unwrap();
        world.exec(&["fetch", "--requests", "big"]).exits(1).says(requests);
    }
}
