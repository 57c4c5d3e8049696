//! The `tower-crawl` command.

mod args;
mod config;
mod crawl;
mod exit;
mod explain;
mod fetch;
mod log;
mod new;
mod one_page;
mod outputs;
mod replay;
mod select;
mod terminal;
mod watch;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, Parser};
use tower_crawl::{Result, spider_file::SpiderFile};

use crate::{
    args::{Cli, Command, CrawlArgs, SettingArgs},
    crawl::Job,
    exit::Exit,
    terminal::ReaderGone,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(exit) => exit.into(),
        Err(error) if error.is::<ReaderGone>() => Exit::Done.into(),
        Err(error) => {
            log::fatal(&error);
            Exit::Error.into()
        }
    }
}

fn execute(command: Command) -> Result<Exit> {
    match command {
        Command::Run { spider, args, crawl } => run(&spider, args, &crawl),
        Command::Fetch { urls, requests, crawl } => fetch::run(urls, requests, &crawl),
        Command::Select(args) => select::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Status { spider, run_id, settings } => status(&spider, run_id, &settings),
        Command::New(args) => new::run(&args),
        Command::Settings(args) => config::list(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tower-crawl", &mut script);
            terminal::print_lines(String::from_utf8_lossy(&script).lines())?;
            Ok(Exit::Done)
        }
    }
}

fn run(path: &Path, args: Vec<(String, String)>, crawl: &CrawlArgs) -> Result<Exit> {
    let file = SpiderFile::load(path)?;
    let mut settings = config::gather(&crawl.settings, Some((path, &file)), &[])?;
    crawl.job.apply(&mut settings)?;
    log::start(&settings)?;
    let inputs = file.start_urls_file(args.clone())?.into_iter().chain([path.to_owned()]).collect();
    let crawler = file.crawler(settings.clone(), args)?;
    Job { settings: &settings, args: crawl, spider: Some((path, &file)), inputs }.run(crawler)
}

fn status(spider: &Path, run_id: Option<String>, args: &SettingArgs) -> Result<Exit> {
    let is_file = spider.is_file() || spider.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    let file = is_file.then(|| SpiderFile::load(spider)).transpose()?;
    let mut settings = config::gather(args, file.as_ref().map(|file| (spider, file)), &[])?;
    run_id.map_or(Ok(()), |id| settings.set("RUN_ID", id))?;
    let name = file.as_ref().map_or_else(|| spider.to_string_lossy(), |file| file.name().into());
    let status = crawl::block_on(async { Ok(tower_crawl::job::status(&settings, &name).await?) })?;
    terminal::print_lines([serde_json::to_string(&status)?])?;
    Ok(Exit::Done)
}
