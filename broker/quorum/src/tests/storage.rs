use std::sync::Arc;

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use ottla_disk::{Disk, MemoryDisk, Mode};
use prost::Message;

use crate::calls::{Answer, Append, Call, Request, Response};
use crate::machine::Machine;
use crate::types::{Entry, Proposal, Snapshot, SnapshotMeta, Types, Vote, log_id};
use crate::{Event, Member, Roster, Store};

fn blank(disk: &MemoryDisk) -> Store {
    Store::create(disk, &Roster::new()).unwrap();
    open(disk).unwrap()
}

fn open(disk: &MemoryDisk) -> std::io::Result<Store> {
    Store::open(Arc::new(disk.clone()))
}

fn entry(term: u64, index: u64, len: usize) -> Entry {
    let payload = EntryPayload::Normal(Proposal(vec![index as u8; len].into()));
    Entry {
        log_id: log_id(term, index),
        payload,
    }
}

fn snapshot(last: u64) -> Snapshot {
    let meta = SnapshotMeta {
        last_log_id: Some(log_id(1, last)),
        ..Default::default()
    };
    Snapshot {
        meta,
        snapshot: Bytes::from_static(b"state"),
    }
}

fn contents(disk: &MemoryDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name, Mode::Existing).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

struct InMemory;

impl StoreBuilder<Types, Store, Machine> for InMemory {
    async fn build(&self) -> Result<((), Store, Machine), StorageError<Types>> {
        let store = blank(&MemoryDisk::new(0));
        let (machine, mut applied) = Machine::new(store.clone());
        tokio::spawn(async move {
            while let Some((_, event)) = applied.recv().await {
                if let Some(Event::SnapshotWanted(slot)) = event {
                    slot.fill(Bytes::new());
                }
            }
        });
        Ok(((), store, machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_conformance_suite() {
    Suite::test_all(InMemory).await.unwrap();
}

/// Votes, appends, snapshots and purges until the disk stops. Returns the last acknowledged round.
async fn write_until_the_disk_stops(store: &mut Store) -> u64 {
    for round in 1.. {
        let written = async {
            store.save_vote(&Vote::new(round, 1.into())).await.ok()?;
            store.blocking_append([entry(1, round, 1500)]).await.ok()?;
            if round % 3 == 0 {
                store.save_snapshot(snapshot(round - 1)).await.ok()?;
                store.purge(log_id(1, round - 1)).await.ok()?;
            }
            Some(())
        };
        if written.await.is_none() {
            return round - 1;
        }
    }
    unreachable!("the disk stops first")
}

#[tokio::test]
async fn a_power_cut_at_any_write_loses_no_acknowledged_vote_or_entry() {
    for seed in 0..240 {
        let disk = MemoryDisk::new(seed);
        let mut store = blank(&disk);
        disk.stop_after(seed % 60);
        let acknowledged = write_until_the_disk_stops(&mut store).await;
        disk.power_cut();

        let mut store = open(&disk).unwrap();
        let term = store
            .read_vote()
            .await
            .unwrap()
            .map_or(0, |vote| vote.leader_id.term);
        assert!(term >= acknowledged, "seed {seed}");
        let log = store.get_log_state().await.unwrap();
        let [purged, last] = [log.last_purged_log_id, log.last_log_id];
        let [purged, last] = [purged, last].map(|id| id.map_or(0, |id| id.index));
        assert!(last >= acknowledged, "seed {seed}");
        let expected: Vec<_> = (purged + 1..=last)
            .map(|index| entry(1, index, 1500))
            .collect();
        assert_eq!(
            store.try_get_log_entries(..).await.unwrap(),
            expected,
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn entries_that_were_cut_off_stay_gone_after_a_restart() {
    let disk = MemoryDisk::new(0);
    let mut store = blank(&disk);
    store
        .blocking_append((0..4).map(|index| entry(1, index, 8)))
        .await
        .unwrap();
    store.truncate_after(Some(log_id(1, 0))).await.unwrap();
    store.blocking_append([entry(2, 1, 8)]).await.unwrap();
    disk.power_cut();
    let entries = open(&disk).unwrap().try_get_log_entries(..).await.unwrap();
    assert_eq!(entries, [entry(1, 0, 8), entry(2, 1, 8)]);
}

#[tokio::test]
async fn a_flipped_bit_in_any_acknowledged_write_is_refused_and_not_taken_for_a_torn_tail() {
    let disk = MemoryDisk::new(0);
    let mut store = blank(&disk);
    store.blocking_append([entry(1, 0, 8)]).await.unwrap();
    store.blocking_append([entry(1, 1, 8)]).await.unwrap();
    let empty_frame = 12;
    let synced = contents(&disk, "log").len() as u64 - empty_frame;
    for bit in 0..synced * 8 {
        disk.flip_bit("log", bit);
        let error = open(&disk).err().expect("damage was accepted").to_string();
        assert!(
            error.contains("damaged") || error.contains("newer release"),
            "{error}"
        );
        disk.flip_bit("log", bit);
    }
}

#[tokio::test]
async fn a_log_whose_snapshot_is_missing_is_refused() {
    let disk = MemoryDisk::new(0);
    let mut store = blank(&disk);
    store.save_snapshot(snapshot(5)).await.unwrap();
    store.purge(log_id(1, 5)).await.unwrap();
    store.save_vote(&Vote::new(1, 1.into())).await.unwrap();
    disk.remove("snapshot").unwrap();
    assert!(open(&disk).err().unwrap().to_string().contains("snapshot"));
}

#[tokio::test]
async fn after_a_failed_sync_no_write_is_acknowledged() {
    let disk = MemoryDisk::new(0);
    let mut store = blank(&disk);
    disk.fail_sync_after(0);
    assert!(store.save_vote(&Vote::new(1, 1.into())).await.is_err());
    assert!(store.save_vote(&Vote::new(2, 1.into())).await.is_err());
    assert!(
        store
            .failure()
            .unwrap()
            .contains("could not write the metadata log")
    );
}

#[tokio::test]
async fn files_and_calls_have_the_same_bytes_in_every_release() {
    let disk = MemoryDisk::new(0);
    Store::create(&disk, &Roster::from([(Member::from(1), "a:1".to_owned())])).unwrap();
    let mut store = open(&disk).unwrap();
    let vote = Vote::new_committed(2, 1.into());
    store.save_vote(&vote).await.unwrap();
    store.blocking_append([entry(2, 1, 2)]).await.unwrap();
    store.save_snapshot(snapshot(1)).await.unwrap();
    let append = Append {
        leader: vote.into(),
        previous: Some(log_id(0, 0).into()),
        entries: vec![(&entry(2, 1, 2)).into()],
        committed: None,
    };
    let request = Request {
        generation: 1,
        call: Some(Call::Append(append)),
    };
    let response = Response {
        answer: Some(Answer::Matched(log_id(2, 1).into())),
    };
    let actual = [
        contents(&disk, "log"),
        contents(&disk, "snapshot"),
        request.encode_to_vec(),
        response.encode_to_vec(),
    ];
    let actual = actual.map(|bytes| hex(&bytes) + "\n").concat();
    assert_eq!(actual, include_str!("format-1.hex"));
}
