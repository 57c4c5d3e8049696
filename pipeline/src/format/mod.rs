//! Rendering rows as a file, after the content of an earlier one.

mod csv;
mod json;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
mod xml;

use std::{
    collections::HashMap,
    io::{BufRead, Write},
    path::Path,
};

pub(crate) use rows::{LateField, Rows, Survey};

use crate::{error::Fallible, sink::Compression};

/// The format of a file feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One JSON value a line: `.jsonl`, `.jl`, `.jsonlines` or `.ndjson`.
    JsonLines,
    /// One JSON array: `.json`.
    Json,
    /// Comma-separated values: `.csv`.
    Csv,
    /// XML, laid out as Scrapy does: `.xml`.
    Xml,
    /// Apache Parquet: `.parquet`. It needs the `parquet` feature.
    Parquet,
    /// A table in a SQLite database: `.sqlite`, `.sqlite3` or `.db`. It needs the `sqlite` feature.
    Sqlite,
}

impl Format {
    pub(crate) const NAMES: &str = "jsonl, json, csv, xml, parquet, sqlite";

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "jsonl" | "jl" | "jsonlines" | "ndjson" => Self::JsonLines,
            "json" => Self::Json,
            "csv" => Self::Csv,
            "xml" => Self::Xml,
            "parquet" => Self::Parquet,
            "sqlite" | "sqlite3" | "db" => Self::Sqlite,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Style {
    pub(crate) indent: usize,
    pub(crate) bom: bool,
    pub(crate) delimiter: u8,
    pub(crate) header: bool,
    pub(crate) escape_formulas: bool,
    pub(crate) root_element: String,
    pub(crate) item_element: String,
}

impl Default for Style {
    fn default() -> Self {
        let (root_element, item_element) = ("items".into(), "item".into());
        Self {
            indent: 0,
            bom: false,
            delimiter: b',',
            header: true,
            escape_formulas: true,
            root_element,
            item_element,
        }
    }
}

pub(crate) struct Renderer {
    pub(crate) format: Format,
    pub(crate) compression: Compression,
    /// The columns that the user listed, if any.
    pub(crate) columns: Vec<String>,
    pub(crate) style: Style,
}

impl Renderer {
    /// Writes a whole file: the items of `earlier`, then `rows`.
    pub(crate) fn render(
        &self,
        earlier: Option<&Path>,
        rows: &Rows<'_>,
        out: &mut (dyn Write + Send),
    ) -> Fallible {
        let earlier = earlier.map(|path| Earlier { path, compression: self.compression });
        self.compression.write(out, |out| match self.format {
            Format::JsonLines => json::lines(earlier, rows, out),
            Format::Json => json::array(earlier, rows, self.style.indent, out),
            Format::Csv => csv::render(earlier, rows, &self.columns, &self.style, out),
            Format::Xml => xml::render(earlier, rows, &self.style, out),
            #[cfg(feature = "parquet")]
            Format::Parquet => parquet::render(earlier.map(|earlier| earlier.path), rows, &self.columns, out),
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => Err(crate::error::needs_feature("parquet")),
            Format::Sqlite => Err("a database is not rendered".into()),
        })
    }
}

const BOM: &[u8] = "\u{feff}".as_bytes();

/// The file that is being appended to.
#[derive(Clone, Copy)]
struct Earlier<'a> {
    path: &'a Path,
    compression: Compression,
}

impl Earlier<'_> {
    /// Its text, and whether a byte order mark came before that.
    fn read(self) -> Fallible<(impl BufRead + use<>, bool)> {
        let mut reader = self.compression.read(self.path)?;
        let start = reader.fill_buf()?;
        if start.starts_with(b"\xff\xfe")
            || start.starts_with(b"\xfe\xff")
            || start.iter().take(2).any(|&b| b == 0)
        {
            return Err("it is UTF-16 or UTF-32; save it as UTF-8".into());
        }
        let bom = start.starts_with(BOM);
        reader.consume(if bom { BOM.len() } else { 0 });
        Ok((reader, bom))
    }
}

/// Column names, in the order in which they were first seen.
#[derive(Default)]
struct Columns {
    names: Vec<String>,
    places: HashMap<String, usize>,
}

impl Columns {
    /// Every row is as wide as the widest, so data used as field names would fill the disk.
    const MOST: usize = 16_384;

    /// The place of `name`, which is added if new. Most rows have it at `guess`.
    #[inline]
    fn place(&mut self, name: &str, guess: usize) -> Fallible<usize> {
        if self.names.get(guess).is_some_and(|known| known == name) {
            return Ok(guess);
        }
        self.places.get(name).copied().map_or_else(|| self.push(name), Ok)
    }

    fn push(&mut self, name: &str) -> Fallible<usize> {
        let place = self.names.len();
        if place == Self::MOST {
            return Err(format!("the items have more than {place} different fields").into());
        }
        self.places.insert(name.to_owned(), place);
        self.names.push(name.to_owned());
        Ok(place)
    }
}
