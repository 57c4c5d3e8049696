//! The types of settings, and the spellings that Scrapy accepts for each.

use serde_json::{Number, Value};

/// As seconds it is 31 years, which can still be added to the clock.
const GREATEST_NUMBER: f64 = 1e9;

/// What a setting may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    /// A whole number in this range.
    Whole(i64, i64),
    /// A number from 0 to [`GREATEST_NUMBER`].
    Number,
    /// Any finite number.
    Real,
    Text,
    /// Text or null.
    MaybeText,
    Texts,
    /// A list of texts, or null.
    MaybeTexts,
    Statuses,
    Object,
    /// Anything; whatever reads it checks it.
    Any,
}

impl Kind {
    /// The kind that a registered setting's default implies.
    pub(super) fn of(default: &Value) -> Self {
        match default {
            Value::Bool(_) => Self::Bool,
            Value::Number(number) if !number.is_f64() => Self::Whole(i64::MIN, i64::MAX),
            Value::Number(_) => Self::Real,
            Value::String(_) => Self::Text,
            Value::Object(_) => Self::Object,
            Value::Array(list) if list.iter().all(Value::is_string) => Self::Texts,
            _ => Self::Any,
        }
    }

    /// The value that text from a command line or a variable stands for: JSON if it parses, except that
    /// text stays text where text is wanted, so that a password such as `1e3` is kept as typed.
    pub(super) fn read(self, text: &str) -> Value {
        match (self, serde_json::from_str(text)) {
            (Self::MaybeText | Self::MaybeTexts | Self::Any, _) if text == "None" => Value::Null,
            (Self::MaybeText, Ok(Value::Null)) => Value::Null,
            (_, Ok(quoted @ Value::String(_))) => quoted,
            (Self::Text | Self::MaybeText, _) | (_, Err(_)) => text.into(),
            (_, Ok(value)) => value,
        }
    }

    /// The value in its one plain form, or `None` if it is not of this kind.
    pub(super) fn normalize(self, value: Value) -> Option<Value> {
        let number = |value: &Value| {
            value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
        };
        match (self, value) {
            (Self::Any, value)
            | (Self::Bool, value @ Value::Bool(_))
            | (Self::Object, value @ Value::Object(_)) => Some(value),
            (Self::MaybeText | Self::MaybeTexts, Value::Null) => Some(Value::Null),
            (Self::Bool, value) => match &*text(&value)?.trim().to_ascii_lowercase() {
                "true" | "1" | "yes" | "on" => Some(true.into()),
                "false" | "0" | "no" | "off" => Some(false.into()),
                _ => None,
            },
            (Self::Whole(least, most), value) => {
                let whole = value.as_i64().or_else(|| {
                    number(&value).filter(|number| number.fract() == 0.0).map(|number| number as i64)
                })?;
                (least..=most).contains(&whole).then(|| whole.into())
            }
            (Self::Number, value) => {
                Number::from_f64(number(&value).filter(|number| (0.0..=GREATEST_NUMBER).contains(number))?)
                    .map(Value::Number)
            }
            (Self::Real, value) => number(&value).map(Value::from),
            (Self::Text | Self::MaybeText, value) => text(&value).map(Value::String),
            (Self::Texts | Self::MaybeTexts | Self::Statuses, value) => {
                let each = if self == Self::Statuses { Self::Whole(100, 999) } else { Self::Text };
                let items = match value {
                    Value::Array(items) => items,
                    Value::Null => Vec::new(),
                    other => {
                        // Python's way of writing a list, too.
                        let (text, padding) =
                            (text(&other)?, |c: char| c.is_whitespace() || matches!(c, '\'' | '"'));
                        let bare = text
                            .trim()
                            .strip_prefix('[')
                            .and_then(|rest| rest.strip_suffix(']'))
                            .unwrap_or(&text);
                        bare.split(',')
                            .map(|item| item.trim_matches(padding))
                            .filter(|item| !item.is_empty())
                            .map(Value::from)
                            .collect()
                    }
                };
                items.into_iter().map(|item| each.normalize(item)).collect()
            }
            (Self::Object, value) => serde_json::from_str(value.as_str()?).ok().filter(Value::is_object),
        }
    }

    pub(super) fn describe(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Whole(i64::MIN, _) => "a whole number".into(),
            Self::Whole(least, i64::MAX) => format!("a whole number, {least} or more"),
            Self::Whole(least, most) => format!("a whole number from {least} to {most}"),
            Self::Number => format!("a number from 0 to {GREATEST_NUMBER}"),
            Self::Real => "a number".into(),
            Self::Text | Self::MaybeText => "text".into(),
            Self::Texts | Self::MaybeTexts => "a list, such as a,b".into(),
            Self::Statuses => "a list of statuses, such as 403,404".into(),
            Self::Object => "a JSON object".into(),
            Self::Any => "any value".into(),
        }
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
