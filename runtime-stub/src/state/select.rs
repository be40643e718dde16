//! `model_select_state`: finds each state's batch, checks the items, makes room, and has the items moved.

use super::{
    access,
    record::{Record, records},
    reorder::{self, Job},
};
use crate::{
    context::{ADDRESS, CAPACITY, Status},
    driver::{Driver, Shared},
    error_text::ErrorText,
    states::State,
    words::Words,
};
use aotc_ir::{
    Binary,
    dim::SYMBOL_LIMIT,
    loops::{Builder, Callee, Function, Module, Value},
    lower::Integers,
};

/// The axes of a state whose size the call decides, but for that of its rows, each with its name.
fn named_axes(state: &State) -> Vec<(usize, String)> {
    let axes = state.input.shape.iter().enumerate().filter(|&(axis, _)| Some(axis) != state.row_axis);
    axes.filter_map(|(axis, extent)| Some((axis, extent.as_var()?.to_string()))).collect()
}

/// The first dimension of the inputs that a state has too, unless a later such one calls itself a batch.
fn batch_name(shared: &Shared) -> Option<String> {
    let in_states = Vec::from_iter(shared.state.iter().flat_map(named_axes).map(|(_, name)| name));
    let extents = shared.entries.iter().flat_map(|entry| &entry.program.inputs).flat_map(|input| &input.shape);
    let names = extents.filter_map(|extent| Some(extent.as_var()?.to_string()));
    names.filter(|name| in_states.contains(name)).min_by_key(|name| !name.to_lowercase().contains("batch"))
}

/// The states that have the batch, each with its axis. The others are the same for all items.
fn batched<'a>(driver: &Driver<'a>) -> Result<Vec<(Record<'a>, usize)>, String> {
    let batch = batch_name(driver.shared).ok_or("no state has a batch: a dynamic axis that an input names too")?;
    let mut batched = Vec::new();
    for record in records(driver) {
        let axes = named_axes(record.state);
        match Vec::from_iter(axes.iter().filter(|(_, name)| *name == batch))[..] {
            [] if axes.is_empty() => {}
            [_] if record.state.input.element.bits < 8 => {
                return Err(format!("the items of {} cannot be selected, since they share bytes", record.name()));
            }
            [&(axis, _)] if record.state.input.paging.is_some_and(|paging| paging.axis == axis) => {
                return Err(format!("the items of {} cannot be selected, since they share pages", record.name()));
            }
            [&(axis, _)] => batched.push((record, axis)),
            _ => return Err(format!("{} must have one axis named {batch:?}, which is the batch", record.name())),
        }
    }
    Ok(batched)
}

/// No state changes until all have room, so a failure changes nothing.
pub fn function(module: &mut Module, shared: &Shared) -> Function {
    let mut driver = Driver::new(module, shared, 3);
    let [context, items, count] = driver.code.parameters();
    access::enter(&mut driver);
    let batched = match batched(&driver) {
        Ok(batched) => batched,
        Err(cause) => return access::refuse(driver, &cause),
    };
    let [least, greatest] = item_range(&mut driver, items, count);
    let mut has_started = driver.code.int(0);
    for (record, _) in &batched {
        let is_started = driver.code.get(context, record.is_started);
        has_started = driver.code.or(has_started, is_started);
    }
    driver.fail_unless(has_started, Status::BadArgument, "the state has not started, so it has no items");
    for_each_started(&mut driver, &batched, |driver, record, axis| {
        let batch = record.extent(driver, axis);
        let is_outside = driver.code.le(batch, greatest);
        let text = ErrorText::new(&format!("{} has a batch of ", record.name())).number(batch);
        driver.fail_with(is_outside, Status::BadArgument, &text.text(", so it has no item ").number(greatest));
    });
    for_each_started(&mut driver, &batched, |driver, record, axis| reserve(driver, record, axis, count));
    let reorder = driver.module.add("stub.reorder", reorder::function(shared.platform));
    let job_memory = driver.code.frame(Job::BYTES);
    for_each_started(&mut driver, &batched, |driver, record, axis| {
        let job = job(driver, record, axis);
        job.store(&mut driver.code, job_memory);
        driver.code.call(Callee::Function(reorder), &[job_memory, items, count]);
        driver.code.set(context, record.tagged_pages, job.pages);
        driver.code.set(context, record.shape + 8 * axis as i32, count);
        if axis == 0 {
            let repeats_one = driver.code.eq(least, greatest);
            Builder::when(&mut driver.code, repeats_one, |code| code.set(context, record.is_uniform, 1));
        }
    });
    access::end(driver)
}

