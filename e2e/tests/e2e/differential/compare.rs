//! Comparing two transcripts field by field.
//!
//! A reply is flattened to paths such as `Topics[orders].Partitions[0].LeaderId`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::exceptions::{GENERATED, IGNORED, OWN};
use super::schema::NO_ID;
use super::session::{Exchange, NAME_PREFIX};

/// Fields that tell the entries of a list apart. Kafka's order is mostly that of a hash table.
const KEYS: &[&str] = &[
    "ApiKey",
    "EntityType",
    "Feature",
    "GroupId",
    "Key",
    "MemberId",
    "Mechanism",
    "Name",
    "Operation",
    "Partition",
    "PartitionId",
    "PartitionIndex",
    "Index",
    "PatternType",
    "ResourceType",
    "ResourceName",
    "Topic",
    "TopicName",
    "TransactionalId",
    "User",
];
/// Lists whose order means something.
const ORDERED: &[&str] = &["Records", "Synonyms", "Headers", "RecordErrors"];
const MOST_LINES: usize = 12;

type Fields = BTreeMap<String, Value>;

/// A description of each exchange in which the brokers differ.
pub fn differences(prefix: &str, kafka: &[Exchange], ottla: &[Exchange]) -> Vec<String> {
    let (mut kafkas, mut ottlas) = (Flattener::new(prefix), Flattener::new(prefix));
    let mut found = Vec::new();
    for (theirs, ours) in kafka.iter().zip(ottla) {
        let Exchange {
            step, api, version, ..
        } = ours;
        let heading = format!(
            "{api} v{version} ({step}): {:.900}",
            ours.request.to_string()
        );
        if (theirs.api, theirs.version, &theirs.step) != (api, *version, step) {
            found.push(format!(
                "{heading}\n    the scenario took another path on Kafka"
            ));
            break;
        }
        let lines = differing(ours, &kafkas.flatten(theirs), &ottlas.flatten(ours));
        if !lines.is_empty() {
            let shown = lines[..lines.len().min(MOST_LINES)].join("\n    ");
            found.push(format!("{heading}\n    {shown}").replace(prefix, "~"));
        }
    }
    if found.is_empty() && kafka.len() != ottla.len() {
        found.push(format!(
            "{} calls on Kafka, {} on Ottla",
            kafka.len(),
            ottla.len()
        ));
    }
    found
}

fn differing(exchange: &Exchange, kafka: &Fields, ottla: &Fields) -> Vec<String> {
    let everywhere = IGNORED.iter().filter(|(api, _)| matches(api, exchange.api));
    let mut ignored: Vec<_> = everywhere.map(|&(_, path)| path).collect();
    ignored.extend(&exchange.ignored);
    let paths: BTreeSet<_> = kafka.keys().chain(ottla.keys()).collect();
    let absent = json!("(absent)");
    let mut unmet: Vec<_> = exchange.deliberate.iter().collect();
    let mut lines = Vec::new();
    for path in paths {
        let [theirs, ours] = [kafka, ottla].map(|side| side.get(path).unwrap_or(&absent));
        let is_meant = |(pattern, kafka, ottla): &(&str, Value, Value)| {
            matches(pattern, path) && (kafka, ottla) == (theirs, ours)
        };
        unmet.retain(|deliberate| !is_meant(deliberate));
        if theirs != ours
            && !exchange.deliberate.iter().any(is_meant)
            && !ignored.iter().any(|pattern| matches(pattern, path))
        {
            let [theirs, ours] = [theirs, ours].map(Value::to_string);
            lines.push(format!("{path}: Kafka {theirs:.200}, Ottla {ours:.200}"));
        }
    }
    lines.extend(
        unmet.iter().map(|(path, theirs, ours)| {
            format!("{path}: expected Kafka {theirs} and Ottla {ours}")
        }),
    );
    lines
}

/// Whether `text` fits `pattern`, in which `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((head, rest)) => text.strip_prefix(head).is_some_and(|tail| {
            (0..=tail.len()).any(|skip| tail.get(skip..).is_some_and(|end| matches(rest, end)))
        }),
    }
}

/// Flattens one broker's replies. Each id that the broker generated becomes its rank by first
/// appearance, so two replies agree only if their ids relate in the same way.
struct Flattener<'a> {
    prefix: &'a str,
    ids: Vec<(&'static str, Value)>,
    asks_for_internal: bool,
    keeps_order: bool,
    fields: Fields,
}

impl<'a> Flattener<'a> {
    fn new(prefix: &'a str) -> Self {
        Self {
            prefix,
            ids: Vec::new(),
            asks_for_internal: false,
            keeps_order: false,
            fields: Fields::new(),
        }
    }

    fn flatten(&mut self, exchange: &Exchange) -> Fields {
        self.asks_for_internal = exchange.request.to_string().contains("\"__");
        self.keeps_order = exchange.api == "Fetch";
        self.walk(String::new(), "", &exchange.reply);
        std::mem::take(&mut self.fields)
    }

