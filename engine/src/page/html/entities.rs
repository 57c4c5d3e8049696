//! Turns source text into the text that it stands for: character references, line ends and NULs.

use std::borrow::Cow;

use html5ever::data::{C1_REPLACEMENTS, NAMED_ENTITIES};

use super::search;

/// Where the text stood.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::page) enum Place {
    Text,
    Attribute,
    /// A script, a comment or the like, where `&` is an ordinary character.
    Raw,
}

#[inline]
pub(in crate::page) fn decode(source: &str, place: Place) -> Cow<'_, str> {
    decode_within(source, 0, source.len(), place)
}

/// Like [`decode`] for the bytes `start..end` of a longer text, which a vector load may overrun.
#[inline]
pub(in crate::page) fn decode_within(source: &str, start: usize, end: usize, place: Place) -> Cow<'_, str> {
    let text = &source[start..end];
    if search::any_escape(source.as_bytes(), start, end) {
        Cow::Owned(rewrite(text, place))
    } else {
        Cow::Borrowed(text)
    }
}

fn rewrite(mut rest: &str, place: Place) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = memchr::memchr3(b'&', b'\r', 0, rest.as_bytes()) {
        text.push_str(&rest[..at]);
        let found = rest.as_bytes()[at];
        rest = &rest[at + 1..];
        match found {
            0 => text.push(char::REPLACEMENT_CHARACTER),
            b'\r' if rest.starts_with('\n') => {}
            b'\r' => text.push('\n'),
            _ if place == Place::Raw => text.push('&'),
            _ => match numeric(rest, &mut text).or_else(|| named(rest, place, &mut text)) {
                Some(length) => rest = &rest[length..],
                None => text.push('&'),
            },
        }
    }
    text + rest
}

/// Pushes the character that the numeric reference after an `&` stands for, and gives its length.
fn numeric(rest: &str, text: &mut String) -> Option<usize> {
    let number = rest.strip_prefix('#')?;
    let (radix, number) = number.strip_prefix(['x', 'X']).map_or((10, number), |number| (16, number));
    let digits = number.chars().map_while(|digit| digit.to_digit(radix));
    let (count, code) =
        digits.fold((0, 0), |(count, code), digit| (count + 1, (code * radix + digit).min(0x11_0000)));
    if count == 0 {
        return None;
    }
    let character = match code {
        0 => None,
        0x80..=0x9F => C1_REPLACEMENTS[code as usize - 0x80].or(char::from_u32(code)),
        _ => char::from_u32(code),
    };
    text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(rest.len() - number.len() + count + usize::from(number[count..].starts_with(';')))
}

/// Pushes what the longest name at the start of `rest` stands for, and gives its length.
fn named(rest: &str, place: Place, text: &mut String) -> Option<usize> {
    const LONGEST: usize = 32;
    const LONGEST_WITHOUT_SEMICOLON: usize = 6;
    let bytes = rest.as_bytes();
    let word = bytes.iter().take(LONGEST).take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let whole = (bytes.get(word) == Some(&b';')).then_some(word + 1);
    // The table maps every prefix of a name to zero.
    let (length, &(first, second)) = (whole
        .into_iter()
        .chain((2..=word.min(LONGEST_WITHOUT_SEMICOLON)).rev()))
    .find_map(|length| Some((length, NAMED_ENTITIES.get(&rest[..length]).filter(|codes| codes.0 != 0)?)))?;
    let runs_on = bytes.get(length).is_some_and(|&next| next == b'=' || next.is_ascii_alphanumeric());
    if place == Place::Attribute && whole != Some(length) && runs_on {
        return None;
    }
    text.extend([first, second].into_iter().filter(|&code| code != 0).filter_map(char::from_u32));
    Some(length)
}
