//! Orders a block for a core that runs instructions in order, such as the Cortex-A55. Others do not mind.
//!
//! Loads start early, and a statement that would wait for an operand lets later ones go first. Nothing moves
//! unless there is a register for its result all the way.

use aotc_ir::{
    Binary,
    loops::{Block, Op, Statement, Types, Value},
};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// Two fewer than there are. With more in use, the register allocator spills the sums of a 6×4 tile.
const VECTOR_REGISTERS: i32 = 30;
/// How many statements are candidates for the next place.
const WINDOW: usize = 64;
/// Cycles until a result can be used, on a Cortex-A55.
const VECTOR_LATENCY: usize = 4;
const LOAD_LATENCY: usize = 5;
const SCALAR_LATENCY: usize = 3;
/// How many places early a load starts, a copy, and the arithmetic of an address. That may not start earlier still,
/// since general registers are not counted.
const LOAD_LEAD: usize = 8;
const COPY_LEAD: usize = VECTOR_LATENCY;
const SCALAR_LEAD: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Another name for a register, or a part of the instructions that use it.
    Free,
    Scalar,
    Vector,
    Copy,
    Load,
    Store,
    /// Control flow, or what the loop's next iteration needs. Nothing passes it.
    Fixed,
}

struct Entry {
    statement: Statement,
    kind: Kind,
    operands: Vec<Value>,
    /// The vector registers that it reads, each once.
    reads: Vec<Value>,
    /// How many vector registers its results take.
    writes: i32,
    /// At most so many are in use after it, if the statements before it keep their order.
    pressure: i32,
}

struct Queue {
    entries: VecDeque<Entry>,
    /// For each vector register, how many entries read it. One that outlives the block has one more.
    readers: FxHashMap<Value, usize>,
    /// The results of the entries.
    pending: FxHashSet<Value>,
    /// The cycle at which each recent result is ready.
    ready: FxHashMap<Value, usize>,
    clock: usize,
}

pub fn order(block: &mut Block, types: &Types) {
    let outliving = Vec::from_iter(block.live_out());
    let mut queue = Queue::new(std::mem::take(&mut block.statements), &block.carried, &outliving, types);
    while !queue.entries.is_empty() {
        block.statements.push(queue.take(queue.best()));
    }
}

fn kind_of(statement: &Statement, outliving: &[Value], types: &Types) -> Kind {
    match *statement {
        Statement::Let(_, Op::Load(..) | Op::LoadSplat(_)) => Kind::Load,
        Statement::Let(_, Op::SplatLane(..) | Op::Bitcast(_)) => Kind::Free,
        Statement::Let(value, Op::Binary(Binary::Or, a, b)) if a == b && types[value].is_vector() => Kind::Copy,
        Statement::Let(value, _) if types[value].is_vector() => Kind::Vector,
        Statement::Let(value, _) if !outliving.contains(&value) => Kind::Scalar,
        Statement::Store(..) => Kind::Store,
        _ => Kind::Fixed,
    }
}

