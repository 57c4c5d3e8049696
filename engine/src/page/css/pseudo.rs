//! Pseudo-classes and pseudo-elements.

use cssparser::Token;

use super::{Compound, Parsed, PseudoElement, Translator, literal, name_test};

const CONTROL: &str = "self::input or self::button or self::select or self::textarea";
/// Inside a disabled fieldset, and not inside its first legend.
const IN_DISABLED_FIELDSET: &str = "ancestor-or-self::*[parent::fieldset[@disabled]]\
    [not(self::legend) or preceding-sibling::legend]";

impl Translator<'_, '_> {
    pub(super) fn pseudo_class(&mut self, compound: &mut Compound) -> Parsed<String> {
        let (name, is_function) = match self.next() {
            Some(Token::Ident(name)) => (name.to_ascii_lowercase(), false),
            Some(Token::Function(name)) => (name.to_ascii_lowercase(), true),
            _ => return self.fail("expected the name of a pseudo-class"),
        };
        let (kind, peers) = match name.strip_suffix("-of-type") {
            Some(_) if compound.test.ends_with('*') => {
                return self.fail(format!("`:{name}` needs an element name"));
            }
            Some(kind) => (kind, &*compound.test),
            None => (name.strip_suffix("-child").unwrap_or_default(), "*"),
        };
        let (before, after) = (format!("preceding-sibling::{peers}"), format!("following-sibling::{peers}"));
        Ok(match (kind, &*name, is_function) {
            ("first", _, false) => format!("not({before})"),
            ("last", _, false) => format!("not({after})"),
            ("only", _, false) => format!("not({before} or {after})"),
            ("nth", _, true) => self.inside(')', |inner| inner.nth(&before))?,
            ("nth-last", _, true) => self.inside(')', |inner| inner.nth(&after))?,
            (_, "not", true) => {
                format!("not({})", self.inside(')', |inner| inner.list(" or ", Translator::condition))?)
            }
            (_, "is" | "where" | "matches", true) => {
                self.inside(')', |inner| inner.list(" or ", Translator::condition))?
            }
            (_, "has", true) => self.inside(')', |inner| inner.list(" or ", Translator::relative))?,
            (_, "contains", true) => {
                format!("contains(., {})", literal(&self.inside(')', |inner| inner.word("text"))?))
            }
            (_, "lang", true) => {
                format!("lang({})", literal(&self.inside(')', |inner| inner.word("a language"))?))
            }
            (_, "scope", false) => {
                compound.is_scope = true;
                "true()".into()
            }
            (_, "root", false) => "not(parent::*)".into(),
            (_, "empty", false) => "not(* or text())".into(),
            (_, "link", false) => "@href and (self::a or self::link or self::area)".into(),
            (_, "visited" | "hover" | "active" | "focus" | "target", false) => "false()".into(),
            (_, "checked", false) => {
                "self::option[@selected] or self::input[@checked][@type = 'checkbox' or @type = 'radio']"
                    .into()
            }
            (_, "disabled" | "enabled", false) => format!(
                "({CONTROL} or self::fieldset or self::optgroup or self::option) and {}(@disabled \
                 or ({CONTROL}) and {IN_DISABLED_FIELDSET} or self::option and ancestor::optgroup[@disabled])",
                if name == "enabled" { "not" } else { "boolean" },
            ),
            (_, "text" | "attr", _) => return self.fail(format!("`::{name}` takes two colons")),
            _ => {
                return self
                    .fail(format!("unknown pseudo-class `:{name}{}`", if is_function { "()" } else { "" }));
            }
        })
    }

    /// Reads `an+b`, as a condition on the number of `siblings`.
    fn nth(&mut self, siblings: &str) -> Parsed<String> {
        let Ok((a, b)) = cssparser::parse_nth(self.parser) else {
            return self.fail("expected a number, `odd`, `even` or a series such as `2n+1`");
        };
        let (count, skipped) = (format!("count({siblings})"), i64::from(b) - 1);
        Ok(match a {
            0 => format!("{count} = {skipped}"),
            _ => format!("({count} - {skipped}) * {a} >= 0 and ({count} - {skipped}) mod {a} = 0"),
        })
    }

    pub(super) fn pseudo_element(&mut self) -> Parsed<Option<PseudoElement>> {
        if !(self.eat(&Token::Colon) && self.eat(&Token::Colon)) {
            return Ok(None);
        }
        match self.next() {
            Some(Token::Ident(name)) if name.eq_ignore_ascii_case("text") => Ok(Some(PseudoElement::Text)),
            Some(Token::Function(name)) if name.eq_ignore_ascii_case("attr") => {
                let (test, predicate) =
                    name_test(&self.inside(')', |inner| inner.word("an attribute name"))?);
                Ok(Some(PseudoElement::Attribute(test + &predicate)))
            }
            _ => self.fail("expected `::text` or `::attr(name)`"),
        }
    }
}
