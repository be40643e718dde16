// Opens a page in headless Chromium or Firefox, with no driver: the page posts its result to /result.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, extname, join } from "node:path";
import { json } from "node:stream/consumers";

const TYPES = { ".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm" };
export const ISOLATED = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
const OFFLINE = ["quic", "background-networking", "component-update", "sync"].map((what) => `--disable-${what}`);
export const CHROMIUM_FLAGS = ["--disable-gpu", "--no-first-run", ...OFFLINE];

/** Serves a folder's files on a free port of this machine, and emits "result" with what a page posts. */
export async function serve(folder, headers = {}) {
  const server = createServer(async (request, response) => {
    if (request.url === "/result") {
      server.emit("result", await json(request));
      return response.end();
    }
    const name = readdirSync(folder).find((name) => `/${name}` === request.url);
    if (!name) return response.writeHead(404).end();
    const type = TYPES[extname(name)] ?? "application/octet-stream";
    response.writeHead(200, { "Content-Type": type, ...headers }).end(readFileSync(join(folder, name)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** The program in $CHROMIUM or $FIREFOX, or else the one on the PATH. */
export function find(browser) {
  const names = [browser, `${browser}-esr`];
  const candidates = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const program = process.env[browser.toUpperCase()] ?? candidates.find(existsSync);
  if (!program) throw new Error(`install ${browser}, or name it in $${browser.toUpperCase()}`);
  return program;
}

// Each gives the browser's flags. Our own server is its proxy, so its own traffic stays on this machine.
const FLAGS = {
  chromium(profile, port) {
    // Chromium cannot use its sandbox as root.
    const sandbox = process.getuid?.() === 0 ? ["--no-sandbox"] : [];
    const proxy = `--proxy-server=127.0.0.1:${port}`;
    return [...CHROMIUM_FLAGS, `--user-data-dir=${profile}`, proxy, ...sandbox];
  },
  firefox(profile, port) {
    const preferences = {
      "network.proxy.type": 1,
      "network.proxy.http": "127.0.0.1",
      "network.proxy.http_port": port,
      "network.proxy.ssl": "127.0.0.1",
      "network.proxy.ssl_port": port,
      "network.proxy.allow_bypass": false,
      "network.proxy.failover_direct": false,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "network.dns.disablePrefetch": true,
      "network.trr.mode": 5,
      "datareporting.policy.dataSubmissionEnabled": false,
      "datareporting.healthreport.uploadEnabled": false,
    };
    const line = (preference) => `user_pref(${JSON.stringify(preference).slice(1, -1)});\n`;
    writeFileSync(join(profile, "user.js"), Object.entries(preferences).map(line).join(""));
    return ["--no-remote", "--profile", profile];
  },
};

/** Gives what the folder's page posts. */
export async function visit(browser, folder, page, headers) {
  const program = find(browser);
  const server = await serve(folder, headers);
  const { port } = server.address();
  const profile = mkdtempSync(join(tmpdir(), "aotc-browser-"));
  const words = ["--headless", ...FLAGS[browser](profile, port), `http://127.0.0.1:${port}/${page}`];
  const child = spawn(program, words, { stdio: "ignore", detached: true, env: { ...process.env, HOME: profile } });
  const exit = once(child, "exit");
  try {
    const early = exit.then(([status]) => Promise.reject(new Error(`${browser} ended with status ${status}`)));
    const [result] = await Promise.race([once(server, "result"), early]);
    return result;
  } finally {
    // The whole group, since a helper that outlived the browser would go on writing to the profile.
    if (child.exitCode === null && child.signalCode === null) process.kill(-child.pid, "SIGKILL");
    await exit;
    server.closeAllConnections();
    server.close();
    rmSync(profile, { recursive: true, force: true, maxRetries: 10 });
  }
}
