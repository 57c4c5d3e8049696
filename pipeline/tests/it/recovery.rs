use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tower_crawl_pipeline::{
    BoxPipeline, Context, Durability, ErrorKind, Feed, Flow, Mode, Outcome, Pipeline, Resume, Stats,
};

use crate::common::{Job, export, lines, names, text};

fn to(path: &Path, mode: Mode) -> BoxPipeline<Value> {
    BoxPipeline::default().sink(Feed::create(path).unwrap().mode(mode))
}

#[tokio::test]
async fn a_checkpoint_holds_whole_tickets_and_waits_for_none() {
    let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
    let path = dir.path().join("a.jsonl");
    let pipeline = |gate: usize| {
        let gate = Arc::new(Semaphore::new(gate));
        let slow = move |item: u32| {
            let gate = gate.clone();
            async move {
                if item == 12 {
                    drop(gate.acquire().await);
                }
                if item % 10 == 3 { Err("three") } else { Ok(Flow::Keep(item)) }
            }
        };
        Pipeline::new().unique(|item| *item).stage_async(slow).sink(Feed::create(&path).unwrap())
    };
    let running = pipeline(0).open(job.context(dir.path())).await.unwrap();
    let mut slow = Box::pin(running.process([11, 12, 13], Some(1)));
    assert!(futures_util::FutureExt::now_or_never(&mut slow).is_none());
    running.process([21, 23], Some(2)).await.unwrap();
    running.process([], Some(3)).await.unwrap();
    let first = running.checkpoint().await.unwrap();
    assert_eq!((&first.tickets, first.increment.len()), (&vec![2, 3], 32));
    job.store(first);
    running.process([41, 43], Some(4)).await.unwrap();
    let never_stored = running.checkpoint().await.unwrap();
    assert_eq!((never_stored.tickets, never_stored.increment.len()), (vec![4], 32));
    drop(slow);
    drop(running);

    let stats = Stats::new();
    let running = pipeline(1).open(job.context(dir.path()).with_stats(stats.clone())).await.unwrap();
    assert_eq!((text(&path).as_str(), stats.count("item_scraped_count")), ("21\n", 1));
    running.process([11, 12, 13, 21], Some(1)).await.unwrap();
    job.checkpoint(&running).await;
    let report = running.close(Outcome::Succeeded).await.unwrap();
    assert_eq!((text(&path).as_str(), report.dropped, report.failed), ("21\n11\n12\n", 1, 2));
    let letters = lines(report.dead_letters.unwrap());
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter["item"].clone())), [23, 13]);
}

#[tokio::test]
async fn a_feed_changed_between_runs_is_refused() {
    type Change = fn(String) -> String;
    let changes: [Change; 3] =
        [|old| old.replace('1', "7"), |old| old + "9\n", |old| old[..old.len() - 2].into()];
    for (name, change) in
        ["a.jsonl", "a.csv"].into_iter().flat_map(|name| changes.map(|change| (name, change)))
    {
        let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
        let path = dir.path().join(name);
        let running = to(&path, Mode::Replace).open(job.context(dir.path())).await.unwrap();
        running.process([json!(1), json!(2)], Some(1)).await.unwrap();
        job.checkpoint(&running).await;
        running.close(Outcome::Interrupted).await.unwrap();
        let changed = change(text(&path));
        fs::write(&path, &changed).unwrap();
        let error = to(&path, Mode::Replace).open(job.context(dir.path())).await.unwrap_err().to_string();
        assert!(error.contains(name) && error.contains("was changed since"), "{error}");
        assert_eq!(text(&path), changed);
    }
}

#[tokio::test]
async fn other_feeds_or_a_newer_state_are_refused() {
    let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
    let open =
        |name: &str, job: &Job| to(&dir.path().join(name), Mode::Replace).open(job.context(dir.path()));
    let running = open("a.jsonl", &job).await.unwrap();
    job.checkpoint(&running).await;
    drop(running);
    let error = open("b.jsonl", &job).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Resume && error.to_string().contains("a.jsonl"), "{error}");
    job.resume.as_mut().unwrap().state = br#"{"version":2,"state":0}"#.to_vec();
    assert!(open("a.jsonl", &job).await.unwrap_err().to_string().contains("version 2"));
}

#[tokio::test]
async fn a_worker_rejoins_after_a_torn_row() {
    for (name, torn, expected) in
        [("a.jsonl", "a.jsonl", "{\"n\":1}\n{\"n\":2}\n"), ("a.csv", "a.csv.spool.jsonl", "n\r\n1\r\n2\r\n")]
    {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(name);
        fs::write(&path, "\"of another job\"\n").unwrap();
        let open = |rejoin| {
            to(&path, Mode::Replace)
                .open(Context::new("shop").with_durability(Durability::AtLeastOnce { rejoin }))
        };
        let running = open(false).await.unwrap();
        running.process([json!({"n": 1})], Some(7)).await.unwrap();
        assert_eq!(running.checkpoint().await.unwrap().tickets, [7]);
        drop(running);
        fs::File::options().append(true).open(dir.path().join(torn)).unwrap().write_all(b"{\"n\":").unwrap();
        let running = open(true).await.unwrap();
        running.process([json!({"n": 2})], Some(8)).await.unwrap();
        running.close(Outcome::Succeeded).await.unwrap();
        assert_eq!((text(&path).as_str(), names(dir.path()).len()), (expected, 1));
    }
}

const TICKETS: u64 = 60;
const CHILD: &str = "TOWER_CRAWL_PIPELINE_KILLED_IN";

