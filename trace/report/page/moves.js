// What a plan does to fit its limit: replays, a few images at a time, and bands of lines.
/* exported drawMoves */
"use strict";

/**
 * @param {Study} scene
 * @returns {Child[] | false}
 */
function replays(scene) {
  /** @type {Map<string, {value: Value, cost: number}>} */
  const byName = new Map();
  for (const value of scene.values.filter(({ recomputed }) => recomputed)) {
    const known = byName.get(value.name) ?? { value, cost: 0 };
    byName.set(value.name, { ...known, cost: known.cost + value.cost });
  }
  const replayed = [...byName.values()].sort((a, b) => b.cost - a.cost);
  const total = replayed.reduce((sum, { cost }) => sum + cost, 0);
  const costliest = replayed
    .slice(0, 3)
    .filter(({ cost }) => cost > 0)
    .map(({ value, cost }) => html("span", {}, tensorButton(value), " ", costShare(scene, cost)));
  return (
    replayed.length > 0 && [
      html("b", {}, "Recomputed. "),
      `The plan drops ${plural(replayed.length, "tensor")}, to be made again when next needed`,
      total > 0 && `, for ${costShare(scene, total)} more arithmetic. The costliest: `,
      ...listed(costliest),
      ". ",
      html("button", { class: "link", "data-filter": "recomputed" }, "List them all"),
    ]
  );
}

/**
 * "17 layers, from conv1 to maxpool6,"
 * @param {Study} scene
 * @param {Moment[]} moments
 */
function layersIn(scene, moments) {
  const used = new Set(moments.flatMap(({ op, fused = [] }) => [op, ...fused]));
  const names = scene.layers.map(({ name }) => name).filter((name) => used.has(name));
  if (names.length === 1) return `${names[0]} runs`;
  return names.length > 0
    ? `${count(names.length)} layers, from ${names[0]} to ${names.at(-1)}, run`
    : "Some layers run";
}

/**
 * @param {Study} scene
 * @returns {Child[] | false}
 */
function chunks(scene) {
  const moments = scene.moments.filter((moment) => isPartOfBatch(scene, moment));
  const most = Math.max(...moments.map(({ rows = 0 }) => rows));
  return (
    moments.length > 0 && [
      html("b", {}, "A few images at a time. "),
      `${layersIn(scene, moments)} on ${most > 1 ? "up to " : ""}${count(most)} of the `,
      `${count(batchOf(scene))} images at once, so that only those images' tensors are in memory.`,
    ]
  );
}

/**
 * @param {Study} scene
 * @returns {Child[] | false}
 */
function bands(scene) {
  const moments = scene.moments.filter(({ band }) => band);
  const counts = new Set(moments.map(({ band }) => band?.[1] ?? 0));
  const replayed = scene.moments.reduce((sum, each) => sum + (each.recomputedFlops ?? 0), 0);
  const overlap = (scene.plan?.recomputedFlops ?? 0) - replayed;
  const priced = !scene.partial && overlap > (scene.plan?.flops ?? 0) / 2000;
  return (
    moments.length > 0 && [
      html("b", {}, "Bands of lines. "),
      `${layersIn(scene, moments)} on each picture in ${counts.size > 1 ? "up to " : ""}`,
      `${count(Math.max(...counts))} bands, one after another, so that only a band of each output `,
      "is in memory. A window near a band's edge reaches into the next, so bands overlap",
      priced && `, which adds ${costShare(scene, overlap)} to the arithmetic`,
      ". The result is that of the whole picture.",
    ]
  );
}

/**
 * The picture, with the band that the current operation works on and those that it stands for.
 * @param {Study} scene
 * @param {SVGElement} picture
 * @returns {Follower}
 */
function followBands(scene, picture) {
  return (now) => {
    const [band, total] = scene.moments[now].band ?? [1, 1];
    /** @type {(style: string, bands: number) => SVGElement} */
    const stripe = (style, bands) =>
      svg("rect", { class: style, y: (band - 1) / total, width: 1, height: bands / total });
    fill(picture, stripe("repeats", scene.times[now]), stripe("running", 1));
  };
}

/**
 * @param {Study} scene
 * @returns {Follower}
 */
function drawMoves(scene) {
  const banded = bands(scene);
  const picture = svg("svg", { id: "bands", viewBox: "0 0 1 1", "aria-hidden": "true" });
  const moves = [banded && [picture, ...banded], isLimited(scene) && chunks(scene), replays(scene)];
  const items = moves.flatMap((words) => (words ? [html("li", {}, words)] : []));
  fill(byId("moves"), items);
  byId("moves-section").hidden = items.length === 0;
  return followBands(scene, picture);
}
