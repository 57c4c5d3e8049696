//! The `tower-crawl` command.

mod args;
mod config;
mod crawl;
mod exit;
mod fetch;
mod log;

use std::process::ExitCode;

use clap::Parser;
use tower_crawl::{Result, spider_file::SpiderFile};

use crate::{
    args::{Cli, Command},
    exit::Exit,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let exit = execute(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

fn execute(command: Command) -> Result<Exit> {
    match command {
        Command::Run { spider, args, crawl } => {
            let file = SpiderFile::load(&spider)?;
            let settings = config::settings(&crawl.settings, Some(&file), &[])?;
            log::start(&settings)?;
            let crawler = file.crawler(settings.clone(), args)?;
            crawl::run(crawler, &settings, &crawl, true)
        }
        Command::Fetch { urls, requests, crawl } => fetch::run(urls, requests, &crawl),
    }
}
