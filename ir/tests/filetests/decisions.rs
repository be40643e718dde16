//! One aspect of a schedule as text, or the choices of the decision with that name.
//! What tuning moves is left out: cycles, reasons and the sizes of tiles.

use aotc_ir::schedule::{Item, Jam, Kernel, Schedule, Shape, Stage};
use std::collections::BTreeSet;

pub fn decisions(schedule: &Schedule, shown: &str) -> Result<String, String> {
    let kernels = schedule.items.iter().filter_map(Item::as_kernel);
    let lines: Vec<String> = match shown {
        "kernels" => kernels.map(members).collect(),
        "loops" => kernels.flat_map(|kernel| &kernel.stages).map(loops).collect(),
        "instruction" => kernels.flat_map(|kernel| &kernel.stages).filter_map(instruction).collect(),
        "tile axes" => kernels.flat_map(|kernel| &kernel.stages).map(tile_axes).collect(),
        "placements" => kernels.flat_map(placements).collect(),
        "weights" => weights(schedule),
        "graph" => return Ok(schedule.graph.to_string()),
        name => schedule.decisions.0.iter().filter(|it| it.name() == name).map(|it| it.choice.clone()).collect(),
    };
    if lines.is_empty() { Ok("nothing\n".into()) } else { Ok(lines.join("\n") + "\n") }
}

/// A kernel's condition and its stages, each named after the line of the file that it came from.
fn members(kernel: &Kernel) -> String {
    let member = |stage: &Stage| {
        let place = if stage.keys.is_some() {
            "bounded "
        } else if stage.is_local {
            "local "
        } else {
            ""
        };
        let role = if stage.body.contraction().is_some() { " (contraction)" } else { "" };
        format!("{place}{}{role}", stage.tensor.origin().join("+"))
    };
    let condition = if kernel.conditions.is_empty() { String::new() } else { format!(" if {}", kernel.condition()) };
    format!("kernel{condition}: {}", kernel.stages.iter().map(member).collect::<Vec<_>>().join(", "))
}

/// Where the kernel's results lie, if not densely in memory of their own.
fn placements(kernel: &Kernel) -> Vec<String> {
    let place = |stage: &Stage| {
        let placement = kernel.placement(stage.tensor);
        (placement.host != stage.tensor)
            .then(|| format!("{} at {} in {}", stage.tensor, placement.start, placement.host))
    };
    kernel.stages.iter().filter_map(place).collect()
}

fn loops(stage: &Stage) -> String {
    let detail = match stage.loops.shape {
        Shape::Scalars { unroll: 2.. } => ", unrolled",
        Shape::Vectors { jam: Some(Jam { peels: true, .. }), .. } => ", peeled",
        Shape::ShortRows { has_lane_per_row: true, .. } => ", a lane each",
        _ => "",
    };
    format!("{}: {}{detail}", stage.tensor, stage.loops.shape.kind())
}

fn tile_axes(stage: &Stage) -> String {
    format!("{}: {:?}", stage.tensor, stage.shared)
}

/// What multiplies in a stage's register tiles, if it has any.
fn instruction(stage: &Stage) -> Option<String> {
    let Shape::Tiles(tile, _) = stage.loops.shape else { return None };
    Some(tile.dot.map_or("multiply-add".into(), |dot| dot.name.into()))
}

/// The type of each constant that is stored.
fn weights(schedule: &Schedule) -> Vec<String> {
    let stored: BTreeSet<_> = schedule.items.iter().flat_map(Item::reads).filter(|read| read.is_constant()).collect();
    stored.into_iter().map(|weight| format!("one weight of {}", weight.dtype())).collect()
}
