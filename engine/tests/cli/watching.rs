//! Logs, metrics and the report.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::Value;
use tower_crawl_testserver::{Faults, Gate, Reply, Shop};

use crate::common::{TITLES, World};

#[test]
fn scraped_text_cannot_drive_the_terminal_or_forge_a_line() {
    let world = World::new();
    world.server.route(
        "/",
        Reply::html("<h1>\u{1b}[2J\u{9b}\u{202e}\nERROR forged</h1><a href='http://\u{1b}[/'></a>"),
    );
    for json in ["LOG_JSON=0", "LOG_JSON=1"] {
        let ran = world.run(TITLES, &["-O", "items.jsonl", "-s", "LOG_LEVEL=DEBUG", "-s", json]);
        ran.exits(0).says("\\u009b\\u202e");
        assert!(!ran.stderr.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !ran.stderr.contains("\nERROR"));
    }
}

#[test]
fn json_logs_carry_the_request_and_the_summary() {
    let world = World::new();
    world.server.route("/", Reply::html("<h2></h2>"));
    let ran = world.run(TITLES, &["-s", "LOG_JSON=true", "-s", "LOG_LEVEL=debug"]);
    let lines: Vec<Value> =
        ran.exits(0).stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .any(|line| line["fields"]["status"] == 200 && line["fields"]["url"] == world.server.url("/"))
    );
    assert!(lines.iter().any(|line| line["level"] == "WARNING" && line["fields"]["advice"].is_string()));
}

#[test]
fn a_running_crawl_gives_progress_and_serves_metrics_only_with_the_secret() {
    let (world, gate) = (World::new(), Gate::new());
    world.server.route("/", Reply::html("<h1>Oak</h1><a href=/slow></a>"));
    world.server.route("/slow", Reply::html("<h1>Ash</h1>").gate(&gate));
    world.write("spider.toml", TITLES);
    let mut child = world
        .command(&["run", "spider.toml", "--metrics", "0", "-s", "LOGSTATS_INTERVAL=0.05"])
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap).take(1000);
    let first = log.next().unwrap();
    let (host, path) = first.strip_prefix("Metrics are at http://").unwrap().split_once('/').unwrap();
    assert!(host.starts_with("127.0.0.1:") && path.len() == "metrics/".len() + 32);
    assert!(log.any(|line| line.contains("1 page (") && line.contains("1 item (")));

    let get = |path: &str| {
        let (mut socket, mut response) = (TcpStream::connect(host).unwrap(), String::new());
        write!(socket, "GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    };
    let metrics = get(path);
    assert!(
        metrics.contains("# TYPE tower_crawl_page_count counter\ntower_crawl_page_count 1\n"),
        "{metrics}"
    );
    assert!(metrics.contains("\ntower_crawl_downloader_response_status_count{key=\"200\"} 1\n"), "{metrics}");
    for wrong in ["", "metrics", "metrics/", &path[..path.len() - 1], &format!("{path}0")] {
        assert!(get(wrong).starts_with("HTTP/1.1 404") && !get(wrong).contains("tower_crawl"));
    }
    gate.open();
    assert!(child.wait().unwrap().success());
}

const HOSTILE: &str = "<img src=x onerror=document.title='ran'></td><script>document.title='ran'</script>";

fn report(world: &World) -> String {
    world.server.route("*", Faults::new(Shop::new(60)).seed(7).rate(0.1, 503).rate(0.05, 404));
    let spider = format!("name = {HOSTILE:?}\n{TITLES}price = 'p.price::text'\n{HOSTILE:?} = 'blink'");
    world.run(&spider, &["-O", "items.jsonl", "--report", "report.html"]).exits(0);
    world.read("report.html")
}

#[test]
fn the_report_has_charts_hosts_and_fields() {
    let world = World::new();
    let page = tower_crawl::Page::from_html("file:///report.html".parse().unwrap(), report(&world));
    let texts = |xpath: &str| page.xpath(xpath).unwrap().texts();
    assert_eq!(page.css("svg").unwrap().len(), 3);
    assert_eq!(texts("//h1"), [HOSTILE]);
    assert_eq!(texts("//div[@class='fields']//td[1]"), ["title", "price", HOSTILE]);
    assert_eq!(texts("//section[h2='Failures by host']//td[1]"), ["127.0.0.1"]);
    assert_eq!(texts("//dt[.='Items']/../dd"), [world.read("items.jsonl").lines().count().to_string()]);
    assert!(page.css("script, img, link").unwrap().is_empty() && !page.text().contains("NaN"));
}

#[cfg(unix)]
#[test]
#[ignore = "needs chromium on the PATH"]
fn chromium_draws_the_report_and_runs_none_of_its_text() {
    use std::os::unix::fs::MetadataExt;

    // The page's own policy would hide a failure to escape, and would refuse the probe.
    let world = World::new();
    let probe = "<script>document.title += ' lines:' + [...document.querySelectorAll('svg .line')]
        .map(line => line.getBoundingClientRect().width > 100).join()</script>";
    world.write("probed.html", &(report(&world).replace("Content-Security-Policy", "none") + probe));
    let is_root = world.path("").metadata().unwrap().uid() == 0;
    let output = std::process::Command::new("chromium")
        .args([
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
            "--dump-dom",
        ])
        .args(["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", world.path("profile").display()))
        .arg(world.path("probed.html"))
        .output()
        .unwrap();
    let page =
        tower_crawl::Page::from_html("file:///".parse().unwrap(), String::from_utf8(output.stdout).unwrap());
    let title = page.css("title").unwrap().text().unwrap();
    assert_eq!(title, format!("{HOSTILE}: crawl report lines:{}", ["true"; 7].join(",")));
    assert!(page.css("img").unwrap().is_empty());
}
