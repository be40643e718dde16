// examples/web in headless Chromium and Firefox: $CHROMIUM and $FIREFOX, or those on the PATH.
// $SCREENSHOT names a PNG to write.

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { CHROMIUM_FLAGS, ISOLATED, find, serve, visit } from "../../tools/browser.mjs";
import { aotc, execute, scratch, source } from "./support.mjs";

const site = scratch();
cpSync(source("examples/web"), site, { recursive: true });
await execute("python3", [join(site, "model.py"), join(site, "model.onnx")]);
const compileFor = (cpu) => aotc(join(site, "model.onnx"), "--cpu", cpu, "-o", join(site, "model.wasm"));

const server = await serve(site);
const browser = await chromium.launch({
  executablePath: find("chromium"),
  args: CHROMIUM_FLAGS,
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
    await compileFor(cpu);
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

// The example's page, which also reports how it ended.
const reporter = `${brightness}
  const status = document.getElementById("status");
  new MutationObserver(() => {
    if (!/^(Done|Failed)/.test(status.textContent)) return;
    const result = { status: status.textContent, inside: brightness(0.08), surface: brightness(0.25) };
    fetch("/result", { method: "POST", body: JSON.stringify(result) });
  }).observe(status, { childList: true });`;
const example = readFileSync(join(site, "index.html"), "utf8");
writeFileSync(join(site, "report.html"), example.replace("</html>", `<script>${reporter}</script></html>`));

const NO_BLOBS = { ...ISOLATED, "Content-Security-Policy": "worker-src 'self'" };
const skip = availableParallelism() < 2 && "this machine has one core";
for (const name of ["chromium", "firefox"]) {
  for (const [cpu, headers, ending] of [
    ["relaxed-simd+threads", ISOLATED, /on \d+ threads$/],
    ["simd128+threads", {}, /on one thread, because the page is not cross-origin isolated.*Opener-Policy/],
    ["simd128+threads", NO_BLOBS, /on one thread, because a worker did not start/],
  ]) {
    test(`in ${name}, the example with ${cpu} ends ${ending}`, { skip }, async () => {
      await compileFor(cpu);
      const { status, inside, surface } = await visit(name, site, "report.html", headers);
      assert.match(status, ending);
      assert.ok(inside < 70 && surface > 160, `it is ${inside} inside and ${surface} on the surface`);
    });
  }
}
