import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { after, test } from "node:test";
import {
  bytesOf,
  finish,
  number,
  report,
  scratchFile,
  tensortally,
  text,
  visit,
} from "./browser.js";

after(finish);

const FASHION = "demos/models/fashion.net";
const fashionPage = report(FASHION);

function traceOf(name, events) {
  const header = { event: "header", format: "tensortally-trace", version: 1 };
  return scratchFile(
    name,
    [header, ...events].map((event) => `${JSON.stringify(event)}\n`).join(""),
  );
}

async function assertMatchesSummary(page, trace) {
  const summary = JSON.parse(tensortally("trace", "summary", trace, "--json"));
  const shown = (await page.locator("#figures dd").allTextContents()).slice(0, 4).map(number);
  const { tensor_peak_bytes: peak, allocations, frees, live_at_end_bytes: left } = summary;
  assert.deepEqual(shown, [peak, allocations, frees, left]);
  assert.equal(await bytesOf(page, "#live"), peak);
  for (const [category, bytes] of Object.entries(summary.peak_by_category))
    if (bytes > 0) assert.equal(await bytesOf(page, `#legend [data-category=${category}]`), bytes);
}

// The areas come from the ledger's totals and the bars from each tensor's own first and last moment.
async function assertBarsAddUp(page) {
  const wrong = await page.evaluate(`state.scene.totals.filter((total, moment) =>
    total !== largestAt(state.scene, moment).reduce((sum, life) => sum + life.bytes, 0)).length`);
  assert.equal(wrong, 0);
}

async function column(page, index) {
  return page.locator(`#tensors td:nth-child(${index})`).allTextContents();
}

test("a model's page opens on last-use, at the peak that its trace adds up to", () =>
  visit(fashionPage, async (page) => {
    const trace = scratchFile("last-use.jsonl");
    tensortally("plan", FASHION, "--policy", "last-use", "--trace", trace);
    await assertMatchesSummary(page, trace);
    assert.match(
      await text(page, "#answer"),
      /^Training on 128 images under last-use peaks at .* MiB, in .*% activations.* would lower it most/,
    );
    assert.match(await text(page, "#memory"), /forward pass.*backward pass.*budget .*peak /);
  }));

test("every scene has the peak that `plan` gives", () => {
  const lean = JSON.parse(tensortally("plan", FASHION, "--json"));
  const budget = `--budget=${lean.process_peak_bytes - 3000000}`;
  return visit(report(FASHION, budget), async (page) => {
    const rules = ["--policy=keep-all", "--policy=last-use", "--policy=lean", budget];
    const scenes = ["train", "infer"].flatMap((mode) =>
      rules.map((rule) => ["--mode", mode, rule]),
    );
    for (const [index, options] of scenes.entries()) {
      const peak = JSON.parse(tensortally("plan", FASHION, "--json", ...options)).tensor_peak_bytes;
      assert.equal(await bytesOf(page, `#comparison [data-scene="${index}"] strong`), peak);
      await page.click(`#comparison [data-scene="${index}"]`);
      assert.equal(await bytesOf(page, "#live"), peak);
      await assertBarsAddUp(page);
    }
  });
});

test("stepping makes tensors appear, wait for the backward pass and vanish", () =>
  visit(fashionPage, async (page) => {
    const chips = () => page.locator("#network .chip title").allTextContents();
    await page.keyboard.press("Home");
    assert.deepEqual(await chips(), ["input.pixels"]);
    while (!(await text(page, "#now b")).startsWith("conv1"))
      await page.keyboard.press("ArrowRight");
    assert.deepEqual(await chips(), ["input", "conv1"]);
    const waits = await page.locator("#network .waits title").allTextContents();
    assert.deepEqual(
      waits.map((why) => why.split(" needs")[0]),
      ["conv1's backward step", "maxpool1's backward step"],
    );
    assert.equal(await text(page, "#network .running title"), "conv1");
    await page.keyboard.press("ArrowLeft");
    assert.deepEqual(await chips(), ["input", "input.pixels"]);
    await page.keyboard.press("End");
    assert.ok(!(await chips()).includes("conv1"));
    await page.keyboard.press("p");
    assert.equal(await bytesOf(page, "#live"), number(await text(page, "#figures dd")));
  }));

test("space plays to the end of the step", () =>
  visit(fashionPage, async (page) => {
    await page.clock.install();
    await page.keyboard.press("Space");
    assert.equal(await text(page, "#play"), "Pause");
    await page.clock.runFor(60000);
    assert.match(await text(page, "#now span"), /^(\d+) of \1 /);
    assert.equal(await text(page, "#play"), "Play");
  }));

