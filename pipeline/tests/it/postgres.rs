//! These need a server on the loopback port `TEST_POSTGRES_PORT` that trusts the user `postgres`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_postgres::{NoTls, SimpleQueryMessage};
use tower_crawl_pipeline::{BoxPipeline, Context, Durability, Feed, Outcome};

use crate::common::{Job, Raw, export, lines, raw, run, wide};

fn port() -> u16 {
    std::env::var("TEST_POSTGRES_PORT").unwrap().parse().unwrap()
}

fn url(port: u16) -> String {
    format!("postgres://postgres:hunter2@127.0.0.1:{port}/postgres")
}

async fn sql(statements: &str) -> String {
    let (client, driver) = tokio_postgres::connect(&url(port()), NoTls).await.unwrap();
    tokio::spawn(driver);
    let show = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("-"))).join(" "))
        }
        _ => None,
    };
    Vec::from_iter(client.simple_query(statements).await.unwrap().into_iter().filter_map(show)).join(", ")
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn inferred_columns_widen_across_runs() {
    sql("DROP TABLE IF EXISTS widen").await;
    let feed = || Feed::append(url(port())).unwrap().table("widen");
    export(feed(), &[r#"{"n":1,"code":7,"late":null,"never":null}"#]).await.unwrap();
    let long = "x".repeat(70);
    let item = format!(r#"{{"n":2.5,"code":"007","xmin":true,"{long}a":1,"{long}b":2,"'; --":{{"a":1}}}}"#);
    export(feed(), &[&item]).await.unwrap();
    assert_eq!(sql("SELECT * FROM widen ORDER BY n").await, r#"1 7 - - - - - -, 2.5 007 - - t 1 2 {"a":1}"#);
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn existing_types_hold_and_bad_rows_cost_only_themselves() {
    sql("DROP TABLE IF EXISTS typed;
         CREATE TABLE typed (id int PRIMARY KEY, code varchar(3), tags text[], day date DEFAULT '2020-01-01')")
    .await;
    let dir = tempfile::tempdir().unwrap();
    let feed = Feed::append(format!("{}?table=public.typed&key=id", url(port()))).unwrap();
    let items = raw(&[
        r#"{"id":1,"code":"a"}"#,
        r#"{"id":2,"code":"too long"}"#,
        r#"{"id":"x","code":"b"}"#,
        r#"{"id":"3","tags":["a","b"],"day":"2024-02-29"}"#,
        r#"{"id":1,"code":"new"}"#,
    ]);
    run(BoxPipeline::default().sink(feed).dead_letters(dir.path().join("dead")), items).await.unwrap();
    assert_eq!(sql("SELECT * FROM typed ORDER BY id").await, "1 new - 2020-01-01, 3 - {a,b} 2024-02-29");
    let letters = lines(dir.path().join("dead"));
    assert!(
        letters.len() == 2 && letters[0]["error"].as_str().unwrap().contains("too long for type"),
        "{letters:?}"
    );
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn a_replace_swaps_only_on_success_and_survives_kills() {
    sql("DROP SCHEMA IF EXISTS swap CASCADE; CREATE SCHEMA swap;
         CREATE TABLE swap.t (serial int GENERATED ALWAYS AS IDENTITY, id int); INSERT INTO swap.t (id) VALUES (9);
         CREATE VIEW swap.v AS SELECT id FROM swap.t")
    .await;
    let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
    let feed = Feed::create(url(port())).unwrap().table("swap.t").key(["id"]);
    let open = |job: &Job| BoxPipeline::default().sink(feed.clone()).open(job.context(dir.path()));
    for outcome in [Outcome::Failed, Outcome::Interrupted, Outcome::Succeeded, Outcome::Succeeded] {
        let done = sql("SELECT * FROM swap.v").await != "9";
        let running = open(&job).await.unwrap();
        running
            .process(raw(if done { &[] } else { &[r#"{"id":1,"new":"a"}"#, r#"{"id":2}"#] }), Some(1))
            .await
            .unwrap();
        job.checkpoint(&running).await;
        running.close(outcome).await.unwrap();
        assert_eq!(
            sql("SELECT * FROM swap.v ORDER BY id").await,
            if outcome == Outcome::Succeeded { "1, 2" } else { "9" }
        );
    }
    assert_eq!(sql("SELECT tablename FROM pg_tables WHERE schemaname = 'swap'").await, "t");
    assert_eq!(
        sql("INSERT INTO swap.t (id) VALUES (3); SELECT count(DISTINCT serial), min(new) FROM swap.t").await,
        "3 a"
    );

    sql("CREATE TABLE swap.other (id int REFERENCES swap.t (id))").await;
    assert!(export(feed, &[]).await.unwrap_err().to_string().contains("swap.other refers to it"));
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn a_table_takes_1600_columns_with_names_of_63_bytes() {
    sql("DROP TABLE IF EXISTS wide, long").await;
    let (dir, feed) = (tempfile::tempdir().unwrap(), Feed::append(url(port())).unwrap());
    // Booleans, since so many integers would not fit in a page.
    let [most, more] = [1600, 1601].map(|fields| wide(fields).replace(":1", ":true"));
    let pipeline =
        BoxPipeline::default().sink(feed.clone().table("wide")).dead_letters(dir.path().join("dead"));
    assert_eq!(run(pipeline, raw(&[&most, &more])).await.unwrap().failed, 1);
    assert!(lines(dir.path().join("dead"))[0]["error"].as_str().unwrap().contains("at most 1600 columns"));
    assert_eq!(sql("SELECT f1599 FROM wide").await, "t");

    let (kept, cut) = ("a".repeat(63), "b".repeat(64));
    export(feed.table("long"), &[&format!(r#"{{"{kept}":1,"{cut}":2}}"#)]).await.unwrap();
    let names = sql(
        "SELECT attname FROM pg_attribute WHERE attrelid = 'long'::regclass AND attnum > 0 ORDER BY attnum",
    )
    .await;
    assert_eq!(names, format!("{kept}, {}_{:08x}", &cut[..54], crc32fast::hash(cut.as_bytes())));
}

/// A relay to the server that can refuse, and can hang up right after passing on a commit.
#[derive(Default)]
struct Relay {
    down: AtomicBool,
    commits_to_cut: AtomicU32,
}

impl Relay {
    async fn start() -> (Arc<Self>, u16) {
        let (relay, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let started = (relay.clone(), listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            for _ in 0..200 {
                tokio::spawn(relay.clone().serve(listener.accept().await.unwrap().0));
            }
        });
        started
    }

    async fn serve(self: Arc<Self>, mut client: TcpStream) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port())).await?;
        let (mut up, mut down) = ([0; 8192], [0; 8192]);
        loop {
            tokio::select! {
                count = client.read(&mut up) => {
                    let sent = &up[..count?];
                    if sent.is_empty() || self.down.load(SeqCst) {
                        return Ok(());
                    }
                    server.write_all(sent).await?;
                    if sent.ends_with(b"COMMIT\0") && self.commits_to_cut.swap(0, SeqCst) > 0 {
                        return Ok(());
                    }
                }
                count = server.read(&mut down) => match count? {
                    0 => return Ok(()),
                    count => client.write_all(&down[..count]).await?,
                },
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn a_short_outage_or_a_lost_answer_neither_loses_nor_repeats_a_row() {
    sql("DROP TABLE IF EXISTS outage").await;
    let (relay, port) = Relay::start().await;
    let pipeline = BoxPipeline::default().sink(Feed::append(url(port)).unwrap().table("outage"));
    let context = Context::new("shop").with_durability(Durability::AtLeastOnce { rejoin: false });
    let running = pipeline.open(context).await.unwrap();
    running.process([1], Some(1)).await.unwrap();
    relay.down.store(true, SeqCst);
    relay.commits_to_cut.store(1, SeqCst);
    let comes_back = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        relay.down.store(false, SeqCst);
    };
    assert_eq!(tokio::join!(running.checkpoint(), comes_back).0.unwrap().tickets, [1]);
    assert_eq!((sql("SELECT * FROM outage").await.as_str(), relay.commits_to_cut.load(SeqCst)), ("1", 0));
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn a_server_that_stays_away_stops_the_run_and_a_replay_delivers_the_rows() {
    sql("DROP TABLE IF EXISTS away").await;
    let ((relay, port), dir) = (Relay::start().await, tempfile::tempdir().unwrap());
    let feed = Feed::append(url(port)).unwrap().table("away").retry_for(Duration::from_millis(200));
    let pipeline = || BoxPipeline::<Raw>::default().sink(feed.clone()).dead_letters(dir.path().join("dead"));
    let running = pipeline().open(Context::new("shop")).await.unwrap();
    relay.down.store(true, SeqCst);
    running.process(raw(&["1", "2"]), None).await.unwrap();
    let error = running.close(Outcome::Succeeded).await.unwrap_err().to_string();
    assert!(error.contains("gave up after") && !error.contains("hunter2"), "{error}");
    assert!(!crate::common::text(dir.path().join("dead")).contains("hunter2"));
    relay.down.store(false, SeqCst);
    pipeline().replay(Context::new("shop"), dir.path().join("dead")).await.unwrap();
    assert_eq!(sql("SELECT * FROM away").await, "1, 2");
}
