//! The operator dies between any two of its calls, while the spec changes and nodes are drained.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::kubernetes::{CRASHING, NEWER};
use super::world::World;
use crate::cluster::names::MANIFEST_ANNOTATION;

/// Longer than a lease lasts, or a trial waits for its pod.
const OUTAGE_SECONDS: usize = 35;

impl World {
    /// What users would see.
    fn outcome(&self) -> String {
        let kubernetes = &self.kubernetes;
        let pods = kubernetes.pods.values();
        let pods = pods.map(|it| (&it.state.name, &it.image, it.state.ready));
        let claims = kubernetes.claims.values();
        let claims = claims.map(|it| (&it.name, it.capacity, &it.identity, it.terminating));
        let (status, budget) = (&self.status, kubernetes.disruptions_allowed());
        let rest = (status.voters.len(), status.format, &self.settings, budget);
        format!("{:?}", (Vec::from_iter(pods), Vec::from_iter(claims), rest))
    }

    /// All that the future depends on, apart from the time and the objects' uids.
    fn situation(&self) -> String {
        let mut seen = self.observe();
        let trial = seen.ledger.as_mut().and_then(|it| it.trial.take());
        let replaced = trial.as_ref().map(|it| &it.replaces);
        let pods = seen.pods.values().map(|it| {
            let is_new = it.created == seen.now;
            (
                &it.revision,
                it.terminating,
                is_new,
                Some(&it.uid) == replaced,
            )
        });
        let children = seen.children.iter().filter(|it| it.0.1 != "demo-ledger");
        let children =
            children.map(|(_, it)| it["metadata"]["annotations"][MANIFEST_ANNOTATION].as_str());
        let ledger = seen.ledger.as_ref().map(|it| {
            let pools = it.pools.values();
            let pools = pools.map(|it| (it.size, it.claims, &it.template.revision));
            let marks = (&it.cluster_id, &it.failure, it.balance, it.slept);
            (
                Vec::from_iter(pools),
                marks,
                trial.as_ref().map(|it| it.ordinal),
            )
        });
        let objects = (Vec::from_iter(pods), Vec::from_iter(children), ledger);
        let brokers = (&self.status, self.leases.keys());
        format!("{} {objects:?} {brokers:?}", self.outcome())
    }
}

/// Runs a change once for each call that the operator makes in it, and has it die after that call.
struct Deaths {
    /// The reason that the cluster ends with, and its outcome.
    end: (&'static str, String),
    /// The situations that were seen to lead there, so that no run repeats another.
    sound: BTreeSet<String>,
    count: usize,
}

impl Deaths {
    /// The operator comes back at once, or after an outage in which a node is drained.
    fn branch(&mut self, dead: &World) {
        self.count += 1;
        self.run(dead.clone(), false);
        let mut world = dead.clone();
        // The calls of a pass take less than a tick, and so may a drain's.
        world.drain("demo-broker-2");
        (0..OUTAGE_SECONDS).for_each(|_| world.tick());
        self.run(world, false);
    }

    fn run(&mut self, mut world: World, is_mortal: bool) {
        let mut path = Vec::new();
        loop {
            path.push(world.situation());
            if !is_mortal && self.sound.contains(&path[path.len() - 1]) {
                break;
            }
            let plan = world.plan();
            let actions = plan.lanes.concat();
            if actions.is_empty() && self.end == (plan.progress.reason, world.outcome()) {
                break;
            }
            let (progress, wanted) = (&plan.progress, &self.end);
            assert!(
                path.len() < 200,
                "{progress:?} {}, not {wanted:?}",
                world.outcome()
            );
            for most in (1..).take_while(|_| is_mortal && !actions.is_empty()) {
                let mut dead = world.clone();
                let is_done = dead.carry_out(&actions, most);
                self.branch(&dead);
                if is_done {
                    break;
                }
            }
            world.carry_out(&actions, usize::MAX);
            world.tick();
        }
        self.sound.extend(path);
    }
}

/// The world asserts each call's safety. This adds that all ends as if the operator had lived.
#[track_caller]
fn assert_survives_any_death(mut world: World, edit: Value, reason: &'static str) {
    world.edit(edit);
    let mut undisturbed = world.clone();
    undisturbed.settle_at(reason, "");
    let mut deaths = Deaths {
        end: (reason, undisturbed.outcome()),
        sound: BTreeSet::new(),
        count: 0,
    };
    deaths.run(world, true);
    assert!(deaths.count > 0, "the edit changed nothing");
}

#[test]
fn a_founding_survives_a_death_after_any_call() {
    assert_survives_any_death(World::new(json!({})), json!({}), "Ready");
}

#[test]
fn an_upgrade_by_racks_survives_a_death_after_any_call() {
    let edit = json!({"image": NEWER, "formatVersion": 2});
    assert_survives_any_death(World::ready(json!({"replicas": 6})), edit, "Ready");
}

#[test]
fn a_failed_upgrade_survives_a_death_after_any_call() {
    let edit = json!({"image": CRASHING});
    assert_survives_any_death(World::ready(json!({})), edit, "UpgradeFailed");
}

#[test]
fn scaling_survives_a_death_after_any_call() {
    let size = |count| json!({"replicas": count, "controllers": count});
    assert_survives_any_death(World::ready(size(3)), size(5), "Ready");
    assert_survives_any_death(World::ready(size(5)), size(3), "Ready");
}

#[test]
fn a_move_to_another_pool_survives_a_death_after_any_call() {
    let edit = json!({"replicas": 0, "pools": [{"name": "cold", "replicas": 3}]});
    assert_survives_any_death(World::ready(json!({})), edit, "Ready");
}

#[test]
fn replacing_and_growing_volumes_survives_a_death_after_any_call() {
    let mut world = World::ready(json!({}));
    world.kubernetes.claim("data-demo-broker-1").lost = true;
    assert_survives_any_death(world, json!({"storage": {"size": "20Gi"}}), "Ready");
}

#[test]
fn stopping_and_starting_survive_a_death_after_any_call() {
    let stops = [
        (json!({"hibernate": true}), "Hibernated"),
        (json!({"stoppedPods": ["demo-broker-1"]}), "PodsStopped"),
    ];
    for (stop, reason) in stops {
        let mut world = World::ready(json!({}));
        assert_survives_any_death(world.clone(), stop.clone(), reason);
        world.edit(stop);
        world.settle();
        let start = json!({"hibernate": false, "stoppedPods": []});
        assert_survives_any_death(world, start, "Ready");
    }
}

#[derive(Clone, Debug)]
enum Event {
    /// A pass that ends after this many calls.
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
