// Words: what the current operation does, and all that is known of the chosen tensor.

const MOST_LISTED = 12;

/** @param {Value} value */
const tensorButton = ({ category, index, name }) =>
  html("button", { class: `tensor ${category}`, "data-tensor": index }, name);

/** @type {<T>(items: T[], show: (item: T) => Child) => Child[]} */
const firstFew = (items, show) => [
  ...items.slice(0, MOST_LISTED).map(show),
  items.length > MOST_LISTED && ` and ${count(items.length - MOST_LISTED)} more`,
];

/** @param {number} now */
function showNow(now) {
  const { moments, totals, times } = scene;
  const { device, band, rows = 0 } = moments[now];
  const facts = [
    band && `band ${count(band[0])} of ${count(band[1])}`,
    isPartOfBatch(moments[now]) && plural(rows, "image"),
    times[now] > 1 && `×${count(times[now])}`,
    device !== "cpu:0" && device,
  ].map((fact) => fact && ` · ${fact}`);
  const live = html("span", { id: "live", title: plural(totals[now], "byte") }, size(totals[now]));
  fill(
    byId("now"),
    html("b", { title: momentName(moments[now]) }, momentName(moments[now])),
    html("span", {}, `${count(now + 1)} of ${count(moments.length)} · `, live, " live", facts),
  );
}

/** @param {number} now */
function narrate(now) {
  const { reads = [], writes = [], fused = [] } = scene.moments[now];
  /** @param {Value[]} values */
  const buttons = (values) => values.length > 0 && firstFew(values, tensorButton);
  /** @param {Access} access */
  const valueOf = ([index, name]) => {
    const { values } = scene.lives[index];
    return values.find((value) => value.name === name) ?? values[0];
  };
  /** @param {Access[]} accesses */
  const used = (accesses) =>
    buttons(accesses.map(valueOf).sort((a, b) => rowGroup(a) - rowGroup(b)));
  /** @param {(life: Life) => boolean} test */
  const held = (test) => buttons(scene.lives.filter(test).map((life) => valueAt(life, now)));
  const facts = factRows([
    ["reads", used(reads)],
    writes.length > 0 ? ["writes", used(writes)] : ["allocates", held(({ born }) => born === now)],
    // A log may tell of a free without saying whose it is.
    ["then freed", held(({ died }) => died === now)],
  ]);
  const reasons = new Set(reads.flatMap(([, , why]) => (why ? [`${why}.`] : [])));
  const fusion = fused.length > 1 && [" One fused step covers ", listed(fused), "."];
  const box = fill(
    byId("narration"),
    html("dl", { class: "facts" }, facts),
    html("p", {}, strong([...reasons].join(" ")), fusion),
  );
  // It grows to fit and does not shrink, so that the network below does not jump at each step.
  box.style.minHeight = `${box.offsetHeight}px`;
}

/** @type {(lives: Life[], now: number) => HTMLElement} */
function largestList(lives, now) {
  const rows = firstFew(lives, (life) => [tensorButton(valueAt(life, now)), boldSize(life.bytes)]);
  return html("ol", { class: "sizes" }, each("li", rows));
}

/**
 * Takes the network's place for a log that names no layers.
 * @param {number} now
 */
function showLargest(now) {
  fill(byId("network"), largestList(largestAt(now), now));
  fill(byId("network-columns"), html("small", {}, "The largest live tensors"));
}

/**
 * "128 × 28 × 28 × 32 values × 4 bytes (f32) = 12,845,056 bytes".
 * @param {Life} life
 */
function workedBytes({ shape, dtype, bytes }) {
  const total = plural(bytes, "byte") + (bytes < 1024 ? "" : ` = ${size(bytes)}`);
  const one = bytes / shape.reduce((product, side) => product * side, 1);
  if (shape.length === 0 || !Number.isInteger(one * 8)) return total;
  const width = one < 1 ? plural(one * 8, "bit") : plural(one, "byte");
  return `${shape.map(count).join(" × ")} values × ${width}${dtype ? ` (${dtype})` : ""} = ${total}`;
}

