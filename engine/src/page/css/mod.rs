//! Translates CSS to XPath, which is how parsel gives selectors their meaning.

mod pseudo;

use cssparser::{ParseError, ParseErrorKind, Parser, Token};

use super::error::Mistake;

/// How deep brackets may nest. One can become two in XPath, and what it holds several more.
const MAX_NESTING: usize = 16;

type Parsed<T> = Result<T, Mistake>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Combinator {
    Descendant,
    Child,
    Next,
    Later,
}

/// A node test and its predicates.
struct Compound {
    test: String,
    predicates: String,
    /// Whether it has `:scope`.
    is_scope: bool,
}

/// Compounds, each with the combinator before it, if any.
type Complex = Vec<(Option<Combinator>, Compound)>;

enum PseudoElement {
    Text,
    Attribute(String),
}

struct Translator<'i, 'p> {
    parser: &'p mut Parser<'i>,
    depth: usize,
    /// Where the token last read starts.
    offset: usize,
}

pub(super) fn to_xpath(css: &str) -> Parsed<String> {
    Translator { parser: &mut Parser::new(css), depth: 0, offset: 0 }.list(" | ", Translator::selector)
}

impl<'i> Translator<'i, '_> {
    fn next(&mut self) -> Option<Token<'i>> {
        let token = self.peek();
        let _ = self.parser.next_including_whitespace();
        token
    }

    fn peek(&mut self) -> Option<Token<'i>> {
        let state = self.parser.state();
        self.offset = state.position().byte_index();
        let token = self.parser.next_including_whitespace().ok().cloned();
        self.parser.reset(&state);
        token
    }

    fn eat(&mut self, token: &Token<'i>) -> bool {
        self.peek().as_ref() == Some(token) && self.next().is_some()
    }

    /// Tells whether there was any.
    fn skip_space(&mut self) -> bool {
        let found = matches!(self.peek(), Some(Token::WhiteSpace(_)));
        self.parser.skip_whitespace();
        found
    }

    fn fail<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(Mistake::new(self.offset, message))
    }

    /// Reads the content of the brackets just opened.
    fn inside<T>(
        &mut self,
        closer: char,
        read: impl FnOnce(&mut Translator<'i, '_>) -> Parsed<T>,
    ) -> Parsed<T> {
        let (depth, offset) = (self.depth + 1, self.offset);
        if depth > MAX_NESTING {
            return Err(Mistake::too_deep(offset, MAX_NESTING));
        }
        let result = self.parser.parse_nested_block(|parser| {
            let mut inner = Translator { parser, depth, offset };
            inner.skip_space();
            let value = read(&mut inner).map_err(ParseError::<Mistake>::custom)?;
            inner.skip_space();
            match inner.peek() {
                None => Ok((value, inner.offset)),
                Some(_) => inner.fail(format!("expected `{closer}`")).map_err(ParseError::custom),
            }
        });
        match result.map_err(|error| error.kind) {
            // CSS closes whatever is open when the text ends.
            Ok((_, end)) if end == self.parser.position().byte_index() => {
                Err(Mistake::new(end, format!("expected `{closer}`")))
            }
            Ok((value, _)) => Ok(value),
            Err(ParseErrorKind::Custom(mistake)) => Err(mistake),
            Err(ParseErrorKind::Basic(_)) => Err(Mistake::too_deep(offset, MAX_NESTING)),
        }
    }

    fn list(&mut self, separator: &str, item: fn(&mut Self) -> Parsed<String>) -> Parsed<String> {
        let mut items = Vec::new();
        loop {
            self.skip_space();
            items.push(item(self)?);
            self.skip_space();
            match self.next() {
                None => return Ok(items.join(separator)),
                Some(Token::Comma) => {}
                Some(_) => return self.fail("expected `,` or the end of the selector"),
            }
        }
    }

    fn selector(&mut self) -> Parsed<String> {
        let mut complex = self.complex(None)?;
        let pseudo = self.pseudo_element()?;
        // `div ::text` is all the text in the div, its own too.
        let is_whole = |(combinator, last): &mut (Option<Combinator>, Compound)| {
            let is_universal = last.test == "*" && last.predicates.is_empty() && !last.is_scope;
            pseudo.is_some() && is_universal && matches!(combinator, None | Some(Combinator::Descendant))
        };
        let axis = if complex.pop_if(is_whole).is_some() { "descendant-or-self::" } else { "" };
        let path = forward_path(&complex);
        Ok(match pseudo {
            None => path,
            Some(PseudoElement::Text) => format!("{path}/{axis}text()"),
            Some(PseudoElement::Attribute(name)) if axis.is_empty() => format!("{path}/@{name}"),
            Some(PseudoElement::Attribute(name)) => format!("{path}/{axis}*/@{name}"),
        })
    }

    /// A selector in `:not()` or `:is()`, as a condition on the element.
    fn condition(&mut self) -> Parsed<String> {
        let mut path = String::new();
        for (combinator, Compound { test, predicates, .. }) in self.complex(None)?.into_iter().rev() {
            let back = match combinator {
                None => "",
                Some(Combinator::Descendant) => "/ancestor::*/",
                Some(Combinator::Child) => "/../",
                Some(Combinator::Next) => "/preceding-sibling::*[1]/",
                Some(Combinator::Later) => "/preceding-sibling::",
            };
            let axis = if path.ends_with("::") { "" } else { "self::" };
            path += &format!("{axis}{test}{predicates}{back}");
        }
        Ok(path)
    }

    /// A selector in `:has()`.
    fn relative(&mut self) -> Parsed<String> {
        let first = self.combinator().unwrap_or(Combinator::Descendant);
        Ok(forward_path(&self.complex(Some(first))?))
    }

    fn complex(&mut self, mut combinator: Option<Combinator>) -> Parsed<Complex> {
        let mut complex = Vec::new();
        loop {
            let (offset, compound) = (self.parser.position().byte_index(), self.compound()?);
            if compound.is_scope && (combinator.is_some() || self.depth > 0) {
                return Err(Mistake::new(offset, "`:scope` can only start a selector"));
            }
            complex.push((combinator, compound));
            combinator = self.combinator();
            if combinator.is_none() {
                return Ok(complex);
            }
        }
    }

    fn combinator(&mut self) -> Option<Combinator> {
        let spaced = self.skip_space();
        let combinator = match self.peek()? {
            Token::Delim('>') => Combinator::Child,
            Token::Delim('+') => Combinator::Next,
            Token::Delim('~') => Combinator::Later,
            Token::Comma => return None,
            _ => return spaced.then_some(Combinator::Descendant),
        };
        self.next();
        self.skip_space();
        Some(combinator)
    }

    /// A name with an optional namespace, as a node test and a predicate.
    fn name(&mut self) -> Parsed<Option<(String, String)>> {
        let part = |this: &mut Self| match this.peek() {
            Some(Token::Ident(name)) => this.next().map(|_| name.to_string()),
            _ => this.eat(&Token::Delim('*')).then(|| "*".to_owned()),
        };
        let mut name = part(self);
        if self.eat(&Token::Delim('|')) {
            let Some(local) = part(self) else { return self.fail("expected a name") };
            name = match name.as_deref() {
                Some("*") if local != "*" => {
                    return Ok(Some(("*".into(), format!("[local-name() = {}]", literal(&local)))));
                }
                None | Some("*") => Some(local),
                Some(prefix) => Some(format!("{prefix}:{local}")),
            };
        }
        Ok(name.map(|name| name_test(&name)))
    }

    fn compound(&mut self) -> Parsed<Compound> {
        let start = self.parser.position();
        let (test, predicates) = self.name()?.unwrap_or(("*".into(), String::new()));
        let mut compound = Compound { test, predicates, is_scope: false };
        loop {
            let state = self.parser.state();
            let predicate = match self.next() {
                Some(Token::Hash(id) | Token::IDHash(id)) => format!("@id = {}", literal(&id)),
                Some(Token::Delim('.')) => match self.next() {
                    Some(Token::Ident(class)) => format!("has-class({})", literal(&class)),
                    _ => return self.fail("expected a class name"),
                },
                Some(Token::SquareBracketBlock) => self.inside(']', |inner| inner.attribute())?,
                Some(Token::Colon) if self.peek() != Some(Token::Colon) => {
                    self.pseudo_class(&mut compound)?
                }
                other => {
                    self.parser.reset(&state);
                    let is_empty = state.position() == start && other != Some(Token::Colon);
                    return if is_empty { self.fail("expected a selector") } else { Ok(compound) };
                }
            };
            compound.predicates += &format!("[{predicate}]");
        }
    }

    fn word(&mut self, what: &str) -> Parsed<String> {
        self.skip_space();
        match self.next() {
            Some(Token::Ident(word) | Token::QuotedString(word)) => Ok(word.to_string()),
            _ => self.fail(format!("expected {what}, in quotes unless it is a plain word")),
        }
    }

    fn attribute(&mut self) -> Parsed<String> {
        let Some((test, predicate)) = self.name()? else { return self.fail("expected an attribute name") };
        let mut name = format!("@{test}{predicate}");
        self.skip_space();
        let operator = match self.next() {
            None => return Ok(name),
            Some(Token::Delim('=')) => '=',
            Some(Token::Delim('!')) if self.eat(&Token::Delim('=')) => '!',
            Some(Token::IncludeMatch) => '~',
            Some(Token::DashMatch) => '|',
            Some(Token::PrefixMatch) => '^',
            Some(Token::SuffixMatch) => '$',
            Some(Token::SubstringMatch) => '*',
            Some(_) => return self.fail("expected `]` or an operator such as `=`"),
        };
        let mut value = self.word("a value")?;
        self.skip_space();
        if let Some(Token::Ident(flag)) = self.peek()
            && let flag @ ("i" | "s") = &*flag.to_ascii_lowercase()
        {
            self.next();
            if flag == "i" && !value.is_empty() {
                name =
                    format!("translate({name}, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz')");
                value.make_ascii_lowercase();
            }
        }
        let text = literal(&value);
        Ok(match operator {
            '=' => format!("{name} = {text}"),
            '!' if value.is_empty() => format!("{name} != ''"),
            '!' => format!("not({name} = {text})"),
            '|' => format!("{name} = {text} or starts-with({name}, {})", literal(&format!("{value}-"))),
            _ if value.is_empty() => "false()".into(),
            '~' if value.contains(|c: char| c.is_ascii_whitespace()) => "false()".into(),
            '~' => format!(
                "contains(concat(' ', normalize-space({name}), ' '), {})",
                literal(&format!(" {value} "))
            ),
            '^' => format!("starts-with({name}, {text})"),
            '$' => format!("ends-with({name}, {text})"),
            _ => format!("contains({name}, {text})"),
        })
    }
}

