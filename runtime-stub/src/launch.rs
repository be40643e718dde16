//! Running a kernel's tasks, on the caller's thread or on the pool.

use crate::{
    context::{SCRATCH, THREADS},
    pool::{Job, Pool},
    words::Words,
};
use aotc_ir::loops::{Builder, FunctionId, Module, Statement};

/// `launch(context, function, tasks, scratch bytes, is_large)`, once the kernel's scratch and its arguments
/// are in place. Those are at the offset `arguments` of the context.
pub fn function(module: &mut Module, pool: Option<&Pool>, arguments: i32) -> FunctionId {
    let mut code = Builder::new(5, 1);
    let [context, function, tasks, scratch_bytes, is_large] = code.parameters();
    if let Some(pool) = pool {
        let threads = code.get(context, THREADS);
        let most = code.min(threads, tasks);
        let can_share = code.lt(1, most);
        let shares = code.and(can_share, is_large);
        Builder::when(&mut code, shares, |code| {
            pool.share(code, context, function, tasks, scratch_bytes);
            code.push(Statement::Return(None));
        });
    }
    let arguments = code.field(context, arguments);
    let scratch = code.get(context, SCRATCH);
    let first = code.int(0);
    Job { context, function, arguments, scratch }.run(&mut code, first, tasks);
    module.add("stub.launch", code.finish())
}
