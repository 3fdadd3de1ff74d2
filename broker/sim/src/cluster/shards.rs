//! The threads that own a broker's sockets, as the node sees them: each does what it is told in
//! order, but in its own time, while the others bring the node more input.

use std::collections::VecDeque;
use std::time::Duration;

use ottla_node::Validation;
use ottla_wire::{Moment, Payload};

use crate::dice::Dice;
use crate::network::Socket;

pub enum Order {
    Send(Socket, Payload),
    Resume(Socket),
    Close(Socket),
    Validate(Box<Validation>),
}

#[derive(Default)]
struct Shard {
    orders: VecDeque<Order>,
    wakes: Moment,
}

pub struct Shards {
    dice: Dice,
    shards: Vec<Shard>,
}

impl Shards {
    pub fn new(count: usize, dice: &Dice) -> Self {
        Self {
            dice: dice.clone(),
            shards: (0..count).map(|_| Shard::default()).collect(),
        }
    }

    /// The shard that ran the node obeys at once, and so does a lone one. Another has to wake.
    pub fn give(&mut self, now: Moment, socket: Option<Socket>, order: Order) {
        let (dice, count) = (&self.dice, self.shards.len());
        let shard = &mut self.shards[socket.map_or(0, Socket::connection) % count];
        if count > 1 && shard.orders.is_empty() && dice.percent(50) {
            let longest_ms = if dice.percent(5) { 50 } else { 1 };
            shard.wakes = shard.wakes.max(now + dice.millis(0, longest_ms));
        }
        shard.orders.push_back(order);
    }

    pub fn next_order(&mut self, now: Moment) -> Option<Order> {
        let mut awake = self.shards.iter_mut().filter(|shard| shard.wakes <= now);
        awake.find_map(|shard| shard.orders.pop_front())
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let busy = self.shards.iter().filter(|shard| !shard.orders.is_empty());
        busy.map(|shard| shard.wakes).min()
    }

    /// Stops one shard, and says whether there are others to carry on.
    pub fn pause_one(&mut self, now: Moment, length: Duration) -> bool {
        let count = self.shards.len();
        if count > 1 {
            self.shards[self.dice.range(0..count)].wakes = now + length;
        }
        count > 1
    }
}
