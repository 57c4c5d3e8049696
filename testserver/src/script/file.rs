//! Scripts in TOML or JSON.

mod hosts;
mod replies;
mod routes;
mod scope;

use std::{
    error::Error,
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use self::{hosts::HostSpec, routes::RouteSpec, scope::Scope};
use crate::{Endpoint, Server};

/// The largest script, and the largest file that one names.
const MAX_FILE: u64 = 64 << 20;

/// Why a script could not be loaded. It displays as `FILE:LINE: cause`.
#[derive(Debug)]
pub struct ScriptError {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.path.display(), self.cause)
    }
}

impl Error for ScriptError {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    #[serde(default, rename = "version", deserialize_with = "version")]
    _version: (),
    #[serde(default)]
    hosts: Vec<HostSpec>,
    routes: Vec<RouteSpec>,
}

/// A script read again, only for where its parts begin.
#[derive(Deserialize)]
struct Outline<T> {
    #[serde(default = "Vec::new")]
    hosts: Vec<T>,
    routes: Vec<T>,
}

enum Part {
    Host(usize),
    Route(usize),
}

impl<T> Outline<T> {
    fn take(self, part: Part) -> Option<T> {
        match part {
            Part::Host(index) => self.hosts.into_iter().nth(index),
            Part::Route(index) => self.routes.into_iter().nth(index),
        }
    }
}

struct Source<'a> {
    path: &'a Path,
    text: String,
    is_json: bool,
}

impl<'a> Source<'a> {
    fn read(path: &'a Path) -> Result<Self, ScriptError> {
        let bytes = read(path).map_err(|error| ScriptError {
            path: path.into(),
            line: None,
            cause: error.to_string(),
        })?;
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        let is_json = text.trim_start().starts_with('{')
            || path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        let source = Self { path, text: text.replace("\r\n", "\n").replace('\r', "\n"), is_json };
        match source.text.find(|letter| letter == '\0' || is_damaged && letter == char::REPLACEMENT_CHARACTER)
        {
            Some(at) => {
                Err(source.error_at(Some(at), "this is not UTF-8; save the file as UTF-8".to_owned()))
            }
            None => Ok(source),
        }
    }

    fn parse(&self) -> Result<Script, ScriptError> {
        if self.is_json {
            return serde_json::from_str(&self.text).map_err(|error| {
                let place = format!(" at line {} column {}", error.line(), error.column());
                ScriptError {
                    path: self.path.into(),
                    line: Some(error.line()),
                    cause: error.to_string().replace(&place, ""),
                }
            });
        }
        toml::from_str(&self.text)
            .map_err(|error| self.error_at(error.span().map(|span| span.start), error.message().into()))
    }

    fn error_in(&self, part: Part, cause: String) -> ScriptError {
        let offset = if self.is_json {
            let found = serde_json::from_str::<Outline<&RawValue>>(&self.text)
                .ok()
                .and_then(|outline| outline.take(part));
            found.map(|raw| raw.get().as_ptr().addr() - self.text.as_ptr().addr())
        } else {
            let found = toml::from_str::<Outline<toml::Spanned<IgnoredAny>>>(&self.text)
                .ok()
                .and_then(|outline| outline.take(part));
            found.map(|spanned| spanned.span().start)
        };
        self.error_at(offset, cause)
    }

    fn error_at(&self, offset: Option<usize>, cause: String) -> ScriptError {
        let line =
            offset.map(|offset| self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1);
        ScriptError { path: self.path.into(), line, cause }
    }
}

/// Script files.
impl Server {
    /// Opens the hosts of a TOML or JSON script and adds its routes. Returns the hosts by name.
    ///
    /// The crate's front page gives the format. If there is an error, no route is added.
    pub fn load_script(&self, path: impl AsRef<Path>) -> Result<Vec<(String, Endpoint)>, ScriptError> {
        let source = Source::read(path.as_ref())?;
        let script = source.parse()?;
        let main = self.first.map(|first| ("main".to_owned(), first));
        let mut scope =
            Scope { folder: source.path.parent().unwrap_or(Path::new("")), hosts: Vec::from_iter(main) };
        for (index, host) in script.hosts.into_iter().enumerate() {
            let opened =
                host.open(self, &scope).map_err(|cause| source.error_in(Part::Host(index), cause))?;
            scope.hosts.push(opened);
        }
        let routes = script.routes.into_iter().enumerate();
        let routes = routes.map(|(index, route)| {
            route.build(&scope).map_err(|cause| source.error_in(Part::Route(index), cause))
        });
        for route in routes.collect::<Result<Vec<_>, _>>()? {
            self.add(route);
        }
        Ok(scope.hosts.split_off(usize::from(self.first.is_some())))
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_FILE => Ok(bytes),
        _ => Err(io::Error::other(format!("the file is over {} MiB", MAX_FILE >> 20))),
    }
}

fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match u64::deserialize(deserializer)? {
        1 => Ok(()),
        other => {
            Err(D::Error::custom(format!("this is a script of version {other}, and only version 1 is known")))
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
struct Seconds(Duration);

impl TryFrom<Value> for Seconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let duration = value.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        duration
            .map(Self)
            .ok_or_else(|| format!("{value} is not a time; write a number of seconds, such as 0.5"))
    }
}

/// Looks up a keyword in any letter case, with `-` or `_`.
fn keyword<T: Clone>(key: &str, given: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let word = given.trim().to_ascii_lowercase().replace(['-', ' '], "_");
    choices.iter().find(|(name, _)| *name == word).map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("`{key}` cannot be {given:?}; it is one of {}", names.join(", "))
    })
}

/// Fails if more than one of these keys is given.
fn at_most_one(keys: &[(&str, bool)]) -> Result<(), String> {
    match keys.iter().filter(|(_, given)| *given).collect::<Vec<_>>()[..] {
        [(first, _), (second, _), ..] => Err(format!("`{first}` and `{second}` cannot be used together")),
        _ => Ok(()),
    }
}
