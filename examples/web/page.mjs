// Makes a volume, has the worker find its edges, and draws both.

const [size, slice, status] = ["size", "slice", "status"].map((id) => document.getElementById(id));
const worker = new Worker(new URL("worker.mjs", import.meta.url), { type: "module" });
let result;

/** A tilted ring around a ball, in noise. */
function phantom(side) {
  const data = Float32Array.from({ length: side ** 3 }, (_, at) => {
    const [x, y, z] = [1, side, side ** 2].map((step) => (2 * (Math.floor(at / step) % side) + 1) / side - 1);
    const [across, up] = [0.6 * y + 0.8 * z, 0.6 * z - 0.8 * y];
    const isInside = Math.hypot(x, y, z) < 0.25 || Math.hypot(Math.hypot(x, across) - 0.65, up) < 0.18;
    return Number(isInside) + 1.5 * (Math.random() - 0.5);
  });
  return { data, shape: [1, 1, side, side, side] };
}

/** Draws, for each pixel, the largest value at any of `depths`. */
function draw(id, { data, shape: [, , , height, width] }, depths, [black, white]) {
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const value = Math.max(...depths.map((depth) => data[depth * width * height + pixel]));
    const grey = (255 * (value - black)) / (white - black);
    image.data.set([grey, grey, grey, 255], 4 * pixel);
  }
  Object.assign(document.getElementById(id), { width, height }).getContext("2d").putImageData(image, 0, 0);
}

function drawSlices() {
  if (!result) return;
  const depth = Math.round(slice.value * (result.volume.shape[2] - 1));
  draw("volume", result.volume, [depth], [-0.75, 1.75]);
  draw("edges", result.edges, [depth], [0, 0.35]);
}

function run() {
  status.textContent = "Running…";
  const volume = phantom(Number(size.value));
  worker.postMessage(volume, [volume.data.buffer]);
}

worker.onerror = () => (status.textContent = "Failed: the worker did not start. Is model.mjs beside it?");
worker.onmessage = ({ data }) => {
  if (data.error) return (status.textContent = `Failed: ${data.error}`);
  result = data;
  const extents = result.edges.shape.slice(2);
  draw("projection", result.edges, [...Array(extents[0]).keys()], [0.1, 0.4]);
  drawSlices();
  const threads = result.threads > 1 ? `${result.threads} threads` : "one thread";
  const why = result.whyFewerThreads ? `, because ${result.whyFewerThreads}` : "";
  status.textContent = `Done: ${extents.join(" × ")} voxels in ${result.milliseconds.toFixed(0)} ms on ${threads}${why}`;
};
size.onchange = run;
slice.oninput = drawSlices;
run();