fn all_feeds(dir: &Path) -> Vec<Feed> {
    let mut names = vec!["a.jsonl", "a.json", "a.csv", "a.xml", "split/%(batch_id)d.csv"];
    names.extend(cfg!(feature = "gzip").then_some("a.jsonl.gz"));
    names.extend(cfg!(feature = "zstd").then_some("a.csv.zst"));
    names.extend(cfg!(feature = "parquet").then_some("a.parquet"));
    names.extend(cfg!(feature = "sqlite").then_some("a.db"));
    let modes = [("replace", Mode::Replace), ("append", Mode::Append)];
    let feed = |name: &str, (folder, mode)| {
        let feed = Feed::create(dir.join(folder).join(name)).unwrap().mode(mode);
        feed.batch_item_count(if name.contains('%') { 25 } else { 0 })
    };
    names.iter().flat_map(|name| modes.map(|mode| feed(name, mode))).collect()
}

/// Does what is left of a job as an engine would, and says when it has stored each checkpoint.
async fn work(dir: &Path) {
    let stored = fs::read(dir.join("stored")).map(|json| serde_json::from_slice(&json).unwrap());
    let mut job = stored.map_or_else(
        |_| Job::default(),
        |(state, increments, done)| Job { resume: Some(Resume { state, increments }), done },
    );
    let check = |item: Value| {
        if item["n"].as_u64().unwrap().is_multiple_of(7) { Err("seven") } else { Ok(Flow::Keep(item)) }
    };
    let pipeline = Pipeline::new().unique_fields(["n"]).stage(check).boxed().sinks(all_feeds(dir));
    let running = pipeline.dead_letters(dir.join("dead")).open(job.context(dir)).await.unwrap();
    loop {
        let tickets = Vec::from_iter((0..TICKETS).filter(|ticket| !job.done.contains(ticket)).take(10));
        for &ticket in &tickets {
            let items = (ticket * 2..ticket * 2 + 3).map(|n| json!({"n": n, format!("late{}", n / 50): "x"}));
            running.process(items, Some(ticket)).await.unwrap();
        }
        job.checkpoint(&running).await;
        let resume = job.resume.as_ref().unwrap();
        fs::write(dir.join("storing"), json!([resume.state, resume.increments, job.done]).to_string())
            .unwrap();
        fs::rename(dir.join("storing"), dir.join("stored")).unwrap();
        println!("stored");
        if tickets.is_empty() {
            running.close(Outcome::Succeeded).await.unwrap();
            return println!("closed");
        }
    }
}

/// Every file's content, and for a database its rows.
fn contents(dir: &Path) -> Vec<(String, Vec<u8>)> {
    let mut all = vec![];
    for folder in ["replace", "append", "replace/split", "append/split"] {
        for name in names(&dir.join(folder)).into_iter().filter(|name| name != "split") {
            let path = dir.join(folder).join(&name);
            let content = fs::read(&path).unwrap();
            #[cfg(feature = "sqlite")]
            let content = if name == "a.db" { crate::sqlite::dump(&path).into_bytes() } else { content };
            all.push((format!("{folder}/{name}"), content));
        }
    }
    all.push(("dead".into(), fs::read(dir.join("dead")).unwrap()));
    all
}

/// The test runs itself as the process to kill. A job that is killed again and again must leave
/// the same bytes as one that never is.
#[tokio::test]
async fn a_job_killed_at_random_moments_ends_as_if_it_never_was() {
    if let Some(dir) = std::env::var_os(CHILD) {
        return work(dir.as_ref()).await;
    }
    let with_earlier_feeds = async || {
        let dir = tempfile::tempdir().unwrap();
        for feed in all_feeds(dir.path()) {
            export(feed, &[r#"{"n":-1}"#]).await.unwrap();
        }
        dir
    };
    let (calm, start) = (with_earlier_feeds().await, tokio::time::Instant::now());
    work(calm.path()).await;
    let step = start.elapsed() / 4;
    let kept = Vec::from_iter((0..=TICKETS * 2).filter(|n| n % 7 != 0));
    let found = lines(calm.path().join("replace/a.jsonl"));
    assert_eq!(Vec::from_iter(found.iter().map(|item| item["n"].as_u64().unwrap())), kept);

    let rounds =
        std::env::var("TOWER_CRAWL_PIPELINE_KILL_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(20);
    for _ in 0..rounds {
        let dir = with_earlier_feeds().await;
        for _ in 0..12 {
            let mut child = Command::new(std::env::current_exe().unwrap())
                .args(["--nocapture", "a_job_killed_at_random_moments"])
                .env(CHILD, dir.path())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut said = BufReader::new(child.stdout.take().unwrap()).lines();
            if random.bool() {
                assert!(said.any(|line| line.unwrap().ends_with("stored")), "the job could not be resumed");
            }
            std::thread::sleep(step.min(Duration::from_secs(1)).mul_f64(random.f64()));
            child.kill().unwrap();
            assert_ne!(child.wait().unwrap().code(), Some(101), "the job panicked");
        }
        work(dir.path()).await;
        let (expected, found) = (contents(calm.path()), contents(dir.path()));
        assert_eq!(found.len(), expected.len(), "{:?}", Vec::from_iter(found.iter().map(|file| &file.0)));
        for (found, expected) in found.iter().zip(&expected) {
            assert!(found == expected, "{} differs:\n{}", found.0, String::from_utf8_lossy(&found.1));
        }
    }
}
