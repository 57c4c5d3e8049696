//! How a run ends.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use tower_crawl_testserver::{Reply, Shop};

use crate::common::{Ran, TITLES, World};

#[test]
fn writes_feeds_and_stats_and_keeps_standard_output_empty() {
    let world = World::new();
    world.server.route("/", Reply::html("<h1>Oak</h1><a href=/gone></a>"));
    world.server.route("/gone", 404);
    world.write("b.jsonl", "{}\n");
    let ran = world.run(TITLES, &["-O", "a.csv", "-o", "b.jsonl", "--stats", "out/stats.json"]);
    assert_eq!(ran.exits(0).says("1 request failed as http_status (404: 1)").says("1 item for").stdout, "");
    assert_eq!(world.read("a.csv"), world.fill("url,title\r\nSITE/,Oak\r\n"));
    assert_eq!(world.read("b.jsonl"), world.fill("{}\n{\"url\":\"SITE/\",\"title\":\"Oak\"}\n"));
    let stats: Value = serde_json::from_str(&world.read("out/stats.json")).unwrap();
    assert_eq!((&stats["item_scraped_count"], &stats["finish_reason"]), (&json!(1), &json!("finished")));
}

#[test]
fn says_why_nothing_was_fetched_and_keeps_earlier_output() {
    let world = World::new();
    world.write("items.jsonl", "{}\n");
    let offsite = ["-O", "items.jsonl", "-s", "ALLOWED_DOMAINS=shop.example"];
    world.run(TITLES, &offsite).exits(3).says("outside allowed_domains");
    world.server.route("/robots.txt", "User-agent: *\nDisallow: /");
    world.run(TITLES, &["-O", "items.jsonl"]).exits(3).says("robots.txt forbade every start URL");
    assert_eq!(world.read("items.jsonl"), "{}\n");
}

#[test]
fn a_breach_has_its_own_exit_code() {
    let world = World::new();
    world.server.route("/", Reply::html("<h1>Oak</h1><a href=/b></a>"));
    world.server.route("/b", Reply::html("<h2>Redesigned</h2>"));
    let run = |expect: &str| world.run(&format!("{TITLES}[expect]\n{expect}"), &[]);
    run("min_items = 2\nfields.title = 0.5").exits(0);
    run("min_items = 3").exits(5).says("at least 3 were expected");
    run("fields.title = 0.9").exits(5).says("`title` is filled in 1 of 2 items");
}

#[test]
fn a_host_that_stays_away_has_its_own_exit_code() {
    let world = World::new();
    let links: String = (0..40).map(|n| format!("<a href=/{n}></a>")).collect();
    world.server.route("/", [Reply::html(links), Reply::hang_up()]);
    world.server.route("*", Reply::hang_up());
    world.run(TITLES, &["-s", "HOST_OUTAGE_TIMEOUT=0.2"]).exits(7).says("hosts stayed away");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let world = World::new();
    world.server.route("*", Shop::new(30));
    world.write("spider.toml", TITLES);
    for format in ["-", "-:csv"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran: Ran =
            world.command(&["run", "spider.toml", "-o", format]).stdout(writer).output().unwrap().into();
        assert_eq!(ran.exits(0).stderr, "");
        assert_eq!(std::fs::read_dir(world.path("")).unwrap().count(), 1);
    }
}

#[cfg(unix)]
#[test]
fn the_first_signal_finishes_what_is_in_flight_and_the_second_exits() {
    for signals in [&["-INT"][..], &["-TERM"], &["-INT", "-INT"]] {
        let (world, gate) = (World::new(), tower_crawl_testserver::Gate::new());
        world.server.route("/", Reply::html("<h1>Oak</h1><a href=/later></a>").gate(&gate));
        world.write("spider.toml", TITLES);
        let mut child = world.command(&["run", "spider.toml", "-O", "items.json"]).spawn().unwrap();
        let pause = || std::thread::sleep(std::time::Duration::from_millis(10));
        assert!((0..3000).map(|_| pause()).any(|()| !world.targets().is_empty()));
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        for (count, signal) in signals.iter().enumerate() {
            let kill = format!("kill {signal} {}", child.id());
            assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
            assert!(count > 0 || log.next().unwrap().unwrap().contains("finishing what is in flight"));
        }
        if signals.len() == 1 {
            // The line is logged just before the crawl is told.
            (0..10).for_each(|_| pause());
            gate.open();
        }
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!(world.targets(), ["/"]);
        if signals.len() == 1 {
            assert_eq!(serde_json::from_str::<Value>(&world.read("items.json")).unwrap()[0]["title"], "Oak");
        }
    }
}

#[cfg(feature = "job-dir")]
#[test]
fn a_job_runs_once_for_each_run_id() {
    let world = World::new();
    world.server.route("/", Reply::html("<h1>Oak</h1><a href=/b></a>"));
    world.server.route("/b", [Reply::status(404), Reply::html("<h1>Ash</h1>")]);
    let run = |more: &[&str]| world.run(TITLES, &[&["-s", "JOBDIR=job", "-O", "items.jsonl"], more].concat());
    run(&[]).exits(0);
    let status = world.exec(&["status", "spider.toml", "-s", "JOBDIR=job"]);
    assert_eq!(
        status.exits(0).lines(),
        [json!({"queued": 0, "leased": 0, "done": 1, "failed": 1, "finished": true})]
    );
    run(&[]).exits(6).says("had already finished");
    run(&["--retry-failed"]).exits(0);
    assert_eq!(world.targets(), ["/", "/b", "/b"]);
    assert_eq!(world.read("items.jsonl").lines().count(), 2);
    run(&["--run-id", "2"]).exits(0);
    world.server.assert_received("/", 2);
}

#[cfg(feature = "sqlite")]
#[test]
fn an_item_that_is_refused_can_be_replayed() {
    let world = World::new();
    world.server.route("/", Reply::html("<h2>No key</h2>"));
    world.run(TITLES, &["-O", "shop.db?key=title"]).exits(4).says("tower-crawl replay");
    let letters = "shop.db.dead-letters.jsonl";
    world.exec(&["replay", letters, "-o", "shop.db?key=title"]).exits(4).says("1 item failed again");
    assert_eq!(world.exec(&["replay", letters, "-o", "-"]).column("url"), json!([world.server.url("/")]));
    assert!(!world.path(letters).exists());
}

#[test]
fn an_empty_redis_url_does_not_hide_that_nothing_was_fetched() {
    let world = World::new();
    world.server.route("/", 404);
    world.run(TITLES, &["-s", "REDIS_URL="]).exits(3).says("no page could be fetched");
}

#[test]
fn the_log_level_is_a_name_in_any_case_or_a_number() {
    let world = World::new();
    world.server.route("/", Reply::html("<h1>Oak</h1>"));
    for (level, has_summary) in [("info", true), ("20", true), (" Warn", false), ("CRITICAL", false)] {
        let ran = world.run(TITLES, &["-s", &format!("LOG_LEVEL={level}")]);
        assert_eq!(ran.exits(0).stderr.contains("Finished after"), has_summary, "{level}");
    }
}
