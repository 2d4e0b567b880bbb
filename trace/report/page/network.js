// The network, a row for each layer. The forward pass runs down the left and the backward pass up
// the right, with the tensors that are live between them.
/* exported drawNetwork */
"use strict";

const ROW = 42;
const BOX = 32;

/** @typedef {{x: number, width: number}} Column */
/** @typedef {Record<"forward" | "held" | "backward" | "gradient", Column>} Columns */

/** @param {number} row */
const rowMiddle = (row) => row * ROW + ROW / 2;

/**
 * @param {number} width
 * @param {boolean} branches whether to leave a margin for skip connections
 * @returns {Columns}
 */
function networkColumns(width, branches) {
  const margin = branches ? 22 : 2;
  /** @type {(from: number, to: number) => Column} */
  const column = (from, to) => ({
    x: margin + from * (width - margin - 2),
    width: (to - from) * (width - margin - 2),
  });
  const isPhone = width < 440;
  return {
    forward: column(0, isPhone ? 0.29 : 0.24),
    held: isPhone ? column(0.305, 0.545) : column(0.265, 0.495),
    backward: isPhone ? column(0.625, 0.75) : column(0.61, 0.82),
    gradient: column(isPhone ? 0.765 : 0.84, 1),
  };
}

/** @type {(x: number, y: number, dx: number, dy: number) => string} */
const arrowhead = (x, y, dx, dy) =>
  `M${x - 4 * (dx + dy)} ${y - 4 * (dy + dx)}L${x} ${y}L${x - 4 * (dx - dy)} ${y - 4 * (dy - dx)}`;

/**
 * @param {Column} column
 * @param {number} row
 * @param {string} name
 * @param {string} label
 * @param {string} [detail]
 */
function layerBox({ x, width }, row, name, label, detail) {
  const [middle, y] = [x + width / 2, rowMiddle(row)];
  // A path that is too long takes both lines: "layers.0." above "self_attn".
  const cut = clipped(label, width - 4) === label ? 0 : label.search(/[^./]*([./]\d+)*$/);
  const [upper, lower] = cut > 0 ? [label.slice(0, cut), label.slice(cut)] : [label, detail];
  /** @type {(words: string, small: boolean, dy: number) => SVGElement} */
  const line = (words, small, dy) =>
    svg(
      "text",
      { class: small ? "middle small" : "middle", x: middle, y: y + dy },
      clipped(words, small ? 1.2 * width : width - 4),
    );
  return svg(
    "g",
    { class: "layer", "data-layer": name },
    svg("title", {}, name),
    svg("rect", { x, y: y - BOX / 2, width, height: BOX, rx: 6 }),
    line(upper, cut > 0, lower ? -7 : 0),
    lower && line(lower, cut <= 0, 7),
  );
}

/**
 * The line from a layer to one that reads it: straight down, or round the margin.
 * @param {Column} column
 * @param {number} from
 * @param {number} to
 */
function edge({ x, width }, from, to) {
  const [start, end] = [rowMiddle(from), rowMiddle(to)];
  if (to === from + 1) {
    const middle = x + width / 2;
    return `M${middle} ${start + BOX / 2}V${end - BOX / 2}${arrowhead(middle, end - BOX / 2, 0, 1)}`;
  }
  const lane = x - Math.min(8 + to - from, 20);
  const round = `M${x} ${start + 5}Q${lane} ${start + 5} ${lane} ${start + 16}V${end - 16}`;
  return `${round}Q${lane} ${end - 5} ${x} ${end - 5}${arrowhead(x, end - 5, 1, 0)}`;
}

/** @type {(column: Column, row: number, lives: Life[], layer: string) => SVGElement} */
function totalChip({ x, width }, row, lives, layer) {
  const [middle, y] = [x + width / 2, rowMiddle(row)];
  const bytes = lives.reduce((sum, life) => sum + life.bytes, 0);
  return svg(
    "g",
    { class: `chip ${lives[0].category}`, "data-group": layer },
    svg("rect", { x, y: y - 14, width, height: 28, rx: 14 }),
    svg(
      "text",
      { class: "inside middle small", x: middle, y: y - 7 },
      plural(lives.length, "tensor"),
    ),
    svg("text", { class: "inside middle", x: middle, y: y + 6 }, size(bytes)),
  );
}

