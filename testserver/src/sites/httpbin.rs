//! httpbin's routes.

mod echo;
mod payloads;
mod state;

use std::{str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use self::echo::{header, with_body};
use super::{escape, not_found};
use crate::{Coding, Reply, Request, Respond};

/// The longest `/delay`. A longer one is cut to this, as in httpbin.
const MAX_DELAY: f64 = 10.0;
const READ: &str = "GET, HEAD, OPTIONS";
const ANY: &str = "GET, HEAD, POST, PUT, DELETE, PATCH, TRACE, OPTIONS";

/// Answers as [httpbin](https://github.com/psf/httpbin) does.
///
/// | Kind | Routes |
/// | --- | --- |
/// | Echo | `/get`, `/post`, `/put`, `/patch`, `/delete`, `/anything`, `/headers`, `/ip`, `/user-agent` |
/// | Status and headers | `/status/CODES`, `/response-headers` |
/// | Redirects | `/redirect/N`, `/relative-redirect/N`, `/absolute-redirect/N`, `/redirect-to` |
/// | Time and data | `/delay/S`, `/drip`, `/bytes/N`, `/stream-bytes/N`, `/stream/N`, `/range/N`, `/base64/TEXT`, `/uuid`, `/links/N` |
/// | Codings | `/gzip`, `/deflate`, `/brotli` |
/// | Passwords | `/basic-auth/USER/PASSWORD`, `/hidden-basic-auth/USER/PASSWORD`, `/bearer` |
/// | Cookies | `/cookies`, `/cookies/set`, `/cookies/set/NAME/VALUE`, `/cookies/delete` |
/// | Caching | `/cache`, `/cache/S`, `/etag/TAG` |
/// | Crawling | `/robots.txt`, `/deny` |
///
/// Where httpbin answers a bad parameter with a 500, this gives a 400 that names it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Httpbin;

/// A reply, or what is wrong with the request.
type Answer = Result<Reply, String>;

impl Respond for Httpbin {
    fn respond(&self, request: &Request, _: usize) -> Reply {
        let path = percent_decode_str(request.path()).decode_utf8_lossy();
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let allowed = match segments[..] {
            ["post"] => "POST, OPTIONS",
            ["put"] => "PUT, OPTIONS",
            ["patch"] => "PATCH, OPTIONS",
            ["delete"] => "DELETE, OPTIONS",
            ["response-headers"] => "GET, HEAD, POST, OPTIONS",
            ["anything", ..] | ["redirect-to"] | ["status" | "delay", _] => ANY,
            _ => READ,
        };
        let reply = match route(request, &segments) {
            None => not_found(),
            Some(_) if request.method() == "OPTIONS" => page(200, "").header("Allow", allowed),
            Some(_) if !allowed.split(", ").any(|method| method == request.method()) => {
                page(405, "Method not allowed\n").header("Allow", allowed)
            }
            Some(answer) => answer.unwrap_or_else(|problem| Reply::text(problem + "\n").with_status(400)),
        };
        allow_any_origin(request, reply)
    }
}

/// `None` if there is no such route.
fn route(request: &Request, segments: &[&str]) -> Option<Answer> {
    let count = |text: &str| text.parse::<u64>().ok();
    let coded = |flag: &str, coding| {
        let mut fields = json!({ "headers": echo::headers(request), "origin": echo::origin(request) });
        fields["method"] = request.method().into();
        fields[flag] = true.into();
        pretty(&fields).compress(coding)
    };
    Some(Ok(match *segments {
        [""] => page(
            200,
            "<!doctype html><title>httpbin</title><p>httpbin's routes: try <a href=\"/get\">/get</a>.\n",
        ),
        ["get"] => get(request),
        ["post" | "put" | "patch" | "delete"] => pretty(&with_body(request)),
        ["anything", ..] => {
            let mut fields = with_body(request);
            fields["method"] = request.method().into();
            pretty(&fields)
        }
        ["headers"] => pretty(&json!({ "headers": echo::headers(request) })),
        ["ip"] => pretty(&json!({ "origin": echo::origin(request) })),
        ["user-agent"] => pretty(&json!({ "user-agent": header(request, "user-agent") })),
        ["gzip"] => coded("gzipped", Coding::Gzip),
        ["deflate"] => coded("deflated", Coding::Deflate),
        ["brotli"] => coded("brotli", Coding::Brotli),
        ["robots.txt"] => Reply::ok().content_type("text/plain").body("User-agent: *\nDisallow: /deny\n"),
        ["deny"] => Reply::ok().content_type("text/plain").body("robots.txt forbids this page.\n"),
        ["status", codes] => return Some(status(codes)),
        ["response-headers"] => return Some(response_headers(request)),
        ["delay", seconds] => return Some(delay(request, seconds)),
        ["redirect-to"] => return Some(redirect_to(request)),
        [kind @ ("redirect" | "relative-redirect" | "absolute-redirect"), hops] => {
            return Some(redirect_chain(request, kind, count(hops)?));
        }
        ["drip"] => return Some(payloads::drip(request)),
        ["bytes", size] => return Some(payloads::bytes(request, count(size)?)),
        ["stream-bytes", size] => return Some(payloads::stream_bytes(request, count(size)?)),
        ["range", size] => return Some(payloads::range(request, count(size)?)),
        ["stream", lines] => payloads::stream(request, count(lines)?),
        ["base64", text] => payloads::base64(text),
        ["uuid"] => pretty(&json!({ "uuid": payloads::uuid() })),
        ["links", links] => redirect(&format!("/links/{}/0", count(links)?)),
        ["links", links, this] => payloads::links(count(links)?, count(this)?),
        ["basic-auth", user, password] => state::basic_auth(request, user, password, 401),
        ["hidden-basic-auth", user, password] => state::basic_auth(request, user, password, 404),
        ["bearer"] => state::bearer(request),
        ["cookies"] => state::cookies(request),
        ["cookies", "set"] => return Some(state::set_cookies(request, request.query_pairs())),
        ["cookies", "set", name, value] => {
            return Some(state::set_cookies(request, [(name.into(), value.into())]));
        }
        ["cookies", "delete"] => return Some(state::delete_cookies(request)),
        ["cache"] => state::cache(request),
        ["cache", seconds] => {
            get(request).header("Cache-Control", format!("public, max-age={}", count(seconds)?))
        }
        ["etag", tag] => return Some(state::etag(request, tag)),
        _ => return None,
    }))
}

fn allow_any_origin(request: &Request, mut reply: Reply) -> Reply {
    let mut set = |name: &str, value: &[u8]| {
        reply.headers.retain(|(found, _)| !found.eq_ignore_ascii_case(name.as_bytes()));
        reply.headers.push((name.to_owned().into(), value.to_vec().into()));
    };
    set("Access-Control-Allow-Origin", request.header_values("origin").next().unwrap_or(b"*"));
    set("Access-Control-Allow-Credentials", b"true");
    set("Date", httpdate::fmt_http_date(std::time::SystemTime::now()).as_bytes());
    if request.method() == "OPTIONS" {
        set("Access-Control-Allow-Methods", b"GET, POST, PUT, DELETE, PATCH, OPTIONS");
        set("Access-Control-Max-Age", b"3600");
        if let Some(asked) = request.header_values("access-control-request-headers").next() {
            set("Access-Control-Allow-Headers", asked);
        }
    }
    reply
}

fn get(request: &Request) -> Reply {
    pretty(&echo::basics(request))
}

fn pretty(fields: &Value) -> Reply {
    Reply::json(format!("{}\n", echo::ascii(&format!("{fields:#}"))))
}

fn page(status: u16, body: &str) -> Reply {
    Reply::html(body).with_status(status)
}

fn redirect(location: &str) -> Reply {
    page(
        302,
        &format!("<!doctype html><title>Redirecting</title><a href=\"{0}\">{0}</a>\n", escape(location)),
    )
    .header("Location", location)
}

/// Adds a header made of text from the URL, which must not be able to end the line.
fn with_header(reply: Reply, name: &str, value: &str) -> Answer {
    http::HeaderName::try_from(name).map_err(|_| format!("{name:?} cannot be a header's name"))?;
    http::HeaderValue::try_from(value).map_err(|_| format!("{value:?} cannot be a header's value"))?;
    Ok(reply.header(name, value))
}

/// A query parameter, under a name in any letter case.
fn param<T: FromStr>(request: &Request, name: &str) -> Result<Option<T>, String> {
    let found = request.query_pairs().find(|(found, _)| found.eq_ignore_ascii_case(name));
    found.map(|(_, text)| text.parse().map_err(|_| format!("{text:?} is not valid for {name}"))).transpose()
}

fn seconds(name: &str, value: f64, most: f64) -> Result<Duration, String> {
    let duration = Duration::try_from_secs_f64(value).ok().filter(|_| value <= most);
    duration.ok_or_else(|| format!("{name} must be between 0 and {most} seconds"))
}

fn valid_status(code: u16) -> Result<u16, String> {
    (100..1000).contains(&code).then_some(code).ok_or_else(|| "Invalid status code".to_owned())
}

fn delay(request: &Request, text: &str) -> Answer {
    let wanted: f64 = text.parse().map_err(|_| format!("{text:?} is not a number of seconds"))?;
    let mut fields = with_body(request);
    fields.as_object_mut().map(|fields| fields.remove("json"));
    Ok(pretty(&fields).delay(seconds(
        "the delay",
        if wanted > MAX_DELAY { MAX_DELAY } else { wanted },
        MAX_DELAY,
    )?))
}

/// One of `200,404` at random, or of `200:9,500:1` by weight.
fn status(codes: &str) -> Answer {
    let choices = codes.split(',').map(|choice| {
        let (code, weight) = choice.split_once(':').unwrap_or((choice, "1"));
        Some((valid_status(code.trim().parse().ok()?).ok()?, weight.parse::<f64>().ok()?))
    });
    let Some(choices) = choices.collect::<Option<Vec<_>>>() else {
        return Ok(Reply::text("Invalid status code").with_status(400));
    };
    let mut roll = fastrand::f64() * choices.iter().map(|(_, weight)| weight).sum::<f64>();
    let chosen = choices.iter().find(|(_, weight)| {
        roll -= weight;
        roll < 0.0
    });
    Ok(status_reply(chosen.ok_or("the weights must add up to more than 0")?.0))
}

fn status_reply(code: u16) -> Reply {
    let reply = Reply::status(code);
    match code {
        301..=303 | 305 | 307 => reply.header("Location", "/redirect/1"),
        304 => reply,
        401 => reply.header("WWW-Authenticate", "Basic realm=\"Fake Realm\""),
        402 => reply.body("Payment required\n"),
        406 => reply.content_type("application/json").body(
            json!({
                "message": "Client did not request a supported media type.",
                "accept": ["image/webp", "image/svg+xml", "image/jpeg", "image/png", "image/*"],
            })
            .to_string(),
        ),
        407 => reply.header("Proxy-Authenticate", "Basic realm=\"Fake Realm\""),
        418 => reply.header("x-more-info", "http://tools.ietf.org/html/rfc2324").body("I'm a teapot\n"),
        _ => page(code, ""),
    }
}

/// The body lists the headers, its own length among them.
fn response_headers(request: &Request) -> Answer {
    let mut length = 0;
    let reply = loop {
        let own = [
            ("Content-Type".into(), "application/json".into()),
            ("Content-Length".into(), length.to_string().into()),
        ];
        let reply = pretty(&echo::group(own.into_iter().chain(request.query_pairs())));
        if std::mem::replace(&mut length, reply.body.len()) == length {
            break reply;
        }
    };
    request.query_pairs().try_fold(reply, |reply, (name, value)| with_header(reply, &name, &value))
}

fn redirect_to(request: &Request) -> Answer {
    let url: String = param(request, "url")?.ok_or("the parameter url is missing")?;
    let status = param(request, "status_code")?.filter(|status| (300..400).contains(status)).unwrap_or(302);
    const UNSAFE: &percent_encoding::AsciiSet =
        &percent_encoding::CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
    Ok(page(status, "").header("Location", percent_encoding::utf8_percent_encode(&url, UNSAFE).to_string()))
}

fn redirect_chain(request: &Request, kind: &str, hops: u64) -> Answer {
    let asked = request.param("absolute").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let (base, next) = match kind == "absolute-redirect" || kind == "redirect" && asked {
        true => (format!("{}://{}", request.scheme(), request.authority()), "absolute"),
        false => (String::new(), "relative"),
    };
    match hops {
        0 => Err("the number of redirects must be at least 1".to_owned()),
        1 => Ok(redirect(&format!("{base}/get"))),
        _ => Ok(redirect(&format!("{base}/{next}-redirect/{}", hops - 1))),
    }
}
