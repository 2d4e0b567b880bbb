// Building elements and wording numbers. Text only ever enters the page as text nodes.
/* exported byId, html, svg, fill, canvas, tag, clipped, count, plural, size, roundSize, figure,
   percent, share, strong, listed, ticks */
"use strict";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {(Child | Child[])[]} children
 */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 */
function configured(element, attributes) {
  for (const [key, value] of Object.entries(attributes))
    if (value !== undefined) element.setAttribute(key, String(value));
  return element;
}

/** @type {(kind: string, attributes?: Attributes, ...children: (Child | Child[])[]) => HTMLElement} */
const html = (kind, attributes = {}, ...children) =>
  fill(configured(document.createElement(kind), attributes), ...children);

/** @type {(kind: string, attributes?: Attributes, ...children: (Child | Child[])[]) => SVGElement} */
const svg = (kind, attributes = {}, ...children) =>
  fill(
    configured(document.createElementNS("http://www.w3.org/2000/svg", kind), attributes),
    ...children,
  );

/**
 * Puts an empty drawing in `host`. Its units grow with the page's type, as on a projector.
 * @param {HTMLElement} host
 * @param {number} height
 * @param {string} description
 */
function canvas(host, height, description) {
  const zoom = parseFloat(getComputedStyle(document.documentElement).fontSize) / 16;
  const width = Math.max(host.clientWidth / zoom, 200);
  const viewBox = `0 0 ${width} ${height}`;
  const root = svg("svg", { viewBox, role: "img", "aria-label": description });
  fill(host, root);
  return { root, width, zoom };
}

/**
 * Adds a label on a plate of its own, which can be read over any colour.
 * @param {SVGElement} root
 * @param {Attributes} attributes
 * @param {string} words
 */
function tag(root, attributes, words) {
  const text = /** @type {SVGTextElement} */ (root.appendChild(svg("text", attributes, words)));
  const { x, y, width, height } = text.getBBox();
  text.before(
    svg("rect", {
      class: "plate",
      x: x - 4,
      y: y - 1,
      width: width + 8,
      height: height + 2,
      rx: 4,
    }),
  );
}

/**
 * Shortens a label to about `width` units, keeping both ends, where names differ.
 * @param {string} text
 * @param {number} width
 */
function clipped(text, width) {
  const letters = [...text];
  const most = Math.max(Math.floor(width / 7), 3);
  if (letters.length <= most) return text;
  const tail = Math.floor(most / 2);
  return [...letters.slice(0, most - tail - 1), "…", ...letters.slice(-tail)].join("");
}

const GROUPED = new Intl.NumberFormat("en-US");

/** @param {number} value */
function count(value) {
  return GROUPED.format(value);
}

/** @type {(value: number, noun: string) => string} */
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @param {number} bytes */
function unitOf(bytes) {
  return bytes < 1024 ? 0 : Math.min(Math.floor(Math.log2(bytes) / 10), UNITS.length - 1);
}

// The command's printf takes a tie, such as 3.125, to the even digit. toFixed would not.
const DECIMALS = [0, 1, 2].map(
  (digits) =>
    new Intl.NumberFormat("en-US", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      roundingMode: "halfEven",
      useGrouping: false,
    }),
);

/**
 * As the command words it.
 * @param {number} bytes
 */
function size(bytes) {
  const unit = unitOf(bytes);
  const value = bytes / 1024 ** unit;
  if (value >= 1e4) return `${value.toExponential(2)}\u00a0${UNITS[unit]}`;
  return `${DECIMALS[unit === 0 ? 0 : value < 10 ? 2 : 1].format(value)}\u00a0${UNITS[unit]}`;
}

/** @type {(bytes: number) => string} */
const roundSize = (bytes) => size(bytes).replace(/\.0+(?!\d)/, "");

/** @type {(value: number) => string} */
const figure = (value) =>
  Math.abs(value) < 1e7 ? String(Number(value.toPrecision(4))) : value.toExponential(1);

/** @type {(part: number, whole?: number) => string} */
const percent = (part, whole) => `${DECIMALS[1].format(whole ? (100 * part) / whole : 0)}%`;

/** @type {(part: number, whole: number) => string} */
const share = (part, whole) =>
  part > 0 && part < whole / 200 ? "<1%" : `${Math.round((100 * part) / (whole || 1))}%`;

/** @param {string} words */
const strong = (words) => html("strong", {}, words);

/**
 * "a, b and c".
 * @param {Child[]} items
 * @returns {Child[]}
 */
function listed(items) {
  return items.flatMap((item, i) => [i > 0 && (i === items.length - 1 ? " and " : ", "), item]);
}

/**
 * A few round values from `bottom` up to `top`.
 * @param {number} top
 * @param {boolean} inBytes
 */
function ticks(top, inBytes, bottom = 0) {
  const least = (top - bottom) / 5;
  const base = inBytes ? 2 : 10;
  const power = base ** Math.floor(Math.log(least) / Math.log(base));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const first = Math.ceil(bottom / gap);
  return Array.from({ length: Math.floor(top / gap) - first + 1 }, (_, i) => (first + i) * gap);
}
