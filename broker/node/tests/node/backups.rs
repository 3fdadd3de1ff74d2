//! A backup's turn with a broker, and its hold on the ends of transactions.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::EndTxnRequest;
use ottla_metadata::backup::{
    API_KEY, API_VERSION, Answer, Call, HOLD_LIMIT, Pins, SESSION_LIMIT, Step,
};
use ottla_wire::ErrorCode;
use prost::Message;

use crate::client::{Asked, outcome};
use crate::cluster::Cluster;

const CORRELATION_ID_LEN: usize = 4;

impl Cluster {
    fn step(&mut self, session: u64, step: Step) -> Result<Answer, ErrorCode> {
        let mut frame = BytesMut::new();
        frame.put_i16(API_KEY);
        frame.put_i16(API_VERSION);
        // A correlation id of zero, and an empty client id.
        frame.put_bytes(0, CORRELATION_ID_LEN + 2);
        let step = Some(step);
        Call { session, step }.encode(&mut frame).unwrap();
        let (now, connection) = (self.now, self.connect(1));
        self.member(1).node.handle_request(now, connection, frame);
        self.run();
        let reply = &self.member(1).replies[&connection][0];
        let answer = Answer::decode(&reply[CORRELATION_ID_LEN..]).unwrap();
        outcome(answer.error_code as i16, answer)
    }

    fn end_transaction(&mut self) -> Asked<EndTxnRequest> {
        self.ask(1, 3, &EndTxnRequest::default().with_committed(true))
    }
}

#[test]
fn a_cut_holds_back_only_the_ends_of_transactions_and_takes_only_what_is_committed() {
    let mut cluster = Cluster::new();
    cluster.step(7, Step::Hold(())).unwrap();
    let ending = cluster.end_transaction();
    cluster.commit_value(1, "committed");
    cluster.hold(1, 2);
    cluster.write(1, 1, "not committed");
    let cut = cluster.step(7, Step::Cut(())).unwrap().partitions[0];
    assert_eq!((cut.committed.end, cut.end), (1, 2));
    assert!(cluster.reply(&ending).is_none());

    cluster.step(7, Step::Pin(Pins::default())).unwrap();
    assert!(cluster.reply(&ending).is_some());
}

#[test]
fn a_backup_that_falls_silent_lets_transactions_end_and_can_make_no_point() {
    let mut cluster = Cluster::new();
    cluster.step(7, Step::Hold(())).unwrap();
    let ending = cluster.end_transaction();
    cluster.pass(HOLD_LIMIT.as_millis() as u64);
    assert!(cluster.reply(&ending).is_some());
    let late = cluster.step(7, Step::Pin(Pins::default()));
    assert_eq!(late.err(), Some(ErrorCode::RequestTimedOut));

    let rival = cluster.step(8, Step::Hold(()));
    assert_eq!(rival.err(), Some(ErrorCode::ConcurrentTransactions));
    cluster.pass(SESSION_LIMIT.as_millis() as u64);
    assert!(cluster.step(8, Step::Hold(())).is_ok());
}
