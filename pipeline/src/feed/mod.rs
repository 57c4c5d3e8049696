//! The description of a sink: its target, format and options.

mod open;
mod options;
mod selection;
mod target;
mod template;

use std::{
    any::{TypeId, type_name},
    fmt,
    path::Path,
    sync::Arc,
    time::Duration,
};

pub use options::FeedDefaults;
use selection::Filter;
pub(crate) use selection::Selection;
use target::{Target, Typed};
#[cfg(any(feature = "files", feature = "s3"))]
pub(crate) use target::{decode, redact};
pub(crate) use template::{Template, file_name_from};

use crate::{
    BoxError, Error, ErrorKind, Format, Opening, Sink,
    error::Fallible,
    format::Style,
    sink::{Compression, Destination},
};

/// What becomes of an output that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is replaced, as with `-O`.
    Replace,
    /// It is added to, as with `-o`.
    Append,
}

/// Where a sink writes, and how. Nothing is touched until the pipeline opens.
#[derive(Clone)]
#[must_use]
pub struct Feed {
    target: Target,
    mode: Mode,
    format: Option<Format>,
    compression: Compression,
    selection: Selection,
    style: Style,
    batch_size: Option<u64>,
    store_empty: bool,
    table: Option<String>,
    key: Vec<String>,
    retry_for: Duration,
}

fn config_error(target: &str, cause: BoxError) -> Error {
    Error::about(ErrorKind::Config, format_args!("feed {}", target::redact(target)), cause)
}

impl Feed {
    /// A feed that replaces `target`: a path, `-`, or a `file://`, `s3://` or `postgres://` URL.
    /// The extension picks the format and compression, unless `:FORMAT` follows.
    pub fn create(target: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_path(target.as_ref(), Mode::Replace)
    }

    /// Like [`create`](Self::create), but adds to what is there.
    pub fn append(target: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_path(target.as_ref(), Mode::Append)
    }

    /// JSON Lines on standard output.
    pub fn stdout() -> Self {
        Self::new(Target::Path("-".into()), Mode::Append)
    }

    /// A sink of your own. `name` identifies it in messages, dead letters and checkpoints.
    pub fn custom<S: Sink>(
        name: impl Into<String>,
        open: impl Fn(&Opening<'_>) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(
            Target::Custom(name.into(), Arc::new(move |opening| Ok(Box::new(open(opening)?)))),
            Mode::Append,
        )
    }

    /// Replaces or appends.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets the format, whatever the extension.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// Writes only these fields, in this order.
    pub fn fields(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.renamed_fields(names.into_iter().map(Into::into).map(|name: String| (name.clone(), name)))
    }

    /// Writes only these fields, in this order, each under the second name.
    pub fn renamed_fields<S: Into<String>>(mut self, names: impl IntoIterator<Item = (S, S)>) -> Self {
        self.selection.fields =
            names.into_iter().map(|(name, output)| (name.into(), output.into())).collect();
        self
    }

    /// Takes only the items that pass `test`. `T` must be what the last stage gives.
    pub fn filter<T: 'static>(mut self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.selection.filters.push(Filter {
            item: (TypeId::of::<T>(), type_name::<T>()),
            test: Arc::new(move |item| item.downcast_ref().is_some_and(&test)),
        });
        self
    }

    /// Starts a new file every `count` items; 0 means never. The target needs `%(batch_id)d`.
    pub fn batch_item_count(mut self, count: u64) -> Self {
        self.batch_size = Some(count).filter(|&count| count > 0);
        self
    }

    /// Whether a run with no items writes an empty file. It does by default.
    pub fn store_empty(mut self, store: bool) -> Self {
        self.store_empty = store;
        self
    }

    /// Indents JSON and XML by this many spaces a level. The default, 0, is one item a line.
    pub fn indent(mut self, spaces: u8) -> Self {
        self.style.indent = spaces.into();
        self
    }

    /// Separates CSV cells with this ASCII character, which cannot be a quote or a line break.
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.style.delimiter = delimiter;
        self
    }

    /// Whether a CSV cell that a spreadsheet would run gets a leading `'`. It does by default.
    pub fn escape_formulas(mut self, escape: bool) -> Self {
        self.style.escape_formulas = escape;
        self
    }

    /// Names the table, which is `items` by default. On PostgreSQL it may be `schema.table`.
    pub fn table(mut self, name: impl Into<String>) -> Self {
        self.table = Some(name.into());
        self
    }

    /// Updates the table's row that has the same values in these fields, if there is one.
    pub fn key(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.key = fields.into_iter().map(Into::into).collect();
        self
    }

    /// How long a database may be away or locked before the run stops. The default is a minute.
    pub fn retry_for(mut self, time: Duration) -> Self {
        self.retry_for = time;
        self
    }

    /// The feed's name in messages and dead letters. It holds no password.
    pub fn name(&self) -> String {
        match &self.table {
            Some(table) if table != open::DEFAULT_TABLE => format!("{}?table={table}", self.target),
            _ => self.target.to_string(),
        }
    }

    /// Whether the feed writes to standard output.
    pub fn is_stdout(&self) -> bool {
        matches!(&self.target, Target::Path(path) if Destination::is_stdout(path))
    }

    fn from_path(target: &Path, mode: Mode) -> Result<Self, Error> {
        let parsed = target
            .to_str()
            .ok_or_else(|| "the path is not UTF-8".into())
            .and_then(|text| Self::parse(text, mode));
        parsed.map_err(|cause| config_error(&target.to_string_lossy(), cause))
    }

    fn parse(text: &str, mode: Mode) -> Fallible<Self> {
        let Typed { target, format, table, key } = Typed::parse(text)?;
        let feed = Self::new(target, mode);
        Ok(Self { format: format.or(feed.format), table, key, ..feed })
    }

    fn new(target: Target, mode: Mode) -> Self {
        let (format, compression) = match &target {
            Target::Path(name) | Target::S3(name) => (target::format_of(name), Compression::strip(name).0),
            Target::Postgres(_) | Target::Custom(..) => (None, Compression::None),
        };
        Self {
            target,
            mode,
            format,
            compression,
            selection: Selection::default(),
            style: Style::default(),
            batch_size: None,
            store_empty: true,
            table: None,
            key: Vec::new(),
            retry_for: Duration::from_secs(60),
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("name", &self.name()).field("mode", &self.mode).finish_non_exhaustive()
    }
}
