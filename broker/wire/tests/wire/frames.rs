use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, OffsetFetchRequest, RequestHeader,
    ResponseHeader, SyncGroupRequest, offset_fetch_request::OffsetFetchRequestTopic,
};
use kafka_protocol::protocol::Encodable;
use ottla_wire::api::{self, ApiKey, DecodeError, Header, MAX_ELEMENTS, MAX_FIELDS};

use crate::samples::{header, unprefixed};

fn framed(header: &Header) -> BytesMut {
    api::request(header, &ApiVersionsRequest::default())
        .unwrap()
        .split_off(4)
}

#[test]
fn headers_agree_with_kafka_protocol_for_every_key_and_version() {
    for key in ApiKey::iter() {
        for version in api::versions(key) {
            let ours = header(key, version);
            let theirs = RequestHeader::default()
                .with_request_api_key(ours.key)
                .with_request_api_version(version)
                .with_correlation_id(ours.correlation_id)
                .with_client_id(Some(ours.client_id.clone()));
            let mut frame = BytesMut::new();
            theirs
                .encode(&mut frame, key.request_header_version(version))
                .unwrap();
            frame.put_slice(b"body");
            assert_eq!(Header::parse(&mut frame).as_ref(), Ok(&ours));
            assert_eq!(&frame[..], b"body");

            let theirs = ResponseHeader::default().with_correlation_id(ours.correlation_id);
            let expected = api::encode(&theirs, key.response_header_version(version)).unwrap();
            assert_eq!(
                unprefixed(&api::reply_encoded(&ours, Bytes::new())),
                expected
            );
        }
    }
}

#[test]
fn a_header_cut_anywhere_is_an_error() {
    let whole = framed(&header(ApiKey::ApiVersions, 0));
    for length in 0..whole.len() {
        assert_eq!(
            Header::parse(&mut whole[..length].into()),
            Err(DecodeError::Truncated)
        );
    }
}

#[test]
fn unknown_keys_are_refused_but_ottlas_own_is_not() {
    let with_key = |key| Header {
        key,
        ..header(ApiKey::Produce, 0)
    };
    assert_eq!(
        Header::parse(&mut framed(&with_key(4))),
        Err(DecodeError::UnknownKey(4))
    );
    let own = with_key(api::PRIVATE_KEYS[0]);
    assert_eq!(Header::parse(&mut framed(&own)), Ok(own));
}

#[test]
fn produce_is_advertised_from_zero_and_served_from_three() {
    assert_eq!(api::advertised(ApiKey::Produce).min_version, 0);
    let refused = Header::parse(&mut framed(&header(ApiKey::Produce, 2)));
    assert_eq!(refused, Err(DecodeError::Version(ApiKey::Produce, 2)));
}

#[test]
fn a_newer_api_versions_request_is_answered_in_the_oldest_layout() {
    let mut frame = framed(&header(ApiKey::ApiVersions, 0));
    frame[3] = 99;
    let request = Header::parse(&mut frame).unwrap();
    assert!(request.is_newer_api_versions());
    let reply = unprefixed(&api::reply_to_newer_api_versions(&request));
    assert_eq!(
        &reply[..],
        [0, 0, 0, 77, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 5]
    );
}

#[test]
fn the_api_versions_reply_header_never_has_tags() {
    let body = ApiVersionsResponse::default();
    let reply = unprefixed(&api::reply(&header(ApiKey::ApiVersions, 4), &body).unwrap());
    assert_eq!(reply.slice(4..), api::encode(&body, 4).unwrap());
}

#[test]
fn librdkafkas_all_topics_metadata_request_decodes_despite_its_trailing_bytes() {
    let body = Bytes::from_static(&[0, 0, 0, 0, 1, 0, 0]);
    assert_eq!(
        api::decode::<MetadataRequest>(body, 12).unwrap().topics,
        None
    );
}

#[test]
fn an_array_may_reach_the_limit_but_not_pass_it() {
    let decode = |count: usize| {
        let mut body = (count as u32).to_be_bytes().to_vec();
        body.resize(4 + 2 * count, 0);
        api::decode::<MetadataRequest>(body.into(), 1).map(|request| request.topics.unwrap().len())
    };
    assert_eq!(decode(MAX_ELEMENTS), Ok(MAX_ELEMENTS));
    assert_eq!(decode(MAX_ELEMENTS + 1), Err(DecodeError::TooComplex));
}

#[test]
fn many_arrays_together_may_not_pass_the_limit_on_fields() {
    let topic = OffsetFetchRequestTopic::default().with_partition_indexes(vec![0; MAX_ELEMENTS]);
    let topics = vec![topic; MAX_FIELDS / MAX_ELEMENTS];
    let body = api::encode(&OffsetFetchRequest::default().with_topics(Some(topics)), 1).unwrap();
    assert_eq!(
        api::decode::<OffsetFetchRequest>(body, 1).err(),
        Some(DecodeError::TooComplex)
    );
}

#[test]
fn a_blob_is_not_held_to_the_limit_on_arrays() {
    let blob = Bytes::from(vec![1; 4 * MAX_ELEMENTS]);
    let assignment = SyncGroupRequestAssignment::default().with_assignment(blob);
    let sent = SyncGroupRequest::default().with_assignments(vec![assignment]);
    for version in api::versions(ApiKey::SyncGroup) {
        let received = api::decode(api::encode(&sent, version).unwrap(), version);
        assert!(received == Ok(sent.clone()));
    }
}
