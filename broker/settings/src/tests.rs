use std::time::Duration;

use crate::*;

fn values(pairs: &[(&str, &str)]) -> Values {
    let owned = pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()));
    owned.collect()
}

fn broker(pairs: &[(&str, &str)]) -> BrokerSettings {
    BrokerSettings::from_values(&values(pairs)).unwrap()
}

fn refusal(scope: Scope, name: &str, value: &str) -> String {
    let refused = scope.canonical(&values(&[(name, value)]));
    refused.unwrap_err().to_string()
}

#[test]
fn every_setting_is_unique_documented_and_has_a_canonical_default() {
    for scope in [Scope::Topic, Scope::Broker, Scope::Group] {
        assert!(scope.all().is_sorted_by(|a, b| a.name < b.name));
        for setting in scope.all() {
            assert!(setting.doc.ends_with('.'), "{}", setting.name);
            if let Some(default) = setting.default {
                assert_eq!(setting.parse(default).unwrap(), default);
            }
        }
    }
}

#[test]
fn every_accepted_extreme_fits_its_field() {
    let extremes = ["-9223372036854775808", "-1", "0", "32767", "2147483647", ""];
    let all = Scope::Broker.all().iter().chain(Scope::Topic.all());
    for setting in all {
        for value in extremes.into_iter().chain(["9223372036854775807"]) {
            let given = values(&[(setting.name, value)]);
            let broker = BrokerSettings::default().with(&given);
            assert!(TopicSettings::resolve(&given, &broker).segment_bytes > 0);
        }
    }
}

#[test]
fn a_synonyms_default_equals_the_default_that_it_stands_for() {
    let defaults = Scope::Broker.all().iter();
    let defaults = defaults.filter_map(|s| Some((s.name.into(), s.default?.into())));
    let spelled_out = BrokerSettings::from_values(&defaults.collect()).unwrap();
    assert_eq!(spelled_out.topic_defaults, TopicSettings::default());
    assert_eq!(
        GroupSettings::resolve(&Values::new(), &spelled_out),
        GroupSettings::resolve(&Values::new(), &BrokerSettings::default())
    );
}

#[test]
fn a_topic_overrides_the_broker_whose_finest_unit_wins() {
    let hours = broker(&[("log.retention.hours", "72")]);
    assert_eq!(hours.topic_defaults.retention_ms, Some(259_200_000));
    let both = hours.with(&values(&[("log.retention.ms", "5")]));
    assert_eq!(both.topic_defaults.retention_ms, Some(5));
    let topic = TopicSettings::resolve(&values(&[("retention.ms", "-1")]), &both);
    assert_eq!(topic.retention_ms, None);
    let for_ever = broker(&[("log.retention.hours", "-1")]);
    assert_eq!(for_ever.topic_defaults.retention_ms, None);
}

#[test]
fn durations_take_their_unit_from_the_name() {
    let settings = broker(&[("offsets.retention.minutes", "2")]);
    assert_eq!(settings.offsets_retention, Duration::from_secs(120));
    assert_eq!(settings.broker_session_timeout, Duration::from_secs(3));
}

#[test]
fn min_isr_follows_the_replication_factor_and_never_exceeds_it() {
    let unset = TopicSettings::default();
    assert_eq!([1, 2, 3, 5].map(|n| unset.min_isr(n)), [1, 1, 2, 2]);
    let three = broker(&[("min.insync.replicas", "3")]).topic_defaults;
    assert_eq!([1, 2, 3, 5].map(|n| three.min_isr(n)), [1, 2, 3, 3]);
}

#[test]
fn a_misplaced_or_misspelt_name_gets_the_name_that_was_meant() {
    for (scope, written, meant) in [
        (Scope::Topic, "log.retention.ms", "retention.ms"),
        (Scope::Topic, "log.retention.hours", "retention.ms"),
        (Scope::Topic, "retension.ms", "retention.ms"),
        (Scope::Topic, "CLEANUP_POLICY", "cleanup.policy"),
        (Scope::Topic, "minInsyncReplicas", "min.insync.replicas"),
        (Scope::Broker, "max.message.bytes", "message.max.bytes"),
    ] {
        let message = refusal(scope, written, "1");
        assert!(
            message.ends_with(&format!("did you mean {meant}?")),
            "{message}"
        );
    }
    assert_eq!(
        refusal(Scope::Topic, "colour", "1"),
        r#""colour" is not a topic setting"#
    );
}

#[test]
fn a_bad_value_is_refused_with_what_would_do() {
    assert_eq!(
        refusal(Scope::Topic, "retention.ms", "7d"),
        r#"retention.ms can't be "7d": it must be a 64-bit integer, -1 or more"#
    );
    assert!(refusal(Scope::Topic, "remote.storage.enable", "true").contains("lacks"));
    assert!(refusal(Scope::Broker, "log.dirs", "/data").contains("--data-dir"));
}

#[test]
fn a_minimum_above_its_maximum_is_refused_wherever_each_is_set() {
    let broker = values(&[("log.cleaner.max.compaction.lag.ms", "5")]);
    let topic = values(&[("min.compaction.lag.ms", "6")]);
    assert_eq!(
        Scope::Topic
            .check_together(&topic, &broker)
            .unwrap_err()
            .to_string(),
        "min.compaction.lag.ms (6) must not be above max.compaction.lag.ms (5)"
    );
}
