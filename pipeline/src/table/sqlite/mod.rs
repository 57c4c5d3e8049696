//! A table in a SQLite database.
//!
//! An upsert cannot be undone, so in a job that must return to checkpoints, rows first wait in a
//! table of ours. One transaction moves them to the user's table once their checkpoint is stored.

mod rows;

use std::{
    fs, mem,
    path::{Path, PathBuf},
    time::Duration,
};

use rows::Table;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Spec, random_id};
use crate::{Opening, Outcome, Rejects, Sink, error::Fallible, sink::disk};

const PENDING: &str = "_tower_crawl_pending_v1";

#[derive(Default, Serialize, Deserialize)]
struct State {
    time: String,
    job: String,
    /// The number of the last group of rows that was put in the pending table.
    staged: i64,
    /// The number of the last group that was moved on from there.
    applied: i64,
    /// Rows staged, less those refused.
    rows: u64,
    /// Whether we made the table, so that none of its rules can have swallowed a row.
    ours: bool,
}

/// The rows that the last move refused, for a kill before they reach a stored checkpoint.
#[derive(Serialize, Deserialize)]
struct Refused {
    through: i64,
    rows: Vec<(String, String)>,
}

/// When rows are moved. A resume and a close drop the groups that no checkpoint covers.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Resume,
    Checkpoint,
    Close,
}

pub(crate) struct Sqlite {
    db: Connection,
    spec: Spec,
    state: State,
    /// The file for [`Refused`], in a job that must return to checkpoints.
    recovery: Option<PathBuf>,
    /// `staged` at the last checkpoint.
    recorded: i64,
    /// Rows refused while resuming.
    held: Rejects,
    /// The table still has an earlier run's rows, which go when the first row comes.
    stale: bool,
    clears_early: bool,
    created: Option<PathBuf>,
}

fn begin(db: &Connection) -> rusqlite::Result<Transaction<'_>> {
    Transaction::new_unchecked(db, TransactionBehavior::Immediate)
}

fn create_pending(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(&format!("CREATE TABLE IF NOT EXISTS {PENDING} (job, number, rows)"))
}

/// The table, ready for rows.
fn ready<'a>(db: &'a Connection, spec: &'a Spec, clear: bool) -> Fallible<Table<'a>> {
    let mut table = Table::load(db, spec)?;
    if clear {
        table.clear()?;
    }
    table.prepare()?;
    Ok(table)
}

impl Sqlite {
    pub(crate) fn open(path: &Path, spec: Spec, time: String, opening: &Opening<'_>) -> Fallible<Self> {
        fs::create_dir_all(disk::folder_of(path))?;
        // The bundled SQLite would read a relative name that starts with `file:` as a URI.
        let path = std::path::absolute(path)?;
        let created = (!path.exists()).then(|| path.clone());
        let db = Connection::open_with_flags(path, OpenFlags::default())?;
        db.busy_timeout(spec.retry_for.min(Duration::from_secs(86_400)))?;
        db.set_prepared_statement_cache_capacity(256);
        // As in SQLite's own builds. Emptying our table must not cascade into another.
        db.pragma_update(None, "foreign_keys", false)?;
        let ours = !Table::load(&db, &spec)?.exists();
        let state =
            opening.state()?.unwrap_or_else(|| State { time, job: random_id(), ours, ..State::default() });
        let mut sink = Self {
            db,
            recovery: opening.recovery().map(|stem| stem.with_extension("refused")),
            recorded: state.staged,
            held: Rejects::default(),
            stale: opening.replaces(spec.mode) && state.applied == 0,
            clears_early: opening.clears_early(spec.mode),
            spec,
            state,
            created,
        };
        if let Err(error) = sink.check() {
            sink.remove_if_unused()?;
            return Err(error);
        }
        Ok(sink)
    }

    fn check(&mut self) -> Fallible {
        if self.recovery.is_some() {
            let mut held = Rejects::default();
            self.apply(self.state.staged, Step::Resume, &mut held)?;
            self.held = held;
        }
        // Rolled back: it only finds out whether the table can be written.
        let trial = begin(&self.db)?;
        let version: i64 = trial.pragma_query_value(None, "user_version", |row| row.get(0))?;
        trial.pragma_update(None, "user_version", version)?;
        ready(&trial, &self.spec, self.stale && !self.spec.key.is_empty()).map(drop)
    }

