//! WriteTxnMarkers, with which an administrator aborts a transaction that hangs.

use std::collections::BTreeMap;

use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use ottla_wire::ErrorCode;

use crate::context::Call;
use crate::message::code;
use crate::runtime::{Encode, Recipient, Response};
use crate::{Context, Coordinators, Marker, Output};

impl Coordinators {
    pub(crate) fn write_markers(
        &mut self,
        cx: &Context<'_>,
        call: Call,
        request: WriteTxnMarkersRequest,
    ) {
        let mut writes = Vec::new();
        for asked in &request.markers {
            let marker = Marker {
                producer: asked.producer_id.0,
                epoch: asked.producer_epoch.into(),
                commit: asked.transaction_result,
                coordinator_epoch: asked.coordinator_epoch,
                bumps_epoch: asked.transaction_version >= 2,
            };
            for topic in &asked.topics {
                let found = topic
                    .partition_indexes
                    .iter()
                    .map(|&index| cx.partition_named(&topic.name, index));
                writes.extend(found.map(|partition| (partition, marker)));
            }
        }
        let response = MarkerResults {
            request,
            errors: BTreeMap::new(),
        };
        if writes.is_empty() {
            return self.runtime.reply(call, &response);
        }
        let held = self.runtime.held.hold(call, response, writes.len());
        for (entry, (partition, marker)) in writes.into_iter().enumerate() {
            let asker = Recipient::Client(held, entry);
            match partition {
                _ if marker.producer < 0 || marker.epoch < 0 => {
                    self.runtime.tell(asker, Some(ErrorCode::InvalidRequest));
                }
                Some(partition) => self.write_marker(cx, asker, partition, marker),
                None => self
                    .runtime
                    .tell(asker, Some(ErrorCode::UnknownTopicOrPartition)),
            }
        }
    }
}

/// The reply, with one entry for each partition of each marker.
struct MarkerResults {
    request: WriteTxnMarkersRequest,
    errors: BTreeMap<usize, ErrorCode>,
}

impl Response for MarkerResults {
    fn refuse(&mut self, error: ErrorCode, entry: usize, _version: i16) {
        self.errors.insert(entry, error);
    }
}

impl Encode for MarkerResults {
    fn answer(&self, call: Call) -> Output {
        let mut errors = (0..).map(|entry| self.errors.get(&entry).copied());
        let mut partition = |&index| {
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(code(errors.next().flatten()))
        };
        let markers = self.request.markers.iter().map(|marker| {
            let topics = marker.topics.iter().map(|topic| {
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(topic.partition_indexes.iter().map(&mut partition).collect())
            });
            let result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
            result.with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default()
            .with_markers(markers.collect())
            .answer(call)
    }
}