/** @param {Value} value */
function tensorFacts({ life, name, shape, made, cost }) {
  /** @param {number} moment */
  const goTo = (moment, words = momentName(scene.moments[moment])) =>
    link({ "data-moment": moment }, words);
  const dimensions = shape.length > 0 && `[${shape.join(", ")}]`;
  if (!life)
    return factRows([
      ["Shape", dimensions && `${dimensions} for each image`],
      ["Bytes", "none"],
      ["Fused into", made !== undefined && goTo(made)],
    ]);
  const lastRead = life.reads.findLast((read) => read.name === name);
  const names = life.values.map((value, i) => [i > 0 && "→ ", tensorButton(value)]);
  const freedIn = life.freedIn ?? "the log says when, but not by which operation";
  return factRows([
    ["Shape", dimensions],
    ["Bytes", workedBytes(life)],
    ["Made", made === undefined ? "before this step" : goTo(made)],
    ["Operator", life.operator],
    ["Line", life.source],
    ["Replay", cost > 0 && `${costWords(cost)} more arithmetic`],
    ["One buffer", life.values.length > 1 && names],
    ["Last read", lastRead && goTo(lastRead.moment)],
    ["Freed", life.died === undefined ? "not in this step" : goTo(life.died, freedIn)],
    ["Place", life.offset >= 0 && `${life.device}, offset ${count(life.offset)}`],
  ]);
}

/** @param {Value} value */
function tensorCard(value) {
  const lead = strong(value.life ? "Why it lives this long: " : "Fused: ");
  return [
    html("h2", {}, value.name),
    html("span", { class: `key ${value.category}` }, CATEGORIES[value.category]),
    html("p", { class: "why" }, lead, value.why, "."),
    html("dl", { class: "facts" }, tensorFacts(value)),
  ];
}

/**
 * "62.8 MiB in 12 tensors (activations 62.0 MiB in 8, weights 0.80 MiB in 4)"
 * @param {{category: string, bytes: number}[]} tensors
 */
function holdings(tensors) {
  const parts = Object.keys(CATEGORIES)
    .map((name) => tensors.filter(({ category }) => category === name))
    .filter((part) => part.length > 0)
    .sort((a, b) => totalBytes(b) - totalBytes(a))
    .map(
      (part) =>
        `${CATEGORIES[part[0].category]} ${size(totalBytes(part))} in ${count(part.length)}`,
    );
  const whole = `${size(totalBytes(tensors))} in ${plural(tensors.length, "tensor")}`;
  return parts.length > 1 ? `${whole} (${parts.join(", ")})` : whole;
}

/**
 * What a line made, or a module with all that are inside it. A star in a path is any number.
 * @type {(group: string, now: number) => Child}
 */
function groupCard(group, now) {
  const wanted = group.split(/[./]/);
  /** @type {(parts: string[]) => boolean} */
  const isWanted = (parts) =>
    wanted.every((part, i) => part === parts[i] || (part === "*" && /^\d+$/.test(parts[i])));
  /** @param {Life} life */
  const pathOf = ({ layer, name }) => (layer ?? name).split(/[./]/);
  const lives = largestAt(now).filter(
    (life) => isWanted(pathOf(life)) || (life.source ?? "(unknown)") === group,
  );
  const nests = lives.map(pathOf).some((parts) => parts.length > wanted.length && isWanted(parts));
  const when = now === scene.peakMoment ? "At the peak" : `In ${stepName(scene.moments[now])}`;
  const words = `${when} it holds ${holdings(lives)}${nests ? ", with the modules inside it" : ""}.`;
  return [html("h2", {}, group), html("p", { class: "why" }, words), largestList(lives, now)];
}

/**
 * Puts the card in the lower corner that is further from what was clicked. Where both would cover
 * that, as on a phone, the page scrolls to lift it above the card.
 * @type {(card: HTMLElement, clicked: DOMRect) => void}
 */
function keepClear(card, clicked) {
  card.classList.toggle("right", clicked.left < innerWidth - clicked.right);
  const { left, right, top } = card.getBoundingClientRect();
  if (clicked.left < right && clicked.right > left && clicked.bottom > top - 8)
    scrollBy(0, clicked.bottom - top + 8);
}

/** @param {Element} [source] what was clicked */
function drawCard(source) {
  const { chosen, moment } = state;
  const card = byId("inspector");
  const clicked = source && !card.contains(source) && source.getBoundingClientRect();
  const contents =
    typeof chosen === "string" ? groupCard(chosen, moment) : chosen && tensorCard(chosen);
  fill(card, html("button", { id: "close", "aria-label": "Close" }, "×"), contents).hidden =
    !chosen;
  // The end of the page can be scrolled out from under it.
  document.body.style.marginBottom = `${card.offsetHeight}px`;
  if (chosen && clicked) keepClear(card, clicked);
}
