//! `replay`: stores the items of a dead-letter file.

use serde_json::Value;
use tower_crawl::{
    Result,
    pipeline::{BoxPipeline, Context},
};

use crate::{args::ReplayArgs, crawl::block_on, exit::Exit, log, outputs, terminal::counted};

pub(crate) fn run(args: &ReplayArgs) -> Result<Exit> {
    let (settings, name) = args.settings.gather(&[])?;
    log::start(&settings)?;
    let (given, configured) = outputs::feeds(&settings, &[], &args.append)?;
    let feeds = if given.is_empty() { configured } else { given };
    if feeds.is_empty() {
        return Err("say where the items go, with -o TARGET".into());
    }
    let names: Vec<_> = feeds.iter().map(|feed| feed.name().into()).collect();
    outputs::check_distinct(std::slice::from_ref(&args.file), &names, &[])?;

    let values =
        settings.iter().map(|setting| (setting.name(), settings.get(setting.name()).unwrap_or_default()));
    let context = Context::new(name.as_deref().unwrap_or("replay")).with_settings(values);
    let pipeline = BoxPipeline::<Value>::default().sinks(feeds);
    let report = block_on(async { Ok(pipeline.replay(context, &args.file).await?) })?;
    if report.failed > 0 {
        let failed = counted(report.failed, "item");
        tracing::error!(target: log::PLAIN, "{failed} failed again; see the errors in {}", args.file.display());
    }
    tracing::info!(target: log::PLAIN, "Stored {}.", counted(report.scraped.saturating_sub(report.failed), "item"));
    Ok(if report.failed > 0 { Exit::ItemsFailed } else { Exit::Done })
}
