//! `spec.config`: checking it, and comparing it with what a cluster has.

use std::collections::{BTreeMap, BTreeSet};

use ottla_crds::Config;
use ottla_settings::{Scope, Values, items};

/// Settings to set, or with `None` to put back to their defaults.
pub type Changes = BTreeMap<String, Option<String>>;

/// The settings in their canonical spelling, or what is wrong with them.
pub fn check(scope: Scope, config: &Config) -> Result<Values, String> {
    let mut written = Values::new();
    for (name, value) in config {
        let text = value.text().ok_or_else(|| {
            format!("spec.config: {name:?} must be a string, a number, a boolean or a list")
        })?;
        written.insert(name.clone(), text);
    }
    let checked = scope.canonical(&written).and_then(|values| {
        let broker = if scope == Scope::Broker {
            &values
        } else {
            &Values::new()
        };
        scope
            .check_together(&values, broker)
            .map(|()| values.clone())
    });
    checked.map_err(|error| format!("spec.config: {error}"))
}

/// What turns `present` into `wanted`. Values are compared by what they mean.
pub fn changes(scope: Scope, wanted: &Values, present: &Values) -> Changes {
    let differs = |name: &String, value: &String| {
        !present
            .get(name)
            .is_some_and(|now| means_the_same(scope, name, value, now))
    };
    let set = wanted.iter().filter(|(name, value)| differs(name, value));
    let unset = present.keys().filter(|name| !wanted.contains_key(*name));
    let set = set.map(|(name, value)| (name.clone(), Some(value.clone())));
    set.chain(unset.map(|name| (name.clone(), None))).collect()
}

fn means_the_same(scope: Scope, name: &str, wanted: &str, present: &str) -> bool {
    let Some(setting) = scope.get(name) else {
        return wanted == present;
    };
    setting
        .canonical(present)
        .is_ok_and(|present| match setting.kind.is_list() {
            true => items(wanted).collect::<BTreeSet<_>>() == items(&present).collect(),
            false => wanted == present,
        })
}

/// The names in `changes`, for a message. Values stay out of events and logs.
pub fn names(changes: &Changes) -> String {
    changes
        .keys()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn topic(config: Value) -> Result<Values, String> {
        check(Scope::Topic, &from_value(config).unwrap())
    }

    #[test]
    fn a_value_is_the_same_however_it_is_written() {
        let cases = [
            (
                "retention.ms",
                "604800000",
                json!([604800000, "604800000", 6.048e8, "6.048e+08"]),
            ),
            ("retention.ms", "-1", json!([-1, "-1"])),
            (
                "retention.bytes",
                "9007199254740993",
                json!([9007199254740993_i64]),
            ),
            (
                "min.cleanable.dirty.ratio",
                "0.05",
                json!([0.05, "0.050", "5e-2"]),
            ),
            (
                "unclean.leader.election.enable",
                "true",
                json!([true, "true"]),
            ),
            (
                "cleanup.policy",
                "compact,delete",
                json!([["delete", "compact"], "compact, delete"]),
            ),
        ];
        for (name, stored, forms) in cases {
            let present = Values::from([(name.to_owned(), stored.to_owned())]);
            for form in forms.as_array().unwrap() {
                let wanted = topic(json!({name: form})).unwrap();
                assert_eq!(
                    changes(Scope::Topic, &wanted, &present),
                    Changes::new(),
                    "{form}"
                );
            }
        }
    }

    #[test]
    fn neighbouring_64_bit_integers_differ() {
        let wanted = topic(json!({"retention.bytes": 9007199254740993_i64})).unwrap();
        let present = topic(json!({"retention.bytes": 9007199254740992_i64})).unwrap();
        assert_eq!(
            names(&changes(Scope::Topic, &wanted, &present)),
            "retention.bytes"
        );
    }

    #[test]
    fn a_misplaced_setting_is_refused_with_the_name_that_was_meant() {
        let refusal = topic(json!({"log.retention.ms": 1})).unwrap_err();
        assert!(refusal.starts_with("spec.config: "), "{refusal}");
        assert!(refusal.ends_with("did you mean retention.ms?"), "{refusal}");
        assert!(
            topic(json!({"retention": {"ms": 1}}))
                .unwrap_err()
                .contains("\"retention\" must")
        );
    }
}
