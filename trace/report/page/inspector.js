// Words: what the current operation does, and all that is known of the chosen tensor.
/* exported tensorButton, holdings, narrate, drawLargest, inspect */
"use strict";

const MOST_NARRATED = 12;

/** @param {Value} value */
function tensorButton({ category, index, name }) {
  return html("button", { class: `tensor ${category}`, "data-tensor": index }, name);
}

/**
 * @param {Study} scene
 * @param {number} now
 */
function drawNow(scene, now) {
  const moment = scene.moments[now];
  const { device, band, rows = 0 } = moment;
  const total = scene.totals[now];
  const facts = [
    band && `band ${count(band[0])} of ${count(band[1])}`,
    isPartOfBatch(scene, moment) && plural(rows, "image"),
    scene.times[now] > 1 && `×${count(scene.times[now])}`,
    device !== "cpu:0" && device,
  ];
  fill(
    byId("now"),
    html("b", { title: momentName(moment) }, momentName(moment)),
    html(
      "span",
      {},
      `${count(now + 1)} of ${count(scene.moments.length)} · `,
      html("span", { id: "live", title: plural(total, "byte") }, size(total)),
      " live",
      facts.map((fact) => fact && ` · ${fact}`),
    ),
  );
}

/**
 * @param {Study} scene
 * @param {number} now
 */
function narrate(scene, now) {
  const { reads = [], writes = [], fused = [] } = scene.moments[now];
  /** @param {Access[]} accesses */
  const used = (accesses) =>
    accesses
      .map(([index, name]) => {
        const { values } = scene.lives[index];
        return values.find((value) => value.name === name) ?? values[0];
      })
      .sort((a, b) => rowGroup(a) - rowGroup(b));
  /** @param {(life: Life) => boolean} test */
  const held = (test) => scene.lives.filter(test).map((life) => valueAt(life, now));
  /** @type {[string, Value[]][]} */
  const lines = [
    ["reads", used(reads)],
    writes.length > 0 ? ["writes", used(writes)] : ["allocates", held(({ born }) => born === now)],
    // A log may tell of a free without saying whose it is.
    ["then freed", held(({ died }) => died === now)],
  ];
  const reasons = new Set(reads.flatMap(([, , why]) => (why ? [`${why}.`] : [])));
  const box = byId("narration");
  drawNow(scene, now);
  fill(
    box,
    html(
      "dl",
      {},
      lines
        .filter(([, values]) => values.length > 0)
        .flatMap(([verb, values]) => [
          html("dt", {}, verb),
          html(
            "dd",
            {},
            values.slice(0, MOST_NARRATED).map(tensorButton),
            values.length > MOST_NARRATED && ` and ${count(values.length - MOST_NARRATED)} more`,
          ),
        ]),
    ),
    html(
      "p",
      {},
      html("b", {}, [...reasons].join(" ")),
      fused.length > 1 && [" One fused step covers ", ...listed(fused), "."],
    ),
  );
  // It grows to fit and does not shrink, so that the network below does not jump at each step.
  box.style.minHeight = `${box.offsetHeight}px`;
}

/** @type {(lives: Life[], now: number) => HTMLElement} */
const largestList = (lives, now) =>
  html(
    "ol",
    { class: "largest" },
    lives
      .slice(0, MOST_NARRATED)
      .map((life) =>
        html("li", {}, tensorButton(valueAt(life, now)), html("b", {}, size(life.bytes))),
      ),
    lives.length > MOST_NARRATED &&
      html("li", {}, `and ${count(lives.length - MOST_NARRATED)} more`),
  );

/**
 * Takes the network's place for a log that names no layers.
 * @param {Study} scene
 * @returns {Follower}
 */
function drawLargest(scene) {
  return (now) => {
    fill(byId("network"), largestList(largestAt(scene, now), now));
    fill(byId("network-columns"), html("small", {}, "The largest live tensors"));
  };
}

/**
 * "128 × 28 × 28 × 32 values × 4 bytes (f32) = 12,845,056 bytes".
 * @param {Life} life
 */
function workedBytes({ shape, dtype, bytes }) {
  const total = plural(bytes, "byte") + (bytes < 1024 ? "" : ` = ${size(bytes)}`);
  const each = bytes / shape.reduce((product, side) => product * side, 1);
  if (shape.length === 0 || !Number.isInteger(each * 8)) return total;
  const width = each < 1 ? plural(each * 8, "bit") : plural(each, "byte");
  return `${shape.map(count).join(" × ")} values × ${width}${dtype ? ` (${dtype})` : ""} = ${total}`;
}

/**
 * @param {Study} scene
 * @param {Value} value
 * @returns {[string, Child | Child[]][]}
 */
