// A model's page: its plans, its advice, and the changes to try.
import assert from "node:assert/strict";
import { statSync } from "node:fs";
import {
  PHONE,
  box,
  bytesOf,
  click,
  isShown,
  pageTest,
  report,
  scratchFile,
  tensortally,
  text,
  texts,
} from "./browser.js";
import { FASHION, assertBarsAddUp, assertMatchesSummary, column, plan } from "./figures.js";

const PATCHES = ["demos/models/patches.net", "--budget=640MiB"];
const [fashionPage, patchesPage] = [report(FASHION), report(...PATCHES)];

const extraWork = (...options) =>
  tensortally("plan", ...options).match(/([\d.]+%) more to recompute/)?.[1] ?? "0.0%";
const peakWords = (...options) =>
  tensortally("plan", ...options).match(/tensor peak +(\S+ \S+)/)[1];

const refusal = (...options) => {
  try {
    return tensortally("plan", ...options);
  } catch ({ stdout, stderr }) {
    return stdout + stderr;
  }
};
const smallestWords = (model) =>
  refusal(model, "--budget=1MiB").match(/smallest budget\D*([\d.]+ \w+)/)[1];

pageTest(
  "a model's page opens on last-use, at the peak that its trace adds up to",
  async (open) => {
    const page = await open(fashionPage);
    const trace = scratchFile("last-use.jsonl");
    tensortally("plan", FASHION, "--policy", "last-use", "--trace", trace);
    await assertMatchesSummary(page, trace);
    assert.match(
      await text(page, "#answer"),
      /^Training on 128 images under last-use peaks at .* MiB, in .*% activations.* falls most with/,
    );
    assert.match(await text(page, "#memory"), /forward pass.*backward pass.*budget .*peak /);
    assert.equal(await text(page, "#growth"), "");
  },
);

pageTest("every policy and mode has the peak that `plan` gives", async (open) => {
  const budget = `--budget=${plan(FASHION).process_peak_bytes - 3000000}`;
  const page = await open(report(FASHION, budget));
  const rules = ["--policy=keep-all", "--policy=last-use", "--policy=lean", budget];
  const scenes = ["train", "infer"].flatMap((mode) => rules.map((rule) => ["--mode", mode, rule]));
  for (const [index, options] of scenes.entries()) {
    const peak = plan(FASHION, ...options).tensor_peak_bytes;
    const card = `#comparison button:nth-child(${index + 1})`;
    assert.equal(await bytesOf(page, `${card} b`), peak);
    await page.waitForSelector(`${card} .area`);
    await click(page, card);
    assert.equal(await bytesOf(page, "#live"), peak);
    await assertBarsAddUp(page);
  }
});

pageTest("every figure follows the changes that are tried, which add up", async (open) => {
  const page = await open(fashionPage);
  const trace = scratchFile("tried.jsonl");
  for (const [button, ...options] of [
    ["sgd", "--optimizer=sgd"],
    ["half", "--batch=64"],
    ["twice", "--batch=256"],
    ["bfloat16", "--batch=256", "--precision=bf16"],
    ["batch", "--precision=bf16"],
  ]) {
    await click(page, "#trials button", button);
    const peak = peakWords(FASHION, "--policy=last-use", "--trace", trace, ...options);
    await assertMatchesSummary(page, trace);
    await assertBarsAddUp(page);
    for (const place of [
      "#peak",
      "#trials [aria-pressed=true] small",
      "#comparison [aria-pressed=true] b",
    ])
      assert.equal(await text(page, place), peak);
  }
});

pageTest("sizes are rounded as the command rounds them, ties too", async (open) => {
  const page = await open(report("demos/lesson/two-blocks.net"));
  const rows = tensortally("plan", "demos/lesson/two-blocks.net", "--policy=last-use");
  await page.keyboard.press("Home");
  while (!(await text(page, "#now b")).startsWith("dense1"))
    await page.keyboard.press("ArrowRight");
  const chips = await texts(page, "#network .chip text");
  assert.ok(chips.includes("3.12 MiB"));
  for (const chip of chips) assert.ok(rows.includes(` ${chip} `), chip);
});

