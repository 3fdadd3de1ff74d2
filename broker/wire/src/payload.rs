//! Bytes on their way to a socket, held where they already are.

use std::fmt;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

/// A file that a reply can refer to. It stays readable while referred to, even once deleted.
pub trait Readable: fmt::Debug + Send + Sync {
    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;

    /// The descriptor for `sendfile`; a simulated file has none.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// Part of a file whose bytes never change.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<dyn Readable>,
    pub position: u64,
    pub len: usize,
}

#[derive(Clone, Debug)]
pub enum Chunk {
    Bytes(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A run of bytes in chunks, none of them empty.
#[derive(Clone, Debug, Default)]
pub struct Payload {
    chunks: SmallVec<[Chunk; 1]>,
    len: usize,
}

impl Payload {
    pub fn push(&mut self, chunk: Chunk) {
        if !chunk.is_empty() {
            self.len += chunk.len();
            self.chunks.push(chunk);
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// The bytes in one piece. It blocks on the disk if any chunk is a file range.
    pub fn to_bytes(&self) -> io::Result<Bytes> {
        if let [Chunk::Bytes(bytes)] = self.chunks() {
            return Ok(bytes.clone());
        }
        let mut whole = Vec::with_capacity(self.len);
        for chunk in self.chunks() {
            match chunk {
                Chunk::Bytes(bytes) => whole.extend_from_slice(bytes),
                Chunk::File(range) => {
                    let start = whole.len();
                    whole.resize(start + range.len, 0);
                    range
                        .file
                        .read_exact_at(&mut whole[start..], range.position)?;
                }
            }
        }
        Ok(whole.into())
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        let mut payload = Self::default();
        payload.push(Chunk::Bytes(bytes));
        payload
    }
}

impl IntoIterator for Payload {
    type Item = Chunk;
    type IntoIter = smallvec::IntoIter<[Chunk; 1]>;

    fn into_iter(self) -> Self::IntoIter {
        self.chunks.into_iter()
    }
}
