//! A spider written as a TOML file, as `tower-crawl run` takes it.
//!
//! ```
//! use tower_crawl::{Feed, Settings, spider_file::SpiderFile};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> tower_crawl::Result {
//! let text = r#"
//!     start_urls = ["data:text/html,<h1>${greeting}</h1>"]
//!     [[rules]]
//!     item = { title = "h1::text" }
//! "#;
//! let file = SpiderFile::parse(text, "hello.toml")?;
//! let mut settings = Settings::new();
//! file.configure(&mut settings)?;
//! let crawler = file.crawler(settings, [("greeting".into(), "Hello".into())])?;
//! let report = crawler.feed(Feed::stdout()).run().await?;
//! assert_eq!(file.tally(&report.stats)[0].fields[0].filled, 1);
//! # Ok(()) }
//! ```

mod args;
mod item;
mod lines;
mod paging;
mod request;
mod request_list;
mod schema;
mod selector;
mod source;
mod spider;
mod stages;
mod starts;
mod tally;
mod url_list;

use std::path::{Path, PathBuf};

use self::{
    args::Args,
    schema::{Schema, SettingsTable},
    source::Source,
};
pub use self::{
    item::Item,
    request::RequestSpec,
    request_list::load_requests,
    spider::FileSpider,
    stages::register_settings,
    tally::{FieldTally, RuleTally},
};
use crate::{Crawler, Error, Settings, Stats, spider::RulesLayer};

/// A spider file that has been read. Each error names the file, the line and the cause.
pub struct SpiderFile {
    name: String,
    source: Source,
    schema: Schema,
}

impl SpiderFile {
    /// Reads a file in UTF-8, or in UTF-16 with a byte order mark.
    ///
    /// # Errors
    /// If it cannot be read, or is not a spider file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_source(Source::read(path.as_ref())?)
    }

    /// Reads text as if it were the file at `path`.
    ///
    /// # Errors
    /// If it is not a spider file.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_source(Source::new(path.as_ref(), text))
    }

    fn from_source(source: Source) -> Result<Self, Error> {
        let schema: Schema = source.parse()?;
        let stem = || source.path().file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name: schema.name.clone().unwrap_or_else(stem), source, schema })
    }

    /// The spider's name: the file's `name`, or else its stem.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Puts the file's `[settings]` into `settings`.
    ///
    /// # Errors
    /// If one is unknown, or of the wrong type.
    pub fn configure(&self, settings: &mut Settings) -> Result<(), Error> {
        apply(&self.source, &self.schema.settings, settings)
    }

    /// The crawler, with these arguments and with `settings` as they are: [`configure`](Self::configure)
    /// them first. The file's `allowed_domains` count unless `ALLOWED_DOMAINS` is set. It waits for the
    /// first URL of a `start_urls_file`.
    ///
    /// It has the stages for `require`, `unique`, files and `[expect]`'s fields, and those of
    /// [`Crawler::pipeline`] come after them.
    ///
    /// # Errors
    /// If a pattern, selector or start request is wrong, or an argument is missing or has no use.
    pub fn crawler(
        &self,
        mut settings: Settings,
        args: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Crawler<FileSpider>, Error> {
        register_settings(&mut settings);
        let (schema, source) = (&self.schema, &self.source);
        let args = Args::new(&schema.args, args.into_iter().collect());
        if let Some(domains) = &schema.allowed_domains {
            let filled: Result<Vec<_>, _> =
                domains.get_ref().0.iter().map(|it| args.text(it.get_ref())).collect();
            let filled = source.check(domains, filled)?;
            source.check(domains, crate::middleware::offsite::OffsiteLayer::new(&filled))?;
            if !settings.is_set("ALLOWED_DOMAINS") {
                settings.set("ALLOWED_DOMAINS", filled)?;
            }
        }
        let starts = starts::Starts::new(self, &args)?;
        let (spider, rules) = FileSpider::new(self, &args, &settings, starts.specs())?;
        args.check_all_used().map_err(|cause| source.error(None, cause))?;
        let pipeline = stages::pipeline(self, &settings)?;
        let wanted = spider.wanted();
        let crawler = Crawler::new(spider)
            .settings(settings)
            .rules_layer(RulesLayer::new(rules).match_every_page())
            .first_stages(pipeline)
            .expect(schema.expect.as_ref().map(|expect| expect.get_ref().clone()).unwrap_or_default());
        starts.add_to(crawler, wanted)
    }

    /// The list of start URLs that the crawl would read, with these arguments.
    ///
    /// # Errors
    /// If its path needs an argument that is missing.
    pub fn start_urls_file(
        &self,
        args: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Option<PathBuf>, Error> {
        starts::list_path(self, &Args::new(&self.schema.args, args.into_iter().collect()))
    }

    /// What each rule with an item found in the crawl that `stats` are of.
    pub fn tally(&self, stats: &Stats) -> Vec<RuleTally> {
        tally::read(self, stats)
    }
}

impl std::fmt::Debug for SpiderFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SpiderFile").field("path", &self.source.path()).finish_non_exhaustive()
    }
}

/// Puts the `NAME = value` lines of a TOML file that spiders share into `settings`.
///
/// # Errors
/// If it cannot be read, or a setting is unknown or of the wrong type.
pub fn load_settings(path: impl AsRef<Path>, settings: &mut Settings) -> Result<(), Error> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Headed {
        settings: SettingsTable,
    }
    let source = Source::read(path.as_ref())?;
    let table = source.parse().map(|Headed { settings }| settings).or_else(|_| source.parse())?;
    apply(&source, &table, settings)
}

fn apply(source: &Source, table: &SettingsTable, settings: &mut Settings) -> Result<(), Error> {
    register_settings(settings);
    table
        .iter()
        .try_for_each(|(name, value)| source.check(name, settings.set(name.get_ref(), value.0.clone())))
}
