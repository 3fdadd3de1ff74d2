//! The operator dies between any two actions, while the spec changes and nodes are drained.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::kubernetes::CRASHING;
use super::world::World;

#[derive(Clone, Debug)]
enum Event {
    /// A pass that ends after this many actions.
    Pass(usize),
    Tick,
    Drain(u16),
    Edit(Value),
}

fn event() -> impl Strategy<Value = Event> {
    let controllers = json!({"name": "vote", "replicas": 3, "roles": ["controller"]});
    let edits = vec![
        json!({"image": "v2"}),
        json!({"image": "v3"}),
        json!({"image": CRASHING}),
        json!({"replicas": 3, "controllers": 3, "pools": []}),
        json!({"replicas": 6, "controllers": 5}),
        json!({"replicas": 3, "controllers": 3, "pools": [controllers]}),
        json!({"replicas": 0, "controllers": 3, "pools": [{"name": "cold", "replicas": 3}]}),
        json!({"storage": {"size": "20Gi"}}),
    ];
    prop_oneof![
        20 => (0..4usize).prop_map(Event::Pass),
        12 => Just(Event::Tick),
        1 => (0..6u16).prop_map(Event::Drain),
        1 => proptest::sample::select(edits).prop_map(Event::Edit),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The world asserts the rest: that no data is scaled away or deleted, and no lease skipped.
    #[test]
    fn every_history_is_safe_and_ends_as_specified(events in prop::collection::vec(event(), 150)) {
        let mut world = World::ready(json!({}));
        for event in events {
            match event {
                Event::Pass(most) => drop(world.pass(most)),
                Event::Tick => world.tick(),
                Event::Drain(ordinal) => world.drain(&format!("demo-broker-{ordinal}")),
                Event::Edit(fields) => world.edit(fields),
            }
            let pods = world.kubernetes.pods.values();
            let ready = pods.filter(|pod| pod.state.ready && pod.roles.broker);
            prop_assert!(ready.count() >= 2, "too few brokers are in sync");
        }
        world.edit(json!({"image": "v4"}));
        world.settle_ready();
        let spec = &world.cluster.spec;
        let size = spec.replicas + spec.pools.iter().map(|pool| pool.replicas).sum::<u16>();
        prop_assert_eq!(world.kubernetes.images(), vec!["v4"; size.into()]);
        prop_assert_eq!(world.kubernetes.claims.len(), usize::from(size));
        prop_assert_eq!(world.kubernetes.disruptions_allowed(), 1);
    }
}
