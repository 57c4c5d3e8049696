//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "tower-crawl", version, about)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Crawl as a spider file says
    Run {
        spider: PathBuf,
        #[arg(short = 'a', long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
        args: Vec<(String, String)>,
        #[command(flatten)]
        crawl: CrawlArgs,
    },
    /// Make requests, and print each outcome as a line of JSON
    Fetch {
        urls: Vec<String>,
        #[arg(long)]
        requests: Option<PathBuf>,
        #[command(flatten)]
        crawl: CrawlArgs,
    },
}

#[derive(Args)]
pub(crate) struct CrawlArgs {
    #[arg(short = 'O')]
    pub(crate) replace: Vec<String>,
    #[arg(short = 'o')]
    pub(crate) append: Vec<String>,
    #[arg(long)]
    pub(crate) stats: Option<PathBuf>,
    #[arg(short = 's', long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) settings: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}
