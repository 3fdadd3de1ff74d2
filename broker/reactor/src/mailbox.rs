//! How threads that must never wait for the node reach a shard.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use mio::{Registry, Token, Waker};
use ottla_log::Done;

use crate::Command;

pub(crate) const MAILBOX: Token = Token(usize::MAX);

pub(crate) enum Mail {
    Command(Command),
    /// A job's result, and how long it ran.
    Disk(Done, Duration),
}

pub(crate) struct Mailbox {
    mail: Mutex<Vec<Mail>>,
    waker: Waker,
}

impl Mailbox {
    pub fn new(registry: &Registry) -> io::Result<Self> {
        Ok(Self {
            mail: Mutex::default(),
            waker: Waker::new(registry, MAILBOX)?,
        })
    }

    pub fn post(&self, item: Mail) {
        let mut mail = self.mail.lock().unwrap_or_else(PoisonError::into_inner);
        mail.push(item);
        let first = mail.len() == 1;
        drop(mail);
        if first {
            self.wake();
        }
    }

    pub fn wake(&self) {
        if let Err(error) = self.waker.wake() {
            tracing::error!(%error, "could not wake a data thread");
        }
    }

    /// Swaps all waiting mail into `empty`.
    pub fn collect(&self, empty: &mut Vec<Mail>) {
        let mut mail = self.mail.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(&mut *mail, empty);
    }
}
