//! The manifest file, and the checkpoint that replaces it.
//!
//! The file holds the same copy twice, because damage to it would cost every log. A copy is the
//! magic bytes, a CRC-32C of the rest, the format version, and the message.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};
use ottla_disk::Mode;
use prost::Message;

use crate::error::{StoreError, if_present};
use crate::files::{Files, SegmentName};
use crate::format::{Manifest, VERSION};

const PATH: &str = "manifest";
const NEXT_PATH: &str = "manifest.next";
const MAGIC: &[u8] = b"OTTLALOG";

/// `None` if there is no such file.
pub fn read(files: &Files) -> Result<Option<Manifest>, StoreError> {
    let Some(file) = if_present(files.open_path(PATH, Mode::Existing))? else {
        return Ok(None);
    };
    let mut bytes = vec![0; file.size().map_err(StoreError::io("measure", PATH))? as usize];
    let read = file.read_exact_at(&mut bytes, 0);
    read.map_err(StoreError::io("read", PATH))?;
    let (first, second) = bytes.split_at(bytes.len() / 2);
    let damaged = || StoreError::Unusable("both copies of the manifest are damaged");
    match verify(first)
        .or_else(|| verify(second))
        .ok_or_else(damaged)?
    {
        (VERSION, message) => Manifest::decode(message).map(Some).map_err(|_| damaged()),
        (version, _) => Err(StoreError::Format(version)),
    }
}

/// The version and the message of a copy that is whole.
fn verify(copy: &[u8]) -> Option<(u32, &[u8])> {
    let mut rest = copy.strip_prefix(MAGIC)?;
    let is_whole = rest.try_get_u32_le().ok()? == crc_fast::crc32_iscsi(rest);
    let version = rest.try_get_u32_le().ok()?;
    is_whole.then_some((version, rest))
}

/// Makes segments durable, and then the manifest that lists them.
#[derive(Debug)]
pub struct Checkpoint {
    pub manifest: Manifest,
    /// The segments with writes that only the journal has made durable so far.
    pub unsynced: BTreeSet<SegmentName>,
}

impl Checkpoint {
    pub fn run(&self, files: &Files) -> Result<(), StoreError> {
        files.sync_segments(&self.unsynced)?;
        let contents = self.contents();
        files.with_reserve(|| replace(files, &contents))
    }

    fn contents(&self) -> Vec<u8> {
        let checked = [&VERSION.to_le_bytes(), &self.manifest.encode_to_vec()[..]].concat();
        let mut copy = MAGIC.to_vec();
        copy.put_u32_le(crc_fast::crc32_iscsi(&checked));
        copy.put_slice(&checked);
        copy.repeat(2)
    }
}

fn replace(files: &Files, contents: &[u8]) -> Result<(), StoreError> {
    files.remove_path(NEXT_PATH)?;
    let file = files.open_path(NEXT_PATH, Mode::Create)?;
    let written = file.write_all_at(contents, 0);
    written.map_err(StoreError::io("write", NEXT_PATH))?;
    files.sync(&*file, NEXT_PATH)?;
    let renamed = files.disk.rename(NEXT_PATH, PATH);
    renamed.map_err(StoreError::io("replace", PATH))?;
    files.sync_dir("")
}
