//! Gathers the settings.

use tower_crawl::{Result, Settings, spider_file::SpiderFile};

pub(crate) fn settings(
    given: &[(String, String)],
    file: Option<&SpiderFile>,
    defaults: &[(&str, &str)],
) -> Result<Settings> {
    let mut settings = Settings::new();
    settings.register("LOG_LEVEL", "INFO", "The least level that is logged.");
    defaults.iter().try_for_each(|(name, value)| settings.set_text(name, value))?;
    file.map_or(Ok(()), |file| file.configure(&mut settings))?;
    settings.set_from_env()?;
    given.iter().try_for_each(|(name, value)| settings.set_text(name, value))?;
    Ok(settings)
}
