//! Our answers against parsel's, on real pages. `$PYTHON` must have parsel and html5lib.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::{Value, json};
use tower_crawl::page::{Bindings, Node, Page, Query};

use crate::soup::pick;
use crate::{cases, served, test_set, url};

type Chain = Vec<String>;

fn listed(lines: &str) -> Vec<Chain> {
    lines.lines().map(|line| line.split(" && ").map(String::from).collect()).collect()
}

fn describe(node: &Node<'_>) -> Value {
    match node.name().filter(|_| node.page().is_html() && node.namespace().is_some()) {
        Some(name) => {
            let mut attributes = node.attrs();
            attributes.sort();
            json!([name, attributes, node.raw_text().chars().count()])
        }
        None => node.get().into(),
    }
}

fn answer(page: &Page, chain: &Chain) -> Vec<Value> {
    let bindings = Bindings::new().namespace("s", "http://www.sitemaps.org/schemas/sitemap/0.9");
    let mut queries = chain.iter().map(|query| match query.split_once(' ').unwrap() {
        ("css", selector) => Query::css_with(selector, &bindings).unwrap(),
        (_, expression) => Query::xpath_with(expression, &bindings).unwrap(),
    });
    let first = page.select(&queries.next().unwrap());
    let selection = queries.fold(first, |selection, query| selection.select(&query));
    let all: Vec<_> = selection.nodes().iter().map(describe).collect();
    assert_eq!(selection.first().as_ref().map(describe).as_ref(), all.first(), "the first of {chain:?}");
    all
}

fn assert_agreement(jobs: &[(PathBuf, Vec<Chain>)]) {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/page/parsel/oracle.py");
    let mut python = Command::new(std::env::var_os("PYTHON").expect("$PYTHON"));
    let mut python = python.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    python.stdin.take().unwrap().write_all(json!(jobs).to_string().as_bytes()).unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success());
    let mut answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Vec<Value>>();
    let (mut differences, mut total, mut matched) = (Vec::new(), 0, 0);
    for (path, chains) in jobs {
        let text = std::fs::read_to_string(path).unwrap();
        let page = if path.extension().unwrap() == "html" {
            served("text/html; charset=utf-8", &text)
        } else {
            Page::from_xml(url(), text)
        };
        for chain in chains {
            let (ours, theirs) = (answer(&page, chain), answers.next().unwrap().unwrap());
            (total, matched) = (total + 1, matched + usize::from(!ours.is_empty()));
            if let Some(at) = (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at)) {
                let (name, ours, theirs) =
                    (path.file_name().unwrap(), json!(ours.get(at)), json!(theirs.get(at)));
                differences.push(format!(
                    "{name:?} {chain:?} [{at}]: {:.200} != {:.200}",
                    ours.to_string(),
                    theirs.to_string()
                ));
            }
        }
    }
    println!("{total} answers, {matched} of them not empty");
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
    assert!(matched * 4 > total);
}

fn pages() -> Vec<PathBuf> {
    test_set("pages", |name| name.ends_with(".html"))
}

#[test]
#[ignore = "needs $SHARED and $PYTHON"]
fn listed_queries_agree_on_html() {
    let chains = listed(include_str!("parsel/html.txt"));
    assert!(chains.len() >= 200);
    assert_agreement(&pages().into_iter().map(|page| (page, chains.clone())).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs $SHARED and $PYTHON"]
fn listed_queries_agree_on_xml() {
    let files = test_set("sitemaps/crawler-commons", |name| name.ends_with(".xml") || name.ends_with(".rss"));
    let chains = listed(include_str!("parsel/xml.txt"));
    assert_agreement(&files.into_iter().map(|file| (file, chains.clone())).collect::<Vec<_>>());
}

const NAMES: &[&str] = &["div", "div", "a", "p", "li", "ul", "span", "img", "h2", "*", "*"];

fn generated_css(rng: &mut Rng) -> String {
    const FILTERS: &[&str] = &[
        "",
        "",
        "",
        "[class]",
        "[id]",
        ":first-child",
        ":last-child",
        ":nth-child(2n+1)",
        ":nth-last-child(-n+2)",
        ":not([class])",
        "[class*=a]",
        ":has(a)",
        ":has(> *)",
        ":contains(e)",
        ":not(div > *)",
        ":empty",
    ];
    let mut css = format!("css {}{}", pick(rng, NAMES), pick(rng, FILTERS));
    for _ in 0..rng.usize(..3) {
        css.extend([pick(rng, &[" ", " ", " > ", " + ", " ~ "]), pick(rng, NAMES), pick(rng, FILTERS)]);
    }
    // parsel's translation goes wrong for a pseudo-element on a bare `*` after another bare `*`.
    if css.ends_with('*') { css } else { css + pick(rng, &["", "::text", " ::text", "::attr(class)"]) }
}

fn generated_step(rng: &mut Rng, depth: usize) -> String {
    const AXES: &[&str] = &[
        "child",
        "child",
        "descendant",
        "descendant-or-self",
        "parent",
        "ancestor",
        "ancestor-or-self",
        "self",
        "following-sibling",
        "following-sibling",
        "preceding-sibling",
        "preceding-sibling",
        "following",
        "preceding",
    ];
    const POSITIONS: &[&str] = &["1", "2", "last()", "position() < 3", "position() = last() - 1"];
    // libxml2 takes cubic time over the last two axes, unless a position follows them at once.
    let axis = pick(rng, &AXES[..AXES.len() - 2 * depth]);
    let test = if rng.u8(..5) == 0 { pick(rng, &["node()", "text()"]) } else { pick(rng, NAMES) };
    let mut step = format!("{axis}::{test}");
    if matches!(axis, "following" | "preceding") {
        step += &format!("[{}]", rng.u8(1..4));
    }
    while rng.u8(..3) == 0 {
        let predicate = match rng.u8(..if depth == 0 { 6 } else { 3 }) {
            0 | 1 => pick(rng, POSITIONS).into(),
            2 => pick(rng, &["@class", "not(@id)", "contains(@class, 'a')", "string-length() > 20", "../p"])
                .into(),
            3 => format!("count({}) {} {}", generated_step(rng, 1), pick(rng, &["=", ">", "<"]), rng.u8(..4)),
            4 => format!("{}/{}", generated_step(rng, 1), generated_step(rng, 1)),
            _ => format!("not({})", generated_step(rng, 1)),
        };
        step += &format!("[{predicate}]");
    }
    step
}

fn generated_xpath(rng: &mut Rng) -> String {
    let mut path = format!("//{}", pick(rng, &NAMES[..NAMES.len() - 2]));
    for _ in 0..rng.usize(1..4) {
        path.extend(["/", &generated_step(rng, 0)]);
    }
    match rng.u8(..8) {
        0 => format!("xpath ({path})[{}]", rng.u8(1..4)),
        1 => format!("xpath {path}/@*"),
        2 => format!("xpath {path} | //h1"),
        _ => format!("xpath {path}"),
    }
}

#[test]
#[ignore = "needs $SHARED and $PYTHON"]
fn generated_queries_agree() {
    let rng = &mut Rng::with_seed(1);
    let mut chain = |index| vec![if index % 3 == 0 { generated_css(rng) } else { generated_xpath(rng) }];
    assert_agreement(
        &pages().into_iter().map(|page| (page, (0..cases(60)).map(&mut chain).collect())).collect::<Vec<_>>(),
    );
}
