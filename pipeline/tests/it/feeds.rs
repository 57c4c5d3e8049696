use std::{fs, sync::mpsc, time::Duration};

use serde_json::{Value, json};
use tower_crawl_pipeline::{
    BoxError, BoxPipeline, Context, ErrorKind, Feed, FeedDefaults, Format, Mode, Opening, Outcome, Rejects,
    Running, Sink,
};

use crate::common::{Job, export, lines, names, run, text};

const XML: &str = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n";

#[tokio::test]
async fn each_format_replaces_then_appends_with_a_late_field() {
    let dir = tempfile::tempdir().unwrap();
    for (name, expected) in [
        ("a.jsonl", "{\"z\":\"007\"}\n{\"z\":1}\n{\"a\":[1,\"<\"]}\n".to_owned()),
        ("a.json", "[\n{\"z\":\"007\"},\n{\"z\":1},\n{\"a\":[1,\"<\"]}\n]\n".into()),
        ("a.CSV", "z,a\r\n007,\r\n1,\r\n,\"[1,\"\"<\"\"]\"\r\n".into()),
        (
            "a.xml",
            format!(
                "{XML}<items>\n<item><z>007</z></item>\n<item><z>1</z></item>\n\
                 <item><a><value>1</value><value>&lt;</value></a></item>\n</items>\n"
            ),
        ),
    ] {
        let path = dir.path().join(name);
        fs::write(&path, "earlier").unwrap();
        export(Feed::create(&path).unwrap(), &[r#"{"z":"007"}"#]).await.unwrap();
        export(Feed::append(&path).unwrap(), &[r#"{"z":1}"#, r#"{"a":[1,"<"]}"#]).await.unwrap();
        export(Feed::append(&path).unwrap(), &[]).await.unwrap();
        assert_eq!(text(path), expected);
    }
    assert_eq!(names(dir.path()), ["a.CSV", "a.json", "a.jsonl", "a.xml"]);
}

#[tokio::test]
async fn files_as_people_save_them_are_appended_to() {
    let dir = tempfile::tempdir().unwrap();
    for (name, before, after) in [
        ("a.jsonl", "\u{feff}{\"a\":0}", "\u{feff}{\"a\":0}\n{\"a\":1}\n"),
        ("a.json", "\u{feff}[\r\n 0\r\n]\r\n", "[\n0,\n{\"a\":1}\n]\n"),
        ("a.csv", "\u{feff}b,a\n\nx,0", "\u{feff}b,a\r\nx,0\r\n,1\r\n"),
        ("typed.csv", "b, A\nx,0\n", "b, A\r\nx,0\r\n,1\r\n"),
        ("both.csv", "A,a\nx,0\n", "A,a\r\nx,0\r\n,1\r\n"),
        ("empty.csv", "", "a\r\n1\r\n"),
        ("a.xml", "\u{feff}<items>\r\n</items>\r\n", "<items>\r\n<item><a>1</a></item>\n</items>\n"),
        ("empty.xml", "<items/>", &format!("{XML}<items>\n<item><a>1</a></item>\n</items>\n")),
    ] {
        let path = dir.path().join(name);
        fs::write(&path, before).unwrap();
        export(Feed::append(&path).unwrap(), &[r#"{"a":1}"#]).await.unwrap();
        assert_eq!(text(path), after);
    }
}

#[tokio::test]
async fn an_append_that_would_spoil_the_file_is_refused_at_the_open() {
    for (name, before, cause) in [
        ("a.jsonl", &b"{\"a\":1}\n{\"a\":"[..], "last line"),
        ("a.jsonl", b"[\n{\"a\":1}\n]\n", "first line"),
        ("a.csv", b"Title,,\na,b,c\n", "like a title"),
        ("a.json", b"{\"a\":1}", "expected an array"),
        ("a.json", b"[1,", "EOF"),
        ("a.csv", b"a;b\n1;2\n", "separated by ';'"),
        ("a.csv", b"Title\na,b\n", "2 fields"),
        ("a.csv", b"\xff\xfea\0", "UTF-16"),
        ("a.csv", b"a\ncaf\xe9\n", "utf-8"),
        ("a.xml", b"<items><item>", "</items>"),
        ("a.xml", b"<html></html>", "<items>"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(name);
        fs::write(&path, before).unwrap();
        let pipeline = BoxPipeline::<u8>::default().sink(Feed::append(&path).unwrap());
        let error = pipeline.open(Context::new("shop")).await.unwrap_err().to_string();
        assert!(error.contains("cannot append") && error.contains(cause) && error.contains(name), "{error}");
        assert_eq!((fs::read(path).unwrap(), names(dir.path())), (before.to_vec(), vec![name.to_owned()]));
    }
}

#[tokio::test]
async fn csv_formulas_are_defused_and_numbers_are_not() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a.csv");
    let item = r#"{"=h":"=1+1","b":"-5.00","c":-5,"d":" @x","e":"-2+3","f":"\tx","g":"a=b","h":"+1e3"}"#;
    export(Feed::create(&path).unwrap(), &[item]).await.unwrap();
    export(Feed::append(&path).unwrap(), &[r#"{"=h":"x"}"#]).await.unwrap();
    assert_eq!(text(&path), "'=h,b,c,d,e,f,g,h\r\n'=1+1,-5.00,-5,' @x,'-2+3,'\tx,a=b,+1e3\r\nx,,,,,,,\r\n");
    export(Feed::create(&path).unwrap().escape_formulas(false).fields(["=h"]), &[item]).await.unwrap();
    assert_eq!(text(&path), "=h\r\n=1+1\r\n");
}

#[tokio::test]
async fn indents_keep_strings_and_digits() {
    let dir = tempfile::tempdir().unwrap();
    let item = r#"{"a":"\\\",{","b":[],"c":{"n":123456789012345678901234567890}}"#;
    export(Feed::create(dir.path().join("a.json")).unwrap().indent(1), &[item]).await.unwrap();
    let expected = "[\n{\n \"a\": \"\\\\\\\",{\",\n \"b\": [],\n \"c\": {\n  \"n\": 123456789012345678901234567890\n }\n}\n]\n";
    assert_eq!(text(dir.path().join("a.json")), expected);
    export(Feed::create(dir.path().join("a.xml")).unwrap().indent(1), &[r#"{"a b":1}"#]).await.unwrap();
    let expected = format!("{XML}<items>\n <item>\n  <field name=\"a b\">1</field>\n </item>\n</items>\n");
    assert_eq!(text(dir.path().join("a.xml")), expected);
}

#[tokio::test]
async fn scrapys_settings_make_several_feeds_with_their_own_fields_filters_and_batches() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| format!("{}/{name}", dir.path().display());
    let settings = json!({"FEED_EXPORT_FIELDS": "n, kind"});
    let defaults = FeedDefaults::from_settings(|name| settings.get(name).cloned()).unwrap();
    let feeds = json!({
        at("%(name)s-%(batch_id)02d.csv"): {"batch_item_count": 2, "item_export_kwargs": {"delimiter": ";"}},
        at("odd.txt"): {"format": "jsonlines", "fields": {"n": "N"}, "item_filter": {"kind": "odd"}, "overwrite": true},
        at("none.json"): {"item_filter": {"kind": "none"}, "store_empty": false},
    });
    for _ in 0..2 {
        let big =
            Feed::create(at("big.txt:jsonl")).unwrap().fields(["n"]).filter(|item: &Value| item["n"] == 3);
        let pipeline = BoxPipeline::default().sinks(defaults.feeds(&feeds).unwrap()).sink(big);
        let item = |n| json!({"n": n, "kind": if n % 2 == 1 { "odd" } else { "even" }, "other": 0});
        run(pipeline, (1..=3).map(item)).await.unwrap();
    }
    assert_eq!(
        names(dir.path()),
        ["big.txt", "odd.txt", "test-01.csv", "test-02.csv", "test-03.csv", "test-04.csv"]
    );
    assert_eq!(
        text(at("test-03.csv")) + &text(at("test-04.csv")),
        "n;kind\r\n1;odd\r\n2;even\r\nn;kind\r\n3;odd\r\n"
    );
    assert_eq!(text(at("odd.txt")) + &text(at("big.txt")), "{\"N\":1}\n{\"N\":3}\n{\"n\":3}\n");
}

#[tokio::test]
async fn the_builder_sets_what_the_options_do() {
    let dir = tempfile::tempdir().unwrap();
    let feed = Feed::append(dir.path().join("a-%(batch_id)010d.txt")).unwrap().mode(Mode::Replace);
    let feed = feed.format(Format::Csv).batch_item_count(1).renamed_fields([("b", "B"), ("a", "A")]);
    assert!(!feed.is_stdout() && Feed::stdout().is_stdout());
    export(feed.clone().store_empty(false), &[]).await.unwrap();
    for delimiter in [b'"', b'\n', 0xa7] {
        let error = export(feed.clone().delimiter(delimiter), &[]).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("delimiter"), "{error}");
    }
    assert!(names(dir.path()).is_empty());
    export(feed.delimiter(b'\t'), &[r#"{"a":1,"b":2}"#]).await.unwrap();
    assert_eq!(text(dir.path().join("a-0000000001.txt")), "B\tA\r\n2\t1\r\n");
}

#[test]
fn wrong_targets_and_options_name_the_cause_and_no_password() {
    for (feeds, cause) in [
        (json!({"a.csv": {"feilds": []}}), "option `feilds`: there is no such option"),
        (json!({"a.csv": {"overwrite": "maybe"}}), "true or false"),
        (json!({"a.csv": {"batch_item_count": 5}}), "%(batch_id)d"),
        (json!({"a.csv": {"encoding": "latin-1"}}), "utf-8"),
        (json!({"a.csv": {"key": "id"}}), "for SQLite and PostgreSQL"),
        (json!({"a.csv": {"item_export_kwargs": {"delimiter": "\""}}}), "no quote or line break"),
        (json!({"a.json": {"indent": 256}}), "at most 255"),
        (json!({"s3://bucket/shop@2/a": {}}), "s3://bucket/shop@2/a"),
        (json!({"s3://hunter2@bucket/a": {}}), "s3://bucket/a"),
        (json!({"postgres://host/db?password=a@hunter2": {}}), "%40"),
        (json!({"a.db?tabel=x": {}}), "unknown option `tabel=x`"),
        (json!({"a-%(id)s.csv": {}}), "%(id)s"),
        (json!({"a.xlsx": {}}), "names no format"),
        (json!({"ftp://me:hunter2@host/a.csv": {}}), "ftp://host/a.csv"),
        (json!({"s3://id:hunter2/x@bucket/a": {}}), "s3://bucket/a"),
        (json!({"postgres://me:hunter2@host/db": {"overwrite": true}}), "?table=NAME"),
        (json!({"postgres://host/db?password=hunter2": {"x": 1}}), "postgres://host/db"),
        (json!({"postgres://me:a@hunter2@host/db": {}}), "%40"),
        (json!({"postgres://me:hunter2?@host/db": {}}), "%3F"),
        (json!({"host=db password=hunter2": {}}), "names no format"),
    ] {
        let error = FeedDefaults::default().feeds(&feeds).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let feed =
        FeedDefaults::default().feed("postgresql://me:hunter2@host/db?table=t&key=a", Mode::Replace).unwrap();
    assert_eq!(feed.name(), "postgres://host/db?table=t");
    assert!(!format!("{feed:?}").contains("hunter2"));
}

#[tokio::test]
async fn only_a_run_that_succeeds_puts_an_empty_feed_over_an_earlier_one() {
    for (outcome, expected) in
        [(Outcome::Failed, "oldold"), (Outcome::Interrupted, "oldold"), (Outcome::Succeeded, "[\n]\n")]
    {
        let dir = tempfile::tempdir().unwrap();
        let paths = ["a.json", "a.jsonl"].map(|name| dir.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "old").unwrap());
        let pipeline =
            BoxPipeline::<u8>::default().sinks(paths.iter().map(|path| Feed::create(path).unwrap()));
        pipeline.open(Context::new("shop")).await.unwrap().close(outcome).await.unwrap();
        assert_eq!((paths.map(text).concat().as_str(), names(dir.path()).len()), (expected, 2));
    }
}

#[tokio::test]
async fn an_interrupted_run_leaves_a_valid_feed_and_a_second_writer_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        BoxPipeline::default()
            .sink(Feed::create(dir.path().join("a.json")).unwrap())
            .open(Context::new("shop"))
    };
    let running = open().await.unwrap();
    assert!(open().await.unwrap_err().to_string().contains("another run is writing"));
    running.process([1], None).await.unwrap();
    running.close(Outcome::Interrupted).await.unwrap();
    assert_eq!(text(dir.path().join("a.json")), "[\n1\n]\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_stops_the_run_and_the_rows_become_dead_letters() {
    let dir = tempfile::tempdir().unwrap();
    let (other, letters) =
        (dir.path().join("other.jsonl"), dir.path().join("other.jsonl.dead-letters.jsonl"));
    let feeds = [Feed::create("/dev/full:jsonl").unwrap(), Feed::create(&other).unwrap()];
    let running = BoxPipeline::default().sinks(feeds).open(Context::new("shop")).await.unwrap();
    let mut sent = 1;
    while running.process(["x".repeat(10_000)], None).await.is_ok() {
        sent += 1;
        assert!(sent < 1000, "the failure was never reported");
    }
    let error = running.close(Outcome::Succeeded).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Sink && error.to_string().contains("/dev/full: No space left"),
        "{error}"
    );
    assert_eq!(
        (lines(other).len(), lines(&letters).len(), running.report().dead_letters),
        (sent, sent, Some(letters))
    );
}

/// Takes a write only when told to.
struct Gate(mpsc::Receiver<()>);

impl Sink for Gate {
    fn write(&mut self, _: &str, _: &mut Rejects) -> Result<(), BoxError> {
        let _open_once_the_sender_is_gone = self.0.recv();
        Ok(())
    }

    fn checkpoint(&mut self, _: &mut Rejects) -> Result<Value, BoxError> {
        Ok(Value::Null)
    }

    fn close(&mut self, _: Outcome, _: &mut Rejects) -> Result<(), BoxError> {
        Ok(())
    }
}

async fn gated() -> (Running<String>, mpsc::Sender<()>) {
    let (open, gate) = mpsc::channel();
    let gate = std::sync::Mutex::new(Some(gate));
    let feed = Feed::custom("gate", move |_| Ok(Gate(gate.lock().unwrap().take().unwrap())));
    (BoxPipeline::default().sink(feed).open(Context::new("shop")).await.unwrap(), open)
}

#[tokio::test]
async fn a_caller_waits_once_2_mib_are_ahead_of_the_sinks() {
    let row = |bytes: usize| ["x".repeat(bytes - "\"\"\n".len())];
    let (running, _shut) = gated().await;
    running.process(row((2 << 20) - 1), Some(1)).await.unwrap();
    let (running, _shut) = gated().await;
    assert!(
        tokio::time::timeout(Duration::from_millis(100), running.process(row(2 << 20), Some(1)))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_slow_sink_holds_up_its_callers() {
    let (running, open) = gated().await;
    let mut all = std::pin::pin!(running.process((0..100).map(|_| "x".repeat(100_000)), None));
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut all).await.is_err());
    assert!(running.report().scraped < 50);
    drop(open);
    all.await.unwrap();
    assert_eq!(running.close(Outcome::Succeeded).await.unwrap().scraped, 100);
}

#[tokio::test]
async fn a_csv_gets_a_column_for_a_field_that_only_its_last_item_has() {
    let dir = tempfile::tempdir().unwrap();
    let (path, long) = (dir.path().join("a.csv"), "x".repeat(1000));
    fs::write(&path, "a\nold\n").unwrap();
    let items = std::iter::repeat_n(json!({"a": long}), 500).chain([json!({"late": 1})]);
    run(BoxPipeline::default().sink(Feed::append(&path).unwrap()), items).await.unwrap();
    assert!(text(path) == format!("a,late\r\nold,\r\n{},1\r\n", format!("{long},\r\n").repeat(500)));
    assert_eq!(names(dir.path()), ["a.csv"]);
}

/// Adds up its rows, up to the setting `MOST`.
struct Sum {
    total: u64,
    most: u64,
}

impl Sink for Sum {
    fn write(&mut self, rows: &str, rejects: &mut Rejects) -> Result<(), BoxError> {
        for row in rows.lines() {
            match self.total + row.parse::<u64>()? {
                total if total <= self.most => self.total = total,
                total => rejects.push(row, format_args!("it would make {total}")),
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self, _: &mut Rejects) -> Result<Value, BoxError> {
        Ok(self.total.into())
    }

    fn close(&mut self, _: Outcome, _: &mut Rejects) -> Result<(), BoxError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_custom_sink_returns_to_its_checkpoint_and_refuses_single_rows() {
    let (dir, mut job) = (tempfile::tempdir().unwrap(), Job::default());
    let feed = Feed::custom("sum", |opening: &Opening<'_>| {
        Ok(Sum {
            total: opening.state()?.unwrap_or(0),
            most: opening.context().setting("MOST")?.unwrap_or(0),
        })
    });
    for ticket in 0..2 {
        let pipeline = BoxPipeline::default().sink(feed.clone()).dead_letters(dir.path().join("dead"));
        let running =
            pipeline.open(job.context(dir.path()).with_settings([("MOST", json!(10))])).await.unwrap();
        running.process([6], Some(ticket)).await.unwrap();
        job.checkpoint(&running).await;
        running.close(Outcome::Interrupted).await.unwrap();
    }
    let letter = json!({"version": 1, "origin": "sink", "at": "sum", "error": "it would make 12", "item": 6});
    assert_eq!(lines(dir.path().join("dead")), [letter]);
}
