//! The layout that the log file and the snapshot file share: a header, then checksummed frames.
//!
//! A frame is one write, and is synced before the next begins. So only the last one can be torn,
//! and a bad frame with anything whole after it is damage. An append ends with an empty frame, so
//! that the last one never holds anything that was acknowledged.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::crc32_iscsi as crc32c;
use ottla_disk::{Disk, File, Mode};

use crate::schema::invalid;

const MAGIC: &[u8] = b"OTLAQRM";
const VERSION: u8 = 1;
/// The body's length, the body's checksum, and a checksum of those two.
const FRAME_HEAD: usize = 12;

fn frame(body: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.put_u32(u32::try_from(body.len()).map_err(invalid)?);
    out.put_u32(crc32c(body));
    out.put_u32(crc32c(&out[start..]));
    out.put_slice(body);
    Ok(())
}

/// The length and checksum of the body, if `bytes` start with a whole head.
fn head(bytes: &[u8]) -> Option<(usize, u32)> {
    let mut head = bytes.get(..FRAME_HEAD)?;
    let expected = crc32c(&head[..8]);
    let body = (head.get_u32() as usize, head.get_u32());
    (head.get_u32() == expected).then_some(body)
}

fn whole_frame(bytes: &[u8]) -> Option<&[u8]> {
    let (len, checksum) = head(bytes)?;
    bytes[FRAME_HEAD..]
        .get(..len)
        .filter(|body| crc32c(body) == checksum)
}

/// The bodies of the file's frames, without a torn last one. There is at least one.
pub(crate) fn read(disk: &dyn Disk, name: &str) -> io::Result<Vec<Bytes>> {
    let file = disk.open(name, Mode::Existing)?;
    let mut bytes = vec![0; file.size()? as usize];
    file.read_exact_at(&mut bytes, 0)?;
    let bytes = Bytes::from(bytes);
    let mut rest = match bytes.strip_prefix(MAGIC) {
        Some([VERSION, rest @ ..]) => rest,
        Some([version, ..]) => {
            let cause = format!("the metadata {name} has format {version}, from a newer release");
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        _ => return Err(invalid(format!("{name} is damaged at its start"))),
    };
    let mut bodies = Vec::new();
    while let Some(body) = whole_frame(rest) {
        bodies.push(bytes.slice_ref(body));
        rest = &rest[FRAME_HEAD + body.len()..];
    }
    let later_writes = match head(rest) {
        Some((len, _)) => rest.len() > FRAME_HEAD + len,
        None => (1..rest.len()).any(|at| whole_frame(&rest[at..]).is_some()),
    };
    // The first frame was synced before the file got its name.
    if later_writes || bodies.is_empty() {
        return Err(invalid(format!(
            "{name} is damaged at byte {}",
            bytes.len() - rest.len()
        )));
    }
    Ok(bodies)
}

/// A file that is open at its end.
pub(crate) struct Appender {
    file: Arc<dyn File>,
    len: u64,
}

impl Appender {
    /// Puts a file of one frame in the place of `name`, atomically and durably.
    pub fn replace(disk: &dyn Disk, name: &str, body: &[u8]) -> io::Result<Self> {
        let draft = format!("{name}.new");
        remove(disk, &draft)?;
        let mut appender = Self {
            file: disk.open(&draft, Mode::Create)?,
            len: 0,
        };
        appender.write([MAGIC, &[VERSION]].concat(), body)?;
        disk.rename(&draft, name)?;
        disk.sync_dir("")?;
        Ok(appender)
    }

    pub fn append(&mut self, body: &[u8]) -> io::Result<()> {
        self.write(Vec::new(), body)?;
        self.write(Vec::new(), &[])
    }

    fn write(&mut self, mut bytes: Vec<u8>, body: &[u8]) -> io::Result<()> {
        frame(body, &mut bytes)?;
        self.file.write_all_at(&bytes, self.len)?;
        self.len += bytes.len() as u64;
        self.file.sync()
    }
}

/// Durably removes the file, if there is one.
pub(crate) fn remove(disk: &dyn Disk, name: &str) -> io::Result<()> {
    match disk.remove(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| disk.sync_dir("")),
    }
}
