use std::io::{Read, Write};
use std::time::UNIX_EPOCH;

use tower_crawl::page::{Sitemap, SitemapError};

use crate::test_set;

const URLSET: &str = "<?xml version='1.0'?><!-- c --><urlset xmlns='urn:any' xmlns:i='urn:i'>\
    <url><i:image><i:loc>image</i:loc></i:image><loc>\n https://a.example/é?a=1&amp;b=2&c=3 </loc></url>\
    <url><loc/></url><url><loc><![CDATA[/b]]></loc><br></url></urlset>";
const URLS: [&str; 2] = ["https://a.example/é?a=1&b=2&c=3", "/b"];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn read(sitemap: Sitemap<'_>) -> (Vec<String>, Option<SitemapError>) {
    let mut error = None;
    (
        sitemap
            .filter_map(|entry| entry.map_err(|cause| error = Some(cause)).ok())
            .map(|entry| entry.loc)
            .collect(),
        error,
    )
}

fn urls(bytes: impl AsRef<[u8]>) -> Vec<String> {
    Sitemap::new(bytes.as_ref()).map(|entry| entry.unwrap().loc).collect()
}

#[test]
fn a_url_set_reads_the_same_however_it_is_saved() {
    let utf16: Vec<_> = format!("\u{FEFF}{URLSET}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 =
        encoding_rs::WINDOWS_1252.encode(&URLSET.replace("?>", " encoding='ISO-8859-1'?>")).0.into_owned();
    for bytes in [
        URLSET.into(),
        format!("\u{FEFF}\r\n\n{URLSET}").into_bytes(),
        format!("Warning: x in <b>y.php</b><br>\n{URLSET}<!-- cached -->").into_bytes(),
        gzip(&gzip(URLSET.as_bytes())),
        gzip(&utf16),
        latin1,
    ] {
        assert_eq!(urls(&bytes), URLS);
    }
}

#[test]
fn indexes_feeds_and_lists_are_read() {
    let index =
        "<s:sitemapindex xmlns:s='urn:s'><s:sitemap><s:loc>a.xml</s:loc></s:sitemap></s:sitemapindex>";
    assert!(Sitemap::new(index.as_bytes()).next().unwrap().unwrap().is_sitemap);
    let rss = "<rss><channel><link>home</link><image><url>http://logo</url></image><item><link>1</link></item>\
        <item><guid>http://2</guid></item><item><guid>urn:no</guid></item></channel></rss>";
    assert_eq!(urls(rss), ["1", "http://2"]);
    assert_eq!(
        urls("<feed><link href='home'/><entry><link rel='edit' href='no'/><link href='1'/></entry></feed>"),
        ["1"]
    );
    assert_eq!(
        urls("\u{FEFF}# list\r\n http://a \r\n\r\nHTTPS://b\rhttp://c"),
        ["http://a", "HTTPS://b", "http://c"]
    );
    let languages = "<urlset><url><x:link rel='alternate' href='de'/><loc>en</loc></url></urlset>";
    let entry = Sitemap::new(languages.as_bytes()).next().unwrap().unwrap();
    assert_eq!((&*entry.loc, entry.is_sitemap, entry.alternates), ("en", false, vec!["de".to_owned()]));
}

#[test]
fn dates_are_understood() {
    for (lastmod, seconds) in [
        ("1971", Some(31_536_000)),
        ("1970-02", Some(2_678_400)),
        ("1970-01-02", Some(86_400)),
        ("1970-01-01T02:00+01:00", Some(3600)),
        ("1970-01-01T00:00:05.5Z", Some(5)),
        ("1970-01-01 00:01:00", Some(60)),
        ("Thu, 01 Jan 1970 00:00:09 GMT", Some(9)),
        ("yesterday", None),
    ] {
        let xml = format!("<urlset><url><loc>a</loc><lastmod>{lastmod}</lastmod></url></urlset>");
        let modified = Sitemap::new(xml.as_bytes()).next().unwrap().unwrap().modified();
        assert_eq!(
            modified.map(|time| time.duration_since(UNIX_EPOCH).unwrap().as_secs()),
            seconds,
            "{lastmod}"
        );
    }
}

#[test]
fn trouble_is_named_after_the_entries_before_it() {
    let outcome = |bytes: &[u8]| read(Sitemap::new(bytes));
    assert!(matches!(outcome(b" \n").1, Some(SitemapError::Empty)));
    assert!(matches!(
        outcome(b"<!DOCTYPE html><html><p>404 <a href=x>").1,
        Some(SitemapError::NotASitemap(_))
    ));
    assert!(matches!(outcome(b"<html><script>a<b&&'c</script>").1, Some(SitemapError::NotASitemap(_))));
    assert!(matches!(outcome(b"Not found").1, Some(SitemapError::NotASitemap(_))));
    assert!(matches!(outcome(b"<urlset/>"), (found, None) if found.is_empty()));
    let cut = outcome(&URLSET.as_bytes()[..URLSET.len() - 35]);
    assert!(matches!(cut, (found, Some(SitemapError::Malformed(_))) if found == URLS[..1]));
    let packed = gzip(URLSET.as_bytes());
    assert!(
        matches!(outcome(&packed[..packed.len() - 4]), (found, Some(SitemapError::Io(_))) if found == URLS)
    );
}

#[test]
fn hostile_input_is_stopped() {
    let bomb = gzip(&"http://a\n".repeat(200_000).into_bytes());
    assert!(matches!(read(Sitemap::new(&*bomb).max_size(100_000)).1, Some(SitemapError::TooLarge(100_000))));
    let endless = b"<urlset><url><loc>".chain(std::io::repeat(b'a'));
    assert!(matches!(read(Sitemap::new(endless)).1, Some(SitemapError::Malformed(_))));
    let deep = format!("<urlset>{}", "<a>".repeat(100_000));
    assert!(matches!(read(Sitemap::new(deep.as_bytes())).1, Some(SitemapError::Malformed(_))));
    assert_eq!(urls("<!DOCTYPE x [<!ENTITY e 'e'>]><urlset><url><loc>/&e;</loc></url></urlset>"), ["/&e;"]);
}

#[test]
fn each_limit_holds_at_its_edge() {
    let outcome = |inside: String| {
        let (found, error) = read(Sitemap::new(format!("<urlset>{inside}</urlset>").as_bytes()));
        error.map_or(Ok(found.len()), |error| Err(error.to_string()))
    };
    let entry = |length| format!("<url><loc>{}</loc></url>", "a".repeat(length));
    assert_eq!([64 << 10, (64 << 10) + 1].map(entry).map(outcome), [Ok(1), Ok(0)]);
    let line = |length: usize| urls(format!("http://a\nhttp://{}", "a".repeat(length - 7))).len();
    assert_eq!([64 << 10, (64 << 10) + 1].map(line), [2, 1]);

    let [deepest, deeper] = [511, 512].map(|depth| outcome("<a>".repeat(depth) + &"</a>".repeat(depth)));
    assert!(deepest == Ok(0) && deeper.unwrap_err().contains("more than 512 deep"));
    // The length is checked after each block of 32 KiB.
    let [longest, longer] = [8 << 20, (8 << 20) + (33 << 10)].map(|length| outcome("a".repeat(length)));
    assert!(longest == Ok(0) && longer.unwrap_err().contains("over 8 MiB"));

    for given in [1000, 1001] {
        let xml = format!("<urlset><url><loc>a</loc>{}</url></urlset>", "<x:link href='b'/>".repeat(given));
        assert_eq!(Sitemap::new(xml.as_bytes()).next().unwrap().unwrap().alternates.len(), 1000);
    }

    let (packed, size) = (gzip(URLSET.as_bytes()), URLSET.len() as u64);
    assert!(read(Sitemap::new(&*packed).max_size(size)).1.is_none());
    let error = read(Sitemap::new(&*packed).max_size(size - 1)).1.unwrap();
    assert_eq!(error.to_string(), format!("the sitemap unpacks to more than {} bytes", size - 1));
    assert!(format!("{:?}", Sitemap::new(&*packed)).contains(&format!("max_size: {}", 256 << 20)));
}

#[test]
#[ignore = "needs $SHARED"]
fn every_sample_gives_its_urls() {
    let files = ["crawler-commons", "trafilatura"]
        .map(|set| test_set(&format!("sitemaps/{set}"), |name| name != "LICENSE"));
    let entries = regex::Regex::new(r"<(\w+:)?(url>\s*<|sitemap>|item>|entry>)").unwrap();
    for file in files.concat() {
        let (bytes, mut text) = (std::fs::read(&file).unwrap(), String::new());
        if flate2::read::GzDecoder::new(&*bytes).read_to_string(&mut text).is_err() {
            text = String::from_utf8_lossy(&bytes).into();
        }
        let found = urls(&bytes);
        let expected = if text.contains('<') {
            entries.find_iter(&text).count()
        } else {
            text.split_whitespace().count()
        };
        assert_eq!(found.len(), expected, "{}", file.display());
        assert!(found.iter().all(|url| text.contains(url.split('?').next().unwrap())), "{found:?}");
    }
}
