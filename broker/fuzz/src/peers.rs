//! Putting words in a peer's mouth.

use bytes::Bytes;
use ottla_wire::NodeId;

use crate::cluster::{Channel, Cluster, Letter};
use crate::{SEPARATOR, frames, requests};

pub fn inject(channel: Channel, input: &[u8]) {
    let mut cluster = Cluster::new(2);
    write(&mut cluster);
    for (to, frame) in frames(input).filter_map(<[u8]>::split_first) {
        let (to, frame) = (NodeId(i32::from(to & 1)), Bytes::copy_from_slice(frame));
        cluster.mail.push_back(Letter { channel, to, frame });
        cluster.run();
    }
    write(&mut cluster);
    cluster.pass(3);
}

/// What honest brokers say, two frames an input.
pub fn overhear(channel: Channel) -> Vec<Vec<u8>> {
    let mut cluster = Cluster::new(2);
    write(&mut cluster);
    write(&mut cluster);
    cluster.request(1, &requests::create_topic(1));
    cluster.pass(1);
    let heard = cluster.delivered.iter().filter(|it| it.channel == channel);
    let heard = Vec::from_iter(heard.map(|it| [&[it.to.0 as u8], &it.frame[..]].concat()));
    heard.windows(2).map(|pair| pair.join(SEPARATOR)).collect()
}

fn write(cluster: &mut Cluster) {
    for broker in 0..2 {
        cluster.request(broker, &requests::produce(9));
    }
}
