//! Frames in and out of one connection, in the clear or through TLS.

use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;

use bytes::BytesMut;
use mio::net::TcpStream;
use ottla_wire::Payload;

use crate::incoming::{self, Incoming, Received};
use crate::outgoing::Outgoing;

/// A connection whose greeting, and TLS handshake if it has one, are over.
#[derive(Debug)]
pub struct Stream {
    pub tcp: std::net::TcpStream,
    pub tls: Option<Box<rustls::Connection>>,
}

impl From<std::net::TcpStream> for Stream {
    fn from(tcp: std::net::TcpStream) -> Self {
        Self { tcp, tls: None }
    }
}

pub(crate) struct Channel {
    pub tcp: TcpStream,
    tls: Option<Box<rustls::Connection>>,
    incoming: Incoming,
    outgoing: Outgoing,
}

impl Channel {
    pub fn new(Stream { tcp, mut tls }: Stream) -> io::Result<Self> {
        tcp.set_nonblocking(true)?;
        tcp.set_nodelay(true)?;
        if let Some(tls) = &mut tls {
            // `flush` gives it a bounded piece at a time.
            tls.set_buffer_limit(None);
        }
        let tcp = TcpStream::from_std(tcp);
        Ok(Self {
            tcp,
            tls,
            incoming: Incoming::default(),
            outgoing: Outgoing::default(),
        })
    }

    pub fn has_frame(&self) -> bool {
        self.incoming.has_frame()
    }

    pub fn awaited(&self) -> Option<usize> {
        self.incoming.awaited()
    }

    pub fn next_frame(&mut self) -> Option<BytesMut> {
        self.incoming.next_frame()
    }

    /// Reads once. The end of the stream is `UnexpectedEof`; a frame over `limit`, or bytes that
    /// break TLS, are `InvalidData`.
    pub fn receive(&mut self, scratch: &mut [u8], limit: usize) -> io::Result<Received> {
        let Some(tls) = &mut self.tls else {
            return self.incoming.receive(self.tcp.as_fd(), scratch, limit);
        };
        self.incoming.reserve();
        // The handshake's last read may have brought the first request with it.
        let early = decrypt(tls, &mut self.incoming, limit)?;
        if early > 0 {
            return Ok(Received {
                bytes: early,
                drained: false,
            });
        }
        let received = incoming::receive_into(self.tcp.as_fd(), scratch)?;
        let mut encrypted = &scratch[..received.bytes];
        while !encrypted.is_empty() && tls.read_tls(&mut encrypted)? > 0 {
            decrypt(tls, &mut self.incoming, limit)?;
        }
        Ok(received)
    }

    pub fn send(&mut self, payload: Payload) {
        self.outgoing.push(payload);
    }

    pub fn unsent(&self) -> usize {
        self.outgoing.len() + usize::from(self.tls.as_ref().is_some_and(|tls| tls.wants_write()))
    }

    pub fn unsent_memory(&self) -> usize {
        self.outgoing.memory()
    }

    /// Sends until nothing is left, and says so, or until the socket is full.
    pub fn flush(&mut self, scratch: &mut [u8]) -> io::Result<bool> {
        let Some(tls) = &mut self.tls else {
            return self.outgoing.flush(self.tcp.as_fd());
        };
        loop {
            while tls.wants_write() {
                match tls.write_tls(&mut self.tcp) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                    result => result?,
                };
            }
            if self.outgoing.len() == 0 {
                return Ok(true);
            }
            self.outgoing
                .write_some(scratch, |pieces| tls.writer().write_vectored(pieces))?;
        }
    }

    /// Says goodbye and sends what is left, as far as that needs no waiting.
    pub fn close(mut self, scratch: &mut [u8]) {
        if matches!(self.flush(scratch), Ok(true))
            && let Some(tls) = &mut self.tls
        {
            tls.send_close_notify();
            // The other end learns of a failure here from the close.
            let _ = tls.write_tls(&mut self.tcp);
        }
    }
}

/// Moves whatever can be decrypted to `incoming`, and says how much that was.
fn decrypt(
    tls: &mut rustls::Connection,
    incoming: &mut Incoming,
    limit: usize,
) -> io::Result<usize> {
    let state = tls
        .process_new_packets()
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let (mut left, mut reader) = (state.plaintext_bytes_to_read(), tls.reader());
    while left > 0 {
        let plain = reader.fill_buf()?;
        let len = plain.len();
        incoming.absorb(plain, limit)?;
        reader.consume(len);
        left -= len;
    }
    Ok(state.plaintext_bytes_to_read())
}
