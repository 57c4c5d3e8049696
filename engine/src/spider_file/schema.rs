//! The keys of a spider file, as written.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, MapAccess, SeqAccess,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use serde_json::Value;
use toml::Spanned;

use super::RequestSpec;
use crate::Expect;

pub(super) type SettingsTable = BTreeMap<Spanned<String>, Json>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Schema {
    pub(super) name: Option<String>,
    pub(super) start_urls: Option<Spanned<Texts>>,
    pub(super) start_urls_file: Option<Spanned<String>>,
    pub(super) allowed_domains: Option<Spanned<Texts>>,
    pub(super) unique: Option<Spanned<Texts>>,
    pub(super) require: Option<Spanned<Texts>>,
    pub(super) args: BTreeMap<String, Json>,
    pub(super) settings: SettingsTable,
    pub(super) requests: Vec<Spanned<RequestSpec>>,
    pub(super) sitemaps: Option<Spanned<SitemapsSpec>>,
    pub(super) rules: Vec<Spanned<RuleSpec>>,
    pub(super) expect: Option<Spanned<Expect>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SitemapsSpec {
    pub(super) urls: Spanned<Texts>,
    pub(super) follow: Option<Spanned<Texts>>,
    pub(super) since: Option<Spanned<Json>>,
    #[serde(default)]
    pub(super) alternates: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RuleSpec {
    pub(super) allow: Option<Spanned<Texts>>,
    pub(super) deny: Option<Spanned<Texts>>,
    pub(super) allow_domains: Option<Spanned<Texts>>,
    pub(super) deny_domains: Option<Spanned<Texts>>,
    pub(super) deny_extensions: Option<Spanned<Texts>>,
    pub(super) restrict_css: Option<Spanned<Texts>>,
    #[serde(alias = "restrict_xpaths")]
    pub(super) restrict_xpath: Option<Spanned<Texts>>,
    pub(super) ignore_params: Option<Spanned<Texts>>,
    pub(super) obey_nofollow: bool,
    pub(super) priority: i32,
    pub(super) follow: Option<bool>,
    pub(super) each: Option<Spanned<Written>>,
    pub(super) next: Option<Spanned<Written>>,
    pub(super) links: Option<Spanned<Written>>,
    item: Option<BTreeMap<Spanned<String>, Written>>,
}

impl RuleSpec {
    pub(super) fn has_item(&self) -> bool {
        self.item.is_some()
    }

    /// The item's fields, in the order of the file.
    pub(super) fn fields(&self) -> Vec<(&Spanned<String>, &SelectorSpec)> {
        let mut fields: Vec<_> = self.item.iter().flatten().map(|(name, field)| (name, &field.0)).collect();
        fields.sort_by_key(|(name, _)| name.span().start);
        fields
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SelectorSpec {
    pub(super) css: Option<String>,
    pub(super) xpath: Option<String>,
    pub(super) json: Option<String>,
    pub(super) json_ld: Option<String>,
    pub(super) microdata: Option<String>,
    pub(super) open_graph: Option<String>,
    pub(super) script: Option<String>,
    pub(super) meta: Option<String>,
    pub(super) value: Option<Json>,
    pub(super) path: Option<String>,
    pub(super) re: Option<String>,
    pub(super) all: bool,
    pub(super) text: bool,
    pub(super) absolute: bool,
    pub(super) param: Option<String>,
}

/// A selector as a table, or as a string of CSS.
pub(super) struct Written(pub(super) SelectorSpec);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = SelectorSpec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a CSS selector in quotes, or a table such as { xpath = \"//h1/text()\" }")
            }

            fn visit_str<E>(self, css: &str) -> Result<SelectorSpec, E> {
                Ok(SelectorSpec { css: Some(css.into()), ..SelectorSpec::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<SelectorSpec, A::Error> {
                SelectorSpec::deserialize(MapAccessDeserializer::new(table))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// A list of strings, or one on its own, which has no place of its own.
pub(super) struct Texts(pub(super) Vec<Spanned<String>>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<Spanned<String>>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(vec![Spanned::new(0..0, text.into())])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// The strings of a key, each with its place.
pub(super) fn texts(key: Option<&Spanned<Texts>>) -> impl Iterator<Item = Spanned<&str>> {
    key.into_iter().flat_map(|list| {
        list.get_ref().0.iter().map(|text| {
            Spanned::new(if text.span().is_empty() { list.span() } else { text.span() }, &**text.get_ref())
        })
    })
}

/// Any TOML value as JSON, with dates as their text.
pub(super) struct Json(pub(super) Value);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self(plain(value)))
    }
}

/// The `toml` crate hands a date over as a table with one private key.
pub(super) fn plain(value: Value) -> Value {
    match value {
        Value::Array(list) => list.into_iter().map(plain).collect(),
        Value::Object(mut table) => table
            .remove("$__toml_private_datetime")
            .unwrap_or_else(|| table.into_iter().map(|(name, value)| (name, plain(value))).collect()),
        scalar => scalar,
    }
}

/// A string as it is, and anything else as JSON.
pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
