//! A spec that has been checked, with its defaults filled in.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use ottla_crds::{KafkaClusterSpec, PodTemplate, Role, Storage};
use ottla_settings::{Scope, Values};
use serde::{Deserialize, Serialize};

use super::names::MAIN_POOL;
use crate::progress::Progress;
use crate::settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

pub struct WantedPool<'a> {
    pub size: u16,
    pub roles: Roles,
    pub storage: &'a Storage,
    pub resources: Option<&'a ResourceRequirements>,
    pub pod_template: Option<&'a PodTemplate>,
}

/// The pools that are to have nodes, the main one among them, by name.
pub struct Pools<'a>(pub BTreeMap<&'a str, WantedPool<'a>>);

impl<'a> Pools<'a> {
    pub fn new(spec: &'a KafkaClusterSpec) -> Self {
        let main = WantedPool {
            size: spec.replicas,
            roles: Roles {
                broker: true,
                controller: true,
            },
            storage: &spec.storage,
            resources: spec.resources.as_ref(),
            pod_template: spec.pod_template.as_ref(),
        };
        let mut pools = BTreeMap::new();
        for pool in &spec.pools {
            let wanted = WantedPool {
                size: pool.replicas,
                roles: Roles {
                    broker: pool.roles.contains(&Role::Broker),
                    controller: pool.roles.contains(&Role::Controller),
                },
                storage: pool.storage.as_ref().unwrap_or(main.storage),
                resources: pool.resources.as_ref().or(main.resources),
                pod_template: pool.pod_template.as_ref().or(main.pod_template),
            };
            pools.insert(pool.name.as_str(), wanted);
        }
        pools.insert(MAIN_POOL, main);
        pools.retain(|_, pool| pool.size > 0);
        Self(pools)
    }

    pub fn size_of(&self, pool: &str) -> u16 {
        self.0.get(pool).map_or(0, |pool| pool.size)
    }

    /// How many nodes are to hold partitions.
    pub fn brokers(&self) -> u16 {
        self.count(|roles| roles.broker)
    }

    fn count(&self, has: impl Fn(Roles) -> bool) -> u16 {
        self.0
            .values()
            .filter(|pool| has(pool.roles))
            .map(|pool| pool.size)
            .sum()
    }
}

pub struct Wanted<'a> {
    pub spec: &'a KafkaClusterSpec,
    pub pools: Pools<'a>,
    pub voters: u16,
    /// Settings that a broker reads when it starts.
    pub static_settings: Values,
    pub live_settings: Values,
}

impl<'a> Wanted<'a> {
    /// Checks what the API server can't.
    pub fn new(spec: &'a KafkaClusterSpec) -> Result<Self, Progress> {
        let invalid = |message| Progress::stalled("InvalidSpec", message);

        let pools = Pools::new(spec);
        if pools.brokers() == 0 {
            let message = "spec.replicas: no node has the broker role: add at least one";
            return Err(invalid(message.to_owned()));
        }
        let voters = count_voters(spec, &pools).map_err(invalid)?;
        let values = settings::check(Scope::Broker, &spec.config).map_err(invalid)?;
        if values.contains_key("broker.rack") {
            let message = "spec.config: broker.rack comes from a node's label: use spec.rack";
            return Err(invalid(message.to_owned()));
        }
        let (live_settings, static_settings) = (values.into_iter())
            .partition(|(name, _)| Scope::Broker.get(name).is_some_and(|it| it.dynamic));
        Ok(Self {
            spec,
            pools,
            voters,
            static_settings,
            live_settings,
        })
    }
}

fn count_voters(spec: &KafkaClusterSpec, pools: &Pools<'_>) -> Result<u16, String> {
    let eligible = pools.count(|roles| roles.controller);
    let voters = spec
        .controllers
        .unwrap_or(if eligible >= 3 { 3 } else { 1 });
    if voters > eligible {
        return Err(format!(
            "spec.controllers: {voters} nodes are to vote, but {eligible} have the controller \
             role: lower it, or add nodes"
        ));
    }
    Ok(voters)
}
