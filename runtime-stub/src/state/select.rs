//! `model_select_state`: finds each state's batch, checks the items, and gathers them into its next value.

use super::{
    access,
    record::{Record, records},
};
use crate::{
    context::{ADDRESS, Status},
    driver::{Driver, Shared},
    error_text::ErrorText,
    page_placement::table_bytes,
    platform::Primitives,
    states::State,
    tensors,
    words::Words,
};
use aotc_ir::{
    Binary,
    dim::SYMBOL_LIMIT,
    loops::{Builder, Callee, Function, FunctionId, Module, Value},
    page_table,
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
    let greatest = greatest_item(&mut driver, items, count);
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
    let gather = driver.module.add("stub.gather", gather_function(shared.platform));
    let selection = Selection { gather, items, count };
    for_each_started(&mut driver, &batched, |driver, record, axis| selection.make_next(driver, record, axis));
    for_each_started(&mut driver, &batched, |driver, record, axis| {
        if table_axis(record.state, axis).is_none() {
            record.fill_next(driver);
        }
        record.advance(&mut driver.code, context);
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

/// Checks the array, and gives its greatest item, which is -1 if it has none.
fn greatest_item(driver: &mut Driver, items: Value, count: Value) -> Value {
    let is_size = driver.code.unsigned(Binary::Le, count, SYMBOL_LIMIT);
    driver.fail_unless(is_size, Status::BadArgument, &format!("count must be at most {SYMBOL_LIMIT}"));
    let is_present = driver.code.select(count, items, 1);
    driver.fail_unless(is_present, Status::BadArgument, "items is NULL");
    let initial = [driver.code.int(i64::MAX), driver.code.int(-1)];
    let range = Builder::count(&mut driver.code, count, &initial, |code, position, range| {
        let word = code.word(items, position);
        let item = code.get(word, 0);
        vec![code.min(range[0], item), code.max(range[1], item)]
    });
    let is_negative = driver.code.lt(range[0], 0);
    driver.fail_if(is_negative, Status::BadArgument, "an item must not be negative");
    range[1]
}

/// Which axis of the state's page table stands for this one of the state, unless its items lie within pages.
fn table_axis(state: &State, axis: usize) -> Option<usize> {
    match state.paging()? {
        paging if axis < paging.axis => Some(axis + 1),
        paging => (axis == paging.axis && paging.rows == 1).then_some(0),
    }
}

struct Selection {
    gather: FunctionId,
    items: Value,
    count: Value,
}

impl Selection {
    /// Gives the state its next shape and value, whose batch lies along `axis`.
    fn make_next(&self, driver: &mut Driver, record: &Record, axis: usize) {
        let context = driver.context;
        let port = &record.state.input;
        let shape =
            Vec::from_iter((0..port.shape.len() as i32).map(|at| driver.code.get(context, record.shape + 8 * at)));
        for (at, &extent) in shape.iter().enumerate() {
            driver.code.set(context, record.next_shape + 8 * at as i32, if at == axis { self.count } else { extent });
        }
        let [bytes, next_bytes] = [record.shape, record.next_shape].map(|shape| {
            let shape = driver.code.field(context, shape);
            driver.sizes(|driver| tensors::bytes_at(driver, port, shape))
        });
        if let Some(table_axis) = table_axis(record.state, axis) {
            return self.gather_table(driver, record, &shape, table_axis);
        }
        let mut data = driver.code.get(context, record.current + ADDRESS);
        if let Some(pages) = record.pages_of(driver, record.shape) {
            let table = pages.table(driver, record.current);
            data = record.reserve(driver, record.outgoing, bytes);
            record.copy_out(driver, table, data, bytes);
        }
        let next = record.reserve_next(driver, next_bytes);
        let element_bytes = record.state.element_bytes();
        Builder::when(driver, next_bytes, |driver| self.gather(driver, [next, data], &shape, axis, element_bytes));
        record.place_next(driver);
    }

    /// The items keep their pages, so only entries are copied.
    fn gather_table(&self, driver: &mut Driver, record: &Record, shape: &[Value], axis: usize) {
        let paging = record.state.paging().expect("only pages have a table");
        let padded = driver.code.align(shape[paging.axis], paging.rows);
        let pages = driver.code.shr(padded, i64::from(paging.rows.ilog2()));
        let table_shape = [&[pages], &shape[..paging.axis]].concat();
        let next = record.pages_of(driver, record.next_shape).expect("only pages have a table");
        let entries = next.entries(driver);
        let bytes = table_bytes(&mut driver.code, entries);
        let next_table = record.reserve(driver, record.next, bytes);
        let table = driver.code.get(driver.context, record.current + ADDRESS);
        let ends = [next_table, table].map(|table| driver.code.field(table, page_table::ENTRIES));
        Builder::when(driver, entries, |driver| self.gather(driver, ends, &table_shape, axis, 8));
    }

    /// Copies the items along `axis`, `from` a tensor of this shape.
    fn gather(&self, driver: &mut Driver, [to, from]: [Value; 2], shape: &[Value], axis: usize, element_bytes: i64) {
        let groups = driver.product_of(&shape[..axis]);
        let item_elements = driver.product_of(&shape[axis + 1..]);
        let item_bytes = driver.code.mul(item_elements, element_bytes);
        let arguments = [to, from, self.items, self.count, groups, shape[axis], item_bytes];
        driver.code.call(Callee::Function(self.gather), &arguments);
    }
}

/// `to[group, position] = from[group, items[position]]`
fn gather_function(platform: &Primitives) -> Function {
    let mut code = Builder::new(7, 1);
    let [to, from, items, count, groups, batch, item_bytes] = code.parameters();
    Builder::for_each(&mut code, groups, |code, group| {
        Builder::for_each(code, count, |code, position| {
            let word = code.word(items, position);
            let item = code.get(word, 0);
            let [to, from] = [(to, count, position), (from, batch, item)].map(|(tensor, width, at)| {
                let earlier_groups = code.mul(group, width);
                let earlier = code.add(earlier_groups, at);
                let offset = code.mul(earlier, item_bytes);
                code.add(tensor, offset)
            });
            platform.copy(code, to, from, item_bytes);
        });
    });
    code.finish()
}
