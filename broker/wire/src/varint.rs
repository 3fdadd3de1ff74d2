//! Integers of variable length: seven bits a byte, lowest first.

use bytes::BufMut;

/// Takes an integer of at most `max_bytes` bytes off the front of `input`.
#[inline]
fn take(input: &mut &[u8], max_bytes: usize) -> Option<u64> {
    let mut value = 0;
    for index in 0..max_bytes {
        let (&byte, rest) = input.split_first()?;
        *input = rest;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub(crate) fn take_u32(input: &mut &[u8]) -> Option<u32> {
    take(input, 5)?.try_into().ok()
}

#[inline]
pub(crate) fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take_u32(input).map(|zigzag| unzigzag(zigzag.into()) as i32)
}

#[inline]
pub(crate) fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take(input, 10).map(unzigzag)
}

#[inline]
pub(crate) fn put_unsigned(output: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        output.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    output.put_u8(value as u8);
}

pub(crate) fn put_signed(output: &mut impl BufMut, value: i64) {
    put_unsigned(output, zigzag(value));
}

pub(crate) fn signed_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

#[inline]
fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}
