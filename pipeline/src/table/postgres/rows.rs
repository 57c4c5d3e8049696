//! Putting rows into a PostgreSQL table, inside the caller's transaction.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    connection::code,
    schema::{Kind, Table},
};
use crate::{
    Rejects,
    error::{Fallible, describe},
    row::{self, Cell, Field},
    table::{Spec, quote_all, upsert},
};

struct Row<'a> {
    text: &'a str,
    fields: Vec<Field<'a>>,
}

/// What came of a transaction's rows.
#[derive(Default)]
pub(super) struct Written {
    pub(super) rejects: Rejects,
    /// Fields that have no column, as they were only ever null.
    pub(super) unmade: BTreeSet<String>,
}

pub(super) async fn insert(table: &mut Table<'_>, spec: &Spec, rows: &str) -> Fallible<Written> {
    let mut written = Written::default();
    let groups = groups(spec, rows, &mut written.rejects)?;
    // A group that the server refuses is halved until the rows at fault are alone.
    let mut stack: Vec<&[Row<'_>]> = groups.iter().rev().map(Vec::as_slice).collect();
    while let Some(group) = stack.pop() {
        table.db.batch_execute("SAVEPOINT rows").await?;
        let Err(error) = insert_group(table, spec, group, &mut written.unmade).await else {
            table.db.batch_execute("RELEASE rows").await?;
            continue;
        };
        let about_rows = ["0A", "21", "22", "23", "428C9", "44", "54", "P0"];
        if !code(&error).is_some_and(|code| about_rows.iter().any(|class| code.starts_with(class))) {
            return Err(error);
        }
        table.db.batch_execute("ROLLBACK TO rows; RELEASE rows").await?;
        table.reload().await?;
        if let [row] = group {
            written.rejects.push(row.text, describe(&*error));
        } else {
            let (first, second) = group.split_at(group.len() / 2);
            stack.extend([second, first]);
        }
    }
    Ok(written)
}

/// Sorts rows into groups with the same fields, so that a column left out gets its default. A key
/// that comes again starts new groups, so that its last row wins.
fn groups<'a>(spec: &Spec, rows: &'a str, rejects: &mut Rejects) -> Fallible<Vec<Vec<Row<'a>>>> {
    let mut groups: Vec<Vec<Row<'a>>> = Vec::new();
    let (mut shapes, mut keys) = (HashMap::new(), HashSet::new());
    for text in row::lines(rows) {
        let fields = row::fields(text)?;
        if let Some(cause) = spec.refusal(&fields) {
            rejects.push(text, cause);
            continue;
        }
        let key = Vec::from_iter(spec.key.iter().map(|name| row::find(&fields, name)));
        if !key.is_empty() && !keys.insert(key.clone()) {
            (shapes, keys) = (HashMap::new(), HashSet::from([key]));
        }
        let shape = Vec::from_iter(fields.iter().map(|field| field.0.clone()));
        let group = *shapes.entry(shape).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(Row { text, fields });
    }
    Ok(groups)
}

async fn insert_group(
    table: &mut Table<'_>,
    spec: &Spec,
    rows: &[Row<'_>],
    unmade: &mut BTreeSet<String>,
) -> Fallible {
    let fields = Vec::from_iter(rows.iter().take(1).flat_map(|row| &row.fields).map(|field| &*field.0));
    let columns = table.columns_for(&fields);
    let mut used = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        let kind =
            rows.iter().fold(Kind::Unknown, |kind, row| kind.with(Kind::of(&Cell::of(row.fields[at].1))));
        if kind == Kind::Unknown && table.column(column).is_none() {
            unmade.insert(fields[at].to_owned());
        } else {
            used.push((at, (column.as_str(), kind)));
        }
    }
    table.fit(&Vec::from_iter(used.iter().map(|used| used.1))).await?;
    let key = spec.key_columns(&fields, &columns);
    table.index(&key).await?;

    // The server turns each value into its column's type, by that type's own rules.
    let mut json = b"[".to_vec();
    for row in rows {
        json.extend_from_slice(if json.len() == 1 { b"{" } else { b",{" });
        for &(at, (column, _)) in &used {
            row::push_member(&mut json, column, &without_nul(row.fields[at].1))?;
        }
        json.push(b'}');
    }
    json.push(b']');
    let columns = Vec::from_iter(used.iter().map(|(_, (column, _))| (*column).to_owned()));
    let (name, list, upsert) = (table.name, quote_all(&columns), upsert(&key, &columns));
    let types = columns.iter().filter_map(|column| table.column(column));
    let types = Vec::from_iter(
        types.map(|column| format!("{} {}", crate::table::quote(&column.name), column.sql_type)),
    );
    let sql = if columns.is_empty() {
        format!("INSERT INTO {name} SELECT FROM json_array_elements($1::text::json)")
    } else {
        let rows = format!("json_to_recordset($1::text::json) AS given ({})", types.join(", "));
        format!("INSERT INTO {name} ({list}) SELECT {list} FROM {rows}{upsert}")
    };
    table.db.execute(&sql, &[&str::from_utf8(&json)?]).await?;
    Ok(())
}

/// PostgreSQL's text cannot hold a NUL, which becomes U+FFFD.
fn without_nul(json: &str) -> std::borrow::Cow<'_, str> {
    if !json.contains(r"\u0000") {
        return json.into();
    }
    Vec::from_iter(json.split(r"\\").map(|part| part.replace(r"\u0000", "\u{fffd}"))).join(r"\\").into()
}
