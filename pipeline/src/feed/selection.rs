//! Which items a sink takes, and which of their fields.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    error::{Fallible, guarded},
    row,
};

type Test = dyn Fn(&dyn Any) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Filter {
    pub(super) item: (TypeId, &'static str),
    pub(super) test: Arc<Test>,
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub(super) filters: Vec<Filter>,
    /// Fields, each with the values that it may have.
    pub(super) matches: Vec<(String, Vec<Value>)>,
    /// Fields, each with its name in the output. Empty means all.
    pub(super) fields: Vec<(String, String)>,
}

impl Selection {
    /// Adds the item's row to `rows`, if the sink wants it.
    #[inline]
    pub(crate) fn add(&self, item: &dyn Any, row: &[u8], rows: &mut Vec<u8>) -> Fallible {
        if !self.filters.is_empty() && !guarded(|| Ok(self.filters.iter().all(|filter| (filter.test)(item))))?
        {
            return Ok(());
        }
        if self.fields.is_empty() && self.matches.is_empty() {
            rows.extend_from_slice(row);
            rows.push(b'\n');
            return Ok(());
        }
        self.add_by_fields(row, rows)
    }

    fn add_by_fields(&self, row: &[u8], rows: &mut Vec<u8>) -> Fallible {
        let fields = row::fields(str::from_utf8(row)?)?;
        for (name, allowed) in &self.matches {
            let value = serde_json::from_str(row::find(&fields, name).unwrap_or("null"));
            if !value.is_ok_and(|value| allowed.contains(&value)) {
                return Ok(());
            }
        }
        if self.fields.is_empty() {
            rows.extend_from_slice(row);
        } else {
            rows.push(b'{');
            for (name, output) in &self.fields {
                row::find(&fields, name).map(|json| row::push_member(rows, output, json)).transpose()?;
            }
            rows.push(b'}');
        }
        rows.push(b'\n');
        Ok(())
    }

    pub(super) fn columns(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.1.clone()).collect()
    }
}
