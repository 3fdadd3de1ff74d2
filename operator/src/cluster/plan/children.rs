//! Keeps the ConfigMap, Services, StatefulSets and budget in step with the ledger.

use super::Pass;
use crate::cluster::action::Action;
use crate::cluster::manifests::{Kind, Manifest};
use crate::cluster::names::MANIFEST_ANNOTATION;

impl Pass<'_> {
    /// A node's Service and configuration come before its pod: a failed look-up would be cached.
    pub(super) fn tend_children(&self, closes_budget: bool) -> Vec<Action> {
        let builder = self.builder();
        let mut wanted = vec![builder.ledger(self.ledger), builder.config(self.ledger)];
        wanted.push(builder.budget(closes_budget));
        wanted.extend(builder.services(self.ledger));
        wanted.extend(builder.network(self.ledger));
        wanted.extend(self.sets());

        let surplus = self.seen.children.iter().filter(|((kind, name), child)| {
            let is_ours = child["metadata"]["annotations"][MANIFEST_ANNOTATION].is_string();
            let is_at_work = *kind == Kind::Job && self.ledger.owes_restore;
            is_ours && !is_at_work && !wanted.iter().any(|it| it.kind == *kind && it.name == *name)
        });
        let deletions: Vec<_> = surplus
            .map(|((kind, name), _)| Action::Delete(*kind, name.clone()))
            .collect();
        let writes = wanted
            .into_iter()
            .filter_map(|it| match self.seen.child(it.kind, &it.name) {
                None => Some(Action::Create(it)),
                Some(live) => (!it.is_met_by(live)).then_some(Action::Update(it)),
            });
        writes.chain(deletions).collect()
    }

    fn sets(&self) -> impl Iterator<Item = Manifest> {
        self.ledger.pools.iter().map(|(name, pool)| {
            let wanted = self.wanted.pools.0.get(name.as_str());
            let wanted = wanted.map_or(&self.wanted.spec.storage, |it| it.storage);
            // A claim template can't change, so claims are grown one by one after they are made.
            let storage = self.seen.set_storage(&self.names.set(name));
            let stopping = self.stopping_template(name);
            let passing = stopping.as_ref().or(self.canary_template(name));
            self.builder().set(
                name,
                if self.is_asleep() { 0 } else { pool.size },
                passing.unwrap_or(&pool.template),
                storage.as_ref().unwrap_or(wanted),
            )
        })
    }
}
