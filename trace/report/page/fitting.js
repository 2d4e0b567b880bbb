// What a step does to fit its limit: replays, a few images at a time, and bands of lines.

function replays() {
  /** @type {Map<string, Value>} each name once, with the cost of all its replays */
  const byName = new Map();
  for (const value of scene.values.filter(({ recomputed }) => recomputed)) {
    const known = byName.get(value.name) ?? { ...value, cost: 0 };
    byName.set(value.name, { ...known, cost: known.cost + value.cost });
  }
  if (byName.size === 0) return false;
  const replayed = [...byName.values()].sort((a, b) => b.cost - a.cost);
  const total = sum(replayed, ({ cost }) => cost);
  const costliest = replayed
    .slice(0, 3)
    .filter(({ cost }) => cost > 0)
    .map((value) => [tensorButton(value), " ", costWords(value.cost)]);
  return [
    strong("Recomputed. "),
    `The step drops ${plural(replayed.length, "tensor")}, to be made again when next needed`,
    total > 0 && [`, for ${costWords(total)} more arithmetic. The costliest: `, listed(costliest)],
    ". ",
    link({ "data-filter": "recomputed" }, "List them all"),
  ];
}

/**
 * "17 layers, from conv1 to maxpool6, run".
 * @param {Moment[]} moments
 */
function layersIn(moments) {
  const used = new Set(moments.flatMap(({ op, fused = [] }) => [op, ...fused]));
  const names = scene.layers.map(({ name }) => name).filter((name) => used.has(name));
  if (names.length < 2) return names.length > 0 ? `${names[0]} runs` : "Some layers run";
  return `${count(names.length)} layers, from ${names[0]} to ${names.at(-1)}, run`;
}

function chunks() {
  const moments = scene.moments.filter(isPartOfBatch);
  if (moments.length === 0 || !isLimited()) return false;
  const most = Math.max(...moments.map(({ rows = 0 }) => rows));
  return [
    strong("A few images at a time. "),
    `${layersIn(moments)} on ${most > 1 ? "up to " : ""}${count(most)} of the `,
    `${count(batchOf(scene))} images at once, so that only those images' tensors are in memory.`,
  ];
}

function bands() {
  const moments = scene.moments.filter(({ band }) => band);
  if (moments.length === 0) return false;
  const counts = new Set(moments.map(({ band }) => band?.[1] ?? 0));
  const { flops = 0, recomputedFlops = 0 } = scene.plan ?? {};
  const overlap = recomputedFlops - sum(scene.moments, (moment) => moment.recomputedFlops ?? 0);
  const isPriced = !scene.partial && overlap > flops / 2000;
  return [
    svg("svg", { id: "bands", viewBox: "0 0 1 1", "aria-hidden": "true" }),
    strong("Bands of lines. "),
    `${layersIn(moments)} on each picture in ${counts.size > 1 ? "up to " : ""}`,
    `${count(Math.max(...counts))} bands, one after another, so that only a band of each output `,
    "is in memory. A window near a band's edge reaches into the next, so bands overlap",
    isPriced && `, which adds ${costWords(overlap)} to the arithmetic`,
    ". The result is that of the whole picture.",
  ];
}

/**
 * Marks on the picture a moment's band, and the further bands that it stands for.
 * @param {number} now
 */
function showBand(now) {
  const [band, total] = scene.moments[now].band ?? [1, 1];
  /** @type {(style: string, bands: number) => SVGElement} */
  const stripe = (style, bands) =>
    svg("rect", { class: style, y: (band - 1) / total, width: 1, height: bands / total });
  byId("bands")?.replaceChildren(stripe("repeats", scene.times[now]), stripe("running", 1));
}

const drawFitting = () => fillSection("fitting", each("li", [bands(), chunks(), replays()]));