/// The entries that write the others have yet to run.
fn for_each_started(driver: &mut Driver, batched: &[(Record, usize)], body: impl Fn(&mut Driver, &Record, usize)) {
    for (record, axis) in batched {
        let is_started = driver.code.get(driver.context, record.is_started);
        Builder::when(driver, is_started, |driver| body(driver, record, *axis));
    }
}

/// Checks the array, and gives its least and greatest item. With no items the greatest is -1.
fn item_range(driver: &mut Driver, items: Value, count: Value) -> [Value; 2] {
    let is_size = driver.code.unsigned(Binary::Le, count, SYMBOL_LIMIT);
    driver.fail_unless(is_size, Status::BadArgument, &format!("count must be at most {SYMBOL_LIMIT}"));
    let is_present = driver.code.select(count, items, 1);
    driver.fail_unless(is_present, Status::BadArgument, "items is NULL");
    let initial = [driver.code.int(i64::MAX), driver.code.int(-1)];
    let range = Builder::count(&mut driver.code, count, &initial, |code, position, range| {
        let item = reorder::word_at(code, items, position);
        vec![code.min(range[0], item), code.max(range[1], item)]
    });
    let is_negative = driver.code.lt(range[0], 0);
    driver.fail_if(is_negative, Status::BadArgument, "an item must not be negative");
    [range[0], range[1]]
}

fn product(driver: &mut Driver, factors: &[Value]) -> Value {
    let one = driver.code.int(1);
    factors.iter().fold(one, |product, &factor| driver.multiply(product, factor))
}

/// Describes the state's memory as it is now. One that is not paged is one page.
fn job(driver: &mut Driver, record: &Record, axis: usize) -> Job {
    let context = driver.context;
    let rank = record.state.input.shape.len();
    let mut extents = Vec::from_iter((0..rank).map(|each| driver.code.get(context, record.shape + 8 * each as i32)));
    extents.push(driver.code.int(record.state.element_bytes()));
    let mut pages = driver.code.int(1);
    // The axes from this one on make a run.
    let mut run_axis = axis + 1;
    let mut last_rows = None;
    if let Some(paging) = record.state.input.paging {
        let rows = extents[paging.axis];
        let padded = driver.code.align(rows, paging.rows);
        pages = driver.code.shr(padded, i64::from(paging.rows.ilog2()));
        extents[paging.axis] = driver.code.int(paging.rows / paging.lanes);
        extents[rank] = driver.code.int(record.state.element_bytes() * paging.lanes);
        if axis < paging.axis {
            run_axis = paging.axis;
            let filled = driver.code.align(rows, paging.lanes);
            let unused = driver.code.sub(padded, filled);
            let used = driver.code.sub(paging.rows, unused);
            last_rows = Some(driver.code.shr(used, i64::from(paging.lanes.ilog2())));
        }
    }
    let groups = product(driver, &extents[..axis]);
    let runs = product(driver, &extents[axis + 1..run_axis]);
    let run_bytes = product(driver, &extents[run_axis..]);
    extents[run_axis] = last_rows.unwrap_or(extents[run_axis]);
    let last_run_bytes = product(driver, &extents[run_axis..]);
    // A tensor with no elements may still have very many rows.
    let code = &mut driver.code;
    let least = [runs, run_bytes].into_iter().fold(groups, |least, factor| code.min(least, factor));
    Job {
        data: code.get(context, record.current + ADDRESS),
        stage: code.get(context, record.next + ADDRESS),
        tags: code.get(context, record.tags + ADDRESS),
        tagged_pages: code.get(context, record.tagged_pages),
        pages: code.select(least, pages, 0),
        groups,
        batch: extents[axis],
        runs,
        run_bytes,
        last_run_bytes,
    }
}

fn reserve(driver: &mut Driver, record: &Record, axis: usize, count: Value) {
    let [stage_bytes, data_bytes, tag_bytes] = driver.sizes(|driver| {
        let job = job(driver, record, axis);
        let has_data = driver.code.min(job.pages, 1);
        let stage_bytes = product(driver, &[has_data, count, job.runs, job.run_bytes]);
        let data_bytes = product(driver, &[stage_bytes, job.groups, job.pages]);
        let tag_rows = driver.code.add(job.pages, has_data);
        let widest = driver.code.max(job.batch, count);
        let word = driver.code.int(8);
        [stage_bytes, data_bytes, product(driver, &[tag_rows, widest, word])]
    });
    record.reserve(driver, record.next, stage_bytes);
    for (buffer, bytes) in [(record.current, data_bytes), (record.tags, tag_bytes)] {
        let buffer = driver.code.field(driver.context, buffer);
        let all = driver.code.get(buffer, CAPACITY);
        driver.grow(buffer, bytes, all);
    }
}
