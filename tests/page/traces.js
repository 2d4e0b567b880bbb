// The page of a run, and of traces and logs from elsewhere.
import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import {
  box,
  click,
  isShown,
  pageTest,
  report,
  scratchFile,
  tensortally,
  text,
  texts,
  traceOf,
} from "./browser.js";
import { FASHION, assertBarsAddUp, assertMatchesSummary, column, position } from "./figures.js";

const TINY = "batch 4\ninput 8x8x1\nconv 4\nrelu\ndense 3\n";

const assertNear = (words, value) =>
  assert.ok(Math.abs(words.split(": ")[1] / value - 1) < 1e-3, words);

pageTest(
  "a run of a thousand steps gives a small page, whose curves can be read off",
  async (open) => {
    const model = scratchFile("tiny.net", TINY);
    const [trace, path] = [scratchFile("run.jsonl"), scratchFile("run.html")];
    const options = ["--data", "synthetic", "--steps", "1000", "--json"];
    const lines = tensortally("train", model, ...options, "--trace", trace, "--report", path);
    const losses = lines
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).loss);
    assert.ok(statSync(path).size < 200000);
    const page = await open(path);
    await assertMatchesSummary(page, trace);
    await assertBarsAddUp(page);
    assert.match(await text(page, "#growth"), /^Memory does not grow/);
    assert.match(await text(page, "#resident output"), /^step 1,000: .* MiB/);
    assert.ok(!(await isShown(page, "#comparison")));
    assertNear(await text(page, "#loss output"), losses[999]);

    const operation = await position(page);
    await page.focus("#loss input");
    for (const key of ["Home", "ArrowRight"]) await page.keyboard.press(key);
    assert.match(await text(page, "#loss output"), /^step 2: /);
    assertNear(await text(page, "#loss output"), losses[1]);
    assert.equal(await position(page), operation);

    const curve = await box(page, "#loss .curve");
    await page.mouse.move(
      Math.round(curve.x + curve.width / 2),
      Math.round(curve.y + curve.height / 2),
    );
    const reading = await text(page, "#loss output");
    const step = Number(reading.match(/\d+/)[0]);
    assert.ok(Math.abs(step - 500) < 10, reading);
    assertNear(reading, losses[step - 1]);
  },
);

pageTest("it says that memory grows, and shows each evaluation", async (open) => {
  const events = [0.5, 0.9, 0.7].flatMap((auc, i) => [
    { event: "alloc", id: i + 1, name: "kept", bytes: 2048, phase: "forward", step: i + 1 },
    { event: "eval", step: i + 1, name: "auc", value: auc },
    { event: "eval", step: i + 1, name: "loss", value: 2 - i },
  ]);
  const page = await open(report(traceOf("leak.jsonl", events)));
  assert.match(
    await text(page, "#growth"),
    /^Memory grows .* 2\.00 KiB .* step 1, and 6\.00 KiB after step 3/,
  );
  assert.equal(await text(page, "#left output"), "step 3: 6.00 KiB");
  assert.match(await text(page, "#score-auc"), /AUCstep 3: 0\.7highest at step 2, 0\.9/);
  assert.match(await text(page, "#score-loss small"), /lowest at step 3, 0/);
});

pageTest("names stay text", async (open) => {
  const names = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<!--<script>",
    "\"'&amp;\\\u2028 $& 🙂",
    "__proto__",
  ];
  const events = names.flatMap((name, i) => {
    const [id, where] = [i + 1, { op: name, phase: "backward", step: 1 }];
    const about = { shape: [8], bytes: 32, dtype: name, device: name, offset: 0, why: name };
    return [
      { event: "layer", name, kind: name, inputs: [name], shape: [1, 1, 8] },
      { event: "alloc", id, name, category: "activation", ...about, ...where },
      { event: "op", action: name, layers: [name], reads: [{ id, name, why: name }], ...where },
      { event: "eval", step: 1, name, value: 1 },
      { event: "note", text: name },
    ];
  });
  const page = await open(report(traceOf("<b>&lt;.jsonl", events)));
  assert.equal(await text(page, "h1"), "<b>&lt;.jsonl");
  assert.deepEqual(await column(page, "Name"), names);
  assert.equal(await text(page, "#notes"), names.join(""));
  for (const [index, name] of names.entries()) {
    await click(page, `#network .chip[data-tensor="${index}"]`);
    assert.equal(await text(page, "#inspector h2"), name);
  }
  assert.equal(await page.evaluate(() => window.ran), undefined);
  assert.equal(await page.$("img"), null);
});

const allocation = (operation, id, bytes) =>
  `__LOG_MEMORY__ MemoryLogRawAllocation { step_id: 1 operation: "${operation}" num_bytes: ${bytes} ptr: ${bytes} ${id} allocator_name: "cpu" }\n`;

