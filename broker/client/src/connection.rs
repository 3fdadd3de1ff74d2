//! One connection to one broker.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, VersionRange};
use ottla_metadata::Refusal;
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::{self, Op, Outcome};
use ottla_tls::{Connector, Stream};
use ottla_wire::hello::Hello;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::{Credentials, Error, Result, check, text};

/// The largest frame, in either direction. It is above Kafka's limit for a request, so that the
/// broker is the one to refuse.
const MAX_FRAME_BYTES: usize = 128 << 20;

/// Every broker since Kafka 0.11 serves this version of ApiVersions, so it needs no negotiation.
const API_VERSIONS_VERSION: i16 = 0;

#[derive(Clone, Debug)]
pub struct Options {
    pub client_id: String,
    /// The longest wait for a connection to open.
    pub connect_timeout: Duration,
    /// The longest wait for a reply.
    pub timeout: Duration,
    /// Whether the addresses are of peer ports, which serve Kafka's protocol after a hello.
    pub peer_port: bool,
    pub tls: Option<Connector>,
    pub sasl: Option<Credentials>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            client_id: "ottla".to_owned(),
            connect_timeout: Duration::from_secs(5),
            timeout: Duration::from_secs(30),
            peer_port: false,
            tls: None,
            sasl: None,
        }
    }
}

/// A connection that makes one call at a time.
///
/// A call that fails or is cancelled may leave its reply on the way, so the connection is then
/// spent: later calls fail with [`Error::Closed`].
#[derive(Debug)]
pub struct Connection {
    address: String,
    options: Options,
    frames: Framed<Stream, LengthDelimitedCodec>,
    versions: BTreeMap<i16, VersionRange>,
    correlation_id: i32,
    in_call: bool,
    /// Halfway to when the broker stops honouring the login.
    stale_at: Option<Instant>,
}

impl Connection {
    /// Connects to `HOST:PORT`, and asks which versions the broker serves.
    pub async fn open(address: &str, options: &Options) -> Result<Self> {
        let after = options.connect_timeout;
        let opened = timeout(after, Self::negotiate(address, options)).await;
        opened.map_err(|_| Error::TimedOut {
            address: address.to_owned(),
            after,
        })?
    }

    async fn negotiate(address: &str, options: &Options) -> Result<Self> {
        let stream = dial(address, options).await;
        let stream = stream.map_err(|cause| Error::Io {
            address: address.to_owned(),
            cause,
        })?;
        let codec = LengthDelimitedCodec::builder()
            .max_frame_length(MAX_FRAME_BYTES)
            .new_codec();
        let mut connection = Self {
            address: address.to_owned(),
            options: options.clone(),
            frames: Framed::new(stream, codec),
            versions: BTreeMap::new(),
            correlation_id: 0,
            in_call: false,
            stale_at: None,
        };
        let request = ApiVersionsRequest::default();
        let reply = connection.call_at(API_VERSIONS_VERSION, &request).await?;
        check(address, reply.error_code, None)?;
        for api in reply.api_keys {
            let range = VersionRange {
                min: api.min_version,
                max: api.max_version,
            };
            connection.versions.insert(api.api_key, range);
        }
        if let Some(credentials) = &options.sasl {
            let lifetime = credentials.log_in(&mut connection).await?;
            connection.stale_at = lifetime.and_then(|it| Instant::now().checked_add(it / 2));
        }
        Ok(connection)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// What the broker advertises, by API key.
    pub fn versions(&self) -> &BTreeMap<i16, VersionRange> {
        &self.versions
    }

    /// The highest version of `R` that both ends know.
    pub fn version<R: Request>(&self) -> Result<i16> {
        let shared = self
            .versions
            .get(&R::KEY)
            .map(|theirs| theirs.intersect(&R::VERSIONS));
        let highest = shared
            .filter(|range| !range.is_empty())
            .map(|range| range.max);
        highest.ok_or_else(|| Error::Unsupported {
            address: self.address.clone(),
            key: R::KEY,
        })
    }

    /// Whether a call could succeed, as far as is known without making one.
    pub fn is_usable(&self) -> bool {
        // A broker never speaks first, so anything to read on an idle connection is its end.
        let read = ottla_tls::tcp(self.frames.get_ref()).try_read(&mut [0]);
        let is_fresh = self.stale_at.is_none_or(|at| Instant::now() < at);
        is_fresh
            && !self.in_call
            && read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Makes a call at the highest version that both ends know.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.call_at(self.version::<R>()?, request).await
    }

    /// Makes a call at `version`, advertised or not.
    pub async fn call_at<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let frame = self.encode(version, request)?;
        let mut body = self
            .exchange(frame, R::Response::header_version(version))
            .await?;
        R::Response::decode(&mut body, version).map_err(|cause| self.malformed(cause))
    }

