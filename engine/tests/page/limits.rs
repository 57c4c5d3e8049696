//! Large and hostile input. Nothing here is timed: quadratic work would not finish.

use fastrand::Rng;
use tower_crawl::page::{JsonPath, MetaRefresh, Page, Query, Sitemap, parse_js};

use crate::soup::{self, pick};
use crate::{cases, html, served, url};

fn count(page: &Page, expression: &str) -> usize {
    page.xpath(expression).unwrap().len()
}

#[test]
fn sibling_axes_are_linear_on_a_long_list() {
    const ROWS: usize = 100_000;
    let page = html(&format!("<div><h2>top</h2>{}</div>", "<p>x</p>".repeat(ROWS)));
    for (expression, expected) in [
        ("//p/following-sibling::p", ROWS - 1),
        ("//p/preceding-sibling::*", ROWS),
        ("//p/following-sibling::p[1]", ROWS - 1),
        ("//p/following-sibling::p[last()]", 1),
        ("//p[preceding-sibling::h2[1] = 'top']", ROWS),
        ("//p[following-sibling::h2]", 0),
        ("//p[following-sibling::p/text()]", ROWS - 1),
        ("//p[count(preceding-sibling::p) = 7]", 1),
        ("//p[position() = count(../p)]", 1),
        ("//p[. = //h2]", 0),
        ("//p[ancestor::div//h3]", 0),
        ("//p/text()[. = ../../p[last()]]", ROWS),
        ("//p/text()[../following-sibling::p]", ROWS - 1),
        ("//p/preceding::h2[1]", 1),
        ("//p[not(following::h2)]", ROWS),
    ] {
        assert_eq!(count(&page, expression), expected, "{expression}");
    }
    for (selector, expected) in
        [("p:nth-child(2n)", ROWS / 2), ("p:nth-last-of-type(3)", 1), ("p ~ p + p", ROWS - 2)]
    {
        assert_eq!(page.css(selector).unwrap().len(), expected, "{selector}");
    }
    let next = Query::xpath("following-sibling::p[1]").unwrap();
    assert_eq!(
        page.css("p").unwrap().into_iter().filter_map(|row| row.select(&next).first()).count(),
        ROWS - 1
    );
}

#[test]
fn deep_nesting_is_flattened_and_keeps_its_content() {
    for open in ["<div>", "<b x>", "<table><td>", "<svg>", "<template>"] {
        let page = html(&format!("{}<a href=deep>text", open.repeat(2000)));
        assert_eq!(page.root().text(), "text", "{open}");
        assert_eq!(page.links().len(), 1, "{open}");
        assert!(count(&page, "//text()/ancestor::*") <= 520 && !page.root().get().is_empty(), "{open}");
    }
    let page = Page::from_xml(url(), format!("{}text", "<a>".repeat(100_000)));
    assert_eq!((count(&page, "//text()/ancestor::*"), count(&page, "//a")), (512, 100_000));
}

#[test]
fn reopened_formatting_cannot_multiply_a_page() {
    let open: String = (0..200).map(|index| format!("<b id={index}>")).collect();
    let source = format!("<p>{open}{}", "<p>x".repeat(5000));
    let page = html(&source);
    assert!(count(&page, "//*") < source.len() + 5000);
    assert_eq!(page.root().text().len(), 5000);
}

#[test]
fn elements_past_the_greatest_depth_are_closed_at_once() {
    let depth = |page: Page| count(&page, "//text()/ancestor::*");
    for (open, expected) in [(512, 512), (513, 512)] {
        assert_eq!(depth(Page::from_xml(url(), "<a>".repeat(open) + "text")), expected);
    }
    // With `<html>` and `<body>`.
    for (open, expected) in [(508, 510), (509, 510)] {
        assert_eq!(depth(html(&("<div>".repeat(open) + "text"))), expected);
    }
}

#[test]
fn attributes_past_the_cap_are_dropped() {
    for given in [512, 513, 40_000] {
        let tag = format!("<b{}/>", (1..=given).map(|index| format!(" a{index}=''")).collect::<String>());
        for page in [html(&tag), Page::from_xml(url(), &tag)] {
            assert_eq!((count(&page, "//@*"), count(&page, "//@a512")), (512, 1));
        }
    }
}

#[test]
#[ignore = "needs half a gigabyte of memory"]
fn markup_past_512_mib_is_not_parsed() {
    let (last, past) = ("--><a href=last>", "<a href=past>");
    let mut source = " ".repeat((512 << 20) - last.len());
    source.replace_range(..4, "<!--");
    source.extend([last, past]);
    let page = Page::from_html(url(), source);
    assert_eq!(page.links().map(|link| link.href().to_owned()).collect::<Vec<_>>(), ["last"]);
}

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + middle + &close.repeat(depth)
}

