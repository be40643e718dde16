//! The verifier and the interpreter's memory must notice what they are there to notice.

use aotc_interpreter::Memory;
use aotc_ir::{
    Binary,
    loops::{Block, Function, Op, Statement, Type, Type::*, Value},
};

/// What is wrong with a function whose first value is its parameter.
fn fault(types: &[Type], statements: Vec<Statement>) -> String {
    let body = Block { statements, ..Block::default() };
    let function =
        Function { parameters: 1, lanes: 8, types: types.iter().copied().collect(), body, ..Function::default() };
    function.verify().expect_err("the function is malformed")
}

#[test]
fn malformed_functions_are_refused() {
    let constant = |value: u32| Statement::Let(Value(value), Op::Const(0));
    let sum = Statement::Let(Value(2), Op::Binary(Binary::Add, Value(0), Value(1)));
    let branch = |yields: Vec<Value>| Statement::If {
        condition: Value(0),
        arms: [Block { statements: vec![constant(1)], yields, ..Block::default() }, Block::default()],
        results: Vec::new(),
    };
    for (message, cause) in [
        (fault(&[Int; 3], vec![sum.clone(), constant(1)]), "not defined"),
        (fault(&[Int; 3], vec![branch(Vec::new()), sum.clone()]), "not defined"),
        (fault(&[Int; 2], vec![constant(1), constant(1)]), "twice"),
        (fault(&[Int, Type::INTS, Int], vec![constant(1), sum]), "cannot take"),
        (fault(&[Int, F32], vec![constant(1)]), "cannot take"),
        (fault(&[Int; 2], vec![branch(vec![Value(1)])]), "yields"),
        (fault(&[Int; 2], vec![Statement::Return(None), constant(1)]), "return"),
    ] {
        assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    }
}

#[test]
fn only_accesses_inside_an_allocation_succeed() {
    let mut memory = Memory::default();
    let buffer = memory.allocate(8);
    let constant = memory.read_only(vec![1; 8]);
    memory.write(buffer + 6, &[3, 4]).unwrap();
    assert_eq!(memory.read(buffer + 7, 1), Ok(&[4][..]));
    assert!(memory.read(buffer + 7, 2).is_err() && memory.read(constant - 1, 1).is_err());
    assert!(memory.write(constant, &[0]).is_err());
    memory.release(buffer);
    assert!(memory.read(buffer, 1).is_err());
}
