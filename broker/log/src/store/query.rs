//! Reads and searches: answered from memory where possible, and else by a job.

use std::collections::VecDeque;

use ottla_wire::Offset;
use ottla_wire::fetch::Aborted;

use super::{Event, Store};
use crate::error::{AppendError, ReadError, StoreError};
use crate::files::Files;
use crate::job::Work;
use crate::log::{Log, LogId};
use crate::read::{self, Read, Slice};
use crate::search::{Found, Search, Seek};
use crate::segment::{Scan, Slots, View};

/// Each holds a buffer while it runs.
const MAX_OUT: usize = 8;

/// Names a read or a search until the one event that answers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

#[derive(Debug)]
pub enum Lookup<T> {
    Ready(T),
    Pending(Ticket),
}

#[derive(Clone, Copy)]
enum Question {
    Read(Read),
    Find(Seek, Offset),
}

#[derive(Clone, Copy)]
struct Request {
    ticket: Ticket,
    id: LogId,
    question: Question,
}

impl Request {
    fn refuse(self, error: ReadError) -> Event {
        match self.question {
            Question::Read(_) => Event::Read(self.ticket, Err(error)),
            Question::Find(..) => Event::Found(self.ticket, Err(error)),
        }
    }
}

#[derive(Default)]
pub struct Queries {
    waiting: VecDeque<Request>,
    out: usize,
    last_ticket: u64,
}

impl Queries {
    fn ask<T>(&mut self, id: LogId, question: Question) -> Lookup<T> {
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        self.waiting.push_back(Request {
            ticket,
            id,
            question,
        });
        Lookup::Pending(ticket)
    }
}

/// What a job does, and then its answer.
enum Task {
    Read(Read, Box<View>, Option<Slice>),
    Find(Search, Option<Found>),
}

/// The job that answers a request from the disk.
pub struct Query {
    request: Request,
    /// The log's count when the job was planned.
    removals: u64,
    task: Task,
    repairs: Vec<Slots>,
}

impl Query {
    pub fn run(&mut self, files: &Files) -> Result<(), StoreError> {
        match &mut self.task {
            Task::Read(read, view, slice) => {
                let mut scan = Scan::new(files, view);
                *slice = Some(read::from_segment(&mut scan, view.segment.end, *read)?);
                self.repairs.extend(scan.into_repair());
            }
            Task::Find(search, found) => *found = search.run(files, &mut self.repairs)?,
        }
        Ok(())
    }
}

impl Store {
    /// The caller checks that `from` is within the log. Batches from the disk are verified.
    pub fn read(&mut self, id: LogId, read: Read) -> Lookup<Slice> {
        let log = self.log(id);
        match log.cold_view(read.from, read.until) {
            None => Lookup::Ready(with_aborted(log, read, read::from_tail(log, read))),
            Some(_) => self.ask(id, Question::Read(read)),
        }
    }

    /// Finds a record between the log's start and `until`.
    pub fn find_time(&mut self, id: LogId, seek: Seek, until: Offset) -> Lookup<Option<Found>> {
        if self.log(id).start() >= until.min(self.log(id).end()) {
            return Lookup::Ready(None);
        }
        self.ask(id, Question::Find(seek, until))
    }

    fn ask<T>(&mut self, id: LogId, question: Question) -> Lookup<T> {
        let lookup = self.queries.ask(id, question);
        self.fail_queries();
        lookup
    }

    /// A store that has failed hands out no jobs, but still answers every ticket.
    pub(super) fn fail_queries(&mut self) {
        if self.has_failed {
            let error = ReadError::Disk(AppendError::Failed.to_string());
            let waiting = self.queries.waiting.drain(..);
            self.events
                .extend(waiting.map(|request| request.refuse(error.clone())));
        }
    }

    pub(super) fn next_query(&mut self) -> Option<Work> {
        while self.queries.out < MAX_OUT {
            let request = self.queries.waiting.pop_front()?;
            match self.plan(request) {
                Ok(task) => {
                    self.queries.out += 1;
                    return Some(Work::Query(Box::new(Query {
                        request,
                        removals: self.log(request.id).removals,
                        task,
                        repairs: Vec::new(),
                    })));
                }
                Err(answer) => self.events.push_back(*answer),
            }
        }
        None
    }

    /// The task for a request, or else its answer, if by now that needs no disk.
    fn plan(&self, request: Request) -> Result<Task, Box<Event>> {
        let Request {
            ticket,
            id,
            question,
        } = request;
        let log = self.catalog.logs.get(&id);
        let log = log.ok_or_else(|| request.refuse(ReadError::Deleted))?;
        let answer = match question {
            Question::Read(read) if read.from < log.start() || read.from > log.end() => {
                request.refuse(ReadError::OutOfRange(read.from))
            }
            Question::Read(read) => match log.cold_view(read.from, read.until) {
                Some(view) => return Ok(Task::Read(read, Box::new(view), None)),
                None => Event::Read(
                    ticket,
                    Ok(with_aborted(log, read, read::from_tail(log, read))),
                ),
            },
            Question::Find(seek, until) => match Search::plan(log, seek, until) {
                Some(search) => return Ok(Task::Find(search, None)),
                None => Event::Found(ticket, Ok(None)),
            },
        };
        Err(Box::new(answer))
    }

    pub(super) fn query_done(&mut self, query: Query, outcome: Result<(), StoreError>) {
        self.queries.out -= 1;
        let Query { request, task, .. } = query;
        let log = self.catalog.logs.get(&request.id);
        let Some(log) = log.filter(|log| log.removals == query.removals) else {
            return self.ask_again(request);
        };
        for slots in query.repairs {
            self.writer.repair(slots);
        }
        let answer = match (outcome, task) {
            (Err(error), _) => {
                self.report(request.id, &error);
                request.refuse(ReadError::Disk(error.to_string()))
            }
            (Ok(()), Task::Find(_, found)) => Event::Found(request.ticket, Ok(found)),
            (Ok(()), Task::Read(read, _, slice)) => {
                let slice = slice.expect("a read that succeeds has a slice");
                // The segment ended in a gap. An empty answer would leave the reader there.
                if slice.records.is_empty() && read.from < slice.next && slice.next < read.until {
                    let question = Question::Read(Read {
                        from: slice.next,
                        ..read
                    });
                    return self.ask_again(Request {
                        question,
                        ..request
                    });
                }
                Event::Read(request.ticket, Ok(with_aborted(log, read, slice)))
            }
        };
        self.events.push_back(answer);
    }

    fn ask_again(&mut self, request: Request) {
        self.queries.waiting.push_front(request);
        self.fail_queries();
    }
}

fn with_aborted(log: &Log, read: Read, mut slice: Slice) -> Slice {
    if read.with_aborted && !slice.records.is_empty() {
        match &log.producers {
            Some(producers) => {
                let aborted = producers.transactions.overlapping(read.from, slice.next);
                slice.aborted = aborted.map(Aborted::from).collect();
            }
            // Nothing is stable until the transactions are known again.
            None => (slice.records, slice.next) = (Default::default(), read.from),
        }
    }
    slice
}
