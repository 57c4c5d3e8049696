//! `Set-Cookie` and its dates, to RFC 6265 sections 5.1.1 and 5.2.

use time::{Date, Month};

/// A `Set-Cookie` header, before it is judged against its sender.
#[derive(Default)]
pub(super) struct SetCookie<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) domain: Option<String>,
    pub(super) path: Option<String>,
    /// Unix time.
    pub(super) expires: Option<i64>,
    pub(super) secure: bool,
}

fn split(pair: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = pair.iter().position(|byte| *byte == b'=')?;
    Some((pair[..at].trim_ascii(), pair[at + 1..].trim_ascii()))
}

pub(super) fn set_cookie(header: &[u8], now: i64) -> Option<SetCookie<'_>> {
    let mut parts = header.split(|byte| *byte == b';');
    let (name, value) = split(parts.next()?)?;
    let (mut cookie, mut max_age) = (SetCookie { name, value, ..SetCookie::default() }, None);
    for part in parts {
        let (attribute, value) = split(part).unwrap_or((part.trim_ascii(), b""));
        let value = String::from_utf8_lossy(value);
        match &attribute.to_ascii_lowercase()[..] {
            b"expires" => cookie.expires = unix_date(&value).or(cookie.expires),
            b"max-age" => max_age = seconds(&value).or(max_age),
            b"domain" if !value.is_empty() => cookie.domain = Some(value.into_owned()),
            b"path" => cookie.path = value.starts_with('/').then(|| value.into_owned()),
            b"secure" => cookie.secure = true,
            _ => {}
        }
    }
    cookie.expires = max_age.map(|age| now.saturating_add(age)).or(cookie.expires);
    Some(cookie)
}

fn seconds(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let valid = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    valid.then(|| if digits.len() < text.len() { -1 } else { digits.parse().unwrap_or(i64::MAX) })
}

/// Reads the date of an `Expires` attribute, in any of the forms that browsers accept.
fn unix_date(text: &str) -> Option<i64> {
    /// A number of so many digits at the start of a token, and what follows it.
    fn number(token: &str, digits: std::ops::RangeInclusive<usize>) -> Option<(u16, &str)> {
        let (number, rest) = token.split_at(token.bytes().take_while(u8::is_ascii_digit).count());
        Some((number.parse().ok().filter(|_| digits.contains(&number.len()))?, rest))
    }
    fn clock(token: &str) -> Option<[u16; 3]> {
        let (hour, rest) = number(token, 1..=2)?;
        let (minute, rest) = number(rest.strip_prefix(':')?, 1..=2)?;
        Some([hour, minute, number(rest.strip_prefix(':')?, 1..=2)?.0])
    }
    fn month_named(token: &str) -> Option<Month> {
        const NAMES: [&str; 12] =
            ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
        let start = token.get(..3)?;
        Some(Month::January.nth_next(NAMES.iter().position(|name| name.eq_ignore_ascii_case(start))? as u8))
    }
    let (mut time, mut day, mut month, mut year) = (None, None, None, None);
    for token in text.split(|c| matches!(c, '\t' | ' '..='/' | ';'..='@' | '['..='`' | '{'..='~')) {
        if let (None, Some(found)) = (time, clock(token)) {
            time = Some(found);
        } else if let (None, Some((found, _))) = (day, number(token, 1..=2)) {
            day = Some(found as u8);
        } else if let (None, Some(found)) = (month, month_named(token)) {
            month = Some(found);
        } else if let (None, Some((found, _))) = (year, number(token, 2..=4)) {
            year = Some(i32::from(found));
        }
    }
    let year = match year? {
        year @ ..70 => year + 2000,
        year @ 70..100 => year + 1900,
        100..1601 => return None,
        year => year,
    };
    let [hour, minute, second] = time?.map(|part| part as u8);
    Some(
        Date::from_calendar_date(year, month?, day?)
            .ok()?
            .with_hms(hour, minute, second)
            .ok()?
            .assume_utc()
            .unix_timestamp(),
    )
}
