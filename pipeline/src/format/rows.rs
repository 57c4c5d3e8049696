//! Reading rows back from a spool.

use std::{
    fmt,
    io::{BufRead, BufReader},
    ops::Range,
};

use crate::{
    error::Fallible,
    row::{self, Field},
    sink::Journal,
};

/// Which rows are read for their field names, before a header is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Survey {
    /// The first ones, which nearly always have every field. It saves parsing each row twice.
    Start,
    All,
}

/// A row has a field that the header lacks.
#[derive(Debug)]
pub(crate) struct LateField(pub(super) String);

impl fmt::Display for LateField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the field `{}` is not among the feed's fields", self.0)
    }
}

impl std::error::Error for LateField {}

/// A stretch of a spool, which can be read any number of times.
pub(crate) struct Rows<'a> {
    source: Option<(&'a Journal, Range<u64>)>,
    survey: Survey,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(spool: &'a Journal, range: Range<u64>, survey: Survey) -> Self {
        Self { source: Some((spool, range)), survey }
    }

    pub(crate) fn none() -> Self {
        Self { source: None, survey: Survey::All }
    }

    /// Calls `each` with runs of whole lines.
    pub(super) fn chunks(&self, each: impl FnMut(&str) -> Fallible) -> Fallible {
        self.read(Survey::All, each)
    }

    pub(super) fn each(&self, mut each: impl FnMut(&str) -> Fallible) -> Fallible {
        self.chunks(|chunk| row::lines(chunk).try_for_each(&mut each))
    }

    pub(super) fn each_split(&self, mut each: impl FnMut(&[Field<'_>]) -> Fallible) -> Fallible {
        self.chunks(|chunk| split(chunk, &mut each))
    }

    /// Like [`each_split`](Self::each_split), for the rows that the [`Survey`] covers.
    pub(super) fn survey(&self, mut each: impl FnMut(&[Field<'_>]) -> Fallible) -> Fallible {
        self.read(self.survey, |chunk| split(chunk, &mut each))
    }

    fn read(&self, extent: Survey, mut each: impl FnMut(&str) -> Fallible) -> Fallible {
        let Some((spool, range)) = &self.source else { return Ok(()) };
        let mut reader = BufReader::with_capacity(128 << 10, spool.read(range.clone())?);
        let mut chunk = Vec::new();
        while !reader.fill_buf()?.is_empty() {
            reader.buffer().clone_into(&mut chunk);
            reader.consume(chunk.len());
            reader.read_until(b'\n', &mut chunk)?;
            each(str::from_utf8(&chunk)?)?;
            if extent == Survey::Start {
                break;
            }
        }
        Ok(())
    }
}

fn split(chunk: &str, mut each: impl FnMut(&[Field<'_>]) -> Fallible) -> Fallible {
    let mut fields = Vec::new();
    row::lines(chunk).try_for_each(|row| row::split(row, &mut fields).and_then(|()| each(&fields)))
}
