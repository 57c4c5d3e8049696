//! Feeds from the command line's strings and from Scrapy's settings.

use serde_json::{Map, Value};

use super::{Feed, Mode, config_error, target::Target};
use crate::{Error, ErrorKind, Format, error::Fallible, sink::Compression};

const OPTIONS: &str = "format, overwrite, fields, item_filter, batch_item_count, store_empty, encoding, indent, \
                       postprocessing, item_export_kwargs, escape_formulas, table, key, retry_secs";

/// The settings that hold for every feed that does not say otherwise.
#[derive(Clone, Debug, Default)]
pub struct FeedDefaults(Map<String, Value>);

impl FeedDefaults {
    /// Reads `FEED_EXPORT_FIELDS`, `FEED_EXPORT_BATCH_ITEM_COUNT`, `FEED_EXPORT_ENCODING`,
    /// `FEED_EXPORT_INDENT` and `FEED_STORE_EMPTY` through `setting`. Absent or null means unset.
    pub fn from_settings(setting: impl Fn(&str) -> Option<Value>) -> Result<Self, Error> {
        let mut defaults = Map::new();
        for (name, option) in [
            ("FEED_EXPORT_FIELDS", "fields"),
            ("FEED_EXPORT_BATCH_ITEM_COUNT", "batch_item_count"),
            ("FEED_EXPORT_ENCODING", "encoding"),
            ("FEED_EXPORT_INDENT", "indent"),
            ("FEED_STORE_EMPTY", "store_empty"),
        ] {
            if let Some(value) = setting(name) {
                Feed::stdout()
                    .set(option, &value)
                    .map_err(|cause| Error::about(ErrorKind::Config, name, cause))?;
                defaults.insert(option.into(), value);
            }
        }
        Ok(Self(defaults))
    }

    /// The feed for `-O TARGET` ([`Mode::Replace`]) or `-o TARGET` ([`Mode::Append`]).
    pub fn feed(&self, target: &str, mode: Mode) -> Result<Feed, Error> {
        self.feed_with(target, Some(mode), &Map::new())
    }

    /// The feeds of Scrapy's `FEEDS`: an object from targets to their options, or its JSON text.
    /// As in Scrapy, an object on S3 is replaced and all else is appended to, unless `overwrite` says.
    pub fn feeds(&self, feeds: &Value) -> Result<Vec<Feed>, Error> {
        let wrong = |cause| Error::about(ErrorKind::Config, "FEEDS", cause);
        let one = |(target, options): (&String, &Value)| match options {
            Value::Object(options) => self.feed_with(target, None, options),
            Value::Null => self.feed_with(target, None, &Map::new()),
            _ => Err(config_error(target, "its options must be an object".into())),
        };
        match feeds {
            Value::Null => Ok(Vec::new()),
            Value::Object(feeds) => feeds.iter().map(one).collect(),
            Value::String(json) => {
                self.feeds(&Value::Object(serde_json::from_str(json).map_err(|e| wrong(e.to_string()))?))
            }
            _ => Err(wrong("expected an object from targets to options".into())),
        }
    }

    fn feed_with(
        &self,
        target: &str,
        mode: Option<Mode>,
        options: &Map<String, Value>,
    ) -> Result<Feed, Error> {
        let build = || -> Fallible<Feed> {
            let mut feed = Feed::parse(target, mode.unwrap_or(Mode::Append))?;
            if mode.is_none() && matches!(feed.target, Target::S3(_)) {
                feed.mode = Mode::Replace;
            }
            for (name, value) in self.0.iter().chain(options) {
                feed.set(name, value).map_err(|cause| format!("option `{name}`: {cause}"))?;
            }
            // A default batch size is for files; a table has no use for it.
            if feed.is_table() && !options.contains_key("batch_item_count") {
                feed.batch_size = None;
            }
            feed.check()?;
            Ok(feed)
        };
        build().map_err(|cause| config_error(target, cause))
    }
}

