//! A seeded disk in memory that keeps only the promises that a real one makes.

mod content;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ottla_wire::Readable;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{BLOCK, Disk, Entry, File, Mode, Space, parent};
use content::Content;

/// A simulated disk. Clones are the same disk.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Clone)]
enum Node {
    Dir,
    File(Arc<Mutex<Content>>),
}

type Tree = BTreeMap<String, Node>;

/// Names of one directory that are set or removed together.
type Change = Vec<(String, Option<Node>)>;

struct State {
    rng: SmallRng,
    tree: Tree,
    durable_tree: Tree,
    unsynced: Vec<Change>,
    /// Rises with each crash, which ends the use of the files that were open.
    life: u64,
    capacity: u64,
    changes_left: Option<u64>,
    syncs_left: Option<u64>,
    bytes_written: u64,
}

impl MemoryDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: SmallRng::seed_from_u64(seed),
            tree: Tree::new(),
            durable_tree: Tree::new(),
            unsynced: Vec::new(),
            life: 0,
            capacity: 1 << 40,
            changes_left: None,
            syncs_left: None,
            bytes_written: 0,
        })))
    }

    /// The process dies and the page cache lives on. Planned faults are called off.
    pub fn crash(&self) {
        let mut state = lock(&self.0);
        state.life += 1;
        state.changes_left = None;
        state.syncs_left = None;
    }

    /// A crash that keeps a random part of all that was not synced, sector by sector and name by
    /// name.
    pub fn power_cut(&self) {
        self.crash();
        let state = &mut *lock(&self.0);
        for change in std::mem::take(&mut state.unsynced) {
            if state.rng.random_bool(0.5) {
                apply(&mut state.durable_tree, &change);
            }
        }
        state.tree.clear();
        for (path, node) in &state.durable_tree {
            if is_dir(&state.tree, parent(path)) {
                if let Node::File(content) = node {
                    lock(content).cut_power(&mut state.rng);
                }
                state.tree.insert(path.clone(), node.clone());
            }
        }
        state.durable_tree = state.tree.clone();
    }

    /// Lets `changes` more writes, syncs and changes of name succeed, and fails all later ones.
    /// Followed by a crash or a power cut, it puts that in the middle of a job.
    pub fn stop_after(&self, changes: u64) {
        lock(&self.0).changes_left = Some(changes);
    }

    /// Lets `syncs` more syncs of files succeed, and fails the one after.
    pub fn fail_sync_after(&self, syncs: u64) {
        lock(&self.0).syncs_left = Some(syncs);
    }

    pub fn set_capacity(&self, bytes: u64) {
        lock(&self.0).capacity = bytes;
    }

    /// Does nothing if the file is missing or shorter.
    pub fn flip_bit(&self, path: &str, bit: u64) {
        if let Some(Node::File(content)) = lock(&self.0).tree.get(path) {
            lock(content).flip_bit(bit as usize);
        }
    }

    /// Every file's path and length, in order of path.
    pub fn files(&self) -> Vec<(String, u64)> {
        let state = lock(&self.0);
        let sized = |(path, node): (&String, &Node)| Some((path.clone(), node.len()?));
        state.tree.iter().filter_map(sized).collect()
    }

    pub fn bytes_written(&self) -> u64 {
        lock(&self.0).bytes_written
    }

    fn for_change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.0);
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(stopped)?;
        }
        Ok(state)
    }
}

impl fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryDisk")
    }
}

impl Node {
    fn len(&self) -> Option<u64> {
        match self {
            Self::Dir => None,
            Self::File(content) => Some(lock(content).bytes().len() as u64),
        }
    }
}

impl State {
    fn change(&mut self, change: Change) {
        apply(&mut self.tree, &change);
        self.unsynced.push(change);
    }

    fn add(&mut self, path: &str, node: Node) -> io::Result<()> {
        if !self.tree.contains_key(path) {
            self.expect_dir(parent(path))?;
            self.change(vec![(path.to_owned(), Some(node))]);
        }
        Ok(())
    }

    fn expect_dir(&self, dir: &str) -> io::Result<()> {
        let found = is_dir(&self.tree, dir).then_some(());
        Ok(found.ok_or(ErrorKind::NotFound)?)
    }