pageTest("an incomplete TensorFlow log is not passed off as the peak", async (open) => {
  const log = allocation("fc", "allocation_id: 1", 64) + allocation("fc", "", 4000);
  const page = await open(report(scratchFile("incomplete.log", log)));
  assert.match(await text(page, "#answer"), /^The allocations that could be paired peak at 64 B/);
  assert.match(await text(page, "#notes"), /1 of 2 allocations .* real peak is unknown/);
  assert.match(await text(page, "#answer"), /largest tensor, fc, of 3.91 KiB, could not be paired/);
  assert.match(await text(page, "#network"), /fc64 B/);
});

pageTest("no operation is said to free what a TensorFlow log frees without one", async (open) => {
  const log = [
    allocation("maker", "allocation_id: 1", 64),
    allocation("bystander", "allocation_id: 2", 32),
    '__LOG_MEMORY__ MemoryLogTensorDeallocation { allocation_id: 1 allocator_name: "cpu" }\n',
  ];
  const page = await open(report(scratchFile("freed.log", log.join(""))));
  await click(page, "#tensors td button", "maker");
  assert.match(
    await text(page, "#inspector"),
    /Freedthe log says when, but not by which operation/,
  );
  assert.doesNotMatch(await text(page, "#inspector"), /bystander/);
});

pageTest("an empty trace and one that was cut short still give a page", async (open) => {
  assert.equal(await text(await open(report(traceOf("empty.jsonl", []))), "#peak"), "0 B");
  const whole = scratchFile("whole.jsonl");
  tensortally("plan", FASHION, "--trace", whole);
  const lines = readFileSync(whole, "utf8");
  const cut = scratchFile("cut.jsonl", lines.slice(0, lines.indexOf('"backward"')));
  const page = await open(report(cut));
  await assertMatchesSummary(page, cut);
  assert.match(await text(page, "#alerts"), /^The process was killed.* unfinished step/);
  assert.match(await text(page, "#notes"), /cut short/);
});

pageTest("a small fall of the loss fills the curve's height", async (open) => {
  const steps = [2.3, 2.25, 2.2].map((loss, i) => ({
    event: "step",
    mode: "train",
    step: i + 1,
    loss,
  }));
  const page = await open(report(traceOf("flat.jsonl", steps)));
  assert.ok((await box(page, "#loss .curve")).height > 120);
  assert.ok((await texts(page, "#loss .axis")).includes("2.24"));
});

pageTest("a run that diverges still has its page, with the curve and the budget", async (open) => {
  const [model, path] = [scratchFile("wild.net", TINY), scratchFile("wild.html")];
  const options = [
    "--data=synthetic",
    "--steps=200",
    "--optimizer=sgd",
    "--lr=1e30",
    "--budget=1GiB",
  ];
  assert.throws(() => tensortally("train", model, ...options, "--report", path));
  const page = await open(path);
  assert.match(await text(page, "#alerts"), /^The run stopped: /);
  assert.match(await text(page, "#answer"), /under a budget of 1.00 GiB/);
  assert.match(await text(page, "#loss output"), /^step \d+: \d/);
});

pageTest("a classifier's run has its ROC curves and its confusion matrix", async (open) => {
  const [model, path, saved] = [
    scratchFile("roc.net", TINY),
    scratchFile("roc.html"),
    scratchFile("roc.safetensors"),
  ];
  const data = ["--data=synthetic", "--eval=synthetic"];
  tensortally("train", model, ...data, "--steps=3", "--save", saved, "--report", path);
  const scores = JSON.parse(
    tensortally("eval", model, "--weights", saved, "--data=synthetic", "--json"),
  );
  const page = await open(path);
  assert.deepEqual(
    (await texts(page, "#confusion tr + tr td")).map(Number),
    scores.confusion.flat(),
  );
  const [names, values] = [await texts(page, "#scores dt"), await texts(page, "#scores dd")];
  assert.ok(Math.abs(values[names.indexOf("accuracy")] - scores.accuracy) < 1e-3);
  const curves = await page.evaluate("scene.evaluation.curves");
  assert.equal((await texts(page, "#roc .curve")).length, 3);
  for (const [index, { points }] of curves.entries()) {
    const area = points
      .slice(1)
      .reduce((sum, [x, y], i) => sum + ((x - points[i][0]) * (y + points[i][1])) / 2, 0);
    assert.ok(Math.abs(area - scores.classes[index].auc) < 0.01, `${area}`);
  }
});

pageTest("of a step past the page's limit, the part with the peak is drawn", async (open) => {
  const events = Array.from({ length: 9000 }, (_, i) => [
    {
      event: "alloc",
      id: i + 1,
      name: `t${i}`,
      bytes: i === 8500 ? 4096 : 8,
      op: `op${i}`,
      step: 1,
    },
    { event: "free", id: i + 1, step: 1 },
  ]);
  const trace = traceOf("long.jsonl", events.flat());
  const page = await open(report(trace));
  await assertMatchesSummary(page, trace);
  assert.match(await text(page, "#answer"), /4.00 KiB, in op8500/);
  assert.match(await text(page, "#notes"), /too much to draw whole/);
});
