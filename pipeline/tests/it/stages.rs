use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_crawl_pipeline::{
    BoxError, BoxPipeline, Context, ErrorKind, Event, Feed, Flow, Outcome, Pipeline, Stage, Stats,
};

use crate::common::{Job, Log, capture_logs, lines, logged, names, run, text};

fn note<T: Clone + Send + 'static>(seen: &Log<T>) -> Pipeline<T> {
    let seen = seen.clone();
    Pipeline::new().stage(move |item: T| {
        seen.push(item.clone());
        Flow::Keep(item)
    })
}

#[tokio::test]
async fn stages_run_in_ascending_order_each_on_the_last_ones_item() {
    let add = |letter: &'static str| Pipeline::new().stage(move |item: String| Flow::Keep(item + letter));
    let seen = Log::default();
    let pipeline = Pipeline::ordered([(300, add("C")), (900, note(&seen)), (100, add("A")), (200, add("B"))]);
    run(pipeline.boxed(), [">".to_owned()]).await.unwrap();
    assert_eq!(seen.all(), [">ABC"]);
}

#[tokio::test]
async fn a_drop_skips_later_stages_and_is_logged_and_counted() {
    let (log, _guard) = capture_logs();
    let (a, c, stats) = (Log::default(), Log::default(), Stats::new());
    let check = |price: i32| if price < 0 { Flow::drop("negative price") } else { Flow::Keep(price) };
    let pipeline = note(&a).stage(check).then(note(&c)).boxed();
    let running = pipeline.open(Context::new("shop").with_stats(stats.clone())).await.unwrap();
    running.process([5, -1, 7], None).await.unwrap();
    running.close(Outcome::Succeeded).await.unwrap();
    assert_eq!((a.all(), c.all()), (vec![5, -1, 7], vec![5, 7]));
    assert!(
        matches!(&logged(&log, "WARN")[..], [line] if line.contains("negative price") && line.contains("-1"))
    );
    let expected =
        json!({"item_dropped_count": 1, "item_dropped_reasons_count/DropItem": 1, "item_scraped_count": 2});
    assert_eq!(json!(stats.snapshot()), expected);
}

#[tokio::test]
async fn an_error_or_a_panic_makes_a_dead_letter_and_the_run_goes_on() {
    let (log, _guard) = capture_logs();
    let dir = tempfile::tempdir().unwrap();
    let (later, events) = (Log::default(), Log::default());
    let heard = events.clone();
    let judge = |item: u32, fails: u32, panics: u32| -> Result<_, BoxError> {
        assert_ne!(item, panics, "boom");
        if item == fails { Err("no good".into()) } else { Ok(Flow::Keep(item)) }
    };
    let pipeline = Pipeline::new()
        .stage(move |item| judge(item, 101, 102))
        .stage_async(move |item| async move { judge(item, 103, 104) })
        .blocking(move |item| judge(item, 105, 106))
        .then(note(&later))
        .sink(Feed::create(dir.path().join("out.jsonl")).unwrap())
        .observe(move |event| heard.push(matches!(event, Event::Failed { .. })));
    let report = run(pipeline, 101..=107).await.unwrap();
    assert_eq!((report.scraped, report.dropped, report.failed, later.all()), (1, 0, 6, vec![107]));
    assert_eq!((events.all().len(), events.all().iter().filter(|&&failed| failed).count()), (7, 6));
    let (errors, mut letters) = (logged(&log, "ERROR"), lines(report.dead_letters.unwrap()));
    letters.sort_by_key(|letter| letter["item"].as_u64());
    assert_eq!((errors.len(), letters.len()), (6, 6));
    for (item, letter) in (101..).zip(letters) {
        assert_eq!(letter["item"], item);
        assert!(letter["error"].as_str().unwrap().contains(if item % 2 == 1 { "no good" } else { "boom" }));
        assert!(String::from_utf8(log.all()).unwrap().contains(&format!("item={item}")));
    }
}

struct Slow {
    name: &'static str,
    millis: u64,
    log: Log<String>,
}

impl Stage<u32> for Slow {
    type Out = u32;

    async fn open(&mut self, _: &Context) -> Result<(), BoxError> {
        self.log.push(format!("open {}", self.name));
        sleep(Duration::from_millis(self.millis)).await;
        if self.name == "broken" { Err("no database".into()) } else { Ok(()) }
    }

