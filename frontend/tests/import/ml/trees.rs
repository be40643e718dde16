//! Forests.

use super::*;

/// A node of the older operators. Its children are counted from its tree's root.
#[derive(Clone)]
enum Listed {
    Fork { mode: &'static str, feature: i64, value: f64, passes_missing: bool, children: [i64; 2] },
    Leaf(Vec<(i64, f32)>),
}

fn fork(mode: &'static str, value: f64, children: [i64; 2]) -> Listed {
    Listed::Fork { mode, feature: 0, value, passes_missing: false, children }
}

/// A tree that gives the first votes up to 0, and the second above it.
fn stump(low: &[(i64, f32)], high: &[(i64, f32)]) -> Vec<Listed> {
    vec![fork("BRANCH_LEQ", 0.0, [1, 2]), Listed::Leaf(low.into()), Listed::Leaf(high.into())]
}

fn attributes(role: &str, trees: &[Vec<Listed>]) -> Vec<AttributeProto> {
    let mut nodes = Vec::new();
    let mut modes = Vec::new();
    let mut values = Vec::new();
    let mut votes = Vec::new();
    let mut weights = Vec::new();
    for (tree, listed) in (0..).zip(trees) {
        for (number, node) in (0..).zip(listed) {
            match *node {
                Listed::Fork { mode, feature, value, passes_missing, children } => {
                    nodes.push([tree, number, feature, passes_missing.into(), children[0], children[1]]);
                    modes.push(mode);
                    values.push(value);
                }
                Listed::Leaf(ref own) => {
                    nodes.push([tree, number, 0, 0, 0, 0]);
                    modes.push("LEAF");
                    values.push(0.0);
                    votes.extend(own.iter().map(|&(target, _)| [tree, number, target]));
                    weights.extend(own.iter().map(|&(_, weight)| weight));
                }
            }
        }
    }
    let mut attributes = vec![
        texts("nodes_modes", &modes.join(",")),
        tensor_attribute(doubles("nodes_values_as_tensor", &[values.len() as i64], &values)),
        float_list(&format!("{role}_weights"), &weights),
    ];
    let node_lists = names("treeids, nodeids, featureids, missing_value_tracks_true, truenodeids, falsenodeids");
    for (field, name) in node_lists.iter().enumerate() {
        attributes.push(ints(&format!("nodes_{name}"), &Vec::from_iter(nodes.iter().map(|node| node[field]))));
    }
    for (field, name) in names("treeids, nodeids, ids").iter().enumerate() {
        attributes.push(ints(&format!("{role}_{name}"), &Vec::from_iter(votes.iter().map(|vote| vote[field]))));
    }
    attributes
}

fn regressor(trees: &[Vec<Listed>], targets: i64, more: &[AttributeProto]) -> NodeProto {
    ml("TreeEnsembleRegressor", "y", &[&attributes("target", trees), &[int("n_targets", targets)][..], more].concat())
}

fn classifier(trees: &[Vec<Listed>], classes: &[i64], more: &[AttributeProto]) -> Pipeline {
    let attributes = [&attributes("class", trees), &[ints("classlabels_int64s", classes)][..], more].concat();
    Pipeline::of(DType::F32, 1, ml("TreeEnsembleClassifier", "label, scores", &attributes))
}

/// The walk that the spec describes.
fn reached<'t>(tree: &'t [Listed], sample: &[f64]) -> &'t [(i64, f32)] {
    let mut at = 0;
    loop {
        match tree[at] {
            Listed::Leaf(ref votes) => return votes,
            Listed::Fork { mode, feature, value, passes_missing, children } => {
                let x = sample[feature as usize];
                let passes = match mode {
                    "BRANCH_LEQ" => x <= value,
                    "BRANCH_LT" => x < value,
                    "BRANCH_GTE" => x >= value,
                    "BRANCH_GT" => x > value,
                    "BRANCH_EQ" => x == value,
                    _ => x != value,
                };
                at = children[usize::from(!(passes || passes_missing && x.is_nan()))] as usize;
            }
        }
    }
}

