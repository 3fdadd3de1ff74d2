//! The first ledger: of a new cluster, or of one whose disks are already there.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;

use super::{Next, Pass, stall};
use crate::cluster::ledger::{Balance, Ledger, PoolRecord};
use crate::cluster::names::MAIN_POOL;
use crate::context::Site;

/// How far apart the pools' node ids start.
const IDS_PER_POOL: i32 = 1000;

pub(super) fn blank_ledger(site: &Site) -> Ledger {
    Ledger {
        cluster_id: None,
        image: site.image.clone(),
        founders: Vec::new(),
        pools: Default::default(),
        trial: None,
        failure: None,
        balance: Balance::Owed,
        owes_restore: false,
        slept: false,
    }
}

impl Pass<'_> {
    /// Refuses changes that a running pool can't make.
    pub(super) fn check_pools(&self) -> Next {
        for (name, pool) in &self.wanted.pools.0 {
            let way_out = "add a new pool and take this one out, and its partitions will move";
            if self
                .ledger
                .pools
                .get(*name)
                .is_some_and(|it| it.roles != pool.roles)
            {
                let message = format!("the roles of pool {name} can't change: {way_out}");
                return stall("InvalidSpec", message);
            }
            let present = self.seen.set_storage(&self.names.set(name));
            if let Some(present) = present
                && present.storage_class_name != pool.storage.storage_class_name
            {
                let class = present
                    .storage_class_name
                    .unwrap_or_else(|| "unset".to_owned());
                let message =
                    format!("the storageClassName of pool {name} must stay {class}: {way_out}");
                return stall("InvalidSpec", message);
            }
        }
        Continue(())
    }

    /// Until the cluster is seen to have formed, its ledger simply follows the spec. No claim is
    /// deleted on the way, in case it did form.
    pub(super) fn found(&self) -> Next {
        if self.seen.ledger.is_none() {
            self.adopt()?;
        } else if self.ledger.cluster_id.is_some()
            || self.seen.brokers.is_ok()
            || self.seen.pods.values().any(|pod| pod.ready)
        {
            return Continue(());
        }
        let mut ledger = self.ledger.clone();
        ledger.image = self.wanted.spec.image.clone().unwrap_or(ledger.image);
        ledger.owes_restore = self.wanted.spec.restore_from.is_some();
        ledger
            .pools
            .retain(|name, _| self.wanted.pools.size_of(name) > 0);
        for (name, pool) in &self.wanted.pools.0 {
            self.resize_pool(&mut ledger, name, pool.size);
        }
        let mut voters: Vec<_> = (ledger
            .seats()
            .map(|it| (ledger.pools[it.pool].roles, it.id.0)))
        .filter(|(roles, _)| roles.controller)
        .collect();
        voters.sort_by_key(|(roles, id)| (roles.broker, *id));
        ledger.founders = voters
            .iter()
            .take(self.wanted.voters.into())
            .map(|it| it.1)
            .collect();
        if ledger == *self.ledger {
            return Continue(());
        }
        self.record(ledger, "Starting", "creating the cluster".to_owned())
    }

    /// Starts a node for every disk of an earlier life, even beyond the spec: one that is not
    /// wanted still has to be emptied.
    fn adopt(&self) -> Next {
        let claims = self
            .seen
            .claims
            .iter()
            .filter(|(_, claim)| !claim.terminating);
        let marked: Vec<_> = claims
            .filter_map(|(at, it)| Some((at, it.identity.as_ref()?)))
            .collect();
        let ids: BTreeSet<_> = marked
            .iter()
            .map(|(_, (cluster, _))| cluster.as_str())
            .collect();
        let id = match Vec::from_iter(ids)[..] {
            [] => return Continue(()),
            [id] => id,
            ref ids => {
                let message = format!(
                    "the claims under this name belong to different clusters ({}): delete those \
                     whose annotation ottla.dev/cluster-id is not the one to keep",
                    ids.join(", ")
                );
                return stall("ForeignVolumes", message);
            }
        };
        let mut ledger = self.ledger.clone();
        ledger.cluster_id = Some(id.to_owned());
        ledger.image = self.wanted.spec.image.clone().unwrap_or(ledger.image);
        ledger.balance = Balance::Done;
        // They come in order, so the last claim of a pool sets its size.
        for ((pool, ordinal), (_, node)) in marked {
            let Some(record) = self.new_pool(pool, node - i32::from(*ordinal), ordinal + 1) else {
                let message = format!(
                    "pool {pool} has claims of cluster {id} but no nodes in the spec: put the pool \
                     back so that it can be emptied, or delete its claims"
                );
                return stall("ForeignVolumes", message);
            };
            ledger.pools.insert(pool.clone(), record);
        }
        self.record(
            ledger,
            "Starting",
            format!("adopting the volumes of cluster {id}"),
        )
    }

    /// Sets the size of a wanted pool, adding it if it is new.
    pub(super) fn resize_pool(&self, ledger: &mut Ledger, name: &str, size: u16) {
        if let Some(pool) = ledger.pools.get_mut(name) {
            (pool.size, pool.claims) = (size, size);
            return;
        }
        let mut first_id = if name == MAIN_POOL { 0 } else { IDS_PER_POOL };
        while ledger.pools.values().any(|pool| pool.first_id == first_id) {
            first_id += IDS_PER_POOL;
        }
        ledger.pools.extend(
            self.new_pool(name, first_id, size)
                .map(|it| (name.to_owned(), it)),
        );
    }

    fn new_pool(&self, name: &str, first_id: i32, size: u16) -> Option<PoolRecord> {
        let recipe = self.recipe(name, first_id)?;
        let (roles, template) = (recipe.pool.roles, recipe.render());
        Some(PoolRecord {
            first_id,
            roles,
            size,
            claims: size,
            template,
        })
    }
}
