//! The commands beside `run`.

use serde_json::json;
use tower_crawl_testserver::Reply;

use crate::common::{Ran, World};

#[test]
fn fetch_gives_a_line_for_every_outcome() {
    let world = World::new();
    world.server.route("POST /a", Reply::text("é").header("X-Two", "1").header("X-Two", "2"));
    world.server.route("/gone", 404);
    let requests = r#"{"url": "SITE/a", "json": [1], "meta": {"id": 1}, "then": [{"url": "gone"}, {"url": "http://["}]}
        {"url": "ht tp://ada:hunter2@x"}
        {"url": "SITE/b", "headers": {"bad name": "1"}}"#;
    let ran = world.exec_with(&["fetch", "--requests", "-"], requests);
    let lines = ran.exits(0).lines();
    let mut kinds: Vec<_> =
        lines.iter().map(|line| line["error"]["kind"].as_str().unwrap_or("page")).collect();
    kinds.sort_unstable();
    assert_eq!(kinds, ["http_status", "invalid_request", "invalid_request", "invalid_request", "page"]);
    let page = lines.iter().find(|line| line["status"] == 200).unwrap();
    assert_eq!(
        [&page["body"], &page["headers"]["x-two"], &page["meta"]["id"]],
        [&json!("é"), &json!(["1", "2"]), &json!(1)]
    );
    assert!(!ran.stdout.contains("hunter2"));
    assert_eq!(ran.stderr, "");
}

#[test]
fn select_reads_a_url_a_file_or_standard_input() {
    let (world, html) = (World::new(), "<p>a <b>1</b><p>\u{1b}[2J\u{9b} 22");
    world.server.route("/", Reply::html(html));
    world.server.route("/gone", 404);
    world.write("page.html", html);
    world.write("page.json", r#"{"a": [{"b": 1}]}"#);
    for page in ["SITE/", "page.html", "-"] {
        let ran = world.exec_with(&["select", page, "--css", "p::text"], if page == "-" { html } else { "" });
        assert_eq!(ran.exits(0).stdout, "\"a \"\n\"\\u001b[2J\\u009b 22\"\n");
    }
    assert_eq!(
        world.exec(&["select", "page.html", "--xpath", "//p", "--text", "--re", r" (\d+)"]).lines(),
        ["1", "22"]
    );
    assert_eq!(world.exec(&["select", "page.json", "--json", "$.a[0]"]).lines(), [json!({"b": 1})]);
    world.exec(&["select", "SITE/never", "--css", "p >"]).exits(1).says("invalid CSS selector");
    world.exec(&["select", "SITE/gone", "--css", "p"]).exits(3).says("404");
    world.server.assert_received("/never", 0);
}

#[test]
fn explain_goes_hop_by_hop_and_masks_secrets() {
    let world = World::new();
    world.server.route("/robots.txt", Reply::redirect(301, "/rules.txt"));
    world.server.route("/rules.txt", "User-agent: *\nDisallow: /private");
    world.server.route("/a", Reply::redirect(302, "/b").header("Set-Cookie", "id=hunter2"));
    world.server.route("/b", [Reply::status(503), Reply::text("ok").header("Set-Cookie", "b=hunter2")]);
    world.write("spider.toml", "settings = { JOBDIR = 'job', FEEDS = { 'items.csv' = {} } }");
    let url = world.server.url("/a").replace("://", "://ada:hunter2@");
    let ran = world.exec(&[
        "explain",
        &url,
        "-H",
        "X-Api-Key: hunter2",
        "-m",
        "download_timeout=7",
        "--spider",
        "spider.toml",
    ]);
    let heads: Vec<_> = ran.exits(0).stdout.lines().filter(|line| line.starts_with("Hop")).collect();
    assert_eq!(heads.join("\n"), world.fill("Hop 1: GET SITE/a\nHop 2: SITE/b\nHop 2, attempt 2"));
    for text in ["| redirect", "limit=7s", "sending cookies", "200 OK", "retry_times = 1"] {
        assert!(ran.stdout.contains(text), "no {text:?} in:\n{}", ran.stdout);
    }
    assert!(!ran.stdout.contains("hunter2") && !ran.stdout.contains("YWRhOmh1bnRlcjI"), "{}", ran.stdout);
    assert!(!world.path("job").exists() && !world.path("items.csv").exists());
    assert!(world.exec(&["explain", "SITE/private"]).exits(3).stdout.contains("as robots_forbidden"));
}

#[test]
fn new_writes_a_spider_that_works_and_replaces_nothing() {
    let world = World::new();
    world.server.route("/", Reply::html("<title>Oak</title><h1>Desk</h1>"));
    world.exec(&["new", "shop", "SITE/?q=${x}'"]).exits(0);
    assert_eq!(world.exec(&["run", "shop.toml"]).column("title"), json!(["Oak"]));
    world.exec(&["new", "shop", "SITE/"]).exits(1).says("cannot write shop.toml");
    world.exec(&["new", "../shop", "SITE/"]).exits(1).says("cannot name a spider");
}

#[test]
fn later_sources_of_settings_win() {
    let world = World::new();
    let names = ["DEPTH_LIMIT", "DEPTH_PRIORITY", "RETRY_TIMES", "REDIRECT_MAX_TIMES"];
    let table = |from: usize, value: usize| {
        names[from..].iter().map(|name| format!("{name} = {value}\n")).collect::<String>()
    };
    world.write("tower-crawl.toml", &table(0, 11));
    world.write("spider.toml", &format!("[settings]\nHTTPAUTH_PASS = 'hunter2'\n{}", table(1, 12)));
    let mut command =
        world.command(&["settings", "--json", "--spider", "spider.toml", "-s", "redirect_max_times=14"]);
    command.envs(names[2..].iter().map(|name| (format!("TOWER_CRAWL_{name}"), "13")));
    let lines = Ran::from(command.output().unwrap()).exits(0).lines();
    let value = |name: &str| lines.iter().find(|line| line["name"] == name).unwrap()["value"].clone();
    assert_eq!(names.map(value), [11, 12, 13, 14]);
    assert_eq!(value("HTTPAUTH_PASS"), "***");
    assert!(world.exec(&["settings", "depth_limit"]).stdout.starts_with("DEPTH_LIMIT = 11  (default: 0)\n"));
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(World::new().exec(&["completions", shell]).exits(0).stdout.contains("retry-failed"));
    }
}
