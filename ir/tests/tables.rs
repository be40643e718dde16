//! The rules for handles, facts and the budget.

use aotc_ir::{
    DType, Dim, Tables, Var,
    budget::{self, Exhausted},
    graph::GraphBuilder,
};

#[test]
fn inner_tables_leave_the_outer_ones_as_they_were() {
    let _tables = Tables::open();
    let outer = Dim::from(Var::size("outer")) + 1;
    assert_eq!(Tables::scope(|| (Dim::from(Var::size("inner")) * 3).to_string()), "3*inner");
    assert_eq!(outer.to_string(), "outer + 1");
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "outside the scope that made it")]
fn a_handle_does_not_outlive_its_tables() {
    let tables = Tables::open();
    let stale = Dim::from(2);
    drop(tables);
    let _tables = Tables::open();
    assert!(Dim::from(3).is(3));
    stale.constant();
}

#[test]
#[should_panic(expected = "only while a `Tables` is open")]
fn nothing_is_built_without_an_owner() {
    let _ = Dim::from(2);
}

#[test]
fn facts_stay_with_their_graph() {
    let _tables = Tables::open();
    let n = Dim::from(Var::size("n"));
    let is_known = || n.at_least(3).is(1);
    let mut builder = GraphBuilder::default();
    builder.input(DType::F32, &[n]);
    builder.require(n.at_least(5), String::new).unwrap();
    assert!(is_known());

    let other = GraphBuilder::default();
    assert!(!is_known());
    drop(other);
    assert!(is_known());

    let graph = builder.finish(Vec::new(), Vec::new());
    assert!(!is_known());
    let facts = graph.assume_facts();
    assert!(is_known());
    drop(facts);
    assert!(!is_known());
}

#[test]
fn work_that_runs_out_of_steps_returns() {
    let _tables = Tables::open();
    let sizes = Vec::from_iter((0..60).map(|_| Dim::from(Var::size("n")) + 2));
    let mut has_returned = false;
    let product = budget::within(100_000, || {
        let product = Dim::product(&sizes);
        has_returned = true;
        product
    });
    assert_eq!((product, has_returned), (Err(Exhausted), true));
    assert_eq!(budget::within(100_000, || Dim::product(&sizes[..3]).terms().len()), Ok(8));
}
