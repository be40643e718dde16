// The arithmetic in which WebAssembly and JavaScript differ from C.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { compile, execute, onnx, tensor } from "./support.mjs";

const { load, path } = await compile(
  await onnx(`math (double[n] a, double[n] b) => (double[n] erf, double[n] fmod, double[n] pow) {
    erf = Erf(a)  fmod = Mod<fmod = 1>(a, b)  pow = Pow(a, b) }`),
);
const model = await load(path);

function run(pairs) {
  const [a, b] = [0, 1].map((side) => tensor(Float64Array.from(pairs, (pair) => pair[side])));
  return Object.fromEntries(Object.entries(model.run({ a, b })).map(([name, { data }]) => [name, [...data]]));
}

const sizes = [0, 5e-324, 3e-310, 0.1, 1, 2.5, 7, 1e17, Number.MAX_VALUE, Infinity, NaN];
const numbers = sizes.flatMap((size) => [size, -size]);
const pairs = numbers.flatMap((a) => numbers.map((b) => [a, b]));

test("a module imports only from Math", () => {
  const imports = WebAssembly.Module.imports(new WebAssembly.Module(readFileSync(path)));
  assert.deepEqual(imports.map(({ module, name }) => `${module}.${name}`).sort(), ["Math.exp", "Math.pow"]);
});

test("fmod is exact", () => {
  assert.deepEqual(run(pairs).fmod, pairs.map(([a, b]) => a % b));
});

test("pow is C's", () => {
  const { pow } = run([[1, NaN], [1, Infinity], [-1, -Infinity], [-1, NaN], [NaN, 0], [-1, 3], [-2, 0.5], [2, 10]]);
  assert.deepEqual(pow, [1, 1, 1, NaN, 1, -1, NaN, 1024]);
});

test("erf is within a few units in the last place of C's", async () => {
  const points = [1e-300, 1e-9, 30, 1e200, ...Array.from({ length: 650 }, (_, at) => (at - 325) / 50)];
  const script = "import json, math, sys; print([math.erf(x) for x in json.loads(sys.argv[1])])";
  const expected = JSON.parse((await execute("python3", ["-c", script, JSON.stringify(points)])).stdout);
  run(points.map((x) => [x, 0])).erf.forEach((actual, at) => {
    assert.ok(Math.abs(actual - expected[at]) <= 1e-15 * Math.abs(expected[at]), `erf(${points[at]}) is ${actual}`);
  });
  assert.deepEqual(run([[Infinity, 0], [-Infinity, 0], [NaN, 0], [-0, 0]]).erf, [1, -1, NaN, -0]);
});

test("min and max pass on a NaN from either side", async () => {
  const { load, path } = await compile(
    await onnx(`extremes (float[n] a, float[n] b) => (float[n] low, float[n] high, float[n] relu) {
      low = Min(a, b)  high = Max(a, b)  relu = Relu(a) }`),
  );
  const [a, b] = [Float32Array.of(NaN, 1, -2, 3, NaN), Float32Array.of(1, NaN, 5, -Infinity, NaN)].map((x) => tensor(x));
  const { low, high, relu } = (await load(path)).run({ a, b });
  assert.deepEqual([...low.data], [NaN, NaN, -2, -Infinity, NaN]);
  assert.deepEqual([...high.data], [NaN, NaN, 5, 3, NaN]);
  assert.deepEqual([...relu.data], [NaN, 1, 0, 3, NaN]);
});
