//! As much of Kubernetes as the planner relies on. Each tick takes each object one step further.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use ottla_crds::Size;
use ottla_metadata::{FormatVersion, Roles};
use ottla_wire::NodeId;
use serde_json::{Value, from_str, json};

use crate::cluster::action::Action;
use crate::cluster::ledger;
use crate::cluster::manifests::Kind;
use crate::cluster::names::{POOL_LABEL, REVISION_ANNOTATION};
use crate::cluster::observed::{BrokerState, ClaimState, Observed, Place, PodState, Trouble};

/// An image whose broker exits at once.
pub const CRASHING: &str = "crashing";
/// An image whose broker runs and never joins.
pub const SILENT: &str = "silent";
/// An image whose broker reads a newer format than the others.
pub const NEWER: &str = "newer";

#[derive(Clone)]
pub struct Pod {
    pub state: PodState,
    pub image: String,
    pub node: NodeId,
    pub roles: Roles,
}

impl Pod {
    pub fn newest_format(&self) -> FormatVersion {
        FormatVersion(if self.image == NEWER { 2 } else { 1 })
    }
}

#[derive(Clone, Default)]
pub struct Kubernetes {
    pub now: i64,
    pub children: BTreeMap<(Kind, String), Value>,
    pub pods: BTreeMap<Place, Pod>,
    pub claims: BTreeMap<Place, ClaimState>,
    /// Nodes whose broker can't start, whatever their image.
    pub dead: Vec<NodeId>,
    /// The image of every pod that was ever made.
    pub created: Vec<String>,
    /// The pods whose nodes are cordoned.
    pub cordoned: Vec<&'static str>,
    budget_open_since: Option<i64>,
}

impl Kubernetes {
    pub fn observe(&self, brokers: Result<BrokerState, String>) -> Observed {
        let ledger = self
            .children
            .get(&(Kind::ConfigMap, "demo-ledger".to_owned()));
        let pods = self.pods.iter().map(|(place, pod)| {
            let mut state = pod.state.clone();
            let is_cordoned = self.cordoned.contains(&state.name.as_str());
            state.draining_node = is_cordoned.then(|| format!("of-{}", state.name));
            (place.clone(), state)
        });
        Observed {
            exposure: Default::default(),
            ca: Ok(None),
            now: self.now,
            ledger: ledger.map(|it| from_str(it["data"][ledger::KEY].as_str().unwrap()).unwrap()),
            children: self.children.clone(),
            pods: pods.collect(),
            claims: self.claims.clone(),
            sidecars: Default::default(),
            brokers,
        }
    }

    pub fn images(&self) -> Vec<&str> {
        self.pods.values().map(|pod| pod.image.as_str()).collect()
    }

    pub fn claim(&mut self, name: &str) -> &mut ClaimState {
        self.claims
            .values_mut()
            .find(|claim| claim.name == name)
            .unwrap()
    }

    pub fn delete_pod(&mut self, name: &str) {
        for pod in self.pods.values_mut().filter(|pod| pod.state.name == name) {
            (pod.state.terminating, pod.state.ready) = (true, false);
        }
    }

    pub fn disruptions_allowed(&self) -> u64 {
        let Some(budget) = self.children.get(&(Kind::Budget, "demo".to_owned())) else {
            return 0;
        };
        let expected: u64 = self
            .sets()
            .map(|set| set["spec"]["replicas"].as_u64().unwrap())
            .sum();
        let ready = self.pods.values().filter(|pod| pod.state.ready).count() as u64;
        (budget["spec"]["maxUnavailable"].as_u64().unwrap() + ready).saturating_sub(expected)
    }

    fn sets(&self) -> impl Iterator<Item = &Value> {
        self.children
            .iter()
            .filter(|(key, _)| key.0 == Kind::StatefulSet)
            .map(|(_, set)| set)
    }

    pub fn apply(&mut self, action: Action) {
        match action {
            Action::Create(manifest) | Action::Update(manifest) => {
                let mut body = manifest.body;
                body["metadata"]["generation"] = json!(1);
                let key = (manifest.kind, manifest.name);
                let claims = |set: &Value| set["spec"]["volumeClaimTemplates"].clone();
                let old = self.children.get(&key).map_or(claims(&body), claims);
                assert_eq!(old, claims(&body), "claim templates are immutable");
                self.children.insert(key, body);
            }
            Action::Delete(kind, name) => drop(self.children.remove(&(kind, name))),
            Action::MarkClaim {
                name,
                cluster_id,
                node,
            } => {
                self.claim(&name).identity = Some((cluster_id, node.0));
            }
            Action::GrowClaim { name, size } => {
                let (claim, bytes) = (self.claim(&name), size.bytes().unwrap());
                assert!(bytes > claim.requested, "claims can't shrink");
                claim.requested = bytes;
            }
            action => panic!("{action:?} is not for Kubernetes"),
        }
    }

