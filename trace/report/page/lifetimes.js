// Each tensor as a bar along the step: in a row of its own, and at its address in the arena.

// What the backward pass waits for comes first, and what never changes comes last.
const ROW_GROUPS = [
  "activation",
  "gradient",
  "weight_gradient",
  "workspace",
  "weight",
  "optimizer",
  "unknown",
];

/**
 * An input counts as an activation.
 * @param {Life | Value} life
 */
const rowGroup = ({ category }) => Math.max(ROW_GROUPS.indexOf(category), 0);

/**
 * "conv4 → block1a", if work in place gives it another name and both fit.
 * @param {Life} life
 */
function lifeName({ name, values }, width = Infinity) {
  const both = values.length > 1 ? `${name} → ${values[values.length - 1].name}` : name;
  return clipped(both, width) === both ? both : clipped(name, width);
}

/** @type {(life: Life, x: Scale, y: number, height: number) => SVGElement} */
function lifeBar(life, x, y, height) {
  const box = { x: x(life.first), y, width: Math.max(x(life.last + 1) - x(life.first), 1), height };
  const title = svg("title", {}, `${lifeName(life)}, ${size(life.bytes)}`);
  return svg("rect", { class: `bar ${life.category}`, "data-tensor": life.index, ...box }, title);
}

function drawLifetimes() {
  const lives = scene.lives.toSorted((a, b) => rowGroup(a) - rowGroup(b) || a.first - b.first);
  const full = matchMedia("(width < 900px)").matches ? 28 : 16; // a finger needs taller rows
  const pitch = byId("fit").checked ? Math.min(300 / lives.length, full) : full;
  const heights = { top: 0, bottom: pitch * lives.length, below: 2, most: 1 };
  const { root, left, x, cursor } = timeline("lifetimes", "Tensor lifetimes", heights);
  const rows = lives.map((life, row) => {
    if (pitch < full) return lifeBar(life, x, row * pitch, Math.max(pitch * 0.85, 0.6));
    const y = (row + 0.5) * pitch;
    return [
      label("axis end", left - 8, y, lifeName(life, left - 14), { "data-tensor": life.index }),
      lifeBar(life, x, row * pitch + 2, pitch - 4),
      path("reads", life.reads.map(({ moment }) => `M${x(moment + 0.5)} ${y}h0`).join("")),
    ];
  });
  // Rows that are too thin for names of their own share their category's.
  const groups = stretches(lives.map(rowGroup))
    .filter(([, first, end]) => pitch < full && (end - first) * pitch > 12)
    .map(([group, first, end]) => {
      const words = clipped(CATEGORIES[ROW_GROUPS[group]], left - 14);
      return label("axis end", left - 8, ((first + end) / 2) * pitch, words);
    });
  fill(root, groups, rows, cursor);
}

// Lays every pool's addresses on one axis, leaving out those that the step never uses: another
// framework's tensors are scattered over the address space.
function packAddresses() {
  /** @param {Life} life */
  const poolOf = ({ session, device }) => (session ? `${device} #${session}` : device);
  const sorted = scene.lives
    .filter(({ offset }) => offset >= 0)
    .sort((a, b) => NATURAL_ORDER.compare(poolOf(a), poolOf(b)) || a.offset - b.offset);
  /** @type {Map<number, string>} where each pool starts */
  const pools = new Map();
  let [span, end] = [0, 0];
  const places = sorted.map((life, i) => {
    if (i === 0 || poolOf(life) !== poolOf(sorted[i - 1])) {
      pools.set(span, poolOf(life));
      end = 0;
    }
    const start = span - Math.max(end - life.offset, 0);
    span = Math.max(span, start + life.bytes);
    end = Math.max(end, life.offset + life.bytes);
    return { life, start };
  });
  return { places, pools, most: Math.max(span, 8) };
}

function drawArena() {
  const { places, pools, most } = packAddresses();
  byId("arena-section").hidden = places.length === 0;
  const plot = timeline("arena", "The arena", { top: 8, bottom: 228, below: 8, most });
  const { root, left, x, y } = plot;
  const axis =
    pools.size > 1
      ? gridLines(plot, [...pools.keys()], (start) => clipped(pools.get(start) ?? "", left - 8))
      : gridLines(plot, ticks(0, most, true), roundSize);
  const blocks = places.map(({ life, start }) => {
    const [width, height] = [x(life.last + 1) - x(life.first), y(0) - y(life.bytes)];
    const bar = lifeBar(life, x, y(start) - height, height);
    if (height > 3 && width > 3) bar.classList.add("outlined");
    if (height <= 14 || width <= Math.min(7.5 * life.name.length, 90)) return bar;
    const [middle, words] = [x(life.first) + width / 2, lifeName(life, width - 4)];
    return [bar, label(`inside middle ${life.category}`, middle, y(start) - height / 2, words)];
  });
  fill(root, axis, blocks, plot.cursor);
}
