//! Which controls belong to a form, and what each of them submits.

use std::cell::LazyCell;
use std::collections::HashMap;

use encoding_rs::Encoding;

use super::FormData;
use crate::page::html::tag::Tag;
use crate::page::tree::Tree;
use crate::page::xpath::normalize_space;
use crate::page::{Page, QueryError};

/// Finds the form that an element belongs to.
pub(super) fn owners(tree: &Tree) -> impl Fn(u32) -> Option<u32> {
    let ids = LazyCell::new(|| tree.ids());
    move |node| {
        if let Some(id) = tree.attribute(node, "form") {
            return ids.get(&id).copied().filter(|&form| tree.tag(form) == Tag::FORM);
        }
        let parsed_in = tree.form_owners.binary_search_by_key(&node, |owner| owner.0).ok();
        parsed_in
            .map(|at| tree.form_owners[at].1)
            .or_else(|| tree.ancestors(node).find(|&above| tree.tag(above) == Tag::FORM))
    }
}

/// The form's controls that are not disabled, in order.
pub(super) fn enabled(page: &Page, form: u32) -> Result<Vec<u32>, QueryError> {
    let all = page.css(":is(input, button, select, textarea):enabled:not(datalist *, template *)")?;
    let owner = owners(page.tree());
    Ok(all
        .into_iter()
        .filter_map(|control| control.element())
        .filter(|&control| owner(control) == Some(form))
        .collect())
}

fn kind(tree: &Tree, control: u32) -> String {
    let given = tree.attribute(control, "type").unwrap_or_default().to_ascii_lowercase();
    match tree.tag(control) {
        Tag::BUTTON if given != "reset" && given != "button" => "submit".into(),
        Tag::BUTTON | Tag::INPUT => given,
        other => other.name().into(),
    }
}

pub(super) fn submits(tree: &Tree, control: u32) -> bool {
    matches!(&*kind(tree, control), "submit" | "image")
}

/// The HTML standard's entry list.
pub(super) fn entries(
    tree: &Tree,
    controls: &[u32],
    button: Option<u32>,
    charset: &'static Encoding,
) -> FormData {
    let name_of = |control: u32| tree.attribute(control, "name").unwrap_or_default();
    let is_checked = |control: u32| tree.has_attribute(control, "checked");
    let radios = controls.iter().filter(|&&control| is_checked(control) && kind(tree, control) == "radio");
    let last_checked: HashMap<_, _> = radios.map(|&radio| (name_of(radio), radio)).collect();
    controls.iter().fold(FormData::new().charset(charset), |data, &control| {
        let (name, value, is_clicked) =
            (name_of(control), tree.attribute(control, "value"), button == Some(control));
        match &*kind(tree, control) {
            "image" if is_clicked => {
                let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
                data.field(format!("{prefix}x"), "0").field(format!("{prefix}y"), "0")
            }
            _ if name.is_empty() => data,
            "submit" if is_clicked => data.field(
                name,
                value.unwrap_or(if tree.tag(control) == Tag::INPUT { "Submit" } else { "" }.into()),
            ),
            "checkbox" if is_checked(control) => data.field(name, value.unwrap_or("on".into())),
            "radio" if last_checked.get(&name) == Some(&control) => {
                data.field(name, value.unwrap_or("on".into()))
            }
            "submit" | "image" | "reset" | "button" | "checkbox" | "radio" => data,
            "select" => chosen(tree, control).into_iter().fold(data, |data, value| data.field(&*name, value)),
            "textarea" => data.field(name, tree.string(control)),
            "file" => data.file(name, "", "", ""),
            "hidden" if name.eq_ignore_ascii_case("_charset_") => data.field(name, charset.name()),
            "hidden" => data.field(name, value.unwrap_or_default()),
            "email" | "url" => {
                data.field(name, value.unwrap_or_default().replace(['\r', '\n'], "").trim_ascii())
            }
            _ => data.field(name, value.unwrap_or_default().replace(['\r', '\n'], "")),
        }
    })
}

/// The values of the options that a `<select>` starts with.
fn chosen(tree: &Tree, select: u32) -> Vec<String> {
    let options = || tree.tagged(Tag::OPTION, select..tree.end(select));
    let is_enabled = |&option: &u32| {
        ![option, tree.parent(option)].iter().any(|&node| tree.has_attribute(node, "disabled"))
    };
    let mut chosen: Vec<_> = options().filter(|&option| tree.has_attribute(option, "selected")).collect();
    if !tree.has_attribute(select, "multiple") {
        let is_list = tree
            .attribute(select, "size")
            .is_some_and(|size| size.trim().parse().is_ok_and(|size: u32| size > 1));
        chosen = Vec::from_iter(chosen.pop().or_else(|| options().find(is_enabled).filter(|_| !is_list)));
    }
    let value = |option| {
        tree.attribute(option, "value").map_or_else(|| normalize_space(&tree.string(option)), String::from)
    };
    chosen.into_iter().filter(is_enabled).map(value).collect()
}
