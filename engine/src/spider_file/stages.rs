//! The pipeline of a spider file: required fields, duplicates, files and images.

use serde_json::{Map, Value};
use toml::Spanned;

use super::{
    Item, SpiderFile,
    schema::{Texts, texts},
};
use crate::{Error, Pipeline, Settings};

/// The start of the settings' names, the field that is read, and the field that is written.
const MEDIA: [(&str, &str, &str); 2] = [("FILES", "file_urls", "files"), ("IMAGES", "image_urls", "images")];

/// Adds the `FILES_*` and `IMAGES_*` settings, which a spider file's pipeline reads.
pub fn register_settings(settings: &mut Settings) {
    for (prefix, read, written) in MEDIA {
        let mut add = |name: &str, default: Value, meaning: String| {
            settings.register(&format!("{prefix}_{name}"), default, meaning);
        };
        add(
            "STORE",
            "".into(),
            format!("The folder or s3:// URL that an item's {written} are downloaded to."),
        );
        add("EXPIRES", 90.into(), format!("Days for which stored {written} are not downloaded again."));
        add("URLS_FIELD", read.into(), format!("The field that holds the URLs of an item's {written}."));
        add(
            "RESULT_FIELD",
            written.into(),
            format!("The field that gets the paths and checksums of its {written}."),
        );
    }
    settings.register("IMAGES_MIN_WIDTH", 0, "Narrower images are left out.");
    settings.register("IMAGES_MIN_HEIGHT", 0, "Lower images are left out.");
    settings.register("IMAGES_THUMBS", Map::new(), "Thumbnails, from each name to its width and height.");
}

/// The kinds of media that have a store, each with the field that lists their URLs.
fn stored(settings: &Settings) -> impl Iterator<Item = (&'static str, String)> {
    let text =
        |prefix: &str, name: &str| settings.get::<String>(&format!("{prefix}_{name}")).unwrap_or_default();
    let kinds = MEDIA.into_iter().filter(move |(prefix, ..)| !text(prefix, "STORE").is_empty());
    kinds.map(move |(prefix, ..)| (prefix, text(prefix, "URLS_FIELD")))
}

/// The fields whose URLs are downloaded, and so must be absolute.
pub(super) fn url_fields(settings: &Settings) -> Vec<String> {
    stored(settings).map(|(_, field)| field).collect()
}

pub(super) fn pipeline(file: &SpiderFile, settings: &Settings) -> Result<Pipeline<Item>, Error> {
    let (schema, source) = (&file.schema, &file.source);
    let fields: Vec<_> =
        schema.rules.iter().flat_map(|rule| rule.get_ref().fields()).map(|(name, _)| name).collect();
    let is_field = |name: &str| name == "url" || fields.iter().any(|field| field.get_ref() == name);
    let known = |name: &str| match is_field(name) {
        true => Ok(name.to_owned()),
        false => Err(format!("no rule has a field `{name}`")),
    };
    let names = |key: &Spanned<Texts>| {
        texts(Some(key)).map(|name| source.check(&name, known(name.get_ref()))).collect::<Result<Vec<_>, _>>()
    };

    let mut pipeline = Pipeline::new();
    if let Some(required) = &schema.require {
        pipeline = pipeline.require(names(required)?);
    }
    if let Some(key) = &schema.unique {
        pipeline = pipeline.unique_fields(names(key)?);
    }
    let mut results = Vec::new();
    for (prefix, field) in stored(settings).filter(|(_, field)| is_field(field)) {
        let result: String = settings.get(&format!("{prefix}_RESULT_FIELD"))?;
        results.push(result.clone());
        pipeline = media(pipeline, settings, prefix, field, result)?;
    }
    for (prefix, read, _) in MEDIA.into_iter().filter(|(_, read, _)| is_field(read)) {
        if stored(settings).all(|(own, _)| own != prefix) {
            tracing::warn!("`{read}` is not downloaded, since {prefix}_STORE is not set");
        }
    }
    let Some(expect) = schema.expect.as_ref().filter(|expect| expect.get_ref().fields().next().is_some())
    else {
        return Ok(pipeline);
    };
    for name in expect.get_ref().fields().filter(|name| !results.iter().any(|result| result == name)) {
        source.check(expect, known(name))?;
    }
    Ok(pipeline.count_fields())
}

#[cfg(not(feature = "files"))]
fn media(
    _: Pipeline<Item>,
    _: &Settings,
    prefix: &str,
    _: String,
    _: String,
) -> Result<Pipeline<Item>, Error> {
    Err(lacks_feature(prefix))
}

#[cfg(not(feature = "images"))]
fn lacks_feature(prefix: &str) -> Error {
    Error::Config(format!("{prefix}_STORE: this build lacks the `{}` feature", prefix.to_lowercase()))
}

#[cfg(feature = "files")]
fn media(
    pipeline: Pipeline<Item>,
    settings: &Settings,
    prefix: &str,
    field: String,
    result: String,
) -> Result<Pipeline<Item>, Error> {
    let days: u32 = settings.get(&format!("{prefix}_EXPIRES"))?;
    let files = crate::pipeline::Files::new(settings.get::<String>(&format!("{prefix}_STORE"))?)
        .expires(std::time::Duration::from_secs(u64::from(days) * 24 * 60 * 60));
    let files = match prefix {
        #[cfg(feature = "images")]
        "IMAGES" => files.images(images(settings)?),
        #[cfg(not(feature = "images"))]
        "IMAGES" => return Err(lacks_feature(prefix)),
        _ => files,
    };
    let has_field = field.clone();
    let urls = move |item: &Item| {
        let values =
            item.get(&field).map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        values.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    };
    Ok(pipeline.files(files, urls, move |item, stored| {
        if item.get(&has_field).is_some() {
            item.set(&result, serde_json::json!(stored));
        }
    }))
}

#[cfg(feature = "images")]
fn images(settings: &Settings) -> Result<crate::pipeline::Images, Error> {
    let images = crate::pipeline::Images::new()
        .min_size(settings.get("IMAGES_MIN_WIDTH")?, settings.get("IMAGES_MIN_HEIGHT")?);
    let thumbs: std::collections::BTreeMap<String, (u32, u32)> = settings.get("IMAGES_THUMBS")?;
    Ok(thumbs.iter().fold(images, |images, (name, &(width, height))| images.thumbnail(name, width, height)))
}
