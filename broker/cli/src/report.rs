//! What a command prints: the same facts as tables for people, or as JSON for scripts.

use std::io::{self, Write};

use ottla_wire::NodeId;
use serde_json::{Map, Value};

use crate::terminal::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Named values, and tables of them. Names are in camel case, as JSON has them.
#[derive(Default)]
pub struct Report {
    fields: Row,
    tables: Vec<(&'static str, Vec<Row>)>,
}

pub type Row = Vec<(&'static str, Value)>;

/// `row![name: value, ...]`
macro_rules! row {
    ($($name:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($name), serde_json::json!($value))),*]
    };
}
pub(crate) use row;

pub fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

impl Report {
    pub fn new(fields: Row) -> Self {
        Self {
            fields,
            tables: Vec::new(),
        }
    }

    pub fn table(mut self, name: &'static str, rows: impl IntoIterator<Item = Row>) -> Self {
        self.tables.push((name, rows.into_iter().collect()));
        self
    }

    pub fn print(self, format: Format) -> anyhow::Result<()> {
        let text = match format {
            Format::Table => self.text(),
            Format::Json => format!("{:#}\n", self.json()),
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }

    fn json(self) -> Value {
        let object = |row: Row| Map::from_iter(row.into_iter().map(|(k, v)| (k.to_owned(), v)));
        let mut all = object(self.fields);
        for (name, rows) in self.tables {
            all.insert(name.to_owned(), rows.into_iter().map(object).collect());
        }
        all.into()
    }

    fn text(&self) -> String {
        let field = |(name, value): &(&str, Value)| vec![words(name) + ":", cell(value)];
        let mut blocks = vec![align(self.fields.iter().map(field).collect())];
        for (name, rows) in &self.tables {
            let Some(first) = rows.first() else {
                if self.fields.is_empty() {
                    blocks.push(format!("no {}\n", words(name)));
                }
                continue;
            };
            let heading = first
                .iter()
                .map(|(name, _)| words(name).to_uppercase().replace(' ', "-"));
            let cells = rows
                .iter()
                .map(|row| row.iter().map(|(_, value)| cell(value)).collect());
            blocks.push(align(
                [heading.collect()].into_iter().chain(cells).collect(),
            ));
        }
        blocks.retain(|block| !block.is_empty());
        blocks.join("\n")
    }
}

fn words(camel: &str) -> String {
    let word = |c: char| {
        if c.is_uppercase() {
            format!(" {}", c.to_lowercase())
        } else {
            c.into()
        }
    };
    camel.chars().map(word).collect()
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    };
    if text.is_empty() {
        "-".to_owned()
    } else {
        text
    }
}

fn align(lines: Vec<Vec<String>>) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..lines.first().map_or(0, Vec::len))
        .filter_map(width)
        .collect();
    let mut text = String::new();
    for line in &lines {
        let padded = line
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        text += padded.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> Report {
        let rows = [
            row![name: "a\x1b[2J", inSync: [1, 2]],
            row![name: "é", inSync: ()],
        ];
        Report::new(row![isHealthy: true])
            .table("topics", rows)
            .table("moves", [])
    }

    #[test]
    fn a_table_is_aligned_and_holds_nothing_that_a_terminal_would_act_on() {
        let lines = [
            "is healthy:  yes",
            "",
            "NAME        IN-SYNC",
            "a\\u{1b}[2J  1,2",
            "é           -",
        ];
        assert_eq!(report().text().lines().collect::<Vec<_>>(), lines);
    }

    #[test]
    fn json_keeps_the_types_and_the_empty_tables() {
        let expected = serde_json::json!({
            "isHealthy": true,
            "topics": [{"name": "a\x1b[2J", "inSync": [1, 2]}, {"name": "é", "inSync": null}],
            "moves": [],
        });
        assert_eq!(report().json(), expected);
    }
}
