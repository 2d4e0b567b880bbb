// The first screen for a PyTorch recording, a profile and a CUDA memory snapshot.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  box,
  bytesOf,
  click,
  filter,
  pageTest,
  report,
  scratchFile,
  tensortally,
  text,
  texts,
  traceOf,
} from "./browser.js";
import { assertBarsAddUp, assertMatchesSummary } from "./figures.js";

const MIB = 2 ** 20;

// Three blocks, whose attention keeps 62 MiB in eight tensors, and whose MLP keeps 4 MiB.
function recording() {
  const kept = [0, 1, 2].flatMap((block) => [
    ...[16, 16, 16, 4, 4, 2, 2, 2].map((size) => [`layers.${block}.self_attn`, size, 20]),
    [`layers.${block}.mlp`, 4, 21],
  ]);
  const modules = [...new Set(kept.flatMap(([layer]) => [layer, layer.slice(0, 8)]))];
  const forward = kept.flatMap(([layer, size, line], i) => {
    const [id, name, where] = [i + 1, `${layer}.t${i}`, { op: layer, phase: "forward", step: 1 }];
    const about = {
      layer,
      bytes: size * MIB,
      shape: [4, size * 65536],
      dtype: "f32",
      category: "activation",
    };
    return [
      { event: "alloc", id, name, source: `/home/net/model.py:${line}`, ...about, ...where },
      { event: "op", action: "aten::mul", reads: i ? [i] : [], writes: [{ id, name }], ...where },
    ];
  });
  const backward = kept.map(([op], i) => [
    { event: "op", op, phase: "backward", step: 1, reads: [i + 1] },
    { event: "free", id: i + 1, op, phase: "backward", step: 1 },
  ]);
  return traceOf("recording.jsonl", [
    { event: "start" },
    ...modules.map((name) => ({ event: "module", name, kind: "Module" })),
    ...modules.map((name) => ({ event: "layer", name, shape: [1, 256, 128] })),
    ...forward,
    ...backward.toReversed().flat(),
    { event: "step", step: 1 },
    { event: "stop", step: 1 },
  ]);
}

pageTest(
  "a recording's first screen says which module holds most, and what to change",
  async (open) => {
    const trace = recording();
    const page = await open(report(trace));
    assert.match(
      await text(page, "#answer"),
      /holds most is layers\.\*\.self_attn, 3 times: 186.0 MiB/,
    );
    assert.deepEqual(await texts(page, "#lines li"), [
      "model.py:20186.0 MiB94%",
      "model.py:2112.0 MiB6%",
    ]);
    const { changes } = JSON.parse(tensortally("trace", "advise", trace, "--json"));
    assert.ok(changes.length > 0);
    assert.deepEqual(
      await texts(page, "#changes pre"),
      changes.map(({ code }) => code),
    );
    assert.ok((await text(page, "#answer")).includes(changes[0].description));
    assert.ok((await box(page, "#program")).bottom < 900);
    await page.select("#depth", "1");
    assert.deepEqual(await texts(page, "#modules li"), ["layers.*, 3 times198.0 MiB100%"]);
    await click(page, "#lines button", "model.py:21");
    assert.equal(
      await text(page, "#inspector .why"),
      "At the peak it holds 12.0 MiB in 3 tensors.",
    );
  },
);

pageTest("a module's total shows in the network, on its card and in the table", async (open) => {
  const page = await open(report(recording()));
  const name = "layers.0.self_attn";
  assert.equal(await text(page, `#network [data-group="${name}"]`), "8 tensors62.0 MiB");
  assert.equal(
    (await texts(page, `#network [data-layer="${name}"] text`)).slice(0, 2).join(""),
    name,
  );
  await click(page, `#network [data-layer="${name}"]`);
  assert.equal(await text(page, "#inspector .why"), "At the peak it holds 62.0 MiB in 8 tensors.");
  assert.equal((await texts(page, "#inspector li")).length, 8);
  await filter(page, name);
  assert.equal(
    await text(page, "#table-count"),
    "8 of 27 match, with 62.0 MiB in 8 tensors at the peak",
  );
});

pageTest("a recording's replays show as recomputation, with their arithmetic", async (open) => {
  const make = (id, phase, recomputed_flops) => [
    { event: "alloc", id, name: "fc", bytes: MIB, category: "activation", op: "fc", phase },
    { event: "op", op: "fc", phase, writes: [{ id, name: "fc" }], recomputed_flops },
  ];
  const trace = traceOf("replay.jsonl", [
    { event: "start" },
    ...make(1, "forward"),
    { event: "free", id: 1, op: "fc", phase: "forward" },
    ...make(2, "recompute", 2.5e9),
    { event: "op", op: "fc", phase: "backward", reads: [2] },
    { event: "free", id: 2, op: "fc", phase: "backward" },
    { event: "stop" },
  ]);
  const page = await open(report(trace));
  assert.match(await text(page, "#memory"), /recomputed/);
  assert.match(await text(page, "#fitting"), /drops 1 tensor,.* for 2.5 GFLOP more arithmetic/);
  await click(page, "#fitting .tensor");
  assert.match(await text(page, "#inspector .why"), /computed again instead of being kept/);
});

execFileSync("python3", ["-B", "tests/trace/snapshots.py", scratchFile("")]);

pageTest("a snapshot's page adds up, and leads with running out of memory", async (open) => {
  let page = await open(report(scratchFile("train.pickle")));
  await assertMatchesSummary(page, scratchFile("train.pickle"));
  await assertBarsAddUp(page);
  assert.match(await text(page, "#answer"), /holds most is model:50: 48.0 MiB/);
  assert.equal(await text(page, "#lines li"), "model.py:1232.0 MiB40%");
  page = await open(report(scratchFile("oom.pickle")));
  assert.match(
    await text(page, "#alerts"),
    /^Out of memory: .* 30.0 MiB with 50.0 MiB in use on cuda:0, at net.model.py:12/,
  );
  assert.match((await texts(page, "#alerts li")).at(-1), /^Fragmentation is the cause/);
});

pageTest("each device has its own figures, in a snapshot and in a profile", async (open) => {
  const memory = (ts, type, Bytes) => ({
    name: "[memory]",
    ts,
    args: { Bytes, Addr: ts, "Device Type": type, "Device Id": 0 },
  });
  const events = [memory(1, 0, 300 * MIB), memory(2, 1, 200 * MIB), memory(3, 0, MIB)];
  const profile = scratchFile("profile.json", JSON.stringify({ traceEvents: events }));
  for (const [source, opening, other, size] of [
    [scratchFile("devices.pickle"), "cuda:1", "cuda:0", 81],
    [profile, "cuda:0", "cpu", 301],
  ]) {
    const page = await open(report(source));
    assert.ok((await text(page, "#answer")).startsWith(`Tensors on ${opening} peak at 200.0 MiB`));
    await assertBarsAddUp(page);
    await click(page, "#devices button", other);
    assert.equal(await bytesOf(page, "#live"), size * MIB);
    await assertBarsAddUp(page);
  }
});
