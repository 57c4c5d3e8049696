//! Targets with Scrapy's `%(name)s` placeholders.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::error::Fallible;

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Name,
    Time,
    BatchTime,
    BatchId { width: usize },
}

#[derive(Clone, Debug)]
pub(crate) struct Template(Vec<Piece>);

/// Text made safe to use as one file name.
pub(crate) fn file_name_from(text: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    let name: String = text.chars().map(safe).collect();
    if name.chars().all(|c| c == '.') { format!("_{name}") } else { name }
}

/// The value of `%(time)s` for a run that starts now.
pub(super) fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S+00-00").to_string()
}

impl Template {
    pub(super) fn parse(target: &str) -> Fallible<Self> {
        let mut parts = target.split("%(");
        let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
        for part in parts {
            let (name, rest) = part.split_once(')').unwrap_or((part, ""));
            let (width, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
            let (kind, text) = rest.split_at_checked(1).unwrap_or(("", ""));
            pieces.push(match (name, width, kind) {
                ("name", "", "s") => Piece::Name,
                ("time", "", "s") => Piece::Time,
                ("batch_time", "", "s") => Piece::BatchTime,
                ("batch_id", "", "d" | "s") => Piece::BatchId { width: 0 },
                ("batch_id", _, "d" | "s") if let Ok(width) = width.parse::<u8>() => {
                    Piece::BatchId { width: width.into() }
                }
                _ => {
                    let known = "%(name)s, %(time)s, %(batch_time)s, %(batch_id)d and %(batch_id)05d";
                    return Err(format!("`%({name}){width}{kind}` is none of {known}").into());
                }
            });
            pieces.push(Piece::Text(text.into()));
        }
        Ok(Self(pieces))
    }

    pub(super) fn is_plain(&self) -> bool {
        self.0.len() == 1
    }

    pub(super) fn has_batches(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::BatchId { .. } | Piece::BatchTime))
    }

    pub(super) fn for_spider(mut self, name: &str) -> Self {
        for piece in self.0.iter_mut().filter(|piece| **piece == Piece::Name) {
            *piece = Piece::Text(file_name_from(name));
        }
        self
    }

    pub(crate) fn expand(&self, time: &str, batch: u64) -> String {
        self.fill(time, |piece| match piece {
            Piece::BatchId { width } => format!("{batch:0width$}"),
            _ => Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S.%6f+00-00").to_string(),
        })
    }

    /// The name of the spool, in the deepest folder that all batches share.
    pub(crate) fn spool(&self, time: &str) -> PathBuf {
        let path = self.fill(time, |_| "\0".into());
        let shared = path.find('\0').unwrap_or(path.len());
        let (folder, rest) =
            path.split_at(path[..shared].rfind(std::path::is_separator).map_or(0, |at| at + 1));
        Path::new(folder).join(format!("{}.spool.jsonl", file_name_from(rest)))
    }

    fn fill(&self, time: &str, batch: impl Fn(&Piece) -> String) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Name => String::new(),
            Piece::Time => time.to_owned(),
            Piece::BatchTime | Piece::BatchId { .. } => batch(piece),
        };
        self.0.iter().map(text).collect()
    }
}
