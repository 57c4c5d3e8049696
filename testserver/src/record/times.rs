//! Expected counts.

use std::ops::{Range, RangeFrom, RangeInclusive, RangeTo, RangeToInclusive};

use crate::When;

/// How many requests are expected: made from a number such as `3`, or a range such as `1..` or `..=5`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Times {
    least: usize,
    below: usize,
}

impl Times {
    pub(crate) fn check(self, when: &When, got: usize) -> Result<(), String> {
        let Self { least, below } = self;
        let expected = match below {
            _ if (least..below).contains(&got) => return Ok(()),
            usize::MAX => format!("at least {least}"),
            _ if below - least.min(below) == 1 => least.to_string(),
            _ => format!("{least} to {}", below.saturating_sub(1)),
        };
        Err(format!("requests for `{when}`: expected {expected}, got {got}"))
    }
}

impl From<usize> for Times {
    fn from(count: usize) -> Self {
        (count..=count).into()
    }
}

impl From<Range<usize>> for Times {
    fn from(range: Range<usize>) -> Self {
        Self { least: range.start, below: range.end }
    }
}

impl From<RangeInclusive<usize>> for Times {
    fn from(range: RangeInclusive<usize>) -> Self {
        (*range.start()..range.end().saturating_add(1)).into()
    }
}

impl From<RangeFrom<usize>> for Times {
    fn from(range: RangeFrom<usize>) -> Self {
        (range.start..usize::MAX).into()
    }
}

impl From<RangeTo<usize>> for Times {
    fn from(range: RangeTo<usize>) -> Self {
        (0..range.end).into()
    }
}

impl From<RangeToInclusive<usize>> for Times {
    fn from(range: RangeToInclusive<usize>) -> Self {
        (0..=range.end).into()
    }
}
