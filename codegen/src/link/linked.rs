//! A file with a hole for its weights.

use std::{
    io::{self, Seek, SeekFrom, Write},
    ops::Range,
};
use twox_hash::XxHash3_128;

#[derive(Default)]
pub struct Linked {
    /// All that comes before the weights.
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
    /// The offset of 16 bytes in the head that are left for the [`BuildId`].
    pub build_id: Option<usize>,
}

/// A hash of a whole file, by which tools match it with a core dump or a profile.
#[derive(Default)]
pub struct BuildId(XxHash3_128);

impl BuildId {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    pub fn finish(&self) -> [u8; 16] {
        self.0.finish_128().to_be_bytes()
    }
}

/// Collects what a library writes, but for one stretch of memory.
///
/// Writers of objects and archives want their contents in memory. They get zeros in place of the weights, which
/// take no memory as long as nothing touches them, and which are known here by their address.
pub struct Splitter {
    hole: Range<usize>,
    linked: Linked,
    is_past_hole: bool,
}

impl Splitter {
    pub fn around(hole: &[u8]) -> Self {
        let start = hole.as_ptr().addr();
        Self { hole: start..start + hole.len(), linked: Linked::default(), is_past_hole: false }
    }

    pub fn finish(self) -> io::Result<Linked> {
        if self.is_past_hole { Ok(self.linked) } else { Err(io::Error::other("the weights have no place")) }
    }
}

impl Write for Splitter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = bytes.as_ptr().addr();
        if self.is_past_hole {
            self.linked.tail.extend(bytes);
        } else if (start..start + bytes.len()).contains(&self.hole.start) {
            self.linked.head.extend(&bytes[..self.hole.start - start]);
            self.linked.tail.extend(&bytes[self.hole.end - start..]);
            self.is_past_hole = true;
        } else {
            self.linked.head.extend(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It can only tell its position.
impl Seek for Splitter {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if to != SeekFrom::Current(0) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let hole_bytes = if self.is_past_hole { self.hole.len() } else { 0 };
        Ok((self.linked.head.len() + hole_bytes + self.linked.tail.len()) as u64)
    }
}
