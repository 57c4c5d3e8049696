//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};
use tower_crawl::{Result, Settings};

const EXAMPLES: &str = "\
Examples:
  tower-crawl new shop https://shop.example/
  tower-crawl select https://shop.example/ --css 'h1::text'
  tower-crawl run shop.toml -O items.csv

Exit codes:
  0    done                          4    an item could not be stored
  1    could not start or go on      5    an expectation was breached
  2    a wrong command line          6    the job had already finished
  3    nothing could be fetched      7    hosts stayed away
  130  interrupted";

const RUN_EXAMPLES: &str = "\
Examples:
  tower-crawl run shop.toml -O items.csv
  tower-crawl run shop.toml -a category=desks -s DOWNLOAD_DELAY=1 -o items.sqlite
  tower-crawl run shop.toml -s CLOSESPIDER_PAGECOUNT=20 | head
  tower-crawl run shop.toml -O items.jsonl -s JOBDIR=job --report report.html";

const FETCH_EXAMPLES: &str = r#"Examples:
  tower-crawl fetch https://shop.example/
  echo '{"url": "https://shop.example/api", "json": {"q": "oak"}}' | tower-crawl fetch --requests -"#;

const SELECT_EXAMPLES: &str = r#"Examples:
  tower-crawl select https://shop.example/ --css 'a::attr(href)'
  tower-crawl select saved.html --xpath '//dd' --text --re '[\d.]+'
  tower-crawl select https://shop.example/api --json '$.items[*].name'"#;

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  tower-crawl explain https://shop.example/
  tower-crawl explain https://shop.example/ -H 'Accept-Language: de' -m max_retry_times=0
  tower-crawl explain https://shop.example/ --spider shop.toml";