    async fn process(&self, item: u32) -> Result<Flow<u32>, BoxError> {
        Ok(Flow::Keep(item))
    }

    async fn close(&self, outcome: Outcome) -> Result<(), BoxError> {
        self.log.push(format!("close {} {outcome:?}", self.name));
        sleep(Duration::from_millis(self.millis)).await;
        Ok(())
    }
}

fn three(second: &'static str, log: &Log<String>) -> BoxPipeline<u32> {
    let slow = |name, millis| Slow { name, millis, log: log.clone() };
    Pipeline::new().with(slow("A", 300)).with(slow(second, 200)).with(slow("C", 100)).boxed()
}

#[tokio::test(start_paused = true)]
async fn hooks_open_together_in_order_and_close_together_in_reverse() {
    let (log, start) = (Log::default(), Instant::now());
    let running = three("B", &log).open(Context::new("shop")).await.unwrap();
    assert_eq!(start.elapsed().as_millis(), 300);
    running.close(Outcome::Interrupted).await.unwrap();
    assert_eq!(start.elapsed().as_millis(), 600);
    let closes = ["C", "B", "A"].map(|name| format!("close {name} Interrupted"));
    assert_eq!(log.all(), [["open A", "open B", "open C"].map(String::from), closes].concat());
    assert_eq!(running.process([1], None).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_failed_open_closes_the_others_and_leaves_outputs_alone() {
    let (log, dir) = (Log::default(), tempfile::tempdir().unwrap());
    let mut pipeline = three("broken", &log);
    for name in ["new.csv", "new.jsonl", "old.csv", "old.jsonl"] {
        if name.starts_with("old") {
            std::fs::write(dir.path().join(name), "earlier").unwrap();
        }
        pipeline = pipeline.sink(Feed::create(dir.path().join(name)).unwrap());
    }
    let error = pipeline.open(Context::new("shop")).await.unwrap_err();
    assert!(error.to_string().ends_with("Slow failed to open: no database"), "{error}");
    assert_eq!(log.all()[3..], ["close C Failed", "close A Failed"]);
    assert_eq!(names(dir.path()), ["old.csv", "old.jsonl"]);
    assert_eq!(text(dir.path().join("old.csv")) + &text(dir.path().join("old.jsonl")), "earlierearlier");
}

#[tokio::test(start_paused = true)]
async fn concurrent_items_limits_the_items_of_one_response() {
    for (limit, millis) in [(1, 5000), (10, 500), (100, 100)] {
        let wait = |item: u32| async move {
            sleep(Duration::from_millis(100)).await;
            Flow::Keep(item)
        };
        // The limit holds too for items that a stage made.
        let pipeline = Pipeline::new().flat_map(|count: u32| 0..count).stage_async(wait).boxed();
        let running = pipeline
            .open(Context::new("shop").with_settings([("CONCURRENT_ITEMS", json!(limit))]))
            .await
            .unwrap();
        for items in [vec![1; 50], vec![50]] {
            let start = Instant::now();
            running.process(items, None).await.unwrap();
            assert_eq!(start.elapsed().as_millis(), millis);
        }
        assert_eq!(running.close(Outcome::Succeeded).await.unwrap().scraped, 100);
    }
}

#[tokio::test]
async fn the_open_hook_gets_the_spider_settings_stats_and_extensions() {
    let stats = Stats::new();
    let pipeline = Pipeline::<u32>::new().on_open(|context| async move {
        let (rate, extension) = (context.setting::<f64>("VAT")?, context.extension::<char>());
        context.stats().set("saw", format!("{} {rate:?} {extension:?}", context.spider()));
        Ok(())
    });
    let context = Context::new("shop").with_settings([("VAT", json!(0.2))]).with_stats(stats.clone());
    pipeline.boxed().open(context.with_extension('x')).await.unwrap();
    assert_eq!(stats.get("saw").unwrap(), "shop Some(0.2) Some('x')");
}

#[tokio::test(start_paused = true)]
async fn tower_layers_wrap_one_stage() {
    let dir = tempfile::tempdir().unwrap();
    let wait = service_fn(|millis: u64| async move {
        sleep(Duration::from_millis(millis)).await;
        Ok::<_, BoxError>(Flow::Keep(millis))
    });
    let service = ServiceBuilder::new()
        .rate_limit(1, Duration::from_secs(1))
        .timeout(Duration::from_millis(500))
        .service(wait);
    let start = Instant::now();
    let pipeline = Pipeline::new().service(service).boxed().dead_letters(dir.path().join("dead"));
    let report = run(pipeline, [900, 10, 10]).await.unwrap();
    assert_eq!((report.scraped, report.failed, start.elapsed().as_millis()), (2, 1, 2010));
    assert_eq!(lines(dir.path().join("dead"))[0]["error"], "request timed out");
}

#[tokio::test(start_paused = true)]
async fn batches_fill_across_responses_or_leave_on_time() {
    let (sizes, seen, start) = (Log::default(), Log::default(), Instant::now());
    let noted = sizes.clone();
    let pipeline = Pipeline::new().batch(4, Duration::from_secs(2), move |items: Vec<u32>| {
        noted.push((items.len(), start.elapsed().as_secs()));
        async { Ok(items.into_iter().map(|item| Flow::Keep(item * 10)).collect()) }
    });
    let running = pipeline.then(note(&seen)).boxed().open(Context::new("shop")).await.unwrap();
    tokio::try_join!(running.process(0..3, None), running.process(3..6, None)).unwrap();
    assert_eq!(sizes.all(), [(4, 0), (2, 2)]);
    assert_eq!(seen.all().iter().sum::<u32>(), 150);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Item {
    Price(u32),
    Note(String),
}

#[tokio::test]
async fn a_branch_sees_only_its_variant() {
    let seen = Log::default();
    let prices = |item| if let Item::Price(price) = item { Ok(price) } else { Err(item) };
    let pipeline =
        Pipeline::new().variant(prices, Pipeline::new().stage(|price| Flow::Keep(Item::Price(price * 2))));
    run(pipeline.then(note(&seen)).boxed(), [Item::Price(2), Item::Note("x".into())]).await.unwrap();
    assert_eq!(seen.all(), [Item::Price(4), Item::Note("x".into())]);
}

#[tokio::test]
async fn a_running_pipeline_is_a_service_and_tells_of_drops_and_its_close() {
    let heard = Log::default();
    let (observer, hook) = (heard.clone(), heard.clone());
    let refuse = Pipeline::new().stage(|_| Flow::drop_as("Odd", "it is odd"));
    let pipeline =
        Pipeline::new().when(|item: &u32| item % 2 == 1, refuse).on_close(move |outcome| async move {
            hook.push(format!("{outcome:?}"));
            Ok(())
        });
    let pipeline = pipeline.boxed().observe(move |event| match event {
        Event::Dropped { item, reason, .. } => {
            observer.push(format!("{item} {}: {}", reason.kind, reason.message))
        }
        Event::Scraped { item, .. } => observer.push(item.into()),
        _ => {}
    });
    let running = pipeline.open(Context::new("shop")).await.unwrap();
    for item in [1, 2] {
        running.clone().oneshot(item).await.unwrap();
    }
    running.close(Outcome::Succeeded).await.unwrap();
    assert_eq!(heard.all(), ["1 Odd: it is odd", "2", "Succeeded"]);
}

#[tokio::test]
async fn ready_made_stages() {
    let stats = Stats::new();
    let pipeline = Pipeline::<Value>::new().count_fields().require(["name"]).unique_fields(["id"]);
    let pipeline = pipeline.unique(|item| item["ean"].as_u64()).boxed();
    let running = pipeline.open(Context::new("shop").with_stats(stats.clone())).await.unwrap();
    let items = [
        json!({"id": 1, "name": "a", "note": null}),
        json!({"id": 1, "name": "again"}),
        json!({"id": "1", "name": "text is another key", "ean": 1}),
        json!({"id": 2, "name": " "}),
        json!({"name": "no key"}),
        json!({"name": "no key"}),
    ];
    running.process(items, None).await.unwrap();
    let expected = json!({
        "item_dropped_count": 2, "item_scraped_count": 4,
        "item_dropped_reasons_count/Duplicate": 1, "item_dropped_reasons_count/MissingField": 1,
        "item_field_count/ean": 1, "item_field_count/id": 4, "item_field_count/name": 5, "item_field_count/note": 0,
    });
    assert_eq!(json!(stats.snapshot()), expected);
}

#[tokio::test]
async fn a_replay_appends_what_now_works_and_keeps_what_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("out.jsonl");
    let up_to = |most: u32| {
        let check = move |item| if item <= most { Ok(Flow::Keep(item * 10)) } else { Err("too big") };
        Pipeline::<u32>::new().stage(check).sink(Feed::create(&out).unwrap())
    };
    let letters = run(up_to(1), 1..=3).await.unwrap().dead_letters.unwrap();
    let saved = text(&letters);
    std::fs::write(&letters, format!("{saved}oops\n")).unwrap();
    let error = up_to(9).replay(Context::new("shop"), &letters).await.unwrap_err();
    assert!(error.to_string().contains("line 3 is no dead letter"), "{error}");

    std::fs::write(&letters, format!("\u{feff}{}\r\n", saved.replace('\n', "\r\n"))).unwrap();
    assert_eq!(up_to(2).replay(Context::new("shop"), &letters).await.unwrap().dead_letters.unwrap(), letters);
    assert_eq!((text(&out).as_str(), lines(&letters).len()), ("10\n20\n", 1));
    assert_eq!(up_to(3).replay(Context::new("shop"), &letters).await.unwrap().failed, 0);
    assert_eq!((text(&out).as_str(), names(dir.path())), ("10\n20\n30\n", vec!["out.jsonl".to_owned()]));
}

#[tokio::test]
async fn runs_that_share_a_dead_letter_path_keep_their_letters_apart() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("dead.jsonl");
    let failing = || Pipeline::<u32>::new().stage(|_| Err::<Flow<u32>, _>("no")).boxed().dead_letters(&path);
    let first = failing().open(Job::default().context(dir.path())).await.unwrap();
    first.process([1], None).await.unwrap();
    let second = run(failing(), [2]).await.unwrap().dead_letters.unwrap();
    assert!(
        failing().replay(Context::new("shop"), &path).await.unwrap_err().to_string().contains("another run")
    );
    first.close(Outcome::Succeeded).await.unwrap();
    assert_eq!(second, dir.path().join("dead.2.jsonl"));
    assert_eq!([&lines(path)[0]["item"], &lines(second)[0]["item"]], [1, 2]);
}

/// Everything that an engine awaits can be spawned, and calls from many threads lose nothing.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_tasks_share_a_pipeline_while_checkpoints_cut_between_tickets() {
    let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
    let path = dir.path().join("out.jsonl");
    let pipeline = || {
        let pause = async |item: u64| {
            tokio::task::yield_now().await;
            Flow::Keep(item)
        };
        Pipeline::new().stage_async(pause).sink(Feed::create(&path).unwrap())
    };
    let running = tokio::spawn(pipeline().open(job.context(dir.path()))).await.unwrap().unwrap();
    let tasks = Vec::from_iter((0..8).map(|task| {
        let running = running.clone();
        tokio::spawn(async move {
            for ticket in task * 500..(task + 1) * 500 {
                running.process([ticket; 3], Some(ticket)).await.unwrap();
            }
        })
    }));
    while job.done.len() < 4000 {
        job.checkpoint(&running).await;
        // With checkpoints this close together, nothing is written between them.
        assert_eq!(text(&path).lines().count(), job.done.len() * 3);
    }
    futures_util::future::try_join_all(tasks).await.unwrap();
    tokio::spawn(async move { running.close(Outcome::Succeeded).await }).await.unwrap().unwrap();
    assert!(
        tokio::spawn(pipeline().replay(Context::new("shop"), dir.path().join("none")))
            .await
            .unwrap()
            .is_err()
    );
}

#[test]
fn stats_restore_into_handles_made_earlier() {
    let (before, after) = (Stats::new(), Stats::new());
    before.add("pages", 3);
    before.max("depth", 4);
    before.max("depth", 2);
    before.set("seconds", 1.5);
    let pages = after.counter("pages");
    after.restore(before.snapshot());
    pages.inc();
    assert_eq!(json!(after.snapshot()), json!({"depth": 4, "pages": 4, "seconds": 1.5}));
}
