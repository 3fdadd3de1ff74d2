//! DescribeClientQuotas and AlterClientQuotas, for the two byte rates.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};
use ottla_metadata::access::{AccessChange, Party, Quota, QuotaEntity};
use ottla_metadata::{Image, Record, Refusal};
use ottla_wire::ErrorCode;

use super::{check_name, check_room};
use crate::call::{Asker, Change, Decide, Describe};
use crate::reply::{Outcome, invalid_request, repeated, text};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
/// A type of entity that Kafka has, and of which there are none here.
const IP: &str = "ip";
const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// The parts of an entity that it has: each one's type, and its name unless it is the default.
fn parts(entity: &QuotaEntity) -> Vec<(&'static str, Option<&str>)> {
    let all = [(CLIENT_ID, &entity.client_id), (USER, &entity.user)];
    let present = all.into_iter().filter_map(|(kind, party)| match party {
        Party::Named(name) => Some((kind, Some(name.as_str()))),
        Party::Default => Some((kind, None)),
        Party::Shared => None,
    });
    present.collect()
}

fn check_filter(components: &[ComponentData]) -> Result<(), Refusal> {
    for component in components {
        if ![USER, CLIENT_ID, IP, ""].contains(&component.entity_type.as_str()) {
            let message = "the types of entity are user, client-id and ip";
            return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
        }
        let is_sound = matches!(
            (component.match_type, &component._match),
            (MATCH_NAME, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None)
        );
        if !is_sound || component.entity_type.is_empty() {
            return Err(invalid_request(
                "a filter needs a type, and a name only to match by name",
            ));
        }
    }
    let types = components.iter().map(|it| it.entity_type.as_str());
    if !repeated(types.clone()).is_empty() || (types.len() > 1 && types.clone().any(|it| it == IP))
    {
        return Err(invalid_request(
            "a filter names each type once, and ip only by itself",
        ));
    }
    Ok(())
}

fn describe(entity: &QuotaEntity, quota: &Quota) -> described::EntryData {
    let entity = parts(entity).into_iter().map(|(kind, name)| {
        let part = described::EntityData::default().with_entity_type(text(kind));
        part.with_entity_name(name.map(text))
    });
    let rates = [(FETCH, quota.fetch), (PRODUCE, quota.produce)];
    let values = rates.into_iter().filter_map(|(key, rate)| {
        let value = described::ValueData::default().with_key(text(key));
        Some(value.with_value(rate? as f64))
    });
    (described::EntryData::default().with_entity(entity.collect())).with_values(values.collect())
}

impl Describe for DescribeClientQuotasRequest {
    fn describe(&self, image: &Image, _: &Asker, _: i16) -> DescribeClientQuotasResponse {
        if let Err(refusal) = check_filter(&self.components) {
            return DescribeClientQuotasResponse::refused(&refusal).with_entries(None);
        }
        let matching = image.access().quotas().iter().filter(|(entity, _)| {
            let parts = parts(entity);
            let has = |wanted: &ComponentData| {
                let part = parts.iter().find(|(kind, _)| *kind == &*wanted.entity_type);
                let is_any = wanted.match_type == MATCH_ANY;
                part.is_some_and(|(_, name)| is_any || *name == wanted._match.as_deref())
            };
            self.components.iter().all(has)
                && (!self.strict || parts.len() == self.components.len())
        });
        let entries = matching.map(|(entity, quota)| describe(entity, quota));
        DescribeClientQuotasResponse::default().with_entries(Some(entries.collect()))
    }
}

fn parse_entity(parts: &[EntityData]) -> Result<QuotaEntity, Refusal> {
    let (mut user, mut client_id) = (Party::Shared, Party::Shared);
    for part in parts {
        let party = match part.entity_type.as_str() {
            USER => &mut user,
            CLIENT_ID => &mut client_id,
            _ => return Err(invalid_request("quotas are by user and client-id only")),
        };
        *party = match &part.entity_name {
            Some(name) => Party::Named(check_name("an entity's name", name)?),
            None => Party::Default,
        };
    }
    if parts.is_empty() || !repeated(parts.iter().map(|it| &it.entity_type)).is_empty() {
        return Err(invalid_request(
            "an entity is a user, a client-id, or one of each",
        ));
    }
    Ok(QuotaEntity { user, client_id })
}

fn alter(mut quota: Quota, ops: &[OpData]) -> Result<Quota, Refusal> {
    if !repeated(ops.iter().map(|op| &op.key)).is_empty() {
        return Err(invalid_request("the request names a quota more than once"));
    }
    for op in ops {
        let rate = match op.key.as_str() {
            PRODUCE => &mut quota.produce,
            FETCH => &mut quota.fetch,
            _ if op.remove => continue,
            _ => {
                return Err(invalid_request(format!(
                    "the quotas are {PRODUCE} and {FETCH}"
                )));
            }
        };
        let is_whole = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
        if !op.remove && !is_whole {
            return Err(invalid_request(format!(
                "{} must be a whole number above 0",
                op.key
            )));
        }
        *rate = (!op.remove).then_some(op.value as u64);
    }
    Ok(quota)
}

fn answer(entry: &EntryData, refusal: Option<&Refusal>) -> altered::EntryData {
    let entity = entry.entity.iter().map(|it| {
        let part = altered::EntityData::default().with_entity_type(it.entity_type.clone());
        part.with_entity_name(it.entity_name.clone())
    });
    altered::EntryData::new(refusal).with_entity(entity.collect())
}

impl Decide for AlterClientQuotasRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<AlterClientQuotasResponse, Refusal> {
        let (stored, mut changed) = (change.image.access().quotas(), BTreeMap::new());
        let mut decide = |entry: &EntryData| {
            let entity = parse_entity(&entry.entity)?;
            if changed.contains_key(&entity) {
                return Err(invalid_request(
                    "the request names this entity more than once",
                ));
            }
            let before = stored.get(&entity).copied();
            if before.is_none() {
                check_room("quotas", stored.len() + changed.len())?;
            }
            changed.insert(entity, alter(before.unwrap_or_default(), &entry.ops)?);
            Ok(())
        };
        let entries = self
            .entries
            .iter()
            .map(|it| answer(it, decide(it).err().as_ref()));
        let reply = AlterClientQuotasResponse::default().with_entries(entries.collect());
        changed.retain(|entity, quota| stored.get(entity).copied().unwrap_or_default() != *quota);
        let changes = (changed.into_iter()).map(|(entity, it)| AccessChange::Quota(entity, it));
        change.records.extend(changes.map(Record::Access));
        Ok(reply)
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> AlterClientQuotasResponse {
        let entries = self.entries.iter().map(|it| answer(it, Some(refusal)));
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }

    fn is_dry_run(&self) -> bool {
        self.validate_only
    }
}
