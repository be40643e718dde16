//! When each tensor of a region needs its memory. What one variant leaves there, no other one reads.

use crate::{Tensor, schedule::Item};
use std::collections::BTreeMap;

pub struct Lifetimes<'a> {
    items: &'a [Item],
    /// For each tensor, the positions of the items that read or write it.
    uses: BTreeMap<Tensor, Vec<usize>>,
    /// For each item, the tensors whose memory is free after it.
    pub deaths: Vec<Vec<Tensor>>,
}

/// Every tensor whose memory `item` reads or writes.
fn tensors_of(item: &Item) -> Vec<Tensor> {
    match item {
        Item::Kernel(kernel) => kernel.tensors().into_iter().map(|tensor| kernel.placement(tensor).host).collect(),
        Item::Step(..) => item.reads(),
    }
}

/// Whether no call runs both.
fn are_exclusive(a: &Item, b: &Item) -> bool {
    let (Some(a), Some(b)) = (a.as_kernel(), b.as_kernel()) else { return false };
    a.conditions.iter().any(|holds| b.conditions.contains(&holds.not()))
}

impl<'a> Lifetimes<'a> {
    pub fn of(items: &'a [Item]) -> Self {
        let mut uses: BTreeMap<Tensor, Vec<usize>> = BTreeMap::new();
        for (position, item) in items.iter().enumerate() {
            tensors_of(item).into_iter().for_each(|tensor| uses.entry(tensor).or_default().push(position));
        }
        let mut deaths = vec![Vec::new(); items.len()];
        for (&tensor, positions) in &uses {
            // The last use that can be in one run with any so far.
            let mut needed_until = 0;
            for &position in positions {
                let last = positions.iter().rfind(|&&later| !are_exclusive(&items[position], &items[later]));
                needed_until = needed_until.max(last.copied().unwrap_or(position));
                deaths[position].extend((needed_until == position).then_some(tensor));
            }
        }
        Self { items, uses, deaths }
    }

    /// Whether, from the item at `now` on, only calls that have no use for one of the two need the other.
    pub fn can_share(&self, a: Tensor, b: Tensor, now: usize) -> bool {
        let [a, b] = [a, b].map(|tensor| {
            let ahead = &self.uses[&tensor][self.uses[&tensor].partition_point(|&at| at < now)..];
            let last = ahead.iter().position(|&at| self.deaths[at].contains(&tensor));
            &ahead[..last.map_or(ahead.len(), |last| last + 1)]
        });
        a.iter().all(|&a| b.iter().all(|&b| are_exclusive(&self.items[a], &self.items[b])))
    }
}
