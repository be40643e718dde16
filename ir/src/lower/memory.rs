//! Gives every tensor a place. Those that the program computes share slots of an arena by liveness.
//!
//! Each region has one chunk for the sizes that it knows on entry, and one more after each step
//! that binds a symbol. A chunk is sized once per visit, before its first use, so nothing live moves.

use crate::{
    Definition, Dim, Tensor, Var,
    dim::Atom,
    graph::Graph,
    program::{Action, Counts, Place, Size, Weights},
};
use rustc_hash::FxHashMap;

/// The most that a tensor's size may differ from its slot's, which bounds what the arena wastes.
const SLOT_RATIO: f64 = 4.0;

pub struct Memory {
    places: FxHashMap<Tensor, Place>,
    pub weights: Weights,
    pub counts: Counts,
}

/// Whether two tensors that are both alive may have one slot, since no call needs both.
pub type CanShare<'a> = &'a dyn Fn(Tensor, Tensor) -> bool;

#[derive(Default)]
struct Slot {
    number: usize,
    sizes: Vec<Size>,
    estimate: f64,
    tenants: Vec<Tensor>,
}

#[derive(Default)]
struct Chunk {
    /// The position in the region's actions where it is reserved, and the symbols bound just before.
    position: usize,
    symbols: Vec<Var>,
    slots: Vec<Slot>,
    /// Positions in `slots`, the most recently freed last.
    order: Vec<usize>,
}

/// The chunks of one region.
pub struct Arena {
    chunks: Vec<Chunk>,
    /// The chunk and the slot of each tensor that is alive.
    homes: FxHashMap<Tensor, (usize, usize)>,
}

impl Memory {
    pub fn new(graph: &Graph, weights: Weights) -> Self {
        let inputs = graph.inputs.iter().enumerate().map(|(position, port)| (port.storage, Place::Input(position)));
        let outputs = graph.outputs.iter().enumerate().map(|(position, port)| (port.storage, Place::Output(position)));
        // A paged state is both, and stays where its input is.
        Self { places: outputs.chain(inputs).collect(), weights, counts: Counts::default() }
    }

    /// Gives `tensor` the place of `other`.
    pub fn alias(&mut self, tensor: Tensor, other: Tensor) {
        let place = self.place(other);
        self.places.insert(tensor, place);
    }

    /// Puts a constant this many bytes into those that the context derives, and not among the weights.
    pub fn derive(&mut self, constant: Tensor, offset: u64) {
        self.places.insert(constant, Place::Derived(offset));
    }

    pub fn place(&mut self, tensor: Tensor) -> Place {
        *self.places.entry(tensor).or_insert_with(|| match tensor.definition() {
            Definition::Cell => {
                self.counts.cells += 1;
                Place::Cell(self.counts.cells - 1)
            }
            _ => {
                assert!(tensor.is_constant(), "{tensor:?} is used before it has memory");
                Place::Weight(self.weights.add(tensor))
            }
        })
    }
}

/// If `holds` says that a product of sizes is at most some number, each of them cut off at that.
fn limits(holds: Dim) -> Vec<(Var, Dim)> {
    let Some(Atom::NonNegative(slack)) = holds.as_atom() else { return Vec::new() };
    let most = slack.constant_term();
    slack.vars().iter().filter(|_| most > 0).map(|size| (size, Dim::from(size).smaller(most))).collect()
}

/// Those of `conditions` that tell few rows from many. Whatever else a variant depends on, it keeps its memory, so
/// that a smaller call needs no more than a larger.
pub fn row_conditions(conditions: &[Dim]) -> Vec<Dim> {
    conditions.iter().copied().filter(|&holds| !limits(holds).is_empty() || !limits(holds.not()).is_empty()).collect()
}

impl Arena {
    pub fn new() -> Self {
        Self { chunks: vec![Chunk::default()], homes: FxHashMap::default() }
    }

    /// Notes that `symbols` have their values from the action at `position` on.
    pub fn bind(&mut self, symbols: Vec<Var>, position: usize) {
        if !symbols.is_empty() {
            self.chunks.push(Chunk { position, symbols, ..Chunk::default() });
        }
    }

