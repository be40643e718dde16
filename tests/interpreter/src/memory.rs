//! An address space whose allocations lie so far apart that no stray access reaches another.

use crate::{Result, undefined};

/// An address holds the number of its allocation above this many bits.
const OFFSET_BITS: u32 = 40;
/// The offset of each allocation's first byte, so that an address a little before it keeps the number.
const START: u64 = 1 << (OFFSET_BITS - 1);
/// What fresh memory holds: as any type it is far from plausible data.
const GARBAGE: u8 = 0x7b;

struct Allocation {
    bytes: Vec<u8>,
    is_writable: bool,
}

#[derive(Default)]
pub struct Memory {
    allocations: Vec<Allocation>,
    released: Vec<usize>,
}

impl Memory {
    fn add(&mut self, allocation: Allocation) -> u64 {
        let number = self.released.pop().unwrap_or(self.allocations.len());
        self.allocations.splice(number..self.allocations.len().min(number + 1), [allocation]);
        (number as u64) << OFFSET_BITS | START
    }

    pub fn allocate(&mut self, bytes: usize) -> u64 {
        self.add(Allocation { bytes: vec![GARBAGE; bytes], is_writable: true })
    }

    pub fn read_only(&mut self, bytes: Vec<u8>) -> u64 {
        self.add(Allocation { bytes, is_writable: false })
    }

    pub fn release(&mut self, address: u64) {
        let number = (address >> OFFSET_BITS) as usize;
        self.allocations[number].bytes = Vec::new();
        self.released.push(number);
    }

    /// The allocation that holds all of these bytes, and where they start in it.
    fn locate(&self, address: u64, length: usize) -> Result<(usize, usize)> {
        let number = (address >> OFFSET_BITS) as usize;
        let offset = (address % (2 * START)) as i64 - START as i64;
        let size = self.allocations.get(number).map_or(0, |allocation| allocation.bytes.len());
        if number >= self.allocations.len() || offset < 0 || offset as usize + length > size {
            return undefined(format!("{length} bytes at {offset} lie outside an allocation of {size}"));
        }
        Ok((number, offset as usize))
    }

    pub fn read(&self, address: u64, length: usize) -> Result<&[u8]> {
        if length == 0 {
            return Ok(&[]);
        }
        let (number, offset) = self.locate(address, length)?;
        Ok(&self.allocations[number].bytes[offset..offset + length])
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (number, offset) = self.locate(address, bytes.len())?;
        if !self.allocations[number].is_writable {
            return undefined("a store to read-only memory".into());
        }
        self.allocations[number].bytes[offset..offset + bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    pub fn word(&self, address: u64) -> Result<u64> {
        Ok(aotc_ir::scalar::read(aotc_ir::DType::U64, self.read(address, 8)?, 0))
    }
}
