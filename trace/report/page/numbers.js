// Numbers in words, as the command prints them.

const count = new Intl.NumberFormat("en-US").format;

/** @type {(value: number, noun: string) => string} */
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {<T>(items: T[], measure: (item: T) => number) => number} */
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);

/** @type {(items: {bytes: number}[]) => number} */
const totalBytes = (items) => sum(items, ({ bytes }) => bytes);

/** @type {(a: {bytes: number}, b: {bytes: number}) => number} */
const largestFirst = (a, b) => b.bytes - a.bytes;

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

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

/** @param {number} bytes */
function size(bytes) {
  const unit = bytes < 1024 ? 0 : Math.min(Math.floor(Math.log2(bytes) / 10), UNITS.length - 1);
  const value = bytes / 1024 ** unit;
  if (value >= 1e4) return `${value.toExponential(2)}\u00a0${UNITS[unit]}`;
  return `${DECIMALS[unit === 0 ? 0 : value < 10 ? 2 : 1].format(value)}\u00a0${UNITS[unit]}`;
}

/** @param {number} bytes */
const roundSize = (bytes) => size(bytes).replace(/\.0+(?!\d)/, "");

/** @param {number} value */
const figure = (value) =>
  Math.abs(value) < 1e7 ? String(Number(value.toPrecision(4))) : value.toExponential(1);

/** @type {(part: number, whole?: number) => string} */
const percent = (part, whole) => `${DECIMALS[1].format(whole ? (100 * part) / whole : 0)}%`;

/** @type {(part: number, whole: number) => string} */
const share = (part, whole) =>
  part > 0 && part < whole / 200 ? "<1%" : `${Math.round((100 * part) / (whole || 1))}%`;

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
