use tower_crawl::page::{Markup, Page};

use crate::{served, test_set};

#[test]
fn mark_beats_header_beats_document_beats_bytes() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("text/html; charset=gbk", b"\xEF\xBB\xBFcaf\xC3\xA9", "café"),
        ("text/html; charset=utf-8", b"\xFF\xFEc\0a\0f\0\xE9\0", "café"),
        ("text/html; charset=utf-8", b"<meta charset=gbk>caf\xC3\xA9", "<meta charset=gbk>café"),
        ("text/plain;CHARSET=\"Shift_JIS\"", b"\x93\xFA", "日"),
        ("text/html", b"<meta charset=gbk>\xD6\xD0", "<meta charset=gbk>中"),
        ("text/html; charset=nonsense", b"<meta charset=gbk>\xD6\xD0", "<meta charset=gbk>中"),
        ("text/html", b"<meta charset=utf-16>\xC3\xA9", "<meta charset=utf-16>é"),
        (
            "text/xml",
            b"\n<?xml version='1.0' encoding='cp1251'?>\xCF",
            "\n<?xml version='1.0' encoding='cp1251'?>П",
        ),
        ("application/json", b"\"<meta charset=gbk>\xC3\xA9\"", "\"<meta charset=gbk>é\""),
        ("text/html; charset=iso-8859-1", b"\x805", "€5"),
        ("text/html", b"caf\xE9", "café"),
        ("text/html; charset=utf-8", b"a\xFFb", "a\u{FFFD}b"),
    ];
    for (content_type, body, text) in cases {
        assert_eq!(served(content_type, body).text(), *text, "{content_type}");
    }
}

#[test]
fn utf8_and_ascii_are_not_copied() {
    for page in [served("text/html", "<p>é"), served("text/html; charset=latin1", "<p>e")] {
        assert_eq!(page.text().as_ptr(), page.body().as_ptr());
    }
}

#[test]
fn markup_is_named_or_sniffed() {
    let kind = |page: Page| (page.is_html(), page.is_xml());
    assert_eq!(kind(served("TEXT/HTML;charset=utf-8", "")), (true, false));
    assert_eq!(kind(served("application/xhtml+xml", "<?xml?>")), (true, false));
    assert_eq!(kind(served("application/rss+xml", "")), (false, true));
    assert_eq!(kind(served("", "\u{FEFF}\n<p>")), (true, false));
    assert_eq!(kind(served("application/octet-stream", "<?xml version='1.0'?><a/>")), (false, true));
    assert_eq!(kind(served("", "{\"a\": \"<html>\"}")), (false, false));
    assert_eq!(kind(served("text/plain", "<html>")), (false, false));
    assert_eq!(kind(served("text/plain", "<a/>").with_markup(Markup::Xml)), (false, true));
}

#[test]
#[ignore = "needs $SHARED"]
fn html5lib_declarations_are_found() {
    let (mut total, mut wrong) = (0, Vec::new());
    let cases = regex::bytes::Regex::new(r"(?s-u)#data\n(.*?)\n#encoding\n(\S+)").unwrap();
    for file in test_set("charset", |name| name.ends_with(".dat")) {
        for (_, [document, label]) in
            cases.captures_iter(&std::fs::read(file).unwrap()).map(|case| case.extract())
        {
            // The last byte keeps a page that declares nothing from being valid UTF-8.
            let found = served("text/html", [document, b"\xFF"].concat()).encoding();
            total += 1;
            if Some(found) != encoding_rs::Encoding::for_label(label) {
                wrong.push((
                    found.name(),
                    String::from_utf8_lossy(document).chars().take(300).collect::<String>(),
                ));
            }
        }
    }
    assert_eq!((total, wrong), (82, Vec::new()));
}
