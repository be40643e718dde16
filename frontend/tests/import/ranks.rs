//! Ranks that sizes decide.

use crate::{runs::*, support::*};
use aotc_frontend::proto::{GraphProto, NodeProto, tensor_proto::DataType};
use aotc_ir::graph::{Graph, Step};

/// `s` is `x` without its axes of size 1.
fn after_squeeze(shape: &str, readers: Vec<NodeProto>) -> Graph {
    let constants = vec![floats("w", &[2, 2], &[1.0, 2.0, -3.0, 5.0]), integers("rows", &[-1, 2])];
    graph_of(vec![float_input("x", shape)], [vec![node("Squeeze", "x", "s", &[])], readers].concat(), constants)
}

fn branch(name: &str, nodes: Vec<NodeProto>, output: &str) -> aotc_frontend::proto::AttributeProto {
    subgraph(name, GraphProto { output: vec![untyped(output)], ..graph(nodes, Vec::new()) })
}

/// What PyTorch writes for `s = x.squeeze(1)`.
fn after_pytorch_squeeze(shape: &str, reader: NodeProto) -> Graph {
    let then = branch("then_branch", vec![node("Squeeze", "x, one", "dropped", &[])], "dropped");
    let otherwise = branch("else_branch", vec![node("Identity", "x", "kept", &[])], "kept");
    let nodes = vec![
        node("Shape", "x", "shape", &[]),
        node("Gather", "shape, one", "size", &[]),
        node("Equal", "size, one", "is_one", &[]),
        node("If", "is_one", "s", &[then, otherwise]),
        reader,
    ];
    graph_of(vec![float_input("x", shape)], nodes, vec![floats("w", &[2, 2], &[1.0, 2.0, -3.0, 5.0])])
}

fn has_branch(graph: &Graph) -> bool {
    graph.steps.iter().any(|step| matches!(step, Step::If(..)))
}

#[test]
fn an_output_has_the_rank_that_its_sizes_give() {
    let graph = after_squeeze("a, 1, b, c", vec![node("Identity", "s", "y", &[])]);
    let cases: [(&[i64], &[i64]); 5] = [
        (&[2, 1, 3, 4], &[2, 3, 4]),
        (&[1, 1, 3, 4], &[3, 4]),
        (&[2, 1, 1, 4], &[2, 4]),
        (&[1, 1, 0, 1], &[0]),
        (&[1, 1, 1, 1], &[]),
    ];
    for (given, squeezed) in cases {
        assert_eq!(run(&graph, &[alternating(given)]), Ok(alternating(squeezed)));
    }
}

#[test]
fn cases_that_compute_the_same_elements_share_their_steps() {
    let graph = after_squeeze("n, 2", vec![node("MatMul", "s, w", "m", &[]), node("Relu", "m", "y", &[])]);
    assert!(!has_branch(&graph), "{graph}");
    assert_eq!(run(&graph, &[alternating(&[1, 2])]), Ok(array(&[2], &[7.0, 0.0])));
    assert_eq!(run(&graph, &[alternating(&[2, 2])]), Ok(array(&[2, 2], &[7.0, 0.0, 15.0, 0.0])));
}

#[test]
fn a_reader_that_counts_axes_from_the_front_gets_a_branch() {
    let graph = after_squeeze("n, 2", vec![node("ReduceSum", "s, zero", "y", &[int("keepdims", 0)])]);
    assert_eq!(run(&graph, &[alternating(&[1, 2])]), Ok(array(&[], &[-1.0])));
    assert_eq!(run(&graph, &[alternating(&[3, 2])]), Ok(array(&[2], &[9.0, -12.0])));
}

#[test]
fn cases_end_where_the_ranks_agree() {
    let graph = after_squeeze("n, 2", vec![node("Reshape", "s, rows", "r", &[]), node("CumSum", "r, zero", "y", &[])]);
    assert!(!has_branch(&graph) && graph.outputs[0].shape == graph.inputs[0].shape, "{graph}");
    assert_eq!(run(&graph, &[alternating(&[1, 2])]), Ok(array(&[1, 2], &[1.0, -2.0])));
}

#[test]
fn cases_of_one_rank_keep_their_own_shapes() {
    let nodes = vec![
        node("Shape", "s", "shape", &[int("end", 1)]),
        node("Concat", "shape, last", "target", &[int("axis", 0)]),
        node("Reshape", "s, target", "matrix", &[]),
        node("Abs", "matrix", "y", &[]),
    ];
    let graph = after_squeeze("a, b, 2", nodes);
    for (given, shape) in [([1, 1, 2], [2, 1]), ([1, 3, 2], [3, 2]), ([3, 1, 2], [3, 2]), ([2, 3, 2], [2, 6])] {
        assert_eq!(run(&graph, &[alternating(&given)]).map(|y| y.shape), Ok(shape.to_vec()));
    }
}

