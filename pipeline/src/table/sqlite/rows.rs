//! Putting rows into a SQLite table, inside the caller's transaction.

use rusqlite::{CachedStatement, Connection, ErrorCode, types::ValueRef};

use crate::{
    Rejects,
    error::Fallible,
    row::{self, Cell, Field},
    table::{Spec, columns_for, printable, quote, quote_all, upsert},
};

pub(super) struct Table<'a> {
    db: &'a Connection,
    spec: &'a Spec,
    /// Empty if the table does not exist.
    columns: Vec<String>,
}

impl<'a> Table<'a> {
    pub(super) fn load(db: &'a Connection, spec: &'a Spec) -> rusqlite::Result<Self> {
        let mut names = db.prepare_cached("SELECT name FROM pragma_table_xinfo(?1)")?;
        let columns = names.query_map([&spec.name], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(Self { db, spec, columns })
    }

    pub(super) fn exists(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Removes the rows, and keeps the types, indexes and triggers.
    pub(super) fn clear(&self) -> rusqlite::Result<()> {
        if self.exists() {
            self.db.execute_batch(&format!("DELETE FROM {}", quote(&self.spec.name)))
        } else {
            Ok(())
        }
    }

    pub(super) fn count(&self) -> rusqlite::Result<u64> {
        if !self.exists() {
            return Ok(0);
        }
        let sql = format!("SELECT count(*) FROM {}", quote(&self.spec.name));
        self.db.query_row(&sql, [], |row| row.get(0)).map(i64::unsigned_abs)
    }

    /// Adds the listed columns and the key's unique index, where they are missing.
    pub(super) fn prepare(&mut self) -> rusqlite::Result<()> {
        self.columns_for(&Vec::from_iter(self.spec.first_columns().iter().map(String::as_str)))?;
        let (table, key) = (&self.spec.name, &self.spec.key);
        if !key.is_empty() && self.db.prepare_cached(&self.insert_sql(key, key)).is_err() {
            let index = quote(&format!("{table}_{}_key", key.join("_")));
            self.db.execute_batch(&format!(
                "CREATE UNIQUE INDEX {index} ON {} ({})",
                quote(table),
                quote_all(key)
            ))?;
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, rows: &str, rejects: &mut Rejects) -> Fallible {
        let mut fields = Vec::new();
        // The statement for the fields of the last row, which the next one nearly always has too.
        let mut last = None;
        for row in row::lines(rows) {
            row::split(row, &mut fields)?;
            if let Some(cause) = self.spec.refusal(&fields) {
                rejects.push(row, cause);
            } else if let Err(error) = self.insert_row(&fields, &mut last) {
                let about_row = error.sqlite_error_code().is_none_or(|code| {
                    use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch, Unknown};
                    matches!(code, ConstraintViolation | TooBig | TypeMismatch | Unknown)
                });
                if !about_row || self.db.is_autocommit() {
                    return Err(error.into());
                }
                rejects.push(row, error);
            }
        }
        Ok(())
    }

    fn insert_row(
        &mut self,
        fields: &[Field<'_>],
        last: &mut Option<(Vec<String>, CachedStatement<'a>)>,
    ) -> rusqlite::Result<()> {
        let names = || fields.iter().map(|field| &*field.0);
        let statement = match last {
            Some((shape, statement)) if shape.iter().eq(names()) => statement,
            _ => {
                let shape = Vec::from_iter(names());
                let columns = self.columns_for(&shape)?;
                let key = self.spec.key_columns(&shape, &columns);
                let statement = self.db.prepare_cached(&self.insert_sql(&columns, &key))?;
                &mut last.insert((names().map(Into::into).collect(), statement)).1
            }
        };
        for (at, (_, json)) in fields.iter().enumerate() {
            statement.raw_bind_parameter(at + 1, value(&Cell::of(json)))?;
        }
        statement.raw_execute().map(drop)
    }

    fn insert_sql(&self, columns: &[String], key: &[String]) -> String {
        let table = quote(&self.spec.name);
        if columns.is_empty() {
            return format!("INSERT INTO {table} DEFAULT VALUES");
        }
        let marks = vec!["?"; columns.len()].join(", ");
        format!("INSERT INTO {table} ({}) VALUES ({marks}){}", quote_all(columns), upsert(key, columns))
    }

    /// The columns for these fields. New ones get no declared type, so SQLite converts no value.
    fn columns_for(&mut self, fields: &[&str]) -> rusqlite::Result<Vec<String>> {
        let columns =
            columns_for(fields, &Vec::from_iter(self.columns.iter().map(String::as_str)), printable);
        let table = quote(&self.spec.name);
        if !self.exists() && !columns.is_empty() {
            self.db.execute_batch(&format!("CREATE TABLE {table} ({})", quote_all(&columns)))?;
            self.columns.clone_from(&columns);
        }
        for column in &columns {
            if !self.columns.contains(column) {
                self.db.execute_batch(&format!("ALTER TABLE {table} ADD COLUMN {}", quote(column)))?;
                self.columns.push(column.clone());
            }
        }
        Ok(columns)
    }
}

/// A whole number that needs more than 64 bits stays text, with all its digits.
fn value<'a>(cell: &'a Cell<'_>) -> ValueRef<'a> {
    match cell {
        Cell::Null => ValueRef::Null,
        Cell::Bool(value) => ValueRef::Integer((*value).into()),
        Cell::Number(text) if let Ok(number) = text.parse() => ValueRef::Integer(number),
        Cell::Number(text) if let Some(number) = row::fraction(text) => ValueRef::Real(number),
        _ => ValueRef::Text(cell.text().as_bytes()),
    }
}
