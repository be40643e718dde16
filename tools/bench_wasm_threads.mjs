#!/usr/bin/env node
// Times a WebAssembly module on one thread and on several, in Node or in a browser.
//
//   node tools/bench_wasm_threads.mjs [--engine node|chromium|firefox] [--threads 2] [--rounds 9] MODULE…
//
// Each module was compiled with a --cpu that ends in +threads, has fixed float32 inputs, and has its model.mjs
// beside it. Node 20 needs --experimental-wasm-relaxed-simd for relaxed SIMD.

import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { ISOLATED, visit } from "./browser.mjs";

const { values: options, positionals: modules } = parseArgs({
  allowPositionals: true,
  options: {
    engine: { type: "string", default: "node" },
    threads: { type: "string", default: "2" },
    rounds: { type: "string", default: "9" },
  },
});
const plan = { counts: [1, Number(options.threads)], rounds: Number(options.rounds) };

/** The median milliseconds for each count of threads, which take turns. Its text also runs in the browser. */
async function measure(load, source, { counts, rounds }) {
  const UNTIMED_ROUNDS = 3;
  const models = [];
  for (const threads of counts) models.push(await load(source, { threads }));
  if (models.some(({ threads }, at) => threads !== counts[at])) throw new Error(models.at(-1).whyFewerThreads);
  const noise = ({ name, shape }) => {
    const length = shape.reduce((count, extent) => count * extent, 1);
    return [name, { data: Float32Array.from({ length }, (_, at) => Math.sin(at * at)), shape }];
  };
  const inputs = Object.fromEntries(models[0].inputs.map(noise));
  const times = counts.map(() => []);
  const results = new Set();
  for (let round = -UNTIMED_ROUNDS; round < rounds; round++) {
    for (const [at, model] of models.entries()) {
      const start = performance.now();
      const outputs = model.run(inputs);
      if (round >= 0) times[at].push(performance.now() - start);
      results.add(String(Object.values(outputs).map(({ data }) => new Uint8Array(data.buffer))));
      // An engine installs optimized code between tasks.
      await new Promise((resume) => setTimeout(resume, 10));
    }
  }
  if (results.size > 1) throw new Error("the outputs differ between runs");
  models.forEach((model) => model.close());
  return times.map((each) => each.sort((a, b) => a - b)[each.length >> 1]);
}

async function inBrowser(module, loader) {
  const site = mkdtempSync(join(tmpdir(), "aotc-bench-"));
  symlinkSync(module, join(site, "model.wasm"));
  symlinkSync(loader, join(site, "model.mjs"));
  const script = `import { load } from "./model.mjs";
    const result = await (${measure})(load, "model.wasm", ${JSON.stringify(plan)}).catch(String);
    fetch("/result", { method: "POST", body: JSON.stringify(result) });`;
  writeFileSync(join(site, "index.html"), `<!doctype html><script type="module">${script}</script>`);
  const result = await visit(options.engine, site, "index.html", ISOLATED);
  rmSync(site, { recursive: true });
  if (!Array.isArray(result)) throw new Error(result);
  return result;
}

async function inNode(module, loader) {
  const { load } = await import(pathToFileURL(loader));
  return measure(load, module, plan);
}

for (const module of modules) {
  const engine = options.engine === "node" ? inNode : inBrowser;
  const [one, several] = await engine(resolve(module), resolve(dirname(module), "model.mjs"));
  const gain = `${(one / several).toFixed(2)} times as fast`;
  console.log(`${module}: ${one.toFixed(0)} ms on one thread, ${several.toFixed(0)} ms on ${options.threads}; ${gain}`);
}