/**
 * A row's live tensors of one kind, or their total if there are more than two.
 * @param {Column} column
 * @param {number} row
 * @param {Life[]} lives
 * @param {number} moment
 * @param {string} layer
 */
function chips({ x, width }, row, lives, moment, layer) {
  const shown = lives.sort((a, b) => b.bytes - a.bytes);
  if (shown.length > 2) return [totalChip({ x, width }, row, shown, layer)];
  const height = shown.length === 1 ? 28 : 17;
  return shown.map((life, i) => {
    const y = rowMiddle(row) + (shown.length === 1 ? 0 : 18 * i - 9);
    const { name, index } = valueAt(life, moment);
    const hasPart = life.category !== "gradient" && shown.length === 1;
    const part = hasPart ? name.slice(layer.length + 1) : "";
    const needed = [...life.reads, ...life.writes].some((use) => use.moment >= moment);
    const middle = x + width / 2;
    const chip = svg(
      "g",
      { class: `chip ${life.category}`, "data-tensor": index },
      svg("title", {}, needed ? name : `${name}: no later step reads it`),
      svg("rect", { x, y: y - height / 2, width, height, rx: height / 2 }),
      part &&
        svg("text", { class: "inside middle small", x: middle, y: y - 7 }, clipped(part, width)),
      svg("text", { class: "inside middle", x: middle, y: part ? y + 6 : y }, size(life.bytes)),
    );
    chip.classList.toggle("idle", !needed);
    chip.classList.toggle("fresh", life.born === moment);
    return chip;
  });
}

/**
 * Arrows from a held tensor to the backward steps, and the replays, that have yet to read it.
 * @param {Study} scene
 * @param {Columns} columns
 * @param {Life} life
 * @param {number} now
 * @param {(name: string | undefined) => number | undefined} rowOf
 */
function waitingArrows(scene, { forward, held, backward }, life, now, rowOf) {
  const { name } = valueAt(life, now);
  const y = rowMiddle(rowOf(life.layer ?? name) ?? 0);
  /** @type {Map<string, SVGElement>} */
  const arrows = new Map();
  for (const read of life.reads) {
    const { phase, op } = scene.moments[read.moment];
    const row = rowOf(op);
    const waits = read.moment >= now && read.name === name && row !== undefined;
    if (!waits || !["backward", "recompute"].includes(phase) || arrows.has(phase + op)) continue;
    const [from, to, heading] =
      phase === "backward"
        ? [held.x + held.width, backward.x - 1, 1]
        : [held.x, forward.x + forward.width + 1, -1];
    const end = rowMiddle(row) + 6 * Math.sign(y - rowMiddle(row));
    const bend = (from + to) / 2;
    const d = `M${from} ${y}C${bend} ${y} ${bend} ${end} ${to - 4 * heading} ${end}H${to}`;
    const style = `waits ${phase}${read.moment === now ? " now" : ""}`;
    const title = svg(
      "title",
      {},
      read.why ?? `${stepName(scene.moments[read.moment])} reads ${name}`,
    );
    arrows.set(
      phase + op,
      svg("path", { class: style, d: d + arrowhead(to, end, heading, 0) }, title),
    );
  }
  return [...arrows.values()];
}

/**
 * The chips and arrows of one moment.
 * @param {Study} scene
 * @param {Columns} columns
 * @param {number} moment
 * @param {(name: string | undefined) => number | undefined} rowOf
 */
function liveTensors(scene, columns, moment, rowOf) {
  const rows = scene.layers.map(() => ({
    held: /** @type {Life[]} */ ([]),
    gradients: /** @type {Life[]} */ ([]),
  }));
  const arrows = [];
  for (const life of scene.lives) {
    if (!isLive(life, moment) || rowGroup(life) > 1) continue;
    const row = rowOf(life.layer ?? valueAt(life, moment).name);
    if (row === undefined) continue;
    rows[row][life.category === "gradient" ? "gradients" : "held"].push(life);
    if (life.category !== "gradient")
      arrows.push(...waitingArrows(scene, columns, life, moment, rowOf));
  }
  return arrows.concat(
    rows.flatMap(({ held, gradients }, row) => [
      ...chips(columns.held, row, held, moment, scene.layers[row].name),
      ...chips(columns.gradient, row, gradients, moment, scene.layers[row].name),
    ]),
  );
}

