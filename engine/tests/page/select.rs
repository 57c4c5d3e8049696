use tower_crawl::page::{Bindings, Form, Links, Node, Page, Query, Selection, Sitemap, find_all};

use crate::{html, served, url};

const SHOP: &str = "<h1>Oak <b>desk</b>\n </h1><ul class='tags big'><li>a<li id=two>b &amp; c<li><a href=/d>d</a></ul>\
    <dl><dt>Price<dd>€12.50<dt>SKU<dd>7</dl><table><tr><td>cell</table><svg viewBox='0 1'><clipPath/></svg>";

fn css(page: &Page, selector: &str) -> Vec<String> {
    page.css(selector).unwrap().all()
}

fn xpath(page: &Page, expression: &str) -> Vec<String> {
    page.xpath(expression).unwrap().all()
}

#[test]
fn pages_and_selections_cross_threads() {
    fn shared<T: Send + Sync + Clone>() {}
    fn sent<T: Send>() {}
    shared::<(Page, Query, Selection<'_>, Node<'_>, Links<'_>, Form<'_>)>();
    sent::<(Sitemap<'_>, <Selection<'_> as IntoIterator>::IntoIter)>();
}

#[test]
fn css_and_xpath_chain() {
    let page = html(SHOP);
    assert_eq!(css(&page, "h1::text"), ["Oak ", "\n "]);
    assert_eq!(css(&page, "h1 ::text"), ["Oak ", "desk", "\n "]);
    assert_eq!(
        css(&page, "ul.tags > li:nth-child(n+2)"),
        ["<li id=\"two\">b &amp; c</li>", "<li><a href=\"/d\">d</a></li>"]
    );
    assert_eq!(css(&page, "table > tbody td::text"), ["cell"]);
    assert_eq!(css(&page, "svg[viewbox]"), ["<svg viewBox=\"0 1\"><clipPath></clipPath></svg>"]);
    assert_eq!(xpath(&page, "//dt[.='Price']/following-sibling::dd[1]/text()"), ["€12.50"]);
    assert_eq!(xpath(&page, "count(id('two x') | //dd)"), ["3.0"]);
    let items = page.css("li").unwrap();
    assert_eq!(items.xpath("a").unwrap().css("::attr(href)").unwrap().get().unwrap(), "/d");
    assert_eq!((items.len(), items.texts()), (3, ["a", "b & c", "d"].map(String::from).into()));
    assert_eq!(page.css("h1").unwrap().text().unwrap(), "Oak desk");
    assert_eq!(page.css("ul").unwrap().attr("CLASS").unwrap(), "tags big");
    assert!(page.css("ol").unwrap().is_empty());
}

#[test]
fn outer_html_parses_back_to_the_same_tree() {
    let source = "<html><head><script>a<b&&c</script></head><body><p title=\"&quot;&lt;\">&lt;&amp;<br><!--c--></p></body></html>";
    assert_eq!(html(source).root().get(), source);
}

#[test]
fn regular_expressions_extract_as_in_parsel() {
    let page = html(SHOP);
    let values = page.css("dd::text").unwrap();
    assert_eq!(values.re(r"\d+").unwrap(), ["12", "50", "7"]);
    assert_eq!(values.re(r"(\d+)(?:\.(\d+))?").unwrap(), ["12", "50", "7", ""]);
    assert_eq!(values.re(r"(€)?(?P<extract>\d+)").unwrap(), ["12", "7"]);
    assert_eq!(values.re_first(r"^\d").unwrap().unwrap(), "7");
    assert_eq!(find_all(r"(\d)x", "1x 2y 3x").unwrap(), ["1", "3"]);
    assert_eq!(values.re("a(?=b)").unwrap_err().offset(), 1);
}

#[test]
fn variables_are_values_and_never_code() {
    let page = html(SHOP);
    let find = |bindings: Bindings| page.select(&Query::xpath_with("//li[$x]", &bindings).unwrap()).texts();
    assert_eq!(find(Bindings::new().var("x", 2)), ["b & c"]);
    assert_eq!(find(Bindings::new().var("x", false)), [""; 0]);
    let quoted = Query::xpath_with("//li[@id = $id]", &Bindings::new().var("id", "' or '1")).unwrap();
    assert!(page.select(&quoted).is_empty());
    assert_eq!(Query::xpath_with("re:test(., $p)", &Bindings::new().var("p", "(")).unwrap_err().offset(), 11);
}

