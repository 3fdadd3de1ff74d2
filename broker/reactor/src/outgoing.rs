//! A socket's unsent bytes: gathered from memory, or sent straight from a file.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;

use bytes::Buf;
use ottla_wire::{Chunk, FileRange, Payload};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use smallvec::SmallVec;

/// The most pieces that Linux takes in one call.
const MAX_PIECES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    chunks: VecDeque<Chunk>,
    len: usize,
}

impl Outgoing {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its length, less the file ranges.
    pub fn memory(&self) -> usize {
        let in_memory = self
            .chunks
            .iter()
            .filter(|chunk| matches!(chunk, Chunk::Bytes(_)));
        in_memory.map(Chunk::len).sum()
    }

    pub fn push(&mut self, payload: Payload) {
        self.len += payload.len();
        self.chunks.extend(payload);
    }

    /// Sends until nothing is left, and says so, or until the socket is full.
    pub fn flush(&mut self, socket: BorrowedFd<'_>) -> io::Result<bool> {
        while let Some(first) = self.chunks.front() {
            let sent = match first {
                Chunk::Bytes(_) => self.send_memory(socket),
                Chunk::File(range) => send_file(socket, range),
            };
            match sent {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(bytes) => self.advance(bytes),
                Err(Errno::AGAIN) => return Ok(false),
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    /// Gives `write` the next bytes, at most as many as `scratch` holds, and drops what it takes.
    pub fn write_some(
        &mut self,
        scratch: &mut [u8],
        write: impl FnOnce(&[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<()> {
        let written = match self.chunks.front() {
            Some(Chunk::File(range)) => {
                let len = range.len.min(scratch.len());
                range
                    .file
                    .read_exact_at(&mut scratch[..len], range.position)?;
                write(&[IoSlice::new(&scratch[..len])])?
            }
            _ => write(&self.in_memory(scratch.len()))?,
        };
        self.advance(written);
        Ok(())
    }

    /// Up to `most` of the bytes before the next file range.
    fn in_memory(&self, mut most: usize) -> SmallVec<[IoSlice<'_>; 32]> {
        let pieces = self.chunks.iter().map_while(|chunk| match chunk {
            Chunk::Bytes(bytes) if most > 0 => {
                let len = bytes.len().min(most);
                most -= len;
                Some(IoSlice::new(&bytes[..len]))
            }
            _ => None,
        });
        pieces.take(MAX_PIECES).collect()
    }

    fn send_memory(&self, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        let pieces = self.in_memory(usize::MAX);
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::MORE, pieces.len() < self.chunks.len());
        sendmsg(socket, &pieces, &mut SendAncillaryBuffer::default(), flags)
    }

    fn advance(&mut self, mut sent: usize) {
        self.len -= sent;
        while let Some(first) = self.chunks.front_mut() {
            if sent < first.len() {
                match first {
                    Chunk::Bytes(bytes) => bytes.advance(sent),
                    Chunk::File(range) => {
                        range.position += sent as u64;
                        range.len -= sent;
                    }
                }
                return;
            }
            sent -= first.len();
            self.chunks.pop_front();
        }
    }
}

fn send_file(socket: BorrowedFd<'_>, range: &FileRange) -> Result<usize, Errno> {
    let file = range.file.descriptor().ok_or(Errno::BADF)?;
    let mut position = range.position;
    rustix::fs::sendfile(socket, file, Some(&mut position), range.len)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use bytes::Bytes;
    use ottla_wire::Readable;

    use super::*;

    #[derive(Debug)]
    struct OnDisk(File);

    impl Readable for OnDisk {
        fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
            self.0.read_exact_at(buffer, position)
        }

        fn descriptor(&self) -> Option<BorrowedFd<'_>> {
            Some(self.0.as_fd())
        }
    }

    #[test]
    fn memory_and_file_ranges_arrive_in_order_through_a_socket_that_fills() {
        let content: Vec<u8> = (0..2_000_000u32).map(|n| (n % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let mut payload = Payload::from(Bytes::from(content.clone()));
        let file = Arc::new(OnDisk(file));
        payload.push(Chunk::File(FileRange {
            file,
            position: 5,
            len: 1_500_000,
        }));
        payload.push(Chunk::Bytes(Bytes::from_static(b"end")));
        let expected = payload.to_bytes().unwrap();

        let (sender, mut receiver) = UnixStream::pair().unwrap();
        sender.set_nonblocking(true).unwrap();
        let mut outgoing = Outgoing::default();
        outgoing.push(payload);
        let (mut received, mut buffer) = (Vec::new(), vec![0; 70_001]);
        while !outgoing.flush(sender.as_fd()).unwrap() {
            let bytes = receiver.read(&mut buffer).unwrap();
            received.extend_from_slice(&buffer[..bytes]);
        }
        drop(sender);
        receiver.read_to_end(&mut received).unwrap();
        assert_eq!(outgoing.len(), 0);
        assert!(received == expected);
    }
}
