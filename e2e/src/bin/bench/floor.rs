//! The kernel's floor: what a relay that parses nothing costs for the same requests.
//!
//! A leader thread reads each request, sends it to two follower threads, stores it as they do,
//! awaits their answers, answers the producer, and sends it to a consumer. Only those three
//! threads are counted.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::disk::Ring;
use crate::meter::cpu_seconds;

#[derive(Clone, Copy, Debug)]
pub struct Relay {
    pub request_bytes: usize,
    /// Requests a second. It sends fewer if the disk can't keep up.
    pub rate: f64,
    /// Whether each request is synced, or only appended to the page cache.
    pub synced: bool,
}

impl Relay {
    /// Returns its CPU-seconds a gigabyte, and the result of what ran `meanwhile`.
    pub fn run<T>(
        self,
        dir: &Path,
        time: Duration,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(f64, T)> {
        let (producer, from_producer) = connection()?;
        let (to_consumer, consumer) = connection()?;
        let (to_first, first) = connection()?;
        let (to_second, second) = connection()?;
        let replicas = [
            (from_producer, vec![to_first, to_second], Some(to_consumer)),
            (first, Vec::new(), None),
            (second, Vec::new(), None),
        ];
        let stores = [self.store(dir)?, self.store(dir)?, self.store(dir)?];
        let threads = replicas
            .into_iter()
            .zip(stores)
            .map(|((source, followers, sink), store)| {
                thread::spawn(move || self.replicate(source, followers, sink, store))
            });
        let threads = Vec::from_iter(threads);
        let clients = thread::spawn(move || self.drive(producer, consumer, time));
        let result = meanwhile();
        let bytes = clients.join().expect("the clients do not panic")?;
        let used = threads
            .into_iter()
            .map(|it| it.join().expect("a replica does not panic"));
        Ok((used.sum::<Result<f64>>()? / bytes * 1e9, result?))
    }

    fn store(self, dir: &Path) -> Result<Store> {
        if self.synced {
            let mut ring = Ring::new(dir)?;
            return Ok(Box::new(move |request| ring.write(request.len())));
        }
        let mut file = tempfile::tempfile_in(dir)?;
        Ok(Box::new(move |request| Ok(file.write_all(request)?)))
    }

    /// Returns this thread's CPU seconds once its source has closed.
    fn replicate(
        self,
        mut source: TcpStream,
        mut followers: Vec<TcpStream>,
        mut consumer: Option<TcpStream>,
        mut store: Store,
    ) -> Result<f64> {
        let mut request = vec![0; self.request_bytes];
        while source.read_exact(&mut request).is_ok() {
            followers
                .iter_mut()
                .try_for_each(|to| to.write_all(&request))?;
            store(&request)?;
            followers
                .iter_mut()
                .try_for_each(|from| from.read_exact(&mut [0]))?;
            source.write_all(&[0])?;
            consumer
                .iter_mut()
                .try_for_each(|to| to.write_all(&request))?;
        }
        cpu_seconds("/proc/thread-self".into())
    }

    /// Plays the clients, and returns the bytes sent.
    fn drive(
        self,
        mut producer: TcpStream,
        mut consumer: TcpStream,
        time: Duration,
    ) -> Result<f64> {
        let (started, mut sent) = (Instant::now(), 0.0);
        let mut request = vec![1; self.request_bytes];
        while started.elapsed() < time {
            producer.write_all(&request)?;
            producer.read_exact(&mut [0])?;
            consumer.read_exact(&mut request)?;
            sent += 1.0;
            let due = Duration::from_secs_f64(sent / self.rate);
            thread::sleep(due.saturating_sub(started.elapsed()));
        }
        Ok(sent * self.request_bytes as f64)
    }
}

type Store = Box<dyn FnMut(&[u8]) -> Result<()> + Send>;

fn connection() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let dialled = TcpStream::connect(listener.local_addr()?)?;
    let (accepted, _) = listener.accept()?;
    dialled.set_nodelay(true)?;
    accepted.set_nodelay(true)?;
    Ok((dialled, accepted))
}