#[test]
fn errors_point_at_the_place() {
    for (selector, offset, message) in [
        ("", 0, "expected a selector"),
        ("div >> p", 5, "expected a selector"),
        ("a[href", 6, "expected `]`"),
        ("a[x=1]", 4, "in quotes"),
        ("p:frist-child", 2, "unknown pseudo-class"),
        ("p:text", 2, "two colons"),
        ("p::before", 3, "`::text`"),
        ("p::text a", 8, "expected `,`"),
        ("li:nth-child(x)", 13, "odd"),
        ("é, .", 5, "class name"),
        ("//div", 0, "expected a selector"),
    ] {
        let error = Query::css(selector).unwrap_err();
        assert!(error.offset() == offset && error.message().contains(message), "{error}");
    }
    for (expression, offset, message) in [
        ("//a[@b='c]", 7, "never closed"),
        ("//a[", 4, "expected an expression"),
        ("//a/", 4, "expected a step"),
        ("//a b", 4, "an operator"),
        ("folowing::a", 0, "unknown axis"),
        ("//a[lower-case(.)]", 4, "unknown function"),
        ("//a/string()", 4, "cannot be a step"),
        ("contains(.)", 0, "takes 2"),
        ("count(1)", 6, "nodes"),
        ("//a[$b]", 4, "no value"),
        ("re:test(., '[')", 11, "unclosed"),
    ] {
        let error = Query::xpath(expression).unwrap_err();
        assert!(error.offset() == offset && error.message().contains(message), "{error}");
    }
    assert_eq!(
        Query::css("é > > b").unwrap_err().to_string(),
        "invalid CSS selector at character 5: expected a selector\n    é > > b\n        ^"
    );
}

#[test]
fn xml_keeps_case_and_namespaces() {
    let xml = "\n<?xml version='1.0'?><feed xmlns='urn:a' xmlns:g='urn:g'><Item g:id='1' id='2'>\
        <g:price>1<![CDATA[<2]]>&amp;&#51;</g:price><link xmlns=''>l</link></Item></feed>";
    let mut page = served("application/atom+xml", xml);
    let bound = Bindings::new().namespace("a", "urn:a").namespace("p", "urn:g");
    assert_eq!(page.select(&Query::xpath_with("a:Item/@p:id", &bound).unwrap()).all(), ["1"]);
    assert_eq!(page.select(&Query::css_with("a|Item > p|price::text", &bound).unwrap()).all(), ["1<2&3"]);
    assert_eq!(
        xpath(&page, "//g:price"),
        ["<g:price xmlns:g=\"urn:g\" xmlns=\"urn:a\">1&lt;2&amp;3</g:price>"]
    );
    assert_eq!(xpath(&page, "//Item | //link/text()"), ["l"]);
    page.remove_namespaces();
    assert_eq!(css(&page.clone(), "Item price, item"), ["<price>1&lt;2&amp;3</price>"]);
}

#[test]
fn broken_xml_gives_what_can_be_read_and_no_entities() {
    let xml = "<!DOCTYPE a [<!ENTITY e SYSTEM 'file:///nowhere'><!ENTITY f '&e;&e;'>]><a><b>x & y&f;</c><d></b><b>z";
    assert_eq!(xpath(&Page::from_xml(url(), xml), "/a/b/text()"), ["x & y&f;", "z"]);
    assert!(xpath(&Page::from_xml(url(), ""), "//*").is_empty());
}

#[test]
fn a_saved_page_is_read() {
    let page = Page::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
    assert!(page.text().contains("[package]") && page.url().scheme() == "file");
    assert_eq!(page.with_url(url()).join("x").unwrap().as_str(), "https://site.example/dir/x");
    let moved = html("").with_url("https://token@site.example/a#top".parse().unwrap());
    assert!(moved.url().fragment().is_none() && !format!("{moved:?}").contains("token"));
    assert!(Page::from_file("no/such.html").unwrap_err().to_string().contains("no/such.html"));
}
