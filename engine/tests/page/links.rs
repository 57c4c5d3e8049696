use tower_crawl::page::{Links, Page};

use crate::{cases, html, served, soup, test_set};

fn hrefs(links: Links<'_>) -> Vec<String> {
    links.map(|link| link.href().to_owned()).collect()
}

fn assert_tokens_agree_with_tree(source: &str) {
    let describe = |page: &Page| {
        let links: Vec<_> =
            page.links().map(|link| (link.href().to_owned(), link.nofollow(), link.text())).collect();
        (links, page.base_url().clone())
    };
    let (scanned, parsed) = (html(source), html(source));
    let mut selected = parsed.css("a::attr(href), area::attr(href)").unwrap().all();
    assert_eq!(describe(&scanned), describe(&parsed), "{source:?}");
    let mut found = hrefs(scanned.links());
    for list in [&mut selected, &mut found] {
        list.iter_mut().for_each(|href| *href = href.trim_ascii().into());
        list.sort();
        list.dedup();
    }
    assert_eq!(found, selected, "{source:?}");
}

#[test]
fn links_from_tokens_equal_links_from_the_tree() {
    (0..cases(4000)).for_each(|seed| assert_tokens_agree_with_tree(&soup::document(seed)));
    for trap in [
        "<svg><title/></svg>",
        "<svg><style/>",
        "<svg><![CDATA[>",
        "<noframes>",
        "<frameset>",
        "<template><col>",
    ] {
        assert_tokens_agree_with_tree(&format!("{trap}<a href=1>]]></noframes><a href=2>"));
    }
}

#[test]
#[ignore = "needs $SHARED"]
fn links_of_real_pages_equal_links_from_the_tree() {
    for file in test_set("pages", |name| name.ends_with(".html")) {
        assert_tokens_agree_with_tree(&std::fs::read_to_string(file).unwrap());
    }
}

#[test]
fn only_real_links_are_found() {
    let page = html(
        "<script>'<a href=script>'</script><!-- <a href=comment> --><a name=top></a><textarea><a href=text></textarea>\
         <A HREF=' /a?b=1&amp;c=2&copy=3\n' href=second>x</A><map><area href=map></map><noscript><a href=''></a></noscript>",
    );
    assert_eq!(hrefs(page.links()), ["/a?b=1&c=2&copy=3", "map", ""]);
    assert_eq!(served("application/json", r#""<a href=x>""#).links().len(), 0);
}

#[test]
fn a_link_has_text_and_nofollow() {
    let page = html(
        "<a href=1 rel='ugc NoFollow'>a <b>&amp;</b> b</a>c<table><td><a href=2 rel=nofollowing>d<td>e</table>",
    );
    let links: Vec<_> = page.links().map(|link| (link.text(), link.nofollow())).collect();
    assert_eq!(links, [("a & b".into(), true), ("d".into(), false)]);
}

#[test]
fn links_resolve_against_the_first_base() {
    let first = |page: Page| page.links().next().unwrap().url().unwrap().to_string();
    assert_eq!(first(html("<a href=a/b>")), "https://site.example/dir/a/b");
    assert_eq!(
        first(html("<a href=a/b></a><base target=_top><base href=/x/><base href=/y/>")),
        "https://site.example/x/a/b"
    );
    assert_eq!(first(html("<base href='http://['><a href=a>")), "https://site.example/dir/a");
    assert_eq!(
        first(served("text/html; charset=latin1", b"<a href=\xE9?\xE9>")),
        "https://site.example/dir/%C3%A9?%E9"
    );
}

#[test]
fn a_region_gives_each_of_its_links_once() {
    let page =
        html("<a href=0></a><div><a href=1><p>x</a><div><a href=2></a></div></div><a class=next href=3></a>");
    assert_eq!(hrefs(page.css("div, .next").unwrap().links()), ["1", "2", "3"]);
}
