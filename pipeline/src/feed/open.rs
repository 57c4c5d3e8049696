//! From a feed's description to its sink.

use std::{any::TypeId, collections::HashSet, path::PathBuf};

use serde::Deserialize;

use super::{Feed, Mode, Selection, Template, target::Target, template};
use crate::{
    Error, ErrorKind, Format, Opening, Sink,
    error::Fallible,
    format::Renderer,
    sink::{Compression, Destination, FileFeed, Lines, Spooled, Streamed},
};

pub(super) const DEFAULT_TABLE: &str = "items";

/// The part of a sink's state that fixes its path.
#[derive(Deserialize)]
struct Started {
    time: String,
}

impl Feed {
    pub(super) fn is_table(&self) -> bool {
        matches!(self.target, Target::Postgres(_)) || self.format == Some(Format::Sqlite)
    }

    /// Refuses options that do not go together.
    pub(super) fn check(&self) -> Fallible {
        let refuse = |why: &str| Err(why.into());
        let mut columns = HashSet::new();
        if let Some((_, name)) = self.selection.fields.iter().find(|field| !columns.insert(&field.1)) {
            return refuse(&format!("the field `{name}` is listed twice"));
        }
        if let Some(name) = self.key.iter().find(|name| !columns.is_empty() && !columns.contains(name)) {
            return refuse(&format!("the key `{name}` is not among the feed's fields"));
        }
        if !self.style.delimiter.is_ascii() || b"\"\r\n".contains(&self.style.delimiter) {
            return refuse("the delimiter must be an ASCII character, and no quote or line break");
        }
        if !self.is_table() && (self.table.is_some() || !self.key.is_empty()) {
            return refuse("`table` and `key` are for SQLite and PostgreSQL");
        }
        if self.is_table() && self.batch_size.is_some() {
            return refuse("a table cannot be split into batches");
        }
        if self.table.iter().chain(&self.key).any(|name| name.is_empty() || name.contains('\0')) {
            return refuse("the name of the table or of a key is empty or has a NUL in it");
        }
        match &self.target {
            Target::Custom(..) => Ok(()),
            Target::Postgres(_) if self.format.is_some() => refuse("a PostgreSQL table has no format"),
            Target::Postgres(_) if self.mode == Mode::Replace && self.table.is_none() => {
                refuse("to replace a PostgreSQL table, name it: add `?table=NAME` to the URL")
            }
            Target::Postgres(_) => Ok(()),
            Target::Path(name) | Target::S3(name) => match self.format {
                None => {
                    refuse(&format!("its extension names no format; add `:FORMAT`, one of {}", Format::NAMES))
                }
                Some(Format::Sqlite | Format::Parquet) if self.compression != Compression::None => {
                    refuse("SQLite and Parquet files cannot be compressed as a whole")
                }
                Some(Format::Sqlite) if name == "-" || matches!(self.target, Target::S3(_)) => {
                    refuse("a SQLite database must be a local file")
                }
                Some(_) if self.batch_size.is_some() && !Template::parse(name)?.has_batches() => refuse(
                    "a feed that is split into batches needs %(batch_id)d or %(batch_time)s in its path",
                ),
                Some(_) => Template::parse(name).map(drop),
            },
        }
    }

    /// What the feed takes of the items, which are of the type `item`.
    pub(crate) fn selection(&self, item: (TypeId, &str)) -> Result<Selection, Error> {
        let checked = match self.selection.filters.iter().find(|filter| filter.item.0 != item.0) {
            Some(filter) => {
                Err(format!("its filter takes {}, but the items are {}", filter.item.1, item.1).into())
            }
            None => self.check(),
        };
        checked
            .map_err(|cause| Error::about(ErrorKind::Config, format_args!("feed {}", self.name()), cause))?;
        Ok(self.selection.clone())
    }

    /// The feed's path, if it is one regular file.
    pub(crate) fn local_file(&self) -> Option<PathBuf> {
        let Target::Path(path) = &self.target else { return None };
        let regular =
            Template::parse(path).ok()?.is_plain() && Destination::local(path).ok()?.file().is_some();
        regular.then(|| path.into())
    }

    pub(crate) fn open(self, opening: &Opening<'_>) -> Fallible<Box<dyn Sink>> {
        #[cfg(feature = "s3")]
        let mut bucket = None;
        let name = match &self.target {
            Target::Custom(_, open) => return open(opening),
            #[cfg(feature = "postgres")]
            Target::Postgres(url) => {
                return Ok(Box::new(crate::table::Postgres::open(url, self.table_spec(), opening)?));
            }
            #[cfg(not(feature = "postgres"))]
            Target::Postgres(_) => return Err(crate::error::needs_feature("postgres")),
            #[cfg(feature = "s3")]
            Target::S3(url) => {
                let (found, key) = crate::sink::block_on(crate::s3::Bucket::open(url, opening.context()))?;
                bucket = Some(found);
                key
            }
            #[cfg(not(feature = "s3"))]
            Target::S3(_) => return Err(crate::error::needs_feature("s3")),
            Target::Path(path) => path.clone(),
        };
        let template = Template::parse(&name)?.for_spider(opening.context().spider());
        let time = opening.state::<Started>()?.map_or_else(template::now, |started| started.time);
        let first = template.expand(&time, 1);
        let format = self.format.ok_or("the feed has no format")?;
        if format == Format::Sqlite {
            #[cfg(feature = "sqlite")]
            return Ok(Box::new(crate::table::Sqlite::open(
                first.as_ref(),
                self.table_spec(),
                time,
                opening,
            )?));
            #[cfg(not(feature = "sqlite"))]
            return Err(crate::error::needs_feature("sqlite"));
        }
        let in_place = format == Format::JsonLines
            && self.compression == Compression::None
            && !template.has_batches()
            && matches!(self.target, Target::Path(_));
        if in_place {
            return Ok(match Destination::local(&first)? {
                Destination::Stream(path) => Box::new(Streamed(Destination::stream(path.as_deref())?)),
                _ => Box::new(Lines::open(first.as_ref(), self.mode, self.store_empty, time, opening)?),
            });
        }
        let columns = self.selection.columns();
        let feed = FileFeed {
            // With no size given, the whole feed is the first batch.
            batch_size: self.batch_size.or(template.has_batches().then_some(u64::MAX)),
            template,
            renderer: Renderer { format, compression: self.compression, columns, style: self.style },
            mode: self.mode,
            store_empty: self.store_empty,
            #[cfg(feature = "s3")]
            bucket,
        };
        Ok(Box::new(Spooled::open(feed, time, opening)?))
    }

    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    fn table_spec(&self) -> crate::table::Spec {
        crate::table::Spec {
            name: self.table.clone().unwrap_or_else(|| DEFAULT_TABLE.into()),
            key: self.key.clone(),
            columns: self.selection.columns(),
            mode: self.mode,
            retry_for: self.retry_for,
        }
    }
}