pageTest("under a budget, the advice is about extra work, and is a plan's", async (open) => {
  const page = await open(patchesPage);
  const changes = {
    "half the batch": ["half", "--batch=28"],
    "a batch of 112": ["twice", "--batch=112"],
    bfloat16: ["bfloat16", "--precision=bf16"],
    "the optimizer sgd": ["sgd", "--optimizer=sgd"],
  };
  const buttons = await texts(page, "#trials button");
  const costs = Object.entries(changes).map(([words, [button, option]]) => {
    const cost = extraWork(...PATCHES, option);
    assert.ok(buttons.find((each) => each.startsWith(button)).endsWith(`+${cost} work`), button);
    return { words, cost };
  });
  const least = Math.min(...costs.map(({ cost }) => parseFloat(cost)));
  const start = `Fitting takes ${extraWork(...PATCHES)} more arithmetic`;
  const right = costs
    .filter(({ cost }) => parseFloat(cost) === least)
    .map(({ words, cost }) => `${start}; with ${words} it would take ${cost}.`);
  const advice = await text(page, "#answer .remedy");
  assert.ok(right.includes(advice.split(" A smaller budget")[0]), advice);
  assert.ok(advice.endsWith(`can go down to ${smallestWords(PATCHES[0])}.`), advice);
  await click(page, "#batches button", "half");
  assert.equal(await bytesOf(page, "#live"), plan(...PATCHES, "--batch=28").tensor_peak_bytes);
});

pageTest(
  "what a budget recomputes is listed, with costs that add up to the plan's",
  async (open) => {
    const page = await open(patchesPage);
    await click(page, "#fitting .link");
    const total = extraWork(...PATCHES);
    assert.ok(
      (await text(page, "#table-count")).endsWith(`recomputed for ${total} more arithmetic`),
    );
    const costs = (await column(page, "Extra work")).map((cost) => parseFloat(cost) || 0);
    assert.ok(Math.abs(costs.reduce((a, b) => a + b) - parseFloat(total)) < 0.05 * costs.length);
    for (const why of await column(page, "Why")) assert.match(why, /computed again/);
  },
);

pageTest("on a phone the budget's label is on its line, and gives its height", async (open) => {
  const page = await open(patchesPage, PHONE);
  const [line, label] = [
    await box(page, "#budget-line path"),
    await box(page, "#budget-line .bold"),
  ];
  assert.ok(Math.abs(line.top + line.bottom - label.top - label.bottom) < 4 && label.left >= 0);
  const left = 640 - plan(...PATCHES).overhead_bytes / 2 ** 20;
  assert.equal(await text(page, "#budget-line .bold"), `${left.toFixed(1)} MiB`);
});

pageTest("a class can guess the peak with no figure in sight, and then see it", async (open) => {
  const page = await open(fashionPage, undefined, "#guess");
  const shown = () => page.evaluate(() => document.body.innerText);
  assert.equal(await page.evaluate(() => document.activeElement.id), "guessed");
  await click(page, "#batches button", "half");
  assert.match(
    await shown(),
    /Training on 64 images under last-use peaks at how much\?[^]*28×28×32/,
  );
  assert.doesNotMatch(await shown(), /\d\s(bytes|[KMG]?i?B)\b/);
  assert.ok(!(await isShown(page, "#memory")));
  const peak = plan(FASHION, "--policy=last-use", "--batch=64").tensor_peak_bytes;
  await page.type("#guessed", `${((1.5 * peak) / 2 ** 20).toFixed(4)}`);
  await click(page, "#reveal");
  assert.match(await text(page, "#verdict"), /was 50\.0% too high/);
  assert.ok((await box(page, "#memory svg")).height > 200);
  await click(page, "#ask");
  assert.ok(!(await isShown(page, "#peak")));
});

pageTest("rounds over a large bag are drawn once, with their count", async (open) => {
  const lines =
    "batch 3000\ninput 64x64x3\nconv 16\nrelu\nconv 16\nrelu\navgpool global\nbag mean\ndense 2\n";
  const path = report(scratchFile("bag.net", lines));
  assert.ok(statSync(path).size < 400000);
  const page = await open(path);
  await click(page, "#policies button", "budget");
  assert.match(await text(page, "#memory"), /×\d/);
  assert.match(await text(page, "#fitting"), /A few images at a time.* of the 3,000 images/);
  await assertBarsAddUp(page);
});

