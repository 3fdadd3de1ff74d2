//! Byte rates by user and client id.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_metadata::access::{AccessRules, Party, QuotaEntity};
use ottla_wire::Moment;

/// How much of its rate a client can save up.
const BURST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Produce,
    Fetch,
}

/// A rate, and which clients share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance {
    direction: Direction,
    user: Option<String>,
    client_id: Option<String>,
    pub bytes_per_second: u64,
}

impl Allowance {
    /// The most specific quota for a client. The user counts for more than the client id.
    pub fn find(
        access: &AccessRules,
        direction: Direction,
        user: &str,
        client_id: &str,
    ) -> Option<Self> {
        let parties = |name: &str| [Party::Named(name.to_owned()), Party::Default, Party::Shared];
        let mut entities = parties(user).into_iter().flat_map(|user| {
            parties(client_id).map(|client_id| QuotaEntity {
                user: user.clone(),
                client_id,
            })
        });
        entities.find_map(|entity| {
            let quota = access.quotas().get(&entity)?;
            let own = |party: &Party, name: &str| (*party != Party::Shared).then(|| name.into());
            Some(Self {
                direction,
                user: own(&entity.user, user),
                client_id: own(&entity.client_id, client_id),
                bytes_per_second: match direction {
                    Direction::Produce => quota.produce?,
                    Direction::Fetch => quota.fetch?,
                },
            })
        })
    }
}

/// For each allowance in use, when all that it has moved is paid for, plus [`BURST`].
#[derive(Default)]
pub struct Meters(BTreeMap<Allowance, Moment>);

impl Meters {
    /// Counts bytes, and gives how long the client has to pause to keep to its rate.
    pub fn charge(&mut self, now: Moment, allowance: &Allowance, bytes: usize) -> Duration {
        let micros = (bytes as u64).saturating_mul(1_000_000) / allowance.bytes_per_second.max(1);
        let cost = Duration::from_micros(micros);
        let paid = match self.0.get_mut(allowance) {
            Some(paid) => paid,
            None => self.0.entry(allowance.clone()).or_insert(now),
        };
        *paid = now.max(*paid) + cost;
        (*paid - now).saturating_sub(BURST)
    }

    /// Forgets the clients that owe nothing.
    pub fn tick(&mut self, now: Moment) {
        self.0.retain(|_, paid| *paid > now);
    }
}
