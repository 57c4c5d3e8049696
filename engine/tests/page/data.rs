use std::collections::HashMap;

use serde_json::{Value, json};
use tower_crawl::page::{DataError, parse_js};

use crate::{html, served};

#[test]
fn json_is_read_into_types_or_by_path() {
    let page = served("text/html", "\u{FEFF})]}',\n{\"items\": [{\"n\": 1}, {\"n\": 20}]}");
    assert_eq!(page.json::<HashMap<&str, Vec<HashMap<&str, u8>>>>().unwrap()["items"][1]["n"], 20);
    assert_eq!(page.json_path("$.items[?@.n > 5].n").unwrap(), [&json!(20)]);
    assert!(
        matches!(page.json_path("$.items[").unwrap_err(), DataError::Query(error) if error.offset() >= 7)
    );
    assert!(page.json::<Vec<u8>>().unwrap_err().to_string().contains("expected a sequence"));
    assert!(html("<h1>502</h1>").json::<Value>().unwrap_err().to_string().contains("HTML"));
}

fn json_ld(block: &str) -> Value {
    html(&format!("<script type='Application/LD+JSON; charset=utf-8'>{block}</script>")).json_ld().into()
}

#[test]
fn json_ld_graphs_are_flattened() {
    let block =
        r#"[{"@context": "https://schema.org", "@graph": [{"@type": "A"}, {"@type": "B"}]}, {"@type": "C"}]"#;
    let context = "https://schema.org";
    assert_eq!(
        json_ld(block),
        json!([{"@context": context, "@type": "A"}, {"@context": context, "@type": "B"}, {"@type": "C"}])
    );
    let page = html(
        r#"<script type=application/ld+json>{"main": {"@type": ["Thing", "http://schema.org/Product"], "n": 1}}</script>"#,
    );
    assert_eq!(page.json_ld_of("Product")[0]["n"], 1);
    assert!(page.json_ld_of("duct").is_empty());
}

#[test]
fn sloppy_json_ld_is_forgiven() {
    for (block, expected) in [
        ("//<![CDATA[\n{\"a\": 1,}\n//]]>", json!([{"a": 1}])),
        ("<!-- {\"a\": [1,,2,], /* c */ \"b\": 'x'}; -->", json!([{"a": [1, 2], "b": "x"}])),
        ("{\"a\": \"one\ntwo\t\\'s\"}", json!([{"a": "one\ntwo\t's"}])),
        (
            r#"{"a": "a 12" "deep" pan", "b": "say "hi", then go"}"#,
            json!([{"a": "a 12\" \"deep\" pan", "b": "say \"hi\", then go"}]),
        ),
        ("{\"a\": \"x\"\n \"b\": , \"c\": 2}", json!([{"a": "x", "b": null, "c": 2}])),
        (r#"{"a": 1}{"a": 2},{"a": "#, json!([{"a": 1}, {"a": 2}])),
        ("", json!([])),
    ] {
        assert_eq!(json_ld(block), expected, "{block}");
    }
}

#[test]
fn javascript_literals_are_read() {
    for (script, expected) in [
        (
            "[1e3, -.5, +2, 0xFe, 1_000, -7, 18446744073709551615, 1e-2]",
            json!([1000.0, -0.5, 2, 254, 1000, -7, u64::MAX, 0.01]),
        ),
        (
            r#"['\x41\u00e9\u{1F600}\uD83D\uDE00\/', "a" + 'b', `c`, `${d}`]"#,
            json!(["Aé😀😀/", "ab", "c", null]),
        ),
        (
            "[!0, !1, undefined, void 0, NaN, , 1 + 2, a.b, 'c'.length, 4/2]",
            json!([true, false, null, null, null, null, null, null, null, null]),
        ),
        (
            "{1: 2, $a: /[/}]\\/,/g, m() { return /}/ }, ...rest, short, [k]: 1, z: f(1, '}'), // c\n}",
            json!({"1": 2, "$a": null, "z": null}),
        ),
        (r#"JSON.parse("{\"a\":[1]}")"#, json!({"a": [1]})),
    ] {
        assert_eq!(parse_js(script).unwrap(), expected, "{script}");
    }
    assert!(matches!(parse_js("{a: [1}"), Err(DataError::Literal { offset: 6, .. })));
    assert!(parse_js("run()").is_err());
}

#[test]
fn script_data_is_found_by_name() {
    let page = html(
        "<script>if (state == 1) mystate = {no: 1}; var total = 2 * 3; state = load();</script>\
         <script>window['state'] = {a: 1}\ninit({\"sku\": 'x'}); list = list || [1]; broken = {a: 'b</script>\
         <script id=__NEXT_DATA__ type=application/json>{\"props\": {}}</script>",
    );
    for (name, expected) in [
        ("state", json!({"a": 1})),
        ("init", json!({"sku": "x"})),
        ("sku", json!("x")),
        ("list", json!([1])),
        ("__NEXT_DATA__", json!({"props": {}})),
    ] {
        assert_eq!(page.script_data(name).unwrap(), expected, "{name}");
    }
    assert_eq!(page.script_data("total"), Err(DataError::NotFound("total".into())));
    assert!(matches!(page.script_data("broken"), Err(DataError::Literal { .. })));
}

#[test]
fn microdata_nests_and_follows_references() {
    let page = html(
        "<div itemscope itemtype=https://schema.org/Product itemid=#p itemref=far><h1 itemprop='name title'> Oak\n desk</h1>\
         <img itemprop=image src=a.jpg><a itemprop=image href=/b.jpg></a><time itemprop=made datetime=2020>then</time>\
         <p itemprop=offers itemscope><span itemprop=price content=9.50>€9,50</span></p></div><meta id=far itemprop=sku content=7>",
    );
    let expected = json!({
        "@type": "https://schema.org/Product", "@id": "https://site.example/dir/page.html#p",
        "name": "Oak desk", "title": "Oak desk", "made": "2020", "offers": {"price": "9.50"}, "sku": "7",
        "image": ["https://site.example/dir/a.jpg", "https://site.example/b.jpg"],
    });
    assert_eq!(page.microdata_of("Product"), page.microdata());
    assert_eq!(page.microdata(), [expected]);
}

#[test]
fn open_graph_keeps_repeats() {
    let page = html(
        "<meta property=og:image content=1><meta name=OG:Image content=2><meta name=description content=d>",
    );
    assert_eq!(page.open_graph().all("og:image").collect::<Vec<_>>(), ["1", "2"]);
    assert_eq!(page.open_graph().iter().last(), Some(("og:image", "2")));
    assert_eq!(page.open_graph().get("description"), None);
}
