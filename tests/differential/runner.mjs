// What runner.c does, for the model.wasm in the working folder. A trap ends the process.

import { readFileSync } from "node:fs";
import { arrayOf, load } from "./model.mjs";

const BAD_INPUT = 1;
const request = readFileSync(0);
const reply = [];
let position = 0;

const take = (size) => new Uint8Array(request.subarray(position, (position += size))).buffer;
const takeNumber = () => Number(new BigInt64Array(take(8))[0]);
const give = (...numbers) => reply.push(new Uint8Array(BigInt64Array.from(numbers, BigInt).buffer));

function takeInput({ name }) {
  const dtype = takeNumber();
  const shape = Array.from({ length: takeNumber() }, takeNumber);
  return [name, { data: new (arrayOf(dtype))(take(takeNumber())), shape }];
}

const model = await load(readFileSync("model.wasm"));
const [, , runs] = [takeNumber(), takeNumber(), takeNumber()];
for (let run = 0; run < runs; run++) {
  const inputs = Object.fromEntries(model.inputs.map(takeInput));
  try {
    const outputs = model.run(inputs);
    give(0);
    for (const { data, shape } of model.outputs.map(({ name }) => outputs[name])) {
      give(shape.length, ...shape, data.byteLength);
      reply.push(new Uint8Array(data.buffer));
    }
  } catch (error) {
    if (error.constructor !== Error) throw error;
    give(BAD_INPUT);
  }
}
process.stdout.write(Buffer.concat(reply));