    fn file(&self, path: &str) -> io::Result<Arc<Mutex<Content>>> {
        match self.tree.get(path) {
            Some(Node::File(content)) => Ok(content.clone()),
            Some(Node::Dir) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    /// Syncs a file's unsynced writes from the one with this number on.
    fn sync(&mut self, content: &Mutex<Content>, write: usize) -> io::Result<()> {
        let is_doomed = self.syncs_left == Some(0);
        self.syncs_left = self.syncs_left.and_then(|left| left.checked_sub(1));
        // As Linux does, a failed sync marks pages clean that never reached the device.
        lock(content).write_back(write, || !is_doomed || self.rng.random_bool(0.5));
        if is_doomed {
            return Err(io::Error::other("the simulated disk failed a sync"));
        }
        Ok(())
    }

    fn free_bytes(&self) -> u64 {
        let used = self.tree.values().filter_map(Node::len).sum();
        self.capacity.saturating_sub(used)
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        if mode != Mode::Existing {
            self.for_change()?.add(path, Node::File(Arc::default()))?;
        }
        let state = lock(&self.0);
        Ok(Arc::new(MemoryFile {
            disk: self.clone(),
            content: state.file(path)?,
            life: state.life,
            mode,
        }))
    }

    fn create_dir(&self, path: &str) -> io::Result<()> {
        self.for_change()?.add(path, Node::Dir)
    }

    fn list(&self, dir: &str) -> io::Result<Vec<Entry>> {
        let state = lock(&self.0);
        state.expect_dir(dir)?;
        let children = state.tree.iter().filter(|(path, _)| parent(path) == dir);
        let entries = children.map(|(path, node)| Entry {
            name: path[dir.len()..].trim_start_matches('/').to_owned(),
            len: node.len(),
        });
        Ok(entries.collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.for_change()?;
        let node = Node::File(state.file(from)?);
        state.change(vec![(from.to_owned(), None), (to.to_owned(), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut state = self.for_change()?;
        state.file(path)?;
        state.change(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn remove_dir(&self, path: &str) -> io::Result<()> {
        if !self.list(path)?.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.for_change()?.change(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        let state = &mut *self.for_change()?;
        state.expect_dir(dir)?;
        let is_inside = |change: &mut Change| parent(&change[0].0) == dir;
        for change in state.unsynced.extract_if(.., is_inside) {
            apply(&mut state.durable_tree, &change);
        }
        Ok(())
    }

    fn sync_volume(&self) -> Option<io::Result<()>> {
        Some(self.for_change().and_then(|mut state| {
            state.unsynced.clear();
            state.durable_tree = state.tree.clone();
            for node in state.tree.clone().values() {
                if let Node::File(content) = node {
                    state.sync(content, 0)?;
                }
            }
            Ok(())
        }))
    }

    fn space(&self) -> io::Result<Space> {
        let state = lock(&self.0);
        Ok(Space {
            total: state.capacity,
            free: state.free_bytes(),
        })
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    content: Arc<Mutex<Content>>,
    life: u64,
    mode: Mode,
}

impl MemoryFile {
    /// The disk, if this file may still be changed and can grow to `len`.
    fn for_change(&self, len: u64) -> io::Result<MutexGuard<'_, State>> {
        let growth = len.saturating_sub(self.size()?);
        let state = self.disk.for_change()?;
        if state.life != self.life {
            return Err(stopped());
        }
        if growth > 0 && growth > state.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(state)
    }
}

impl fmt::Debug for MemoryFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryFile")
    }
}

impl Readable for MemoryFile {
    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let content = lock(&self.content);
        let start = position as usize;
        let bytes = content.bytes().get(start..start + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl File for MemoryFile {
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let shape = [bytes.as_ptr().addr(), bytes.len(), position as usize];
        if self.mode.is_direct() && shape.iter().any(|part| part % BLOCK != 0) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let mut state = self.for_change(position + bytes.len() as u64)?;
        state.bytes_written += bytes.len() as u64;
        let write = lock(&self.content).write(bytes, position as usize);
        drop(state);
        match self.mode {
            Mode::Durable => self.for_change(0)?.sync(&self.content, write),
            Mode::Existing | Mode::Create | Mode::Direct => Ok(()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.for_change(0)?.sync(&self.content, 0)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.content).bytes().len() as u64)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let _state = self.for_change(len)?;
        lock(&self.content).extend(len as usize);
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let _state = self.for_change(0)?;
        lock(&self.content).truncate(len as usize);
        Ok(())
    }
}

fn apply(tree: &mut Tree, change: &Change) {
    for (path, node) in change {
        match node {
            Some(node) => tree.insert(path.clone(), node.clone()),
            None => tree.remove(path),
        };
    }
}

fn is_dir(tree: &Tree, path: &str) -> bool {
    path.is_empty() || matches!(tree.get(path), Some(Node::Dir))
}

fn stopped() -> io::Error {
    io::Error::other("the simulated disk has stopped")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
