//! Parquet, with each column's type settled by a first pass over the rows.

use std::{fs::File, path::Path, sync::Arc};

use parquet::{
    basic::{Compression, LogicalType, Repetition, Type as Physical},
    data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    file::{
        properties::WriterProperties,
        reader::{FileReader, SerializedFileReader},
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    record::Field as Stored,
    schema::types::Type,
};

use super::{Columns, Rows};
use crate::{
    error::Fallible,
    row::{Cell, Field},
    sink::Buffered,
};

const CREATOR: &str = concat!("tower-crawl version ", env!("CARGO_PKG_VERSION"));
/// About how much memory a row group may take before it is written.
const GROUP_BYTES: usize = 8 << 20;

/// The narrowest type that holds every value so far without changing it.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unknown,
    Bool,
    /// Whole numbers that a double holds too.
    SmallInt,
    Int,
    Double,
    Text,
}

impl Kind {
    fn of(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b'n') => Self::Unknown,
            Some(b't' | b'f') => Self::Bool,
            Some(b'-' | b'0'..=b'9') => match json.parse::<i64>() {
                Ok(number) if number.unsigned_abs() <= 1 << 53 => Self::SmallInt,
                Ok(_) => Self::Int,
                Err(_) if crate::row::fraction(json).is_some() => Self::Double,
                Err(_) => Self::Text,
            },
            _ => Self::Text,
        }
    }

    fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => kind,
            (Self::SmallInt, kind @ (Self::Int | Self::Double))
            | (kind @ (Self::Int | Self::Double), Self::SmallInt) => kind,
            _ if self == other => self,
            _ => Self::Text,
        }
    }

    fn physical(self) -> Physical {
        match self {
            Self::Bool => Physical::BOOLEAN,
            Self::SmallInt | Self::Int => Physical::INT64,
            Self::Double => Physical::DOUBLE,
            Self::Unknown | Self::Text => Physical::BYTE_ARRAY,
        }
    }
}

/// One column of the row group that is being gathered. Values are text until they are written.
#[derive(Default)]
struct Chunk {
    text: String,
    ends: Vec<usize>,
    /// 1 for each row that has a value, and 0 for each that has none.
    levels: Vec<i16>,
}

impl Chunk {
    fn write(&mut self, kind: Kind, column: &mut SerializedColumnWriter<'_>) -> Fallible {
        match kind.physical() {
            Physical::BOOLEAN => self.write_parsed::<BoolType>(column)?,
            Physical::INT64 => self.write_parsed::<Int64Type>(column)?,
            Physical::DOUBLE => self.write_parsed::<DoubleType>(column)?,
            _ => {
                let all = ByteArray::from(self.text.as_str());
                let values: Vec<_> = self.spans().map(|(start, end)| all.slice(start, end - start)).collect();
                column.typed::<ByteArrayType>().write_batch(&values, Some(&self.levels), None)?;
            }
        }
        *self = Self::default();
        Ok(())
    }

