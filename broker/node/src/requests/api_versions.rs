//! ApiVersions.

use bytes::BytesMut;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use ottla_wire::ErrorCode;
use ottla_wire::api::{self, Header};

use super::{Handled, decode, served};
use crate::Node;
use crate::clients::RequestId;

const FIRST_VERSION_WITH_SOFTWARE: i16 = 3;
/// Older Java clients throw on a feature whose lowest supported level is zero.
const FIRST_VERSION_WITH_ZERO_LEVELS: i16 = 4;

impl Node {
    pub(super) fn api_versions(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        if header.is_newer_api_versions() {
            self.answer(request, api::reply_to_newer_api_versions(&header));
            return Ok(());
        }
        let reply = match self.check_greeting(&decode(&header, body)?, header.version) {
            Err(code) => ApiVersionsResponse::default().with_error_code(code.code()),
            Ok(()) => {
                let mut reply = ottla_admin::features(&self.image);
                reply.api_keys = served().map(|(key, _)| api::advertised(key)).collect();
                reply.api_keys.sort_by_key(|api| api.api_key);
                if header.version < FIRST_VERSION_WITH_ZERO_LEVELS {
                    reply
                        .supported_features
                        .retain(|feature| feature.min_version > 0);
                }
                reply
            }
        };
        self.reply(request, &header, &reply);
        Ok(())
    }

    fn check_greeting(&self, asked: &ApiVersionsRequest, version: i16) -> Result<(), ErrorCode> {
        let software = [&asked.client_software_name, &asked.client_software_version];
        if version >= FIRST_VERSION_WITH_SOFTWARE && !software.iter().all(|text| is_token(text)) {
            return Err(ErrorCode::InvalidRequest);
        }
        // A client may say whom it expects, in case an address has passed to another broker.
        match (&asked.cluster_id, asked.node_id) {
            (None, -1) => Ok(()),
            (None, _) | (_, -1) => Err(ErrorCode::InvalidRequest),
            (Some(cluster), node) => {
                let ours = self
                    .image
                    .cluster_id()
                    .is_none_or(|id| id.to_string() == cluster.as_str());
                (ours && node == self.config.id.0)
                    .then_some(())
                    .ok_or(ErrorCode::RebootstrapRequired)
            }
        }
    }
}

/// Letters and digits, with dots and hyphens between them.
fn is_token(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '.' || c == '-')
}
