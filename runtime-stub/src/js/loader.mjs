// Written by aotc. Loads a compiled model in a browser, a worker or Node.

// By the numbers of ONNX's TensorProto.DataType. Any other type is its bits in a Uint8Array.
const ARRAYS = {
  1: Float32Array,
  3: Int8Array,
  4: Uint16Array,
  5: Int16Array,
  6: Int32Array,
  7: BigInt64Array,
  10: Uint16Array,
  11: Float64Array,
  12: Uint32Array,
  13: BigUint64Array,
  16: Uint16Array,
};
const PACKED_BITS = { 21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6 };

// The fields of aotc_tensor, in which pointers and sizes have 64 bits.
const [DATA, CAPACITY, SHAPE, RANK, DTYPE, TENSOR_BYTES] = [0, 8, 16, 24, 28, 32];
const ALIGNMENT = 64;
const MOST_PAGES = 65536;
const MOST_THREADS = 1024;
const IS_NODE = Boolean(globalThis.process?.versions?.node);
const ENGINE_HINT = "the engine needs WebAssembly SIMD, and relaxed SIMD or threads if --cpu named them";

export const arrayOf = (dtype) => ARRAYS[dtype] ?? Uint8Array;
const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

function byteLength(dtype, shape) {
  const bits = PACKED_BITS[dtype] ?? 8 * arrayOf(dtype).BYTES_PER_ELEMENT;
  return Math.ceil((shape.reduce((count, extent) => count * extent, 1) * bits) / 8);
}

/** Compares names, because an array from another realm is no instance of this one's class. */
function holds(data, dtype) {
  return data[Symbol.toStringTag]?.replace("Clamped", "") === arrayOf(dtype).name;
}

/** Whether the module would take a tensor of this type and shape for the port. */
function fits({ dtype, shape }, port) {
  const agrees = (extent, axis) => extent >= 0 && (typeof port.shape[axis] === "string" || extent === port.shape[axis]);
  return dtype === port.dtype && shape.length === port.shape.length && shape.every(agrees);
}

// For each input of strings that has been given some, the position of each label.
const positionsByPort = new WeakMap();

function positionsOf(strings, port, place) {
  if (!positionsByPort.has(port)) positionsByPort.set(port, new Map(port.labels.map((label, at) => [label, at])));
  const positions = positionsByPort.get(port);
  return BigInt64Array.from(strings, (string) => {
    if (typeof string !== "string") throw new Error(`the data of ${place} must be strings`);
    return BigInt(positions.get(string) ?? -1);
  });
}

/** Checks what the module cannot: that there is a tensor at all, and no longer than its shape. */
function tensorFor(port, role, given) {
  const place = `the ${role} ${JSON.stringify(port.name)}`;
  if (!Object.hasOwn(given, port.name)) throw new Error(`${place} is missing`);
  const { data: elements, shape } = given[port.name] ?? {};
  const data = port.labels && Array.isArray(elements) ? positionsOf(elements, port, place) : elements;
  if (!ArrayBuffer.isView(data)) throw new Error(`the data of ${place} must be a ${arrayOf(port.dtype).name}`);
  if (!Array.isArray(shape) || !Array.from(shape).every(Number.isSafeInteger)) {
    throw new Error(`the shape of ${place} must be an array of integers`);
  }
  const tensor = { bytes: bytesOf(data), shape, dtype: holds(data, port.dtype) ? port.dtype : 0 };
  // Spare capacity is fine in C, but here it means a wrong shape. The module's messages say more, so they go first.
  if (fits(tensor, port) && tensor.bytes.length > byteLength(port.dtype, shape)) {
    throw new Error(`the data of ${place} is longer than its shape needs`);
  }
  return tensor;
}

function tensorsFor(ports, role, given) {
  if (typeof given !== "object" || given === null) throw new Error("expected an object of tensors by name");
  const tensors = ports.map((port) => tensorFor(port, role, given));
  const stray = Object.keys(given).find((key) => !ports.some(({ name }) => name === key));
  if (stray !== undefined) throw new Error(`the model has no ${role} ${JSON.stringify(stray)}`);
  return tensors;
}

