// The JavaScript client of benchmark_interfaces.py: client.mjs MODULE INPUT OUTPUT COUNT

import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [module, input, output] = process.argv.slice(2);
const count = Number(process.argv[5]);
const { load } = await import(pathToFileURL(module.replace(/\.wasm$/, ".mjs")));
const model = await load(module, { threads: 1 });
const data = new Float32Array(new Uint8Array(readFileSync(input)).buffer);
const out = { y: new Float32Array(data.length) };

let start;
let outputs;
for (let call = 0; call < 2 * count; call++) {
  if (call === count) start = performance.now();
  outputs = model.run({ x: { data, shape: [data.length] } }, { out });
}
console.log((performance.now() - start) / 1000);
writeFileSync(output, outputs.y.data);
