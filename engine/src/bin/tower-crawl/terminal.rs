//! Writing where a person may be reading: text from a page must stay text there.

use std::{
    borrow::Cow,
    fmt::{self, Display, Write as _},
    io::{self, BufWriter, Write},
};

use serde_json::Value;
use tower_crawl::Result;

/// Whatever read standard output has closed it. That ends a command quietly.
#[derive(Debug)]
pub(crate) struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderGone {}

pub(crate) fn print_lines(lines: impl IntoIterator<Item: Display>) -> Result {
    let mut out = BufWriter::new(io::stdout().lock());
    match lines.into_iter().try_for_each(|line| writeln!(out, "{line}")).and_then(|()| out.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        Err(error) => Err(format!("cannot write to standard output: {error}").into()),
    }
}

/// A line on standard error. If that is closed, there is nowhere to say so.
pub(crate) fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Spells out, as JSON would, what a terminal would act on: control characters, line breaks, and the
/// marks that reorder text.
pub(crate) fn inert(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        let _ = match c {
            '\n' => safe.write_str("\\n"),
            _ if is_active(c) => write!(safe, "\\u{:04x}", u32::from(c)),
            _ => safe.write_char(c),
        };
    }
    safe.into()
}

/// One line of JSON that is safe to show.
pub(crate) fn json(value: &Value) -> String {
    inert(&value.to_string()).into_owned()
}

/// `12,345`.
pub(crate) fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 page`, or `12,345 pages`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `0.4 s`, or `01:02:03` from a minute up.
pub(crate) fn time(time: std::time::Duration) -> String {
    match time.as_secs() {
        ..60 => format!("{:.1} s", time.as_secs_f64()),
        _ => indicatif::FormattedDuration(time).to_string(),
    }
}