    fn write_parsed<T>(&self, column: &mut SerializedColumnWriter<'_>) -> Fallible
    where
        T: DataType<T: std::str::FromStr<Err: std::error::Error + Send + Sync>>,
    {
        let values = self.spans().map(|(start, end)| self.text[start..end].parse());
        column.typed::<T>().write_batch(
            &values.collect::<Result<Vec<T::T>, _>>()?,
            Some(&self.levels),
            None,
        )?;
        Ok(())
    }

    fn spans(&self) -> impl Iterator<Item = (usize, usize)> {
        std::iter::once(0).chain(self.ends.iter().copied()).zip(self.ends.iter().copied())
    }
}

pub(super) fn render(
    earlier: Option<&Path>,
    rows: &Rows<'_>,
    listed: &[String],
    out: &mut Buffered<'_>,
) -> Fallible {
    let mut columns = Columns::default();
    let mut kinds = Vec::new();
    let mut note = |name: &str, guess: usize, kind: Kind| -> Fallible {
        let place = columns.place(name, guess)?;
        kinds.resize(columns.names.len(), Kind::Unknown);
        kinds[place] = kinds[place].with(kind);
        Ok(())
    };
    let mut note_row = |fields: &[Field<'_>]| {
        fields.iter().enumerate().try_for_each(|(at, (name, json))| note(name, at, Kind::of(json)))
    };
    each_earlier(earlier, &mut note_row)?;
    note_row(&Vec::from_iter(listed.iter().map(|name| (name.into(), "null"))))?;
    rows.each_split(note_row)?;

    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_created_by(CREATOR.into());
    let mut file =
        SerializedFileWriter::new(out, schema(&columns.names, &kinds)?, Arc::new(properties.build()))?;
    let mut write_group = |chunks: &mut [Chunk]| -> Fallible {
        let mut group = file.next_row_group()?;
        for (chunk, &kind) in chunks.iter_mut().zip(&kinds) {
            let mut column = group.next_column()?.ok_or("the schema lacks a column")?;
            chunk.write(kind, &mut column)?;
            column.close()?;
        }
        group.close()?;
        Ok(())
    };
    let mut chunks: Vec<_> = kinds.iter().map(|_| Chunk::default()).collect();
    let mut bytes = 0;
    let mut add_row = |fields: &[Field<'_>]| -> Fallible {
        chunks.iter_mut().for_each(|chunk| chunk.levels.push(0));
        bytes += chunks.len() * 2;
        // Backwards, so that the last of two fields with one name wins.
        for (at, (name, json)) in fields.iter().enumerate().rev().filter(|(_, field)| field.1 != "null") {
            let chunk =
                chunks.get_mut(columns.place(name, at)?).ok_or("the spool changed while it was read")?;
            if let Some(level @ 0) = chunk.levels.last_mut() {
                *level = 1;
                chunk.text.push_str(Cell::of(json).text());
                chunk.ends.push(chunk.text.len());
                bytes += json.len() + 8;
            }
        }
        if bytes >= GROUP_BYTES {
            bytes = 0;
            write_group(&mut chunks)?;
        }
        Ok(())
    };
    each_earlier(earlier, &mut add_row)?;
    rows.each_split(add_row)?;
    if bytes > 0 {
        write_group(&mut chunks)?;
    }
    file.close()?;
    Ok(())
}

fn schema(names: &[String], kinds: &[Kind]) -> Fallible<Arc<Type>> {
    let column = |(name, kind): (&String, &Kind)| {
        let logical = (kind.physical() == Physical::BYTE_ARRAY).then_some(LogicalType::String);
        let column =
            Type::primitive_type_builder(name, kind.physical()).with_repetition(Repetition::OPTIONAL);
        column.with_logical_type(logical).build().map(Arc::new)
    };
    let columns = names.iter().zip(kinds).map(column).collect::<Result<_, _>>()?;
    Ok(Arc::new(Type::group_type_builder("item").with_fields(columns).build()?))
}

/// Reads the rows of a file that we wrote. Another writer's types and metadata would not survive.
fn each_earlier(path: Option<&Path>, each: &mut impl FnMut(&[Field<'_>]) -> Fallible) -> Fallible {
    let Some(path) = path else { return Ok(()) };
    let file = SerializedFileReader::new(File::open(path)?)?;
    if !file.metadata().file_metadata().created_by().is_some_and(|by| by.starts_with("tower-crawl ")) {
        return Err("another program wrote it".into());
    }
    for row in file.get_row_iter(None)? {
        let row = row?;
        let json = row.get_column_iter().map(|(name, value)| match value {
            Stored::Null => Ok("null".into()),
            Stored::Bool(value) => Ok(value.to_string()),
            Stored::Long(value) => Ok(value.to_string()),
            Stored::Double(value) => Ok(serde_json::to_string(value)?),
            Stored::Str(value) => Ok(serde_json::to_string(value)?),
            _ => Err(format!("the column `{name}` has a type that we do not write").into()),
        });
        let json: Vec<String> = json.collect::<Fallible<_>>()?;
        each(&Vec::from_iter(
            row.get_column_iter().zip(&json).map(|((name, _), json)| (name.into(), json.as_str())),
        ))?;
    }
    Ok(())
}
