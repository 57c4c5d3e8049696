//! Sends JSON Lines from standard input to feeds. Each argument is a target to replace, or a JSON
//! object in the form of Scrapy's `FEEDS`:
//!
//! ```text
//! cargo run --example export -- items.csv '{"items.json": {"indent": 2}}' < items.jsonl
//! ```

use std::io;

use futures_util::stream;
use serde_json::value::RawValue;
use tower_crawl_pipeline::{BoxError, BoxPipeline, Context, FeedDefaults, Mode, Outcome};

async fn export() -> Result<(), BoxError> {
    let defaults = FeedDefaults::default();
    let mut pipeline = BoxPipeline::<Box<RawValue>>::default();
    for argument in std::env::args().skip(1) {
        pipeline = if argument.starts_with('{') {
            pipeline.sinks(defaults.feeds(&argument.into())?)
        } else {
            pipeline.sink(defaults.feed(&argument, Mode::Replace)?)
        };
    }
    let running = pipeline.open(Context::new("export")).await?;

    let mut input = Ok(());
    let items = serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter();
    let items = items.map_while(|item| item.map_err(|error| input = Err(error)).ok());
    let sent = running.process_stream(stream::iter(items)).await;
    let outcome = if input.is_ok() && sent.is_ok() { Outcome::Succeeded } else { Outcome::Failed };
    let report = running.close(outcome).await?;
    input?;
    match report.dead_letters {
        Some(path) => Err(format!("{} items are in {}", report.failed, path.display()).into()),
        None => Ok(()),
    }
}

#[tokio::main]
async fn main() {
    if let Err(error) = export().await {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
