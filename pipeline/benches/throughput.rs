//! The CPU cost of stages and sinks, over all threads, and the peak memory.
//!
//! With no arguments it times the stages. With `COUNT TARGET` it times one sink.

use std::hint::black_box;

use cpu_time::ProcessTime;
use serde::Serialize;
use tower_crawl_pipeline::{BoxError, BoxPipeline, Context, Durability, Feed, Flow, Outcome, Pipeline};

#[derive(Clone, Copy, Serialize)]
struct Product {
    id: u64,
    url: &'static str,
    title: &'static str,
    price: f64,
    in_stock: bool,
    tags: [&'static str; 2],
}

/// Different items, made in advance. `scrapy_exporters.py` makes the same ones.
fn catalogue() -> Vec<Product> {
    let product = |n: u32| Product {
        id: 0,
        url: format!("https://shop.example/product/{}", n * 7919).leak(),
        title: format!("Oak table, model {}", n * 31).leak(),
        price: f64::from(n) / 4.0,
        in_stock: !n.is_multiple_of(3),
        tags: ["home", "wood"],
    };
    (0..10_000).map(product).collect()
}

/// Nanoseconds of CPU an item, with one item in each `process` call, from the open to the close.
async fn time(pipeline: BoxPipeline<Product>, context: Context, count: u64) -> Result<f64, BoxError> {
    let (catalogue, start) = (catalogue(), ProcessTime::now());
    let running = pipeline.open(context).await?;
    let mut last_checkpoint = tokio::time::Instant::now();
    for (id, product) in (0..count).zip(catalogue.iter().cycle()) {
        running.process([Product { id, ..*product }], Some(id)).await?;
        if id % 4096 == 0 && last_checkpoint.elapsed().as_millis() >= 200 {
            // It is refused, and costs nothing, unless the context asks for checkpoints.
            drop(running.checkpoint().await);
            last_checkpoint = tokio::time::Instant::now();
        }
    }
    assert_eq!(running.close(Outcome::Succeeded).await?.scraped, count);
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}

async fn stages() -> Result<(), BoxError> {
    const COUNT: u64 = 500_000;
    let plain = || Context::new("bench");
    let sync =
        |n: u32| (0..n).fold(Pipeline::new(), |chain, _| chain.stage(|item| Flow::Keep(black_box(item))));
    let deferred =
        |n: u32| (0..n).fold(Pipeline::new(), |chain, _| chain.stage_async(async |item| Flow::Keep(item)));
    for (name, chain) in [("sync", &sync as &dyn Fn(u32) -> Pipeline<Product>), ("async", &deferred)] {
        let (one, many) =
            (time(chain(1).boxed(), plain(), COUNT).await?, time(chain(21).boxed(), plain(), COUNT).await?);
        println!("each {name} pass-through stage: {:.1} ns", (many - one) / 20.0);
    }
    let dir = tempfile::tempdir()?;
    let feed = Feed::create(dir.path().join("items.jsonl"))?;
    let job = plain().with_durability(Durability::ExactlyOnce { dir: dir.path().join("job"), resume: None });
    for (name, count, context) in
        [("no stage", 0, plain()), ("3 stages", 3, plain()), ("3 stages, checkpoints", 3, job)]
    {
        println!(
            "{name}, JSON Lines: {:.0} ns",
            time(sync(count).sink(feed.clone()), context, COUNT * 4).await?
        );
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [count, target] = &arguments[..] else { return stages().await };
    let pipeline = BoxPipeline::default().sink(Feed::create(target)?);
    let nanos = time(pipeline, Context::new("bench"), count.parse()?).await?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!("{:.0} items a CPU-second, peak memory {peak}", 1e9 / nanos);
    Ok(())
}
