//! This broker's part in backup, restore and scrubbing.
//!
//! A restore point must not hold half a transaction. So while one is cut, no broker takes an
//! EndTxn request: once the commits that were decided have all their markers, any transaction is
//! either whole in every partition's cut, or open in each and aborted by the restore.

use bytes::BytesMut;
use ottla_log::Origin;
use ottla_metadata::backup::{
    API_VERSION, Answer, Call, HOLD_LIMIT, Led, Load, Range, SESSION_LIMIT, Scrubbed, Step,
};
use ottla_metadata::codec::Encoded;
use ottla_metadata::{Refusal, TRANSACTIONS_TOPIC};
use ottla_wire::api::{self, ApiKey, Header};
use ottla_wire::{ErrorCode, LeaderEpoch, Moment, Offset, PartitionId, marker};
use prost::Message;

use super::Handled;
use crate::Node;
use crate::clients::{ConnId, RequestId};

#[derive(Default)]
pub(super) struct Backups {
    session: u64,
    expires: Moment,
    hold: Option<Hold>,
    /// Connections whose next request waits for the hold to end.
    held: Vec<ConnId>,
}

struct Hold {
    until: Moment,
    /// Where the transaction coordinators' logs ended when it began.
    decided: Vec<(PartitionId, Offset)>,
}

impl Backups {
    fn is_holding(&self, now: Moment) -> bool {
        self.hold.as_ref().is_some_and(|hold| now < hold.until)
    }

    /// Whether the request has to wait, until [`Self::next_released`] names its connection.
    pub fn holds_back(&mut self, id: ConnId, header: &Header, now: Moment) -> bool {
        let must_wait = header.key == ApiKey::EndTxn as i16 && self.is_holding(now);
        self.held.extend(must_wait.then_some(id));
        must_wait
    }

    pub fn next_released(&mut self, now: Moment) -> Option<ConnId> {
        let is_over = !self.is_holding(now);
        self.held.pop_if(|_| is_over)
    }

    fn renew(&mut self, session: u64, now: Moment) -> Result<(), Refusal> {
        let has_lapsed = now >= self.expires || (self.hold.is_some() && !self.is_holding(now));
        if session != self.session || has_lapsed {
            return Err(Refusal::new(
                ErrorCode::RequestTimedOut,
                "the backup lost its turn",
            ));
        }
        self.expires = now + SESSION_LIMIT;
        Ok(())
    }
}

impl Node {
    pub(super) fn backup(&mut self, request: RequestId, header: Header, body: BytesMut) -> Handled {
        let Call { session, step } = Call::decode(body.freeze())?;
        let step = step.filter(|_| header.version == API_VERSION);
        let step = step.ok_or("a backup call of a newer release")?;
        let answer = self.take_step(session, step).unwrap_or_else(Answer::from);
        self.answer(request, api::reply_encoded(&header, answer.to_bytes()));
        Ok(())
    }

    fn take_step(&mut self, session: u64, step: Step) -> Result<Answer, Refusal> {
        if !self.is_serving {
            return Err(Refusal::new(
                ErrorCode::LeaderNotAvailable,
                "the broker is starting",
            ));
        }
        let now = self.now.moment;
        let partitions = match step {
            Step::Hold(()) => return self.hold_commits(session),
            Step::Scrub(bytes) => return Ok(self.scrub(bytes)),
            Step::Access(()) => {
                let access = self.image.access().encode();
                return Ok(Answer {
                    access,
                    ..Answer::default()
                });
            }
            Step::Cut(()) => {
                self.requests.backups.renew(session, now)?;
                let led = self.all_led(false)?;
                self.pin(led.iter().map(|led| led.committed));
                led
            }
            Step::Pin(pins) => {
                self.requests.backups.renew(session, now)?;
                self.requests.backups.hold = None;
                self.pin(pins.ranges);
                Vec::new()
            }
            Step::Release(()) => {
                if self.requests.backups.session == session {
                    (self.requests.backups.expires, self.requests.backups.hold) = (now, None);
                    self.pin([]);
                }
                Vec::new()
            }
            Step::Load(load) => vec![self.load(load)?],
            Step::Finish(range) => vec![self.finish_restore(range)?],
        };
        Ok(Answer {
            partitions,
            ..Answer::default()
        })
    }

    fn hold_commits(&mut self, session: u64) -> Result<Answer, Refusal> {
        let (now, partitions) = (self.now.moment, self.all_led(true)?);
        let transactions = self
            .image
            .topic_named(TRANSACTIONS_TOPIC)
            .map(|topic| topic.id);
        let backups = &mut self.requests.backups;
        if now >= backups.expires {
            let ends = partitions
                .iter()
                .map(|led| (led.committed.partition.into(), Offset(led.end)));
            let decided = ends.filter(|(id, _): &(PartitionId, _)| Some(id.topic) == transactions);
            backups.hold = Some(Hold {
                until: now + HOLD_LIMIT,
                decided: decided.collect(),
            });
            (backups.session, backups.expires) = (session, now + SESSION_LIMIT);
        } else if session != backups.session {
            let message = "another backup is under way";
            return Err(Refusal::new(ErrorCode::ConcurrentTransactions, message));
        }
        backups.renew(session, now)?;
        let is_settled = backups
            .hold
            .iter()
            .flat_map(|hold| &hold.decided)
            .all(|(id, end)| {
                let replica = self.replicas.get(*id);
                replica.is_some_and(|replica| self.replicas.log(replica).committed() >= *end)
            });
        Ok(Answer {
            partitions,
            is_settled,
            next_producer_id: self.image.next_producer_id().0,
            ..Answer::default()
        })
    }