#[test]
fn expressions_and_data_have_a_greatest_depth() {
    type Read = fn(usize) -> tower_crawl::Result<usize>;
    fn divs() -> Page {
        html(&"<div>".repeat(60))
    }
    let cases: [(usize, &str, Read); 6] = [
        (48, "nested more than 48 deep", |depth| Ok(divs().xpath(&nested("*[", "*", "]", depth))?.len())),
        (16, "nested more than 16 deep", |depth| {
            Ok(html("<input>").css(&nested(":not(", ":enabled", ")", depth))?.len())
        }),
        (16, "nested more than 16 deep", |depth| {
            Ok(divs().css(&format!("html{}", nested(":not(", "[*|\\'~=a i]", ")", depth - 1)))?.len())
        }),
        (8, "nested more than 8 deep", |depth| {
            let path = JsonPath::new(&format!("$[?{}]", nested("(", "@", ")", depth - 1)))?;
            Ok(path.select(&serde_json::json!([1])).len())
        }),
        (127, "nested more than 127 deep", |depth| {
            Ok(parse_js(&nested("[", "1", "]", depth))?.as_array().unwrap().len())
        }),
        (127, "recursion limit", |depth| Ok(html(&nested("[", "1", "]", depth)).json_path("$[0]")?.len())),
    ];
    for (most, message, read) in cases {
        assert_eq!(read(most).unwrap(), 1, "{message}");
        for depth in [most + 1, 100_000] {
            let error = read(depth).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}

#[test]
fn long_expressions_do_not_overflow_the_stack() {
    assert_eq!(html("").xpath(&nested("1+", "--1", "", 50_000)).unwrap().get().unwrap(), "50001.0");
    for selector in ["(".repeat(100_000), format!("a[b={}", "[".repeat(100_000))] {
        assert!(Query::css(&selector).is_err());
    }
}

#[test]
fn microdata_is_read_32_items_deep() {
    for inner in [31, 32] {
        let page = html(&format!("<div itemscope>{}", "<div itemscope itemprop=in>".repeat(inner)));
        assert_eq!(page.microdata()[0].to_string().matches('{').count(), 32);
    }
}

#[test]
fn a_refresh_and_a_charset_are_looked_for_only_at_the_start() {
    let ending_at = |end: usize, tag: &str| {
        served("text/html", format!("<!--{}-->{tag}<p>", " ".repeat(end - 7 - tag.len())))
    };
    for past in [0, 1] {
        let page = ending_at((16 << 10) + past, "<meta http-equiv=refresh content='0;/next'>");
        assert_eq!(MetaRefresh::find(page.url(), page.headers(), page.body()).is_some(), past == 0);
        assert_eq!(
            ending_at((1 << 20) + past, "<meta charset=gbk>").encoding().name(),
            ["GBK", "UTF-8"][past]
        );
    }
}

#[test]
fn microdata_references_cannot_multiply_a_page() {
    let level = |n: usize| format!("<p id=i{n} itemscope itemprop='a b c' itemref='i{} i0'></p>", n + 1);
    let source = format!("<p itemscope itemref=i0></p>{}", (0..30).map(level).collect::<String>());
    assert!(html(&source).microdata()[0].to_string().len() < 64 * source.len());
    for (names, is_whole) in [(64, true), (70, false)] {
        let page =
            html(&format!("<p itemscope><i itemprop='{}'>{}", "a ".repeat(names), "x".repeat(100_000)));
        assert_eq!(page.microdata()[0]["a"].as_array().unwrap().len() == names, is_whole);
    }
}

#[test]
fn any_bytes_make_a_page() {
    const PIECES: &[&str] = &[
        "<meta http-equiv=refresh content='1;é'>",
        "<meta charset=",
        "utf-16",
        "<?xml encoding='",
        "<urlset><url><loc>",
        "</url>",
        "<script type=application/ld+json>",
        "{\"é\":",
        "[",
        "\\u",
        "x=",
        "/",
        "0x",
        "<form>",
        " itemscope ",
        "<!DOCTYPE x [",
        "xmlns:a=''",
        "<a:b ",
        "`${",
        "http://é",
    ];
    for seed in 0..cases(1500) {
        let rng = &mut Rng::with_seed(seed);
        let mut body = soup::document(seed).into_bytes();
        for _ in 0..rng.usize(..12) {
            let at = rng.usize(..=body.len());
            let piece = if rng.bool() { pick(rng, PIECES).into() } else { vec![rng.u8(..)] };
            body.splice(at..at, piece);
        }
        let page = served(pick(rng, &["", "text/html", "text/xml"]), &body);
        let _ = (
            page.links().map(|link| (link.url(), link.text())).collect::<Vec<_>>(),
            page.root().links().len(),
        );
        let _ = (
            page.json_ld(),
            page.microdata(),
            page.open_graph(),
            page.script_data("x"),
            parse_js(page.text()),
        );
        let _ =
            (page.form("*").map(|form| form.submit()), MetaRefresh::find(page.url(), page.headers(), &body));
        let _ = Sitemap::new(&*body).count();
        let all = page.xpath("//node() | //@* | //namespace::*").unwrap();
        assert_eq!(
            all.all().len(),
            all.nodes().iter().map(|node| (node.name(), node.attrs())).collect::<Vec<_>>().len()
        );
    }
}

#[test]
fn any_text_is_a_query_or_an_error() {
    const PIECES: &[&str] = &[
        "a",
        "é",
        "*",
        "/",
        "//",
        "[",
        "]",
        "(",
        ")",
        "@",
        ".",
        "..",
        ":",
        "::",
        "'",
        "\"",
        " ",
        ",",
        "|",
        ">",
        "+",
        "~",
        "=",
        "1",
        "-",
        "\\",
        "#",
        "$",
        "text",
        "last()",
        "not(",
        "count(",
        "id(",
        "preceding::",
        "namespace::",
        ":has(",
        ":nth-child(",
        "/*",
    ];
    let (rng, page) = (&mut Rng::with_seed(7), html("<a é=1>x<a>y</a><!--z-->"));
    let mut valid = 0;
    for _ in 0..cases(30_000) {
        let text: String = (0..rng.usize(1..8)).map(|_| pick(rng, PIECES)).collect();
        for query in [Query::css(&text), Query::xpath(&text)] {
            match query.map(|query| page.select(&query)) {
                Ok(found) => {
                    assert_eq!(found.get().as_ref(), found.all().first(), "{text}");
                    valid += 1;
                }
                Err(error) => assert!(error.to_string().ends_with('^')),
            }
        }
    }
    assert!(valid > 1000);
}
