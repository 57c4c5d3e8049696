//! A PostgreSQL table's columns, which grow with the rows.

use tokio_postgres::Transaction;

use crate::{
    error::Fallible,
    row::Cell,
    table::{columns_for, printable, quote, quote_all},
};

/// The comment on a column whose type we chose, and so may widen.
const INFERRED: &str = "type inferred by tower-crawl";

/// The types that we choose. A column that has only had nulls is not made until it must be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Unknown,
    Bool,
    Int,
    Number,
    Text,
}

impl Kind {
    pub(super) fn of(cell: &Cell<'_>) -> Self {
        match cell {
            Cell::Null => Self::Unknown,
            Cell::Bool(_) => Self::Bool,
            Cell::Number(text) if text.parse::<i64>().is_ok() => Self::Int,
            Cell::Number(_) => Self::Number,
            Cell::Text(_) | Cell::Nested(_) => Self::Text,
        }
    }

    pub(super) fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => kind,
            (Self::Int, Self::Number) | (Self::Number, Self::Int) => Self::Number,
            _ if self == other => self,
            _ => Self::Text,
        }
    }

    fn sql(self) -> &'static str {
        match self {
            Self::Bool => "boolean",
            Self::Int => "bigint",
            Self::Number => "numeric",
            Self::Unknown | Self::Text => "text",
        }
    }
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) sql_type: String,
    /// The type, if it is one that we chose.
    pub(super) inferred: Option<Kind>,
    pub(super) generated: bool,
    pub(super) identity: bool,
}

pub(super) struct Table<'a> {
    pub(super) db: &'a Transaction<'a>,
    /// Quoted.
    pub(super) name: &'a str,
    pub(super) columns: Vec<Column>,
}

/// A name that PostgreSQL neither cuts short nor keeps for itself.
pub(super) fn legal(name: &str) -> String {
    let name = printable(name);
    if ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"].contains(&name.as_str()) {
        return format!("{name}_");
    }
    if name.len() <= 63 {
        return name;
    }
    format!("{}_{:08x}", &name[..name.floor_char_boundary(54)], crc32fast::hash(name.as_bytes()))
}

impl<'a> Table<'a> {
    pub(super) async fn exists(db: &Transaction<'_>, name: &str) -> Fallible<bool> {
        Ok(db.query_one("SELECT to_regclass($1) IS NOT NULL", &[&name]).await?.try_get(0)?)
    }

    /// Makes the table, with no columns, if it is missing.
    pub(super) async fn open(db: &'a Transaction<'a>, name: &'a str) -> Fallible<Self> {
        let mut table = Self { db, name, columns: Vec::new() };
        if !Self::exists(db, name).await? {
            table.lock().await?;
            db.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {name} ()")).await?;
        }
        table.reload().await?;
        Ok(table)
    }

    pub(super) async fn reload(&mut self) -> Fallible {
        let sql = "SELECT attname::text, format_type(atttypid, atttypmod), col_description(attrelid, attnum), \
                   attgenerated <> '', attidentity <> '' FROM pg_attribute \
                   WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        self.columns.clear();
        for row in self.db.query(sql, &[&self.name]).await? {
            let (sql_type, comment): (String, Option<&str>) = (row.try_get(1)?, row.try_get(2)?);
            let kind = [Kind::Bool, Kind::Int, Kind::Number, Kind::Text]
                .into_iter()
                .find(|kind| kind.sql() == sql_type);
            let inferred = kind.filter(|_| comment == Some(INFERRED));
            let (name, generated, identity) = (row.try_get(0)?, row.try_get(3)?, row.try_get(4)?);
            self.columns.push(Column { name, sql_type, inferred, generated, identity });
        }
        Ok(())
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub(super) fn columns_for(&self, fields: &[&str]) -> Vec<String> {
        columns_for(fields, &Vec::from_iter(self.columns.iter().map(|column| column.name.as_str())), legal)
    }

    /// Adds or widens columns until they hold values of these kinds.
    pub(super) async fn fit(&mut self, wanted: &[(&str, Kind)]) -> Fallible {
        if self.changes(wanted).is_empty() {
            return Ok(());
        }
        self.lock().await?;
        self.reload().await?;
        self.db.batch_execute(&self.changes(wanted)).await?;
        self.reload().await
    }

    /// Adds a unique index on the key's columns, unless there is one.
    pub(super) async fn index(&self, key: &[String]) -> Fallible {
        let sql = "SELECT EXISTS (SELECT FROM pg_index, LATERAL (SELECT array_agg(attname::text) AS names \
                   FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])) AS found \
                   WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indpred IS NULL \
                   AND indexprs IS NULL AND names @> $2 AND names <@ $2)";
        let found =
            async || -> Fallible<bool> { Ok(self.db.query_one(sql, &[&self.name, &key]).await?.try_get(0)?) };
        if !key.is_empty() && !found().await? {
            self.lock().await?;
            if !found().await? {
                self.db
                    .batch_execute(&format!("CREATE UNIQUE INDEX ON {} ({})", self.name, quote_all(key)))
                    .await?;
            }
        }
        Ok(())
    }

    fn changes(&self, wanted: &[(&str, Kind)]) -> String {
        let table = self.name;
        let change = |&(name, kind): &(&str, Kind)| {
            let (column, quoted) = (self.column(name), quote(name));
            let Some(column) = column else {
                let add = format!("ALTER TABLE {table} ADD {quoted} {};", kind.sql());
                return Some(format!("{add} COMMENT ON COLUMN {table}.{quoted} IS '{INFERRED}';"));
            };
            let wider = column.inferred?.with(kind).sql();
            (wider != column.sql_type).then(|| format!("ALTER TABLE {table} ALTER {quoted} TYPE {wider};"))
        };
        wanted.iter().filter_map(change).collect()
    }

    /// Keeps other workers from changing the table until the transaction ends.
    async fn lock(&self) -> Fallible {
        self.db.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[&self.name]).await?;
        Ok(())
    }
}