/** The caller's array for each output, or undefined. The module says if one is too small. */
function destinationsFor(ports, out) {
  if (typeof out !== "object" || out === null) throw new Error("out must be an object of typed arrays by name");
  for (const [name, array] of Object.entries(out)) {
    const port = ports.find((each) => each.name === name);
    if (!port) throw new Error(`the model has no output ${JSON.stringify(name)}`);
    if (!ArrayBuffer.isView(array) || !holds(array, port.dtype) || !array.length) {
      throw new Error(`out[${JSON.stringify(name)}] must be a ${arrayOf(port.dtype).name} that is not empty`);
    }
  }
  return ports.map(({ name }) => (Object.hasOwn(out, name) ? out[name] : undefined));
}

const terminate = (workers) => workers.splice(0).forEach((worker) => worker.terminate());
// Workers would keep the memory of a model that was dropped without being closed.
const abandoned = new FinalizationRegistry(terminate);

class Model {
  #exports;
  #context;
  #workers;
  // Where a call's tensors and its inputs' data are put.
  #staging = { address: 0, bytes: 0 };

  constructor({ exports, context, workers, whyFewerThreads }) {
    this.#exports = exports;
    this.#context = context;
    this.#workers = workers;
    this.threads = 1 + workers.length;
    this.whyFewerThreads = whyFewerThreads;
    abandoned.register(this, workers);
    const { inputs = [], outputs = [], entries = [], state = [], metadata } = JSON.parse(this.#string(exports.info()));
    this.entries = Object.fromEntries(entries.map(({ name, ...entry }) => [name, entry]));
    this.inputs = inputs;
    this.outputs = outputs;
    this.state = state;
    this.metadata = metadata;
  }

  get memoryBytes() {
    return this.#exports.memory.buffer.byteLength;
  }

  close() {
    this.#context = undefined;
    terminate(this.#workers);
  }

  run(inputs, { entry = "", out } = {}) {
    const ports = this.#portsOf(entry);
    const destinations = out === undefined ? [] : destinationsFor(ports.outputs, out);
    const first = this.#stage(tensorsFor(ports.inputs, "input", inputs), ports.outputs.length, destinations);
    const results = first + TENSOR_BYTES * ports.inputs.length;
    this.#call(entry ? `run_${entry}` : "run", first, ports.inputs.length, results, ports.outputs.length);
    return this.#readAll(ports.outputs, results, destinations);
  }

  #portsOf(entry) {
    if (!entry && this.#exports.run) return this;
    if (Object.hasOwn(this.entries, entry)) return this.entries[entry];
    const names = JSON.stringify(Object.keys(this.entries));
    throw new Error(`entry must be one of the model's entries ${names}, not ${JSON.stringify(entry)}`);
  }

  seed(seed) {
    if (typeof seed !== "bigint" && !Number.isSafeInteger(seed)) throw new Error("the seed must be an integer");
    this.#call("seed", seed);
  }

  reset() {
    this.#call("reset");
  }

  getState() {
    const results = this.#stage([], this.state.length);
    this.#call("get_state", results, this.state.length);
    return this.#readAll(this.state, results);
  }

  setState(state) {
    const first = this.#stage(tensorsFor(this.state, "state", state), 0);
    this.#call("set_state", first, this.state.length);
  }

  truncateState(rows) {
    if (!Number.isSafeInteger(rows)) throw new Error("rows must be an integer");
    this.#call("truncate_state", rows);
  }

  selectState(items) {
    const numbers = [...items].map((item) => (typeof item === "bigint" ? Number(item) : item));
    if (!numbers.every(Number.isSafeInteger)) throw new Error("the items must be integers");
    const address = this.#reserve(8 * numbers.length);
    new BigInt64Array(this.#exports.memory.buffer, address, numbers.length).set(numbers.map(BigInt));
    this.#call("select_state", address, numbers.length);
  }

  #call(name, ...parameters) {
    if (!this.#context) throw new Error("the model is closed");
    if (!this.#exports[name]) throw new Error(`the module has no function ${name}; compile the model again`);
    const status = this.#exports[name](this.#context, ...parameters.map(BigInt));
    if (status) throw new Error(this.#string(this.#exports.error(this.#context)));
  }

  #string(address) {
    const bytes = new Uint8Array(this.#exports.memory.buffer, Number(address));
    return new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0)));
  }

  #reserve(bytes) {
    if (bytes > this.#staging.bytes) {
      this.#exports.free(BigInt(this.#staging.address));
      const address = Number(this.#exports.allocate(BigInt(bytes)));
      this.#staging = { address, bytes: address ? bytes : 0 };
      if (!address) throw new Error("out of memory");
    }
    return this.#staging.address;
  }

  /** Writes the tensors, then those for the results with room for any destinations, and gives their address. */
  #stage(tensors, resultCount, destinations = []) {
    let end = 0;
    const take = (bytes) => {
      const offset = end;
      end += Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
      return offset;
    };
    const tensorBytes = TENSOR_BYTES * (tensors.length + resultCount);
    take(tensorBytes);
    const offsets = tensors.map(({ shape, bytes }) => [take(8 * shape.length), take(bytes.length)]);
    const rooms = destinations.map((array) => array && take(array.byteLength));
    const start = this.#reserve(end);

    // Growing the memory detaches its buffer, so no view of it is kept.
    const { buffer } = this.#exports.memory;
    const [memory, view] = [new Uint8Array(buffer), new DataView(buffer)];
    const setWord = (address, value) => view.setBigInt64(address, BigInt(value), true);
    memory.fill(0, start, start + tensorBytes);
    tensors.forEach(({ bytes, shape, dtype }, at) => {
      const [tensor, extents, data] = [TENSOR_BYTES * at, ...offsets[at]].map((offset) => start + offset);
      memory.set(bytes, data);
      shape.forEach((extent, axis) => setWord(extents + 8 * axis, extent));
      setWord(tensor + DATA, data);
      setWord(tensor + CAPACITY, bytes.length);
      setWord(tensor + SHAPE, extents);
      view.setInt32(tensor + RANK, shape.length, true);
      view.setInt32(tensor + DTYPE, dtype, true);
    });
    destinations.forEach((array, at) => {
      if (!array) return;
      const tensor = start + TENSOR_BYTES * (tensors.length + at);
      setWord(tensor + DATA, start + rooms[at]);
      setWord(tensor + CAPACITY, array.byteLength);
    });
    return start;
  }

  #readAll(ports, first, destinations = []) {
    const named = ({ name }, at) => [name, this.#read(first + TENSOR_BYTES * at, destinations[at])];
    return Object.fromEntries(ports.map(named));
  }

  #read(tensor, destination) {
    const { buffer } = this.#exports.memory;
    const view = new DataView(buffer);
    const word = (address) => Number(view.getBigInt64(address, true));
    const [rank, dtype] = [RANK, DTYPE].map((field) => view.getInt32(tensor + field, true));
    const [data, extents] = [DATA, SHAPE].map((field) => word(tensor + field));
    const shape = Array.from({ length: rank }, (_, axis) => word(extents + 8 * axis));
    const bytes = new Uint8Array(buffer, data, byteLength(dtype, shape));
    // Not a slice of the buffer, which would be shared if that is.
    if (!destination) return { data: new (arrayOf(dtype))(bytes.slice().buffer), shape };
    bytesOf(destination).set(bytes);
    return { data: destination.subarray(0, bytes.length / destination.BYTES_PER_ELEMENT), shape };
  }
}

