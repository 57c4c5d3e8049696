//! Reading a target as users type it.

use std::{fmt, sync::Arc};

use percent_encoding::percent_decode_str;

use crate::{Format, Opening, Sink, error::Fallible, sink::Compression};

pub(super) type OpenSink = Arc<dyn Fn(&Opening<'_>) -> Fallible<Box<dyn Sink>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Target {
    /// A path, or `-`.
    Path(String),
    S3(String),
    Postgres(String),
    Custom(String, OpenSink),
}

/// A target and the options that were typed as part of it.
pub(super) struct Typed {
    pub(super) target: Target,
    pub(super) format: Option<Format>,
    pub(super) table: Option<String>,
    pub(super) key: Vec<String>,
}

/// A target with nothing in it that may be a password.
pub(crate) fn redact(target: &str) -> String {
    let hidden = target.to_ascii_lowercase().find("password");
    let Some((scheme, rest)) = target.split_once("://") else {
        return hidden.filter(|&at| target[at..].contains('=')).map_or(target, |at| &target[..at]).to_owned();
    };
    // An `@` after a `/` belongs to the path, unless a `:` may have begun a password.
    let login = rest.rfind('@').filter(|&at| rest[..at].contains(':') || !rest[..at].contains('/'));
    let place = match (login, rest.find('?')) {
        (Some(at), Some(query)) if query < at => "***",
        (at, query) => &rest[at.map_or(0, |at| at + 1)..query.unwrap_or(rest.len())],
    };
    format!("{scheme}://{place}")
}

pub(crate) fn decode(text: &str) -> Fallible<String> {
    Ok(percent_decode_str(text).decode_utf8()?.into_owned())
}

impl Typed {
    pub(super) fn parse(text: &str) -> Fallible<Self> {
        let mut typed =
            Self { target: Target::Path(String::new()), format: None, table: None, key: Vec::new() };
        let named = text.rsplit_once(':').and_then(|(rest, name)| Some((rest, Format::from_name(name)?)));
        let text = match named
            .filter(|_| !text.to_ascii_lowercase().starts_with("postgres") || !text.contains("://"))
        {
            Some((rest, format)) => {
                typed.format = Some(format);
                rest
            }
            None => text,
        };
        let scheme = text.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest));
        typed.target = match scheme.as_ref().map(|(scheme, rest)| (scheme.as_str(), *rest)) {
            None if text.is_empty() => return Err("the target is empty".into()),
            None if matches!(text, "stdout" | "stdout:") => Target::Path("-".into()),
            None => Target::Path(typed.path(text)?),
            Some(("stdout", _)) => Target::Path("-".into()),
            Some(("file", path)) => {
                Target::Path(typed.path(&decode(path.strip_prefix("localhost").unwrap_or(path))?)?)
            }
            Some(("s3", rest)) => Target::S3(format!("s3://{rest}")),
            Some(("postgres" | "postgresql", rest)) => {
                if rest.matches('@').count() > 1 || rest.find('?').is_some_and(|at| rest[at..].contains('@'))
                {
                    return Err("write `@` as %40 and `?` as %3F in a user name or password".into());
                }
                let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
                let query = typed.take_options(query)?.join("&");
                Target::Postgres(format!(
                    "postgres://{place}{}{query}",
                    if query.is_empty() { "" } else { "?" }
                ))
            }
            Some(_) => return Err("a target is a path, `-`, or a file://, s3:// or postgres:// URL".into()),
        };
        Ok(typed)
    }

    /// A path, less the options that may follow the name of a SQLite file.
    fn path(&mut self, text: &str) -> Fallible<String> {
        match text.rsplit_once('?') {
            Some((path, query)) if self.format.or_else(|| format_of(path)) == Some(Format::Sqlite) => {
                match self.take_options(query)?.first() {
                    Some(other) => Err(format!("unknown option `{other}`: use `table` or `key`").into()),
                    None => Ok(path.to_owned()),
                }
            }
            _ => Ok(text.to_owned()),
        }
    }

    /// Takes `table` and `key` from a query, and gives the rest.
    fn take_options<'a>(&mut self, query: &'a str) -> Fallible<Vec<&'a str>> {
        let mut rest = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("table", table)) => self.table = Some(decode(table)?),
                Some(("key", key)) => self.key = key.split(',').map(decode).collect::<Fallible<_>>()?,
                _ => rest.push(pair),
            }
        }
        Ok(rest)
    }
}

/// The format that a name's extension stands for.
pub(super) fn format_of(name: &str) -> Option<Format> {
    if name == "-" {
        return Some(Format::JsonLines);
    }
    Format::from_name(Compression::strip(name).1.rsplit_once('.')?.1)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) if path == "-" => f.write_str("stdout"),
            Self::Path(path) => std::path::absolute(path).unwrap_or_else(|_| path.into()).display().fmt(f),
            Self::S3(url) | Self::Postgres(url) => f.write_str(&redact(url)),
            Self::Custom(name, _) => f.write_str(name),
        }
    }
}