    /// Makes one of Ottla's own calls. A refusal is an error.
    pub async fn op(&mut self, op: &Op) -> Result<Outcome> {
        let mut frame = self.header(ops::API_KEY, ops::API_VERSION, 1)?;
        frame.extend_from_slice(&op.encode());
        let body = self.exchange(frame.freeze(), 0).await?;
        match Outcome::decode(&body).map_err(|cause| self.malformed(cause))? {
            Outcome::Refused(Refusal { code, message }) => {
                let subject = "the controller refused".to_owned();
                Err(Error::Refused {
                    subject,
                    code,
                    message: Some(message),
                })
            }
            outcome => Ok(outcome),
        }
    }

    /// Sends a request without waiting for a reply, and returns its correlation id.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<i32> {
        let frame = self.encode(version, request)?;
        self.send_frame(frame).await?;
        Ok(self.correlation_id)
    }

    /// Reads the next reply as one to `R` at `version`, with its correlation id.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<(i32, R::Response)> {
        let (id, mut body) = self
            .read_reply(R::Response::header_version(version))
            .await?;
        let reply = R::Response::decode(&mut body, version);
        Ok((id, reply.map_err(|cause| self.malformed(cause))?))
    }

    /// Sends `frame`, which is a header and a body, behind its length.
    pub async fn send_frame(&mut self, frame: Bytes) -> Result<()> {
        let sent = timeout(self.options.timeout, self.frames.send(frame)).await;
        sent.map_err(|_| self.timed_out())?
            .map_err(|cause| self.io(cause))
    }

    /// Reads the next frame, without its length.
    pub async fn read_frame(&mut self) -> Result<Bytes> {
        let read = timeout(self.options.timeout, self.frames.next()).await;
        let frame = read
            .map_err(|_| self.timed_out())?
            .ok_or_else(|| self.closed())?;
        frame.map(BytesMut::freeze).map_err(|cause| self.io(cause))
    }

    /// The start of the next request's frame.
    fn header(&mut self, key: i16, version: i16, header_version: i16) -> Result<BytesMut> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(key)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(text(&self.options.client_id)));
        let mut frame = BytesMut::new();
        header
            .encode(&mut frame, header_version)
            .map_err(unencodable)?;
        Ok(frame)
    }

    fn encode<R: Request>(&mut self, version: i16, request: &R) -> Result<Bytes> {
        let mut frame = self.header(R::KEY, version, R::header_version(version))?;
        request.encode(&mut frame, version).map_err(unencodable)?;
        Ok(frame.freeze())
    }

    /// Sends the request that was last given a header, and returns the body of its reply.
    async fn exchange(&mut self, frame: Bytes, reply_header_version: i16) -> Result<Bytes> {
        if std::mem::replace(&mut self.in_call, true) {
            return Err(self.closed());
        }
        self.send_frame(frame).await?;
        let (id, body) = self.read_reply(reply_header_version).await?;
        if id != self.correlation_id {
            return Err(self.malformed(format!("it answers request {id}")));
        }
        self.in_call = false;
        Ok(body)
    }

    async fn read_reply(&mut self, header_version: i16) -> Result<(i32, Bytes)> {
        let mut frame = self.read_frame().await?;
        let header = ResponseHeader::decode(&mut frame, header_version);
        Ok((
            header
                .map_err(|cause| self.malformed(cause))?
                .correlation_id,
            frame,
        ))
    }

    fn io(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::ConnectionReset
            | io::ErrorKind::BrokenPipe
            | io::ErrorKind::UnexpectedEof => self.closed(),
            io::ErrorKind::InvalidData if self.options.tls.is_none() => {
                self.malformed(format!("{cause} (does that port want TLS?)"))
            }
            _ => Error::Io {
                address: self.address.clone(),
                cause,
            },
        }
    }

    fn closed(&self) -> Error {
        Error::Closed {
            address: self.address.clone(),
        }
    }

    fn timed_out(&self) -> Error {
        Error::TimedOut {
            address: self.address.clone(),
            after: self.options.timeout,
        }
    }

    fn malformed(&self, cause: impl Display) -> Error {
        Error::Malformed {
            address: self.address.clone(),
            cause: format!("{cause:#}"),
        }
    }
}

fn unencodable(cause: impl Display) -> Error {
    Error::Encode(format!("{cause:#}"))
}

async fn dial(address: &str, options: &Options) -> io::Result<Stream> {
    let tcp = TcpStream::connect(address).await?;
    tcp.set_nodelay(true)?;
    let mut stream = match &options.tls {
        Some(tls) => tls.connect(address, tcp).await?,
        None => Stream::Left(tcp),
    };
    if options.peer_port {
        stream.write_all(&Hello::ADMIN.encode()).await?;
        stream.flush().await?;
        let mut answer = [0; Hello::LEN];
        stream.read_exact(&mut answer).await?;
        if Hello::decode(&answer)
            .map_err(io::Error::other)?
            .cluster
            .is_none()
        {
            return Err(io::Error::other("the node is not part of a cluster yet"));
        }
    }
    Ok(stream)
}