pageTest("a picture's bands are drawn once, counted and explained", async (open) => {
  const blocks = "conv 32 pad=same\nrelu\nmaxpool\n".repeat(3);
  const lines = `batch 1\ninput 4096x4096x3\n${blocks}maxpool global\ndense 2\n`;
  const options = [scratchFile("slide.net", lines), "--budget=100MiB"];
  const bands = tensortally("plan", ...options).match(/in up to (\d+) bands/)[1];
  const page = await open(report(...options));
  assert.match(
    await text(page, "#fitting"),
    new RegExp(`on each picture in (up to )?${bands} bands.*overlap`),
  );
  assert.match(await text(page, "#now"), /band \d+ of \d+/);
  assert.match(await text(page, "#memory"), /×\d/);
  assert.ok((await box(page, "#bands .running")).height < (await box(page, "#bands")).height / 2);
  await assertBarsAddUp(page);
});

pageTest("after one change, the advice names another plan that was made", async (open) => {
  const page = await open(patchesPage);
  await click(page, "#optimizers button", "sgd");
  const advice = await text(page, "#answer .remedy");
  const cost = extraWork(...PATCHES, "--optimizer=sgd");
  const [, better] = advice.match(/with .* and the optimizer \w+ it would take ([\d.]+%)/);
  assert.ok(
    advice.startsWith(`Fitting takes ${cost}`) && parseFloat(better) < parseFloat(cost),
    advice,
  );
});

pageTest(
  "a budget that cannot be met is said not to fit, with the smallest that does",
  async (open) => {
    const page = await open(report(FASHION, "--budget=2MiB"));
    const start =
      "Training on 128 images does not fit under a budget of 2.00 MiB; the smallest that does is";
    const answer = await text(page, "#answer");
    assert.ok(
      answer.startsWith(`${start} ${smallestWords(FASHION)}. With no limit it peaks`),
      answer,
    );
  },
);

pageTest("a pool's limit is shown, and a budget that nobody gave is no advice", async (open) => {
  const model = "demos/lesson/two-blocks.net";
  let page = await open(report(model, "--pool-size=3MiB"));
  assert.match(
    await text(page, "#answer"),
    /in a pool of 3.00 MiB peaks at [0-3][.\d]* MiB.* Fitting takes/,
  );
  assert.equal(await text(page, "#budget-line"), "the pool3.00 MiB");
  assert.ok(await isShown(page, "#fitting"));
  page = await open(report(model, "--policy=lean"));
  assert.match(
    await text(page, "#answer .remedy"),
    /^It falls most with (half the batch|bfloat16)/,
  );
});

pageTest("ONNX and Darknet models have the peak that `plan` gives", async (open) => {
  const [onnx, weights] = [scratchFile("fashion.onnx"), scratchFile("trained.safetensors")];
  tensortally("train", FASHION, "--data=synthetic", "--steps=1", "--batch=2", "--save", weights);
  tensortally("convert", FASHION, "--weights", weights, "-o", onnx);
  const layers =
    "[convolutional]\nfilters=4\nsize=3\npad=1\nactivation=leaky\n[avgpool]\n[softmax]\n";
  const darknet = scratchFile(
    "tiny.cfg",
    `[net]\nbatch=4\nwidth=8\nheight=8\nchannels=3\n${layers}`,
  );
  for (const model of [onnx, darknet]) {
    const page = await open(report(model));
    assert.equal(await bytesOf(page, "#live"), plan(model, "--policy=last-use").tensor_peak_bytes);
    assert.ok((await texts(page, "#network .layer")).length > 3);
    await assertBarsAddUp(page);
  }
});

pageTest("a wild guess is still answered with numbers", async (open) => {
  const page = await open(fashionPage, undefined, "#guess");
  await page.type("#guessed", "1e30");
  await click(page, "#reveal");
  assert.match(
    await text(page, "#verdict"),
    /^The guess, 9.09e\+17 EiB, was [\d.]+e\+28 times the peak/,
  );
});

pageTest("a deep model's changes are fitted only to a budget that was given", async (open) => {
  const model = scratchFile("deep.net", `batch 2\ninput 4x4x1\n${"tanh\n".repeat(50)}dense 2\n`);
  const outcomes = async (page) => (await texts(page, "#batches small")).join();
  const page = await open(report(model));
  await click(page, "#policies button", "budget");
  assert.equal(await outcomes(page), "with no budget,+0.0% work,with no budget");
  await click(page, "#batches button", "half");
  assert.equal(await bytesOf(page, "#live"), plan(model, "--batch=1").tensor_peak_bytes);
  const given = await open(report(model, "--budget=1GiB"));
  assert.equal(await outcomes(given), "+0.0% work,+0.0% work,with no budget");
});
