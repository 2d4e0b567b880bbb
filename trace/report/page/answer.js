// The top of the page: the peak, what it is made of, and what to know before trusting it.
/* exported drawAnswer, drawFigures */
"use strict";

/** @param {Study} scene */
function partsOfPeak(scene) {
  return Object.keys(CATEGORIES)
    .map((category) => ({ category, bytes: bytesOf(scene.moments[scene.peakMoment], category) }))
    .filter(({ bytes }) => bytes > 0)
    .sort((a, b) => b.bytes - a.bytes);
}

/** @param {Scene} scene */
function subject(scene) {
  const { plan, variant, complete, device, pool, smallestBudget } = scene;
  if (!complete) return ["The allocations that could be paired peak at "];
  if (!plan) return [device ? `Tensors on ${device} peak at ` : "Tensors peak at "];
  const precision = variant?.precision === "bf16" ? ` in ${precisionName(scene)}` : "";
  const work = `${modeName(scene)} on ${plural(plan.batch, "image")}${precision}`;
  const rule = hasBudget(scene)
    ? `a budget of ${size(plan.budget)}`
    : html("code", {}, plan.policy);
  const place = pool > 0 && ` in a pool of ${size(pool)}`;
  if (variant?.fits !== false) return [work, " under ", rule, place, " peaks at "];
  return [
    work,
    " ",
    strong("does not fit"),
    " under ",
    rule,
    place,
    smallestBudget > plan.budget && `; the smallest that does is ${size(smallestBudget)}`,
    ". With no limit it peaks at ",
  ];
}

/**
 * What went wrong, which comes before the answer.
 * @param {Scene} scene
 */
function alertsOf({ alerts, refused, usedAtRefusal, fragmented }) {
  const unused = `the allocator held ${size(fragmented)}`;
  return [
    refused &&
      `Out of memory: ${refused.name} was refused ${size(refused.bytes)}, with ${size(usedAtRefusal)} in use${refused.source ? `, at ${refused.source}` : ""}.`,
    fragmented > 0 &&
      `Fragmentation${refused ? ` is the cause: ${unused} unused, but in pieces that were too small` : `: ${unused} more than the tensors' peak`}. Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.`,
    ...alerts,
  ].flatMap((alert) => alert || []);
}

/**
 * What a reader must know before trusting the figures.
 * @param {Scene} scene
 */
function caveats(scene) {
  const { allocations, unpairedAllocations, cutLine } = scene;
  const paired = `${count(allocations - unpairedAllocations)} of ${plural(allocations, "allocation")}`;
  return [
    ...scene.notes,
    !scene.complete &&
      `This log is incomplete: ${paired} could be followed. The page shows only those, and the program's real peak is unknown.`,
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
  fill(
    byId("answer"),
    subject(scene),
    html("strong", { id: "peak" }, size(scene.peak)),
    `, in ${stepName(scene.moments[scene.peakMoment])}`,
    named.length > 0 && [": ", ...listed(named)],
    ". ",
    html("span", { class: "remedy" }, advice(scene)),
  );
  fill(byId("growth"), growthWords(scene)).classList.toggle("grows", scene.growth.grows);
  fill(
    byId("alerts"),
    alertsOf(scene).map((alert) => html("li", {}, alert)),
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
          { "data-category": category, title: plural(bytes, "byte") },
          html(
            "button",
            { class: `key ${category}`, "data-filter": CATEGORIES[category] },
            CATEGORIES[category],
            " ",
            html("b", {}, size(bytes)),
          ),
        ),
      ),
  );
}

/**
 * The exact totals, as `trace summary` gives them.
 * @param {Study} scene
 */
function drawFigures({ peak, allocations, frees, liveAtEnd, reserved, plan, complete }) {
  const figures = [
    [complete ? "Tensor peak" : "Peak of what was paired", plural(peak, "byte")],
    ["Allocations", count(allocations)],
    ["Frees", count(frees)],
    ["Live at the end", plural(liveAtEnd, "byte")],
  ];
  if (plan) figures.push(["Arena", plural(plan.arena, "byte")]);
  else if (reserved) figures.push(["Reserved at the end", plural(reserved, "byte")]);
  if (plan?.overhead) figures.push(["Process, as planned", size(plan.arena + plan.overhead)]);
  fill(
    byId("figures"),
    figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}
