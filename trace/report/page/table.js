// The sortable table of the step's tensors.
/* exported drawTable, filterTable */
"use strict";

const TABLE_PAGE = 100;

/**
 * @typedef {object} TableColumn
 * @property {string} title
 * @property {(value: Value, scene: Study) => string | number} key what it sorts by
 * @property {(value: Value, scene: Study) => Child | Child[]} [cell] what it shows, if not the key
 * @property {boolean} [numeric] set to the right, and sorted largest first
 * @property {(scene: Study) => boolean} [shown]
 */

/** @type {(value: Value, scene: Study) => boolean} */
const isAtPeak = (value, { peakMoment }) =>
  Boolean(
    value.life && isLive(value.life, peakMoment) && valueAt(value.life, peakMoment) === value,
  );

/** @type {TableColumn[]} */
const TABLE_COLUMNS = [
  {
    title: "Name",
    key: ({ name }) => name,
    cell: (value, { times }) => {
      const rounds = value.life?.born === undefined ? 1 : times[value.life.born];
      return [tensorButton(value), rounds > 1 && `×${count(rounds)}`];
    },
  },
  { title: "Category", key: ({ category }) => CATEGORIES[category] },
  { title: "Shape", key: ({ shape }) => shape.join("×") },
  { title: "Bytes", numeric: true, key: ({ bytes }) => bytes, cell: ({ bytes }) => count(bytes) },
  {
    title: "Of the peak",
    numeric: true,
    key: (value, scene) => (isAtPeak(value, scene) ? value.bytes : -1),
    cell: (value, scene) => isAtPeak(value, scene) && share(value.bytes, scene.peak),
  },
  { title: "Operations alive", numeric: true, key: ({ first, last }) => last - first + 1 },
  {
    title: "Extra work",
    numeric: true,
    key: ({ recomputed, cost }) => (recomputed ? cost : -1),
    cell: ({ recomputed, cost }, scene) => recomputed && costShare(scene, cost),
    shown: ({ moments }) => moments.some(({ recomputedFlops }) => recomputedFlops),
  },
  {
    title: "Line",
    key: ({ life }) => shortName(life?.source ?? ""),
    shown: ({ lives }) => lives.some(({ source }) => source),
  },
  { title: "Why", key: ({ why }) => why },
];

/**
 * The words by which a value is found, beside its name: the legend's, and those of the trace.
 * @param {Value} value
 */
function keywords({ category, life, recomputed, inPlace }) {
  return [
    [CATEGORIES[category], category.replace("_", " ")],
    life?.layer?.toLowerCase() ?? [],
    life?.source ? [life.source.toLowerCase(), shortName(life.source).toLowerCase()] : [],
    recomputed ? ["recomputed", "recompute"] : [],
    inPlace ? ["in place"] : [],
    life ? [] : ["fused"],
  ].flat();
}

/**
 * A whole name or keyword finds just that, so "conv1" gives conv1.weight and not conv10.
 * @param {Value[]} values
 * @param {string} wanted
 */
function matching(values, wanted) {
  /** @param {(word: string) => boolean} test */
  const found = (test) =>
    values.filter((value) => [value.name.toLowerCase(), ...keywords(value)].some(test));
  const whole = found(
    (word) => word.startsWith(wanted) && /^($|[.@:/#])/.test(word.slice(wanted.length)),
  );
  return whole.length > 0 && wanted ? whole : found((word) => word.includes(wanted));
}

const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });
const tableOrder = { column: TABLE_COLUMNS[3], descending: true };

/**
 * @param {TableColumn} column
 * @param {() => void} redraw
 */
function tableHeading(column, redraw) {
  const chosen = column === tableOrder.column;
  const button = html("button", {}, column.title);
  button.onclick = () => {
    tableOrder.descending = chosen ? !tableOrder.descending : Boolean(column.numeric);
    tableOrder.column = column;
    redraw();
    /** @type {HTMLElement} */ (byId("tensors").querySelector("[aria-sort] button")).focus();
  };
  const order = chosen ? (tableOrder.descending ? "descending" : "ascending") : undefined;
  return html("th", { class: column.numeric ? "number" : undefined, "aria-sort": order }, button);
}

/**
 * @param {Study} scene
 * @param {number} most rows to show
 */
function drawTable(scene, most = TABLE_PAGE) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const { column, descending } = tableOrder;
  const columns = TABLE_COLUMNS.filter(({ shown }) => shown?.(scene) ?? true);
  const found = matching(scene.values, wanted)
    .map((value) => ({ value, key: column.key(value, scene) }))
    .sort(({ key: a }, { key: b }) => {
      const order = column.numeric ? Number(a) - Number(b) : NATURAL_ORDER.compare(`${a}`, `${b}`);
      return descending ? -order : order;
    });
  /** @type {(value: Value, column: TableColumn) => HTMLElement} */
  const cellOf = (value, { title, cell, key, numeric }) =>
    html(
      "td",
      { class: numeric ? "number" : undefined, "data-title": title },
      cell ? cell(value, scene) : `${key(value, scene)}`,
    );
  const rows = found.slice(0, most).map(({ value }) =>
    html(
      "tr",
      { "data-tensor": value.index },
      columns.map((each) => cellOf(value, each)),
    ),
  );
  const [head, body] = byId("tensors").children;
  fill(
    head,
    html(
      "tr",
      {},
      columns.map((each) => tableHeading(each, () => drawTable(scene, most))),
    ),
  );
  fill(body, rows);
  const cost = found.reduce((sum, { value }) => sum + value.cost, 0);
  const held = found.map(({ value }) => value).filter((value) => isAtPeak(value, scene));
  fill(
    byId("table-count"),
    wanted ? `${count(found.length)} of ${count(scene.values.length)} match` : count(found.length),
    wanted && held.length > 0 && `, with ${holdings(held)} at the peak`,
    wanted && cost > 0 && `, recomputed for ${costShare(scene, cost)} more arithmetic`,
  );
  fill(byId("more"), `Show more than the first ${count(most)}`).hidden = found.length <= most;
  byId("more").onclick = () => drawTable(scene, most * 4);
  byId("filter").oninput = () => drawTable(scene);
}

/**
 * @param {Study} scene
 * @param {string} wanted
 */
function filterTable(scene, wanted) {
  byId("filter").value = wanted;
  drawTable(scene);
  byId("table-section").scrollIntoView();
}
