//! CSV, with a column for every field that any row has.

use std::{borrow::Cow, io::Write};

use super::{BOM, Columns, Earlier, Rows, Style};
use crate::{error::Fallible, row::Cell, sink::Buffered};

pub(super) fn render(
    earlier: Option<Earlier<'_>>,
    rows: &Rows<'_>,
    listed: &[String],
    style: &Style,
    out: &mut Buffered<'_>,
) -> Fallible {
    if !style.header && listed.is_empty() && earlier.is_some() {
        return Err("without a header line, `fields` must say what its columns are".into());
    }
    let (earlier, had_bom) = earlier.map(Earlier::read).transpose()?.unzip();
    let mut earlier = earlier.map(|text| {
        csv::ReaderBuilder::new().delimiter(style.delimiter).has_headers(style.header).from_reader(text)
    });
    let mut columns = Columns::default();
    if let Some(earlier) = earlier.as_mut().filter(|_| style.header) {
        let header = earlier.headers()?;
        check_delimiter(header, style.delimiter)?;
        header.iter().try_for_each(|name| columns.push(name).map(drop))?;
    }
    let mut place = |name: &str, guess: usize| columns.place(&defuse(name, style), guess);
    listed.iter().try_for_each(|name| place(name, 0).map(drop))?;
    if listed.is_empty() {
        rows.each_split(|fields| {
            fields.iter().enumerate().try_for_each(|(at, field)| place(&field.0, at).map(drop))
        })?;
    }

    if style.bom || had_bom == Some(true) {
        out.write_all(BOM)?;
    }
    let mut writer = csv::WriterBuilder::new()
        .delimiter(style.delimiter)
        .terminator(csv::Terminator::CRLF)
        .from_writer(out);
    let width = columns.names.len();
    if style.header && width > 0 {
        writer.write_record(&columns.names)?;
    }
    for record in earlier.iter_mut().flat_map(csv::Reader::records) {
        let record = record?;
        writer
            .write_record(record.iter().chain(std::iter::repeat_n("", width.saturating_sub(record.len()))))?;
    }
    let (mut order, mut record) = (vec![None; width], csv::ByteRecord::new());
    rows.each_split(|fields| {
        order.fill(None);
        for (at, (name, _)) in fields.iter().enumerate() {
            let slot = order.get_mut(columns.place(&defuse(name, style), at)?);
            *slot.ok_or_else(|| format!("the field `{name}` is not among the feed's fields"))? = Some(at);
        }
        record.clear();
        for at in &order {
            match at.map_or(Cell::Null, |at| Cell::of(fields[at].1)) {
                Cell::Text(text) => record.push_field(defuse(&text, style).as_bytes()),
                cell => record.push_field(cell.text().as_bytes()),
            }
        }
        Ok(writer.write_byte_record(&record)?)
    })?;
    Ok(writer.flush()?)
}

/// A file with another delimiter reads as one column, and would be appended to without an error.
fn check_delimiter(header: &csv::StringRecord, ours: u8) -> Fallible {
    let only = header.get(0).filter(|_| header.len() == 1).unwrap_or_default();
    match only.chars().find(|&c| ",;\t|".contains(c) && c != char::from(ours)) {
        Some(other) => Err(format!("its cells are separated by {other:?}; set `delimiter` to that").into()),
        None => Ok(()),
    }
}

/// Puts `'` before text that a spreadsheet would run as a formula.
#[inline]
fn defuse<'a>(text: &'a str, style: &Style) -> Cow<'a, str> {
    if !style.escape_formulas || text.as_bytes().first().is_none_or(u8::is_ascii_alphanumeric) {
        return text.into();
    }
    let runs = text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if runs && !is_number(text.trim_matches(' ')) { format!("'{text}").into() } else { text.into() }
}

/// A sign, then digits with any separators, or a number with an exponent.
fn is_number(text: &str) -> bool {
    let Some(digits) = text.strip_prefix(['+', '-']) else { return false };
    digits.contains(|c: char| c.is_ascii_digit())
        && (digits.bytes().all(|b| b.is_ascii_digit() || b == b'.' || b == b',')
            || text.parse::<f64>().is_ok())
}
