// The top of the page: the peak, what it is made of, and what would lower it most.
/* exported drawAnswer, drawFigures */
"use strict";

/** @typedef {{saving: number, words: Child[]}} Remedy */

/** @param {Study} scene */
function partsOfPeak(scene) {
  return Object.keys(CATEGORIES)
    .map((category) => ({ category, bytes: bytesOf(scene.moments[scene.peakMoment], category) }))
    .filter(({ bytes }) => bytes > 0)
    .sort((a, b) => b.bytes - a.bytes);
}

/**
 * The lowest of the model's other plans, whose peaks are known exactly.
 * @param {Study} scene
 * @returns {Remedy[]}
 */
function otherPlans(scene) {
  const peers = DATA.scenes.filter(({ plan }) => plan?.mode === scene.plan?.mode);
  const best = peers.reduce((lowest, peer) => (peer.peak < lowest.peak ? peer : lowest));
  if (best.peak >= scene.peak) return [];
  const cost = extraWork(best);
  const lean = peers.find(({ label }) => label === "lean");
  const byBudget = best.label === "budget";
  const words = [
    ...(byBudget ? ["A budget of ", size(best.plan?.budget ?? 0)] : [html("code", {}, best.label)]),
    " would lower it most, to ",
    html("strong", {}, size(best.peak)),
    cost && ` for ${cost}`,
  ];
  if (byBudget && lean && lean.peak < scene.peak)
    words.push("; ", html("code", {}, "lean"), " alone, to ", html("strong", {}, size(lean.peak)));
  words.push(".");
  return [{ saving: scene.peak - best.peak, words }];
}

/**
 * What can be told from the peak alone.
 * @param {Study} scene
 * @returns {Remedy[]}
 */
function estimates(scene) {
  /** @param {string[]} categories */
  const sum = (...categories) =>
    categories.reduce((total, name) => total + bytesOf(scene.moments[scene.peakMoment], name), 0);
  /** @type {(saving: number, ...change: Child[]) => Remedy} */
  const remedy = (saving, ...change) => ({
    saving,
    words: [...change, " would lower it most, by up to ", html("strong", {}, size(saving)), "."],
  });
  const remedies = [remedy(sum("optimizer"), "Plain SGD, which keeps no state,")];
  if ((scene.plan?.batch ?? 0) > 1)
    remedies.push(remedy(sum("input", "activation", "gradient") / 2, "Half the batch"));
  if (!scene.label && scene.plan?.mode === "train" && !scene.plan.recomputedFlops) {
    const lever = scene.plan.policy === "lean" ? "A tighter " : "The lean policy with a ";
    const passing = scene.peak - sum("weight", "optimizer");
    remedies.push(remedy(passing, lever, html("code", {}, "--budget")));
  }
  const [largest] = largestAt(scene, scene.peakMoment);
  if (largest) {
    const name = tensorButton(largest, scene.peakMoment);
    const words = [
      "Look first at the largest tensor, ",
      name,
      ": ",
      html("strong", {}, size(largest.bytes)),
      ".",
    ];
    // How far it can shrink is unknown, so it counts for only part of its size.
    remedies.push({ saving: largest.bytes / 4, words });
  }
  return remedies;
}

/** @param {Study} scene */
function subject({ plan, label, complete }) {
  if (!complete) return ["The allocations that could be paired peak at "];
  if (!plan) return ["Tensors peak at "];
  const work = `${plan.mode === "train" ? "Training" : "Inference"} on ${plural(plan.batch, "image")}`;
  const rule =
    label === "budget" ? `a budget of ${size(plan.budget)}` : html("code", {}, plan.policy);
  return [work, " under ", rule, " peaks at "];
}

/**
 * What a reader must know before trusting the figures.
 * @param {Scene} scene
 */
function caveats(scene) {
  const { allocations, unpairedAllocations, refused, cutLine } = scene;
  const paired = `${count(allocations - unpairedAllocations)} of ${plural(allocations, "allocation")}`;
  return [
    scene.note,
    !scene.complete &&
      `This log is incomplete: ${paired} could be followed. The page shows only those, and the program's real peak is unknown.`,
    refused && `An allocation was refused: ${refused.name}, ${size(refused.bytes)}.`,
    scene.unfinishedRuns > 0 && "The trace ends in the middle of a step.",
    cutLine > 0 && `The last line, ${count(cutLine)}, was cut short and is left out.`,
    scene.partial &&
      "There is too much to draw whole: the totals cover everything, the figures only the part around the peak.",
  ].flatMap((note) => note || []);
}

/** @param {Study} scene */
function drawAnswer(scene) {
  const parts = partsOfPeak(scene);
  const named = parts
    .filter(({ category, bytes }) => category !== "unknown" && bytes >= scene.peak / 50)
    .slice(0, 3)
    .map(({ category, bytes }) =>
      html(
        "span",
        { class: `term ${category}` },
        share(bytes, scene.peak),
        " ",
        CATEGORIES[category],
      ),
    );
  const remedies = [...otherPlans(scene), ...estimates(scene)];
  const best = remedies.reduce((most, remedy) => (remedy.saving > most.saving ? remedy : most));
  fill(
    byId("answer"),
    subject(scene),
    html("strong", { id: "peak" }, size(scene.peak)),
    `, in ${stepName(scene.moments[scene.peakMoment])}`,
    named.length > 0 && [": ", ...listed(named)],
    ". ",
    best.saving > 0 && html("span", { class: "remedy" }, best.words),
  );
  fill(
    byId("notes"),
    caveats(scene).map((note) => html("li", {}, note)),
  );
  fill(
    byId("composition"),
    parts.map(({ category, bytes }) =>
      html("span", { class: category, style: `flex-grow: ${(1000 * bytes) / scene.peak}` }),
    ),
  );
  fill(
    byId("legend"),
    Object.keys(CATEGORIES)
      .filter((category) => scene.moments.some((moment) => bytesOf(moment, category) > 0))
      .map((category) => ({ category, bytes: bytesOf(scene.moments[scene.peakMoment], category) }))
      .sort((a, b) => b.bytes - a.bytes)
      .map(({ category, bytes }) =>
        html(
          "li",
          { class: `key ${category}`, "data-category": category, title: plural(bytes, "byte") },
          CATEGORIES[category],
          " ",
          html("b", {}, size(bytes)),
        ),
      ),
  );
}

/**
 * The exact totals, as `trace summary` gives them.
 * @param {Study} scene
 */
function drawFigures({ peak, allocations, frees, liveAtEnd, plan, complete }) {
  const figures = [
    [complete ? "Tensor peak" : "Peak of what was paired", plural(peak, "byte")],
    ["Allocations", count(allocations)],
    ["Frees", count(frees)],
    ["Live at the end", plural(liveAtEnd, "byte")],
  ];
  if (plan) figures.push(["Arena", plural(plan.arena, "byte")]);
  if (plan?.overhead) figures.push(["Process, as planned", size(plan.arena + plan.overhead)]);
  fill(
    byId("figures"),
    figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}
