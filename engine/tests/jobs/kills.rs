//! The binary, killed at seeded random moments.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread::sleep,
};

use serde_json::Value;
use tokio::time::Instant;
use tower_crawl_testserver::{Reply, Request, Server};

use crate::{
    common::{links, ms, sorted},
    redis_server::{Redis, free_port},
};

/// A tree of pages, some of which redirect or fail at first.
struct Site {
    server: Server,
    pages: u32,
    served: Arc<Mutex<HashSet<String>>>,
}

impl Site {
    fn new(pages: u32) -> Self {
        let (server, served) = (Server::start(), Arc::<Mutex<HashSet<String>>>::default());
        let (record, failed) = (Arc::clone(&served), Mutex::new(HashSet::new()));
        server.route("*", move |request: &Request| {
            match request.path().rsplit_once('/').map(|(to, n)| (to, n.parse::<u32>())) {
                Some(("/go", Ok(n))) => Reply::redirect(302, format!("/{n}")),
                Some((_, Ok(n))) if n % 13 == 0 && failed.lock().unwrap().insert(n) => Reply::status(503),
                Some((_, Ok(n))) => {
                    record.lock().unwrap().insert(request.url());
                    let children = [2 * n, 2 * n + 1, 1].into_iter().filter(|n| *n <= pages);
                    links(children.map(|n| format!("{}/{n}", if n % 7 == 0 { "/go" } else { "" })))
                        .delay(ms(10))
                }
                _ => Reply::status(404),
            }
        });
        Self { server, pages, served }
    }

    fn urls(&self) -> Vec<String> {
        sorted((1..=self.pages).map(|n| self.server.url(&format!("/{n}"))))
    }

    fn has_served_all(&self) -> bool {
        self.served.lock().unwrap().len() == self.pages as usize
    }

