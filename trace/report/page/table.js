// The sortable table of the step's tensors.

/**
 * @typedef {object} TableColumn
 * @property {string} title
 * @property {(value: Value) => string | number} key what it sorts by
 * @property {(value: Value) => Child} [cell] what it shows, if not the key
 * @property {boolean} [numeric] set to the right, and sorted largest first
 * @property {() => boolean} [shown]
 */

/** @param {Value} value */
function isAtPeak(value) {
  const { life } = value;
  return !!life && isLive(life, scene.peakMoment) && valueAt(life, scene.peakMoment) === value;
}

/** @type {TableColumn[]} */
const TABLE_COLUMNS = [
  {
    title: "Name",
    key: ({ name }) => name,
    cell(value) {
      const rounds = scene.times[value.life?.born ?? -1];
      return [tensorButton(value), rounds > 1 && `×${count(rounds)}`];
    },
  },
  { title: "Category", key: ({ category }) => CATEGORIES[category] },
  { title: "Shape", key: ({ shape }) => shape.join("×") },
  { title: "Bytes", numeric: true, key: ({ bytes }) => bytes, cell: ({ bytes }) => count(bytes) },
  {
    title: "Of the peak",
    numeric: true,
    key: (value) => (isAtPeak(value) ? value.bytes : -1),
    cell: (value) => isAtPeak(value) && share(value.bytes, scene.peak),
  },
  { title: "Operations alive", numeric: true, key: ({ first, last }) => last - first + 1 },
  {
    title: "Extra work",
    numeric: true,
    key: ({ recomputed, cost }) => (recomputed ? cost : -1),
    cell: ({ recomputed, cost }) => recomputed && costWords(cost),
    shown: () => scene.moments.some(({ recomputedFlops }) => recomputedFlops),
  },
  {
    title: "Line",
    key: ({ life }) => shortName(life?.source ?? ""),
    shown: () => scene.lives.some(({ source }) => source),
  },
  { title: "Why", key: ({ why }) => why },
];

/**
 * The words by which a value is found: its name, the legend's, and those of the trace.
 * @param {Value} value
 */
const keywords = ({ name, category, life, recomputed, inPlace }) =>
  [
    [name, CATEGORIES[category], category.replace("_", " ")],
    life ? (life.layer ?? []) : "fused",
    life?.source ? [life.source, shortName(life.source)] : [],
    recomputed ? ["recomputed", "recompute"] : [],
    inPlace ? "in place" : [],
  ].flat();

/**
 * A whole name or keyword finds just that, so "conv1" gives conv1.weight and not conv10.
 * @param {string} wanted
 */
function matching(wanted) {
  /** @param {(word: string) => boolean} test */
  const found = (test) =>
    scene.values.filter((value) => keywords(value).some((word) => test(word.toLowerCase())));
  const whole = found(
    (word) => word.startsWith(wanted) && /^($|[.@:/#])/.test(word.slice(wanted.length)),
  );
  return whole.length > 0 && wanted ? whole : found((word) => word.includes(wanted));
}

const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });
const tableOrder = { column: TABLE_COLUMNS[3], descending: true };

/** @type {(a: Value, b: Value) => number} */
function inTableOrder(a, b) {
  const { key, numeric } = tableOrder.column;
  const [first, second] = (tableOrder.descending ? [b, a] : [a, b]).map(key);
  return numeric ? Number(first) - Number(second) : NATURAL_ORDER.compare(`${first}`, `${second}`);
}

/** @type {(column: TableColumn, most: number) => HTMLElement} */
function tableHeading(column, most) {
  const chosen = column === tableOrder.column;
  const button = html("button", {}, column.title);
  button.onclick = () => {
    tableOrder.descending = chosen ? !tableOrder.descending : Boolean(column.numeric);
    tableOrder.column = column;
    drawTable(most);
    /** @type {HTMLElement} */ (byId("tensors").querySelector("[aria-sort] button")).focus();
  };
  const order = chosen ? (tableOrder.descending ? "descending" : "ascending") : undefined;
  return html("th", { class: column.numeric ? "number" : undefined, "aria-sort": order }, button);
}

function drawTable(most = 100) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = matching(wanted).sort(inTableOrder);
  const columns = TABLE_COLUMNS.filter(({ shown }) => shown?.() ?? true);
  const headings = columns.map((column) => tableHeading(column, most));
  const rows = found.slice(0, most).map((value) => {
    const cells = columns.map(({ title, cell, key, numeric }) => {
      const attributes = { class: numeric ? "number" : undefined, "data-title": title };
      return html("td", attributes, cell ? cell(value) : `${key(value)}`);
    });
    return html("tr", { "data-tensor": value.index }, cells);
  });
  fill(byId("tensors"), html("tr", {}, headings), rows);
  const [cost, held] = [sum(found, (value) => value.cost), found.filter(isAtPeak)];
  const matches = wanted && [
    ` of ${count(scene.values.length)} match`,
    held.length > 0 && `, with ${holdings(held)} at the peak`,
    cost > 0 && `, recomputed for ${costWords(cost)} more arithmetic`,
  ];
  fill(byId("table-count"), count(found.length), matches);
  fill(byId("more"), `Show more than the first ${count(most)}`).hidden = found.length <= most;
  byId("more").onclick = () => drawTable(most * 4);
}

/** @param {string} wanted */
function filterTable(wanted) {
  byId("filter").value = wanted;
  drawTable();
  byId("table-section").scrollIntoView();
}
