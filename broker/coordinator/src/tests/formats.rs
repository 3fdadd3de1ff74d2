//! The bytes of what is stored and sent. A change here needs a new format version.

use ottla_wire::{Batch, BatchBuilder, Compression};

use super::classic::Member;
use super::consumer::Consumer;
use super::offsets::commit;
use super::transactions::Client;
use super::world::*;
use crate::record::Key;
use crate::{FormatError, Shard};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The records of a shard's last batch, each as `key=value`.
fn last_records(world: &World, shard: Shard) -> Vec<String> {
    let records = Batch::parse(world.logs[&shard].last().unwrap())
        .unwrap()
        .records()
        .unwrap();
    let records = records.iter().map(Result::unwrap);
    records
        .map(|one| format!("{}={}", hex(one.key.unwrap()), hex(one.value.unwrap())))
        .collect()
}

#[test]
fn an_offset_has_its_golden_bytes() {
    let mut world = World::new();
    world.call(9, &commit(2, 7));
    assert_eq!(
        last_records(&world, GROUPS),
        ["4f01000762696c6c696e6700066f726465727300000002=\
             01080e100120c0843d3209110300000000000000"]
    );
}

#[test]
fn a_classic_group_has_its_golden_bytes() {
    let mut world = World::new();
    let id = hex(Member::stable(&mut world).request.member_id.as_bytes());
    assert_eq!(
        last_records(&world, GROUPS)[0].replace(&id, "(id)"),
        "4f02000762696c6c696e67=\
             010aaf010a3e08011208636f6e73756d65721a0572616e67652229(id)126d0a29(id)12400a\
             161204746573741a0a2f3132372e302e302e3120e0d403122108b0ea01121b0a0572616e6765\
             121200000000000100066f7264657273ffffffff1a03616c6c"
    );
}

#[test]
fn a_consumer_group_and_its_member_have_their_golden_bytes() {
    let mut world = World::new();
    Consumer::new("a").beat(&mut world);
    assert_eq!(
        last_records(&world, GROUPS),
        [
            "4f02000762696c6c696e67=\
             011213080210021a0d0a091103000000000000001004",
            "4f03000762696c6c696e67000161=\
             010a200a161204746573741a0a2f3132372e302e302e3120e0d4031a066f726465727312110a\
             0911030000000000000012040001020318042a15080212110a09110300000000000000120400\
             010203"
        ]
    );
}

#[test]
fn a_transaction_and_its_messages_have_their_golden_bytes() {
    let mut world = World::new();
    let client = Client::start(&mut world);
    world.hold(|holds| holds.messages = true);
    client.produce(&mut world, 12, 3);
    client.end(&mut world, 5, true).unwrap();
    // After the version and the tag comes the question's number, which is random.
    let messages = world
        .held_messages
        .iter()
        .map(|sent| hex(&[&sent[..2], &sent[10..]].concat()));
    let all: Vec<_> = last_records(&world, TRANSACTIONS)
        .into_iter()
        .chain(messages)
        .collect();
    assert_eq!(
        all,
        [
            "4f040008636865636b6f7574=\
             010a0210011200180220e0d4032a0e0a0911030000000000000012010330c0843d38c0843d40\
             01",
            "010922030a0100",
            "01091a150a0610011801280112091103000000000000001803"
        ]
    );
}

#[test]
fn a_record_of_a_newer_format_or_an_unknown_kind_stops_the_load() {
    let load = |key: &[u8], value: &[u8]| {
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(0, Some(key), Some(value));
        World::new().nodes[0].load(GROUPS, &batch.finish())
    };
    assert!(matches!(
        load(&Key::Group("g").encode(), &[2]),
        Err(FormatError::Version(2))
    ));
    assert!(matches!(load(&[0x4f, 0x7f], &[1]), Err(FormatError::Key)));
}
