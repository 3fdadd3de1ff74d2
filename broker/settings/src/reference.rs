//! Keeps the tables of docs/settings.md equal to the code's.

use std::{env, fs};

use crate::{Scope, Setting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const MARK: &str = "<!-- Generated from here on: OTTLA_UPDATE=1 cargo test -p ottla-settings -->\n";

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn default(setting: &Setting) -> String {
    match setting.default {
        None => "unset".into(),
        Some("") => "empty".into(),
        Some("9223372036854775807" | "2147483647") => "no limit".into(),
        Some(value) => code(value),
    }
}

fn synonyms(setting: &Setting) -> String {
    let names: Vec<_> = setting
        .synonyms
        .iter()
        .map(|(name, _)| code(name))
        .collect();
    names.join(", ")
}

/// The settings of a scope, apart from the broker's that only supply a topic's default.
fn own(scope: Scope) -> impl Iterator<Item = &'static Setting> {
    let is_topic_default = |name| {
        let mut synonyms = Scope::Topic.all().iter().flat_map(|topic| topic.synonyms);
        synonyms.any(|synonym| synonym.0 == name)
    };
    (scope.all().iter()).filter(move |it| scope != Scope::Broker || !is_topic_default(it.name))
}

fn table(title: &str, columns: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = "|---".repeat(columns.len());
    let rows: String = rows
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect();
    format!(
        "\n## {title}\n\n| {} |\n{rule}|\n{rows}",
        columns.join(" | ")
    )
}

fn effective(title: &str, scope: Scope, last: &str, cell: fn(&Setting) -> String) -> String {
    let rows = own(scope).filter(|setting| !setting.inert).map(|it| {
        let values = it
            .kind
            .to_string()
            .replace("org.apache.kafka.common.replica.", "…");
        vec![code(it.name), it.doc.into(), default(it), values, cell(it)]
    });
    table(
        title,
        &["Setting", "Meaning", "Default", "Values", last],
        rows,
    )
}

fn tables() -> String {
    let applies = |it: &Setting| {
        if it.dynamic {
            "at once"
        } else {
            "at a restart"
        }
        .to_owned()
    };
    let inert = [Scope::Topic, Scope::Broker].into_iter().flat_map(|scope| {
        let inert = own(scope).filter(|setting| setting.inert);
        inert.map(move |it| {
            vec![
                code(it.name),
                scope.to_string(),
                it.doc.into(),
                synonyms(it),
            ]
        })
    });
    let refused = crate::foreign::UNSUPPORTED.iter();
    let refused = refused.map(|&(name, why)| vec![code(name), why.into()]);
    [
        effective("Topics", Scope::Topic, "Broker's default", synonyms),
        effective("Brokers", Scope::Broker, "A change applies", applies),
        effective("Groups", Scope::Group, "Broker's default", synonyms),
        table(
            "Accepted, without effect",
            &["Setting", "Of a", "Why", "Broker's default"],
            inert,
        ),
        table("Refused", &["Setting", "Why"], refused),
    ]
    .concat()
}

#[test]
fn the_reference_lists_every_setting_as_it_is() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, written) = page.split_once(MARK).unwrap();
    if env::var_os("OTTLA_UPDATE").is_some() {
        fs::write(PAGE, [introduction, MARK, &tables()].concat()).unwrap();
    } else {
        assert!(
            written == tables(),
            "docs/settings.md is out of date: {MARK}"
        );
    }
}