    /// Returns the nodes whose pods were scaled away.
    pub fn tick(&mut self) -> Vec<NodeId> {
        self.now += 1;
        self.pods.retain(|_, pod| !pod.state.terminating);
        self.claims
            .retain(|place, claim| !claim.terminating || self.pods.contains_key(place));
        self.claims
            .values_mut()
            .for_each(|claim| claim.capacity = Some(claim.requested));
        let mut wanted = Vec::new();
        for set in self.sets().cloned().collect::<Vec<_>>() {
            let pool = set["spec"]["selector"]["matchLabels"][POOL_LABEL]
                .as_str()
                .unwrap();
            for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap() {
                let place = (pool.to_owned(), ordinal as u16);
                if !self.pods.contains_key(&place) {
                    self.create_pod(&set, place.clone());
                }
                wanted.push(place);
            }
        }
        let surplus = self
            .pods
            .iter_mut()
            .filter(|(place, _)| !wanted.contains(place));
        let surplus = surplus.map(|(_, pod)| {
            pod.state.terminating = true;
            pod.node
        });
        surplus.collect()
    }

    fn create_pod(&mut self, set: &Value, place: Place) {
        let name = format!("demo-{}-{}", place.0, place.1);
        assert!(
            self.children.contains_key(&(Kind::Service, name.clone())),
            "{name} has no Service"
        );
        let template = &set["spec"]["template"];
        let broker = &template["spec"]["containers"][0];
        let mut arguments = broker["args"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str);
        let mut flag = |name| arguments.find_map(|it| it.strip_prefix(name)).unwrap();
        let node = NodeId(flag("--node-id-base=").parse::<i32>().unwrap() + i32::from(place.1));
        let roles = flag("--roles=");
        let roles = Roles {
            broker: roles.contains("broker"),
            controller: roles.contains("controller"),
        };
        let image = broker["image"].as_str().unwrap().to_owned();
        self.created.push(image.clone());
        let uid = self.created.len().to_string();
        let size = &set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"];
        self.claims
            .entry(place.clone())
            .or_insert_with(|| ClaimState {
                name: format!("data-{name}"),
                uid: uid.clone(),
                requested: Size::new(size["storage"].as_str().unwrap())
                    .bytes()
                    .unwrap(),
                ..ClaimState::default()
            });
        let revision = template["metadata"]["annotations"][REVISION_ANNOTATION]
            .as_str()
            .unwrap();
        let is_scheduled = template["spec"]["schedulingGates"].is_null();
        let state = PodState {
            name,
            uid,
            revision: revision.to_owned(),
            created: self.now,
            rack: is_scheduled.then(|| Some(format!("zone-{}", place.1 % 3))),
            trouble: (image == CRASHING).then(|| Trouble {
                lasting: true,
                cause: "it exits".into(),
            }),
            ..PodState::default()
        };
        self.pods.insert(
            place,
            Pod {
                state,
                image,
                node,
                roles,
            },
        );
    }

    /// The nodes whose brokers are up.
    pub fn running(&self) -> impl Iterator<Item = &Pod> {
        let started = self
            .pods
            .values()
            .filter(|pod| pod.state.created < self.now && pod.state.rack.is_some());
        let sound = started.filter(|pod| ![CRASHING, SILENT].contains(&pod.image.as_str()));
        sound.filter(|pod| !self.dead.contains(&pod.node))
    }

    /// Runs the readiness probes, and lets the controllers write their status.
    pub fn probe(&mut self, ready: &[NodeId]) {
        for pod in self.pods.values_mut() {
            pod.state.ready = ready.contains(&pod.node) && !pod.state.terminating;
        }
        let allowed = self.disruptions_allowed();
        self.budget_open_since = (allowed > 0).then(|| self.budget_open_since.unwrap_or(self.now));
        let open = self.budget_open_since.map(|since| {
            let since = Timestamp::from_second(since).unwrap().to_string();
            json!({"type": "DisruptionAllowed", "status": "True", "lastTransitionTime": since})
        });
        let status =
            json!({"observedGeneration": 1, "disruptionsAllowed": allowed, "conditions": [open]});
        let children = self.children.iter_mut();
        for (_, child) in children.filter(|((kind, _), _)| *kind != Kind::Job) {
            child["status"] = status.clone();
        }
    }
}
