//! How much memory `model_create_in` needs, where no size depends on the call.
//!
//! A buffer only grows, so it is allocated at most once for each size that is ever asked of it. The sum of
//! those is enough even if nothing that is freed is used again.

use crate::{context::Layout, entry::Entry, heap::HEADER_BYTES};
use aotc_ir::{
    Dim,
    graph::Port,
    program::{ALIGNMENT, Action, Program, Size},
};
use std::collections::BTreeSet;

/// The most scratch that a kernel of fixed size needs. They all ask for that much, so it is allocated once.
pub fn fixed_scratch(program: &Program) -> i64 {
    program.launches().iter().filter_map(|launch| launch.scratch.constant()).max().unwrap_or(0)
}

fn fixed(size: Dim) -> Option<u64> {
    size.constant()?.try_into().ok()
}

fn product(factors: &[Dim]) -> Option<u64> {
    factors.iter().try_fold(1_u64, |product, &factor| product.checked_mul(fixed(factor)?))
}

fn aligned(bytes: u64) -> Option<u64> {
    bytes.checked_next_multiple_of(ALIGNMENT as u64)
}

fn block_bytes(slots: &[(usize, Vec<Size>)]) -> Option<u64> {
    slots.iter().try_fold(0_u64, |sum, (_, sizes)| {
        let largest = sizes.iter().try_fold(0, |largest, size| Some(product(size)?.max(largest)))?;
        sum.checked_add(aligned(largest)?)
    })
}

fn port_bytes(port: &Port) -> Option<u64> {
    let bits = product(&port.shape)?.checked_mul(port.element.bits.into())?;
    Some(bits.div_ceil(8).max(1))
}

/// The size of every allocation that the entry can make, or `None` for one that depends on the call.
fn allocations(entry: &Entry) -> Vec<Option<u64>> {
    let program = &entry.program;
    let mut allocations = vec![Some(fixed_scratch(program) as u64), Some(program.derived.bytes)];
    let mut copies = BTreeSet::new();
    let mut visit = |action: &Action| match action {
        Action::Reserve { slots, .. } => allocations.push(block_bytes(slots)),
        Action::Launch(launch) if fixed(launch.scratch).is_none() => allocations.push(None),
        Action::Assign(all, _) => {
            // An append has an offset, and grows with the trips of its loop.
            copies.extend(all.iter().map(|copy| (copy.cell, fixed(copy.bytes).filter(|_| copy.offset.is(0)))));
        }
        _ => {}
    };
    program.plan.iter().for_each(|action| action.walk(&mut visit));
    allocations.extend(copies.into_iter().map(|(_, bytes)| bytes));
    // An output that is fed back as an input takes a second buffer.
    allocations.extend(program.outputs.iter().flat_map(|output| [port_bytes(output); 2]));
    allocations
        .extend(entry.state_inputs.iter().map(|input| port_bytes(input).filter(|_| input.storage.paging().is_none())));
    allocations.extend(entry.state_outputs.iter().map(port_bytes));
    // A state's two buffers change places, so an entry that only writes it comes to fill both.
    let is_only_written = |output: &&Port| entry.state_inputs.iter().all(|input| input.state != output.state);
    allocations.extend(entry.state_outputs.iter().filter(is_only_written).map(port_bytes));
    allocations
}

/// Enough for any sequence of calls, wherever the memory starts.
pub fn memory_bytes(entries: &[Entry], layout: &Layout) -> Option<u64> {
    let context = layout.bytes as u64 + ALIGNMENT as u64;
    let mut needed = entries.iter().flat_map(allocations).filter(|&bytes| bytes != Some(0));
    let total = needed.try_fold(context, |sum, bytes| {
        let block = aligned(bytes?)?.checked_add(HEADER_BYTES as u64)?;
        sum.checked_add(block)
    });
    total.filter(|&total| i64::try_from(total).is_ok())
}
