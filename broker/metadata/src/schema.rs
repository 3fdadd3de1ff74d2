//! The tag of every field that is stored or sent. A tag is never changed or used again.

use ottla_wire::{
    BrokerEpoch, ClusterId, DiskId, LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId,
};

use crate::access::{AccessChange, AccessRules, Acl, Credential, Party, Quota, QuotaEntity, Rule};
use crate::codec::{DecodeError, Encoded};
use crate::image::Stored;
use crate::ops::{Move, NodeStatus, Op, Outcome, PartitionCounts, Status, Trouble, Verdict};
use crate::{
    Broker, FormatVersion, Image, Incarnation, IsrChange, Layout, Lease, Listener, MetadataIndex,
    Partition, PartitionEpoch, Record, Refusal, Reply, Request, Roles, Topic, protobuf,
};

protobuf!(newtype BrokerEpoch, ClusterId, DiskId, LeaderEpoch, NodeId, ProducerId, TopicId);
protobuf!(newtype FormatVersion, Incarnation, MetadataIndex, PartitionEpoch);
protobuf!(struct PartitionId { 1: topic, 2: index });

// The log and its snapshots.

protobuf!(struct Listener { 1: name, 2: host, 3: port });
protobuf!(struct Roles { 1: broker, 2: controller });
protobuf!(struct Broker {
    1: id, 2: epoch, 3: incarnation, 4: disk, 5: rack, 6: listeners, 7: peer_address, 8: roles,
    9: newest_format, 10: fenced, 11: stopping,
});
protobuf!(struct Layout { 1: size, 2: voters, 3: racks, 4: retiring, 5: pinned, 6: advertised });
protobuf!(struct Lease { 1: holder, 2: ttl_ms });
protobuf!(struct Topic { 1: id, 2: name, 3: settings, 4: partitions });
protobuf!(struct Partition {
    1: replicas, 2: isr, 3: elr, 4: adding, 5: removing, 6: wiped, 7: leader, 8: leader_epoch,
    9: partition_epoch,
});
protobuf!(enum Record {
    1: Cluster { 1: 0 as id, 2: 1 as format },
    2: Layout { 1: 0 as layout },
    3: Broker { 1: 0 as broker },
    4: Unregister { 1: 0 as node },
    5: CreateTopic { 1: 0 as topic },
    6: DeleteTopic { 1: 0 as topic },
    7: Partition { 1: 0 as id, 2: 1 as state },
    8: TopicSettings { 1: 0 as topic, 2: 1 as settings },
    9: BrokerSettings { 1: 0 as node, 2: 1 as settings },
    10: SharedSettings { 1: 0 as settings },
    11: NextProducerId { 1: 0 as id },
    12: Lease { 1: 0 as node, 2: 1 as lease },
    13: PlannedMove { 1: 0 as id, 2: 1 as target },
    14: GroupSettings { 1: 0 as group, 2: 1 as settings },
    15: Access { 1: 0 as change },
});
protobuf!(struct Acl { 1: principal, 2: resource, 3: pattern, 4: name, 5: rule });
protobuf!(struct Rule { 1: operation, 2: permission, 3: host });
protobuf!(struct Credential { 1: salt, 2: iterations, 3: stored_key, 4: server_key });
protobuf!(enum Party { 1: Named { 1: 0 as name }, 2: Default {}, 3: Shared {} });
protobuf!(struct QuotaEntity { 1: user, 2: client_id });
protobuf!(struct Quota { 1: produce, 2: fetch });
protobuf!(enum AccessChange {
    1: AddAcl { 1: 0 as acl },
    2: RemoveAcl { 1: 0 as acl },
    3: Credential { 1: 0 as user, 2: 1 as hash, 3: 2 as credential },
    4: Quota { 1: 0 as entity, 2: 1 as quota },
});
protobuf!(struct AccessRules { 1: acls, 2: acl_count, 3: credentials, 4: quotas });
protobuf!(struct Stored {
    1: cluster_id, 2: format, 3: layout, 4: brokers, 5: last_broker_epoch, 6: topics,
    7: cluster_settings, 8: node_settings, 9: shared_settings, 10: next_producer_id, 11: leases,
    12: planned_moves, 13: group_settings, 14: access, 15: falls_under_min_isr,
});

impl Encoded for Image {
    fn write(&self, out: &mut Vec<u8>) {
        self.stored.write(out);
    }

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut image = Self::default();
        image.stored = Stored::decode(bytes)?;
        for topic in std::mem::take(&mut image.stored.topics).into_values() {
            image.insert_topic(topic);
        }
        image.amend_brokers();
        Ok(image)
    }
}

// Calls to the controller.

protobuf!(struct IsrChange { 1: partition, 2: leader_epoch, 3: partition_epoch, 4: isr });
protobuf!(enum Request {
    1: AlterIsr { 1: 0 as changes },
    2: AllocateProducerIds {},
    3: EnsureTopic { 1: 0 as name },
    4: Kafka { 1: key, 2: version, 3: body, 4: principal },
    5: Damaged { 1: 0 as partitions },
});
protobuf!(enum Reply {
    1: AlterIsr { 1: 0 as refused },
    2: ProducerIds { 1: first, 2: count },
    3: EnsureTopic { 1: 0 as error },
    4: Kafka { 1: 0 as body },
    5: Damaged { 1: 0 as accepted },
});

// Ottla's own admin calls.

protobuf!(enum Op {
    1: Status {},
    2: SetLayout { 1: 0 as layout },
    3: AcquireLease { 1: holder, 2: nodes, 3: ttl_ms, 4: dry_run },
    4: ReleaseLease { 1: holder },
    5: Rebalance { 1: empty, 2: dry_run },
    6: SetReplicationFactor { 1: topic, 2: factor, 3: dry_run },
    7: CancelMoves {},
    8: Unregister { 1: 0 as node },
    9: FinalizeFormat { 1: 0 as format },
    10: ReserveProducerIds { 1: 0 as below },
    11: RestoreAccess { 1: 0 as changes },
});
protobuf!(enum Outcome {
    1: Done {},
    2: Refused { 1: 0 as refusal },
    3: Status { 1: 0 as status },
    4: Lease { 1: 0 as verdict },
    5: Plan { 1: 0 as moves },
});
protobuf!(struct Refusal { 1: code, 2: message });
protobuf!(struct Status {
    1: cluster_id, 2: format, 3: layout, 4: controller, 5: voters, 6: quorum_settled, 7: nodes,
    8: partitions, 9: troubled, 10: never_safe, 11: widest_topic,
});
protobuf!(struct NodeStatus {
    1: id, 2: epoch, 3: disk, 4: rack, 5: roles, 6: newest_format, 7: active, 8: voter, 9: replicas,
    10: out_of_sync, 11: leaders, 12: bytes, 13: lease_holder,
});
protobuf!(struct PartitionCounts {
    1: total, 2: under_replicated, 3: under_min_isr, 4: offline, 5: not_preferred, 6: moving,
    7: queued, 8: falls_under_min_isr,
});
protobuf!(struct Trouble { 1: topic, 2: partition, 3: reason });
protobuf!(struct Verdict { 1: refusal, 2: blocked, 3: blockers, 4: never_safe });
protobuf!(struct Move { 1: topic, 2: partition, 3: from, 4: to, 5: bytes });
