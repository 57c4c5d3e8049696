//! Reading settings.

use serde_json::{Value, json};
use tower_crawl::{Crawler, Expect, LinkExtractor, Pipeline, Rule, Settings};
use tower_crawl_testserver::Server;

use crate::common::{collect, follower, in_memory, links};

fn read(name: &str, text: &str) -> Result<Value, String> {
    let mut settings = Settings::new();
    settings.set_text(name, text).and_then(|()| settings.get(name)).map_err(|error| error.to_string())
}

#[test]
fn values_read_as_scrapy_reads_them() {
    for (name, text, expected) in [
        ("COOKIES_ENABLED", "False", json!(false)),
        ("cookies_enabled", "0", json!(false)),
        ("AUTOTHROTTLE_ENABLED", "True", json!(true)),
        ("RETRY_TIMES", " 3", json!(3)),
        ("DOWNLOAD_MAXSIZE", "1e6", json!(1_000_000)),
        ("DOWNLOAD_DELAY", ".5", json!(0.5)),
        ("RETRY_HTTP_CODES", "500, 503", json!([500, 503])),
        ("RETRY_HTTP_CODES", "403", json!([403])),
        ("RETRY_HTTP_CODES", "", json!([])),
        ("ALLOWED_DOMAINS", "['a.example', 'b.example']", json!(["a.example", "b.example"])),
        ("HTTPAUTH_PASS", "1e3", json!("1e3")),
        ("HTTPAUTH_PASS", "null", json!("null")),
        ("HTTPAUTH_DOMAIN", "None", json!(null)),
    ] {
        assert_eq!(read(name, text), Ok(expected), "{name}={text}");
    }
}

#[test]
fn a_mistake_names_its_cause_and_no_secret() {
    for (name, text, part) in [
        ("DOWNLOAD_TIMEOUTT", "5", "did you mean DOWNLOAD_TIMEOUT?"),
        ("ITEM_PIPELINES", "{}", "Crawler::pipeline"),
        ("CONCURRENT_REQUESTS", "0", "from 1 to 100000, not 0"),
        ("DOWNLOAD_DELAY", "-1", "from 0 to"),
        ("DOWNLOAD_DELAY", "NaN", "from 0 to"),
        ("RETRY_TIMES", "1.5", "whole number"),
        ("DEFAULT_REQUEST_HEADERS", "Authorization: hunter2", "JSON object"),
    ] {
        let error = read(name, text).unwrap_err();
        assert!(error.contains(part) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn defaults_are_valid_and_own_settings_are_typed_and_masked() {
    let mut settings = Settings::new();
    for setting in Settings::new().iter() {
        settings.set(setting.name(), setting.default_value().clone()).unwrap();
        assert_eq!(settings.get::<Value>(setting.name()).unwrap(), *setting.default_value());
    }
    settings.register("SHOP_PAGES", 3, "How many pages.");
    settings.register("SHOP_TOKEN", "", "The API's token.");
    settings.register("SHOP_MARGIN", 0.5, "What is added to each price.");
    assert!(settings.set_text("SHOP_MARGIN", "much").is_err() && !settings.is_set("SHOP_MARGIN"));
    settings.set_text("SHOP_MARGIN", "-.25").unwrap();
    assert_eq!(settings.get::<f64>("SHOP_MARGIN").unwrap(), -0.25);
    settings.set_text("SHOP_TOKEN", "hunter2").unwrap();
    assert!(settings.set_text("SHOP_PAGES", "many").is_err());
    assert_eq!(settings.get::<u32>("SHOP_PAGES").unwrap(), 3);
    assert!(!format!("{settings:?}").contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn settings_given_later_keep_what_was_set_before() {
    let server = Server::in_memory();
    server.route("*", links(["http://b.example/", "/1"]));
    let mut later = Settings::new();
    later.set("USER_AGENT", "later").unwrap();
    let crawler = in_memory(&server, follower()).allowed_domains(["a.example"]).set("USER_AGENT", "earlier");
    let (items, _) = collect(crawler.settings(later).start("http://a.example/", ())).await;
    assert_eq!(items, ["http://a.example/", "http://a.example/1"]);
    server.requests()[0].assert_header("user-agent", "later");
}

#[tokio::test]
async fn a_second_pipeline_or_list_of_rules_and_a_share_over_one_are_mistakes() {
    let (new, rule) = (|| Crawler::new(follower()), || [Rule::new(LinkExtractor::new(), ())]);
    for (crawler, message) in [
        (new().pipeline(Pipeline::new()).pipeline(Pipeline::new()), "two were given"),
        (new().rules(rule()).rules(rule()), "given twice"),
        (new().expect(Expect::new().max_failure_share(5.0)), "a share from 0 to 1"),
        (new().expect(Expect::new().field("title", 95.0)), "a share from 0 to 1"),
    ] {
        assert!(crawler.run().await.unwrap_err().to_string().contains(message), "{message}");
    }
}
