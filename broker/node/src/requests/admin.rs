//! Admin calls: answered from the image, or passed on to the controller.

use bytes::{Bytes, BytesMut};
use ottla_admin::{Asker, Described};
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::Outcome;
use ottla_metadata::{CallError, Refusal, Reply, Request};
use ottla_wire::ErrorCode;
use ottla_wire::api::{self, Header};

use super::Handled;
use crate::Node;
use crate::clients::RequestId;
use crate::metadata::Call;

/// The most topics that one Metadata request creates. The client's next request creates more.
const MAX_AUTO_CREATED: usize = 100;
/// Without a controller, clients still need the rest of what they asked for.
const AUTO_CREATE_WAIT_MS: i32 = 1000;

/// A Metadata request that is answered once the topics that it names exist.
pub(super) struct Creating {
    header: Header,
    body: Bytes,
    calls: usize,
}

impl Node {
    pub(super) fn describe(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let body = body.freeze();
        let Described {
            body: answer,
            mut missing,
        } = self.described(request, &header, body.clone())?;
        if missing.is_empty() {
            self.answer(request, api::reply_encoded(&header, answer));
            return Ok(());
        }
        missing.truncate(MAX_AUTO_CREATED);
        self.requests.creations.insert(
            request,
            Creating {
                header,
                body,
                calls: missing.len(),
            },
        );
        self.clients.expire_after(request, AUTO_CREATE_WAIT_MS);
        for topic in missing {
            self.call(Request::EnsureTopic(topic), Call::AutoCreate(request));
        }
        Ok(())
    }

    fn described(
        &self,
        request: RequestId,
        header: &Header,
        body: Bytes,
    ) -> Result<Described, Box<dyn std::error::Error>> {
        let connection = self
            .clients
            .get(request.connection)
            .ok_or("the client has gone")?;
        let asker = Asker {
            node: self.config.id,
            listener: &connection.listener,
            controller: self.controller,
            settings: &self.config.settings,
        };
        let key = header.api().ok_or("not one of Kafka's calls")?;
        Ok(ottla_admin::describe(
            &self.image,
            &asker,
            key,
            header.version,
            body,
        )?)
    }

    pub(crate) fn handle_auto_created(&mut self, request: RequestId) {
        if let Some(creating) = self.requests.creations.get_mut(&request) {
            creating.calls -= 1;
            if creating.calls == 0 {
                self.finish_creating(request);
            }
        }
    }

    pub(super) fn finish_creating(&mut self, request: RequestId) {
        let Some(Creating { header, body, .. }) = self.requests.creations.remove(&request) else {
            return;
        };
        match self.described(request, &header, body) {
            Ok(described) => self.answer(request, api::reply_encoded(&header, described.body)),
            Err(error) => self.clients.close(request.connection, error),
        }
    }

    pub(super) fn forward(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let body = body.freeze();
        let call = Request::Kafka {
            key: header.key,
            version: header.version,
            body: body.clone(),
            principal: self.principal(request.connection).to_owned(),
        };
        self.call(call, Call::Forward(request, header, body));
        Ok(())
    }

    pub(crate) fn finish_forward(
        &mut self,
        request: RequestId,
        header: &Header,
        body: Bytes,
        reply: Result<Reply, CallError>,
    ) {
        let code = ErrorCode::RequestTimedOut;
        let answer = match (reply, header.api()) {
            (Ok(Reply::Kafka(answer)), _) => Ok(answer),
            (Ok(_) | Err(CallError::Malformed), _) => Err(CallError::Malformed.to_string()),
            (Err(_), Some(key)) => ottla_admin::refuse(key, header.version, body, code)
                .map_err(|error| error.to_string()),
            (Err(error), None) => {
                Ok(Outcome::Refused(Refusal::new(code, error.to_string())).encode())
            }
        };
        match answer {
            Ok(answer) => self.answer(request, api::reply_encoded(header, answer)),
            Err(cause) => self.clients.close(request.connection, cause),
        }
    }
}