// Hidden from bundlers, which would try to resolve it for the browser.
const importFromNode = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

async function read(location) {
  if (!IS_NODE || /^(https?|data|blob):/i.test(location)) return fetch(location);
  const { readFile } = await importFromNode("fs/promises");
  return readFile(/^file:/i.test(location) ? new URL(location) : location);
}

async function compile(source) {
  if (typeof source === "string" || source instanceof URL) source = await read(source);
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source?.arrayBuffer !== "function") return WebAssembly.compile(source);
  if (source.ok === false) throw new Error(`cannot load ${source.url}: status ${source.status}`);
  // Only a streamed module is compiled while it downloads and has its code cached.
  const streams = source.headers?.get("Content-Type") === "application/wasm";
  return streams ? WebAssembly.compileStreaming(source) : WebAssembly.compile(await source.arrayBuffer());
}

// A worker makes an instance of its own, answers with null or with why it could not, and then stays in the module.
const WORKER = `
async function serve({ module, memory, frames, start }, answer) {
  const imports = { Math, host: { memory, spawn: () => 0n } };
  const instance = await WebAssembly.instantiate(module, imports).catch((error) => answer(error.message));
  if (!instance) return;
  instance.exports.frames.value = frames;
  answer(null);
  instance.exports.start_thread(...start);
}`;
const WEB_WORKER = `${WORKER}
onmessage = ({ data }) => serve(data, (answer) => postMessage(answer));
onmessageerror = () => postMessage("it was not given the memory");`;
const NODE_WORKER = `${WORKER}
import("node:worker_threads").then(({ parentPort, workerData }) =>
  serve(workerData, (answer) => parentPort.postMessage(answer)));`;

