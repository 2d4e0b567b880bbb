// The sortable table of the step's tensors.
/* exported drawTable */
"use strict";

const TABLE_PAGE = 100;

/**
 * @typedef {object} TableColumn
 * @property {string} title
 * @property {(life: Life, scene: Study) => string | number} value what it sorts by
 * @property {(life: Life, scene: Study) => Child} [cell] what it shows, if not the value
 * @property {boolean} [numeric] set to the right, and sorted largest first
 */

/** @type {TableColumn[]} */
const TABLE_COLUMNS = [
  { title: "Name", value: ({ name }) => name, cell: (life) => tensorButton(life, 0, life.name) },
  { title: "Category", value: ({ category }) => category.replace("_", " ") },
  { title: "Shape", value: ({ shape }) => shape.join("×") },
  { title: "Bytes", numeric: true, value: ({ bytes }) => bytes, cell: ({ bytes }) => count(bytes) },
  {
    title: "Of the peak",
    numeric: true,
    value: (life, { peakMoment }) => (isLive(life, peakMoment) ? life.bytes : -1),
    cell: (life, { peakMoment, peak }) => isLive(life, peakMoment) && share(life.bytes, peak),
  },
  { title: "Operations alive", numeric: true, value: ({ first, last }) => last - first + 1 },
  { title: "Why", value: ({ why }) => why },
];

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
    byId("tensors").querySelectorAll("button")[TABLE_COLUMNS.indexOf(column)].focus();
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
  const lives = scene.lives
    .filter(({ name, category }) =>
      `${name} ${category.replace("_", " ")}`.toLowerCase().includes(wanted),
    )
    .map((life) => ({ life, key: column.value(life, scene) }))
    .sort(({ key: a }, { key: b }) => {
      const order = column.numeric ? Number(a) - Number(b) : NATURAL_ORDER.compare(`${a}`, `${b}`);
      return descending ? -order : order;
    });
  /** @type {(life: Life, column: TableColumn) => HTMLElement} */
  const cellOf = (life, { cell, value, numeric }) =>
    html(
      "td",
      { class: numeric ? "number" : undefined },
      cell ? cell(life, scene) : `${value(life, scene)}`,
    );
  const rows = lives.slice(0, most).map(({ life }) =>
    html(
      "tr",
      { "data-tensor": life.index },
      TABLE_COLUMNS.map((each) => cellOf(life, each)),
    ),
  );
  const [head, body] = byId("tensors").children;
  fill(
    head,
    html(
      "tr",
      {},
      TABLE_COLUMNS.map((each) => tableHeading(each, () => drawTable(scene, most))),
    ),
  );
  fill(body, rows);
  byId("table-count").textContent = `${count(rows.length)} of ${count(scene.lives.length)}`;
  byId("more").hidden = rows.length === lives.length;
  byId("more").onclick = () => drawTable(scene, most * 4);
  byId("filter").oninput = () => drawTable(scene);
}
