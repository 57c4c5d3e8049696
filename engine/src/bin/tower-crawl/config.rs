//! Gathers the settings from their sources, and lists them.

use std::path::{Path, PathBuf};

use serde_json::json;
use tower_crawl::{
    Result, Settings,
    settings::Setting,
    spider_file::{self, SpiderFile},
};

use crate::{
    args::{BorrowedSettings, ListArgs, SettingArgs},
    exit::Exit,
    terminal,
};

const SHARED_FILE: &str = "tower-crawl.toml";

/// For commands that make a few requests while someone waits.
pub(crate) const ONE_OFF: &[(&str, &str)] = &[("LOG_LEVEL", "WARNING"), ("HOST_OUTAGE_TIMEOUT", "0")];

/// The defaults, the command's own, the shared file, the spider file, the environment and `-s`: the later wins.
pub(crate) fn gather(
    args: &SettingArgs,
    spider: Option<(&Path, &SpiderFile)>,
    own_defaults: &[(&str, &str)],
) -> Result<Settings> {
    let mut settings = Settings::new();
    spider_file::register_settings(&mut settings);
    settings.register(
        "LOG_LEVEL",
        "INFO",
        "The least level that the command logs: DEBUG, INFO, WARNING or ERROR.",
    );
    settings.register("LOG_JSON", false, "Has the command log each event as a line of JSON.");
    settings.register(
        "LOGSTATS_INTERVAL",
        60.0,
        "Seconds between the command's lines of progress. 0 shows no progress.",
    );
    settings.register(
        "METRICS_SECRET",
        "",
        "The secret in the URL of --metrics, of 16 characters or more. Empty is a random one.",
    );
    own_defaults.iter().try_for_each(|(name, value)| settings.set_text(name, value))?;

    if let Some(shared) = shared_file(args, spider.map(|(path, _)| path)) {
        spider_file::load_settings(shared, &mut settings)?;
    }
    if let Some((_, file)) = spider {
        file.configure(&mut settings)?;
    }
    settings.set_from_env()?;
    args.given.iter().try_for_each(|(name, value)| settings.set_text(name, value))?;
    Ok(settings)
}

pub(crate) fn shared_file(args: &SettingArgs, spider: Option<&Path>) -> Option<PathBuf> {
    let beside = spider.map_or(SHARED_FILE.into(), |path| path.with_file_name(SHARED_FILE));
    args.shared.clone().or(Some(beside).filter(|path| path.is_file() && spider != Some(path)))
}

/// Whether a setting such as `REDIS_URL` names something. An empty variable does not.
pub(crate) fn is_given(settings: &Settings, name: &str) -> bool {
    settings.get::<String>(name).is_ok_and(|text| !text.is_empty())
}

impl BorrowedSettings {
    /// The settings, and the name of the spider that lent some.
    pub(crate) fn gather(&self, own_defaults: &[(&str, &str)]) -> Result<(Settings, Option<String>)> {
        let file = self.spider.as_ref().map(SpiderFile::load).transpose()?;
        let settings = gather(&self.settings, self.spider.as_deref().zip(file.as_ref()), own_defaults)?;
        Ok((settings, file.map(|file| file.name().to_owned())))
    }
}

pub(crate) fn list(args: &ListArgs) -> Result<Exit> {
    let (settings, _) = args.settings.gather(&[])?;
    let search = args.search.as_deref().unwrap_or_default().to_lowercase();
    let is_wanted =
        |it: &&Setting| [it.name(), it.meaning()].iter().any(|text| text.to_lowercase().contains(&search));
    let show = |setting: &Setting| {
        let (name, value, default) = (setting.name(), setting.printable(), setting.default_value());
        if args.json {
            let line =
                json!({"name": name, "value": value, "default": default, "meaning": setting.meaning()});
            return terminal::json(&line);
        }
        let changed = if value == *default { String::new() } else { format!("  (default: {default})") };
        format!("{name} = {}{changed}\n    {}", terminal::json(&value), setting.meaning())
    };
    terminal::print_lines(settings.iter().filter(is_wanted).map(show))?;
    Ok(Exit::Done)
}