#[test]
fn a_squeezed_tensor_broadcasts_from_the_right() {
    let graph = after_squeeze("a, b, 2", vec![node("Add", "x, s", "y", &[])]);
    assert_eq!(run(&graph, &[alternating(&[1, 2, 2])]), Ok(array(&[1, 2, 2], &[2.0, -4.0, 6.0, -8.0])));
    let crossed = [2.0, -4.0, 4.0, -6.0, 4.0, -6.0, 6.0, -8.0];
    assert_eq!(run(&graph, &[alternating(&[2, 1, 2])]), Ok(array(&[2, 2, 2], &crossed)));
}

#[test]
fn a_case_that_a_reader_cannot_take_fails_when_it_occurs() {
    let graph = after_squeeze("n, 2", vec![node("Transpose", "s", "y", &[ints("perm", &[1, 0])])]);
    assert_eq!(run(&graph, &[alternating(&[2, 2])]), Ok(array(&[2, 2], &[1.0, 3.0, -2.0, -4.0])));
    assert_fails(&graph, &[alternating(&[1, 2])], "the rank that these sizes give");
}

#[test]
fn the_number_of_cases_is_bounded() {
    let graph = after_squeeze("a, b, c, d, e, f, g, h, i, j", vec![node("Identity", "s", "y", &[])]);
    assert_eq!(run(&graph, &[alternating(&[1, 2, 1, 1, 2, 2, 2, 2, 2, 2])]), Ok(alternating(&[2; 7])));
    assert_fails(&graph, &[alternating(&[2, 2, 2, 2, 1, 2, 2, 2, 2, 2])], "axis 4");
}

#[test]
fn pytorchs_squeeze_of_one_axis_takes_either_branch() {
    let graph = after_pytorch_squeeze("1, n, 2", node("MatMul", "s, w", "y", &[]));
    assert!(!has_branch(&graph), "{graph}");
    assert_eq!(run(&graph, &[alternating(&[1, 1, 2])]), Ok(array(&[1, 2], &[7.0, -8.0])));
    assert_eq!(run(&graph, &[alternating(&[1, 2, 2])]), Ok(array(&[1, 2, 2], &[7.0, -8.0, 15.0, -14.0])));

    let graph = after_pytorch_squeeze("1, n", node("Transpose", "s", "y", &[ints("perm", &[1, 0])]));
    assert_eq!(run(&graph, &[alternating(&[1, 3])]), Ok(alternating(&[3, 1])));
}

#[test]
fn cases_leave_a_branch_that_data_chooses() {
    let then = branch("then_branch", vec![node("Squeeze", "x", "s", &[])], "s");
    let otherwise = branch("else_branch", vec![node("Squeeze", "x", "t", &[]), node("Neg", "t", "u", &[])], "u");
    let inputs = vec![float_input("x", "n, 2"), input("c", DataType::Bool, &[])];
    let graph = graph_of(inputs, vec![node("If", "c", "y", &[then, otherwise])], Vec::new());
    assert_eq!(run(&graph, &[alternating(&[1, 2]), flag(false)]), Ok(array(&[2], &[-1.0, 2.0])));
    assert_eq!(run(&graph, &[alternating(&[3, 2]), flag(true)]), Ok(alternating(&[3, 2])));
}

#[test]
fn an_empty_attribute_squeezes_every_axis_of_size_one() {
    let nodes = vec![node("Squeeze", "x", "y", &[ints("axes", &[])])];
    let model = model_at(11, GraphProto { input: vec![float_input("x", "1, 3, 1, 2")], ..graph(nodes, Vec::new()) });
    assert_eq!(run(&imported(&model), &[alternating(&[1, 3, 1, 2])]), Ok(alternating(&[3, 2])));
}

#[test]
fn the_highest_of_two_opsets_binds() {
    // Before opset 13, Softmax takes all axes from `axis` on as one.
    let nodes = vec![node("Softmax", "x", "y", &[int("axis", 0)])];
    let mut model = model(graph(nodes, vec![floats("x", &[2, 4], &[3.0; 8])]));
    for versions in [[11, 13], [13, 11]] {
        model.opset_import = versions.into_iter().flat_map(opset).collect();
        assert_eq!(run(&imported(&model), &[]), Ok(array(&[2, 4], &[0.5; 8])));
    }
}
