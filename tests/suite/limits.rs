//! No small file can make the compiler take long or fill the memory, and large weights are no obstacle.

use crate::support::*;
use aotc_frontend::proto::tensor_proto::DataType;
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
};

/// aotc in `folder`, with 4 GB of address space and 30 seconds of CPU time.
pub fn capped(folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 4000000 && ulimit -t 30 && exec "$@""#, "sh"]).arg(aotc().get_program());
    // Each thread takes address space, so the cap would otherwise depend on the machine's cores.
    command.env("RAYON_NUM_THREADS", "2").current_dir(folder);
    command
}

/// A protobuf field that holds a message, a string or a packed list.
fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(tag, &content.to_vec(), &mut encoded);
    encoded
}

#[test]
fn a_file_that_would_swell_is_not_decoded() {
    let graph = 7;
    let node = 1;
    let attribute = 5;
    let input = 1;
    let in_node = |content: &[u8]| field(graph, &field(node, content));
    let cases = [
        (field(graph, &field(node, b"").repeat(20_000_000)), "the limit is 2048"),
        (in_node(&field(attribute, b"").repeat(5_000_000)), "the limit is 2048"),
        (in_node(&field(input, b"").repeat(40_000_000)), "the limit is 2048"),
        (field(graph, &field(node, &field(attribute, b"")).repeat(1_000_000)), "not enough memory"),
        (field(graph, &field(node, b"").repeat(4_000_000)), "must have outputs"),
    ];
    for (contents, cause) in cases {
        let folder = scratch();
        fs::write(folder.path().join("bad.onnx"), contents).unwrap();
        assert_says(&capped(folder.path()).arg("bad.onnx").fails(1), &["bad.onnx", cause]);
    }
}

#[test]
fn a_size_that_multiplies_out_is_refused() {
    // Both give x the size (n0 + 2) × … × (n29 + 2), which has 2^30 terms.
    let x = || Onnx::default().input("x", &(0..30).map(|axis| format!("n{axis},")).collect::<String>());
    let grown = x().integers("two", &[2]).node("shape", "Shape", "x").node("grown", "Add", "shape, two");
    let cases = [
        (x().integers("pads", &[1; 60]).node("y", "Pad", "x, pads"), "more than 16384 terms"),
        (grown.node("y", "Reshape", "x, grown"), "too long to simplify"),
    ];
    for (model, cause) in cases {
        let folder = scratch();
        assert_says(&capped(folder.path()).arg(model.outputs("y").save(folder.path())).fails(1), &["/y", cause]);
    }
}

#[test]
fn a_chain_of_slices_of_a_dynamic_axis_compiles() {
    let start = Onnx::default().input("x0", "n").integers("first", &[1]).integers("last", &[-1]);
    let chain = (0..40)
        .fold(start, |model, step| model.node(&format!("x{}", step + 1), "Slice", &format!("x{step}, first, last")));
    let folder = scratch();
    capped(folder.path()).arg(chain.outputs("x40").save(folder.path())).succeeds();
    let values = noise(&[83]);
    let sets = [&values[..], &values[..50]].map(|x| DataSet {
        inputs: vec![Tensor::floats(&[x.len() as i64], x)],
        outputs: vec![if x.len() > 80 { Tensor::floats(&[3], &x[40..43]) } else { Tensor::floats(&[0], &[]) }],
    });
    assert_eq!(run_model(&Library { folder }, HOST, 1, &sets), sets.map(|set| set.outputs));
}

#[test]
fn enormous_constants_are_left_to_run_time() {
    let tiled = || {
        let model = Onnx::default().input("x", "1, 500000").weight("seed", &[2, 2]).integers("repeats", &[250_000; 2]);
        model.integers("shape", &[500_000; 2]).node("tiled", "Tile", "seed, repeats")
    };
    let models = [
        tiled().node("y", "ConstantOfShape", "shape"),
        tiled().node("y", "MatMul", "x, tiled"),
        tiled().node("sines", "Sin", "tiled").node("y", "Add", "x, sines"),
        tiled().node("sum", "ReduceSum", "tiled").node("y", "Add", "x, sum"),
    ];
    for model in models {
        let folder = scratch();
        capped(folder.path()).arg(model.outputs("y").save(folder.path())).succeeds();
        assert!(fs::metadata(folder.path().join("libmodel.so")).unwrap().len() < 1 << 20);
    }
}

#[test]
fn an_enormous_constant_cannot_be_a_shape() {
    let model = Onnx::default().input("x", "1").integers("seed", &[1, 2, 1]).integers("repeats", &[1 << 30]);
    let model = model.node("shape", "Tile", "seed, repeats").node("y", "Expand", "x, shape").outputs("y");
    let folder = scratch();
    assert_says(&capped(folder.path()).arg(model.save(folder.path())).fails(1), &["/y", "small, fixed number"]);
}

/// Writes a model that picks elements from three tables of 1.5 GB each, and gives a call of it.
fn with_large_tables(folder: &Path) -> DataSet {
    const LENGTH: i64 = 375_000_000;
    let picks = [1, LENGTH / 2, LENGTH - 1];
    let mut model = Onnx::default().typed_input("picks", DataType::Int64, "3");
    let mut outputs = Vec::new();
    for (name, values) in [("a", [1f32, 2.0, 3.0]), ("b", [4.0, 5.0, 6.0]), ("c", [7.0, 8.0, 9.0])] {
        // The rest of the file is a hole, which takes no space.
        let file = File::create(folder.join(name)).unwrap();
        let values = values.map(f32::to_le_bytes);
        picks.iter().zip(values).for_each(|(&at, value)| file.write_all_at(&value, 4 * at as u64).unwrap());
        outputs.push(Tensor { dtype: DataType::Float.into(), shape: vec![3], data: values.concat() });
        let picked = format!("from_{name}");
        model = model.external(name, &[LENGTH]).node(&picked, "Gather", &format!("{name}, picks")).outputs(&picked);
    }
    model.save(folder);
    let data = picks.map(i64::to_le_bytes).concat();
    DataSet { inputs: vec![Tensor { dtype: DataType::Int64.into(), shape: vec![3], data }], outputs }
}

#[test]
#[ignore = "writes libraries of 4.5 GB; scripts/long.sh runs it"]
fn weights_may_exceed_four_gigabytes() {
    let folder = scratch();
    let sets = [with_large_tables(folder.path())];
    for platform in [X86_64, AARCH64] {
        let library = Library::compile(&folder.path().join("model.onnx"), &["--target", platform.0]);
        assert_eq!(run_model(&library, platform, 1, &sets)[0], sets[0].outputs);
    }
}

#[test]
fn weights_that_no_linker_could_place_are_refused() {
    let folder = scratch();
    with_large_tables(folder.path());
    for output in ["model.o", "libmodel.a"] {
        let message = aotc().current_dir(&folder).args(["model.onnx", "-o", output]).fails(1);
        assert_says(&message, &[output, "2 GB", "shared library"]);
        assert_eq!(listing(folder.path()), ["a", "b", "c", "model.onnx"]);
    }
}
