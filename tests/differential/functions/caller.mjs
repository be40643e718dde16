// As caller.c, for a WebAssembly module.
import { readFileSync } from "node:fs";

const PAGE_BYTES = 65536;
const request = readFileSync(0);
const [number, inputBytes] = [0, 8].map((offset) => request.readBigUInt64LE(offset));
const buffers = request.subarray(24);

const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]));
const { memory, random } = instance.exports;
const input = memory.grow(Math.ceil(buffers.length / PAGE_BYTES)) * PAGE_BYTES;
const bytes = new Uint8Array(memory.buffer, input, buffers.length);
bytes.set(buffers);
random(BigInt(input), BigInt(input) + inputBytes, number);
process.stdout.write(bytes.slice(Number(inputBytes)));
