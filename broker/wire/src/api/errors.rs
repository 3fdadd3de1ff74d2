//! The error codes in a reply that is already encoded.
//!
//! Replies are made in many places, some of them on other nodes. Reading them back on their way
//! out is the one way to see them all.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{self, ApiKey, ResponseHeader};
use kafka_protocol::protocol::Decodable;

use super::Header;
use crate::{ErrorCode, Payload};

/// What it takes to read the reply to one request.
#[derive(Clone, Copy, Debug)]
pub struct ReplyShape {
    key: ApiKey,
    version: i16,
    correlation_id: i32,
}

impl ReplyShape {
    /// `None` for Ottla's own calls, and for Produce and Fetch, which are too hot to read twice.
    pub fn of(request: &Header) -> Option<Self> {
        let key = request.api().filter(|key| reader(*key).is_some())?;
        Some(Self {
            key,
            version: request.version,
            correlation_id: request.correlation_id,
        })
    }

    /// Every error in `frame`, at any depth. What is not such a reply, as a bare SASL token is
    /// not, has none.
    pub fn errors(self, frame: &Payload) -> Vec<ErrorCode> {
        self.read(frame).unwrap_or_default()
    }

    fn read(self, frame: &Payload) -> Option<Vec<ErrorCode>> {
        let mut frame = frame.to_bytes().ok()?;
        let _length = frame.try_get_i32().ok()?;
        if !frame.starts_with(&self.correlation_id.to_be_bytes()) {
            return None;
        }
        ResponseHeader::decode(&mut frame, self.key.response_header_version(self.version)).ok()?;
        reader(self.key)?(frame, self.version)
    }
}

type Reader = fn(Bytes, i16) -> Option<Vec<ErrorCode>>;

/// A bare name is a code, and a name with brackets is a list whose items have codes.
macro_rules! collect {
    ($found:ident, $from:ident, $code:ident) => {
        $found.extend(ErrorCode::try_from_code($from.$code))
    };
    ($found:ident, $from:ident, $list:ident [$($field:ident $([$($inner:tt)*])?),*]) => {
        for item in &$from.$list {
            $(collect!($found, item, $field $([$($inner)*])?);)*
        }
    };
}

macro_rules! readers {
    ($($key:ident $reply:ident: $($field:ident $([$($inner:tt)*])?),*;)*) => {
        fn reader(key: ApiKey) -> Option<Reader> {
            match key {
                $(ApiKey::$key => Some(|mut body, version| {
                    let reply = messages::$reply::decode(&mut body, version).ok()?;
                    let mut found = Vec::new();
                    $(collect!(found, reply, $field $([$($inner)*])?);)*
                    Some(found)
                }),)*
                _ => None,
            }
        }
    };
}

