//! Which nodes call libm, for a system that has none.

use aotc_ir::{
    loops::{Callee, FunctionId, Module, Statement},
    program::Program,
};
use std::collections::BTreeSet;

/// A longer list is cut.
const MOST_KERNELS_NAMED: usize = 10;

/// A kernel imports nothing but libm.
fn collect_imports(module: &Module, function: FunctionId, names: &mut BTreeSet<&'static str>) {
    module.functions[function.0 as usize].function.body.walk(&mut |statement| match *statement {
        Statement::Call { callee: Callee::Import(name), .. } => _ = names.insert(name),
        Statement::Call { callee: Callee::Function(stage), .. } => collect_imports(module, stage, names),
        _ => {}
    });
}

/// Names the kernels that call libm, if there are any.
pub fn refuse_calls(program: &Program, module: &Module) -> Result<(), String> {
    let mut lines = Vec::new();
    for launch in program.launches() {
        let mut names = BTreeSet::new();
        collect_imports(module, launch.function, &mut names);
        if !names.is_empty() {
            lines.push(format!("\n  {} in {}", Vec::from_iter(names).join(", "), launch.summary.nodes.join(", ")));
        }
    }
    if lines.is_empty() {
        return Ok(());
    }
    let unnamed = lines.len().saturating_sub(MOST_KERNELS_NAMED);
    lines.truncate(MOST_KERNELS_NAMED);
    lines.extend((unnamed > 0).then(|| format!("\n  and {unnamed} more")));
    Err(format!(
        "it calls libm, which a target with no operating system lacks; leave those nodes out with --from and --to{}",
        lines.concat()
    ))
}
