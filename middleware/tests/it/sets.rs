//! Test sets that others wrote, read from `$SHARED/testsets`.

use std::{path::PathBuf, time::SystemTime};

use serde_json::Value;
use tower_crawl_middleware::{Url, cookies::Jar, robots::RobotsTxt, urls};

use crate::support::seconds;

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SHARED").unwrap()).join("testsets").join(name)
}

fn cases(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(path(name)).unwrap();
    serde_json::from_str(&text.lines().filter(|line| !line.starts_with("//")).collect::<String>()).unwrap()
}

fn files(folder: &str) -> impl Iterator<Item = (String, Vec<u8>)> {
    let paths = std::fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), std::fs::read(path).unwrap()))
}

/// The cases that fail must be exactly those listed for `set` in `tests/overruled.txt`.
fn assert_only_overruled(set: &str, mut failed: Vec<String>) {
    let lines = include_str!("../overruled.txt").lines();
    let mut listed: Vec<_> = lines.filter_map(|line| line.strip_prefix(set)?.strip_prefix(' ')).collect();
    listed.sort_unstable();
    failed.sort_unstable();
    assert!(failed == listed, "these failed:\n{set} {}", failed.join(&format!("\n{set} ")));
}

#[test]
#[ignore = "reads $SHARED"]
fn cookies() {
    let (now, cases, mut failed) =
        (SystemTime::UNIX_EPOCH + seconds(1_502_236_800), cases("cookies/parser.json"), Vec::new());
    assert_eq!(cases.len(), 222);
    for case in cases.iter().filter(|case| !case["test"].as_str().unwrap().starts_with("DISABLED")) {
        let (name, mut jar) = (case["test"].as_str().unwrap(), Jar::new());
        let from = Url::parse(&format!("http://home.example.org:8888/cookie-parser?{name}")).unwrap();
        for header in case["received"].as_array().unwrap() {
            jar.store(&from, header.as_str().unwrap(), now);
        }
        let to = from.join(case["sent-to"].as_str().unwrap_or("/cookie-parser-result")).unwrap();
        let text = String::from_utf8_lossy;
        let sent = jar
            .matching(&to, now)
            .into_iter()
            .map(|it| serde_json::json!({"name": text(&it.name), "value": text(&it.value)}));
        failed.extend((sent.collect::<Value>() != case["sent"]).then(|| name.to_owned()));
    }
    assert_only_overruled("cookies", failed);
}

#[test]
#[ignore = "reads $SHARED"]
fn cookie_dates() {
    let cases = [cases("cookies/dates-examples.json"), cases("cookies/dates-bsd-examples.json")].concat();
    assert_eq!(cases.len(), 70);
    let url = Url::parse("http://a.test/").unwrap();
    // The expiry of the cookie, unless that has passed by 1970.
    let read = |date: &str| {
        let mut jar = Jar::new();
        jar.store(&url, format!("a=1; Expires={}", date.replace(';', " ")), SystemTime::UNIX_EPOCH);
        jar.iter().next().map(|cookie| cookie.expires)
    };
    let failed = cases.iter().filter(|case| {
        let unix = |date| {
            let time = httpdate::parse_http_date(date).ok()?;
            Some(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64)
                .filter(|unix| *unix > 0)
        };
        let expected = case["expected"].as_str().map_or(Some(None), |date| unix(date).map(Some));
        read(case["test"].as_str().unwrap()) != expected
    });
    assert_only_overruled("dates", failed.map(|case| case["test"].to_string()).collect());
}

/// Each field of a protobuf text file, with its adjacent strings joined and unescaped, or its bare word.
fn fields(text: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut fields: Vec<(String, Vec<u8>)> = Vec::new();
    for line in
        std::str::from_utf8(text).unwrap().lines().map(str::trim).filter(|line| !line.starts_with('#'))
    {
        let mut value = line;
        if let Some((name, rest)) = line.split_once(':').filter(|_| !line.starts_with('"')) {
            fields.push((name.to_owned(), Vec::new()));
            value = rest.trim();
        }
        let (Some((_, out)), false) = (fields.last_mut(), value.starts_with(['[', ']', '{', '}'])) else {
            continue;
        };
        let mut bytes = value.strip_prefix('"').map_or(value, |it| it.rsplit_once('"').unwrap().0).bytes();
        while let Some(byte) = bytes.next() {
            out.push(match (byte == b'\\').then(|| bytes.next().unwrap()) {
                None => byte,
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b't') => b'\t',
                Some(b'x') => {
                    u8::from_str_radix(&bytes.by_ref().take(2).map(char::from).collect::<String>(), 16)
                        .unwrap()
                }
                Some(other) => other,
            });
        }
    }
    fields
}