/** Gives a worker once it is ready, or rejects with why it is not. */
async function startWorker(job) {
  let worker;
  let script;
  const { Worker } = IS_NODE ? await importFromNode("worker_threads") : globalThis;
  const failure = await new Promise((answer) => {
    if (IS_NODE) {
      worker = new Worker(NODE_WORKER, { eval: true, workerData: job });
      worker.once("message", answer).once("error", (error) => answer(error.message));
    } else {
      // A blob needs no second file, so it survives bundlers and works when the loader is on another origin.
      script = URL.createObjectURL(new Blob([WEB_WORKER], { type: "text/javascript" }));
      worker = new Worker(script);
      worker.onmessage = ({ data }) => answer(data);
      worker.onerror = ({ message }) => answer(message ?? "a Content-Security-Policy may lack worker-src blob:");
      worker.postMessage(job);
    }
  }).catch((error) => error.message);
  if (script) URL.revokeObjectURL(script);
  // An idle model must not keep Node from exiting.
  worker?.unref?.();
  if (failure === null) return worker;
  worker?.terminate();
  throw new Error(`a worker did not start: ${failure}`);
}

/** A shared memory reserves its maximum at once, which a phone may refuse. */
function sharedMemory(initial, maximum = MOST_PAGES) {
  try {
    return new WebAssembly.Memory({ initial, maximum, shared: true });
  } catch (error) {
    if (!(error instanceof RangeError) || maximum / 2 < initial) throw error;
    return sharedMemory(initial, maximum / 2);
  }
}

function create(exports, threads) {
  const context = exports.create(BigInt(threads));
  if (!context) throw new Error("out of memory");
  return context;
}

async function startAlone(module, threads) {
  const { exports } = await WebAssembly.instantiate(module, { Math });
  const whyFewerThreads = threads > 1 ? "the model was not compiled with --cpu simd128+threads" : undefined;
  return { exports, context: create(exports, 1), workers: [], whyFewerThreads };
}

const NOT_ISOLATED =
  "the page is not cross-origin isolated, so it cannot share memory with workers; serve it over HTTPS or from " +
  "localhost, with the headers Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp";

const countCores = async () =>
  IS_NODE ? (await importFromNode("os")).availableParallelism() : (navigator.hardwareConcurrency ?? 1);

/** A thread that does not start is not waited for: the others take its tasks. */
async function startWithThreads(module, { pages, frameBytes }, threads) {
  const memory = sharedMemory(pages);
  const starts = [];
  const spawn = (...start) => {
    starts.push(start);
    return 1n;
  };
  const { exports } = await WebAssembly.instantiate(module, { Math, host: { memory, spawn } });
  exports.initialize();
  const count = threads || (await countCores());
  if (count > 1 && !IS_NODE && !globalThis.crossOriginIsolated) {
    return { exports, context: create(exports, 1), workers: [], whyFewerThreads: NOT_ISOLATED };
  }
  const context = create(exports, count);
  const startOne = async (start) => {
    const frames = exports.allocate(BigInt(frameBytes));
    if (!frames) throw new Error("out of memory");
    return startWorker({ module, memory, frames, start });
  };
  const outcomes = await Promise.allSettled(starts.map(startOne));
  const workers = outcomes.flatMap(({ value }) => value ?? []);
  return { exports, context, workers, whyFewerThreads: outcomes.find(({ reason }) => reason)?.reason.message };
}

export async function load(source, { threads = 0 } = {}) {
  if (!Number.isInteger(threads) || threads < 0 || threads > MOST_THREADS) {
    throw new Error(`threads must be an integer from 0 to ${MOST_THREADS}`);
  }
  const module = await compile(await source).catch((cause) => {
    if (!(cause instanceof WebAssembly.CompileError)) throw cause;
    throw new Error(`cannot compile the model (${cause.message}); ${ENGINE_HINT}`, { cause });
  });
  const [needs] = WebAssembly.Module.customSections(module, "aotc.threads");
  const started = needs
    ? await startWithThreads(module, JSON.parse(new TextDecoder().decode(needs)), threads)
    : await startAlone(module, threads);
  const model = new Model(started);
  if (model.whyFewerThreads) console.warn(`aotc runs on ${model.threads} thread(s): ${model.whyFewerThreads}`);
  return model;
}
