//! Rows: items as one line of JSON each, which is the form that every sink receives.
//!
//! Values are read as slices of that text, so a number keeps every digit.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::error::{Fallible, guarded};

/// A field's name, and its value as JSON text.
pub(crate) type Field<'a> = (Cow<'a, str>, &'a str);

/// Replaces `line` with the item's JSON, which has no line break.
#[inline]
pub(crate) fn encode<T: Serialize + ?Sized>(item: &T, line: &mut Vec<u8>) -> Fallible {
    line.clear();
    guarded(|| Ok(serde_json::to_writer(&mut *line, item)?)).inspect_err(|_| line.clear())?;
    // Only a `RawValue` can bring one in, as white space.
    if memchr::memchr2(b'\n', b'\r', line).is_some() {
        line.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    }
    Ok(())
}

/// The rows of a text whose every line ends with `\n`.
#[inline]
pub(crate) fn lines(rows: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', rows.as_bytes())
        .map(move |end| &rows[std::mem::replace(&mut start, end + 1)..end])
}

/// Replaces `fields` with those of `row`. A row that is no object has the one field `value`.
pub(crate) fn split<'a>(row: &'a str, fields: &mut Vec<Field<'a>>) -> Fallible {
    fields.clear();
    if row.starts_with('{') {
        serde_json::Deserializer::from_str(row).deserialize_map(Fields(fields))?;
    } else {
        fields.push(("value".into(), row));
    }
    Ok(())
}

pub(crate) fn fields(row: &str) -> Fallible<Vec<Field<'_>>> {
    let mut fields = Vec::with_capacity(16);
    split(row, &mut fields)?;
    Ok(fields)
}

/// The JSON text of the field `name`.
pub(crate) fn find<'a>(fields: &[Field<'a>], name: &str) -> Option<&'a str> {
    fields.iter().rfind(|field| field.0 == name).map(|field| field.1)
}

/// Adds a member to the JSON object that is open at the end of `object`.
pub(crate) fn push_member(object: &mut Vec<u8>, name: &str, json: &str) -> Fallible {
    if object.last() != Some(&b'{') {
        object.push(b',');
    }
    serde_json::to_writer(&mut *object, name)?;
    object.push(b':');
    object.extend_from_slice(json.as_bytes());
    Ok(())
}

/// A field's value, told apart as far as a table needs.
pub(crate) enum Cell<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Nested(&'a str),
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn of(json: &'a str) -> Self {
        match json.as_bytes().first() {
            None | Some(b'n') => Self::Null,
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'{' | b'[') => Self::Nested(json),
            Some(b'"') => match json.get(1..json.len() - 1) {
                Some(text) if memchr::memchr(b'\\', text.as_bytes()).is_none() => Self::Text(text.into()),
                // A lone surrogate has no UTF-8 form, and stays JSON.
                _ => {
                    serde_json::from_str::<String>(json).map_or(Self::Nested(json), |s| Self::Text(s.into()))
                }
            },
            Some(_) => Self::Number(json),
        }
    }

    /// The value as text. Null is empty, and a nested value is its JSON.
    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Null => "",
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
            Self::Number(text) | Self::Nested(text) => text,
            Self::Text(text) => text,
        }
    }

    /// Whether the value is more than null, blank text, `[]` or `{}`.
    pub(crate) fn is_filled(&self) -> bool {
        !matches!(self, Self::Nested("[]" | "{}")) && !self.text().trim().is_empty()
    }
}

/// A JSON number that is written with a fraction or an exponent, if a double can hold it.
#[cfg(any(feature = "parquet", feature = "sqlite"))]
pub(crate) fn fraction(number: &str) -> Option<f64> {
    number.parse().ok().filter(|value: &f64| value.is_finite() && number.contains(['.', 'e', 'E']))
}

struct Fields<'a, 'b>(&'b mut Vec<Field<'a>>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for Fields<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((Name(name), value)) = map.next_entry::<Name<'a>, &'a RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(())
    }
}
