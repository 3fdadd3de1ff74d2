//! Memory that direct I/O accepts.

/// The unit of direct I/O. It is no smaller than any device's sector, so a torn write of one
/// block leaves its neighbours whole.
pub const BLOCK: usize = 4096;

/// A reusable buffer that starts on a multiple of [`BLOCK`].
#[derive(Debug, Default)]
pub struct AlignedBuffer {
    memory: Vec<u8>,
}

impl AlignedBuffer {
    /// The first `len` bytes, with whatever an earlier use left in them.
    pub fn take(&mut self, len: usize) -> &mut [u8] {
        if self.memory.len() < len + BLOCK {
            self.memory = vec![0; len.next_power_of_two() + BLOCK];
        }
        let address = self.memory.as_ptr().addr();
        let start = address.next_multiple_of(BLOCK) - address;
        &mut self.memory[start..start + len]
    }

    /// Gives the memory back if one large use made it grow past `limit`.
    pub fn shrink(&mut self, limit: usize) {
        if self.memory.len() > limit + BLOCK {
            self.memory = Vec::new();
        }
    }
}
