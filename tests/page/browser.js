// Running the command, and opening what it writes in a headless browser: $ENGINE, "chromium" or "firefox".
import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

export const PHONE = { width: 360, height: 740 };

const scratch = mkdtempSync(join(tmpdir(), "tensortally-page-"));
const program = (names) =>
  execSync(`command -v ${names.join(" || command -v ")}`)
    .toString()
    .trim();

// Both are told that the system is in dark mode.
const LAUNCHES = {
  chromium: () => ({
    executablePath: program(["chromium"]),
    pipe: true,
    args: ["--no-sandbox", "--blink-settings=preferredColorScheme=0"],
  }),
  firefox: () => ({
    browser: "firefox",
    executablePath: program(["firefox-esr", "firefox"]),
    extraPrefsFirefox: { "layout.css.prefers-color-scheme.content-override": 0 },
  }),
};
const browser = await puppeteer.launch({ ...LAUNCHES[process.env.ENGINE](), timeout: 120000 });
const page = await browser.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => faults.push(message.text()));
page.on("request", (request) => request.isNavigationRequest() || faults.push(request.url()));

after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

let visits = 0;

async function open(path, viewport = { width: 1440, height: 900 }, fragment = "") {
  if (page.viewport().width !== viewport.width) await page.setViewport(viewport);
  // An address that is new keeps no scroll position.
  await page.goto(`${pathToFileURL(path).href}?${++visits}${fragment}`);
  return page;
}

// Fails if the page logs anything, throws, or asks for another file.
export function pageTest(title, check) {
  test(title, async () => {
    await check(open);
    assert.deepEqual(faults.splice(0), []);
  });
}

export function scratchFile(name, text) {
  const path = join(scratch, name);
  if (text !== undefined) writeFileSync(path, text);
  return path;
}

export function traceOf(name, events) {
  const header = { event: "header", format: "tensortally-trace", version: 1 };
  return scratchFile(
    name,
    [header, ...events].map((event) => `${JSON.stringify(event)}\n`).join(""),
  );
}

export function tensortally(...words) {
  return execFileSync(process.env.TENSORTALLY, words, { encoding: "utf8", stdio: "pipe" });
}

export function report(source, ...options) {
  const path = scratchFile(`${source.replace(/\W/g, "_")}${options.join("")}.html`);
  tensortally("report", source, "-o", path, ...options);
  return path;
}

// The values of `read` for all that `selector` finds, in one exchange with the browser.
function each(page, selector, read) {
  return page.evaluate(`[...document.querySelectorAll(${JSON.stringify(selector)})].map(${read})`);
}

export async function first(page, selector, read) {
  const values = await each(page, selector, read);
  assert.ok(values.length > 0, `there is no ${selector}`);
  return values[0];
}

export function texts(page, selector) {
  return each(page, selector, (element) => element.textContent.replaceAll("\u00a0", " "));
}

export async function text(page, selector) {
  return (await texts(page, selector))[0];
}

export function number(words) {
  return Number(words.replace(/\D/g, ""));
}

// The exact figure that an element gives as its tooltip.
export async function bytesOf(page, selector) {
  return number(await first(page, selector, (element) => element.title));
}

export function box(page, selector) {
  return first(page, selector, (element) => element.getBoundingClientRect().toJSON());
}

export function isShown(page, selector) {
  return first(page, selector, (element) => element.checkVisibility());
}

// Clicks the first of `selector` whose words match, and waits for any scene that it opens.
export async function click(page, selector, words = "", block = "center") {
  const place = await page.evaluate(
    (selector, words, block) => {
      const element = [...document.querySelectorAll(selector)].find(({ textContent }) =>
        new RegExp(`^${words}`).test(textContent),
      );
      element.scrollIntoView({ block });
      const { x, y, width, height } = element.getBoundingClientRect();
      return [x + width / 2, y + height / 2].map(Math.round);
    },
    selector,
    words,
    block,
  );
  await page.mouse.click(...place);
  while (await page.evaluate("scene.details !== state.wanted.details"));
}

export function filter(page, words) {
  return page.evaluate((value) => {
    Object.assign(document.querySelector("#filter"), { value }).dispatchEvent(new Event("input"));
  }, words);
}
