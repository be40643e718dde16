// Several models in one module.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { compile, execute, onnx, source, tensor } from "./support.mjs";

const REMEMBER = "g (int32[n] x) => (int32[n] doubled) { doubled = Add(x, x) }";
const RECALL = "g (float[1] gain, int32[n] kept) => (float[n] y) { real = Cast<to = 1>(kept) y = Mul(real, gain) }";
const compileBoth = async () =>
  compile(`remember=${await onnx(REMEMBER)}`, `recall=${await onnx(RECALL)}`, "--state", "kept=doubled");

test("entries are called by name and share state", async () => {
  const { load, path } = await compileBoth();
  const model = await load(path);
  assert.deepEqual(Object.keys(model.entries), ["remember", "recall"]);
  assert.equal(model.entries.recall.inputs[0].name, "gain");
  assert.deepEqual(model.run({ x: tensor(Int32Array.of(1, -2, 5)) }, { entry: "remember" }), {});
  const gain = tensor(Float32Array.of(0.5));
  assert.deepEqual(model.run({ gain }, { entry: "recall" }).y, tensor(Float32Array.of(1, -2, 5)));
  for (const entry of [undefined, "toString"]) {
    assert.throws(() => model.run({ gain }, { entry }), /one of the model's entries \["remember","recall"\]/);
  }
});

test("each entry has its own types", async () => {
  const { folder } = await compileBoth();
  const program = `import { load } from "./model.mjs";
    const model = await load("model.wasm");
    const gain = { data: new Float32Array(1), shape: [1] };
    export const y: Float32Array = model.run({ gain }, { entry: "recall", out: { y: new Float32Array(3) } }).y.data;
    // @ts-expect-error
    model.run({ gain }, { entry: "remember" });
    // @ts-expect-error
    model.run({ gain }, { entry: "recall", out: { y: new Int32Array(3) } });
    // @ts-expect-error
    model.run({ gain });`;
  writeFileSync(join(folder, "main.mts"), program);
  const flags = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2022"];
  await execute(source("tests/wasm/node_modules/.bin/tsc"), [...flags, join(folder, "main.mts")]);
});