readers! {
    AddOffsetsToTxn AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxn AddPartitionsToTxnResponse:
        error_code,
        results_by_transaction[topic_results[results_by_partition[partition_error_code]]],
        results_by_topic_v3_and_below[results_by_partition[partition_error_code]];
    AddRaftVoter AddRaftVoterResponse: error_code;
    AlterClientQuotas AlterClientQuotasResponse: entries[error_code];
    AlterConfigs AlterConfigsResponse: responses[error_code];
    AlterPartitionReassignments AlterPartitionReassignmentsResponse:
        error_code, responses[partitions[error_code]];
    AlterReplicaLogDirs AlterReplicaLogDirsResponse: results[partitions[error_code]];
    AlterUserScramCredentials AlterUserScramCredentialsResponse: results[error_code];
    ApiVersions ApiVersionsResponse: error_code;
    ConsumerGroupDescribe ConsumerGroupDescribeResponse: groups[error_code];
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatResponse: error_code;
    CreateAcls CreateAclsResponse: results[error_code];
    CreatePartitions CreatePartitionsResponse: results[error_code];
    CreateTopics CreateTopicsResponse: topics[error_code];
    DeleteAcls DeleteAclsResponse: filter_results[error_code, matching_acls[error_code]];
    DeleteGroups DeleteGroupsResponse: results[error_code];
    DeleteRecords DeleteRecordsResponse: topics[partitions[error_code]];
    DeleteTopics DeleteTopicsResponse: responses[error_code];
    DescribeAcls DescribeAclsResponse: error_code;
    DescribeClientQuotas DescribeClientQuotasResponse: error_code;
    DescribeCluster DescribeClusterResponse: error_code;
    DescribeConfigs DescribeConfigsResponse: results[error_code];
    DescribeGroups DescribeGroupsResponse: groups[error_code];
    DescribeLogDirs DescribeLogDirsResponse: error_code, results[error_code];
    DescribeProducers DescribeProducersResponse: topics[partitions[error_code]];
    DescribeQuorum DescribeQuorumResponse: error_code, topics[partitions[error_code]];
    DescribeTopicPartitions DescribeTopicPartitionsResponse:
        topics[error_code, partitions[error_code]];
    DescribeTransactions DescribeTransactionsResponse: transaction_states[error_code];
    DescribeUserScramCredentials DescribeUserScramCredentialsResponse:
        error_code, results[error_code];
    ElectLeaders ElectLeadersResponse:
        error_code, replica_election_results[partition_result[error_code]];
    EndTxn EndTxnResponse: error_code;
    FindCoordinator FindCoordinatorResponse: error_code, coordinators[error_code];
    Heartbeat HeartbeatResponse: error_code;
    IncrementalAlterConfigs IncrementalAlterConfigsResponse: responses[error_code];
    InitProducerId InitProducerIdResponse: error_code;
    JoinGroup JoinGroupResponse: error_code;
    LeaveGroup LeaveGroupResponse: error_code, members[error_code];
    ListConfigResources ListConfigResourcesResponse: error_code;
    ListGroups ListGroupsResponse: error_code;
    ListOffsets ListOffsetsResponse: topics[partitions[error_code]];
    ListPartitionReassignments ListPartitionReassignmentsResponse: error_code;
    ListTransactions ListTransactionsResponse: error_code;
    Metadata MetadataResponse: error_code, topics[error_code, partitions[error_code]];
    OffsetCommit OffsetCommitResponse: topics[partitions[error_code]];
    OffsetDelete OffsetDeleteResponse: error_code, topics[partitions[error_code]];
    OffsetFetch OffsetFetchResponse:
        error_code,
        topics[partitions[error_code]],
        groups[error_code,
        topics[partitions[error_code]]];
    OffsetForLeaderEpoch OffsetForLeaderEpochResponse: topics[partitions[error_code]];
    RemoveRaftVoter RemoveRaftVoterResponse: error_code;
    SaslAuthenticate SaslAuthenticateResponse: error_code;
    SaslHandshake SaslHandshakeResponse: error_code;
    SyncGroup SyncGroupResponse: error_code;
    TxnOffsetCommit TxnOffsetCommitResponse: topics[partitions[error_code]];
    UnregisterBroker UnregisterBrokerResponse: error_code;
    UpdateFeatures UpdateFeaturesResponse: error_code, results[error_code];
    WriteTxnMarkers WriteTxnMarkersResponse: markers[topics[partitions[error_code]]];
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::*;
    use kafka_protocol::messages::{HeartbeatResponse, MetadataResponse};
    use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::api;

    fn request(key: ApiKey, version: i16) -> Header {
        Header {
            key: key as i16,
            version,
            correlation_id: 0,
            client_id: Default::default(),
        }
    }

    fn check(key: ApiKey, reply: &impl Encodable, expected: &[ErrorCode]) {
        for version in api::versions(key) {
            let request = request(key, version);
            let frame = api::reply(&request, reply).unwrap();
            let found = ReplyShape::of(&request).unwrap().errors(&frame);
            assert_eq!(found, expected, "{key:?} {version}");
        }
    }

    #[test]
    fn errors_are_found_at_every_depth_and_version() {
        let (unknown, leaderless) = (
            ErrorCode::UnknownTopicOrPartition,
            ErrorCode::LeaderNotAvailable,
        );
        check(ApiKey::Heartbeat, &HeartbeatResponse::default(), &[]);
        let refusal = HeartbeatResponse::default().with_error_code(unknown.code());
        check(ApiKey::Heartbeat, &refusal, &[unknown]);

        let mut partitions = vec![MetadataResponsePartition::default(); 1000];
        partitions[999].error_code = leaderless.code();
        let metadata = MetadataResponse::default().with_topics(vec![
            MetadataResponseTopic::default().with_error_code(unknown.code()),
            MetadataResponseTopic::default().with_partitions(partitions),
        ]);
        check(ApiKey::Metadata, &metadata, &[unknown, leaderless]);
    }

    #[test]
    fn a_bare_sasl_token_holds_no_error() {
        let shape = ReplyShape::of(&request(ApiKey::SaslAuthenticate, 0)).unwrap();
        for token in [
            &b""[..],
            b"\0\0\0\0",
            b"\0\0\0\x0cr=ab\0\x01\xff\xff\0\0\0\0",
        ] {
            assert_eq!(shape.errors(&Bytes::from_static(token).into()), []);
        }
    }
}
