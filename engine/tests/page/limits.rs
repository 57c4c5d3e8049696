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
fn attributes_past_the_cap_are_dropped() {
    let attributes: String = (0..40_000).map(|index| format!(" a{index}=''")).collect();
    assert_eq!(count(&html(&format!("<b{attributes}>")), "//@*"), 512);
    assert_eq!(count(&Page::from_xml(url(), format!("<b{attributes}/>")), "//@*"), 512);
}

#[test]
fn expressions_have_a_greatest_depth() {
    let nested =
        |open: &str, middle: &str, close: &str, depth| open.repeat(depth) + middle + &close.repeat(depth);
    let page = html(&"<div>".repeat(60));
    assert_eq!(count(&page, &nested("*[", "*", "]", 47)), 1);
    assert_eq!(page.css(&nested(":not(", "div", ")", 20)).unwrap().len(), 60);
    for error in [
        Query::xpath(&nested("(", "1", ")", 100_000)).unwrap_err(),
        Query::css(&nested(":not(", "a", ")", 100_000)).unwrap_err(),
        JsonPath::new(&format!("$[?{}]", nested("(", "@", ")", 100_000))).unwrap_err(),
    ] {
        assert!(error.message().contains("nested more than"), "{error}");
    }
    assert_eq!(page.xpath(&nested("1+", "--1", "", 50_000)).unwrap().get().unwrap(), "50001.0");
    assert!(
        Query::css(&"(".repeat(100_000)).is_err()
            && Query::css(&format!("a[b={}", "[".repeat(100_000))).is_err()
    );
    assert!(parse_js(&"[".repeat(100_000)).unwrap_err().to_string().contains("nested more than"));
}

#[test]
fn microdata_references_cannot_multiply_a_page() {
    let level = |n: usize| format!("<p id=i{n} itemscope itemprop='a b c' itemref='i{} i0'></p>", n + 1);
    let source = format!("<p itemscope itemref=i0></p>{}", (0..30).map(level).collect::<String>());
    assert!(html(&source).microdata()[0].to_string().len() < 1000 * source.len());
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
