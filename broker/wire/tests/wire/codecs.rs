use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use ottla_wire::{Batch, BatchBuilder, BatchError, Compression, MAX_DECOMPRESSED_BYTES};

use crate::samples::{NOW, contents, with_body};

/// Large enough for several blocks of every codec.
fn long_batch(compression: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::new(compression);
    for index in 0..40_u32 {
        builder.push(NOW, None, Some(&index.to_be_bytes().repeat(1200)));
    }
    builder.finish().to_vec()
}

fn assert_readable(compression: Compression, pack: impl Fn(&[u8]) -> Vec<u8>) {
    let plain = long_batch(Compression::None);
    let packed = with_body(&plain, compression, &pack(&plain[Batch::HEADER_LEN..]));
    assert!(contents(&packed) == contents(&plain));
}

fn failure(compression: Compression, body: &[u8]) -> BatchError {
    let batch = with_body(&long_batch(Compression::None), compression, body);
    Batch::parse(&batch).unwrap().records().unwrap_err()
}

#[test]
fn every_codec_reads_its_own_output_and_refuses_it_cut_short() {
    let plain = long_batch(Compression::None);
    for &compression in &Compression::ALL[1..] {
        let packed = long_batch(compression);
        let cut = &packed[Batch::HEADER_LEN..packed.len() - 1];
        assert_eq!(
            failure(compression, cut),
            BatchError::Decompression(compression)
        );
        // The same decoder runs again, so this also shows that a failure leaves nothing behind.
        assert!(packed.len() < plain.len() / 10 && contents(&packed) == contents(&plain));
    }
}

#[test]
fn snappy_is_read_raw_too() {
    assert_readable(Compression::Snappy, |plain| {
        snap::raw::Encoder::new().compress_vec(plain).unwrap()
    });
}

#[test]
fn xerial_versions_are_written_big_endian_and_read_either_way() {
    let mut body = long_batch(Compression::Snappy).split_off(Batch::HEADER_LEN);
    assert_eq!(&body[..16], b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
    body[8..16].reverse();
    assert_readable(Compression::Snappy, |_| body.clone());
}

#[test]
fn lz4_frames_are_read_with_every_option() {
    for options in 0..32 {
        let has = |bit: u8| options >> bit & 1 == 1;
        assert_readable(Compression::Lz4, |plain| {
            let info = FrameInfo::new()
                .block_size(if has(0) {
                    BlockSize::Max4MB
                } else {
                    BlockSize::Max64KB
                })
                .block_mode(if has(1) {
                    BlockMode::Linked
                } else {
                    BlockMode::Independent
                })
                .block_checksums(has(2))
                .content_checksum(has(3))
                .content_size(has(4).then_some(plain.len() as u64));
            let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        });
    }
}

#[test]
fn gzip_members_and_zstd_frames_may_follow_each_other() {
    assert_readable(Compression::Gzip, |plain| {
        let member = |part| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(part).unwrap();
            encoder.finish().unwrap()
        };
        plain.chunks(150_000).flat_map(member).collect()
    });
    assert_readable(Compression::Zstd, |plain| {
        let frame = |part| zstd::stream::encode_all(part, 1).unwrap();
        plain.chunks(150_000).flat_map(frame).collect()
    });
}

#[test]
fn a_small_batch_cannot_decompress_beyond_the_limit() {
    let mebibyte = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let bomb = mebibyte.repeat((MAX_DECOMPRESSED_BYTES >> 20) + 1);
    assert_eq!(failure(Compression::Zstd, &bomb), BatchError::TooLarge);
    let claims_4_gib = [0xff, 0xff, 0xff, 0xff, 0x0f, 0];
    let refused = failure(Compression::Snappy, &claims_4_gib);
    assert_eq!(refused, BatchError::Decompression(Compression::Snappy));
}
