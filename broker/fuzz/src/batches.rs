//! Record batches and their codecs, behind a length and a checksum that are right.

use bytes::BytesMut;
use ottla_wire::{Batch, BatchBuilder, Compression, Rules, TimestampType, validate};

/// The input is a batch. Its first byte, which the broker overwrites, also picks a topic's rules.
pub fn run(input: &[u8]) {
    if input.len() < Batch::HEADER_LEN {
        return;
    }
    let mut bytes = BytesMut::from(input);
    let (length, crc) = (input.len() - 12, crc_fast::crc32_iscsi(&input[21..]));
    bytes[8..12].copy_from_slice(&(length as u32).to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    let choice = std::mem::take(&mut bytes[0]);
    if let Ok(batch) = Batch::parse(&bytes) {
        assert!(batch.marker().is_none() || batch.is_control());
    }
    let Ok(kept) = validate(bytes, &rules(choice), 0) else {
        return;
    };
    let batch = Batch::parse(&kept).expect("an accepted batch parses");
    batch.verify_crc().expect("an accepted batch is whole");
    let records = batch.records().expect("an accepted batch decompresses");
    let deltas = records
        .iter()
        .map(|record| record.expect("an accepted record parses").offset - batch.base_offset());
    assert!(deltas.eq(0..batch.record_count().into()));
}

fn rules(choice: u8) -> Rules {
    Rules {
        compression: Compression::ALL.get(usize::from(choice & 7)).copied(),
        compacted: choice & 8 != 0,
        timestamp_type: match choice & 16 {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        },
        ..Rules::default()
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    Vec::from(Compression::ALL.map(|codec| sample(codec).finish().to_vec()))
}

pub(crate) fn sample(codec: Compression) -> BatchBuilder {
    let mut builder = BatchBuilder::new(codec);
    builder.push(5, Some(b"key"), None);
    builder.push_with_headers(3, Some(b""), Some(&[7; 40]), &[("name", Some(b"value"))]);
    builder
}
