//! ListOffsets and OffsetForLeaderEpoch.

use std::collections::BTreeSet;

use bytes::BytesMut;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse, TopicName,
};
use ottla_log::{Found, Lookup, ReadError, Seek, Ticket};
use ottla_wire::api::Header;
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};
use rustc_hash::FxHashMap;

use super::{Handled, decode, error_code};
use crate::Node;
use crate::clients::RequestId;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

const FIRST_VERSION_WITH_EPOCH: i16 = 4;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;
const READ_COMMITTED: i8 = 1;

/// ListOffsets requests that wait for the disk.
#[derive(Default)]
pub(super) struct Lookups {
    requests: FxHashMap<RequestId, Pending>,
    searches: FxHashMap<Ticket, Search>,
}

struct Pending {
    header: Header,
    reply: ListOffsetsResponse,
    searches: usize,
}

struct Search {
    request: RequestId,
    place: (usize, usize),
    if_none: Answer,
}

type Answer = Result<Option<Found>, ErrorCode>;

enum Progress {
    Known(Answer),
    /// With the answer for when no record matches.
    Searching(Ticket, Answer),
}

impl Pending {
    fn fill(&mut self, (topic, partition): (usize, usize), answer: Answer) {
        let version = self.header.version;
        let entry = &mut self.reply.topics[topic].partitions[partition];
        entry.error_code = error_code(&answer.map_err(|code| match code {
            ErrorCode::OffsetNotAvailable if version < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE => {
                ErrorCode::LeaderNotAvailable
            }
            other => other,
        }));
        if let Ok(Some(found)) = answer {
            (entry.offset, entry.timestamp) = (found.offset.0, found.timestamp);
            if version >= FIRST_VERSION_WITH_EPOCH {
                entry.leader_epoch = found.epoch.0;
            }
        }
    }
}

fn is_supported(timestamp: i64, version: i16) -> bool {
    match timestamp {
        EARLIEST.. => true,
        MAX_TIMESTAMP => version >= 7,
        EARLIEST_LOCAL => version >= 8,
        LATEST_TIERED => version >= 9,
        EARLIEST_PENDING_UPLOAD => version >= 11,
        _ => false,
    }
}

/// Leaves one entry for each partition, and gives those that had more.
fn drop_repeats(asked: &mut ListOffsetsRequest) -> BTreeSet<(TopicName, i32)> {
    let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    for topic in &mut asked.topics {
        topic.partitions.retain(|wanted| {
            let again = seen.replace((topic.name.clone(), wanted.partition_index));
            again.map(|partition| repeated.insert(partition)).is_none()
        });
    }
    repeated
}