test("a click on a tensor, in any figure, works out its bytes and says why it lives", () =>
  visit(fashionPage, async (page) => {
    const index = await page.getAttribute('#tensors button:text-is("conv1")', "data-tensor");
    for (const figure of ["#network .chip", "#lifetimes .bar", "#arena .bar", "#tensors button"]) {
      await page.click(`${figure}[data-tensor="${index}"]`);
      const card = await text(page, "#inspector");
      assert.ok(
        card.includes("128 × 28 × 28 × 32 values × 4 bytes (f32) = 12,845,056 bytes"),
        card,
      );
      assert.match(await text(page, "#inspector .why"), /maxpool1's backward step needs its input/);
      await page.keyboard.press("Escape");
      assert.ok(await page.isHidden("#inspector"));
    }
    await page.click('#tensors button:text-is("conv1")');
    await page.locator("#inspector .link").first().click();
    assert.equal(await text(page, "#now b"), "conv1's forward step");
  }));

test("the table sorts and filters", () =>
  visit(fashionPage, async (page) => {
    const bytes = (await column(page, 4)).map(number);
    assert.deepEqual(
      bytes,
      [...bytes].sort((a, b) => b - a),
    );
    await page.click('#tensors th :text("Bytes")');
    assert.deepEqual((await column(page, 4)).map(number), bytes.reverse());
    await page.click('#tensors th :text("Name")');
    await page.fill("#filter", "dense2.weight");
    const suffixes = ["", ".adam_m", ".adam_v", ".grad"];
    assert.deepEqual(
      await column(page, 1),
      suffixes.map((suffix) => `dense2.weight${suffix}`),
    );
  }));

test("it fits a phone and follows the system's dark mode", () =>
  visit(
    fashionPage,
    async (page) => {
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
      const red = async () =>
        number(
          (await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).split(
            ",",
          )[0],
        );
      assert.ok((await red()) < 50);
      await page.click("#theme");
      assert.ok((await red()) > 200);
    },
    { viewport: { width: 360, height: 740 }, colorScheme: "dark" },
  ));

test("a run of a thousand steps gives a small page, with its loss and resident memory", async () => {
  const model = scratchFile("tiny.net", "batch 4\ninput 8x8x1\nconv 4\nrelu\ndense 3\n");
  const [trace, path] = [scratchFile("run.jsonl"), scratchFile("run.html")];
  const options = ["--data", "synthetic", "--steps", "1000", "--json"];
  const lines = tensortally("train", model, ...options, "--trace", trace, "--report", path);
  const lastLoss = JSON.parse(lines.trim().split("\n").at(-2)).loss;
  assert.ok(statSync(path).size < 200000);
  await visit(path, async (page) => {
    await assertMatchesSummary(page, trace);
    await assertBarsAddUp(page);
    assert.equal((await page.getAttribute("#loss .curve", "d")).split("L").length, 1000);
    assert.ok(Math.abs(Number(await text(page, "#loss .last")) / lastLoss - 1) < 1e-3);
    assert.match(await text(page, "#resident .last"), /MiB/);
    assert.ok(await page.isHidden("#comparison"));
  });
});

test("rounds over a large bag are drawn once, with their count", async () => {
  const lines =
    "batch 3000\ninput 64x64x3\nconv 16\nrelu\nconv 16\nrelu\navgpool global\nbag mean\ndense 2\n";
  const path = report(scratchFile("bag.net", lines));
  assert.ok(statSync(path).size < 400000);
  await visit(path, async (page) => {
    await page.click('#policies :text("budget")');
    assert.match(await text(page, "#memory"), /×\d/);
    await assertBarsAddUp(page);
  });
});

test("names stay text", async () => {
  const names = [
    "</script><script>window.attacked=1</script>",
    "<img src=x onerror=window.attacked=1>",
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
    ];
  });
  const trace = traceOf("<b>&lt;.jsonl", events);
  await visit(report(trace), async (page) => {
    assert.equal(await text(page, "h1"), "<b>&lt;.jsonl");
    assert.deepEqual(await column(page, 1), names);
    for (const [index, name] of names.entries()) {
      await page.click(`#network .chip[data-tensor="${index}"]`);
      assert.equal(await text(page, "#inspector h2"), name);
    }
    assert.equal(await page.evaluate(() => window.attacked), undefined);
    assert.equal(await page.locator("img").count(), 0);
  });
});

test("an incomplete TensorFlow log is not passed off as the peak", () => {
  const record = (id, bytes) =>
    `__LOG_MEMORY__ MemoryLogRawAllocation { step_id: 1 operation: "fc" num_bytes: ${bytes} ptr: 4096 ${id} allocator_name: "cpu" }\n`;
  const log = scratchFile("tensorflow.log", record("allocation_id: 1", 64) + record("", 4000));
  return visit(report(log), async (page) => {
    assert.match(await text(page, "#answer"), /^The allocations that could be paired peak at 64 B/);
    assert.match(await text(page, "#notes"), /1 of 2 allocations .* real peak is unknown/);
    assert.match(await text(page, "#network"), /fc64 B/);
  });
});

test("an empty trace and one that was cut short still give a page", async () => {
  await visit(report(traceOf("empty.jsonl", [])), async (page) => {
    assert.equal(await text(page, "#peak"), "0 B");
  });
  const whole = scratchFile("whole.jsonl");
  tensortally("plan", FASHION, "--trace", whole);
  const lines = readFileSync(whole, "utf8");
  const cut = scratchFile("cut.jsonl", lines.slice(0, lines.indexOf('"backward"')));
  await visit(report(cut), async (page) => {
    await assertMatchesSummary(page, cut);
    assert.match(await text(page, "#notes"), /middle of a step.*cut short/);
  });
});
