//! FindCoordinator.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use ottla_wire::ErrorCode;

use crate::context::Call;
use crate::names::text;
use crate::runtime::Runtime;
use crate::{Context, Kind, Output};

const FIRST_BATCHED_VERSION: i16 = 4;

pub(crate) fn find_coordinator(
    runtime: &mut Runtime,
    cx: &Context<'_>,
    call: Call,
    request: FindCoordinatorRequest,
) {
    let kind = match request.key_type {
        0 => Ok(Kind::Groups),
        1 => Ok(Kind::Transactions),
        _ => Err(ErrorCode::InvalidRequest),
    };
    if let Ok(kind) = kind
        && cx.image.topic_named(kind.topic()).is_none()
    {
        runtime.output(Output::EnsureTopic(kind));
    }
    let find = |key: &str| {
        kind.and_then(|kind| locate(cx, &call, kind, key))
            .unwrap_or_else(nobody)
    };
    let response = if call.version() >= FIRST_BATCHED_VERSION {
        let found = request
            .coordinator_keys
            .into_iter()
            .map(|key| find(&key).with_key(key));
        FindCoordinatorResponse::default().with_coordinators(found.collect())
    } else {
        let found = find(&request.key);
        FindCoordinatorResponse::default()
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    };
    runtime.reply(call, &response);
}

fn locate(cx: &Context<'_>, call: &Call, kind: Kind, key: &str) -> Result<Coordinator, ErrorCode> {
    let unavailable = ErrorCode::CoordinatorNotAvailable;
    let node = cx.coordinator_of(kind, key).ok_or(unavailable)?;
    let broker = cx.image.broker(node).ok_or(unavailable)?;
    let listener = broker.listener(&call.caller.listener).ok_or(unavailable)?;
    Ok(Coordinator::default()
        .with_node_id(node.0.into())
        .with_host(text(&listener.host))
        .with_port(listener.port.into()))
}

fn nobody(error: ErrorCode) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_node_id((-1).into())
        .with_port(-1)
}
