//! Stages that most crawls want.

use serde::Serialize;
use siphasher::sip128::SipHasher13;

use super::Work;
use crate::{
    Flow, Pipeline,
    error::{Fallible, guarded},
    lock,
    row::{self, Cell, Field},
};

fn fields_of<'a>(item: &impl Serialize, scratch: &'a mut Vec<u8>) -> Fallible<Vec<Field<'a>>> {
    row::encode(item, scratch)?;
    row::fields(str::from_utf8(scratch)?)
}

fn is_filled(fields: &[Field<'_>], name: &str) -> bool {
    row::find(fields, name).is_some_and(|json| Cell::of(json).is_filled())
}

fn owned(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl<In: Send + 'static, Out: Send + 'static> Pipeline<In, Out> {
    /// Drops an item whose key was seen before, as the kind `Duplicate`. An item whose key is
    /// `None` is kept. Keys are part of checkpoints, as 16 bytes each.
    pub fn unique<K: Serialize>(self, key: impl Fn(&Out) -> K + Send + Sync + 'static) -> Self {
        self.unique_by(move |item, bytes| {
            row::encode(&key(item), bytes)?;
            Ok(bytes != b"null")
        })
    }

    /// Like [`unique`](Self::unique), with these fields as the key. An item in which none of them
    /// is filled is kept.
    pub fn unique_fields(self, names: impl IntoIterator<Item: Into<String>>) -> Self
    where
        Out: Serialize,
    {
        let names = owned(names);
        self.unique_by(move |item, bytes| {
            let fields = fields_of(item, bytes)?;
            let filled = names.iter().any(|name| is_filled(&fields, name));
            let key: Vec<_> = names.iter().map(|name| row::find(&fields, name).unwrap_or("null")).collect();
            *bytes = key.join(",").into_bytes();
            Ok(filled)
        })
    }

    /// Drops an item, as the kind `MissingField`, unless all these fields are filled: present, and
    /// not null, blank, `[]` or `{}`.
    pub fn require(self, names: impl IntoIterator<Item: Into<String>>) -> Self
    where
        Out: Serialize,
    {
        let names = owned(names);
        self.step("require".into(), |site, _| {
            move |item: Out, work: &mut Work| {
                let answer = fields_of(&item, &mut work.scratch).map(|fields| {
                    match names.iter().find(|name| !is_filled(&fields, name)) {
                        Some(name) => Flow::drop_as("MissingField", format!("missing field `{name}`")),
                        None => Flow::Keep(item),
                    }
                });
                site.settle(answer, work);
            }
        })
    }

    /// Counts how often each field is filled, in the stat `item_field_count/NAME`. A field that is
    /// always empty shows as 0, which is how a broken selector looks.
    pub fn count_fields(self) -> Self
    where
        Out: Serialize,
    {
        self.step("count_fields".into(), |site, _| {
            move |item: Out, work: &mut Work| {
                let answer = fields_of(&item, &mut work.scratch).map(|fields| {
                    let mut stat = String::with_capacity(64);
                    for (name, json) in fields {
                        stat.clear();
                        stat.extend(["item_field_count/", &name]);
                        site.reporter.stats.add(&stat, Cell::of(json).is_filled().into());
                    }
                    Flow::Keep(item)
                });
                site.settle(answer, work);
            }
        })
    }

    /// `key` writes the item's key, and says whether it has one.
    fn unique_by(self, key: impl Fn(&Out, &mut Vec<u8>) -> Fallible<bool> + Send + Sync + 'static) -> Self {
        self.step("unique".into(), |site, linker| {
            linker.filters += 1;
            let (seen, hasher) = (linker.seen.clone(), SipHasher13::new_with_keys(linker.filters, 0));
            move |item: Out, work: &mut Work| {
                let answer = guarded(|| key(&item, &mut work.scratch)).map(|has_key| {
                    if has_key {
                        let hash = hasher.hash(&work.scratch).as_u128();
                        if !lock(&seen).insert(hash) {
                            let key = String::from_utf8_lossy(&work.scratch);
                            return Flow::drop_as("Duplicate", format!("duplicate key {key}"));
                        }
                        work.output.keys.extend_from_slice(&hash.to_le_bytes());
                    }
                    Flow::Keep(item)
                });
                site.settle(answer, work);
            }
        })
    }
}