    /// The internal partitions that this broker leads, or else the others.
    fn all_led(&self, are_internal: bool) -> Result<Vec<Led>, Refusal> {
        let mut all = Vec::new();
        for (id, replica) in self.replicas.iter() {
            let is_wanted = self
                .topics
                .get(&id.topic)
                .is_some_and(|t| t.is_internal == are_internal);
            if let Some(leader) = replica.leader().filter(|_| is_wanted) {
                if self.replicas.log(replica).committed() < leader.epoch_start() {
                    let message =
                        format!("the leader of {id} does not know its high watermark yet");
                    return Err(Refusal::new(ErrorCode::OffsetNotAvailable, message));
                }
                all.push(self.describe_led(id)?);
            }
        }
        Ok(all)
    }

    fn describe_led(&self, id: PartitionId) -> Result<Led, Refusal> {
        let (replica, _) = self.led(id, LeaderEpoch::NONE).map_err(not_led)?;
        let log = self.replicas.log(replica);
        Ok(Led {
            committed: Range {
                partition: id.into(),
                start: log.start().0,
                end: log.committed().0,
            },
            end: log.end().0,
            leader_epoch: replica.epoch.0,
            last_epoch: log
                .epoch_at(log.committed() + -1)
                .unwrap_or(LeaderEpoch::NONE)
                .0,
            size: log.size(),
            cleaned_to: log.cleaned_to().0,
            delete_retention_ms: log
                .config()
                .compaction
                .map(|rules| rules.delete_retention_ms),
        })
    }

    fn pin(&mut self, ranges: impl IntoIterator<Item = Range>) {
        let local = |range: Range| {
            let log = self.replicas.get(range.partition.into())?.log;
            Some((log, Offset(range.start)..Offset(range.end)))
        };
        let pins: Vec<_> = ranges.into_iter().filter_map(local).collect();
        self.replicas
            .store_mut()
            .pin(pins, self.requests.backups.expires);
    }

    /// A partition that a restore may write to.
    fn restorable(&self, id: PartitionId) -> Result<Led, Refusal> {
        if self
            .topics
            .get(&id.topic)
            .is_some_and(|topic| topic.is_internal)
        {
            let message = "an internal topic can't be restored";
            return Err(Refusal::new(ErrorCode::InvalidTopicException, message));
        }
        self.describe_led(id)
    }

    fn load(&mut self, load: Load) -> Result<Led, Refusal> {
        let id = load.partition.into();
        let led = self.restorable(id)?;
        if load.records.is_empty() {
            return Ok(led);
        }
        if led.end != load.after {
            let message = format!(
                "it ends at {}, not {}: is a client writing to it?",
                led.end, load.after
            );
            return Err(Refusal::new(ErrorCode::OffsetOutOfRange, message));
        }
        if self.store().is_backlogged() {
            return Err(Refusal::new(ErrorCode::RequestTimedOut, "the disk is busy"));
        }
        if let Some(Err(error)) = self.replicas.load(id, load.records.into()) {
            return Err(Refusal::new(error.code(), error.to_string()));
        }
        self.describe_led(id)
    }

    fn finish_restore(&mut self, range: Range) -> Result<Led, Refusal> {
        let id = range.partition.into();
        self.restorable(id)?;
        let logs = self
            .replicas
            .get(id)
            .map(|replica| self.replicas.log(replica));
        let producers = logs.into_iter().flat_map(|log| log.producers());
        let open: Vec<_> = producers
            .filter(|producer| {
                producer
                    .transaction_start
                    .is_some_and(|first| first.0 < range.end)
            })
            .collect();
        for it in open {
            let abort = marker(
                it.id,
                it.epoch,
                false,
                it.coordinator_epoch,
                self.now.unix_ms,
            );
            if let Some(Err(error)) = self.replicas.append(id, abort, Origin::Coordinator, None) {
                return Err(Refusal::new(error.code(), error.to_string()));
            }
        }
        self.replicas.trim(id, Offset(range.start));
        let mut led = self.describe_led(id)?;
        let (_, leader) = self.led(id, LeaderEpoch::NONE).map_err(not_led)?;
        led.committed.start = self.replicas.low_watermark(leader).0;
        Ok(led)
    }

    fn scrub(&mut self, bytes: u64) -> Answer {
        let totals = self.replicas.store_mut().scrub(bytes, self.now);
        let logs = self
            .replicas
            .iter()
            .map(|(_, replica)| self.replicas.log(replica));
        let scrubbed = Scrubbed {
            bytes: totals.bytes,
            passes: totals.passes,
            faults: totals.faults,
            damaged: logs.filter(|log| log.corrupt_at().is_some()).count() as u64,
        };
        Answer {
            scrubbed: Some(scrubbed),
            ..Answer::default()
        }
    }
}

fn not_led(code: ErrorCode) -> Refusal {
    Refusal::new(code, "this broker does not lead the partition")
}
