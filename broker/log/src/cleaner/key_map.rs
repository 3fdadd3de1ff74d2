//! The newest offset of each key, in fixed memory.

use ottla_wire::Offset;
use siphasher::sip128::SipHasher13;

/// A key's hash in two halves, then its offset plus one. Zeros are an empty slot.
type Slot = [u64; 3];

/// Keys are told apart by a 128-bit hash with a secret key, so no client can make two collide.
pub struct KeyMap {
    hasher: SipHasher13,
    slots: Vec<Slot>,
    /// How many more keys fit before probing gets slow.
    room: usize,
}

impl KeyMap {
    /// Room for `keys`, or for as many as fit in `max_bytes`.
    pub fn new(secret: u64, keys: usize, max_bytes: usize) -> Self {
        let most = max_bytes / size_of::<Slot>() * 4 / 5;
        let room = keys.min(most).max(1);
        Self {
            hasher: SipHasher13::new_with_keys(secret, secret.rotate_left(32)),
            slots: vec![[0; 3]; room + room / 4 + 1],
            room,
        }
    }

    /// The key's hash, and the slot that holds it or should.
    fn find(&self, key: &[u8]) -> ([u64; 2], usize) {
        let hash: [u64; 2] = self.hasher.hash(key).as_u64().into();
        let mut at = (hash[0] % self.slots.len() as u64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != hash {
            at = (at + 1) % self.slots.len();
        }
        (hash, at)
    }

    /// False if the key is new and the map is full.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let ([first, second], at) = self.find(key);
        if self.slots[at][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else {
                return false;
            };
            self.room = room;
        }
        self.slots[at] = [first, second, offset.0.cast_unsigned() + 1];
        true
    }

    /// Whether the key has a record after `offset`.
    pub fn has_newer(&self, key: &[u8], offset: Offset) -> bool {
        self.slots[self.find(key).1][2] > offset.0.cast_unsigned() + 1
    }
}
