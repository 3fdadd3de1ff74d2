//! Cutting a socket's bytes into length-prefixed frames.
//!
//! Each frame gets an allocation of its own size, so a batch kept in a log's tail pins no more than
//! the request that brought it, and an idle connection holds no buffer.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;

use bytes::{Bytes, BytesMut};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

const PREFIX: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Incoming {
    prefix: Vec<u8>,
    partial: Option<Partial>,
    frames: VecDeque<BytesMut>,
}

/// The frame being received.
#[derive(Debug)]
struct Partial {
    bytes: Vec<u8>,
    length: usize,
}

impl Partial {
    fn missing(&self) -> usize {
        self.length - self.bytes.len()
    }
}

/// What one read brought.
#[derive(Debug, PartialEq)]
pub(crate) struct Received {
    pub bytes: usize,
    /// A read that does not fill its buffer has emptied the socket, which saves a call that fails.
    pub drained: bool,
}

impl Incoming {
    pub fn has_frame(&self) -> bool {
        !self.frames.is_empty()
    }

    /// The length of the frame that is being received, if any.
    pub fn awaited(&self) -> Option<usize> {
        self.partial.as_ref().map(|frame| frame.length)
    }

    /// Allocates the rest of the frame that is being received. Until then its length is only a
    /// claim, which costs its sender four bytes, so it takes no more memory than has arrived.
    pub fn reserve(&mut self) {
        if let Some(frame) = &mut self.partial {
            frame.bytes.reserve_exact(frame.missing());
        }
    }

    pub fn next_frame(&mut self) -> Option<BytesMut> {
        self.frames.pop_front()
    }

    /// Reads once. The stream's end is `UnexpectedEof`, and a frame over `limit` is `InvalidData`.
    pub fn receive(
        &mut self,
        socket: BorrowedFd<'_>,
        scratch: &mut [u8],
        limit: usize,
    ) -> io::Result<Received> {
        self.reserve();
        // The rest of a large frame goes straight to its place. Small frames share one read.
        let Some(frame) = self
            .partial
            .as_mut()
            .filter(|frame| frame.missing() >= scratch.len())
        else {
            let received = receive_into(socket, scratch)?;
            self.absorb(&scratch[..received.bytes], limit)?;
            return Ok(received);
        };
        let room = frame.missing();
        let received = interpret(
            recv(socket, spare_capacity(&mut frame.bytes), RecvFlags::empty()),
            room,
        )?;
        self.absorb(&[], limit)?;
        Ok(received)
    }

    pub fn absorb(&mut self, mut bytes: &[u8], limit: usize) -> io::Result<()> {
        loop {
            if let Some(frame) = self.partial.take_if(|frame| frame.missing() == 0) {
                self.frames.push_back(Bytes::from(frame.bytes).into());
            }
            if bytes.is_empty() {
                return Ok(());
            }
            let (target, wanted) = match &mut self.partial {
                Some(frame) => {
                    let wanted = frame.missing();
                    frame.bytes.reserve_exact(wanted.min(bytes.len()));
                    (&mut frame.bytes, wanted)
                }
                None => {
                    let wanted = PREFIX - self.prefix.len();
                    (&mut self.prefix, wanted)
                }
            };
            let (taken, rest) = bytes.split_at(wanted.min(bytes.len()));
            target.extend_from_slice(taken);
            bytes = rest;
            if let Ok(prefix) = <[u8; PREFIX]>::try_from(self.prefix.as_slice()) {
                self.prefix.clear();
                let (bytes, length) = (Vec::new(), frame_length(prefix, limit)?);
                self.partial = Some(Partial { bytes, length });
            }
        }
    }
}

pub(crate) fn receive_into(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<Received> {
    let room = buffer.len();
    interpret(recv(socket, buffer, RecvFlags::empty()), room)
}

fn interpret(result: Result<(usize, usize), Errno>, room: usize) -> io::Result<Received> {
    let bytes = match result {
        Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
        Ok((bytes, _)) => bytes,
        Err(Errno::AGAIN) => 0,
        Err(error) => return Err(error.into()),
    };
    Ok(Received {
        bytes,
        drained: bytes < room,
    })
}

fn frame_length(prefix: [u8; PREFIX], limit: usize) -> io::Result<usize> {
    let stated = i32::from_be_bytes(prefix);
    usize::try_from(stated)
        .ok()
        .filter(|&length| length <= limit)
        .ok_or_else(|| {
            let cause = format!("it announced a frame of {stated} bytes, and the limit is {limit}");
            io::Error::new(io::ErrorKind::InvalidData, cause)
        })
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn framed(bodies: &[&[u8]]) -> Vec<u8> {
        let frame = |body: &&[u8]| [&(body.len() as i32).to_be_bytes(), *body].concat();
        bodies.iter().flat_map(frame).collect()
    }

    #[test]
    fn frames_are_the_same_wherever_reads_cut_them() {
        let bodies: [&[u8]; 4] = [b"first", b"", &[7; 300], b"last"];
        for scratch in 1..40 {
            let (mut sender, receiver) = UnixStream::pair().unwrap();
            sender.write_all(&framed(&bodies)).unwrap();
            drop(sender);
            let (mut incoming, mut scratch) = (Incoming::default(), vec![0; scratch]);
            while incoming
                .receive(receiver.as_fd(), &mut scratch, 300)
                .is_ok()
            {}
            assert_eq!(Vec::from(incoming.frames), bodies);
        }
    }

    #[test]
    fn an_oversized_or_negative_length_is_refused_before_anything_is_reserved() {
        for stated in [101, i32::MAX, -1] {
            let mut incoming = Incoming::default();
            let error = incoming.absorb(&stated.to_be_bytes(), 100).unwrap_err();
            assert!(error.to_string().contains(&format!("{stated} bytes")));
            assert!(incoming.partial.is_none());
        }
    }
}
