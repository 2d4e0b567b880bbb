// What the drawings share: their marks, scales and axes. figures.css has the marks' styles.

/** @type {(kind: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
const svg = (kind, attributes = {}, ...children) =>
  fill(
    configured(document.createElementNS("http://www.w3.org/2000/svg", kind), attributes),
    children,
  );

/** @type {(style: string, x: number, y: number, words: string, more?: Attributes) => SVGElement} */
const label = (style, x, y, words, more) => svg("text", { class: style, x, y, ...more }, words);

/** @type {(style: string, d: string, tooltip?: string) => SVGElement} */
const path = (style, d, tooltip) =>
  svg("path", { class: style, d }, tooltip && svg("title", {}, tooltip));

/** @type {(width: number, height: number, description: string) => SVGElement} */
const drawing = (width, height, description) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description });

/**
 * Puts an empty drawing in an element. Its units grow with the page's type, as on a projector.
 * @param {string} id
 * @param {number} height
 * @param {string} description
 */
function canvas(id, height, description) {
  const zoom = parseFloat(getComputedStyle(document.documentElement).fontSize) / 16;
  const width = Math.max(byId(id).clientWidth / zoom, 200);
  const root = drawing(width, height, description);
  fill(byId(id), root);
  return { root, width, zoom };
}

/**
 * The linear scale that takes two values to their two places.
 * @type {(values: number[], places: number[]) => Scale}
 */
function scale([least, most], [from, to]) {
  return (value) => to - ((to - from) * (most - value)) / (most - least || 1);
}

/**
 * Where a pointer is, in the drawing's own units.
 * @type {(event: PointerEvent, root: SVGElement, width: number) => number}
 */
function pointerX({ clientX }, root, width) {
  const box = root.getBoundingClientRect();
  return ((clientX - box.left) / box.width) * width;
}

/**
 * A few round values from `least` up to `most`.
 * @type {(least: number, most: number, inBytes: boolean) => number[]}
 */
function ticks(least, most, inBytes) {
  const wanted = (most - least) / 6;
  const base = inBytes ? 2 : 10;
  const power = base ** Math.floor(Math.log(wanted) / Math.log(base));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= wanted) ?? 10);
  const first = Math.ceil(least / gap);
  return Array.from({ length: Math.floor(most / gap) - first + 1 }, (_, i) => (first + i) * gap);
}

/** @type {(plot: Plot, values: number[], words: (value: number) => string) => Child} */
const gridLines = ({ left, right, y }, values, words) =>
  values.map((value) => [
    path("grid", `M${left} ${y(value)}H${right}`),
    label("axis end", left - 8, y(value), words(value)),
  ]);

/**
 * A plot with the step along its width. The three timelines share it, so their cursors line up.
 * @param {string} id
 * @param {string} description
 * @param {{top: number, bottom: number, below: number, most: number}} heights
 */
function timeline(id, description, { top, bottom, below, most }) {
  const { root, width } = canvas(id, bottom + below, description);
  const [left, right] = [width < 520 ? 90 : 136, width - 2];
  const [x, y] = [scale([0, scene.moments.length], [left, right]), scale([0, most], [bottom, top])];
  // The cursor's own unit is a moment, so the player need only set its x.
  const transform = `translate(${left}) scale(${x(1) - left} 1)`;
  const cursor = svg("rect", {
    class: "cursor",
    transform,
    width: 1,
    y: top,
    height: bottom - top,
  });
  return { root, width, left, right, top, bottom, x, y, cursor };
}

/**
 * Stretches of equal values, as [value, first, end).
 * @type {<T>(values: T[]) => [T, number, number][]}
 */
function stretches(values) {
  const firsts = [...values.keys()].filter((i) => i === 0 || values[i] !== values[i - 1]);
  return firsts.map((first, i) => [values[first], first, firsts[i + 1] ?? values.length]);
}

/**
 * Shortens a label to about `width` units, keeping both ends, where names differ.
 * @type {(text: string, width: number) => string}
 */
function clipped(text, width) {
  const letters = [...text];
  const most = Math.max(Math.floor(width / 7), 3);
  if (letters.length <= most) return text;
  const tail = Math.floor(most / 2);
  return [...letters.slice(0, most - tail - 1), "…", ...letters.slice(-tail)].join("");
}
