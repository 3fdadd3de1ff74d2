//! Applies a caller's ACLs to a whole request, in front of the code that answers it.
//!
//! A rule refuses the request, or cuts out the parts that are denied and later adds their errors to
//! the reply, from which it also drops what the caller may not see. So no handler checks anything,
//! and a call without a rule is never served.

mod cluster;
mod groups;
mod offsets;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Request};
use ottla_metadata::access::Operation::{self, Alter, AlterConfigs, Describe};
use ottla_wire::ErrorCode;
use ottla_wire::api::{self, ApiKey, Header};

use crate::Caller;

pub enum Verdict {
    Pass,
    /// The body of the whole reply.
    Refuse(Bytes),
    /// Every part of this call to the controller fails with this error.
    Forbid(ErrorCode),
    /// Serve this body in place of the client's, and amend the reply.
    Amend(Bytes, Amendment),
}

/// What is to be done to a reply.
pub struct Amendment(Box<Rewrite>);

type Rewrite = dyn FnOnce(Bytes, &Caller<'_>) -> Result<Bytes, GuardError> + Send;

impl Amendment {
    pub fn apply(self, body: Bytes, caller: &Caller<'_>) -> Result<Bytes, GuardError> {
        self.0(body, caller)
    }
}

/// Why a request gets no reply, and its connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("API {0} has no rule for who may call it")]
    NoRule(i16),
    #[error(transparent)]
    Request(#[from] api::DecodeError),
    #[error(transparent)]
    Reply(#[from] api::EncodeError),
}

pub fn guard(caller: &Caller<'_>, header: &Header, body: &[u8]) -> Result<Verdict, GuardError> {
    if header.key == ottla_metadata::backup::API_KEY {
        return Ok(cluster::backup_call(caller));
    }
    let Some(key) = header.api() else {
        return cluster::ottla_op(caller, body);
    };
    match rule(key).ok_or(GuardError::NoRule(header.key))? {
        Rule::Elsewhere => Ok(Verdict::Pass),
        Rule::Cluster(operation) => {
            Ok((caller.cluster(operation).err()).map_or(Verdict::Pass, Verdict::Forbid))
        }
        Rule::Parts(judge) => judge(caller, header.version, Bytes::copy_from_slice(body)),
    }
}

pub fn is_guarded(key: ApiKey) -> bool {
    rule(key).is_some()
}

enum Rule {
    /// Anyone may call it, or its handler asks the [`Caller`] itself.
    Elsewhere,
    /// A call to the controller that needs this on the cluster.
    Cluster(Operation),
    Parts(fn(&Caller<'_>, i16, Bytes) -> Result<Verdict, GuardError>),
}

fn rule(key: ApiKey) -> Option<Rule> {
    macro_rules! by {
        ($rule:path) => {
            Rule::Parts(|caller, version, body| run($rule, caller, version, body))
        };
    }
    use ApiKey as K;
    Some(match key {
        K::ApiVersions | K::SaslHandshake | K::SaslAuthenticate => Rule::Elsewhere,
        // These two are never decoded twice.
        K::Produce | K::Fetch => Rule::Elsewhere,

        K::DescribeQuorum => Rule::Cluster(Describe),
        K::AlterClientQuotas => Rule::Cluster(AlterConfigs),
        K::ElectLeaders | K::AlterPartitionReassignments => Rule::Cluster(Alter),
        K::UpdateFeatures | K::UnregisterBroker => Rule::Cluster(Alter),
        K::AddRaftVoter | K::RemoveRaftVoter => Rule::Cluster(Alter),
        K::CreateAcls | K::DeleteAcls | K::AlterUserScramCredentials => Rule::Cluster(Alter),

        K::DescribeCluster => by!(cluster::describe),
        K::DescribeLogDirs => by!(cluster::describe_log_dirs),
        K::AlterReplicaLogDirs => by!(cluster::alter_log_dirs),
        K::ListPartitionReassignments => by!(cluster::list_reassignments),
        K::ListConfigResources => by!(cluster::list_config_resources),
        K::DescribeAcls => by!(cluster::describe_acls),
        K::DescribeUserScramCredentials => by!(cluster::describe_credentials),
        K::DescribeClientQuotas => by!(cluster::describe_quotas),
        K::DescribeConfigs => by!(cluster::describe_configs),
        K::AlterConfigs => by!(cluster::alter_configs),
        K::IncrementalAlterConfigs => by!(cluster::alter_configs_incrementally),

        K::Metadata => by!(topics::metadata),
        K::DescribeTopicPartitions => by!(topics::describe_partitions),
        K::CreateTopics => by!(topics::create),
        K::DeleteTopics => by!(topics::delete),
        K::CreatePartitions => by!(topics::grow),
        K::ListOffsets => by!(topics::list_offsets),
        K::OffsetForLeaderEpoch => by!(topics::epoch_ends),
        K::DeleteRecords => by!(topics::delete_records),
        K::DescribeProducers => by!(topics::describe_producers),

        K::FindCoordinator => by!(groups::find_coordinator),
        K::JoinGroup => by!(groups::join),
        K::SyncGroup => by!(groups::sync),
        K::Heartbeat => by!(groups::heartbeat),
        K::LeaveGroup => by!(groups::leave),
        K::DescribeGroups => by!(groups::describe),
        K::ListGroups => by!(groups::list),
        K::DeleteGroups => by!(groups::delete),
        K::ConsumerGroupHeartbeat => by!(groups::consumer_heartbeat),
        K::ConsumerGroupDescribe => by!(groups::describe_consumers),
        K::OffsetCommit => by!(offsets::commit),
        K::OffsetFetch => by!(offsets::fetch),
        K::OffsetDelete => by!(offsets::delete),
        K::TxnOffsetCommit => by!(offsets::commit_in_transaction),

        K::InitProducerId => by!(transactions::init),
        K::AddPartitionsToTxn => by!(transactions::add_partitions),
        K::AddOffsetsToTxn => by!(transactions::add_offsets),
        K::EndTxn => by!(transactions::end),
        K::WriteTxnMarkers => by!(transactions::write_markers),
        K::DescribeTransactions => by!(transactions::describe),
        K::ListTransactions => by!(transactions::list),
        _ => return None,
    })
}

type Edit<R> = Box<dyn FnOnce(&mut R, &Caller<'_>) + Send>;

/// What a rule makes of a request, which it may have cut. `R` is the type of the reply.
enum Ruling<R> {
    Pass,
    Refuse(R),
    Amend(Edit<R>),
}

impl<R> Ruling<R> {
    /// The request passes or fails as a whole.
    fn whole(check: Result<(), ErrorCode>, refusal: impl FnOnce(i16) -> R) -> Self {
        check.map_or_else(|code| Self::Refuse(refusal(code.code())), |()| Self::Pass)
    }

    fn amend(edit: impl FnOnce(&mut R, &Caller<'_>) + Send + 'static) -> Self {
        Self::Amend(Box::new(edit))
    }

    /// The reply gains the errors for the parts that were cut, if any were.
    fn adding<D: Send + 'static>(denied: Vec<D>, list: fn(&mut R) -> &mut Vec<D>) -> Self
    where
        R: 'static,
    {
        if denied.is_empty() {
            return Self::Pass;
        }
        Self::amend(move |reply, _| list(reply).extend(denied))
    }
}

/// Takes the parts that fail `check` out of a request, and gives each one's part of the reply.
fn cut<T, D>(
    parts: &mut Vec<T>,
    check: impl Fn(&T) -> Result<(), ErrorCode>,
    refusal: impl Fn(&T, i16) -> D,
) -> Vec<D> {
    let mut denied = Vec::new();
    parts.retain(|part| {
        let checked = check(part).map_err(|code| denied.push(refusal(part, code.code())));
        checked.is_ok()
    });
    denied
}

fn each<T, D>(items: &[T], answer: impl Fn(&T) -> D) -> Vec<D> {
    items.iter().map(answer).collect()
}

fn run<Q: Request>(
    rule: fn(&mut Q, &Caller<'_>, i16) -> Ruling<Q::Response>,
    caller: &Caller<'_>,
    version: i16,
    body: Bytes,
) -> Result<Verdict, GuardError>
where
    Q::Response: 'static,
{
    let mut request = api::decode(body, version)?;
    let edit = match rule(&mut request, caller, version) {
        Ruling::Pass => return Ok(Verdict::Pass),
        Ruling::Refuse(reply) => return Ok(Verdict::Refuse(api::encode(&reply, version)?)),
        Ruling::Amend(edit) => edit,
    };
    let amendment = move |mut body: Bytes, caller: &Caller<'_>| {
        // It is our own reply, so the limits on requests don't apply.
        let mut reply = Q::Response::decode(&mut body, version)
            .map_err(|error| api::DecodeError::Malformed(error.to_string()))?;
        edit(&mut reply, caller);
        Ok(api::encode(&reply, version)?)
    };
    let body = api::encode(&request, version)?;
    Ok(Verdict::Amend(body, Amendment(Box::new(amendment))))
}
