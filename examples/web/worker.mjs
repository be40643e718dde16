// Runs the model off the page's thread. Each message is a volume, and is answered with its edges.

import { load } from "./model.mjs";

const loading = load(new URL("model.wasm", import.meta.url));

onmessage = async ({ data: volume }) => {
  try {
    const model = await loading;
    const start = performance.now();
    const { edges } = model.run({ volume });
    const milliseconds = performance.now() - start;
    const { threads, whyFewerThreads } = model;
    postMessage({ volume, edges, milliseconds, threads, whyFewerThreads }, [volume.data.buffer, edges.data.buffer]);
  } catch (error) {
    postMessage({ error: error.message });
  }
};
