//! The hello of the peer port, and messages between a controller and another broker.

use ottla_wire::hello::Hello;

use crate::cluster::Channel;

/// The input is a hello, or messages, each behind a byte that picks the broker that gets it.
pub fn run(input: &[u8]) {
    match input.first_chunk().map(Hello::decode) {
        Some(Ok(hello)) => assert_eq!(Hello::decode(&hello.encode()), Ok(hello)),
        _ => crate::peers::inject(Channel::Control, input),
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = crate::peers::overhear(Channel::Control);
    samples.push(Hello::ADMIN.encode().into());
    samples
}