#[test]
fn random_forests_agree_with_a_plain_walk() {
    const MODES: [&str; 7] =
        ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_EQ", "BRANCH_NEQ"];
    // 0.1 is not a `float32`, and lies below the nearest one.
    const VALUES: [f64; 10] = [NAN, f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-45, 0.1, 0.1_f32 as f64, 2.0, f64::INFINITY];
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let dtype = [DType::F32, DType::F64][round % 2];
        let is_boosted = round % 3 == 0;
        let mut tree = |number: i64| -> Vec<Listed> {
            let forks = random.i64(0..14);
            // Children are any later nodes, so forks share them, and chains of tests for equality arise.
            let node = |at: i64| match at < forks {
                true => Listed::Fork {
                    mode: MODES[random.usize(..MODES.len())],
                    feature: random.i64(0..2),
                    value: VALUES[random.usize(..VALUES.len())],
                    passes_missing: random.bool(),
                    children: [random.i64(forks.min(at + 3)..forks + 3), at + 1],
                },
                false if is_boosted => Listed::Leaf(vec![(number % 3, random.i8(..).into())]),
                false => {
                    Listed::Leaf((0..random.i64(0..4)).map(|_| (random.i64(0..3), random.i8(..).into())).collect())
                }
            };
            (0..forks + 3).map(node).collect()
        };
        let trees: Vec<Vec<Listed>> = (0..1 + round as i64 % 11).map(&mut tree).collect();
        let rounded = VALUES.map(|value| scalar::to_f64(dtype, scalar::from_f64(dtype, value)));
        let samples: Vec<[f64; 2]> = rounded.iter().flat_map(|&first| rounded.map(|second| [first, second])).collect();
        let mut expected = vec![[0.0; 3]; samples.len()];
        for (sums, sample) in expected.iter_mut().zip(&samples) {
            for &(target, weight) in trees.iter().flat_map(|tree| reached(tree, sample)) {
                sums[target as usize] += f64::from(weight);
            }
        }
        Pipeline::of(dtype, 2, regressor(&trees, 3, &[])).gives(samples.as_flattened(), &[expected.as_flattened()]);
    }
}

#[test]
fn a_chain_of_equalities_is_a_set() {
    let members = [7.0, -2.0, 3.0, 4.0, 9.0];
    let mut tree: Vec<Listed> = (1..).zip(members).map(|(next, member)| fork("BRANCH_EQ", member, [6, next])).collect();
    tree.extend([Listed::Leaf(vec![(0, -1.0)]), Listed::Leaf(vec![(0, 1.0)])]);
    let x: Vec<f64> = (-3..11).map(f64::from).collect();
    let expected: Vec<f64> = x.iter().map(|x| if members.contains(x) { 1.0 } else { -1.0 }).collect();
    Pipeline::of(DType::I64, 1, regressor(&[tree], 1, &[])).gives(&x, &[&expected]);
}

#[test]
fn a_target_without_votes_is_zero_under_every_aggregate() {
    let trees = [stump(&[(0, -2.0), (1, 3.0)], &[(0, 4.0)]), stump(&[(0, -6.0)], &[(0, 8.0)])];
    for (aggregate, expected) in [
        ("SUM", [-7.0, 3.0, 13.0, 0.0]),
        ("AVERAGE", [-3.0, 1.5, 7.0, 0.0]),
        ("MIN", [-5.0, 3.0, 5.0, 0.0]),
        ("MAX", [-1.0, 3.0, 9.0, 0.0]),
    ] {
        let more = [text("aggregate_function", aggregate), float_list("base_values", &[1.0, 0.0])];
        Pipeline::of(DType::F32, 1, regressor(&trees, 2, &more)).gives(&[-1.0, 1.0], &[&expected]);
    }
}

#[test]
fn a_class_without_votes_cannot_win() {
    let trees = [stump(&[(1, -2.0), (2, -1.0)], &[(0, 3.0), (2, 3.0)])];
    classifier(&trees, &[5, 6, 7], &[]).gives(&[-1.0, 1.0], &[&[7.0, 5.0], &[0.0, -2.0, -1.0, 3.0, 0.0, 3.0]]);
}