#[test]
#[ignore = "reads $SHARED"]
fn robots_spec() {
    let (mut failed, mut count) = (Vec::new(), 0);
    for (file, text) in files("robots-spec/correctness") {
        let (mut robots, mut url, mut agent, mut number) =
            (RobotsTxt::default(), String::new(), String::new(), 0);
        for (name, value) in fields(&text) {
            match &*name {
                "robotstxt" => (robots, number) = (RobotsTxt::parse(&value), number + 1),
                "testurl" => url = String::from_utf8(value).unwrap(),
                "useragent" => agent = String::from_utf8(value).unwrap(),
                "expected_outcome" => {
                    count += 1;
                    if urls::parse(&url).ok().map(|url| robots.allows(&agent, &url))
                        != Some(value == b"ALLOWED")
                    {
                        failed.push(format!("{file} {number} {agent:?} {url:?}"));
                    }
                }
                _ => {}
            }
        }
    }
    assert_eq!(count, 146);
    assert_only_overruled("robots", failed);
}

#[test]
#[ignore = "reads $SHARED"]
fn real_robots_files() {
    let files: Vec<_> = files("robots-real").filter(|(name, _)| name.ends_with(".txt")).collect();
    let (base, mut checked) = (Url::parse("http://a.test/").unwrap(), 0);
    assert_eq!(files.len(), 100);
    for (name, bytes) in files {
        let (robots, text) = (RobotsTxt::parse(&bytes), String::from_utf8_lossy(&bytes).into_owned());
        // In a file for everyone with no `Allow`, each plain `Disallow` must forbid its own path.
        let lower = text.to_lowercase();
        let simple =
            lower.matches("user-agent").count() == 1 && !lower.replace("disallow", "").contains("allow");
        let rules = text.split_once("User-agent: *").filter(|_| simple).map_or("", |(_, rules)| rules);
        for path in rules.split(['\r', '\n']).filter_map(|line| line.strip_prefix("Disallow: /")) {
            if path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte)) {
                assert!(!robots.allows("bot", &base.join(&format!("./{path}")).unwrap()), "{name}: /{path}");
                checked += 1;
            }
        }
        assert!(robots.allows("bot", &base.join("/robots.txt").unwrap()));
    }
    assert!(checked > 50, "{checked}");
}

/// The cases whose result or base is HTTP. Escapes in a query may differ, as they do in Scrapy.
#[test]
#[ignore = "reads $SHARED"]
fn web_platform_urls() {
    let (mut failed, mut count) = (Vec::new(), 0);
    for case in cases("url/urltestdata.json").iter().filter(|case| case.is_object()) {
        let (input, expected) = (case["input"].as_str().unwrap(), case["href"].as_str());
        let got = match case["base"].as_str() {
            Some(base) => urls::parse(base).and_then(|base| urls::join(&base, input)),
            None => urls::parse(input),
        };
        let got = got.ok().filter(urls::is_http).map(String::from);
        let expected = expected.filter(|href| href.starts_with("http:") || href.starts_with("https:"));
        let plain = |url: &str| {
            ["{", "}", "|", "^", "`", "\\"]
                .iter()
                .fold(url.to_owned(), |url, c| url.replace(&format!("%{:X}", c.as_bytes()[0]), c))
        };
        count += usize::from(expected.is_some());
        if got.as_deref().map(plain) != expected.map(plain) {
            failed.push(format!("{} {}", case["input"], case["base"]));
        }
    }
    assert!(count > 200);
    assert_only_overruled("url", failed);
}
