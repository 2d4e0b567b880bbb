// Running the command, and opening what it writes in headless Chromium.
import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const scratch = mkdtempSync(join(tmpdir(), "tensortally-page-"));
const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });

export async function finish() {
  await browser.close();
  rmSync(scratch, { recursive: true });
}

export function scratchFile(name, text) {
  const path = join(scratch, name);
  if (text !== undefined) writeFileSync(path, text);
  return path;
}

export function tensortally(...words) {
  return execFileSync(process.env.TENSORTALLY, words, { encoding: "utf8", stdio: "pipe" });
}

export function report(source, ...options) {
  const path = scratchFile(`${source.replace(/\W/g, "_")}${options.join("")}.html`);
  tensortally("report", source, "-o", path, ...options);
  return path;
}

// Fails if the page logs anything, throws, or asks for another file.
export async function visit(path, check, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const address = pathToFileURL(path).href;
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => faults.push(message.text()));
  page.on("request", (request) => request.url() !== address && faults.push(request.url()));
  page.setDefaultTimeout(20000);
  try {
    await page.goto(address);
    await check(page);
  } finally {
    await page.close();
    assert.deepEqual(faults, []);
  }
}

export async function text(page, selector) {
  return (await page.locator(selector).first().textContent()).replaceAll("\u00a0", " ");
}

export function number(words) {
  return Number(words.replace(/\D/g, ""));
}

// The exact figure that an element gives as its tooltip.
export async function bytesOf(page, selector) {
  return number(await page.locator(selector).getAttribute("title"));
}
