//! What the hot loops disassemble to.

use crate::support::*;
use aotc_frontend::proto::tensor_proto::DataType;

struct Instruction<'a> {
    address: u64,
    text: &'a str,
}

impl Instruction<'_> {
    /// objdump prints a branch as `b.ne 1f40 <function+0x40>`.
    fn target(&self) -> Option<u64> {
        let (operands, _) = self.text.split_once(" <")?;
        let is_branch = ["b\t", "b.", "cb", "tb"].iter().any(|start| self.text.starts_with(start));
        u64::from_str_radix(operands.split_whitespace().last()?, 16).ok().filter(|_| is_branch)
    }
}

fn multiply_adds<'a>(body: &[&'a str]) -> Vec<&'a str> {
    body.iter().copied().filter(|text| text.starts_with("fmla")).collect()
}

fn by_lane(body: &[&str]) -> usize {
    multiply_adds(body).iter().filter(|text| text.contains(".s[")).count()
}

/// Of the loops that contain no other, the one with the most multiply-adds by lane. Winograd's
/// transforms have many of the other kind, but run far less often.
fn hot_loop(disassembly: &str) -> Vec<&str> {
    let parse = |line| {
        let (address, text) = str::split_once(line, ":\t")?;
        Some(Instruction { address: u64::from_str_radix(address.trim(), 16).ok()?, text })
    };
    let code: Vec<Instruction> = disassembly.lines().filter_map(parse).collect();
    let loops: Vec<(u64, u64)> = code
        .iter()
        .filter_map(|last| Some((last.target()?, last.address)))
        .filter(|(start, end)| start < end)
        .collect();
    let is_innermost = |outer: &&(u64, u64)| !loops.iter().any(|inner| outer.0 <= inner.0 && inner.1 < outer.1);
    let body = |&(start, end): &(u64, u64)| -> Vec<&str> {
        code.iter().filter(|line| (start..=end).contains(&line.address)).map(|line| line.text).collect()
    };
    loops.iter().filter(is_innermost).map(body).max_by_key(|body| by_lane(body)).expect("there is a loop")
}

#[test]
fn the_aarch64_convolution_multiplies_by_lane_and_spills_nothing() {
    // (input, kernel size, stride): pointwise, direct, and one that Winograd's algorithm may take.
    for (shape, size, stride) in [("1, 64, 28, 28", 1, 1), ("batch, 64, height, width", 3, 2), ("1, 64, 28, 28", 3, 1)]
    {
        let mut model = Onnx::default().input("t0", shape).weight("w", &[64, 64, size, size]).weight("b", &[64]);
        // The second layer reads channels last, as all but the first of a network do.
        for layer in 0..2 {
            model = model
                .node(&format!("sum{layer}"), "Conv", &format!("t{layer}, w, b"))
                .ints("pads", &[size / 2; 4])
                .ints("strides", &[stride; 2])
                .node(&format!("t{}", layer + 1), "Relu", &format!("sum{layer}"));
        }
        let library = model.outputs("t2").compile(&["--target", "aarch64"]);
        let disassembly = AARCH64.tool("objdump").args(["-d", "--no-show-raw-insn"]).arg(library.path()).succeeds();
        let body = hot_loop(&disassembly);
        let products = multiply_adds(&body);
        let listing = format!("{size}×{size} on {shape}:\n{}", body.join("\n"));
        assert!(products.len() >= 64 && 2 * products.len() > body.len(), "too few multiply-adds in {listing}");
        assert!(by_lane(&body) == products.len(), "a multiply-add is not by lane in {listing}");
        let mut words = body.iter().flat_map(|text| text.split(|letter: char| !letter.is_ascii_alphanumeric()));
        assert!(!words.any(|word| word == "sp" || word == "x29"), "the stack is used in {listing}");
    }
}

#[test]
fn products_of_bytes_use_the_dot_instruction_of_their_level() {
    let levels = [
        (AARCH64, "armv8.2-a+dotprod", "sdot", true),
        (AARCH64, "armv8-a", "sdot", false),
        (AARCH64, "armv8.2-a+i8mm", "smmla", true),
        (AARCH64, "armv8.2-a+fp16", "smmla", false),
        (X86_64, "x86-64-v4+vnni", "vpdpbusd", true),
        (X86_64, "x86-64-v4", "vpdpbusd", false),
    ];
    let model = Onnx::default()
        .typed_input("a", DataType::Uint8, "32, 64")
        .typed_input("b", DataType::Int8, "64, 48")
        .node("y", "MatMulInteger", "a, b")
        .outputs("y");
    for (platform, cpu, instruction, has_it) in levels {
        let library = model.compile(&["--cpu", cpu]);
        let disassembly = platform.tool("objdump").arg("-d").arg(library.path()).succeeds();
        assert_eq!(disassembly.contains(instruction), has_it, "{instruction} on {cpu}");
    }
}

#[test]
fn a_padded_depthwise_layer_of_bytes_loads_none_alone() {
    let model = Onnx::default()
        .typed_input("x", DataType::Int8, "1, 32, 7, 7")
        .weight("noise", &[32, 1, 3, 3])
        .floats("scale", &[], &[0.01])
        .node("codes", "QuantizeLinear", "noise, scale")
        .node("w", "Cast", "codes")
        .int("to", DataType::Int8 as i64)
        .node("y", "ConvInteger", "x, w")
        .int("group", 32)
        .ints("pads", &[1; 4])
        .outputs("y");
    let library = model.compile(&["--cpu", "armv8.2-a+dotprod"]);
    let disassembly = AARCH64.tool("objdump").arg("-d").arg(library.path()).succeeds();
    assert!(disassembly.contains("sdot") && !disassembly.contains("ldrsb"));
}

#[test]
fn only_reduced_precision_multiplies_halves() {
    let levels = [
        (AARCH64, "armv8.2-a+fp16", ["faddp", "fcvtn"]),
        (AARCH64, "armv8.2-a+bf16", ["bfmmla", "bfcvtn"]),
        (AARCH64, "armv8-a", ["fcvtl", "fmla"]),
        (X86_64, "x86-64-v3", ["vpmaddwd", "vpaddd"]),
        (X86_64, "x86-64-v3+vnni", ["vpdpwssd", "vcvtdq2ps"]),
        (X86_64, "x86-64-v4+bf16", ["vdpbf16ps", "vcvtneps2bf16"]),
    ];
    let model = Onnx::default().input("x", "12, 96").weight("w", &[96, 48]).node("y", "MatMul", "x, w").outputs("y");
    for (platform, cpu, instructions) in levels {
        for precision in ["full", "reduced"] {
            let library = model.compile(&["--cpu", cpu, "--precision", precision]);
            let disassembly = platform.tool("objdump").arg("-d").arg(library.path()).succeeds();
            let has_all = instructions.iter().all(|instruction| disassembly.contains(instruction));
            assert_eq!(has_all, precision == "reduced", "{instructions:?} on {cpu}");
        }
    }
}
