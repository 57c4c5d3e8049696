//! A mistake is named, with its line, before any request and before any output is replaced.

use crate::common::{TITLES, World};

#[test]
fn a_bad_spider_file_names_its_line_and_changes_nothing() {
    let cases = [
        ("start_url = []", "2: unknown field `start_url`"),
        ("[[rules]]\nallow = [\n'a',\n'(',\n]", "5: the pattern \"(\""),
        ("[[rules]]\nallow = \"\\d\"", "'single quotes'"),
        ("name =\u{a0}'shop'", "this line has a no-break space"),
        ("name = “shop”", "this line has curly quotes"),
        ("[[rules]]\nfollow = 'yes'", "3: invalid type"),
        ("[[rules]]\n[rules.item]\na = 'p'\nb = 'div >> p'", "5: the field `b`: invalid CSS selector"),
        ("[[rules]]\nitem.a = '//h1'", "3: the field `a`: \"//h1\" is not CSS"),
        ("[[rules]]\nitem.a = { xpath = '//a[' }", "3: the field `a`: invalid XPath"),
        ("[[rules]]\nitem.a = { json = 'a.b' }", "3: the field `a`: invalid JSONPath"),
        ("[[rules]]\nitem.a = { css = 'a', re = '(' }", "3: the field `a`: regex parse error"),
        ("[[rules]]\nitem.a = { css = 'a', xpath = 'a' }", "3: the field `a`: give only one of"),
        ("[[rules]]\nitem.a = { cs = 'a' }", "3: unknown field `cs`"),
        ("[[rules]]\neach = 'li'", "2: this rule has `each`, but no [rules.item]"),
        ("[[rules]]\nnext = { param = 'p' }", "3: a `next` that counts pages"),
        (
            "[settings]\nDOWNLOAD_DELY = 1\n[[rules]]",
            "3: there is no setting DOWNLOAD_DELY; did you mean DOWNLOAD_DELAY?",
        ),
        (
            "[settings]\nITEM_PIPELINES = {}\n[[rules]]",
            "3: Scrapy's setting ITEM_PIPELINES has no meaning here",
        ),
        ("[settings]\nHTTPAUTH_PASS = hunter2", "3: "),
        ("allowed_domains = 'https://a.example/'\n[[rules]]", "spider.toml:2: "),
        ("unique = 'sku'\n[[rules]]", "2: no rule has a field `sku`"),
        ("[expect]\nfields.sku = 0.5\n[[rules]]", "2: no rule has a field `sku`"),
        ("[expect]\nmax_failure_share = 5\n[[rules]]", "3: expected a share from 0 to 1"),
        ("[[requests]]\nurl = 'a.example'\n[[rules]]", "2: \"a.example\" is not a usable URL"),
        ("[sitemaps]\nurls = 'SITE/s.xml'\nsince = '1/2/25'\n[[rules]]", "4: `since` must be a date"),
        ("start_urls_file = 'absent.txt'\n[[rules]]", "cannot read absent.txt"),
        ("", "it has no [[rules]]"),
    ];
    let world = World::new();
    world.write("items.csv", "earlier");
    for (text, message) in cases {
        let ran = world.run(&format!("start_urls = ['SITE/']\n{text}"), &["-O", "items.csv"]);
        assert!(!ran.exits(1).says(message).stderr.contains("hunter2"));
    }
    assert_eq!(world.read("items.csv"), "earlier");
    assert!(world.server.requests().is_empty());
}

#[test]
fn a_bad_output_stops_the_run_before_it_starts() {
    let world = World::new();
    world.write("items.jsonl", "{}\n");
    world.write("urls.csv", "SITE/\n");
    let run = |args: &[&str]| world.run(TITLES, &[&["-O", "items.jsonl"], args].concat());
    run(&["-O", "items.doc"]).exits(1).says("items.doc");
    run(&["--stats", "items.jsonl/stats.json"]).exits(1).says("cannot write items.jsonl/stats.json");
    run(&["--report", "items.jsonl"]).exits(1).says("another output");
    run(&["--stats", "spider.toml"]).exits(1).says("also to be read");
    run(&["-s", "LOG_LEVEL=loud"]).exits(1).says("LOG_LEVEL is \"loud\": expected DEBUG");
    world.write("tower-crawl.toml", "");
    run(&["--stats", "tower-crawl.toml"]).exits(1).says("also to be read");
    run(&["-s", "DOWNLOAD_DELAY"]).exits(2);
    world
        .run("start_urls_file = 'urls.csv'\n[[rules]]", &["-O", "urls.csv"])
        .exits(1)
        .says("also to be read");
    assert_eq!(world.read("items.jsonl"), "{}\n");
    assert!(world.server.requests().is_empty());
}
