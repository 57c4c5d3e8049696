//! CSV, with a column for every field that any row has.

use std::{borrow::Cow, collections::HashMap, io::Write};

use super::{BOM, Columns, Earlier, LateField, Rows, Style};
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
    let header = match earlier.as_mut().filter(|_| style.header) {
        Some(earlier) => earlier.headers()?.clone(),
        None => csv::StringRecord::new(),
    };
    check_header(&header, style.delimiter)?;
    let mut names = Columns::default();
    listed.iter().try_for_each(|name| names.place(name, 0).map(drop))?;
    if listed.is_empty() {
        rows.survey(|fields| {
            fields.iter().enumerate().try_for_each(|(at, field)| names.place(&field.0, at).map(drop))
        })?;
    }
    let (header, columns) = lay_out(&header, &names.names, style);

    if style.bom || had_bom == Some(true) {
        out.write_all(BOM)?;
    }
    let mut writer = csv::WriterBuilder::new()
        .buffer_capacity(128 << 10)
        .delimiter(style.delimiter)
        .terminator(csv::Terminator::CRLF)
        .from_writer(out);
    let width = header.len();
    if style.header && width > 0 {
        writer.write_record(&header)?;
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
            let column = columns.get(names.place(name, at)?);
            order[*column.ok_or_else(|| LateField(name.to_string()))?] = Some(at);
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

/// The header to write, and the column of each field. A field takes the earlier column of its
/// name, or else one that differs only in case and spaces, or else a new one.
fn lay_out(earlier: &csv::StringRecord, fields: &[String], style: &Style) -> (Vec<String>, Vec<usize>) {
    let mut header: Vec<_> = earlier.iter().map(str::to_owned).collect();
    let fields: Vec<_> = fields.iter().map(|name| defuse(name, style)).collect();
    let mut columns = vec![None; fields.len()];
    let mut taken = vec![false; header.len()];
    for spell in [str::to_owned, |name: &str| name.trim().to_lowercase()] {
        let free = earlier.iter().enumerate().filter(|(at, _)| !taken[*at]);
        let mut free: HashMap<_, _> = free.map(|(at, name)| (spell(name), at)).collect();
        for (name, column) in fields.iter().zip(&mut columns).filter(|(_, column)| column.is_none()) {
            *column = free.remove(&spell(name)).inspect(|&at| taken[at] = true);
        }
    }
    let place = |(name, column): (Cow<'_, str>, Option<usize>)| {
        column.unwrap_or_else(|| {
            header.push(name.into_owned());
            header.len() - 1
        })
    };
    let columns = fields.into_iter().zip(columns).map(place).collect();
    (header, columns)
}

/// Refuses files that would read without an error, but wrongly.
fn check_header(header: &csv::StringRecord, ours: u8) -> Fallible {
    if header.len() > 1 && header.iter().filter(|name| name.is_empty()).count() * 2 > header.len() {
        return Err("its first line is mostly empty, like a title; it must name the columns".into());
    }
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