#[derive(Parser)]
#[command(name = "tower-crawl", version, about, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Crawl as a spider file says
    #[command(after_help = RUN_EXAMPLES)]
    Run {
        /// The spider file
        spider: PathBuf,
        /// Give the spider an argument, for its ${NAME} places
        #[arg(short = 'a', long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
        args: Vec<(String, String)>,
        #[command(flatten)]
        crawl: CrawlArgs,
    },
    /// Make requests, and print each outcome as a line of JSON
    #[command(after_help = FETCH_EXAMPLES)]
    Fetch {
        /// URLs to GET
        #[arg(value_name = "URL", required_unless_present = "requests", value_hint = ValueHint::Url)]
        urls: Vec<String>,
        /// Read requests from JSON Lines; - is standard input
        #[arg(long, value_name = "FILE")]
        requests: Option<PathBuf>,
        #[command(flatten)]
        crawl: CrawlArgs,
    },
    /// Try a selector on a page, and print each match as a line of JSON
    #[command(after_help = SELECT_EXAMPLES)]
    Select(SelectArgs),
    /// Make one request, and print what each layer did with it
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain(ExplainArgs),
    /// Store the items of a dead-letter file
    #[command(after_help = "Example:\n  tower-crawl replay items.sqlite.dead-letters.jsonl -o items.sqlite")]
    Replay(ReplayArgs),
    /// Show how far a job has come, as a line of JSON
    #[command(after_help = "Example:\n  tower-crawl status shop.toml -s JOBDIR=job")]
    Status {
        /// The spider file, or the name of a spider written in Rust
        spider: PathBuf,
        /// The run to look at
        #[arg(long, value_name = "ID")]
        run_id: Option<String>,
        #[command(flatten)]
        settings: SettingArgs,
    },
    /// Write a spider to start from
    #[command(after_help = "Example:\n  tower-crawl new shop https://shop.example/")]
    New(NewArgs),
    /// List the settings, with their values, defaults and meanings
    #[command(after_help = "Example:\n  tower-crawl settings retry --spider shop.toml")]
    Settings(ListArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(tower-crawl completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct SettingArgs {
    /// Change a setting; `tower-crawl settings` lists them
    #[arg(short = 's', long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) given: Vec<(String, String)>,
    /// Read shared settings from this file [default: tower-crawl.toml, if there is one]
    #[arg(long = "settings", value_name = "FILE")]
    pub(crate) shared: Option<PathBuf>,
}

/// For commands that need no spider, and can borrow one's settings.
#[derive(Args)]
pub(crate) struct BorrowedSettings {
    /// Use the settings of this spider file
    #[arg(long, value_name = "FILE")]
    pub(crate) spider: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) settings: SettingArgs,
}

#[derive(Args)]
pub(crate) struct CrawlArgs {
    /// Replace this file, table or object with the items; the extension picks the format
    #[arg(short = 'O', long = "overwrite-output", value_name = "TARGET", value_hint = ValueHint::FilePath)]
    #[arg(allow_hyphen_values = true)]
    pub(crate) replace: Vec<String>,
    /// Append the items to this target [default: JSON Lines on standard output]
    #[arg(short = 'o', long = "output", value_name = "TARGET", value_hint = ValueHint::FilePath)]
    #[arg(allow_hyphen_values = true)]
    pub(crate) append: Vec<String>,
    #[command(flatten)]
    pub(crate) settings: SettingArgs,
    /// Write the statistics as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) stats: Option<PathBuf>,
    /// Write a page with charts of the crawl
    #[arg(long, value_name = "FILE.html")]
    pub(crate) report: Option<PathBuf>,
    /// Serve Prometheus metrics on this port of 127.0.0.1; 0 is any free one
    #[arg(long, value_name = "PORT")]
    pub(crate) metrics: Option<u16>,
    #[command(flatten)]
    pub(crate) job: JobArgs,
}

#[derive(Args)]
pub(crate) struct JobArgs {
    /// Name this run of a job: the same id resumes, and a new one starts afresh
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Queue a job's failed requests again
    #[arg(long)]
    retry_failed: bool,
}

impl JobArgs {
    pub(crate) fn apply(&self, settings: &mut Settings) -> Result {
        if let Some(id) = &self.run_id {
            settings.set("RUN_ID", id.as_str())?;
        }
        if self.retry_failed {
            settings.set("JOB_RETRY_FAILED", true)?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("language").required(true))]
pub(crate) struct SelectArgs {
    /// A saved page, a URL, or - for standard input
    #[arg(value_name = "FILE|URL", value_hint = ValueHint::FilePath)]
    pub(crate) page: String,
    /// A CSS selector, which may end in ::text or ::attr(name)
    #[arg(long, value_name = "EXPR", group = "language")]
    pub(crate) css: Option<String>,
    /// An XPath expression
    #[arg(long, value_name = "EXPR", group = "language", allow_hyphen_values = true)]
    pub(crate) xpath: Option<String>,
    /// A JSONPath, for a JSON body
    #[arg(long, value_name = "PATH", group = "language", conflicts_with_all = ["text", "re"])]
    pub(crate) json: Option<String>,
    /// Print all the text in each match, with whitespace normalised
    #[arg(long)]
    pub(crate) text: bool,
    /// Print what this regular expression finds in each match
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub(crate) re: Option<String>,
    #[command(flatten)]
    pub(crate) settings: BorrowedSettings,
}

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// The URL to request
    #[arg(value_hint = ValueHint::Url)]
    pub(crate) url: String,
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    pub(crate) method: Option<String>,
    /// Add a header
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    pub(crate) headers: Vec<String>,
    /// The body to send
    #[arg(short = 'd', long)]
    pub(crate) body: Option<String>,
    /// Set a meta key; the value is JSON if it parses
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) meta: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) settings: BorrowedSettings,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// The dead-letter file; afterwards it holds only what failed again
    pub(crate) file: PathBuf,
    /// Append the items to this target [default: those of FEEDS]
    #[arg(short = 'o', long = "output", value_name = "TARGET", value_hint = ValueHint::FilePath)]
    #[arg(allow_hyphen_values = true)]
    pub(crate) append: Vec<String>,
    #[command(flatten)]
    pub(crate) settings: BorrowedSettings,
}

#[derive(Args)]
pub(crate) struct NewArgs {
    /// The spider's name, and so the file's or the project's
    pub(crate) name: String,
    /// Where it starts
    #[arg(value_hint = ValueHint::Url)]
    pub(crate) url: String,
    /// Write a Cargo project with a test, instead of a spider file
    #[arg(long)]
    pub(crate) rust: bool,
    /// Depend on tower-crawl at this git URL [default: the source that this program was built from]
    #[arg(long, value_name = "URL", requires = "rust")]
    pub(crate) git: Option<String>,
}

#[derive(Args)]
pub(crate) struct ListArgs {
    /// List only the settings whose name or meaning has this text
    pub(crate) search: Option<String>,
    /// Print each as a line of JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) settings: BorrowedSettings,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.into())).ok_or("expected NAME=VALUE")
}
