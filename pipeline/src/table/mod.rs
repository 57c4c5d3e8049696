//! Sinks that write database tables.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

#[cfg(feature = "postgres")]
pub(crate) use postgres::Postgres;
#[cfg(feature = "sqlite")]
pub(crate) use sqlite::Sqlite;

use crate::{
    Mode,
    row::{self, Field},
};

/// SQLite's limit on columns, which is above PostgreSQL's.
const MOST_FIELDS: usize = 2000;

pub(crate) struct Spec {
    pub(crate) name: String,
    pub(crate) key: Vec<String>,
    /// The columns that the user listed, if any.
    pub(crate) columns: Vec<String>,
    pub(crate) mode: Mode,
    pub(crate) retry_for: Duration,
}

impl Spec {
    /// The columns that are known before the first row.
    fn first_columns(&self) -> &[String] {
        if self.columns.is_empty() { &self.key } else { &self.columns }
    }

    /// Why no table can take the row, if that is so.
    fn refusal(&self, fields: &[Field<'_>]) -> Option<String> {
        if fields.len() > MOST_FIELDS {
            return Some(format!(
                "it has {} fields, and no table has over {MOST_FIELDS} columns",
                fields.len()
            ));
        }
        // A null never equals another, so such a row would be added again on every run.
        let name = self.key.iter().find(|name| row::find(fields, name).is_none_or(|json| json == "null"))?;
        Some(format!("the key field `{name}` is missing or null"))
    }

    /// Those of `columns`, which has one for each of `fields`, that make up the key.
    fn key_columns(&self, fields: &[&str], columns: &[String]) -> Vec<String> {
        let keyed = fields.iter().zip(columns).filter(|(field, _)| self.key.iter().any(|key| key == *field));
        keyed.map(|(_, column)| column.clone()).collect()
    }
}

/// A name as an SQL identifier.
fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn quote_all(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    names.into_iter().map(|name| quote(name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// The end of an `INSERT` of `columns` that updates the row with the same key.
fn upsert(key: &[String], columns: &[String]) -> String {
    if key.is_empty() {
        return String::new();
    }
    let others = columns
        .iter()
        .filter(|name| !key.contains(name))
        .map(|name| format!("{0} = excluded.{0}", quote(name)));
    let others = others.collect::<Vec<_>>().join(", ");
    let action = if others.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {others}") };
    format!(" ON CONFLICT ({}) DO {action}", quote_all(key))
}

/// The column of each field of a row, given the table's columns. One that is not among those is new.
///
/// A column of exactly the field's name comes first, then one that differs only in case. `legal`
/// makes a name that the database takes. Two fields never share a column: the second gets `_2`.
fn columns_for(fields: &[&str], known: &[&str], legal: impl Fn(&str) -> String) -> Vec<String> {
    let mut exact: std::collections::HashSet<&str> = known.iter().copied().collect();
    let mut columns: Vec<_> =
        fields.iter().map(|field| exact.take(field).unwrap_or_default().to_owned()).collect();
    for (at, field) in fields.iter().enumerate() {
        let mut number = 0;
        while columns[at].is_empty() {
            number += 1;
            let name = if number == 1 { legal(field) } else { legal(&format!("{field}_{number}")) };
            if !columns.iter().any(|taken| taken.eq_ignore_ascii_case(&name)) {
                columns[at] = known
                    .iter()
                    .find(|known| known.eq_ignore_ascii_case(&name))
                    .map_or(name, |&known| known.into());
            }
        }
    }
    columns
}

/// No database takes an empty name or a NUL.
fn printable(name: &str) -> String {
    if name.is_empty() { "_".into() } else { name.replace('\0', "\u{fffd}") }
}

fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
