use tower_crawl::page::MetaRefresh;

use crate::served;

fn find(content_type: &str, body: &str) -> Option<(u64, String)> {
    let page = served(content_type, body);
    let refresh = MetaRefresh::find(page.url(), page.headers(), page.body())?;
    Some((refresh.delay.as_secs(), refresh.url[url::Position::BeforePath..].into()))
}

fn meta(content: &str) -> String {
    format!("<META content=\"{content}\" HTTP-EQUIV = 'Refresh'>")
}

#[test]
fn browser_syntax_is_read() {
    for (content, delay, target) in [
        ("45; url=/moved", 45, "/moved"),
        ("0;URL='/upper' junk", 0, "/upper"),
        (" 1.9 , url = next?a=1&amp;b=2 ", 1, "/dir/next?a=1&b=2"),
        (".5 /bare", 0, "/bare"),
        ("99999999999;urlish", u32::MAX.into(), "/dir/urlish"),
    ] {
        assert_eq!(find("text/html", &meta(content)), Some((delay, target.into())), "{content}");
    }
    let based = format!("<base href=/sub/>{}{}{}", meta("soon"), meta("0; url=é"), "é".repeat(20_000));
    assert_eq!(find("text/html", &based), Some((0, "/sub/%C3%A9".into())));
}

#[test]
fn what_a_browser_would_not_follow_is_ignored() {
    let away = meta("0; url=/x");
    for body in [
        format!("<noscript>{away}</noscript>"),
        format!("<head><noscript><img src=pixel>{away}</noscript>"),
        format!("<!-- {away} -->"),
        format!("<script>'{away}'</script>"),
        meta("30"),
        meta("30; url=page.html#top"),
        meta("0; url=file:///etc/hosts"),
        meta("-1; url=/x"),
    ] {
        assert_eq!(find("text/html", &body), None, "{body}");
    }
    assert_eq!(find("text/plain", &away), None);
}
