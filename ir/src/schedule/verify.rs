//! The schedule's invariants, checked in debug builds. Lowering relies on them.
//!
//! - Whatever the sizes, a tensor is written before it is read, and a local one is read only in its own kernel.
//! - What is computed once per context is a constant, and reads only constants.
//! - Within a kernel, a stage reads an earlier one only in its own tile.
//! - A stage has register tiles exactly if it has a contraction. They fit the registers and stay inside the panels.
//! - Only a formula with a vector form has vectors, and the axes that its loops name exist.

use super::{
    data::{Item, Kernel, RegisterTile, Schedule, Shape, Stage},
    register_tile::{registers, stays_inside, vector_axis},
};
use crate::{
    Contraction, Dim, Dot, Machine, Tensor,
    analysis::vectors::{is_bitwise, is_vectorizable},
};
use rustc_hash::FxHashMap;

type Verdict = Result<(), String>;

/// For each map that is in memory, the conditions of each kernel that has written it.
type Written = FxHashMap<Tensor, Vec<Vec<Dim>>>;

impl Schedule {
    pub fn verify(&self, machine: &Machine) -> Verdict {
        self.graph.verify()?;
        for kernel in &self.derived {
            let stage = kernel.root();
            let is_fixed = kernel.stages.len() == 1 && stage.tensor.is_constant() && stage.body.is_constant();
            require(is_fixed, stage, "cannot be computed once per context")?;
            loops(kernel, stage, machine)?;
        }
        let mut written = Written::default();
        region(&self.items, &mut written, machine)?;
        self.graph.outputs.iter().try_for_each(|output| is_ready(output.storage, &[], &written))
    }
}

fn require(holds: bool, stage: &Stage, fault: &str) -> Verdict {
    if holds { Ok(()) } else { Err(format!("{:?} {fault}", stage.tensor)) }
}

/// Whether some of `writers` runs whenever `conditions` hold.
fn covers(writers: &[Vec<Dim>], conditions: &[Dim]) -> bool {
    let may_run = |writer: &&Vec<Dim>| !writer.iter().any(|needed| conditions.contains(&needed.not()));
    let Some(writer) = writers.iter().find(may_run) else { return false };
    match writer.iter().find(|needed| !conditions.contains(needed)) {
        Some(&open) => [open, open.not()].into_iter().all(|case| covers(writers, &[conditions, &[case]].concat())),
        None => true,
    }
}

fn is_ready(tensor: Tensor, conditions: &[Dim], written: &Written) -> Verdict {
    let is_computed = tensor.body().is_some() && !tensor.is_constant();
    if !is_computed || written.get(&tensor).is_some_and(|writers| covers(writers, conditions)) {
        Ok(())
    } else {
        Err(format!("{tensor:?} may be read before it is written"))
    }
}

fn region(items: &[Item], written: &mut Written, machine: &Machine) -> Verdict {
    for item in items {
        match item {
            Item::Kernel(kernel) => {
                for (position, stage) in kernel.stages.iter().enumerate() {
                    reads(kernel, position, written)?;
                    loops(kernel, stage, machine)?;
                }
                kernel.results().for_each(|result| written.entry(result).or_default().push(kernel.conditions.clone()));
            }
            Item::Step(step, regions) => {
                step.operands().into_iter().try_for_each(|tensor| is_ready(tensor, &[], written))?;
                regions.iter().try_for_each(|items| region(items, written, machine))?;
            }
        }
    }
    Ok(())
}

fn reads(kernel: &Kernel, position: usize, written: &Written) -> Verdict {
    let stage = &kernel.stages[position];
    require(stage.shared.len() == kernel.blocks.len(), stage, "lacks an axis for a block")?;
    let axes = stage.tensor.axes();
    for (source, index) in stage.body.loads().into_iter().filter(|&(source, _)| source != stage.tensor) {
        let Some(producer) = kernel.stages[..position].iter().find(|earlier| earlier.tensor == source) else {
            is_ready(source, &kernel.conditions, written)?;
            continue;
        };
        let mut pairs = producer.shared.iter().flatten().zip(stage.shared.iter().flatten());
        require(pairs.all(|(&theirs, &own)| index[theirs] == axes[own].into()), stage, "reads outside its tile")?;
    }
    Ok(())
}

fn loops(kernel: &Kernel, stage: &Stage, machine: &Machine) -> Verdict {
    let shape = stage.loops.shape;
    let is_outer = |axis: usize| Some(axis) < vector_axis(stage.tensor) && !stage.loops.cases.contains(&axis);
    let only_moves_bits = matches!(shape, Shape::Vectors { jam: None, .. }) && is_bitwise(stage.body);
    let needs_lanes = !matches!(shape, Shape::Scalars { .. }) && !only_moves_bits;
    require(!needs_lanes || is_vectorizable(stage.body), stage, "has no vector form")?;
    match (shape, stage.body.contraction()) {
        (Shape::Tiles(tile, _), Some(contraction)) => register_tile(kernel, stage, tile, &contraction, machine),
        (Shape::Tiles(..), None) => require(false, stage, "has register tiles and no contraction"),
        (_, Some(_)) => require(false, stage, "has a contraction and no register tiles"),
        _ => require(shape.outer_axis().is_none_or(is_outer), stage, "is unrolled along no outer axis"),
    }
}

fn register_tile(
    kernel: &Kernel,
    stage: &Stage,
    tile: RegisterTile,
    contraction: &Contraction,
    machine: &Machine,
) -> Verdict {
    let (Some(panels), Some(column)) = (contraction.panels, vector_axis(stage.tensor)) else {
        return require(false, stage, "has no panels");
    };
    let width = tile.vectors * machine.vector_bytes() / contraction.factors[0].dtype().bytes();
    let needed =
        registers(tile.rows, tile.vectors, contraction.factors[0].dtype(), tile.dot, panels.has_nibbles, machine);
    let block = stage.shared.iter().position(|axes| axes.contains(&column)).map(|shared| kernel.blocks[shared]);
    require(needed <= machine.vector_registers, stage, "needs more registers than there are")?;
    let covers_index = contraction.inner().extent().is(tile.unroll as i64);
    let has_whole_groups = tile.unroll.is_multiple_of(tile.dot.map_or(1, |dot| dot.stride()));
    require(tile.unroll > 0 && (covers_index || has_whole_groups), stage, "is unrolled inside a group of steps")?;
    let is_ragged = |dot: Dot| dot.needs_whole_groups() && !(contraction.inner().extent() % dot.stride()).is(0);
    require(!tile.dot.is_some_and(is_ragged), stage, "has a partial group")?;
    require(tile.dot == panels.dot, stage, "is packed for another instruction")?;
    require(stays_inside(width, panels.columns, stage.tensor.dim(column).constant()), stage, "reads past its panels")?;
    require(block.is_none_or(|block| (block % width).is(0)), stage, "is cut inside a register tile")?;
    let varies = contraction.factors[0].uses(stage.tensor.axes()[column]);
    require(!varies, stage, "broadcasts a factor that varies by column")
}
