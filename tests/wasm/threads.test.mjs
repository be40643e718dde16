// --cpu simd128+threads under Node.

import assert from "node:assert/strict";
import { test } from "node:test";
import { compile, execute, onnx, source, tensor } from "./support.mjs";

const noise = (shape) => {
  const length = shape.reduce((count, extent) => count * extent);
  return tensor(Float32Array.from({ length }, (_, at) => Math.sin(at * at)), shape);
};
const bits = (outputs) => Object.values(outputs).map(({ data, shape }) => [Buffer.from(data.buffer), shape]);

// Transposes and libm go lane by lane through a function's frame, which each thread must have to itself.
const lanes = await onnx(`lanes (float[n, 256] x, int64[m] rows) => (float[256, n] y, float[m, 256] z) {
  t = Tan(x)  y = Transpose(t)  z = Gather(x, rows) }`);
const threaded = await compile(lanes, "--cpu", "simd128+threads");
const inputsOf = (count) => ({ x: noise([count, 256]), rows: tensor(BigInt64Array.of(0n, -1n)) });

for (const [name, shapes] of [
  ["resnet", [[1, 3, 64, 64], [3, 3, 64, 64]]],
  ["scunet_dynamic", [[1, 3, 64, 64]]],
]) {
  test(`${name} gives the same bits on any count of threads`, async () => {
    const file = source(`tests/models/${name}/model.onnx`);
    const [alone, shared] = await Promise.all([compile(file), compile(file, "--cpu", "simd128+threads")]);
    const reference = await alone.load(alone.path);
    for (const threads of [1, 2, 3]) {
      const model = await shared.load(shared.path, { threads });
      assert.equal(model.threads, threads);
      for (const shape of shapes) {
        const inputs = { [model.inputs[0].name]: noise(shape) };
        assert.deepEqual(bits(model.run(inputs)), bits(reference.run(inputs)));
      }
      model.close();
    }
  });
}

test("workers see the memory grow, and outlast a failed run", async () => {
  const reference = await threaded.load(threaded.path, { threads: 1 });
  const model = await threaded.load(threaded.path, { threads: 3 });
  for (const count of [1, 700, 2100, 4200, 700]) {
    const inputs = inputsOf(count);
    assert.throws(() => model.run({ ...inputs, rows: tensor(BigInt64Array.of(9999n)) }), /out of range/);
    const outputs = model.run(inputs);
    assert.ok(outputs.y.data.buffer instanceof ArrayBuffer, "outputs can be transferred");
    assert.deepEqual(bits(outputs), bits(reference.run(inputs)));
  }
  model.close();
  assert.throws(() => model.run(inputsOf(1)), /closed/);
});

test("an open model does not keep Node from exiting", async () => {
  const script = `import { load } from "./model.mjs"; console.log((await load("model.wasm", { threads: 2 })).threads);`;
  const { stdout } = await execute("node", ["--input-type=module", "-e", script], { cwd: threaded.folder });
  assert.equal(stdout, "2\n");
});

test("a module without threads says so, and a count must be one", async (context) => {
  const warn = context.mock.method(console, "warn", () => {});
  const { load, path } = await compile(lanes);
  assert.equal((await load(path)).whyFewerThreads, undefined);
  assert.equal((await load(path, { threads: 2 })).threads, 1);
  assert.match(warn.mock.calls[0].arguments[0], /--cpu simd128\+threads/);
  for (const threads of [-1, 1.5, "2", 1025]) await assert.rejects(load(path, { threads }), /must be an integer/);
});

test("a module of the first release still loads", async () => {
  const model = await threaded.load(source("tests/released/wasm32/blur.wasm"));
  const { blurred } = model.run({ image: tensor(Float32Array.of(0, -16, 0), [1, 1, 1, 3]) });
  assert.deepEqual([...blurred.data], [-2, -4, -2]);
});
