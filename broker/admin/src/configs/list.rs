//! ListConfigResources.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use ottla_metadata::Image;
use ottla_wire::ErrorCode;

use super::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::call::{Asker, Describe};
use crate::cluster::Reach;

const KINDS: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

impl Describe for ListConfigResourcesRequest {
    fn describe(&self, image: &Image, asker: &Asker, version: i16) -> ListConfigResourcesResponse {
        let kinds: BTreeSet<_> = match &self.resource_types[..] {
            _ if version == 0 => [CLIENT_METRICS].into(),
            [] => KINDS.into(),
            kinds => kinds.iter().copied().collect(),
        };
        let mut reply = ListConfigResourcesResponse::default();
        if !kinds.iter().all(|kind| KINDS.contains(kind)) {
            return reply.with_error_code(ErrorCode::UnsupportedVersion.code());
        }
        let reach = Reach::new(image, asker);
        for kind in kinds {
            let names: Vec<String> = match kind {
                TOPIC => image.topics().map(|topic| topic.name.to_string()).collect(),
                BROKER | BROKER_LOGGER => reach.live().map(|(it, _)| it.id.to_string()).collect(),
                GROUP => image.group_overrides().keys().cloned().collect(),
                _ => Vec::new(),
            };
            let resource = ConfigResource::default().with_resource_type(kind);
            let resources = names
                .into_iter()
                .map(|it| resource.clone().with_resource_name(it.into()));
            reply.config_resources.extend(resources);
        }
        reply
    }
}
