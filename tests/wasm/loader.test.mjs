// model.mjs, its declarations, and the memory behind it.

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { aotc, compile, execute, modelOf, onnx, scratch, source, tensor } from "./support.mjs";

const lookup = await onnx("lookup (float[n, 2] table, int64[m] rows) => (float[m, 2] y) { y = Gather(table, rows) }");
const { load, path, folder } = await compile(lookup);
const table = tensor(Float32Array.of(1, 2, 3, 4, 5, 6), [3, 2]);
const rows = tensor(BigInt64Array.of(2n, -3n));
const expected = { y: tensor(Float32Array.of(5, 6, 1, 2), [2, 2]) };

test("loads from a path, a URL, bytes, a response or a module", async () => {
  const bytes = readFileSync(path);
  const typed = new Response(bytes, { headers: { "Content-Type": "application/wasm" } });
  const [url, module] = [pathToFileURL(path), new WebAssembly.Module(bytes)];
  for (const from of [path, url, url.href, bytes, new Uint8Array(bytes).buffer, new Response(bytes), typed, module]) {
    assert.deepEqual((await load(from)).run({ table, rows }), expected);
  }
  await assert.rejects(load(new Response("", { status: 404 })), /status 404/);
  await assert.rejects(load(bytes.subarray(0, 100)), /cannot compile the model/);
});

test("bad input throws, and leaves the model usable", async () => {
  const model = await load(path);
  for (const [inputs, message] of [
    [undefined, /object of tensors/],
    [{ table }, /"rows" is missing/],
    [{ table, rows, row: rows }, /no input "row"/],
    [{ table: tensor([1, 2], [1, 2]), rows }, /must be a Float32Array/],
    [{ table: tensor(new Int32Array(6), [3, 2]), rows }, /"table" must be float32\[n, 2\]/],
    [{ table: tensor(table.data, [1.5, 2]), rows }, /array of integers/],
    [{ table: tensor(table.data, [6]), rows }, /must have rank 2/],
    [{ table: tensor(table.data, [2, 3]), rows }, /axis 1 of the input "table" must be 2/],
    [{ table: tensor(table.data, [-3, 2]), rows }, /must be between 0 and/],
    [{ table: tensor(table.data, [2 ** 32 + 3, 2]), rows }, /less than its shape needs/],
    [{ table: tensor(table.data, [4, 2]), rows }, /less than its shape needs/],
    [{ table, rows: tensor(rows.data, [1]) }, /"rows" is longer than its shape/],
    [{ table, rows: tensor(BigInt64Array.of(3n)) }, /an index is out of range for "table"/],
    [{ table, rows: tensor(BigInt64Array.of(2n ** 32n)) }, /an index is out of range for "table"/],
  ]) {
    assert.throws(() => model.run(inputs), { name: "Error", message });
    assert.deepEqual(model.run({ table, rows }), expected);
  }
});

test("the caller owns the outputs, and may pass a view or an empty tensor", async () => {
  const model = await load(path);
  const first = model.run({ table: tensor(Float32Array.of(9, ...table.data).subarray(1), [3, 2]), rows });
  model.run({ table, rows: tensor(new BigInt64Array(1 << 20)) });
  assert.deepEqual(first, expected);
  assert.deepEqual(model.run({ table, rows: tensor(new BigInt64Array()) }).y, tensor(new Float32Array(), [0, 2]));
});

test("memory grows as needed and is reused", async () => {
  const model = await load(path);
  const [before, most] = [model.memoryBytes, 1 << 19];
  for (let count = most / 64; count <= most; count += most / 64) {
    const { y } = model.run({ table, rows: tensor(new BigInt64Array(count).fill(1n)) });
    assert.deepEqual([...y.data.subarray(0, 2), ...y.data.subarray(2 * count - 2)], [3, 4, 3, 4]);
  }
  // Without reuse it would be 32 times the last call's tensors.
  assert.ok(model.memoryBytes - before > 16 * most && model.memoryBytes - before < 4 * 16 * most);
});

test("a run that needs more than 32-bit memory throws", async () => {
  const model = await modelOf("fill (float[1] x, int64[1] n) => (float[?] y) { y = Expand(x, n) }");
  const run = (count) => model.run({ x: tensor(Float32Array.of(7)), n: tensor(BigInt64Array.of(BigInt(count))) });
  for (const count of [2 ** 30 - 64, 2 ** 30 + 1, 2 ** 38]) assert.throws(() => run(count), /out of memory/);
  assert.deepEqual(run(3).y, tensor(Float32Array.of(7, 7, 7)));
});

test("each element type has its array", async () => {
  const model = await modelOf(`casts (float[3] x) => (bool[3] b, float16[3] h, int64[3] l, int4[3] q, int8[3] c) {
    b = Cast<to = 9>(x)  h = Cast<to = 10>(x)  l = Cast<to = 7>(x)  q = Cast<to = 22>(x)  c = Cast<to = 3>(x) }`);
  assert.deepEqual(model.run({ x: tensor(Float32Array.of(1, 0, -2)) }), {
    b: tensor(Uint8Array.of(1, 0, 1)),
    h: tensor(Uint16Array.of(0x3c00, 0, 0xc000)),
    l: tensor(BigInt64Array.of(1n, 0n, -2n)),
    q: tensor(Uint8Array.of(0x01, 0x0e), [3]),
    c: tensor(Int8Array.of(1, 0, -2)),
  });
});