    /// Moves the groups up to `through` into the table.
    fn apply(&mut self, through: i64, step: Step, rejects: &mut Rejects) -> Fallible {
        let last = step != Step::Checkpoint;
        let Some(recovery) = &self.recovery else { return Ok(()) };
        let (transaction, job) = (begin(&self.db)?, &self.state.job);
        create_pending(&transaction)?;
        let mut refused = Rejects::default();
        let mut moved = false;
        {
            let sql = format!("SELECT rows FROM {PENDING} WHERE job = ?1 AND number = ?2");
            // Schema changes are not allowed beside an open query, so one group is read at a time.
            let mut table = None;
            for number in self.state.applied + 1..=through {
                let found = transaction.query_row(&sql, params![job, number], |row| row.get::<_, String>(0));
                if let Some(rows) = rusqlite::OptionalExtension::optional(found)? {
                    let table = match &mut table {
                        Some(table) => table,
                        None => table.insert(ready(&transaction, &self.spec, self.stale)?),
                    };
                    table.insert(&rows, &mut refused)?;
                    moved = true;
                }
            }
        }
        if moved && refused.rows.is_empty() {
            disk::remove(recovery)?;
        } else if moved {
            disk::store(recovery, &serde_json::to_vec(&Refused { through, rows: refused.rows.clone() })?)?;
        } else if self.state.applied < through
            && let Some(stored) = disk::read(recovery)?
        {
            let stored: Refused = serde_json::from_slice(&stored)?;
            refused.rows.extend(stored.rows.into_iter().filter(|_| stored.through >= through));
        }
        let rows = self.state.rows.saturating_sub(refused.rows.len() as u64);
        if step == Step::Resume {
            let least = if self.state.ours && self.spec.key.is_empty() { rows } else { rows.min(1) };
            let found = if least > 0 { Table::load(&transaction, &self.spec)?.count()? } else { 0 };
            if found < least {
                return Err(disk::changed(&format!("its table has {found} rows of {rows}")));
            }
        }
        let done = if last { i64::MAX } else { through };
        transaction
            .execute(&format!("DELETE FROM {PENDING} WHERE job = ?1 AND number <= ?2"), params![job, done])?;
        if last && !transaction.prepare(&format!("SELECT 1 FROM {PENDING}"))?.exists([])? {
            transaction.execute_batch(&format!("DROP TABLE {PENDING}"))?;
        }
        // With nothing to move, a new database stays an empty file.
        if through > 0 || self.created.is_none() {
            transaction.commit()?;
        }
        (self.state.applied, self.state.rows) = (through, rows);
        self.stale &= through == 0;
        rejects.rows.append(&mut refused.rows);
        Ok(())
    }

    /// Writes straight to the table.
    fn insert(&mut self, rows: &str, rejects: &mut Rejects) -> Fallible {
        let transaction = begin(&self.db)?;
        ready(&transaction, &self.spec, self.stale)?.insert(rows, rejects)?;
        transaction.commit()?;
        self.stale = false;
        Ok(())
    }

    fn remove_if_unused(&self) -> Fallible {
        let unused = self.created.as_deref().filter(|path| path.metadata().is_ok_and(|file| file.len() == 0));
        unused.map_or(Ok(()), disk::remove)
    }
}

impl Sink for Sqlite {
    fn write(&mut self, rows: &str, rejects: &mut Rejects) -> Fallible {
        if self.recovery.is_none() {
            return self.insert(rows, rejects);
        }
        let transaction = begin(&self.db)?;
        create_pending(&transaction)?;
        let group = params![self.state.job, self.state.staged + 1, rows];
        transaction.execute(&format!("INSERT INTO {PENDING} VALUES (?1, ?2, ?3)"), group)?;
        transaction.commit()?;
        self.state.staged += 1;
        self.state.rows += rows.lines().count() as u64;
        Ok(())
    }

    fn checkpoint(&mut self, rejects: &mut Rejects) -> Fallible<Value> {
        rejects.rows.append(&mut self.held.rows);
        if mem::take(&mut self.clears_early) && self.stale {
            self.insert("", rejects)?;
        }
        if self.state.applied < self.recorded {
            self.apply(self.recorded, Step::Checkpoint, rejects)?;
        }
        self.recorded = self.state.staged;
        Ok(serde_json::to_value(&self.state)?)
    }

    fn close(&mut self, outcome: Outcome, rejects: &mut Rejects) -> Fallible {
        rejects.rows.append(&mut self.held.rows);
        match outcome {
            Outcome::Succeeded => {
                self.apply(self.state.staged, Step::Close, rejects)?;
                self.insert("", rejects)
            }
            Outcome::Interrupted => self.apply(self.recorded, Step::Close, rejects),
            Outcome::Failed => self.remove_if_unused(),
        }
    }
}