impl Queue {
    fn new(statements: Vec<Statement>, carried: &[Value], outliving: &[Value], types: &Types) -> Self {
        let is_vector = |value: &Value| types[*value].is_vector();
        let pending: FxHashSet<Value> = statements.iter().flat_map(Statement::results).copied().collect();
        let mut aliases: FxHashMap<Value, Value> = FxHashMap::default();
        let mut readers: FxHashMap<Value, usize> = FxHashMap::default();
        let mut entries = VecDeque::new();
        for statement in statements {
            let kind = kind_of(&statement, outliving, types);
            let operands = statement.operands().to_vec();
            let results = statement.results();
            let mut used = operands.clone();
            for inner in statement.blocks() {
                inner.walk(&mut |each| used.extend(each.operands().into_iter().filter(|at| pending.contains(at))));
            }
            let register = |value: Value| aliases.get(&value).copied().unwrap_or(value);
            let mut reads = used.into_iter().filter(is_vector).map(register).unique().collect_vec();
            let mut writes = results.iter().filter(|value| is_vector(value)).count() as i32;
            if kind == Kind::Free {
                aliases.extend(reads.pop().map(|source| (results[0], source)));
                writes = 0;
            }
            reads.iter().for_each(|&value| *readers.entry(value).or_default() += 1);
            entries.push_back(Entry { statement, kind, operands, reads, writes, pressure: 0 });
        }
        let mut pressure = 0;
        for (value, count) in readers.iter_mut().filter(|(value, _)| !pending.contains(value)) {
            pressure += 1;
            *count += usize::from(!carried.contains(value));
        }
        outliving.iter().for_each(|value| *readers.entry(*aliases.get(value).unwrap_or(value)).or_default() += 1);
        let mut left = readers.clone();
        for entry in &mut entries {
            pressure += entry.growth(&left);
            entry.pressure = pressure;
            entry.count_off(&mut left);
        }
        Self { entries, readers, pending, ready: FxHashMap::default(), clock: 0 }
    }

    /// The first cycle at which `entry` can start.
    fn start(&self, entry: &Entry) -> usize {
        entry.operands.iter().filter_map(|value| self.ready.get(value).copied()).fold(self.clock, usize::max)
    }

    /// The position of the entry that should run next.
    fn best(&self) -> usize {
        let mut best = ((usize::MAX, 0), 0);
        let mut peak = 0;
        let mut passes_load = false;
        let mut passes_store = false;
        let mut place = 0;
        for (position, entry) in self.entries.iter().enumerate() {
            if entry.kind == Kind::Fixed || place == WINDOW {
                break;
            }
            let has_register = || peak < VECTOR_REGISTERS || entry.growth(&self.readers) <= 0;
            let has_operands = entry.operands.iter().all(|value| !self.pending.contains(value));
            let (may_move, lead) = match entry.kind {
                Kind::Free if has_operands => return position,
                Kind::Scalar => (place <= SCALAR_LEAD, SCALAR_LEAD),
                Kind::Load => (!passes_store && (entry.writes > 0 || place <= LOAD_LEAD), LOAD_LEAD),
                Kind::Copy => (true, COPY_LEAD),
                Kind::Store => (!passes_store && !passes_load, 0),
                _ => (true, 0),
            };
            if has_operands && may_move && has_register() {
                best = best.min(((self.start(entry), place + WINDOW - lead), position));
            }
            peak = peak.max(entry.pressure);
            passes_load |= entry.kind == Kind::Load;
            passes_store |= entry.kind == Kind::Store;
            place += usize::from(entry.kind != Kind::Free);
        }
        best.1
    }

    fn take(&mut self, position: usize) -> Statement {
        let entry = self.entries.remove(position).expect("the position is in the queue");
        let growth = entry.growth(&self.readers);
        self.entries.range_mut(..position).for_each(|passed| passed.pressure += growth);
        entry.count_off(&mut self.readers);
        let start = self.start(&entry);
        let latency = match entry.kind {
            Kind::Vector | Kind::Copy => VECTOR_LATENCY,
            Kind::Load => LOAD_LATENCY,
            Kind::Scalar => SCALAR_LATENCY,
            Kind::Free | Kind::Store | Kind::Fixed => 0,
        };
        for &value in entry.statement.results() {
            self.pending.remove(&value);
            self.ready.insert(value, start + latency);
        }
        if entry.kind != Kind::Free {
            self.clock = start + 1;
        }
        entry.statement
    }
}

impl Entry {
    /// How many more vector registers are in use after it than before.
    fn growth(&self, readers: &FxHashMap<Value, usize>) -> i32 {
        self.writes - self.reads.iter().filter(|value| readers[value] == 1).count() as i32
    }

    fn count_off(&self, readers: &mut FxHashMap<Value, usize>) {
        self.reads.iter().for_each(|value| *readers.entry(*value).or_default() -= 1);
    }
}
