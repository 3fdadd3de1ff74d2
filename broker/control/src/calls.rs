//! This node's calls to the active controller, each of which takes effect at most once.
//!
//! Within a term, the controller knows a repeated call by its ticket. Across terms, the log tells
//! the caller whether its call was decided.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_metadata::{CallError, CallId, Incarnation, Reply, Request, ToNode};
use ottla_wire::{Moment, NodeId};

use crate::ledger::Ledger;
use crate::message::{Answer, Call, Message, Ticket};
use crate::output::Outbox;

/// Long enough for several elections, and within the 30 s that Kafka's clients wait.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_CALLS: usize = 20_000;
const MAX_BODY: usize = 8 << 20;

pub(crate) struct Calls {
    incarnation: Incarnation,
    next_serial: u64,
    open: BTreeMap<u64, Open>,
}

struct Open {
    id: CallId,
    request: Request,
    made: Moment,
    retry: Moment,
    /// The term whose controller may have it.
    sent_in: Option<u64>,
    /// Its reply as the log has it, for when the controller dies before it answers.
    decided: Option<Reply>,
    /// An answer that is ahead of this node's metadata.
    early: Option<Answer>,
}

impl Calls {
    pub fn new(incarnation: Incarnation) -> Self {
        Self {
            incarnation,
            next_serial: 0,
            open: BTreeMap::new(),
        }
    }

    pub fn oldest(&self) -> u64 {
        self.open.keys().next().copied().unwrap_or(self.next_serial)
    }

    /// `route` is the term and the node of the active controller, if there is one.
    pub fn make(
        &mut self,
        now: Moment,
        (id, request): (CallId, Request),
        route: Option<(u64, NodeId)>,
        out: &mut Outbox,
    ) {
        if matches!(&request, Request::Kafka { body, .. } if body.len() > MAX_BODY) {
            return out.tell_node(ToNode::Reply(id, Err(CallError::Malformed)));
        }
        if self.open.len() >= MAX_CALLS {
            return out.tell_node(ToNode::Reply(id, Err(CallError::NotAttempted)));
        }
        let serial = self.next_serial;
        self.next_serial += 1;
        let call = Open {
            id,
            request,
            made: now,
            retry: now,
            sent_in: None,
            decided: None,
            early: None,
        };
        self.open.insert(serial, call);
        if let Some(route) = route {
            self.send(now, serial, route, out);
        }
    }

    /// Sends the calls that are due for it.
    pub fn retry(&mut self, now: Moment, route: (u64, NodeId), out: &mut Outbox) {
        for serial in self.serials(|call| call.retry <= now && call.early.is_none()) {
            self.send(now, serial, route, out);
        }
    }

    fn send(&mut self, now: Moment, serial: u64, (term, to): (u64, NodeId), out: &mut Outbox) {
        let (incarnation, oldest_call) = (self.incarnation, self.oldest());
        let Some(open) = self.open.get_mut(&serial) else {
            return;
        };
        open.sent_in = Some(term);
        // The wait doubles, so that a controller that is only busy is not buried in repeats.
        open.retry = now + (now - open.made).clamp(FIRST_RETRY, 8 * FIRST_RETRY);
        let call = Call {
            term,
            ticket: Ticket {
                incarnation,
                serial,
            },
            oldest_call,
            request: open.request.clone(),
        };
        out.send(to, Message::Call(call));
    }

    pub fn expire(&mut self, now: Moment, out: &mut Outbox) {
        for serial in self.serials(|call| now - call.made >= CALL_TIMEOUT) {
            self.abandon(serial, out);
        }
    }

    pub fn handle_decided(&mut self, ticket: Ticket, reply: Reply) {
        if let Some(call) = self.find(ticket) {
            call.decided = Some(reply);
        }
    }

    pub fn handle_answer(&mut self, answer: Answer, ledger: &Ledger, out: &mut Outbox) {
        let serial = answer.ticket.serial;
        let Some(call) = self.find(answer.ticket) else {
            return;
        };
        // A deposed controller's refusal says nothing of what its successor does with the call.
        if call.sent_in != Some(answer.term) {
            return;
        }
        if answer.index > ledger.index {
            call.early = Some(answer);
            return;
        }
        let reply = answer.reply.ok_or(CallError::Malformed);
        out.tell_node(ToNode::Reply(call.id, reply));
        self.open.remove(&serial);
    }

    /// Delivers the answers that the metadata has caught up with.
    pub fn handle_applied(&mut self, ledger: &Ledger, out: &mut Outbox) {
        let early = self.open.values_mut().filter_map(|call| call.early.take());
        for answer in early.collect::<Vec<_>>() {
            self.handle_answer(answer, ledger, out);
        }
    }

    /// Nothing of an earlier term can apply any more: what we did not see decided never was.
    pub fn handle_new_term(&mut self, now: Moment, out: &mut Outbox) {
        for serial in self.serials(|call| call.decided.is_some()) {
            self.abandon(serial, out);
        }
        for call in self.open.values_mut() {
            (call.sent_in, call.early, call.retry) = (None, None, now);
        }
    }

    /// A snapshot hides which calls were decided, and only the same controller can still say.
    pub fn handle_snapshot(&mut self, ledger: &Ledger, out: &mut Outbox) {
        self.handle_applied(ledger, out);
        for serial in self.serials(|call| call.sent_in.is_some_and(|term| term < ledger.term)) {
            self.abandon(serial, out);
        }
    }

    /// Ends a call with all that is known of it.
    fn abandon(&mut self, serial: u64, out: &mut Outbox) {
        let Some(call) = self.open.remove(&serial) else {
            return;
        };
        let error = match call.sent_in {
            Some(_) => CallError::Unknown,
            None => CallError::NotAttempted,
        };
        out.tell_node(ToNode::Reply(call.id, call.decided.ok_or(error)));
    }

    fn find(&mut self, ticket: Ticket) -> Option<&mut Open> {
        let ours = ticket.incarnation == self.incarnation;
        self.open.get_mut(&ticket.serial).filter(|_| ours)
    }

    fn serials(&self, wanted: impl Fn(&Open) -> bool) -> Vec<u64> {
        let matching = self.open.iter().filter(|(_, call)| wanted(call));
        matching.map(|(serial, _)| *serial).collect()
    }
}
