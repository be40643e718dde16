// Written by aotc.

/** A dense row-major tensor. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

export interface InputTensor<Data> {
  data: Data;
  shape: readonly number[];
}

export interface Port {
  name: string;
  /** The element type, as a number of ONNX's TensorProto.DataType. */
  dtype: number;
  /** An extent is a number if it is fixed, and otherwise its formula. */
  shape: (number | string)[];
  /** For strings in ONNX: each element is the position of one of these. An input takes the strings too. */
  labels?: string[];
  /** For an output that is a map per row in ONNX, from a ZipMap: the key of each column. */
  keys?: number[] | string[];
}

/** The notes in the model's ONNX file. What the file leaves out is empty. */
export interface Metadata {
  producer_name: string;
  producer_version: string;
  graph_name: string;
  graph_description: string;
  domain: string;
  description: string;
  version: number | null;
  /** ONNX's metadata_props, where models keep such things as their class names. */
  properties: Readonly<Record<string, string>>;
}

export interface Entry {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly metadata: Metadata;
}

export interface RunOptions<Results> {
  /** Arrays to write outputs to, which spares allocating large ones. Each result is then a view of its array's start. */
  out?: { [Name in keyof Results]?: Results[Name] extends Tensor<infer Data> ? Data : never };
}

export interface Model extends Entry {
  /** The named models of the module. If it has any, the ports and the metadata are theirs. */
  readonly entries: Readonly<Record<string, Entry>>;
  /** The inputs that --state keeps in the model, each with the output that is its next value. */
  readonly state: readonly (Port & { output: string })[];
  /** The size of the model's memory, weights included. It only grows. */
  readonly memoryBytes: number;
  /** How many threads a run uses, the caller included. */
  readonly threads: number;
  /** Why that is fewer than were asked for, if it is. */
  readonly whyFewerThreads: string | undefined;
  /** Ends the workers now, rather than when the model is collected. It cannot run afterwards. */
  close(): void;
  /** The caller owns the outputs. Throws an Error on bad input, after which the model is still usable. */
  run: Run;
  /** Restarts the random operators, so that the same seed and calls give the same numbers. */
  seed(seed: number | bigint): void;
  /** Starts the state again. */
  reset(): void;
  /** A copy of the state. */
  getState(): State;
  /** Copies in what getState gave, here or in another model of the same module. */
  setState(state: State): void;
  /** Keeps the first rows of every state that grows. Throws where a state cannot go back. */
  truncateState(rows: number): void;
  /** Makes the batch these items of the present one, in this order and with any repeats. */
  selectState(items: Iterable<number | bigint>): void;
}

/** The class of typed array that holds a port's elements. */
export function arrayOf(dtype: number): new (contents: number | ArrayBuffer) => ArrayBufferView;

export type Source = string | URL | Response | ArrayBuffer | ArrayBufferView | WebAssembly.Module;

export interface LoadOptions {
  /** Counts the caller. The default, 0, is every core for a module of --cpu simd128+threads, and else one. */
  threads?: number;
}

/** Loads a module that aotc compiled. Under Node, a string that is no URL is a file's path. */
export function load(source: Source | PromiseLike<Source>, options?: LoadOptions): Promise<Model>;
