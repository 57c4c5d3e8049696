//! The manual's limits, at their edge and just past it. Those of tables and files are tested with them.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use tower_crawl_pipeline::{BoxPipeline, Context, Feed, FeedDefaults, Flow, Pipeline};

use crate::common::{export, names, text, wide};

#[tokio::test]
async fn a_file_has_at_most_16384_columns() {
    for name in ["a.csv"].into_iter().chain(cfg!(feature = "parquet").then_some("a.parquet")) {
        let dir = tempfile::tempdir().unwrap();
        let feed = Feed::create(dir.path().join(name)).unwrap();
        export(feed.clone(), &[&wide(16_384)]).await.unwrap();
        assert_eq!(names(dir.path()), [name]);

        let error = export(feed, &[&wide(16_385)]).await.unwrap_err().to_string();
        let (cause, spool) = error.split_once("; its items are kept in ").unwrap();
        assert!(cause.ends_with("more than 16384 different fields"), "{error}");
        assert!(text(spool).trim_end() == wide(16_385));
    }
}

#[tokio::test]
async fn xml_nests_63_levels_and_writes_the_rest_as_json() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.xml");
    for (levels, innermost) in [(63, "<a>1</a>"), (64, r#"<a>{"a":1}</a>"#)] {
        let item = format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
        export(Feed::create(&path).unwrap(), &[&item]).await.unwrap();
        assert_eq!((text(&path).matches("<a>").count(), text(&path).contains(innermost)), (63, true));
    }
}

#[tokio::test]
async fn an_indent_of_255_is_kept() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.json");
    let feeds = FeedDefaults::default().feeds(&json!({path.to_str().unwrap(): {"indent": 255}}));
    export(feeds.unwrap().remove(0), &["[1]"]).await.unwrap();
    assert_eq!(text(path), format!("[\n[\n{:255}1\n]\n]\n", ""));
}

#[tokio::test(start_paused = true)]
async fn concurrent_items_is_100_by_default_and_at_least_1() {
    let wait = async |item: u32| {
        sleep(Duration::from_secs(1)).await;
        Flow::Keep(item)
    };
    let pipeline = || Pipeline::new().stage_async(wait).boxed();
    let running = pipeline().open(Context::new("shop")).await.unwrap();
    for (items, seconds) in [(100, 1), (101, 2)] {
        let start = Instant::now();
        running.process(0..items, None).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
    let none = Context::new("shop").with_settings([("CONCURRENT_ITEMS", json!(0))]);
    assert_eq!(pipeline().open(none).await.unwrap_err().to_string(), "CONCURRENT_ITEMS must be at least 1");
}

#[tokio::test(start_paused = true)]
async fn without_checkpoints_a_row_waits_a_second_at_most() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.jsonl");
    let pipeline = BoxPipeline::default().sink(Feed::create(&path).unwrap());
    let running = pipeline.open(Context::new("shop")).await.unwrap();
    running.process([1], None).await.unwrap();
    for (millis, written) in [(999, ""), (2, "1\n")] {
        sleep(Duration::from_millis(millis)).await;
        assert_eq!(text(&path), written);
    }
}
