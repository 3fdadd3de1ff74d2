//! Calls to the brokers of a cluster.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Encodable;
use ottla_client::{Client, Connection, Options, check, text};
use ottla_metadata::backup::{API_KEY, API_VERSION, Answer, Call, Step};
use ottla_tls::{Live, Peer};
use prost::Message;

use crate::Result;

/// How long a step is repeated while leadership moves.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(100);
/// A longer wait is logged.
const NOTICE: Duration = Duration::from_secs(1);
const CORRELATION_ID_LEN: usize = 4;

/// Where a cluster is reached. Each worker makes a client of its own from it.
#[derive(Clone)]
pub struct Cluster {
    pub addresses: Vec<String>,
    pub options: Options,
    /// Takes the place of the TLS in `options`, for a process that outlives its certificate.
    pub peer_tls: Option<Live<Peer>>,
}

impl Cluster {
    pub fn client(&self) -> Client {
        Client::new(&self.addresses, self.options())
    }

    pub(crate) fn options(&self) -> Options {
        let renewed = self.peer_tls.as_ref().map(|files| files.get().connector);
        Options {
            tls: renewed.or_else(|| self.options.tls.clone()),
            ..self.options.clone()
        }
    }
}

/// Makes one call. After an error other than a refusal, the connection must not be used again.
pub async fn call(connection: &mut Connection, session: u64, step: Step) -> Result<Answer> {
    let address = connection.address().to_owned();
    let malformed = |cause: String| ottla_client::Error::Malformed {
        address: address.clone(),
        cause,
    };
    let header = RequestHeader::default()
        .with_request_api_key(API_KEY)
        .with_request_api_version(API_VERSION);
    let mut frame = BytesMut::new();
    header
        .encode(&mut frame, 1)
        .map_err(|cause| malformed(cause.to_string()))?;
    let call = Call {
        session,
        step: Some(step),
    };
    frame.reserve(call.encoded_len());
    call.encode(&mut frame)
        .map_err(|cause| malformed(cause.to_string()))?;
    connection.send_frame(frame.freeze()).await?;
    let reply = connection.read_frame().await?;
    let body = reply.get(CORRELATION_ID_LEN..).unwrap_or_default();
    let answer = Answer::decode(body).map_err(|cause| malformed(cause.to_string()))?;
    check(
        &address,
        answer.error_code as i16,
        Some(&text(&answer.error_message)),
    )?;
    Ok(answer)
}

/// Repeats a step that is safe to repeat, while the cluster is in motion or the store is away.
pub async fn patiently<T>(mut step: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (mut first_failure, mut next_notice) = (None, NOTICE);
    loop {
        let error = match step().await {
            Err(error) if error.is_passing() => error,
            outcome => return outcome,
        };
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        if waited >= PATIENCE {
            return Err(error);
        }
        if waited >= next_notice {
            tracing::warn!(%error, "still trying");
            next_notice = waited * 2;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
