//! A table in PostgreSQL. One that is being replaced is first built under another name.

mod connection;
mod rows;
mod schema;

use std::{collections::BTreeSet, path::PathBuf};

use connection::Connection;
use schema::{Kind, Table, legal};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_postgres::Transaction;

use super::{Spec, quote, quote_all, random_id};
use crate::{
    Durability, Mode, Opening, Outcome, Rejects, Sink,
    error::Fallible,
    sink::{block_on, disk},
};

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The table that takes the rows until the run succeeds, quoted.
    staging: Option<String>,
    /// Fields that get a text column at the close, if no value has given them one.
    unmade: BTreeSet<String>,
    wrote: bool,
}

pub(crate) struct Postgres {
    connection: Connection,
    spec: Spec,
    /// Quoted.
    table: String,
    state: State,
    /// A file that says that the swap was begun, in a job that can be resumed.
    swapped: Option<PathBuf>,
}

impl Postgres {
    pub(crate) fn open(url: &str, spec: Spec, opening: &Opening<'_>) -> Fallible<Self> {
        if spec.mode == Mode::Replace && matches!(opening.durability, Durability::AtLeastOnce { .. }) {
            return Err("workers that share a job cannot each replace its table; append to it".into());
        }
        let (schema, name) = match spec.name.split_once('.') {
            Some((schema, name)) => (format!("{}.", quote(schema)), name),
            None => (String::new(), spec.name.as_str()),
        };
        let table = format!("{schema}{}", quote(name));
        let staging = format!("{schema}{}", quote(&legal(&format!("{name}_new_{}", random_id()))));
        let stored = opening.state::<State>()?;
        let swapped = opening.recovery().map(|stem| stem.with_extension("swapped"));
        let mut connection = block_on(Connection::open(url, spec.retry_for))?;
        let resumed = stored.is_some();
        let mut state = stored.unwrap_or_else(|| State {
            staging: (spec.mode == Mode::Replace).then_some(staging),
            unmade: spec.first_columns().iter().cloned().collect(),
            wrote: false,
        });
        let still_staging = block_on(connection.transact(async |db| {
            let staging = match &state.staging {
                Some(staging) if !resumed => return create_staging(db, &table, staging).await.map(|()| true),
                Some(staging) if Table::exists(db, staging).await? => return Ok(true),
                staging => staging,
            };
            if let (Some(staging), false) = (staging, swapped.as_ref().is_some_and(|file| file.exists())) {
                return Err(disk::changed(&format!("the table {staging} is gone")));
            }
            if state.wrote && !Table::exists(db, &table).await? {
                return Err(disk::changed(&format!("the table {table} is gone")));
            }
            try_out(db, &table, &spec).await.map(|()| false)
        }))?;
        state.staging.take_if(|_| !still_staging);
        Ok(Self { connection, spec, table, state, swapped })
    }

    async fn finish(&mut self) -> Fallible {
        let State { staging, unmade, .. } = &self.state;
        if let (Some(_), Some(file)) = (staging, &self.swapped) {
            disk::store(file, b"")?;
        }
        let finish = async |db: &Transaction<'_>| {
            let mut written = Table::open(db, staging.as_ref().unwrap_or(&self.table)).await?;
            let columns = written.columns_for(&Vec::from_iter(unmade.iter().map(String::as_str)));
            // Columns that stay empty are not worth failing for, as for want of the right to add them.
            db.batch_execute("SAVEPOINT columns").await?;
            if written
                .fit(&Vec::from_iter(columns.iter().map(|name| (name.as_str(), Kind::Unknown))))
                .await
                .is_err()
            {
                db.batch_execute("ROLLBACK TO columns").await?;
                written.reload().await?;
            }
            if staging.is_some() { swap(&written, &self.table, &self.spec).await } else { Ok(()) }
        };
        self.connection.transact(finish).await.map_err(|cause| match staging {
            Some(staging) => {
                format!("{}; its rows are kept in {staging}", crate::error::describe(&*cause)).into()
            }
            None => cause,
        })
    }
}