impl Node {
    pub(super) fn list_offsets(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let mut asked: ListOffsetsRequest = decode(&header, body)?;
        let repeated = drop_repeats(&mut asked);
        let mut pending = Pending {
            header,
            reply: ListOffsetsResponse::default(),
            searches: 0,
        };
        for (position, topic) in asked.topics.iter().enumerate() {
            let blank = |wanted: &ListOffsetsPartition| {
                ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index)
            };
            let entry = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
            pending
                .reply
                .topics
                .push(entry.with_partitions(topic.partitions.iter().map(blank).collect()));
            for (within, wanted) in topic.partitions.iter().enumerate() {
                let progress = if repeated.contains(&(topic.name.clone(), wanted.partition_index)) {
                    Err(ErrorCode::InvalidRequest)
                } else if !is_supported(wanted.timestamp, pending.header.version) {
                    Err(ErrorCode::UnsupportedVersion)
                } else {
                    self.look_up(&topic.name, wanted, asked.isolation_level == READ_COMMITTED)
                };
                let place = (position, within);
                match progress.unwrap_or_else(|code| Progress::Known(Err(code))) {
                    Progress::Known(answer) => pending.fill(place, answer),
                    Progress::Searching(ticket, if_none) => {
                        pending.searches += 1;
                        self.requests.lookups.searches.insert(
                            ticket,
                            Search {
                                request,
                                place,
                                if_none,
                            },
                        );
                    }
                }
            }
        }
        self.finish_or_park_lookup(request, pending);
        Ok(())
    }

    fn look_up(
        &mut self,
        topic: &str,
        wanted: &ListOffsetsPartition,
        read_committed: bool,
    ) -> Result<Progress, ErrorCode> {
        let partition = self.partition_named(topic, wanted.partition_index)?;
        let (replica, leader) = self.led(partition, LeaderEpoch(wanted.current_leader_epoch))?;
        let log = self.replicas.log(replica);
        let until = if read_committed {
            log.last_stable()
        } else {
            log.committed()
        };
        // Until it reaches its own epoch, a new leader's high watermark may be below one that
        // clients have seen.
        let is_current = log.committed() >= leader.epoch_start() && !log.is_loading();
        let if_none = is_current
            .then_some(None)
            .ok_or(ErrorCode::OffsetNotAvailable);
        let at = |offset: Offset, epoch| {
            Some(Found {
                offset,
                timestamp: -1,
                epoch,
            })
        };
        let seek = match wanted.timestamp {
            LATEST => return Ok(Progress::Known(if_none.map(|_| at(until, replica.epoch)))),
            EARLIEST | EARLIEST_LOCAL => {
                let epoch = log.epoch_at(log.start()).unwrap_or(replica.epoch);
                return Ok(Progress::Known(Ok(at(log.start(), epoch))));
            }
            LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(Progress::Known(Ok(None))),
            MAX_TIMESTAMP => if_none.map(|_| Seek::Max)?,
            timestamp => Seek::AtOrAfter(timestamp),
        };
        let id = replica.log;
        Ok(match self.replicas.store_mut().find_time(id, seek, until) {
            Lookup::Ready(None) => Progress::Known(if_none),
            Lookup::Ready(found) => Progress::Known(Ok(found)),
            Lookup::Pending(ticket) => Progress::Searching(ticket, if_none),
        })
    }

    pub(crate) fn handle_time_found(
        &mut self,
        ticket: Ticket,
        result: Result<Option<Found>, ReadError>,
    ) {
        let lookups = &mut self.requests.lookups;
        if let Some(search) = lookups.searches.remove(&ticket)
            && let Some(mut pending) = lookups.requests.remove(&search.request)
        {
            let answer = match result {
                Ok(None) => search.if_none,
                other => other.map_err(|error| error.code()),
            };
            pending.searches -= 1;
            pending.fill(search.place, answer);
            self.finish_or_park_lookup(search.request, pending);
        }
    }

    fn finish_or_park_lookup(&mut self, request: RequestId, pending: Pending) {
        if pending.searches == 0 {
            self.reply(request, &pending.header, &pending.reply);
        } else {
            self.requests.lookups.requests.insert(request, pending);
        }
    }

    pub(super) fn offset_for_leader_epoch(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let asked: OffsetForLeaderEpochRequest = decode(&header, body)?;
        let topics = asked.topics.into_iter().map(|topic| {
            let ends = topic
                .partitions
                .iter()
                .map(|wanted| self.epoch_end(&topic.topic, wanted))
                .collect();
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic)
                .with_partitions(ends)
        });
        let reply = OffsetForLeaderEpochResponse::default().with_topics(topics.collect());
        self.reply(request, &header, &reply);
        Ok(())
    }

    fn epoch_end(&self, topic: &str, wanted: &OffsetForLeaderPartition) -> EpochEndOffset {
        let found = self
            .partition_named(topic, wanted.partition)
            .and_then(|partition| {
                let (replica, _) = self.led(partition, LeaderEpoch(wanted.current_leader_epoch))?;
                let epoch = Some(LeaderEpoch(wanted.leader_epoch))
                    .filter(|epoch| *epoch != LeaderEpoch::NONE);
                Ok(epoch.and_then(|epoch| self.replicas.log(replica).epoch_end(epoch)))
            });
        let (epoch, end) = found
            .ok()
            .flatten()
            .unwrap_or((LeaderEpoch::NONE, Offset::NONE));
        EpochEndOffset::default()
            .with_partition(wanted.partition)
            .with_error_code(error_code(&found))
            .with_leader_epoch(epoch.0)
            .with_end_offset(end.0)
    }
}
