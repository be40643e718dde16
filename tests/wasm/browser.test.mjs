// examples/web in headless Chromium: $CHROMIUM, or the one on the PATH. $SCREENSHOT names a PNG to write.

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, existsSync, readFileSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { aotc, execute, scratch, source } from "./support.mjs";

const TYPES = { ".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm" };
const OFFLINE = ["quic", "background-networking", "component-update", "sync"].map((what) => `--disable-${what}`);

const site = scratch();
cpSync(source("examples/web"), site, { recursive: true });
await execute("python3", [join(site, "model.py"), join(site, "model.onnx")]);

const server = createServer(({ url }, response) => {
  const name = readdirSync(site).find((name) => `/${name}` === url && extname(name) in TYPES);
  if (!name) return response.writeHead(404).end();
  response.writeHead(200, { "Content-Type": TYPES[extname(name)] }).end(readFileSync(join(site, name)));
});
await once(server.listen(0, "127.0.0.1"), "listening");

const installed = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? installed.find(existsSync),
  args: ["--disable-gpu", "--no-first-run", ...OFFLINE],
  // Chromium cannot use its sandbox as root.
  chromiumSandbox: process.getuid?.() !== 0,
});
after(() => Promise.all([browser.close(), server.close()]));

/** The mean grey of the drawn slice of the output, on a circle around its centre. */
function brightness(radius) {
  const canvas = document.getElementById("edges");
  const greys = Array.from({ length: 64 }, (_, angle) => {
    const [x, y] = [Math.cos(angle), Math.sin(angle)].map((part) => ((1 + radius * part) * canvas.width) / 2);
    return canvas.getContext("2d").getImageData(Math.floor(x), Math.floor(y), 1, 1).data[0];
  });
  return greys.reduce((sum, grey) => sum + grey) / greys.length;
}

for (const cpu of ["simd128", "relaxed-simd"]) {
  test(`the example finds the ball's surface with ${cpu}`, async () => {
    await aotc(join(site, "model.onnx"), "--target", "wasm32", "--cpu", cpu, "-o", join(site, "model.wasm"));
    const page = await browser.newPage({ viewport: { width: 1040, height: 620 } });
    await page.goto(`http://127.0.0.1:${server.address().port}/index.html`);
    for (const [size, next] of [[96, "48"], [48]]) {
      const status = await page.getByText(/^(Done|Failed)/).textContent();
      assert.match(status, new RegExp(`^Done: ${size} × ${size} × ${size} voxels`));
      const [inside, surface] = [await page.evaluate(brightness, 0.08), await page.evaluate(brightness, 0.25)];
      assert.ok(inside < 70 && surface > 160, `it is ${inside} inside and ${surface} on the surface`);
      if (next && process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
      if (next) await page.getByLabel("Size").selectOption(next);
    }
  });
}
