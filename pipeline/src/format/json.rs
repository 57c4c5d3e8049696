//! JSON Lines, and JSON as one array.

use std::{
    fmt,
    io::{BufRead, Write},
};

use serde::{
    Deserializer,
    de::{Error, IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Earlier, Rows};
use crate::{error::Fallible, sink::Buffered};

pub(super) fn lines(earlier: Option<Earlier<'_>>, rows: &Rows<'_>, out: &mut Buffered<'_>) -> Fallible {
    if let Some(earlier) = earlier {
        for (line, number) in earlier.read()?.0.lines().zip(1_u64..) {
            let line = line?;
            if !line.trim().is_empty() {
                serde_json::from_str::<IgnoredAny>(&line)
                    .map_err(|_| format!("line {number} is not JSON"))?;
                writeln!(out, "{line}")?;
            }
        }
    }
    rows.chunks(|chunk| Ok(out.write_all(chunk.as_bytes())?))
}

pub(super) fn array(
    earlier: Option<Earlier<'_>>,
    rows: &Rows<'_>,
    indent: usize,
    out: &mut Buffered<'_>,
) -> Fallible {
    out.write_all(b"[")?;
    let mut separator = "\n";
    let mut add = |json: &str| -> Fallible {
        out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        if indent == 0 { Ok(out.write_all(json.as_bytes())?) } else { indented(json, indent, out) }
    };
    if let Some(earlier) = earlier {
        let mut parser = serde_json::Deserializer::from_reader(earlier.read()?.0);
        parser.deserialize_seq(Elements(&mut add))?;
        parser.end()?;
    }
    rows.each(add)?;
    Ok(out.write_all(b"\n]\n")?)
}

/// Lays out JSON text without parsing its values, so that numbers keep their digits.
fn indented(json: &str, width: usize, out: &mut Buffered<'_>) -> Fallible {
    let (mut depth, mut in_string, mut escaped, mut just_opened) = (0_usize, false, false, false);
    let new_line = |out: &mut Buffered<'_>, depth: usize| write!(out, "\n{:1$}", "", depth.min(128) * width);
    for byte in json.bytes() {
        if in_string {
            (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\');
            out.write_all(&[byte])?;
        } else if !byte.is_ascii_whitespace() {
            let closes = matches!(byte, b'}' | b']');
            depth = depth.saturating_sub(closes.into());
            if closes != just_opened {
                new_line(out, depth)?;
            }
            out.write_all(&[byte])?;
            (in_string, just_opened) = (byte == b'"', matches!(byte, b'{' | b'['));
            depth += usize::from(just_opened);
            match byte {
                b',' => new_line(out, depth)?,
                b':' => out.write_all(b" ")?,
                _ => {}
            }
        }
    }
    Ok(())
}

struct Elements<F>(F);

impl<'a, F: FnMut(&str) -> Fallible> Visitor<'a> for Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of items")
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut elements: S) -> Result<(), S::Error> {
        while let Some(element) = elements.next_element::<Box<RawValue>>()? {
            (self.0)(element.get()).map_err(S::Error::custom)?;
        }
        Ok(())
    }
}
