//! Reads JavaScript literals, and JSON that is not quite valid, into JSON values.

use serde_json::{Map, Number, Value};

use super::DataError;

/// As deep as `serde_json` reads.
const MAX_NESTING: usize = 127;

type Parsed<T> = Result<T, DataError>;

/// Reads the JavaScript literal at the start of `script`, without running anything.
///
/// Beyond JSON it takes comments, bare keys, trailing commas, all three kinds of quotes, strings
/// joined by `+`, hexadecimal numbers, `!0`, `!1` and `JSON.parse("...")`. A member whose value only
/// running the script could tell, such as a function, a call or a variable, becomes `null`.
///
/// ```
/// let value = tower_crawl::page::parse_js("{id: 0x10, tags: ['a',], ok: !0, f: () => 1}; rest")?;
/// assert_eq!(value, serde_json::json!({"id": 16, "tags": ["a"], "ok": true, "f": null}));
/// # Ok::<(), tower_crawl::page::DataError>(())
/// ```
pub fn parse_js(script: &str) -> Result<Value, DataError> {
    let mut reader = Reader::new(script, script, false);
    reader.literal()?.map_or_else(|| reader.fail("expected an object, an array, a string or a number"), Ok)
}

/// The first literal given to `name`, or the error of the first that could not be read.
pub(super) fn assigned(script: &str, name: &str) -> Option<Parsed<Value>> {
    let (mut failure, mut resume) = (None, 0);
    for (at, _) in script.match_indices(name).filter(|_| !name.is_empty()) {
        if at < resume || (name.starts_with(is_word) && script[..at].ends_with(is_word)) {
            continue;
        }
        let mut reader =
            Reader::new(script, script[at + name.len()..].trim_start_matches(['"', '\'', ']']), false);
        if !reader.eat("==") && (reader.eat("=") || reader.eat(":") || reader.eat("(")) {
            // The `name = name || {...}` idiom.
            if reader.eat(name) && !reader.eat("||") {
                continue;
            }
            match reader.literal() {
                Ok(Some(value)) if !reader.continues() => return Some(Ok(value)),
                Ok(_) => {}
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        resume = script.len() - reader.rest.len();
    }
    failure.map(Err)
}

/// The objects and arrays in text that was meant to be JSON, up to the first beyond repair.
pub(super) fn sloppy_json(text: &str) -> Vec<Value> {
    let text = text
        .split_once("<![CDATA[")
        .filter(|(before, _)| !before.contains('{'))
        .map_or(text, |parts| parts.1);
    let mut reader = Reader::new(text, text, true);
    std::iter::from_fn(|| {
        reader.rest = &reader.rest[reader.rest.find(['{', '['])?..];
        reader.literal().ok()?
    })
    .collect()
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

struct Reader<'a> {
    length: usize,
    rest: &'a str,
    depth: usize,
    /// Whether this is broken JSON, with unescaped quotes and missing commas, rather than a script.
    sloppy: bool,
}

impl<'a> Reader<'a> {
    fn new(whole: &'a str, rest: &'a str, sloppy: bool) -> Self {
        Self { length: whole.len(), rest, depth: 0, sloppy }
    }

    fn fail<T>(&self, message: &'static str) -> Parsed<T> {
        Err(DataError::Literal { message, offset: self.length - self.rest.len() })
    }

    /// The next character that is not whitespace or in a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start();
            let end = match self.rest.as_bytes() {
                [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => return self.rest.chars().next(),
            };
            self.rest = self.rest[2..].split_once(end).unwrap_or_default().1;
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    /// Whether an operator follows, so that the literal just read is only part of the value.
    fn continues(&mut self) -> bool {
        !self.sloppy && self.peek().is_some_and(|next| "+-*/%.?|&<>=^".contains(next))
    }

    /// `None` for anything that is no literal.
    fn literal(&mut self) -> Parsed<Option<Value>> {
        self.depth += 1;
        let value = match self.peek() {
            Some('{' | '[') if self.depth > MAX_NESTING => return self.fail("nested more than 127 deep"),
            Some('{') => Some(self.object()?),
            Some('[') => Some(self.array()?),
            Some('"' | '\'' | '`') => self.strings()?.map(Value::String),
            Some('0'..='9' | '-' | '+' | '.') if !self.rest.starts_with("...") => self.number(),
            _ if self.eat("!0") => Some(true.into()),
            _ if self.eat("!1") => Some(false.into()),
            _ if self.rest.starts_with("JSON.parse(") => self.embedded_json()?,
            _ => match self.take(is_word) {
                "true" | "True" => Some(true.into()),
                "false" | "False" => Some(false.into()),
                "null" => Some(Value::Null),
                _ => None,
            },
        };
        self.depth -= 1;
        Ok(value)
    }

    fn embedded_json(&mut self) -> Parsed<Option<Value>> {
        self.eat("JSON.parse(");
        let text = if let Some('"' | '\'' | '`') = self.peek() { self.strings()? } else { None };
        match text.filter(|_| self.eat(")")) {
            Some(text) => {
                serde_json::from_str(&text).map(Some).or_else(|_| self.fail("JSON.parse is given no JSON"))
            }
            None => self.skip(1).map(|()| None),
        }
    }

    /// A member's value, up to the comma or closing bracket.
    fn member(&mut self) -> Parsed<Value> {
        if self.peek() == Some('/') {
            self.skip_regex();
        }
        match self.literal()? {
            Some(value) if self.sloppy || matches!(self.peek(), Some(',' | '}' | ']')) => Ok(value),
            _ => self.skip(0).map(|()| Value::Null),
        }
    }

    fn object(&mut self) -> Parsed<Value> {
        let mut object = Map::new();
        self.next();
        loop {
            while self.eat(",") {}
            let key = match self.peek() {
                Some('}') => return Ok(self.next().map(|_| object).into()),
                None | Some(']' | ')') => return self.fail("expected `}`"),
                Some('"' | '\'') => self.string()?,
                _ => Some(self.take(is_word).to_owned()).filter(|key| !key.is_empty()),
            };
            match key.filter(|_| self.eat(":")) {
                Some(key) => _ = object.insert(key, self.member()?),
                None if self.sloppy => return self.fail("expected a key and `:`"),
                // A method, a spread, or a shorthand or computed key.
                None => self.skip(0)?,
            }
        }
    }

    fn array(&mut self) -> Parsed<Value> {
        let mut array = Vec::new();
        self.next();
        loop {
            match self.peek() {
                Some(']') => return Ok(self.next().map(|_| array).into()),
                None | Some('}' | ')') => return self.fail("expected `]`"),
                Some(',') if self.sloppy => {}
                _ => array.push(self.member()?),
            }
            self.eat(",");
        }
    }

    fn number(&mut self) -> Option<Value> {
        let start = self.rest;
        let sign = self.take(|c| c == '-' || c == '+');
        let mantissa = self.take(|c| is_word(c) || c == '.');
        if mantissa.ends_with(['e', 'E']) && !mantissa.contains(['x', 'X']) {
            self.take(|c| c == '-' || c == '+');
            self.take(|c| c.is_ascii_digit());
        }
        let digits = start[sign.len()..start.len() - self.rest.len()].replace('_', "").to_ascii_lowercase();
        let radix =
            [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| digits.starts_with(prefix));
        let (whole, radix) = radix.map_or((&*digits, 10), |(_, radix)| (&digits[2..], radix));
        let sign = if sign.matches('-').count() % 2 == 1 { -1 } else { 1 };
        let integer = u64::from_str_radix(whole.trim_end_matches('n'), radix).ok();
        let integer = integer.and_then(|integer| Number::from_i128(i128::from(integer) * i128::from(sign)));
        integer.or_else(|| Number::from_f64(digits.parse::<f64>().ok()? * f64::from(sign))).map(Value::Number)
    }

    /// Strings joined by `+`.
    fn strings(&mut self) -> Parsed<Option<String>> {
        let mut joined = self.string()?;
        while self.eat("+") {
            let Some('"' | '\'' | '`') = self.peek() else { return Ok(None) };
            joined = joined.zip(self.string()?).map(|(joined, more)| joined + &more);
        }
        Ok(joined)
    }

    /// `None` for a template with substitutions.
    fn string(&mut self) -> Parsed<Option<String>> {
        let (quote, mut text, mut is_constant) = (self.next(), String::new(), true);
        loop {
            text.push_str(self.take(|c| Some(c) != quote && c != '\\' && c != '$'));
            match self.next() {
                None => return self.fail("a string is never closed"),
                Some('\\') => self.escape(&mut text),
                Some('$') => {
                    is_constant &= !(quote == Some('`') && self.rest.starts_with('{'));
                    text.push('$');
                }
                Some(quote) if self.sloppy && !self.may_follow_string() => text.push(quote),
                Some(_) => return Ok(is_constant.then_some(text)),
            }
        }
    }

    /// Tells a closing quote from one that should have been escaped.
    fn may_follow_string(&self) -> bool {
        let after = self.rest.trim_start();
        let starts_line = self.rest[..self.rest.len() - after.len()].contains('\n');
        let is_comment = |text: &str| text.starts_with("//") || text.starts_with("/*");
        match after.strip_prefix(',').map(str::trim_start) {
            Some(next) => {
                let word = next.trim_start_matches(is_word).trim_start();
                next.starts_with(['"', '\'', '{', '[', '-'])
                    || word.starts_with([':', ',', '}', ']'])
                    || is_comment(next)
            }
            None => {
                after.starts_with([':', '}', ']'])
                    || (starts_line && after.starts_with('"'))
                    || is_comment(after)
            }
        }
    }

    fn escape(&mut self, text: &mut String) {
        let Some(letter) = self.next() else { return };
        let code = match letter {
            'u' => self.code_point(),
            'x' => self.hex(2),
            _ => None,
        };
        text.push(match (letter, code) {
            (_, Some(code)) => char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER),
            ('\n', _) => return,
            ('n', _) => '\n',
            ('r', _) => '\r',
            ('t', _) => '\t',
            ('b', _) => '\u{8}',
            ('f', _) => '\u{C}',
            ('v', _) => '\u{B}',
            ('0', _) => '\0',
            _ => letter,
        });
    }

    fn hex(&mut self, length: usize) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        u32::from_str_radix(digits, 16).ok().inspect(|_| self.rest = rest)
    }

    /// Reads what follows `\u`, and the second half of a surrogate pair too.
    fn code_point(&mut self) -> Option<u32> {
        if let Some(braced) = self.rest.strip_prefix('{') {
            self.rest = braced;
            let code = u32::from_str_radix(self.take(|c| c.is_ascii_hexdigit()), 16).ok();
            return code.inspect(|_| _ = self.eat("}"));
        }
        let (high, before) = (self.hex(4)?, self.rest);
        if (0xD800..0xDC00).contains(&high) && before.starts_with("\\u") {
            self.rest = &before[2..];
            if let Some(low @ 0xDC00..0xE000) = self.hex(4) {
                return Some(0x1_0000 + ((high - 0xD800) << 10) + (low - 0xDC00));
            }
            self.rest = before;
        }
        Some(high)
    }

    /// Passes over code, `open` brackets deep, up to a comma or closing bracket that is not its own.
    fn skip(&mut self, mut open: usize) -> Parsed<()> {
        // After a value a slash divides; anywhere else it starts a regular expression.
        let mut after_value = true;
        loop {
            match self.peek() {
                None => return self.fail("the script ends inside a value"),
                Some(',' | ')' | ']' | '}') if open == 0 => return Ok(()),
                Some('"' | '\'' | '`') => after_value = self.string().map(|_| true)?,
                Some('/') if !after_value => {
                    self.skip_regex();
                    after_value = true;
                }
                Some(next) if is_word(next) => {
                    after_value = !matches!(self.take(is_word), "return" | "typeof" | "case")
                }
                Some(next) => {
                    self.next();
                    open = open + usize::from("([{".contains(next)) - usize::from(")]}".contains(next));
                    after_value = next == ')' || next == ']';
                }
            }
        }
    }

    fn skip_regex(&mut self) {
        let mut in_class = false;
        self.next();
        while let Some(next) = self.next() {
            match next {
                '\\' => _ = self.next(),
                '[' | ']' => in_class = next == '[',
                '/' if !in_class => break,
                '\n' => break,
                _ => {}
            }
        }
    }
}
