// Each tensor as a bar along the step: in a row of its own, and at its address in the arena.
/* exported drawLifetimes, drawArena */
"use strict";

// What the backward pass waits for comes first, and what never changes comes last.
const ROW_GROUPS = [
  ["activation", "input"],
  ["gradient"],
  ["weight_gradient"],
  ["workspace"],
  ["weight"],
  ["optimizer"],
];

/**
 * "conv4 → block1a", if work in place gives it another name and both fit.
 * @param {Life} life
 * @param {number} width
 */
function lifeName({ name, values }, width = Infinity) {
  const both = values.length > 1 ? `${name} → ${values[values.length - 1].name}` : name;
  return clipped(both, width) === both ? both : clipped(name, width);
}

/**
 * @param {Life} life
 * @param {(moment: number) => number} x
 * @param {number} y
 * @param {number} height
 */
function lifeBar(life, x, y, height) {
  const box = { x: x(life.first), y, width: Math.max(x(life.last + 1) - x(life.first), 1), height };
  const title = svg("title", {}, `${lifeName(life)}, ${size(life.bytes)}`);
  return svg("rect", { class: `bar ${life.category}`, "data-tensor": life.index, ...box }, title);
}

/** @param {Life | Value} life */
function rowGroup({ category }) {
  const group = ROW_GROUPS.findIndex((names) => names.includes(category));
  return group < 0 ? ROW_GROUPS.length : group;
}

/**
 * @param {Study} scene
 * @param {boolean} fitAll whether to thin the rows until all are in sight
 * @returns {Follower}
 */
function drawLifetimes(scene, fitAll) {
  const lives = [...scene.lives].sort((a, b) => rowGroup(a) - rowGroup(b) || a.first - b.first);
  const full = matchMedia("(width < 900px)").matches ? 28 : 16; // a finger needs taller rows
  const pitch = fitAll ? Math.min(300 / lives.length, full) : full;
  const height = pitch * lives.length + 2;
  const { root, left, x, cursor } = timeline(byId("lifetimes"), scene, height, "Tensor lifetimes");
  /** @type {(life: Life, y: number) => Child[]} */
  const labelledRow = (life, y) => [
    svg(
      "text",
      { class: "axis end", x: left - 8, y, "data-tensor": life.index },
      lifeName(life, left - 14),
    ),
    lifeBar(life, x, y + 2 - full / 2, full - 4),
    svg("path", {
      class: "reads",
      d: life.reads.map(({ moment }) => `M${x(moment + 0.5)} ${y}h0`).join(""),
    }),
  ];
  if (pitch === full) {
    fill(
      root,
      lives.flatMap((life, row) => labelledRow(life, (row + 0.5) * pitch)),
    );
  } else {
    const labels = stretches(lives.map(rowGroup))
      .filter(([, first, end]) => (end - first) * pitch > 12)
      .map(([group, first, end]) => {
        const words = clipped(CATEGORIES[ROW_GROUPS[group]?.[0] ?? "unknown"], left - 14);
        return svg(
          "text",
          { class: "axis end", x: left - 8, y: ((first + end) / 2) * pitch },
          words,
        );
      });
    fill(
      root,
      labels,
      lives.map((life, row) => lifeBar(life, x, row * pitch, Math.max(pitch * 0.85, 0.6))),
    );
  }
  return cursor(0, height);
}

/**
 * Lays every pool's addresses on one axis, leaving out those that the step never uses: another
 * framework's tensors are scattered over the address space.
 * @param {Life[]} lives
 */
function packAddresses(lives) {
  /** @param {Life} life */
  const poolOf = ({ session, device }) => (session ? `${device} #${session}` : device);
  const sorted = [...lives].sort(
    (a, b) => poolOf(a).localeCompare(poolOf(b), "en", { numeric: true }) || a.offset - b.offset,
  );
  /** @type {Map<string, number>} */
  const pools = new Map();
  let [span, end] = [0, 0];
  const places = sorted.map((life) => {
    if (!pools.has(poolOf(life))) {
      pools.set(poolOf(life), span);
      end = 0;
    }
    end = Math.max(end, life.offset);
    const start = span - (end - life.offset);
    span = Math.max(span, start + life.bytes);
    end = Math.max(end, life.offset + life.bytes);
    return { life, start };
  });
  return { places, pools, span: Math.max(span, 8) };
}

/**
 * @param {Study} scene
 * @returns {Follower}
 */
function drawArena(scene) {
  const { places, pools, span } = packAddresses(scene.lives.filter(({ offset }) => offset >= 0));
  byId("arena-section").hidden = places.length === 0;
  const [top, bottom] = [8, 228];
  const { root, left, right, x, cursor } = timeline(byId("arena"), scene, 236, "The arena");
  /** @param {number} address */
  const y = (address) => bottom - (address / span) * (bottom - top);
  const starts = new Map([...pools].map(([name, start]) => [start, clipped(name, left - 8)]));
  const axis =
    pools.size > 1
      ? gridLines([...starts.keys()], y, (start) => starts.get(start) ?? "", left, right)
      : gridLines(ticks(span, true), y, roundSize, left, right);
  const blocks = places.flatMap(({ life, start }) => {
    const [width, height] = [x(life.last + 1) - x(life.first), y(0) - y(life.bytes)];
    const bar = lifeBar(life, x, y(start) - height, height);
    if (height > 3 && width > 3) bar.classList.add("outlined");
    const place = { x: x(life.first) + width / 2, y: y(start) - height / 2 };
    const label = { class: `inside middle ${life.category}`, ...place };
    return [
      bar,
      height > 14 &&
        width > Math.min(7.5 * life.name.length, 90) &&
        svg("text", label, lifeName(life, width - 4)),
    ];
  });
  fill(root, axis, blocks);
  return cursor(top, bottom);
}