    fn walk(&mut self, path: String, field: &str, value: &Value) {
        match value {
            Value::Object(object) => self.walk_object(&path, object),
            Value::Array(items) if items.iter().all(Value::is_object) => {
                self.fields.insert(path.clone(), json!("a list"));
                self.walk_list(&path, field, items);
            }
            _ => {
                let value = self.alias(field, value);
                self.fields.insert(path, value);
            }
        }
    }

    fn walk_object(&mut self, path: &str, object: &Map<String, Value>) {
        let failed = object.get("ErrorCode").is_some_and(|code| code != 0);
        for (field, value) in object {
            if !(failed && field == "ErrorMessage") {
                let dot = if path.is_empty() { "" } else { "." };
                self.walk(format!("{path}{dot}{field}"), field, value);
            }
        }
    }

    fn walk_list(&mut self, path: &str, field: &str, items: &[Value]) {
        let own = items.iter().filter(|item| !self.is_anothers(item));
        let mut keyed: Vec<_> = own.map(|item| (self.key(item), item)).collect();
        if self.keeps_order || ORDERED.contains(&field) {
            keyed.iter_mut().for_each(|(key, _)| key.clear());
        } else {
            keyed.sort_by_cached_key(|(key, item)| {
                let ids = GENERATED
                    .iter()
                    .map(|(field, _)| self.rank(field, &item[field]));
                (
                    key.clone(),
                    item["ErrorCode"].as_i64(),
                    ids.collect::<Vec<_>>(),
                )
            });
        }
        let mut repeats = BTreeMap::new();
        for (key, item) in keyed {
            let repeat = repeats
                .entry(key.clone())
                .and_modify(|n| *n += 1)
                .or_insert(0);
            let label = match repeat {
                0 if !key.is_empty() => key,
                _ => format!("{key}#{repeat}"),
            };
            self.walk(format!("{path}[{label}]"), field, item);
        }
    }

    /// Whether a list's entry is about what another scenario made, or caused to be made.
    fn is_anothers(&self, item: &Value) -> bool {
        let mut names = KEYS.iter().filter_map(|&key| item[key].as_str());
        names.any(|name| {
            let is_internal = name.starts_with("__") && !self.asks_for_internal;
            is_internal || (name.starts_with(NAME_PREFIX) && !name.starts_with(self.prefix))
        })
    }

    fn key(&self, item: &Value) -> String {
        let parts = KEYS.iter().filter_map(|&key| match &item[key] {
            Value::String(text) if kind_of_id(key, &item[key]).is_none() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        });
        parts.collect::<Vec<_>>().join(" ")
    }

    fn rank(&self, field: &str, value: &Value) -> Option<usize> {
        let kind = kind_of_id(field, value)?;
        let mut of_kind = self.ids.iter().filter(|(known, _)| *known == kind);
        of_kind.position(|(_, id)| id == value)
    }

    fn alias(&mut self, field: &str, value: &Value) -> Value {
        if OWN.contains(&field) && !is_none(field, value) {
            return json!("(the broker's own)");
        }
        let Some(kind) = kind_of_id(field, value) else {
            return value.clone();
        };
        if self.rank(field, value).is_none() {
            self.ids.push((kind, value.clone()));
        }
        json!(format!("({kind} {})", self.rank(field, value).unwrap()))
    }
}

fn kind_of_id(field: &str, value: &Value) -> Option<&'static str> {
    let &(_, kind) = GENERATED.iter().find(|(name, _)| *name == field)?;
    (!is_none(field, value)).then_some(kind)
}

/// Whether `value` is one of the protocol's ways to say "none".
fn is_none(field: &str, value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value == NO_ID
        || value == -1
        || (field == "SessionId" && value == 0)
}

#[test]
fn transcripts_agree_up_to_order_and_generated_ids_but_not_on_a_changed_field() {
    let transcript = |topics: Value| {
        [Exchange {
            step: String::new(),
            api: "Metadata",
            version: 12,
            request: json!({}),
            reply: json!({"Topics": topics}),
            ignored: Vec::new(),
            deliberate: Vec::new(),
        }]
    };
    let topic = |name, id, code| json!({"Name": name, "TopicId": id, "ErrorCode": code});
    let kafka = transcript(json!([topic("a", "01", 0), topic("b", "02", 0)]));
    let count = |topics| differences("diff-x", &kafka, &transcript(topics)).len();
    assert_eq!(count(json!([topic("b", "07", 0), topic("a", "08", 0)])), 0);
    assert_eq!(count(json!([topic("a", "07", 0), topic("b", "07", 0)])), 1);
    assert_eq!(count(json!([topic("a", "07", 0), topic("b", NO_ID, 0)])), 1);
    assert_eq!(count(json!([topic("a", "07", 0), topic("b", "08", 3)])), 1);
    assert_eq!(count(json!([topic("a", "07", 0)])), 1);
    assert_eq!(count(Value::Null), 1);
}
