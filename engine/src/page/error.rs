//! The error for an expression that does not compile.

use std::fmt;

/// What a parser objects to, and at which byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mistake {
    offset: usize,
    message: String,
}

impl Mistake {
    pub(super) fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    pub(super) fn too_deep(offset: usize, most: usize) -> Self {
        Self::new(offset, format!("nested more than {most} deep"))
    }

    pub(super) fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    pub(super) fn within(self, language: &'static str, expression: &str) -> QueryError {
        let offset = expression.floor_char_boundary(self.offset);
        QueryError { language, expression: expression.into(), mistake: self.at(offset) }
    }
}

/// A CSS selector, XPath, JSONPath or regular expression is not valid.
///
/// It prints the cause, then the expression with a caret under the place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryError {
    language: &'static str,
    expression: String,
    mistake: Mistake,
}

impl QueryError {
    /// The cause, on one line.
    pub fn message(&self) -> &str {
        &self.mistake.message
    }

    /// The place, as a byte offset into the expression.
    pub fn offset(&self) -> usize {
        self.mistake.offset
    }
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 60;
        let column = self.expression[..self.offset()].chars().count();
        let skipped = column.saturating_sub(SHOWN);
        let excerpt = self.expression.chars().skip(skipped).take(2 * SHOWN);
        let excerpt: String = excerpt.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let (language, message, indent) = (self.language, self.message(), column - skipped);
        write!(
            f,
            "invalid {language} at character {}: {message}\n    {excerpt}\n    {:indent$}^",
            column + 1,
            ""
        )
    }
}

impl std::error::Error for QueryError {}
