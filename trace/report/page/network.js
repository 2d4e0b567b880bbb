// The network, a row for each layer. The forward pass runs down the left and the backward pass up
// the right, with the tensors that are live between them.

const ROW = 42;
const BOX = 32;

/** @typedef {{x: number, width: number, middle: number}} Column */
/** @typedef {Record<"forward" | "held" | "backward" | "gradient", Column>} Columns */

/** @param {number} row */
const rowMiddle = (row) => row * ROW + ROW / 2;

/**
 * The margin is for skip connections.
 * @type {(width: number, margin: number) => Columns}
 */
function networkColumns(width, margin) {
  const x = scale([0, 1], [margin, width - 2]);
  /** @type {(from: number, to: number) => Column} */
  const column = (from, to) => ({ x: x(from), width: x(to) - x(from), middle: x((from + to) / 2) });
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

/** @type {(column: Column, row: number, name: string, detail?: string) => SVGElement} */
function layerBox({ x, width, middle }, row, name, detail) {
  const y = rowMiddle(row);
  const words = width < 70 && !detail ? "back" : name;
  // A path that is too long takes both lines: "layers.0." above "self_attn".
  const cut = clipped(words, width - 4) === words ? 0 : words.search(/[^./]*([./]\d+)*$/);
  const [upper, lower] = cut > 0 ? [words.slice(0, cut), words.slice(cut)] : [words, detail];
  /** @type {(text: string, small: boolean, dy: number) => SVGElement} */
  const line = (text, small, dy) =>
    small
      ? label("middle small", middle, y + dy, clipped(text, 1.2 * width))
      : label("middle", middle, y + dy, clipped(text, width - 4));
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
 * The arrow from one row's box to another's: straight to the next row, or else round the margin.
 * @type {(column: Column, from: number, to: number) => string}
 */
function edge({ x, middle }, from, to) {
  const [start, end, way] = [rowMiddle(from), rowMiddle(to), to - from];
  if (Math.abs(way) === 1) {
    const tip = end - (way * BOX) / 2;
    return `M${middle} ${start + (way * BOX) / 2}V${tip}${arrowhead(middle, tip, 0, way)}`;
  }
  const lane = x - Math.min(8 + way, 20);
  const round = `M${x} ${start + 5}Q${lane} ${start + 5} ${lane} ${start + 16}V${end - 16}`;
  return `${round}Q${lane} ${end - 5} ${x} ${end - 5}${arrowhead(x, end - 5, 1, 0)}`;
}

/** @type {(column: Column, y: number, height: number, caption: string, bytes: number) => Child} */
const chipMarks = ({ x, width, middle }, y, height, caption, bytes) => [
  svg("rect", { x, y: y - height / 2, width, height, rx: height / 2 }),
  caption && label("inside middle small", middle, y - 7, clipped(caption, width)),
  label("inside middle", middle, caption ? y + 6 : y, size(bytes)),
];

/**
 * A row's live tensors of one kind, or their total if there are more than two.
 * @type {(column: Column, row: number, lives: Life[], now: number) => Child}
 */
function chips(column, row, lives, now) {
  const [y, layer] = [rowMiddle(row), scene.layers[row].name];
  if (lives.length > 2) {
    const marks = chipMarks(column, y, 28, plural(lives.length, "tensor"), totalBytes(lives));
    return svg("g", { class: `chip ${lives[0].category}`, "data-group": layer }, marks);
  }
  return lives.map((life, i) => {
    const { name, index } = valueAt(life, now);
    const isNeeded = [...life.reads, ...life.writes].some(({ moment }) => moment >= now);
    const style = `chip ${life.category} ${isNeeded ? "" : "idle"} ${life.born === now ? "fresh" : ""}`;
    const title = svg("title", {}, isNeeded ? name : `${name}: no later step reads it`);
    const caption = life.category === "gradient" ? "" : name.slice(layer.length + 1);
    const marks =
      lives.length === 1
        ? chipMarks(column, y, 28, caption, life.bytes)
        : chipMarks(column, y + 18 * i - 9, 17, "", life.bytes);
    return svg("g", { class: style, "data-tensor": index }, title, marks);
  });
}

/**
 * Arrows from a held tensor to the backward steps, and the replays, that have yet to read it.
 * @type {(columns: Columns, y: number, life: Life, now: number) => Child}
 */
function waitingArrows({ forward, held, backward }, y, life, now) {
  const { name } = valueAt(life, now);
  const drawn = new Set();
  return life.reads.map((read) => {
    const moment = scene.moments[read.moment];
    const { phase, op } = moment;
    const row = rowOf(op);
    const waits = read.moment >= now && read.name === name && row !== undefined;
    if (!waits || !["backward", "recompute"].includes(phase) || drawn.has(phase + op)) return false;
    drawn.add(phase + op);
    const [from, to, way] =
      phase === "backward"
        ? [held.x + held.width, backward.x - 1, 1]
        : [held.x, forward.x + forward.width + 1, -1];
    const end = rowMiddle(row) + 6 * Math.sign(y - rowMiddle(row));
    const bend = (from + to) / 2;
    return path(
      `waits ${phase} ${read.moment === now ? "now" : ""}`,
      `M${from} ${y}C${bend} ${y} ${bend} ${end} ${to - 4 * way} ${end}H${to}${arrowhead(to, end, way, 0)}`,
      read.why ?? `${stepName(moment)} reads ${name}`,
    );
  });
}

/**
 * The arrows and chips of one moment.
 * @type {(columns: Columns, now: number) => Child}
 */
function liveTensors(columns, now) {
  const rows = scene.layers.map(() => /** @type {Life[][]} */ ([[], []]));
  for (const life of largestAt(now).filter((life) => rowGroup(life) < 2)) {
    const row = rowOf(life.layer ?? valueAt(life, now).name);
    if (row !== undefined) rows[row][rowGroup(life)].push(life);
  }
  return rows.map(([held, gradients], row) => [
    held.map((life) => waitingArrows(columns, rowMiddle(row), life, now)),
    chips(columns.held, row, held, now),
    chips(columns.gradient, row, gradients, now),
  ]);
}

/**
 * Scrolls the network so that a height in it is within the part that the window shows.
 * @type {(y: number, margin: number) => void}
 */
function keepInView(y, margin) {
  const host = byId("network");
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

/** @param {Moment} moment */
const rowsOf = ({ op, fused = [] }) => [op, ...fused].flatMap((name) => rowOf(name) ?? []);

/** @returns {(now: number) => void} a function that shows a moment on it */
function drawNetwork() {
  const { layers, moments } = scene;
  byId("network").style.removeProperty("--padding");
  const links = layers.flatMap(({ inputs }, to) => inputs.map((name) => [rowOf(name) ?? to, to]));
  const { root, width, zoom } = canvas("network", layers.length * ROW, "The network's layers");
  const columns = networkColumns(width, links.some(([from, to]) => to > from + 1) ? 22 : 2);
  const { forward, held, backward, gradient } = columns;
  const reached = new Set(moments.filter(({ phase }) => phase === "backward").flatMap(rowsOf));

  /** @type {(column: Column, words: string) => SVGElement} */
  const title = ({ middle }, words) => label("axis middle", middle, 10, words);
  fill(
    canvas("network-columns", 20, "Columns").root,
    [title(forward, "forward ↓"), title(held, "in memory")],
    reached.size > 0 && title(backward, backward.width < 70 ? "back ↑" : "backward ↑"),
    reached.size > 0 && title(gradient, "gradient"),
  );

  const down = layers.map(({ name, shape }, row) => layerBox(forward, row, name, shape.join("×")));
  const up = layers.map(({ name }, row) => reached.has(row) && layerBox(backward, row, name));
  const edges = links.map(([from, to]) => {
    const returns = to === from + 1 && reached.has(from) && reached.has(to);
    return (from < to ? edge(forward, from, to) : "") + (returns ? edge(backward, to, from) : "");
  });
  const notes = scene.values.map(({ name, life, index }) => {
    const row = scene.rows.get(name);
    if (life || row === undefined) return false;
    return label("axis middle fused", held.middle, rowMiddle(row), "fused", {
      "data-tensor": index,
    });
  });
  const live = svg("g");
  fill(root, path("line", edges.join("")), down, up, notes, live);

  return (now) => {
    const rows = rowsOf(moments[now]);
    const goesUp = ["backward", "update"].includes(moments[now].phase);
    for (const box of root.querySelectorAll(".running")) box.classList.remove("running");
    for (const row of rows) ((goesUp && up[row]) || down[row]).classList.add("running");
    fill(live, liveTensors(columns, now));
    if (rows.length > 0) keepInView(rowMiddle(rows[0]) * zoom, 1.5 * ROW * zoom);
  };
}
