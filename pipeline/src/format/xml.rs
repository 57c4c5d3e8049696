//! XML, as `<items><item><name>text</name></item></items>`.

use std::io::{self, Read, Write};

use quick_xml::events::Event;
use serde_json::value::RawValue;

use super::{Earlier, Rows, Style};
use crate::{
    error::Fallible,
    row::{self, Cell, Field},
    sink::Buffered,
};

/// Values nested deeper than this are written as JSON text. Common parsers stop at 256.
const DEEPEST: usize = 64;

pub(super) fn render(
    earlier: Option<Earlier<'_>>,
    rows: &Rows<'_>,
    style: &Style,
    out: &mut Buffered<'_>,
) -> Fallible {
    let root = &style.root_element;
    if let Some(name) = [root, &style.item_element].into_iter().find(|name| !is_name(name)) {
        return Err(format!("`{name}` cannot be the name of an XML element").into());
    }
    match earlier.map(|earlier| end_of_items(earlier, root)).transpose()?.flatten().zip(earlier) {
        Some((end, earlier)) => drop(io::copy(&mut earlier.read()?.0.take(end), out)?),
        None => writeln!(out, "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<{root}>")?,
    }
    let mut writer = Writer { text: String::new(), indent: style.indent };
    rows.each_split(|fields| {
        writer.text.clear();
        writer.text.extend(std::iter::repeat_n(' ', style.indent));
        writer.element(&style.item_element, |writer| writer.children(fields, 2))?;
        writer.text.push('\n');
        Ok(out.write_all(writer.text.as_bytes())?)
    })?;
    Ok(writeln!(out, "</{root}>")?)
}

/// Where the root's end tag starts, or `None` if the root is an empty tag.
fn end_of_items(earlier: Earlier<'_>, root: &str) -> Fallible<Option<u64>> {
    let mut reader = quick_xml::Reader::from_reader(earlier.read()?.0);
    let (mut buffer, mut depth, mut end) = (Vec::new(), 0_usize, None);
    loop {
        buffer.clear();
        let at = reader.buffer_position();
        match reader.read_event_into(&mut buffer)? {
            Event::Decl(declared)
                if declared
                    .encoding()
                    .transpose()?
                    .is_some_and(|name| !name.eq_ignore_ascii_case("utf-8")) =>
            {
                return Err("its encoding is not UTF-8".into());
            }
            Event::Start(tag) | Event::Empty(tag)
                if depth == 0 && (end.is_some() || tag.name().as_ref() != root) =>
            {
                return Err(format!("it is not one <{root}> element").into());
            }
            Event::Start(_) => depth += 1,
            Event::Empty(_) if depth == 0 => end = Some(None),
            Event::End(_) => {
                depth = depth.saturating_sub(1);
                end = (depth == 0).then_some(Some(at));
            }
            Event::Eof => return Ok(end.ok_or_else(|| format!("it does not end with </{root}>"))?),
            _ => {}
        }
    }
}

/// Names that every XML parser takes, of any edition, with no namespace.
fn is_name(name: &str) -> bool {
    let letter = |c: char| {
        c.is_ascii_alphabetic()
            || matches!(c, '_' | 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='ı' | 'Α'..='Ρ' | 'Σ'..='ώ' | 'А'..='я')
            || matches!(c, 'ぁ'..='ゔ' | 'ァ'..='ヺ' | '一'..='龥' | '가'..='힣')
    };
    name.starts_with(letter)
        && name.chars().all(|c| c.is_ascii_alphanumeric() || letter(c) || c == '-' || c == '.')
}

struct Writer {
    text: String,
    indent: usize,
}

impl Writer {
    /// A name that no element can have becomes `<field name="...">`.
    fn element(&mut self, name: &str, content: impl FnOnce(&mut Self) -> Fallible) -> Fallible {
        let tag = if is_name(name) { name } else { "field" };
        self.text.extend(["<", tag]);
        if tag != name {
            self.text.push_str(" name=\"");
            self.escape(name, true);
            self.text.push('"');
        }
        self.text.push('>');
        content(self)?;
        self.text.extend(["</", tag, ">"]);
        Ok(())
    }

    fn children(&mut self, fields: &[Field<'_>], depth: usize) -> Fallible {
        for (name, json) in fields {
            self.new_line(depth);
            self.element(name, |writer| writer.value(json, depth))?;
        }
        self.new_line(depth - 1);
        Ok(())
    }

    fn value(&mut self, json: &str, depth: usize) -> Fallible {
        match Cell::of(json) {
            Cell::Nested(json) if depth < DEEPEST && json.starts_with('{') => {
                self.children(&row::fields(json)?, depth + 1)
            }
            Cell::Nested(json) if depth < DEEPEST && json.starts_with('[') => {
                let values: Vec<&RawValue> = serde_json::from_str(json)?;
                self.children(
                    &Vec::from_iter(values.iter().map(|value| ("value".into(), value.get()))),
                    depth + 1,
                )
            }
            cell => {
                self.escape(cell.text(), false);
                Ok(())
            }
        }
    }

    fn new_line(&mut self, depth: usize) {
        if self.indent > 0 {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(' ', self.indent * depth));
        }
    }

    /// Characters that XML 1.0 cannot hold at all become U+FFFD.
    fn escape(&mut self, text: &str, in_attribute: bool) {
        if !text
            .bytes()
            .fold(false, |any, byte| any | matches!(byte, ..b' ' | b'&' | b'<' | b'>' | b'"' | 0xef))
        {
            return self.text.push_str(text);
        }
        for c in text.chars() {
            match c {
                '&' => self.text.push_str("&amp;"),
                '<' => self.text.push_str("&lt;"),
                '>' => self.text.push_str("&gt;"),
                '\r' => self.text.push_str("&#13;"),
                '"' if in_attribute => self.text.push_str("&quot;"),
                '\n' if in_attribute => self.text.push_str("&#10;"),
                '\t' if in_attribute => self.text.push_str("&#9;"),
                '\n' | '\t' => self.text.push(c),
                ..' ' | '\u{fffe}' | '\u{ffff}' => self.text.push('\u{fffd}'),
                _ => self.text.push(c),
            }
        }
    }
}
