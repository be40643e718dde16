// What runner.c does, for the model.wasm in the working folder. A trap ends the process.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { arrayOf, load } = await import(pathToFileURL("model.mjs"));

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

const open = () => load(readFileSync("model.wasm"), { threads: 2 });
const listed = (ports, tensors) => ports.map(({ name }) => tensors[name]);
let model = await open();
let saved;

const run = () => listed(model.outputs, model.run(Object.fromEntries(model.inputs.map(takeInput))));
const reset = () => model.reset();
const show = () => listed(model.state, model.getState());
const restore = () => model.setState(saved);
const truncate = () => model.truncateState(takeNumber());
const select = () => model.selectState(Array.from({ length: takeNumber() }, takeNumber));

function save() {
  saved = model.getState();
}

async function move() {
  const old = model;
  model = await open();
  model.setState(old.getState());
  old.close();
}

// In the order of runner.c's kinds.
const CALLS = [run, run, reset, show, save, restore, move, truncate, select];

const [, , , calls] = Array.from({ length: 4 }, takeNumber);
for (let call = 0; call < calls; call++) {
  try {
    const tensors = (await CALLS[takeNumber()]()) ?? [];
    give(0, tensors.length);
    for (const { data, shape } of tensors) {
      give(shape.length, ...shape, data.byteLength);
      reply.push(new Uint8Array(data.buffer));
    }
  } catch (error) {
    if (error.constructor !== Error) throw error;
    give(BAD_INPUT);
  }
}
model.close();
process.stdout.write(Buffer.concat(reply));
