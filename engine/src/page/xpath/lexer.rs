//! Splits an expression into tokens. The parser tells names from operators by where they stand.

use crate::page::error::Mistake;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// `name`, `prefix:name` or `prefix:*`.
    Name(&'a str),
    Variable(&'a str),
    Literal(&'a str),
    Number(f64),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 21] = [
    "//", "::", "..", "!=", "<=", ">=", "/", ".", "@", "*", "(", ")", "[", "]", ",", "|", "+", "-", "=", "<",
    ">",
];

/// Each token with its offset. The last is [`Token::End`].
pub(super) fn tokens(source: &str) -> Result<Vec<(Token<'_>, usize)>, Mistake> {
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while let Some(first) = rest.chars().next() {
        let offset = source.len() - rest.len();
        let (token, length) = if first == '"' || first == '\'' {
            let length =
                rest[1..].find(first).ok_or_else(|| Mistake::new(offset, "this string is never closed"))?;
            (Token::Literal(&rest[1..=length]), length + 2)
        } else if let length @ 1.. = number_length(rest) {
            (Token::Number(rest[..length].parse().unwrap_or(f64::NAN)), length)
        } else if let length @ 1.. = name_length(rest) {
            (Token::Name(&rest[..length]), length)
        } else if let Some(length @ 1..) = rest.strip_prefix('$').map(name_length) {
            (Token::Variable(&rest[1..=length]), length + 1)
        } else if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            (Token::Symbol(symbol), symbol.len())
        } else {
            return Err(Mistake::new(offset, format!("unexpected `{first}`")));
        };
        tokens.push((token, offset));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, source.len()));
    Ok(tokens)
}

/// The length of the unsigned number that `text` starts with. As in libxml2, it may have an exponent.
pub(super) fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let past_digits = |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = past_digits(0);
    let end = if bytes.get(whole) == Some(&b'.') { past_digits(whole + 1) } else { whole };
    match bytes[end..] {
        _ if whole == 0 && end <= 1 => 0,
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] | [b'e' | b'E', b'0'..=b'9', ..] => past_digits(end + 2),
        _ => end,
    }
}

fn name_length(text: &str) -> usize {
    let prefix = local_length(text);
    match text[prefix..].strip_prefix(':').filter(|_| prefix > 0) {
        Some(local) if local.starts_with('*') => prefix + 2,
        Some(local) if local_length(local) > 0 => prefix + 1 + local_length(local),
        _ => prefix,
    }
}

fn local_length(text: &str) -> usize {
    if !text.starts_with(|first: char| first.is_alphabetic() || first == '_') {
        return 0;
    }
    text.find(|next: char| !next.is_alphanumeric() && !"_-.·".contains(next)).unwrap_or(text.len())
}