impl Feed {
    fn set(&mut self, name: &str, value: &Value) -> Fallible {
        match (name, value) {
            (_, Value::Null) if OPTIONS.split(", ").any(|known| known == name) => {}
            ("format", _) => {
                let format = Format::from_name(text(value)?);
                self.format = Some(format.ok_or_else(|| format!("{value} is none of {}", Format::NAMES))?);
            }
            ("overwrite", _) => self.mode = if flag(value)? { Mode::Replace } else { Mode::Append },
            ("fields", _) => self.selection.fields = fields(value)?,
            ("item_filter", Value::Object(fields)) => {
                let any_of = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
                self.selection.matches =
                    fields.iter().map(|(name, value)| (name.clone(), any_of(value))).collect();
            }
            ("item_filter" | "item_classes", _) => {
                return Err(
                    r#"choose items by their fields, as in "item_filter": {"kind": "product"}"#.into()
                );
            }
            ("batch_item_count", _) => self.batch_size = Some(count(value)?).filter(|&size| size > 0),
            ("store_empty", _) => self.store_empty = flag(value)?,
            ("encoding", _) => match text(value)?.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
                "utf8" => self.style.bom = false,
                "utf8sig" => self.style.bom = true,
                _ => return Err("feeds are written as utf-8, or utf-8-sig for CSV".into()),
            },
            ("indent", _) => {
                self.style.indent = u8::try_from(count(value)?).map_err(|_| "expected at most 255")?.into();
            }
            ("postprocessing", Value::Array(plugins)) => {
                self.compression = match plugins.as_slice() {
                    [] => self.compression,
                    [one] if one == "gzip" || one == "scrapy.extensions.postprocessing.GzipPlugin" => {
                        Compression::Gzip
                    }
                    [one] if one == "zstd" => Compression::Zstd,
                    _ => return Err(r#"expected ["gzip"] or ["zstd"]"#.into()),
                };
            }
            ("item_export_kwargs", Value::Object(arguments)) => {
                for (name, value) in arguments {
                    self.set_export_argument(name, value).map_err(|cause| format!("`{name}`: {cause}"))?;
                }
            }
            ("postprocessing", _) => return Err("expected a list".into()),
            ("item_export_kwargs", _) => return Err("expected an object".into()),
            ("escape_formulas", _) => self.style.escape_formulas = flag(value)?,
            ("table", _) => self.table = Some(text(value)?.to_owned()),
            ("key", _) => self.key = fields(value)?.into_iter().map(|field| field.0).collect(),
            ("retry_secs", _) => self.retry_for = std::time::Duration::from_secs(count(value)?),
            _ => return Err(format!("there is no such option; the options are {OPTIONS}").into()),
        }
        Ok(())
    }

    fn set_export_argument(&mut self, name: &str, value: &Value) -> Fallible {
        match name {
            "delimiter" => match text(value)?.as_bytes() {
                &[byte] => self.style.delimiter = byte,
                _ => return Err("expected one ASCII character".into()),
            },
            "include_headers_line" => self.style.header = flag(value)?,
            "root_element" => self.style.root_element = text(value)?.to_owned(),
            "item_element" => self.style.item_element = text(value)?.to_owned(),
            _ => return Err("expected delimiter, include_headers_line, root_element or item_element".into()),
        }
        Ok(())
    }
}

fn text(value: &Value) -> Fallible<&str> {
    Ok(value.as_str().ok_or_else(|| format!("expected text, not {value}"))?)
}

fn flag(value: &Value) -> Fallible<bool> {
    match value.to_string().trim_matches('"').to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("expected true or false, not {value}").into()),
    }
}

fn count(value: &Value) -> Fallible<u64> {
    let count = value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
    Ok(count.ok_or_else(|| format!("expected a whole number, not {value}"))?)
}

/// Field names with their output names: from a list, an object, the JSON text of either, or `a,b`.
fn fields(value: &Value) -> Fallible<Vec<(String, String)>> {
    let same = |name: &str| (name.to_owned(), name.to_owned());
    let renamed = |name: &str, output: &Value| Ok((name.to_owned(), text(output)?.to_owned()));
    match value {
        Value::Array(names) => names.iter().map(|name| text(name).map(same)).collect(),
        Value::Object(names) => names.iter().map(|(name, output)| renamed(name, output)).collect(),
        Value::String(json) => match json.trim() {
            json if json.starts_with('[') => fields(&serde_json::from_str(json)?),
            json if json.starts_with('{') => {
                let names = crate::row::fields(json)?;
                names.iter().map(|(name, output)| renamed(name, &serde_json::from_str(output)?)).collect()
            }
            list => Ok(list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(same).collect()),
        },
        _ => Err(format!("expected a list of field names, not {value}").into()),
    }
}
