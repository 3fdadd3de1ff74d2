//! Feature levels: what ApiVersions reports of them, and UpdateFeatures.

use std::fmt::Display;
use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{
    ApiVersionsResponse, UpdateFeaturesRequest, UpdateFeaturesResponse,
};
use ottla_metadata::{FormatVersion, Image, Record, Refusal};
use ottla_wire::ErrorCode;

use crate::call::{Change, Decide};
use crate::reply::Outcome;
use crate::topics::name::quoted;

/// The cluster's format version, which is the only level that can change.
const FORMAT: &str = "ottla.format.version";

/// Kafka's features that are always on here. Clients choose their protocols by them.
const FIXED: [(&str, i16); 3] = [
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    ("transaction.version", 2),
];

const UPGRADE: i8 = 1;
const UPGRADE_TYPES: RangeInclusive<i8> = UPGRADE..=3;

/// A reply to ApiVersions with its features filled in, for any version.
pub fn features(image: &Image) -> ApiVersionsResponse {
    let format = (
        FORMAT,
        1..=level(FormatVersion::NEWEST),
        level(image.format()).max(1),
    );
    let fixed = FIXED.map(|(name, level)| (name, level..=level, level));
    // The epoch must rise whenever a level changes.
    let mut reply = ApiVersionsResponse::default().with_finalized_features_epoch(format.2.into());
    for (name, supported, finalized) in fixed.into_iter().chain([format]) {
        reply.supported_features.push(
            SupportedFeatureKey::default()
                .with_name(name.into())
                .with_min_version(*supported.start())
                .with_max_version(*supported.end()),
        );
        reply.finalized_features.push(
            FinalizedFeatureKey::default()
                .with_name(name.into())
                .with_min_version_level(finalized)
                .with_max_version_level(finalized),
        );
    }
    reply
}

/// The record that raises the cluster's format to `format`, unless it is there already.
pub fn finalize_format(image: &Image, format: FormatVersion) -> Result<Option<Record>, Refusal> {
    let current = image.format();
    let older = image.brokers().find(|node| node.newest_format < format);
    let fault = if format < current {
        format!("it is at {current}, and no level can be lowered")
    } else if let Some(node) = older {
        let (node, newest) = (node.id, node.newest_format);
        format!("the release on node {node} reads up to {newest}, so upgrade that first")
    } else {
        let cluster = image.cluster_id().filter(|_| format > current);
        return Ok(cluster.map(|id| Record::Cluster(id, format)));
    };
    Err(refusal(FORMAT, format, &fault))
}

fn refusal(feature: &str, wished: impl Display, fault: &str) -> Refusal {
    let message = format!("{} can't be set to {wished}: {fault}", quoted(feature));
    Refusal::new(ErrorCode::InvalidUpdateVersion, message)
}

fn level(format: FormatVersion) -> i16 {
    format.0.try_into().unwrap_or(i16::MAX)
}

impl Decide for UpdateFeaturesRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<UpdateFeaturesResponse, Refusal> {
        let (mut finalized, mut results) = (None, Vec::new());
        for update in &self.feature_updates {
            check(change.image, update)?;
            if update.feature.as_str() == FORMAT {
                let format = FormatVersion(update.max_version_level.unsigned_abs().into());
                finalized = finalize_format(change.image, format)?;
            }
            let result = UpdatableFeatureResult::ok().with_feature(update.feature.clone());
            results.push(result);
        }
        change.records.extend(finalized);
        Ok(UpdateFeaturesResponse::ok().with_results(results))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> UpdateFeaturesResponse {
        UpdateFeaturesResponse::refused(refusal)
    }

    fn is_dry_run(&self) -> bool {
        self.validate_only
    }
}

fn check(image: &Image, update: &FeatureUpdateKey) -> Result<(), Refusal> {
    let (name, wished) = (update.feature.as_str(), update.max_version_level);
    let (current, highest) = match FIXED.iter().find(|(fixed, _)| *fixed == name) {
        Some(&(_, level)) => (level, level),
        None if name == FORMAT => (level(image.format()), i16::MAX),
        None => (0, 0),
    };
    let fault = if !UPGRADE_TYPES.contains(&update.upgrade_type) {
        format!("there is no upgrade type {}", update.upgrade_type)
    } else if highest == 0 {
        "there is no such feature".to_owned()
    } else if wished < current {
        format!("it is at {current}, and no level can be lowered")
    } else if wished > highest {
        format!("the highest that every node supports is {highest}")
    } else if wished > current && (update.allow_downgrade || update.upgrade_type != UPGRADE) {
        "that is an upgrade, but the request is for a downgrade".to_owned()
    } else {
        return Ok(());
    };
    Err(refusal(name, wished, &fault))
}
