//! The schedule as text, with the decisions that have changed the graph most. Tensors are named as in the printed graph.

use super::{
    data::{Epilogue, Item, Kernel, Loops, Placement, Prefetch, Schedule, Shape},
    versions::Version,
};
use crate::{Tensor, expr::list, graph::Step};
use rustc_hash::FxHashMap;
use std::fmt::{self, Formatter};

type Names = FxHashMap<Tensor, String>;

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let is_shown = |name: &str| ["paging", "algorithm", "columns", "lanes"].contains(&name);
        for decision in self.decisions.0.iter().filter(|decision| is_shown(decision.name())) {
            writeln!(f, "{decision}")?;
        }
        let names = self.graph.tensor_names();
        if !self.derived.is_empty() {
            writeln!(f, "once per context:")?;
        }
        self.derived.iter().try_for_each(|each| kernel(each, &names, "  ", f))?;
        items(&self.items, &names, "", f)
    }
}

fn items(region: &[Item], names: &Names, indent: &str, f: &mut Formatter) -> fmt::Result {
    for item in region {
        match item {
            Item::Kernel(each) => kernel(each, names, indent, f)?,
            Item::Step(Step::Routine(routine), _) => writeln!(f, "{indent}routine {:?}", routine.origin)?,
            Item::Step(step, regions) => {
                let headings: &[&str] = if matches!(step, Step::If(..)) { &["if", "else"] } else { &["while"] };
                for (heading, region) in headings.iter().zip(regions) {
                    writeln!(f, "{indent}{heading}:")?;
                    items(region, names, &format!("{indent}  "), f)?;
                }
            }
        }
    }
    Ok(())
}

fn kernel(kernel: &Kernel, names: &Names, indent: &str, f: &mut Formatter) -> fmt::Result {
    let condition = if kernel.condition().is(1) { String::new() } else { format!(" if {}", kernel.condition()) };
    let condition = kernel.gate().map_or(condition.clone(), |gate| format!("{condition} if {}", names[&gate]));
    let Kernel { cycles, reason, .. } = kernel;
    writeln!(f, "{indent}kernel{condition} in tiles of [{}], {cycles:.0} cycles:  # {reason}", list(&kernel.blocks))?;
    for stage in &kernel.stages {
        let place = if stage.keys.is_some() {
            "bounded "
        } else if stage.is_local {
            "local "
        } else {
            ""
        };
        let joined = |axes: &Vec<usize>| Vec::from_iter(axes.iter().map(|axis| format!("i{axis}"))).join("×");
        let cut = list(stage.shared.iter().map(joined));
        let name = names.get(&stage.tensor).map_or("bound", String::as_str);
        let Placement { host, start } = kernel.placement(stage.tensor);
        let rows = if host == stage.tensor { String::new() } else { format!(" at {start} in {host}") };
        if stage.is_idle() {
            writeln!(f, "{indent}  {name}: {}{rows} is in place already", stage.tensor)?;
            continue;
        }
        writeln!(f, "{indent}  {place}{name}: {}{rows} cut along [{cut}]: {}", stage.tensor, stage.loops)?;
    }
    Ok(())
}

impl fmt::Display for Loops {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let version = self.version.map(|version| match version {
            Version::Unclamped => "a version without its clamp".into(),
            Version::FewTerms(most) => format!("a version for up to {most} terms"),
        });
        let cases = self.cases.iter().map(|axis| format!("i{axis} written out"));
        f.write_str(&list([self.shape.to_string()].into_iter().chain(version).chain(cases)))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut words = Vec::new();
        match *self {
            Shape::Scalars { unroll } => words.push(format!("scalars ×{unroll}")),
            Shape::ReducedLanes => words.push("reduction along the lanes".into()),
            Shape::Vectors { unroll, jam } => {
                words.push(format!("vectors ×{unroll}"));
                words.extend(jam.map(|jam| format!("{} jammed along i{}", jam.count, jam.axis)));
                words.extend(jam.and_then(|jam| jam.tap).map(|tap| format!("tap {tap} written out")));
                words.extend(jam.filter(|jam| jam.peels).map(|_| "borders peeled".into()));
                words.extend(jam.filter(|jam| jam.prefetches).map(|_| "prefetches".into()));
            }
            Shape::ShortRows { has_lane_per_row: true, .. } => words.push("short rows in a lane each".into()),
            Shape::ShortRows { unroll, .. } => words.push(format!("short rows in vectors ×{unroll}")),
            Shape::Transposing { across } => words.push(format!("transposing from i{across}")),
            Shape::Tiles(tile, epilogue) => {
                words.push(format!("register tiles of {}×{}", tile.rows, tile.vectors));
                words.push(format!("{} steps at a time", tile.unroll));
                words.extend(tile.dot.map(|dot| dot.name.into()));
                words.extend(tile.streams_weights.then(|| "streams weights".into()));
                words.extend(match tile.prefetch {
                    Prefetch::Nothing | Prefetch::NextPanel { streams: 1, .. } => None,
                    Prefetch::NextPanel { streams, .. } => Some(format!("prefetches in {streams} streams")),
                    Prefetch::Ahead { .. } | Prefetch::NextPage { .. } => Some("prefetches its next loads".into()),
                });
                words.extend(tile.fetches_results.then(|| "prefetches results".into()));
                words.extend(tile.has_two_heights.then(|| "two heights".into()));
                words.extend(tile.keeps_rows.then(|| "keeps rows".into()));
                words.extend(tile.skips_padding.then(|| "skips padding".into()));
                if let Epilogue::FromMemory { rows, vectors } = epilogue {
                    words.push(format!("epilogue from memory {rows}×{vectors} at a time"));
                }
            }
        }
        f.write_str(&list(words))
    }
}