fn forward_path(complex: &Complex) -> String {
    let steps = complex.iter().map(|(combinator, Compound { test, predicates, is_scope })| {
        let axis = match combinator {
            None if *is_scope => "self::",
            None => "descendant-or-self::",
            Some(Combinator::Descendant) => "descendant::",
            Some(Combinator::Child) => "",
            Some(Combinator::Next) => "following-sibling::*[1]/self::",
            Some(Combinator::Later) => "following-sibling::",
        };
        format!("/{axis}{test}{predicates}")
    });
    std::iter::once(".".to_owned()).chain(steps).collect()
}

/// A node test and a predicate for a name, which may be one that XPath cannot spell.
fn name_test(name: &str) -> (String, String) {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && part.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    if name == "*" || name.strip_suffix(":*").is_some_and(is_plain) || name.splitn(2, ':').all(is_plain) {
        (name.into(), String::new())
    } else {
        (
            "*".into(),
            format!("[name() = {} or name() = {}]", literal(name), literal(&name.to_ascii_lowercase())),
        )
    }
}

/// XPath strings have no escapes, so one with an apostrophe is put together from pieces.
fn literal(text: &str) -> String {
    if text.contains('\'') {
        format!("concat('{}')", text.replace('\'', "', \"'\", '"))
    } else {
        format!("'{text}'")
    }
}
