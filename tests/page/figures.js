// Holds the page's figures to the command's.
import assert from "node:assert/strict";
import { bytesOf, number, tensortally, text, texts } from "./browser.js";

export const FASHION = "demos/models/fashion.net";

export const plan = (model, ...options) =>
  JSON.parse(tensortally("plan", model, "--json", ...options));

export const column = (page, title) => texts(page, `#tensors td[data-title="${title}"]`);

export async function assertMatchesSummary(page, trace) {
  const summary = JSON.parse(tensortally("trace", "summary", trace, "--json"));
  const shown = (await texts(page, "#figures dd")).slice(0, 4).map(number);
  const { tensor_peak_bytes: peak, allocations, frees, live_at_end_bytes: left } = summary;
  assert.deepEqual(shown, [peak, allocations, frees, left]);
  assert.equal(await bytesOf(page, "#live"), peak);
  for (const [category, bytes] of Object.entries(summary.peak_by_category))
    if (bytes > 0) assert.equal(await bytesOf(page, `#legend .${category} b`), bytes);
}

// The areas come from the ledger's totals and the bars from each tensor's own first and last moment.
export async function assertBarsAddUp(page) {
  const wrong = await page.evaluate(`scene.totals.filter((total, moment) =>
    total !== largestAt(moment).reduce((sum, life) => sum + life.bytes, 0)).length`);
  assert.equal(wrong, 0);
}

// Which operation the player is at, from 1.
export async function position(page) {
  return number((await text(page, "#now span")).split(" of ")[0]);
}
