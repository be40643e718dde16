// Every committed model gives its golden outputs under Node.

import assert from "node:assert/strict";
import { cpSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename, dirname, join } from "node:path";
import { describe, it } from "node:test";
import { aotc, scratch, source } from "./support.mjs";

const files = readdirSync(source("tests/models"), { recursive: true });
const models = files.filter((file) => basename(file) === "model.onnx").map(dirname);
const fixture = (name) => source(`tests/models/${name}`);

describe("aotc verify --target wasm32", { concurrency: availableParallelism() }, () => {
  assert.ok(models.length > 0);
  for (const name of models) {
    it(`passes ${name}`, async () => {
      const { stdout } = await aotc("verify", fixture(name), "--target", "wasm32");
      assert.match(stdout, /^(\d+) of \1 outputs match on simd128$/m);
    });
  }

  for (const name of ["conv3d_dynamic", "gpt2_kv", "mobilenetv3", "resnet"]) {
    it(`passes ${name} with relaxed SIMD`, async () => {
      const { stdout } = await aotc("verify", fixture(name), "--target", "wasm32", "--cpu", "relaxed-simd");
      assert.match(stdout, /^(\d+) of \1 outputs match on relaxed-simd$/m);
    });
  }

  for (const cpu of ["simd128+threads", "relaxed-simd+threads"]) {
    it(`passes resnet with ${cpu}`, async () => {
      const { stdout } = await aotc("verify", fixture("resnet"), "--cpu", cpu, "--threads", "2");
      assert.match(stdout, /^(\d+) of \1 outputs match on .*\+threads$/m);
    });
  }

  it("fails on a wrong golden output", async () => {
    const folder = scratch();
    cpSync(fixture("mlp_tiny"), folder, { recursive: true });
    writeFileSync(join(folder, "test_data_set_0/input_0.pb"), readFileSync(join(folder, "test_data_set_1/input_0.pb")));
    await assert.rejects(aotc("verify", folder, "--target", "wasm32"), { code: 1, stdout: /WRONG/ });
  });
});