/// The scores are ONNX Runtime's.
#[test]
fn two_classes_in_each_of_their_spellings() {
    let logistic = [text("post_transform", "LOGISTIC")];
    let one_base = [float_list("base_values", &[0.01])];
    let two_bases = [float_list("base_values", &[0.01, 0.05])];
    let probabilities = stump(&[(0, 0.2)], &[(0, 0.7)]);
    let margins = stump(&[(0, -0.2)], &[(0, 0.3)]);
    let second = stump(&[(1, 0.2)], &[(1, 0.7)]);
    let both = stump(&[(0, -0.8), (1, -0.2)], &[(0, 0.4), (1, 0.3)]);
    let cases: [(&Vec<Listed>, &[AttributeProto], [f64; 4]); 9] = [
        (&probabilities, &[], [0.8, 0.2, 0.3, 0.7]),
        (&probabilities, &logistic, [0.45017, 0.54983, 0.33181, 0.66819]),
        (&probabilities, &two_bases, [0.21, 0.0, 0.71, 0.0]),
        (&margins, &one_base, [0.19, -0.19, -0.31, 0.31]),
        (&margins, &logistic, [0.54983, 0.45017, 0.42556, 0.57444]),
        (&second, &one_base, [0.0, 0.2, 0.0, 0.7]),
        (&both, &[], [-0.8, -0.2, 0.4, 0.3]),
        (&both, &one_base, [-0.79, -0.2, 0.41, 0.3]),
        (&both, &two_bases, [0.75, -0.75, -0.45, 0.45]),
    ];
    for (tree, more, scores) in cases {
        classifier(std::slice::from_ref(tree), &[5, 7], more).gives(&[-1.0, 1.0], &[&[5.0, 7.0], &scores]);
    }
}

#[test]
fn the_newer_form_has_sets_and_trees_of_one_leaf() {
    let attributes = [
        int("n_targets", 2),
        ints("tree_roots", &[0, 2]),
        tensor_attribute(raw("nodes_modes", DataType::Uint8, &[3], vec![6, 6, 0])),
        tensor_attribute(floats("nodes_splits", &[3], &[0.0; 3])),
        tensor_attribute(floats("membership_values", &[5], &[3.0, -1.0, f32::NAN, 2.0, f32::NAN])),
        ints("nodes_featureids", &[0, 0, 0]),
        ints("nodes_missing_value_tracks_true", &[0, 1, 0]),
        ints("nodes_truenodeids", &[0, 1, 3]),
        ints("nodes_trueleafs", &[1, 1, 1]),
        ints("nodes_falsenodeids", &[1, 2, 3]),
        ints("nodes_falseleafs", &[0, 1, 1]),
        ints("leaf_targetids", &[0, 1, 0, 1]),
        tensor_attribute(floats("leaf_weights", &[4], &[1.0, -2.0, 4.0, 0.5])),
    ];
    let ensemble = Pipeline::of(DType::F32, 1, ml("TreeEnsemble", "y", &attributes));
    ensemble.gives(&[-1.0, 2.0, NAN, 0.0], &[&[1.0, 0.5, 0.0, -1.5, 0.0, -1.5, 4.0, 0.5]]);
}

#[test]
fn a_broken_forest_is_refused() {
    let leaf = || Listed::Leaf(vec![(0, 1.0)]);
    let wide = Listed::Fork { mode: "BRANCH_LT", feature: 4, value: 0.0, passes_missing: false, children: [1, 1] };
    for (tree, cause) in [
        (vec![fork("BRANCH_LT", 0.0, [1, 5]), leaf()], "tree 0 has no node 5"),
        (vec![fork("BRANCH_LT", 0.0, [1, 0]), leaf()], "has a cycle"),
        (vec![fork("BRANCH_EQ", 0.0, [1, 0]), leaf()], "has a cycle"),
        (vec![fork("BRANCH_NEAR", 0.0, [1, 1]), leaf()], "no node mode \"BRANCH_NEAR\""),
        (vec![Listed::Leaf(vec![(1, 1.0)])], "target_ids holds 1"),
        (vec![wide, leaf()], "at least 5 features"),
    ] {
        assert_refused(&Pipeline::of(DType::F32, 1, regressor(&[tree], 1, &[])).proto, cause);
    }
}
