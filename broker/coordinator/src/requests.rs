//! From a client's request to the code that serves it.

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use ottla_wire::api::{self, Header};

use crate::context::Call;
use crate::find::find_coordinator;
use crate::{Caller, Context, Coordinators, Output};

/// The APIs that [`Coordinators::handle_request`] serves, each at all of Kafka's versions.
pub const API_KEYS: &[ApiKey] = &[
    ApiKey::OffsetCommit,
    ApiKey::OffsetFetch,
    ApiKey::FindCoordinator,
    ApiKey::JoinGroup,
    ApiKey::Heartbeat,
    ApiKey::LeaveGroup,
    ApiKey::SyncGroup,
    ApiKey::DescribeGroups,
    ApiKey::ListGroups,
    ApiKey::InitProducerId,
    ApiKey::AddPartitionsToTxn,
    ApiKey::AddOffsetsToTxn,
    ApiKey::EndTxn,
    ApiKey::WriteTxnMarkers,
    ApiKey::TxnOffsetCommit,
    ApiKey::DeleteGroups,
    ApiKey::OffsetDelete,
    ApiKey::DescribeTransactions,
    ApiKey::ListTransactions,
    ApiKey::ConsumerGroupHeartbeat,
    ApiKey::ConsumerGroupDescribe,
];

impl Coordinators {
    /// Serves a request with one of the [`API_KEYS`]. If its body is malformed, no reply follows.
    pub fn handle_request(
        &mut self,
        cx: &Context<'_>,
        caller: Caller,
        header: Header,
        body: Bytes,
    ) -> Result<(), api::DecodeError> {
        let call = Call { caller, header };
        let version = call.version();
        macro_rules! serve {
            ($method:ident) => {
                self.$method(cx, call, api::decode(body, version)?)
            };
        }
        match call.header.api() {
            Some(ApiKey::FindCoordinator) => {
                find_coordinator(&mut self.runtime, cx, call, api::decode(body, version)?);
            }
            Some(ApiKey::OffsetCommit) => serve!(commit_offsets),
            Some(ApiKey::OffsetFetch) => serve!(fetch_offsets),
            Some(ApiKey::OffsetDelete) => serve!(delete_offsets),
            Some(ApiKey::JoinGroup) => serve!(join_group),
            Some(ApiKey::SyncGroup) => serve!(sync_group),
            Some(ApiKey::Heartbeat) => serve!(heartbeat),
            Some(ApiKey::LeaveGroup) => serve!(leave_group),
            Some(ApiKey::ConsumerGroupHeartbeat) => serve!(consumer_heartbeat),
            Some(ApiKey::ConsumerGroupDescribe) => serve!(describe_consumer_groups),
            Some(ApiKey::DescribeGroups) => serve!(describe_groups),
            Some(ApiKey::ListGroups) => serve!(list_groups),
            Some(ApiKey::DeleteGroups) => serve!(delete_groups),
            Some(ApiKey::InitProducerId) => serve!(init_producer_id),
            Some(ApiKey::AddPartitionsToTxn) => serve!(add_partitions),
            Some(ApiKey::AddOffsetsToTxn) => serve!(add_offsets),
            Some(ApiKey::TxnOffsetCommit) => serve!(commit_offsets_in_transaction),
            Some(ApiKey::EndTxn) => serve!(end_transaction),
            Some(ApiKey::WriteTxnMarkers) => serve!(write_markers),
            Some(ApiKey::DescribeTransactions) => serve!(describe_transactions),
            Some(ApiKey::ListTransactions) => serve!(list_transactions),
            _ => self.runtime.output(Output::Close(call.caller.ticket)),
        }
        Ok(())
    }
}
