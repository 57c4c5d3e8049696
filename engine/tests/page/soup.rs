//! Seeded HTML, from well nested to shredded.

use fastrand::Rng;

const COMMON: &str = "div p span a b i li ul h1 h2 dl dt dd em form button pre section x-y table svg select";
const RARE: &str = "html head body title base meta link style script noscript template textarea xmp iframe \
    noembed noframes plaintext frameset frame caption colgroup col tbody thead tfoot tr td th option optgroup \
    input hr br img image area font nobr object marquee math mi annotation-xml foreignObject desc path ruby \
    rt rp rb listing ol address dialog search blockquote figcaption DIV linearGradient keygen param label";
const ATTRIBUTES: &[&str] = &[
    " href=/a",
    " href=\"b?c&amp;d&copy=1\"",
    " HREF='e>f'",
    " class=\"c d\"",
    " id=i",
    " id=j",
    " type=hidden",
    " color=red",
    " encoding=text/html",
    " viewbox=1",
    " x",
    " x = \"\r\n\"",
    "/y=z/",
    " =w",
    " a=b=\"c",
    " \"q\"=''r",
    " rel=nofollow",
    " t=\"<a href=u>\"",
    "\n",
    " \x01k=\x02",
    " é=\"ü\"",
    " xlink:href=v",
    " data-a-rather-long-name=\"with a long value, too\"",
];
const TEXTS: &[&str] =
    &["t", "some words", " ", "\n", "\r\n", "\r", " u ", "é", "&amp;", "&nbsp;x", "<!--c-->"];
const SHREDS: &[&str] = &[
    "<",
    ">",
    "</",
    "/>",
    "<!",
    "<!-",
    "<!--",
    "-->",
    "--!>",
    "-",
    "<?p?>",
    "</>",
    "</ x>",
    "<![CDATA[",
    "]]>",
    "\"",
    "'",
    "=",
    "&",
    "&#",
    "&#10;",
    "&#32;",
    "&#x80;",
    "&#0;",
    "&#xD800",
    "&#99999999999;",
    "&notit;",
    "&not",
    "&NewLine;",
    "&acE;",
    "\0",
    "\x0C",
    "<script>",
    "</script>",
    "</script ",
    "<a",
    "<p\x01>",
    "<p\0>",
    "<!DOCTYPE html>",
];
const PROLOGUES: &[&str] = &[
    "",
    "<!DOCTYPE html>",
    "<!doctype html>\n<html lang=en>\n<head>\n<title>t</title>",
    "<!DOCTYPE HTML PUBLIC \"-//W3C//DTD HTML 4.01 Transitional//EN\"><body>",
    "<?xml version=\"1.0\"?><!DOCTYPE html SYSTEM \"about:legacy-compat\"><head></head> ",
    "<head><noscript>",
];

pub(crate) fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn word<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    pick(rng, &words.split(' ').collect::<Vec<_>>())
}

pub(crate) fn document(seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    // In a hundred choices, how many go wrong.
    let mess = [0, 2, 5, 10, 25, 60][rng.usize(..6)];
    let (mut out, mut open) = (pick(rng, PROLOGUES).to_owned(), Vec::new());
    for _ in 0..rng.usize(1..50) {
        if rng.u8(..100) < mess {
            match rng.u8(..6) {
                0 => out += pick(rng, SHREDS),
                1 => out += &format!("</{}>", word(rng, COMMON)),
                2 => out += &format!("</{}>", word(rng, RARE)),
                3 => _ = open.pop(),
                _ => open.push(start_tag(rng, RARE, &mut out)),
            }
            continue;
        }
        let children = match open.last().copied() {
            Some("table") => "tbody tr tr thead caption colgroup",
            Some("tbody" | "thead") => "tr",
            Some("tr") => "td th",
            Some("colgroup") => "col",
            Some("select" | "optgroup") => "option option optgroup",
            Some("svg" | "path") => "path title style a desc",
            Some("ruby") => "rt rp",
            _ => COMMON,
        };
        match rng.u8(..10) {
            0..4 => open.push(start_tag(rng, children, &mut out)),
            4..7 => out.extend(open.pop().map(|name| format!("</{name}>"))),
            _ if children == COMMON || rng.u8(..100) < mess => out += pick(rng, TEXTS),
            _ => out += " ",
        }
    }
    out + pick(rng, &["", "</body></html>\n", "</body><!--a--> </html><!--b--><p>c"])
}

fn start_tag<'a>(rng: &mut Rng, names: &'a str, out: &mut String) -> &'a str {
    let name = word(rng, names);
    out.extend(["<", name]);
    if name == "a" && rng.bool() {
        *out += &format!(" href={}", out.len());
    }
    while rng.u8(..3) == 0 {
        *out += pick(rng, ATTRIBUTES);
    }
    *out += if rng.u8(..12) == 0 { "/>" } else { ">" };
    name
}