/// Finds out, and then undoes, whether rows could be added to the table.
async fn try_out(db: &Transaction<'_>, name: &str, spec: &Spec) -> Fallible {
    db.batch_execute("SAVEPOINT trial").await?;
    let table = Table::open(db, name).await?;
    db.batch_execute(&format!("INSERT INTO {name} SELECT WHERE false")).await?;
    let key = table.columns_for(&Vec::from_iter(spec.key.iter().map(String::as_str)));
    if key.iter().all(|column| table.column(column).is_some()) {
        table.index(&key).await?;
    }
    Ok(db.batch_execute("ROLLBACK TO trial").await?)
}

async fn create_staging(db: &Transaction<'_>, table: &str, staging: &str) -> Fallible {
    if !Table::exists(db, table).await? {
        return Table::open(db, staging).await.map(drop);
    }
    // What would make the swap fail at the end of the run.
    let sql = "SELECT has_table_privilege($1, 'TRUNCATE'), (SELECT min(conrelid::regclass::text) \
               FROM pg_constraint WHERE confrelid = to_regclass($1) AND conrelid <> confrelid)";
    let found = db.query_one(sql, &[&table]).await?;
    if !found.try_get::<_, bool>(0)? {
        return Err(format!("replacing {table} needs the right to truncate it").into());
    }
    if let Some(other) = found.try_get::<_, Option<&str>>(1)? {
        return Err(format!("{table} cannot be replaced, as {other} refers to it; append with a key").into());
    }
    Ok(db.batch_execute(&format!("CREATE TABLE {staging} (LIKE {table} INCLUDING ALL)")).await?)
}

/// Puts the staged rows in the place of the table's. Copying them, rather than renaming, keeps the
/// table's grants, views and triggers.
async fn swap(staged: &Table<'_>, name: &str, spec: &Spec) -> Fallible {
    let (db, staging) = (staged.db, staged.name);
    let mut table = Table::open(db, name).await?;
    db.batch_execute(&format!("TRUNCATE {name}")).await?;
    let inferred = staged.columns.iter().filter_map(|column| Some((column.name.as_str(), column.inferred?)));
    table.fit(&Vec::from_iter(inferred)).await?;
    let list = quote_all(staged.columns.iter().filter(|column| !column.generated).map(|column| &column.name));
    let into = if list.is_empty() { String::new() } else { format!("({list}) OVERRIDING SYSTEM VALUE") };
    db.batch_execute(&format!(
        "INSERT INTO {name} {into} SELECT {list} FROM {staging}; DROP TABLE {staging}"
    ))
    .await?;
    for column in table.columns.iter().filter(|column| column.identity) {
        let sql = format!(
            "SELECT setval(pg_get_serial_sequence($1, $2), max({})) FROM {name}",
            quote(&column.name)
        );
        db.execute(&sql, &[&name, &column.name]).await?;
    }
    table.index(&table.columns_for(&Vec::from_iter(spec.key.iter().map(String::as_str)))).await
}

impl Sink for Postgres {
    fn write(&mut self, rows: &str, rejects: &mut Rejects) -> Fallible {
        let name = self.state.staging.as_ref().unwrap_or(&self.table);
        let write = async |db: &Transaction<'_>| {
            rows::insert(&mut Table::open(db, name).await?, &self.spec, rows).await
        };
        let mut written = block_on(self.connection.transact(write))?;
        rejects.rows.append(&mut written.rejects.rows);
        // No table has more columns than this.
        let room = 1600_usize.saturating_sub(self.state.unmade.len());
        self.state.unmade.extend(written.unmade.into_iter().take(room));
        self.state.wrote = true;
        Ok(())
    }

    fn checkpoint(&mut self, _: &mut Rejects) -> Fallible<Value> {
        Ok(serde_json::to_value(&self.state)?)
    }

    fn close(&mut self, outcome: Outcome, _: &mut Rejects) -> Fallible {
        match &self.state.staging {
            _ if outcome == Outcome::Succeeded => block_on(self.finish()),
            Some(staging) if self.state.wrote || self.swapped.is_some() => {
                tracing::warn!("{} was left as it was; this run's rows are in {staging}", self.table);
                Ok(())
            }
            Some(staging) => {
                let sql = format!("DROP TABLE IF EXISTS {staging}");
                block_on(self.connection.transact(async |db| Ok(db.batch_execute(&sql).await?)))
            }
            None => Ok(()),
        }
    }
}