    fn command(&self, dir: &Path, arguments: &[&str]) -> Command {
        let spider = format!(
            "start_urls = [{:?}]\n[settings]\nROBOTSTXT_OBEY = false\nHTTPPROXY_ENABLED = false\nRETRY_BACKOFF = 0.05\n\
             CONCURRENT_REQUESTS_PER_DOMAIN = 8\n[[rules]]\nfollow = true\n[rules.item]\nlink = \"a::attr(href)\"\n",
            self.server.url("/1")
        );
        if !dir.join("spider.toml").exists() {
            fs::write(dir.join("spider.toml"), spider).unwrap();
        }
        let log = fs::File::options().create(true).append(true).open(dir.join("log")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tower-crawl"));
        command
            .args(["run", "spider.toml"])
            .args(arguments)
            .current_dir(dir)
            .stdout(Stdio::null())
            .stderr(log);
        command
    }
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    /// How it ended, unless `is_time` comes first.
    fn wait_until(&mut self, mut is_time: impl FnMut() -> bool) -> Option<ExitStatus> {
        (0..120_000)
            .map_while(|_| (!is_time()).then(|| sleep(ms(1))))
            .find_map(|()| self.0.try_wait().unwrap())
    }

    fn wait(mut self) -> ExitStatus {
        self.wait_until(|| false).expect("it ends within two minutes")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn log(dir: &Path) -> String {
    fs::read_to_string(dir.join("log")).unwrap()
}

fn urls_in(path: &Path) -> Vec<String> {
    let url = |line| serde_json::from_str::<Value>(line).unwrap()["url"].as_str().unwrap().to_owned();
    sorted(fs::read_to_string(path).unwrap().lines().map(url))
}

/// Runs one job to its end, killing it again and again, and counts the kills.
fn kill_until_finished(site: &Site, dir: &Path, feeds: &[&str], random: &mut fastrand::Rng) -> u32 {
    let is_finished =
        || fs::read_to_string(dir.join("job/run/status.json")).is_ok_and(|status| status.contains("true"));
    let mut kills = 0;
    while !is_finished() {
        assert!(kills < 200, "the job makes no progress: {}", log(dir));
        let mut process = Process(site.command(dir, &["-s", "JOBDIR=job"]).args(feeds).spawn().unwrap());
        // Lives grow longer, so that a slow machine gets to the end too.
        let mut deadline = Instant::now() + ms(random.u64(..400 + 30 * u64::from(kills)));
        // Closing the feeds takes only a moment, so it is aimed at.
        let mut while_closing = Some(ms(random.u64(..150))).filter(|_| !site.has_served_all());
        let ended = process.wait_until(|| {
            if let Some(delay) = while_closing.take_if(|_| site.has_served_all()) {
                deadline = Instant::now() + delay;
            }
            Instant::now() >= deadline
        });
        assert!(ended.is_none_or(|status| status.success()), "{ended:?}: {}", log(dir));
        kills += u32::from(ended.is_none());
    }
    kills
}

#[test]
fn a_killed_job_ends_with_each_item_once() {
    let (site, dir) = (Site::new(400), tempfile::tempdir().unwrap());
    let kills =
        kill_until_finished(&site, dir.path(), &["-O", "items.jsonl"], &mut fastrand::Rng::with_seed(1));
    assert!(kills > 0);
    assert_eq!(urls_in(&dir.path().join("items.jsonl")), site.urls());
}

#[test]
#[ignore = "takes a minute, and needs TEST_PYTHON with pyarrow"]
fn two_hundred_kills_leave_each_item_once_in_every_format() {
    let whole = "a.jsonl a.json a.csv a.xml a.parquet a.sqlite a.jsonl.gz a.csv.gz a.json.zst a.xml.zst";
    let split = ["jsonl", "csv.gz", "parquet"].map(|format| format!("split/%(batch_id)d.{format}"));
    let split = split
        .iter()
        .map(|name| (name.clone(), serde_json::json!({"batch_item_count": 70, "overwrite": true})));
    let split = format!("FEEDS={}", Value::Object(split.collect()));
    let mut feeds: Vec<_> = whole.split(' ').flat_map(|name| ["-O", name]).collect();
    feeds.extend(["-o", "appended.csv", "-s", &split]);

    let (mut random, mut kills) = (fastrand::Rng::with_seed(20), 0);
    while kills < 200 {
        let (site, dir) = (Site::new(400), tempfile::tempdir().unwrap());
        kills += kill_until_finished(&site, dir.path(), &feeds, &mut random);
        let patterns: Vec<_> = whole
            .split(' ')
            .chain(["appended.csv", "split/*.jsonl", "split/*.gz", "split/*.parquet"])
            .collect();
        let mut reader = Command::new(std::env::var("TEST_PYTHON").unwrap());
        reader.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jobs/read_urls.py")).args(&patterns);
        let read = reader.current_dir(dir.path()).stderr(Stdio::inherit()).output().unwrap();
        let read: Vec<Vec<String>> = serde_json::from_slice(&read.stdout).unwrap();
        assert_eq!(read.len(), patterns.len());
        for (pattern, urls) in patterns.iter().zip(read) {
            assert_eq!(sorted(urls), site.urls(), "{pattern}: {}", log(dir.path()));
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn killed_workers_and_a_restarted_redis_lose_nothing() {
    let (site, dir, mut redis) = (Site::new(3000), tempfile::tempdir().unwrap(), Redis::start(&[]));
    let (url, mut random) = (format!("REDIS_URL={}", redis.url()), fastrand::Rng::with_seed(21));
    let feeds = ["a.jsonl", "b.jsonl", "c.jsonl"];
    let start = |feed| {
        let arguments = ["-O", feed, "-s", &url, "-s", "REDIS_LEASE_SECS=1", "-s", "CONCURRENT_REQUESTS=3"];
        Process(site.command(dir.path(), &arguments).spawn().unwrap())
    };
    let mut workers = Vec::from(feeds.map(start));
    for blow in 1..=15 {
        let (at, served) = (random.usize(..3), blow * 150 + random.usize(..100));
        let ended = workers[at].wait_until(|| site.served.lock().unwrap().len() >= served);
        assert!(ended.is_none(), "{}", log(dir.path()));
        if blow % 5 == 0 {
            redis.kill();
            sleep(ms(random.u64(..2000)));
            redis.revive();
        } else {
            drop(workers.remove(at));
            workers.insert(at, start(feeds[at]));
        }
    }
    for worker in workers {
        assert!(worker.wait().success(), "{}", log(dir.path()));
    }
    let items = feeds.map(|feed| urls_in(&dir.path().join(feed))).concat();
    assert!(items.len() < 6000, "{} items", items.len());
    assert_eq!(sorted(BTreeSet::from_iter(items)), site.urls());
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn redis_is_reached_over_verified_tls_with_a_password() {
    let (site, dir, port) = (Site::new(20), tempfile::tempdir().unwrap(), free_port().to_string());
    let [cert, key] =
        ["redis.crt", "redis.key"].map(|name| dir.path().join(name).to_str().unwrap().to_owned());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1 \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made =
        Command::new("openssl").args(request.split(' ')).args(["-keyout", &key, "-out", &cert]).output();
    assert!(made.unwrap().status.success());
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let _redis = Redis::start(&[&tls[..], &["--requirepass", "p@ss word"]].concat());
    let command = || {
        let mut command = site.command(dir.path(), &["-O", "items.jsonl"]);
        command.env("TOWER_CRAWL_REDIS_URL", format!("rediss://:p%40ss%20word@127.0.0.1:{port}"));
        command
    };
    assert!(!Process(command().spawn().unwrap()).wait().success());
    assert!(log(dir.path()).contains("certificate"), "{}", log(dir.path()));
    assert!(
        Process(command().env("SSL_CERT_FILE", &cert).spawn().unwrap()).wait().success(),
        "{}",
        log(dir.path())
    );
    assert_eq!(urls_in(&dir.path().join("items.jsonl")), site.urls());
    assert!(!log(dir.path()).contains("ss%20word"));
}