/**
 * @param {Columns} columns
 * @param {boolean} trains
 */
function drawColumnTitles({ forward, held, backward, gradient }, trains) {
  /** @type {(column: Column, words: string) => SVGElement} */
  const title = ({ x, width }, words) =>
    svg("text", { class: "axis middle", x: x + width / 2, y: 10 }, words);
  fill(
    canvas(byId("network-columns"), 20, "Columns").root,
    [title(forward, "forward ↓"), title(held, "in memory")],
    trains && [
      title(backward, backward.width < 70 ? "back ↑" : "backward ↑"),
      title(gradient, "gradient"),
    ],
  );
}

/**
 * Scrolls the network so that a height in it is within the part that the window shows.
 * @param {HTMLElement} host
 * @param {number} y
 * @param {number} margin
 */
function keepInView(host, y, margin) {
  const box = host.getBoundingClientRect();
  const top = Math.max(byId("player").getBoundingClientRect().bottom - box.top, 0);
  const bottom = Math.min(innerHeight - box.top, box.height);
  const [from, to] = bottom - top > margin ? [top, bottom] : [0, box.height];
  // Space after the last layers lets them rise out of the part that is below the window.
  if (host.scrollHeight > host.clientHeight)
    host.style.setProperty("--padding", `${box.height - to}px`);
  if (y < host.scrollTop + from + margin || y > host.scrollTop + to - margin)
    host.scrollTop = y - (from + to) / 2;
}

/**
 * @param {Study} scene
 * @returns {Follower}
 */
function drawNetwork(scene) {
  const { layers, moments } = scene;
  const host = byId("network");
  host.style.removeProperty("--padding");
  const rowOf = layerFinder(scene);
  const links = layers.flatMap(({ inputs }, to) => inputs.map((name) => [rowOf(name) ?? to, to]));
  const { root, width, zoom } = canvas(host, layers.length * ROW, "The network's layers");
  const columns = networkColumns(
    width,
    links.some(([from, to]) => to > from + 1),
  );
  /** @param {Moment} moment */
  const rowsOf = ({ op, fused = [] }) => [op, ...fused].flatMap((name) => rowOf(name) ?? []);
  const reached = new Set(moments.filter(({ phase }) => phase === "backward").flatMap(rowsOf));
  drawColumnTitles(columns, reached.size > 0);

  const forward = layers.map(({ name, shape }, row) =>
    layerBox(columns.forward, row, name, name, shape.join("×")),
  );
  const backward = layers.map(({ name }, row) =>
    reached.has(row)
      ? layerBox(columns.backward, row, name, columns.backward.width < 70 ? "back" : name)
      : undefined,
  );
  const lines = links
    .filter(([from, to]) => from < to)
    .map(([from, to]) => edge(columns.forward, from, to));
  const up = columns.backward.x + columns.backward.width / 2;
  for (const [from, to] of links) {
    const y = rowMiddle(from) + BOX / 2;
    if (to === from + 1 && reached.has(from) && reached.has(to))
      lines.push(`M${up} ${y + ROW - BOX}V${y}${arrowhead(up, y, 0, -1)}`);
  }
  const notes = scene.values.flatMap(({ name, life, index }) => {
    const row = rowOf(name) ?? -1;
    if (life || layers[row]?.name !== name) return [];
    const place = { x: columns.held.x + columns.held.width / 2, y: rowMiddle(row) };
    return [svg("text", { class: "axis middle fused", "data-tensor": index, ...place }, "fused")];
  });
  const live = svg("g");
  fill(root, svg("path", { class: "edges", d: lines.join("") }), forward, backward, notes, live);

  return (now) => {
    const { phase } = moments[now];
    const rows = rowsOf(moments[now]);
    const boxes = phase === "backward" || phase === "update" ? backward : forward;
    for (const box of root.querySelectorAll(".running")) box.classList.remove("running");
    for (const row of rows) (boxes[row] ?? forward[row]).classList.add("running");
    fill(live, liveTensors(scene, columns, now, rowOf));
    if (rows.length > 0) keepInView(host, rowMiddle(rows[0]) * zoom, 1.5 * ROW * zoom);
  };
}
