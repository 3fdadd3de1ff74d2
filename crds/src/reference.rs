//! Keeps docs/resources.md equal to the definitions.

use std::{env, fs};

use serde_json::Value;

use crate::definitions::{BORROWED, definitions};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/resources.md");
const INTRODUCTION: &str = "\
<!-- Generated from the Rust types: UPDATE_CRDS=1 cargo test --package ottla-crds -->
# Resources

Every field of the `ottla.dev/v1alpha1` resources. `kubectl explain` shows the same.
[Settings](settings.md) lists what `config` takes.
";

fn type_of(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        let words = choices.iter().filter_map(Value::as_str);
        return words
            .map(|word| format!("`{word}`"))
            .collect::<Vec<_>>()
            .join(", ");
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["properties"].is_null() => "map".into(),
        Some(kind) => kind.into(),
        None if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        None => "any".into(),
    }
}

/// A row for each field below `schema`. Kubernetes' own types are left closed, and a type that
/// has been listed under another path refers to that.
fn rows<'a>(path: &str, schema: &'a Value, seen: &mut Vec<(String, &'a Value)>) -> String {
    let mut table = String::new();
    let mut fields: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .collect();
    // A pool repeats the cluster's fields, which should be the ones spelled out.
    fields.sort_by_key(|(name, _)| *name == "pools");
    for (name, field) in fields {
        let path = format!("{path}.{name}");
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|it| it.contains(&name.as_str().into()));
        let default = match &field["default"] {
            Value::Null if is_required => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{value}`"),
        };
        let meaning = field["description"]
            .as_str()
            .unwrap_or_default()
            .replace('|', "\\|");
        let (inner, suffix) = field
            .get("items")
            .map_or((field, ""), |items| (items, "[]"));
        let fields = &inner["properties"];
        let is_open = fields.is_object() && !BORROWED.contains(&name.as_str());
        let earlier = seen.iter().find(|(_, listed)| is_open && *listed == fields);
        let kind = earlier.map_or_else(|| type_of(field), |(path, _)| format!("as `{path}`"));
        table += &format!("| `{path}` | {kind} | {default} | {meaning} |\n");
        if is_open && earlier.is_none() {
            seen.push((path.clone(), fields));
            table += &rows(&format!("{path}{suffix}"), inner, seen);
        }
    }
    table
}

fn section(definition: &Value) -> String {
    let spec = &definition["spec"];
    let schema = &spec["versions"][0]["schema"]["openAPIV3Schema"];
    let mut text = format!("\n## {}\n", spec["names"]["kind"].as_str().unwrap());
    text += &format!("\n{}\n", schema["description"].as_str().unwrap_or_default());
    for part in ["spec", "status"] {
        text += "\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
        text += &rows(part, &schema["properties"][part], &mut Vec::new());
    }
    text
}

#[test]
fn the_reference_lists_every_field_as_it_is() {
    let sections = definitions().unwrap().into_iter();
    let sections = sections.map(|(_, yaml)| section(&serde_yaml::from_str(&yaml).unwrap()));
    let page = INTRODUCTION.to_owned() + &sections.collect::<String>();
    if env::var_os("UPDATE_CRDS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).unwrap() == page;
    assert!(
        is_current,
        "docs/resources.md is stale: run this test with UPDATE_CRDS=1"
    );
}