test("the declarations accept the right tensors and no others", async () => {
  const program = join(folder, "use.mts");
  writeFileSync(
    program,
    `import { load } from "./model.mjs";
    const model = await load("model.wasm");
    const table = { data: new Float32Array(2), shape: [1, 2] };
    export const y: Float32Array = model.run({ table, rows: { data: new BigInt64Array(1), shape: [1] } }).y.data;
    // @ts-expect-error
    model.run({ table, rows: table });`,
  );
  const awkward = await compile(source("tests/models/edge/awkward_names/model.onnx"));
  const flags = ["--noEmit", "--strict", "--skipDefaultLibCheck", "--target", "es2022", "--module", "nodenext"];
  const files = [program, join(awkward.folder, "model.d.mts")];
  await execute(source("tests/wasm/node_modules/.bin/tsc"), [...flags, ...files]);
});

test("the prefix names the loader", async () => {
  const folder = scratch();
  await aotc(lookup, "--target", "wasm32", "--prefix", "lookup", "-o", join(folder, "a.wasm"));
  assert.deepEqual(readdirSync(folder).sort(), ["a.wasm", "lookup.d.mts", "lookup.mjs"]);
});

test("a model too large for 32-bit memory is refused", async () => {
  const model = await onnx("outer (float[40000, 1] a, float[40000] b) => (float[40000, 40000] y) { y = Mul(a, b) }");
  const folder = scratch();
  const refusal = { code: 1, stderr: /too large for wasm32/ };
  await assert.rejects(aotc(model, "--target", "wasm32", "-o", join(folder, "model.wasm")), refusal);
  assert.deepEqual(readdirSync(folder), []);
});

test("what only a native target has is bad usage", async () => {
  const [wasm, file] = [["--target", "wasm32"], (name) => join(scratch(), name)];
  for (const words of [
    [lookup, ...wasm, "--cpu", "armv8-a"],
    [lookup, ...wasm, "--emit", "asm"],
    [lookup, ...wasm, "-o", file("libmodel.so")],
    [lookup, "--target", "x86_64", "-o", file("model.wasm")],
    ["bench", source("tests/models/resnet/model.onnx"), ...wasm],
  ]) {
    await assert.rejects(aotc(...words), { code: 2, stderr: /wasm|native/ });
  }
});

test("gives the model's metadata", async () => {
  const { metadata } = await load(path);
  assert.equal(metadata.graph_name, "lookup");
  assert.deepEqual(metadata.properties, {});
});

test("each call draws new numbers, and a seed repeats them", async () => {
  const dice = await compile(await onnx("dice () => (float[8] y) { y = RandomUniform<shape = [8]>() }"));
  const [first, second] = [await dice.load(dice.path), await dice.load(dice.path)];
  const draws = (model) => [model.run({}), model.run({})];
  assert.notDeepEqual(draws(first), draws(second));
  first.seed(7);
  second.seed(7n);
  const seeded = draws(first);
  assert.deepEqual(draws(second), seeded);
  assert.notDeepEqual(seeded[0], seeded[1]);
  assert.throws(() => first.seed(0.5), /must be an integer/);
});

test("a function that a module lacks is an error once it is used", async () => {
  const model = await load(source("tests/released/wasm32/blur.wasm"));
  assert.throws(() => model.seed(1), /compile the model again/);
});

test("an input of strings takes an array of them", async () => {
  const model = await modelOf(`g (string[n] x) => (float[n] y) {
    y = ai.onnx.ml.LabelEncoder<keys_strings = ["emu", "cat"], values_floats = [7.0, -3.0], default_float = 0.5>(x) }`);
  assert.deepEqual(model.run({ x: tensor(["cat", "dog", "emu"]) }).y.data, Float32Array.of(-3, 0.5, 7));
  assert.throws(() => model.run({ x: tensor(["cat", 1]) }), /must be strings/);
});

test("outputs go to the arrays of out, and one that is too small changes no state", async () => {
  const graph = `g (float[n] x, float[1] sum_in) => (float[n] y, float[n] z, float[1] sum_out) {
    total = ReduceSum(x) sum_out = Add(sum_in, total) y = Neg(x) z = Add(x, sum_in) }`;
  const { load, path } = await compile(await onnx(graph), "--state", "sum_in=sum_out");
  const model = await load(path);
  const inputs = { x: tensor(Float32Array.of(1, -2, 4)) };
  const whole = new Float32Array(6).fill(9);
  assert.throws(() => model.run(inputs, { out: { z: whole.subarray(4) } }), /capacity of the output "z"/);
  const { y, z } = model.run(inputs, { out: { z: whole.subarray(1) } });
  assert.deepEqual([y, z], [tensor(Float32Array.of(-1, 2, -4)), inputs.x]);
  assert.deepEqual(whole, Float32Array.of(9, 1, -2, 4, 9, 9));
  assert.equal(z.data.buffer, whole.buffer);
  assert.throws(() => model.run(inputs, { out: { w: whole } }), /no output "w"/);
  for (const y of [new Int32Array(3), new Float32Array(0), [0, 0, 0]]) {
    assert.throws(() => model.run(inputs, { out: { y } }), /must be a Float32Array that is not empty/);
  }
});