    /// Moves the newest chunk behind a check that directly follows it, since its sizes rely on that.
    pub fn after_check(&mut self, position: usize) {
        let newest = self.chunks.last_mut().expect("there is always a chunk");
        if newest.position + 1 == position {
            newest.position = position;
        }
    }

    /// Makes room for a tensor that is written under these conditions. A variant that does not run takes no memory,
    /// except that one for few rows keeps what those would take, so that a smaller call needs no more than a larger.
    pub fn allocate(&mut self, tensor: Tensor, conditions: &[Dim], can_share: CanShare, memory: &mut Memory) {
        let size_if =
            |conditions: Vec<Dim>| [&[Dim::all(conditions) * tensor.dtype().bytes()], &tensor.shape()[..]].concat();
        let size: Size = size_if(conditions.to_vec());
        let (few, others): (Vec<Dim>, Vec<Dim>) = conditions.iter().partition(|&&holds| !limits(holds).is_empty());
        let limits = Vec::from_iter(few.into_iter().flat_map(limits));
        let at_limits: Size = size_if(others).into_iter().map(|factor| factor.substitute(&limits)).collect();
        if !memory.places.contains_key(&tensor) {
            let at_most =
                tensor.shape().iter().map(|extent| extent.substitute(&limits).estimate() as f64).product::<f64>();
            self.find_slot(tensor, &size, at_most * tensor.dtype().bytes() as f64, can_share, memory);
        }
        let Some(&(chunk, position)) = self.homes.get(&tensor) else { return };
        let slot = &mut self.chunks[chunk].slots[position];
        for size in [size, at_limits] {
            if !slot.sizes.contains(&size) {
                slot.sizes.push(size);
            }
        }
    }

    fn find_slot(&mut self, tensor: Tensor, size: &Size, bytes: f64, can_share: CanShare, memory: &mut Memory) {
        let is_needed = |chunk: &Chunk| chunk.symbols.iter().any(|&var| size.iter().any(|factor| factor.uses(var)));
        let which = self.chunks.iter().rposition(is_needed).unwrap_or(0);
        let chunk = &mut self.chunks[which];
        // Of those that fit best, the slot freed last is the likeliest to be in cache.
        let estimate = |at: usize| chunk.slots[at].estimate;
        let is_near = |&at: &usize| (bytes / SLOT_RATIO..=SLOT_RATIO * bytes).contains(&estimate(at));
        let is_free = |&at: &usize| chunk.slots[at].tenants.iter().all(|&tenant| can_share(tenant, tensor));
        let candidates = chunk.order.iter().rev().copied().filter(is_near).filter(is_free);
        let reused = candidates.min_by_key(|&at| (estimate(at) < bytes, (estimate(at) - bytes).abs() as u64));
        let position = reused.unwrap_or_else(|| {
            chunk.order.push(chunk.slots.len());
            chunk.slots.push(Slot { number: memory.counts.slots, ..Slot::default() });
            memory.counts.slots += 1;
            chunk.slots.len() - 1
        });
        let slot = &mut chunk.slots[position];
        slot.tenants.push(tensor);
        slot.estimate = slot.estimate.max(bytes);
        memory.places.insert(tensor, Place::Slot(slot.number));
        self.homes.insert(tensor, (which, position));
    }

    /// Frees the tensor's slot, if this region gave it one.
    pub fn release(&mut self, tensor: Tensor, memory: &mut Memory) {
        if let Some((chunk, slot)) = self.homes.remove(&tensor) {
            let chunk = &mut self.chunks[chunk];
            chunk.slots[slot].tenants.retain(|&tenant| tenant != tensor);
            chunk.order.sort_by_key(|&other| other == slot);
            memory.places.remove(&tensor);
        }
    }

    /// Inserts the reservations into the region's actions.
    pub fn reserve(self, actions: &mut Vec<Action>, memory: &mut Memory) {
        for chunk in self.chunks.into_iter().rev().filter(|chunk| !chunk.slots.is_empty()) {
            let slots = chunk.slots.into_iter().map(|slot| (slot.number, slot.sizes)).collect();
            actions.insert(chunk.position, Action::Reserve { chunk: memory.counts.chunks, slots });
            memory.counts.chunks += 1;
        }
    }
}
