use std::io::Write;

use super::*;
use crate::Login;

fn flags() -> Flags {
    Flags {
        node: NodeId(1),
        data_dir: PathBuf::new(),
        listeners: ListenerFlags::default(),
        peer_listen: Address::loopback(9093),
        peer_advertise: None,
        peer_tls: None,
        insecure_peer_port: false,
        http_listen: Address::loopback(9644),
        seeds: Vec::new(),
        cluster: None,
        roles: Roles::BOTH,
        config_file: None,
        settings: Values::new(),
        stop_grace: Duration::ZERO,
        threads: Default::default(),
    }
}

fn load(text: impl AsRef<[u8]>, change: impl FnOnce(&mut Flags)) -> Result<Config, ConfigError> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_ref()).unwrap();
    let mut flags = Flags {
        config_file: Some(file.path().to_owned()),
        ..flags()
    };
    change(&mut flags);
    Config::load(flags)
}

fn listener(name: &str, address: &str) -> Vec<(String, Address)> {
    vec![(name.to_owned(), address.parse().unwrap())]
}

#[test]
fn the_file_gives_each_node_its_own_values_and_flags_outrank_it() {
    let text = "seeds: {1: 'one:9093', '2': 'two:9093'}\n\
                settings: {num.partitions: 4, auto.create.topics.enable: false}\n\
                nodes: {1: {rack: a, advertise: {plain: 'out:1'}}, 2: {rack: b}}";
    let config = load(text, |flags| {
        flags.settings.insert("num.partitions".into(), "7".into());
    });
    let config = config.unwrap();
    assert_eq!(config.settings.num_partitions, 7);
    assert!(!config.settings.auto_create_topics);
    assert_eq!(config.settings.rack.as_deref(), Some("a"));
    assert_eq!(config.listeners[0].advertised.to_string(), "out:1");
    assert_eq!(config.peer_address.to_string(), "one:9093");
    assert_eq!(config.discovery.seeds.len(), 2);
}

#[test]
fn a_file_may_be_empty_or_json_or_come_from_windows() {
    for text in [
        "",
        "# nothing yet\n",
        "---\n",
        "settings:\nseeds:\nclusterId:\n",
    ] {
        assert_eq!(
            load(text, |_| ()).unwrap().settings.num_partitions,
            1,
            "{text:?}"
        );
    }
    let json = r#"{"settings": {"num.partitions": "4"}}"#;
    for text in [json, "\u{feff}settings:\r\n  num.partitions: 4\r\n"] {
        assert_eq!(
            load(text, |_| ()).unwrap().settings.num_partitions,
            4,
            "{text:?}"
        );
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let large = "#".repeat(2 << 20);
    let cases = [
        ("seed: {}", "unknown field `seed`"),
        ("num.partitions=4", "expected a YAML mapping"),
        ("seeds: {1: 'a:1', 1: 'b:1'}", "duplicate"),
        ("seeds: {1: 'a:1', 2: 'a:1'}", "same address"),
        ("seeds: {-1: 'a:1'}", "not a node id"),
        (
            "settings:\n\tnum.partitions: 4",
            "line 2 is indented with a tab",
        ),
        ("seeds: {1: a}", "HOST:PORT"),
        ("clusterId: x", "22 characters"),
        ("settings: {num.partition: 4}", "num.partitions"),
        (
            "nodes: {1: {advertise: {other: 'a:1'}}}",
            "none of that name",
        ),
        (&large, "1 MiB"),
    ];
    for (text, cause) in cases {
        let error = load(text, |_| ()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn flags_that_cannot_work_together_are_refused_with_the_way_out() {
    type Change = fn(&mut Flags);
    let cases: [(Change, &str); 8] = [
        (
            |it| it.listeners.listen = listener("in", "0.0.0.0:1"),
            "--advertise in=HOST:PORT",
        ),
        (
            |it| it.peer_listen = "[::]:1".parse().unwrap(),
            "--peer-advertise",
        ),
        (
            |it| it.listeners.listen = listener("peer", "a:1"),
            "can't name a listener",
        ),
        (
            |it| it.listeners.listen = [listener("a", "a:1"), listener("a", "a:2")].concat(),
            "twice",
        ),
        (
            |it| it.listeners.authentication = vec![("plan".into(), Login::Scram)],
            "none of that name",
        ),
        (
            |it| it.listeners.authentication = vec![("plain".into(), Login::Tls)],
            "--client-ca plain=FILE",
        ),
        (|it| it.peer_tls = Some("missing".into()), "missing/tls.crt"),
        (
            |it| it.roles.controller = false,
            "lacks the controller role",
        ),
    ];
    for (change, cause) in cases {
        let error = load("", change).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_peer_port_without_tls_off_loopback_has_to_be_asked_for() {
    let at = |address: &str, insecure_peer_port| {
        let peer_listen = address.parse().unwrap();
        Config::load(Flags {
            peer_listen,
            insecure_peer_port,
            ..flags()
        })
    };
    for address in ["192.0.2.1:1", "one.example:1"] {
        assert!(matches!(
            at(address, false),
            Err(ConfigError::OpenPeerPort(_))
        ));
        assert!(at(address, true).is_ok());
    }
    assert!(at("localhost:1", false).is_ok() && at("[::1]:1", false).is_ok());
}
