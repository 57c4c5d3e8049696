use std::{path::Path, time::Duration};

use rusqlite::{Connection, types::Value};
use tower_crawl_pipeline::{BoxPipeline, Context, Feed, Outcome};

use crate::common::{Job, Raw, export, lines, raw, wide};

fn select(db: &Connection, sql: &str) -> Vec<String> {
    let show = |value| match value {
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => format!("{number:?}"),
        Value::Text(text) => format!("'{text}'"),
        other => format!("{other:?}"),
    };
    let mut statement = db.prepare(sql).unwrap();
    let width = statement.column_count();
    let row =
        |row: &rusqlite::Row<'_>| Ok(Vec::from_iter((0..width).map(|at| show(row.get_unwrap(at)))).join(" "));
    statement.query_map([], row).unwrap().map(Result::unwrap).collect()
}

/// The rows of every table.
pub(crate) fn dump(path: &Path) -> String {
    let db = Connection::open(path).unwrap();
    let tables = select(&db, "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name");
    let rows =
        |table: &String| format!("{table}: {}", select(&db, &format!("SELECT * FROM {table}")).join(", "));
    Vec::from_iter(tables.iter().map(rows)).join("; ")
}

#[tokio::test]
async fn columns_grow_values_keep_their_type_and_names_are_never_sql() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.db");
    let items = [
        r#"{"a":7}"#,
        r#"{"a":"007","A":1.5}"#,
        r#"{"x\"); DROP TABLE items; --":[1],"a":18446744073709551616}"#,
    ];
    export(Feed::create(&path).unwrap(), &items).await.unwrap();
    assert_eq!(dump(&path), "'items': 7 Null Null, '007' 1.5 Null, '18446744073709551616' Null '[1]'");
}

#[tokio::test]
async fn a_replace_keeps_types_and_other_tables_and_one_bad_row_costs_only_itself() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.db");
    let schema =
        "CREATE TABLE shop (ID INTEGER PRIMARY KEY, price REAL CHECK (price > 0), seen DEFAULT 'now');
                  CREATE TABLE notes (id REFERENCES shop ON DELETE CASCADE);
                  INSERT INTO shop VALUES (9, 9, 9); INSERT INTO notes VALUES (9)";
    Connection::open(&path).unwrap().execute_batch(schema).unwrap();
    let feed = || Feed::create(format!("{}?table=shop&key=id", path.display())).unwrap();
    let items =
        [r#"{"id":1,"price":"5"}"#, r#"{"id":2,"price":-1}"#, r#"{"price":3}"#, r#"{"id":1,"price":6}"#];
    let letters = export(feed(), &items).await.unwrap().dead_letters.unwrap();
    assert_eq!(dump(&path), "'notes': 9; 'shop': 1 6.0 'now'");
    let errors = Vec::from_iter(lines(&letters).iter().map(|letter| letter["error"].to_string()));
    assert!(errors[0].contains("CHECK") && errors[1].contains("key field `id`"), "{errors:?}");

    Connection::open(&path).unwrap().execute_batch("DROP TABLE notes; DROP TABLE shop").unwrap();
    let report =
        BoxPipeline::<Raw>::default().sink(feed()).replay(Context::new("shop"), &letters).await.unwrap();
    assert_eq!((report.failed, dump(&path).as_str()), (1, "'shop': 2 -1"));
}

#[tokio::test]
async fn upserts_and_refused_rows_return_to_the_checkpoint() {
    let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
    let path = dir.path().join("a.db");
    let open = |job: &Job| {
        BoxPipeline::default().sink(Feed::create(&path).unwrap().key(["id"])).open(job.context(dir.path()))
    };
    let running = open(&job).await.unwrap();
    running.process(raw(&[r#"{"id":1,"v":"kept"}"#, "{}"]), Some(1)).await.unwrap();
    job.checkpoint(&running).await;
    running.process(raw(&[r#"{"id":1,"v":"undone"}"#, r#"{"id":2}"#, "{}"]), Some(2)).await.unwrap();
    let _never_stored = running.checkpoint().await.unwrap();
    drop(running);
    for _killed_after_the_close in 0..2 {
        let running = open(&job).await.unwrap();
        assert_eq!(dump(&path), "'items': 1 'kept'");
        let report = running.close(Outcome::Succeeded).await.unwrap();
        assert_eq!((report.failed, lines(report.dead_letters.unwrap()).len()), (1, 1));
    }
    Connection::open(&path).unwrap().execute_batch("DELETE FROM items").unwrap();
    assert!(open(&job).await.unwrap_err().to_string().contains("was changed since"));
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.db");
    std::fs::write(&path, "some notes, which are long enough to be taken for a header").unwrap();
    let error = export(Feed::create(&path).unwrap(), &[]).await.unwrap_err().to_string();
    assert!(error.contains("cannot open") && error.contains("not a database"), "{error}");
}

#[tokio::test]
async fn a_table_takes_2000_columns_and_signed_64_bit_integers() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.db");
    let feed = Feed::create(&path).unwrap();
    let items =
        ["9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809"];
    export(feed.clone(), &items).await.unwrap();
    assert_eq!(dump(&path), format!("'items': {}, '{}', {}, '{}'", items[0], items[1], items[2], items[3]));

    let report = export(feed.table("wide"), &[&wide(2000), &wide(2001), r#"{"more":1}"#]).await.unwrap();
    let errors =
        Vec::from_iter(lines(report.dead_letters.unwrap()).iter().map(|letter| letter["error"].to_string()));
    assert!(errors[0].contains("over 2000 columns") && errors[1].contains("too many columns"), "{errors:?}");
    assert_eq!(select(&Connection::open(&path).unwrap(), "SELECT sum(f1999), count(*) FROM wide"), ["1 1"]);
}

#[tokio::test]
async fn a_lock_is_waited_for_as_long_as_asked() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.db");
    let (feed, other) = (Feed::create(&path).unwrap(), Connection::open(&path).unwrap());
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let error = export(feed.clone().retry_for(Duration::from_millis(20)), &["1"]).await.unwrap_err();
    assert!(error.to_string().contains("database is locked"), "{error}");
    let unlock = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        drop(other);
    };
    tokio::join!(export(feed, &["1"]), unlock).0.unwrap();
    assert_eq!(dump(&path), "'items': 1");
}