function factsOf(scene, { life, name, shape, made, cost }) {
  /** @type {(moment: number, words?: string) => HTMLElement} */
  const link = (moment, words = momentName(scene.moments[moment])) =>
    html("button", { class: "link", "data-moment": moment }, words);
  const dimensions = shape.length > 0 && `[${shape.join(", ")}]`;
  if (!life)
    return [
      ["Shape", `${dimensions} for each image`],
      ["Bytes", "none"],
      ["Fused into", made !== undefined && link(made)],
    ];
  const lastRead = life.reads.findLast((read) => read.name === name);
  const names = life.values.flatMap((value, i) => [i > 0 && "→ ", tensorButton(value)]);
  const freedIn = life.freedIn ?? "the log says when, but not by which operation";
  return [
    ["Shape", dimensions],
    ["Bytes", workedBytes(life)],
    ["Made", made === undefined ? "before this step" : link(made)],
    ["Operator", life.operator],
    ["Line", life.source],
    ["Replay", cost > 0 && `${costShare(scene, cost)} of the step's arithmetic`],
    ["One buffer", life.values.length > 1 && names],
    ["Last read", lastRead && link(lastRead.moment)],
    ["Freed", life.died === undefined ? "not in this step" : link(life.died, freedIn)],
    ["Place", life.offset >= 0 && `${life.device}, offset ${count(life.offset)}`],
  ];
}

/**
 * Puts the card in the lower corner that is further from what was clicked. Where both would cover
 * that, as on a phone, the page scrolls to lift it above the card.
 * @param {HTMLElement} card
 * @param {DOMRect} clicked
 */
function keepClear(card, clicked) {
  card.classList.toggle("right", clicked.left < innerWidth - clicked.right);
  const { left, right, top } = card.getBoundingClientRect();
  if (clicked.left < right && clicked.right > left && clicked.bottom > top - 8)
    scrollBy(0, clicked.bottom - top + 8);
}

/**
 * "62.8 MiB in 12 tensors (activations 62.0 MiB in 8, weights 0.80 MiB in 4)"
 * @param {{category: string, bytes: number}[]} tensors
 */
function holdings(tensors) {
  /** @param {{bytes: number}[]} some */
  const sum = (some) => some.reduce((total, { bytes }) => total + bytes, 0);
  const parts = Object.keys(CATEGORIES)
    .map((name) => tensors.filter(({ category }) => category === name))
    .filter((part) => part.length > 0)
    .sort((a, b) => sum(b) - sum(a))
    .map((part) => `${CATEGORIES[part[0].category]} ${size(sum(part))} in ${count(part.length)}`);
  const whole = `${size(sum(tensors))} in ${plural(tensors.length, "tensor")}`;
  return parts.length > 1 ? `${whole} (${parts.join(", ")})` : whole;
}

/**
 * What a line made, or a module with all that are inside it. A star in a path is any number.
 * @param {Study} scene
 * @param {string} group
 * @param {number} now
 */
function groupCard(scene, group, now) {
  const wanted = group.split(/[./]/);
  const lives = largestAt(scene, now).filter(({ layer, name, source = "(unknown)" }) => {
    const path = (layer ?? name).split(/[./]/);
    const fits = wanted.every(
      (part, i) => part === path[i] || (part === "*" && /^\d+$/.test(path[i])),
    );
    return fits || source === group;
  });
  const when = now === scene.peakMoment ? "At the peak" : `In ${stepName(scene.moments[now])}`;
  return [
    html("h2", {}, group),
    html("p", { class: "why" }, `${when} it holds ${holdings(lives)}.`),
    largestList(lives, now),
  ];
}

/** @type {(scene: Study, value: Value) => Child[]} */
const tensorCard = (scene, value) => [
  html("h2", {}, value.name),
  html("span", { class: `key ${value.category}` }, CATEGORIES[value.category]),
  html(
    "p",
    { class: "why" },
    html("b", {}, value.life ? "Why it lives this long: " : "Fused: "),
    value.why,
    ".",
  ),
  html(
    "dl",
    {},
    factsOf(scene, value).flatMap(([name, fact]) =>
      fact ? [html("dt", {}, name), html("dd", {}, fact)] : [],
    ),
  ),
];

/**
 * @param {Study} scene
 * @param {Value | string | undefined} chosen a tensor, or the name of a module or a line
 * @param {number} now
 * @param {Element} [source] what was clicked
 */
function inspect(scene, chosen, now, source) {
  const card = byId("inspector");
  const clicked = source && !card.contains(source) && source.getBoundingClientRect();
  card.hidden = !chosen;
  if (chosen)
    fill(
      card,
      html("button", { id: "close", "aria-label": "Close" }, "×"),
      typeof chosen === "string" ? groupCard(scene, chosen, now) : tensorCard(scene, chosen),
    );
  // The end of the page can be scrolled out from under it.
  document.body.style.marginBottom = `${card.offsetHeight}px`;
  if (chosen && clicked) keepClear(card, clicked);
}
