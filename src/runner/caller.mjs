// Runs the model on each set of inputs in sets.json, and writes each output's rank, shape and bytes to stdout.

import { readFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";

const MODEL_FAILED = 3;
const { arrayOf, load } = await import(`./${process.argv[2]}.mjs`);
const threads = Math.min(Number(process.argv[3]), 1024);
// Stderr is for the model's failure. A module without threads just runs on one.
console.warn = () => {};

if (parseInt(process.versions.node) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");

function tensor({ file, dtype, shape }, port) {
  if (dtype !== port.dtype) {
    throw new Error(`the input ${JSON.stringify(port.name)} must have the dtype ${port.dtype}, not ${dtype}`);
  }
  return { data: new (arrayOf(dtype))(new Uint8Array(readFileSync(file)).buffer), shape };
}

try {
  const model = await load(readFileSync("model.wasm"), { threads });
  for (const { entry, tensors } of JSON.parse(readFileSync("sets.json"))) {
    const ports = entry ? model.entries[entry] : model;
    const inputs = Object.fromEntries(ports.inputs.map((port, at) => [port.name, tensor(tensors[at], port)]));
    const outputs = model.run(inputs, { entry });
    for (const { data, shape } of ports.outputs.map(({ name }) => outputs[name])) {
      process.stdout.write(new Uint8Array(Uint32Array.of(shape.length).buffer));
      process.stdout.write(new Uint8Array(BigInt64Array.from(shape, BigInt).buffer));
      process.stdout.write(new Uint8Array(data.buffer));
    }
  }
} catch (error) {
  // A trap is a fault in aotc, and its stack names the kernel.
  if (error instanceof WebAssembly.RuntimeError) throw error;
  process.stderr.write(error.message);
  process.exitCode = MODEL_FAILED;
}
