//! The thread that writes and syncs, so that a slow disk holds up no heartbeat.

use std::io;
use std::sync::{Arc, OnceLock, mpsc};

use ottla_disk::Disk;
use prost::Message;

use crate::file::Appender;
use crate::schema::{Records, Snapshot};
use crate::state::{LOG, SNAPSHOT};

pub(crate) enum Write {
    Append(Records),
    ReplaceLog(Records),
    ReplaceSnapshot(Snapshot),
}

/// Called once the write, and every earlier one, is durable.
pub(crate) type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(crate) struct Writer {
    pub disk: Arc<dyn Disk>,
    pub log: Appender,
    /// After a failed sync the file's contents are unknown, so no later write may succeed.
    pub failure: Arc<OnceLock<String>>,
}

impl Writer {
    pub fn run(mut self, queue: mpsc::Receiver<(Write, Done)>) {
        while let Ok(first) = queue.recv() {
            let round = std::iter::once(first).chain(queue.try_iter());
            let (writes, waiting): (Vec<_>, Vec<_>) = round.unzip();
            if self.failure.get().is_none()
                && let Err(error) = self.write(writes)
            {
                self.failure
                    .get_or_init(|| format!("could not write the metadata log: {error}"));
            }
            let failure = self.failure.get().map(String::as_str);
            for done in waiting {
                done(failure.map_or(Ok(()), |cause| Err(io::Error::other(cause))));
            }
        }
    }

    fn write(&mut self, writes: Vec<Write>) -> io::Result<()> {
        let mut tail = Records::default();
        for write in writes {
            match write {
                Write::Append(more) => tail.records.extend(more.records),
                Write::ReplaceLog(all) => {
                    tail.clear();
                    self.log = Appender::replace(&*self.disk, LOG, &all.encode_to_vec())?;
                }
                Write::ReplaceSnapshot(snapshot) => {
                    self.flush(&mut tail)?;
                    Appender::replace(&*self.disk, SNAPSHOT, &snapshot.encode_to_vec())?;
                }
            }
        }
        self.flush(&mut tail)
    }

    fn flush(&mut self, tail: &mut Records) -> io::Result<()> {
        if tail.records.is_empty() {
            return Ok(());
        }
        self.log.append(&std::mem::take(tail).encode_to_vec())
    }
}
